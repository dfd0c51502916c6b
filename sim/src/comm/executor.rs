//! What the engine, the checker and a real backend implement to run algorithms.

use collsim_models::{Rank, Time, Transport};

use super::{Buf, Space};

/// A sequential thread of control within a rank. A rank's main strand has the rank's own number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strand(pub u32);

/// An operation that was posted and not yet waited for.
#[must_use = "every request must be waited for"]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request(pub u32);

/// Sends and receives with equal envelopes match in the order of posting. Ranks are world ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Envelope {
    pub source: Rank,
    pub destination: Rank,
    pub tag: u32,
}

/// When a send completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SendMode {
    /// At once if the transport sends it eagerly, else once it is received.
    Standard,
    /// Only once the receive is posted and the data has arrived.
    Synchronous,
}

/// Local work that takes time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Copy {
        from: Buf,
        to: Buf,
    },
    /// `result = left ⊕ right`. The result may be either operand.
    Reduce {
        left: Buf,
        right: Buf,
        result: Buf,
    },
    /// Keeps the processor busy.
    Compute(Time),
}

/// Whose processor a new strand runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Processor {
    /// Its parent's, as non-blocking MPI calls do.
    Shared,
    /// One of its own, as GPU thread blocks do.
    Own,
}

/// Carries out the operations of all strands, and says which strand runs next.
///
/// A wait that cannot finish suspends its strand. Once it can, [`Executor::next_ready`] names the
/// strand. A wait for all requests is then over, and a wait for any is repeated.
pub trait Executor: std::any::Any {
    fn send(
        &mut self,
        strand: Strand,
        envelope: Envelope,
        data: Buf,
        mode: SendMode,
        via: Transport,
    ) -> Request;

    /// `room` may be larger than the message.
    fn receive(&mut self, strand: Strand, envelope: Envelope, room: Buf) -> Request;

    /// Returns a request unless the strand can go on at once.
    fn work(&mut self, strand: Strand, rank: Rank, work: Work, via: Transport) -> Option<Request>;

    /// Returns true if the wait is over at once. The requests are released when it is over.
    fn wait_all(&mut self, strand: Strand, requests: &[Request]) -> bool;

    /// Posts a receive on the second envelope and a send on the first, and waits for both. Most steps of
    /// most algorithms are this one call.
    fn sendrecv(
        &mut self,
        strand: Strand,
        [out, back]: [Envelope; 2],
        [data, room]: [&Buf; 2],
        via: Transport,
    ) -> bool {
        let requests =
            [self.receive(strand, back, *room), self.send(strand, out, *data, SendMode::Standard, via)];
        self.wait_all(strand, &requests)
    }

    /// Releases one complete request and returns its position.
    fn wait_any(&mut self, strand: Strand, requests: &[Request]) -> Option<usize>;

    /// `child` is unused, and at most one above every strand seen so far.
    fn fork(&mut self, parent: Strand, child: Strand, processor: Processor);

    /// `child` has ended.
    fn join(&mut self, parent: Strand, child: Strand);

    /// A suspended strand that can go on, or `None` if there will never be one.
    fn next_ready(&mut self) -> Option<Strand>;

    /// The same, if there is one before time moves on. Ranks that have yet to start may still post.
    fn ready_now(&mut self) -> Option<Strand> {
        None
    }

    /// The next strand, and one that is likely to run a few turns later, so that its state can be fetched meanwhile.
    fn next_two(&mut self) -> Option<(Strand, Strand)> {
        self.next_ready().map(|strand| (strand, strand))
    }

    /// The sends and receives that have no partner, to explain a deadlock.
    fn unmatched(&self) -> Vec<Unmatched>;

    /// Whether it matters which bytes are copied, and not only how many.
    fn follows_data(&self) -> bool {
        true
    }

    fn allocate(&mut self, _rank: Rank, _scratch: Buf) {}

    fn release(&mut self, _rank: Rank, _scratch: Space) {}

    /// The present strand enters a loop of `length` steps, of which it will take only some.
    fn sample_loop(&mut self, _length: u64) {}

    /// How far the strand has come. Executors without a clock stay at zero.
    fn now(&self, _strand: Strand) -> Time {
        Time::ZERO
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unmatched {
    Receive(Envelope),
    Send(Envelope),
}

impl std::fmt::Display for Unmatched {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Unmatched::Receive(Envelope { source, destination, .. }) => {
                write!(f, "rank {destination} waits for a message from rank {source}")
            }
            Unmatched::Send(Envelope { source, destination, .. }) => {
                write!(f, "rank {source} waits for rank {destination} to receive")
            }
        }
    }
}
