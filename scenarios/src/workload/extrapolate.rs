//! Times a long loop from a few passes.
//!
//! Once a loop has settled, each further pass adds the same to every figure. That stops being so where two
//! events change their order, as when a backlog of calls outgrows the compute that hid it. So an
//! extrapolation must agree with that from fewer passes, and keep the order of every step's last events.

use collsim_models::Result;

use super::format::Step;
use super::program::Spent;
use super::schedule::{Passes, loop_lengths, unrolled_length};

/// As a share of the step time.
const TOLERANCE: f64 = 0.004;

/// The figures of a run that grow with the passes. Times are picoseconds.
#[derive(Clone, Debug, PartialEq)]
pub struct Tally {
    pub step: f64,
    pub messages: f64,
    /// By leaf.
    pub spent: Vec<Spent>,
}

impl Tally {
    /// On the line from `before` through `self`, `reach` times as far again.
    fn continued(&self, before: &Tally, reach: f64) -> Tally {
        let on = |a: f64, b: f64| b + reach * (b - a);
        let spent = |(a, b): (&Spent, &Spent)| Spent {
            total: on(a.total, b.total),
            exposed: on(a.exposed, b.exposed),
            last: std::array::from_fn(|which| on(a.last[which], b.last[which])),
        };
        Tally {
            step: on(before.step, self.step),
            messages: on(before.messages, self.messages),
            spent: before.spent.iter().zip(&self.spent).map(spent).collect(),
        }
    }

    fn events(&self) -> impl Iterator<Item = f64> {
        self.spent.iter().flat_map(|spent| spent.last).chain([self.step])
    }

    fn agrees_with(&self, other: &Tally) -> bool {
        self.events().zip(other.events()).all(|(a, b)| (a - b).abs() <= TOLERANCE * self.step)
    }

    fn keeps_order_of(&self, sample: &Tally) -> bool {
        let mut events: Vec<(f64, f64)> = sample.events().zip(self.events()).collect();
        events.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let mut latest = 0.0_f64;
        events.into_iter().all(|(_, time)| {
            latest = latest.max(time);
            latest - time <= TOLERANCE * self.step
        })
    }
}

/// `None` if sampling does not pay or does not settle, or if `run` gives `None`. Loops of one length, such
/// as a forward and a backward pass over the layers, are shortened together.
pub fn extrapolate(steps: &[Step], run: impl Fn(Passes) -> Result<Option<Tally>>) -> Result<Option<Tally>> {
    let shortened = |length: u64, kept: u64| move |passes: u64| if passes == length { kept } else { passes };
    let cost = |length: u64, kept: u64| unrolled_length(steps, &shortened(length, kept));
    let Some(length) = loop_lengths(steps).into_iter().min_by_key(|&length| cost(length, 1)) else {
        return Ok(None);
    };
    let (mut samples, mut budget) = (Vec::new(), cost(length, length) / 3 * 2);
    for stride in (0..32).map(|doublings| 1 << doublings) {
        // The last sample of one round is the first of the next.
        samples.drain(..samples.len().saturating_sub(1));
        let counts = [2, 3, 4].map(|multiple| multiple * stride);
        let new = &counts[samples.len()..];
        let Some(left) = new.iter().try_fold(budget, |left, &kept| left.checked_sub(cost(length, kept)))
        else {
            break;
        };
        budget = left;
        for &kept in new {
            let Some(tally) = run(&shortened(length, kept))? else { return Ok(None) };
            samples.push(tally);
        }
        let from = |last: usize| {
            samples[last].continued(&samples[last - 1], (length - counts[last]) as f64 / stride as f64)
        };
        let estimate = from(2);
        if estimate.agrees_with(&from(1)) && estimate.keeps_order_of(&samples[2]) {
            return Ok(Some(estimate));
        }
    }
    Ok(None)
}
