//! Collectives through memory that all ranks share. Run them via `Transport::SharedSegment`, where a send
//! only raises a flag and a receive copies out of the sender's slot.

use super::steps::{Empties, Post, all_at_once};
use super::{Shape, Tree};
use crate::comm::{Buf, Call, Comm};

/// Each parent puts a fragment in its slot, from where its children copy it.
pub async fn bcast(comm: &Comm<'_>, call: &Call<'_>, shape: Shape, fragment: u64) {
    let (tree, fragments) = (Tree::new(comm, shape, call.root), call.recv.segments(fragment));
    let own_slot = comm.scratch(fragments.get(0));
    for index in comm.repeat_for_segments(fragments.count()) {
        let data = fragments.get(index);
        let slot = if tree.child_count() == 0 { data } else { own_slot.slice(0..data.count) };
        match tree.parent() {
            Some(parent) => comm.recv(parent, slot).await,
            None => comm.copy(data, slot).await,
        }
        all_at_once(comm, Empties::Sent, tree.children().map(|child| Post::Send(child, slot))).await;
        if tree.parent().is_some() {
            comm.copy(slot, data).await;
        }
    }
}

/// Each rank puts a fragment in its slot, and the root combines the slots from the last rank down. Keeps
/// the order.
pub async fn reduce(comm: &Comm<'_>, call: &Call<'_>, fragment: u64) {
    let (is_root, last, spare) = (comm.rank() == call.root, comm.size() - 1, comm.scratch(call.send));
    let saves_own = is_root && call.in_place() && call.root != last;
    if saves_own {
        comm.copy(call.send, *spare).await;
    }
    let own = if saves_own { *spare } else { call.send }.segments(fragment);
    let slots = comm.scratch(own.get(0));
    for index in comm.repeat_for_segments(own.count()) {
        let (slot, sum) = (slots.slice(0..own.get(index).count), own.over(call.recv).get(index));
        // The root reads a slot where it lies, so only the flag takes time.
        let signal = if comm.follows_data() { slot } else { Buf::EMPTY };
        if !is_root {
            comm.copy(own.get(index), slot).await;
            comm.send(call.root, signal).await;
            continue;
        }
        for peer in (0..=last).rev() {
            if peer != call.root {
                comm.recv(peer, signal).await;
            }
            let theirs = if peer == call.root { own.get(index) } else { slot };
            if peer == last { comm.copy(theirs, sum).await } else { comm.reduce(theirs, sum, sum).await }
        }
    }
}
