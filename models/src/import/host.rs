//! The computer that collsim runs on, as Linux describes it under `/sys` and `/proc`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::catalog::{PciIdentity, Processor, hexadecimal, pcie_link};
use super::survey::{Devices, FoundNic, Slot, Survey};
use crate::{Diagnostic, Result};

/// Empty where the kernel has no such value.
fn value(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}

fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// `root` is `/`, or a copy of those folders.
pub(super) fn read(root: &Path, survey: &mut Survey) -> Result<()> {
    let processors = entries(root.join("sys/devices/system/cpu"));
    let distinct = |file: &str| {
        let values =
            processors.iter().map(|processor| value(processor.join(file))).filter(|value| !value.is_empty());
        values.collect::<BTreeSet<_>>().len() as u32
    };
    let (cores, sockets) =
        (distinct("topology/thread_siblings_list"), distinct("topology/physical_package_id").max(1));
    if cores == 0 {
        return Err(Diagnostic::error("this host has no /sys/devices/system/cpu to read")
            .help("import the output of `lstopo --of xml` instead"));
    }
    let has_processors = |node: &&PathBuf| !value(node.join("cpulist")).is_empty();
    let nodes = entries(root.join("sys/devices/system/node"));
    let mut domains: Vec<u32> = nodes
        .iter()
        .filter(has_processors)
        .filter_map(|node| file_name(node).strip_prefix("node")?.parse().ok())
        .collect();
    domains.sort_unstable();
    let caches = distinct("cache/index3/shared_cpu_list");
    survey.processor =
        processor(&value(root.join("proc/cpuinfo"))).and_then(|processor| survey.read(processor));
    survey.read_counts(sockets, sockets.max(domains.len() as u32), cores, caches);
    read_devices(root, &domains, survey);
    Ok(())
}

fn processor(cpuinfo: &str) -> Option<Processor> {
    let field = |name: &str| {
        let mut fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.trim() == name).map_or("", |(_, value)| value.trim())
    };
    let [family, model] = ["cpu family", "model"].map(|name| field(name).parse().unwrap_or(0));
    Processor::identify(&std::env::consts::ARCH.replace("powerpc", "ppc"), field("vendor_id"), family, model)
}

fn read_devices(root: &Path, domains: &[u32], survey: &mut Survey) {
    let (mut devices, mut root_ports) = (Devices::none_in(domains.len().max(1) as u32), Vec::new());
    for device in entries(root.join("sys/bus/pci/devices")) {
        let field = |name| value(device.join(name));
        let [class, vendor, id] =
            ["class", "vendor", "device"].map(|name| hexadecimal(&field(name)).unwrap_or(0));
        let identity =
            PciIdentity { class: (class >> 8) as u16, vendor: Some(vendor as u16), device: id as u16 };
        // The real path is `devices/pciDOMAIN:BUS/ROOT PORT/../DEVICE`.
        let path = fs::canonicalize(&device).unwrap_or_default();
        let root_port =
            path.ancestors().find(|port| port.parent().is_some_and(|bus| file_name(bus).starts_with("pci")));
        root_ports.push(root_port.map(Path::to_owned));
        let slot = Slot {
            name: file_name(&device),
            numa: domains
                .iter()
                .position(|domain| domain.to_string() == field("numa_node"))
                .map(|at| at as u32),
            uplink: root_port.and_then(|own| root_ports.iter().position(|port| port.as_deref() == Some(own))),
            pcie: pcie_link(&field("max_link_speed"), &field("max_link_width")),
        };
        if identity.is_gpu() {
            survey.gpu = survey.gpu.take().or_else(|| survey.read(identity.gpu()?));
            devices.gpus.push(slot);
        } else if identity.is_nic() {
            devices.nics.extend(nic(&device, identity, slot));
        }
    }
    survey.devices = survey.read(devices);
}

/// `None` if its port is down.
fn nic(device: &Path, identity: PciIdentity, mut slot: Slot) -> Option<FoundNic> {
    let [rdma, interface] = ["infiniband", "net"].map(|class| entries(device.join(class)).into_iter().next());
    let (state, speed) = match (&rdma, &interface) {
        (Some(rdma), _) => (
            value(rdma.join("ports/1/state")),
            value(rdma.join("ports/1/rate")).split(' ').next()?.parse().ok(),
        ),
        (_, Some(net)) => {
            (value(net.join("operstate")), value(net.join("speed")).parse().ok().map(|mbit: f64| mbit / 1e3))
        }
        _ => (String::new(), None),
    };
    if let Some(named) = rdma.as_ref().or(interface.as_ref()) {
        slot.name = file_name(named);
    }
    let (kind, speed) = (identity.nic_kind(rdma.is_some()), speed.filter(|&speed| speed > 0.0));
    (!state.to_lowercase().contains("down")).then(|| FoundNic {
        slot,
        kind,
        speed,
        rated: identity.rated_speed(),
    })
}
