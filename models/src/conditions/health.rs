//! The ranks and devices of one job that its conditions name.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Conditions, Kind, MOST_BACKGROUND, Part};
use crate::machine::Wiring;
use crate::{Buffers, Cluster, Diagnostic, Rank, Result};

/// A slowdown is how many times as long something takes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Health {
    pub rank_slowdowns: FxHashMap<Rank, f64>,
    /// The kind, node and number of a device, and its slowdown.
    pub slow_devices: Vec<(Kind, u32, u32, f64)>,
    /// By node and number of a failed NIC, the one that takes over.
    pub spare_nics: FxHashMap<(u32, u32), u32>,
    /// For each entry of [`Conditions::late`], its ranks, unless it is for all.
    pub late_ranks: Vec<Option<FxHashSet<Rank>>>,
}

impl Health {
    /// Links and switches are left to the fabric.
    pub fn new(job: &Cluster, conditions: &Conditions) -> Result<Health> {
        if conditions.background.as_ref().is_some_and(|share| share.mean().0 > MOST_BACKGROUND) {
            return Err(Diagnostic::error("background traffic may take 95% of a link at most"));
        }
        let mut health = Health::default();
        for slow in &conditions.slow {
            let (part, slowdown) = (&slow.part, slow.speed.0.recip());
            match part.kind {
                Kind::Rank | Kind::Node | Kind::Gpu => {
                    for rank in ranks(job, part)? {
                        *health.rank_slowdowns.entry(rank).or_insert(1.0) *= slowdown;
                    }
                }
                Kind::Link | Kind::Switch => {}
                kind => health.slow_devices.extend(
                    devices(job, part)?.into_iter().map(|(node, number)| (kind, node, number, slowdown)),
                ),
            }
        }
        for late in &conditions.late {
            let named = late.ranks.as_ref().map(|part| ranks(job, part)).transpose()?;
            health.late_ranks.push(named.map(FxHashSet::from_iter));
        }
        health.replace_failed_nics(job, &conditions.failed)?;
        Ok(health)
    }

    fn replace_failed_nics(&mut self, job: &Cluster, parts: &[Part]) -> Result<()> {
        let mut failed = std::collections::BTreeSet::new();
        for part in parts {
            match part.kind {
                Kind::Nic => failed.extend(devices(job, part)?),
                Kind::Link | Kind::Switch => {}
                _ => return Err(part.error("a job survives only the failure of a nic, a link or a switch")),
            }
        }
        let nics = job.machine().node.nics.len() as u32;
        for &(node, nic) in &failed {
            // Neighbouring numbers are the likeliest to share a PCIe switch or a socket.
            let working = (0..nics).filter(|&other| !failed.contains(&(node, other)));
            let spare = working.min_by_key(|other| other ^ nic).ok_or_else(|| {
                Diagnostic::error(format!("node {node} is unreachable: it has no working NIC"))
            })?;
            self.spare_nics.insert((node, nic), spare);
        }
        Ok(())
    }
}

/// The numbers at one step of an address, of `count` things. All of them if the step is left out.
fn numbers(part: &Part, step: usize, count: u32, things: &str) -> Result<Vec<u32>> {
    let owner = if step == 0 { "the job" } else { "a node" };
    let number = |name: &String| {
        let number = name.parse().ok().filter(|&number| number < count);
        number.ok_or_else(|| part.error(format!("{owner} has {count} {things}, numbered from 0")))
    };
    part.names(step).map_or_else(|| Ok((0..count).collect()), |names| names.iter().map(number).collect())
}

/// By their numbers in the job, or by their host names.
fn nodes(job: &Cluster, part: &Part) -> Result<Vec<u32>> {
    let (names, count) = (part.names(0).unwrap_or_default(), job.placement().nodes());
    if names.iter().all(|name| name.parse::<u64>().is_ok()) {
        return numbers(part, 0, count, "nodes");
    }
    if job.conditions().scattered_over.is_some() {
        return Err(part
            .error("the hosts of a scattered job are random")
            .help("give the node's number in the job"));
    }
    let by_site: FxHashMap<u32, u32> = (0..count).map(|node| (job.port(node, 0).node, node)).collect();
    let sites = job.machine().node_numbers(&names)?;
    let node = |site| by_site.get(site).copied().ok_or_else(|| part.error("the job does not run there"));
    sites.iter().map(node).collect()
}

/// The node and number of each.
fn devices(job: &Cluster, part: &Part) -> Result<Vec<(u32, u32)>> {
    let layout = &job.machine().node;
    let (count, things, matters) = match part.kind {
        Kind::Nic => (layout.nics.len() as u32, "NICs", true),
        Kind::Memory => (layout.numa_domains(), "NUMA domains", layout.memory.is_limited()),
        Kind::NvLink => (layout.gpus.len() as u32, "GPUs", layout.gpu.nvlink.wiring != Wiring::Absent),
        _ => (layout.gpus.len() as u32, "GPUs", true),
    };
    if count == 0 || !matters {
        return Err(part.error(format!("{} describes no such part", job.machine().name)));
    }
    if things == "GPUs" && job.buffers() == Buffers::Host {
        return Err(part.error("the job uses no GPUs").help("add --buffers gpu or --library nccl"));
    }
    let (nodes, numbers) = (nodes(job, part)?, numbers(part, 1, count, things)?);
    Ok(nodes.iter().flat_map(|&node| numbers.iter().map(move |&number| (node, number))).collect())
}

fn ranks(job: &Cluster, part: &Part) -> Result<Vec<Rank>> {
    let on = |node: u32| job.placement().ranks_on(node).iter().copied();
    let ranks: Vec<Rank> = match part.kind {
        Kind::Rank => numbers(part, 0, job.ranks(), "ranks")?,
        Kind::Node => nodes(job, part)?.into_iter().flat_map(on).collect(),
        Kind::Gpu => {
            let users = |(node, gpu)| on(node).filter(move |&rank| job.seat(rank).gpu == Some(gpu as u8));
            devices(job, part)?.into_iter().flat_map(users).collect()
        }
        _ => return Err(part.error("only a rank, a node or a gpu can be late")),
    };
    if ranks.is_empty() { Err(part.error("no rank uses it")) } else { Ok(ranks) }
}
