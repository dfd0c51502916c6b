//! A scenario's settings as the variables of a real process.

use std::collections::BTreeMap;

use collsim_models::Result;
use collsim_models::diagnostic::{read_bytes, read_text};
use collsim_sim::libraries::Library;
use collsim_sim::rules::mca::{ENV_PREFIX, read_param_file, read_script};

use crate::Scenario;
use crate::inputs::names_a_file;

/// The library's settings as variables. Files get their full paths, which hold in any folder.
pub(crate) fn variables(scenario: &Scenario, library: &dyn Library) -> BTreeMap<String, String> {
    let prefix = if scenario.uses_nccl() { "" } else { ENV_PREFIX };
    let variable = |(name, value): (String, String)| {
        let full_path = std::path::absolute(&value).ok().filter(|_| names_a_file(&name));
        (format!("{prefix}{name}"), full_path.map_or(value, |path| path.display().to_string()))
    };
    library.values().into_iter().map(variable).collect()
}

/// All that the scenario sets, be it for the library or for what lies beneath.
fn stated_variables(scenario: &Scenario, outside: &[(String, String)]) -> Result<BTreeMap<String, String>> {
    let (mut all, outside) = (BTreeMap::new(), [outside, &scenario.env].concat());
    for path in scenario.mca_files.iter().rev() {
        let file = read_param_file(&read_bytes(path)?);
        all.extend(file.environment.into_iter().map(|set| (set.name, set.value)));
        all.extend(file.parameters.into_iter().map(|set| (format!("{ENV_PREFIX}{}", set.name), set.value)));
    }
    for path in &scenario.env_files {
        all.extend(
            read_script(&read_text(path)?, &outside).environment.into_iter().map(|set| (set.name, set.value)),
        );
    }
    all.extend(scenario.env.iter().cloned());
    all.extend(scenario.mca.iter().map(|(name, value)| (format!("{ENV_PREFIX}{name}"), value.clone())));
    Ok(all)
}

/// What a process must find in its environment to run as the scenario says.
pub(crate) fn environment(
    scenario: &Scenario,
    library: &dyn Library,
    outside: &[(String, String)],
) -> Result<BTreeMap<String, String>> {
    Ok(stated_variables(scenario, outside)?.into_iter().chain(variables(scenario, library)).collect())
}
