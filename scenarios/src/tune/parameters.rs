//! Tunes what no rule can say: parameters, which hold for every size and job at once.

use collsim_models::{Bytes, Diagnostic, Result};
use collsim_sim::rules::Span;
use rayon::prelude::*;

use super::bench::Probe;
use super::config::{Config, File, Recipe};
use super::explore::{Field, Tried};
use super::jobs::{FEW_RANKS, Job, MIDDLING_RANKS, Role};
use super::ledger::{Entry, Ledger};
use super::spaces::Group;

impl Ledger<'_> {
    /// The call as the rules have it, and with each other answer of HAN's that the parameters of `config` change.
    /// Best first.
    fn ways_to_run(&self, config: &Config, without: &Config, probe: Probe) -> Result<Vec<Tried>> {
        let (start, job) = (&self.entries[&probe].start, &self.bench.jobs[probe.job]);
        let top = start.lookups.iter().find(|lookup| lookup.knob.file == File::Han);
        let tops = top.iter().flat_map(|top| {
            self.bench.space.options(top).concat().into_iter().map(|choice| vec![(top.knob, choice)])
        });
        let mut tried = Vec::new();
        for recipe in std::iter::once(Recipe::new()).chain(tops) {
            let look = |config: &Config| {
                self.bench.look(&self.bench.load(&config.with(&recipe, job), probe.job)?, probe)
            };
            // The others have been tried before, and may have lost to the guards.
            if recipe.is_empty() || look(config)?.print != look(without)?.print {
                let (seen, ratio) =
                    self.bench.try_out(&config.with(&recipe, job), probe, start, f64::INFINITY)?;
                tried.push(Tried { recipe, ratio, seen });
            }
        }
        tried.sort_by(|a, b| a.ratio.total_cmp(&b.ratio));
        Ok(tried)
    }

    /// The cost of some calls if each took its best way.
    fn best_cost(&self, config: &Config, probes: &[Probe]) -> Result<f64> {
        let cost = |&probe: &Probe| {
            let Tried { ratio, seen, .. } = self.ways_to_run(config, &self.config, probe)?.swap_remove(0);
            Ok(self.cost(probe, &Entry { ratio, seen, ..self.entries[&probe].clone() }))
        };
        Ok(probes.par_iter().map(cost).collect::<Result<Vec<f64>>>()?.iter().sum())
    }

    fn tuned_probes(&self, group: &Group) -> Vec<Probe> {
        let tuned = self.tuned().filter(|(probe, _)| group.operations.contains(&probe.operation));
        tuned.map(|(&probe, _)| probe).collect()
    }

    /// Every third size, on the jobs that are quick to simulate.
    fn sample(&self, group: &Group) -> Vec<Probe> {
        let mut sample = self.tuned_probes(group);
        let smallest = sample.first().map(|probe| probe.job);
        sample.retain(|probe| {
            Some(probe.job) == smallest || self.bench.jobs[probe.job].ranks() <= MIDDLING_RANKS
        });
        let lines = sample.chunk_by(|a, b| (a.job, a.operation) == (b.job, b.operation));
        lines.flat_map(|line| line.iter().rev().step_by(3)).copied().collect()
    }

    fn noticeable_gain(&self) -> f64 {
        self.margin.ln().max(0.01)
    }

    /// Where other jobs must be guarded against it, a parameter has to gain the margin on average.
    fn needed_gain(&self, sample: &[Probe]) -> f64 {
        self.noticeable_gain()
            * match self.bench.jobs.iter().any(|job| job.role == Role::Guard) {
                true => sample.iter().map(|probe| self.entries[probe].weight).sum(),
                false => sample.chunk_by(|a, b| a.job == b.job).count() as f64,
            }
    }

    /// The group's best values, found one axis at a time on a sample of calls, if they beat the margin.
    pub fn best_parameters(&self, group: &Group) -> Result<Option<Config>> {
        let sample = self.sample(group);
        let by_job: Vec<&[Probe]> = sample.chunk_by(|a, b| a.job == b.job).collect();
        let costs = |config: &Config| {
            by_job.iter().map(|probes| self.best_cost(config, probes)).collect::<Result<Vec<_>>>()
        };

        let mut best = self.config.clone();
        best.parameters.extend(group.given.iter().cloned());
        let (before, mut held) = (costs(&self.config)?, costs(&best)?);
        for axis in &group.axes {
            let base = best.clone();
            'values: for values in axis {
                let mut config = base.clone();
                config.parameters.extend(values.iter().cloned());
                let mut found = Vec::new();
                for (probes, held) in by_job.iter().zip(&held) {
                    found.push(self.best_cost(&config, probes)?);
                    // What loses clearly on the smallest job, or gains nothing on the next, is not tried further.
                    let allowed = if found.len() == 1 { 0.05 * probes.len() as f64 } else { -0.01 };
                    if found[found.len() - 1] > held + allowed
                        && found.len() < by_job.len()
                        && group.given.is_empty()
                    {
                        continue 'values;
                    }
                }
                if found.iter().sum::<f64>() + self.noticeable_gain() < held.iter().sum() {
                    (best, held) = (config, found);
                }
            }
        }
        let gain = before.iter().sum::<f64>() - held.iter().sum::<f64>();
        Ok((gain > self.needed_gain(&sample) || !group.given.is_empty()).then_some(best))
    }

    /// The parameters of `refused` without one that is to blame for the loss of `loser`, if the rest still gain.
    pub fn without_culprit(&self, refused: &Config, group: &Group, loser: Probe) -> Result<Option<Config>> {
        let (sample, start) = (self.sample(group), self.bench.look(self.bench.start, loser)?);
        let (mut best, mut least) =
            (None, self.best_cost(&self.config, &sample)? - self.needed_gain(&sample));
        for name in refused.parameters.keys().filter(|name| !self.config.parameters.contains_key(*name)) {
            let mut config = refused.clone();
            config.parameters.remove(name);
            if !self.rated(&config, loser, 0.0, start.clone())?.is_loss() {
                let cost = self.best_cost(&config, &sample)?;
                if cost < least {
                    (best, least) = (Some(config), cost);
                }
            }
        }
        Ok(best)
    }

    /// Why the parameters of this ledger are not written, although they gain on those of `kept`.
    pub fn refusal(&self, kept: &Ledger, loser: Probe) -> Diagnostic {
        let changed = self
            .config
            .parameters
            .iter()
            .filter(|(name, value)| kept.config.parameters.get(*name) != Some(value));
        let changed: Vec<_> = changed.map(|(name, value)| format!("{name}={value}")).collect();
        let gain = |(probe, entry): (&Probe, &Entry)| Some(entry.ratio / self.entries.get(probe)?.ratio);
        let most = kept.tuned().filter_map(gain).fold(1.0, f64::max);
        let Job { nodes, ppn, .. } = self.bench.jobs[loser.job];
        let loss = match self.entries[&loser].ratio {
            f64::INFINITY => "cannot be checked".into(),
            ratio => format!("would take {ratio:.2} times as long"),
        };
        Diagnostic::note(format!(
            "{} is not written: it makes calls up to {most:.2} times as fast, but {} of {} on {nodes} x {ppn} ranks {loss}",
            changed.join(" with "),
            loser.operation,
            Bytes(loser.size)
        ))
        .help("to have it all the same, tune again with it as --mca")
    }

    /// Keeps the jobs from `ranks` on, which no guard has seen, away from parameters that cost more with every node.
    pub fn steer_round_parameters(&mut self, ranks: u32) {
        let bands: Vec<Span> = self.config.bands().filter(|band| band.min >= ranks.into()).collect();
        for (knob, choice) in self.bench.space.way_round(&self.config) {
            for band in &bands {
                self.config.set(self.config.key(knob, band.min as u32), Span::ALL, Some(choice));
            }
        }
    }

    /// This ledger with the calls on small jobs alone.
    pub fn of_small_jobs(&self) -> Self {
        let mut small = self.clone();
        small.entries.retain(|probe, _| self.bench.jobs[probe.job].ranks() <= FEW_RANKS);
        small
    }

    /// Takes the parameters of `config`, and lets each call choose its way again.
    pub fn change_parameters(&mut self, config: Config, group: &Group) -> Result<()> {
        // The guards find these again.
        let reached = self.config.changed_collectives(&config);
        self.entries.retain(|probe, entry| {
            self.bench.jobs[probe.job].role != Role::Guard || !entry.seen.collectives.meets(reached)
        });
        let without = self.config.clone();
        self.impose(config)?;
        let field = |probe| {
            Ok(Field {
                probe,
                start: self.entries[&probe].start.clone(),
                tried: self.ways_to_run(&self.config, &without, probe)?,
                leeway: f64::INFINITY,
                longest: None,
            })
        };
        let fields: Vec<Field> =
            self.tuned_probes(group).into_par_iter().map(field).collect::<Result<_>>()?;
        self.adopt(&fields).map(drop)
    }
}
