//! How often to repeat a call, and what its times come to.

use collsim_models::Time;

const FEWEST_REPEATS: usize = 3;
/// With fewer, even the range of all times holds the median too seldom to be its interval.
const FEWEST_FOR_INTERVAL: usize = 6;
const MOST_REPEATS: usize = 100_000;
const MOST_WARM_UP_CALLS: u32 = 128;
/// Clocks are set before each batch, and in this time drift apart by some tenths of a microsecond.
const LONGEST_BATCH: Time = Time::from_ns(20_000_000);

/// When a point has been repeated often enough.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// For each point.
    pub time: Time,
    /// Half the width of the median's interval, over the median.
    pub precision: f64,
}

/// Some repeats. It is the same on all ranks, which therefore agree on when to stop.
pub struct Batch {
    pub times: Vec<Time>,
    /// For all of them, and the waiting between.
    pub took: Time,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    pub minimum_us: f64,
    pub median_us: f64,
    /// From the lower to the upper quartile, over the median.
    pub spread: f64,
    /// Half the width of the median's 95% interval, over the median.
    pub interval: f64,
    pub repeats: usize,
}

impl Timing {
    /// The interval is that of order statistics, which assumes no distribution.
    pub(super) fn of(times: &mut [Time]) -> Timing {
        times.sort_unstable();
        let repeats = times.len();
        // A clock that did not advance says only that the call took less than one tick.
        let at = |position: usize| times[position].as_us().max(0.001);
        let median_us = (at((repeats - 1) / 2) + at(repeats / 2)) / 2.0;
        let width = |outside: usize| (at(repeats - 1 - outside) - at(outside)) / median_us;
        let below_interval = (repeats as f64 / 2.0 - 0.98 * (repeats as f64).sqrt() - 0.5) as usize;
        Timing {
            minimum_us: at(0),
            median_us,
            spread: width(repeats / 4),
            interval: width(below_interval) / 2.0,
            repeats,
        }
    }
}

impl Limits {
    /// Warms up and then repeats, by asking `batch` for so many repeats. One call has been made, in `first`.
    pub fn measure(&self, first: Time, mut batch: impl FnMut(u32) -> Batch) -> Timing {
        let (mut warming, mut calls) = (first, 1);
        while warming < self.time / 10 && calls < MOST_WARM_UP_CALLS {
            warming += batch(calls).took;
            calls *= 2;
        }
        let (mut times, mut spent, mut next) = (Vec::new(), Time::ZERO, FEWEST_REPEATS as u64);
        loop {
            let Batch { times: more, took } = batch(next as u32);
            times.extend(more);
            spent += took;
            let timing = Timing::of(&mut times);
            // A short burst may all fall into one state of the machine, however well it agrees with itself.
            let is_settled = timing.repeats >= FEWEST_FOR_INTERVAL && spent >= self.time / 20;
            if is_settled && timing.interval <= self.precision
                || spent >= self.time
                || times.len() >= MOST_REPEATS
            {
                return timing;
            }
            let fitting = (self.time - spent).min(LONGEST_BATCH).0 / (took.0 / next).max(1);
            next = fitting.clamp(1, times.len() as u64);
        }
    }
}
