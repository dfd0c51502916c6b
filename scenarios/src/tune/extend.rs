//! Carries the rules of the tuned calls to the sizes and jobs between and beyond them.

use collsim_models::Result;
use collsim_sim::rules::Span;
use collsim_sim::rules::han::Level;
use rayon::prelude::*;

use super::bench::{Probe, WIDE_ELEMENT};
use super::config::{File, Key, Lookup, Recipe};
use super::explore::TIE;
use super::jobs::{FEW_RANKS, MIDDLING_RANKS, Role};
use super::ledger::{Entry, Ledger};

/// From this size on times follow the bytes, so the last rule is left open-ended.
const ASYMPTOTIC_BYTES: u64 = 256 << 20;

impl Ledger<'_> {
    /// Drops the rules that no tuned call reads any more.
    pub fn drop_unread(&mut self) {
        let mut config = self.config.cleared();
        for lookup in self.entries.values().flat_map(|entry| &entry.seen.lookups) {
            config.set_cell(lookup, self.config.answer(lookup));
        }
        self.config = config;
    }

    /// Where the winner changes between two tuned sizes, moves the threshold down to the crossover.
    pub fn bisect_crossovers(&mut self) -> Result<()> {
        let tuned: Vec<(&Probe, &Entry)> = self.entries.iter().collect();
        let crossovers = tuned.par_windows(2).map(|pair| self.crossover(*pair[0].0, pair[1]));
        for (probe, recipe, lookups) in crossovers.collect::<Result<Vec<_>>>()?.into_iter().flatten() {
            let upwards = |lookup: &Lookup| Span { min: lookup.bytes.unwrap_or(0), ..lookup.cell() };
            self.watch(&[(probe, 0.1)])?;
            self.offer(self.edited(&recipe, &lookups, upwards), 0.01)?;
            self.entries.entry(probe).and_modify(|entry| entry.weight = 0.0);
        }
        Ok(())
    }

    /// The least size at which the recipe of the larger call is clearly the faster.
    fn crossover(
        &self,
        below: Probe,
        (&above, entry): (&Probe, &Entry),
    ) -> Result<Option<(Probe, Recipe, Vec<Lookup>)>> {
        let answers = |entry: &Entry| -> Recipe {
            let mut recipe: Recipe =
                entry.seen.lookups.iter().filter_map(|it| Some((it.knob, self.config.answer(it)?))).collect();
            recipe.dedup();
            recipe
        };
        let recipe = answers(entry);
        if (Probe { size: above.size, ..below }) != above
            || recipe.is_empty()
            || recipe == answers(&self.entries[&below])
        {
            return Ok(None);
        }
        let early = self.config.with(&recipe, &self.bench.jobs[above.job]);
        let steps = match self.bench.jobs[above.job].ranks() {
            ranks if ranks <= FEW_RANKS => 3,
            ranks if ranks <= MIDDLING_RANKS => 2,
            _ => 1,
        };
        let (mut low, mut high, mut found) = (below.size, above.size, None);
        for _ in 0..steps {
            let size = low.midpoint(high).next_multiple_of(WIDE_ELEMENT.into());
            if size >= high {
                break;
            }
            let probe = Probe { size, ..above };
            let start = self.bench.look(self.bench.start, probe)?;
            let (seen, ratio) = self.bench.try_out(&early, probe, &start, 1.0)?;
            if ratio * self.margin <= 1.0
                && ratio * TIE * TIE < self.bench.try_out(&self.config, probe, &start, TIE * TIE)?.1
            {
                (high, found) = (size, Some((probe, recipe.clone(), seen.lookups)));
            } else {
                low = size;
            }
        }
        Ok(found)
    }

    /// Lets the rule for the largest tuned size hold for all larger ones, if that size is large.
    pub fn extend_upwards(&mut self, largest: u64) -> Result<()> {
        let mut config = self.config.clone();
        for (_, entry) in
            self.entries.iter().filter(|(probe, _)| probe.size == largest && largest >= ASYMPTOTIC_BYTES)
        {
            for lookup in entry.seen.lookups.iter().filter(|lookup| lookup.bytes >= Some(ASYMPTOTIC_BYTES)) {
                let key = config.key(lookup.knob, lookup.ranks);
                let last = config.blocks.get(&key).and_then(|steps| steps.rules().last());
                if let Some((bytes, choice)) = last.filter(|(bytes, _)| bytes.max == lookup.cell().max) {
                    config.set(key, Span::from(bytes.min), Some(choice));
                }
            }
        }
        self.impose(config)
    }

    /// Gives each band between two tuned jobs the rules of the nearer one. The guards then weed them.
    pub fn extend_between_jobs(&mut self) -> Result<()> {
        let tuned: Vec<_> = self.bench.jobs.iter().filter(|job| job.role == Role::Tuned).collect();
        let mut config = self.config.clone();
        for (file, level) in
            [(File::Han, Level::Global), (File::Tuned, Level::InterNode), (File::Tuned, Level::Global)]
        {
            for pair in tuned.windows(2) {
                let [low, high] = [pair[0], pair[1]].map(|job| u64::from(job.size_at(level)));
                let is_tuned =
                    |ranks| file == File::Tuned && tuned.iter().any(|job| job.sizes().contains(&ranks));
                for band in self
                    .config
                    .bands()
                    .filter(|band| low < band.min && band.max < high && !is_tuned(band.min as u32))
                {
                    let nearer = if band.min * band.max <= low * high { low } else { high };
                    for (key, steps) in &self.config.blocks {
                        if (key.file, u64::from(key.band)) == (file, nearer) {
                            config.blocks.insert(Key { band: band.min as u32, ..*key }, steps.clone());
                        }
                    }
                }
            }
        }
        self.impose(config)
    }
}
