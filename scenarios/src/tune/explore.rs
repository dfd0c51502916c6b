//! Finds good recipes for one collective on one job, as if its calls had the rule files to themselves.
//!
//! Only small jobs, and a few sizes on middling ones, have every knob swept. All other calls try what won at
//! the sizes beside them and on the next smaller job, and then adjust its segment size or channels.

use collsim_models::Result;

use super::bench::{Bench, Probe, Seen};
use super::config::{Choice, Config, File, Knob, Lookup, Recipe};
use super::jobs::{FEW_RANKS, MIDDLING_RANKS};
use super::ledger::TOLERATED;

/// Times this close are a tie, which goes to the simpler recipe or to that of the size before.
pub const TIE: f64 = 1.01;
/// A recipe this much slower than the best may still win on a larger job.
const PROMISING: f64 = 1.35;
/// A component this much slower than the best is not worth tuning from within, unless it already beats the start.
const HOPELESS: f64 = 2.5;

/// Where no smaller job or size gains this much, a call that is slow to simulate is left alone.
const NOTABLE_GAIN: f64 = 1.04;

/// Up to this size, even the shortest segments and the fewest channels are quick to simulate.
const SHORT_CALL: u64 = 1 << 20;

/// Beyond a buffer of this size, the order of the recipes no longer changes.
const HUGE_BUFFER: u64 = 1 << 30;

#[derive(Clone)]
pub struct Tried {
    pub recipe: Recipe,
    /// Over the time of the starting configuration.
    pub ratio: f64,
    pub seen: Seen,
}

impl Tried {
    /// What it tells HAN to do with the call.
    fn top(&self) -> Option<Choice> {
        self.recipe.iter().find(|(knob, _)| knob.file == File::Han).map(|&(_, choice)| choice)
    }
}

/// One size, with what has been tried on it, best first.
#[derive(Clone)]
pub struct Field {
    pub probe: Probe,
    pub start: Seen,
    pub tried: Vec<Tried>,
    /// A simulation is given up once it is this much slower than the best.
    pub leeway: f64,
    /// If one rule serves all sizes: the longest call with its start, which a recipe must not slow either.
    pub longest: Option<(Probe, Seen)>,
}

impl Field {
    fn has_gain(&self) -> bool {
        self.tried[0].ratio * NOTABLE_GAIN < 1.0
    }

    fn best_with(&self, top: Option<Choice>) -> Option<&Tried> {
        self.tried.iter().find(|tried| tried.top() == top)
    }

    /// The best few that differ in their algorithms.
    fn promising(&self, most: usize) -> Vec<Recipe> {
        let mut picked: Vec<&Tried> = Vec::new();
        // The empty recipe means something else on every job.
        let named = self.tried.iter().filter(|tried| !tried.recipe.is_empty());
        for tried in named.filter(|tried| tried.ratio <= PROMISING * self.tried[0].ratio) {
            if picked.len() < most
                && picked.iter().all(|other| other.seen.algorithms != tried.seen.algorithms)
            {
                picked.push(tried);
            }
        }
        picked.into_iter().map(|tried| tried.recipe.clone()).collect()
    }
}

fn with(recipe: &Recipe, knob: Knob, choice: Choice) -> Recipe {
    let mut recipe = recipe.clone();
    match recipe.iter_mut().find(|(known, _)| *known == knob) {
        Some(entry) => entry.1 = choice,
        None => recipe.push((knob, choice)),
    }
    recipe
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    Usual,
    /// Also tunes the components that are far behind the best.
    EveryComponent,
    /// Sweeps every value of every knob at every size.
    Thorough,
}

pub struct Explorer<'e> {
    pub bench: &'e Bench<'e>,
    pub config: &'e Config,
    pub depth: Depth,
}

impl Explorer<'_> {
    fn attempt(&self, field: &mut Field, recipe: Recipe) -> Result<f64> {
        if let Some(known) = field.tried.iter().find(|tried| tried.recipe == recipe) {
            return Ok(known.ratio);
        }
        // What beats the start may be needed when better recipes hurt other calls.
        let worst = field.tried.first().map_or(f64::INFINITY, |best| (field.leeway * best.ratio).max(1.0));
        let config = self.config.with(&recipe, &self.bench.jobs[field.probe.job]);
        let is_barred = match &field.longest {
            Some((longest, start)) => self.bench.try_out(&config, *longest, start, TOLERATED)?.1 > TOLERATED,
            None => false,
        };
        let (seen, ratio) = match is_barred {
            true => (field.start.clone(), f64::INFINITY),
            false => self.bench.try_out(&config, field.probe, &field.start, worst)?,
        };
        let position = field.tried.partition_point(|tried| tried.ratio <= ratio);
        field.tried.insert(position, Tried { recipe, ratio, seen });
        Ok(ratio)
    }

    /// `probes` ascend in size. `smaller` are the fields of the next smaller job, if there is one.
    pub fn line(&self, probes: &[Probe], smaller: &[Field]) -> Result<Vec<Field>> {
        let mut fields: Vec<Field> = Vec::new();
        let (start, last) = (self.bench.start, probes[probes.len() - 1]);
        let seen = self.bench.look(start, last)?;
        let is_sizeless = seen.lookups.iter().all(|lookup| lookup.bytes.is_none());
        let is_stuck = is_sizeless && !self.bench.can_simulate(start, last, &seen)?;
        let longest = is_sizeless.then_some((last, seen));
        for (position, &probe) in probes.iter().enumerate() {
            let ranks = self.bench.jobs[probe.job].ranks();
            let (sweeps, climbs, breadth) = match ranks {
                _ if self.depth == Depth::Thorough => (true, true, 4),
                _ if position > 0
                    && probe.operation.collective.is_blockwise()
                    && probe.size * u64::from(ranks) > HUGE_BUFFER =>
                {
                    (false, false, 1)
                }
                _ if ranks <= FEW_RANKS / 2 || (ranks <= FEW_RANKS && smaller.is_empty()) => (true, true, 4),
                _ if ranks <= FEW_RANKS || smaller.is_empty() => {
                    ((probes.len() - 1 - position).is_multiple_of(3) || position == 0, true, 3)
                }
                _ if ranks <= MIDDLING_RANKS => (false, position % 2 == 0, 2),
                _ => (false, position % 4 == 0, 2 - position % 2),
            };
            let leeway = match sweeps {
                _ if self.depth > Depth::Usual => f64::INFINITY,
                true => HOPELESS,
                false => PROMISING,
            };
            let start = self.bench.look(self.bench.start, probe)?;
            let mut field = Field { probe, start, tried: Vec::new(), leeway, longest: longest.clone() };
            self.attempt(&mut field, Recipe::new())?;
            let mut nearby =
                smaller.iter().take(position + 2).skip(position.saturating_sub(3)).chain(fields.last());
            let has_prospects =
                self.depth == Depth::Thorough || smaller.is_empty() || nearby.any(Field::has_gain);
            if is_stuck || (!has_prospects && self.bench.is_costly(probe, &field.start)?) {
                fields.push(field);
                continue;
            }
            let before = fields.last().map(|before| before.promising(if sweeps { breadth } else { 1 }));
            // On a larger job each rank's share of a message is smaller, so what won on shorter ones may win.
            let beside = [(position, breadth), (position.saturating_sub(2), 1)].into_iter();
            let beside = beside.filter_map(|(position, most)| Some(smaller.get(position)?.promising(most)));
            for recipe in before.into_iter().chain(beside).flatten() {
                let recipe = self.coarsened(recipe, probe);
                self.attempt(&mut field, recipe)?;
            }
            if sweeps {
                self.sweep(&mut field, fields.last())?;
            } else if climbs {
                let best = field.tried[0].clone();
                best.seen
                    .lookups
                    .iter()
                    .try_fold(best.recipe, |recipe, lookup| self.climb(&mut field, recipe, lookup))?;
            }
            fields.push(field);
        }
        for position in (1..fields.len()).rev() {
            let larger = fields[position].tried[0].recipe.clone();
            self.attempt(&mut fields[position - 1], larger)?;
        }
        self.settle_ties(&mut fields)?;
        Ok(fields)
    }

    /// Fits the recipe of another call to this one.
    fn coarsened(&self, mut recipe: Recipe, probe: Probe) -> Recipe {
        let job = &self.bench.jobs[probe.job];
        for (knob, choice) in &mut recipe {
            let lookup = Lookup { knob: *knob, ranks: job.size_at(knob.level), bytes: Some(probe.size) };
            *choice = self.bench.space.coarsened(*choice, &lookup);
        }
        recipe
    }

    /// Tunes each way of running the call, knob by knob.
    fn sweep(&self, field: &mut Field, before: Option<&Field>) -> Result<()> {
        let is_top = |lookup: &&Lookup| {
            lookup.knob.file == File::Han && lookup.knob.collective == field.probe.operation.collective
        };
        let mut tops = vec![None];
        if let Some(top) = field.start.lookups.iter().find(is_top).copied() {
            for choice in self.bench.space.options(&top).concat() {
                self.attempt(field, vec![(top.knob, choice)])?;
                tops.push(Some(choice));
            }
        }
        let mut swept = Vec::new();
        for top in tops {
            if let Some(earlier) = before.and_then(|before| before.best_with(top)) {
                self.attempt(field, earlier.recipe.clone())?;
            }
            let Some(Tried { mut recipe, ratio, seen }) = field.best_with(top).cloned() else { continue };
            let is_flat = seen.lookups.iter().filter(|lookup| lookup.knob.file != File::Han).count() == 1;
            if swept.contains(&seen.print)
                || !(self.depth >= Depth::EveryComponent
                    || is_flat
                    || ratio < 1.0
                    || ratio <= HOPELESS * field.tried[0].ratio)
            {
                continue;
            }
            swept.push(seen.print);
            let mut turned = Vec::new();
            for lookup in seen.lookups.iter().filter(|lookup| lookup.knob.file != File::Han) {
                if !turned.contains(&lookup.knob) {
                    turned.push(lookup.knob);
                    recipe = self.turn(field, recipe, lookup)?;
                }
            }
        }
        Ok(())
    }

    /// Tries every algorithm for one knob, and the segment sizes of the best few.
    fn turn(&self, field: &mut Field, recipe: Recipe, lookup: &Lookup) -> Result<Recipe> {
        let is_quick = lookup.ranks <= FEW_RANKS / 2 && field.probe.size <= SHORT_CALL;
        let mut entrants = Vec::new();
        for ladder in self.bench.space.options(lookup) {
            let rungs = ladder.iter().enumerate();
            let rungs = rungs.filter(|&(rung, _)| {
                self.depth == Depth::Thorough
                    || rung == ladder.len() - 1
                    || rung == (ladder.len() - 1) / 2
                    || (rung == 0 && is_quick)
            });
            let rungs = rungs.map(|(_, &choice)| with(&recipe, lookup.knob, choice)).collect();
            entrants.extend(self.fastest(field, rungs)?);
        }
        entrants.sort_by(|a, b| a.0.total_cmp(&b.0));
        let finalists = entrants.into_iter().take(3).map(|(_, entrant)| self.climb(field, entrant, lookup));
        let finalists = finalists.collect::<Result<_>>()?;
        let held = self.attempt(field, recipe.clone())?;
        Ok(self
            .fastest(field, finalists)?
            .filter(|(ratio, _)| ratio * TIE.sqrt() < held)
            .map_or(recipe, |(_, best)| best))
    }

    /// Of equals, the last: ladders end with their plainest rung.
    fn fastest(&self, field: &mut Field, recipes: Vec<Recipe>) -> Result<Option<(f64, Recipe)>> {
        let rated =
            recipes.into_iter().rev().map(|recipe| Ok((self.attempt(field, recipe.clone())?, recipe)));
        Ok(rated.collect::<Result<Vec<_>>>()?.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)))
    }

    /// Moves one knob along its ladder for as long as that helps.
    fn climb(&self, field: &mut Field, mut recipe: Recipe, lookup: &Lookup) -> Result<Recipe> {
        let Some(&(knob, choice)) = recipe.iter().find(|(knob, _)| *knob == lookup.knob) else {
            return Ok(recipe);
        };
        let ladders = self.bench.space.options(lookup);
        let place = |ladder: &Vec<Choice>| ladder.iter().position(|&rung| rung == choice);
        let Some((ladder, start)) = ladders.iter().find_map(|ladder| Some((ladder, place(ladder)?))) else {
            return Ok(recipe);
        };
        let mut held = self.attempt(field, recipe.clone())?;
        let (lower, higher): (Vec<_>, Vec<_>) =
            (ladder[..start].iter().rev().collect(), ladder[start + 1..].iter().collect());
        for rungs in [higher, lower] {
            let before = held;
            for &rung in rungs {
                let next = with(&recipe, knob, rung);
                let ratio = self.attempt(field, next.clone())?;
                // A short call may use fewer channels or segments than it is allowed, on several rungs in a row.
                if ratio == held {
                    continue;
                }
                if ratio * TIE.sqrt() >= held {
                    break;
                }
                (recipe, held) = (next, ratio);
            }
            if held < before {
                break;
            }
        }
        Ok(recipe)
    }

    /// Among near-ties, puts the winner of the size before first, or else the shortest recipe.
    fn settle_ties(&self, fields: &mut [Field]) -> Result<()> {
        let mut held = Recipe::new();
        for field in fields {
            if !held.is_empty() {
                self.attempt(field, held.clone())?;
            }
            let ties = field.tried.partition_point(|tried| tried.ratio <= TIE * field.tried[0].ratio);
            field.tried[..ties].sort_by_key(|tried| (tried.recipe != held, tried.recipe.len()));
            held = field.tried[0].recipe.clone();
        }
        Ok(())
    }
}
