//! The root gets every rank's block.

use super::steps::{Empties, Post, all_at_once, others, rotate, times};
use super::tree::binomial_subtree;
use super::{Shape, Tree};
use crate::comm::{Buf, Call, Comm};

/// The root receives one block after another. Blocks may differ in size.
pub async fn linear(comm: &Comm<'_>, call: &Call<'_>, empties: Empties) {
    if comm.rank() != call.root {
        return all_at_once(comm, empties, [Post::Send(call.root, call.send)]).await;
    }
    let blocks = call.recv_blocks(comm);
    for peer in 0..comm.size() {
        if peer == call.root {
            comm.copy(call.send, blocks.block(peer)).await;
        } else if empties.moves(blocks.block(peer)) {
            comm.recv(peer, blocks.block(peer)).await;
        }
    }
}

/// The root posts all receives at once. Blocks may differ in size.
pub async fn direct(comm: &Comm<'_>, call: &Call<'_>) {
    if comm.rank() != call.root {
        return comm.send(call.root, call.send).await;
    }
    let blocks = call.recv_blocks(comm);
    let arrivals =
        all_at_once(comm, Empties::Sent, others(comm).map(|peer| Post::Recv(peer, blocks.block(peer))));
    comm.copy(call.send, blocks.block(call.root)).await;
    arrivals.await;
}

/// The root calls on one rank after another, and moves on once that rank's first segment is in.
pub async fn on_request(comm: &Comm<'_>, call: &Call<'_>, first_segment: u64) {
    let parts = |block: Buf| block.split_at(block.segments(first_segment).get(0).count);
    if comm.rank() != call.root {
        comm.recv(call.root, Buf::EMPTY).await;
        comm.send(call.root, parts(call.send).0).await;
        return comm.send(call.root, parts(call.send).1).await;
    }
    let blocks = call.recv_blocks(comm);
    let mut remainders = Vec::with_capacity(comm.size() as usize);
    for peer in others(comm) {
        let (first, rest) = parts(blocks.block(peer));
        let first = comm.irecv(peer, first);
        comm.send(peer, Buf::EMPTY).await;
        remainders.push(comm.irecv(peer, rest));
        comm.wait(first).await;
    }
    comm.copy(call.send, blocks.block(call.root)).await;
    comm.wait_all(remainders).await;
}

/// Each rank of a binomial tree collects its subtree and sends it up in one message. Needs equal blocks.
pub async fn binomial(comm: &Comm<'_>, call: &Call<'_>) {
    let tree = Tree::new(comm, Shape::InOrderBinomial, call.root);
    let subtree = binomial_subtree(comm, call.root, comm.rank());
    if let Some(parent) = tree.parent().filter(|_| subtree.start % 2 == 1) {
        return comm.send(parent, call.send).await;
    }
    let spare = comm.scratch(times(call.send, subtree.len() as u32));
    let collected = if comm.rank() == 0 && call.root == 0 { call.recv } else { *spare };
    let blocks = collected.split_evenly(subtree.len() as u32);
    comm.copy(call.send, blocks.block(0)).await;
    for child in tree.children() {
        let below = binomial_subtree(comm, call.root, child);
        comm.recv(child, blocks.span(below.start - subtree.start..below.end - subtree.start)).await;
    }
    match tree.parent() {
        Some(parent) => comm.send(parent, collected).await,
        None => rotate(comm, collected, blocks.start(comm.size() - call.root), call.recv).await,
    }
}
