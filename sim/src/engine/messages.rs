//! The life of a message: matching, protocol, its turn on the connection and the NIC, and arrival.

use collsim_models::costs::{Delivery, Path, Terms, Transfer};
use collsim_models::{Time, Transport};
use rand::Rng;

use super::pool::NONE;
use super::state::{Engine, Event};
use crate::comm::{Envelope, Request, SendMode};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Send,
    Receive,
}

impl Side {
    #[inline]
    pub fn of(request: Request) -> (u32, Side) {
        (request.0 >> 1, if request.0 & 1 == 0 { Side::Send } else { Side::Receive })
    }

    #[inline]
    pub fn request(self, message: u32) -> Request {
        Request(message << 1 | self as u32)
    }
}

/// Made by whichever side posts first. Local work that competes for bandwidth is one with no receiver.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub envelope: Envelope,
    pub route: u32,
    pub bytes: u64,
    /// By side: when it completes, once that is known, and the strand that waits for it.
    pub done: [Time; 2],
    pub waiter: [u32; 2],
    /// The earliest time at which its data can move, as far as is known.
    pub ready: Time,
    /// The receiver's processor, or `NONE` until the receive is posted.
    pub receiver: u32,
    /// The messages after it in its connection's two lines.
    next_unmatched: u32,
    next_launched: u32,
    /// Sides that have not been waited for.
    pub open_sides: u8,
    /// Whether it has had its turn at the NIC or the receiver's processor.
    admitted: bool,
}

impl Message {
    #[inline]
    pub fn new(envelope: Envelope, open_sides: u8) -> Message {
        Message {
            envelope,
            route: NONE,
            bytes: 0,
            done: [Time::NEVER; 2],
            waiter: [NONE; 2],
            ready: Time::ZERO,
            receiver: NONE,
            next_unmatched: NONE,
            next_launched: NONE,
            open_sides,
            admitted: false,
        }
    }

    #[inline]
    pub fn has(&self, side: Side) -> bool {
        NONE != if side == Side::Send { self.route } else { self.receiver }
    }

    fn is_local_work(&self) -> bool {
        self.envelope.destination == NONE
    }
}

impl Engine {
    /// The oldest message that lacks `side`, or else a new one, which waits for the other side.
    #[inline(always)]
    fn pair(&mut self, envelope: Envelope, side: Side) -> u32 {
        let messages = &mut self.messages;
        self.connections.update(envelope, |connection| {
            let oldest = connection.first_unmatched;
            if oldest != NONE && !messages[oldest].has(side) {
                connection.first_unmatched = messages[oldest].next_unmatched;
                return oldest;
            }
            let new = messages.insert(Message::new(envelope, 2));
            match oldest {
                NONE => connection.first_unmatched = new,
                _ => messages[connection.last_unmatched].next_unmatched = new,
            }
            connection.last_unmatched = new;
            new
        })
    }

    #[inline]
    pub(super) fn path_of(&self, message: u32) -> (&Path, &Terms) {
        let path = &self.flows.route(self.messages[message].route).path;
        (path, self.costs.terms(path.terms))
    }

    #[inline]
    pub(super) fn post_send(
        &mut self,
        processor: u32,
        envelope: Envelope,
        bytes: u64,
        mode: SendMode,
        via: Transport,
    ) -> u32 {
        let synchronous = mode == SendMode::Synchronous;
        let transfer = Transfer { from: envelope.source, to: envelope.destination, bytes, synchronous, via };
        let route = self.flows.hold(self.costs.key(&transfer), |hops| self.costs.path(&transfer, hops));
        let Path { terms, latency, .. } = self.flows.route(route).path;
        let &Terms { delivery, send, .. } = self.costs.terms(terms);
        let posted = self.occupy(processor, send.of(bytes));

        let number = self.pair(envelope, Side::Send);
        let message = &mut self.messages[number];
        (message.route, message.bytes) = (route, bytes);
        match delivery {
            Delivery::Rendezvous { handshake } => {
                message.ready = message.ready.max(if handshake { posted + latency } else { posted });
                if message.has(Side::Receive) {
                    self.meet(number, latency, handshake);
                }
            }
            Delivery::Eager | Delivery::Acknowledged => {
                message.ready = posted;
                self.launch(number);
            }
        }
        number
    }

    #[inline]
    pub(super) fn post_receive(&mut self, processor: u32, envelope: Envelope) -> u32 {
        let posted = self.occupy(processor, Time::ZERO);
        let number = self.pair(envelope, Side::Receive);
        let message = &mut self.messages[number];
        message.receiver = processor;
        if !message.has(Side::Send) {
            message.ready = posted;
            return number;
        }
        let arrival = message.done[Side::Receive as usize];
        let (&Path { latency, .. }, &Terms { delivery, .. }) = self.path_of(number);
        match delivery {
            Delivery::Rendezvous { handshake } => {
                self.messages[number].ready = self.messages[number].ready.max(posted);
                self.meet(number, latency, handshake);
            }
            Delivery::Acknowledged if arrival != Time::NEVER => {
                self.complete(number, Side::Send, arrival.max(posted) + latency);
            }
            Delivery::Acknowledged | Delivery::Eager => {}
        }
        number
    }

    /// Both sides of a rendezvous are ready. The reply, if any, and then the data cross the path.
    #[inline]
    fn meet(&mut self, number: u32, latency: Time, handshake: bool) {
        let delay = if handshake { latency + latency } else { latency } + self.jitter();
        self.messages[number].ready += delay;
        self.launch(number);
    }

    #[inline]
    fn jitter(&mut self) -> Time {
        self.jitter.as_mut().map_or(Time::ZERO, |(most, random)| Time(random.random_range(0..=most.0)))
    }

    /// Whether the message drains as a flow. If not, nothing can slow it down.
    #[inline]
    fn is_flow(&self, number: u32) -> bool {
        let route = self.flows.route(self.messages[number].route);
        let takes_turns = || self.costs.terms(route.path.terms).delivery == Delivery::Acknowledged;
        route.competes || (route.path.ps_per_byte > 0.0 && takes_turns())
    }

    /// Puts the message in line. A connection drains one message at a time, which is what lets the
    /// segments of a pipeline arrive one after another.
    #[inline]
    fn launch(&mut self, number: u32) {
        let Message { envelope, ready, .. } = self.messages[number];
        if !self.is_flow(number) {
            return match self.path_of(number).1.copier_ps_per_byte > 0.0 {
                true => self.events.push(ready, Event::Start(number)),
                false => self.drain_freely(number, ready),
            };
        }
        match self.connections.update(envelope, |line| std::mem::replace(&mut line.last_launched, number)) {
            NONE => self.take_turn(number, ready),
            ahead => self.messages[ahead].next_launched = number,
        }
    }

    #[inline]
    fn take_turn(&mut self, number: u32, time: Time) {
        if self.path_of(number).1.delivery == Delivery::Eager {
            self.complete(number, Side::Send, time);
        }
        self.events.push(time, Event::Start(number));
    }

    #[inline]
    fn drain_freely(&mut self, number: u32, start: Time) {
        let (path, terms) = self.path_of(number);
        let duration = Time::from_ps((self.messages[number].bytes + terms.header) as f64 * path.ps_per_byte);
        if terms.delivery == Delivery::Eager {
            self.complete(number, Side::Send, start);
        }
        self.arrive(number, start + duration);
    }

    /// The message's data can move, once it has had its turn at the NIC and the copying processor.
    #[inline]
    pub(super) fn start(&mut self, number: u32) {
        let now = self.events.now();
        let Message { bytes, route, receiver, admitted, .. } = self.messages[number];
        let (&Path { gate, .. }, &Terms { gap, copier_ps_per_byte, header, .. }) = self.path_of(number);
        let mut start = now;
        if let Some(gate) = gate.filter(|_| !admitted && gap > Time::ZERO) {
            start = start.max(self.gates[gate as usize]);
            self.gates[gate as usize] = start + gap;
        }
        if !admitted && copier_ps_per_byte > 0.0 {
            let copying = Time::from_ps(bytes as f64 * copier_ps_per_byte);
            start = start.max(self.occupy(receiver, copying) - copying);
        }
        if !self.is_flow(number) {
            self.drain_freely(number, start);
        } else if start > now {
            self.messages[number].admitted = true;
            self.events.push(start, Event::Start(number));
        } else {
            self.flows.start(route, number, bytes + header, now);
        }
    }

    /// The last byte of a flow has drained.
    #[inline]
    pub(super) fn drained(&mut self, number: u32) {
        let now = self.events.now();
        let message = &self.messages[number];
        if message.is_local_work() {
            return self.complete(number, Side::Send, now);
        }
        match message.next_launched {
            NONE => self.connections.update(message.envelope, |line| line.last_launched = NONE),
            next => self.take_turn(next, self.messages[next].ready.max(now)),
        }
        self.arrive(number, now);
    }

    #[inline]
    fn arrive(&mut self, number: u32, drained: Time) {
        let (&Path { latency, .. }, &Terms { delivery, .. }) = self.path_of(number);
        if let Delivery::Rendezvous { .. } = delivery {
            self.complete(number, Side::Send, drained);
            return self.complete(number, Side::Receive, drained);
        }
        let arrival = drained + latency + self.jitter();
        self.complete(number, Side::Receive, arrival);
        if delivery == Delivery::Acknowledged && self.messages[number].has(Side::Receive) {
            self.complete(number, Side::Send, arrival + latency);
        }
    }
}
