//! The topology XML of NCCL and RCCL: a dump, or a vendor's file with the PCI tree alone.

use roxmltree::Node;

use super::affinity::{cores_of, mask_bits};
use super::catalog::{GpuModel, NicKind, PciIdentity, Processor, hexadecimal, pcie_link};
use super::survey::{Devices, FoundNic, Links, Slot, Survey, assumed};
use super::xml::{attribute, error_at, named, number};
use super::{MAX_DEVICES, too_many_devices};
use crate::{Diagnostic, Result};

/// Interfaces of containers and tunnels, which NCCL lists beside the real ones.
const VIRTUAL: [&str; 9] = ["veth", "cali", "br-", "docker", "tun", "virbr", "flannel", "cni", "lo"];

pub(super) fn read(root: Node<'_, '_>, survey: &mut Survey) -> Result<()> {
    let cpus = cpus_of_one_host(root, survey)?;
    let ids: Result<Vec<u32>> =
        cpus.iter().map(|&cpu| Ok(number::<i32>(cpu, "numaid")?.unwrap_or(0).max(0) as u32)).collect();
    let (count, domains) = survey.infer_domains(&ids?, cores_of(&mask_bits(attribute(cpus[0], "affinity"))));
    survey.processor = processor(cpus[0])?.and_then(|processor| survey.read(processor));
    let mut devices = Devices::none_in(count);
    let (mut gpus, mut unlabelled) = (Vec::new(), Vec::new());
    for (&cpu, numa) in cpus.iter().zip(domains) {
        let mut bare = Vec::new();
        for pci in named(cpu.descendants(), "pci") {
            let (identity, slot) = (identity(pci), slot(pci, numa));
            if identity.is_gpu() || named(pci.children(), "gpu").next().is_some() {
                let ordinal =
                    named(pci.children(), "gpu").next().map(|gpu| number::<u32>(gpu, "dev")).transpose()?;
                gpus.push((ordinal.flatten(), pci, slot));
            } else if pci.attribute("class").is_none() && !pci.children().any(|child| child.is_element()) {
                bare.push(slot);
            } else {
                devices.nics.extend(nics(pci, identity, &slot)?);
            }
        }
        unlabelled.push(bare);
    }
    if devices.nics.is_empty() {
        devices.nics = nics_without_pci(&cpus)?;
    }
    gpus.sort_by_key(|(ordinal, pci, _)| (ordinal.unwrap_or(u32::MAX), attribute(*pci, "busid")));
    let (elements, slots): (Vec<_>, Vec<_>) = gpus.into_iter().map(|(_, pci, slot)| (pci, slot)).unzip();
    devices.gpus = slots;
    survey.gpu = elements.iter().find_map(|&pci| model(pci)).and_then(|model| survey.read(model));
    survey.links = links(&elements, survey)?.and_then(|links| survey.read(links));
    let guessed = sort_unlabelled(unlabelled, &mut devices);
    survey.devices = match guessed {
        true => Some(assumed(
            devices,
            "the file gives no device classes; GPUs come in equal numbers, the rest are NICs",
        )),
        false => survey.read(devices),
    };
    Ok(())
}

/// The dump of a multi-node NVLink domain has all of its hosts.
fn cpus_of_one_host<'a, 'i>(root: Node<'a, 'i>, survey: &mut Survey) -> Result<Vec<Node<'a, 'i>>> {
    let mut cpus: Vec<_> = named(root.children(), "cpu").collect();
    let first = *cpus.first().ok_or_else(|| error_at(root, "the topology has no `cpu` element"))?;
    let mut hosts: Vec<&str> = cpus.iter().map(|&cpu| attribute(cpu, "host_hash")).collect();
    hosts.sort_unstable();
    hosts.dedup();
    if hosts.len() > 1 {
        survey.nvlink_nodes = survey.read(hosts.len() as u32);
        cpus.retain(|&cpu| attribute(cpu, "host_hash") == attribute(first, "host_hash"));
    }
    let elements = cpus.iter().flat_map(|cpu| cpu.descendants());
    if elements.filter(|element| matches!(element.tag_name().name(), "pci" | "net")).count() > 4 * MAX_DEVICES
    {
        return Err(too_many_devices());
    }
    Ok(cpus)
}

fn processor(cpu: Node<'_, '_>) -> Result<Option<Processor>> {
    // NCCL packs the extended family above the basic one, where others add them.
    let family =
        number::<u32>(cpu, "familyid")?.map_or(0, |id| if id < 32 { id } else { (id & 15) + (id >> 4) });
    Ok(Processor::identify(
        attribute(cpu, "arch"),
        attribute(cpu, "vendor"),
        family,
        number(cpu, "modelid")?.unwrap_or(0),
    ))
}

fn identity(pci: Node<'_, '_>) -> PciIdentity {
    let field = |name| hexadecimal(attribute(pci, name));
    PciIdentity {
        class: (field("class").unwrap_or(0) >> 8) as u16,
        vendor: field("vendor").map(|vendor| vendor as u16).filter(|vendor| !matches!(vendor, 0 | 0xffff)),
        device: field("device").unwrap_or(0) as u16,
    }
}

fn slot(pci: Node<'_, '_>, numa: u32) -> Slot {
    // In a virtual machine NCCL can list many NICs under a host bridge, which is no bottleneck.
    let top = named(pci.ancestors(), "pci").last().filter(|&top| identity(top).class != 0x0600);
    Slot {
        name: attribute(pci, "busid").to_owned(),
        numa: Some(numa),
        uplink: top.map(|top| top.id().get_usize()),
        pcie: pcie_link(attribute(pci, "link_speed"), attribute(pci, "link_width")),
    }
}

fn nets<'a, 'i>(parent: Node<'a, 'i>) -> impl Iterator<Item = Node<'a, 'i>> {
    named(parent.children(), "nic").flat_map(|nic| named(nic.children(), "net"))
}

fn port(net: Node<'_, '_>, identity: PciIdentity, slot: &Slot) -> Result<FoundNic> {
    let name = attribute(net, "name");
    let kind = match identity.nic_kind(NicKind::by_name(name).is_some() || attribute(net, "gdr") == "1") {
        NicKind::Roce if identity.class != 0x0200 => NicKind::by_name(name).unwrap_or(NicKind::Roce),
        kind => kind,
    };
    let speed = number::<i32>(net, "speed")?.filter(|&speed| speed > 0).map(|speed| f64::from(speed) / 1e3);
    Ok(FoundNic {
        slot: Slot { name: name.to_owned(), ..slot.clone() },
        kind,
        speed,
        rated: identity.rated_speed(),
    })
}

fn nics(pci: Node<'_, '_>, identity: PciIdentity, slot: &Slot) -> Result<Vec<FoundNic>> {
    let mut ports: Vec<FoundNic> = nets(pci).map(|net| port(net, identity, slot)).collect::<Result<_>>()?;
    if ports.is_empty() && identity.is_nic() {
        // A vendor lists only the NICs that carry the GPUs' traffic.
        ports.push(FoundNic {
            slot: slot.clone(),
            kind: identity.nic_kind(true),
            speed: None,
            rated: identity.rated_speed(),
        });
    }
    Ok(ports)
}

/// NCCL repeats these under every NUMA domain.
fn nics_without_pci(cpus: &[Node<'_, '_>]) -> Result<Vec<FoundNic>> {
    let mut found: Vec<FoundNic> = Vec::new();
    for net in cpus.iter().flat_map(|&cpu| nets(cpu)) {
        let name = attribute(net, "name");
        if !VIRTUAL.iter().any(|prefix| name.starts_with(prefix))
            && found.iter().all(|nic| nic.slot.name != name)
        {
            found.push(port(net, PciIdentity::default(), &Slot::default())?);
        }
    }
    Ok(found)
}

/// Takes for GPUs the first devices of every NUMA domain, as many as the largest power of two that all have.
fn sort_unlabelled(mut domains: Vec<Vec<Slot>>, devices: &mut Devices) -> bool {
    domains.retain(|slots| !slots.is_empty());
    let Some(fewest) = domains.iter().map(Vec::len).min() else { return false };
    let gpus = if devices.gpus.is_empty() { 1 << fewest.ilog2() } else { 0 };
    for mut slots in domains {
        let nic = |slot| FoundNic { slot, kind: NicKind::Roce, speed: None, rated: None };
        devices.nics.extend(slots.split_off(gpus).into_iter().map(nic));
        devices.gpus.extend(slots);
    }
    true
}

fn model(pci: Node<'_, '_>) -> Option<&'static GpuModel> {
    identity(pci).gpu().or_else(|| {
        let gpu = named(pci.children(), "gpu").next()?;
        let model = GpuModel::by_architecture(gpu.attribute("gcn").unwrap_or(attribute(gpu, "sm")))?;
        Some(match (model.name, named(gpu.children(), "c2c").next()) {
            ("H100", Some(_)) => GpuModel::named("GH200"),
            ("B200", Some(_)) => GpuModel::named("GB200"),
            ("B300", Some(_)) => GpuModel::named("GB300"),
            _ => model,
        })
    })
}

/// `None` for a file with the PCI tree alone, which leaves the links to be found at run time.
fn links(gpus: &[Node<'_, '_>], survey: &mut Survey) -> Result<Option<Links>> {
    const NVSWITCH: u32 = 0x06_8000;
    const PROCESSOR: u32 = 0x06_8001;
    let (mut links, mut described) = (Links { gpus: gpus.len(), ..Links::default() }, false);
    for (from, pci) in gpus.iter().enumerate() {
        let Some(gpu) = named(pci.children(), "gpu").next() else { continue };
        described = true;
        let mut to_switch = 0;
        for link in gpu.children().filter(|link| matches!(link.tag_name().name(), "nvlink" | "xgmi")) {
            let count = number::<u8>(link, "count")?.map_or(1, u32::from);
            let to = gpus
                .iter()
                .position(|&other| attribute(other, "busid").eq_ignore_ascii_case(attribute(link, "target")));
            match (hexadecimal(attribute(link, "tclass")), to) {
                // A virtual machine shows the same links once for each GPU behind the switches.
                (Some(NVSWITCH), Some(_)) => to_switch = count.max(to_switch),
                (Some(NVSWITCH), None) => to_switch += count,
                (Some(PROCESSOR), _) => links.to_cpu = count,
                (_, Some(to)) if from < to && count > 0 => links.pairs.push((from as u32, to as u32, count)),
                (_, Some(to)) if from == to && from == 0 => {
                    let message = "the file's NVLinks lead from a GPU to itself, so they are left out";
                    survey.remarks.push(Diagnostic::note(message).in_file(&survey.file));
                }
                _ => {}
            }
        }
        links.to_switch = links.to_switch.max(to_switch);
    }
    Ok(described.then_some(links))
}
