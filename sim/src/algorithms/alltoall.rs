//! Every rank has a block for every rank. Blocks may differ in size. Only [`in_place`] works in place.

use super::steps::{Empties, Post, all_at_once, doublings, others, rearrange, rotate, times, wait_if_posted};
use crate::comm::{Call, Comm, Rank};

pub async fn copy_own(comm: &Comm<'_>, call: &Call<'_>) {
    comm.copy(call.send_blocks(comm).block(comm.rank()), call.recv_blocks(comm).block(comm.rank())).await;
}

/// The own block as a message to oneself, unless it is empty.
pub async fn send_own(comm: &Comm<'_>, call: &Call<'_>) {
    let rank = comm.rank();
    all_at_once(comm, Empties::Skipped, [receive(comm, call, rank), send(comm, call, rank)]).await;
}

fn send(comm: &Comm, call: &Call, to: Rank) -> Post {
    Post::Send(to, call.send_blocks(comm).block(to))
}

fn receive(comm: &Comm, call: &Call, from: Rank) -> Post {
    Post::Recv(from, call.recv_blocks(comm).block(from))
}

/// The order in which [`linear`] posts its messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Receives from the next rank upwards, then sends from the previous rank downwards.
    Staggered,
    /// Receives in ascending order, then sends in ascending order.
    ReceivesFirst,
    /// A receive and a send for each rank in ascending order.
    Interleaved,
}

/// Posts everything at once.
pub async fn linear(comm: &Comm<'_>, call: &Call<'_>, order: Order, empties: Empties) {
    copy_own(comm, call).await;
    let (from, to) = (|peer| receive(comm, call, peer), |peer| send(comm, call, peer));
    match order {
        Order::Staggered => {
            let receives = (1..comm.size()).map(|distance| from(comm.right(distance)));
            let sends = (1..comm.size()).map(|distance| to(comm.left(distance)));
            all_at_once(comm, empties, receives.chain(sends)).await;
        }
        Order::ReceivesFirst => {
            all_at_once(comm, empties, others(comm).map(from).chain(others(comm).map(to))).await
        }
        Order::Interleaved => {
            all_at_once(comm, empties, others(comm).flat_map(|peer| [from(peer), to(peer)])).await
        }
    }
}

/// [`Order::Staggered`] with at most `window` receives and as many sends open, refilled as they finish.
pub async fn windowed(comm: &Comm<'_>, call: &Call<'_>, window: u32) {
    copy_own(comm, call).await;
    let (data, rooms) = (call.send_blocks(comm), call.recv_blocks(comm));
    let mut receives =
        (1..comm.size()).map(|step| comm.right(step)).map(|from| comm.irecv(from, rooms.block(from)));
    let mut sends = (1..comm.size()).map(|step| comm.left(step)).map(|to| comm.isend(to, data.block(to)));
    let mut open: Vec<_> = receives.by_ref().take(window.max(1) as usize).collect();
    let mut open_receives = open.len();
    open.extend(sends.by_ref().take(open_receives));
    while !open.is_empty() {
        let done = comm.wait_any(&open).await;
        match if done < open_receives { receives.next() } else { sends.next() } {
            Some(request) => open[done] = request,
            None => {
                _ = open.remove(done);
                open_receives -= usize::from(done < open_receives);
            }
        }
    }
}

/// In step `k`, sends to the rank `k` above and receives from the one `k` below.
pub async fn pairwise(comm: &Comm<'_>, call: &Call<'_>) {
    pairwise_with_others(comm, call, Empties::Sent).await;
    copy_own(comm, call).await;
}

/// [`pairwise`] without the own block.
pub async fn pairwise_with_others(comm: &Comm<'_>, call: &Call<'_>, empties: Empties) {
    let (data, rooms) = (call.send_blocks(comm), call.recv_blocks(comm));
    for step in comm.repeat_for_peers(call.offsets.is_none(), comm.size() - 1) {
        let (to, from) = (comm.right(step + 1), comm.left(step + 1));
        all_at_once(comm, empties, [Post::Recv(from, rooms.block(from)), Post::Send(to, data.block(to))])
            .await;
    }
}

/// In step `k`, exchanges with the rank whose number differs in the bits of `k`, if there is one.
pub async fn pairwise_xor(comm: &Comm<'_>, call: &Call<'_>) {
    let (data, rooms) = (call.send_blocks(comm), call.recv_blocks(comm));
    copy_own(comm, call).await;
    for step in comm.repeat_for_peers(call.offsets.is_none(), comm.size().next_power_of_two() - 1) {
        let peer = comm.rank() ^ (step + 1);
        if peer < comm.size() {
            comm.exchange(peer, data.block(peer), rooms.block(peer)).await;
        }
    }
}

/// Each block travels its distance bit by bit, together with all others that have that bit set. Needs
/// equal blocks.
pub async fn bruck(comm: &Comm<'_>, call: &Call<'_>) {
    let size = comm.size();
    // At most half of the blocks move in a round.
    let spare = comm.scratch(times(call.send, 2));
    let (held, boxes) = spare.split_at(call.send.count);
    let (outbox, inbox) = boxes.split_at(call.send.count / 2);
    let by_distance = held.split_evenly(size);
    let [outgoing, incoming] = [outbox, inbox].map(|buf| by_distance.over(buf));
    rotate(comm, call.send, by_distance.start(comm.rank()), held).await;
    for bit in doublings(size) {
        let runs = || (bit..size).step_by(2 * bit as usize).map(|first| first..(first + bit).min(size));
        let packed =
            |run: &std::ops::Range<u32>| (run.start - bit) / 2..(run.start - bit) / 2 + run.len() as u32;
        let moving = 0..size / (2 * bit) * bit + (size % (2 * bit)).saturating_sub(bit);
        let [gapped, data, room] =
            [by_distance, outgoing, incoming].map(|blocks| blocks.span(moving.clone()));
        rearrange(
            comm,
            gapped,
            data,
            runs().map(|run| (by_distance.span(run.clone()), outgoing.span(packed(&run)))),
        )
        .await;
        comm.sendrecv(comm.right(bit), data, comm.left(bit), room).await;
        rearrange(comm, room, gapped, runs().map(|run| (incoming.span(packed(&run)), by_distance.span(run))))
            .await;
    }
    let home = |distance| (by_distance.block(distance), call.recv_blocks(comm).block(comm.left(distance)));
    rearrange(comm, held, call.recv, (0..size).map(home)).await;
}

/// The side to which [`in_place`] sends first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum First {
    Left,
    Right,
}

/// Swaps blocks with the two ranks at each distance, through one spare block. Skips empty blocks.
pub async fn in_place(comm: &Comm<'_>, call: &Call<'_>, first: First) {
    let blocks = call.recv_blocks(comm);
    let expect = |from: Rank| (!blocks.block(from).is_empty()).then(|| comm.irecv(from, blocks.block(from)));
    for step in comm.repeat_for_peers(call.offsets.is_none(), comm.size() / 2) {
        let (left, right) = (comm.left(step + 1), comm.right(step + 1));
        let (early, late) = if first == First::Left { (left, right) } else { (right, left) };
        let saved = comm.scratch(blocks.block(late));
        comm.copy(blocks.block(late), *saved).await;
        let mut arriving = expect(late);
        if early != late && !blocks.block(early).is_empty() {
            comm.send(early, blocks.block(early)).await;
            wait_if_posted(comm, arriving).await;
            arriving = expect(early);
        }
        all_at_once(comm, Empties::Skipped, [Post::Send(late, *saved)]).await;
        wait_if_posted(comm, arriving).await;
    }
}
