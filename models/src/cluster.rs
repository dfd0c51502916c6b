//! A job on a machine: the core, GPU and NIC of every rank.

use std::sync::Arc;

pub use crate::binding::Seat;
use crate::binding::Seating;
use crate::fabric::{Port, Router};
use crate::machine::{Attachment, Machine, Node};
use crate::{Binding, Buffers, Diagnostic, Placement, Rank, Result};

pub struct Cluster {
    machine: Arc<Machine>,
    placement: Placement,
    buffers: Buffers,
    seating: Arc<Seating>,
    seats: Vec<Seat>,
    /// The machine's number for each node of the job. Empty if they are the same.
    sites: Arc<[u32]>,
    router: Arc<dyn Router>,
    /// For a [`Cluster::part`], the job's number for each rank. Else empty.
    members: Vec<Rank>,
}

impl Cluster {
    pub fn new(machine: Arc<Machine>, placement: Placement, binding: &Binding) -> Result<Cluster> {
        let sites = sites(&machine, placement.nodes(), &binding.hosts)?;
        let (name, reach) = (&machine.name, sites.iter().max().map_or(placement.nodes(), |last| last + 1));
        if let Some(installed) = machine.nodes.filter(|&installed| reach > installed) {
            return Err(Diagnostic::error(format!(
                "{name} has {installed} nodes, and the job needs {reach}"
            )));
        }
        let seating = Seating::new(&machine, &placement, binding)?;
        let seat = |rank| Seat {
            node: placement.node_of(rank),
            ..seating.seats[placement.local_rank(rank) as usize]
        };
        let seats = (0..placement.ranks()).map(seat).collect();
        let router = machine
            .fabric
            .router(&machine, reach)
            .map_err(|cause| Diagnostic::error(format!("{name}: {cause}")))?;
        let (seating, sites, router, members) = (seating.into(), sites.into(), router.into(), Vec::new());
        Ok(Cluster { machine, placement, buffers: binding.buffers, seating, seats, sites, router, members })
    }

    /// What a library sees of a sub-communicator whose ranks are the ascending `members`. Their seats keep
    /// the job's node numbers, so it is simulated as a part of the job and never on its own.
    pub fn part(&self, members: Vec<Rank>) -> Result<Cluster> {
        let seats: Vec<Seat> = members.iter().map(|&rank| self.seat(rank)).collect();
        Ok(Cluster {
            machine: self.machine.clone(),
            placement: Placement::explicit(&Vec::from_iter(seats.iter().map(|seat| seat.node)))?,
            buffers: self.buffers,
            seating: self.seating.clone(),
            seats,
            sites: self.sites.clone(),
            router: self.router.clone(),
            members,
        })
    }

    /// The job's number for a rank of this communicator.
    pub fn job_rank(&self, rank: Rank) -> Rank {
        self.members.get(rank as usize).copied().unwrap_or(rank)
    }

    /// The reverse of [`Cluster::job_rank`].
    #[inline]
    pub fn own_rank(&self, job_rank: Rank) -> Rank {
        self.members.binary_search(&job_rank).map_or(job_rank, |rank| rank as Rank)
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

    /// Whether ranks in like places run alike. Noise, late ranks, slow or failed parts, background traffic
    /// and a scattered allocation all end that.
    pub fn is_uniform(&self) -> bool {
        self.machine.noise == Default::default()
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
        Port { node: self.sites.get(node as usize).copied().unwrap_or(node), nic }
    }

    /// The first of the job's consecutive nodes that share their NVLink switches with `node`.
    pub fn nvlink_domain(&self, node: u32) -> u32 {
        let size = self.machine.node.gpu.nvlink.domain_nodes.unwrap_or(1);
        let Some(site) = self.sites.get(node as usize) else { return node - node % size };
        let before = self.sites[..node as usize].iter().rev();
        node - before.take_while(|&other| other / size == site / size).count() as u32
    }

    /// What the binding does that its author is unlikely to have meant.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.seating.warnings
    }

    pub(crate) fn seating(&self) -> &Seating {
        &self.seating
    }
}

/// A job takes the first nodes of its host list.
fn sites(machine: &Machine, nodes: u32, hosts: &[String]) -> Result<Vec<u32>> {
    if hosts.is_empty() {
        return Ok(Vec::new());
    }
    let mut sites = machine.node_numbers(hosts)?;
    if sites.len() < nodes as usize {
        return Err(Diagnostic::error(format!(
            "the job needs {nodes} nodes, and its host list names {}",
            sites.len()
        )));
    }
    sites.truncate(nodes as usize);
    Ok(sites)
}
