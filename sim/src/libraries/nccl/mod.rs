//! NCCL 2.8, and from 2.18 on: how it lays channels over the hardware, and what it chooses for a call.
//!
//! [`search`] finds the rings and trees of one node on the [`hardware`] as NCCL sees it, and [`layout`]
//! joins the nodes. For each call, [`selection`] asks the tuner and NCCL's own [`model`] for an algorithm
//! and a protocol, and [`schedule`] cuts the data into channels and chunks.

mod communicator;
mod config;
mod constants;
mod early_model;
mod hardware;
mod layout;
mod model;
mod packing;
mod pairs;
mod schedule;
mod search;
mod searches;
mod selection;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use collsim_models::{Cluster, Result};
use communicator::Communicator;
use config::Config;

use super::{Library, Loaded, Settings};
use crate::comm::Collectives;
use crate::rules::nccl::Version;

struct Nccl(Config);

/// `None` if `name` is another library's.
pub(super) fn load(name: &str, settings: &Settings) -> Option<Result<Loaded>> {
    Some(Version::of_library(name)?.and_then(|(version, warning)| {
        let mut diagnostics = Vec::from_iter(warning);
        let config = Config::read(version, settings, &mut diagnostics)?;
        Ok(Loaded { library: Box::new(Nccl(config)), diagnostics })
    }))
}

impl Library for Nccl {
    fn name(&self) -> String {
        format!("nccl-{}", self.0.variables.version)
    }

    fn values(&self) -> BTreeMap<String, String> {
        self.0.values.clone()
    }

    fn open<'a>(&'a self, cluster: &'a Cluster) -> Result<Box<dyn Collectives + 'a>> {
        Ok(Box::new(Communicator::new(&self.0, cluster)?))
    }
}
