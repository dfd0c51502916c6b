//! Rings: every rank receives from one neighbour and sends to the other.

use std::ops::Range;

use collsim_models::{GpuProtocol, Rank, Store};

use super::block::{Block, Kernel, Link, SLOTS, Tuning};
use super::tree::{fall, rise};
use crate::comm::{Buf, Request, Task, Work};

/// Longer rings wait for empty chunks too. Their hops then stay alike, and need not all be simulated.
const LONGEST_SKIPPING_RING: u32 = 128;

/// Slots that a chunk of allreduce, allgather and reduce-scatter takes, and the slices that it is sent in.
pub fn slots_and_slices(protocol: GpuProtocol) -> (u64, u64) {
    if protocol == GpuProtocol::Simple { (4, 2) } else { (1, 1) }
}

/// A rank's place in the ring of one channel.
#[derive(Clone, Debug)]
pub struct Ring<'r> {
    pub channel: u32,
    /// The elements of the buffer, or of each rank's block, that this channel moves.
    pub share: Range<u64>,
    /// Two or more, in the ring's order.
    pub ranks: &'r [Rank],
    pub position: u32,
    pub previous: Link,
    pub next: Link,
}

impl Ring<'_> {
    fn size(&self) -> u32 {
        self.ranks.len() as u32
    }

    /// The position `distance` before this rank's.
    fn behind(&self, distance: u64) -> u32 {
        let position = self.position + self.size() - distance as u32;
        if position >= self.size() { position - self.size() } else { position }
    }

    /// A chunk of the block of the rank `distance` behind.
    fn block_behind(&self, distance: u64, blocks: Buf, chunk: &Range<u64>) -> Buf {
        let owner = self.ranks[self.behind(distance) as usize];
        blocks.split_evenly(self.size()).block(owner).slice(chunk.clone())
    }
}

/// What a rank does with a chunk in one hop, and where the result goes.
#[derive(Clone, Copy)]
enum Hop {
    /// Sends its own data.
    Start(Buf),
    /// Adds its own data to what arrives, and passes the sum on.
    Add(Buf),
    /// Keeps the sum.
    AddAndKeep { own: Buf, result: Buf },
    /// Keeps what arrives.
    Keep(Buf),
}

impl Hop {
    #[inline]
    fn chunk(self) -> Buf {
        let (Hop::Start(chunk) | Hop::Add(chunk) | Hop::AddAndKeep { own: chunk, .. } | Hop::Keep(chunk)) =
            self;
        chunk
    }
}

/// A block that makes the hops of a ring, slice by slice.
struct Walker<'k, 'a> {
    block: Block<'k, 'a>,
    ring: Ring<'k>,
    slices: u64,
    shortest_slice: u64,
    /// Flags that travel with the data are not waited for if there is none.
    skips_empty: bool,
    /// The empty chunks that a proxy delivers all the same.
    unread: Vec<Request>,
}

impl<'k, 'a> Walker<'k, 'a> {
    fn new(kernel: &'k Kernel<'a>, tuning: Tuning, ring: Ring<'k>) -> Self {
        let (slots, slices) = slots_and_slices(tuning.protocol);
        let mut block = kernel.block(ring.channel, tuning, 1);
        block.depth = (SLOTS / slots * slices) as u8;
        let skips_empty = tuning.protocol != GpuProtocol::Simple && ring.size() <= LONGEST_SKIPPING_RING;
        Walker {
            block,
            ring,
            slices,
            shortest_slice: tuning.chunk / slices / 32,
            skips_empty,
            unread: Vec::new(),
        }
    }

    /// `sends_left` counts the hops that send, this one included. It is 0 in a hop that does not.
    async fn hop(&mut self, hop: Hop, sends_left: u64) {
        if self.skips_empty && hop.chunk().is_empty() {
            self.skip(hop, sends_left);
            return self.block.make_room(1).await;
        }
        for slice in 0..self.slices {
            if let (Some(room), _) = self.slice(hop, slice) {
                self.block.receive(&self.ring.previous, room).await;
            }
            let (work, later) =
                (self.slice(hop, slice).1, (sends_left * self.slices).saturating_sub(slice + 1));
            match sends_left {
                0 => self.block.work(work, Store::Own).await,
                _ => {
                    self.block
                        .pass(work, self.ring.next.store, std::slice::from_ref(&self.ring.next), later)
                        .await
                }
            }
        }
    }

    fn skip(&mut self, hop: Hop, sends_left: u64) {
        let (Ring { previous, next, .. }, nothing) = (&self.ring, hop.chunk());
        if previous.is_remote() && !matches!(hop, Hop::Start(_)) {
            self.unread
                .push(self.block.post_receive(previous, self.block.kernel.incoming(previous, nothing)));
        }
        if next.is_remote() && sends_left > 0 {
            self.block.send(next, nothing, sends_left - 1);
        }
    }

    async fn finish(&self) {
        self.block.kernel.comm.wait_all(&self.unread).await;
        self.block.finish().await;
    }

    /// Where a slice arrives, and what is then to do.
    #[inline]
    fn slice(&self, hop: Hop, slice: u64) -> (Option<Buf>, Work) {
        let (kernel, chunk) = (self.block.kernel, hop.chunk());
        let length = chunk.count.div_ceil(self.slices).max(self.shortest_slice);
        let range = (slice * length).min(chunk.count)..((slice + 1) * length).min(chunk.count);
        let data = chunk.slice(range.clone());
        let arrived = kernel.incoming(&self.ring.previous, data);
        let add_into = |result| (Some(arrived), Work::Reduce { left: arrived, right: data, result });
        match hop {
            Hop::Start(_) => (None, Work::Copy { from: data, to: kernel.outgoing(data) }),
            Hop::Add(_) => add_into(kernel.outgoing(data)),
            Hop::AddAndKeep { result, .. } => add_into(result.slice(range)),
            Hop::Keep(_) => (Some(arrived), Work::Copy { from: arrived, to: data }),
        }
    }
}

/// In each lap, one chunk for each rank goes round the ring to be summed, and round again to be kept.
pub fn allreduce<'k>(kernel: &'k Kernel<'_>, tuning: Tuning, ring: Ring<'k>) -> Task<'k> {
    let (laps, hops) = (kernel.laps(ring.share.clone(), tuning, ring.size()), u64::from(ring.size()) - 1);
    let mut walker = Walker::new(kernel, tuning, ring);
    let all_alike = !(walker.skips_empty && laps.chunk(laps.count() - 1, hops as u32).is_empty());
    Box::pin(async move {
        for lap in kernel.comm.repeat(laps.count()) {
            let own = |ring: &Ring, distance| kernel.input.slice(laps.chunk(lap, ring.behind(distance)));
            let result = |ring: &Ring, distance| kernel.output.slice(laps.chunk(lap, ring.behind(distance)));
            let sends = (laps.count() - lap) * 2 * hops;
            walker.hop(Hop::Start(own(&walker.ring, 1)), sends).await;
            for step in kernel.comm.repeat_if(all_alike, hops - 1) {
                walker.hop(Hop::Add(own(&walker.ring, step + 2)), sends - 1 - step).await;
            }
            let turn = Hop::AddAndKeep { own: own(&walker.ring, 0), result: result(&walker.ring, 0) };
            walker.hop(turn, sends - hops).await;
            for step in kernel.comm.repeat_if(all_alike, hops - 1) {
                walker.hop(Hop::Keep(result(&walker.ring, step + 1)), sends - hops - 1 - step).await;
            }
            walker.hop(Hop::Keep(result(&walker.ring, hops)), 0).await;
        }
        walker.finish().await;
    })
}

/// In each lap, one chunk of every rank's block goes round the ring.
pub fn allgather<'k>(kernel: &'k Kernel<'_>, tuning: Tuning, ring: Ring<'k>) -> Task<'k> {
    let (laps, hops) = (kernel.laps(ring.share.clone(), tuning, 1), u64::from(ring.size()) - 1);
    let mut walker = Walker::new(kernel, tuning, ring);
    Box::pin(async move {
        for lap in kernel.comm.repeat(laps.count()) {
            let (chunk, sends) = (laps.chunk(lap, 0), (laps.count() - lap) * hops);
            let result = |ring: &Ring, distance| ring.block_behind(distance, kernel.output, &chunk);
            kernel
                .fused(Work::Copy { from: kernel.input.slice(chunk.clone()), to: result(&walker.ring, 0) })
                .await;
            walker.hop(Hop::Start(result(&walker.ring, 0)), sends).await;
            for step in kernel.comm.repeat(hops - 1) {
                walker.hop(Hop::Keep(result(&walker.ring, step + 1)), sends - 1 - step).await;
            }
            walker.hop(Hop::Keep(result(&walker.ring, hops)), 0).await;
        }
        walker.finish().await;
    })
}

/// In each lap, one chunk of every rank's block goes round the ring and ends, summed, at its owner.
pub fn reduce_scatter<'k>(kernel: &'k Kernel<'_>, tuning: Tuning, ring: Ring<'k>) -> Task<'k> {
    let (laps, hops) = (kernel.laps(ring.share.clone(), tuning, 1), u64::from(ring.size()) - 1);
    let mut walker = Walker::new(kernel, tuning, ring);
    Box::pin(async move {
        for lap in kernel.comm.repeat(laps.count()) {
            let (chunk, sends) = (laps.chunk(lap, 0), (laps.count() - lap) * hops);
            let own = |ring: &Ring, distance| ring.block_behind(distance, kernel.input, &chunk);
            walker.hop(Hop::Start(own(&walker.ring, 1)), sends).await;
            for step in kernel.comm.repeat(hops - 1) {
                walker.hop(Hop::Add(own(&walker.ring, step + 2)), sends - 1 - step).await;
            }
            let result = kernel.output.slice(chunk.clone());
            walker.hop(Hop::AddAndKeep { own: own(&walker.ring, 0), result }, 0).await;
        }
        walker.finish().await;
    })
}

/// A pipeline from the root along the ring.
pub fn bcast<'k>(kernel: &'k Kernel<'_>, tuning: Tuning, ring: Ring<'k>, root: Rank) -> Task<'k> {
    let (block, chunks) = (kernel.block(ring.channel, tuning, 1), kernel.laps(ring.share, tuning, 1).part(0));
    let targets = Some(ring.next).filter(|next| next.peer != root).into_iter().collect();
    match kernel.comm.rank() == root {
        true => rise(block, chunks, Default::default(), targets, false, None),
        false => fall(block, chunks, ring.previous, targets, None),
    }
}

/// A pipeline along the ring to the root.
pub fn reduce<'k>(kernel: &'k Kernel<'_>, tuning: Tuning, ring: Ring<'k>, root: Rank) -> Task<'k> {
    let (block, chunks) = (kernel.block(ring.channel, tuning, 1), kernel.laps(ring.share, tuning, 1).part(0));
    let is_root = kernel.comm.rank() == root;
    let sources = Some(ring.previous).filter(|previous| previous.peer != root).into_iter().collect();
    rise(block, chunks, sources, (!is_root).then_some(ring.next).into_iter().collect(), is_root, None)
}
