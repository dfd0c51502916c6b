//! What the MPI library's point-to-point layer costs on a machine.

use serde::{Deserialize, Serialize};

use crate::{Bytes, Rate, Time};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mpi {
    /// Processor time to enter a collective call.
    pub call_overhead: Time,
    /// How much later than the first the last rank leaves a barrier, for each doubling of the nodes. It
    /// delays a call that is timed from a common start, where no barrier is simulated.
    pub barrier_skew: Time,
    pub shared_memory: Protocol,
    pub network: Protocol,
    /// Whether all ranks with host buffers take the first of their nearest NICs, as UCX does, rather than
    /// the least used.
    pub first_nic: bool,
    /// NICs that one rendezvous message is striped over. The default is one.
    pub rails: Option<u32>,
    /// When two ranks send each other larger messages at once, both directions share one rate: each
    /// side's requests to read wait behind the data that it is sending.
    pub half_duplex_above: Option<Bytes>,
    /// The most that all ranks of a node together can copy from one of them, whose pages the kernel
    /// pins under one lock.
    pub source_rate: Rate,
    pub across_sockets: AcrossSockets,
    /// Present if messages between nodes go over TCP.
    pub tcp: Option<Tcp>,
    pub fresh_pages: FreshPages,
}

impl Mpi {
    pub fn queues_replies(&self) -> bool {
        self.tcp.is_some_and(|tcp| tcp.queued_replies)
    }

    pub fn burst(&self) -> Option<Bytes> {
        self.tcp.map(|tcp| tcp.burst).filter(|burst| burst.0 > 0)
    }

    /// From a common start until the ranks on `nodes` nodes have all entered a call.
    pub fn entry_time(&self, nodes: u32) -> Time {
        self.call_overhead + self.barrier_skew * u64::from(nodes.next_power_of_two().ilog2())
    }
}

/// The page faults of temporary buffers that the allocator gives back to the kernel after every call.
/// The sizes default to those of glibc.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FreshPages {
    /// A buffer of this size or more is mapped for itself.
    pub mapped_from: Bytes,
    /// At which a core faults in its pages.
    pub mapped_rate: Rate,
    /// Buffers from this size up come from the top of the heap, which is trimmed if they take twice as
    /// much as the largest of them.
    pub trimmed_from: Bytes,
    pub trimmed_rate: Rate,
}

impl Default for FreshPages {
    fn default() -> FreshPages {
        FreshPages {
            mapped_from: Bytes(32 << 20),
            mapped_rate: Rate::UNLIMITED,
            trimmed_from: Bytes(256 << 10),
            trimmed_rate: Rate::UNLIMITED,
        }
    }
}

/// What TCP, and the links that it runs on, may add. `calibrate` looks for each of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tcp {
    /// Whether the reply of a handshake waits behind the data that its rank is sending to the same peer.
    pub queued_replies: bool,
    /// The data that waits in the queue of a busy NIC, and which the handshakes with other peers wait behind.
    /// It needs `queued_replies`.
    pub backlog: Bytes,
    /// The most that a NIC carries in both directions together, as acknowledgements go against the data.
    pub duplex_rate: Rate,
    /// What an idle link lets through at once, if its rate is that of a shaper's token bucket.
    pub burst: Bytes,
}

/// What changes for a message through shared memory when it goes to another socket.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AcrossSockets {
    /// Further processor time, to take the queue's cache lines from the receiver.
    pub send_overhead: Time,
    /// The most that a core can copy.
    pub copy_rate: Rate,
}

/// An eager message too large for its descriptor goes through a buffer, which must then be fetched.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Buffered {
    pub above: Bytes,
    /// Further processor time of the sender.
    pub overhead: Time,
    pub latency: Time,
}

/// A NIC reads a larger eager message from the sender's own buffer, so the send lasts until it is
/// acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ZeroCopy {
    pub above: Bytes,
    /// Further processor time on each side.
    pub overhead: Time,
    pub latency: Time,
    /// Of the receiver's copy, as far as it does not overlap with the arrival of later fragments.
    pub copy_rate: Rate,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Protocol {
    pub send_overhead: Time,
    pub receive_overhead: Time,
    /// Messages up to this size, header included, are copied and sent without waiting for the receiver.
    pub eager_limit: Bytes,
    /// Of each side's copy of such a message. The default is the core's own rate.
    pub eager_copy_rate: Option<Rate>,
    pub buffered: Buffered,
    /// Only between nodes.
    pub zero_copy: Option<ZeroCopy>,
    /// Whether larger ones cost a request and a reply before their data moves.
    pub handshake: bool,
    /// Further processor time on each side of such a message, for registration or system calls.
    pub rendezvous_overhead: Time,
    /// Further delay of such a message, in which the processors are free.
    pub rendezvous_latency: Time,
    /// Added to every message.
    pub header: Bytes,
    /// The most that one message can reach.
    pub rate: Rate,
}
