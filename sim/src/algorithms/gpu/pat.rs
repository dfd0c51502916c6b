//! Parallel aggregated trees: allgather and reduce-scatter in a logarithmic number of rounds.
//!
//! Every rank's block travels down a binomial tree of its own, longest hop first. At distance `d`, rank
//! `r` sends to `r - d` the blocks of ranks `r`, `r + 2d`, `r + 4d` and so on, as many to a message as
//! fit a slot. Reduce-scatter is the same backwards in time.

use std::ops::Range;

use collsim_models::{Rank, Store};

use super::block::{Block, Kernel, Link, SLOTS, Stream, Tuning, store_within_step};
use crate::comm::{Buf, Call, Comm, Task, Work};

/// Messages that a rank sends before it waits for the first of its peer's.
const HEAD_START: u64 = SLOTS - 1;

/// A rank's part in one channel.
pub struct Trees<'t> {
    pub channel: u32,
    /// The elements of each rank's block that this channel moves.
    pub share: Range<u64>,
    /// Elements that fit a slot.
    pub slot: u64,
    pub link: &'t dyn Fn(u32, Rank, Stream) -> Link,
}

/// Allgather or reduce-scatter, as `call` says.
pub async fn run<'t>(
    comm: &Comm<'_>,
    call: &Call<'_>,
    tuning: Tuning,
    channels: impl Iterator<Item = Trees<'t>>,
) {
    let sums = call.collective.reduces().then(|| comm.scratch(call.send));
    let blocks = sums.as_deref().copied().unwrap_or(call.recv);
    let (kernel, own) =
        (Kernel::new(*comm, blocks, blocks), blocks.split_evenly(comm.size()).block(comm.rank()));
    kernel.fused(Work::Copy { from: call.send, to: if sums.is_some() { blocks } else { own } }).await;
    comm.in_parallel(channels.map(|trees| channel(&kernel, tuning, trees, sums.is_some()))).await;
    if sums.is_some() {
        kernel.fused(Work::Copy { from: own, to: call.recv }).await;
    }
}

/// The kernel's output holds one block for each rank: those gathered so far, or the partial sums.
fn channel<'k>(kernel: &'k Kernel<'_>, tuning: Tuning, trees: Trees<'k>, reduces: bool) -> Task<'k> {
    let blocks = kernel.output;
    let (comm, laps) = (&kernel.comm, kernel.laps(trees.share.clone(), tuning, 1));
    let mut block = kernel.block(trees.channel, tuning, 1);
    let rounds = comm.size().next_power_of_two().ilog2();
    Box::pin(async move {
        for lap in comm.repeat(laps.count()) {
            let chunk = laps.chunk(lap, 0);
            let batch = 1 << (trees.slot / (chunk.end - chunk.start)).max(1).ilog2();
            let mut passed = 0;
            for round in 0..rounds {
                let distance = 1 << if reduces { round } else { rounds - 1 - round };
                let [below, above] =
                    [(comm.left(distance), Stream::Forward), (comm.right(distance), Stream::Back)]
                        .map(|(peer, stream)| (trees.link)(trees.channel, peer, stream));
                let (to, from) = if reduces { (above, below) } else { (below, above) };
                let count = u64::from((comm.size() - distance).div_ceil(2 * distance));
                let later = (laps.count() - 1 - lap) * SLOTS;
                let round = Round {
                    blocks,
                    chunk: chunk.clone(),
                    to,
                    from,
                    distance,
                    count,
                    batch,
                    passed,
                    reduces,
                    later,
                };
                round.run(&mut block).await;
                passed += count;
            }
        }
        block.finish().await;
    })
}

/// The exchange of one chunk at one distance.
struct Round {
    blocks: Buf,
    chunk: Range<u64>,
    to: Link,
    from: Link,
    distance: u32,
    /// Blocks to send, how many go in one message, and how many earlier rounds have sent.
    count: u64,
    batch: u64,
    passed: u64,
    reduces: bool,
    /// At least this many messages follow those of this round.
    later: u64,
}

impl Round {
    fn messages(&self) -> u64 {
        self.count.div_ceil(self.batch)
    }

    async fn run(&self, block: &mut Block<'_, '_>) {
        let (messages, ahead) = (self.messages(), self.messages().min(HEAD_START));
        for message in 0..ahead {
            self.send(block, message).await;
        }
        for message in block.repeat(messages - ahead) {
            self.receive(block, message).await;
            self.send(block, message + ahead).await;
        }
        for message in messages - ahead..messages {
            self.receive(block, message).await;
        }
    }

    /// A message's place among those of all rounds, and for each block in it the block's chunk and place.
    fn contents(
        &self,
        kernel: &Kernel,
        message: u64,
        farther: bool,
    ) -> (Buf, impl Iterator<Item = (Buf, Range<u64>)>) {
        let (comm, length) = (kernel.comm, self.chunk.end - self.chunk.start);
        let (rank, size) = (u64::from(comm.rank()), comm.size());
        let numbers = message * self.batch..((message + 1) * self.batch).min(self.count);
        let start = self.chunk.start * u64::from(size) + (self.passed + numbers.start) * length;
        let packed = self.blocks.slice(start..start + (numbers.end - numbers.start) * length);
        let parts = numbers.zip(0..).map(move |(number, place)| {
            let owner =
                (rank + (2 * number + u64::from(farther)) * u64::from(self.distance)) % u64::from(size);
            let data = self.blocks.split_evenly(size).block(owner as Rank).slice(self.chunk.clone());
            (data, place * length..(place + 1) * length)
        });
        (packed, parts)
    }

    async fn send(&self, block: &mut Block<'_, '_>, message: u64) {
        let (packed, parts) = self.contents(block.kernel, message, self.reduces);
        let packed = block.kernel.outgoing(packed);
        for (from, place) in parts {
            let store =
                if self.to.store == Store::Own { store_within_step(place.start == 0) } else { self.to.store };
            block.work(Work::Copy { from, to: packed.slice(place) }, store).await;
        }
        block.send(&self.to, packed, self.later + self.messages() - 1 - message);
        block.make_room(1).await;
    }

    async fn receive(&self, block: &Block<'_, '_>, message: u64) {
        let (packed, parts) = self.contents(block.kernel, message, !self.reduces);
        let packed = block.kernel.incoming(&self.from, packed);
        block.receive(&self.from, packed).await;
        for (to, place) in parts {
            let (store, from) = (store_within_step(place.start == 0), packed.slice(place));
            let work = if self.reduces {
                Work::Reduce { left: from, right: to, result: to }
            } else {
                Work::Copy { from, to }
            };
            block.work(work, store).await;
        }
    }
}
