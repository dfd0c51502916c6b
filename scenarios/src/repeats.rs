//! A case on many days: the percentiles of its time, and how well the repeats pin them down.

use collsim_models::{Cluster, Diagnostic, Result, Time};
use collsim_sim::comm::{Detail, mean};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use statrs::distribution::{Binomial, DiscreteCDF};

use crate::{Case, Effort, Point, Scenario};

const DEFAULT_REPEATS: u32 = 20;
const MAX_REPEATS: u32 = 100_000;

/// The chance that each end of an interval is wrong, which makes it one of 95%.
const RISK: f64 = 0.025;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Percentiles {
    pub repeats: u32,
    pub mean: Time,
    pub p50: Percentile,
    pub p99: Percentile,
    /// As the seed of a single run, it gives the time of `p50`.
    pub median_seed: u64,
}

/// The time of one of the repeats, and an interval that holds the true percentile 95 times in 100. An end
/// is missing if there are too few repeats for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Percentile {
    pub time: Time,
    pub low: Option<Time>,
    pub high: Option<Time>,
}

impl Percentile {
    /// Whatever the distribution, the number of repeats below the true percentile is binomial.
    fn of(sorted: &[Time], share: f64) -> Percentile {
        let below = Binomial::new(share, sorted.len() as u64).expect("the share is a probability");
        let counts = Vec::from_iter(0..sorted.len() as u64);
        let first_likely = counts.partition_point(|&count| below.cdf(count) <= RISK);
        let last_likely = counts.partition_point(|&count| below.cdf(count) < 1.0 - RISK);
        Percentile {
            time: sorted[position(sorted.len(), share)],
            low: first_likely.checked_sub(1).map(|position| sorted[position]),
            high: sorted.get(last_likely).copied(),
        }
    }
}

/// The nearest-rank method.
fn position(repeats: usize, share: f64) -> usize {
    (share * repeats as f64).ceil() as usize - 1
}

/// How many simulations of these cases can run side by side.
pub fn simulations(cases: &[Case]) -> usize {
    cases.iter().map(|case| case.repeats().unwrap_or(1) as usize).sum()
}

impl Scenario {
    /// Jitter alone averages out within a call, so it needs no repeats.
    fn repeats_on(&self, cluster: &Cluster) -> Result<u32> {
        let is_random = cluster.conditions().are_random() || !cluster.machine().noise.detours.is_empty();
        match self.repeats.map_or(if is_random { DEFAULT_REPEATS } else { 1 }, u32::from) {
            repeats if repeats > MAX_REPEATS => {
                Err(Diagnostic::error(format!("{repeats} repeats are more than the limit of {MAX_REPEATS}")))
            }
            repeats => Ok(repeats),
        }
    }

    /// The median of what `run` gives for each seed, or for `None` if there is only the job's own.
    pub(crate) fn repeated<T: Send>(
        &self,
        cluster: &Cluster,
        run: impl Fn(Option<u64>) -> Result<T> + Sync,
        time: fn(&T) -> Option<Time>,
    ) -> Result<(T, Option<Percentiles>)> {
        let repeats = self.repeats_on(cluster)?;
        if repeats == 1 {
            return Ok((run(None)?, None));
        }
        let run = |repeat: u32| {
            // Neighbouring seeds of the user's have no repeat in common.
            let seed = cluster.seed().wrapping_add(u64::from(repeat) << 32);
            Ok((seed, run(Some(seed))?))
        };
        let runs: Vec<Result<_>> = (0..repeats).into_par_iter().map(run).collect();
        let mut runs = runs.into_iter().collect::<Result<Vec<_>>>()?;
        runs.sort_by_key(|(_, outcome)| time(outcome));
        let Some(times) = runs.iter().map(|(_, outcome)| time(outcome)).collect::<Option<Vec<_>>>() else {
            return Ok((runs.swap_remove(0).1, None));
        };
        let (median_seed, outcome) = runs.swap_remove(position(times.len(), 0.5));
        let [p50, p99] = [0.5, 0.99].map(|share| Percentile::of(&times, share));
        let mean = mean(&times);
        Ok((outcome, Some(Percentiles { repeats, mean, p50, p99, median_seed })))
    }
}

impl<'s> Case<'s> {
    pub(crate) fn repeats(&self) -> Result<u32> {
        self.setup.scenario.repeats_on(&self.cluster)
    }

    pub(crate) fn with_seed(&self, seed: u64) -> Result<Case<'s>> {
        Ok(Case {
            cluster: (*self.cluster).clone().with_seed(seed)?.into(),
            call: self.call.clone(),
            ..*self
        })
    }

    /// With repeats, the point is that of the median one.
    pub fn predict(&self, effort: &Effort, detail: Detail) -> Result<Point> {
        let once = |seed: Option<u64>| match seed {
            // One slow repeat says nothing of the median.
            Some(seed) => {
                self.with_seed(seed)?.predict_once(&Effort { give_up_after: None, ..effort.clone() }, detail)
            }
            None => self.predict_once(effort, detail),
        };
        let (point, percentiles) = self.setup.scenario.repeated(&self.cluster, once, |point| point.time)?;
        Ok(Point { percentiles, ..point })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tables of order statistics give 6 and 15 for the median of 20, and 40 and 61 for that of 100.
    #[test]
    fn intervals_are_those_of_the_order_statistics() {
        let of = |repeats: u64, share| {
            let Percentile { time, low, high } =
                Percentile::of(&Vec::from_iter((1..=repeats).map(Time)), share);
            (low.map(|low| low.0), time.0, high.map(|high| high.0))
        };
        assert_eq!(of(20, 0.5), (Some(6), 10, Some(15)));
        assert_eq!(of(100, 0.5), (Some(40), 50, Some(61)));
        assert_eq!(of(5, 0.5), (None, 3, None));
        // 0.99^n falls below 2.5% at n = 368.
        assert_eq!((of(367, 0.99).2, of(368, 0.99).2), (None, Some(368)));
    }
}
