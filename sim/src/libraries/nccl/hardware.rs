//! An NVLink domain, or a node, as NCCL's planner sees it: nominal link speeds in GB/s, and path classes.
//!
//! These speeds decide how many channels there are and which algorithm runs. They never give a time.

use collsim_models::Rate;
use collsim_models::machine::{Attachment, Cpu, Node, Wiring};
use smallvec::SmallVec;

use crate::rules::nccl::{Number, PathClass, Variables};

/// A GPU or a NIC: its node within the domain, and its number within that node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Device {
    pub host: u8,
    pub index: u8,
}

/// One direction of a link. `true` leads away from the device, or towards the processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Wire {
    NvSwitch(Device, bool),
    NvLinks { from: u8, to: u8 },
    Gpu(Device, bool),
    Nic(Device, bool),
    PcieSwitch(Device, bool),
    Processors { host: u8, from: u8, to: u8 },
}

#[derive(Clone, Debug)]
pub struct Route {
    pub class: PathClass,
    pub wires: SmallVec<Wire, 6>,
    /// What a byte costs on the PCIe links.
    pub overhead: f64,
}

pub struct Hardware<'a> {
    pub node: &'a Node,
    variables: &'a Variables,
    /// Those of the job's ranks, in order.
    pub gpus: Vec<Device>,
    /// Those that may be used. Empty if the job needs no network.
    pub nics: Vec<Device>,
    /// For each GPU its nearest NICs, the first being its own.
    pub near_nics: Vec<Vec<usize>>,
    /// For each NIC the GPU beside it.
    pub near_gpu: Vec<usize>,
    /// By GPU and by the number of a NIC on its host.
    nic_classes: Vec<Vec<PathClass>>,
}

/// A machine gives what a link achieves, which is somewhat below the speed that it is sold as.
fn nominal_nic(rate: Rate) -> f64 {
    const GIGABITS: [f64; 11] = [1.0, 10.0, 25.0, 40.0, 50.0, 56.0, 100.0, 200.0, 400.0, 800.0, 1600.0];
    let gigabits = rate.as_gb_per_s() * 8.0;
    GIGABITS.into_iter().find(|&speed| speed >= gigabits * 0.99).unwrap_or(gigabits) / 8.0
}

fn nominal_pcie(rate: Rate) -> f64 {
    // NCCL counts 24 GB/s for the 32 of a Gen4 x16 link.
    [3.0, 6.0, 12.0, 24.0, 48.0]
        .into_iter()
        .find(|speed| speed * 4.0 / 3.0 >= rate.as_gb_per_s())
        .unwrap_or(96.0)
}

impl<'a> Hardware<'a> {
    /// `nics` are the numbers of those that each host may use.
    pub fn new(node: &'a Node, variables: &'a Variables, gpus: Vec<Device>, nics: &[u8]) -> Hardware<'a> {
        let hosts = gpus.chunk_by(|a, b| a.host == b.host).map(|gpus| gpus[0].host);
        let nics = hosts.flat_map(|host| nics.iter().map(move |&index| Device { host, index })).collect();
        let (near_nics, near_gpu, nic_classes) = Default::default();
        let mut hardware = Hardware { node, variables, gpus, nics, near_nics, near_gpu, nic_classes };
        hardware.nic_classes = (0..hardware.gpus.len()).map(|gpu| hardware.find_nic_classes(gpu)).collect();
        hardware.near_nics = (0..hardware.gpus.len()).map(|gpu| hardware.find_near_nics(gpu)).collect();
        hardware.near_gpu = (0..hardware.nics.len()).map(|nic| hardware.find_near_gpu(nic)).collect();
        hardware
    }

    fn find_nic_classes(&self, gpu: usize) -> Vec<PathClass> {
        let mut classes = vec![PathClass::Sys; self.node.nics.len()];
        for nic in self.nics_beside(gpu) {
            classes[usize::from(self.nics[nic].index)] = self.nic_route(gpu, nic, true).class;
        }
        classes
    }

    /// GPUs that are equally near to several NICs take turns among them.
    fn find_near_nics(&self, gpu: usize) -> Vec<usize> {
        let best = self.nics_beside(gpu).map(|nic| self.nic_class(gpu, nic)).min();
        let mut nics: Vec<usize> =
            self.nics_beside(gpu).filter(|&nic| Some(self.nic_class(gpu, nic)) == best).collect();
        let turn = usize::from(self.gpus[gpu].index).checked_rem(nics.len()).unwrap_or(0);
        nics.rotate_left(turn);
        nics
    }

    fn find_near_gpu(&self, nic: usize) -> usize {
        let nearness = |&gpu: &usize| (self.nic_class(gpu, nic), self.near_nics[gpu][0] != nic);
        self.gpus_beside(nic).min_by_key(nearness).expect("only hosts with ranks have NICs")
    }

    fn on_host(devices: &[Device], host: u8) -> std::ops::Range<usize> {
        devices.partition_point(|device| device.host < host)
            ..devices.partition_point(|device| device.host <= host)
    }

    pub fn nics_beside(&self, gpu: usize) -> std::ops::Range<usize> {
        Hardware::on_host(&self.nics, self.gpus[gpu].host)
    }

    pub fn gpus_beside(&self, nic: usize) -> std::ops::Range<usize> {
        Hardware::on_host(&self.gpus, self.nics[nic].host)
    }

    pub fn capability(&self) -> u32 {
        self.node.gpu.compute_capability
    }

    /// The farthest that GPUs reach into each other's memory; beyond it they share the host's.
    pub fn p2p_level(variables: &Variables) -> PathClass {
        let is_off = variables.number(Number::P2pDisable) == Some(1);
        if is_off { PathClass::Loc } else { variables.p2p_level.unwrap_or(PathClass::Pxb) }
    }

    pub fn has_nvswitch(&self) -> bool {
        self.node.gpu.nvlink.wiring == Wiring::Switch && Hardware::p2p_level(self.variables) >= PathClass::Nvl
    }

    pub fn nvlink_speed(&self) -> f64 {
        match self.capability() {
            100.. => 40.1,
            90.. => 20.6,
            86 => 12.0,
            70.. => 20.0,
            _ => 18.0,
        }
    }

    pub fn capacity(&self, wire: Wire) -> f64 {
        let (node, pcie) = (self.node, nominal_pcie(self.node.pcie.rate));
        match wire {
            Wire::NvSwitch(..) => f64::from(node.gpu.nvlink.links) * self.nvlink_speed(),
            Wire::NvLinks { from, to } => {
                f64::from(node.nvlinks_between(from.into(), to.into())) * self.nvlink_speed()
            }
            Wire::Gpu(..) => node.gpu.c2c.map_or(pcie, |c2c| c2c.rate.as_gb_per_s().min(5000.0)),
            Wire::Nic(..) => nominal_nic(node.nic.rate).min(pcie),
            Wire::PcieSwitch(..) => pcie,
            Wire::Processors { .. } => match node.cpu {
                Cpu::Broadwell | Cpu::Arm => 6.0,
                Cpu::Skylake => 10.0,
                Cpu::Amd => 16.0,
                Cpu::SapphireRapids => 22.0,
                Cpu::Power => 32.0,
                Cpu::EmeraldRapids => 40.0,
            },
        }
    }

    pub fn speed(&self, route: &Route) -> f64 {
        route.wires.iter().map(|&wire| self.capacity(wire)).fold(f64::INFINITY, f64::min)
    }

    /// All that the best-connected GPU can send.
    pub fn total_speed(&self) -> f64 {
        let towards =
            |from: &Device, to: &Device| self.capacity(Wire::NvLinks { from: from.index, to: to.index });
        let nvlinks = match self.node.gpu.nvlink.wiring {
            Wiring::Switch => self.capacity(Wire::NvSwitch(self.gpus[0], true)),
            _ => self
                .gpus
                .iter()
                .map(|from| self.gpus.iter().map(|to| towards(from, to)).sum())
                .fold(0.0, f64::max),
        };
        nvlinks.max(self.capacity(Wire::Gpu(self.gpus[0], true)))
    }

    fn gpu_place(&self, gpu: usize) -> Attachment {
        self.node.gpus[usize::from(self.gpus[gpu].index)]
    }

    fn nic_place(&self, nic: usize) -> Attachment {
        self.node.nics[usize::from(self.nics[nic].index)]
    }

    /// Over PCIe, from the device behind wire `first` to the one behind `last`.
    fn pcie_route(
        host: u8,
        [first, last]: [Wire; 2],
        [from, to]: [Attachment; 2],
        through_host: bool,
    ) -> Route {
        let mut route = Route { class: PathClass::Pix, wires: SmallVec::from([first, last]), overhead: 1.0 };
        if through_host || from.switch.is_none() || from.switch != to.switch {
            let uplink =
                |switch: Option<u32>, up| Some(Wire::PcieSwitch(Device { host, index: switch? as u8 }, up));
            route.wires.extend([uplink(from.switch, true), uplink(to.switch, false)].into_iter().flatten());
            route.class = PathClass::Phb;
        }
        if from.numa != to.numa {
            route.wires.push(Wire::Processors { host, from: from.numa as u8, to: to.numa as u8 });
            route.class = PathClass::Sys;
        }
        route
    }

    /// Between two different GPUs.
    pub fn between(&self, from: usize, to: usize) -> Route {
        let (a, b, level) = (self.gpus[from], self.gpus[to], Hardware::p2p_level(self.variables));
        let links = |from, to| Wire::NvLinks { from, to };
        let over = |class, wires| Route { class, wires, overhead: 1.0 };
        let relay = || self.node.nvlink_relay(a.index.into(), b.index.into()).map(|via| via as u8);
        if self.has_nvswitch() {
            over(PathClass::Nvl, SmallVec::from([Wire::NvSwitch(a, true), Wire::NvSwitch(b, false)]))
        } else if level >= PathClass::Nvl && self.capacity(links(a.index, b.index)) > 0.0 {
            over(PathClass::Nvl, SmallVec::from([links(a.index, b.index)]))
        } else if level >= PathClass::Nvb
            && let Some(via) = relay()
        {
            over(PathClass::Nvb, SmallVec::from([links(a.index, via), links(via, b.index)]))
        } else {
            let (ends, places) =
                ([Wire::Gpu(a, true), Wire::Gpu(b, false)], [from, to].map(|gpu| self.gpu_place(gpu)));
            let route = Hardware::pcie_route(a.host, ends, places, level < PathClass::Pix);
            let is_intel = !matches!(self.node.cpu, Cpu::Amd | Cpu::Power | Cpu::Arm);
            Route { overhead: if is_intel && route.class == PathClass::Phb { 1.2 } else { 1.0 }, ..route }
        }
    }

    /// Between a GPU and a NIC of its host, without the help of another GPU.
    pub fn nic_route(&self, gpu: usize, nic: usize, outward: bool) -> Route {
        let mut ends = [Wire::Gpu(self.gpus[gpu], outward), Wire::Nic(self.nics[nic], !outward)];
        let mut places = [self.gpu_place(gpu), self.nic_place(nic)];
        if !outward {
            ends.reverse();
            places.reverse();
        }
        let route = Hardware::pcie_route(self.gpus[gpu].host, ends, places, false);
        let knows_c2c = self.node.gpu.c2c.is_some() && self.variables.version.since(27, 0);
        if knows_c2c && route.class == PathClass::Phb {
            Route { class: PathClass::P2c, ..route }
        } else {
            route
        }
    }

    pub fn nic_class(&self, gpu: usize, nic: usize) -> PathClass {
        self.nic_classes[gpu][usize::from(self.nics[nic].index)]
    }

    /// The GPU from whose memory the NIC sends for `gpu`: with PXN, the one beside the NIC.
    pub fn sender(&self, gpu: usize, nic: usize) -> usize {
        let relay = self.near_gpu[nic];
        let reach = if self.variables.version.since(28, 0) { PathClass::P2c } else { PathClass::Pxb };
        let helps = !self.variables.version.is_early()
            && !self.variables.is_on(Number::PxnDisable, false)
            && self.nic_class(gpu, nic) > PathClass::P2c
            && self.nic_class(relay, nic) <= reach
            && self.between(gpu, relay).class == PathClass::Nvl;
        if helps { relay } else { gpu }
    }

    pub fn way_out(&self, gpu: usize, nic: usize) -> Route {
        let sender = self.sender(gpu, nic);
        let mut route = self.nic_route(sender, nic, true);
        if sender != gpu {
            route.wires.extend(self.between(gpu, sender).wires);
            route.class = PathClass::Pxn;
        }
        route
    }

    /// Whether the NIC reaches GPU memory directly.
    pub fn is_direct(&self, gpu: usize, nic: usize) -> bool {
        let network = &self.node.gpu.network;
        let default = if network.direct_through_host { PathClass::Phb } else { PathClass::P2c };
        let level = self.variables.gdr_level.unwrap_or(default);
        network.direct && self.nic_class(self.sender(gpu, nic), nic) <= level
    }
}
