//! A workload as the mix of calls. Its communicators become the jobs to tune.

use std::collections::{BTreeMap, BTreeSet};

use collsim_models::{Bytes, Diagnostic, Result, Time};
use collsim_sim::Collective::{Pingpong, Sendrecv};
use collsim_sim::comm::Counts;

use super::mix::Calls;
use crate::fields::List;
use crate::workload::Job;
use crate::{Benchmark, Case, Effort, Scenario, Setup};

/// The communicators that have one number of ranks on each of their nodes. One search serves one family.
#[derive(Default)]
struct Family {
    names: BTreeSet<String>,
    time: Time,
    calls: Vec<Calls>,
}

#[derive(Default)]
pub struct WorkloadMix {
    pub calls: Vec<Calls>,
    /// Those of the families that are not tuned, and must not get slower.
    pub other_ppn: Vec<u32>,
    pub notes: Vec<Diagnostic>,
}

fn calls(case: &Case, count: u64) -> Calls {
    let spec = case.call.spec();
    let size = match spec.counts {
        Counts::Uniform(count) if case.setup.benchmark() != Benchmark::NcclTests => {
            Bytes(count * u64::from(spec.element))
        }
        _ => case.size,
    };
    Calls {
        operation: spec.operation,
        size,
        count: count as f64,
        nodes: Some(case.cluster.placement().nodes()),
    }
}

/// By ranks per node. The names of communicators with uneven nodes are under 0.
fn families(scenario: &Scenario) -> Result<BTreeMap<u32, Family>> {
    let setup = Setup::new(Scenario { sizes: None, collective: None, ..scenario.clone() })?;
    let mut families = BTreeMap::<u32, Family>::new();
    for cluster in scenario.clusters(setup.machine.as_ref())? {
        let job = Job::new(&setup, cluster)?;
        let (timing, known) = (job.predict(&Effort::default())?, families.iter());
        // A communicator that is the same on another node count is counted once.
        let known: BTreeSet<_> = known
            .flat_map(|(&ppn, family)| family.calls.iter().map(move |calls| (ppn, calls.nodes)))
            .collect();
        for ((case, count), timed) in
            job.cases().into_iter().zip(timing.calls).filter(|(_, timed)| timed.ranks > 1)
        {
            let ppn = case.cluster.placement().most_ranks_per_node();
            let ppn = if ppn * timed.nodes == timed.ranks { ppn } else { 0 };
            let family = families.entry(ppn).or_default();
            family.names.insert(timed.on);
            if !matches!(case.call.spec().operation.collective, Pingpong | Sendrecv) {
                family.time += timed.exposed;
            }
            family.calls.extend((!known.contains(&(ppn, Some(timed.nodes)))).then(|| calls(&case, count)));
        }
    }
    Ok(families)
}

/// Turns a scenario with a workload into one of single calls on the family of the communicator `wanted`, or
/// else on the family with the most exposed time.
pub fn take(scenario: &mut Scenario, wanted: Option<&str>) -> Result<WorkloadMix> {
    if scenario.workload.is_none() {
        let stray = Diagnostic::error("--communicator needs a scenario with a workload");
        return wanted.map_or(scenario.refuse_workload(), |_| Err(stray)).map(|()| WorkloadMix::default());
    }
    let mut families = families(scenario)?;
    let named =
        |family: &Family| Vec::from_iter(family.names.iter().map(|name| format!("`{name}`"))).join(", ");
    let uneven = families.remove(&0).map(|family| {
        Diagnostic::warning(format!(
            "the calls on {} are left out, as their nodes hold unequal numbers of ranks",
            named(&family)
        ))
    });
    let is_wanted = |family: &Family| {
        wanted.is_none_or(|wanted| family.names.iter().any(|name| name.eq_ignore_ascii_case(wanted)))
    };
    let chosen =
        families.iter().filter(|(_, family)| is_wanted(family)).max_by_key(|(_, family)| family.time);
    let Some((ppn, family)) = chosen.map(|(&ppn, _)| ppn).and_then(|ppn| families.remove_entry(&ppn)) else {
        let names = Vec::from_iter(families.values().flat_map(|family| &family.names).map(String::as_str));
        return Err(match wanted {
            Some(wanted) if !names.is_empty() => Diagnostic::unknown("communicator", wanted, &names),
            _ => Diagnostic::error("the workload has no call between ranks on evenly filled nodes"),
        });
    };
    let only_guarded = families.iter().map(|(ppn, other)| {
        let note = format!(
            "tuning {}; with a ppn of {ppn}, {} is only kept from getting slower",
            named(&family),
            named(other)
        );
        Diagnostic::note(note)
            .help("tune again with --communicator, and with this run's env.sh as --env-file")
    });
    let notes = uneven.into_iter().chain(only_guarded).collect();
    let nodes: BTreeSet<u32> = family.calls.iter().filter_map(|calls| calls.nodes).collect();
    let sizes = Vec::from_iter(family.calls.iter().map(|calls| calls.size.0.to_string())).join(",");
    scenario.sizes.get_or_insert(sizes.parse()?);
    (scenario.nodes, scenario.ppn) = (Some(List(Vec::from_iter(nodes))), Some(List(vec![ppn])));
    (scenario.workload, scenario.grid, scenario.progress, scenario.rank_nodes) = (None, None, None, None);
    Ok(WorkloadMix { calls: family.calls, other_ppn: families.into_keys().collect(), notes })
}
