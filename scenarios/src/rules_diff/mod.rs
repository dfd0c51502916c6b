//! What a configuration decides over sizes and job shapes, and where two decide differently.
//!
//! Decisions come from the library model itself, so defaults, fallbacks and nested calls all count. Sizes
//! are probed at each doubling and at every threshold of the rule files, and edges are found by bisection.

mod line;
mod thresholds;

use std::path::Path;
use std::sync::Arc;

use collsim_models::{Bytes, Diagnostic, Result, Time};
use collsim_sim::Operation;
use collsim_sim::rules::nccl::tuner;
use collsim_sim::rules::{Kind, Release};
use rayon::prelude::*;

use self::line::Line;
use self::thresholds::Thresholds;
use crate::fields::List;
use crate::{Case, Effort, Scenario, Setup, Sweep};

/// A run of sizes, both ends included, that have something in common.
#[derive(Clone, Debug, PartialEq)]
pub struct Run<T> {
    pub first: Bytes,
    pub last: Bytes,
    pub value: T,
}

/// One collective on one job, over all sizes.
#[derive(Clone, Debug, PartialEq)]
pub struct Row<T> {
    pub operation: Operation,
    pub nodes: u32,
    pub ranks: u32,
    pub runs: Vec<Run<T>>,
}

/// The algorithms of one configuration.
#[derive(Clone, Debug, PartialEq)]
pub struct DecisionMap {
    pub label: String,
    pub rows: Vec<Row<String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// Before and after. They are equal where only segments, fan-out or peers differ.
    pub algorithms: [String; 2],
    /// At both ends of the run and between them, by ascending speed-up. Empty without a machine.
    pub costs: Vec<Cost>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    pub size: Bytes,
    /// Before and after.
    pub times: [Time; 2],
}

impl Cost {
    pub fn speed_up(&self) -> f64 {
        self.times[0].0.max(1) as f64 / self.times[1].0.max(1) as f64
    }
}

impl Scenario {
    /// Adds a file where its kind belongs. The file of a component that is off by default switches it on.
    pub fn with_file(mut self, path: &Path, kind: Kind) -> Scenario {
        self.name = path.file_name().map(|name| name.display().to_string());
        match kind {
            Kind::Han => self.han_rules = Some(path.into()),
            Kind::Tuned => self.tuned_rules = Some(path.into()),
            Kind::Ml => self.ml_config = Some(path.into()),
            Kind::McaParams => self.mca_files.insert(0, path.into()),
            Kind::Script | Kind::NcclScript | Kind::NcclConf => self.env_files.push(path.into()),
            Kind::NcclTuner => self.env.push((tuner::FILE_VARIABLE.into(), path.display().to_string())),
        }
        if kind == Kind::Han && release_of(&self).is_some_and(|release| release.major == 4) {
            self.mca.insert(0, ("coll_han_priority".into(), "35".into()));
        }
        self
    }
}

fn label(setup: &Setup) -> String {
    let library = setup.library.name();
    setup.scenario.name.iter().fold(library, |library, file| format!("{file} in {library}"))
}

fn release_of(scenario: &Scenario) -> Option<Release> {
    Some(Release::nearest(scenario.library.as_deref().unwrap_or(crate::DEFAULT_LIBRARY)).ok()?.0)
}

/// One or two configurations on the same calls and jobs.
pub struct Survey {
    pub sweep: Sweep,
    thresholds: Thresholds,
}

impl Survey {
    /// The scenarios differ only in their library and its settings.
    pub fn new(scenarios: Vec<Scenario>) -> Result<Survey> {
        if scenarios.iter().any(|scenario| scenario.counts.is_some()) {
            return Err(Diagnostic::error("decisions are mapped over sizes, not counts").help("give --sizes"));
        }
        let mut thresholds = Thresholds::default();
        scenarios.iter().for_each(|scenario| thresholds.add(scenario));
        // With one rank on each node HAN steps aside, and a tuned file is seen on its own.
        let has_levels = scenarios.iter().any(|scenario| scenario.han_rules.is_some())
            || scenarios.iter().all(|scenario| scenario.tuned_rules.is_none());
        let setup = |scenario| Setup::new(thresholds.complete(scenario, has_levels)?);
        let setups = scenarios.into_iter().map(setup).collect::<Result<_>>()?;
        Ok(Survey { sweep: Sweep { title: None, setups }, thresholds })
    }

    /// What is looked at, in a sentence.
    pub fn scope(&self) -> String {
        let Scenario { nodes, ppn, sizes, .. } = &self.sweep.setups[0].scenario;
        let sizes = sizes.iter().flat_map(List::sizes);
        let (first, last) = (sizes.clone().min().unwrap_or_default(), sizes.max().unwrap_or_default());
        let jobs = nodes.iter().zip(ppn).map(|(nodes, ppn)| format!(" with --nodes {nodes} --ppn {ppn}"));
        let labels: Vec<_> = self.sweep.setups.iter().map(label).collect();
        format!("{}, from {first} to {last}{}", labels.join(" against "), jobs.collect::<String>())
    }

    fn lines(&self) -> Result<Vec<Line>> {
        let cases = self.sweep.setups[0].cases()?;
        let same_line = |a: &Case, b: &Case| {
            Arc::ptr_eq(&a.cluster, &b.cluster) && a.call.spec().operation == b.call.spec().operation
        };
        Ok(cases.chunk_by(same_line).map(|cases| Line::new(cases, &self.thresholds.bytes)).collect())
    }

    /// One map for each configuration.
    pub fn maps(&self) -> Result<Vec<DecisionMap>> {
        let lines = self.lines()?;
        let map = |setup: &Setup| {
            let row = |line: &Line| {
                let library = setup.library.open(&line.cluster)?;
                Ok(line.row(line.runs(|size| Ok(line.decide(setup, &*library, size)?.0))?))
            };
            Ok(DecisionMap { label: label(setup), rows: lines.par_iter().map(row).collect::<Result<_>>()? })
        };
        self.sweep.setups.iter().map(map).collect()
    }

    /// Where the last configuration decides otherwise than the first. Rows without changes have no runs.
    pub fn changes(&self, effort: &Effort) -> Result<Vec<Row<Change>>> {
        let sides = [&self.sweep.setups[0], &self.sweep.setups[self.sweep.setups.len() - 1]];
        let row = |line: &Line| {
            let libraries = [sides[0].library.open(&line.cluster)?, sides[1].library.open(&line.cluster)?];
            let runs = line.runs(|size| {
                let (before, after) = (
                    line.decide(sides[0], &*libraries[0], size)?,
                    line.decide(sides[1], &*libraries[1], size)?,
                );
                Ok((before != after).then_some([before.0, after.0]))
            })?;
            let change = |Run { first, last, value }: Run<Option<[String; 2]>>| {
                let algorithms = value?;
                Some(line.costs(sides, [first, last], effort).map(|costs| Run {
                    first,
                    last,
                    value: Change { algorithms, costs },
                }))
            };
            Ok(line.row(runs.into_iter().filter_map(change).collect::<Result<_>>()?))
        };
        self.lines()?.par_iter().map(row).collect()
    }
}
