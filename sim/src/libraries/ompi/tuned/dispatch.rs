//! From tuned's algorithm ids to the algorithms, with the fallbacks and hazards of each.

use super::super::stack::{Pick, Turn, run};
use super::super::{basic, halves_to_the_end, segment_length};
use super::Tuned;
use crate::Collective::*;
use crate::algorithms::*;
use crate::comm::{Call, Comm, HazardKind, Task};
use crate::rules::tuned::{Choice, Traits, algorithm_name};

/// The most children that a rank of a chain tree may have.
const MAX_FANOUT: u32 = 32;

pub fn start<'a>(
    tuned: &Tuned,
    turn: Turn<'a, '_>,
    choice: Choice,
    bytes: u64,
    reason: &dyn Fn() -> String,
) -> Task<'a> {
    let algorithm =
        algorithm_name(turn.call.collective, choice.algorithm, turn.release()).unwrap_or("unknown");
    if let Some(cause) = error(&turn, choice.algorithm) {
        return turn.fail(Pick { algorithm, bytes, reason }, HazardKind::Error, &cause);
    }
    if let Some((id, need)) = stand_in(&turn, algorithm, choice) {
        let reason = || format!("{}, but {algorithm} needs {need}", reason());
        return start(tuned, turn, Choice { algorithm: id, fanout: 2, ..choice }, bytes, &reason);
    }
    let pick = Pick { algorithm, bytes, reason };
    let traits = Traits::of(turn.call.collective, choice.algorithm, turn.release());
    // The trees put a child's data on the left, which is right for rank 0 under rank 1.
    if traits.needs_commutativity
        && (turn.call.collective, turn.comm.size(), turn.call.root) != (Reduce, 2, 1)
    {
        turn.reorders(pick);
    }
    match turn.call.collective {
        Alltoall | Alltoallv if turn.swaps_in_place() => basic::linear_alltoall(turn, pick),
        _ if traits.fanout_is_radix && choice.fanout < 2 => hang_on_radix(turn, pick),
        Allgather | Allgatherv => start_allgather(turn, pick, choice),
        Allreduce => start_allreduce(turn, pick, choice),
        Alltoall | Alltoallv => start_alltoall(turn, pick, choice),
        Barrier => start_barrier(turn, pick),
        Bcast => start_bcast(turn, pick, choice, tuned.bcast_radix),
        Gather => start_gather(turn, pick, choice),
        Reduce => start_reduce(turn, pick, choice),
        ReduceScatter | ReduceScatterBlock => start_reduce_scatter(turn, pick),
        Scatter => start_scatter(turn, pick, tuned.scatter_blocking_every),
        _ if algorithm == "linear" => run!(turn, pick, |comm, call| scan::linear(comm, call)),
        _ => run!(turn, pick, |comm, call| scan::recursive_doubling(comm, call)),
    }
}

/// Why the call returns an error with this algorithm, if it does.
pub fn error(turn: &Turn, id: u32) -> Option<String> {
    let (collective, release) = (turn.call.collective, turn.release());
    if algorithm_name(collective, id, release).is_none() {
        return Some(format!("there is no algorithm {id}, so the call returns MPI_ERR_ARG"));
    }
    let is_overridden = collective == Alltoall && turn.swaps_in_place();
    (turn.comm.size() != 2 && !is_overridden && Traits::of(collective, id, release).needs_two_ranks)
        .then(|| "it needs 2 ranks, so the call returns MPI_ERR_UNSUPPORTED_OPERATION".into())
}

/// Whether the algorithm gives way to the linear one.
pub fn stands_in_linear(turn: &Turn, id: u32) -> bool {
    let algorithm = algorithm_name(turn.call.collective, id, turn.release()).unwrap_or_default();
    matches!(stand_in(turn, algorithm, Choice { algorithm: id, ..Choice::default() }), Some((1, _)))
}

/// The id that runs where an algorithm does not apply, and what the algorithm lacks.
fn stand_in(turn: &Turn, algorithm: &str, choice: Choice) -> Option<(u32, &'static str)> {
    let (call, size) = (&turn.call, turn.comm.size());
    let (count, ranks) = (call.send.count, u64::from(size));
    let segment = || call.send.segments(segment_length(choice.segment_bytes, call.send)).get(0).count;
    let half = || call.send.slice(0..count / 2).bytes();
    Some(match (call.collective, algorithm) {
        (Allgather, "recursive_doubling") if !size.is_power_of_two() => (2, "a power of two of ranks"),
        (Allgather | Allgatherv, "neighbor") if size % 2 == 1 => {
            (choice.algorithm - 1, "an even number of ranks")
        }
        (Allreduce, "ring") if count < ranks => (3, "an element for each rank"),
        (Allreduce, "segmented_ring") if count < ranks * segment() => (4, "a segment for each rank"),
        (Allreduce | Reduce, "rabenseifner") | (ReduceScatterBlock, "recursive_halving")
            if !call.commutative =>
        {
            (1, "a commutative operation")
        }
        (Allreduce, "rabenseifner") if !turn.quirks().rabenseifner_needs_elements() => return None,
        (Allreduce | Reduce, "rabenseifner") if !halves_to_the_end(size, call.send) => (1, "more elements"),
        (Bcast, "split_binary_tree") if half() < choice.segment_bytes.max(1).into() => {
            (3, "a segment in each half")
        }
        (Bcast, "scatter_allgather" | "scatter_allgather_ring") if count < ranks => {
            (1, "an element for each rank")
        }
        _ => return None,
    })
}

fn hang_on_radix<'a>(turn: Turn<'a, '_>, pick: Pick) -> Task<'a> {
    turn.fail(pick, HazardKind::Hang, "with a radix below 2 its loop never ends")
}

fn start_allgather<'a>(turn: Turn<'a, '_>, pick: Pick, choice: Choice) -> Task<'a> {
    let (stack, is_vector) = (turn.stack, turn.call.collective.is_vector());
    match pick.algorithm {
        "linear" | "default" => run!(turn, pick, |comm, call| allgather::gather_bcast(comm, call, stack)),
        "bruck" if is_vector => run!(turn, pick, |comm, call| allgather::bruck_unrotated(comm, call)),
        "bruck" => run!(turn, pick, |comm, call| allgather::bruck(comm, call, 2)),
        "bruck-k-fanout" => run!(turn, pick, |comm, call| allgather::bruck(comm, call, choice.fanout)),
        "recursive_doubling" => run!(turn, pick, |comm, call| allgather::recursive_doubling(comm, call)),
        "ring" => run!(turn, pick, |comm, call| allgather::ring(comm, call)),
        "neighbor" => run!(turn, pick, |comm, call| allgather::neighbor_exchange(comm, call)),
        "two_proc" => run!(turn, pick, |comm, call| allgather::two_ranks(comm, call)),
        "sparbit" => run!(turn, pick, |comm, call| allgather::sparbit(comm, call, Empties::Skipped)),
        _ => run!(turn, pick, |comm, call| allgather::direct(comm, call, allgather::Order::Rotated)),
    }
}

fn start_allreduce<'a>(turn: Turn<'a, '_>, pick: Pick, choice: Choice) -> Task<'a> {
    let stack = turn.stack;
    match pick.algorithm {
        "basic_linear" => run!(turn, pick, |comm, call| allreduce::linear(comm, call)),
        "nonoverlapping" => run!(turn, pick, |comm, call| allreduce::reduce_bcast(comm, call, stack)),
        "recursive_doubling" => run!(turn, pick, |comm, call| allreduce::recursive_doubling(comm, call)),
        "ring" => run!(turn, pick, |comm, call| allreduce::ring(comm, call)),
        "segmented_ring" => {
            let (count, ranks) = (turn.call.send.count, u64::from(turn.comm.size()));
            let lap = ranks * segment_length(choice.segment_bytes, turn.call.send);
            let phases = count / lap + u64::from(count % lap >= ranks && count % lap > lap / 2);
            let phases = phases.try_into().unwrap_or(u32::MAX);
            run!(turn, pick, |comm, call| allreduce::segmented_ring(comm, call, phases))
        }
        "rabenseifner" => run!(turn, pick, |comm, call| allreduce::rabenseifner(comm, call)),
        _ => run!(turn, pick, |comm, call| allreduce::allgather_reduce(comm, call, stack)),
    }
}

fn start_alltoall<'a>(turn: Turn<'a, '_>, pick: Pick, choice: Choice) -> Task<'a> {
    let window = choice.max_requests.unwrap_or(0);
    match pick.algorithm {
        "pairwise" if turn.call.collective == Alltoallv => {
            let sends_empties = turn.quirks().pairwise_alltoallv_sends_empties();
            run!(turn, pick, |comm, call| pairwise_alltoallv(comm, call, sends_empties))
        }
        "pairwise" | "two_proc" => run!(turn, pick, |comm, call| alltoall::pairwise(comm, call)),
        "modified_bruck" => run!(turn, pick, |comm, call| alltoall::bruck(comm, call)),
        "linear_sync" if (1..turn.comm.size() - 1).contains(&window) => {
            run!(turn, pick, |comm, call| alltoall::windowed(comm, call, window))
        }
        _ => basic::linear_alltoall(turn, pick),
    }
}

async fn pairwise_alltoallv(comm: &Comm<'_>, call: &Call<'_>, sends_empties: bool) {
    if sends_empties {
        alltoall::copy_own(comm, call).await;
    } else {
        alltoall::send_own(comm, call).await;
    }
    alltoall::pairwise_with_others(comm, call, if sends_empties { Empties::Sent } else { Empties::Skipped })
        .await;
}

fn start_barrier<'a>(turn: Turn<'a, '_>, pick: Pick) -> Task<'a> {
    match pick.algorithm {
        "linear" => run!(turn, pick, |comm, _| barrier::linear(comm)),
        "double_ring" => run!(turn, pick, |comm, _| barrier::double_ring(comm)),
        "recursive_doubling" => run!(turn, pick, |comm, _| barrier::recursive_doubling(comm)),
        "bruck" | "two_proc" => run!(turn, pick, |comm, _| barrier::dissemination(comm)),
        _ => run!(turn, pick, |comm, _| barrier::tree(comm, Shape::Knomial(2))),
    }
}

fn start_bcast<'a>(turn: Turn<'a, '_>, pick: Pick, choice: Choice, radix: u32) -> Task<'a> {
    let segment = segment_length(choice.segment_bytes, turn.call.recv);
    let (shape, segment) = match pick.algorithm {
        "basic_linear" => (Shape::Flat, 0),
        "chain" => (Shape::Chains(choice.fanout.min(MAX_FANOUT)), segment),
        "pipeline" => (Shape::Chains(1), segment),
        "binary_tree" => (Shape::Dealt(2), segment),
        "binomial" => (Shape::Binomial, segment),
        "knomial" if radix < 2 => return hang_on_radix(turn, pick),
        "knomial" => (Shape::Knomial(radix), segment),
        "split_binary_tree" => {
            let rounded_down =
                (choice.segment_bytes / turn.call.recv.element).max(choice.segment_bytes.min(1));
            return run!(turn, pick, |comm, call| bcast::split_binary_tree(comm, call, rounded_down.into()));
        }
        "scatter_allgather" => return run!(turn, pick, |comm, call| bcast::scatter_allgather(comm, call)),
        _ => return run!(turn, pick, |comm, call| bcast::scatter_allgather_ring(comm, call)),
    };
    run!(turn, pick, |comm, call| bcast::tree(comm, call, shape, segment))
}

fn start_gather<'a>(turn: Turn<'a, '_>, pick: Pick, choice: Choice) -> Task<'a> {
    let first_segment = segment_length(choice.segment_bytes, turn.call.send);
    match pick.algorithm {
        "basic_linear" => run!(turn, pick, |comm, call| gather::linear(comm, call, Empties::Sent)),
        "binomial" => run!(turn, pick, |comm, call| gather::binomial(comm, call)),
        _ => run!(turn, pick, |comm, call| gather::on_request(comm, call, first_segment)),
    }
}

fn start_reduce<'a>(turn: Turn<'a, '_>, pick: Pick, choice: Choice) -> Task<'a> {
    let (segment, window) =
        (segment_length(choice.segment_bytes, turn.call.send), choice.max_requests.unwrap_or(0));
    let shape = match pick.algorithm {
        "linear" => return run!(turn, pick, |comm, call| reduce::linear(comm, call)),
        "in-order_binary" => {
            return run!(turn, pick, |comm, call| reduce::in_order_binary(comm, call, segment, window));
        }
        "rabenseifner" => return run!(turn, pick, |comm, call| reduce::rabenseifner(comm, call)),
        "chain" => Shape::Chains(choice.fanout.min(MAX_FANOUT)),
        "pipeline" => Shape::Chains(1),
        "binary" => Shape::Dealt(2),
        "binomial" => Shape::InOrderBinomial,
        _ => Shape::Knomial(choice.fanout),
    };
    match shape {
        Shape::Knomial(_) => run!(turn, pick, |comm, call| reduce::all_children_at_once(comm, call, shape)),
        _ => run!(turn, pick, |comm, call| reduce::throttled_tree(comm, call, shape, segment, window)),
    }
}

fn start_reduce_scatter<'a>(turn: Turn<'a, '_>, pick: Pick) -> Task<'a> {
    let stack = turn.stack;
    match pick.algorithm {
        "recursive_halving" => run!(turn, pick, |comm, call| reduce_scatter::recursive_halving(comm, call)),
        "recursive_doubling" => run!(turn, pick, |comm, call| reduce_scatter::recursive_doubling(comm, call)),
        "ring" => run!(turn, pick, |comm, call| reduce_scatter::ring(comm, call)),
        "butterfly" if turn.call.collective == ReduceScatterBlock && turn.comm.size().is_power_of_two() => {
            run!(turn, pick, |comm, call| reduce_scatter::mirrored_butterfly(comm, call))
        }
        "butterfly" => run!(turn, pick, |comm, call| reduce_scatter::butterfly(comm, call)),
        _ => run!(turn, pick, |comm, call| reduce_scatter::reduce_then_scatter(comm, call, stack)),
    }
}

fn start_scatter<'a>(turn: Turn<'a, '_>, pick: Pick, blocking_every: u32) -> Task<'a> {
    let blocking_every = match pick.algorithm {
        "binomial" => return run!(turn, pick, |comm, call| scatter::binomial(comm, call)),
        "basic_linear" => 1,
        _ if blocking_every <= 1 => 0,
        _ => blocking_every,
    };
    run!(turn, pick, |comm, call| scatter::linear(comm, call, blocking_every, Empties::Sent))
}
