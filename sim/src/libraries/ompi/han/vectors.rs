//! HAN's gatherv and scatterv, from 6.0.

use super::hierarchy::{Levels, Plan};
use super::whole::overlap;
use crate::Collective::{Gather, Gatherv, Scatterv};
use crate::algorithms::rearrange;
use crate::comm::{Blocks, Buf, Call, Comm, Offsets, Rank};

/// How a leader's buffer is cut, with the blocks in travel order.
#[derive(Default)]
struct Cuts {
    /// Its node's share, by rank.
    low: Offsets,
    /// At the root, the whole buffer by node.
    up: Offsets,
}

impl Cuts {
    fn new(plan: Plan, levels: &Levels, blocks: Blocks) -> Cuts {
        let Some(up) = &levels.up else { return Cuts::default() };
        let counts =
            |up_rank: Rank| plan.hierarchy.node_at(up_rank).iter().map(|&rank| blocks.block(rank).count);
        let nodes = if up.comm.rank() == levels.up_root { 0..up.comm.size() } else { 0..0 };
        let both_ways = |at: Vec<u64>| Offsets { send: at.clone(), recv: at };
        let by_node = Offsets::of(nodes.map(|node| counts(node).sum()));
        Cuts { low: both_ways(Offsets::of(counts(up.comm.rank()))), up: both_ways(by_node) }
    }

    /// The part of `all` that holds the blocks of the leader's node.
    fn of_node(&self, all: Buf, levels: &Levels) -> Buf {
        let start = self.up.send.get(levels.up_root as usize).copied().unwrap_or(0);
        all.slice(start..start + self.low.send.last().unwrap_or(&0))
    }
}

/// Only the root knows the counts, so the other leaders must ask their ranks.
async fn gather_counts(comm: &Comm<'_>, call: &Call<'_>, plan: Plan<'_, '_>, levels: &Levels<'_>) {
    if plan.hierarchy.up_rank(comm.rank()) != plan.hierarchy.up_rank(call.root) {
        let counts =
            comm.scratch(Buf { count: u64::from(levels.low.comm.size()) + 1, element: 8, ..Buf::EMPTY });
        let (own, all) = counts.split_at(1);
        levels.low.call(Call::new(Gather, own, all).rooted_at(levels.low_root)).await;
    }
}

pub async fn gatherv(comm: &Comm<'_>, call: &Call<'_>, plan: Plan<'_, '_>) {
    let (levels, blocks, spare) =
        (plan.levels(comm, call.root), call.recv_blocks(comm), comm.scratch(call.recv));
    let cuts = Cuts::new(plan, &levels, blocks);
    let is_root = comm.rank() == call.root;
    let all = if is_root && plan.hierarchy.is_consecutive { call.recv } else { *spare };
    let of_node = cuts.of_node(all, &levels);
    let step =
        |send, recv, root, offsets| Call { root, offsets: Some(offsets), ..Call::new(Gatherv, send, recv) };
    gather_counts(comm, call, plan, &levels).await;
    levels.low.call(step(call.send, of_node, levels.low_root, &cuts.low)).await;
    if let Some(up) = &levels.up {
        up.call(step(of_node, all, levels.up_root, &cuts.up)).await;
    }
    if is_root && all != call.recv {
        rearrange(comm, all, call.recv, plan.places(all, blocks)).await;
    }
}

/// The root serves its own node while the other nodes' shares are under way.
pub async fn scatterv(comm: &Comm<'_>, call: &Call<'_>, plan: Plan<'_, '_>) {
    let (levels, blocks, spare) =
        (plan.levels(comm, call.root), call.send_blocks(comm), comm.scratch(call.send));
    let cuts = Cuts::new(plan, &levels, blocks);
    let is_root = comm.rank() == call.root;
    let all = if is_root && plan.hierarchy.is_consecutive { call.send } else { *spare };
    let of_node = cuts.of_node(all, &levels);
    let step =
        |send, recv, root, offsets| Call { root, offsets: Some(offsets), ..Call::new(Scatterv, send, recv) };
    if is_root && all != call.send {
        rearrange(comm, call.send, all, plan.places(all, blocks).map(|(place, block)| (block, place))).await;
    }
    gather_counts(comm, call, plan, &levels).await;
    let mut between = levels.up.as_ref().map(|up| up.start(0, step(all, of_node, levels.up_root, &cuts.up)));
    if let Some(arrival) = between.take_if(|_| !is_root) {
        arrival.await;
    }
    let own =
        if call.in_place() { of_node.split_by(&cuts.low.send).block(levels.low_root) } else { call.recv };
    overlap(comm, [between], async { levels.low.call(step(of_node, own, levels.low_root, &cuts.low)).await })
        .await;
}
