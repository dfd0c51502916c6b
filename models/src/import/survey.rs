//! What one file says about a cluster, in terms common to all formats.

use super::catalog::{GpuModel, NicKind, Processor};
use super::slurm::SwitchTree;
use crate::{Diagnostic, Rate};

/// A value, and how it is known.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Fact<T> {
    pub value: T,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// From this file.
    Read(String),
    /// For this reason.
    Assumed(String),
}

pub(super) fn assumed<T>(value: T, reason: impl Into<String>) -> Fact<T> {
    Fact { value, origin: Origin::Assumed(reason.into()) }
}

impl<T> Fact<T> {
    pub fn is_read(&self) -> bool {
        matches!(self.origin, Origin::Read(_))
    }

    pub fn map<U>(&self, change: impl FnOnce(&T) -> U) -> Fact<U> {
        Fact { value: change(&self.value), origin: self.origin.clone() }
    }
}

/// Where a GPU or NIC is plugged in.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Slot {
    pub name: String,
    /// `None` if the file does not say.
    pub numa: Option<u32>,
    /// Devices with equal numbers share a link to the processor.
    pub uplink: Option<usize>,
    /// The payload rate of its PCIe link.
    pub pcie: Option<Rate>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct FoundNic {
    pub slot: Slot,
    pub kind: NicKind,
    /// The port's speed in Gb/s, if the file states it.
    pub speed: Option<f64>,
    /// The highest speed of its model.
    pub rated: Option<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Devices {
    /// The NUMA domains that the slots count in.
    pub domains: u32,
    pub gpus: Vec<Slot>,
    pub nics: Vec<FoundNic>,
}

/// NVLink or XGMI, in links.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Links {
    pub gpus: usize,
    pub pairs: Vec<(u32, u32, u32)>,
    pub to_switch: u32,
    pub to_cpu: u32,
}

#[derive(Default)]
pub(super) struct Survey {
    pub file: String,
    pub processor: Option<Fact<Processor>>,
    pub sockets: Option<Fact<u32>>,
    pub domains: Option<Fact<u32>>,
    /// Of the whole node.
    pub cores: Option<Fact<u32>>,
    pub cores_per_cache: Option<Fact<u32>>,
    pub devices: Option<Fact<Devices>>,
    pub gpu: Option<Fact<&'static GpuModel>>,
    pub links: Option<Fact<Links>>,
    /// Of one link, before packet headers.
    pub link_rate: Option<Fact<Rate>>,
    /// Nodes that share NVLink switches.
    pub nvlink_nodes: Option<Fact<u32>>,
    pub fabric: Option<Fact<SwitchTree>>,
    /// What the file is, if it describes no topology by itself.
    pub only: Option<&'static str>,
    pub remarks: Vec<Diagnostic>,
}

impl Survey {
    pub fn of(file: &str) -> Survey {
        Survey { file: file.to_owned(), ..Survey::default() }
    }

    pub fn read<T>(&self, value: T) -> Option<Fact<T>> {
        Some(Fact { value, origin: Origin::Read(self.file.clone()) })
    }

    /// For formats that list the whole node. `caches` counts those of the last level, and may be 0.
    pub fn read_counts(&mut self, sockets: u32, domains: u32, cores: u32, caches: u32) {
        (self.sockets, self.domains, self.cores) = (self.read(sockets), self.read(domains), self.read(cores));
        self.cores_per_cache = if caches > 0 { self.read(cores.div_ceil(caches)) } else { None };
    }

    /// For formats that list only the NUMA domains that have devices, each with its processors. Returns
    /// the number of domains, and the model's number for each of `ids`.
    pub fn infer_domains(&mut self, ids: &[u32], cores_per_domain: Option<u32>) -> (u32, Vec<u32>) {
        let mut distinct = ids.to_vec();
        distinct.sort_unstable();
        distinct.dedup();
        let (listed, highest) = (distinct.len() as u32, distinct.last().copied().unwrap_or(0));
        // POWER numbers its domains 0 and 8, so only small gaps stand for domains without devices.
        let has_gaps = (listed..8).contains(&highest);
        let domains = if has_gaps { (highest + 1).next_power_of_two() } else { listed.max(1) };
        self.domains = match has_gaps {
            true => Some(assumed(domains, "from the highest NUMA domain that has a device")),
            false => self.read(domains),
        };
        let reason = "from the devices' processor affinity, with two equal ranges as two threads a core";
        self.cores = cores_per_domain.map(|cores| assumed(cores.saturating_mul(domains), reason));
        let number =
            |id: &u32| if has_gaps { *id } else { distinct.partition_point(|other| other < id) as u32 };
        (domains, ids.iter().map(number).collect())
    }

    /// Takes from `other` what this survey lacks or has only assumed.
    pub fn absorb(&mut self, other: Survey) {
        let remarks = &mut self.remarks;
        remarks.extend(other.remarks);
        let counts =
            |devices: &Option<Fact<Devices>>| devices.as_ref().map(|fact| fact.map(|found| found.gpus.len()));
        compare("GPUs", &counts(&self.devices), &counts(&other.devices), remarks);
        compare("NUMA domains", &self.domains, &other.domains, remarks);
        compare("as the GPU", &self.gpu, &other.gpu, remarks);
        fill(&mut self.processor, other.processor);
        fill(&mut self.sockets, other.sockets);
        fill(&mut self.domains, other.domains);
        fill(&mut self.cores, other.cores);
        fill(&mut self.cores_per_cache, other.cores_per_cache);
        fill(&mut self.gpu, other.gpu);
        fill(&mut self.links, other.links);
        fill(&mut self.link_rate, other.link_rate);
        fill(&mut self.nvlink_nodes, other.nvlink_nodes);
        fill(&mut self.fabric, other.fabric);
        self.devices = match (self.devices.take(), other.devices) {
            (Some(own), Some(other)) if other.value.detail() > own.value.detail() => {
                Some(complete(other, own))
            }
            (Some(own), Some(other)) => Some(complete(own, other)),
            (own, other) => own.or(other),
        };
    }
}

impl Devices {
    pub fn none_in(domains: u32) -> Devices {
        Devices { domains, gpus: Vec::new(), nics: Vec::new() }
    }

    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.gpus.iter().chain(self.nics.iter().map(|nic| &nic.slot))
    }

    /// A virtual machine hides its PCIe switches from hwloc, and a dump lists only the GPUs of its job.
    fn detail(&self) -> (usize, bool, bool) {
        let beside_a_gpu = |nic: &FoundNic| {
            self.gpus.iter().any(|gpu| gpu.uplink.is_some() && gpu.uplink == nic.slot.uplink)
        };
        (self.gpus.len(), self.nics.iter().any(beside_a_gpu), self.gpus.iter().all(|gpu| gpu.numa.is_some()))
    }
}

/// Adds what a less detailed list knows about the NICs.
fn complete(mut best: Fact<Devices>, Fact { value: other, .. }: Fact<Devices>) -> Fact<Devices> {
    let devices = &mut best.value;
    if devices.nics.is_empty() {
        let rescale = |numa: u32| numa * devices.domains / other.domains;
        let moved =
            |nic: &FoundNic| Slot { numa: nic.slot.numa.map(rescale), uplink: None, ..nic.slot.clone() };
        devices.nics = other.nics.iter().map(|nic| FoundNic { slot: moved(nic), ..nic.clone() }).collect();
    }
    for nic in &mut devices.nics {
        if let Some(same) = other.nics.iter().find(|same| same.slot.name == nic.slot.name) {
            (nic.speed, nic.rated) = (nic.speed.or(same.speed), nic.rated.or(same.rated));
            nic.slot.pcie = nic.slot.pcie.or(same.slot.pcie);
        }
    }
    best
}

fn fill<T>(own: &mut Option<Fact<T>>, other: Option<Fact<T>>) {
    if other.as_ref().map(Fact::is_read) > own.as_ref().map(Fact::is_read) {
        *own = other;
    }
}

fn compare<T: PartialEq + std::fmt::Display>(
    what: &str,
    own: &Option<Fact<T>>,
    other: &Option<Fact<T>>,
    remarks: &mut Vec<Diagnostic>,
) {
    if let (
        Some(Fact { value: a, origin: Origin::Read(first) }),
        Some(Fact { value: b, origin: Origin::Read(second) }),
    ) = (own, other)
        && a != b
    {
        let message = format!("{first} has {a} {what} and {second} has {b}");
        remarks.push(Diagnostic::warning(message).help("the files should describe the same kind of node"));
    }
}
