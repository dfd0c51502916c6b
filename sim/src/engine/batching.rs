//! When to re-solve the rates, if doing so at every change would take most of the run.
//!
//! Until a solve, flows keep their rates and a new one takes that of a neighbour. As many speed up as slow down, so
//! the errors mostly cancel.

use collsim_models::Time;

use super::Rigour;

/// Solves are put off only while they have looked at this many more crossings than their allowance. Short runs
/// and light contention thus stay exact.
const CREDIT: usize = 200_000;
const ALLOWANCE_PER_CHANGE: usize = 64;
const ROUGH_ALLOWANCE_PER_CHANGE: usize = 24;

/// Once the changes have paid for a solve like the last, it waits for this share of the shortest flow among them.
const OF_SHORTEST_FLOW: f64 = 0.005;
/// Until then, for up to these shares of their mean flow and of the run so far.
const OF_MEAN_FLOW: f64 = 0.2;
const OF_RUN: f64 = 0.004;
/// A rough run multiplies the small shares by this.
const ROUGH_PATIENCE: f64 = 5.0;

/// The changes since the last solve.
struct Batch {
    since: Time,
    changes: usize,
    /// Of the flows that have no proper rate, with their durations in picoseconds.
    flows: u32,
    total: f64,
    shortest: f64,
}

impl Batch {
    const EMPTY: Batch =
        Batch { since: Time::NEVER, changes: 0, flows: 0, total: 0.0, shortest: f64::INFINITY };
}

pub struct Batching {
    is_allowed: bool,
    allowance: usize,
    patience: f64,
    /// Crossings looked at beyond the allowance, and in the last solve.
    overwork: usize,
    last_work: usize,
    batch: Batch,
}

impl Batching {
    /// Without a `rigour`, no solve is put off.
    pub fn new(rigour: Option<Rigour>) -> Batching {
        let (allowance, patience) = match rigour {
            Some(Rigour::Rough) => (ROUGH_ALLOWANCE_PER_CHANGE, ROUGH_PATIENCE),
            _ => (ALLOWANCE_PER_CHANGE, 1.0),
        };
        Batching {
            is_allowed: rigour.is_some(),
            allowance,
            patience,
            overwork: 0,
            last_work: 0,
            batch: Batch::EMPTY,
        }
    }

    /// Notes so many changes, and returns whether their solve may be put off.
    #[inline]
    pub fn admits(&mut self, changes: usize) -> bool {
        if self.overwork == 0 {
            return false;
        }
        let is_overworked = self.overwork > CREDIT;
        self.overwork = self.overwork.saturating_sub(self.allowance * changes);
        self.batch.changes += changes;
        is_overworked
    }

    /// Notes a flow of this many picoseconds that has started or ended.
    #[inline]
    pub fn note_flow(&mut self, duration: f64) {
        let Batch { flows, total, shortest, .. } = &mut self.batch;
        (*flows, *total, *shortest) = (*flows + 1, *total + duration, shortest.min(duration));
    }

    /// When the solve is due.
    pub fn due(&mut self, now: Time) -> Time {
        self.batch.since = self.batch.since.min(now);
        let Batch { since, changes, flows, total, shortest } = self.batch;
        let least = self.patience * OF_SHORTEST_FLOW * shortest;
        let most =
            (OF_MEAN_FLOW * total / f64::from(flows)).min(self.patience * OF_RUN * since.0 as f64).max(least);
        let is_paid = self.allowance * changes >= self.last_work;
        since + if flows == 0 { Time::ZERO } else { Time::from_ps(if is_paid { least } else { most }) }
    }

    /// Notes a solve that looked at so many crossings.
    pub fn note_solve(&mut self, work: usize) {
        if self.is_allowed {
            (self.overwork, self.last_work, self.batch) = (self.overwork + work, work, Batch::EMPTY);
        }
    }
}
