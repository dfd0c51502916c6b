//! What `validate` is asked to measure.

use std::path::PathBuf;

use collsim_models::{Diagnostic, Result};
use collsim_scenarios::Scenario;
use collsim_scenarios::validation::{Algorithms, Installed, Limits, Variant};

pub struct Request {
    /// All variants of the scenario.
    pub scenarios: Vec<Scenario>,
    /// The names of those to measure. Empty for all.
    pub selected: Vec<String>,
    pub probe: bool,
    pub algorithms: Algorithms,
    /// Go on with a file that the library would drop or misread.
    pub as_deployed: bool,
    pub limits: Limits,
    pub out: PathBuf,
}

impl Request {
    /// Never empty.
    pub(crate) fn chosen(&self) -> Result<Vec<Scenario>> {
        Scenario::named(&self.scenarios, &self.selected)
    }

    /// Never empty, and all with the same environment.
    pub(crate) fn variants(&self, installed: &Installed) -> Result<Vec<Variant>> {
        let variant = |scenario| Variant::new(scenario, self.algorithms, installed);
        let variants = self.chosen()?.into_iter().map(variant).collect::<Result<Vec<_>>>()?;
        let Some(other) = variants.iter().find(|variant| variant.environment != variants[0].environment)
        else {
            return Ok(variants);
        };
        let (first, other) = (&variants[0].label, &other.label);
        let message =
            format!("the variants `{first}` and `{other}` differ in what the library reads when it starts");
        Err(Diagnostic::error(message).help(
            "each needs a launch: let collsim make them, by `collsim validate --launcher \"mpirun -n N\" ...`, \
             or launch it for each with --variant NAME and the same --out",
        ))
    }
}
