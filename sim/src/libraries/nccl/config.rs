//! Gathers NCCL's variables from where the user wrote them, and reads the tuner's rules.

use std::collections::BTreeMap;
use std::path::Path;

use collsim_models::diagnostic::{read_bytes, read_text};
use collsim_models::{Diagnostic, Result};

use super::searches::Searches;
use crate::libraries::Settings;
use crate::rules::Kind;
use crate::rules::mca::{Assignments, ENV_PREFIX, read_script};
use crate::rules::nccl::tuner::{self, Rules};
use crate::rules::nccl::{Variables, Version, read_conf};

pub struct Config {
    pub variables: Variables,
    pub tuner: Option<Tuner>,
    /// The variables as they were written.
    pub values: BTreeMap<String, String>,
    pub searches: Searches,
}

pub struct Tuner {
    pub file: String,
    pub rules: Rules,
    /// Whether NCCL's example plugin reads the rules, with all its traps.
    pub is_example: bool,
}

/// Each variable's value, and the file and line that it stems from.
#[derive(Default)]
struct Environment(BTreeMap<String, (String, Option<(String, usize)>)>);

impl Environment {
    /// Takes the variables that are not set yet.
    fn fill_from(&mut self, path: &Path, found: Assignments, diagnostics: &mut Vec<Diagnostic>) {
        diagnostics.extend(found.diagnostics.into_iter().map(|found| found.in_file(path)));
        for assignment in found.environment.into_iter().rev() {
            let origin = Some((path.display().to_string(), assignment.line));
            self.0.entry(assignment.name).or_insert((assignment.value, origin));
        }
    }
}

impl Config {
    /// The environment beats scripts, a later script beats an earlier one, and all beat `nccl.conf`.
    pub fn read(version: Version, settings: &Settings, diagnostics: &mut Vec<Diagnostic>) -> Result<Config> {
        let mut environment = Environment::default();
        environment.0.extend(settings.env.iter().map(|(name, value)| (name.clone(), (value.clone(), None))));
        let (mut confs, scripts): (Vec<_>, Vec<_>) = settings.env_files.iter().cloned().partition(|path| {
            Kind::recognise(path, &read_bytes(path).unwrap_or_default()) == Some(Kind::NcclConf)
        });
        for path in scripts.iter().rev() {
            environment.fill_from(path, read_script(&read_text(path)?, &settings.env), diagnostics);
        }
        confs.extend(
            environment
                .0
                .get("NCCL_CONF_FILE")
                .filter(|_| version.since(23, 0))
                .map(|set| set.0.clone().into()),
        );
        for path in confs.iter().rev() {
            match read_bytes(path) {
                Ok(bytes) => environment.fill_from(path, read_conf(&bytes, version), diagnostics),
                Err(cause) if settings.env_files.contains(path) => return Err(cause),
                Err(cause) => diagnostics.push(cause.help("NCCL goes on without it, and without a word")),
            }
        }

        let mut variables = Variables::new(version);
        for (name, (value, origin)) in &environment.0 {
            let located = |found: Diagnostic| match origin {
                Some((file, line)) => found.in_file(file).at_line(*line),
                None => found,
            };
            diagnostics.extend(variables.set(name, value).map_err(located)?.map(located));
        }
        let open_mpi = environment.0.keys().filter(|name| name.starts_with(ENV_PREFIX));
        let others: Vec<&str> =
            open_mpi.chain(settings.mca.iter().map(|set| &set.0)).map(String::as_str).collect();
        if !others.is_empty() {
            diagnostics.push(Diagnostic::warning(format!("NCCL does not read {}", others.join(", "))));
        }
        let files = [&settings.han_rules, &settings.tuned_rules, &settings.ml_config];
        for file in files.into_iter().flatten().chain(&settings.mca_files) {
            diagnostics.push(Diagnostic::warning("NCCL does not read Open MPI's files").in_file(file));
        }
        let tuner = Tuner::read(&variables, settings.preloaded.tuner.as_ref(), diagnostics);
        let values = environment.0.into_iter().map(|(name, (value, _))| (name, value)).collect();
        Ok(Config { variables, tuner, values, searches: Searches::default() })
    }
}

impl Tuner {
    fn read(
        variables: &Variables,
        preloaded: Option<&Rules>,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Option<Tuner> {
        let plugin = variables.tuner_plugin.as_deref();
        let is_off = plugin.is_some_and(|plugin| plugin.eq_ignore_ascii_case("none"));
        let is_example = plugin.is_some_and(|plugin| plugin.contains("example"));
        let file = match (&variables.tuner_file, plugin) {
            (Some(_), _) if is_off => {
                diagnostics.push(Diagnostic::warning(
                    "with NCCL_TUNER_PLUGIN=none nothing reads NCCL_TUNER_CONFIG_FILE",
                ));
                return None;
            }
            (Some(file), _) => file.clone(),
            (None, Some(plugin)) if !is_off => {
                let warning =
                    Diagnostic::warning(format!("the choices of the tuner plugin `{plugin}` are not known"));
                diagnostics.push(warning.help("name its rules in NCCL_TUNER_CONFIG_FILE"));
                return None;
            }
            (None, _) => return None,
        };
        if plugin.is_none() {
            let note =
                Diagnostic::note("NCCL itself reads no rule file; a tuner plugin is taken to be installed");
            diagnostics.push(note.help("name it in NCCL_TUNER_PLUGIN"));
        }
        if let Some(rules) = preloaded {
            return Some(Tuner { file, rules: rules.clone(), is_example });
        }
        let rules = match read_bytes(file.as_ref()).map(|bytes| tuner::read(&bytes)) {
            Ok(reading) => {
                diagnostics.extend(reading.diagnostics.into_iter().map(|found| found.in_file(&file)));
                reading.rules
            }
            Err(cause) => {
                diagnostics.push(cause.help("the plugin goes on without rules"));
                None
            }
        };
        Some(Tuner { file, rules: rules.unwrap_or_default(), is_example })
    }
}
