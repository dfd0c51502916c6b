//! The jobs that are tuned, and those that only test the result.

use std::collections::BTreeSet;
use std::sync::Arc;

use collsim_models::machine::Protocol;
use collsim_models::{Cluster, Diagnostic, Machine, Rate, Result, Time};
use collsim_sim::rules::Span;
use collsim_sim::rules::han::Level;

use super::config::Config;
use crate::Scenario;
use crate::fields::List;

/// Up to this many ranks, a search of every knob is cheap.
pub const FEW_RANKS: u32 = 64;
/// Beyond this many, each simulation counts.
pub const MIDDLING_RANKS: u32 = 4 * FEW_RANKS;
/// Every job of up to this many ranks is guarded.
const EVERY_SHAPE: u32 = 32;
/// Up to this many nodes, all that changes within them is guarded.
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
            let mut shapes = Vec::new();
            for other in BTreeSet::from_iter(other_ppn.iter().copied().chain([ppn])) {
                shapes
                    .extend(guard_counts(&blank, other, most, reach).into_iter().map(|nodes| (nodes, other)));
            }
            let cores = machine.node.cores() / scenario.cores_per_rank.unwrap_or(1).max(1);
            let fullest =
                if spread == Spread::AllNodes { cores.min(FEW_RANKS.max(2 * ppn)).max(ppn) } else { ppn };
            // Parameters may need rules for jobs beyond the tuned ones.
            let ruled = (most * ppn).max(MIDDLING_RANKS);
            let bands = blank.bands().filter(|band| band.min > 1 && band.min <= ruled.into());
            let others = BTreeSet::from_iter(bands.flat_map(|band| shapes_in(band, ppn)));
            let is_new = |&(nodes, other): &(u32, u32)| {
                nodes <= reach.max(most * ppn) && other <= fullest && !shapes.contains(&(nodes, other))
            };
            shapes.extend(Vec::from_iter(others.into_iter().filter(is_new)));
            shapes.retain(|(nodes, other)| *other != ppn || !tuned.contains(nodes));
            // A job that the machine has no room for needs no check.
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

/// Nodes and ranks per node of the jobs that stand for all which read the rules of a band. Small jobs are quick to
/// simulate and differ most from each other, so each stands for itself.
fn shapes_in(band: Span, ppn: u32) -> Vec<(u32, u32)> {
    let (first, last) = (band.min as u32, band.max as u32);
    let on_nodes = |nodes: u32| [(nodes, first.div_ceil(nodes)), (nodes, last / nodes)];
    let filled_with = |other: u32| on_nodes(other).map(|(other, nodes)| (nodes, other));
    let mut shapes: Vec<_> = if last <= EVERY_SHAPE || (first == last && last < MIDDLING_RANKS) {
        (1..=last).flat_map(|nodes| (1..=last / nodes).map(move |other| (nodes, other))).collect()
    } else {
        let ends = (1..=4).flat_map(on_nodes).chain([1, ppn.isqrt()].into_iter().flat_map(filled_with));
        let low_ends = [ppn.div_ceil(2), 2 * ppn].map(|other| filled_with(other)[0]);
        let sample = ends.chain(low_ends).filter(|&(nodes, other)| nodes <= FEW_RANKS || other > ppn);
        // Some algorithms give way to others on an odd number of nodes or ranks. With one rank on each node HAN steps
        // aside, so that its rules cannot lead a call round those of tuned.
        let odd = [1, ppn.div_ceil(2), (ppn - 1) | 1].map(|other| (filled_with(other)[0].0 | 1, other));
        sample
            .chain(odd)
            .chain([(3, first.div_ceil(3) | 1)])
            .chain((first == last).then_some((last, 1)))
            .collect()
    };
    shapes.retain(|&(nodes, other)| band.contains((nodes * other).into()));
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
