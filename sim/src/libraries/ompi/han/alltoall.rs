//! HAN's alltoall, from 6.0: each rank reads its neighbours' blocks for its rail from their memory, and
//! sends one message to each node.

use std::collections::VecDeque;

use collsim_models::Transport;

use super::Plan;
use super::config::Config;
use crate::Collective::Alltoall;
use crate::algorithms::{Empties, alltoall};
use crate::comm::{Call, Comm, Rank};

/// The node that `node` meets in a round. Partners pick each other, and each meets itself last.
fn partner(node: u32, round: u32, nodes: u32) -> u32 {
    if round == nodes - 1 {
        return node;
    }
    (nodes + round + u32::from(round >= 2 * node % nodes) - node) % nodes
}

/// Needs equally many consecutive ranks on each node.
pub async fn smsc(comm: &Comm<'_>, call: &Call<'_>, plan: Plan<'_, '_>, config: &Config) {
    let low = plan.levels(comm, 0).low;
    let (per_node, shared) = (low.comm.size(), low.comm.via(Transport::SharedSegment));
    let (nodes, node) = (comm.size() / per_node, comm.rank() / per_node);
    let peer = |node: u32| -> Rank { node * per_node + low.comm.rank() };
    let (outbox, kept) = (comm.scratch(call.send), comm.scratch(call.recv));
    let inbox = if config.keeps_buffers { *kept } else { call.recv };
    let [own, packed, rooms] = [call.send, *outbox, inbox].map(|buf| buf.split_evenly(nodes));

    let partners = (0..nodes).map(|round| partner(node, round, nodes));
    let receives: Vec<_> = partners.map(|other| comm.irecv(peer(other), rooms.block(other))).collect();
    let mut sends = VecDeque::new();
    // Receives for all rounds are open, so no round can be skipped.
    for round in 0..nodes {
        let other = partner(node, round, nodes);
        let pack = Call::new(Alltoall, own.block(other), packed.block(other));
        alltoall::linear(&shared, &pack, alltoall::Order::Staggered, Empties::Sent).await;
        sends.push_back(comm.isend(peer(other), packed.block(other)));
        if sends.len() == config.alltoall_stages as usize {
            comm.wait_all(sends.pop_front().as_slice()).await;
        }
    }
    comm.wait_all(&*sends.make_contiguous()).await;
    comm.wait_all(receives).await;
    comm.copy(inbox, call.recv).await;
    low.call(Call::barrier()).await;
}
