//! Costs of messages and local work on host memory.

use super::resources::{Direction, add_hop};
use super::{Costs, Delivery, Hop, LocalWork, Overhead, Path, PathKey, Terms, Transfer};
use crate::cluster::Seat;
use crate::machine::{Attachment, Machine, Protocol};
use crate::{Bytes, Cluster, Rank, Rate, Time, Transport};

/// The ways of moving host data, in the order of their [`Terms`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub(super) enum Way {
    /// The sender copies into shared memory and the receiver copies out.
    NodeEager,
    /// The receiver copies straight from the sender's buffer.
    NodeRendezvous,
    NetworkEager,
    NetworkRendezvous,
    /// Eager, but straight from the sender's buffer.
    NetworkZeroCopy,
    SharedSegment,
    Offload,
    Signal,
    Work,
}

const WAYS: &[Way] = <Way as strum::VariantArray>::VARIANTS;

/// A way, and what further sets a message's costs apart.
#[derive(Clone, Copy)]
pub(super) struct Manner {
    way: Way,
    /// Buffered if it is eager, and half duplex if it is a rendezvous between nodes.
    large: bool,
    across_sockets: bool,
}

impl Manner {
    pub fn plain(way: Way) -> Manner {
        Manner { way, large: false, across_sockets: false }
    }

    /// The position of its terms.
    #[inline]
    fn terms(self) -> u16 {
        self.way as u16 + WAYS.len() as u16 * (u16::from(self.large) + 2 * u16::from(self.across_sockets))
    }
}

pub(super) struct HostCosts {
    /// The share of the buffers that comes from memory rather than cache.
    uncached: f64,
    copy_ps_per_byte: f64,
    reduce_ps_per_byte: f64,
    /// Payloads below these are eager: within a node, and between nodes.
    eager_below: [u64; 2],
    zero_copy_above: u64,
    /// By way: payloads above these are large.
    large_above: [u64; WAYS.len()],
    pub core_latency: [Time; 4],
    /// Whether a copy between two cores can meet another one on a shared resource.
    copies_compete: bool,
}

impl HostCosts {
    /// Appends the terms of each [`Manner`] to the empty `terms`.
    pub fn new(cluster: &Cluster, working_set: Bytes, terms: &mut Vec<Terms>) -> HostCosts {
        let (machine, first) = (cluster.machine(), cluster.seat(0));
        let (node, core, mpi) = (&machine.node, &machine.node.core, &machine.mpi);
        let neighbours = cluster.placement().ranks_on(first.node).iter();
        let sharers = neighbours.filter(|&&rank| cluster.seat(rank).cache == first.cache).count();
        let cache = core.cache.0 + core.shared_cache.0 / sharers as u64;
        let uncached = 1.0 - (cache as f64 / working_set.0.max(1) as f64).min(1.0);
        let blend = |memory: Rate, cached: Option<Rate>| {
            uncached * memory.ps_per_byte() + (1.0 - uncached) * cached.unwrap_or(memory).ps_per_byte()
        };
        let eager_below = |protocol: &Protocol| match protocol.eager_limit.0 {
            0 => 0,
            limit => (limit + 1).saturating_sub(protocol.header.0),
        };
        let large_above = |way| match way {
            Way::NodeEager => mpi.shared_memory.buffered.above.0,
            Way::NetworkEager => mpi.network.buffered.above.0,
            Way::NetworkRendezvous => half_duplex_above(cluster).map_or(u64::MAX, |limit| limit.0),
            _ => u64::MAX,
        };
        let costs = HostCosts {
            large_above: std::array::from_fn(|position| large_above(WAYS[position])),
            uncached,
            copy_ps_per_byte: blend(core.copy_rate, core.cached_copy_rate),
            reduce_ps_per_byte: blend(core.reduce_rate, core.cached_reduce_rate),
            eager_below: [eager_below(&mpi.shared_memory), eager_below(&mpi.network)],
            zero_copy_above: mpi.network.zero_copy.map_or(u64::MAX, |tier| tier.above.0),
            core_latency: node.latency.by_distance(),
            copies_compete: (uncached > 0.0 && node.memory.is_limited())
                || node.socket_link.is_limited()
                || mpi.source_rate.is_limited(),
        };
        for (large, across_sockets) in [(false, false), (true, false), (false, true), (true, true)] {
            terms.extend(WAYS.iter().map(|&way| costs.terms(machine, Manner { way, large, across_sockets })));
        }
        costs
    }

    pub fn terms(&self, machine: &Machine, manner: Manner) -> Terms {
        let (mpi, gap) = (&machine.mpi, machine.node.nic.message_gap);
        let over_tcp = mpi.tcp.is_some();
        let far = if manner.across_sockets { mpi.across_sockets.clone() } else { Default::default() };
        let copying = |fixed: Time, rate: Option<Rate>| Overhead {
            fixed,
            ps_per_byte: rate
                .map_or(self.copy_ps_per_byte, Rate::ps_per_byte)
                .max(far.copy_rate.ps_per_byte()),
        };
        let eager = |protocol: &Protocol| {
            let buffering = if manner.large { protocol.buffered.overhead } else { Time::ZERO };
            Terms {
                send: copying(
                    protocol.send_overhead + far.send_overhead + buffering,
                    protocol.eager_copy_rate,
                ),
                receive: copying(protocol.receive_overhead, protocol.eager_copy_rate),
                header: protocol.header.0,
                ..Terms::default()
            }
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
        match manner.way {
            Way::NodeEager => eager(&mpi.shared_memory),
            Way::NodeRendezvous => Terms {
                copier_ps_per_byte: copying(Time::ZERO, None).ps_per_byte,
                ..rendezvous(&mpi.shared_memory)
            },
            Way::NetworkEager => Terms { gap, over_tcp, ..eager(&mpi.network) },
            Way::NetworkRendezvous => Terms { gap, over_tcp, ..rendezvous(&mpi.network) },
            Way::NetworkZeroCopy => {
                let (network, tier) = (&mpi.network, mpi.network.zero_copy.unwrap_or_default());
                Terms {
                    delivery: Delivery::Acknowledged,
                    send: Overhead { fixed: network.send_overhead + tier.overhead, ps_per_byte: 0.0 },
                    receive: copying(network.receive_overhead + tier.overhead, Some(tier.copy_rate)),
                    gap,
                    ..eager(network)
                }
            }
            Way::SharedSegment => Terms { receive: copying(Time::ZERO, None), ..Terms::default() },
            Way::Offload => Terms { gap, header: mpi.network.header.0, ..Terms::default() },
            Way::Signal | Way::Work => Terms::default(),
        }
    }

    #[inline]
    pub fn way(&self, transfer: &Transfer, same_node: bool) -> Way {
        let eager = !transfer.synchronous && transfer.bytes < self.eager_below[usize::from(!same_node)];
        match (transfer.via, same_node, eager) {
            (Transport::Offload, ..) => Way::Offload,
            (Transport::Signal, ..) => Way::Signal,
            (Transport::SharedSegment, true, _) => Way::SharedSegment,
            (_, true, true) => Way::NodeEager,
            (_, true, false) => Way::NodeRendezvous,
            (_, false, true) if transfer.bytes > self.zero_copy_above => Way::NetworkZeroCopy,
            (_, false, true) => Way::NetworkEager,
            (_, false, false) => Way::NetworkRendezvous,
        }
    }
}

/// With more ranks than NICs the connections of a NIC fill each other's gaps.
pub(super) fn half_duplex_above(cluster: &Cluster) -> Option<Bytes> {
    let (machine, ranks) = (cluster.machine(), cluster.placement().most_ranks_per_node());
    let nics = if machine.mpi.first_nic { 1 } else { machine.node.nics.len() };
    machine.mpi.half_duplex_above.filter(|_| ranks as usize <= nics)
}

/// What a protocol adds to the latency of a path, which a handshake crosses three times.
fn protocol_latency(protocol: &Protocol, manner: Manner) -> Time {
    match manner.way {
        Way::NodeEager | Way::NetworkEager if manner.large => protocol.buffered.latency,
        Way::NodeRendezvous | Way::NetworkRendezvous => {
            protocol.rendezvous_latency / if protocol.handshake { 3 } else { 1 }
        }
        Way::NetworkZeroCopy => protocol.zero_copy.unwrap_or_default().latency,
        _ => Time::ZERO,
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
    fn manner(&self, transfer: &Transfer, from: Seat, to: Seat) -> Manner {
        let same_node = from.node == to.node;
        let way = self.host.way(transfer, same_node);
        let large = transfer.bytes > self.host.large_above[way as usize];
        Manner { way, large, across_sockets: same_node && from.socket != to.socket }
    }

    #[inline(always)]
    pub(super) fn host_key(&self, transfer: &Transfer) -> PathKey {
        let (from, to) = (self.cluster.seat(transfer.from), self.cluster.seat(transfer.to));
        let manner = self.manner(transfer, from, to);
        let (nodes, details) = match manner.way {
            Way::NodeRendezvous if self.host.copies_compete => {
                let [low, high] =
                    if self.resources.sources.is_limited() { from.core.to_le_bytes() } else { [0; 2] };
                ([from.node; 2], [core_distance(from, to), from.numa, to.numa, low, high, 0])
            }
            // These touch no shared resource, so all nodes can share one path.
            Way::NodeEager | Way::NodeRendezvous | Way::SharedSegment => {
                ([0; 2], [core_distance(from, to), 0, 0, 0, 0, 0])
            }
            _ => ([from.node, to.node], [0, from.numa, to.numa, from.nic, to.nic, 0]),
        };
        PathKey::new(manner.terms(), nodes, details)
    }

    pub(super) fn host_path(&self, transfer: &Transfer, hops: &mut Vec<Hop>) -> Path {
        let (from, to) = (self.cluster.seat(transfer.from), self.cluster.seat(transfer.to));
        self.path_between(from, to, self.manner(transfer, from, to), hops)
    }

    pub(super) fn path_between(&self, from: Seat, to: Seat, manner: Manner, hops: &mut Vec<Hop>) -> Path {
        let (machine, way, terms) = (self.cluster.machine(), manner.way, manner.terms());
        if way == Way::Signal {
            return Path { terms, ..Path::default() };
        }
        let mpi = &machine.mpi;
        let between_cores = Path {
            terms,
            latency: self.host.core_latency[usize::from(core_distance(from, to))]
                + protocol_latency(&mpi.shared_memory, manner),
            ps_per_byte: mpi.shared_memory.rate.ps_per_byte(),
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
            self.resources.sources.load(from.node, from.core.into(), 1.0, hops);
            let ps_per_byte = between_cores.ps_per_byte.max(self.terms(terms).copier_ps_per_byte);
            return Path { ps_per_byte, ..between_cores };
        }
        let rails = if way == Way::NetworkRendezvous { mpi.rails.unwrap_or(1) } else { 1 };
        if way == Way::NetworkRendezvous && manner.large {
            self.load_connection(from, to, rails, hops);
        }
        let ends =
            [from, to].map(|seat| End { node: seat.node, nic: seat.nic.into(), data: memory_of(seat) });
        let path = self.network_path(ends, rails, hops);
        let latency = path.latency + protocol_latency(&mpi.network, manner);
        Path { terms, latency, ps_per_byte: mpi.network.rate.ps_per_byte(), ..path }
    }

    /// A resource for each pair would take ranks squared. So a connection belongs to the end from which
    /// the other lies ahead, round the ring of nodes: no shift or pairing then gives an end two of them.
    fn load_connection(&self, from: Seat, to: Seat, rails: u32, hops: &mut Vec<Hop>) {
        let nodes = self.cluster.placement().nodes();
        let ahead = |a: Seat, b: Seat| ((b.node + nodes - a.node) % nodes, a.node);
        let owner = if ahead(from, to) < ahead(to, from) { from } else { to };
        self.resources.connections.load(owner.node, owner.nic.into(), 1.0 / f64::from(rails), hops);
    }

    /// From the data on one node through NICs and fabric to the data on another, striped over `rails`
    /// neighbouring NICs. The caller sets the terms and the speed limit.
    pub(super) fn network_path(&self, [from, to]: [End; 2], rails: u32, hops: &mut Vec<Hop>) -> Path {
        let (layout, resources) = (&self.cluster.machine().node, &self.resources);
        let (nics, share) = (layout.nics.len() as u32, 1.0 / f64::from(rails));
        let mut latency = Time::ZERO;
        for rail in 0..rails {
            let nic = |end: End| if rails == 1 { end.nic } else { (end.nic / rails * rails + rail) % nics };
            let (out, into) =
                (self.cluster.working_nic(from.node, nic(from)), self.cluster.working_nic(to.node, nic(to)));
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
            resources.duplex.load(from.node, out, share, hops);
            resources.duplex.load(to.node, into, share, hops);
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
