//! Searches for the rules and parameters that make a library fastest on a machine.
//!
//! A [`spaces::Space`] says what a library lets one choose, and the [`bench`] times a choice. For each job,
//! [`explore`] finds the best recipes of single calls, and [`adopt`] fits them into rules that the calls
//! share, judged by the [`ledger`]. [`extend`] carries them further,
//! [`guard`] looks for other calls that get slower, and [`mend`] helps them.
//! [`parameters`]
//! come last, and stay only if the guards pass again.

mod adopt;
mod bench;
mod config;
mod explore;
mod extend;
mod guard;
mod jobs;
mod ledger;
mod measured;
mod mend;
mod mix;
mod outcome;
mod parameters;
mod ratio;
mod search;
mod spaces;
mod work;
mod workload_mix;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use collsim_models::{Bytes, Diagnostic, Result};
use collsim_sim::Operation;
use collsim_sim::libraries;
use collsim_sim::rules::has_errors;

pub use mix::load as load_mix;
pub use outcome::{Gain, Outcome, mean_speed_up};

use self::bench::Bench;
use self::jobs::{Jobs, Role, Spread};
use self::mix::Calls;
use self::search::Search;
use self::spaces::{Destination, Space};
use crate::calibration::trust;
use crate::fields::List;
use crate::journal::{Journal, digest};
use crate::measurements::Series;
use crate::wording::counted;
use crate::{Effort, Scenario, Setup, Shard};

const DEFAULT_SIZES: &str = "8:1G";
const MAX_SIZE: Bytes = Bytes(64 << 30);
const MAX_JOBS: usize = 64;
const MAX_RANKS: u32 = 1 << 16;
const MARGIN: f64 = 0.05;
/// Congestion control is not modelled, and has turned a predicted gain of 5% into a loss of 10%.
const MARGIN_OVER_TCP: f64 = 0.1;

#[derive(Clone, Debug)]
pub struct Options {
    /// Allows algorithms that reorder an operation's operands.
    pub commutative_only: bool,
    /// Allows rules that are right only if every rank passes a gather's or scatter's send count, even where MPI
    /// ignores it.
    pub full_counts: bool,
    /// The least gain for which the starting configuration is changed: 0.05 for 5%. By default it goes by
    /// how far the model can be trusted on the machine.
    pub margin: Option<f64>,
    /// Tries every value of every knob on every call.
    pub thorough: bool,
    /// The most messages of one simulation, once its loops are shortened.
    pub work_limit: u64,
    /// Numbers of ranks on a node with which no call may get slower. They replace the sample of fuller nodes.
    pub other_ppn: Vec<u32>,
    /// Lets the rules slow any job but the tuned ones.
    pub these_jobs_only: bool,
    pub mix: Option<PathBuf>,
    /// Of a workload, the communicator to tune.
    pub communicator: Option<String>,
    /// Benchmark logs.
    pub measured: Vec<PathBuf>,
    pub shard: Option<Shard>,
}

/// A search with its input read and checked.
pub struct Tuner {
    options: Options,
    /// The starting configuration, whose scenario has only the job and the call.
    start: Setup,
    space: Box<dyn Space>,
    jobs: Jobs,
    operations: Vec<Operation>,
    sizes: Vec<u64>,
    mix: Vec<Calls>,
    measured: Vec<Series>,
    pub inputs: Vec<PathBuf>,
    pub diagnostics: Vec<Diagnostic>,
}

fn refuse_unsupported(scenario: &Scenario) -> Result<()> {
    let is_uneven =
        scenario.rank_nodes.is_some() || scenario.ppn.as_ref().is_some_and(|List(ppn)| ppn.len() > 1);
    let refusals = [
        (
            scenario.machine.is_none(),
            "tuning needs a machine",
            "give --machine; `collsim machine list` shows the presets",
        ),
        (
            is_uneven,
            "tuning needs the same number of ranks on every node",
            "give --nodes and one --ppn; --guard-ppn checks others",
        ),
        (scenario.counts.is_some(), "rules are tuned over sizes, not counts", "give --sizes"),
        (scenario.root.is_some_and(|root| root != 0), "a rule cannot tell roots apart", "leave out --root"),
        (
            scenario.non_commutative == Some(true),
            "a rule cannot tell operations apart",
            "leave out --non-commutative; the rules are right for those too",
        ),
        (!scenario.info.is_empty(), "no file can hold an info key", "leave out --info"),
        (
            scenario.nodes.as_ref().is_some_and(|List(nodes)| nodes.len() > MAX_JOBS),
            "there are more than the limit of 64 node counts",
            "those in between get rules too",
        ),
    ];
    let refusal = refusals.into_iter().find(|(applies, ..)| *applies);
    refusal.map_or(Ok(()), |(_, message, help)| Err(Diagnostic::error(message).help(help)))
}

/// The sizes asked for, and the doublings between them.
fn sizes(scenario: &Scenario) -> Result<Vec<u64>> {
    let asked = scenario.sizes.clone().map_or_else(|| DEFAULT_SIZES.parse(), Ok)?.sizes();
    let mut sizes: BTreeSet<u64> = asked.iter().map(|size| size.0).collect();
    let (least, largest) = (*sizes.first().unwrap_or(&0), *sizes.last().unwrap_or(&0));
    if largest > MAX_SIZE.0 {
        return Err(Diagnostic::error(format!(
            "{} is beyond the limit of {MAX_SIZE} for tuning",
            Bytes(largest)
        )));
    }
    let cells: BTreeSet<_> = sizes.iter().map(|size| size.checked_ilog2()).collect();
    let doublings = (3..u64::BITS).filter(|&power| !cells.contains(&Some(power))).map(|power| 1 << power);
    sizes.extend(doublings.filter(|size| (least..largest).contains(size)));
    Ok(sizes.into_iter().collect())
}

impl Tuner {
    pub fn new(mut scenario: Scenario, mut options: Options) -> Result<Tuner> {
        refuse_unsupported(&scenario)?;
        let workload = workload_mix::take(&mut scenario, options.communicator.as_deref())?;
        let names_ppn = !options.other_ppn.is_empty() || !workload.calls.is_empty();
        options.other_ppn.extend(workload.other_ppn);
        let given = Setup::new(scenario.clone())?;
        if has_errors(&given.diagnostics) {
            let first = given.diagnostics.iter().max_by_key(|found| found.severity).cloned();
            return Err(first
                .expect("there is an error")
                .help("mend the starting configuration; `collsim rules check` lists its faults"));
        }
        let (space, notes) = spaces::of(&given, &options)?;
        let machine = given.machine.clone().expect("a scenario without a machine is refused");
        let asked = scenario.clusters(Some(&machine))?;
        if let Some(job) = asked.iter().find(|job| !(2..=MAX_RANKS).contains(&job.ranks())) {
            return Err(Diagnostic::error(format!(
                "jobs of 2 to {MAX_RANKS} ranks can be tuned, and this one has {}",
                job.ranks()
            )));
        }
        let (spread, unguarded) = match names_ppn {
            _ if options.these_jobs_only || !space.spreads() => (Spread::None, None),
            true => (Spread::EmptierNodes, None),
            false => Spread::usual(&machine),
        };
        let jobs = Jobs::new(&scenario, &machine, &options.other_ppn, spread)?;

        let mut diagnostics = [given.diagnostics.clone(), notes, workload.notes].concat();
        diagnostics.extend(unguarded);
        let (steerable, library) = (space.operations(), given.library.name());
        let mut mix = options.mix.as_deref().map(mix::load).transpose()?.unwrap_or_default();
        mix.extend(workload.calls);
        let mut wanted: BTreeSet<Operation> = mix.iter().map(|calls| calls.operation).collect();
        wanted.extend(scenario.collective.iter().flat_map(|List(named)| named));
        for operation in wanted.iter().filter(|operation| !steerable.contains(operation)) {
            diagnostics.push(Diagnostic::warning(format!("{library} has no choice to tune for {operation}")));
        }
        let mut operations = steerable;
        operations.retain(|operation| wanted.is_empty() || wanted.contains(operation));
        if operations.is_empty() {
            let names: Vec<_> = space.operations().iter().map(Operation::to_string).collect();
            return Err(Diagnostic::error(format!("{library} has no choice to tune for these collectives"))
                .help(format!("choose from {}", names.join(", "))));
        }
        mix.retain(|calls| operations.contains(&calls.operation));

        let mut inputs = given.inputs();
        inputs.extend(options.mix.iter().chain(&options.measured).cloned());
        let logs = measured::read(&options.measured, &scenario)?;
        diagnostics.extend(logs.diagnostics);
        let plain = Scenario {
            mca: Vec::new(),
            mca_files: Vec::new(),
            env: Vec::new(),
            env_files: Vec::new(),
            han_rules: None,
            tuned_rules: None,
            ml_config: None,
            source: None,
            ppn: Some(List(vec![jobs.all[0].ppn])),
            nodes: Some(List(
                jobs.all.iter().filter(|job| job.role == Role::Tuned).map(|job| job.nodes).collect(),
            )),
            ..scenario.clone()
        };
        let library = libraries::load(&library, &space.settings(&jobs.blank))?.library;
        let start = Setup { scenario: plain, machine: Some(machine), library, diagnostics: Vec::new() };
        let calls = Scenario {
            collective: Some(List(operations.clone())),
            sizes: Some("8".parse()?),
            ..start.scenario.clone()
        };
        diagnostics.extend(trust(&Setup { scenario: calls, ..given }.cases()?));
        Ok(Tuner {
            sizes: sizes(&scenario)?,
            options,
            start,
            space,
            jobs,
            operations,
            mix,
            measured: logs.series,
            inputs,
            diagnostics,
        })
    }

    fn title(&self) -> String {
        let tuned: Vec<_> = self.jobs.all.iter().filter(|job| job.role == Role::Tuned).collect();
        let nodes: Vec<_> = tuned.iter().map(|job| job.nodes.to_string()).collect();
        let (library, machine) = (self.start.library.name(), &tuned[0].cluster.machine().name);
        let noun = if nodes == ["1"] { "node" } else { "nodes" };
        format!("{library} on {machine}: {} {noun} of {}", nodes.join(", "), counted(tuned[0].ppn, "rank"))
    }

    /// Of all that the times depend on, but for the calls and the rules.
    fn context(&self, effort: &Effort) -> u64 {
        let calls = Scenario {
            nodes: None,
            sizes: None,
            collective: None,
            machine: None,
            ..self.start.scenario.clone()
        };
        let (machine, seat) = (&self.start.machine, self.jobs.all[0].cluster.seat(0));
        let values = self.space.settings(&self.jobs.blank);
        digest((
            env!("CARGO_PKG_VERSION"),
            (effort.exact, self.options.thorough, self.options.work_limit),
            format!("{calls:?} {machine:?} {seat:?} {values:?}"),
        ))
    }

    /// Searches, and hands each file to `write`, which must put it into `folder`. A shard only adds to the
    /// journal there, and has no outcome. `progress` is called after each simulation.
    pub fn run(
        &self,
        folder: &Path,
        write: &dyn Fn(&str, &str) -> Result<()>,
        effort: &Effort,
        progress: &(dyn Fn() + Sync),
    ) -> Result<Option<Outcome>> {
        let Options { shard, thorough, margin, work_limit, commutative_only, full_counts, .. } = self.options;
        let folder = &std::path::absolute(folder)
            .map_err(|cause| Diagnostic::error(cause.to_string()).in_file(folder))?;
        if let Some(input) = self.inputs.iter().find(|input| spaces::would_replace(folder, input)) {
            return Err(Diagnostic::error("this is an input, which is never overwritten")
                .in_file(input)
                .help("choose another --out"));
        }
        let mut bench = Bench {
            space: &*self.space,
            jobs: &self.jobs.all,
            start: &self.start,
            blank: &self.jobs.blank,
            thorough,
            effort,
            journal: Journal::open(folder, "times", shard)?,
            context: self.context(effort),
            work_limit,
            measured: Default::default(),
            progress,
        };
        let (times, mut warnings) = bench.match_up(&self.measured)?;
        bench.measured = times;
        let operations =
            &shard.map_or_else(|| self.operations.clone(), |shard| shard.share(self.operations.clone()));
        let (sizes, mix, unguarded) = (&self.sizes, &self.mix, self.jobs.unguarded);
        let search = Search { bench: &bench, operations, sizes, mix, unguarded };
        let is_congested = self.jobs.all[0].cluster.machine().mpi.queues_replies();
        let margin = margin.unwrap_or(if is_congested { MARGIN_OVER_TCP } else { MARGIN });
        let (ledger, notes) = search.run(1.0 + margin)?;
        warnings.extend(notes);
        if shard.is_some() {
            return Ok(None);
        }

        let title = self.title();
        let cautions = [
            (commutative_only, "only for applications whose operations are all commutative"),
            (full_counts, "only for applications that pass true send counts, also where MPI ignores them"),
            (self.options.these_jobs_only, "only for these jobs; others may get slower"),
        ];
        let mut caution = String::new();
        for (_, text) in cautions.into_iter().filter(|(applies, _)| *applies) {
            caution += &format!("\nUse this {text}.");
            warnings.push(Diagnostic::warning(format!("the files are {text}")));
        }
        let heading = format!(
            "{title}\nWritten by collsim {} from simulated times.{caution}",
            env!("CARGO_PKG_VERSION")
        );
        let purpose = |key, bytes| ledger.purpose(key, bytes);
        let files =
            self.space.files(&ledger.config, &Destination { folder, title: &heading, purpose: &purpose })?;
        files.iter().try_for_each(|(name, text)| write(name, text))?;
        let (gains, maps) = search.read_back(folder, &ledger.config)?;
        let skipped = gains.iter().filter(|gain| gain.is_skipped).count();
        warnings.extend((skipped > 0).then(|| {
            Diagnostic::warning(format!(
                "{skipped} of {} calls are left as they were, as simulating them takes over {} messages",
                gains.len(),
                bench.work_limit
            ))
            .help("raise --work-limit")
        }));
        let guarded: BTreeSet<u32> = self
            .jobs
            .all
            .iter()
            .filter(|job| (job.role, job.ppn) == (Role::Guard, self.jobs.all[0].ppn))
            .map(|job| job.nodes)
            .collect();
        let files = files.into_iter().map(|(name, _)| name).collect();
        Ok(Some(Outcome {
            title,
            folder: folder.clone(),
            files,
            gains,
            maps,
            guarded_nodes: guarded.into_iter().collect(),
            warnings,
        }))
    }
}
