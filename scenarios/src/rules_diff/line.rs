//! Finds the sizes at which the decisions on one collective and job change.

use std::collections::BTreeSet;
use std::sync::Arc;

use collsim_models::{Bytes, Cluster, Result};
use collsim_sim::comm::{CallSpec, Collectives, Counts, Detail, Solo};
use collsim_sim::engine;

use super::{Cost, Row, Run};
use crate::{Case, Effort, Setup};

/// One collective on one job.
pub(super) struct Line {
    pub cluster: Arc<Cluster>,
    spec: CallSpec,
    /// Sizes to look at, ascending and in elements.
    probes: Vec<u64>,
}

impl Line {
    /// `cases` differ only in their size. `thresholds` are the sizes in bytes that rules name.
    pub fn new(cases: &[Case], thresholds: &BTreeSet<u64>) -> Line {
        let (cluster, spec) = (cases[0].cluster.clone(), cases[cases.len() - 1].call.spec().clone());
        let element = u64::from(spec.element);
        let mut probes = BTreeSet::from_iter(cases.iter().map(|case| case.size.0.div_ceil(element)));
        let range = probes.first().copied().unwrap_or(0)..=probes.last().copied().unwrap_or(0);
        // A rule compares one block, or those of a node, of all nodes or of all ranks.
        let placement = cluster.placement();
        let blocks = [1, placement.most_ranks_per_node(), placement.nodes(), placement.ranks()];
        let blocks = &blocks[..if spec.operation.collective.is_blockwise() { blocks.len() } else { 1 }];
        let at_thresholds = blocks.iter().flat_map(|&blocks| {
            thresholds.iter().map(move |bytes| bytes.div_ceil(element * u64::from(blocks)))
        });
        probes.extend(at_thresholds.filter(|count| range.contains(count)));
        Line { cluster, spec, probes: probes.into_iter().collect() }
    }

    pub fn row<T>(&self, runs: Vec<Run<T>>) -> Row<T> {
        Row {
            operation: self.spec.operation,
            nodes: self.cluster.placement().nodes(),
            ranks: self.cluster.ranks(),
            runs,
        }
    }

    fn case<'s>(&self, setup: &'s Setup, size: Bytes) -> Result<Case<'s>> {
        let ranks = self.cluster.ranks();
        let count = setup.benchmark().count(self.spec.operation.collective, size, self.spec.element, ranks);
        let call = CallSpec { counts: Counts::Uniform(count), ..self.spec.clone() }.on(ranks)?;
        Ok(Case { setup, cluster: self.cluster.clone(), size, call })
    }

    /// The algorithms that rank 0 runs, and a digest of its messages.
    pub fn decide(&self, setup: &Setup, library: &dyn Collectives, size: Bytes) -> Result<(String, u64)> {
        let Solo { mut record, digest, .. } = engine::preview(library, &self.case(setup, size)?.call);
        // A pipeline's short last segment may get an algorithm of its own, which is no change of mind.
        let mut steps = BTreeSet::new();
        record.decisions.retain(|decision| steps.insert((decision.choice.level, decision.choice.operation)));
        let hazards =
            record.hazards.iter().map(|hazard| format!(" [{}]", hazard.kind.to_string().to_lowercase()));
        Ok((record.algorithm() + &hazards.collect::<String>(), digest))
    }

    /// Cuts the sizes where `value` changes. Between two probes that agree, it is taken not to.
    pub fn runs<T: PartialEq>(&self, value: impl Fn(Bytes) -> Result<T>) -> Result<Vec<Run<T>>> {
        let element = u64::from(self.spec.element);
        let mut runs: Vec<Run<T>> = Vec::new();
        let mut pending: Vec<(u64, Option<T>)> =
            self.probes.iter().rev().map(|&count| (count, None)).collect();
        while let Some((count, known)) = pending.pop() {
            let size = Bytes(count * element);
            let here = known.map_or_else(|| value(size), Ok)?;
            match runs.last_mut() {
                Some(run) if run.value == here => run.last = size,
                Some(run) if run.last.0 + element < size.0 => {
                    pending.extend([(count, Some(here)), (count.midpoint(run.last.0 / element), None)])
                }
                _ => runs.push(Run { first: size, last: size, value: here }),
            }
        }
        Ok(runs)
    }

    /// Sizes at which a call does not come to its end have no cost.
    pub fn costs(&self, sides: [&Setup; 2], [first, last]: [Bytes; 2], effort: &Effort) -> Result<Vec<Cost>> {
        let element = u64::from(self.spec.element);
        let middle =
            Bytes((first.0 as f64 * last.0 as f64).sqrt() as u64 / element * element).clamp(first, last);
        let mut costs = Vec::new();
        for size in BTreeSet::from([first, middle, last]).into_iter().filter(|_| sides[0].machine.is_some()) {
            let time = |setup| {
                let case = self.case(setup, size)?;
                case.check_size(effort)?;
                Ok(case.predict(effort, Detail::Summary)?.time)
            };
            let [before, after]: [Result<_>; 2] = sides.map(time);
            costs.extend(before?.zip(after?).map(|times| Cost { size, times: times.into() }));
        }
        costs.sort_by(|a, b| a.speed_up().total_cmp(&b.speed_up()));
        Ok(costs)
    }
}
