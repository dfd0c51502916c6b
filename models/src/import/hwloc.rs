//! hwloc's XML, versions 1 to 3, as `lstopo --of xml` writes it.

use roxmltree::Node;

use super::affinity::mask_bits;
use super::catalog::{GpuModel, NicKind, PciIdentity, Processor, hexadecimal, pcie_payload};
use super::survey::{Devices, FoundNic, Links, Slot, Survey};
use super::xml::{attribute, error_at, named, number};
use super::{MAX_DEVICES, too_many_devices};
use crate::{Diagnostic, Result};

fn objects<'a, 'i>(root: Node<'a, 'i>, types: &'static [&str]) -> impl Iterator<Item = Node<'a, 'i>> {
    named(root.descendants(), "object").filter(|object| types.contains(&attribute(*object, "type")))
}

/// The first such value at or below `root`.
fn info<'a>(root: Node<'a, '_>, name: &str) -> &'a str {
    let found = named(root.descendants(), "info").find(|info| attribute(*info, "name") == name);
    found.map_or("", |info| attribute(info, "value"))
}

pub(super) fn read(root: Node<'_, '_>, survey: &mut Survey) -> Result<()> {
    let version = attribute(root, "version");
    if !matches!(version.split('.').next(), Some("" | "1" | "2" | "3")) {
        return Err(error_at(
            root,
            format!("the file has hwloc's format {version}; this collsim reads 1 to 3"),
        ));
    }
    let domains = read_processors(root, survey)?;
    let mut functions: Vec<_> = objects(root, &["PCIDev"]).map(|device| (device, identity(device))).collect();
    if functions.is_empty() {
        let remark = Diagnostic::note("the file lists no PCI devices, so it says nothing of GPUs and NICs");
        survey.remarks.push(remark.in_file(&survey.file));
        return Ok(());
    }
    functions.retain(|(_, identity)| identity.is_gpu() || identity.is_nic());
    if functions.len() > MAX_DEVICES {
        return Err(too_many_devices());
    }
    functions.sort_by_key(|(device, _)| attribute(*device, "pci_busid"));
    let (mut devices, mut gpus) = (Devices::none_in(domains.len() as u32), Vec::new());
    for (device, identity) in functions {
        let slot = slot(device, &domains)?;
        if identity.is_gpu() {
            let model = identity.gpu().or_else(|| {
                ["GPUModel", "PCIDevice"].iter().find_map(|name| GpuModel::by_name(info(device, name)))
            });
            survey.gpu = survey.gpu.take().or_else(|| survey.read(model?));
            devices.gpus.push(slot);
            gpus.push(device);
        } else {
            devices.nics.extend(ports(device, identity, slot));
        }
    }
    survey.devices = survey.read(devices);
    let is_gpu_matrix =
        |matrix: &Node<'_, '_>| matches!(attribute(*matrix, "name"), "NVLinkBandwidth" | "XGMIBandwidth");
    if let Some(matrix) = root.children().find(is_gpu_matrix) {
        let link = survey.gpu.as_ref().map_or(25.0, |gpu| gpu.value.link);
        survey.links = survey.read(links(matrix, &gpus, link)?);
    }
    Ok(())
}

/// Returns the processors of each NUMA domain.
fn read_processors(root: Node<'_, '_>, survey: &mut Survey) -> Result<Vec<Vec<u32>>> {
    // Memory without processors, such as a GPU's, is no domain here, and neither is a second kind of memory.
    let processor_sets = |types| {
        let mut sets: Vec<_> =
            objects(root, types).take(1024).map(|object| mask_bits(attribute(object, "cpuset"))).collect();
        sets.retain(|set| !set.is_empty());
        sets.dedup();
        sets
    };
    let (sockets, numa) = (processor_sets(&["Package", "Socket"]), processor_sets(&["NUMANode"]));
    let cores =
        [&["Core"], &["PU"]].into_iter().map(|types| objects(root, types).count()).find(|&count| count > 0);
    let cores = cores.ok_or_else(|| error_at(root, "the topology has no cores"))? as u32;
    let is_last_level =
        |cache: &Node<'_, '_>| attribute(*cache, "depth") == "3" || attribute(*cache, "type") == "L3Cache";
    let caches = objects(root, &["L3Cache", "Cache"]).filter(is_last_level).count() as u32;
    let packages = sockets.len().max(1) as u32;
    let mut domains = if numa.len() >= sockets.len() { numa } else { sockets };
    domains.resize(domains.len().max(1), Vec::new());
    survey.read_counts(packages, domains.len() as u32, cores, caches);
    let [family, model] =
        ["CPUFamilyNumber", "CPUModelNumber"].map(|name| info(root, name).parse().unwrap_or(0));
    let processor = Processor::identify(info(root, "Architecture"), info(root, "CPUVendor"), family, model);
    survey.processor = processor.and_then(|processor| survey.read(processor));
    Ok(domains)
}

/// From `0302 [10de:1db1] [10de:1212] a1`.
fn identity(device: Node<'_, '_>) -> PciIdentity {
    let mut fields =
        attribute(device, "pci_type").split([' ', '[', ']', ':']).filter(|field| !field.is_empty());
    let mut next = || fields.next().and_then(hexadecimal).map(|number| number as u16);
    PciIdentity { class: next().unwrap_or(0), vendor: next(), device: next().unwrap_or(0) }
}

fn slot(device: Node<'_, '_>, domains: &[Vec<u32>]) -> Result<Slot> {
    let near =
        device.ancestors().find_map(|object| object.attribute("cpuset")).map(mask_bits).unwrap_or_default();
    let overlaps = |domain: &usize| {
        domains[*domain].first().is_some_and(|first| near.contains(first))
            || near.first().is_some_and(|first| domains[*domain].contains(first))
    };
    let candidates: Vec<usize> = (0..domains.len()).filter(overlaps).collect();
    let anywhere = candidates.len() == domains.len() && domains.len() > 1;
    let root_port = device.ancestors().filter(|bridge| attribute(*bridge, "bridge_type") == "1-1").last();
    Ok(Slot {
        name: attribute(device, "pci_busid").to_owned(),
        numa: candidates.first().filter(|_| !anywhere).map(|&domain| domain as u32),
        uplink: root_port.map(|port| port.id().get_usize()),
        pcie: number(device, "pci_link_speed")?.and_then(pcie_payload),
    })
}

/// One NIC for each port that is not known to be down.
fn ports(device: Node<'_, '_>, identity: PciIdentity, mut slot: Slot) -> Vec<FoundNic> {
    const ACTIVE: &str = "4";
    let names = || objects(device, &["OSDev"]).map(|os| (os, attribute(os, "name")));
    // The numbers of the kinds of system device changed in version 3; their details did not.
    let rdma =
        names().find(|(os, _)| !info(*os, "NodeGUID").is_empty() || !info(*os, "Port1State").is_empty());
    let rdma = rdma.or_else(|| names().find(|(_, name)| NicKind::by_name(name).is_some()));
    if let Some((_, name)) = rdma.or_else(|| names().next()) {
        name.clone_into(&mut slot.name);
    }
    let states: Vec<&str> = (1..=4)
        .map(|port| info(device, &format!("Port{port}State")))
        .filter(|state| !state.is_empty())
        .collect();
    let count = if states.is_empty() { 1 } else { states.iter().filter(|&&state| state == ACTIVE).count() };
    vec![
        FoundNic { slot, kind: identity.nic_kind(rdma.is_some()), speed: None, rated: identity.rated_speed() };
        count
    ]
}

/// From a matrix of MB/s between GPUs, switches and processors. `link` is one link's rate in GB/s.
fn links(matrix: Node<'_, '_>, gpus: &[Node<'_, '_>], link: f64) -> Result<Links> {
    let words =
        |name| named(matrix.children(), name).flat_map(|list| list.text().unwrap_or("").split_whitespace());
    let members: Vec<&str> = words("indexes").collect();
    let rates: Vec<u32> = words("u64values").filter_map(|rate| rate.parse().ok()).collect();
    if rates.len() != members.len().pow(2) {
        return Err(error_at(
            matrix,
            format!("the matrix has {} values for {} objects", rates.len(), members.len()),
        ));
    }
    let gpu_of = |member: &&str| {
        let index = member.rsplit(':').next();
        gpus.iter().position(|gpu| gpu.descendants().any(|object| object.attribute("gp_index") == index))
    };
    let member_gpus: Vec<Option<usize>> = members.iter().map(gpu_of).collect();
    let mut links = Links { gpus: gpus.len(), ..Links::default() };
    for (row, from) in rates.chunks(members.len().max(1)).zip(&member_gpus) {
        let Some(from) = *from else { continue };
        let (mut to_switch, mut to_cpu) = (0u32, 0u32);
        for ((&rate, member), to) in row.iter().zip(&members).zip(&member_gpus) {
            let count = (f64::from(rate) / 1e3 / link).round() as u32;
            match *to {
                Some(to) if from < to && count > 0 => links.pairs.push((from as u32, to as u32, count)),
                Some(_) => {}
                None if member.starts_with("PCIDev") => to_switch = to_switch.saturating_add(count),
                None => to_cpu = to_cpu.saturating_add(count),
            }
        }
        (links.to_switch, links.to_cpu) = (links.to_switch.max(to_switch), links.to_cpu.max(to_cpu));
    }
    Ok(links)
}
