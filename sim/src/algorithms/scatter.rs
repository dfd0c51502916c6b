//! Each rank gets its block from the root.

use super::steps::{Empties, Post, Requests, all_at_once, rotate, times};
use super::tree::binomial_subtree;
use super::{Shape, Tree};
use crate::comm::{Call, Comm};

/// The root sends in rank order. It waits for each send to a multiple of `blocking_every` at once, and for
/// the others at the end: 1 blocks on all, 0 on none. Blocks may differ in size.
pub async fn linear(comm: &Comm<'_>, call: &Call<'_>, blocking_every: u32, empties: Empties) {
    if comm.rank() != call.root {
        return all_at_once(comm, empties, [Post::Recv(call.root, call.recv)]).await;
    }
    let (blocks, mut open) = (call.send_blocks(comm), Requests::new());
    for peer in (0..comm.size()).filter(|&peer| empties.moves(blocks.block(peer))) {
        if peer == call.root {
            comm.copy(blocks.block(peer), call.recv).await;
        } else if peer.checked_rem(blocking_every) == Some(0) {
            comm.send(peer, blocks.block(peer)).await;
        } else {
            open.push(comm.isend(peer, blocks.block(peer)));
        }
    }
    comm.wait_all(open).await;
}

/// Each rank of a binomial tree passes its children their subtrees, largest first. Needs equal blocks.
pub async fn binomial(comm: &Comm<'_>, call: &Call<'_>) {
    let tree = Tree::new(comm, Shape::Knomial(2), call.root);
    let subtree = binomial_subtree(comm, call.root, comm.rank());
    let spare = comm.scratch(times(call.recv, subtree.len() as u32));
    let held = if comm.rank() == 0 && call.root == 0 { call.send } else { *spare };
    let blocks = held.split_evenly(subtree.len() as u32);
    match tree.parent() {
        Some(parent) if subtree.start % 2 == 1 => return comm.recv(parent, call.recv).await,
        Some(parent) => comm.recv(parent, held).await,
        None => rotate(comm, call.send, blocks.start(call.root), held).await,
    }
    if tree.parent().is_some() || !call.in_place() {
        comm.copy(blocks.block(0), call.recv).await;
    }
    for child in tree.children() {
        let below = binomial_subtree(comm, call.root, child);
        comm.send(child, blocks.span(below.start - subtree.start..below.end - subtree.start)).await;
    }
}
