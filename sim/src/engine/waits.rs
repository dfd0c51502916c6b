//! Waiting strands, and when they go on.
//!
//! All that a strand posts carries the time of its own processor. So once the end of its wait is known, and
//! nothing else can take that processor meanwhile, it goes on at once, ahead of the event queue. Ranks that
//! talk without flows thus get through their steps together, while their state is in the cache.

use collsim_models::Time;

use super::messages::{Message, Side};
use super::pool::NONE;
use super::state::{ANY, Engine, Event};
use crate::comm::{Request, Strand};

impl Engine {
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
    pub(super) fn go_on(&mut self, strand: Strand, wake: Time) {
        let mut state = &mut self.strands[strand.0 as usize];
        if state.arrivals != NONE {
            self.pay_for_arrivals(strand);
            state = &mut self.strands[strand.0 as usize];
        }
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
    #[inline(never)]
    fn pay_for_arrivals(&mut self, strand: Strand) {
        let mut number = std::mem::replace(&mut self.strands[strand.0 as usize].arrivals, NONE);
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
    pub(super) fn wait(&mut self, strand: Strand, requests: &[Request]) -> bool {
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
}
