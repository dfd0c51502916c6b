//! Reductions of which each rank gets one block. Blocks may differ in size.

use std::mem::replace;
use std::ops::Range;

use super::hypercube::{Fold, relay_to_unpaired, subcube};
use super::steps::{
    Empties, Gapped, Post, absorb, all_at_once, block_steps, doublings, rearrange, slot, wait_if_posted,
};
use crate::Collective;
use crate::comm::{Buf, Call, Collectives, Comm};

/// The library's reduce to rank 0, then its scatter or scatterv.
pub async fn reduce_then_scatter(comm: &Comm<'_>, call: &Call<'_>, library: &dyn Collectives) {
    let sum = comm.scratch(call.send);
    let scatter = if call.collective.is_vector() { Collective::Scatterv } else { Collective::Scatter };
    library.call(*comm, call.step(Collective::Reduce, call.send, *sum)).await;
    library.call(*comm, Call { offsets: call.offsets, ..call.step(scatter, *sum, call.recv) }).await;
}

/// Each block goes once round the ring and ends at its owner. Does not keep the order.
pub async fn ring(comm: &Comm<'_>, call: &Call<'_>) {
    let sum = comm.scratch(call.send);
    let blocks = call.send_blocks(comm).over(*sum);
    comm.copy(call.send, *sum).await;
    let uneven = (0..comm.size()).take_while(|_| call.offsets.is_some()).map(|rank| blocks.block(rank));
    let largest = uneven.max_by_key(|block| block.count).unwrap_or(blocks.block(0));
    lap(comm, call, largest, |behind| blocks.block(comm.left(behind + 1))).await;
    comm.copy(blocks.block(comm.rank()), call.recv).await;
}

/// In step `k`, sends `block(k)` to the right and adds what comes from the left to `block(k + 1)`. The
/// next receive is posted before the wait. No block is larger than `largest`.
pub(super) async fn lap(comm: &Comm<'_>, call: &Call<'_>, largest: Buf, block: impl Fn(u32) -> Buf) {
    let inbox = [(); 2].map(|()| comm.scratch(largest));
    let steps = comm.size() - 1;
    let expect = |step: u32| {
        (step < steps).then(|| comm.irecv(comm.left(1), slot(&inbox, step.into(), block(step + 1))))
    };
    let mut arriving = expect(0);
    for step in block_steps(comm, call, steps) {
        comm.send(comm.right(1), block(step)).await;
        wait_if_posted(comm, replace(&mut arriving, expect(step + 1))).await;
        let due = block(step + 1);
        comm.reduce(slot(&inbox, step.into(), due), due, due).await;
    }
}

/// Halves the blocks in hand with ever nearer partners, and skips empty messages. Does not keep the order.
pub async fn recursive_halving(comm: &Comm<'_>, call: &Call<'_>) {
    let (fold, rank) = (Fold::onto_odd(comm.size()), comm.rank());
    let (sum, spare) = (comm.scratch(call.send), comm.scratch(call.send));
    let blocks = call.send_blocks(comm).over(*sum);
    comm.copy(call.send, *sum).await;
    fold.hand_over(comm, *sum, *spare).await;
    if fold.sits_out(rank) {
        return all_at_once(comm, Empties::Skipped, [Post::Recv(rank + 1, call.recv)]).await;
    }
    for distance in doublings(fold.corners).rev() {
        let (corner, other) = (fold.corner(rank), fold.corner(rank) ^ distance);
        let ranks_near = |corner: u32| fold.ranks_behind(subcube(corner, distance, fold.corners));
        let (peer, room) = (fold.rank_at(other), blocks.over(*spare).span(ranks_near(corner)));
        let posts = [Post::Recv(peer, room), Post::Send(peer, blocks.span(ranks_near(other)))];
        all_at_once(comm, Empties::Skipped, posts).await;
        let kept = blocks.span(ranks_near(corner));
        comm.reduce(room, kept, kept).await;
    }
    comm.copy(blocks.block(rank), call.recv).await;
    all_at_once(comm, Empties::Skipped, fold.twin(rank).map(|twin| Post::Send(twin, blocks.block(twin))))
        .await;
}

/// Halves the blocks in hand with ever farther partners, which leaves each corner with the blocks of its
/// mirror image. A last exchange brings them home. Keeps the order.
pub async fn butterfly(comm: &Comm<'_>, call: &Call<'_>) {
    let (fold, rank) = (Fold::onto_odd(comm.size()), comm.rank());
    let (sum, spare) = (comm.scratch(call.send), comm.scratch(call.send));
    let blocks = call.send_blocks(comm).over(*sum);
    let image = fold.rank_at(mirror(fold.corner(rank), fold.corners));
    comm.copy(call.send, *sum).await;
    fold.hand_over(comm, *sum, *spare).await;
    if fold.sits_out(rank) {
        return comm.recv(image, call.recv).await;
    }
    halve_outwards(comm, fold, *spare, |corners| blocks.span(fold.ranks_behind(corners))).await;
    if let Some(twin) = fold.twin(image) {
        comm.send(twin, blocks.block(twin)).await;
    }
    if image == rank {
        comm.copy(blocks.block(rank), call.recv).await;
    } else {
        comm.exchange(image, blocks.block(image), call.recv).await;
    }
}

/// [`butterfly`] that mirrors its blocks beforehand. Needs equal blocks and a power of two of ranks.
pub async fn mirrored_butterfly(comm: &Comm<'_>, call: &Call<'_>) {
    let (sum, spare) = (comm.scratch(call.send), comm.scratch(call.send));
    let own = call.send_blocks(comm);
    let mirrored = |rank| own.over(*sum).block(mirror(rank, comm.size()));
    rearrange(comm, call.send, *sum, (0..comm.size()).map(|rank| (own.block(rank), mirrored(rank)))).await;
    halve_outwards(comm, Fold::onto_odd(comm.size()), *spare, |ranks| own.over(*sum).span(ranks)).await;
    comm.copy(mirrored(comm.rank()), call.recv).await;
}

async fn halve_outwards(comm: &Comm<'_>, fold: Fold, spare: Buf, blocks_of: impl Fn(Range<u32>) -> Buf) {
    let corner = fold.corner(comm.rank());
    for distance in doublings(fold.corners) {
        let width = fold.corners / (2 * distance);
        let kept_by = |corner: u32| blocks_of(subcube(mirror(corner, fold.corners), width, fold.corners));
        let (peer, room) = (fold.rank_at(corner ^ distance), spare.slice(0..kept_by(corner).count));
        comm.exchange(peer, kept_by(corner ^ distance), room).await;
        absorb(comm, kept_by(corner), peer, room).await;
    }
}

/// `corner` with its bits in reverse order.
fn mirror(corner: u32, corners: u32) -> u32 {
    corner.reverse_bits().unbounded_shr(u32::BITS - corners.ilog2())
}

/// Exchanges all blocks but those of the sender's own subcube, with ever farther partners. Keeps the order.
pub async fn recursive_doubling(comm: &Comm<'_>, call: &Call<'_>) {
    let (rank, size) = (comm.rank(), comm.size());
    let (sum, outbox, inbox) = (comm.scratch(call.send), comm.scratch(call.send), comm.scratch(call.send));
    let blocks = call.send_blocks(comm).over(*sum);
    comm.copy(call.send, *sum).await;
    for distance in doublings(size) {
        let outside = |member| {
            let inside = subcube(member, distance, size);
            Gapped(blocks.span(0..inside.start), blocks.span(inside.end..size))
        };
        let peer = rank ^ distance;
        let due = outside(peer);
        let room = inbox.slice(0..due.0.count + due.1.count);
        if peer < size {
            let data = outside(rank).pack(comm, *outbox).await;
            comm.exchange(peer, data, room).await;
        }
        relay_to_unpaired(comm, 0, distance, room).await;
        if !subcube(peer, distance, size).is_empty() {
            for (mine, theirs) in due.parts(room) {
                absorb(comm, mine, peer, theirs).await;
            }
        }
    }
    comm.copy(blocks.block(rank), call.recv).await;
}
