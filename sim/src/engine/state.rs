//! The state of the engine: its processors and its event loop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use collsim_models::conditions::Processors;
use collsim_models::costs::Costs;
use collsim_models::{Rank, Time};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::Options;
use super::connections::Connections;
use super::flows::Flows;
use super::folding::Orbits;
use super::fresh_pages::Faults;
use super::messages::Message;
use super::pool::{NONE, Pool};
use super::queue::EventQueue;
use super::recent_routes::RecentRoutes;
use super::tcp::{Buckets, Streams};
use crate::comm::{Fold, Strand, prefetch};

#[derive(Clone, Copy, Debug)]
pub enum Event {
    Wake(u32),
    /// A message's data can move.
    Start(u32),
    /// A flow on a route may have ended.
    Alarm(u32),
}

/// `StrandState::awaited` while any one request will do.
pub(super) const ANY: u32 = u32::MAX;

#[derive(Clone, Copy)]
#[repr(align(32))]
pub(super) struct StrandState {
    /// The strand whose `busy_until` is this one's processor.
    pub processor: u32,
    /// A strand posts without being suspended, so this can be ahead of the event queue's time.
    pub busy_until: Time,
    /// Requests that it waits for and whose completion time is still unknown.
    pub awaited: u32,
    /// When it can go on, as far as is known. `NEVER` while it is not waiting.
    pub wake: Time,
    /// The first of the receives that it has yet to pay for.
    pub arrivals: u32,
    /// What keeps it from running ahead: its open receives, for which its processor may have to copy, and one
    /// more if it or a strand above it shares a processor.
    pub ties: u32,
}

pub struct Engine {
    pub(super) costs: Costs,
    pub(super) events: EventQueue<Event>,
    pub(super) flows: Flows,
    pub(super) recent: RecentRoutes,
    pub(super) messages: Pool<Message>,
    pub(super) connections: Connections,
    pub(super) faults: Faults,
    pub(super) streams: Streams,
    pub(super) buckets: Option<Buckets>,
    /// When each NIC can send its next message.
    pub(super) gates: Vec<Time>,
    /// Senders and numbers of the messages that ask for their turn at the present time.
    pub(super) applicants: Vec<(Rank, u32)>,
    pub(super) jitter: Option<(Time, SmallRng)>,
    /// Unless all processors are healthy and free of noise.
    pub(super) disturbed: Option<Box<Processors>>,
    /// Messages in the lines of all connections.
    pub(super) lined_up: u32,
    pub(super) orbits: Option<Box<Orbits>>,
    /// No event is handled after this time.
    pub(super) horizon: Time,
    pub(super) interrupt: Arc<AtomicBool>,
    pub(super) ranks: u32,
    pub(super) strands: Vec<StrandState>,
    /// Strands that can go on ahead of the queue.
    pub(super) ahead: Vec<u32>,
    /// Arrival and overhead of the receives of one wait.
    pub(super) arrivals: Vec<(Time, Time)>,
}

impl Engine {
    pub fn new(costs: Costs, options: &Options, start: impl Fn(Rank) -> Time) -> Engine {
        let (ranks, jitter) = (costs.cluster().ranks(), costs.cluster().machine().noise.latency_jitter);
        let (routes, messages) = (4 * costs.cluster().placement().nodes() as usize, 2 * ranks as usize);
        let main_strand = |rank| StrandState {
            processor: rank,
            busy_until: start(rank),
            awaited: 0,
            wake: Time::NEVER,
            arrivals: NONE,
            ties: 0,
        };
        Engine {
            events: EventQueue::new(),
            flows: Flows::new(costs.links(), [routes, messages], options.batches_rates),
            recent: RecentRoutes::new(&costs),
            messages: Pool::with_capacity(messages),
            connections: Connections::new(ranks),
            faults: Faults::new(costs.cluster()),
            streams: Streams::new(costs.cluster()),
            buckets: Buckets::new(costs.cluster()),
            gates: vec![Time::ZERO; costs.gates() as usize],
            jitter: (jitter > Time::ZERO).then(|| (jitter, SmallRng::seed_from_u64(options.seed))),
            disturbed: Processors::disturbed(costs.cluster()),
            strands: (0..ranks).map(main_strand).collect(),
            applicants: Vec::new(),
            ahead: Vec::new(),
            arrivals: Vec::new(),
            lined_up: 0,
            orbits: (options.fold != Fold::default()).then(|| Box::new(Orbits::new(options.fold))),
            horizon: options.deadline.min(Time::NEVER - Time(1)),
            ranks,
            interrupt: options.interrupt.clone(),
            costs,
        }
    }

    /// Whether the run stopped because it passed the last time that can be represented.
    pub fn ran_out_of_time(&self) -> bool {
        self.flows.any_draining() || self.events.now() == Time::NEVER
    }

    #[inline]
    pub(super) fn processor(&self, strand: Strand) -> u32 {
        if strand.0 < self.ranks { strand.0 } else { self.strands[strand.0 as usize].processor }
    }

    /// Takes the processor for `duration` as soon as it is free, and returns when that ends.
    #[inline]
    pub(super) fn occupy(&mut self, processor: u32, duration: Time) -> Time {
        let end = self.finish(processor, self.free_at(processor), duration);
        self.strands[processor as usize].busy_until = end;
        end
    }

    /// When work of `duration` ends that can begin at `start`.
    #[inline(always)]
    pub(super) fn finish(&mut self, processor: u32, start: Time, duration: Time) -> Time {
        match &mut self.disturbed {
            None => start + duration,
            Some(disturbed) => disturbed.finish(processor, start, duration),
        }
    }

    #[inline(always)]
    pub(super) fn free_at(&self, processor: u32) -> Time {
        self.events.now().max(self.strands[processor as usize].busy_until)
    }

    /// Handles events until a strand can go on.
    #[inline(never)]
    pub(super) fn run_network(&mut self, mut event: Option<Event>) -> Option<u32> {
        loop {
            let now = self.events.now();
            match event {
                Some(Event::Wake(strand)) if self.is_due(strand) => return Some(strand),
                Some(Event::Wake(_)) => {}
                Some(Event::Start(message)) => {
                    if let Some(Event::Start(soon)) = self.events.peek_due(4) {
                        prefetch::<2, _>(&self.messages[soon]);
                    }
                    self.start(message);
                }
                Some(Event::Alarm(route)) => {
                    if self.flows.ring(route, now) {
                        self.end_flows(route);
                    }
                }
                None if !self.applicants.is_empty() => self.admit_applicants(),
                None => {
                    self.flows.rebalance(now, |time, route| self.events.push(time, Event::Alarm(route)));
                    event = self.events.pop_due().or_else(|| self.events.advance());
                    let must_stop =
                        self.events.now() > self.horizon || self.interrupt.load(Ordering::Relaxed);
                    if event.is_none() || must_stop {
                        return None;
                    }
                    continue;
                }
            }
            if let Some(strand) = self.ahead.pop() {
                return Some(strand);
            }
            event = self.events.pop_due();
        }
    }

    /// A wait for any request can leave events behind that an earlier one overtook.
    #[inline(always)]
    pub(super) fn is_due(&self, strand: u32) -> bool {
        let StrandState { wake, awaited, .. } = self.strands[strand as usize];
        wake == self.events.now() && (awaited == 0 || awaited == ANY)
    }

    #[inline(always)]
    pub(super) fn resume(&mut self, strand: u32) -> Strand {
        self.go_on(Strand(strand), self.strands[strand as usize].wake);
        Strand(strand)
    }
}
