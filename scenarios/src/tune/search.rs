//! The stages of a search, in their order.

use collsim_models::{Diagnostic, Result};
use collsim_sim::{Collective, Operation};
use rayon::prelude::*;

use super::bench::{Bench, Probe};
use super::config::Config;
use super::explore::{Explorer, Field};
use super::guard::Guards;
use super::jobs::Role;
use super::ledger::Ledger;
use super::mix::Calls;

/// With a mix, the weight that a call has beside its share of the application's time.
const WEIGHT_OUTSIDE_MIX: f64 = 0.02;

pub struct Search<'s> {
    pub bench: &'s Bench<'s>,
    pub operations: &'s [Operation],
    /// Ascending.
    pub sizes: &'s [u64],
    pub mix: &'s [Calls],
    pub thorough: bool,
    /// The starting configuration.
    pub blank: &'s Config,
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
        let mut ledger = Ledger { bench, margin, config: self.blank.clone(), entries: Default::default() };
        let fields = self.find_rules(&mut ledger)?;
        ledger.drop_unread();
        ledger.bisect_crossovers()?;
        ledger.extend_upwards(self.sizes[self.sizes.len() - 1])?;
        if bench.jobs.iter().any(|job| job.role == Role::Guard) {
            ledger.extend_between_jobs()?;
        }

        // A rule for one collective reaches others that are built from it, so all of them are guarded.
        let mut guards = Guards::new(&ledger, &bench.space.operations(), self.sizes)?;
        guards.enforce(&mut ledger)?;
        // A call whose rule was taken back may have a second best that hurts nobody.
        ledger.adopt(&fields)?;
        guards.enforce(&mut ledger)?;
        let mut notes = Vec::new();
        for group in bench.space.groups() {
            let Some(config) = ledger.best_parameters(&group)? else { continue };
            let (mut trial, mut trial_guards) = (ledger.clone(), guards.clone());
            trial.change_parameters(config.clone(), &group)?;
            let gain = |trial: &Ledger| ledger.tuned_cost() - trial.tuned_cost();
            let loser = if gain(&trial) > 0.0 { trial_guards.enforce(&mut trial)? } else { None };
            if loser.is_none() && gain(&trial) > 0.0 {
                (ledger, guards) = (trial, trial_guards);
            } else if let Some((parameters, note)) = bench.space.salvage(&config) {
                ledger.config.parameters = parameters;
                notes.push(note);
            } else {
                notes.extend(loser.map(|loser| trial.refusal(&ledger, loser)));
            }
        }
        Ok((ledger, notes))
    }

    /// From the smallest job to the largest, each starting from what the one before has found.
    fn find_rules(&self, ledger: &mut Ledger) -> Result<Vec<Field>> {
        let mut tuned = Vec::new();
        let mut smaller: Vec<Vec<Field>> = self.operations.iter().map(|_| Vec::new()).collect();
        let jobs = self.bench.jobs.iter().enumerate();
        for (job, shape) in jobs.filter(|(_, job)| matches!(job.role, Role::Scout | Role::Tuned)) {
            let explorer = Explorer { bench: self.bench, config: &ledger.config, thorough: self.thorough };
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
