//! Trees: chunks are summed on the way to the root while earlier ones come back down.

use std::ops::Range;

use collsim_models::{GpuProtocol, Store};
use smallvec::SmallVec;

use super::block::{Block, Kernel, Link, Tuning, store_for};
use super::laps::Chunks;
use crate::comm::{Task, Work};

pub type Links = SmallVec<Link, 3>;

/// A rank's place in a tree.
#[derive(Clone, Debug, Default)]
pub struct Branch {
    pub parent: Option<Link>,
    pub children: Links,
    /// If this rank stands in for switches that reduce, the ranks that have them as their parent.
    pub fabric: Vec<Link>,
}

/// A node's neighbours in one of two binary trees, where the leaves of one are inner nodes of the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Family {
    /// The parent, and which of its two children this node is.
    pub parent: Option<(u32, usize)>,
    pub children: [Option<u32>; 2],
}

impl Family {
    /// The first tree is in order, with odd nodes as leaves. The second is its mirror image, or for an odd
    /// number of nodes the same tree moved on by one.
    pub fn of(node: u32, nodes: u32, second: bool) -> Family {
        let relabel = |node: u32, shift: u32| match second {
            false => node,
            true if nodes.is_multiple_of(2) => nodes - 1 - node,
            true => (node + shift) % nodes,
        };
        let Family { parent, children } = Family::in_first_tree(relabel(node, nodes - 1), nodes);
        Family {
            parent: parent.map(|(parent, side)| (relabel(parent, 1), side)),
            children: children.map(|child| child.map(|child| relabel(child, 1))),
        }
    }

    fn in_first_tree(node: u32, nodes: u32) -> Family {
        if node == 0 {
            return Family {
                parent: None,
                children: [None, (nodes - 1).checked_ilog2().map(|bit| 1 << bit)],
            };
        }
        let bit = 1 << node.trailing_zeros();
        let parent = Some((node - bit) | (2 * bit)).filter(|&parent| parent < nodes).unwrap_or(node - bit);
        let right =
            (0..node.trailing_zeros()).rev().map(|bit| node + (1 << bit)).find(|&child| child < nodes);
        Family {
            parent: Some((parent, usize::from(node > parent))),
            children: [(bit > 1).then(|| node - bit / 2), right],
        }
    }
}

/// With Simple half of the threads work downwards, and otherwise a third. The root turns each chunk round
/// at once.
pub fn allreduce<'k>(
    kernel: &'k Kernel<'_>,
    tuning: Tuning,
    (channel, share): (u32, Range<u64>),
    Branch { parent, children, fabric }: Branch,
) -> impl Iterator<Item = Task<'k>> {
    let (block, chunks) =
        (|groups| kernel.block(channel, tuning, groups), kernel.laps(share, tuning, 1).part(0));
    let switches =
        (!fabric.is_empty()).then(|| in_fabric(block(1), chunks.clone(), fabric, Exchange::Allreduce));
    let strands = match parent {
        None => [Some(rise(block(1), chunks, children.clone(), children, true, None)), None],
        Some(parent) => [
            Some(rise(block(2), chunks.clone(), children.clone(), SmallVec::from([parent]), false, None)),
            Some(fall(
                block(if tuning.protocol == GpuProtocol::Simple { 2 } else { 3 }),
                chunks,
                parent,
                children,
                None,
            )),
        ],
    };
    strands.into_iter().chain([switches]).flatten()
}

/// All threads first take every chunk up, and then bring them down.
pub fn allreduce_in_turn<'k>(
    kernel: &'k Kernel<'_>,
    tuning: Tuning,
    (channel, share): (u32, Range<u64>),
    Branch { parent, children, .. }: Branch,
) -> Task<'k> {
    let (block, chunks) = (move || kernel.block(channel, tuning, 1), kernel.laps(share, tuning, 1).part(0));
    Box::pin(async move {
        let above = parent.into_iter().collect();
        rise(block(), chunks.clone(), children.clone(), above, parent.is_none(), None).await;
        match parent {
            Some(parent) => fall(block(), chunks, parent, children, None).await,
            None => hand_out(block(), chunks, children).await,
        }
    })
}

/// Sends the chunks of this rank's result to `targets`.
async fn hand_out(mut block: Block<'_, '_>, chunks: Chunks, targets: Links) {
    for lap in block.repeat(chunks.count()) {
        let from = block.kernel.output.slice(chunks.get(lap));
        let work = Work::Copy { from, to: block.kernel.outgoing(from) };
        block.pass(work, store_for(&targets), &targets, chunks.count() - 1 - lap).await;
    }
    block.finish().await;
}

/// Adds the chunks of `sources` to this rank's own, keeps the sum if asked to, and sends it to `targets`.
/// The default `store` is the one that their links ask for.
pub(super) fn rise<'k>(
    mut block: Block<'k, '_>,
    chunks: Chunks,
    sources: Links,
    targets: Links,
    keeps: bool,
    store: Option<Store>,
) -> Task<'k> {
    let (kernel, store) = (block.kernel, store.unwrap_or_else(|| store_for(&targets)));
    Box::pin(async move {
        for lap in block.repeat(chunks.count()) {
            let own = kernel.input.slice(chunks.get(lap));
            let result = if keeps { kernel.output.slice(chunks.get(lap)) } else { kernel.outgoing(own) };
            let add = |source: usize| {
                let left = if source == 0 { own } else { result };
                Work::Reduce { left, right: kernel.incoming(&sources[source], own), result }
            };
            // A block reads all its sources in one pass, so only the last addition takes time.
            for source in 0..sources.len() {
                if source > 0 {
                    kernel.fused(add(source - 1)).await;
                }
                block.receive(&sources[source], kernel.incoming(&sources[source], own)).await;
            }
            let work = sources.len().checked_sub(1).map_or(Work::Copy { from: own, to: result }, add);
            block.pass(work, store, &targets, chunks.count() - 1 - lap).await;
        }
        block.finish().await;
    })
}

/// Keeps the chunks that come from `source` and sends them on to `targets`.
pub(super) fn fall<'k>(
    mut block: Block<'k, '_>,
    chunks: Chunks,
    source: Link,
    targets: Links,
    store: Option<Store>,
) -> Task<'k> {
    let (kernel, store) = (block.kernel, store.unwrap_or_else(|| store_for(&targets)));
    Box::pin(async move {
        for lap in block.repeat(chunks.count()) {
            let to = kernel.output.slice(chunks.get(lap));
            block.receive(&source, kernel.incoming(&source, to)).await;
            let work = Work::Copy { from: kernel.incoming(&source, to), to };
            block.pass(work, store, &targets, chunks.count() - 1 - lap).await;
        }
        block.finish().await;
    })
}

/// What switches do for their members. Member `i` owns the `length` elements at `start + i * length`.
#[derive(Clone, Copy)]
pub(super) enum Exchange {
    Allreduce,
    Allgather { start: u64, length: u64 },
    ReduceScatter { start: u64, length: u64 },
}

impl Exchange {
    /// What a member gives of each chunk, and what it gets.
    pub fn chunks_of(self, member: usize, chunks: &Chunks) -> [Chunks; 2] {
        let owned = |start: u64, length: u64| {
            let start = start + member as u64 * length;
            chunks.within(start..start + length)
        };
        match self {
            Exchange::Allreduce => [chunks.clone(), chunks.clone()],
            Exchange::Allgather { start, length } => [owned(start, length), chunks.clone()],
            Exchange::ReduceScatter { start, length } => [chunks.clone(), owned(start, length)],
        }
    }
}

/// Stands in for the switches of a fabric that combine the chunks of `members` as they pass.
pub(super) fn in_fabric<'k>(
    mut block: Block<'k, '_>,
    chunks: Chunks,
    members: Vec<Link>,
    exchange: Exchange,
) -> Task<'k> {
    let kernel = block.kernel;
    Box::pin(async move {
        let [sum, addend] = [(); 2].map(|()| kernel.comm.scratch(kernel.input));
        for lap in block.repeat(chunks.count()) {
            for (member, link) in members.iter().enumerate() {
                let given = exchange.chunks_of(member, &chunks)[0].get(lap);
                let (result, right) = (sum.slice(given.clone()), addend.slice(given));
                if member == 0 || matches!(exchange, Exchange::Allgather { .. }) {
                    block.receive(link, result).await;
                } else {
                    block.receive(link, right).await;
                    kernel.fused(Work::Reduce { left: result, right, result }).await;
                }
            }
            for (member, link) in members.iter().enumerate() {
                let due = exchange.chunks_of(member, &chunks)[1].get(lap);
                block.send(link, sum.slice(due), chunks.count() - 1 - lap);
            }
            block.make_room(members.len()).await;
        }
        block.finish().await;
    })
}
