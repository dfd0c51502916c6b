//! collsim's algorithms with real data: the communicator interface on MPI's point-to-point calls.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::rc::Rc;

use collsim_models::{Rank, Transport};
use collsim_scenarios::validation::Operator;
use collsim_sim::comm::{
    Buf, Call, Collectives, Detail, Envelope, Executor, Processor, Request, Runtime, SendMode, Space, Strand,
    Unmatched, Work,
};
use mpi_sys::*;
use rustc_hash::FxHashMap;

use crate::Caller;
use crate::memory::{Arguments, Block, Memory, Span};
use crate::mpi::{Team, abort, output};

/// One of collsim's libraries, making one call.
pub struct Modelled<'a> {
    runtime: Runtime,
    library: Box<dyn Collectives + 'a>,
    call: Call<'a>,
    team: &'a Team,
}

impl<'a> Modelled<'a> {
    /// Nothing else may send on `team`.
    pub fn new(
        team: &'a Team,
        library: Box<dyn Collectives + 'a>,
        call: Call<'a>,
        operator: Operator,
        memory: Rc<dyn Memory>,
        arguments: Rc<Arguments>,
    ) -> Modelled<'a> {
        let executor = PointToPoint {
            communicator: team.handle,
            tags: Tags { limit: Team::tag_limit(), lanes: FxHashMap::default() },
            memory,
            operator,
            arguments,
            scratch: FxHashMap::default(),
            spare_scratch: Pool::default(),
            spare_staging: Pool::default(),
            handles: Vec::new(),
            posted: Vec::new(),
            unused: Vec::new(),
            suspended: FxHashMap::default(),
            ready: VecDeque::new(),
            forks: 0,
        };
        Modelled { runtime: Runtime::new(executor, team.size, Detail::Summary), library, call, team }
    }

    fn run(&self, call: Call) {
        if !self.runtime.run_rank(self.team.rank, |comm| self.library.call(comm.unrecorded(), call)) {
            let hazards = self.runtime.take_record().hazards;
            abort(hazards.first().map_or("the algorithm waits for nothing".into(), ToString::to_string));
        }
    }
}

impl Caller for Modelled<'_> {
    fn call(&mut self) {
        self.run(self.call);
    }

    fn barrier(&mut self) {
        self.run(Call::barrier());
    }
}

/// Nested lanes take 32 bits, and MPI promises only 15.
struct Tags {
    limit: u32,
    /// The lane behind each tag so far.
    lanes: FxHashMap<u32, u32>,
}

impl Tags {
    /// `None` if another lane has the tag. Both ends of a message see both lanes, so this misses no clash.
    fn of(&mut self, lane: u32) -> Option<c_int> {
        // Fibonacci hashing keeps neighbouring lanes apart.
        let scattered = u64::from(lane).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let tag =
            if lane <= self.limit { lane } else { ((scattered * u64::from(self.limit)) >> 32) as u32 + 1 };
        (tag == 0 || *self.lanes.entry(tag).or_insert(lane) == lane).then_some(tag as c_int)
    }
}

/// Blocks by length. A repeated call asks for the same ones again, so only its first run allocates.
#[derive(Default)]
struct Pool(FxHashMap<usize, Vec<Block>>);

impl Pool {
    fn take(&mut self, bytes: u64, allocate: impl FnOnce(usize) -> collsim_models::Result<Block>) -> Block {
        let spare = self.0.get_mut(&(bytes as usize)).and_then(Vec::pop);
        spare.unwrap_or_else(|| allocate(bytes as usize).unwrap_or_else(|cause| abort(cause)))
    }

    fn put_back(&mut self, block: Block) {
        self.0.entry(block.bytes()).or_default().push(block);
    }
}

#[derive(Default)]
struct Posted {
    is_complete: bool,
    waiter: Option<Strand>,
    /// The message in host memory, and for a receive where it goes from there.
    staged: Option<(Block, Option<Buf>)>,
}

struct Suspended {
    requests: Vec<Request>,
    missing: usize,
    waits_for_all: bool,
}

struct PointToPoint {
    communicator: MPI_Comm,
    tags: Tags,
    memory: Rc<dyn Memory>,
    operator: Operator,
    arguments: Rc<Arguments>,
    scratch: FxHashMap<Space, Block>,
    spare_scratch: Pool,
    spare_staging: Pool,
    /// By request, as is `posted`.
    handles: Vec<MPI_Request>,
    posted: Vec<Posted>,
    unused: Vec<Request>,
    suspended: FxHashMap<u32, Suspended>,
    ready: VecDeque<Strand>,
    /// Strands besides the main one.
    forks: u32,
}

impl PointToPoint {
    fn span(&self, buf: Buf) -> Span<'_> {
        let buf = if buf.is_empty() { Buf::EMPTY } else { buf };
        self.arguments.block(buf.space).unwrap_or_else(|| &self.scratch[&buf.space]).span(buf)
    }

    /// `start` gets the address and length of the message, and its tag.
    fn post(
        &mut self,
        buf: Buf,
        lane: u32,
        is_send: bool,
        start: impl FnOnce(*mut u8, c_int, c_int) -> MPI_Request,
    ) -> Request {
        let tag = self
            .tags
            .of(lane)
            .unwrap_or_else(|| abort("this MPI has too few tags for the algorithm's lanes"));
        let length = buf.bytes().try_into().unwrap_or_else(|_| abort("a message has 2 GiB or more"));
        let staging = (self.memory.needs_staging() && !buf.is_empty())
            .then(|| self.spare_staging.take(buf.bytes(), |bytes| self.memory.allocate_staging(bytes)));
        let span = self.span(buf);
        let message = staging.as_ref().map_or(span, |block| block.first(span.bytes));
        if is_send && staging.is_some() {
            self.memory.copy(span, message);
        }
        let handle = start(message.address, length, tag);
        let posted =
            Posted { staged: staging.map(|block| (block, (!is_send).then_some(buf))), ..Posted::default() };
        if let Some(request) = self.unused.pop() {
            (self.handles[request.0 as usize], self.posted[request.0 as usize]) = (handle, posted);
            return request;
        }
        self.handles.push(handle);
        self.posted.push(posted);
        Request(self.handles.len() as u32 - 1)
    }

    fn complete(&mut self, position: usize, status: &MPI_Status) {
        let Posted { waiter, staged, .. } =
            std::mem::replace(&mut self.posted[position], Posted { is_complete: true, ..Posted::default() });
        if let Some((block, room)) = staged {
            if let Some(room) = room {
                // SAFETY: the status is that of a receive of bytes.
                let bytes = unsafe { output(|count| MPI_Get_count(status, RSMPI_UINT8_T, count)) } as usize;
                self.memory.copy(block.first(bytes), self.span(room.as_bytes().slice(0..bytes as u64)));
            }
            self.spare_staging.put_back(block);
        }
        let Some(strand) = waiter else { return };
        let suspended = self.suspended.get_mut(&strand.0).expect("a waiter is suspended");
        suspended.missing -= 1;
        if suspended.missing == 0 {
            suspended.requests.iter().for_each(|request| self.posted[request.0 as usize].waiter = None);
            self.ready.push_back(strand);
        }
    }

    fn is_complete(&self, request: Request) -> bool {
        self.posted[request.0 as usize].is_complete
    }

    fn suspend(&mut self, strand: Strand, requests: &[Request], missing: usize, waits_for_all: bool) {
        requests.iter().for_each(|request| self.posted[request.0 as usize].waiter = Some(strand));
        self.suspended.insert(strand.0, Suspended { requests: requests.into(), missing, waits_for_all });
    }
}

// The checker proves that an algorithm leaves a buffer alone while MPI has it. No block is freed before the
// executor is, so even one that does not would spoil only its own result.
impl Executor for PointToPoint {
    fn send(&mut self, _: Strand, envelope: Envelope, data: Buf, mode: SendMode, _: Transport) -> Request {
        let (to, communicator) = (envelope.destination as c_int, self.communicator);
        let send = if mode == SendMode::Synchronous { MPI_Issend } else { MPI_Isend };
        // SAFETY: the span lies within a block of this executor.
        self.post(data, envelope.tag, true, |address, length, tag| unsafe {
            output(|request| send(address.cast(), length, RSMPI_UINT8_T, to, tag, communicator, request))
        })
    }

    fn receive(&mut self, _: Strand, envelope: Envelope, room: Buf) -> Request {
        let (from, communicator) = (envelope.source as c_int, self.communicator);
        // SAFETY: the span lies within a block of this executor.
        self.post(room, envelope.tag, false, |address, length, tag| unsafe {
            output(|request| {
                MPI_Irecv(address.cast(), length, RSMPI_UINT8_T, from, tag, communicator, request)
            })
        })
    }

    fn work(&mut self, _: Strand, _: Rank, work: Work, _: Transport) -> Option<Request> {
        match work {
            Work::Copy { from, to } => self.memory.copy(self.span(from), self.span(to)),
            Work::Reduce { left, right, result } => {
                self.memory.reduce(self.operator, self.span(left), self.span(right), self.span(result));
            }
            // It stands for costs of the real library, and here the real ones are paid.
            Work::Compute(_) => {}
        }
        None
    }

    fn wait_all(&mut self, strand: Strand, requests: &[Request]) -> bool {
        for &Request(position) in requests {
            if self.forks == 0 && !self.is_complete(Request(position)) {
                // SAFETY: the handle is that of an open request.
                let status =
                    unsafe { output(|status| MPI_Wait(&mut self.handles[position as usize], status)) };
                self.complete(position as usize, &status);
            }
        }
        let missing = requests.iter().filter(|&&request| !self.is_complete(request)).count();
        match missing {
            0 => self.unused.extend(requests),
            _ => self.suspend(strand, requests, missing, true),
        }
        missing == 0
    }

    fn wait_any(&mut self, strand: Strand, requests: &[Request]) -> Option<usize> {
        let position = requests.iter().position(|&request| self.is_complete(request));
        match position {
            Some(position) => self.unused.push(requests[position]),
            None => self.suspend(strand, requests, 1, false),
        }
        position
    }

    fn fork(&mut self, _: Strand, _: Strand, _: Processor) {
        self.forks += 1;
    }

    fn join(&mut self, _: Strand, _: Strand) {
        self.forks -= 1;
    }

    fn next_ready(&mut self) -> Option<Strand> {
        while self.ready.is_empty() {
            let (count, mut position) = (self.handles.len() as c_int, 0);
            // SAFETY: each handle is that of an open request, or the null that MPI left in its place.
            let status = unsafe {
                output(|status| MPI_Waitany(count, self.handles.as_mut_ptr(), &mut position, status))
            };
            // `MPI_UNDEFINED` is negative.
            self.complete(position.try_into().ok()?, &status);
        }
        let strand = self.ready.pop_front()?;
        let wait = self.suspended.remove(&strand.0).filter(|wait| wait.waits_for_all);
        self.unused.extend(wait.into_iter().flat_map(|wait| wait.requests));
        Some(strand)
    }

    fn unmatched(&self) -> Vec<Unmatched> {
        Vec::new()
    }

    fn allocate(&mut self, _: Rank, scratch: Buf) {
        let block = self.spare_scratch.take(scratch.bytes(), |bytes| self.memory.allocate(bytes));
        self.scratch.insert(scratch.space, block);
    }

    fn release(&mut self, _: Rank, scratch: Space) {
        self.scratch.remove(&scratch).into_iter().for_each(|block| self.spare_scratch.put_back(block));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lanes_get_tags_within_the_limit_and_never_share_one() {
        // The limit is the least that MPI allows, and there are more lanes than tags.
        let mut tags = Tags { limit: 32767, lanes: FxHashMap::default() };
        let lanes = (0..=100).chain((0..40_000).map(|lane| 0x0101_0101 + lane));
        let mut given: Vec<c_int> = lanes.filter_map(|lane| tags.of(lane)).collect();
        assert_eq!(tags.of(0x0101_0101), Some(given[101]));
        let count = given.len();
        given.sort_unstable();
        given.dedup();
        assert!(given.len() == count && count > 20_000 && given[count - 1] <= 32767);
    }
}
