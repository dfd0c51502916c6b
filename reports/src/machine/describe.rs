//! A machine's parts in words.

use collsim_models::Machine;
use collsim_models::fabric::{FatTree, Topology};
use collsim_models::machine::{Attachment, Node, Protocol, Wiring};

use crate::counted;

pub(super) fn processors(node: &Node) -> String {
    let (sockets, domains) = (counted(node.sockets, "socket"), counted(node.numa_domains(), "NUMA domain"));
    format!("{sockets}, {domains}, {}", counted(node.cores(), "core"))
}

fn of_model(devices: usize, model: &str) -> String {
    if model.is_empty() { devices.to_string() } else { format!("{devices} x {model}") }
}

pub(super) fn gpus(node: &Node) -> String {
    if node.gpus.is_empty() { "none".into() } else { of_model(node.gpus.len(), &node.gpu.model) }
}

pub(super) fn nics(node: &Node) -> String {
    format!("{}, {:.1} each", of_model(node.nics.len(), &node.nic.model), node.nic.rate)
}

pub(super) fn nvlink(node: &Node) -> String {
    let nvlink = &node.gpu.nvlink;
    let wiring = match &nvlink.wiring {
        Wiring::Absent => return "none".into(),
        Wiring::Mesh => format!("mesh, {} between two GPUs", counted(node.nvlinks_between(0, 1), "link")),
        Wiring::Switch => format!("switched, {} a GPU", counted(nvlink.links, "link")),
        Wiring::Pairs(pairs) => format!("{} of GPUs", counted(pairs.len() as u32, "pair")),
    };
    let domain =
        nvlink.domain_nodes.filter(|&nodes| nodes > 1).map(|nodes| format!(", across {nodes} nodes"));
    let multicast = if nvlink.multicast.is_some() { ", with multicast" } else { "" };
    format!("{wiring}, {:.1} a link{}{multicast}", nvlink.rate, domain.unwrap_or_default())
}

pub(super) fn topology_name(topology: &Topology) -> &'static str {
    match topology {
        Topology::Switch => "one switch",
        Topology::FatTree(_) => "fat tree",
        Topology::RailOptimised(_) => "rail-optimised",
        Topology::Dragonfly(_) => "dragonfly",
        Topology::DragonflyPlus(_) => "dragonfly+",
        Topology::Torus(_) => "torus",
        Topology::Graph(_) => "graph",
    }
}

pub(super) fn topology(topology: &Topology) -> String {
    let tiers = |tree: &FatTree| {
        tree.tiers.iter().map(|tier| format!("{} down, {} up; ", tier.down, tier.up)).collect::<String>()
    };
    let shape = match topology {
        Topology::Switch => return topology_name(topology).into(),
        Topology::FatTree(tree) | Topology::RailOptimised(tree) => tiers(tree) + "top",
        Topology::Dragonfly(shape) | Topology::DragonflyPlus(shape) => {
            format!("{} of {} nodes", counted(shape.groups, "group"), shape.nodes_per_group())
        }
        Topology::Torus(torus) => torus.dimensions.iter().map(u32::to_string).collect::<Vec<_>>().join(" x "),
        Topology::Graph(graph) => {
            let layout = graph.layout().expect("a loaded machine is valid");
            format!(
                "{}, {}",
                counted(layout.switches().len() as u32, "switch"),
                counted(layout.hosts.len() as u32, "node")
            )
        }
    };
    format!("{} ({shape})", topology_name(topology))
}

pub(super) fn cables(machine: &Machine) -> String {
    let fabric = &machine.fabric;
    let routing = format!("{:?}", fabric.routing).to_lowercase();
    format!(
        "{:.1}, {}, {routing} routing",
        fabric.link_rate.unwrap_or(machine.node.nic.rate),
        fabric.link_latency
    )
}

/// What is plugged in at each place.
pub(super) fn places(node: &Node) -> Vec<(String, String)> {
    let mut places: Vec<Attachment> = node.gpus.iter().chain(&node.nics).copied().collect();
    places.sort_by_key(|place| (place.numa, place.switch));
    places.dedup();
    let describe = |place: Attachment| {
        let switch = place.switch.map(|switch| format!(", PCIe switch {switch}")).unwrap_or_default();
        let devices = [("GPU", &node.gpus), ("NIC", &node.nics)].into_iter().flat_map(|(kind, devices)| {
            devices
                .iter()
                .enumerate()
                .filter(move |(_, own)| **own == place)
                .map(move |(at, _)| format!("{kind} {at}"))
        });
        (format!("NUMA {}{switch}", place.numa), devices.collect::<Vec<_>>().join(", "))
    };
    places.into_iter().map(describe).collect()
}

pub(super) fn protocol(protocol: &Protocol) -> String {
    let (send, receive, limit) = (protocol.send_overhead, protocol.receive_overhead, protocol.eager_limit);
    format!("{send} to send, {receive} to receive, eager up to {limit}")
}
