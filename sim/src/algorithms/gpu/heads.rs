//! Collectives in which a few GPUs of each node, its heads, each take a part of the data.
//!
//! Every GPU scatters its input to the heads. A head sums its part over the node, exchanges it with the
//! heads of the same rail on other nodes, and hands the result to all GPUs of its node, which gather.
//! With NVLink switches that reduce and multicast this is NVLS, and NVLSTree if the rails are trees;
//! with plain stores between the GPUs it is CollNetDirect.

use std::ops::Range;

use collsim_models::{Carrier, Rank, Store};
use smallvec::SmallVec;

use super::block::{Block, Kernel, Link, Stream, Tuning, store_within_step};
use super::laps::{Chunks, Laps};
use super::tree::{Branch, Exchange, Links, fall, in_fabric, rise};
use crate::Collective;
use crate::comm::{Buf, Comm, Task, Work};

/// Scattering, the head's own job and gathering each get a third of a block's threads.
const GROUPS: u8 = 3;

/// The GPUs of this rank's node.
#[derive(Clone, Copy, Debug)]
pub struct Team<'t> {
    pub members: &'t [Rank],
    /// Positions in `members`. Allgather and reduce-scatter need all of them.
    pub heads: &'t [u16],
    pub multicast: bool,
    /// The node's number, and how many there are.
    pub node: u32,
    pub nodes: u32,
}

impl Team<'_> {
    /// The rail that `rank` is the head of.
    pub fn rail_of(&self, rank: Rank) -> Option<usize> {
        self.heads.iter().position(|&head| self.members[usize::from(head)] == rank)
    }

    fn link(&self, peer: Rank, stream: Stream) -> Link {
        let carrier = if self.multicast { Carrier::Multicast } else { Carrier::NvLink };
        Link { peer, stream, store: Store::Own, carrier }
    }

    /// The rails of the heads other than `rank`, from its own on round the node, and the links to them.
    fn other_heads(&self, rank: Rank) -> Vec<(u32, Link)> {
        let links =
            self.heads.iter().map(|&head| self.link(self.members[usize::from(head)], Stream::Forward));
        others_in_turn((0..).zip(links).collect(), self.rail_of(rank))
    }

    fn other_members(&self, rank: Rank) -> Vec<Rank> {
        others_in_turn(self.members.to_vec(), self.members.iter().position(|&member| member == rank))
    }

    /// How a head reads the node's sum, writes the result to all, or does both.
    fn store(&self, reduces: bool, multicasts: bool) -> Option<Store> {
        let passes = usize::from(reduces) + usize::from(multicasts);
        Some(match self.multicast {
            _ if passes == 0 || self.members.len() == 1 => Store::Own,
            true => Store::Switch { heads: self.heads.len() as u8, reduces, multicasts },
            false => Store::Spread { copies: (passes * (self.members.len() - 1)) as u8 },
        })
    }
}

/// All but the item at `own`, starting with the next. No GPU is then first in everyone's order.
fn others_in_turn<T>(mut all: Vec<T>, own: Option<usize>) -> Vec<T> {
    if let Some(own) = own {
        all.rotate_left(own + 1);
        all.pop();
    }
    all
}

/// The chunks of each rail: parts of one lap, or else laps through the rails' own ranges.
#[derive(Clone, Copy)]
struct Rails {
    laps: Laps,
    stride: Option<u64>,
}

impl Rails {
    fn chunks(&self, rail: u32) -> Chunks {
        self.stride.map_or(self.laps.part(rail), |stride| self.laps.shifted(u64::from(rail) * stride).part(0))
    }
}

/// The strands of one channel. `branch` is this rank's place in its rail, if it is a head.
///
/// Allgather and reduce-scatter work on the whole data in the order of [`by_rail`], and `share` is then a
/// part of one rail's blocks.
pub fn channel<'k>(
    kernel: &'k Kernel<'_>,
    tuning: Tuning,
    (channel, share): (u32, Range<u64>),
    collective: Collective,
    team: &'k Team<'k>,
    branch: Branch,
) -> Vec<Task<'k>> {
    let (rank, heads) = (kernel.comm.rank(), team.heads.len() as u32);
    let (reduces, spreads) = (collective != Collective::Allgather, collective != Collective::ReduceScatter);
    let stride = (collective != Collective::Allreduce).then(|| kernel.input.count / u64::from(heads));
    let rails = Rails { laps: kernel.laps(share, tuning, if stride.is_some() { 1 } else { heads }), stride };
    let block = || kernel.block(channel, tuning, GROUPS);
    let mut strands: Vec<Task> = Vec::with_capacity(4);
    let others = team.other_heads(rank);
    if !others.is_empty() {
        strands.extend(reduces.then(|| Box::pin(scatter(block(), rails, others.clone())) as Task));
        strands.extend(spreads.then(|| Box::pin(gather(block(), rails, others)) as Task));
    }
    let Some(rail) = team.rail_of(rank) else { return strands };

    let (start, length) = (rail as u64 * stride.unwrap_or(0), stride.unwrap_or(0) / u64::from(team.nodes));
    let exchange = match collective {
        Collective::Allgather => Exchange::Allgather { start, length },
        Collective::ReduceScatter => Exchange::ReduceScatter { start, length },
        _ => Exchange::Allreduce,
    };
    let chunks = rails.chunks(rail as u32);
    let [given, due] = exchange.chunks_of(team.node as usize, &chunks);
    let with_members = |takes_part: bool| -> Links {
        let members = team.other_members(rank).into_iter().filter(|_| takes_part);
        members.map(|member| team.link(member, Stream::Back)).chain(branch.children.clone()).collect()
    };
    let (sources, targets) = (with_members(reduces), with_members(spreads));
    match branch.parent {
        None => strands.push(rise(block(), given, sources, targets, true, team.store(reduces, spreads))),
        Some(parent) => {
            strands.push(rise(
                block(),
                given,
                sources,
                SmallVec::from([parent]),
                false,
                team.store(reduces, false),
            ));
            strands.push(fall(block(), due, parent, targets, team.store(false, spreads)));
        }
    }
    if !branch.fabric.is_empty() {
        strands.push(in_fabric(block(), chunks, branch.fabric, exchange));
    }
    strands
}

async fn scatter(mut block: Block<'_, '_>, rails: Rails, heads: Vec<(u32, Link)>) {
    let (kernel, laps) = (block.kernel, rails.laps.count());
    let heads = || heads.iter().copied();
    for lap in block.repeat(laps) {
        let own = |rail| kernel.input.slice(rails.chunks(rail).get(lap));
        for (position, (rail, _)) in heads().enumerate() {
            let work = Work::Copy { from: own(rail), to: kernel.outgoing(own(rail)) };
            block.work(work, store_within_step(position == 0)).await;
        }
        heads().for_each(|(rail, head)| block.send(&head, kernel.outgoing(own(rail)), laps - 1 - lap));
        block.make_room(heads().count()).await;
    }
    block.finish().await;
}

async fn gather(block: Block<'_, '_>, rails: Rails, heads: Vec<(u32, Link)>) {
    let kernel = block.kernel;
    let heads = || heads.iter().copied();
    for lap in block.repeat(rails.laps.count()) {
        let result = |rail| kernel.output.slice(rails.chunks(rail).get(lap));
        for (rail, head) in heads() {
            block.receive(&head, kernel.incoming(&head, result(rail))).await;
        }
        for (position, (rail, head)) in heads().enumerate() {
            let work = Work::Copy { from: kernel.incoming(&head, result(rail)), to: result(rail) };
            block.work(work, store_within_step(position == 0)).await;
        }
    }
}

/// Runs an allgather or a reduce-scatter on buffers whose blocks are in the order of `owners`: rail by
/// rail, and node by node within a rail. A real kernel finds them by arithmetic, so this takes no time.
pub async fn by_rail(
    comm: &Comm<'_>,
    collective: Collective,
    [send, recv]: [Buf; 2],
    owners: &[Rank],
    run: impl AsyncFnOnce(&Kernel<'_>),
) {
    let gathers = collective == Collective::Allgather;
    let by_rank = if gathers { recv } else { send }.split_evenly(comm.size());
    let (input, output) = (comm.scratch(by_rank.whole()), comm.scratch(by_rank.whole()));
    let kernel = Kernel::new(*comm, *input, *output);
    let places = || (0..).zip(owners).map(|(place, &owner)| (place, owner, owner == comm.rank()));
    for (place, owner, _) in places().filter(|&(.., own)| own || !gathers) {
        let from = if gathers { send } else { by_rank.block(owner) };
        kernel.fused(Work::Copy { from, to: by_rank.over(*input).block(place) }).await;
    }
    run(&kernel).await;
    for (place, owner, _) in places().filter(|&(.., own)| own || gathers) {
        let to = if gathers { by_rank.block(owner) } else { recv };
        kernel.fused(Work::Copy { from: by_rank.over(*output).block(place), to }).await;
    }
}
