//! Reductions whose result every rank gets.

use std::future::Future;
use std::mem::swap;

use super::hypercube::{Fold, halve, share};
use super::steps::{doublings, times};
use super::{Shape, allgather, bcast, reduce, reduce_scatter};
use crate::Collective;
use crate::comm::{Call, Collectives, Comm};

/// Linear reduce to rank 0, then linear broadcast. Keeps the order.
pub async fn linear(comm: &Comm<'_>, call: &Call<'_>) {
    let call = call.rooted_at(0);
    reduce::linear(comm, &call).await;
    bcast::tree(comm, &call, Shape::Flat, 0).await;
}

/// The library's reduce to rank 0, then its broadcast.
pub async fn reduce_bcast(comm: &Comm<'_>, call: &Call<'_>, library: &dyn Collectives) {
    library.call(*comm, call.step(Collective::Reduce, call.send, call.recv)).await;
    library.call(*comm, Call::bcast(call.recv, 0)).await;
}

/// The library's allgather, after which every rank combines all. Reverses the order.
pub async fn allgather_reduce(comm: &Comm<'_>, call: &Call<'_>, library: &dyn Collectives) {
    let own = comm.scratch(call.send);
    let all = comm.scratch(times(call.send, comm.size()));
    comm.copy(call.send, *own).await;
    library.call(*comm, call.step(Collective::Allgather, *own, *all)).await;
    let blocks = all.split_evenly(comm.size());
    for rank in 1..comm.size() {
        comm.reduce(blocks.block(rank), blocks.block(0), blocks.block(0)).await;
    }
    comm.copy(blocks.block(0), call.recv).await;
}

/// Exchanges the whole buffer along each dimension of a hypercube. Keeps the order.
pub async fn recursive_doubling(comm: &Comm<'_>, call: &Call<'_>) {
    let fold = Fold::onto_odd(comm.size());
    let spare = comm.scratch(call.send);
    let (mut sum, mut other) = (*spare, call.recv);
    comm.copy(call.send, sum).await;
    fold.hand_over(comm, sum, other).await;
    if fold.sits_out(comm.rank()) {
        return fold.hand_back(comm, call.recv).await;
    }
    for distance in doublings(fold.corners) {
        let peer = fold.rank_at(fold.corner(comm.rank()) ^ distance);
        comm.exchange(peer, sum, other).await;
        // An MPI operation overwrites its right operand, which decides whether a last copy is needed.
        if comm.rank() < peer {
            swap(&mut sum, &mut other);
        }
        comm.reduce(other, sum, sum).await;
    }
    fold.hand_back(comm, sum).await;
    comm.copy(sum, call.recv).await;
}

/// Reduce-scatter round a ring, then allgather round it. Does not keep the order.
pub fn ring<'a>(comm: &'a Comm<'_>, call: &'a Call<'_>) -> impl Future<Output = ()> + use<'a> {
    segmented_ring(comm, call, 1)
}

/// [`ring`], with the reduce-scatter done in `phases` laps that each take a part of every block.
pub async fn segmented_ring(comm: &Comm<'_>, call: &Call<'_>, phases: u32) {
    let blocks = call.recv.split_evenly(comm.size());
    comm.copy(call.send, call.recv).await;
    if phases == 1 {
        reduce_scatter::lap(comm, call, blocks.block(0), |behind| blocks.block(comm.left(behind))).await;
    } else {
        for phase in comm.repeat(phases) {
            let part = |rank| blocks.block(rank).split_evenly(phases).block(phase);
            reduce_scatter::lap(comm, call, part(0), |behind| part(comm.left(behind))).await;
        }
    }
    allgather::circulate(comm, call, |behind| blocks.block(one_ahead(comm, behind))).await;
}

/// A ring without a first copy or early receives: each step is one exchange. Does not keep the order.
pub async fn ring_in_rounds(comm: &Comm<'_>, call: &Call<'_>) {
    if comm.size() == 1 {
        return comm.copy(call.send, call.recv).await;
    }
    let (own, sums) = (call.send.split_evenly(comm.size()), call.recv.split_evenly(comm.size()));
    let spare = comm.scratch(own.block(0));
    for step in comm.repeat(comm.size() - 1) {
        let (held, due) = (one_ahead(comm, step), comm.left(step));
        let data = if step == 0 { own.block(held) } else { sums.block(held) };
        let room = spare.slice(0..own.block(due).count);
        comm.sendrecv(comm.right(1), data, comm.left(1), room).await;
        comm.reduce(own.block(due), room, sums.block(due)).await;
    }
    allgather::circulate(comm, call, |behind| {
        sums.block(comm.right((comm.size() + 2 - behind) % comm.size()))
    })
    .await;
}

/// The rank `behind` places below the next one.
#[inline]
fn one_ahead(comm: &Comm, behind: u32) -> u32 {
    if behind == 0 { comm.right(1) } else { comm.left(behind - 1) }
}

/// Reduce-scatter by recursive halving, then allgather by recursive doubling. Keeps the order.
pub async fn rabenseifner(comm: &Comm<'_>, call: &Call<'_>) {
    let (fold, sum) = (Fold::onto_even(comm.size()), call.recv);
    comm.copy(call.send, sum).await;
    halve(comm, fold, sum).await;
    if !fold.sits_out(comm.rank()) {
        let corner = fold.corner(comm.rank());
        for distance in doublings(fold.corners).rev() {
            let held_by = |corner: u32| sum.slice(share(sum.count, corner, 2 * distance));
            comm.exchange(fold.rank_at(corner ^ distance), held_by(corner), held_by(corner ^ distance)).await;
        }
    }
    fold.hand_back(comm, sum).await;
}
