//! Sweeps that go on after an interruption, or are split over machines and merged.

use std::path::Path;

use collsim_models::diagnostic::read_bytes;
use collsim_models::{Bytes, Result, Time};
use collsim_sim::comm::{Choice, Decision, Detail, Hazard, Record};
use serde::{Deserialize, Serialize};

use crate::journal::{Journal, Shard, digest};
use crate::sweep::run_with;
use crate::{Case, Effort, Percentiles, Point, Results, Scenario, Setup};

/// The finished points of a sweep, in its output folder.
pub struct Checkpoint(Journal<Kept>);

impl Checkpoint {
    pub fn open(out: &Path, shard: Option<Shard>) -> Result<Checkpoint> {
        Journal::open(out, "points", shard).map(Checkpoint)
    }

    /// The cases of a shard, which gets some of every size. Without a shard, all of them.
    pub fn share(mut cases: Vec<Case>, shard: Option<Shard>) -> Vec<Case> {
        let Some(shard) = shard else { return cases };
        cases.sort_by_key(|case| (case.cluster.ranks(), case.call.spec().operation, case.size));
        shard.share(cases)
    }

    /// As [`run`](crate::run), but simulates only what no earlier run or shard has finished.
    pub fn run(&self, cases: &[Case], effort: &Effort, progress: impl Fn() + Sync) -> Result<Results> {
        let mut contexts: Vec<(&Setup, u64)> = Vec::new();
        for Case { setup, .. } in cases {
            if !contexts.iter().any(|(known, _)| std::ptr::eq(*known, *setup)) {
                contexts.push((setup, context(setup, effort)?));
            }
        }
        let predict = |case: &Case| {
            let context = contexts.iter().find(|(setup, _)| std::ptr::eq(*setup, case.setup)).map(|it| it.1);
            let key =
                digest((context, case.cluster.placement().nodes(), case.call.spec().operation, case.size.0));
            if let Some(point) = self.0.get(key).and_then(|kept| kept.point()) {
                return Ok(point);
            }
            let point = case.predict(effort, Detail::Summary)?;
            self.0.insert(key, Kept::of(point.clone()))?;
            Ok(point)
        };
        run_with(cases, effort, Detail::Summary, predict, progress)
    }

    /// For when the whole sweep has been written.
    pub fn delete(self) {
        self.0.delete();
    }
}

/// Of all that a variant's points depend on, but for the lists that it sweeps.
fn context(setup: &Setup, effort: &Effort) -> Result<u64> {
    let source = setup.scenario.source.as_ref().map(|source| &source.path);
    let files = setup.inputs().into_iter().filter(|path| Some(path) != source);
    let files = files.map(|path| read_bytes(&path)).collect::<Result<Vec<_>>>()?;
    let fixed =
        Scenario { nodes: None, sizes: None, collective: None, source: None, ..setup.scenario.clone() };
    let settings = format!("{fixed:?} {:?} {:?}", setup.machine, setup.library.values());
    Ok(digest((env!("CARGO_PKG_VERSION"), effort.exact, settings, files)))
}

/// A [`Point`] in plain text and numbers.
#[derive(Clone, Serialize, Deserialize)]
struct Kept {
    /// Variant, machine, library, benchmark and collective.
    names: [String; 5],
    /// Nodes and ranks.
    job: [u32; 2],
    /// Size and buffer.
    bytes: [u64; 2],
    picoseconds: Option<u64>,
    percentiles: Option<Percentiles>,
    machine_values: Vec<(String, String)>,
    completed: bool,
    messages: u64,
    decisions: Vec<KeptDecision>,
    hazards: Vec<[String; 2]>,
    shortcuts: Vec<String>,
}

impl Kept {
    fn of(point: Point) -> Kept {
        let Point { variant, machine, library, benchmark, operation, record, .. } = point;
        Kept {
            names: [variant, machine, library, benchmark.to_string(), operation.to_string()],
            job: [point.nodes, point.ranks],
            bytes: [point.size.0, point.buffer.0],
            picoseconds: point.time.map(|time| time.0),
            percentiles: point.percentiles,
            machine_values: point.machine_values,
            completed: record.completed,
            messages: record.messages,
            decisions: record.decisions.into_iter().map(KeptDecision::of).collect(),
            hazards: record.hazards.into_iter().map(|it| [it.kind.to_string(), it.cause]).collect(),
            shortcuts: point.shortcuts.iter().map(ToString::to_string).collect(),
        }
    }

    /// `None` if a name is unknown.
    fn point(self) -> Option<Point> {
        let ([variant, machine, library, benchmark, operation], [nodes, ranks]) = (self.names, self.job);
        let hazard = |[kind, cause]: [String; 2]| Some(Hazard { kind: kind.parse().ok()?, cause });
        let record = Record {
            decisions: self.decisions.into_iter().map(KeptDecision::decision).collect::<Option<_>>()?,
            hazards: self.hazards.into_iter().map(hazard).collect::<Option<_>>()?,
            completed: self.completed,
            messages: self.messages,
            ..Record::default()
        };
        Some(Point {
            gave_up: false,
            variant,
            machine,
            library,
            benchmark: benchmark.parse().ok()?,
            operation: operation.parse().ok()?,
            nodes,
            ranks,
            size: Bytes(self.bytes[0]),
            buffer: Bytes(self.bytes[1]),
            time: self.picoseconds.map(Time),
            percentiles: self.percentiles,
            machine_values: self.machine_values,
            record,
            shortcuts: self.shortcuts.iter().map(|name| name.parse().ok()).collect::<Option<_>>()?,
        })
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct KeptDecision {
    /// Level, component and algorithm.
    names: [String; 3],
    operation: String,
    bytes: u64,
    ranks: u32,
    reason: String,
    parent: Option<usize>,
    witness: u32,
    calls: u64,
    picoseconds: u64,
}

impl KeptDecision {
    fn of(Decision { choice, ranks, reason, parent, witness, calls, time }: Decision) -> KeptDecision {
        let names = [choice.level, choice.component, choice.algorithm].map(String::from);
        let (operation, bytes, picoseconds) = (choice.operation.to_string(), choice.bytes, time.0);
        KeptDecision { names, operation, bytes, ranks, reason, parent, witness, calls, picoseconds }
    }

    fn decision(self) -> Option<Decision> {
        let KeptDecision { bytes, ranks, reason, parent, witness, calls, .. } = self;
        // A choice holds names that last for ever. These are a few bytes for each point.
        let [level, component, algorithm] = self.names.map(|name| &*name.leak());
        let choice = Choice { level, operation: self.operation.parse().ok()?, bytes, component, algorithm };
        Some(Decision { choice, ranks, reason, parent, witness, calls, time: Time(self.picoseconds) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Sweep;

    #[test]
    fn a_point_comes_back_as_it_was() {
        let calls = [
            r#"(machine: "reference", nodes: 32, library: "generic", plan: "ring", sizes: "64M")"#,
            r#"(machine: "alps", nodes: 3, collective: "bcast,iallreduce,barrier", sizes: "1M")"#,
            r#"(machine: "alps", nodes: 3, collective: "reduce", sizes: "1M", non_commutative: true, mca: {
                "coll_han_priority": 0, "coll_tuned_use_dynamic_rules": 1, "coll_tuned_reduce_algorithm": 5})"#,
        ];
        let mut points = Vec::new();
        for text in calls {
            let sweep = Sweep::new(&Scenario::from_ron(text).unwrap(), &Scenario::default()).unwrap();
            let results = crate::run(&sweep.cases().unwrap(), &Effort::default(), Detail::Summary, || ());
            points.extend(results.unwrap().points);
        }
        assert!(!points[0].shortcuts.is_empty() && !points[4].record.hazards.is_empty());
        for point in points {
            let line = serde_json::to_string(&Kept::of(point.clone())).unwrap();
            assert_eq!(serde_json::from_str::<Kept>(&line).unwrap().point(), Some(point));
        }
    }
}
