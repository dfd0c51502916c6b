//! A job on a machine: the core, GPU and NIC of every rank.

use std::sync::Arc;

use crate::fabric::{Port, Router};
use crate::machine::{Attachment, Machine, Node};
use crate::{Buffers, Diagnostic, MapBy, Placement, Rank, Result};

/// How ranks are tied to the parts of their node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Binding {
    pub buffers: Buffers,
    /// The default is one core, or on a node with GPUs an equal share of all, as such jobs are launched.
    pub cores_per_rank: Option<u32>,
}

/// Where a rank sits. All numbers but `node` count within the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat {
    /// Counted within the job.
    pub node: u32,
    /// The first of the rank's cores.
    pub core: u16,
    /// The last-level cache of that core.
    pub cache: u16,
    pub numa: u8,
    pub socket: u8,
    pub nic: u8,
    pub gpu: Option<u8>,
}

pub struct Cluster {
    machine: Arc<Machine>,
    placement: Placement,
    buffers: Buffers,
    seats: Vec<Seat>,
    router: Box<dyn Router>,
}

impl Cluster {
    pub fn new(machine: Arc<Machine>, placement: Placement, binding: &Binding) -> Result<Cluster> {
        let (name, nodes) = (&machine.name, placement.nodes());
        if let Some(installed) = machine.nodes.filter(|&installed| nodes > installed) {
            return Err(Diagnostic::error(format!(
                "{name} has {installed} nodes, and the job needs {nodes}"
            )));
        }
        if binding.buffers == Buffers::Gpu && machine.node.gpus.is_empty() {
            return Err(Diagnostic::error(format!("{name} has no GPUs to hold the buffers")));
        }
        let local_seats = seats_of_a_node(&machine, &placement, binding)?;
        let seat =
            |rank| Seat { node: placement.node_of(rank), ..local_seats[placement.local_rank(rank) as usize] };
        let seats = (0..placement.ranks()).map(seat).collect();
        let router =
            machine.fabric.router(&machine, nodes).map_err(|cause| Diagnostic::error(cause.to_string()))?;
        Ok(Cluster { machine, placement, buffers: binding.buffers, seats, router })
    }

    /// A job on featureless nodes, for questions that need no costs.
    pub fn bare(placement: Placement) -> Cluster {
        Cluster::bare_with(placement, Buffers::Host)
    }

    pub fn bare_with(placement: Placement, buffers: Buffers) -> Cluster {
        let ranks = placement.most_ranks_per_node();
        let gpus =
            vec![Attachment::default(); if buffers == Buffers::Gpu { ranks.min(128) as usize } else { 0 }];
        let node = Node { cores_per_numa: ranks, gpus, ..Node::default() };
        let machine = Machine { name: "no machine".into(), node, ..Machine::default() };
        let binding = Binding { buffers, ..Binding::default() };
        Cluster::new(machine.into(), placement, &binding).expect("the machine is made to fit the job")
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    pub fn ranks(&self) -> u32 {
        self.placement.ranks()
    }

    pub fn buffers(&self) -> Buffers {
        self.buffers
    }

    #[inline]
    pub fn seat(&self, rank: Rank) -> Seat {
        self.seats[rank as usize]
    }

    pub fn router(&self) -> &dyn Router {
        &*self.router
    }

    /// The fabric's name for a NIC of one of the job's nodes.
    #[inline]
    pub fn port(&self, node: u32, nic: u32) -> Port {
        Port { node, nic }
    }
}

/// The seat of each local rank.
fn seats_of_a_node(machine: &Machine, placement: &Placement, binding: &Binding) -> Result<Vec<Seat>> {
    let (node, ranks) = (&machine.node, placement.most_ranks_per_node());
    let by_socket = placement.map_by() == MapBy::Socket;
    let slots = if by_socket { ranks.next_multiple_of(node.sockets) } else { ranks };
    let share = if node.gpus.is_empty() { 1 } else { (node.cores() / slots).max(1) };
    let width = binding.cores_per_rank.unwrap_or(share);
    if width == 0 || u64::from(slots) * u64::from(width) > u64::from(node.cores()) {
        let (name, cores) = (&machine.name, node.cores());
        let message =
            format!("{ranks} ranks with {width} cores each do not fit the {cores} cores of a {name} node");
        return Err(Diagnostic::error(message));
    }
    let seat = |local: u32| {
        let core = match by_socket {
            true => local % node.sockets * (node.cores() / node.sockets) + local / node.sockets * width,
            false => local * width,
        };
        let numa = core / node.cores_per_numa;
        let gpu = local.checked_rem(node.gpus.len() as u32);
        let data_lies_at = match (binding.buffers, gpu) {
            (Buffers::Gpu, Some(gpu)) => node.gpus[gpu as usize],
            _ => Attachment { numa, switch: None },
        };
        Seat {
            node: 0,
            core: core as u16,
            cache: (core / node.cores_per_cache.unwrap_or(node.cores_per_numa)) as u16,
            numa: numa as u8,
            socket: node.socket_of(numa) as u8,
            nic: nearest_nic(node, data_lies_at, if by_socket { local / node.sockets } else { local }),
            gpu: gpu.map(|gpu| gpu as u8),
        }
    };
    Ok((0..ranks).map(seat).collect())
}

/// Ranks take turns among NICs that are equally near.
fn nearest_nic(node: &Node, place: Attachment, turn: u32) -> u8 {
    let separation = |nic: &usize| node.separation(place, node.nics[*nic]);
    let least = (0..node.nics.len()).map(|nic| separation(&nic)).min();
    let nearest: Vec<usize> = (0..node.nics.len()).filter(|nic| Some(separation(nic)) == least).collect();
    nearest[turn as usize % nearest.len()] as u8
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seats(machine: &str, ranks: u32, map_by: MapBy) -> Result<Vec<(u16, u8, u8)>> {
        let placement = Placement::even(1, ranks, map_by)?;
        let cluster = Cluster::new(Machine::preset(machine)?.into(), placement, &Binding::default())?;
        Ok(cluster.seats.iter().map(|seat| (seat.core, seat.socket, seat.nic)).collect())
    }

    #[test]
    fn ranks_fill_cores_or_alternate_sockets() {
        assert_eq!(seats("archer2", 3, MapBy::Core).unwrap(), [(0, 0, 0), (1, 0, 0), (2, 0, 0)]);
        assert_eq!(seats("archer2", 3, MapBy::Socket).unwrap(), [(0, 0, 0), (64, 1, 1), (1, 0, 0)]);
    }

    #[test]
    fn ranks_of_a_gpu_node_share_its_cores_equally() {
        assert_eq!(seats("alps", 4, MapBy::Core).unwrap(), [(0, 0, 0), (72, 1, 1), (144, 2, 2), (216, 3, 3)]);
    }

    #[test]
    fn more_ranks_than_cores_are_refused() {
        assert!(seats("archer2", 129, MapBy::Core).unwrap_err().message.contains("128 cores"));
    }
}
