//! Where parameters are set, and which source wins.

use std::fmt;
use std::path::{Path, PathBuf};

use collsim_models::diagnostic::{read_bytes, read_text};
use collsim_models::{Diagnostic, Result};

use super::{Given, Parameters};
use crate::libraries::Settings;
use crate::rules::mca::{self, Assignment, ENV_PREFIX};
use crate::rules::{Release, han, ml, tuned};

/// What `--ml-config` sets: a priority above every component that coll/ml competes with.
const ML_ON_TOP: (&str, &str) = ("coll_ml_priority", "90");

#[derive(Clone, Debug)]
pub(super) enum Source {
    Given(&'static str),
    File(PathBuf, usize),
}

impl Source {
    pub fn locate(&self, diagnostic: Diagnostic) -> Diagnostic {
        match self {
            Source::Given(_) => diagnostic,
            Source::File(path, line) => diagnostic.in_file(path).at_line(*line),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Source::Given(how) => f.write_str(how),
            Source::File(path, line) => write!(f, "{}:{line}", path.display()),
        }
    }
}

impl Parameters {
    /// Takes the sources from the strongest to the weakest.
    pub fn collect(release: Release, settings: &Settings) -> Result<Parameters> {
        let (given, asked, dismissed, diagnostics) = Default::default();
        let mut all = Parameters {
            release,
            preloaded: settings.preloaded.clone(),
            given,
            asked,
            dismissed,
            diagnostics,
        };
        for (name, text) in settings.mca.iter().rev() {
            all.offer(name, text, Source::Given("--mca"));
        }
        for (path, flag, filename, (switch, on)) in [
            (&settings.han_rules, "--han-rules", han::FILE_PARAMETER, (han::SWITCH_PARAMETER, "1")),
            (&settings.tuned_rules, "--tuned-rules", tuned::FILE_PARAMETER, (tuned::SWITCH_PARAMETER, "1")),
            (&settings.ml_config, "--ml-config", ml::FILE_PARAMETER, ML_ON_TOP),
        ] {
            if let Some(path) = path {
                all.given.remove(filename);
                all.offer(filename, &path.to_string_lossy(), Source::Given(flag));
                all.offer(switch, on, Source::Given(flag));
            }
        }
        for (name, text) in settings.env.iter().rev() {
            all.offer_variable(name, text, Source::Given("environment"));
        }
        for path in settings.env_files.iter().rev() {
            let script = mca::read_script(&read_text(path)?, &settings.env);
            all.offer_file(path, script);
        }
        for path in &settings.mca_files {
            all.offer_file(path, mca::read_param_file(&read_bytes(path)?));
        }
        all.offer_listed_files("mca_base_envar_file_prefix");
        all.offer_listed_files("mca_base_param_files");
        if settings.plan.is_some() {
            all.report(Diagnostic::warning(
                "a plan has no effect on Open MPI; it is for `--library generic`",
            ));
        }
        Ok(all)
    }

    fn offer(&mut self, name: &str, text: &str, source: Source) {
        self.given.entry(name.into()).or_insert_with(|| Given { text: text.into(), source });
    }

    fn offer_variable(&mut self, name: &str, text: &str, source: Source) {
        if let Some(name) = name.strip_prefix(ENV_PREFIX) {
            return self.offer(name, text, source);
        }
        let upper = name.to_uppercase();
        let message = if upper.starts_with("OMPI_MCA") || upper.starts_with("COLL_") {
            format!("`{name}` sets nothing: the variable of a parameter is `{ENV_PREFIX}` and its name")
        } else if ["NCCL_", "UCX_", "UCC_", "HCOLL_", "FI_"].iter().any(|prefix| upper.starts_with(prefix)) {
            format!("`{name}` has no effect on the model of Open MPI")
        } else {
            return;
        };
        self.report(source.locate(Diagnostic::warning(message)));
    }

    fn offer_file(&mut self, path: &Path, file: mca::Assignments) {
        self.diagnostics.extend(file.diagnostics.into_iter().map(|found| found.in_file(path)));
        for Assignment { name, value, line } in file.environment.iter().rev() {
            self.offer_variable(name, value, Source::File(path.into(), *line));
        }
        for Assignment { name, value, line } in file.parameters.iter().rev() {
            self.offer(name, value, Source::File(path.into(), *line));
        }
    }

    /// Open MPI skips the files that it cannot read.
    fn offer_listed_files(&mut self, name: &str) {
        for path in self.text(name).value.split(',').filter(|path| !matches!(*path, "" | "none")) {
            match read_bytes(path.as_ref()) {
                Ok(bytes) => self.offer_file(path.as_ref(), mca::read_param_file(&bytes)),
                Err(cause) => {
                    self.report(cause.help(format!("`{name}` names it, and Open MPI silently skips it")))
                }
            }
        }
    }
}
