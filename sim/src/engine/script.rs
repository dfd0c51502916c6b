//! All that one rank does in a run, written down so that it can be compared.

use collsim_models::{Rank, Time, Transport};

use super::{Program, SHORTEST_LOOP};
use crate::comm::{
    Buf, Detail, Envelope, Executor, Processor, Record, Request, Runtime, Sampling, SendMode, Strand,
    Unmatched, Work,
};

/// A longer script is cut off, and is like no other.
const MAX_STEPS: usize = 1 << 20;

/// Ranks whose scripts stand for all. `root` may do what no other does.
pub fn witnesses(root: Rank, ranks: u32) -> [Rank; 4] {
    [root, ranks - 1, ranks / 3, ranks / 2 + 1].map(|rank| rank % ranks)
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Action {
    Send {
        to: Rank,
        mode: SendMode,
        via: Transport,
    },
    Receive {
        from: Rank,
    },
    Copy(Transport),
    Reduce(Transport),
    Compute(Time),
    Allocate,
    /// `age` sums how many steps ago each request was posted.
    Wait {
        for_all: bool,
        age: u64,
    },
    /// A loop of which the script has only a sample.
    Loop {
        length: u64,
    },
    Fork(Processor),
    Join,
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub action: Action,
    pub tag: u32,
    pub bytes: u64,
}

/// Every request is complete at once, so the strands of a fork follow each other, each up to its `Join`.
#[derive(Default)]
pub struct Script {
    pub steps: Vec<Step>,
    pub record: Record,
}

impl Script {
    pub fn of(program: &dyn Program, rank: Rank, ranks: u32) -> Script {
        let sampling = Sampling::least(Sampling::fewest(1) + 1);
        let runtime = Runtime::new(Script::default(), ranks, Detail::Summary).sampling(sampling);
        runtime.start_only(rank, |comm| program.run(comm));
        let steps = std::mem::take(&mut runtime.executor::<Script>().steps);
        Script { steps, record: runtime.take_record() }
    }

    /// Roughly the sends and receives of a simulation, which takes more steps of a loop than a script has.
    pub fn posts(&self) -> u64 {
        let is_post = |step: &&Step| matches!(step.action, Action::Send { .. } | Action::Receive { .. });
        let length = |step: &Step| if let Action::Loop { length } = step.action { length } else { 0 };
        let (kept, longest) = (Sampling::fewest(0), self.steps.iter().map(length).max().unwrap_or(0));
        self.steps.iter().filter(is_post).count() as u64 * longest.clamp(kept, SHORTEST_LOOP) / kept
    }

    pub fn is_whole(&self) -> bool {
        self.steps.len() < MAX_STEPS
    }

    fn note(&mut self, action: Action, tag: u32, bytes: u64) -> Request {
        self.steps.extend(self.is_whole().then_some(Step { action, tag, bytes }));
        Request(self.steps.len() as u32)
    }

    fn wait(&mut self, for_all: bool, requests: &[Request]) {
        let age = requests.iter().map(|request| self.steps.len() as u64 - u64::from(request.0)).sum();
        _ = self.note(Action::Wait { for_all, age }, 0, 0);
    }
}

impl Executor for Script {
    fn follows_data(&self) -> bool {
        false
    }

    fn send(&mut self, _: Strand, envelope: Envelope, data: Buf, mode: SendMode, via: Transport) -> Request {
        self.note(Action::Send { to: envelope.destination, mode, via }, envelope.tag, data.bytes())
    }

    fn receive(&mut self, _: Strand, envelope: Envelope, _room: Buf) -> Request {
        self.note(Action::Receive { from: envelope.source }, envelope.tag, 0)
    }

    fn work(&mut self, _: Strand, _: Rank, work: Work, via: Transport) -> Option<Request> {
        let timed = |data: Buf| if via == Transport::Fused { 0 } else { data.bytes() };
        _ = match work {
            Work::Copy { to, .. } => self.note(Action::Copy(via), 0, timed(to)),
            Work::Reduce { result, .. } => self.note(Action::Reduce(via), 0, timed(result)),
            Work::Compute(duration) => self.note(Action::Compute(duration), 0, 0),
        };
        None
    }

    fn wait_all(&mut self, _: Strand, requests: &[Request]) -> bool {
        self.wait(true, requests);
        true
    }

    fn wait_any(&mut self, _: Strand, requests: &[Request]) -> Option<usize> {
        self.wait(false, requests);
        Some(0)
    }

    fn fork(&mut self, _: Strand, _: Strand, processor: Processor) {
        _ = self.note(Action::Fork(processor), 0, 0);
    }

    fn join(&mut self, _: Strand, _: Strand) {
        _ = self.note(Action::Join, 0, 0);
    }

    fn allocate(&mut self, _: Rank, scratch: Buf) {
        _ = self.note(Action::Allocate, 0, scratch.bytes());
    }

    fn sample_loop(&mut self, length: u64) {
        _ = self.note(Action::Loop { length }, 0, 0);
    }

    fn next_ready(&mut self) -> Option<Strand> {
        None
    }

    fn unmatched(&self) -> Vec<Unmatched> {
        Vec::new()
    }
}
