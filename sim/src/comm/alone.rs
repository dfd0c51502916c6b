//! One rank's share of a call, with no peers and no time: every request is complete at once.

use std::hash::{Hash, Hasher};

use collsim_models::{Rank, Transport};
use rustc_hash::FxHasher;

use super::{
    Buf, Call, Collectives, Detail, Envelope, Executor, Group, Loop, Processor, Record, Request, Runtime,
    Sampling, SendMode, Strand, Unmatched, Work,
};

pub struct Solo {
    pub record: Record,
    /// Of the peers and sizes of its messages, and of the strands that post them.
    pub digest: u64,
    /// Its sends, those that are no MPI messages included.
    pub sends: u64,
    pub receives: u64,
    /// The most requests that were open at once.
    pub most_open: u64,
    /// The most strands that it had at once.
    pub most_strands: u64,
    pub loops: Vec<Loop>,
}

/// Runs `call` on `rank` of `ranks`, and on no other.
pub fn alone(library: &dyn Collectives, call: Call, rank: Rank, ranks: u32, sampling: Sampling) -> Solo {
    alone_in(library, call, rank, &Group::world(ranks), sampling)
}

/// The same on a communicator whose members ascend.
pub fn alone_in(
    library: &dyn Collectives,
    call: Call,
    rank: Rank,
    group: &Group,
    sampling: Sampling,
) -> Solo {
    let ranks = group.world_rank(group.size() - 1) + 1;
    let runtime = Runtime::new(Counter::default(), ranks, Detail::Summary).sampling(sampling);
    runtime.start_only(group.world_rank(rank), |comm| library.call(comm.within(group, rank), call));
    let Counter { sends, receives, most_open, most_strands, ref traffic, .. } =
        *runtime.executor::<Counter>();
    Solo {
        record: runtime.take_record(),
        digest: traffic.finish(),
        sends,
        receives,
        most_open,
        most_strands,
        loops: runtime.loops.loops(),
    }
}

#[derive(Default)]
struct Counter {
    sends: u64,
    receives: u64,
    open: u64,
    most_open: u64,
    strands: u64,
    most_strands: u64,
    traffic: FxHasher,
}

impl Counter {
    fn post(&mut self, strand: Strand, envelope: Envelope, data: Buf) -> Request {
        (strand.0, envelope.source, envelope.destination, data.bytes()).hash(&mut self.traffic);
        self.open += 1;
        self.most_open = self.most_open.max(self.open);
        Request(0)
    }
}

impl Executor for Counter {
    fn follows_data(&self) -> bool {
        false
    }

    fn send(&mut self, strand: Strand, envelope: Envelope, data: Buf, _: SendMode, _: Transport) -> Request {
        self.sends += 1;
        self.post(strand, envelope, data)
    }

    fn receive(&mut self, strand: Strand, envelope: Envelope, room: Buf) -> Request {
        self.receives += 1;
        self.post(strand, envelope, room)
    }

    fn work(&mut self, _: Strand, _: Rank, _: Work, _: Transport) -> Option<Request> {
        None
    }

    fn wait_all(&mut self, _: Strand, requests: &[Request]) -> bool {
        self.open -= requests.len() as u64;
        true
    }

    fn wait_any(&mut self, _: Strand, _: &[Request]) -> Option<usize> {
        self.open -= 1;
        Some(0)
    }

    fn fork(&mut self, _: Strand, _: Strand, _: Processor) {
        self.strands += 1;
        self.most_strands = self.most_strands.max(self.strands);
    }

    fn join(&mut self, _: Strand, _: Strand) {
        self.strands -= 1;
    }

    fn next_ready(&mut self) -> Option<Strand> {
        None
    }

    fn unmatched(&self) -> Vec<Unmatched> {
        Vec::new()
    }
}
