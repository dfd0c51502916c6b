//! Why a call takes as long as it does: its critical path, its busiest links and the hardware's limit.

mod bound;
mod links;

pub use bound::Bound;
use collsim_models::{Rank, Result, Time};
use collsim_sim::comm::{Detail, Finished, Loop, Sampling};
use collsim_sim::engine;
use collsim_sim::engine::trace::{self, Cause, Level, Scope, Trace};
pub use links::LinkUse;
use rayon::prelude::*;
use strum::VariantArray;

use crate::benchmark::{Method, Timed};
use crate::{Benchmark, Case, Effort, Point};

/// Messages that one trace may hold, without and with `exact`. A million take about 300 MB.
const TRACED_MESSAGES: [u64; 2] = [500_000, 10_000_000];
const STEPS_PER_MESSAGE: u64 = 16;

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

    fn diagnose_once(&self, effort: &Effort) -> Result<(Diagnosis, Trace)> {
        let (method, limit) =
            (self.method(Benchmark::Completion), TRACED_MESSAGES[usize::from(effort.exact)]);
        let run = |sampling, rank| {
            self.trace(
                method,
                effort,
                sampling,
                Scope { rank, most_steps: (STEPS_PER_MESSAGE * limit) as usize },
            )
        };
        if engine::estimate(&*self.setup.library.open(&self.cluster)?, &self.call).messages <= limit as f64 {
            let trace = run(Sampling::none(), None)?;
            if !trace.steps.is_empty() || trace.finished.record.messages == 0 {
                return Ok((
                    self.summarise(trace.finished.last_end(), &[(&trace, 1.0)], Coverage::default())?,
                    trace,
                ));
            }
        }
        let whole = self.simulate(method, effort, Detail::Summary)?.0;
        let (time, last_rank) = (whole.last_end(), Some(whole.last_rank()));
        let shortest = if effort.exact { u64::MAX } else { engine::SHORTEST_LOOP };
        let fewest = || Sampling { shortest, ..Sampling::none() };
        let sampled_messages =
            engine::estimate(&*self.setup.library.open(&self.cluster)?, &self.call).sampled_messages;
        let mut only_rank = last_rank.filter(|_| effort.exact || sampled_messages > limit as f64 / 1.5);
        let mut least = run(fewest(), only_rank)?;
        if least.steps.is_empty() && only_rank.is_none() {
            only_rank = last_rank;
            least = run(fewest(), only_rank)?;
        }
        let coverage = Coverage { shortened_loops: !least.finished.loops.is_empty(), only_rank };
        if !coverage.shortened_loops {
            return Ok((self.summarise(time, &[(&least, 1.0)], coverage)?, least));
        }
        let more = run(
            lengthened(&least.finished, &whole, limit.max(2 * least.finished.record.messages)),
            only_rank,
        )?;
        // Each figure is taken to grow in step with the messages, as it does in a steady state.
        let [few, many, all] =
            [&least.finished, &more.finished, &whole].map(|run| run.record.messages as f64);
        let reach = if many > few { (all - few) / (many - few) } else { 1.0 };
        Ok((self.summarise(time, &[(&least, 1.0 - reach), (&more, reach)], coverage)?, more))
    }

    fn trace(&self, method: Method, effort: &Effort, sampling: Sampling, scope: Scope) -> Result<Trace> {
        let library = self.setup.library.open(&self.cluster)?;
        let program = Timed { library: &*library, cluster: &self.cluster, call: &self.call, method };
        trace::trace(
            &self.cluster,
            &program,
            self.options(effort, Detail::Summary, sampling),
            scope,
            method.overhead,
        )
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

/// The same further share of every loop, so that a run has no more than about `messages`.
fn lengthened(least: &Finished, whole: &Finished, messages: u64) -> Sampling {
    let [few, all] = [least, whole].map(|run| run.record.messages);
    let share = ((messages - few) as f64 / all.saturating_sub(few) as f64).min(1.0);
    let kept = |&Loop { length, .. }: &Loop| {
        let fewest = Sampling::fewest(length);
        (length, fewest + 2 * (share * (length - fewest) as f64 / 2.0).ceil() as u64)
    };
    Sampling { shortest: engine::SHORTEST_LOOP, kept: least.loops.iter().map(kept).collect() }
}
