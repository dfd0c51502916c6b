//! Simulates a case with as few calls, ranks and steps as give its time.

use collsim_models::{Result, Time};
use collsim_sim::comm::{CallSpec, Counts, Detail, Finished, Fold, Sampling, mean};
use collsim_sim::engine::{self, Options, Rigour};

use crate::benchmark::Method;
use crate::{Case, Effort};

/// The calls of a larger job never repeat exactly, as their many flows fall in and out of step, but they
/// differ little: the second stands for the rest.
const LARGE_CALL_MESSAGES: u64 = 30_000;

/// The ranks of a call end in step if their durations spread by less than the first, and nearly by the second.
const IN_STEP: f64 = 1e-5;
const NEARLY_IN_STEP: f64 = 0.003;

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
    /// The point lies on a straight line through simulated sizes of its sweep.
    DrawnSizes,
}

/// The last simulation of a case.
pub(crate) struct Outcome {
    pub method: Method,
    pub finished: Finished,
    pub shortcuts: Vec<Shortcut>,
}

impl Case<'_> {
    /// Makes more and more of the benchmark's calls, until the last stands for the rest.
    pub(crate) fn run_benchmark(&self, effort: &Effort, detail: Detail) -> Result<Outcome> {
        let mut method = self.method(self.setup.benchmark());
        let (mut counts, mut earlier, mut fold) =
            (self.call_counts(effort).into_iter().peekable(), None, None);
        let (finished, sampled) = loop {
            let (calls, period) = counts.next().expect("the last count ends the loop");
            (method.earlier_calls, method.period) = (calls - 1, period);
            let (finished, sampled) = self.simulate(method, effort, detail, fold)?;
            if counts.peek().is_none()
                || !finished.record.completed
                || self.has_settled(method, &finished, earlier)
            {
                break (finished, sampled);
            }
            (earlier, fold) = (Some(method.time(&self.call, &finished)), Some(finished.fold));
        };
        let fewer_calls = method.earlier_calls + 1 < method.calls;
        let shortcuts = [
            (sampled, Shortcut::SteadyState),
            (fewer_calls, Shortcut::RepeatedCalls),
            (finished.fold.symmetry.order > 1, Shortcut::FoldedRanks),
            (finished.fold.twins > 1, Shortcut::FoldedChannels),
            (finished.batched_rates, Shortcut::BatchedRates),
        ];
        let shortcuts =
            shortcuts.into_iter().filter_map(|(used, shortcut)| used.then_some(shortcut)).collect();
        Ok(Outcome { method, finished, shortcuts })
    }

    /// Whether further calls would repeat the last. `earlier` is the estimate from fewer calls.
    fn has_settled(&self, method: Method, finished: &Finished, earlier: Option<Time>) -> bool {
        let (estimate, spread) = (method.time(&self.call, finished), spread(&method.durations(finished)));
        let agrees = earlier.is_some_and(|earlier| earlier.0.abs_diff(estimate.0) <= estimate.0 / 1000);
        let is_large = finished.record.messages > LARGE_CALL_MESSAGES;
        let is_rooted = self.call.spec().operation.collective.is_rooted();
        // Ranks near a root keep a pace of their own.
        spread < IN_STEP
            || (agrees && is_rooted)
            || ((agrees || is_large) && spread < NEARLY_IN_STEP)
            || (is_large && !is_rooted)
    }

    /// How many calls to make back to back and how many of them stand for the rest, in the order to try.
    pub(crate) fn call_counts(&self, effort: &Effort) -> Vec<(u32, u32)> {
        let all = self.setup.timed_calls();
        // A rooted call's last ranks can be the first of the next in another ring. The calls then repeat only after
        // as many as there are rings.
        let fewer: &[(u32, u32)] = match (self.call.spec().operation.collective.is_rooted(), effort.rigour) {
            _ if effort.exact || !self.cluster.calls_repeat() => &[],
            (true, Rigour::Checked) => &[(2, 1), (5, 4), (12, 8), (28, 16)],
            (false, Rigour::Checked) => &[(2, 1), (4, 1)],
            (true, Rigour::Rough) if all > 5 => return vec![(5, 4)],
            (false, Rigour::Rough) if all > 2 => return vec![(2, 1)],
            (_, Rigour::Rough) => &[],
        };
        fewer.iter().copied().filter(|&(calls, _)| 2 * calls <= all).chain([(all, 1)]).collect()
    }

    /// Also returns whether loops were sampled. `held` is the fold of an earlier run.
    pub(crate) fn simulate(
        &self,
        method: Method,
        effort: &Effort,
        detail: Detail,
        held: Option<Fold>,
    ) -> Result<(Finished, bool)> {
        let deadline = effort.give_up_after.map_or(Time::NEVER, |time| method.last_end_for(&self.call, time));
        let run = |fold: Fold, sampling: Sampling| {
            // A library remembers earlier calls, so each run opens it afresh.
            let library = self.setup.library.open(&self.cluster)?;
            let options = Options { fold, deadline, ..self.options(effort, detail, sampling) };
            engine::simulate(&self.cluster, &self.timed(&*library, method), options)
        };
        if effort.exact || !self.cluster.steps_repeat() {
            return Ok((run(Fold::default(), Sampling::none())?, false));
        }
        let folded =
            |fold| engine::skip_steady_state(&self.cluster, effort.rigour, |sampling| run(fold, sampling));
        let outcome = match held {
            Some(fold) if fold == Fold::default() => None,
            Some(fold) => folded(fold).ok(),
            // A sample of the ranks cannot vouch for what each decides. But for a large call, that risk is better
            // than the wait.
            None if detail == Detail::Summary
                || (detail == Detail::Decisions && self.is_traced_in_part()?) =>
            {
                self.first_fold(effort.rigour, |fold| folded(fold).ok())?
            }
            None => None,
        };
        outcome.map_or_else(|| folded(Fold::default()), Ok)
    }

    /// What `attempt` makes of the first fold that it accepts.
    pub(crate) fn first_fold<T>(
        &self,
        rigour: Rigour,
        attempt: impl FnMut(Fold) -> Option<T>,
    ) -> Result<Option<T>> {
        // A sample of the ranks cannot vouch for counts that differ from rank to rank.
        let CallSpec { counts: Counts::Uniform(_), root, .. } = self.call.spec() else { return Ok(None) };
        let (library, method) =
            (self.setup.library.open(&self.cluster)?, self.method(self.setup.benchmark()));
        let one_call = self.timed(&*library, method);
        Ok(engine::folds(&self.cluster, &one_call, *root, rigour).find_map(attempt))
    }
}

/// How much longer than the mean the slowest rank took. If all took equally long, further calls repeat
/// this one.
fn spread(durations: &[Time]) -> f64 {
    let (mean, slowest) = (mean(durations), durations.iter().copied().max().unwrap_or_default());
    (slowest - mean).0 as f64 / mean.0.max(1) as f64
}
