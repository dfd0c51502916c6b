//! HAN's gather, scatter and allgather. Between nodes, blocks travel node by node; unless that is rank
//! order, the rank that holds them all reorders them.

use super::super::stack::{Pick, Turn, run};
use super::hierarchy::Plan;
use super::whole::overlap;
use crate::Collective::{Allgather, Gather, Scatter};
use crate::algorithms::{rearrange, times};
use crate::comm::{Call, Comm, HazardKind, Task};

/// 6.0's `simple` allgather changes course once a node's blocks fill more fragments than this.
const FEW_FRAGMENTS: u64 = 4;

/// How a release's gather loses data at the root.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Loss {
    None,
    OwnBlock,
    ReordersBackwards,
}

pub fn start_rooted<'a>(turn: Turn<'a, '_>, pick: Pick, plan: Plan<'a, '_>) -> Task<'a> {
    let (call, is_root) = (turn.call, turn.comm.rank() == turn.call.root);
    let is_faulty = is_root && call.collective == Gather && turn.quirks().han_gather_loses_data();
    let loss = match pick.algorithm {
        "intra" if is_faulty && !plan.hierarchy.is_consecutive => {
            let cause =
                "where the ranks of a node are not consecutive, this release never fills the receive buffer";
            turn.warn(pick, HazardKind::WrongResult, cause);
            Loss::ReordersBackwards
        }
        "simple" if is_faulty && call.in_place() => {
            turn.warn(
                pick,
                HazardKind::WrongResult,
                "this release loses the root's block under MPI_IN_PLACE",
            );
            Loss::OwnBlock
        }
        _ => Loss::None,
    };
    if is_root && !plan.hierarchy.keeps_travel_order(call.root) {
        let cause = "on this placement the root's communicator orders the nodes unlike HAN's table, so blocks are swapped";
        turn.warn(pick, HazardKind::WrongResult, cause);
    }
    match call.collective {
        Gather => run!(turn, pick, |comm, call| gather(comm, call, plan, loss)),
        _ => run!(turn, pick, |comm, call| scatter(comm, call, plan)),
    }
}

async fn gather(comm: &Comm<'_>, call: &Call<'_>, plan: Plan<'_, '_>, loss: Loss) {
    let levels = plan.levels(comm, call.root);
    let (of_node, spare) = (comm.scratch(times(call.send, levels.low.comm.size())), comm.scratch(call.recv));
    let own = if loss == Loss::OwnBlock {
        of_node.split_evenly(levels.low.comm.size()).block(levels.low_root)
    } else {
        call.send
    };
    levels.low.call(Call::new(Gather, own, *of_node).rooted_at(levels.low_root)).await;
    let Some(up) = &levels.up else { return };
    let all = if plan.hierarchy.is_consecutive { call.recv } else { *spare };
    up.call(Call::new(Gather, *of_node, all).rooted_at(levels.up_root)).await;
    if comm.rank() == call.root && all != call.recv {
        let direct = |(arrived, place)| {
            if loss == Loss::ReordersBackwards { (place, arrived) } else { (arrived, place) }
        };
        let (from, to) = direct((all, call.recv));
        rearrange(comm, from, to, plan.places(all, call.recv.split_evenly(comm.size())).map(direct)).await;
    }
}

async fn scatter(comm: &Comm<'_>, call: &Call<'_>, plan: Plan<'_, '_>) {
    let levels = plan.levels(comm, call.root);
    let (of_node, spare) = (comm.scratch(times(call.recv, levels.low.comm.size())), comm.scratch(call.send));
    let all = if plan.hierarchy.is_consecutive { call.send } else { *spare };
    if comm.rank() == call.root && all != call.send {
        let moves =
            plan.places(all, call.send.split_evenly(comm.size())).map(|(place, block)| (block, place));
        rearrange(comm, call.send, all, moves).await;
    }
    if let Some(up) = &levels.up {
        up.call(Call::new(Scatter, all, *of_node).rooted_at(levels.up_root)).await;
    }
    let own = if call.in_place() {
        of_node.split_evenly(levels.low.comm.size()).block(levels.low_root)
    } else {
        call.recv
    };
    levels.low.call(Call::new(Scatter, *of_node, own).rooted_at(levels.low_root)).await;
}

/// `fragment_bytes` is 0 where allgather knows no fragments.
pub fn start_allgather<'a>(
    turn: Turn<'a, '_>,
    pick: Pick,
    plan: Plan<'a, '_>,
    fragment_bytes: u64,
) -> Task<'a> {
    let (block, per_node) = (turn.call.send, plan.hierarchy.node_at(0).len() as u32);
    let is_long = fragment_bytes > 0 && times(block, per_node).bytes() > FEW_FRAGMENTS * fragment_bytes;
    let fragment = (fragment_bytes / (u64::from(per_node) * u64::from(block.element))).max(1);
    if is_long && !plan.hierarchy.is_consecutive && fragment < block.count {
        run!(turn, pick, |comm, call| pipelined_allgather(comm, call, plan, fragment))
    } else {
        run!(turn, pick, |comm, call| allgather(comm, call, plan, is_long))
    }
}

/// With `gathers_into_place`, each leader collects its node's blocks where the others' will join them.
async fn allgather(comm: &Comm<'_>, call: &Call<'_>, plan: Plan<'_, '_>, gathers_into_place: bool) {
    let levels = plan.levels(comm, 0);
    let (apart, spare) = (comm.scratch(times(call.send, levels.low.comm.size())), comm.scratch(call.recv));
    let all = if plan.hierarchy.is_consecutive { call.recv } else { *spare };
    let of_node = match &levels.up {
        Some(up) if gathers_into_place => all.split_evenly(up.comm.size()).block(up.comm.rank()),
        _ => *apart,
    };
    levels.low.call(Call::new(Gather, call.send, of_node)).await;
    if let Some(up) = &levels.up {
        up.call(Call::new(Allgather, of_node, all)).await;
        if all != call.recv {
            rearrange(comm, all, call.recv, plan.places(all, call.recv.split_evenly(comm.size()))).await;
        }
    }
    levels.low.call(Call::bcast(call.recv, 0)).await;
}

/// A fragment of every block is gathered to the first leader while the one before is broadcast to the others.
async fn pipelined_allgather(comm: &Comm<'_>, call: &Call<'_>, plan: Plan<'_, '_>, fragment: u64) {
    let (levels, own) = (plan.levels(comm, 0), call.send.segments(fragment));
    let (of_node, slots) =
        (comm.scratch(times(own.get(0), levels.low.comm.size())), comm.scratch(times(call.recv, 2)));
    let of_all = |index: u64| {
        slots.split_evenly(2).block(index as u32 % 2).slice(0..own.get(index).count * u64::from(comm.size()))
    };
    for step in comm.repeat_for_segments(own.count() + 1) {
        let spread = levels.up.as_ref().zip(step.checked_sub(1)).map(|(up, index)| -> Task {
            Box::pin(async move {
                up.start(0, Call::bcast(of_all(index), 0)).await;
                let (arrived, blocks) = (of_all(index).split_evenly(comm.size()), call.recv_blocks(comm));
                let place =
                    |(position, rank)| (arrived.block(position), own.over(blocks.block(rank)).get(index));
                let size = call.recv.slice(0..of_all(index).count);
                rearrange(comm, of_all(index), size, (0..).zip(plan.hierarchy.travel_order()).map(place))
                    .await;
            })
        });
        let collect = async {
            if step < own.count() {
                let of_node = of_node.slice(0..own.get(step).count * u64::from(levels.low.comm.size()));
                levels.low.call(Call::new(Gather, own.get(step), of_node)).await;
                if let Some(up) = &levels.up {
                    up.start(1, Call::new(Gather, of_node, of_all(step))).await;
                }
            }
        };
        overlap(comm, [spread], collect).await;
    }
    levels.low.call(Call::bcast(call.recv, 0)).await;
}
