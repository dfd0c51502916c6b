//! Checks a configuration file of any kind against the library that would read it.

mod nccl;

use std::path::{Path, PathBuf};

use collsim_models::diagnostic::{read_bytes, read_text};
use collsim_models::{Diagnostic, Result};
use collsim_sim::libraries::{self, Settings};
use collsim_sim::rules::han::{self, HanRules};
use collsim_sim::rules::mca::{self, Assignments};
use collsim_sim::rules::ml::MlConfig;
use collsim_sim::rules::nccl::Version;
use collsim_sim::rules::tuned::{self, TunedRules};
use collsim_sim::rules::{Kind, Reading, Release, has_errors};

use crate::DEFAULT_LIBRARY;

/// The parameters that name a rule file.
const NAMING_PARAMETERS: [(&str, Kind); 2] =
    [(han::FILE_PARAMETER, Kind::Han), (tuned::FILE_PARAMETER, Kind::Tuned)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    Accepted,
    /// The library keeps the file, but misreads it or is endangered by it.
    Faulty,
    Dropped,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checked {
    pub path: PathBuf,
    pub kind: Kind,
    /// As `--library` takes it.
    pub library: String,
    pub outcome: Outcome,
    /// The file's own first, in line order; then those of the files that it names.
    pub diagnostics: Vec<Diagnostic>,
}

/// The kind of a file, unless the user has said it.
pub fn kind_of(path: &Path, given: Option<Kind>) -> Result<Kind> {
    let content = read_bytes(path);
    given.or_else(|| Kind::recognise(path, content.as_deref().unwrap_or_default())).ok_or_else(|| {
        let cause = match content {
            Err(unreadable) => return unreadable,
            Ok(bytes) if bytes.contains(&0) => {
                "it holds NUL bytes, as UTF-16 does, and no library reads that"
            }
            Ok(_) => "it holds no rule and no setting",
        };
        Diagnostic::error(format!("the kind of this file cannot be told: {cause}"))
            .in_file(path)
            .help("name it with --kind")
    })
}

/// The library that reads a kind of file if the user names none.
pub fn default_library(kind: Kind) -> &'static str {
    match kind {
        Kind::Ml => "ompi-1.10",
        _ if kind.is_for_nccl() => "nccl",
        _ => DEFAULT_LIBRARY,
    }
}

pub fn check(path: &Path, kind: Kind, library: &str) -> Result<Checked> {
    if let Some(version) = Version::of_library(library) {
        return nccl::check(path, kind, version?);
    }
    let (mut release, note) = Release::nearest(library).map_err(|error| error.suggest(library, ["nccl"]))?;
    let mut diagnostics = Vec::from_iter(note);
    let kept = match kind {
        Kind::Han => rules(path, release, HanRules::check, &mut diagnostics),
        Kind::Tuned => rules(path, release, TunedRules::check, &mut diagnostics),
        Kind::Ml => {
            let absent = format!("Open MPI {release} has no coll/ml; this is checked as 1.10 would read it");
            diagnostics.extend((release > Release::V1_10).then(|| Diagnostic::warning(absent).in_file(path)));
            release = release.min(Release::V1_10);
            rules(path, release, MlConfig::check, &mut diagnostics)
        }
        Kind::McaParams => {
            let settings = Settings { mca_files: vec![path.into()], ..Settings::default() };
            diagnostics = parameters(path, mca::read_param_file(&read_bytes(path)?), &settings, library)?;
            true
        }
        Kind::NcclConf | Kind::NcclTuner => return Err(not_read_by("Open MPI", path, kind)),
        Kind::Script | Kind::NcclScript => {
            let settings = script_settings(path);
            diagnostics =
                parameters(path, mca::read_script(&read_text(path)?, &settings.env), &settings, library)?;
            true
        }
    };
    Ok(Checked::new(path, kind, format!("ompi-{release}"), kept, diagnostics))
}

impl Checked {
    fn new(
        path: &Path,
        kind: Kind,
        library: String,
        kept: bool,
        mut diagnostics: Vec<Diagnostic>,
    ) -> Checked {
        let own = Some(path.display().to_string());
        diagnostics.sort_by_key(|found| (found.file != own, found.file.clone(), found.line));
        let outcome = match (kept, has_errors(&diagnostics)) {
            (false, _) => Outcome::Dropped,
            (true, true) => Outcome::Faulty,
            (true, false) => Outcome::Accepted,
        };
        Checked { path: path.into(), kind, library, outcome, diagnostics }
    }
}

fn not_read_by(library: &str, path: &Path, kind: Kind) -> Diagnostic {
    let error = Diagnostic::error(format!("{library} does not read {}", kind.description()));
    error.in_file(path).help(format!("use --library {}", default_library(kind)))
}

/// The script, and all that it can count on in any login shell.
fn script_settings(path: &Path) -> Settings {
    let env =
        ["HOME", "PWD", "USER"].into_iter().filter_map(|name| Some((name.into(), std::env::var(name).ok()?)));
    Settings { env_files: vec![path.into()], env: env.collect(), ..Settings::default() }
}

/// Returns whether the library keeps the file.
fn rules<T>(
    path: &Path,
    release: Release,
    check: fn(&[u8], Release) -> Reading<T>,
    found: &mut Vec<Diagnostic>,
) -> bool {
    let reading = Reading::of_file(path, release, check);
    found.extend(reading.diagnostics);
    reading.rules.is_some()
}

/// What the library says of its parameters, and the full check of the rule files that they name.
fn parameters(path: &Path, file: Assignments, settings: &Settings, library: &str) -> Result<Vec<Diagnostic>> {
    let mut found = match libraries::load(library, settings) {
        Ok(loaded) => loaded.diagnostics,
        Err(fatal) => file.diagnostics.into_iter().chain([fatal]).map(|fault| fault.in_file(path)).collect(),
    };
    for (name, kind) in NAMING_PARAMETERS {
        if let Some(named) = file.parameters.iter().rfind(|set| set.name == name && !set.value.is_empty()) {
            found.retain(|fault| fault.file.as_ref() != Some(&named.value));
            found.extend(
                check(named.value.as_ref(), kind, library)?
                    .diagnostics
                    .into_iter()
                    .filter(|fault| fault.file.is_some()),
            );
        }
    }
    Ok(found)
}
