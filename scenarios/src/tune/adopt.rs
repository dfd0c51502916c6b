//! Turns the recipes of single calls into rules that they can share.

use collsim_models::Result;
use collsim_sim::rules::Span;
use collsim_sim::rules::han::Level;

use super::bench::Probe;
use super::config::{Config, File, Lookup, Recipe};
use super::explore::{Field, TIE, Tried};
use super::ledger::Ledger;

/// Kinds of recipe that a call may try when its best one hurts other calls, unless it loses as it is.
const ATTEMPTS: usize = 6;

fn between_nodes(recipe: &Recipe) -> Recipe {
    recipe.iter().copied().filter(|(knob, _)| knob.level != Level::IntraNode).collect()
}

impl Ledger<'_> {
    /// Adopts for each call the best recipe that pays, those with most to gain first. Returns the fields that got one.
    pub fn adopt<'f>(&mut self, fields: impl IntoIterator<Item = &'f Field>) -> Result<Vec<&'f Field>> {
        let potential = |field: &Field| {
            let entry = &self.entries[&field.probe];
            entry.weight * (entry.ratio / field.tried[0].ratio).ln()
        };
        let mut order: Vec<_> = fields.into_iter().map(|field| (potential(field), field)).collect();
        order.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut adopted = Vec::new();
        for (_, field) in order {
            let attempts = if self.entries[&field.probe].is_loss() { usize::MAX } else { ATTEMPTS };
            let mut kinds = Vec::new();
            for tried in &field.tried {
                let kind = Vec::from_iter(
                    between_nodes(&tried.recipe).into_iter().map(|(knob, it)| (knob, it.plain())),
                );
                if kinds.len() == attempts || !self.is_worth(field.probe, tried.ratio) {
                    break;
                }
                if !kinds.contains(&kind) && self.offer_forms(field.probe, tried)? {
                    adopted.push(field);
                    break;
                }
                kinds.extend((!kinds.contains(&kind)).then_some(kind));
            }
        }
        Ok(adopted)
    }

    fn is_worth(&self, probe: Probe, ratio: f64) -> bool {
        let entry = &self.entries[&probe];
        (ratio * self.margin <= 1.0 && ratio * TIE.sqrt() < entry.ratio)
            || (entry.is_loss() && ratio < entry.ratio)
    }

    /// Offers a recipe as it is, then with rules for the jobs that share its rule of HAN, then without its
    /// rules for within a node.
    fn offer_forms(&mut self, probe: Probe, Tried { recipe, seen, .. }: &Tried) -> Result<bool> {
        let [whole, outer] =
            [recipe, &between_nodes(recipe)].map(|it| self.edited(it, &seen.lookups, Lookup::cell));
        let mut forms =
            vec![whole.clone(), self.widened(whole, &seen.lookups), self.widened(outer, &seen.lookups)];
        forms.dedup();
        let entry = self.entries[&probe].clone();
        for config in forms {
            let new = self.rated(&config, probe, entry.weight, entry.start.clone())?;
            let stake = self.cost(probe, &entry) - self.cost(probe, &new);
            if self.is_worth(probe, new.ratio) && self.offer(config, stake)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// HAN's rule also reaches the jobs that have as many ranks on fewer nodes. This gives their leaders the same
    /// rules as those of the call, unless they have some.
    fn widened(&self, mut config: Config, lookups: &[Lookup]) -> Config {
        let Some(top) = lookups.iter().find(|lookup| lookup.knob.file == File::Han) else { return config };
        let band = config.band(top.ranks);
        for lookup in lookups.iter().filter(|lookup| lookup.knob.level == Level::InterNode) {
            for job in self.bench.jobs.iter().filter(|job| band.contains(job.ranks().into())) {
                let fewer = Lookup { ranks: job.nodes, ..*lookup };
                if (2..lookup.ranks).contains(&job.nodes) && config.answer(&fewer).is_none() {
                    config.set_cell(&fewer, config.answer(lookup));
                }
            }
        }
        config
    }

    pub fn edited(&self, recipe: &Recipe, lookups: &[Lookup], sizes: impl Fn(&Lookup) -> Span) -> Config {
        let mut config = self.config.clone();
        for &(knob, choice) in recipe {
            for lookup in lookups.iter().filter(|lookup| lookup.knob == knob) {
                config.set(config.key(knob, lookup.ranks), sizes(lookup), Some(choice));
            }
        }
        config
    }
}
