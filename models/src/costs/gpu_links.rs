//! The links that data crosses on its way to and from a GPU.

use super::host::End;
use super::resources::Direction;
use super::{Costs, Hop, Path};
use crate::machine::{Attachment, Node, Wiring};
use crate::{Rank, Rate, Time};

/// A GPU of one of the job's nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Device {
    pub node: u32,
    pub gpu: u8,
}

impl Costs {
    #[inline]
    pub(super) fn layout(&self) -> &Node {
        &self.cluster.machine().node
    }

    #[inline]
    pub(super) fn device(&self, rank: Rank) -> Device {
        let seat = self.cluster.seat(rank);
        Device { node: seat.node, gpu: seat.gpu.expect("only a job with GPUs has costs on them") }
    }

    pub(super) fn place_of(&self, device: Device) -> Attachment {
        self.layout().gpus[usize::from(device.gpu)]
    }

    /// Loads a GPU's link to its host at the link's own rate, or at `limit` if that is lower.
    pub(super) fn load_host_link(&self, at: Device, direction: Direction, limit: Rate, hops: &mut Vec<Hop>) {
        let ps_per_byte = self.layout().gpu_host_link().rate.min(limit).ps_per_byte();
        self.resources.gpu_host_links.load_directed(at.node, at.gpu.into(), direction, ps_per_byte, hops);
    }

    /// Whether NVLink joins two different GPUs, directly or through a third.
    pub(super) fn has_nvlink_route(&self, from: Device, to: Device) -> bool {
        let (layout, a, b) = (self.layout(), from.gpu.into(), to.gpu.into());
        match layout.gpu.nvlink.wiring {
            Wiring::Switch => self.cluster.nvlink_domain(from.node) == self.cluster.nvlink_domain(to.node),
            _ if from.node != to.node => false,
            _ => layout.nvlinks_between(a, b) > 0 || layout.nvlink_relay(a, b).is_some(),
        }
    }

    pub(super) fn load_switch_links(
        &self,
        at: Device,
        direction: Direction,
        share: f64,
        hops: &mut Vec<Hop>,
    ) {
        let share = share / f64::from(self.layout().gpu.nvlink.links);
        self.resources.nvlinks.load_directed(at.node, at.gpu.into(), direction, share, hops);
    }

    pub(super) fn load_nvlinks(&self, from: Device, to: Device, hops: &mut Vec<Hop>) {
        let (layout, a, b) = (self.layout(), from.gpu.into(), to.gpu.into());
        if layout.gpu.nvlink.wiring == Wiring::Switch {
            self.load_switch_links(from, Direction::Out, 1.0, hops);
            return self.load_switch_links(to, Direction::In, 1.0, hops);
        }
        let relay = if layout.nvlinks_between(a, b) == 0 { layout.nvlink_relay(a, b) } else { None };
        let stops: Vec<u32> = [Some(a), relay, Some(b)].into_iter().flatten().collect();
        for leg in stops.windows(2) {
            let share = 1.0 / f64::from(layout.nvlinks_between(leg[0], leg[1]));
            self.resources.nvlinks.load(from.node, leg[0] * layout.gpus.len() as u32 + leg[1], share, hops);
        }
    }

    /// From one GPU to another of its node without NVLink.
    pub(super) fn load_pcie(&self, from: Device, to: Device, through_host: bool, hops: &mut Vec<Hop>) {
        let (layout, mut places) = (self.layout(), [from, to].map(|device| self.place_of(device)));
        if through_host {
            let memory = Attachment { switch: None, ..places[0] };
            self.resources.cross(layout, from.node, [places[0], memory], 1.0, hops);
            places[0] = memory;
        }
        let limit = match layout.separation(places[0], places[1]) {
            0 => Rate::UNLIMITED,
            1 | 2 => layout.gpu.through_host,
            _ => layout.gpu.through_host.min(layout.gpu.across_sockets),
        };
        self.load_host_link(from, Direction::Out, limit, hops);
        self.resources.cross(layout, from.node, places, 1.0, hops);
        self.load_host_link(to, Direction::In, Rate::UNLIMITED, hops);
    }

    pub(super) fn pcie_latency(&self, separation: u32) -> Time {
        let [_, _, within_socket, across_sockets] = self.host.core_latency;
        let detour = if separation == 3 { across_sockets - within_socket } else { Time::ZERO };
        self.layout().gpu_host_link().latency * 2 + detour
    }

    /// Between a GPU and the memory of a NUMA domain. `Out` is from the GPU.
    pub(super) fn load_staging(
        &self,
        at: Device,
        memory: Attachment,
        direction: Direction,
        limit: Rate,
        hops: &mut Vec<Hop>,
    ) {
        let gpu = self.place_of(at);
        let ends = if direction == Direction::Out { [gpu, memory] } else { [memory, gpu] };
        self.load_host_link(at, direction, limit, hops);
        self.resources.cross(self.layout(), at.node, ends, 1.0, hops);
        self.resources.memory.load(at.node, memory.numa, 1.0, hops);
    }

    /// From one GPU's memory through two NICs to another's, directly or `staged` in host memory.
    pub(super) fn gpu_network_path(
        &self,
        devices: [Device; 2],
        nics: [u8; 2],
        staged: bool,
        rails: u32,
        hops: &mut Vec<Hop>,
    ) -> Path {
        let ends = [Direction::Out, Direction::In].map(|direction| {
            let device = devices[direction as usize];
            let mut data = self.place_of(device);
            if staged {
                data.switch = None;
                self.load_staging(device, data, direction, self.layout().gpu.network.staged_rate, hops);
                self.resources.memory.load(device.node, data.numa, 1.0, hops);
            } else {
                self.load_host_link(device, direction, self.layout().gpu.network.direct_rate, hops);
            }
            End { node: device.node, nic: nics[direction as usize].into(), data }
        });
        self.network_path(ends, rails, hops)
    }
}
