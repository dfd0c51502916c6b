//! An executor that moves symbolic data, as late and as unhelpfully as MPI allows.
//!
//! A send completes only once its receive is posted, so an algorithm that counts on buffering
//! deadlocks. Posting a receive spoils its buffer and the data appears only in the wait, so an early
//! read or a reused buffer spoils the result.

use std::collections::VecDeque;

use collsim_models::{Rank, Transport};
use rustc_hash::FxHashMap;

use super::semantics;
use super::value::{Content, Memory, Ranks, Value};
use crate::Collective;
use crate::comm::{
    Buf, Envelope, Executor, Hazard, HazardKind, Processor, Request, SendMode, Space, Strand, Unmatched,
    Work, WorldCall,
};

#[derive(Clone, Default)]
struct Payload {
    content: Content,
    bytes: u64,
    /// The ranks known to have entered the call when this was sent.
    heard_from: Ranks,
}

struct Posted {
    rank: Rank,
    buf: Buf,
    is_send: bool,
    /// What the buffer held when the operation was posted.
    before: Payload,
    /// Set by the match; empty for a send.
    arrived: Option<Payload>,
    waiter: Option<Strand>,
}

pub struct Checker {
    call: WorldCall,
    /// Without data, only matching and deadlocks are checked.
    follows_data: bool,
    memory: FxHashMap<(Rank, Space), Memory>,
    heard_from: Vec<Ranks>,
    requests: FxHashMap<u32, Posted>,
    next_request: u32,
    /// Each queue holds only sends or only receives.
    unmatched: FxHashMap<Envelope, VecDeque<Request>>,
    ready: VecDeque<Strand>,
    /// The requests that each suspended strand waits for, and how many more must complete.
    suspended: FxHashMap<u32, (Vec<Request>, usize)>,
    /// The requests of each strand that waits for all of them.
    to_finish: FxHashMap<u32, Vec<Request>>,
    faults: Vec<Hazard>,
}

impl Checker {
    pub fn new(call: &WorldCall, follows_data: bool) -> Checker {
        let mut checker = Checker {
            call: call.clone(),
            follows_data,
            memory: FxHashMap::default(),
            heard_from: (0..call.ranks()).map(|rank| Ranks::range(rank..rank + 1)).collect(),
            requests: FxHashMap::default(),
            next_request: 0,
            unmatched: FxHashMap::default(),
            ready: VecDeque::new(),
            suspended: FxHashMap::default(),
            to_finish: FxHashMap::default(),
            faults: Vec::new(),
        };
        if follows_data {
            (0..call.ranks()).for_each(|rank| checker.lay_out_buffers(call, rank));
        }
        checker
    }

    fn lay_out_buffers(&mut self, call: &WorldCall, rank: Rank) {
        let arguments = call.arguments(rank);
        let contributes = semantics::contributes(call, rank);
        // Exscan leaves the first rank's receive buffer undefined, but the buffer exists.
        let receives = semantics::result(call, rank).is_some() || arguments.collective == Collective::Exscan;
        for (buf, _) in [(arguments.send, contributes), (arguments.recv, receives)].iter().filter(|b| b.1) {
            let memory = self.memory.entry((rank, buf.space)).or_insert_with(|| Memory::new(0));
            memory.bytes = memory.bytes.max(buf.byte_range().end);
        }
        if let Some(memory) = self.memory.get_mut(&(rank, arguments.send.space)).filter(|_| contributes) {
            let input = Value::Data { ranks: Ranks::range(rank..rank + 1), offset: 0 };
            memory.write(arguments.send.offset, &Content::uniform(arguments.send.bytes(), input));
        }
    }

    /// Compares every rank's result with what MPI prescribes, if the call ran to its end.
    pub fn faults(&mut self, completed: bool) -> Vec<Hazard> {
        if completed && let Some(rank) = self.requests.values().map(|posted| posted.rank).min() {
            self.fault(HazardKind::WrongResult, format!("rank {rank} returns with a request still open"));
        }
        if completed && self.follows_data {
            (0..self.call.ranks()).for_each(|rank| self.check_result(rank));
        }
        std::mem::take(&mut self.faults)
    }

    fn check_result(&mut self, rank: Rank) {
        let heard_from = &self.heard_from[rank as usize];
        if self.is_barrier() && *heard_from != Ranks::range(0..self.call.ranks()) {
            let cause = format!("rank {rank} leaves the barrier having heard only from rank {heard_from}");
            self.fault(HazardKind::WrongResult, cause);
        }
        let Some(expected) = semantics::result(&self.call, rank) else { return };
        let found = self.read(rank, self.call.arguments(rank).recv);
        let mut position = 0;
        for (length, found, expected) in found.zip(&expected) {
            if found != expected {
                let cause = format!("byte {position} on rank {rank} holds {found}, not {expected}");
                return self.fault(HazardKind::WrongResult, cause);
            }
            position += length;
        }
    }

    fn is_barrier(&self) -> bool {
        self.call.spec().operation.collective == Collective::Barrier
    }

    fn fault(&mut self, kind: HazardKind, cause: String) {
        if self.faults.iter().all(|known| known.kind != kind) {
            self.faults.push(Hazard { kind, cause });
        }
    }

    /// The allocation behind `buf`, if there is anything to touch.
    fn touch(&mut self, rank: Rank, buf: Buf) -> Option<&mut Memory> {
        if !self.follows_data || buf.is_empty() {
            return None;
        }
        let size = self.memory.get(&(rank, buf.space)).map_or(0, |memory| memory.bytes);
        let end = buf.byte_range().end;
        if end > size {
            let name = match buf.space {
                Space::INPUT => "send",
                Space::OUTPUT => "receive",
                _ => "temporary",
            };
            self.fault(
                HazardKind::Overrun,
                format!("rank {rank} uses {end} bytes of a {name} buffer of {size}"),
            );
        }
        Some(self.memory.entry((rank, buf.space)).or_insert_with(|| Memory::new(0)))
    }

    fn read(&mut self, rank: Rank, buf: Buf) -> Content {
        self.touch(rank, buf).map(|memory| memory.read(buf.byte_range())).unwrap_or_default()
    }

    fn write(&mut self, rank: Rank, buf: Buf, content: &Content) {
        if buf.space == Space::INPUT && !buf.is_empty() {
            self.fault(HazardKind::WrongResult, format!("rank {rank} writes to its send buffer"));
        }
        if let Some(memory) = self.touch(rank, buf) {
            memory.write(buf.offset, content);
        }
    }

    fn post(&mut self, envelope: Envelope, buf: Buf, is_send: bool) -> Request {
        let rank = if is_send { envelope.source } else { envelope.destination };
        let content = self.read(rank, buf);
        let before =
            Payload { content, bytes: buf.bytes(), heard_from: self.heard_from[rank as usize].clone() };
        let request = Request(self.next_request);
        self.next_request = self.next_request.wrapping_add(1);
        self.requests.insert(request.0, Posted { rank, buf, is_send, before, arrived: None, waiter: None });

        let queue = self.unmatched.entry(envelope).or_default();
        let Some(partner) = queue.pop_front_if(|first| self.requests[&first.0].is_send != is_send) else {
            queue.push_back(request);
            return request;
        };
        if queue.is_empty() {
            self.unmatched.remove(&envelope);
        }
        let (send, receive) = if is_send { (request, partner) } else { (partner, request) };
        self.complete(receive, self.requests[&send.0].before.clone());
        self.complete(send, Payload::default());
        request
    }

    fn posted(&mut self, request: Request) -> &mut Posted {
        self.requests.get_mut(&request.0).expect("a request is waited for once")
    }

    fn complete(&mut self, request: Request, arrived: Payload) {
        let posted = self.posted(request);
        posted.arrived = Some(arrived);
        let Some(strand) = posted.waiter.take() else { return };
        let (requests, missing) = self.suspended.get_mut(&strand.0).expect("a waiter is suspended");
        *missing -= 1;
        if *missing == 0 {
            std::mem::take(requests).into_iter().for_each(|other| self.posted(other).waiter = None);
            self.suspended.remove(&strand.0);
            self.ready.push_back(strand);
        }
    }

    fn suspend(&mut self, strand: Strand, requests: Vec<Request>, missing: usize) {
        requests.iter().for_each(|&request| self.posted(request).waiter = Some(strand));
        self.suspended.insert(strand.0, (requests, missing));
    }

    fn is_complete(&self, request: Request) -> bool {
        self.requests[&request.0].arrived.is_some()
    }

    fn finish(&mut self, request: Request) {
        let Some(Posted { rank, buf, is_send, before, arrived: Some(arrived), .. }) =
            self.requests.remove(&request.0)
        else {
            unreachable!("only complete requests are finished");
        };
        if is_send {
            if self.read(rank, buf) != before.content {
                self.fault(
                    HazardKind::WrongResult,
                    format!("rank {rank} changes a buffer that it is sending"),
                );
            }
        } else if arrived.bytes > before.bytes {
            let (sent, room) = (arrived.bytes, before.bytes);
            self.fault(HazardKind::Error, format!("rank {rank} receives {sent} bytes into room for {room}"));
        } else {
            self.write(rank, buf, &before.content);
            self.write(rank, buf, &arrived.content);
            if self.is_barrier() {
                self.heard_from[rank as usize] = self.heard_from[rank as usize].union(&arrived.heard_from);
            }
        }
    }
}

impl Executor for Checker {
    fn send(&mut self, _: Strand, envelope: Envelope, data: Buf, _: SendMode, _: Transport) -> Request {
        self.post(envelope, data, true)
    }

    fn receive(&mut self, _: Strand, envelope: Envelope, room: Buf) -> Request {
        let request = self.post(envelope, room, false);
        self.write(envelope.destination, room, &Content::uniform(room.bytes(), Value::Undefined));
        request
    }

    fn work(&mut self, _: Strand, rank: Rank, work: Work, _: Transport) -> Option<Request> {
        match work {
            Work::Copy { from, to } => {
                assert_eq!(from.bytes(), to.bytes(), "copy between ranges of different size");
                let content = self.read(rank, from);
                self.write(rank, to, &content);
            }
            Work::Reduce { left, right, result } => {
                assert!(
                    left.bytes() == result.bytes() && right.bytes() == result.bytes(),
                    "unequal operands"
                );
                let (left, right) = (self.read(rank, left), self.read(rank, right));
                let commutative = self.call.spec().commutative;
                let combined = left.zip(&right).map(|(length, a, b)| (length, a.combine(&b, commutative)));
                self.write(rank, result, &combined.collect());
            }
            Work::Compute(_) => {}
        }
        None
    }

    fn wait_all(&mut self, strand: Strand, requests: &[Request]) -> bool {
        let open: Vec<_> = requests.iter().copied().filter(|&request| !self.is_complete(request)).collect();
        let missing = open.len();
        if missing == 0 {
            requests.iter().for_each(|&request| self.finish(request));
        } else {
            self.suspend(strand, open, missing);
            self.to_finish.insert(strand.0, requests.to_vec());
        }
        missing == 0
    }

    fn wait_any(&mut self, strand: Strand, requests: &[Request]) -> Option<usize> {
        let position = requests.iter().position(|&request| self.is_complete(request));
        match position {
            Some(position) => self.finish(requests[position]),
            None => self.suspend(strand, requests.to_vec(), 1),
        }
        position
    }

    fn fork(&mut self, _: Strand, _: Strand, _: Processor) {}

    fn join(&mut self, _: Strand, _: Strand) {}

    fn next_ready(&mut self) -> Option<Strand> {
        let strand = self.ready.pop_front()?;
        self.to_finish.remove(&strand.0).into_iter().flatten().for_each(|request| self.finish(request));
        Some(strand)
    }

    fn unmatched(&self) -> Vec<Unmatched> {
        let describe = |(&envelope, queue): (&Envelope, &VecDeque<Request>)| {
            let is_send = self.requests[&queue[0].0].is_send;
            if is_send { Unmatched::Send(envelope) } else { Unmatched::Receive(envelope) }
        };
        self.unmatched.iter().map(describe).collect()
    }

    fn follows_data(&self) -> bool {
        self.follows_data
    }

    fn allocate(&mut self, rank: Rank, scratch: Buf) {
        if self.follows_data {
            self.memory.insert((rank, scratch.space), Memory::new(scratch.bytes()));
        }
    }

    fn release(&mut self, rank: Rank, scratch: Space) {
        self.memory.remove(&(rank, scratch));
    }
}
