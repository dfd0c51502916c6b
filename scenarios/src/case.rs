//! One call on one job, and the questions that can be asked of it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use collsim_models::{Bytes, Cluster, Diagnostic, Rate, Result, Time};
use collsim_sim::Operation;
use collsim_sim::comm::{CallSpec, Counts, Detail, Finished, Fold, Record, Sampling, WorldCall};
use collsim_sim::engine::{self, Options};
use collsim_sim::verify::{self, Verdict};

use crate::benchmark::{Method, NCCL_TESTS_CALLS, Timed, bus_factor, mean};
use crate::{Benchmark, Percentiles, Setup};

/// Limits of one simulation. Each of these takes about 6 GB.
pub(crate) const MAX_OPEN_MESSAGES: f64 = 4e7;
pub(crate) const MAX_STRANDS: f64 = 1e7;
/// And this an hour or more.
pub(crate) const MAX_SIMULATED_MESSAGES: f64 = 2e10;
const MAX_LISTED_MESSAGES: f64 = 2e7;

/// The calls of a larger job never repeat exactly, as their many flows fall in and out of step, but they
/// differ little: the second stands for the rest.
const LARGE_CALL_MESSAGES: u64 = 30_000;

/// What three sampled runs cost, in runs with the fewest steps.
const SAMPLED_RUNS: f64 = 5.0;

pub struct Case<'s> {
    pub setup: &'s Setup,
    pub cluster: Arc<Cluster>,
    /// As the user gave it, in the benchmark's meaning.
    pub size: Bytes,
    pub call: WorldCall,
}

/// How to simulate.
#[derive(Clone, Debug, Default)]
pub struct Effort {
    /// Simulate every event.
    pub exact: bool,
    /// A simulation may stop once it is sure to take longer than this.
    pub give_up_after: Option<Time>,
    /// Set it to end all simulations with an error.
    pub interrupt: Arc<AtomicBool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Shortcut {
    /// Long loops were sampled and extrapolated.
    SteadyState,
    /// Back-to-back calls were simulated only until they repeated.
    RepeatedCalls,
    /// Under heavy contention, rates were re-solved once for many nearly simultaneous changes.
    BatchedRates,
    /// Some ranks stood for all that mirror them.
    FoldedRanks,
    /// Some of NCCL's channels stood for all that use the same links.
    FoldedChannels,
}

/// The prediction for one case.
#[derive(Clone, Debug, PartialEq)]
pub struct Point {
    pub variant: String,
    pub machine: String,
    pub library: String,
    pub benchmark: Benchmark,
    pub operation: Operation,
    pub nodes: u32,
    pub ranks: u32,
    pub size: Bytes,
    /// The largest buffer of a rank, which bandwidths refer to.
    pub buffer: Bytes,
    /// `None` if the real call does not come to its end.
    pub time: Option<Time>,
    /// Whether the time is missing because it is above [`Effort::give_up_after`].
    pub gave_up: bool,
    /// If the case was repeated. All else is then that of the median repeat.
    pub percentiles: Option<Percentiles>,
    /// Those that the scenario sets, by their keys.
    pub machine_values: Vec<(String, String)>,
    pub record: Record,
    pub shortcuts: Vec<Shortcut>,
}

impl Point {
    /// The buffer over the time.
    pub fn algorithm_bandwidth(&self) -> Option<Rate> {
        self.time.filter(|&time| time > Time::ZERO).map(|time| self.buffer / time)
    }

    /// Comparable with a link's rate, whatever the collective and the number of ranks.
    pub fn bus_bandwidth(&self) -> Option<Rate> {
        Some(self.algorithm_bandwidth()? * bus_factor(self.operation.collective, self.ranks))
    }
}

impl Case<'_> {
    /// The call's messages, with its data checked.
    pub fn messages(&self) -> Result<Verdict> {
        self.within(self.load(true)?.messages, "messages to list", MAX_LISTED_MESSAGES)?;
        Ok(verify::trace(&*self.setup.library.open(&self.cluster)?, &self.call))
    }

    /// Refuses at once a simulation that could not finish.
    pub fn check_size(&self, effort: &Effort) -> Result<()> {
        let (load, calls) = (
            self.load(effort.exact || !self.cluster.steps_repeat())?,
            f64::from(self.call_counts(effort)[0]) * f64::from(self.repeats()?),
        );
        self.within(load.open_messages, "messages in flight", MAX_OPEN_MESSAGES)?;
        self.within(load.strands, "ranks and thread blocks at work", MAX_STRANDS)?;
        let sampled =
            if self.cluster.steps_repeat() { SAMPLED_RUNS * load.sampled_messages } else { f64::INFINITY };
        let with_shortcuts = load.messages.min(sampled);
        if effort.exact && with_shortcuts <= MAX_SIMULATED_MESSAGES {
            let fits = self.within(calls * load.messages, "messages to simulate", MAX_SIMULATED_MESSAGES);
            return fits.map_err(|error| error.help("leave out --exact"));
        }
        self.within(calls * with_shortcuts, "messages to simulate", MAX_SIMULATED_MESSAGES)
    }

    /// Zero for a job too small to matter.
    fn load(&self, every_message: bool) -> Result<engine::Load> {
        let (ranks, bytes) = (f64::from(self.cluster.ranks()), self.call.working_set().0 as f64);
        if ranks <= 2048.0 && (!every_message || ranks * bytes <= MAX_LISTED_MESSAGES) {
            return Ok(engine::Load::default());
        }
        Ok(engine::estimate(&*self.setup.library.open(&self.cluster)?, &self.call))
    }

    fn within(&self, amount: f64, of: &str, limit: f64) -> Result<()> {
        if amount <= limit {
            return Ok(());
        }
        let (operation, size, ranks) = (self.call.spec().operation, self.size, self.cluster.ranks());
        Err(Diagnostic::error(format!(
            "{operation} of {size} on {ranks} ranks has about {amount:.1e} {of}; the limit is {limit:.0e}"
        )))
    }

    pub(crate) fn method(&self, benchmark: Benchmark) -> Method {
        let (scenario, mpi) = (&self.setup.scenario, &self.cluster.machine().mpi);
        let overhead = match benchmark {
            _ if scenario.uses_nccl() => Time::ZERO,
            Benchmark::Completion => mpi.entry_time(self.cluster.placement().nodes()),
            _ => mpi.call_overhead,
        };
        Method { benchmark, earlier_calls: 0, overhead, skew: scenario.skew }
    }

    pub(crate) fn predict_once(&self, effort: &Effort, detail: Detail) -> Result<Point> {
        let (setup, machine) = (self.setup, self.cluster.machine());
        let mut method = self.method(setup.benchmark());
        let mut earlier: Option<Time> = None;
        let mut counts = self.call_counts(effort).iter().peekable();
        let (finished, sampled) = loop {
            method.earlier_calls = counts.next().map_or(0, |calls| calls - 1);
            let (finished, sampled) = self.simulate(method, effort, detail)?;
            if counts.peek().is_none() || !finished.record.completed {
                break (finished, sampled);
            }
            let (estimate, spread) =
                (method.time(&self.call, &finished), spread(&method.durations(&finished)));
            let agrees = earlier
                .replace(estimate)
                .is_some_and(|earlier| earlier.0.abs_diff(estimate.0) <= estimate.0 / 1000);
            let is_large = finished.record.messages > LARGE_CALL_MESSAGES;
            let is_rooted = self.call.spec().operation.collective.is_rooted();
            if spread < 1e-5 || ((agrees || is_large) && spread < 0.003) || (is_large && !is_rooted) {
                break (finished, sampled);
            }
        };
        let fewer_calls =
            method.benchmark == Benchmark::NcclTests && method.earlier_calls + 1 < NCCL_TESTS_CALLS;
        let shortcuts = [
            (sampled, Shortcut::SteadyState),
            (fewer_calls, Shortcut::RepeatedCalls),
            (finished.fold.symmetry.order > 1, Shortcut::FoldedRanks),
            (finished.fold.twins > 1, Shortcut::FoldedChannels),
            (finished.batched_rates, Shortcut::BatchedRates),
        ];
        let arguments = self.call.arguments(self.call.spec().root);
        Ok(Point {
            variant: setup.label(),
            machine: machine.name.clone(),
            library: setup.library.name(),
            benchmark: method.benchmark,
            operation: self.call.spec().operation,
            nodes: self.cluster.placement().nodes(),
            ranks: self.cluster.ranks(),
            size: self.size,
            buffer: Bytes(arguments.send.bytes().max(arguments.recv.bytes())),
            time: finished.record.completed.then(|| method.time(&self.call, &finished)),
            gave_up: finished.gave_up,
            percentiles: None,
            machine_values: setup.scenario.set.clone(),
            record: finished.record,
            shortcuts: shortcuts
                .into_iter()
                .filter_map(|(used, shortcut)| used.then_some(shortcut))
                .collect(),
        })
    }

    /// How many calls to make back to back, in the order to try.
    fn call_counts(&self, effort: &Effort) -> &'static [u32] {
        match self.setup.benchmark() {
            Benchmark::NcclTests if effort.exact || !self.cluster.calls_repeat() => &[NCCL_TESTS_CALLS],
            // Some ranks can run many calls ahead before anything holds them back.
            Benchmark::NcclTests if self.call.spec().operation.collective.is_rooted() => {
                &[2, NCCL_TESTS_CALLS]
            }
            Benchmark::NcclTests => &[2, 4, NCCL_TESTS_CALLS],
            _ => &[1],
        }
    }

    pub(crate) fn options(&self, effort: &Effort, detail: Detail, sampling: Sampling) -> Options {
        let (seed, interrupt) = (self.cluster.seed(), effort.interrupt.clone());
        Options { detail, seed, sampling, batches_rates: !effort.exact, interrupt, ..Options::default() }
    }

    /// Also returns whether loops were sampled.
    pub(crate) fn simulate(
        &self,
        method: Method,
        effort: &Effort,
        detail: Detail,
    ) -> Result<(Finished, bool)> {
        let deadline = effort.give_up_after.map_or(Time::NEVER, |time| method.last_end_for(&self.call, time));
        let run = |fold: Fold, sampling: Sampling| {
            // A library remembers earlier calls, so each run opens it afresh.
            let library = self.setup.library.open(&self.cluster)?;
            let options = Options { fold, deadline, ..self.options(effort, detail, sampling) };
            engine::simulate(
                &self.cluster,
                &Timed { library: &*library, cluster: &self.cluster, call: &self.call, method },
                options,
            )
        };
        if effort.exact || !self.cluster.steps_repeat() {
            return Ok((run(Fold::default(), Sampling::none())?, false));
        }
        let folded = |fold| engine::skip_steady_state(&self.cluster, |sampling| run(fold, sampling));
        // A sample of the ranks cannot vouch for counts that differ from rank to rank, nor for what each decides.
        // But for a large call, that risk is better than the wait.
        let CallSpec { counts, root, .. } = self.call.spec();
        if matches!(counts, Counts::Uniform(_))
            && (detail == Detail::Summary || (detail == Detail::Decisions && self.is_traced_in_part()?))
        {
            let (library, method) =
                (self.setup.library.open(&self.cluster)?, Method { earlier_calls: 0, ..method });
            let one_call = Timed { library: &*library, cluster: &self.cluster, call: &self.call, method };
            if let Some(outcome) =
                engine::folds(&self.cluster, &one_call, *root).find_map(|fold| folded(fold).ok())
            {
                return Ok(outcome);
            }
        }
        folded(Fold::default())
    }
}

/// How much longer than the mean the slowest rank took. If all took equally long, further calls repeat
/// this one.
fn spread(durations: &[Time]) -> f64 {
    let (mean, slowest) = (mean(durations), durations.iter().copied().max().unwrap_or_default());
    (slowest - mean).0 as f64 / mean.0.max(1) as f64
}
