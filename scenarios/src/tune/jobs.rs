//! The jobs that are tuned, and those that only test the result.

use std::collections::BTreeSet;
use std::sync::Arc;

use collsim_models::machine::Protocol;
use collsim_models::{Cluster, Machine, Rate, Result, Time};
use collsim_sim::rules::han::Level;

use super::config::Config;
use crate::Scenario;
use crate::fields::List;

/// Up to this many ranks, a search of every knob is cheap.
pub const FEW_RANKS: u32 = 64;
/// Parameters act on jobs of any size, so jobs up to this one are checked however small the tuned ones are.
const CHECKED_RANKS: u32 = 1024;

/// How far each cost of the machine is taken to be off.
pub const PERTURBATION: f64 = 1.15;
/// For each perturbed machine, whether these get dearer or cheaper: delays and rates of the network, then
/// of the node. Any two of the four move apart in some row.
const PERTURBED: [[bool; 4]; 3] =
    [[true, true, false, false], [true, false, true, false], [false, true, true, false]];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Tuned,
    /// Smaller than every tuned job. It shows cheaply which candidates are worth trying on those.
    Scout,
    /// Must not get slower.
    Guard,
    /// A tuned job on a machine with other costs.
    Perturbed(usize),
}

pub struct Job {
    pub cluster: Arc<Cluster>,
    pub nodes: u32,
    pub ppn: u32,
    pub role: Role,
}

impl Job {
    pub fn ranks(&self) -> u32 {
        self.nodes * self.ppn
    }

    /// The size of its communicator at each [`Level`].
    pub fn sizes(&self) -> [u32; 3] {
        [self.ppn, self.nodes, self.ranks()]
    }

    pub fn size_at(&self, level: Level) -> u32 {
        self.sizes()[level as usize]
    }
}

/// Scouts and tuned jobs come first, by ascending size.
pub struct Jobs {
    pub all: Vec<Job>,
    /// With a band for every communicator of a tuned job.
    pub blank: Config,
}

impl Jobs {
    /// `spreads` says whether jobs other than the tuned ones must be guarded.
    pub fn new(
        scenario: &Scenario,
        machine: &Arc<Machine>,
        other_ppn: &[u32],
        spreads: bool,
    ) -> Result<Jobs> {
        let job = |machine: &Arc<Machine>, nodes: u32, ppn: u32, role: Role| {
            let shape =
                Scenario { nodes: Some(List(vec![nodes])), ppn: Some(List(vec![ppn])), ..scenario.clone() };
            shape.clusters(Some(machine)).map(|mut one| Job { cluster: one.remove(0), nodes, ppn, role })
        };
        let asked = scenario.clusters(Some(machine))?;
        let tuned: BTreeSet<u32> = asked.iter().map(|cluster| cluster.placement().nodes()).collect();
        let ppn = asked[0].placement().most_ranks_per_node();
        let (fewest, most) = (*tuned.first().unwrap_or(&1), *tuned.last().unwrap_or(&1));

        let smaller = |&nodes: &u32| (nodes * ppn > FEW_RANKS && nodes >= 8).then_some(nodes / 4);
        let scouts: BTreeSet<u32> = std::iter::successors(smaller(&fewest), smaller).collect();
        let mut all = Vec::new();
        for (counts, role) in [(&scouts, Role::Scout), (&tuned, Role::Tuned)] {
            for &nodes in counts {
                all.push(job(machine, nodes, ppn, role)?);
            }
        }
        let blank = Config::new(all[scouts.len()..].iter().flat_map(Job::sizes));
        for (variant, dearer) in PERTURBED.into_iter().enumerate() {
            let machine = Arc::new(perturbed(machine, dearer));
            for &nodes in &tuned {
                all.push(job(&machine, nodes, ppn, Role::Perturbed(variant))?);
            }
        }
        if spreads {
            let reach = (2 * most).max(CHECKED_RANKS / ppn).min(machine.nodes.unwrap_or(u32::MAX));
            for &other in other_ppn {
                job(machine, fewest, other, Role::Guard)?;
            }
            for other in BTreeSet::from_iter(other_ppn.iter().copied().chain([ppn])) {
                let counts = guard_counts(&blank, other, most, reach);
                let untuned = counts.into_iter().filter(|nodes| other != ppn || !tuned.contains(nodes));
                // A job that the machine has no room for needs no check.
                all.extend(untuned.filter_map(|nodes| job(machine, nodes, other, Role::Guard).ok()));
            }
            let sparse = sparser_shapes(&blank, ppn, most).into_iter();
            let sparse = sparse.filter(|(nodes, other)| *nodes <= reach && !other_ppn.contains(other));
            all.extend(sparse.filter_map(|(nodes, other)| job(machine, nodes, other, Role::Guard).ok()));
        }
        Ok(Jobs { all, blank })
    }
}

/// The node counts at both ends of each band, of the whole communicator and of that between nodes. Where no
/// band has rules, only powers of two.
fn guard_counts(blank: &Config, ppn: u32, most: u32, reach: u32) -> BTreeSet<u32> {
    let mut counts = BTreeSet::new();
    for band in blank.bands() {
        for scale in [1, u64::from(ppn)] {
            let (first, last) = (band.min.div_ceil(scale), (band.max / scale).min(reach.into()));
            // The rules for a whole job also serve the leaders of a job with that many nodes.
            let has_rules = band.max <= u64::from(most) * u64::from(ppn);
            let is_wanted = |&nodes: &u64| has_rules || nodes.is_power_of_two();
            counts.extend([first, last].into_iter().filter(|_| first <= last).filter(is_wanted));
        }
    }
    counts.into_iter().map(|nodes| nodes as u32).filter(|nodes| nodes * ppn > 1).collect()
}

/// Jobs with fewer ranks on a node than the tuned ones, which read the same rules: for each band, its ranks
/// all on one node, each on a node of its own, and on partly filled nodes.
fn sparser_shapes(blank: &Config, ppn: u32, most: u32) -> BTreeSet<(u32, u32)> {
    let mut shapes = BTreeSet::new();
    for band in blank.bands().filter(|band| band.min > 1 && band.min <= u64::from(most * ppn)) {
        let (first, last) = (band.min as u32, band.max as u32);
        shapes.extend([first, last].map(|ranks| (1, ranks)));
        shapes.extend(
            [first, last].map(|ranks| (ranks, 1)).into_iter().filter(|&(ranks, _)| ranks <= FEW_RANKS),
        );
        let mut fill = |other: u32, nodes: u32| {
            shapes.extend(
                (band.contains((nodes * other).into()) && nodes <= FEW_RANKS).then_some((nodes, other)),
            );
        };
        fill(ppn.div_ceil(2), first.div_ceil(ppn.div_ceil(2)));
        // Small jobs are quick to simulate, and differ most from each other.
        for other in
            [2, 3, 4, 6, 8, 12, 16].into_iter().filter(|_| first <= FEW_RANKS / 2).chain([ppn.isqrt()])
        {
            fill(other, last / other);
            fill(other, first.div_ceil(other));
        }
    }
    shapes.retain(|&(_, other)| other < ppn);
    shapes
}

fn perturbed(machine: &Machine, dearer: [bool; 4]) -> Machine {
    let [network_delay, network_rate, node_delay, node_rate] =
        dearer.map(|dearer| if dearer { PERTURBATION } else { 1.0 / PERTURBATION });
    let delay = |time: &mut Time, factor: f64| *time = Time::from_ps(time.0 as f64 * factor);
    let slow = |rate: &mut Rate, factor: f64| *rate = *rate * (1.0 / factor);
    let protocol = |protocol: &mut Protocol, delays: f64, rates: f64| {
        let Protocol { send_overhead, receive_overhead, rendezvous_overhead, rate, .. } = protocol;
        [send_overhead, receive_overhead, rendezvous_overhead]
            .into_iter()
            .for_each(|time| delay(time, delays));
        slow(rate, rates);
    };
    let mut machine = machine.clone();
    let Machine { node, fabric, mpi, .. } = &mut machine;
    protocol(&mut mpi.network, network_delay, network_rate);
    protocol(&mut mpi.shared_memory, node_delay, node_rate);

    // NCCL lays its channels by the rates of the links, so on GPUs only what it cannot see is changed.
    let gpu = &mut node.gpu;
    for time in [&mut fabric.link_latency, &mut node.nic.latency, &mut gpu.network.proxy_latency] {
        delay(time, network_delay);
    }
    delay(&mut gpu.network.proxy_gap, network_rate);
    for block in [&mut gpu.ll, &mut gpu.ll128, &mut gpu.simple] {
        delay(&mut block.step, node_delay);
        for rate in [&mut block.copy_rate, &mut block.reduce_rate, &mut block.send_rate] {
            slow(rate, node_rate);
        }
    }
    let (core, latency) = (&mut node.core, &mut node.latency);
    let further = [&mut latency.numa, &mut latency.socket, &mut latency.node].into_iter().flatten();
    further.chain([&mut latency.cache]).for_each(|time| delay(time, node_delay));
    let cached = [&mut core.cached_copy_rate, &mut core.cached_reduce_rate].into_iter().flatten();
    cached
        .chain([&mut core.copy_rate, &mut core.reduce_rate, &mut node.memory])
        .for_each(|rate| slow(rate, node_rate));
    machine
}
