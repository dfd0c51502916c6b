//! The configuration so far, and what it does to every call that is watched.
//!
//! One rule serves many calls: a block for 16 ranks is read by a job of 4 x 4 and by the leaders of 16 nodes.
//! So an edit is judged by all the calls that it touches.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use collsim_models::Result;
use collsim_sim::rules::Span;
use rayon::prelude::*;

use super::bench::{Bench, Probe, Seen};
use super::config::{CollectiveSet, Config, Lookup};
use super::jobs::Role;
use super::ratio::Loaded;

/// No watched call may get slower than this.
pub const TOLERATED: f64 = 1.02;
/// Outweighs any gain.
const LOSS_PENALTY: f64 = 1000.0;
/// For a rule that gains less than twice the margin on a job that was not tuned, and stands for many that are
/// not simulated. Any real gain outweighs it.
const DOUBT_PENALTY: f64 = 1e-3;
/// Calls that are simulated between two looks at whether an edit can still pay.
const BATCH: usize = 4;

#[derive(Clone)]
pub struct Entry {
    /// 0 for a call that only must not get slower.
    pub weight: f64,
    pub start: Seen,
    pub seen: Seen,
    /// Its time over that with the starting configuration.
    pub ratio: f64,
}

impl Entry {
    pub fn is_loss(&self) -> bool {
        self.ratio > TOLERATED
    }
}

#[derive(Clone)]
pub struct Ledger<'l> {
    pub bench: &'l Bench<'l>,
    /// The least speed-up for which a rule is written.
    pub margin: f64,
    pub config: Config,
    pub entries: BTreeMap<Probe, Entry>,
}

/// An edit, and what it does to the calls that it touches.
pub struct Proposal {
    config: Config,
    entries: Vec<(Probe, Entry)>,
    pub gain: f64,
}

impl Proposal {
    pub fn pays(&self) -> bool {
        self.gain > 1e-9
    }
}

impl Ledger<'_> {
    pub fn is_doubtful(&self, probe: Probe, entry: &Entry) -> bool {
        self.bench.jobs[probe.job].role == Role::Guard
            && entry.seen.print != entry.start.print
            && entry.ratio * self.margin * self.margin > 1.0
    }

    pub fn cost(&self, probe: Probe, entry: &Entry) -> f64 {
        let logarithm = entry.ratio.min(1e3).ln();
        let loss = if entry.is_loss() { LOSS_PENALTY * (1.0 + logarithm) } else { 0.0 };
        entry.weight * logarithm + loss + if self.is_doubtful(probe, entry) { DOUBT_PENALTY } else { 0.0 }
    }

    /// The calls that are to get faster.
    pub fn tuned(&self) -> impl Iterator<Item = (&Probe, &Entry)> {
        let jobs = (0..self.bench.jobs.len()).filter(|&job| self.bench.jobs[job].role == Role::Tuned);
        jobs.flat_map(|job| self.entries_of(job)).filter(|(_, entry)| entry.weight > 0.0)
    }

    /// Of the tuned calls, without penalties.
    pub fn tuned_cost(&self) -> f64 {
        self.tuned().map(|(_, entry)| entry.weight * entry.ratio.ln()).sum()
    }

    pub fn rated(&self, config: &Config, probe: Probe, weight: f64, start: Seen) -> Result<Entry> {
        self.rated_with(Loaded { config, setup: &self.bench.load(config, probe.job)? }, probe, weight, start)
    }

    fn rated_with(&self, loaded: Loaded, probe: Probe, weight: f64, start: Seen) -> Result<Entry> {
        let (seen, ratio) = self.bench.try_loaded(loaded, probe, &start, f64::INFINITY)?;
        Ok(Entry { weight, start, seen, ratio })
    }

    pub fn watch(&mut self, probes: &[(Probe, f64)]) -> Result<()> {
        let entry = |&(probe, weight): &(Probe, f64)| {
            Ok((probe, self.rated(&self.config, probe, weight, self.bench.look(self.bench.start, probe)?)?))
        };
        let entries: Vec<_> = probes.par_iter().map(entry).collect::<Result<_>>()?;
        self.entries.extend(entries);
        Ok(())
    }

    /// The watched calls of one job.
    pub fn entries_of(&self, job: usize) -> impl Iterator<Item = (&Probe, &Entry)> {
        self.entries.range(Probe::first_of(job)..Probe::first_of(job + 1))
    }

    /// The watched calls whose look-ups `config` answers otherwise, those of small jobs first.
    fn touched(&self, config: &Config) -> Vec<(Probe, &Entry)> {
        let (changed, reached) =
            (self.config.changed_blocks(config), self.config.changed_collectives(config));
        let ruled: CollectiveSet = changed.iter().map(|key| key.collective).collect();
        let bands: Vec<Span> = changed.iter().map(|key| config.band(key.band)).collect();
        let may_be_touched = |&job: &usize| {
            let reads = |ranks: u32| bands.iter().any(|band| band.contains(ranks.into()));
            reached != CollectiveSet::default() || self.bench.jobs[job].sizes().into_iter().any(reads)
        };
        let is_answered_otherwise = |lookup: &Lookup| {
            changed.contains(&config.key(lookup.knob, lookup.ranks))
                && config.answer(lookup) != self.config.answer(lookup)
        };
        let is_touched = |Entry { seen, .. }: &Entry| {
            seen.collectives.meets(reached)
                || (seen.collectives.meets(ruled) && seen.lookups.iter().any(is_answered_otherwise))
        };
        let mut jobs: Vec<usize> = (0..self.bench.jobs.len()).filter(may_be_touched).collect();
        jobs.sort_by_key(|&job| self.bench.jobs[job].ranks());
        let entries = jobs.into_iter().flat_map(|job| self.entries_of(job));
        entries.filter(|(_, entry)| is_touched(entry)).map(|(&probe, entry)| (probe, entry)).collect()
    }

    /// Gives up, and returns `None`, once the edit has lost more than `stake` on the calls seen so far.
    pub fn propose(&self, config: Config, stake: f64) -> Result<Option<Proposal>> {
        let (mut entries, mut gain) = (Vec::new(), 0.0);
        let setups = Vec::from_iter(self.bench.jobs.iter().map(|_| OnceLock::new()));
        let again = |&(probe, old): &(Probe, &Entry)| -> Result<Entry> {
            let setup = setups[probe.job].get_or_init(|| self.bench.load(&config, probe.job).map(Box::new));
            let loaded = Loaded { config: &config, setup: setup.as_ref().map_err(Clone::clone)? };
            self.rated_with(loaded, probe, old.weight, old.start.clone())
        };
        for batch in self.touched(&config).chunks(BATCH) {
            let rated: Vec<_> = batch.par_iter().map(again).collect::<Result<_>>()?;
            for (&(probe, old), new) in batch.iter().zip(rated) {
                gain += self.cost(probe, old) - self.cost(probe, &new);
                entries.push((probe, new));
            }
            if gain < -stake {
                return Ok(None);
            }
        }
        Ok(Some(Proposal { config, entries, gain }))
    }

    pub fn accept(&mut self, proposal: Proposal) {
        self.config = proposal.config;
        self.entries.extend(proposal.entries);
    }

    /// Takes the edit whatever it does.
    pub fn impose(&mut self, config: Config) -> Result<()> {
        self.propose(config, f64::INFINITY)?.into_iter().for_each(|proposal| self.accept(proposal));
        Ok(())
    }

    /// Takes the edit if it pays.
    pub fn offer(&mut self, config: Config, stake: f64) -> Result<bool> {
        let paying = self.propose(config, stake)?.filter(Proposal::pays);
        Ok(paying.map(|proposal| self.accept(proposal)).is_some())
    }
}
