//! What does not go with a workload, and what does not go without one.

use std::collections::BTreeSet;

use collsim_models::{Diagnostic, Result};

use super::format::Step;
use super::schedule::{all_passes, leaves};
use crate::Scenario;

/// Of the steps that are not loops, as written.
const MAX_WRITTEN_STEPS: usize = 10_000;

fn first_set<const N: usize>(keys: [(&'static str, bool); N]) -> Option<&'static str> {
    keys.into_iter().find_map(|(key, is_set)| is_set.then_some(key))
}

impl Scenario {
    /// Those of a workload that agrees with itself and with the other keys.
    pub(super) fn steps(&self) -> Result<&[Step]> {
        let Some(steps) = &self.workload else {
            let name = self.name.as_deref().unwrap_or_default();
            return Err(Diagnostic::error(format!("variant `{name}` has no workload, and another has")));
        };
        if let Some(key) = first_set([
            ("collective", self.collective.is_some()),
            ("sizes", self.sizes.is_some()),
            ("counts", self.counts.is_some()),
            ("root", self.root.is_some()),
            ("calls", self.calls.is_some()),
            ("benchmark", self.benchmark.is_some()),
        ]) {
            let message = format!("`{key}` is for single calls, and the scenario has a workload");
            return Err(Diagnostic::error(message));
        }
        if self.progress.is_some() && self.uses_nccl() {
            let error = Diagnostic::error("`progress` is for MPI; NCCL's kernels always run beside compute");
            return Err(self.blame(error, "progress", ":"));
        }
        let written = leaves(steps, &all_passes);
        if written.is_empty() || written.len() > MAX_WRITTEN_STEPS {
            let error = Diagnostic::error(format!("a workload needs 1 to {MAX_WRITTEN_STEPS} steps"));
            return Err(self.blame(error, "workload", ":"));
        }
        let started = BTreeSet::from_iter(written.iter().filter_map(|(leaf, _)| leaf.started_name()));
        for (leaf, _) in written {
            if let Step::Wait(name) = leaf
                && !started.contains(name)
            {
                let error = Diagnostic::error(format!("no `Start` has the name `{name}`"));
                return Err(self.blame(error.suggest(name, &started), "Wait", name));
            }
        }
        Ok(steps)
    }

    pub(crate) fn refuse_workload(&self) -> Result<()> {
        if self.workload.is_some() {
            let error = Diagnostic::error("this command takes single calls, not a workload")
                .help("`collsim run` times a workload, and `collsim tune` tunes for it");
            return Err(self.blame(error, "workload", ":"));
        }
        match first_set([("grid", self.grid.is_some()), ("progress", self.progress.is_some())]) {
            Some(key) => Err(self.blame(Diagnostic::error(format!("`{key}` needs a `workload`")), key, ":")),
            None => Ok(()),
        }
    }

    /// For a run that is split into shards.
    pub fn refuse_shards(&self) -> Result<()> {
        match self.workload {
            Some(_) => Err(Diagnostic::error("a workload has no shards").help("give each run other --nodes")),
            None => Ok(()),
        }
    }
}
