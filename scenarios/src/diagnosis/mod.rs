//! Why a call takes as long as it does: its critical path, its busiest links and the hardware's limit.

mod bound;
mod links;

pub use bound::Bound;
use collsim_models::{Rank, Result, Time};
use collsim_sim::comm::{Detail, Finished, Fold, Loop, Sampling};
use collsim_sim::engine::trace::{self, Cause, Level, Scope, Trace};
use collsim_sim::engine::{self, Options};
pub use links::LinkUse;
use rayon::prelude::*;
use strum::VariantArray;

use crate::{Benchmark, Case, Effort, Point};

/// A call with more messages is traced in part. A million take about 300 MB.
const FEW_MESSAGES: f64 = 5e5;
/// The most that one trace may hold, without and with `exact`.
const MAX_MESSAGES: [f64; 2] = [3e6, 1e7];
const STEPS_PER_MESSAGE: f64 = 8.0;

/// One call that all ranks enter together, whatever the benchmark; with repeats, that of the median.
pub struct Diagnosis {
    /// Until the last rank ends.
    pub time: Time,
    /// The parts of the critical path that are not zero, by level and cause. They add up to `time`.
    pub shares: Vec<(Level, Cause, Time)>,
    /// The rank that most of the path runs on or leaves from, and that share of it. Among like
    /// ranks that is chance, so there is none.
    pub busiest_rank: Option<(Rank, f64)>,
    /// Busiest first.
    pub links: Vec<LinkUse>,
    pub bound: Option<Bound>,
    pub coverage: Coverage,
}

/// What was left out to keep the trace within its limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    /// Some ranks and thread blocks stood for all that mirror them, which changes no figure.
    pub folded: bool,
    /// Long loops ran with fewer steps, and what those added was scaled up.
    pub shortened_loops: bool,
    /// Only the rank that ends last was followed. What others did before they sent to it is its waiting.
    pub only_rank: Option<Rank>,
}

/// The diagnosis of each case, from its point, on the current thread pool.
pub fn diagnose(
    cases: &[Case],
    points: &[Point],
    effort: &Effort,
    progress: impl Fn() + Sync,
) -> Result<Vec<Option<Diagnosis>>> {
    let one = |(case, point): (&Case, &Point)| {
        let found = case.diagnose(point, effort);
        progress();
        Ok(found?.map(|(diagnosis, _)| diagnosis))
    };
    let all: Vec<_> = cases.par_iter().zip(points).map(one).collect();
    all.into_iter().collect()
}

impl Case<'_> {
    /// `point` is this case's prediction. `None` if the call does not come to its end.
    pub fn diagnose(&self, point: &Point, effort: &Effort) -> Result<Option<(Diagnosis, Trace)>> {
        match point.percentiles {
            _ if point.time.is_none() => Ok(None),
            Some(percentiles) => self.with_seed(percentiles.median_seed)?.diagnose_once(effort).map(Some),
            None => self.diagnose_once(effort).map(Some),
        }
    }

    fn estimate(&self) -> Result<engine::Load> {
        Ok(engine::estimate(&*self.setup.library.open(&self.cluster)?, &self.call))
    }

    pub(crate) fn is_traced_in_part(&self) -> Result<bool> {
        Ok(self.estimate()?.messages > FEW_MESSAGES)
    }

    fn diagnose_once(&self, effort: &Effort) -> Result<(Diagnosis, Trace)> {
        if !self.is_traced_in_part()? {
            let trace = self.trace(effort, Fold::default(), Sampling::none(), None)?;
            if !trace.steps.is_empty() || trace.finished.record.messages == 0 {
                let diagnosis =
                    self.summarise(trace.finished.last_end(), &[(&trace, 1.0)], Coverage::default())?;
                return Ok((diagnosis, trace));
            }
        }
        let whole = self.simulate(self.method(Benchmark::Completion), effort, Detail::Summary, None)?.0;
        // A fold that held for a sample of the steps can still fail on others.
        self.diagnose_in_part(effort, &whole, whole.fold).or_else(|error| {
            match whole.fold == Fold::default() {
                true => Err(error),
                false => self.diagnose_in_part(effort, &whole, Fold::default()),
            }
        })
    }

    /// Leaves out as little as it can: mirrored ranks, then the steps of long loops, then all ranks but one.
    fn diagnose_in_part(&self, effort: &Effort, whole: &Finished, fold: Fold) -> Result<(Diagnosis, Trace)> {
        let (load, copies) = (self.estimate()?, f64::from(fold.copies()));
        let shortens =
            !effort.exact && load.sampled_messages < load.messages && load.messages > FEW_MESSAGES * copies;
        let (shortest, traced) = match shortens {
            true => (engine::SHORTEST_LOOP, load.messages.min(2.0 * load.sampled_messages) / copies),
            false => (u64::MAX, load.messages / copies),
        };
        let fewest = |rank| self.trace(effort, fold, Sampling::least(shortest), rank);
        let mut only_rank = (traced > MAX_MESSAGES[usize::from(effort.exact)]).then(|| whole.last_rank());
        let mut least = fewest(only_rank)?;
        if least.steps.is_empty() && only_rank.is_none() {
            only_rank = Some(whole.last_rank());
            least = fewest(only_rank)?;
        }
        let (time, shortened_loops) = (whole.last_end(), !least.finished.loops.is_empty());
        let coverage = Coverage { folded: fold != Fold::default(), shortened_loops, only_rank };
        if !shortened_loops {
            return Ok((self.summarise(time, &[(&least, 1.0)], coverage)?, least));
        }
        let [few, all] = [&least.finished, whole].map(|run| run.record.messages as f64);
        let share = ((FEW_MESSAGES * copies).max(2.0 * few) - few) / (all - few).max(1.0);
        let more = self.trace(effort, fold, lengthened(&least.finished.loops, share.min(1.0)), only_rank)?;
        // Each figure is taken to grow in step with the messages, as it does in a steady state.
        let many = more.finished.record.messages as f64;
        let reach = if many > few { (all - few) / (many - few) } else { 1.0 };
        Ok((self.summarise(time, &[(&least, 1.0 - reach), (&more, reach)], coverage)?, more))
    }

    fn trace(&self, effort: &Effort, fold: Fold, sampling: Sampling, rank: Option<Rank>) -> Result<Trace> {
        let (library, method) = (self.setup.library.open(&self.cluster)?, self.method(Benchmark::Completion));
        let program = self.timed(&*library, method);
        let options = Options { fold, ..self.options(effort, Detail::Summary, sampling) };
        let most_steps = (STEPS_PER_MESSAGE * MAX_MESSAGES[usize::from(effort.exact)]) as usize;
        trace::trace(&self.cluster, &program, options, Scope { rank, most_steps }, method.overhead)
    }

    /// From a weighted sum of traces.
    fn summarise(&self, time: Time, traces: &[(&Trace, f64)], coverage: Coverage) -> Result<Diagnosis> {
        let segments = || {
            let all = traces
                .iter()
                .flat_map(|(trace, weight)| trace.critical_path.iter().map(move |segment| (segment, weight)));
            all.map(|(segment, weight)| (segment, (segment.end - segment.start).0 as f64 * weight))
        };
        let mut sums = [[0.0; Cause::VARIANTS.len()]; Level::VARIANTS.len()];
        segments()
            .for_each(|(segment, length)| sums[segment.level as usize][segment.cause as usize] += length);
        let total: f64 = sums.as_flattened().iter().map(|sum| sum.max(0.0)).sum();
        let cells = Level::VARIANTS
            .iter()
            .flat_map(|&level| Cause::VARIANTS.iter().map(move |&cause| (level, cause)));
        let share = |(level, cause): (Level, Cause)| {
            (level, cause, Time::from_ps(sums[level as usize][cause as usize] / total * time.0 as f64))
        };
        Ok(Diagnosis {
            time,
            shares: cells.map(share).filter(|&(.., time)| time > Time::ZERO).collect(),
            busiest_rank: busiest_rank(traces[traces.len() - 1].0)
                .filter(|_| coverage.only_rank.is_none() && !self.cluster.is_uniform()),
            links: links::busiest(self, traces, time)?,
            bound: bound::of(self)?,
            coverage,
        })
    }
}

fn busiest_rank(trace: &Trace) -> Option<(Rank, f64)> {
    let mut times = std::collections::BTreeMap::<Rank, Time>::new();
    trace
        .critical_path
        .iter()
        .for_each(|segment| *times.entry(segment.rank).or_default() += segment.end - segment.start);
    let (rank, time) = times.into_iter().rev().max_by_key(|&(_, time)| time)?;
    Some((rank, time.0 as f64 / trace.finished.last_end().0 as f64))
}

/// Every loop with a share of the steps beyond its fewest.
fn lengthened(loops: &[Loop], share: f64) -> Sampling {
    let kept = |&Loop { length, .. }: &Loop| {
        let fewest = Sampling::fewest(length);
        (length, fewest + 2 * (share * (length - fewest) as f64 / 2.0).ceil() as u64)
    };
    Sampling { shortest: engine::SHORTEST_LOOP, kept: loops.iter().map(kept).collect() }
}
