//! Numbers for the shared resources of a job: the fabric's links first, then those of each node.

use crate::conditions::Kind;
use crate::fabric::Hop;
use crate::machine::{Attachment, Node, Wiring};
use crate::{Bytes, Cluster, Diagnostic, Rate, Result, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Out,
    In,
}

/// Equal resources of a node, such as its NICs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bank {
    first: u32,
    per_node: u32,
    /// Zero if the resource is never a bottleneck, and so has no numbers.
    ps_per_byte: f64,
}

impl Bank {
    pub fn is_limited(&self) -> bool {
        self.ps_per_byte > 0.0
    }

    /// Passes `share` of every byte through one resource.
    #[inline]
    pub fn load(&self, node: u32, index: u32, share: f64, hops: &mut Vec<Hop>) {
        let hop =
            Hop { link: self.first + node * self.per_node + index, ps_per_byte: self.ps_per_byte * share };
        if hop.ps_per_byte > 0.0 {
            add_hop(hop, hops);
        }
    }

    /// The same for a bank with one resource in each direction.
    #[inline]
    pub fn load_directed(
        &self,
        node: u32,
        index: u32,
        direction: Direction,
        share: f64,
        hops: &mut Vec<Hop>,
    ) {
        self.load(node, 2 * index + direction as u32, share, hops);
    }
}

/// A link that a path uses twice is one hop of twice the cost.
#[inline]
pub fn add_hop(hop: Hop, hops: &mut Vec<Hop>) {
    match hops.iter_mut().find(|known| known.link == hop.link) {
        Some(known) => known.ps_per_byte += hop.ps_per_byte,
        None => hops.push(hop),
    }
}

pub(super) struct Resources {
    /// One for each NUMA domain.
    pub memory: Bank,
    pub socket_links: Bank,
    /// What others copy from the rank on a core.
    pub sources: Bank,
    /// Both directions of a half-duplex connection, by the NIC of one end.
    pub connections: Bank,
    /// A NIC with its cable and its PCIe link.
    pub nics: Bank,
    /// Both directions of a NIC together, under TCP.
    pub duplex: Bank,
    /// The uplinks of PCIe switches; `Out` is towards the processor.
    pub pcie_switches: Bank,
    /// A GPU's PCIe or C2C link. Its rate depends on the other end, so a share is in picoseconds.
    pub gpu_host_links: Bank,
    /// With switches, a GPU's links in each direction; else those from one GPU to another. A share of 1
    /// is for a single link.
    pub nvlinks: Bank,
    /// Reduction (`Out`) and multicast (`In`) over the links of a domain's GPUs, which all carry the same.
    pub multicast: Bank,
    count: u32,
}

impl Resources {
    pub fn new(cluster: &Cluster) -> Result<Resources> {
        const MAX_RESOURCES: u64 = 1 << 30;
        let (node, nodes) = (&cluster.machine().node, cluster.placement().nodes());
        let mut count = u64::from(cluster.router().links());
        let mut bank = |per_node: u32, rate: Rate| {
            let first = count as u32;
            count += if rate.is_limited() { u64::from(nodes) * u64::from(per_node) } else { 0 };
            Bank { first, per_node, ps_per_byte: rate.ps_per_byte() }
        };
        let (gpus, nvlink) = (node.gpus.len() as u32, &node.gpu.nvlink);
        let nvlinks = match nvlink.wiring {
            Wiring::Absent => 0,
            Wiring::Switch => 2 * gpus,
            Wiring::Mesh | Wiring::Pairs(_) => gpus * gpus,
        };
        let multicast = nvlink.multicast.unwrap_or_default().rate * f64::from(nvlink.links.max(1));
        let nic_rate = node.nic.rate.min(node.pcie.rate);
        let connection_rate = super::host::half_duplex_above(cluster).map_or(Rate::UNLIMITED, |_| nic_rate);
        let resources = Resources {
            memory: bank(node.numa_domains(), node.memory),
            socket_links: bank(2 * node.sockets, node.socket_link),
            sources: bank(node.cores(), cluster.machine().mpi.source_rate),
            connections: bank(node.nics.len() as u32, connection_rate),
            nics: bank(2 * node.nics.len() as u32, nic_rate),
            duplex: bank(node.nics.len() as u32, cluster.machine().mpi.tcp.unwrap_or_default().duplex_rate),
            pcie_switches: bank(2 * node.pcie_switches(), node.pcie.rate),
            gpu_host_links: bank(2 * gpus, Bytes(1) / Time(1)),
            nvlinks: bank(nvlinks, nvlink.rate),
            multicast: bank(2, multicast),
            count: count as u32,
        };
        if count > MAX_RESOURCES {
            return Err(Diagnostic::error(format!(
                "the job has {count} links; the limit is {MAX_RESOURCES}"
            )));
        }
        Ok(resources)
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    /// The links that are slow when this device is.
    pub fn of_device(&self, cluster: &Cluster, kind: Kind, node: u32, number: u32) -> Vec<u32> {
        let (layout, both_ways) = (&cluster.machine().node, [2 * number, 2 * number + 1]);
        let links = |bank: Bank, node: u32, indices: &[u32]| -> Vec<u32> {
            let indices = indices.iter().filter(|_| bank.is_limited());
            indices.map(|index| bank.first + node * bank.per_node + index).collect()
        };
        match kind {
            Kind::Nic => links(self.nics, node, &both_ways),
            Kind::Pcie => links(self.gpu_host_links, node, &both_ways),
            Kind::Memory => links(self.memory, node, &[number]),
            _ if layout.gpu.nvlink.wiring == Wiring::Switch => [
                links(self.nvlinks, node, &both_ways),
                links(self.multicast, cluster.nvlink_domain(node), &[0, 1]),
            ]
            .concat(),
            _ => {
                let gpus = layout.gpus.len() as u32;
                let pairs = (0..gpus).flat_map(|other| [number * gpus + other, other * gpus + number]);
                links(self.nvlinks, node, &Vec::from_iter(pairs))
            }
        }
    }

    /// Of a link that is not the fabric's. It starts with the name of the part, if there is one.
    pub fn name(&self, layout: &Node, link: u32) -> String {
        let gpus = layout.gpus.len() as u32;
        let directed = |kind: &str, node, index: u32| {
            format!("{kind}:{node}/{} {}", index / 2, ["out", "in"][index as usize % 2])
        };
        type Name<'n> = &'n dyn Fn(u32, u32) -> String;
        let banks: [(Bank, Name); 10] = [
            (self.memory, &|node, numa| format!("memory:{node}/{numa}")),
            (self.socket_links, &|node, index| directed("socket", node, index)),
            (self.sources, &|node, core| format!("copies from core:{node}/{core}")),
            (self.connections, &|node, nic| format!("nic:{node}/{nic} half duplex")),
            (self.nics, &|node, index| directed("nic", node, index)),
            (self.duplex, &|node, nic| format!("nic:{node}/{nic} both ways")),
            (self.pcie_switches, &|node, index| directed("pcie-switch", node, index)),
            (self.gpu_host_links, &|node, index| directed("pcie", node, index)),
            (self.nvlinks, &|node, index| match layout.gpu.nvlink.wiring {
                Wiring::Switch => directed("nvlink", node, index),
                _ => format!("nvlink:{node}/{} to GPU {}", index / gpus, index % gpus),
            }),
            (self.multicast, &|node, index| {
                format!("nvlink:{node} {}", ["reduction", "multicast"][index as usize])
            }),
        ];
        let owners =
            banks.iter().filter(|(bank, _)| bank.is_limited() && bank.per_node > 0 && bank.first <= link);
        let (bank, name) = owners.max_by_key(|(bank, _)| bank.first).expect("every link is in a bank");
        name((link - bank.first) / bank.per_node, (link - bank.first) % bank.per_node)
    }

    /// Loads what lies between two places of a node: PCIe switches and the socket link.
    pub fn cross(
        &self,
        layout: &Node,
        node: u32,
        [from, to]: [Attachment; 2],
        share: f64,
        hops: &mut Vec<Hop>,
    ) {
        if from.switch != to.switch {
            for (switch, direction) in [(from.switch, Direction::Out), (to.switch, Direction::In)] {
                if let Some(switch) = switch {
                    self.pcie_switches.load_directed(node, switch, direction, share, hops);
                }
            }
        }
        if from.numa != to.numa && layout.socket_of(from.numa) != layout.socket_of(to.numa) {
            self.socket_links.load_directed(node, layout.socket_of(from.numa), Direction::Out, share, hops);
            self.socket_links.load_directed(node, layout.socket_of(to.numa), Direction::In, share, hops);
        }
    }
}
