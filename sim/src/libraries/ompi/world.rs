//! The MPI layer of the application's communicator: what happens before any component sees a call.

use std::rc::Rc;

use collsim_models::{Buffers, Cluster, Diagnostic, Result};

use super::OpenMpi;
use super::han::Withdrawals;
use super::stack::{Site, Stack};
use crate::Collective::*;
use crate::algorithms::pairs;
use crate::comm::{Call, Choice, Collectives, Comm, HazardKind, Sampling, Task, alone_in};
use crate::rules::han::Level;

pub struct World<'a> {
    stack: Stack<'a>,
}

impl<'a> World<'a> {
    pub fn new(library: &'a OpenMpi, cluster: &'a Cluster) -> Result<World<'a>> {
        let (withdrawals, preference) = (Rc::<Withdrawals>::default(), &*library.roster.preference);
        let site =
            Site { library, cluster, withdrawals, level: Level::Global, size: cluster.ranks(), preference };
        let stack = Stack::select(site);
        match stack.gap() {
            None => Ok(World { stack }),
            Some(operation) => Err(Diagnostic::error(format!(
                "Open MPI cannot create the communicator: with the preference `{preference}` nothing provides {operation}"
            ))),
        }
    }

    /// Goes through one rank's share of the call without any effect but HAN's withdrawals. The call itself
    /// then behaves as it does when repeated, which is what benchmarks time.
    fn rehearse(&self, comm: &Comm, call: Call) {
        let understudy = Stack::select(self.stack.site.clone());
        alone_in(&understudy, call, comm.rank(), comm.group(), Sampling::none());
    }

    /// Whether the processor would be asked to combine data that lies on a GPU.
    fn reduces_on_device(&self, comm: &Comm, call: &Call) -> bool {
        // The blocking reduce_scatter algorithms all work on temporary copies.
        let touches_arguments =
            call.collective.reduces() && (call.nonblocking || call.collective != ReduceScatter);
        self.stack.site.cluster.buffers() == Buffers::Gpu
            && touches_arguments
            && comm.size() > 1
            && !matches!(self.stack.top_component(call.operation()), Some("cuda" | "accelerator"))
    }
}

/// Whether MPI returns without asking a component.
fn returns_at_once(comm: &Comm, call: &Call) -> bool {
    let is_empty = call.send.is_empty() && call.recv.is_empty();
    match call.collective {
        Barrier => comm.size() == 1,
        Bcast => comm.size() == 1 || is_empty,
        Allreduce | Reduce | ReduceScatter | ReduceScatterBlock | Scan => is_empty,
        Allgather | Allgatherv | Alltoall | Exscan | Gather | Scatter => is_empty && !call.nonblocking,
        Alltoallv | Alltoallw | Gatherv | Scatterv | Pingpong | Sendrecv => false,
    }
}

impl Collectives for World<'_> {
    fn call<'a>(&'a self, comm: Comm<'a>, call: Call<'a>) -> Task<'a> {
        let outside_components = |component, algorithm, reason: &str| {
            let (operation, bytes) = (call.operation(), call.send.bytes());
            comm.decided(Choice { level: "world", operation, bytes, component, algorithm }, || reason.into())
        };
        if matches!(call.collective, Pingpong | Sendrecv) {
            let comm =
                outside_components("pml", call.collective.name(), "point-to-point calls have no selection");
            return match call.collective {
                Pingpong => Box::pin(async move { pairs::pingpong(&comm, &call).await }),
                _ => Box::pin(async move { pairs::sendrecv(&comm, &call).await }),
            };
        }
        if returns_at_once(&comm, &call) {
            outside_components("mpi", "none", "there is nothing to do, so the call reaches no component");
            return Box::pin(async {});
        }
        if self.reduces_on_device(&comm, &call) {
            let cause = format!(
                "no component stages {} through the host, so the processor reads GPU memory",
                call.operation()
            );
            return Box::pin(comm.abort(HazardKind::Crash, cause));
        }
        if !call.nonblocking && self.stack.site.withdrawals.begin_call(comm.rank()) {
            self.rehearse(&comm, call);
        }
        self.stack.call(comm, call)
    }
}
