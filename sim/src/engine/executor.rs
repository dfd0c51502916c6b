//! The engine as an executor: what each operation of a strand sets off.

use std::sync::atomic::Ordering;

use collsim_models::costs::{LocalWork, Transfer};
use collsim_models::{Rank, Time, Transport};

use super::messages::{Message, Side};
use super::pool::NONE;
use super::state::{ANY, Engine, Event, StrandState};
use crate::comm::{
    Buf, Envelope, Executor, Processor, Request, SendMode, Space, Strand, Unmatched, Work, prefetch,
};

/// The state of more ranks than this does not stay in the processor's cache between their steps.
const CACHED_RANKS: u32 = 768;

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
        cost.fixed += self.faults.write(rank, &target).unwrap_or_default();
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

    #[inline(always)]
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

    #[inline(always)]
    fn ready_now(&mut self) -> Option<Strand> {
        let strand = self.ahead.pop().filter(|_| !self.interrupt.load(Ordering::Relaxed))?;
        Some(self.resume(strand))
    }

    fn next_two(&mut self) -> Option<(Strand, Strand)> {
        let strand = self.next_ready()?;
        if self.ranks > CACHED_RANKS
            && let Some(Event::Wake(soon)) = self.events.peek_due(2)
        {
            self.strands.get(soon as usize).into_iter().for_each(prefetch::<1, _>);
            self.connections.prefetch(soon);
            return Some((strand, Strand(soon)));
        }
        Some((strand, Strand(NONE)))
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
