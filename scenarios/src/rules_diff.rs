//! What a configuration decides over sizes and job shapes, and where two decide differently.
//!
//! Decisions come from the library model itself, so defaults, fallbacks and nested calls all count. Sizes
//! are probed at each doubling and at every threshold of the rule files, and edges are found by bisection.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use collsim_models::diagnostic::read_bytes;
use collsim_models::{Bytes, Cluster, Diagnostic, Result, Time};
use collsim_sim::comm::{CallSpec, Collectives, Counts, Detail};
use collsim_sim::rules::han::HanRules;
use collsim_sim::rules::ml::MlConfig;
use collsim_sim::rules::nccl::tuner;
use collsim_sim::rules::tuned::TunedRules;
use collsim_sim::rules::{Kind, Reading, Release, Span};
use collsim_sim::{Collective, Operation, engine};
use rayon::prelude::*;

use crate::fields::List;
use crate::{Case, Effort, Scenario, Setup, Sweep};

/// A file's thresholds add job shapes only up to this many ranks, and only so many of them.
const MAX_DEFAULT_RANKS: u64 = 4096;
const MAX_DEFAULT_SHAPES: usize = 24;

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

/// Where the rule files of some configurations may change their minds.
#[derive(Default)]
struct Thresholds {
    collectives: BTreeSet<Collective>,
    ranks: BTreeSet<u64>,
    bytes: BTreeSet<u64>,
}

/// The rules of a file as the library reads them and as they were meant.
fn readings<T>(
    path: Option<&Path>,
    release: Release,
    read: fn(&[u8], Release) -> Reading<T>,
) -> impl Iterator<Item = T> {
    path.map(|path| Reading::of_file(path, release, read))
        .into_iter()
        .flat_map(|reading| [reading.rules, reading.meant])
        .flatten()
}

impl Thresholds {
    fn add(&mut self, scenario: &Scenario) {
        let edges = |span: Span| [span.min, span.max.saturating_add(1)];
        if scenario.uses_nccl() {
            use Collective::*;
            self.collectives.extend([Allgather, Allreduce, Bcast, Reduce, ReduceScatter]);
            let files = scenario.env.iter().filter(|(name, _)| name == tuner::FILE_VARIABLE);
            let files = files.filter_map(|(_, path)| tuner::read(&read_bytes(path.as_ref()).ok()?).rules);
            for rule in files.flat_map(|rules| rules.0) {
                self.ranks.extend(u64::try_from(rule.conditions[1]));
                self.bytes.extend(edges(rule.bytes));
            }
        }
        let Some(release) = release_of(scenario) else { return };
        for rules in
            readings(scenario.han_rules.as_deref(), release, HanRules::read).flat_map(|file| file.collectives)
        {
            self.collectives.extend(rules.id.collective());
            for block in rules.levels.iter().flat_map(|level| &level.blocks) {
                self.ranks.insert(block.min_ranks);
                self.bytes.extend(block.rules.iter().map(|rule| rule.min_bytes));
            }
        }
        for rules in readings(scenario.tuned_rules.as_deref(), release, TunedRules::read)
            .flat_map(|file| file.collectives)
        {
            self.collectives.extend(rules.id.collective());
            for block in &rules.blocks {
                self.ranks.extend(edges(block.ranks));
                self.bytes.extend(block.rules.iter().flat_map(|rule| edges(rule.bytes)));
            }
        }
        let sections =
            readings(scenario.ml_config.as_deref(), release, MlConfig::read).flat_map(|file| file.sections);
        self.collectives.extend(sections.map(|section| section.operation.collective));
    }

    /// Fills in the collectives, sizes and job shapes that the user left open.
    fn complete(&self, mut scenario: Scenario, has_levels: bool) -> Result<Scenario> {
        use Collective::*;
        let usual = [Allgather, Allreduce, Alltoall, Barrier, Bcast, Gather, Reduce, Scatter];
        let collectives = if self.collectives.is_empty() { usual.into() } else { self.collectives.clone() };
        scenario.collective.get_or_insert(List(collectives.into_iter().map(Operation::from).collect()));

        let machine = scenario.load_machine()?;
        let largest =
            self.bytes.range(..=1 << 30).next_back().map_or(0, |bytes| 2 * bytes.next_power_of_two());
        scenario.sizes.get_or_insert(format!("1:{}", largest.max(64 << 20)).parse()?);
        if scenario.rank_nodes.is_some() {
            return Ok(scenario);
        }
        let default_ppn = machine
            .as_ref()
            .map_or(if has_levels { 4 } else { 1 }, |machine| machine.default_ranks_per_node());
        if let [ppn] = scenario.ppn.get_or_insert(List(vec![default_ppn])).0[..] {
            let ppn = u64::from(ppn.max(1));
            // Costs are simulated, so with a machine there are fewer shapes.
            let usual: &[u64] = if machine.is_some() { &[2, 8] } else { &[2, 4, 8, 16, 32, 64, 128, 256] };
            // A threshold may count all ranks, or the nodes of an inter-node communicator.
            let at_thresholds = self.ranks.iter().flat_map(|&ranks| [ranks.div_ceil(ppn), ranks]);
            let mut nodes = BTreeSet::from_iter(usual.iter().copied());
            let fitting = at_thresholds.filter(|&nodes| (2..=MAX_DEFAULT_RANKS / ppn).contains(&nodes));
            let most_nodes = machine.and_then(|machine| machine.nodes).map_or(u64::MAX, u64::from);
            nodes.extend(fitting.take(MAX_DEFAULT_SHAPES));
            nodes.retain(|&nodes| nodes <= most_nodes);
            nodes.extend(nodes.is_empty().then_some(1));
            scenario.nodes.get_or_insert(List(nodes.into_iter().map(|nodes| nodes as u32).collect()));
        }
        Ok(scenario)
    }
}

/// One or two configurations on the same calls and jobs.
pub struct Survey {
    pub sweep: Sweep,
    thresholds: Thresholds,
}

/// One collective on one job.
struct Line {
    cluster: Arc<Cluster>,
    spec: CallSpec,
    /// Sizes to look at, ascending and in elements.
    probes: Vec<u64>,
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
        let listed =
            |List(numbers): &List<u32>| numbers.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        let sizes = sizes.iter().flat_map(List::sizes);
        let (first, last) = (sizes.clone().min().unwrap_or_default(), sizes.max().unwrap_or_default());
        let jobs = nodes
            .iter()
            .zip(ppn)
            .map(|(nodes, ppn)| format!(" with --nodes {} --ppn {}", listed(nodes), listed(ppn)));
        let labels: Vec<_> = self.sweep.setups.iter().map(label).collect();
        format!("{}, from {first} to {last}{}", labels.join(" against "), jobs.collect::<String>())
    }

    fn lines(&self) -> Result<Vec<Line>> {
        let cases = self.sweep.setups[0].cases()?;
        let same_line = |a: &Case, b: &Case| {
            Arc::ptr_eq(&a.cluster, &b.cluster) && a.call.spec().operation == b.call.spec().operation
        };
        let line = |cases: &[Case]| {
            let (cluster, spec) = (cases[0].cluster.clone(), cases[cases.len() - 1].call.spec().clone());
            let element = u64::from(spec.element);
            let mut probes = BTreeSet::from_iter(cases.iter().map(|case| case.size.0.div_ceil(element)));
            let range = probes.first().copied().unwrap_or(0)..=probes.last().copied().unwrap_or(0);
            // A rule compares one block, or those of a node, of all nodes or of all ranks.
            let placement = cluster.placement();
            let blocks = [1, placement.most_ranks_per_node(), placement.nodes(), placement.ranks()];
            let blocks = &blocks[..if spec.operation.collective.is_blockwise() { blocks.len() } else { 1 }];
            let at_thresholds = blocks.iter().flat_map(|&blocks| {
                self.thresholds.bytes.iter().map(move |bytes| bytes.div_ceil(element * u64::from(blocks)))
            });
            probes.extend(at_thresholds.filter(|count| range.contains(count)));
            Line { cluster, spec, probes: probes.into_iter().collect() }
        };
        Ok(cases.chunk_by(same_line).map(line).collect())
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

impl Line {
    fn row<T>(&self, runs: Vec<Run<T>>) -> Row<T> {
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
    fn decide(&self, setup: &Setup, library: &dyn Collectives, size: Bytes) -> Result<(String, u64)> {
        let (mut record, digest) = engine::preview(library, &self.case(setup, size)?.call);
        // A pipeline's short last segment may get an algorithm of its own, which is no change of mind.
        let mut steps = BTreeSet::new();
        record.decisions.retain(|decision| steps.insert((decision.choice.level, decision.choice.operation)));
        let hazards =
            record.hazards.iter().map(|hazard| format!(" [{}]", hazard.kind.to_string().to_lowercase()));
        Ok((record.algorithm() + &hazards.collect::<String>(), digest))
    }

    /// Cuts the sizes where `value` changes. Between two probes that agree, it is taken not to.
    fn runs<T: PartialEq>(&self, value: impl Fn(Bytes) -> Result<T>) -> Result<Vec<Run<T>>> {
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
    fn costs(&self, sides: [&Setup; 2], [first, last]: [Bytes; 2], effort: &Effort) -> Result<Vec<Cost>> {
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
