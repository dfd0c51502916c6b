//! What Open MPI and NCCL choose for a call, by version.

mod added;
mod generic;
mod nccl;
mod ompi;
mod settings;

use std::collections::BTreeMap;

pub use added::{add, added_names};
use collsim_models::{Cluster, Diagnostic, Result};
pub use settings::{Preloaded, Settings};

use crate::comm::{CallSpec, Collectives};

/// A library of one version with its configuration read.
pub trait Library: Send + Sync {
    /// As `--library` takes it, with the version that is really modelled.
    fn name(&self) -> String;

    /// The parameters or variables that the user has set, from whichever source won.
    fn values(&self) -> BTreeMap<String, String> {
        BTreeMap::new()
    }

    /// Refuses a call that this library or configuration has no way to express.
    fn admits(&self, _call: &CallSpec) -> Result<()> {
        Ok(())
    }

    /// The library on the world communicator of a job, or on a [`Cluster::part`]. It may remember earlier calls.
    fn open<'a>(&'a self, cluster: &'a Cluster) -> Result<Box<dyn Collectives + 'a>>;
}

pub struct Loaded {
    pub library: Box<dyn Library>,
    /// An error here is a file that the real library would silently drop or misread. The model then
    /// behaves as the library does.
    pub diagnostics: Vec<Diagnostic>,
}

/// Reads the configuration of the library `name`. Fails only where a real launch would.
pub fn load(name: &str, settings: &Settings) -> Result<Loaded> {
    if ["ompi", "openmpi"].iter().any(|prefix| name.trim().to_lowercase().starts_with(prefix)) {
        return ompi::load(name, settings);
    }
    if let Some(loaded) = nccl::load(name, settings) {
        return loaded;
    }
    if name == "generic" {
        return generic::load(settings);
    }
    added::load(name, settings).unwrap_or_else(|| {
        let built_in = vec!["ompi-4.1", "ompi-5.0", "ompi-6.0", "ompi-1.10", "nccl", "generic"];
        Err(Diagnostic::unknown("library", name, &[built_in, added_names()].concat()))
    })
}
