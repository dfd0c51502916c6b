//! The life of a message: matching, protocol, its turn on the connection and the NIC, and arrival.

use collsim_models::Time;
use collsim_models::costs::{Costs, Delivery, Hop, Path, PathKey, Terms, Transfer};
use rand::RngExt;
use rand::rngs::SmallRng;

use super::flows::Tariff;
use super::folding::Image;
use super::pool::NONE;
use super::recent_routes::Question;
use super::state::{Engine, Event};
use crate::comm::{Buf, Envelope, Request};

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

    fn other(self) -> Side {
        if self == Side::Send { Side::Receive } else { Side::Send }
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
    pub receive_overhead: Time,
    /// By side: when it completes, once that is known, and the strand that waits for it.
    pub done: [Time; 2],
    pub waiter: [u32; 2],
    /// The earliest time at which its data can move, as far as is known.
    pub ready: Time,
    /// When the receive was posted.
    pub expected: Time,
    /// The receiver's processor, or `NONE` until the receive is posted.
    pub receiver: u32,
    /// The next of its connection's unmatched messages; once it has arrived, of its receiver's arrivals.
    pub next: u32,
    /// The next in line to drain.
    next_launched: u32,
    /// Sides that have not been waited for.
    pub open_sides: u8,
    /// Whether it has had its turn at the NIC or the receiver's processor.
    admitted: bool,
    /// If not, its connection need not know of it.
    may_be_followed: bool,
}

impl Message {
    #[inline]
    pub fn new(envelope: Envelope, open_sides: u8) -> Message {
        Message {
            envelope,
            route: NONE,
            bytes: 0,
            receive_overhead: Time::ZERO,
            done: [Time::NEVER; 2],
            waiter: [NONE; 2],
            ready: Time::ZERO,
            expected: Time::ZERO,
            receiver: NONE,
            next: NONE,
            next_launched: NONE,
            open_sides,
            admitted: false,
            may_be_followed: true,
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
    /// The oldest message that lacks `side`, or else a new one, which waits for the other side. Returns
    /// true with the former.
    #[inline(always)]
    fn pair(&mut self, envelope: Envelope, side: Side) -> (u32, bool) {
        let messages = &mut self.messages;
        self.connections.update(
            envelope,
            #[inline(always)]
            move |connection| {
                let (oldest, newest) = (connection.first_unmatched, connection.last_unmatched);
                if oldest != NONE && connection.lacking == side {
                    connection.first_unmatched = if oldest == newest { NONE } else { messages[oldest].next };
                    return (oldest, true);
                }
                let new = messages.insert(Message::new(envelope, 2));
                match oldest {
                    NONE => (connection.first_unmatched, connection.lacking) = (new, side.other()),
                    _ => messages[newest].next = new,
                }
                connection.last_unmatched = new;
                (new, false)
            },
        )
    }

    /// The route with this key.
    #[inline(always)]
    pub(super) fn route(&mut self, key: PathKey, path: impl Fn(&Costs, Image, &mut Vec<Hop>) -> Path) -> u32 {
        let Engine { costs, messages, orbits, horizon, flows, .. } = self;
        let in_use = || {
            messages
                .slots()
                .iter()
                .filter(|message| message.open_sides > 0 && message.has(Side::Send))
                .map(|message| message.route)
        };
        let tariff = |hops: &mut Vec<Hop>| {
            let Some(orbits) = orbits else {
                return Tariff::new(costs, path(costs, Image::SAME, hops), hops);
            };
            let path = orbits.lay(costs.cluster(), |image, hops| path(costs, image, hops), hops);
            if orbits.is_broken {
                *horizon = Time::ZERO;
            }
            Tariff::new(costs, path, hops)
        };
        let route = flows.find(key, tariff, in_use);
        if std::mem::take(&mut flows.has_forgotten) {
            self.recent.clear();
        }
        route
    }

    #[inline(never)]
    fn route_of(&mut self, transfer: Transfer, question: Option<Question>) -> u32 {
        let route = self.route(self.costs.key(&transfer), |costs, image, hops| {
            let (from, to, via) =
                (image.rank(transfer.from), image.rank(transfer.to), image.transport(transfer.via));
            costs.path(&Transfer { from, to, via, ..transfer }, hops)
        });
        question.into_iter().for_each(|question| self.recent.put(question, route));
        route
    }

    /// `blocks` promises that the strand waits for this send before it posts anything else.
    #[inline(always)]
    pub(super) fn post_send(
        &mut self,
        processor: u32,
        envelope: Envelope,
        transfer: Transfer,
        blocks: bool,
    ) -> u32 {
        let question = self.recent.question(&transfer);
        let recent = question.and_then(|question| self.recent.get(question));
        let route = recent.unwrap_or_else(|| self.route_of(transfer, question));
        let envelope = self.orbits.as_ref().map_or(envelope, |orbits| orbits.envelope(envelope));
        let &Tariff { path: Path { terms, .. }, delivery, request, has_overheads, .. } =
            self.flows.tariff(route);
        let (number, matched) = self.pair(envelope, Side::Send);
        let posted = if has_overheads {
            let &Terms { send, receive, .. } = self.costs.terms(terms);
            self.messages[number].receive_overhead += receive.of(transfer.bytes);
            self.occupy(processor, send.of(transfer.bytes))
        } else {
            self.free_at(processor)
        };
        let message = &mut self.messages[number];
        (message.route, message.bytes) = (route, transfer.bytes);
        let ready = match delivery {
            Delivery::Rendezvous { .. } => {
                message.may_be_followed = !blocks;
                message.ready = posted + request;
                if !matched {
                    return number;
                }
                message.ready.max(message.expected)
            }
            Delivery::Eager | Delivery::Acknowledged => posted,
        };
        self.launch(number, route, Side::Send, ready);
        number
    }

    #[inline(always)]
    pub(super) fn post_receive(&mut self, processor: u32, envelope: Envelope, room: &Buf) -> u32 {
        let posted = self.open_receive(processor);
        let (number, matched) = self.pair(envelope, Side::Receive);
        let message = &mut self.messages[number];
        (message.receiver, message.expected) = (processor, posted);
        if let Some(faults) = self.faults.write(envelope.destination, room) {
            message.receive_overhead += faults;
        }
        if !matched {
            return number;
        }
        let (route, ready, arrival) = (message.route, message.ready, message.done[Side::Receive as usize]);
        let tariff = self.flows.tariff(route);
        match tariff.delivery {
            Delivery::Rendezvous { .. } => self.launch(number, route, Side::Receive, ready.max(posted)),
            Delivery::Acknowledged if arrival != Time::NEVER => {
                self.complete(number, Side::Send, arrival.max(posted) + tariff.path.latency);
            }
            Delivery::Acknowledged | Delivery::Eager => {}
        }
        number
    }

    #[inline(always)]
    fn jittered(&mut self, time: Time) -> Time {
        match &mut self.jitter {
            None => time,
            Some((most, random)) => time + draw(*most, random),
        }
    }

    /// Nothing but the network holds the message back after `matched`. A connection drains one message at a
    /// time, which is what lets the segments of a pipeline arrive one after another.
    #[inline(always)]
    fn launch(&mut self, number: u32, route: u32, by: Side, matched: Time) {
        let &Tariff { delivery, reply, is_flow, takes_turns, is_streamed, .. } = self.flows.tariff(route);
        let mut ready = matched + reply;
        if let Delivery::Rendezvous { .. } = delivery {
            ready = self.jittered(ready);
        }
        if !is_flow {
            return match takes_turns {
                true => self.events.push(ready, Event::Start(number)),
                false => self.drain_freely(number, route, ready),
            };
        }
        if is_streamed {
            return self.join_stream(number, by, matched, ready);
        }
        let message = &mut self.messages[number];
        if message.may_be_followed || self.lined_up > 0 {
            let may_be_followed = message.may_be_followed;
            let ahead =
                self.connections.update(message.envelope, move |connection| match connection.last_launched {
                    NONE if !may_be_followed => NONE,
                    _ => std::mem::replace(&mut connection.last_launched, number),
                });
            if may_be_followed || ahead != NONE {
                (message.ready, message.may_be_followed) = (ready, true);
                self.lined_up += 1;
            }
            if ahead != NONE {
                self.messages[ahead].next_launched = number;
                return;
            }
        }
        self.take_turn(number, delivery, ready);
    }

    #[inline(always)]
    fn take_turn(&mut self, number: u32, delivery: Delivery, time: Time) {
        if delivery == Delivery::Eager {
            self.complete(number, Side::Send, time);
        }
        self.events.push(time, Event::Start(number));
    }

    #[inline(always)]
    fn drain_freely(&mut self, number: u32, route: u32, start: Time) {
        let &Tariff { path: Path { latency, ps_per_byte, .. }, delivery, header, .. } =
            self.flows.tariff(route);
        let drained = start + Time::of_bytes(self.messages[number].bytes + header, ps_per_byte);
        if delivery == Delivery::Eager {
            self.complete(number, Side::Send, start);
        }
        self.arrive(number, delivery, latency, drained);
    }

    /// The message's data can move, once it has had its turn at the NIC and the copying processor.
    #[inline(always)]
    pub(super) fn start(&mut self, number: u32) {
        let Message { envelope, route, admitted, .. } = self.messages[number];
        if admitted || !self.flows.tariff(route).takes_turns {
            return self.start_flow(number);
        }
        let sender = self.orbits.as_ref().map_or(envelope.source, |orbits| orbits.sender(envelope));
        self.applicants.push((sender, number));
    }

    #[inline(always)]
    fn start_flow(&mut self, number: u32) {
        let Message { bytes, route, .. } = self.messages[number];
        self.flows.start(route, number, bytes, self.events.now());
    }

    /// Messages that are ready at the same moment get their turns in the order of their senders. Like nodes
    /// then do alike, in whichever order their ranks happened to run.
    pub(super) fn admit_applicants(&mut self) {
        let mut applicants = std::mem::take(&mut self.applicants);
        applicants.sort_by_key(|&(sender, _)| sender);
        for (_, number) in applicants.drain(..) {
            if self.admit(number) {
                self.start_flow(number);
            }
        }
        self.applicants = applicants;
    }

    /// Reserves the message's turn, and returns true if it is a flow that can start now.
    fn admit(&mut self, number: u32) -> bool {
        let (now, Message { bytes, route, receiver, .. }) = (self.events.now(), self.messages[number]);
        let &Tariff { path: Path { gate, terms, .. }, is_flow, .. } = self.flows.tariff(route);
        let &Terms { gap, copier_ps_per_byte, over_tcp, .. } = self.costs.terms(terms);
        let mut start = now;
        if let Some(gate) = gate {
            start = start.max(self.gates[gate as usize]);
            self.gates[gate as usize] = start + gap;
        }
        if over_tcp && let Some(buckets) = &mut self.buckets {
            let message = &mut self.messages[number];
            message.bytes -= buckets.take(self.costs.cluster(), message.envelope, bytes, start);
        }
        if copier_ps_per_byte > 0.0 {
            let copying = Time::of_bytes(bytes, copier_ps_per_byte);
            start = start.max(self.occupy(receiver, copying) - copying);
        }
        if !is_flow {
            self.drain_freely(number, route, start);
        } else if start > now {
            self.messages[number].admitted = true;
            self.events.push(start, Event::Start(number));
        }
        is_flow && start == now
    }

    /// Ends the flows of a route whose last byte has drained.
    #[inline(always)]
    pub(super) fn end_flows(&mut self, route: u32) {
        let now = self.events.now();
        let &Tariff { path: Path { latency, .. }, delivery, is_streamed, .. } = self.flows.tariff(route);
        while let Some(number) = self.flows.pop_ended(route) {
            let message = &self.messages[number];
            if message.is_local_work() {
                self.complete(number, Side::Send, now);
                continue;
            }
            if is_streamed {
                self.leave_stream(number);
            } else if message.may_be_followed {
                self.leave_line(number);
            }
            self.arrive(number, delivery, latency, now);
        }
    }

    fn leave_line(&mut self, number: u32) {
        let Message { envelope, next_launched, .. } = self.messages[number];
        self.lined_up -= 1;
        if next_launched == NONE {
            self.connections.update(envelope, |connection| connection.last_launched = NONE);
        } else {
            self.take_turn_when_ready(next_launched);
        }
    }

    #[inline(always)]
    pub(super) fn take_turn_when_ready(&mut self, number: u32) {
        let Message { route, ready, .. } = self.messages[number];
        self.take_turn(number, self.flows.tariff(route).delivery, ready.max(self.events.now()));
    }

    #[inline(always)]
    fn arrive(&mut self, number: u32, delivery: Delivery, latency: Time, drained: Time) {
        if let Delivery::Rendezvous { .. } = delivery {
            self.complete(number, Side::Send, drained);
            return self.complete(number, Side::Receive, drained);
        }
        let arrival = self.jittered(drained + latency);
        self.complete(number, Side::Receive, arrival);
        if delivery == Delivery::Acknowledged && self.messages[number].has(Side::Receive) {
            self.complete(number, Side::Send, arrival.max(self.messages[number].expected) + latency);
        }
    }
}

#[inline(never)]
fn draw(most: Time, random: &mut SmallRng) -> Time {
    Time(random.random_range(0..=most.0))
}
