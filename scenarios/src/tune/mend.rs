//! Changes the rules of a call that the guards have found to lose.

use std::cmp::Ordering::{Equal, Greater, Less};

use collsim_models::Result;
use collsim_sim::rules::Span;
use rayon::prelude::*;

use super::bench::Probe;
use super::config::{Config, File, Lookup};
use super::explore::{Depth, Explorer};
use super::jobs::Role;
use super::ledger::{Entry, Ledger, Proposal};

impl Ledger<'_> {
    /// Takes rules back from a call that loses or hardly gains, at the least cost to the others.
    pub fn mend(&mut self, probe: Probe) -> Result<()> {
        let entry = &self.entries[&probe];
        let propose = |config: Config| {
            let mended = self.rated(&config, probe, entry.weight, entry.start.clone())?;
            let stake = self.cost(probe, entry) - self.cost(probe, &mended);
            if stake > 0.0 { self.propose(config, stake) } else { Ok(None) }
        };
        let proposals: Vec<_> = self.remedies(entry).into_par_iter().map(propose).collect::<Result<_>>()?;
        let paying = proposals.into_iter().flatten().filter(Proposal::pays);
        let has_ways = entry.start.lookups.iter().any(|lookup| lookup.knob.file == File::Han);
        let is_reached = entry.seen.collectives.meets(self.bench.blank.changed_collectives(&self.config));
        paying.rev().max_by(|a, b| a.gain.total_cmp(&b.gain)).into_iter().for_each(|best| self.accept(best));
        // A call that a parameter slows may have a way round it that takes more than one rule.
        if self.entries[&probe].is_loss() && has_ways && is_reached {
            let fields = Explorer { bench: self.bench, config: &self.config, depth: Depth::EveryComponent }
                .line(&[probe], &[])?;
            self.adopt(&fields)?;
        }
        Ok(())
    }

    /// Takes back all the rules of a call for as long as it loses. Without them it is where it started, unless
    /// parameters have changed it. Then this returns false.
    pub fn withdraw_from(&mut self, probe: Probe) -> Result<bool> {
        while self.entries[&probe].is_loss() {
            let mut config = self.config.clone();
            self.entries[&probe].seen.lookups.iter().for_each(|lookup| config.set_cell(lookup, None));
            if config == self.config {
                return Ok(false);
            }
            self.impose(config)?;
        }
        Ok(true)
    }

    /// The part of its cell around `lookup` in which no tuned call reads it.
    fn between_tuned_sizes(&self, lookup: &Lookup) -> Span {
        let (mut gap, key) = (lookup.cell(), self.config.key(lookup.knob, lookup.ranks));
        let tuned = self.tuned().flat_map(|(_, entry)| &entry.seen.lookups);
        let alike = tuned.filter(|other| {
            other.ranks == lookup.ranks
                && (other.knob.file, other.knob.collective) == (key.file, key.collective)
        });
        for bytes in alike.filter_map(|other| other.bytes) {
            match Some(bytes).cmp(&lookup.bytes) {
                Less => gap.min = gap.min.max(bytes + 1),
                Greater => gap.max = gap.max.min(bytes - 1),
                Equal => {}
            }
        }
        gap
    }

    fn remedies(&self, entry: &Entry) -> Vec<Config> {
        let lookups = &entry.seen.lookups;
        let ruled: Vec<_> = lookups.iter().filter(|lookup| self.config.answer(lookup).is_some()).collect();
        // A doubt is not worth a rule that a tuned job reads, so only a loss looks further.
        let is_own = |lookup: &&&Lookup| {
            let band = self.config.band(lookup.ranks);
            entry.is_loss()
                || !self.bench.jobs.iter().any(|job| {
                    job.role == Role::Tuned && job.sizes().iter().any(|&size| band.contains(size.into()))
                })
        };
        let ruled: Vec<_> = ruled.iter().filter(is_own).copied().collect();
        let mut remedies = Vec::new();
        for withdrawn in std::iter::once(&ruled[..]).chain(ruled.chunks(1)) {
            let (mut whole, mut part) = (self.config.clone(), self.config.clone());
            for lookup in withdrawn {
                whole.set_cell(lookup, None);
                part.set(part.key(lookup.knob, lookup.ranks), self.between_tuned_sizes(lookup), None);
            }
            remedies.extend([whole, part]);
        }
        let top = lookups.iter().find(|lookup| lookup.knob.file == File::Han);
        if let Some(top) = top.filter(|_| entry.is_loss()) {
            for choice in self.bench.space.options(top).concat() {
                let mut config = self.config.clone();
                config.set_cell(top, Some(choice));
                remedies.push(config);
            }
        }
        let mut distinct = Vec::new();
        for remedy in remedies {
            if remedy != self.config && !distinct.contains(&remedy) {
                distinct.push(remedy);
            }
        }
        distinct
    }
}
