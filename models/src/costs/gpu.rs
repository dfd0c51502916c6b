//! Costs within a GPU kernel.
//!
//! A thread block works in steps. Each costs a fixed time, and then its bytes at the block's own rate.
//! Stores to another GPU also take their share of the links, so the message that announces them has
//! latency alone. Over the network the block stores to its own memory, and a proxy thread on the host
//! sends from there:
//!
//! ```text
//! GPU to GPU   step | stores over the links | latency
//! network      step | stores | the proxy's turn | drain | proxy, rendezvous, latency, flush
//! ```

use super::gpu_links::Device;
use super::resources::Direction;
use super::{Costs, Delivery, Hop, LocalWork, Overhead, Path, PathKey, Terms, Transfer};
use crate::machine::Node;
use crate::{Carrier, GpuProtocol, Rank, Rate, Store, Time};

/// The terms of a message that needs no word back and of one that does, for each [`Handling`], and
/// those of a block's work.
pub(super) fn terms(node: &Node) -> impl Iterator<Item = Terms> {
    let network = &node.gpu.network;
    let gap = network.proxy_gap.max(node.nic.message_gap);
    let gaps = [gap, gap + network.rendezvous, gap + network.inline_copy, gap];
    let messages = gaps.into_iter().flat_map(|gap| {
        [Delivery::Eager, Delivery::Acknowledged].map(|delivery| Terms { delivery, gap, ..Terms::default() })
    });
    messages.chain([Terms { delivery: UNTIL_DRAINED, ..Terms::default() }])
}

const WORK_TERMS: u16 = 8;

/// What all threads of a block move at once with LL.
const LL_PASS_BYTES: f64 = 4096.0;

/// What a proxy thread does with a message, in the order of the terms.
#[derive(Clone, Copy)]
enum Handling {
    Plain,
    Rendezvous,
    InlineFromGpu,
    InlineFromHost,
}

/// Makes local work last until its data has moved, even if no link limits it.
pub(super) const UNTIL_DRAINED: Delivery = Delivery::Rendezvous { handshake: false };

/// The part of a thread block that does a piece of work.
#[derive(Clone, Copy)]
pub(super) struct Threads {
    pub work: LocalWork,
    pub protocol: GpuProtocol,
    pub split: u8,
    pub thinned: u8,
}

fn inflate(hops: &mut [Hop], protocol: GpuProtocol) {
    hops.iter_mut().for_each(|hop| hop.ps_per_byte *= protocol.inflation());
}

impl Costs {
    #[inline]
    fn message_terms(&self, transfer: &Transfer, protocol: GpuProtocol, carrier: Carrier) -> u16 {
        let is_remote = matches!(carrier, Carrier::Network { .. });
        let handling = if is_remote { self.handling(transfer, protocol) } else { Handling::Plain };
        self.kernel_terms + u16::from(transfer.synchronous) + 2 * handling as u16
    }

    #[inline]
    fn handling(&self, transfer: &Transfer, protocol: GpuProtocol) -> Handling {
        let (network, bytes) = (&self.layout().gpu.network, transfer.bytes);
        let sent = bytes as f64 * protocol.inflation();
        match (network.eager_limit, network.inline_limit) {
            (Some(limit), _) if sent > limit.0 as f64 => Handling::Rendezvous,
            // LL's buffers lie in host memory already.
            (_, Some(limit)) if bytes == 0 || (protocol == GpuProtocol::Ll && sent <= limit.0 as f64) => {
                Handling::InlineFromHost
            }
            (_, Some(limit)) if protocol != GpuProtocol::Ll && bytes <= limit.0 => Handling::InlineFromGpu,
            _ => Handling::Plain,
        }
    }

    fn gpu_separation(&self, transfer: &Transfer) -> u32 {
        let [from, to] = [transfer.from, transfer.to].map(|rank| self.place_of(self.device(rank)));
        self.layout().separation(from, to)
    }

    #[inline]
    pub(super) fn kernel_key(&self, transfer: &Transfer, protocol: GpuProtocol, carrier: Carrier) -> PathKey {
        let (from, to) = (|| self.device(transfer.from), || self.device(transfer.to));
        let (nodes, details) = match carrier {
            // These touch no shared resource, so all nodes can share one path.
            Carrier::NvLink => ([0; 2], [0; 6]),
            Carrier::Multicast => ([0; 2], [1, 0, 0, 0, 0, 0]),
            Carrier::Pcie => ([0; 2], [2, self.gpu_separation(transfer) as u8, 0, 0, 0, 0]),
            Carrier::IntoFabric { nic } => ([from().node; 2], [3, from().gpu, nic, 0, 0, 0]),
            Carrier::OutOfFabric { nic } => ([to().node; 2], [4, to().gpu, nic, 0, 0, 0]),
            Carrier::Network { source, nics: [out, into], staged } => {
                ([from().node, to().node], [5 + protocol as u8, source, out, into, to().gpu, staged.into()])
            }
        };
        PathKey::new(self.message_terms(transfer, protocol, carrier), nodes, details)
    }

    pub(super) fn kernel_path(
        &self,
        transfer: &Transfer,
        protocol: GpuProtocol,
        carrier: Carrier,
        hops: &mut Vec<Hop>,
    ) -> Path {
        let (gpu, from, to) = (&self.layout().gpu, self.device(transfer.from), self.device(transfer.to));
        let flag = |latency: Time| Path { latency, ..Path::default() };
        let path = match carrier {
            Carrier::NvLink => flag(gpu.nvlink.latency),
            Carrier::Multicast => flag(gpu.nvlink.multicast.unwrap_or_default().latency),
            Carrier::Pcie => flag(self.pcie_latency(self.gpu_separation(transfer))),
            Carrier::IntoFabric { nic } => self.fabric_leg(from, nic, Direction::Out, hops),
            Carrier::OutOfFabric { nic } => self.fabric_leg(to, nic, Direction::In, hops),
            Carrier::Network { source, nics, staged } => {
                let (source, network, known) = (Device { gpu: source, ..from }, &gpu.network, hops.len());
                let wire = self.gpu_network_path([source, to], nics, staged, 1, hops).latency;
                inflate(&mut hops[known..], protocol);
                let mut latency = wire + network.proxy_latency;
                latency += match self.handling(transfer, protocol) {
                    Handling::Plain => network.fetch,
                    Handling::Rendezvous => network.fetch + wire * 2 + network.rendezvous,
                    Handling::InlineFromGpu => network.inline_copy,
                    Handling::InlineFromHost => Time::ZERO,
                };
                if protocol == GpuProtocol::Simple && !staged {
                    latency += network.flush;
                }
                let limit = if protocol == GpuProtocol::Ll { network.flag_rate } else { Rate::UNLIMITED };
                let ps_per_byte = limit.ps_per_byte() * protocol.inflation();
                Path { latency, ps_per_byte, gate: Some(self.proxy_of(source)), ..Path::default() }
            }
        };
        Path { terms: self.message_terms(transfer, protocol, carrier), ..path }
    }

    /// The gates of the proxy threads follow those of the NICs.
    fn proxy_of(&self, device: Device) -> u32 {
        let (nics, gpus) = (self.layout().nics.len() as u32, self.layout().gpus.len() as u32);
        self.cluster.placement().nodes() * nics + device.node * gpus + u32::from(device.gpu)
    }

    /// Half of a reduction in the fabric. The switches merge the streams, so only the NIC can be full.
    fn fabric_leg(&self, at: Device, nic: u8, direction: Direction, hops: &mut Vec<Hop>) -> Path {
        let (layout, network) = (self.layout(), &self.layout().gpu.network);
        let reduction = network.reduction.unwrap_or_default();
        let slowdown = (layout.nic.rate.min(layout.pcie.rate).0 / reduction.rate.0).max(1.0);
        self.resources.nics.load_directed(
            at.node,
            self.cluster.working_nic(at.node, nic.into()),
            direction,
            slowdown,
            hops,
        );
        self.load_host_link(at, direction, network.direct_rate, hops);
        let latency =
            layout.pcie.latency + layout.nic.latency + (reduction.latency + network.proxy_latency) / 2;
        Path { latency, gate: (direction == Direction::Out).then(|| self.proxy_of(at)), ..Path::default() }
    }

    #[inline]
    fn block_ps_per_byte(&self, threads: Threads, limit: Rate) -> f64 {
        let block = self.layout().gpu.thread_block(threads.protocol);
        let rate = if threads.work == LocalWork::Copy { block.copy_rate } else { block.reduce_rate };
        let further_passes = f64::from(threads.thinned - 1) / LL_PASS_BYTES;
        rate.min(limit).ps_per_byte() * f64::from(threads.split)
            + further_passes * self.layout().gpu.ll_pass.0 as f64
    }

    #[inline]
    pub(super) fn kernel_work(
        &self,
        rank: Rank,
        threads: Threads,
        store: Store,
    ) -> (Overhead, Option<PathKey>) {
        let fixed = self.layout().gpu.thread_block(threads.protocol).step;
        let target = match store {
            Store::Own | Store::OwnFurther => {
                let fixed = if store == Store::Own { fixed } else { Time::ZERO };
                return (
                    Overhead { fixed, ps_per_byte: self.block_ps_per_byte(threads, Rate::UNLIMITED) },
                    None,
                );
            }
            Store::NvLink { node, gpu } => [0, node, gpu],
            Store::Pcie { gpu, through_host } => [1, gpu, through_host.into()],
            Store::Spread { copies } => [2, copies, 0],
            Store::Switch { heads, reduces, multicasts } => {
                [3, heads, u8::from(reduces) | u8::from(multicasts) << 1]
            }
        };
        let device = self.device(rank);
        let manner = threads.thinned << 3 | (threads.protocol as u8) << 1 | threads.work as u8;
        let details = [device.gpu, manner, threads.split, target[0], target[1], target[2]];
        let key = PathKey::new(self.kernel_terms + WORK_TERMS, [device.node; 2], details);
        (Overhead { fixed, ps_per_byte: 0.0 }, Some(key))
    }

    pub(super) fn kernel_work_path(
        &self,
        rank: Rank,
        threads: Threads,
        store: Store,
        hops: &mut Vec<Hop>,
    ) -> Path {
        let (from, known) = (self.device(rank), hops.len());
        let domain = self.cluster.nvlink_domain(from.node);
        let mut limit = self.layout().gpu.thread_block(threads.protocol).send_rate;
        match store {
            Store::Own | Store::OwnFurther => {}
            Store::NvLink { node, gpu } => {
                self.load_nvlinks(from, Device { node: domain + u32::from(node), gpu }, hops)
            }
            Store::Pcie { gpu, through_host } => {
                self.load_pcie(from, Device { gpu, ..from }, through_host, hops)
            }
            Store::Spread { copies } => {
                self.load_switch_links(from, Direction::Out, copies.into(), hops);
                limit = limit * f64::from(copies.max(1)).recip();
            }
            Store::Switch { heads, reduces, multicasts } => {
                // Every GPU's links carry the data one way, and the head's own carry it the other way too.
                let [reduced, multicast] = [reduces, multicasts].map(f64::from);
                let own = f64::from(heads).recip();
                self.resources.multicast.load_directed(
                    domain,
                    0,
                    Direction::Out,
                    reduced + multicast * own,
                    hops,
                );
                self.resources.multicast.load_directed(
                    domain,
                    0,
                    Direction::In,
                    multicast + reduced * own,
                    hops,
                );
            }
        }
        inflate(&mut hops[known..], threads.protocol);
        let ps_per_byte = self.block_ps_per_byte(threads, limit);
        Path { terms: self.kernel_terms + WORK_TERMS, ps_per_byte, ..Path::default() }
    }
}
