//! What each library lets a site choose, and the files that say it.

mod ml;
mod nccl;
mod ompi;
mod ompi_parameters;
mod ompi_rules;

use std::collections::BTreeMap;
use std::path::Path;

use collsim_models::{Diagnostic, Result};
use collsim_sim::comm::Record;
use collsim_sim::libraries::Settings;
use collsim_sim::rules::mca::ENV_PREFIX;
use collsim_sim::rules::{Release, Span};
use collsim_sim::{Collective, Operation};

use super::Options;
use super::config::{Choice, Config, Key, Lookup, Recipe};
use super::jobs::Job;
use crate::Setup;

pub const SCRIPT: &str = "env.sh";
const MCA_PARAMS: &str = "mca-params.conf";
const HAN_RULES: &str = "han-rules.conf";
const TUNED_RULES: &str = "tuned-rules.conf";
const TUNED_JSON: &str = "tuned-rules.json";
const ML_CONFIG: &str = "mca-coll-ml.config";
const TUNER_RULES: &str = "nccl-tuner.csv";

type Values = BTreeMap<String, String>;

/// Parameters that are tuned together.
pub struct Group {
    /// The calls that it is meant for.
    pub operations: Vec<Operation>,
    /// Set before any axis is tried.
    pub given: Vec<(String, String)>,
    /// Of each axis, at most one set of values is taken.
    pub axes: Vec<Vec<Vec<(String, String)>>>,
}

/// Where files go, and what they say about themselves.
pub struct Destination<'d> {
    /// Absolute.
    pub folder: &'d Path,
    pub title: &'d str,
    /// What the rule for some sizes of a block is for.
    pub purpose: &'d dyn Fn(Key, Span) -> String,
}

pub trait Space: Sync {
    /// Those that can be steered.
    fn operations(&self) -> Vec<Operation>;

    /// The library's whole configuration, with its rules in memory.
    fn settings(&self, config: &Config) -> Settings;

    /// The names and texts of the files to deploy.
    fn files(&self, config: &Config, to: &Destination) -> Result<Vec<(&'static str, String)>>;

    /// The questions that a call with these decisions has put to rule files.
    fn lookups(&self, _record: &Record, _job: &Job) -> Vec<Lookup> {
        Vec::new()
    }

    /// The segment size, if a call with these decisions is a pipeline whose steps do not depend on its size.
    fn segment(&self, _record: &Record) -> Option<u64> {
        None
    }

    /// The answers that are safe. Each list is a ladder of one algorithm that ends with its plainest form.
    fn options(&self, _lookup: &Lookup) -> Vec<Vec<Choice>> {
        Vec::new()
    }

    /// A choice that was made for another call, with no more segments than this one's options have.
    fn coarsened(&self, choice: Choice, _lookup: &Lookup) -> Choice {
        choice
    }

    fn groups(&self) -> Vec<Group> {
        Vec::new()
    }

    /// The choices that avoid those of the parameters which suit only jobs of few nodes.
    fn way_round(&self, _config: &Config) -> Recipe {
        Recipe::new()
    }

    /// What to keep of parameters that make some call slower, and what to tell the user.
    fn salvage(&self, _rejected: &Config) -> Option<(Values, Diagnostic)> {
        None
    }

    /// Whether rules and parameters can reach other jobs than the tuned ones.
    fn spreads(&self) -> bool {
        true
    }

    /// Whether the algorithm can depend on the size of an element.
    fn counts_elements(&self, _collective: Collective) -> bool {
        false
    }
}

/// The space of the library of `start`, and what was changed in its configuration to make it safe.
pub fn of(start: &Setup, options: &Options) -> Result<(Box<dyn Space>, Vec<Diagnostic>)> {
    let (name, values) = (start.library.name(), start.library.values());
    match name.parse::<Release>() {
        _ if start.scenario.uses_nccl() => Ok((Box::new(nccl::Nccl::new(start, values)?), Vec::new())),
        Ok(release) if !release.dialect().han => Ok((Box::new(ml::Ml::new(values)), Vec::new())),
        Ok(release) => {
            let (space, notes) = ompi::OpenMpi::new(start, release, values, options);
            Ok((Box::new(space), notes))
        }
        Err(_) => Err(Diagnostic::error(format!("`{name}` has no files to tune"))
            .help("choose ompi-4.1, ompi-5.0, ompi-6.0, ompi-1.10 or nccl")),
    }
}

/// Whether `input` has the place of a file that some library gets in `folder`.
pub fn would_replace(folder: &Path, input: &Path) -> bool {
    let outputs = [SCRIPT, MCA_PARAMS, HAN_RULES, TUNED_RULES, TUNED_JSON, ML_CONFIG, TUNER_RULES];
    let mut existing = outputs.into_iter().filter_map(|name| folder.join(name).canonicalize().ok());
    input.canonicalize().is_ok_and(|input| existing.any(|output| output == input))
}

fn assign(name: impl Into<String>, value: impl ToString) -> (String, String) {
    (name.into(), value.to_string())
}

fn comment(text: &str) -> String {
    text.lines().map(|line| format!("# {}\n", line.replace(char::is_control, " "))).collect()
}

fn script(values: &Values, prefix: &str, title: &str) -> Result<String> {
    let mut text = comment(title);
    for (name, value) in values {
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        match shlex::try_quote(value) {
            Ok(quoted) if is_name && !value.contains(char::is_control) => {
                text += &format!("export {prefix}{name}={quoted}\n")
            }
            _ => {
                return Err(Diagnostic::error(format!(
                    "{name:?} with the value {value:?} cannot be written to a file"
                )));
            }
        }
    }
    Ok(text)
}

/// The same parameters as a file and as a script.
fn mca_files(values: &Values, title: &str) -> Result<[(&'static str, String); 2]> {
    // `mpirun --tune` of 5.0 refuses blanks around the `=`.
    let lines = values.iter().map(|(name, value)| format!("{name}={value}\n"));
    Ok([
        (MCA_PARAMS, comment(title) + &lines.collect::<String>()),
        (SCRIPT, script(values, ENV_PREFIX, title)?),
    ])
}

/// Without the parameters that name files of parameters, whose contents are among the values already.
fn flattened(mut values: Values) -> Values {
    values.retain(|name, _| !matches!(&**name, "mca_base_envar_file_prefix" | "mca_base_param_files"));
    values
}
