//! Broadcasts.

use std::future::Future;
use std::mem::replace;
use std::ops::Range;

use super::hypercube::{relay_to_unpaired, subcube};
use super::steps::{Pieces, Requests, doublings, wait_if_posted};
use super::{Shape, Tree, allgather};
use crate::comm::{Buf, Call, Comm, Segments};

/// Pipelines segments down a tree of this shape.
pub fn tree<'a>(
    comm: &'a Comm<'_>,
    call: &Call,
    shape: Shape,
    segment: u64,
) -> impl Future<Output = ()> + use<'a> {
    down(comm, Tree::new(comm, shape, call.root), call.recv.segments(segment))
}

/// Each segment goes to all children at once, while the next one arrives.
pub async fn down(comm: &Comm<'_>, tree: Tree, segments: Segments) {
    let expect = |index: u64| {
        tree.parent()
            .filter(|_| index < segments.count())
            .map(|parent| comm.irecv(parent, segments.get(index)))
    };
    let (mut arriving, mut sends) = (expect(0), Requests::new());
    for index in comm.repeat_for_segments(segments.count()) {
        wait_if_posted(comm, replace(&mut arriving, expect(index + 1))).await;
        sends.clear();
        sends.extend(tree.children().map(|child| comm.isend(child, segments.get(index))));
        comm.wait_all(&sends).await;
    }
}

/// Works in rounds: receives a piece while the one before it goes to the children.
pub async fn in_rounds(comm: &Comm<'_>, tree: Tree, data: Buf, pieces: Pieces) {
    let mut round = Requests::new();
    for index in comm.repeat_for_segments(pieces.0) {
        round.extend(tree.parent().map(|parent| comm.irecv(parent, pieces.of(data, index))));
        comm.wait_all(&round).await;
        round.clear();
        round.extend(tree.children().map(|child| comm.isend(child, pieces.of(data, index))));
    }
    comm.wait_all(&round).await;
}

/// Receives the whole buffer, then sends it to one child after another.
pub async fn child_by_child(comm: &Comm<'_>, tree: &Tree, data: Buf) {
    if let Some(parent) = tree.parent() {
        comm.recv(parent, data).await;
    }
    for child in tree.children() {
        comm.send(child, data).await;
    }
}

/// Each side of a binary tree carries one half of the buffer, and then the sides swap. Needs two ranks.
pub async fn split_binary_tree(comm: &Comm<'_>, call: &Call<'_>, segment: u64) {
    let (tree, position) = (Tree::new(comm, Shape::Dealt(2), call.root), comm.left(call.root));
    let half = |side: u32| call.recv.split_evenly(2).block(side);
    let piece = |side: u32, index: u64| {
        let segments = half(side).segments(segment);
        (index < segments.count()).then(|| segments.get(index))
    };
    let own_side = (position + 1) % 2;
    let expect = |index: u64| Some(comm.irecv(tree.parent()?, piece(own_side, index)?));
    // A leaf posts each receive only when the last one is done.
    let ahead = u64::from(tree.child_count() > 0);
    let mut arriving = if ahead == 1 { expect(0) } else { None };
    for index in comm.repeat_for_segments(half(0).segments(segment).count()) {
        let posted = expect(index + ahead);
        wait_if_posted(comm, if ahead == 1 { replace(&mut arriving, posted) } else { posted }).await;
        for child in 0..tree.child_count() {
            if let Some(piece) = piece(if position == 0 { child } else { own_side }, index) {
                comm.send(tree.child(child), piece).await;
            }
        }
    }
    let unpaired = comm.size().is_multiple_of(2);
    match position {
        0 if unpaired => comm.send(comm.left(1), half(1)).await,
        0 => {}
        _ if unpaired && position == comm.size() - 1 => comm.recv(call.root, half(1)).await,
        _ => {
            let peer = if own_side == 0 { comm.right(1) } else { comm.left(1) };
            comm.exchange(peer, half(own_side), half(1 - own_side)).await;
        }
    }
}

/// Scatters down a binomial tree, then gathers by recursive doubling.
pub async fn scatter_allgather(comm: &Comm<'_>, call: &Call<'_>) {
    scatter(comm, call).await;
    let position = comm.left(call.root);
    for distance in doublings(comm.size()) {
        let held_by = |position: u32| blocks(comm, call, subcube(position, distance, comm.size()));
        let partner = position ^ distance;
        if partner < comm.size() {
            comm.exchange((partner + call.root) % comm.size(), held_by(position), held_by(partner)).await;
        }
        relay_to_unpaired(comm, call.root, distance, held_by(partner)).await;
    }
}

/// Scatters down a binomial tree, then gathers round a ring (van de Geijn).
pub async fn scatter_allgather_ring(comm: &Comm<'_>, call: &Call<'_>) {
    scatter(comm, call).await;
    allgather::circulate(comm, call, |behind| {
        let position = (comm.left(call.root) + comm.size() - behind) % comm.size();
        blocks(comm, call, position..position + 1)
    })
    .await;
}

/// The blocks of some positions. Blocks are rounded up, so the last ones are short or empty.
fn blocks(comm: &Comm, call: &Call, positions: Range<u32>) -> Buf {
    let length = call.recv.count.div_ceil(comm.size().into());
    let start = |position: u32| (u64::from(position) * length).min(call.recv.count);
    call.recv.slice(start(positions.start)..start(positions.end))
}

async fn scatter(comm: &Comm<'_>, call: &Call<'_>) {
    let tree = Tree::new(comm, Shape::Knomial(2), call.root);
    let below = |rank| blocks(comm, call, super::tree::binomial_subtree(comm, call.root, rank));
    if let Some(parent) = tree.parent().filter(|_| !below(comm.rank()).is_empty()) {
        comm.recv(parent, below(comm.rank())).await;
    }
    for child in tree.children().filter(|&child| !below(child).is_empty()) {
        comm.send(child, below(child)).await;
    }
}
