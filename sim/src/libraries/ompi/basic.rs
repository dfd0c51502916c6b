//! coll/basic: one plain algorithm for each blocking collective.

use super::parameters::{Parameters, Setting};
use super::stack::{Component, Module, Outlook, Pick, Site, Turn, run};
use crate::Collective::*;
use crate::Operation;
use crate::algorithms::alltoall::{First, Order};
use crate::algorithms::*;
use crate::comm::{Call, Comm, Task};

struct Basic {
    crossover: Setting<u32>,
}

pub fn register(parameters: &mut Parameters) -> Box<dyn Component> {
    Box::new(Basic { crossover: parameters.amount("coll_basic_crossover", 4) })
}

impl Component for Basic {
    fn offer<'a>(&'a self, _: &Site<'a>) -> Option<Box<dyn Module + 'a>> {
        Some(Box::new(self))
    }
}

/// From this size on, reduce_scatter gives up recursive halving.
const LONG_MESSAGE: u64 = 8 << 20;

impl Module for Basic {
    fn provides(&self, operation: Operation) -> bool {
        !operation.nonblocking
    }

    fn foresee(&self, turn: &Turn) -> Outlook {
        let is_linear_barrier = turn.call.collective == Barrier && turn.comm.size() <= self.crossover.value;
        Outlook { reads_state: is_linear_barrier, ..Outlook::default() }
    }

    fn call<'a>(&'a self, turn: Turn<'a, '_>) -> Task<'a> {
        let Turn { stack, call, comm, .. } = turn;
        let is_small = comm.size() <= self.crossover.value;
        let reason = || match call.collective {
            Reduce | ReduceScatter if !call.commutative => "the operation is not commutative".into(),
            Barrier | Bcast | Reduce => {
                format!(
                    "{} ranks are {} {}",
                    comm.size(),
                    if is_small { "within" } else { "above" },
                    self.crossover
                )
            }
            ReduceScatter => "it halves below 8 MiB".into(),
            _ => String::new(),
        };
        let pick = |algorithm| Pick { algorithm, bytes: turn.block_bytes(), reason: &reason };
        let (linear, log) = (pick("linear"), pick("log"));
        let empties = if call.collective.is_vector() { Empties::Skipped } else { Empties::Sent };
        match call.collective {
            Barrier if is_small => run!(turn, linear, |comm, _| barrier::linear(comm)),
            Barrier => run!(turn, log, |comm, _| barrier::tree(comm, Shape::Binomial)),
            Bcast if is_small => run!(turn, linear, |comm, call| bcast::tree(comm, call, Shape::Flat, 0)),
            Bcast => run!(turn, log, |comm, call| bcast::tree(comm, call, Shape::Binomial, 0)),
            Reduce if is_small || !call.commutative => {
                run!(turn, linear, |comm, call| reduce::linear(comm, call))
            }
            Reduce => run!(turn, log, |comm, call| log_reduce(comm, call)),
            Allreduce => {
                run!(turn, pick("nonoverlapping"), |comm, call| allreduce::reduce_bcast(comm, call, stack))
            }
            Allgather | Allgatherv => {
                run!(turn, linear, |comm, call| allgather::gather_bcast(comm, call, stack))
            }
            Alltoall | Alltoallv | Alltoallw => linear_alltoall(turn, linear),
            Gather | Gatherv => run!(turn, linear, |comm, call| gather::linear(comm, call, empties)),
            Scatter | Scatterv => run!(turn, linear, |comm, call| scatter::linear(comm, call, 1, empties)),
            ReduceScatter if call.commutative && call.send.bytes() < LONG_MESSAGE => {
                run!(turn, pick("recursive_halving"), |comm, call| reduce_scatter::recursive_halving(
                    comm, call
                ))
            }
            ReduceScatter | ReduceScatterBlock => {
                run!(turn, linear, |comm, call| reduce_scatter::reduce_then_scatter(comm, call, stack))
            }
            Scan | Exscan => run!(turn, linear, |comm, call| scan::linear(comm, call)),
            Pingpong | Sendrecv => unreachable!("point-to-point calls reach no component"),
        }
    }
}

/// The linear alltoall of each kind, which tuned shares.
pub fn linear_alltoall<'a>(turn: Turn<'a, '_>, pick: Pick) -> Task<'a> {
    if turn.swaps_in_place() {
        let reason = || "MPI_IN_PLACE overrides every choice".into();
        let pick = Pick { algorithm: "in_place", reason: &reason, ..pick };
        return run!(turn, pick, |comm, call| alltoall::in_place(comm, call, First::Left));
    }
    let (order, empties) = match turn.call.collective {
        Alltoall => (Order::Staggered, Empties::Sent),
        Alltoallv => (Order::ReceivesFirst, turn.quirks().linear_alltoallv()),
        _ => (Order::ReceivesFirst, Empties::Skipped),
    };
    run!(turn, pick, |comm, call| alltoall::linear(comm, call, order, empties))
}

/// A binomial tree that sums in a temporary buffer, from which the root copies.
async fn log_reduce(comm: &Comm<'_>, call: &Call<'_>) {
    let (sum, tree) = (comm.scratch(call.send), Tree::new(comm, Shape::InOrderBinomial, call.root));
    reduce::in_rounds(comm, &Call { recv: *sum, ..*call }, tree, Pieces(1)).await;
    if comm.rank() == call.root {
        comm.copy(*sum, call.recv).await;
    }
}
