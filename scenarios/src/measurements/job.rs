//! The job of a test: from its log, else from the flags, else asked for.

use std::collections::HashMap;
use std::path::Path;

use collsim_models::{Diagnostic, MapBy, Result};
use collsim_sim::rules::Release;
use collsim_sim::rules::tuned::{SWITCH_PARAMETER, algorithm_names};

use super::{Test, one};
use crate::Scenario;
use crate::fields::{List, Named};

/// The shape of a job whose ranks ran on `hosts`, in the simplest form that gives it.
pub(crate) fn from_hosts(hosts: &[&str]) -> Scenario {
    let mut numbers = HashMap::new();
    let mut number = |host| {
        let next = numbers.len() as u32;
        *numbers.entry(host).or_insert(next)
    };
    let rank_nodes: Vec<u32> = hosts.iter().map(|&host| number(host)).collect();
    let (ranks, nodes) = (hosts.len() as u32, numbers.len().max(1) as u32);
    let follows =
        |node: &dyn Fn(u32) -> u32| ranks % nodes == 0 && (0..ranks).map(node).eq(rank_nodes.clone());
    let map_by = if follows(&|rank| rank / (ranks / nodes)) {
        MapBy::Core
    } else if follows(&|rank| rank % nodes) {
        MapBy::Node
    } else {
        return Scenario { rank_nodes: Some(List(rank_nodes)), ..Scenario::default() };
    };
    Scenario {
        nodes: one(nodes),
        ppn: one(ranks / nodes),
        map_by: Some(Named(map_by)),
        ..Scenario::default()
    }
}

/// Nodes and ranks of a complete scenario.
pub(super) fn shape(scenario: &Scenario) -> (u32, u32) {
    match (&scenario.rank_nodes, &scenario.nodes, &scenario.ppn) {
        (Some(List(nodes)), ..) => {
            (nodes.iter().max().map_or(0, |last| last.saturating_add(1)), nodes.len() as u32)
        }
        (_, Some(List(nodes)), Some(List(ppn))) if ppn.len() == 1 => {
            (nodes[0], nodes[0].saturating_mul(ppn[0]))
        }
        (_, _, Some(List(ppn))) => {
            (ppn.len() as u32, ppn.iter().fold(0, |sum, &ranks| sum.saturating_add(ranks)))
        }
        _ => (0, 0),
    }
}

/// `allreduce-2x8.log` ran on 2 nodes with 8 ranks each.
fn shape_in_name(path: &Path) -> Option<(u32, u32)> {
    path.file_name()?.to_str()?.split(|c: char| !c.is_ascii_alphanumeric()).find_map(|word| {
        let (nodes, ppn) = word.split_once('x')?;
        Some((nodes.parse().ok()?, ppn.parse().ok()?))
    })
}

fn missing(what: &str, flags: &str) -> Diagnostic {
    Diagnostic::error(format!("the log does not state {what}")).help(format!("give {flags}"))
}

/// What the names of an algorithm have in common, however a suite spells it.
fn stem(name: &str) -> String {
    let mut stem = name.to_lowercase().replace("ring_segmented", "segmented_ring").replace("synch", "sync");
    stem.retain(|c| c.is_ascii_alphanumeric());
    stem.trim_start_matches("basic").trim_end_matches("tree").replace("orderbinary", "order")
}

/// Gives the test's forced algorithm the name that coll/tuned has for it, or returns why it cannot.
pub(super) fn name_algorithm(test: &mut Test, flags: &Scenario) -> Option<String> {
    let List(operations) = test.stated.collective.as_ref().or(flags.collective.as_ref())?;
    let (name, collective) = (test.algorithm.as_mut()?, operations.first()?.collective);
    let release = Release::nearest(&flags.library_name()).map_or(Release::default(), |(release, _)| release);
    match algorithm_names(collective, release).iter().find(|known| stem(known) == stem(name)) {
        Some(known) => *name = (*known).into(),
        None if name.parse::<u32>().is_ok() => {}
        None => {
            return Some(format!("coll/tuned of Open MPI {release} has no {collective} algorithm `{name}`"));
        }
    }
    None
}

/// Also returns what was assumed, and where the log overrules a flag.
pub(super) fn complete(test: &Test, path: &Path, flags: &Scenario) -> Result<(Scenario, Vec<Diagnostic>)> {
    let (stated, mut notes) = (&test.stated, Vec::new());
    let mut scenario = Scenario { machine: None, ..flags.under(stated) };
    scenario.library = match (stated.library.as_deref(), &flags.library) {
        (Some("nccl"), flag) if flags.uses_nccl() => flag.clone(),
        (Some(_), _) => scenario.library,
        (None, Some(flag)) if !flags.uses_nccl() || stated.benchmark.is_none() => Some(flag.clone()),
        (None, _) => return Err(missing("its library", "--library, such as ompi-4.1.6")),
    };
    if scenario.benchmark.is_none() {
        return Err(missing("what its sizes and times mean", "--benchmark"));
    }
    let Some(List(operations)) = scenario.collective.as_ref().filter(|List(all)| all.len() == 1) else {
        return Err(missing("its collective", "--collective with one name"));
    };
    if let Some(algorithm) = &test.algorithm {
        let parameter = format!("coll_tuned_{}_algorithm", operations[0].collective);
        scenario.mca.extend([(SWITCH_PARAMETER.into(), "1".into()), (parameter, algorithm.clone())]);
    }
    if scenario.rank_nodes.is_none() {
        notes.extend(complete_shape(&mut scenario, test.ranks, path)?);
    }
    let differs = [
        ("nodes", flags.nodes.is_some() && flags.nodes != scenario.nodes),
        ("ppn", flags.ppn.is_some() && flags.ppn != scenario.ppn),
        ("collective", flags.collective.is_some() && flags.collective != scenario.collective),
        (
            "library",
            flags.library.is_some()
                && flags.library != scenario.library
                && flags.uses_nccl() == scenario.uses_nccl(),
        ),
    ];
    for (flag, _) in differs.iter().filter(|(_, differs)| *differs) {
        notes.push(Diagnostic::note(format!("the log overrules --{flag}")));
    }
    Ok((scenario, notes))
}

fn complete_shape(scenario: &mut Scenario, ranks: Option<u32>, path: &Path) -> Result<Option<Diagnostic>> {
    let only = |list: &Option<List<u32>>, flag: &str| match list {
        Some(List(items)) if items.len() > 1 => {
            Err(Diagnostic::error(format!("a test ran on one job, so --{flag} takes one number"))
                .help("for uneven nodes give --rank-nodes"))
        }
        _ => Ok(list.as_ref().map(|List(items)| items[0].max(1))),
    };
    let mut note = None;
    let (nodes, ppn) = match (only(&scenario.nodes, "nodes")?, only(&scenario.ppn, "ppn")?, ranks) {
        (Some(nodes), Some(ppn), None) => (nodes, ppn),
        // The flags give the allocation, which a smaller job fills round robin.
        (Some(nodes), _, Some(ranks)) if scenario.map_by == Some(Named(MapBy::Node)) => {
            (nodes.min(ranks), (ranks / nodes).max(1))
        }
        // IMB runs its smaller groups on the first ranks.
        (_, Some(ppn), Some(ranks)) => (ranks.div_ceil(ppn), ppn.min(ranks)),
        (Some(nodes), None, Some(ranks)) => (nodes, ranks / nodes),
        (nodes, ppn, _) => {
            let agrees =
                |&(n, p): &(u32, u32)| nodes.is_none_or(|nodes| nodes == n) && ppn.is_none_or(|ppn| ppn == p);
            let asked = match (nodes, ppn.or(ranks)) {
                (Some(_), _) => "--ppn",
                (None, None) => "--nodes and --ppn",
                (None, Some(_)) => {
                    if ppn.is_some() {
                        "--nodes"
                    } else {
                        "--ppn"
                    }
                }
            };
            let (nodes, ppn) =
                shape_in_name(path).filter(agrees).ok_or_else(|| missing("the job's shape", asked))?;
            note =
                Some(Diagnostic::note(format!("taking {nodes} nodes of {ppn} ranks from the file's name")));
            (nodes, ppn)
        }
    };
    if let Some(ranks) = ranks.filter(|&ranks| Some(ranks) != nodes.checked_mul(ppn)) {
        return Err(Diagnostic::error(format!("the test has {ranks} ranks, not {nodes} nodes of {ppn}"))
            .help("give its --nodes, --ppn or --rank-nodes"));
    }
    (scenario.nodes, scenario.ppn) = (one(nodes), one(ppn));
    Ok(note)
}
