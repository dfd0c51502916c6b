//! One node from what the files say, with an assumption for everything that they leave open.

use super::catalog::{NicKind, Processor};
use super::draft::{Draft, quoted};
use super::gpus::Gpus;
use super::survey::{Devices, Fact, FoundNic, Origin, Slot, Survey, assumed};
use crate::machine::Cpu;
use crate::{Diagnostic, Machine, Rate, Result};

pub(super) struct NodePlan {
    processor: Fact<Processor>,
    sockets: Fact<u32>,
    numa_per_socket: Fact<u32>,
    cores_per_numa: Fact<u32>,
    cores_per_cache: Option<Fact<u32>>,
    /// Of one NUMA domain.
    memory: Rate,
    devices: Fact<Devices>,
    nic_origin: Origin,
    nic_kind: NicKind,
    /// In Gb/s.
    nic_speed: Fact<f64>,
    pcie: Option<Fact<Rate>>,
    gpus: Option<Gpus>,
    /// NICs that the files list and the model leaves out.
    left_out: Vec<String>,
}

impl NodePlan {
    pub fn new(survey: &Survey, remarks: &mut Vec<Diagnostic>) -> Result<NodePlan> {
        let no_devices = || assumed(Devices::none_in(1), "no file lists any");
        let mut devices = survey.devices.clone().unwrap_or_else(no_devices);
        let gpus = Gpus::new(survey, &devices.value);
        let processor = survey.processor.clone().unwrap_or_else(|| usual_processor(gpus.as_ref()));
        let part = format!(r#"(base: ["hosts/{}", "nics/edr"])"#, processor.value.part);
        let typical = Machine::from_ron(&part)?.node;
        let domains = survey.domains.clone().unwrap_or_else(|| assumed(typical.numa_domains(), "typical"));
        let cores = survey.cores.clone().unwrap_or_else(|| assumed(typical.cores(), "typical"));
        let sockets = survey
            .sockets
            .clone()
            .unwrap_or_else(|| guess_sockets(domains.value, cores.value, processor.value.cpu));
        let per_socket = domains.value.div_ceil(sockets.value);
        let numa_per_socket = Fact {
            value: per_socket,
            origin: if sockets.is_read() { &domains } else { &sockets }.origin.clone(),
        };
        let domains = per_socket * sockets.value;
        let cores_per_numa = even_cores(&cores, domains, devices.value.gpus.len() as u32);
        let links =
            devices.value.slots().filter_map(|slot| slot.pcie).filter(|link| link.as_gb_per_s() > 3.0);
        let pcie = links.max_by(|a, b| a.0.total_cmp(&b.0)).map(|rate| devices.map(|_| rate));
        let left_out = keep_fastest_nics(&mut devices.value.nics);
        if !left_out.is_empty() {
            let kept = devices.value.nics.len();
            let message = format!(
                "the model keeps the fastest NICs, {kept} of {}, and leaves out {}",
                kept + left_out.len(),
                left_out.join(", ")
            );
            remarks.push(Diagnostic::note(message));
        }
        let mut nic_origin = devices.origin.clone();
        if devices.value.nics.is_empty() {
            nic_origin = Origin::Assumed("no file lists a NIC, so the node gets one".into());
            let slot = Slot { name: "assumed".into(), numa: Some(0), ..Slot::default() };
            devices.value.nics.push(FoundNic { slot, kind: NicKind::InfiniBand, speed: None, rated: None });
        }
        place_devices(&mut devices.value, domains, remarks);
        let nic = &devices.value.nics[0];
        Ok(NodePlan {
            memory: Rate(
                (typical.memory.0 * f64::from(typical.numa_per_socket) / f64::from(per_socket) / 1e9).ceil()
                    * 1e9,
            ),
            cores_per_cache: survey
                .cores_per_cache
                .clone()
                .filter(|cache| cache.value < cores_per_numa.value),
            nic_kind: nic.kind,
            nic_speed: nic_speed(
                nic,
                &devices.origin,
                pcie.as_ref().map_or(typical.pcie.rate, |fact| fact.value),
            ),
            processor,
            sockets,
            numa_per_socket,
            cores_per_numa,
            devices,
            nic_origin,
            pcie,
            gpus,
            left_out,
        })
    }

    pub fn nics(&self) -> usize {
        self.devices.value.nics.len()
    }

    pub fn write(&self, draft: &mut Draft) {
        draft.block("base: [", "],", |draft| {
            draft.entry(
                format_args!("\"hosts/{}\"", self.processor.value.part),
                "assumed: the costs of the nearest processor",
            );
            if let Some(gpus) = &self.gpus {
                draft.entry(
                    format_args!("\"gpus/{}\"", gpus.model.value.part),
                    "assumed: the costs of the nearest GPU",
                );
            }
            draft.entry(
                format_args!("\"nics/{}\"", self.nic_kind.part(self.nic_speed.value)),
                "assumed: the costs of the nearest NIC",
            );
        });
        draft.block("node: (", "),", |draft| {
            draft.value("cpu", &self.processor.map(|processor| format!("{:?}", processor.cpu)));
            draft.value("sockets", &self.sockets);
            draft.value("numa_per_socket", &self.numa_per_socket);
            draft.value("cores_per_numa", &self.cores_per_numa);
            match &self.cores_per_cache {
                Some(cores) => draft.value("cores_per_cache", cores),
                None => draft.entry("cores_per_cache: None", "a whole NUMA domain"),
            }
            draft.entry(
                format_args!("memory: \"{}\"", self.memory),
                "assumed: the part's, divided among the domains of a socket",
            );
            if let Some(pcie) = &self.pcie {
                draft.value("pcie", &pcie.map(|rate| format!("(rate: \"{rate}\")")));
            }
            let nic = |&speed: &f64| {
                format!(
                    "(model: {}, rate: \"{}\")",
                    quoted(format_args!("{speed} Gb/s {}", self.nic_kind)),
                    self.nic_kind.payload(speed)
                )
            };
            draft.value("nic", &self.nic_speed.map(nic));
            self.write_slots(
                draft,
                "nics",
                &self.nic_origin,
                self.devices.value.nics.iter().map(|nic| &nic.slot),
            );
            if !self.left_out.is_empty() {
                draft.comment(&format!("Slower NICs, left out: {}", self.left_out.join(", ")));
            }
            if let Some(gpus) = &self.gpus {
                gpus.write(draft);
                self.write_slots(draft, "gpus", &self.devices.origin, self.devices.value.gpus.iter());
            }
        });
    }

    fn write_slots<'s>(
        &self,
        draft: &mut Draft,
        key: &str,
        origin: &Origin,
        slots: impl Iterator<Item = &'s Slot>,
    ) {
        let (source, switches) = (draft.source(key, origin), pcie_switches(&self.devices.value));
        draft.block(&format!("{key}: [ {source}"), "],", |draft| {
            for slot in slots {
                let switch = switches.iter().position(|&switch| switch == (slot.uplink, slot.numa));
                let switch = switch.map(|switch| format!(", switch: {switch}")).unwrap_or_default();
                draft.entry(format_args!("(numa: {}{switch})", slot.numa.unwrap_or(0)), &slot.name);
            }
        });
    }
}

/// The uplinks that more than one device shares.
fn pcie_switches(devices: &Devices) -> Vec<(Option<usize>, Option<u32>)> {
    let slots = || devices.slots().map(|slot| (slot.uplink, slot.numa));
    let mut switches = Vec::new();
    for place in slots().filter(|(uplink, _)| uplink.is_some()) {
        if !switches.contains(&place) && slots().filter(|&other| other == place).count() > 1 {
            switches.push(place);
        }
    }
    switches
}

fn usual_processor(gpus: Option<&Gpus>) -> Fact<Processor> {
    let (cpu, part) = match gpus.map(|gpus| gpus.model.value.part) {
        Some("gh200" | "gb200" | "gb300") => (Cpu::Arm, "grace"),
        Some("h100" | "b200") => (Cpu::SapphireRapids, "xeon-sapphire-rapids"),
        Some("v100") => (Cpu::Skylake, "xeon-skylake"),
        _ => (Cpu::Skylake, "xeon-ice-lake"),
    };
    assumed(Processor { cpu, part }, "no file names the processor")
}

fn guess_sockets(domains: u32, cores: u32, cpu: Cpu) -> Fact<u32> {
    let sockets = match domains {
        _ if cpu == Cpu::Arm => domains,
        4 if cores <= 32 => 1,
        _ => 2 - domains % 2,
    };
    assumed(sockets, "no file says which NUMA domains share a socket; hwloc's would")
}

/// The model's NUMA domains are alike, and a rank for each GPU must fit.
fn even_cores(cores: &Fact<u32>, domains: u32, gpus: u32) -> Fact<u32> {
    match cores.value {
        total if total < gpus => {
            assumed(gpus.div_ceil(domains), format!("the files show {total} cores, too few for {gpus} GPUs"))
        }
        total if total % domains != 0 => {
            assumed(total.div_ceil(domains), format!("{total} cores, rounded up to equal domains"))
        }
        total => cores.map(|_| total / domains),
    }
}

/// A machine has one kind of NIC. As with NCCL and UCX, those with RDMA win, and the fastest of them.
fn keep_fastest_nics(nics: &mut Vec<FoundNic>) -> Vec<String> {
    let has_rdma = nics.iter().any(|nic| nic.kind != NicKind::Ethernet);
    let competes = |nic: &FoundNic| (nic.kind != NicKind::Ethernet) == has_rdma;
    let speed = |nic: &FoundNic| nic.speed.or(nic.rated);
    let fastest = nics.iter().filter(|nic| competes(nic)).filter_map(speed).reduce(f64::max);
    let slower = |nic: &mut FoundNic| !competes(nic) || speed(nic).is_some_and(|speed| Some(speed) < fastest);
    nics.extract_if(.., slower).map(|nic| nic.slot.name).collect()
}

/// Puts every device in one of the node's `domains`.
fn place_devices(devices: &mut Devices, domains: u32, remarks: &mut Vec<Diagnostic>) {
    let (listed, mut unplaced) = (devices.domains, false);
    for slots in [
        devices.gpus.iter_mut().collect::<Vec<_>>(),
        devices.nics.iter_mut().map(|nic| &mut nic.slot).collect(),
    ] {
        let count = slots.len() as u32;
        for (position, slot) in (0..).zip(slots) {
            if slot.numa.is_none() && domains > 1 {
                unplaced = true;
                slot.name.push_str("; its NUMA domain is assumed");
            }
            slot.numa = Some(slot.numa.map_or(position * domains / count, |numa| numa * domains / listed));
        }
    }
    if unplaced {
        remarks
            .push(Diagnostic::note("no file gives the NUMA domain of some devices; they are spread evenly"));
    }
}

fn nic_speed(nic: &FoundNic, origin: &Origin, pcie: Rate) -> Fact<f64> {
    let link = nic.slot.pcie.unwrap_or(pcie).as_gb_per_s();
    match (nic.speed, nic.rated, nic.kind) {
        (Some(speed), ..) => Fact { value: speed, origin: origin.clone() },
        (_, Some(rated), _) => assumed(rated, "the highest speed of that model of NIC"),
        (_, _, NicKind::Ethernet) => assumed(25.0, "no file gives the NIC's speed"),
        _ => {
            let speed = [400.0, 200.0].into_iter().find(|speed| speed / 8.0 <= link).unwrap_or(100.0);
            assumed(speed, "no file gives the NIC's speed; this one suits the PCIe link")
        }
    }
}
