//! The executor that passes every operation on to the engine, and notes the times that come back.

use std::mem::take;

use collsim_models::costs::{LocalWork, Transfer};
use collsim_models::{Rank, Time, Transport};
use rustc_hash::FxHashMap;

use super::routes::{Load, Routes};
use super::{Activity, NONE, Scope, Side, Step, Transit};
use crate::comm::{
    Buf, Envelope, Executor, Fold, Processor, Request, SendMode, Space, Strand, Unmatched, Work,
};
use crate::engine::state::Engine;

#[derive(Clone)]
struct StrandLog {
    rank: Rank,
    track: u32,
    /// The strand whose `last_work` is that of this one's processor.
    processor: u32,
    last_step: u32,
    last_work: u32,
    /// Of the wait for all requests that it is suspended in.
    awaited: Vec<Request>,
}

/// A message of the engine that is held, so that its times can be read after its waits.
#[derive(Clone, Copy)]
struct Held {
    transit: u32,
    open_sides: u8,
    /// Of local work: whether it reduces.
    work: Option<bool>,
}

pub(super) struct Tracer {
    engine: Engine,
    scope: Scope,
    fold: Fold,
    given_up: bool,
    strands: Vec<StrandLog>,
    /// By rank, from when each of its further tracks is free.
    tracks: FxHashMap<Rank, Vec<Time>>,
    held: FxHashMap<u32, Held>,
    last_on_connection: FxHashMap<Envelope, u32>,
    steps: Vec<Step>,
    transits: Vec<Transit>,
    routes: Routes,
}

impl AsRef<Engine> for Tracer {
    fn as_ref(&self) -> &Engine {
        &self.engine
    }
}

impl Tracer {
    pub fn new(engine: Engine, scope: Scope, fold: Fold) -> Tracer {
        let main_strand = |rank| StrandLog {
            rank,
            track: 0,
            processor: rank,
            last_step: NONE,
            last_work: NONE,
            awaited: Vec::new(),
        };
        Tracer {
            strands: (0..engine.costs.cluster().ranks()).map(main_strand).collect(),
            engine,
            scope,
            given_up: false,
            tracks: FxHashMap::default(),
            held: FxHashMap::default(),
            last_on_connection: FxHashMap::default(),
            steps: Vec::new(),
            transits: Vec::new(),
            routes: Routes::new(fold),
            fold,
        }
    }

    pub fn has_given_up(&self) -> bool {
        self.given_up
    }

    pub fn last_step(&self, rank: Rank) -> u32 {
        self.latest(Strand(rank))
    }

    pub fn take(&mut self) -> (Vec<Step>, Vec<Transit>, FxHashMap<u32, f64>) {
        let busy_links = self.routes.take_busy_links(&self.engine.costs);
        match self.given_up {
            true => (Vec::new(), Vec::new(), busy_links),
            false => (take(&mut self.steps), take(&mut self.transits), busy_links),
        }
    }

    fn follows(&self, rank: Rank) -> bool {
        !self.given_up && self.scope.rank.is_none_or(|only| only == self.fold.symmetry.representative(rank))
    }

    fn end_of(&self, step: u32) -> Option<Time> {
        self.steps.get(step as usize).map(|step| step.end)
    }

    fn later(&self, a: u32, b: u32) -> u32 {
        if self.end_of(b) > self.end_of(a) { b } else { a }
    }

    /// The step that the strand's next one has to come after.
    fn latest(&self, strand: Strand) -> u32 {
        let log = &self.strands[strand.0 as usize];
        self.later(log.last_step, self.strands[log.processor as usize].last_work)
    }

    fn note(&mut self, strand: Strand, activity: Activity, start: Time, end: Time) {
        let StrandLog { rank, track, processor, .. } = self.strands[strand.0 as usize];
        // An instant send is still where its message starts from.
        if !self.follows(rank) || (end <= start && !matches!(activity, Activity::Send(_))) {
            return;
        }
        let (number, after) = (self.steps.len() as u32, self.latest(strand));
        self.steps.push(Step { rank, track, start, end, activity, after, on_core: processor == rank });
        self.given_up = self.steps.len() > self.scope.most_steps;
        self.strands[strand.0 as usize].last_step = number;
        if !matches!(activity, Activity::AwaitSend(_) | Activity::AwaitReceive(_) | Activity::Store { .. }) {
            self.strands[processor as usize].last_work = number;
        }
    }

    /// The position of the request's transit, which is new unless the other side was posted before.
    fn hold(&mut self, request: Request, ranks: [Rank; 2], work: Option<bool>) -> u32 {
        let [from, to] = ranks.map(|rank| self.fold.symmetry.representative(rank));
        let number = Side::of(request).0;
        let held = self.held.entry(number).or_insert_with(|| {
            self.engine.messages[number].open_sides += 1;
            self.transits.push(Transit::new(from, to));
            Held {
                transit: self.transits.len() as u32 - 1,
                open_sides: if work.is_some() { 1 } else { 2 },
                work,
            }
        });
        held.transit
    }

    fn post(&mut self, strand: Strand, transit: u32, side: Side) {
        let (now, after) = (self.engine.now(strand), self.latest(strand));
        let transit = &mut self.transits[transit as usize];
        (transit.posted[side as usize], transit.posted_after[side as usize]) = (now, after);
    }

    fn resume(&mut self, strand: Strand) -> Strand {
        let mut awaited = take(&mut self.strands[strand.0 as usize].awaited);
        self.end_wait(strand, &awaited);
        awaited.clear();
        self.strands[strand.0 as usize].awaited = awaited;
        strand
    }

    /// Goes through the requests of a wait that is over as the engine has: in the order of their ends.
    fn end_wait(&mut self, strand: Strand, requests: &[Request]) {
        let mut ended = Vec::new();
        for (number, side) in requests.iter().copied().map(Side::of) {
            let Some(held) = self.held.get_mut(&number) else { continue };
            let message = &self.engine.messages[number];
            ended.push((message.done[side as usize], side, *held, message.receive_overhead));
            held.open_sides -= 1;
            if held.open_sides == 0 {
                self.held.remove(&number);
                self.engine.close(number);
            }
        }
        ended.sort_by_key(|&(done, ..)| done);
        let (over, processor) = (self.engine.now(strand), self.strands[strand.0 as usize].processor);
        for (done, side, Held { transit, work, .. }, overhead) in ended {
            let record = &mut self.transits[transit as usize];
            record.done[side as usize] = done;
            let posted = record.posted[side as usize];
            let free = self.end_of(self.latest(strand)).unwrap_or(posted);
            let waiting = match (work, side) {
                (Some(reduces), _) => Activity::Store { reduces, transit },
                (None, Side::Send) => Activity::AwaitSend(transit),
                (None, Side::Receive) => Activity::AwaitReceive(transit),
            };
            self.note(strand, waiting, free, done);
            if side == Side::Receive && overhead > Time::ZERO {
                let end = self.engine.finish(processor, free.max(done), overhead).min(over);
                self.note(strand, Activity::Receive(transit), free.max(done), end);
            }
        }
    }
}

impl Executor for Tracer {
    fn follows_data(&self) -> bool {
        false
    }

    fn send(
        &mut self,
        strand: Strand,
        envelope: Envelope,
        data: Buf,
        mode: SendMode,
        via: Transport,
    ) -> Request {
        let (start, ranks @ [from, to]) = (self.engine.now(strand), [envelope.source, envelope.destination]);
        let request = self.engine.send(strand, envelope, data, mode, via);
        let (costs, bytes) = (&self.engine.costs, data.bytes());
        let transfer = Transfer { from, to, bytes, synchronous: mode == SendMode::Synchronous, via };
        let route = self.routes.carry(costs, costs.key(&transfer), Load::Message(transfer), bytes);
        if self.follows(from) || self.follows(to) {
            let number = self.hold(request, ranks, None);
            let ahead = self.last_on_connection.insert(envelope, number).unwrap_or(NONE);
            let transit = &mut self.transits[number as usize];
            (transit.bytes, transit.route, transit.ahead) = (bytes, route, ahead);
            self.note(strand, Activity::Send(number), start, self.engine.now(strand));
            self.post(strand, number, Side::Send);
        }
        request
    }

    fn receive(&mut self, strand: Strand, envelope: Envelope, room: Buf) -> Request {
        let request = self.engine.receive(strand, envelope, room);
        if self.follows(envelope.source) || self.follows(envelope.destination) {
            let transit = self.hold(request, [envelope.source, envelope.destination], None);
            self.post(strand, transit, Side::Receive);
        }
        request
    }

    fn work(&mut self, strand: Strand, rank: Rank, work: Work, via: Transport) -> Option<Request> {
        let start = self.engine.now(strand);
        let request = self.engine.work(strand, rank, work, via);
        let end = self.engine.now(strand);
        let (kind, bytes) = match work {
            Work::Copy { to, .. } => (LocalWork::Copy, to.bytes()),
            Work::Reduce { result, .. } => (LocalWork::Reduce, result.bytes()),
            Work::Compute(_) => {
                self.note(strand, Activity::Compute, start, end);
                return request;
            }
        };
        let ((cost, key), reduces) = (self.engine.costs.work(rank, kind, via), kind == LocalWork::Reduce);
        self.note(
            strand,
            Activity::Work { reduces, fixed_ps: cost.fixed.0.try_into().unwrap_or(u32::MAX) },
            start,
            end,
        );
        let (Some(request), Some(key), costs) = (request, key, &self.engine.costs) else { return request };
        let route = self.routes.carry(costs, key, Load::Work(rank, kind, via), bytes);
        if self.follows(rank) {
            let number = self.hold(request, [rank; 2], Some(reduces));
            let transit = &mut self.transits[number as usize];
            let moves_from = end - cost.of(bytes) + cost.fixed;
            (transit.bytes, transit.route, transit.posted) = (bytes, route, [moves_from; 2]);
        }
        Some(request)
    }

    fn allocate(&mut self, rank: Rank, scratch: Buf) {
        self.engine.allocate(rank, scratch);
    }

    fn release(&mut self, rank: Rank, scratch: Space) {
        self.engine.release(rank, scratch);
    }

    fn wait_all(&mut self, strand: Strand, requests: &[Request]) -> bool {
        let over = self.engine.wait_all(strand, requests);
        match over {
            true => self.end_wait(strand, requests),
            // The number of a message that is not held may be another's by the time that the wait is over.
            false => {
                let held = requests.iter().filter(|&&request| self.held.contains_key(&Side::of(request).0));
                self.strands[strand.0 as usize].awaited.extend(held);
            }
        }
        over
    }

    fn wait_any(&mut self, strand: Strand, requests: &[Request]) -> Option<usize> {
        let position = self.engine.wait_any(strand, requests)?;
        self.end_wait(strand, &requests[position..=position]);
        Some(position)
    }

    fn fork(&mut self, parent: Strand, child: Strand, processor: Processor) {
        self.engine.fork(parent, child, processor);
        let (StrandLog { rank, processor: shared, .. }, now) =
            (self.strands[parent.0 as usize].clone(), self.engine.now(parent));
        let tracks = self.tracks.entry(rank).or_default();
        let track = tracks.iter().position(|&free| free <= now).unwrap_or(tracks.len());
        tracks.resize(tracks.len().max(track + 1), Time::NEVER);
        tracks[track] = Time::NEVER;
        let log = StrandLog {
            rank,
            track: track as u32 + 1,
            processor: if processor == Processor::Own { child.0 } else { shared },
            last_step: self.latest(parent),
            last_work: NONE,
            awaited: Vec::new(),
        };
        match self.strands.get_mut(child.0 as usize) {
            Some(reused) => *reused = log,
            None => self.strands.push(log),
        }
    }

    fn join(&mut self, parent: Strand, child: Strand) {
        let StrandLog { rank, track, .. } = self.strands[child.0 as usize];
        self.tracks.entry(rank).or_default()[track as usize - 1] = self.engine.now(child);
        self.strands[parent.0 as usize].last_step = self.later(self.latest(parent), self.latest(child));
        self.engine.join(parent, child);
    }

    fn next_ready(&mut self) -> Option<Strand> {
        self.engine.next_ready().map(|strand| self.resume(strand))
    }

    fn ready_now(&mut self) -> Option<Strand> {
        self.engine.ready_now().map(|strand| self.resume(strand))
    }

    fn unmatched(&self) -> Vec<Unmatched> {
        self.engine.unmatched()
    }

    fn now(&self, strand: Strand) -> Time {
        self.engine.now(strand)
    }
}
