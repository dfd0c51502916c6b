//! A variant as it can really run: on the installed library, and with its settings in the environment.

use std::collections::BTreeMap;

use collsim_models::diagnostic::{read_bytes, read_text};
use collsim_models::{Diagnostic, Result};
use collsim_sim::libraries::{self, Library, Loaded};
use collsim_sim::rules::Release;
use collsim_sim::rules::mca::{ENV_PREFIX, read_param_file, read_script};

use crate::Scenario;

/// Parameters that name further files of parameters.
const FILE_LISTS: [&str; 2] = ["OMPI_MCA_mca_base_param_files", "OMPI_MCA_mca_base_envar_file_prefix"];

/// Whose code makes the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Algorithms {
    /// The collectives of the MPI or NCCL that is installed.
    Installed,
    /// The model of the library, with real messages over MPI's point-to-point calls.
    Collsim,
}

/// What a process finds when it starts.
#[derive(Clone, Debug)]
pub struct Installed {
    /// As `MPI_Get_library_version` gives it.
    pub mpi: String,
    /// Loads NCCL, and names it as `--library` does.
    pub nccl: fn() -> Result<String>,
    pub environment: Vec<(String, String)>,
}

impl Installed {
    /// Such as `Open MPI v5.0.11`.
    pub fn mpi_name(&self) -> String {
        let first = self.mpi.split([',', '\n']).next().unwrap_or_default();
        first.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    pub fn open_mpi(&self) -> Option<Release> {
        let version = self.mpi.strip_prefix("Open MPI v")?;
        version.split(|c: char| !c.is_ascii_digit() && c != '.').next()?.parse().ok()
    }

    /// The exact name of the library that a scenario's call would reach.
    fn library_for(&self, scenario: &Scenario) -> Result<String> {
        let (installed, numbers_that_count) = match self.open_mpi() {
            _ if scenario.uses_nccl() => ((self.nccl)()?, 2),
            Some(release) => (format!("ompi-{release}"), 2),
            None => (self.mpi_name(), usize::MAX),
        };
        let series = |name: &str| -> Vec<String> {
            let version = name.split_once('-').map_or("", |(_, version)| version);
            version.split_terminator('.').take(numbers_that_count).map(str::to_owned).collect()
        };
        let asked = scenario.library_name();
        let is_modelled = scenario.uses_nccl() || self.open_mpi().is_some();
        if scenario.library.is_some() && !(is_modelled && series(&installed).starts_with(&series(&asked))) {
            let error =
                Diagnostic::error(format!("the scenario is for {asked}, but {installed} is installed"));
            return Err(scenario.blame(error, "library", &asked).help(format!(
                "name the installed one with --library, or run the model of {asked} with --algorithms collsim"
            )));
        }
        Ok(if is_modelled { installed } else { "generic".into() })
    }
}

pub struct Variant {
    /// With the exact library, and with what the environment adds to its settings.
    pub scenario: Scenario,
    pub label: String,
    pub algorithms: Algorithms,
    /// Whether the library of the scenario describes what will run. That of another MPI than Open MPI does not.
    pub is_modelled: bool,
    /// What must be set before MPI and NCCL start.
    pub environment: BTreeMap<String, String>,
    /// The variables that steer the library's choices, from whichever source.
    pub(super) settings: BTreeMap<String, String>,
    pub diagnostics: Vec<Diagnostic>,
}

fn steers_collectives(name: &str) -> bool {
    ["OMPI_MCA_coll", "OMPI_MCA_bcol", "OMPI_MCA_sbgp", "NCCL_"].iter().any(|prefix| name.starts_with(prefix))
}

fn load(scenario: &Scenario) -> Result<Loaded> {
    let name = scenario.library_name();
    libraries::load(&name, &scenario.settings()).map_err(|error| scenario.blame(error, "library", &name))
}

/// The keys that imagine another machine, which no real run can follow.
fn imagined(scenario: &Scenario) -> Option<Diagnostic> {
    let Scenario { set, noise, late, slow, failed, background, scattered_over, repeats, .. } = scenario;
    let keys = [
        ("set", !set.is_empty()),
        ("noise", noise.is_some()),
        ("late", late.is_some()),
        ("slow", slow.is_some()),
        ("failed", failed.is_some()),
        ("background", background.is_some()),
        ("scattered-over", scattered_over.is_some()),
        ("repeats", repeats.is_some()),
    ];
    let given: Vec<&str> = keys.into_iter().filter_map(|(key, is_given)| is_given.then_some(key)).collect();
    (!given.is_empty())
        .then(|| Diagnostic::warning(format!("only the prediction follows `{}`", given.join("`, `"))))
}

/// The library's settings as variables. Files get their full paths, which hold in any folder.
fn variables(scenario: &Scenario, library: &dyn Library) -> BTreeMap<String, String> {
    let prefix = if scenario.uses_nccl() { "" } else { ENV_PREFIX };
    let variable = |(name, value): (String, String)| {
        let is_file = name.ends_with("_filename") || name.to_lowercase().ends_with("_file");
        let full_path = std::path::absolute(&value).ok().filter(|_| is_file);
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

impl Variant {
    pub fn calls_nccl(&self) -> bool {
        self.algorithms == Algorithms::Installed && self.scenario.uses_nccl()
    }

    /// `algorithms` is what the user asked for. The generic library has none but collsim's.
    pub fn new(mut scenario: Scenario, algorithms: Algorithms, installed: &Installed) -> Result<Variant> {
        if scenario.is_hypothetical() {
            return Err(Diagnostic::error("a machine is measured as it is")
                .help("leave out the what-if keys, such as `slow` and `set`"));
        }
        let mut own = collsim_sim::libraries::added_names().into_iter().chain(["generic"]);
        let is_generic = own.any(|name| name.eq_ignore_ascii_case(&scenario.library_name()));
        let algorithms = if is_generic { Algorithms::Collsim } else { algorithms };
        let is_installed = algorithms == Algorithms::Installed;
        if is_installed || scenario.library.is_none() && installed.open_mpi().is_some() {
            scenario.library = Some(installed.library_for(&scenario)?);
        }
        if is_installed && scenario.uses_nccl() && scenario.non_commutative == Some(true) {
            return Err(Diagnostic::error("NCCL has no non-commutative operation"));
        }
        let is_modelled = is_generic || scenario.library_name() != "generic";
        let mut loaded = load(&scenario)?;
        let mut environment = environment(&scenario, &*loaded.library, &installed.environment)?;
        if is_installed && is_modelled {
            // What the launcher or the shell has set reaches the library too, unless the scenario says otherwise.
            let applies = |name: &str| {
                (steers_collectives(name) || FILE_LISTS.contains(&name))
                    && name.starts_with("NCCL_") == scenario.uses_nccl()
                    && !environment.contains_key(name)
            };
            let inherited: Vec<_> =
                installed.environment.iter().filter(|(name, _)| applies(name)).cloned().collect();
            let stated = environment.iter().filter(|(name, _)| steers_collectives(name));
            let stated = stated.map(|(name, value)| (name.clone(), value.clone()));
            if !inherited.is_empty() {
                scenario.env = inherited.into_iter().chain(stated).chain(scenario.env).collect();
                loaded = load(&scenario)?;
            }
        } else if !is_installed {
            environment.retain(|name, _| !steers_collectives(name) && !FILE_LISTS.contains(&&**name));
        }
        if let Some((name, _)) = environment
            .iter()
            .find(|(name, value)| name.is_empty() || name.contains(['=', '\0']) || value.contains('\0'))
        {
            return Err(Diagnostic::error(format!(
                "`{}` cannot be set in the environment",
                name.escape_debug()
            )));
        }
        let mut settings = variables(&scenario, &*loaded.library);
        settings.retain(|name, _| steers_collectives(name));
        let library = if is_modelled { scenario.library_name() } else { installed.mpi_name() };
        let diagnostics = loaded.diagnostics.into_iter().chain(imagined(&scenario)).collect();
        let label = scenario.name.clone().unwrap_or(library);
        Ok(Variant { scenario, label, algorithms, is_modelled, environment, settings, diagnostics })
    }
}
