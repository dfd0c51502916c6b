//! HAN's alltoall and alltoallv, from 6.0: each rank reads its neighbours' blocks for its rail from their memory, and
//! sends one message to each node.

use std::cell::RefCell;
use std::collections::VecDeque;

use collsim_models::Transport;
use rustc_hash::FxHashMap;

use super::super::stack::Turn;
use super::config::Config;
use super::hierarchy::Plan;
use crate::Collective::{Allgather, Allreduce, Alltoall, Alltoallv};
use crate::algorithms::{Empties, alltoall};
use crate::comm::{Buf, Call, Collectives, Comm, Offsets, Rank};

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

/// The send offsets that ranks show each other, for their last two calls: no rank gets further ahead.
#[derive(Default)]
pub struct Board(RefCell<FxHashMap<Rank, Shown>>);

#[derive(Default)]
struct Shown {
    side: usize,
    offsets: [Vec<u64>; 2],
}

impl Board {
    /// Returns the side of the board that this call uses.
    fn show(&self, rank: Rank, offsets: &Offsets) -> usize {
        let mut board = self.0.borrow_mut();
        let shown = board.entry(rank).or_default();
        shown.side ^= 1;
        shown.offsets[shown.side].clone_from(&offsets.send);
        shown.side
    }

    /// The elements that `sender` has for `receivers`.
    fn count(&self, side: usize, sender: Rank, receivers: std::ops::Range<Rank>) -> u64 {
        let offsets = &self.0.borrow()[&sender].offsets[side];
        offsets[receivers.end as usize] - offsets[receivers.start as usize]
    }
}

pub const LONG_BLOCKS: &str = "the mean block is not below coll_han_alltoallv_smsc_avg_send_limit";

/// With uneven blocks, the ranks first agree on whether the mean block is short enough.
pub async fn smsc_vector<'a>(
    comm: &Comm<'a>,
    turn: Turn<'a, '_>,
    plan: Plan<'_, '_>,
    config: &Config,
    board: &Board,
) {
    let (call, size) = (&turn.call, comm.size());
    let Some(offsets) = call.offsets else {
        return exchange_packed(comm, call, plan, config, |_, _| call.send.count / u64::from(size)).await;
    };
    let (side, votes) =
        (board.show(comm.rank(), offsets), comm.scratch(Buf { count: 6, element: 8, ..Buf::EMPTY }));
    turn.stack.call(*comm, Call::new(Allreduce, votes.slice(0..3), votes.slice(3..6))).await;
    let mean_of = |rank| board.count(side, rank, 0..size) * u64::from(call.send.element) / u64::from(size);
    if (0..size).map(mean_of).sum::<u64>() < u64::from(size) * config.alltoallv_limit {
        exchange_packed(comm, call, plan, config, |from, to| board.count(side, from, to..to + 1)).await;
    } else {
        turn.with(*comm, *call).fall_back(&|| format!("HAN falls back, as {LONG_BLOCKS}")).await;
    }
}

/// Bytes of each message that hold its length.
const HEADER: u64 = 4;
/// Bytes in which a rank tells its neighbours where its buffers lie.
const ADDRESSES: u64 = 40;

/// Meets one node after another, and exchanges the packed blocks in messages of limited size.
async fn exchange_packed(
    comm: &Comm<'_>,
    call: &Call<'_>,
    plan: Plan<'_, '_>,
    config: &Config,
    count: impl Fn(Rank, Rank) -> u64,
) {
    let low = plan.levels(comm, 0).low;
    let (per_node, shared) = (low.comm.size(), low.comm.via(Transport::SharedSegment));
    let (nodes, node) = (comm.size() / per_node, comm.rank() / per_node);
    let ranks_on = |node: u32| node * per_node..(node + 1) * per_node;
    let bytes = |count: u64| comm.scratch(Buf { count, ..Buf::EMPTY });
    let addresses = bytes(ADDRESSES * u64::from(per_node));
    low.call(Call::new(Allgather, addresses.split_evenly(per_node).block(low.comm.rank()), *addresses)).await;
    for other in (0..nodes).map(|round| partner(node, round, nodes)) {
        let (peer, payload) = (other * per_node + low.comm.rank(), config.pack_bytes - HEADER);
        let offsets = Offsets {
            send: Offsets::of(ranks_on(other).map(|to| count(comm.rank(), to))),
            recv: Offsets::of(ranks_on(node).map(|from| count(from, peer))),
        };
        let packed = Buf { count: offsets.recv[per_node as usize], offset: 0, ..call.send };
        let due = call.recv_blocks(comm).span(ranks_on(other)).as_bytes();
        let (outbox, inbox) =
            (bytes(packed.bytes() + HEADER), bytes(due.count.div_ceil(payload) * config.pack_bytes));
        let pack = Call::new(
            Alltoallv,
            call.send_blocks(comm).span(ranks_on(other)),
            Buf { space: outbox.space, ..packed },
        );
        alltoall::linear(
            &shared,
            &Call { offsets: Some(&offsets), ..pack },
            alltoall::Order::Staggered,
            Empties::Skipped,
        )
        .await;

        let room = |index: u64| inbox.segments(config.pack_bytes).get(index);
        let message = |start: u64| outbox.slice(start..(start + payload).min(packed.bytes()) + HEADER);
        let receives = (0..due.count.div_ceil(payload)).map(|index| comm.irecv(peer, room(index)));
        let sends =
            (0..packed.bytes()).step_by(payload as usize).map(|start| comm.isend(peer, message(start)));
        comm.wait_all(receives.chain(sends).collect::<Vec<_>>()).await;
        for index in 0..due.count.div_ceil(payload) {
            let place = due.segments(payload).get(index);
            comm.copy(room(index).slice(0..place.count), place).await;
        }
    }
    low.call(Call::barrier()).await;
}
