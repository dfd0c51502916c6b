//! The stages of a search, in their order.

use collsim_models::{Diagnostic, Result};
use collsim_sim::{Collective, Operation};
use rayon::prelude::*;

use super::bench::{Bench, Probe};
use super::config::Config;
use super::explore::{Depth, Explorer, Field};
use super::guard::Guards;
use super::jobs::Role;
use super::ledger::Ledger;
use super::mix::Calls;
use super::spaces::Group;

/// With a mix, the weight that a call has beside its share of the application's time.
const WEIGHT_OUTSIDE_MIX: f64 = 0.02;

const SECOND_CHANCES: usize = 3;

pub struct Search<'s> {
    pub bench: &'s Bench<'s>,
    pub operations: &'s [Operation],
    /// Ascending.
    pub sizes: &'s [u64],
    pub mix: &'s [Calls],
    /// The ranks of the least job that is too large to guard.
    pub unguarded: Option<u32>,
}

enum Verdict<'s> {
    Gains(Box<(Ledger<'s>, Guards)>),
    NoGain,
    Slows(Probe, Diagnostic),
}

/// Takes the parameters of `config`, and mends the rules around them.
fn try_parameters<'s>(
    ledger: &Ledger<'s>,
    guards: &Guards,
    config: &Config,
    group: &Group,
) -> Result<Verdict<'s>> {
    let (mut trial, mut guards, cost) = (ledger.clone(), guards.clone(), ledger.tuned_cost());
    trial.change_parameters(config.clone(), group)?;
    let loser = if trial.tuned_cost() < cost { guards.enforce(&mut trial, cost)? } else { None };
    Ok(match loser {
        Some(loser) => Verdict::Slows(loser, trial.refusal(ledger, loser)),
        None if trial.tuned_cost() < cost => Verdict::Gains(Box::new((trial, guards))),
        None => Verdict::NoGain,
    })
}

/// Tries the parameters of `config`, and then fewer of them for as long as one is to blame for a loss.
fn judge_parameters<'s>(
    ledger: &Ledger<'s>,
    guards: &Guards,
    config: &Config,
    group: &Group,
) -> Result<Verdict<'s>> {
    // Most parameters fail on a small job, which is quick to find.
    let small = (ledger.of_small_jobs(), guards.of_small_jobs(ledger.bench.jobs));
    let verdict = match try_parameters(&small.0, &small.1, config, group)? {
        slows @ Verdict::Slows(..) => slows,
        _ => try_parameters(ledger, guards, config, group)?,
    };
    if let Verdict::Slows(loser, _) = verdict
        && group.given.is_empty()
        && let Some(fewer) = ledger.without_culprit(config, group, loser)?
        && let gains @ Verdict::Gains(_) = judge_parameters(ledger, guards, &fewer, group)?
    {
        return Ok(gains);
    }
    Ok(verdict)
}

impl<'s> Search<'s> {
    /// The tuned calls of one collective on one job, by ascending size.
    pub fn probes(&self, job: usize, operation: Operation) -> Vec<Probe> {
        let in_mix = self.mix.iter().filter(|calls| calls.operation == operation).map(|calls| calls.size.0);
        let mut sizes: Vec<u64> = self.sizes.iter().copied().chain(in_mix).collect();
        sizes.iter_mut().filter(|_| operation.collective == Collective::Barrier).for_each(|size| *size = 0);
        sizes.sort_unstable();
        sizes.dedup();
        sizes.into_iter().map(|size| Probe { job, operation, wide: false, size }).collect()
    }

    /// All calls of a job count alike, or else by the time that the application spends in them.
    fn weighted(&self, job: usize) -> Result<Vec<(Probe, f64)>> {
        let bench = self.bench;
        let probes: Vec<Probe> =
            self.operations.iter().flat_map(|&operation| self.probes(job, operation)).collect();
        let spent = |&probe: &Probe| {
            let same =
                self.mix.iter().filter(|calls| calls.are(probe.operation, probe.size, bench.jobs[job].nodes));
            match same.map(|calls| calls.count).sum::<f64>() {
                0.0 => Ok(0.0),
                count => Ok(count
                    * bench
                        .time(bench.start, probe, &bench.look(bench.start, probe)?)?
                        .map_or(0.0, |time| time.as_us())),
            }
        };
        let spent: Vec<f64> = probes.iter().map(spent).collect::<Result<_>>()?;
        let total: f64 = spent.iter().sum();
        // The mix as a whole weighs as much as a hundred calls without one.
        let weight = |spent: f64| if total > 0.0 { WEIGHT_OUTSIDE_MIX + 100.0 * spent / total } else { 1.0 };
        Ok(probes.into_iter().zip(spent.into_iter().map(weight)).collect())
    }

    pub fn run(&self, margin: f64) -> Result<(Ledger<'s>, Vec<Diagnostic>)> {
        let bench = self.bench;
        let mut ledger = Ledger { bench, margin, config: bench.blank.clone(), entries: Default::default() };
        let fields = self.find_rules(&mut ledger)?;
        ledger.drop_unread();
        ledger.bisect_crossovers()?;
        ledger.extend_upwards(self.sizes[self.sizes.len() - 1])?;
        if bench.jobs.iter().any(|job| job.role == Role::Guard) {
            ledger.extend_between_jobs()?;
        }

        // A rule for one collective reaches others that are built from it, so all of them are guarded.
        let mut guards = Guards::new(&ledger, &bench.space.operations(), self.sizes)?;
        guards.enforce(&mut ledger, f64::INFINITY)?;
        // A call whose rule was taken back may have a second best that hurts nobody.
        let mut open = Vec::from_iter(&fields);
        for _ in 0..SECOND_CHANCES {
            open = ledger.adopt(open)?;
            guards.enforce(&mut ledger, f64::INFINITY)?;
        }
        let mut notes = Vec::new();
        for group in bench.space.groups() {
            let Some(config) = ledger.best_parameters(&group)? else { continue };
            match (judge_parameters(&ledger, &guards, &config, &group)?, bench.space.salvage(&config)) {
                (Verdict::Gains(trial), _) => (ledger, guards) = *trial,
                (_, Some((parameters, note))) => {
                    ledger.config.parameters = parameters;
                    notes.push(note);
                }
                (Verdict::Slows(_, note), None) => notes.push(note),
                (Verdict::NoGain, None) => {}
            }
        }
        if let Some(ranks) = self.unguarded {
            ledger.steer_round_parameters(ranks);
        }
        Ok((ledger, notes))
    }

    /// From the smallest job to the largest, each starting from what the one before has found.
    fn find_rules(&self, ledger: &mut Ledger) -> Result<Vec<Field>> {
        let (mut tuned, depth) =
            (Vec::new(), if self.bench.thorough { Depth::Thorough } else { Depth::Usual });
        let mut smaller: Vec<Vec<Field>> = self.operations.iter().map(|_| Vec::new()).collect();
        let jobs = self.bench.jobs.iter().enumerate();
        for (job, shape) in jobs.filter(|(_, job)| matches!(job.role, Role::Scout | Role::Tuned)) {
            let explorer = Explorer { bench: self.bench, config: &ledger.config, depth };
            let line = |(&operation, smaller): (&Operation, &Vec<Field>)| {
                explorer.line(&self.probes(job, operation), smaller)
            };
            smaller =
                self.operations.par_iter().zip(&smaller).with_max_len(1).map(line).collect::<Result<_>>()?;
            if shape.role == Role::Tuned {
                ledger.watch(&self.weighted(job)?)?;
                let fields = smaller.concat();
                ledger.adopt(&fields)?;
                tuned.extend(fields);
            }
        }
        Ok(tuned)
    }
}
