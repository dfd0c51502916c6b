//! What TCP adds to the life of a message between nodes.
//!
//! All that one rank sends to another goes through one ordered stream, the replies of handshakes included.
//! When two ranks exchange large messages, the later one finds the other's request as it posts its receive, and
//! replies before it sends its own. The earlier one then starts its data, and its reply waits behind that:
//!
//! ```text
//! early rank   request ->             data ================>  reply ->
//! late rank              reply, request ->                             data ================>
//! ```
//!
//! The directions overlap only if the requests cross: if the later rank sends first, or has not yet looked at
//! the network. Ranks that have waited for a message are never as closely in step as those of a simulation,
//! so a tie counts as a lead.
//!
//! The streams of a node also share the queue of its NIC. While that is busy, each request and reply waits for it.

use std::ops::Range;

use collsim_models::costs::Delivery;
use collsim_models::{Cluster, Rank, Rate, Time};
use rustc_hash::FxHashMap;

use super::messages::{Message, Side};
use super::pool::NONE;
use super::state::Engine;
use crate::comm::Envelope;

/// A message's place in a stream: that of its data, or of its reply in the opposite one.
#[derive(Clone, Copy)]
struct Place {
    next: u32,
    is_reply: bool,
    /// A reply that is sent earlier goes ahead of this data.
    written: Time,
}

/// The first in line is always data.
#[derive(Clone, Copy)]
struct Line {
    first: u32,
    last: u32,
}

#[derive(Default)]
pub struct Streams {
    /// By sender and receiver. None is empty.
    lines: FxHashMap<(Rank, Rank), Line>,
    /// By message.
    places: Vec<Place>,
    /// By rank. Until then it has seen no request. Empty if replies do not queue.
    has_received: Vec<bool>,
    backlogs: Backlogs,
}

impl Streams {
    pub fn new(cluster: &Cluster) -> Streams {
        let ranks = if cluster.machine().mpi.queues_replies() { cluster.ranks() } else { 0 };
        Streams {
            has_received: vec![false; ranks as usize],
            backlogs: Backlogs::new(cluster),
            ..Streams::default()
        }
    }

    #[inline(always)]
    pub fn note_receive(&mut self, rank: Rank) {
        if let Some(has_received) = self.has_received.get_mut(rank as usize) {
            *has_received = true;
        }
    }

    fn holds_data_at(&self, ends: (Rank, Rank), time: Time) -> bool {
        self.lines.get(&ends).is_some_and(|line| self.places[line.first as usize].written <= time)
    }

    /// Returns true if nothing is ahead.
    fn append(&mut self, ends: (Rank, Rank), number: u32, is_reply: bool, written: Time) -> bool {
        let place = Place { next: NONE, is_reply, written };
        self.places.resize(self.places.len().max(number as usize + 1), place);
        self.places[number as usize] = place;
        let line = self.lines.entry(ends).or_insert(Line { first: number, last: number });
        if line.first != number {
            self.places[std::mem::replace(&mut line.last, number) as usize].next = number;
        }
        line.first == number
    }

    /// Removes the first in line, and returns the next.
    fn advance(&mut self, ends: (Rank, Rank)) -> Option<u32> {
        let line = self.lines.get_mut(&ends)?;
        line.first = self.places[line.first as usize].next;
        if line.first != NONE {
            return Some(line.first);
        }
        self.lines.remove(&ends);
        None
    }
}

impl Engine {
    /// The message is matched at `matched` by the posting of `side`, and could move at `ready`.
    #[inline(never)]
    pub(super) fn join_stream(&mut self, number: u32, side: Side, matched: Time, ready: Time) {
        let (message, cluster) = (&mut self.messages[number], self.costs.cluster());
        message.ready = ready;
        let Envelope { source, destination, .. } = message.envelope;
        if !matches!(self.flows.tariff(message.route).delivery, Delivery::Rendezvous { .. }) {
            self.write_data(number, ready);
        } else if self.streams.holds_data_at((destination, source), matched) {
            self.streams.append((destination, source), number, true, matched);
        } else {
            let is_expected = side == Side::Receive && self.streams.has_received[destination as usize];
            let wait = self.streams.backlogs.delay(cluster, message, side, matched);
            message.ready += wait;
            let written = wait + if is_expected { message.expected } else { ready };
            self.write_data(number, written);
        }
    }

    fn write_data(&mut self, number: u32, written: Time) {
        let Message { envelope: Envelope { source, destination, .. }, bytes, .. } = self.messages[number];
        self.streams.backlogs.add(nic_of(self.costs.cluster(), source), bytes, written);
        if self.streams.append((source, destination), number, false, written) {
            self.take_turn_when_ready(number);
        }
    }

    /// The message has drained, which lets the replies behind it through, and then the next data.
    #[inline(never)]
    pub(super) fn leave_stream(&mut self, number: u32) {
        let Envelope { source, destination, .. } = self.messages[number].envelope;
        let ends = (source, destination);
        let mut next = self.streams.advance(ends);
        while let Some(reply) = next.filter(|&next| self.streams.places[next as usize].is_reply) {
            next = self.streams.advance(ends);
            let (message, now) = (&mut self.messages[reply], self.events.now());
            let latency = self.flows.tariff(message.route).path.latency;
            message.ready = message.ready.max(now + latency + latency);
            let written = message.ready - latency;
            self.write_data(reply, written);
        }
        next.into_iter().for_each(|data| self.take_turn_when_ready(data));
    }
}

fn nic_of(cluster: &Cluster, rank: Rank) -> usize {
    let seat = cluster.seat(rank);
    seat.node as usize * cluster.machine().node.nics.len() + usize::from(seat.nic)
}

/// The queues of the NICs, which all streams share.
#[derive(Default)]
struct Backlogs {
    /// The time in which a full queue drains.
    depth: Time,
    ps_per_byte: f64,
    /// By NIC: since when it has had data to send, and when that will be out at its full rate. Empty with no backlog.
    busy: Vec<Range<Time>>,
}

impl Backlogs {
    fn new(cluster: &Cluster) -> Backlogs {
        let (node, backlog) =
            (&cluster.machine().node, cluster.machine().mpi.tcp.unwrap_or_default().backlog);
        let nics = if backlog.0 > 0 { cluster.placement().nodes() as usize * node.nics.len() } else { 0 };
        let ps_per_byte = node.nic.rate.ps_per_byte();
        Backlogs {
            depth: Time::of_bytes(backlog.0, ps_per_byte),
            ps_per_byte,
            busy: vec![Range::default(); nics],
        }
    }

    fn add(&mut self, nic: usize, bytes: u64, written: Time) {
        let Some(busy) = self.busy.get_mut(nic) else { return };
        if written > busy.end {
            *busy = written..written;
        }
        *busy = busy.start.min(written)..busy.end + Time::of_bytes(bytes, self.ps_per_byte);
    }

    /// How much later the data of a message starts that the posting of `side` has matched.
    fn delay(&self, cluster: &Cluster, message: &Message, side: Side, matched: Time) -> Time {
        // A short synchronous send has its data in the request.
        if message.bytes < cluster.machine().mpi.network.eager_limit.0 {
            return Time::ZERO;
        }
        let Envelope { source, destination, .. } = message.envelope;
        let request =
            if side == Side::Send { self.wait(nic_of(cluster, source), matched) } else { Time::ZERO };
        request + self.wait(nic_of(cluster, destination), matched + request)
    }

    /// For a packet that is sent at `time`.
    fn wait(&self, nic: usize, time: Time) -> Time {
        let busy = self.busy.get(nic).filter(|busy| busy.contains(&time));
        busy.map_or(Time::ZERO, |busy| self.depth.min(busy.end - time))
    }
}

/// The token buckets of links that a shaper limits: what a link has saved while idle passes at once.
pub struct Buckets {
    /// The time in which a link saves a whole burst.
    depth: Time,
    rate: Rate,
    /// By NIC, outwards and inwards: when its bucket will be full again.
    full_at: Vec<[Time; 2]>,
}

impl Buckets {
    pub fn new(cluster: &Cluster) -> Option<Buckets> {
        let (node, burst) = (&cluster.machine().node, cluster.machine().mpi.burst()?);
        let nics = cluster.placement().nodes() as usize * node.nics.len();
        let depth = Time::of_bytes(burst.0, node.nic.rate.ps_per_byte());
        Some(Buckets { depth, rate: node.nic.rate, full_at: vec![[Time::ZERO; 2]; nics] })
    }

    /// Takes the tokens for a message from both ends, and returns the bytes that they had saved for.
    pub fn take(&mut self, cluster: &Cluster, envelope: Envelope, bytes: u64, now: Time) -> u64 {
        let (ps_per_byte, mut saved) = (self.rate.ps_per_byte(), self.depth);
        for (direction, rank) in [envelope.source, envelope.destination].into_iter().enumerate() {
            let full_at = &mut self.full_at[nic_of(cluster, rank)][direction];
            let owed = now.max(*full_at) - now;
            saved = saved.min(self.depth - owed.min(self.depth));
            *full_at = now + owed + Time::of_bytes(bytes, ps_per_byte);
        }
        bytes.min((saved.0 as f64 / ps_per_byte).round() as u64)
    }
}
