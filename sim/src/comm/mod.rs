//! The communicator interface that every algorithm is written against.
//!
//! An algorithm is an `async fn` that one rank runs. It names ranges of memory ([`Buf`]) and peers;
//! an [`Executor`] gives those operations a meaning: time in the engine, symbolic data in the checker.
//!
//! ```
//! use collsim_sim::comm::{Call, Comm};
//!
//! /// Each rank passes the block that it received last on to its right neighbour.
//! async fn ring_allgather(comm: &Comm<'_>, call: &Call<'_>) {
//!     let blocks = call.recv_blocks(comm);
//!     comm.copy(call.send, blocks.block(comm.rank())).await;
//!     for step in comm.repeat(comm.size() - 1) {
//!         let (held, due) = (blocks.block(comm.left(step)), blocks.block(comm.left(step + 1)));
//!         comm.sendrecv(comm.right(1), held, comm.left(1), due).await;
//!     }
//! }
//! ```

mod alone;
mod buffer;
mod call;
mod executor;
mod fold;
mod group;
mod record;
mod repeat;
mod runtime;

use std::future::{Future, pending, poll_fn};
use std::ops::Deref;
use std::task::Poll;

pub use alone::{Solo, alone, alone_in};
pub use buffer::{Blocks, Buf, Segments, Space};
pub use call::{Call, CallSpec, Counts, Offsets, WorldCall};
pub use collsim_models::Rank;
use collsim_models::{Time, Transport};
pub use executor::{Envelope, Executor, Processor, Request, SendMode, Strand, Unmatched, Work};
pub(crate) use fold::outermost_lane;
pub use fold::{Fold, Motion, Symmetry};
pub use group::Group;
pub use record::{Choice, Decision, Detail, Hazard, HazardKind, Record};
use repeat::Steps;
pub use repeat::{EDGE_STEPS, Likeness, Loop, Sampling};
pub(crate) use runtime::prefetch;
pub use runtime::{Deadlock, Finished, Runtime, Task, mean};
use runtime::{Fork, Wait};

/// Picks and runs an algorithm for a call: a library on one communicator. Algorithms that are built
/// from other collectives take one, which makes selection re-entrant.
pub trait Collectives {
    fn call<'a>(&'a self, comm: Comm<'a>, call: Call<'a>) -> Task<'a>;
}

/// Values of `Comm::decision` that are no position in the record.
const NO_DECISION: u16 = u16::MAX;
const UNRECORDED: u16 = u16::MAX - 1;

/// One rank's handle on a group of ranks. Peers are numbered within the group.
#[derive(Clone, Copy)]
pub struct Comm<'a> {
    runtime: &'a Runtime,
    group: &'a Group,
    rank: Rank,
    world_rank: Rank,
    tag: u32,
    decision: u16,
    transport: Transport,
}

impl<'a> Comm<'a> {
    fn new(runtime: &'a Runtime, group: &'a Group, rank: Rank) -> Comm<'a> {
        let (tag, decision, transport) = (0, NO_DECISION, Transport::default());
        Comm { runtime, group, rank, world_rank: rank, tag, decision, transport }
    }

    #[inline]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    #[inline]
    pub fn size(&self) -> u32 {
        self.group.size()
    }

    #[inline]
    pub fn world_rank(&self) -> Rank {
        self.world_rank
    }

    pub fn group(&self) -> &'a Group {
        self.group
    }

    /// The rank `distance` above this one, round the ring. `distance` is at most the size.
    #[inline]
    pub fn right(&self, distance: u32) -> Rank {
        let ahead = self.rank + distance;
        if ahead >= self.size() { ahead - self.size() } else { ahead }
    }

    /// The rank `distance` below this one, round the ring. `distance` is at most the size.
    #[inline]
    pub fn left(&self, distance: u32) -> Rank {
        self.right(self.size() - distance)
    }

    /// This rank's handle on `group`, in which it has number `rank`.
    pub fn within(&self, group: &'a Group, rank: Rank) -> Comm<'a> {
        debug_assert_eq!(group.world_rank(rank), self.world_rank);
        Comm { group, rank, ..*self }
    }

    /// A handle whose messages match only those of the same lane. Strands that may talk to one peer
    /// at the same time each need one. Lanes are numbered below 255 and nest four deep.
    pub fn lane(&self, lane: u32) -> Comm<'a> {
        assert!(lane < 0xff && self.tag <= 0xff_ffff, "lane {lane} within tag {:#x}", self.tag);
        Comm { tag: self.tag << 8 | (lane + 1), ..*self }
    }

    /// A handle whose messages and local work use `transport`.
    pub fn via(&self, transport: Transport) -> Comm<'a> {
        Comm { transport, ..*self }
    }

    #[inline]
    pub fn isend(&self, to: Rank, data: Buf) -> Request {
        self.isend_as(SendMode::Standard, to, data)
    }

    #[inline]
    pub fn isend_as(&self, mode: SendMode, to: Rank, data: Buf) -> Request {
        let envelope = self.address(to, data);
        self.runtime.executor.borrow_mut().send(
            self.runtime.current.get(),
            envelope,
            data,
            mode,
            self.transport,
        )
    }

    /// Also records the message.
    #[inline(always)]
    fn address(&self, to: Rank, data: Buf) -> Envelope {
        let (runtime, source, destination) = (self.runtime, self.world_rank, self.group.world_rank(to));
        if !matches!(self.transport, Transport::SharedSegment) && self.decision != UNRECORDED {
            runtime.messages.set(runtime.messages.get() + 1);
            if runtime.detail == Detail::Messages {
                runtime.list_message(source, destination, data.bytes());
            }
        }
        Envelope { source, destination, tag: self.tag }
    }

    #[inline(always)]
    fn expected_from(&self, from: Rank) -> Envelope {
        Envelope { source: self.group.world_rank(from), destination: self.world_rank, tag: self.tag }
    }

    #[inline]
    pub fn irecv(&self, from: Rank, room: Buf) -> Request {
        self.runtime.executor.borrow_mut().receive(self.runtime.current.get(), self.expected_from(from), room)
    }

    /// Waits for an array, slice or vector of requests.
    #[inline(always)]
    pub fn wait_all<R: AsRef<[Request]>>(&self, requests: R) -> impl Future<Output = ()> + use<'a, R> {
        let (Runtime { executor, current, .. }, mut requests) = (self.runtime, Some(requests));
        poll_fn(move |_| match requests.take() {
            Some(all)
                if !all.as_ref().is_empty()
                    && !executor.borrow_mut().wait_all(current.get(), all.as_ref()) =>
            {
                Poll::Pending
            }
            _ => Poll::Ready(()),
        })
    }

    #[inline]
    pub fn wait(&self, request: Request) -> impl Future<Output = ()> + use<'a> {
        self.wait_all([request])
    }

    /// Waits for one of the requests and returns its position. The others stay open.
    pub fn wait_any<'r>(&self, requests: &'r [Request]) -> impl Future<Output = usize> + use<'a, 'r> {
        let runtime = self.runtime;
        poll_fn(move |_| {
            let position = runtime.executor.borrow_mut().wait_any(runtime.current.get(), requests);
            position.map_or(Poll::Pending, Poll::Ready)
        })
    }

    // The blocking operations post when they are called, which keeps their arguments out of the
    // rank's saved state. Await them at once.

    #[inline]
    pub fn send(&self, to: Rank, data: Buf) -> impl Future<Output = ()> + use<'a> {
        self.wait(self.isend(to, data))
    }

    #[inline]
    pub fn recv(&self, from: Rank, room: Buf) -> impl Future<Output = ()> + use<'a> {
        self.wait(self.irecv(from, room))
    }

    /// Posts the receive, then the send, and waits for both.
    #[inline(always)]
    pub fn sendrecv(&self, to: Rank, data: Buf, from: Rank, room: Buf) -> impl Future<Output = ()> + use<'a> {
        let (runtime, envelopes) = (self.runtime, [self.address(to, data), self.expected_from(from)]);
        Wait {
            over: runtime.executor.borrow_mut().sendrecv(
                runtime.current.get(),
                envelopes,
                [&data, &room],
                self.transport,
            ),
        }
    }

    /// Sends to and receives from the same peer.
    #[inline(always)]
    pub fn exchange(&self, peer: Rank, data: Buf, room: Buf) -> impl Future<Output = ()> + use<'a> {
        self.sendrecv(peer, data, peer, room)
    }

    /// Copies between ranges of equal size, which may overlap. A copy onto itself costs nothing.
    #[inline]
    pub fn copy(&self, from: Buf, to: Buf) -> impl Future<Output = ()> + use<'a> {
        let needed = !from.is_empty() && (from.space, from.offset) != (to.space, to.offset);
        self.work(needed.then_some(Work::Copy { from, to }))
    }

    /// `result = left ⊕ right`, where `left` stems from lower ranks. `result` may be either operand.
    #[inline]
    pub fn reduce(&self, left: Buf, right: Buf, result: Buf) -> impl Future<Output = ()> + use<'a> {
        self.work((!result.is_empty()).then_some(Work::Reduce { left, right, result }))
    }

    /// Keeps this strand's processor busy.
    pub fn compute(&self, duration: Time) -> impl Future<Output = ()> + use<'a> {
        self.work((duration > Time::ZERO).then_some(Work::Compute(duration)))
    }

    #[inline]
    pub(crate) fn work(&self, work: Option<Work>) -> impl Future<Output = ()> + use<'a> {
        let Runtime { executor, current, .. } = self.runtime;
        let request = work.and_then(|work| {
            executor.borrow_mut().work(current.get(), self.world_rank, work, self.transport)
        });
        self.wait_all(Optional(request))
    }

    /// Temporary memory of the size and element type of `like`, until the guard is dropped.
    pub fn scratch(&self, like: Buf) -> Scratch<'a> {
        let space = self.runtime.next_scratch.get();
        self.runtime.next_scratch.set(Space(space.0.checked_add(1).unwrap_or(Space::FIRST_SCRATCH.0)));
        let buf = Buf::new(space, like.count, like.element);
        self.runtime.executor.borrow_mut().allocate(self.world_rank, buf);
        Scratch { runtime: self.runtime, rank: self.world_rank, buf }
    }

    /// Runs tasks side by side on this rank's processor, as non-blocking MPI calls progress. They start
    /// in the order given.
    pub fn together<'t, T>(&self, tasks: T) -> impl Future<Output = ()> + use<'a, 't, T>
    where
        T: IntoIterator<Item = Task<'t>>,
    {
        Fork::new(self.runtime, tasks, Processor::Shared)
    }

    /// Runs each task on a processor of its own, as a GPU runs thread blocks.
    pub fn in_parallel<'t, T>(&self, tasks: T) -> impl Future<Output = ()> + use<'a, 't, T>
    where
        T: IntoIterator<Item = Task<'t>>,
    {
        Fork::new(self.runtime, tasks, Processor::Own)
    }

    /// The steps `0..times` of a loop whose steps all do the same with other data, such as the segments
    /// of a pipeline or the laps of a ring.
    ///
    /// The engine may run only the first and last [`EDGE_STEPS`] and a sample between, and extrapolate.
    /// So all ranks that talk within the
    /// loop must repeat equally often, a message sent in step `k` must be for the peer's step `k` or a
    /// fixed few steps away, and buffers must be found from the step number alone.
    #[inline]
    pub fn repeat<N>(&self, times: N) -> impl Iterator<Item = N> + use<'a, N>
    where
        N: Into<u64> + TryFrom<u64>,
    {
        self.repeat_if(true, times)
    }

    /// [`Comm::repeat`] if the steps are `alike`, and else a plain loop.
    #[inline]
    pub fn repeat_if<N>(&self, alike: bool, times: N) -> impl Iterator<Item = N> + use<'a, N>
    where
        N: Into<u64> + TryFrom<u64>,
    {
        let likeness = if alike { Likeness::Alike } else { Likeness::None };
        Steps::new(self, times.into(), likeness).map_while(|step| N::try_from(step).ok())
    }

    /// [`Comm::repeat_if`] for steps that each have other peers, as those of an alltoall do.
    #[inline]
    pub fn repeat_for_peers(&self, alike: bool, peers: u32) -> impl Iterator<Item = u32> + use<'a> {
        Steps::new(self, peers.into(), if alike { Likeness::Peers } else { Likeness::None })
            .map(|step| step as u32)
    }

    /// [`Comm::repeat`] over the segments of a pipeline. These need a smaller sample than the hops of a ring, for
    /// which a loop about as long as its group is otherwise taken.
    #[inline]
    pub fn repeat_for_segments(&self, segments: u64) -> impl Iterator<Item = u64> + use<'a> {
        Steps::new(self, segments, Likeness::Segments)
    }

    /// Records what a library chose and why. Run the algorithm on the returned handle, so that nested
    /// choices and the time spent are attributed to this one.
    #[inline]
    pub fn decided(&self, choice: Choice, reason: impl Fn() -> String) -> Scope<'a> {
        if self.decision == UNRECORDED {
            return Scope { comm: *self };
        }
        let mut scope = Scope { comm: Comm { decision: NO_DECISION, ..*self } };
        if self.world_rank == 0 || self.runtime.detail >= Detail::Decisions {
            scope.open(self.decision, choice, &reason);
        }
        scope
    }

    /// A handle whose messages and decisions are left out of the record, for a benchmark's own calls.
    pub fn unrecorded(&self) -> Comm<'a> {
        Comm { decision: UNRECORDED, ..*self }
    }

    /// Notes the present time in [`Finished::timers`].
    pub fn start_timer(&self) {
        self.runtime.set_timer(self.world_rank, self.now());
    }

    /// Reports that the real call goes wrong here, but runs to its end.
    pub fn hazard(&self, kind: HazardKind, cause: impl FnOnce() -> String) {
        self.runtime.recorder.borrow_mut().hazard(kind, cause);
    }

    /// Reports that the real call goes no further, and ends the run. Never returns.
    pub fn abort(&self, kind: HazardKind, cause: String) -> impl Future<Output = ()> + use<> {
        self.hazard(kind, || cause);
        self.runtime.aborted.set(true);
        pending()
    }

    /// Whether it matters which bytes are copied, and not only how many.
    pub fn follows_data(&self) -> bool {
        self.runtime.executor.borrow().follows_data()
    }

    /// How far this strand has come in simulated time.
    pub fn now(&self) -> Time {
        self.runtime.executor.borrow().now(self.runtime.current.get())
    }
}

struct Optional(Option<Request>);

impl AsRef<[Request]> for Optional {
    #[inline(always)]
    fn as_ref(&self) -> &[Request] {
        self.0.as_slice()
    }
}

/// Temporary memory. `*scratch` is its [`Buf`].
pub struct Scratch<'a> {
    runtime: &'a Runtime,
    rank: Rank,
    buf: Buf,
}

impl Deref for Scratch<'_> {
    type Target = Buf;
    fn deref(&self) -> &Buf {
        &self.buf
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        self.runtime.executor.borrow_mut().release(self.rank, self.buf.space);
    }
}

/// A [`Comm`] for the duration of one recorded decision.
pub struct Scope<'a> {
    comm: Comm<'a>,
}

impl Scope<'_> {
    #[cold]
    fn open(&mut self, parent: u16, choice: Choice, reason: &dyn Fn() -> String) {
        let Comm { runtime, world_rank, .. } = self.comm;
        let parent = (parent != NO_DECISION).then_some(parent.into());
        let position = runtime.recorder.borrow_mut().decide(parent, self.size(), world_rank, choice, reason);
        self.comm.decision =
            position.try_into().ok().filter(|&known| known < UNRECORDED).unwrap_or(NO_DECISION);
        // The start is subtracted now and the end added on drop, so the guard stores no time.
        self.account(1, |total, now| total.wrapping_sub(now));
    }

    fn account(&self, calls: u64, combine: fn(u64, u64) -> u64) {
        let mut recorder = self.runtime.recorder.borrow_mut();
        let decision = recorder.record.decisions.get_mut(usize::from(self.decision));
        if let Some(decision) = decision.filter(|decision| decision.witness == self.world_rank) {
            decision.calls += calls;
            decision.time = Time(combine(decision.time.0, self.now().0));
        }
    }
}

impl<'a> Deref for Scope<'a> {
    type Target = Comm<'a>;
    fn deref(&self) -> &Comm<'a> {
        &self.comm
    }
}

impl Drop for Scope<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.decision < UNRECORDED {
            self.account(0, u64::wrapping_add);
        }
    }
}

/// A single algorithm as [`Collectives`], to check or simulate it without a library around it.
pub struct Only<A>(pub A);

impl<A: AsyncFn(&Comm<'_>, &Call<'_>)> Collectives for Only<A> {
    fn call<'a>(&'a self, comm: Comm<'a>, call: Call<'a>) -> Task<'a> {
        Box::pin(async move { (self.0)(&comm, &call).await })
    }
}
