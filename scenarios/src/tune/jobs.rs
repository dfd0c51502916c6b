//! The jobs that are tuned, and those that only test the result.

use std::collections::BTreeSet;
use std::sync::Arc;

use collsim_models::machine::Protocol;
use collsim_models::{Cluster, Diagnostic, Machine, Rate, Result, Time};
use collsim_sim::rules::han::Level;

use super::config::Config;
use crate::Scenario;
use crate::fields::List;

/// Up to this many ranks, a search of every knob is cheap.
pub const FEW_RANKS: u32 = 64;
/// And up to this many nodes, all that changes within them is guarded.
pub const FEW_NODES: u32 = 16;
/// Parameters act on jobs of any size, so jobs up to this one are checked however small the tuned ones are.
const CHECKED_RANKS: u32 = 1024;

const SLOW_NETWORK: f64 = 100.0;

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
    /// The ranks of the least job that is too large to guard, if the machine has room for it.
    pub unguarded: Option<u32>,
}

/// The jobs that must not get slower, beside the tuned ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spread {
    None,
    EmptierNodes,
    AllNodes,
}

impl Spread {
    /// On a very slow network, what suits one shape differs so much from what suits a fuller one that few rules would
    /// be left. The note then says that those are not guarded.
    pub fn usual(Machine { node, .. }: &Machine) -> (Spread, Option<Diagnostic>) {
        if !node.core.copy_rate.is_limited() || node.nic.rate * SLOW_NETWORK >= node.core.copy_rate {
            return (Spread::AllNodes, None);
        }
        let note = Diagnostic::note(format!(
            "the network is over {SLOW_NETWORK} times slower than memory, so the rules are not checked on fuller nodes"
        ));
        (Spread::EmptierNodes, Some(note.help("name the other ranks per node that you use in --guard-ppn")))
    }
}

impl Jobs {
    pub fn new(
        scenario: &Scenario,
        machine: &Arc<Machine>,
        other_ppn: &[u32],
        spread: Spread,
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
        let room = machine.nodes.unwrap_or(u32::MAX);
        let reach = (2 * most).max(CHECKED_RANKS / ppn).min(room);
        let largest = (spread != Spread::None && reach < room).then_some(reach * ppn);
        let blank = Config::new(all[scouts.len()..].iter().flat_map(Job::sizes).chain(largest));
        for (variant, dearer) in PERTURBED.into_iter().enumerate() {
            let machine = Arc::new(perturbed(machine, dearer));
            for &nodes in &tuned {
                all.push(job(&machine, nodes, ppn, Role::Perturbed(variant))?);
            }
        }
        if spread != Spread::None {
            for &other in other_ppn {
                job(machine, fewest, other, Role::Guard)?;
            }
            for other in BTreeSet::from_iter(other_ppn.iter().copied().chain([ppn])) {
                let counts = guard_counts(&blank, other, most, reach);
                let untuned = counts.into_iter().filter(|nodes| other != ppn || !tuned.contains(nodes));
                // A job that the machine has no room for needs no check.
                all.extend(untuned.filter_map(|nodes| job(machine, nodes, other, Role::Guard).ok()));
            }
            let mut shapes = sparser_shapes(&blank, ppn, most);
            if spread == Spread::AllNodes {
                let cores = machine.node.cores() / scenario.cores_per_rank.unwrap_or(1).max(1);
                let fullest = cores.min(FEW_RANKS.max(2 * ppn));
                shapes.extend(fuller_shapes(&blank, ppn, most).filter(|&(_, other)| other <= fullest));
            }
            shapes.retain(|(nodes, other)| *nodes <= reach && !other_ppn.contains(other));
            all.extend(
                shapes.into_iter().filter_map(|(nodes, other)| job(machine, nodes, other, Role::Guard).ok()),
            );
        }
        Ok(Jobs { all, blank, unguarded: largest.map(|ranks| ranks + 1) })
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
            // Far beyond the tuned jobs, one end of a band stands for it.
            let ends = [first, last].into_iter().take(if first > most.max(FEW_RANKS).into() { 1 } else { 2 });
            counts.extend(ends.filter(|_| first <= last).filter(is_wanted));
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

/// Jobs with more ranks on a node, which read the same rules: for both ends of each band, its ranks all on one node,
/// on two, three or four, and on nodes that are twice as full. The first also stands for the nodes of a larger job.
fn fuller_shapes(blank: &Config, ppn: u32, most: u32) -> impl Iterator<Item = (u32, u32)> {
    let bands = blank.bands().filter(move |band| band.min <= u64::from(most * ppn));
    bands.flat_map(move |band| {
        let (first, last) = (band.min as u32, band.max as u32);
        let few_nodes = (1..=4).flat_map(move |nodes| [(nodes, first.div_ceil(nodes)), (nodes, last / nodes)]);
        let shapes = few_nodes.chain([(first.div_ceil(2 * ppn), 2 * ppn)]);
        shapes.filter(move |&(nodes, other)| other > ppn && band.contains((nodes * other).into()))
    })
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
