//! A variant as it can really run: on the installed library, and with its settings in the environment.

use std::collections::BTreeMap;

use collsim_models::{Diagnostic, Result};
use collsim_sim::libraries::{self, Loaded};
use collsim_sim::rules::Release;

use crate::Scenario;
use crate::environment::{environment, variables};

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

    fn open_mpi(&self) -> Option<Release> {
        let version = self.mpi.strip_prefix("Open MPI v")?;
        version.split(|c: char| !c.is_ascii_digit() && c != '.').next()?.parse().ok()
    }

    /// The exact name of the library that a scenario's call would reach.
    fn library_for(&self, scenario: &Scenario) -> Result<String> {
        let installed = match self.open_mpi() {
            _ if scenario.uses_nccl() => (self.nccl)()?,
            Some(release) => format!("ompi-{release}"),
            None => self.mpi_name(),
        };
        let series = |name: &str| -> Vec<String> {
            let version = name.split_once('-').map_or("", |(_, version)| version);
            version.split_terminator('.').take(2).map(str::to_owned).collect()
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

impl Scenario {
    /// Whether its library exists only in collsim.
    pub(super) fn has_own_library(&self) -> bool {
        let mut own = libraries::added_names().into_iter().chain(["generic"]);
        own.any(|name| name.eq_ignore_ascii_case(&self.library_name()))
    }
}

impl Variant {
    pub fn calls_nccl(&self) -> bool {
        self.algorithms == Algorithms::Installed && self.scenario.uses_nccl()
    }

    /// `algorithms` is what the user asked for. The generic library and an added one have none but collsim's.
    pub fn new(mut scenario: Scenario, algorithms: Algorithms, installed: &Installed) -> Result<Variant> {
        scenario.refuse_conditions()?;
        let is_own = scenario.has_own_library();
        let algorithms = if is_own { Algorithms::Collsim } else { algorithms };
        let is_installed = algorithms == Algorithms::Installed;
        if is_installed || scenario.library.is_none() && installed.open_mpi().is_some() {
            scenario.library = Some(installed.library_for(&scenario)?);
        }
        if is_installed && scenario.uses_nccl() && scenario.non_commutative == Some(true) {
            return Err(Diagnostic::error("NCCL has no non-commutative operation"));
        }
        let is_modelled = is_own || scenario.library_name() != "generic";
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
        let mut diagnostics = loaded.diagnostics;
        diagnostics.extend(scenario.repeats.map(|_| {
            Diagnostic::warning("only the prediction follows `repeats`")
                .help("--precision and --time-limit decide how often a call is measured")
        }));
        let label = scenario.name.clone().unwrap_or(library);
        Ok(Variant { scenario, label, algorithms, is_modelled, environment, settings, diagnostics })
    }
}
