//! What a thread block can do: wait for a chunk, work on it, and pass it on.

use std::future::Future;
use std::ops::Range;

use collsim_models::{Carrier, GpuProtocol, Rank, Store, Transport};
use smallvec::SmallVec;

use super::laps::Laps;
use crate::comm::{Buf, Comm, Request, Scratch, SendMode, Space, Work};

/// The buffer of a connection has this many slots.
pub const SLOTS: u64 = 8;

/// Threads load and store this many bytes at once.
const GRAIN_BYTES: u32 = 16;

/// Stores of no more than one line are too few to load a link.
const LINE_BYTES: u64 = 128;

/// Keeps apart the messages of one channel that can pass between the same two ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Round a ring, or towards the root of a tree.
    Forward,
    Back,
    IntoFabric,
    OutOfFabric,
}

impl Stream {
    fn opposite(self) -> Stream {
        match self {
            Stream::Forward => Stream::Back,
            Stream::Back => Stream::Forward,
            Stream::IntoFabric => Stream::OutOfFabric,
            Stream::OutOfFabric => Stream::IntoFabric,
        }
    }
}

/// The way to a peer. What comes from that peer is on the opposite stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub peer: Rank,
    pub stream: Stream,
    pub store: Store,
    pub carrier: Carrier,
}

impl Link {
    pub fn is_remote(&self) -> bool {
        matches!(self.carrier, Carrier::Network { .. })
    }
}

/// Where a block writes what it sends to `targets`, of which one at most is not across the network.
pub(super) fn store_for(targets: &[Link]) -> Store {
    targets.iter().map(|link| link.store).find(|&store| store != Store::Own).unwrap_or(Store::Own)
}

/// For a step that is made of several pieces of work in the block's own memory.
pub(super) fn store_within_step(is_first: bool) -> Store {
    if is_first { Store::Own } else { Store::OwnFurther }
}

/// How the blocks of a kernel work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    pub protocol: GpuProtocol,
    /// In elements.
    pub chunk: u64,
    /// A block has `1 / split` of the threads that it could have.
    pub split: u8,
    /// Of those, a short call starts only `1 / thinned`.
    pub thinned: u8,
    /// The chunks of a last lap are multiples of this many bytes.
    pub grain: u32,
}

impl Tuning {
    /// With all threads.
    pub fn new(protocol: GpuProtocol, chunk: u64) -> Tuning {
        Tuning { protocol, chunk, split: 1, thinned: 1, grain: GRAIN_BYTES }
    }
}

/// One rank's part of a call.
pub struct Kernel<'a> {
    pub comm: Comm<'a>,
    pub input: Buf,
    pub output: Buf,
    /// These stand for the buffers of the connections. A chunk keeps its offset in them.
    outgoing: Scratch<'a>,
    incoming: [Scratch<'a>; 2],
}

impl<'a> Kernel<'a> {
    pub fn new(comm: Comm<'a>, input: Buf, output: Buf) -> Kernel<'a> {
        let end = input.byte_range().end.max(output.byte_range().end);
        // Two more elements at the end serve as flags.
        let room = Buf::new(Space::INPUT, end / u64::from(input.element) + 2, input.element);
        Kernel {
            comm,
            input,
            output,
            outgoing: comm.scratch(room),
            incoming: [(); 2].map(|()| comm.scratch(room)),
        }
    }

    /// Where `data` waits while it is being sent.
    #[inline]
    pub(super) fn outgoing(&self, data: Buf) -> Buf {
        Buf { space: self.outgoing.space, ..data }
    }

    /// Where the counterpart of `data` arrives from a peer.
    #[inline]
    pub(super) fn incoming(&self, from: &Link, data: Buf) -> Buf {
        Buf { space: self.incoming[from.stream as usize % 2].space, ..data }
    }

    pub(super) fn laps(&self, share: Range<u64>, tuning: Tuning, parts: u32) -> Laps {
        let grain = (tuning.grain / self.input.element).max(1);
        Laps { start: share.start, end: share.end, chunk: tuning.chunk, parts, grain }
    }

    /// Work that takes no time of its own.
    #[inline]
    pub(super) fn fused(&self, work: Work) -> impl Future<Output = ()> + use<'a> {
        self.comm.via(Transport::Fused).work(Some(work).filter(|work| !result_of(work).is_empty()))
    }

    /// One of `groups` equal groups of the threads of a channel's block.
    pub(super) fn block(&self, channel: u32, tuning: Tuning, groups: u8) -> Block<'_, 'a> {
        let Tuning { protocol, split, thinned, .. } = tuning;
        let (channel, split) = (channel as u8, split.saturating_mul(groups));
        Block { kernel: self, channel, protocol, split, thinned, depth: SLOTS as u8, open: SmallVec::new() }
    }
}

#[inline]
fn result_of(work: &Work) -> Buf {
    match *work {
        Work::Copy { to: result, .. } | Work::Reduce { result, .. } => result,
        Work::Compute(_) => Buf::EMPTY,
    }
}

pub(super) struct Block<'k, 'a> {
    pub kernel: &'k Kernel<'a>,
    channel: u8,
    protocol: GpuProtocol,
    split: u8,
    thinned: u8,
    /// Messages that fit the buffer of one connection.
    pub depth: u8,
    /// Sends that hold a slot, oldest first.
    open: SmallVec<Request, { SLOTS as usize }>,
}

impl<'a> Block<'_, 'a> {
    #[inline]
    fn on(&self, stream: Stream) -> Comm<'a> {
        self.kernel.comm.lane(self.channel.into()).lane(stream as u32)
    }

    #[inline]
    pub fn repeat(&self, times: u64) -> impl Iterator<Item = u64> + use<'a> {
        self.kernel.comm.repeat(times)
    }

    #[inline]
    pub fn receive(&self, from: &Link, room: Buf) -> impl Future<Output = ()> + use<'a> {
        self.kernel.comm.wait(self.post_receive(from, room))
    }

    #[inline]
    pub fn post_receive(&self, from: &Link, room: Buf) -> Request {
        self.on(from.stream.opposite()).irecv(from.peer, room)
    }

    /// A step without data still updates its flags.
    #[inline]
    pub fn work(&self, mut work: Work, mut store: Store) -> impl Future<Output = ()> + use<'a> {
        let result = result_of(&work);
        if result.is_empty() {
            let flags = *self.kernel.outgoing;
            let (from, to) = flags.slice(flags.count - 2..flags.count).split_at(1);
            work = Work::Copy { from, to };
        }
        if result.bytes() <= LINE_BYTES && store != Store::OwnFurther {
            store = Store::Own;
        }
        let Block { kernel, protocol, split, thinned, .. } = *self;
        kernel.comm.via(Transport::GpuThreads { protocol, split, thinned, store }).work(Some(work))
    }

    /// `later` messages will follow on this connection. Only a slot that one of them needs is waited for:
    /// a kernel ends without knowing that its last chunks have been read.
    #[inline]
    pub fn send(&mut self, to: &Link, data: Buf, later: u64) {
        let mode = if later >= self.depth.into() { SendMode::Synchronous } else { SendMode::Standard };
        let message = Transport::GpuMessage { protocol: self.protocol, carrier: to.carrier };
        let request = self.on(to.stream).via(message).isend_as(mode, to.peer, data);
        self.open.push(request);
    }

    /// Waits until each of the connections that the block sends on in turn has a free slot.
    #[inline]
    pub async fn make_room(&mut self, connections: usize) {
        if connections > 0 && self.open.len() >= connections * usize::from(self.depth) {
            self.kernel.comm.wait_all(&self.open[..connections]).await;
            self.open.drain(..connections);
        }
    }

    /// One step: does `work` and sends the result to all of `targets`.
    ///
    /// With LL and LL128 each line carries its own flag, so the next GPU starts on a chunk when its first
    /// line is there. Simple, and the network in any protocol, wait for the whole.
    #[inline]
    pub fn pass<'s>(
        &'s mut self,
        work: Work,
        store: Store,
        targets: &'s [Link],
        later: u64,
    ) -> impl Future<Output = ()> {
        let (working, data, flagged) =
            (self.work(work, store), result_of(&work), self.protocol != GpuProtocol::Simple);
        let cuts_through =
            move |link: &&Link| flagged && matches!(link.carrier, Carrier::NvLink | Carrier::Pcie);
        targets.iter().filter(cuts_through).for_each(|link| self.send(link, data, later));
        async move {
            working.await;
            targets.iter().filter(|link| !cuts_through(link)).for_each(|link| self.send(link, data, later));
            self.make_room(targets.len()).await;
        }
    }

    pub fn finish(&self) -> impl Future<Output = ()> {
        self.kernel.comm.wait_all(&self.open)
    }
}
