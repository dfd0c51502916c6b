//! One collective on one group: which textbook algorithm each family stands for.

use super::plan::Family::{self, *};
use crate::Collective::{self, *};
use crate::algorithms::alltoall::{First, Order};
use crate::algorithms::{Empties, Pieces, Shape, Tree};
use crate::algorithms::{
    allgather, allreduce, alltoall, barrier, bcast, gather, pairs, reduce, reduce_scatter, scan, scatter,
};
use crate::comm::{Call, Choice, Comm, Task};

/// The families that have an algorithm for the collective.
pub fn families(collective: Collective) -> &'static [Family] {
    match collective {
        Bcast => &[Linear, Binomial, Binary, Knomial, Chain, Ring, Rabenseifner],
        Reduce => &[Linear, Binomial, Binary, Knomial, Chain, Rabenseifner],
        Allreduce => &[Linear, Binomial, Binary, Knomial, Chain, Ring, RecursiveDoubling, Rabenseifner],
        Barrier => &[Linear, Binomial, Binary, Knomial, Chain, RecursiveDoubling, Bruck],
        Gather | Scatter => &[Linear, Binomial],
        Allgather | Allgatherv => &[Linear, Ring, RecursiveDoubling, Bruck],
        Alltoall => &[Linear, Pairwise, PairwiseXor, Bruck],
        Alltoallv | Alltoallw => &[Linear, Pairwise, PairwiseXor],
        ReduceScatter | ReduceScatterBlock => &[Ring, RecursiveDoubling, Rabenseifner],
        Scan | Exscan => &[Linear, RecursiveDoubling],
        Gatherv | Scatterv | Pingpong | Sendrecv => &[Linear],
    }
}

/// Few steps for short messages and few bytes for long ones, after Thakur, Rabenseifner and Gropp.
fn by_size(call: &Call, ranks: u32) -> Family {
    let bytes = call.send.bytes().max(call.recv.bytes());
    match call.collective {
        Bcast if bytes >= 12 << 10 && ranks >= 8 => Ring,
        Reduce | Allreduce if bytes > 2 << 10 => Rabenseifner,
        Bcast | Reduce | Gather | Scatter => Binomial,
        Allreduce | Scan | Exscan => RecursiveDoubling,
        Barrier => Bruck,
        Allgather | Allgatherv => {
            if bytes < 80 << 10 {
                Bruck
            } else {
                Ring
            }
        }
        Alltoall if bytes <= 256 * u64::from(ranks) => Bruck,
        Alltoall | Alltoallv | Alltoallw => Pairwise,
        ReduceScatter | ReduceScatterBlock => {
            if bytes < 512 << 10 {
                Rabenseifner
            } else {
                Ring
            }
        }
        Gatherv | Scatterv | Pingpong | Sendrecv => Linear,
    }
}

/// The family to run, and why.
fn choose(planned: Option<Family>, call: &Call, ranks: u32) -> (Family, &'static str) {
    let (family, reason) = match planned {
        Some(family) => (family, "the plan names it"),
        None => (by_size(call, ranks), "the textbook's choice for this size"),
    };
    let keeps_order = match family {
        Binomial | Chain => call.root == 0,
        other => matches!(other, Linear | RecursiveDoubling | Rabenseifner),
    };
    match call.collective {
        Reduce | Allreduce | ReduceScatter | ReduceScatterBlock if !call.commutative && !keeps_order => {
            (Rabenseifner, "the algorithm due here would reorder a non-commutative operation")
        }
        Allgather | Allgatherv if family == RecursiveDoubling && !ranks.is_power_of_two() => {
            (Bruck, "recursive doubling needs a power of two of ranks")
        }
        Alltoall | Alltoallv | Alltoallw if call.in_place() => {
            (Pairwise, "in place, blocks are swapped in pairs")
        }
        _ => (family, reason),
    }
}

fn shape(family: Family, reducing: bool) -> Shape {
    match family {
        Binomial if reducing => Shape::InOrderBinomial,
        Binomial => Shape::Knomial(2),
        Binary => Shape::Heap(2),
        Knomial => Shape::Knomial(4),
        Chain => Shape::Chains(1),
        _ => Shape::Flat,
    }
}

/// Runs `call` on all of `comm`. The planned family must suit the collective.
pub fn run<'a>(comm: &Comm<'a>, call: Call<'a>, level: &'static str, planned: Option<Family>) -> Task<'a> {
    let (family, reason) = choose(planned, &call, comm.size());
    let bytes = call.send.bytes().max(call.recv.bytes());
    let choice =
        Choice { level, operation: call.operation(), bytes, component: level, algorithm: family.into() };
    let comm = comm.decided(choice, || reason.into());
    // Each algorithm gets a task of its own size, and so do the leaves of a tree, which are half of all ranks.
    macro_rules! task {
        ($($step:expr),+) => { Box::pin(async move { $($step.await;)+ }) };
    }
    let tree = move |comm: &Comm, reducing: bool, root| Tree::new(comm, shape(family, reducing), root);
    match (call.collective, family) {
        (Bcast, Ring) => task!(bcast::scatter_allgather_ring(&comm, &call)),
        (Bcast, Rabenseifner) => task!(bcast::scatter_allgather(&comm, &call)),
        (Bcast, Binomial) => {
            let (tree, data) = (tree(&comm, false, call.root), call.recv);
            match tree.parent_of_leaf() {
                Some(parent) => task!(comm.recv(parent, data)),
                None => task!(bcast::child_by_child(&comm, &tree, data)),
            }
        }
        (Bcast, _) => task!(bcast::tree(&comm, &call, shape(family, false), 0)),
        (Reduce, Linear) => task!(reduce::linear(&comm, &call)),
        (Reduce, Rabenseifner) => task!(reduce::rabenseifner(&comm, &call)),
        (Reduce, _) => {
            let (tree, data) = (tree(&comm, true, call.root), call.send);
            match tree.parent_of_leaf() {
                Some(parent) => task!(comm.send(parent, data)),
                None => task!(reduce::in_rounds(&comm, &call, tree, Pieces(1))),
            }
        }
        (Allreduce, Ring) => task!(allreduce::ring_in_rounds(&comm, &call)),
        (Allreduce, RecursiveDoubling) => task!(allreduce::recursive_doubling(&comm, &call)),
        (Allreduce, Rabenseifner) => task!(allreduce::rabenseifner(&comm, &call)),
        (Allreduce, _) => task!(
            run(&comm, call.step(Reduce, call.send, call.recv), level, Some(family)),
            run(&comm, Call::bcast(call.recv, 0), level, Some(family))
        ),
        (Barrier, RecursiveDoubling) => task!(barrier::recursive_doubling(&comm)),
        (Barrier, Bruck) => task!(barrier::dissemination(&comm)),
        (Barrier, _) => task!(barrier::tree(&comm, shape(family, false))),
        (Gather, Binomial) => task!(gather::binomial(&comm, &call)),
        (Gather | Gatherv, _) => task!(gather::direct(&comm, &call)),
        (Scatter, Binomial) => task!(scatter::binomial(&comm, &call)),
        (Scatter | Scatterv, _) => task!(scatter::linear(&comm, &call, 0, Empties::Sent)),
        (Allgather | Allgatherv, Ring) => task!(allgather::ring(&comm, &call)),
        (Allgather | Allgatherv, RecursiveDoubling) => task!(allgather::recursive_doubling(&comm, &call)),
        (Allgather | Allgatherv, Bruck) => task!(allgather::bruck_unrotated(&comm, &call)),
        (Allgather | Allgatherv, _) => task!(allgather::direct(&comm, &call, allgather::Order::Ascending)),
        (Alltoall | Alltoallv | Alltoallw, _) => match family {
            _ if call.in_place() => task!(alltoall::in_place(&comm, &call, First::Left)),
            Bruck => task!(alltoall::bruck(&comm, &call)),
            Pairwise => task!(alltoall::pairwise(&comm, &call)),
            PairwiseXor => task!(alltoall::pairwise_xor(&comm, &call)),
            _ => task!(alltoall::linear(&comm, &call, Order::Staggered, Empties::Sent)),
        },
        (ReduceScatter | ReduceScatterBlock, _) => match family {
            Ring => task!(reduce_scatter::ring(&comm, &call)),
            RecursiveDoubling => task!(reduce_scatter::recursive_doubling(&comm, &call)),
            _ => task!(reduce_scatter::butterfly(&comm, &call)),
        },
        (Scan | Exscan, Linear) => task!(scan::linear(&comm, &call)),
        (Scan | Exscan, _) => task!(scan::recursive_doubling(&comm, &call)),
        (Pingpong, _) => task!(pairs::pingpong(&comm, &call)),
        (Sendrecv, _) => task!(pairs::sendrecv(&comm, &call)),
    }
}
