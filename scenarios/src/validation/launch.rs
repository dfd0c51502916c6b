//! Where the processes of a real run sit, and which of them take part in each job of a scenario.

use std::sync::Arc;

use collsim_models::binding::Devices;
use collsim_models::machine::{Attachment, Node};
use collsim_models::{Binding, Buffers, Cluster, Diagnostic, Machine, MapBy, Placement, Rank, Result, Time};
use serde::{Deserialize, Serialize};

use super::Variant;
use crate::binding::rank_nodes;
use crate::fields::{List, Named};
use crate::measurements::from_hosts;
use crate::wording::counted;
use crate::{Scenario, Setup};

/// Where one process runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub host: String,
    /// `None` unless the process is bound to one.
    pub socket: Option<u32>,
}

pub struct Launch {
    pub(super) sites: Vec<Site>,
    pub placement: Placement,
    /// The same as the keys of a scenario.
    shape: Scenario,
}

/// One variant on one placement.
pub struct Job<'v> {
    pub variant: &'v Variant,
    pub label: String,
    pub setup: Setup,
    /// The process that plays each rank.
    pub members: Vec<Rank>,
    /// After a call that took longer, the larger sizes are left out.
    pub longest_call: Time,
}

fn describe(placement: &Placement) -> String {
    const SHOWN: usize = 16;
    let whole = format!("{} on {}", counted(placement.ranks(), "rank"), counted(placement.nodes(), "node"));
    let nodes: Vec<String> = rank_nodes(placement).iter().take(SHOWN).map(u32::to_string).collect();
    let rest = if placement.ranks() as usize > SHOWN { ",.." } else { "" };
    if placement.nodes() == 1 { whole } else { format!("{whole} (rank-nodes {}{rest})", nodes.join(",")) }
}

impl Launch {
    /// `sites` is by rank, and not empty.
    pub fn new(sites: Vec<Site>) -> Result<Launch> {
        let mut shape = from_hosts(&sites.iter().map(|site| &*site.host).collect::<Vec<_>>());
        let placement = shape.clusters(None)?[0].placement().clone();
        if let (Some(Named(MapBy::Core)), &[first, second, ..]) = (shape.map_by, placement.ranks_on(0))
            && let (Some(one), Some(other)) = (sites[first as usize].socket, sites[second as usize].socket)
            && one != other
        {
            shape.map_by = Some(Named(MapBy::Socket));
        }
        Ok(Launch { sites, placement, shape })
    }

    pub fn description(&self) -> String {
        describe(&self.placement)
    }

    /// What a scenario leaves open about its shape is as launched.
    fn complete(&self, scenario: &Scenario) -> Scenario {
        let stated = scenario.clone();
        match (&stated.rank_nodes, &stated.nodes, &stated.ppn, stated.map_by) {
            (Some(_), ..) => stated,
            (None, None, None, None) => stated.under(&self.shape),
            _ => Scenario {
                nodes: stated.nodes.clone().or_else(|| {
                    let uneven = stated.ppn.as_ref().filter(|List(ppn)| ppn.len() > 1);
                    Some(List(vec![uneven.map_or(self.placement.nodes(), |List(ppn)| ppn.len() as u32)]))
                }),
                ppn: stated.ppn.clone().or(Some(List(vec![self.placement.most_ranks_per_node()]))),
                map_by: stated.map_by.or(self.shape.map_by),
                ..stated
            },
        }
    }

    /// The scenario on each of its node counts, with the placement.
    fn shapes(&self, scenario: &Scenario) -> Result<Vec<(Scenario, Placement)>> {
        let scenario = self.complete(scenario);
        let on = |cluster: Arc<Cluster>| {
            let nodes = scenario.nodes.as_ref().map(|_| List(vec![cluster.placement().nodes()]));
            (Scenario { nodes, ..scenario.clone() }, cluster.placement().clone())
        };
        Ok(scenario.clusters(None)?.into_iter().map(on).collect())
    }

    fn mismatch(&self, job: &Placement) -> Diagnostic {
        Diagnostic::error(format!(
            "the launch has {}, but the scenario has {}",
            self.description(),
            describe(job)
        ))
        .help("launch the scenario's largest job, or leave out --nodes and --ppn to take the launch as it is")
    }

    /// Refuses a launch that is none of the scenario's jobs.
    pub fn check(&self, scenarios: &[Scenario]) -> Result<()> {
        let mut jobs = Vec::new();
        for scenario in scenarios {
            jobs.extend(self.shapes(scenario)?.into_iter().map(|(_, placement)| placement));
            let short = |host: &str| host.split('.').next().map(str::to_lowercase);
            let launched = (0..self.placement.nodes())
                .map(|node| &self.sites[self.placement.ranks_on(node)[0] as usize]);
            let mut pairs = scenario.host_names()?.into_iter().zip(launched);
            if let Some((stated, site)) = pairs.find(|(stated, site)| short(stated) != short(&site.host)) {
                return Err(Diagnostic::error(format!(
                    "the launch has the host {}, where the scenario has {stated}",
                    site.host
                )));
            }
        }
        if jobs.iter().any(|job| rank_nodes(job) == rank_nodes(&self.placement)) {
            return Ok(());
        }
        Err(self.mismatch(jobs.iter().max_by_key(|job| job.ranks()).expect("a scenario has a job")))
    }

    /// A job that is smaller than the launch takes its first nodes, and the first processes of each.
    pub fn jobs<'v>(&self, variant: &'v Variant) -> Result<Vec<Job<'v>>> {
        let job = |(scenario, placement): (Scenario, Placement)| {
            let member = |rank: Rank| {
                let node = Some(placement.node_of(rank)).filter(|&node| node < self.placement.nodes())?;
                self.placement.ranks_on(node).get(placement.local_rank(rank) as usize).copied()
            };
            let members = (0..placement.ranks()).map(member).collect::<Option<_>>();
            Ok(Job {
                variant,
                label: variant.label.clone(),
                members: members.ok_or_else(|| self.mismatch(&placement))?,
                setup: Setup::new(scenario)?,
                longest_call: Time::NEVER,
            })
        };
        self.shapes(&variant.scenario)?.into_iter().map(job).collect()
    }
}

impl Job<'_> {
    /// The device that `rank` of `placement` takes, of the `visible` ones that the launcher and CUDA leave it.
    pub fn device(&self, placement: &Placement, rank: Rank, visible: usize) -> Result<usize> {
        let Devices { masks, limit, .. } = self.setup.scenario.binding(Buffers::Gpu)?.devices;
        let (cores_per_numa, gpus) = (placement.most_ranks_per_node(), vec![Attachment::default(); visible]);
        let machine =
            Machine { node: Node { cores_per_numa, gpus, ..Node::default() }, ..Machine::default() };
        let devices = Devices { masks, limit, ..Devices::default() };
        let binding = Binding { buffers: Buffers::Gpu, devices, ..Binding::default() };
        let node = Cluster::new(machine.into(), Placement::even(1, cores_per_numa, MapBy::Core)?, &binding)?;
        Ok(node.seat(placement.local_rank(rank)).gpu.expect("the node has GPUs").into())
    }
}
