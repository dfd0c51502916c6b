//! The engine as an executor: processors, waiting strands and the event loop.
//!
//! All that a strand posts carries the time of its own processor. So once the end of its wait is known, and
//! nothing else can take that processor meanwhile, it goes on at once, ahead of the event queue. Ranks that
//! talk without flows thus get through their steps together, while their state is in the cache.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use collsim_models::conditions::Processors;
use collsim_models::costs::{Costs, LocalWork, Transfer};
use collsim_models::{Rank, Time, Transport};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::Options;
use super::connections::Connections;
use super::flows::Flows;
use super::folding::Orbits;
use super::fresh_pages::Faults;
use super::messages::{Message, Side};
use super::pool::{NONE, Pool};
use super::queue::EventQueue;
use super::recent_routes::RecentRoutes;
use super::tcp::{Buckets, Streams};
use crate::comm::{
    Buf, Envelope, Executor, Fold, Processor, Request, SendMode, Space, Strand, Unmatched, Work, prefetch,
};

#[derive(Clone, Copy, Debug)]
pub enum Event {
    Wake(u32),
    /// A message's data can move.
    Start(u32),
    /// A flow on a route may have ended.
    Alarm(u32),
}

/// `StrandState::awaited` while any one request will do.
const ANY: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct StrandState {
    /// The strand whose `busy_until` is this one's processor.
    processor: u32,
    /// A strand posts without being suspended, so this can be ahead of the event queue's time.
    busy_until: Time,
    /// Requests that it waits for and whose completion time is still unknown.
    awaited: u32,
    /// When it can go on, as far as is known. `NEVER` while it is not waiting.
    wake: Time,
    /// The first of the receives that it has yet to pay for.
    arrivals: u32,
    /// What keeps it from running ahead: its open receives, for which its processor may have to copy, and one
    /// more if it or a strand above it shares a processor.
    ties: u32,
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
    disturbed: Option<Box<Processors>>,
    /// Messages in the lines of all connections.
    pub(super) lined_up: u32,
    pub(super) orbits: Option<Box<Orbits>>,
    /// No event is handled after this time.
    pub(super) horizon: Time,
    interrupt: Arc<AtomicBool>,
    ranks: u32,
    strands: Vec<StrandState>,
    /// Strands that can go on ahead of the queue.
    ahead: Vec<u32>,
    /// Arrival and overhead of the receives of one wait.
    arrivals: Vec<(Time, Time)>,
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
    fn processor(&self, strand: Strand) -> u32 {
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

    /// Fixes when one side of a message completes, which may lie ahead.
    #[inline(always)]
    pub(super) fn complete(&mut self, number: u32, side: Side, time: Time) {
        let message = &mut self.messages[number];
        message.done[side as usize] = time;
        let waiter = message.waiter[side as usize];
        let Some(strand) = self.strands.get_mut(waiter as usize) else { return };
        if strand.awaited == ANY {
            if time < strand.wake {
                strand.wake = time;
                self.events.push(time, Event::Wake(waiter));
            }
            return;
        }
        strand.wake = strand.wake.max(time);
        strand.awaited -= 1;
        let (is_over, wake) = (strand.awaited == 0, strand.wake);
        self.collect(waiter, number, side);
        if is_over && wake > self.events.now() && self.may_run_ahead(waiter, wake) {
            self.ahead.push(waiter);
        } else if is_over {
            self.events.push(wake, Event::Wake(waiter));
        }
    }

    #[inline(always)]
    fn may_run_ahead(&self, strand: u32, until: Time) -> bool {
        self.strands[strand as usize].ties == 0 && until <= self.horizon
    }

    /// Notes a receive of this processor, and returns when it is posted.
    #[inline(always)]
    pub(super) fn open_receive(&mut self, processor: u32) -> Time {
        self.strands[processor as usize].ties += 1;
        self.free_at(processor)
    }

    /// Ends a wait that was over at `wake`.
    #[inline(always)]
    fn go_on(&mut self, strand: Strand, wake: Time) {
        self.pay_for_arrivals(strand);
        let state = &mut self.strands[strand.0 as usize];
        (state.busy_until, state.wake) = (state.busy_until.max(wake), Time::NEVER);
    }

    /// Ends a complete request of a waiting strand now, while the message is in the cache. A receive that
    /// costs processor time is kept until the strand goes on.
    #[inline(always)]
    fn collect(&mut self, strand: u32, number: u32, side: Side) {
        let message = &mut self.messages[number];
        if side == Side::Receive {
            self.strands[message.receiver as usize].ties -= 1;
            self.streams.note_receive(message.envelope.destination);
        }
        if side == Side::Receive && message.receive_overhead > Time::ZERO {
            message.next = std::mem::replace(&mut self.strands[strand as usize].arrivals, number);
        } else {
            self.close(number);
        }
    }

    #[inline(always)]
    pub(super) fn close(&mut self, number: u32) {
        let message = &mut self.messages[number];
        message.open_sides -= 1;
        if message.open_sides == 0 {
            self.messages.release(number);
        }
    }

    /// Each receive costs processor time from its arrival on, so the early ones of a long wait are handled
    /// while the late ones are still under way.
    #[inline(always)]
    fn pay_for_arrivals(&mut self, strand: Strand) {
        let mut number = self.strands[strand.0 as usize].arrivals;
        if number == NONE {
            return;
        }
        self.strands[strand.0 as usize].arrivals = NONE;
        while number != NONE {
            let Message { done: [_, arrival], receive_overhead, next, .. } = self.messages[number];
            self.arrivals.push((arrival, receive_overhead));
            self.close(std::mem::replace(&mut number, next));
        }
        self.arrivals.sort_unstable();
        let processor = self.processor(strand);
        let mut busy_until = self.strands[processor as usize].busy_until;
        for position in 0..self.arrivals.len() {
            let (arrival, overhead) = self.arrivals[position];
            busy_until = self.finish(processor, arrival.max(busy_until), overhead);
        }
        self.arrivals.clear();
        self.strands[processor as usize].busy_until = busy_until;
    }

    /// Ends the wait, or suspends the strand until it is over.
    #[inline(always)]
    fn wait(&mut self, strand: Strand, requests: &[Request]) -> bool {
        // A sender that ran ahead of its receivers would fill the memory with its messages.
        let (mut awaited, mut wake, mut outruns) = (0, Time::ZERO, false);
        for &request in requests {
            let (number, side) = Side::of(request);
            let message = &mut self.messages[number];
            match message.done[side as usize] {
                Time::NEVER => {
                    message.waiter[side as usize] = strand.0;
                    awaited += 1;
                }
                done => {
                    wake = wake.max(done);
                    outruns |= !message.has(Side::Receive);
                    self.collect(strand.0, number, side);
                }
            }
        }
        if awaited == 0 && (wake <= self.events.now() || (!outruns && self.may_run_ahead(strand.0, wake))) {
            self.go_on(strand, wake);
            return true;
        }
        if awaited == 0 {
            self.events.push(wake, Event::Wake(strand.0));
        }
        let state = &mut self.strands[strand.0 as usize];
        (state.awaited, state.wake) = (awaited, wake);
        false
    }

    /// Handles events until a strand can go on.
    #[inline(never)]
    fn run_network(&mut self, mut event: Option<Event>) -> Option<u32> {
        loop {
            let now = self.events.now();
            match event {
                Some(Event::Wake(strand)) if self.is_due(strand) => return Some(strand),
                Some(Event::Wake(_)) => {}
                Some(Event::Start(message)) => {
                    if let Some(Event::Start(soon)) = self.events.peek_due(4) {
                        prefetch(&self.messages[soon]);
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
                    let goes_on = self.events.advance() && self.events.now() <= self.horizon;
                    if !goes_on || self.interrupt.load(Ordering::Relaxed) {
                        return None;
                    }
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
    fn is_due(&self, strand: u32) -> bool {
        let StrandState { wake, awaited, .. } = self.strands[strand as usize];
        wake == self.events.now() && (awaited == 0 || awaited == ANY)
    }

    #[inline(always)]
    fn resume(&mut self, strand: u32) -> Strand {
        self.go_on(Strand(strand), self.strands[strand as usize].wake);
        Strand(strand)
    }
}

#[inline(always)]
fn transfer(envelope: Envelope, data: &Buf, mode: SendMode, via: Transport) -> Transfer {
    let synchronous = mode == SendMode::Synchronous;
    Transfer { from: envelope.source, to: envelope.destination, bytes: data.bytes(), synchronous, via }
}

impl AsRef<Engine> for Engine {
    fn as_ref(&self) -> &Engine {
        self
    }
}

impl Executor for Engine {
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
        Side::Send.request(self.post_send(
            self.processor(strand),
            envelope,
            transfer(envelope, &data, mode, via),
            false,
        ))
    }

    fn receive(&mut self, strand: Strand, envelope: Envelope, room: Buf) -> Request {
        Side::Receive.request(self.post_receive(self.processor(strand), envelope, &room))
    }

    fn work(&mut self, strand: Strand, rank: Rank, work: Work, via: Transport) -> Option<Request> {
        let processor = self.processor(strand);
        let (work, target) = match work {
            Work::Copy { to, .. } => (LocalWork::Copy, to),
            Work::Reduce { result, .. } => (LocalWork::Reduce, result),
            Work::Compute(duration) => {
                self.occupy(processor, duration);
                return None;
            }
        };
        let (bytes, (mut cost, key)) = (target.bytes(), self.costs.work(rank, work, via));
        cost.fixed += self.faults.write(rank, &target);
        let least = cost.of(bytes);
        if least == Time::ZERO && key.is_none() {
            return None;
        }
        let start = self.occupy(processor, least) - least + cost.fixed;
        let route = self.route(key?, move |costs, image, hops| {
            costs.work_path(image.rank(rank), work, image.transport(via), hops)
        });
        let mut message = Message::new(Envelope { source: rank, destination: NONE, tag: 0 }, 1);
        (message.route, message.bytes) = (route, bytes);
        let number = self.messages.insert(message);
        self.events.push(start, Event::Start(number));
        Some(Side::Send.request(number))
    }

    fn allocate(&mut self, rank: Rank, scratch: Buf) {
        self.faults.allocate(rank, scratch);
    }

    fn release(&mut self, rank: Rank, scratch: Space) {
        self.faults.release(rank, scratch);
    }

    fn wait_all(&mut self, strand: Strand, requests: &[Request]) -> bool {
        self.wait(strand, requests)
    }

    fn sendrecv(
        &mut self,
        strand: Strand,
        [out, back]: [Envelope; 2],
        [data, room]: [&Buf; 2],
        via: Transport,
    ) -> bool {
        let processor = self.processor(strand);
        let receive = Side::Receive.request(self.post_receive(processor, back, room));
        let requests = [
            receive,
            Side::Send.request(self.post_send(
                processor,
                out,
                transfer(out, data, SendMode::Standard, via),
                true,
            )),
        ];
        self.wait(strand, &requests)
    }

    fn wait_any(&mut self, strand: Strand, requests: &[Request]) -> Option<usize> {
        let done = |&(_, &request): &(usize, &Request)| {
            let (number, side) = Side::of(request);
            self.messages[number].done[side as usize]
        };
        let first = requests.iter().enumerate().min_by_key(done).expect("a wait for any of no requests");
        let (position, wake) = (first.0, done(&first));
        let ready = wake <= self.events.now();
        for &request in requests {
            let (number, side) = Side::of(request);
            self.messages[number].waiter[side as usize] = if ready { NONE } else { strand.0 };
        }
        if ready {
            self.wait(strand, &requests[position..=position]);
            return Some(position);
        }
        if wake != Time::NEVER {
            self.events.push(wake, Event::Wake(strand.0));
        }
        let state = &mut self.strands[strand.0 as usize];
        (state.awaited, state.wake) = (ANY, wake);
        None
    }

    fn fork(&mut self, parent: Strand, child: Strand, processor: Processor) {
        let processor = if processor == Processor::Own { child.0 } else { self.processor(parent) };
        self.disturbed.iter_mut().for_each(|disturbed| disturbed.fork(parent.0, child.0));
        let state = StrandState {
            processor,
            busy_until: self.now(parent),
            awaited: 0,
            wake: Time::NEVER,
            arrivals: NONE,
            ties: u32::from(processor != child.0 || self.strands[parent.0 as usize].ties > 0),
        };
        match self.strands.get_mut(child.0 as usize) {
            Some(reused) => *reused = state,
            None => self.strands.push(state),
        }
    }

    fn join(&mut self, parent: Strand, child: Strand) {
        let (processor, end) = (self.processor(parent), self.now(child).max(self.now(parent)));
        self.strands[processor as usize].busy_until = end;
    }

    fn next_ready(&mut self) -> Option<Strand> {
        if !self.ahead.is_empty() {
            return self.ready_now();
        }
        let strand = match self.events.pop_due() {
            Some(Event::Wake(strand)) if self.is_due(strand) => strand,
            other => self.run_network(other)?,
        };
        Some(self.resume(strand))
    }

    #[inline]
    fn ready_now(&mut self) -> Option<Strand> {
        let strand = self.ahead.pop().filter(|_| !self.interrupt.load(Ordering::Relaxed))?;
        Some(self.resume(strand))
    }

    fn upcoming(&self) -> Option<Strand> {
        let Some(Event::Wake(strand)) = self.events.peek_due(2) else { return None };
        prefetch(&self.strands[strand as usize]);
        self.connections.prefetch(strand);
        Some(Strand(strand))
    }

    fn unmatched(&self) -> Vec<Unmatched> {
        let describe = |number: u32| match &self.messages[number] {
            message if message.has(Side::Send) => Unmatched::Send(message.envelope),
            message => Unmatched::Receive(message.envelope),
        };
        self.connections.unmatched().map(describe).collect()
    }

    fn now(&self, strand: Strand) -> Time {
        self.free_at(self.processor(strand))
    }
}
