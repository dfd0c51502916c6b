//! Every rank gets every rank's block. Blocks may differ in size.

use super::hypercube::subcube;
use super::steps::{Empties, Gapped, Post, all_at_once, block_steps, doublings, others};
use crate::Collective;
use crate::comm::{Blocks, Buf, Call, Collectives, Comm, Rank};

async fn place_own<'c>(comm: &Comm<'_>, call: &Call<'c>) -> Blocks<'c> {
    comm.copy(call.send, call.recv_blocks(comm).block(comm.rank())).await;
    call.recv_blocks(comm)
}

/// The library's gather or gatherv to rank 0, then its broadcast. Uneven blocks travel as one element of
/// a derived type, which nothing can cut into segments.
pub async fn gather_bcast(comm: &Comm<'_>, call: &Call<'_>, library: &dyn Collectives) {
    let (gather, all) = match u32::try_from(call.recv.bytes()) {
        _ if !call.collective.is_vector() => (Collective::Gather, call.recv),
        Ok(element @ 1..) => (Collective::Gatherv, Buf { element, count: 1, ..call.recv }),
        _ => (Collective::Gatherv, call.recv),
    };
    library.call(*comm, Call { offsets: call.offsets, ..call.step(gather, call.send, call.recv) }).await;
    library.call(*comm, Call::bcast(all, 0)).await;
}

/// Each rank passes on the block that it received last.
pub async fn ring(comm: &Comm<'_>, call: &Call<'_>) {
    let blocks = place_own(comm, call).await;
    circulate(comm, call, |behind| blocks.block(comm.left(behind))).await;
}

/// In step `k`, sends `block(k)` to the right and receives `block(k + 1)` from the left.
pub(super) async fn circulate(comm: &Comm<'_>, call: &Call<'_>, block: impl Fn(u32) -> Buf) {
    for step in block_steps(comm, call, comm.size() - 1) {
        comm.sendrecv(comm.right(1), block(step), comm.left(1), block(step + 1)).await;
    }
}

/// Exchanges all in hand along each dimension of a hypercube. Needs a power of two of ranks.
pub async fn recursive_doubling(comm: &Comm<'_>, call: &Call<'_>) {
    let blocks = place_own(comm, call).await;
    for distance in doublings(comm.size()) {
        let held_by = |rank: Rank| blocks.span(subcube(rank, distance, comm.size()));
        let peer = comm.rank() ^ distance;
        comm.exchange(peer, held_by(comm.rank()), held_by(peer)).await;
    }
}

/// Collects the blocks from this rank upwards at the front of the buffer, `radix` times as many in each
/// round, and rotates them into place. Needs equal blocks.
pub async fn bruck(comm: &Comm<'_>, call: &Call<'_>, radix: u32) {
    let (blocks, size, radix) = (call.recv_blocks(comm), comm.size(), radix.max(2));
    comm.copy(call.send, blocks.block(0)).await;
    let mut held = 1;
    while held < size {
        let posts = (held..size).step_by(held as usize).take(radix as usize - 1).flat_map(|distance| {
            let count = held.min(size - distance);
            let room = blocks.span(distance..distance + count);
            [Post::Recv(comm.right(distance), room), Post::Send(comm.left(distance), blocks.span(0..count))]
        });
        all_at_once(comm, Empties::Sent, posts).await;
        held = held.saturating_mul(radix);
    }
    if comm.rank() != 0 {
        let (rank, upper) = (comm.rank(), size - comm.rank());
        let spare = comm.scratch(blocks.span(0..upper));
        comm.copy(blocks.span(0..upper), *spare).await;
        comm.copy(blocks.span(upper..size), blocks.span(0..rank)).await;
        comm.copy(*spare, blocks.span(rank..size)).await;
    }
}

/// The messages of [`bruck`] with radix 2, each block in its final place. A run that wraps is packed.
pub async fn bruck_unrotated(comm: &Comm<'_>, call: &Call<'_>) {
    let (blocks, size) = (place_own(comm, call).await, comm.size());
    let (outbox, inbox) = (comm.scratch(call.recv), comm.scratch(call.recv));
    for distance in doublings(size) {
        let run_from = |first: Rank| {
            let end = first + distance.min(size - distance);
            Gapped(blocks.span(first..end.min(size)), blocks.span(0..end.saturating_sub(size)))
        };
        let (data, due) = (run_from(comm.rank()).pack(comm, *outbox).await, run_from(comm.right(distance)));
        comm.sendrecv(comm.left(distance), data, comm.right(distance), due.message(*inbox)).await;
        for (place, part) in due.parts(due.message(*inbox)) {
            comm.copy(part, place).await;
        }
    }
}

/// Ranks pair up, then pass pairs of blocks to alternate neighbours. Needs an even number of ranks.
pub async fn neighbor_exchange(comm: &Comm<'_>, call: &Call<'_>) {
    let (blocks, rank) = (place_own(comm, call).await, comm.rank());
    comm.exchange(rank ^ 1, blocks.block(rank), blocks.block(rank ^ 1)).await;
    let towards = |step: u32, distance: u32| {
        if (rank + step).is_multiple_of(2) { comm.right(distance) } else { comm.left(distance) }
    };
    let due_in = |step: u32| {
        let first = towards(step, step.next_multiple_of(2)) & !1;
        blocks.span(first..first + 2)
    };
    for step in block_steps(comm, call, comm.size() / 2 - 1) {
        comm.exchange(towards(step + 1, 1), due_in(step), due_in(step + 1)).await;
    }
}

/// One exchange. Needs two ranks.
pub async fn two_ranks(comm: &Comm<'_>, call: &Call<'_>) {
    comm.exchange(comm.rank() ^ 1, call.send, call.recv_blocks(comm).block(comm.rank() ^ 1)).await;
    place_own(comm, call).await;
}

/// Distances halve while the blocks in hand double, so most data goes to near ranks (Loch and Koslovski).
/// Each block is a message of its own.
pub async fn sparbit(comm: &Comm<'_>, call: &Call<'_>, empties: Empties) {
    let blocks = place_own(comm, call).await;
    for distance in doublings(comm.size()).rev() {
        let posts = (0..comm.size() - distance).step_by(2 * distance as usize).flat_map(|behind| {
            let (data, room) = (blocks.block(comm.left(behind)), blocks.block(comm.left(behind + distance)));
            [Post::Send(comm.right(distance), data), Post::Recv(comm.left(distance), room)]
        });
        all_at_once(comm, empties, posts).await;
    }
}

/// The order in which [`direct`] posts its messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Ascending,
    /// From the next rank upwards, round the ring.
    Rotated,
    /// Sends as [`Order::Rotated`], and receives in the opposite direction.
    Opposed,
}

/// Sends the own block straight to every other rank, all at once.
pub async fn direct(comm: &Comm<'_>, call: &Call<'_>, order: Order) {
    let blocks = place_own(comm, call).await;
    let posts = (1..).zip(others(comm)).flat_map(|(distance, ascending)| {
        let (to, from) = match order {
            Order::Ascending => (ascending, ascending),
            Order::Rotated => (comm.right(distance), comm.right(distance)),
            Order::Opposed => (comm.right(distance), comm.left(distance)),
        };
        [Post::Recv(from, blocks.block(from)), Post::Send(to, blocks.block(comm.rank()))]
    });
    all_at_once(comm, Empties::Sent, posts).await;
}
