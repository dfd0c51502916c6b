//! How big a simulation will be, from running a few ranks alone with every request complete at once.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use collsim_models::{Rank, Transport};
use rustc_hash::FxHasher;

use crate::comm::{
    Buf, Collectives, Detail, Envelope, Executor, Processor, Record, Request, Runtime, Sampling, SendMode,
    Strand, Unmatched, Work, WorldCall,
};

/// Ranks that stand for all. A prime number of them does not fall into step with the ranks of a node.
const SAMPLED_RANKS: u32 = 7;

/// Rough figures for all ranks together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub messages: u64,
    /// The most that are in flight at once.
    pub open: u64,
}

#[derive(Default)]
struct Counter {
    open: u64,
    most_open: u64,
    traffic: FxHasher,
}

impl Counter {
    fn post(&mut self, envelope: Envelope, data: Buf) -> Request {
        (envelope.source, envelope.destination, data.bytes()).hash(&mut self.traffic);
        self.open += 1;
        self.most_open = self.most_open.max(self.open);
        Request(0)
    }
}

impl Executor for Counter {
    fn send(&mut self, _: Strand, envelope: Envelope, data: Buf, _: SendMode, _: Transport) -> Request {
        self.post(envelope, data)
    }

    fn receive(&mut self, _: Strand, envelope: Envelope, room: Buf) -> Request {
        self.post(envelope, room)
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

    fn fork(&mut self, _: Strand, _: Strand, _: Processor) {}

    fn join(&mut self, _: Strand, _: Strand) {}

    fn next_ready(&mut self) -> Option<Strand> {
        None
    }

    fn unmatched(&self) -> Vec<Unmatched> {
        Vec::new()
    }
}

/// A root, which may do far more than the others, counts once; the other sampled ranks stand for the rest.
pub fn estimate(library: &dyn Collectives, call: &WorldCall) -> Load {
    let (ranks, root) = (u64::from(call.ranks()), call.spec().root);
    let alone = |rank: Rank, kept: &[(u64, u64)]| {
        let counter = Rc::new(RefCell::new(Counter::default()));
        let sampling = Sampling { shortest: 1000, kept: kept.iter().copied().collect() };
        let runtime = Runtime::new(counter.clone(), call.ranks(), Detail::Summary).sampling(sampling);
        let (messages, loops) = runtime.run_alone(rank, |comm| library.call(comm, call.arguments(rank)));
        (messages, counter.borrow().most_open, loops)
    };
    let load_of = |rank: Rank| {
        let (messages, open, loops) = alone(rank, &[]);
        // Two more steps in one loop tell what each of its steps adds.
        let left_out = loops.iter().map(|seen| {
            let fewest = Sampling::fewest(seen.length);
            (alone(rank, &[(seen.length, fewest + 2)]).0 - messages)
                .saturating_mul((seen.length - fewest) / 2)
        });
        (left_out.fold(messages, u64::saturating_add), open)
    };
    let sampled = (1..=SAMPLED_RANKS).map(|k| {
        (u64::from(root) + u64::from(k) * ranks / u64::from(SAMPLED_RANKS + 1) + u64::from(k)) % ranks
    });
    let (mut messages, mut open) = load_of(root);
    for (sent, posted) in sampled.map(|rank| load_of(rank as Rank)) {
        messages = messages.saturating_add(sent.saturating_mul(ranks - 1) / u64::from(SAMPLED_RANKS));
        open += posted * (ranks - 1) / u64::from(SAMPLED_RANKS);
    }
    // A message is posted twice.
    Load { messages, open: open / 2 }
}

/// What rank 0 decides in a call, and a digest of its messages that tells two calls apart.
pub fn preview(library: &dyn Collectives, call: &WorldCall) -> (Record, u64) {
    let counter = Rc::new(RefCell::new(Counter::default()));
    let sampling = Sampling { shortest: 32, kept: Default::default() };
    let runtime = Runtime::new(counter.clone(), call.ranks(), Detail::Summary).sampling(sampling);
    runtime.run_alone(0, |comm| library.call(comm, call.arguments(0)));
    (runtime.take_record(), counter.borrow().traffic.finish())
}
