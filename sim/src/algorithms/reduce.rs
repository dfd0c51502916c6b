//! Reductions to a root.

use std::collections::VecDeque;
use std::future::Future;
use std::mem::replace;

use super::hypercube::{Fold, halve, share};
use super::steps::{Empties, Pieces, Post, all_at_once, doublings, slot, times, wait_if_posted};
use super::{Shape, Tree};
use crate::comm::{Call, Comm, Rank, Segments, SendMode};

/// The root receives from the last rank down to the first. Keeps the order.
pub async fn linear(comm: &Comm<'_>, call: &Call<'_>) {
    if comm.rank() != call.root {
        return comm.send(call.root, call.send).await;
    }
    let (arrived, spare) = (comm.scratch(call.send), comm.scratch(call.send));
    let (sum, last) = (if call.in_place() { *spare } else { call.recv }, comm.size() - 1);
    if last == call.root {
        comm.copy(call.send, sum).await;
    } else {
        comm.recv(last, sum).await;
    }
    for peer in (0..last).rev() {
        if peer != call.root {
            comm.recv(peer, *arrived).await;
        }
        comm.reduce(if peer == call.root { call.send } else { *arrived }, sum, sum).await;
    }
    comm.copy(sum, call.recv).await;
}

/// Pipelines segments up a tree of this shape. Each child's data goes to the left of the sum so far,
/// which keeps the order only if all ranks are met in descending order.
pub fn tree<'a>(
    comm: &'a Comm<'_>,
    call: &'a Call<'_>,
    shape: Shape,
    segment: u64,
) -> impl Future<Output = ()> + use<'a> {
    throttled_tree(comm, call, shape, segment, 0)
}

/// [`tree`], where a leaf with more than `window` segments keeps that many synchronous sends open.
pub async fn throttled_tree(comm: &Comm<'_>, call: &Call<'_>, shape: Shape, segment: u64, window: u32) {
    let (tree, own) = (Tree::new(comm, shape, call.root), call.send.segments(segment));
    match tree.parent() {
        _ if tree.child_count() > 0 => combine_children(comm, call, &tree, &own).await,
        Some(parent) => feed(comm, parent, &own, window).await,
        None => comm.copy(call.send, call.recv).await,
    }
}

async fn feed(comm: &Comm<'_>, parent: Rank, own: &Segments, window: u32) {
    let throttled = window > 0 && own.count() > window.into();
    let mut open = VecDeque::new();
    for index in comm.repeat_for_segments(own.count()) {
        if throttled {
            wait_if_posted(comm, if open.len() == window as usize { open.pop_front() } else { None }).await;
            open.push_back(comm.isend_as(SendMode::Synchronous, parent, own.get(index)));
        } else {
            comm.send(parent, own.get(index)).await;
        }
    }
    comm.wait_all(&*open.make_contiguous()).await;
}

/// Goes through the children for each segment, with the next receive always posted.
async fn combine_children(comm: &Comm<'_>, call: &Call<'_>, tree: &Tree, own: &Segments) {
    let children = tree.child_count();
    let (inbox, spare) = ([(); 2].map(|()| comm.scratch(own.get(0))), comm.scratch(call.send));
    let sums = own.over(if tree.parent().is_some() { *spare } else { call.recv });
    // Where it may, the first child's data lands in the sum, which spares a buffer.
    let spares_one = call.commutative && !(call.in_place() && tree.parent().is_none());
    let room = |index: u64, child: u32| match child {
        0 if spares_one => sums.get(index),
        _ => slot(&inbox, index * u64::from(children) + u64::from(child), own.get(index)),
    };
    let expect = |index: u64, child: u32| {
        (index < own.count()).then(|| comm.irecv(tree.child(child), room(index, child)))
    };
    if !call.commutative {
        comm.copy(call.send, if tree.parent().is_some() { *spare } else { call.recv }).await;
    }
    let mut arriving = expect(0, 0);
    for index in comm.repeat_for_segments(own.count()) {
        for child in 0..children {
            let next = if child + 1 < children { expect(index, child + 1) } else { expect(index + 1, 0) };
            wait_if_posted(comm, replace(&mut arriving, next)).await;
            let so_far = if child == 0 { own.get(index) } else { sums.get(index) };
            comm.reduce(room(index, child), so_far, sums.get(index)).await;
        }
        if let Some(parent) = tree.parent() {
            comm.send(parent, sums.get(index)).await;
        }
    }
}

/// A binary tree towards the last rank, which passes the result to the root. Keeps the order.
pub async fn in_order_binary(comm: &Comm<'_>, call: &Call<'_>, segment: u64, window: u32) {
    by_way_of(comm, call, comm.size() - 1, async |call| {
        throttled_tree(comm, call, Shape::InOrderBinary, segment, window).await
    })
    .await;
}

/// Runs `reduce` towards `top`, which passes the result to the root.
pub async fn by_way_of(comm: &Comm<'_>, call: &Call<'_>, top: Rank, reduce: impl AsyncFnOnce(&Call<'_>)) {
    let result = comm.scratch(call.send);
    reduce(&Call { root: top, recv: if top == call.root { call.recv } else { *result }, ..*call }).await;
    if top != call.root && comm.rank() == top {
        comm.send(call.root, *result).await;
    } else if top != call.root && comm.rank() == call.root {
        comm.recv(top, call.recv).await;
    }
}

/// Receives, combines and sends strictly in turn. Each child's data goes to the right of the sum so far,
/// which keeps the order on a chain or an in-order binomial tree rooted at rank 0.
pub async fn in_rounds(comm: &Comm<'_>, call: &Call<'_>, tree: Tree, pieces: Pieces) {
    let (arrived, spare) = (comm.scratch(call.send), comm.scratch(call.send));
    for index in comm.repeat_for_segments(pieces.0) {
        let sum = pieces.of(if tree.parent().is_some() { *spare } else { call.recv }, index);
        let mut so_far = pieces.of(call.send, index);
        for child in tree.children() {
            comm.recv(child, pieces.of(*arrived, index)).await;
            comm.reduce(replace(&mut so_far, sum), pieces.of(*arrived, index), sum).await;
        }
        match tree.parent() {
            Some(parent) => comm.send(parent, so_far).await,
            None => comm.copy(so_far, sum).await,
        }
    }
}

/// Receives from all children at once, then combines as [`tree`] does.
pub async fn all_children_at_once(comm: &Comm<'_>, call: &Call<'_>, shape: Shape) {
    let tree = Tree::new(comm, shape, call.root);
    let sum = comm.scratch(call.send);
    let inbox = comm.scratch(times(call.send, tree.child_count()));
    let room = |child: u32| inbox.split_evenly(tree.child_count()).block(child);
    comm.copy(call.send, *sum).await;
    let receives = (0..tree.child_count()).map(|child| Post::Recv(tree.child(child), room(child)));
    all_at_once(comm, Empties::Sent, receives).await;
    for child in 0..tree.child_count() {
        comm.reduce(room(child), *sum, *sum).await;
    }
    match tree.parent() {
        Some(parent) => comm.send(parent, *sum).await,
        None => comm.copy(*sum, call.recv).await,
    }
}

/// Reduce-scatter by recursive halving, then a binomial gather. Keeps the order.
pub async fn rabenseifner(comm: &Comm<'_>, call: &Call<'_>) {
    let (fold, rank, root) = (Fold::onto_even(comm.size()), comm.rank(), call.root);
    let spare = comm.scratch(call.send);
    let sum = if rank == root { call.recv } else { *spare };
    comm.copy(call.send, sum).await;
    halve(comm, fold, sum).await;

    // A root that sat out takes over corner 0.
    let root_corner = if fold.sits_out(root) { 0 } else { fold.corner(root) };
    let corner = if rank == root { root_corner } else { fold.corner(rank) };
    let held_by = |corner: u32, distance: u32| sum.slice(share(sum.count, corner, distance));
    if fold.sits_out(root) && rank == root {
        comm.recv(0, held_by(0, fold.corners)).await;
    } else if fold.sits_out(root) && rank == 0 {
        return comm.send(root, held_by(0, fold.corners)).await;
    } else if fold.sits_out(rank) {
        return;
    }
    for distance in doublings(fold.corners).rev() {
        let other = corner ^ distance;
        let peer = if other == root_corner { root } else { fold.rank_at(other) };
        if (corner ^ root_corner) & distance != 0 {
            return comm.send(peer, held_by(corner, 2 * distance)).await;
        }
        comm.recv(peer, held_by(other, 2 * distance)).await;
    }
}
