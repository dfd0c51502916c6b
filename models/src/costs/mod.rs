//! What a message or a piece of local work costs on a cluster: the hardware as the engine sees it.
//!
//! The life of a message, with `L` the latency of its [`Path`]:
//!
//! ```text
//! eager       send overhead, copy | drain | L                  | receive overhead, copy
//! rendezvous  send overhead | L, match, L | L | drain          | receive overhead
//!                             handshake
//! ```
//!
//! While it drains it takes its max-min fair share of every [`Hop`], up to the path's own rate.

mod faults;
mod gpu;
mod gpu_buffers;
mod gpu_links;
mod host;
mod resources;

use resources::Resources;
pub use resources::add_hop;

use crate::cluster::Seat;
pub use crate::fabric::Hop;
use crate::{Buffers, Bytes, Cluster, Rank, Time, Transport};

/// Processor time for one message or piece of work.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Overhead {
    pub fixed: Time,
    pub ps_per_byte: f64,
}

impl Overhead {
    #[inline]
    pub fn of(self, bytes: u64) -> Time {
        if self.ps_per_byte == 0.0 {
            self.fixed
        } else {
            self.fixed + Time::of_bytes(bytes, self.ps_per_byte)
        }
    }
}

/// When the data of a message starts to move, and when the send is complete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Delivery {
    /// Moves at once. The send is complete when the message gets its turn on the connection.
    #[default]
    Eager,
    /// Moves at once. The send is complete one latency after the message has arrived and been matched.
    Acknowledged,
    /// Moves when both sides have posted. Both complete on arrival.
    Rendezvous { handshake: bool },
}

/// The costs that many paths have in common.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Terms {
    pub delivery: Delivery,
    pub send: Overhead,
    pub receive: Overhead,
    /// For each byte that the receiver's own processor moves while the message drains.
    pub copier_ps_per_byte: f64,
    pub header: u64,
    /// Least time between two messages through the path's gate.
    pub gap: Time,
    /// Whether the machine's [`Tcp`](crate::machine::Tcp) applies.
    pub over_tcp: bool,
}

/// Where a message goes. Its hops are handed over beside it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Path {
    /// Position in [`Costs::terms`].
    pub terms: u16,
    pub latency: Time,
    /// The message's own speed limit.
    pub ps_per_byte: f64,
    /// The sending NIC or GPU proxy thread, numbered below [`Costs::gates`].
    pub gate: Option<u32>,
}

/// Messages with equal keys have equal paths, and so equal rates. A key is cheap and a path is not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PathKey(u64, u64);

impl PathKey {
    /// `details` is whatever else the path depends on, such as NUMA domains and NICs.
    #[inline]
    pub fn new(terms: u16, nodes: [u32; 2], details: [u8; 6]) -> PathKey {
        let ([a, b], [c, d, e, f, g, h]) = (terms.to_le_bytes(), details);
        PathKey(u64::from(nodes[0]) << 32 | u64::from(nodes[1]), u64::from_le_bytes([a, b, c, d, e, f, g, h]))
    }

    /// The nodes, and all the rest.
    #[inline]
    pub fn parts(self) -> ([u32; 2], u64) {
        ([(self.0 >> 32) as u32, self.0 as u32], self.1)
    }
}

/// A message, as far as its costs go.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub from: Rank,
    pub to: Rank,
    pub bytes: u64,
    pub synchronous: bool,
    pub via: Transport,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LocalWork {
    Copy,
    Reduce,
}

/// A cluster's costs for one simulation.
pub struct Costs {
    cluster: std::sync::Arc<Cluster>,
    resources: Resources,
    terms: Vec<Terms>,
    host: host::HostCosts,
    /// Where the terms of GPU kernels, and those of MPI on GPU buffers, begin.
    kernel_terms: u16,
    gpu_buffer_terms: u16,
    buffers: Buffers,
    slowdowns: rustc_hash::FxHashMap<u32, f64>,
}

impl Costs {
    /// `working_set` is the size of one rank's buffers, which decides how much of them stays in cache.
    pub fn new(cluster: std::sync::Arc<Cluster>, working_set: Bytes) -> crate::Result<Costs> {
        let mut terms = Vec::new();
        let host = host::HostCosts::new(&cluster, working_set, &mut terms);
        let kernel_terms = terms.len() as u16;
        terms.extend(gpu::terms(&cluster.machine().node));
        let gpu_buffer_terms = terms.len() as u16;
        terms.extend(gpu_buffers::terms(cluster.machine(), &host));
        let (resources, buffers) = (Resources::new(&cluster)?, cluster.buffers());
        let slowdowns = faults::slowdowns(&cluster, &resources);
        Ok(Costs { slowdowns, resources, terms, host, kernel_terms, gpu_buffer_terms, buffers, cluster })
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Every [`Hop::link`] is below this.
    pub fn links(&self) -> u32 {
        self.resources.count()
    }

    /// What the link is, for people.
    pub fn link_name(&self, link: u32) -> String {
        match link < self.cluster.router().links() {
            true => self
                .cluster
                .router()
                .wire(link)
                .map_or("detours through other groups".into(), |wire| wire.name),
            false => self.resources.name(&self.cluster.machine().node, link),
        }
    }

    pub fn gates(&self) -> u32 {
        let node = &self.cluster.machine().node;
        self.cluster.placement().nodes() * (node.nics.len() + node.gpus.len()) as u32
    }

    #[inline]
    pub fn terms(&self, position: u16) -> &Terms {
        &self.terms[usize::from(position)]
    }

    #[inline]
    fn is_mpi_on_gpus(&self, via: Transport) -> bool {
        self.buffers == Buffers::Gpu && matches!(via, Transport::Mpi)
    }

    /// A number for each rank, counting up from 0. Ranks with the same one are alike in every [`Costs::key`].
    pub fn locales(&self) -> Vec<u32> {
        let by_core = self.resources.sources.is_limited();
        let place = |rank| {
            let seat = self.cluster.seat(rank);
            Seat { core: if by_core { seat.core } else { 0 }, ..seat }
        };
        let mut locale = 0;
        let next = |rank: Rank| {
            locale += u32::from(place(rank) != place(rank.saturating_sub(1)));
            locale
        };
        (0..self.cluster.ranks()).map(next).collect()
    }

    #[inline(always)]
    pub fn key(&self, transfer: &Transfer) -> PathKey {
        match transfer.via {
            Transport::GpuMessage { protocol, carrier } => self.kernel_key(transfer, protocol, carrier),
            via if self.is_mpi_on_gpus(via) => self.gpu_buffer_key(transfer),
            _ => self.host_key(transfer),
        }
    }

    /// Appends the path's hops to `hops`, each link once.
    pub fn path(&self, transfer: &Transfer, hops: &mut Vec<Hop>) -> Path {
        let known = hops.len();
        let path = match transfer.via {
            Transport::GpuMessage { protocol, carrier } => {
                self.kernel_path(transfer, protocol, carrier, hops)
            }
            via if self.is_mpi_on_gpus(via) => self.gpu_buffer_path(transfer, hops),
            _ => self.host_path(transfer, hops),
        };
        self.slow_down(&mut hops[known..]);
        path
    }

    /// The least time that local work takes. It has a key if it also competes for bandwidth.
    #[inline]
    pub fn work(&self, rank: Rank, work: LocalWork, via: Transport) -> (Overhead, Option<PathKey>) {
        match via {
            Transport::Fused => (Overhead::default(), None),
            Transport::GpuThreads { protocol, split, thinned, store } => {
                self.kernel_work(rank, gpu::Threads { work, protocol, split, thinned }, store)
            }
            Transport::HostDevice => self.staging_work(rank),
            via if self.is_mpi_on_gpus(via) && work == LocalWork::Copy => (self.copy_on_gpu(), None),
            _ => self.host_work(rank, work),
        }
    }

    /// The path of local work that has a key.
    pub fn work_path(&self, rank: Rank, work: LocalWork, via: Transport, hops: &mut Vec<Hop>) -> Path {
        let known = hops.len();
        let path = match via {
            Transport::GpuThreads { protocol, split, thinned, store } => {
                let threads = gpu::Threads { work, protocol, split, thinned };
                let path = self.kernel_work_path(rank, threads, store, hops);
                Path { ps_per_byte: path.ps_per_byte * self.cluster.slowdown(rank), ..path }
            }
            Transport::HostDevice => self.staging_path(rank, hops),
            _ => self.host_work_path(rank, work, hops),
        };
        self.slow_down(&mut hops[known..]);
        path
    }
}
