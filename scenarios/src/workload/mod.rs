//! Programs of collectives and compute on sub-communicators, such as a training step.
//!
//! The steps of the file are unrolled into what the main strand of every rank does, and what the strands for
//! its calls in the background do. All ranks run in one simulation, so calls that overlap share the links.

mod communicators;
mod extrapolate;
mod format;
mod job;
mod program;
mod refusals;
mod schedule;
#[cfg(test)]
mod tests;

use std::sync::atomic::Ordering;

use collsim_models::{Bytes, Diagnostic, Result, Time};
use collsim_sim::Operation;
use collsim_sim::comm::Hazard;
pub use format::{CallStep, Grid, Progress, Step};
pub use job::Job;
use rayon::prelude::*;

use crate::{Effort, Percentiles, Shortcut, Sweep};

/// The prediction for one variant on one node count.
#[derive(Clone, Debug, PartialEq)]
pub struct Timing {
    pub variant: String,
    pub machine: String,
    pub library: String,
    pub nodes: u32,
    pub ranks: u32,
    /// Until the last rank ends. `None` if a real call crashes or fails.
    pub step: Option<Time>,
    /// Of the step, if it was repeated. All else is then that of the median repeat.
    pub percentiles: Option<Percentiles>,
    /// Those that the scenario sets, by their keys.
    pub machine_values: Vec<(String, String)>,
    /// The mean over ranks.
    pub compute: Time,
    pub calls: Vec<CallTiming>,
    pub messages: u64,
    pub hazards: Vec<Hazard>,
    pub shortcuts: Vec<Shortcut>,
}

/// One `Call` or `Start` of the file, over all its repeats. Times are means over ranks.
#[derive(Clone, Debug, PartialEq)]
pub struct CallTiming {
    pub name: String,
    pub operation: Operation,
    pub on: String,
    /// Of rank 0's communicator, as are the size and the algorithm.
    pub ranks: u32,
    pub nodes: u32,
    /// The whole buffer.
    pub size: Bytes,
    pub algorithm: String,
    pub count: u64,
    /// From the start of each call to its end.
    pub total: Time,
    /// During which the rank did nothing but wait for it.
    pub exposed: Time,
}

impl Timing {
    /// The part of the step that is not compute.
    pub fn exposed(&self) -> Option<Time> {
        self.step.map(|step| step - self.compute)
    }

    /// The time in calls that the ranks did not have to wait for.
    pub fn hidden(&self) -> Time {
        self.calls.iter().map(|call| call.total - call.exposed).sum()
    }

    pub fn warnings(&self) -> impl Iterator<Item = Diagnostic> {
        let Timing { variant, ranks, hazards, .. } = self;
        hazards
            .iter()
            .map(move |hazard| Diagnostic::warning(format!("hazard on {ranks} ranks ({variant}): {hazard}")))
    }
}

impl Sweep {
    pub fn has_workload(&self) -> bool {
        self.setups.iter().any(|setup| setup.scenario.workload.is_some())
    }

    /// The workload of every variant on every node count.
    pub fn jobs(&self) -> Result<Vec<Job<'_>>> {
        let mut jobs = Vec::new();
        for setup in &self.setups {
            for cluster in setup.scenario.clusters(setup.machine.as_ref())? {
                jobs.push(Job::new(setup, cluster)?);
            }
        }
        Ok(jobs)
    }
}

/// Simulates the jobs on the current thread pool, calling `progress` after each. Those that an interrupt
/// cuts short are left out.
pub fn run(jobs: &[Job], effort: &Effort, progress: impl Fn() + Sync) -> Result<Vec<Timing>> {
    let predict = |job: &Job| {
        let timing = job.predict(effort);
        progress();
        Some(timing).filter(|timing| timing.is_ok() || !effort.interrupt.load(Ordering::Relaxed))
    };
    jobs.par_iter().with_max_len(1).filter_map(predict).collect::<Vec<_>>().into_iter().collect()
}
