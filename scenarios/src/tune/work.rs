//! What a call would cost to simulate, and so whether and how closely it is.

use collsim_models::Result;
use collsim_sim::Collective::{Allgather, Alltoall, Alltoallv};
use collsim_sim::comm::{Group, Likeness, Loop, Sampling, Solo};
use collsim_sim::engine::{self, Load, Rigour};

use super::bench::{Bench, Known, Probe, Seen};
use crate::Setup;

/// Longer messages share links for long enough to keep the solver busy, if many are in flight at once. Each
/// then takes as long to simulate as up to [`CROWDING`] others.
const SHORT_MESSAGE: u64 = 8 << 10;
const CROWDING: u64 = 32;

/// Back-to-back calls with a root overlap, so this many times more are simulated than of the others.
const CALLS_THAT_RUN_AHEAD: u64 = 3;

/// A call is simulated roughly if it would otherwise take more messages than this. Checked shortcuts take about
/// so many times the steps of a shortened loop, and so many of nccl-tests' calls.
const QUICK_MESSAGES: u64 = 30_000;
const CHECKED_STEPS: u64 = 5;
const CHECKED_CALLS: u64 = 4;

/// A call with more than this share of the work limit is simulated only where something may come of it.
const COSTLY_SHARE: u64 = 10;

/// What a loop costs with checked shortcuts, in runs with its fewest steps.
fn checked_steps(seen: &Loop, ranks: u32) -> u64 {
    let all = seen.length / Sampling::fewest(0);
    let settling = match seen.likeness {
        Likeness::Alike => 0,
        // A chain fills in a step for each rank, and the samples up to that one take several times as many.
        Likeness::Segments => all.min(u64::from(ranks) / 4),
        Likeness::Peers | Likeness::None => all,
    };
    settling.max(CHECKED_STEPS)
}

impl Bench<'_> {
    pub fn rigour(&self, probe: Probe, work: u64, Solo { loops, most_open, .. }: &Solo) -> Rigour {
        let steps = loops.iter().map(|seen| checked_steps(seen, self.jobs[probe.job].ranks()));
        let steps = steps.fold(1, |nested, steps| (nested * steps).min(QUICK_MESSAGES));
        let calls = CHECKED_CALLS.min(self.start.timed_calls().into()) * self.overlap(probe);
        let crowding = (most_open / 2).clamp(1, self.most_crowding(probe));
        let is_quick = work.saturating_mul(steps * calls * crowding) <= QUICK_MESSAGES;
        if self.thorough || is_quick { Rigour::Checked } else { Rigour::Rough }
    }

    fn may_crowd(&self, probe: Probe) -> bool {
        matches!(probe.operation.collective, Alltoall | Alltoallv | Allgather)
            && !self.start.scenario.uses_nccl()
    }

    fn most_crowding(&self, probe: Probe) -> u64 {
        if self.may_crowd(probe) && probe.size > SHORT_MESSAGE { CROWDING } else { 1 }
    }

    fn overlap(&self, probe: Probe) -> u64 {
        let runs_ahead = self.start.timed_calls() > 1 && probe.operation.collective.is_rooted();
        if runs_ahead { CALLS_THAT_RUN_AHEAD } else { 1 }
    }

    /// Whether a simulation would stay within `limit` messages.
    fn is_within(&self, limit: u64, setup: &Setup, probe: Probe, seen: &Seen) -> Result<bool> {
        let (may_crowd, crowding) = (self.may_crowd(probe), self.most_crowding(probe));
        let limit = limit / self.overlap(probe);
        if seen.work.saturating_mul(crowding) <= limit {
            return Ok(true);
        }
        let (case, ranks) = (self.case(setup, probe)?, self.jobs[probe.job].ranks());
        let Load { sampled_messages, open_messages, .. } = engine::estimate_in(
            &*self.open(setup, probe.job)?,
            &case.call,
            &Group::world(ranks),
            seen.rigour,
        );
        let open_per_rank = if may_crowd { open_messages / f64::from(ranks) } else { 1.0 };
        let work = sampled_messages.min(seen.work as f64) * open_per_rank.clamp(1.0, crowding as f64);
        // A fold lays the routes of all the messages that it stands for, which in a crowd is most of the work.
        if work <= limit as f64 || open_per_rank > CROWDING as f64 || self.effort.exact {
            return Ok(work <= limit as f64);
        }
        Ok(case
            .first_fold(seen.rigour, Some)?
            .is_some_and(|fold| work / f64::from(fold.copies()) <= limit as f64))
    }

    pub fn can_simulate(&self, setup: &Setup, probe: Probe, seen: &Seen) -> Result<bool> {
        if let Some(known) = self.journal.get(seen.print) {
            return Ok(!matches!(known, Known::TooLarge));
        }
        let is_within = self.is_within(self.work_limit, setup, probe, seen)?;
        if !is_within {
            self.journal.insert(seen.print, Known::TooLarge)?;
        }
        Ok(is_within)
    }

    /// Whether the starting configuration is slow to simulate on this call.
    pub fn is_costly(&self, probe: Probe, start: &Seen) -> Result<bool> {
        Ok(!self.is_within(self.work_limit / COSTLY_SHARE, self.start, probe, start)?)
    }
}
