//! What a report holds so that its reader can reproduce it.

use std::path::{Path, PathBuf};

use collsim_models::diagnostic::read_lines;
use collsim_scenarios::Scenario;

use crate::flags::LIBRARY_VARIABLES;

/// A longer file is only named.
const MAX_QUOTED_BYTES: usize = 256 << 10;
/// How the settings that name a rule file end.
const NAME_RULES: [&str; 3] = ["_rules_filename", "coll_ml_config_file", "NCCL_TUNER_CONFIG_FILE"];

/// The files of rules among a library's settings.
pub fn rule_files(settings: impl IntoIterator<Item = (String, String)>) -> impl Iterator<Item = PathBuf> {
    let names_rules = |name: &str| NAME_RULES.iter().any(|end| name.ends_with(end));
    settings.into_iter().filter(move |(name, _)| names_rules(name)).map(|(_, path)| path.into())
}

/// The name and text of the command line, of the files that the scenarios name and of `others`, each once.
pub fn sources<'s>(
    scenarios: impl IntoIterator<Item = &'s Scenario>,
    others: impl IntoIterator<Item = PathBuf>,
) -> Vec<(String, String)> {
    let mut words = Vec::from_iter(std::env::args_os().map(|word| word.display().to_string()));
    words[0] = Path::new(&words[0]).file_name().unwrap_or_default().display().to_string();
    let command = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
    let mut all = vec![(format!("Command (version {})", env!("CARGO_PKG_VERSION")), command)];
    let is_from_env = words.iter().any(|word| word == "--from-env");
    let of_scenario = |scenario: &'s Scenario| {
        let variables = scenario.env.iter().map(|(name, value)| format!("{name}={value}\n"));
        files(scenario).chain(is_from_env.then(|| ("Environment".into(), variables.collect())))
    };
    let others = others.into_iter().filter_map(|path| quote(&path, "", |_| true));
    for source in scenarios.into_iter().flat_map(of_scenario).chain(others) {
        if !all.contains(&source) {
            all.push(source);
        }
    }
    all
}

fn files(scenario: &Scenario) -> impl Iterator<Item = (String, String)> {
    let source =
        scenario.source.iter().map(|source| (source.path.display().to_string(), source.text.clone()));
    let rules = [&scenario.han_rules, &scenario.tuned_rules, &scenario.ml_config].into_iter().flatten();
    let named = rule_files(scenario.mca.iter().chain(&scenario.env).cloned());
    let whole =
        scenario.machine_files().into_iter().chain(named).chain(rules.chain(&scenario.mca_files).cloned());
    // A job script may also hold tokens and passwords, and a report is made to be passed on.
    let is_setting = |line: &str| LIBRARY_VARIABLES.iter().chain(&["-mca "]).any(|mark| line.contains(mark));
    let scripts =
        scenario.env_files.iter().filter_map(move |path| quote(path, " (its settings)", is_setting));
    source.chain(whole.filter_map(|path| quote(&path, "", |_| true))).chain(scripts)
}

fn quote(path: &Path, remark: &str, keeps: impl Fn(&str) -> bool) -> Option<(String, String)> {
    // A pipe has been read already, and would wait for ever.
    let text = path.is_file().then(|| read_lines(path).ok())??;
    let text: String = text.split_inclusive('\n').filter(|line| keeps(line)).collect();
    let text = if text.len() > MAX_QUOTED_BYTES { "(too long to quote)".into() } else { text };
    Some((format!("{}{remark}", path.display()), text))
}
