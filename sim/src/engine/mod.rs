//! The discrete-event engine: gives every operation of an algorithm its time on a cluster.
//!
//! [`collsim_models::costs`] describes the model. The same input and seed always give the same result:
//! simultaneous events run in the order they were scheduled, and rates are re-solved once after all of
//! them.

mod batching;
mod connections;
mod estimate;
mod executor;
mod fair_share;
mod flows;
mod folding;
mod fresh_pages;
mod links;
mod messages;
mod nearby;
mod pool;
mod queue;
mod recent_routes;
mod script;
mod sketch;
mod state;
mod steady_state;
mod tcp;
#[cfg(test)]
mod tests;
pub mod trace;
mod waits;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use collsim_models::costs::Costs;
use collsim_models::{Bytes, Cluster, Diagnostic, Rank, Result, Time};
pub use estimate::{Load, estimate, estimate_in, preview};
pub use folding::folds;
pub use sketch::Sketch;
use state::Engine;
pub use steady_state::{SHORTEST_LOOP, skip_steady_state};

use crate::comm::{Collectives, Comm, Detail, Executor, Finished, Fold, Runtime, Sampling, Task, WorldCall};

/// How closely the shortcuts keep to the time that every event would give.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rigour {
    /// Within 1%. A shortcut that cannot be sure is not taken.
    #[default]
    Checked,
    /// Within a few percent, for searches.
    Rough,
}

/// What all ranks do in one simulation.
pub trait Program {
    fn run<'a>(&'a self, comm: Comm<'a>) -> Task<'a>;

    /// The size of one rank's buffers, which decides how much of them stays in cache.
    fn working_set(&self) -> Bytes;

    /// When the rank begins.
    fn start(&self, _rank: Rank) -> Time {
        Time::ZERO
    }
}

/// One call that all ranks enter at time zero.
pub struct OneCall<'a> {
    pub library: &'a dyn Collectives,
    pub call: &'a WorldCall,
}

impl Program for OneCall<'_> {
    fn run<'a>(&'a self, comm: Comm<'a>) -> Task<'a> {
        self.library.call(comm, self.call.arguments(comm.rank()))
    }

    fn working_set(&self) -> Bytes {
        self.call.working_set()
    }
}

#[derive(Clone, Debug)]
pub struct Options {
    pub detail: Detail,
    /// For the machine's noise.
    pub seed: u64,
    pub sampling: Sampling,
    /// One of [`folds`]. If the run shows that it does not hold, that is an error.
    pub fold: Fold,
    /// The run gives up once its clock passes this.
    pub deadline: Time,
    /// Under heavy contention, re-solve rates once for many nearly simultaneous changes.
    pub batches_rates: Option<Rigour>,
    /// Set it to end the simulation with an error.
    pub interrupt: Arc<AtomicBool>,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            detail: Detail::Summary,
            seed: 0,
            sampling: Sampling::none(),
            fold: Fold::default(),
            deadline: Time::NEVER,
            batches_rates: None,
            interrupt: Arc::default(),
        }
    }
}

/// Simulates `program` event by event.
pub fn simulate(cluster: &Arc<Cluster>, program: &dyn Program, options: Options) -> Result<Finished> {
    let costs = Costs::new(cluster.clone(), program.working_set())?;
    Ok(drive(Engine::new(costs, &options, |rank| program.start(rank)), program, options)?.0)
}

/// Runs the engine, or an executor that has one inside.
fn drive<E: Executor + AsRef<Engine>>(
    executor: E,
    program: &dyn Program,
    options: Options,
) -> Result<(Finished, Runtime)> {
    let ranks = executor.as_ref().costs.cluster().ranks();
    let runtime =
        Runtime::new(executor, ranks, options.detail).sampling(options.sampling).folded(options.fold);
    let finished = runtime.run(|comm| program.run(comm));
    if finished.is_err() && options.interrupt.load(Ordering::Relaxed) {
        return Err(Diagnostic::error("interrupted"));
    }
    if runtime.executor::<E>().as_ref().orbits.as_ref().is_some_and(|orbits| orbits.is_broken) {
        return Err(Diagnostic::error("the routes of the run do not have the symmetry of its fold"));
    }
    if finished.is_err() && runtime.executor::<E>().as_ref().events.now() > options.deadline {
        return Ok((
            Finished { record: runtime.take_record(), gave_up: true, ..Finished::default() },
            runtime,
        ));
    }
    let too_long = match &finished {
        Ok(finished) => finished.last_end() == Time::NEVER,
        Err(deadlock) => deadlock.waits.is_empty() || runtime.executor::<E>().as_ref().ran_out_of_time(),
    };
    if too_long {
        return Err(Diagnostic::error("the run lasts longer than the 213 days that can be simulated"));
    }
    let finished = finished.map_err(|deadlock| Diagnostic::error(deadlock.to_string()))?;
    let batched_rates = runtime.executor::<E>().as_ref().flows.has_batched();
    Ok((Finished { batched_rates, ..finished }, runtime))
}
