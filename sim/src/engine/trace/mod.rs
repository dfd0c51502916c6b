//! A simulation that also keeps what each rank did and when, to find out why it takes as long as it does.
//!
//! The engine does not know that it is traced: a [`Tracer`] stands between it and the ranks.

mod critical_path;
mod routes;
#[cfg(test)]
mod tests;
mod tracer;

use std::sync::Arc;

use collsim_models::costs::Costs;
use collsim_models::{Cluster, Rank, Result, Time};
pub use critical_path::{Cause, Segment};
pub use routes::Level;
use routes::Route;
use rustc_hash::FxHashMap;
use tracer::Tracer;

use super::messages::Side;
use super::pool::NONE;
use super::state::Engine;
use super::{Options, Program};
use crate::comm::Finished;

/// How much a trace keeps. It is the only memory that grows with the messages of a run.
#[derive(Clone, Copy, Debug)]
pub struct Scope {
    /// The one rank to follow. The default is all.
    pub rank: Option<Rank>,
    /// A trace that would have more steps is given up.
    pub most_steps: usize,
}

pub struct Trace {
    pub finished: Finished,
    /// Empty if there were too many.
    pub steps: Vec<Step>,
    pub transits: Vec<Transit>,
    /// From time zero to the end of the last rank, or of the one that was followed. Empty with `steps`.
    pub critical_path: Vec<Segment>,
    /// For each link in use, how long its bytes take at its full rate, in picoseconds.
    pub busy_links: FxHashMap<u32, f64>,
}

/// What one strand did for a while.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub rank: Rank,
    /// Strands of a rank that run at the same time are on different tracks. The main one is on 0.
    pub track: u32,
    pub start: Time,
    pub end: Time,
    pub activity: Activity,
    /// The step that it had to come after, on its strand or its processor.
    after: u32,
    /// Whether it ran on the rank's core, and not in a thread block.
    on_core: bool,
}

/// The numbers are positions in [`Trace::transits`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Send(u32),
    Receive(u32),
    AwaitSend(u32),
    AwaitReceive(u32),
    /// The first `fixed_ps` do not depend on the size.
    Work {
        reduces: bool,
        fixed_ps: u32,
    },
    /// Local work whose data is still on its way through memory or links.
    Store {
        reduces: bool,
        transit: u32,
    },
    Compute,
}

/// A message, or the data of local work that competes for bandwidth. In a folded run its ranks are the
/// representatives of the real ones.
#[derive(Clone, Copy, Debug)]
pub struct Transit {
    pub from: Rank,
    pub to: Rank,
    pub bytes: u64,
    route: Route,
    /// By side: when it was posted, after which step, and when it was complete.
    posted: [Time; 2],
    posted_after: [u32; 2],
    done: [Time; 2],
    /// The one before it on its connection.
    ahead: u32,
}

impl Transit {
    fn new(from: Rank, to: Rank) -> Transit {
        let (posted, done) = ([Time::ZERO; 2], [Time::NEVER; 2]);
        Transit {
            from,
            to,
            bytes: 0,
            route: Route::default(),
            posted,
            posted_after: [NONE; 2],
            done,
            ahead: NONE,
        }
    }

    fn done(&self, side: Side) -> Time {
        self.done[side as usize]
    }
}

/// [`simulate`](super::simulate), traced. `entry` is the part of each rank's start that is no lateness.
pub fn trace(
    cluster: &Arc<Cluster>,
    program: &dyn Program,
    options: Options,
    scope: Scope,
    entry: Time,
) -> Result<Trace> {
    let engine = Engine::new(Costs::new(cluster.clone(), program.working_set())?, &options, |rank| {
        program.start(rank)
    });
    let (finished, runtime) = super::drive(Tracer::new(engine, scope, options.fold), program, options)?;
    let mut tracer = runtime.executor::<Tracer>();

    let rank = scope.rank.unwrap_or_else(|| finished.last_rank());
    let (last_step, (steps, transits, busy_links)) = (tracer.last_step(rank), tracer.take());
    let mut trace = Trace { finished, steps, transits, critical_path: Vec::new(), busy_links };
    if !tracer.has_given_up() {
        trace.critical_path = critical_path::walk(&trace, cluster, scope.rank, (rank, last_step), entry);
    }
    Ok(trace)
}
