//! Costs of messages and local work on host memory.

use super::resources::{Direction, add_hop};
use super::{Costs, Delivery, Hop, LocalWork, Overhead, Path, PathKey, Terms, Transfer};
use crate::cluster::Seat;
use crate::machine::{Attachment, Machine, Protocol};
use crate::{Bytes, Rank, Rate, Time, Transport};

/// The ways of moving host data, in the order of their [`Terms`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub(super) enum Way {
    /// The sender copies into shared memory and the receiver copies out.
    NodeEager,
    /// The receiver copies straight from the sender's buffer.
    NodeRendezvous,
    NetworkEager,
    NetworkRendezvous,
    SharedSegment,
    Offload,
    Work,
}

pub(super) struct HostCosts {
    /// The share of the buffers that comes from memory rather than cache.
    uncached: f64,
    copy_ps_per_byte: f64,
    reduce_ps_per_byte: f64,
    /// Payloads below these are eager: within a node, and between nodes.
    eager_below: [u64; 2],
    pub core_latency: [Time; 4],
    /// Whether a copy between two cores can meet another one on a shared resource.
    copies_compete: bool,
}

impl HostCosts {
    /// Appends the terms of each [`Way`] to the empty `terms`.
    pub fn new(machine: &Machine, working_set: Bytes, terms: &mut Vec<Terms>) -> HostCosts {
        let (node, core, mpi) = (&machine.node, &machine.node.core, &machine.mpi);
        let uncached = 1.0 - (core.cache.0 as f64 / working_set.0.max(1) as f64).min(1.0);
        let blend = |memory: Rate, cached: Option<Rate>| {
            uncached * memory.ps_per_byte() + (1.0 - uncached) * cached.unwrap_or(memory).ps_per_byte()
        };
        let eager_below = |protocol: &Protocol| match protocol.eager_limit.0 {
            0 => 0,
            limit => (limit + 1).saturating_sub(protocol.header.0),
        };
        let costs = HostCosts {
            uncached,
            copy_ps_per_byte: blend(core.copy_rate, core.cached_copy_rate),
            reduce_ps_per_byte: blend(core.reduce_rate, core.cached_reduce_rate),
            eager_below: [eager_below(&mpi.shared_memory), eager_below(&mpi.network)],
            core_latency: node.latency.by_distance(),
            copies_compete: (uncached > 0.0 && node.memory.is_limited()) || node.socket_link.is_limited(),
        };
        terms.extend(<Way as strum::VariantArray>::VARIANTS.iter().map(|&way| costs.terms(machine, way)));
        costs
    }

    pub fn terms(&self, machine: &Machine, way: Way) -> Terms {
        let (mpi, gap) = (&machine.mpi, machine.node.nic.message_gap);
        let copying = |fixed: Time| Overhead { fixed, ps_per_byte: self.copy_ps_per_byte };
        let eager = |protocol: &Protocol| Terms {
            send: copying(protocol.send_overhead),
            receive: copying(protocol.receive_overhead),
            header: protocol.header.0,
            ..Terms::default()
        };
        let rendezvous = |protocol: &Protocol| Terms {
            delivery: Delivery::Rendezvous { handshake: protocol.handshake },
            send: Overhead { fixed: protocol.send_overhead + protocol.rendezvous_overhead, ps_per_byte: 0.0 },
            receive: Overhead {
                fixed: protocol.receive_overhead + protocol.rendezvous_overhead,
                ps_per_byte: 0.0,
            },
            header: protocol.header.0,
            ..Terms::default()
        };
        match way {
            Way::NodeEager => eager(&mpi.shared_memory),
            Way::NodeRendezvous => {
                Terms { copier_ps_per_byte: self.copy_ps_per_byte, ..rendezvous(&mpi.shared_memory) }
            }
            Way::NetworkEager => Terms { gap, ..eager(&mpi.network) },
            Way::NetworkRendezvous => Terms { gap, ..rendezvous(&mpi.network) },
            Way::SharedSegment => Terms { receive: copying(Time::ZERO), ..Terms::default() },
            Way::Offload => Terms { gap, header: mpi.network.header.0, ..Terms::default() },
            Way::Work => Terms::default(),
        }
    }

    #[inline]
    pub fn way(&self, transfer: &Transfer, same_node: bool) -> Way {
        let eager = !transfer.synchronous && transfer.bytes < self.eager_below[usize::from(!same_node)];
        match (transfer.via, same_node, eager) {
            (Transport::Offload, ..) => Way::Offload,
            (Transport::SharedSegment, true, _) => Way::SharedSegment,
            (_, true, true) => Way::NodeEager,
            (_, true, false) => Way::NodeRendezvous,
            (_, false, true) => Way::NetworkEager,
            (_, false, false) => Way::NetworkRendezvous,
        }
    }
}

/// Position in [`HostCosts::core_latency`].
#[inline]
fn core_distance(a: Seat, b: Seat) -> u8 {
    if a.socket != b.socket {
        3
    } else if a.numa != b.numa {
        2
    } else {
        u8::from(a.cache != b.cache)
    }
}

pub(super) fn memory_of(seat: Seat) -> Attachment {
    Attachment { numa: seat.numa.into(), switch: None }
}

impl Costs {
    #[inline(always)]
    pub(super) fn host_key(&self, transfer: &Transfer) -> PathKey {
        let (from, to) = (self.cluster.seat(transfer.from), self.cluster.seat(transfer.to));
        let way = self.host.way(transfer, from.node == to.node);
        let (nodes, details) = match way {
            Way::NodeRendezvous if self.host.copies_compete => {
                ([from.node; 2], [core_distance(from, to), from.numa, to.numa, 0, 0, 0])
            }
            // These touch no shared resource, so all nodes can share one path.
            Way::NodeEager | Way::NodeRendezvous | Way::SharedSegment => {
                ([0; 2], [core_distance(from, to), 0, 0, 0, 0, 0])
            }
            _ => ([from.node, to.node], [0, from.numa, to.numa, from.nic, to.nic, 0]),
        };
        PathKey::new(way as u16, nodes, details)
    }

    pub(super) fn host_path(&self, transfer: &Transfer, hops: &mut Vec<Hop>) -> Path {
        let (from, to) = (self.cluster.seat(transfer.from), self.cluster.seat(transfer.to));
        let machine = self.cluster.machine();
        let way = self.host.way(transfer, from.node == to.node);
        let between_cores = Path {
            terms: way as u16,
            latency: self.host.core_latency[usize::from(core_distance(from, to))],
            ps_per_byte: machine.mpi.shared_memory.rate.ps_per_byte(),
            gate: None,
        };
        if matches!(way, Way::NodeEager | Way::SharedSegment) {
            return between_cores;
        }
        for seat in [from, to] {
            self.resources.memory.load(seat.node, seat.numa.into(), self.host.uncached, hops);
        }
        if way == Way::NodeRendezvous {
            self.resources.cross(&machine.node, from.node, [memory_of(from), memory_of(to)], 1.0, hops);
            return Path {
                ps_per_byte: between_cores.ps_per_byte.max(self.host.copy_ps_per_byte),
                ..between_cores
            };
        }
        let rails = if way == Way::NetworkRendezvous { machine.mpi.rails.unwrap_or(1) } else { 1 };
        let ends =
            [from, to].map(|seat| End { node: seat.node, nic: seat.nic.into(), data: memory_of(seat) });
        let path = self.network_path(ends, rails, hops);
        Path { terms: way as u16, ps_per_byte: machine.mpi.network.rate.ps_per_byte(), ..path }
    }

    /// From the data on one node through NICs and fabric to the data on another, striped over `rails`
    /// neighbouring NICs. The caller sets the terms and the speed limit.
    pub(super) fn network_path(&self, [from, to]: [End; 2], rails: u32, hops: &mut Vec<Hop>) -> Path {
        let (layout, resources) = (&self.cluster.machine().node, &self.resources);
        let (nics, share) = (layout.nics.len() as u32, 1.0 / f64::from(rails));
        let mut latency = Time::ZERO;
        for rail in 0..rails {
            let nic = |end: End| if rails == 1 { end.nic } else { (end.nic / rails * rails + rail) % nics };
            let (out, into) = (nic(from), nic(to));
            let ports = (self.cluster.port(from.node, out), self.cluster.port(to.node, into));
            let known = hops.len();
            latency = latency.max(self.cluster.router().route(ports.0, ports.1, hops));
            if rails > 1 {
                for hop in hops.split_off(known) {
                    add_hop(Hop { ps_per_byte: hop.ps_per_byte * share, ..hop }, hops);
                }
            }
            resources.cross(layout, from.node, [from.data, layout.nics[out as usize]], share, hops);
            resources.nics.load_directed(from.node, out, Direction::Out, share, hops);
            resources.nics.load_directed(to.node, into, Direction::In, share, hops);
            resources.cross(layout, to.node, [layout.nics[into as usize], to.data], share, hops);
        }
        let [_, _, within_socket, across_sockets] = self.host.core_latency;
        for end in [from, to] {
            latency += layout.nic.latency + layout.pcie.latency;
            if across_sockets > within_socket
                && layout.separation(end.data, layout.nics[end.nic as usize]) == 3
            {
                latency += across_sockets - within_socket;
            }
        }
        Path { latency, gate: Some(from.node * nics + from.nic), ..Path::default() }
    }

    #[inline]
    pub(super) fn host_work(&self, rank: Rank, work: LocalWork) -> (Overhead, Option<PathKey>) {
        let key = (self.host.uncached > 0.0 && self.resources.memory.is_limited()).then(|| {
            let seat = self.cluster.seat(rank);
            PathKey::new(Way::Work as u16, [seat.node; 2], [work as u8, seat.numa, 0, 0, 0, 0])
        });
        (Overhead { fixed: Time::ZERO, ps_per_byte: self.core_ps_per_byte(work) }, key)
    }

    pub(super) fn host_work_path(&self, rank: Rank, work: LocalWork, hops: &mut Vec<Hop>) -> Path {
        let seat = self.cluster.seat(rank);
        self.resources.memory.load(
            seat.node,
            seat.numa.into(),
            work.memory_streams() * self.host.uncached,
            hops,
        );
        Path { terms: Way::Work as u16, ps_per_byte: self.core_ps_per_byte(work), ..Path::default() }
    }

    #[inline]
    fn core_ps_per_byte(&self, work: LocalWork) -> f64 {
        match work {
            LocalWork::Copy => self.host.copy_ps_per_byte,
            LocalWork::Reduce => self.host.reduce_ps_per_byte,
        }
    }
}

/// One end of a path through the network.
#[derive(Clone, Copy, Debug)]
pub(super) struct End {
    pub node: u32,
    pub nic: u32,
    pub data: Attachment,
}

impl LocalWork {
    /// Bytes read and written for each byte of the result.
    pub(super) fn memory_streams(self) -> f64 {
        match self {
            LocalWork::Copy => 2.0,
            LocalWork::Reduce => 3.0,
        }
    }
}
