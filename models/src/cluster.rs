//! A job on a machine: the core, GPU and NIC of every rank.

use std::sync::Arc;

pub use crate::binding::Seat;
use crate::binding::Seating;
use crate::conditions::{Health, MOST_BACKGROUND};
use crate::fabric::{Port, Router};
use crate::machine::{Attachment, Machine, Node};
use crate::placement::MAX_RANKS;
use crate::random::{Dice, Purpose};
use crate::{Binding, Buffers, Conditions, Diagnostic, Placement, Rank, Result, Time};

#[derive(Clone)]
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
    conditions: Arc<Conditions>,
    health: Arc<Health>,
    seed: u64,
}

impl Cluster {
    /// A job on a healthy machine.
    pub fn new(machine: Arc<Machine>, placement: Placement, binding: &Binding) -> Result<Cluster> {
        Cluster::under(machine, placement, binding, &Conditions::default(), 0)
    }

    /// `seed` decides all that is random in the conditions and in the machine's noise.
    pub fn under(
        machine: Arc<Machine>,
        placement: Placement,
        binding: &Binding,
        conditions: &Conditions,
        seed: u64,
    ) -> Result<Cluster> {
        let sites = sites(&machine, placement.nodes(), &binding.hosts)?;
        let reach = reach(&machine, placement.nodes(), &sites, conditions)?;
        let seating = Arc::new(Seating::new(&machine, &placement, binding)?);
        let seat = |rank| Seat {
            node: placement.node_of(rank),
            ..seating.seats[placement.local_rank(rank) as usize]
        };
        let seats = (0..placement.ranks()).map(seat).collect();
        let router = machine.fabric.damaged_router(&machine, reach, &conditions.fabric_damage())?.into();
        let (buffers, conditions, health) = (binding.buffers, Arc::new(conditions.clone()), Arc::default());
        let (sites, members) = (sites.into(), Vec::new());
        let job = Cluster {
            machine,
            placement,
            buffers,
            seating,
            seats,
            sites,
            router,
            members,
            conditions,
            health,
            seed,
        };
        Cluster { health: Health::new(&job, &job.conditions)?.into(), ..job }.with_seed(seed)
    }

    /// The same job on another day.
    pub fn with_seed(mut self, seed: u64) -> Result<Cluster> {
        self.seed = seed;
        if let Some(pool) = self.conditions.scattered_over {
            let dice = Dice::new(seed, Purpose::Allocation);
            let mut sites = Vec::from_iter(0..pool);
            sites.select_nth_unstable_by_key(self.placement.nodes() as usize - 1, |&site| dice.of(site));
            sites.truncate(self.placement.nodes() as usize);
            // Slurm hands nodes out in their order.
            sites.sort_unstable();
            self.sites = sites.into();
        }
        self.check_reachable()?;
        Ok(self)
    }

    fn check_reachable(&self) -> Result<()> {
        if self.conditions.failed.is_empty() || self.placement.nodes() == 1 {
            return Ok(());
        }
        let nics = self.machine.node.nics.len() as u32;
        let port = |node, nic| self.port(node, self.working_nic(node, nic));
        let mut ports =
            (0..self.placement.nodes()).flat_map(|node| (0..nics).map(move |nic| (node, port(node, nic))));
        let Some((node, lost)) = ports.find(|&(_, other)| !self.router.reaches(other, port(0, 0))) else {
            return Ok(());
        };
        let [from, to] = [port(0, 0), lost].map(|port| self.router.leaf_name(port));
        Err(Diagnostic::error(format!(
            "node {node} is unreachable from node 0: no working cables lead from {from} to {to}"
        )))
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
            conditions: self.conditions.clone(),
            health: self.health.clone(),
            seed: self.seed,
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
        self.machine.noise == Default::default() && *self.conditions == Conditions::default()
    }

    /// Whether a few steps of a long loop can stand for the others. A late rank can hide all of a short
    /// loop, and a damaged link may be on the way of just the steps that are left out.
    pub fn steps_repeat(&self) -> bool {
        self.machine.noise.detours.is_empty()
            && self.conditions.late.is_empty()
            && self.conditions.fabric_damage().is_empty()
    }

    /// Whether a few calls can stand for many that follow each other.
    pub fn calls_repeat(&self) -> bool {
        self.machine.noise.detours.is_empty() && !self.conditions.late.iter().any(|late| late.by.is_random())
    }

    pub fn conditions(&self) -> &Conditions {
        &self.conditions
    }

    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Whether some processor is slow or noisy.
    #[inline]
    pub fn disturbs_processors(&self) -> bool {
        !self.machine.noise.detours.is_empty() || !self.health.rank_slowdowns.is_empty()
    }

    /// How many times as long the rank's work takes.
    pub fn slowdown(&self, rank: Rank) -> f64 {
        self.health.rank_slowdowns.get(&rank).copied().unwrap_or(1.0)
    }

    /// How late the rank comes to its call of this number.
    #[inline]
    pub fn lateness(&self, rank: Rank, call: u32) -> Time {
        let entries = (0u32..).zip(&self.conditions.late).zip(&self.health.late_ranks);
        let own = entries.filter(|(_, ranks)| ranks.as_ref().is_none_or(|ranks| ranks.contains(&rank)));
        own.map(|((entry, late), _)| {
            late.by.draw(Dice::new(self.seed, Purpose::Arrival).of(entry).of(rank).of(call))
        })
        .sum()
    }

    /// The share of a link that other jobs take.
    pub fn background(&self, link: u32) -> f64 {
        let traffic = self.conditions.background.as_ref().filter(|_| link < self.router.links());
        let dice = Dice::new(self.seed, Purpose::Background).of(link);
        traffic.map_or(0.0, |share| share.draw(dice).0.min(MOST_BACKGROUND))
    }

    /// The NIC itself, or the one that has taken over from it.
    #[inline]
    pub fn working_nic(&self, node: u32, nic: u32) -> u32 {
        self.health.spare_nics.get(&(node, nic)).copied().unwrap_or(nic)
    }

    pub(crate) fn health(&self) -> &Health {
        &self.health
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

/// How many of the machine's first nodes the job may get one of.
fn reach(machine: &Machine, nodes: u32, sites: &[u32], conditions: &Conditions) -> Result<u32> {
    let reach = conditions.scattered_over.or(sites.iter().max().map(|last| last + 1)).unwrap_or(nodes);
    let problem = match machine.nodes {
        _ if conditions.scattered_over.is_some() && !sites.is_empty() => {
            "give `hosts` or `scattered-over`, not both".into()
        }
        _ if reach < nodes => format!("a job of {nodes} nodes cannot be scattered over {reach}"),
        Some(installed) if reach > installed => {
            format!("{} has {installed} nodes, and the job needs {reach}", machine.name)
        }
        _ if reach > MAX_RANKS => format!("{reach} nodes are more than the limit of {MAX_RANKS}"),
        _ => return Ok(reach),
    };
    Err(Diagnostic::error(problem))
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
