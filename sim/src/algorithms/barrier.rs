//! Barriers, made of empty messages.

use super::hypercube::Fold;
use super::steps::{Empties, Post, all_at_once, doublings, others};
use super::{Shape, Tree};
use crate::comm::{Buf, Comm, SendMode};

const TOKEN: Buf = Buf::EMPTY;

/// All report to rank 0, which releases them one by one.
pub async fn linear(comm: &Comm<'_>) {
    if comm.rank() != 0 {
        comm.send(0, TOKEN).await;
        return comm.recv(0, TOKEN).await;
    }
    all_at_once(comm, Empties::Sent, others(comm).map(|peer| Post::Recv(peer, TOKEN))).await;
    for peer in others(comm) {
        comm.send(peer, TOKEN).await;
    }
}

/// Reports go up a tree, last child first, and the release comes down.
pub async fn tree(comm: &Comm<'_>, shape: Shape) {
    let tree = Tree::new(comm, shape, 0);
    for child in tree.children().rev() {
        comm.recv(child, TOKEN).await;
    }
    if let Some(parent) = tree.parent() {
        comm.send(parent, TOKEN).await;
        comm.recv(parent, TOKEN).await;
    }
    for child in tree.children() {
        comm.send(child, TOKEN).await;
    }
}

/// A token goes round the ring twice. Needs two ranks.
pub async fn double_ring(comm: &Comm<'_>) {
    for mode in [SendMode::Standard, SendMode::Synchronous] {
        if comm.rank() != 0 {
            comm.recv(comm.left(1), TOKEN).await;
        }
        comm.wait(comm.isend_as(mode, comm.right(1), TOKEN)).await;
        if comm.rank() == 0 {
            comm.recv(comm.left(1), TOKEN).await;
        }
    }
}

/// Exchanges on a hypercube. Each rank beyond it reports to a corner, which releases it at the end.
pub async fn recursive_doubling(comm: &Comm<'_>) {
    let corners = Fold::onto_odd(comm.size()).corners;
    let twin = Some(comm.rank() ^ corners).filter(|&twin| twin < comm.size());
    match twin {
        Some(corner) if corner < comm.rank() => return comm.exchange(corner, TOKEN, TOKEN).await,
        Some(extra) => comm.recv(extra, TOKEN).await,
        None => {}
    }
    for distance in doublings(corners) {
        comm.exchange(comm.rank() ^ distance, TOKEN, TOKEN).await;
    }
    if let Some(extra) = twin {
        comm.wait(comm.isend_as(SendMode::Synchronous, extra, TOKEN)).await;
    }
}

/// Each rank signals the one 1, 2, 4 and so on places ahead.
pub async fn dissemination(comm: &Comm<'_>) {
    for distance in doublings(comm.size()) {
        comm.sendrecv(comm.right(distance), TOKEN, comm.left(distance), TOKEN).await;
    }
}
