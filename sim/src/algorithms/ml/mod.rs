//! The schedules of coll/ml: collectives over nested groups whose leaders are fixed.
//!
//! Data climbs through each group's lowest rank to the top group, and comes down the same way. Within
//! a group it moves in the patterns of that level's [`Bcol`]. Reductions must be commutative.

mod bcol;
mod blocks;
mod fragments;
mod hierarchy;
mod patterns;
mod routes;
#[cfg(test)]
mod tests;
mod whole;

pub use bcol::{Bcol, Explained, LargeBcast};
pub use fragments::Fragments;
pub use hierarchy::{Hierarchy, Subgrouping};

use crate::Collective::*;
use crate::comm::{Call, Comm};

/// How a rank finds out where a root's data comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    /// It knows, and passes the data on to all its other levels at once.
    Known,
    /// It listens to all possible parents, which limits the choice of trees.
    Unknown,
    /// It knows, and serves its other levels one at a time, lowest first.
    Sequential,
}

/// One way to run a collective.
#[derive(Clone, Copy)]
pub struct Schedule<'a> {
    pub hierarchy: &'a Hierarchy<'a>,
    pub routing: Routing,
    /// Small-data schedules copy through payload buffers, a fragment at a time. Large-data ones have
    /// `None`, and work on the caller's memory.
    pub fragments: Option<Fragments>,
}

impl<'a> Schedule<'a> {
    /// Runs barrier, bcast, reduce, allreduce, allgather, gather, scatter or alltoall.
    pub async fn run(self, comm: &Comm<'a>, call: &Call<'_>) {
        // Boxed, so that a rank's state is as large as its own collective needs.
        match call.collective {
            Barrier => Box::pin(self.barrier(comm)).await,
            Bcast => Box::pin(self.bcast(comm, call)).await,
            Reduce | Allreduce => Box::pin(self.reduce(comm, call)).await,
            Allgather => Box::pin(self.allgather(comm, call)).await,
            Gather => Box::pin(self.gather(comm, call)).await,
            Scatter => Box::pin(self.scatter(comm, call)).await,
            Alltoall => Box::pin(self.alltoall(comm, call)).await,
            other => unreachable!("coll/ml has no {other}"),
        }
    }
}
