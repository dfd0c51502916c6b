//! What the search edits: parameters, and rules as step functions of the message size.
//!
//! A rule file knows only a collective, a communicator's size and a message's size. So does a [`Config`],
//! which therefore cannot hold a choice that no file could express.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use collsim_models::GpuProtocol;
use collsim_sim::rules::{Span, han, nccl, tuned};
use collsim_sim::{Collective, Operation};

use super::jobs::Job;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum File {
    Han,
    Tuned,
    Tuner,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    Han(han::Component, han::Algorithm),
    Tuned(tuned::Choice),
    Tuner(nccl::Algorithm, GpuProtocol, i32),
}

impl Choice {
    /// Without its segment size or number of channels.
    pub fn plain(self) -> Choice {
        match self {
            Choice::Han(..) => self,
            Choice::Tuned(choice) => {
                Choice::Tuned(tuned::Choice { algorithm: choice.algorithm, ..Default::default() })
            }
            Choice::Tuner(algorithm, protocol, _) => Choice::Tuner(algorithm, protocol, 0),
        }
    }
}

/// A decision that a call passes through, whatever the job and the size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Knob {
    pub file: File,
    pub collective: Collective,
    pub level: han::Level,
}

/// Choices for some of a call's knobs.
pub type Recipe = Vec<(Knob, Choice)>;

/// A question that a call puts to a rule file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lookup {
    pub knob: Knob,
    pub ranks: u32,
    /// `None` if the size of the call plays no part.
    pub bytes: Option<u64>,
}

impl Lookup {
    /// The sizes that are tuned together with this one: its doubling.
    pub fn cell(&self) -> Span {
        match self.bytes {
            None => Span::ALL,
            Some(0..16) => Span::until(0, Some(16)),
            Some(bytes) => Span::until(1 << bytes.ilog2(), 2u64.checked_pow(bytes.ilog2() + 1)),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CollectiveSet(u32);

impl CollectiveSet {
    const ALL: CollectiveSet = CollectiveSet(u32::MAX);

    pub fn meets(self, other: CollectiveSet) -> bool {
        self.0 & other.0 != 0
    }

    pub fn with(self, other: CollectiveSet) -> CollectiveSet {
        CollectiveSet(self.0 | other.0)
    }
}

impl FromIterator<Collective> for CollectiveSet {
    fn from_iter<I: IntoIterator<Item = Collective>>(collectives: I) -> CollectiveSet {
        CollectiveSet(collectives.into_iter().fold(0, |bits, collective| bits | 1 << collective as u32))
    }
}

/// One block of a rule file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub file: File,
    pub collective: Collective,
    /// The least communicator size of its band.
    pub band: u32,
}

/// From each size on, until the next: a choice, or `None` for that of the starting configuration.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Steps(BTreeMap<u64, Option<Choice>>);

impl Steps {
    pub fn get(&self, bytes: u64) -> Option<Choice> {
        *self.0.range(..=bytes).next_back()?.1
    }

    fn set(&mut self, bytes: Span, choice: Option<Choice>) {
        let after = bytes.max.checked_add(1).map(|end| (end, self.get(end)));
        self.0.retain(|&start, _| !bytes.contains(start));
        self.0.extend(after.into_iter().chain([(bytes.min, choice)]));
        let mut before = None;
        self.0.retain(|_, choice| std::mem::replace(&mut before, *choice) != *choice);
    }

    pub fn rules(&self) -> impl Iterator<Item = (Span, Choice)> {
        let ends = self.0.keys().skip(1).copied().map(Some).chain([None]);
        self.0
            .iter()
            .zip(ends)
            .filter_map(|((&start, &choice), end)| Some((Span::until(start, end), choice?)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// Those that differ from the starting configuration.
    pub parameters: BTreeMap<String, String>,
    pub blocks: BTreeMap<Key, Arc<Steps>>,
    /// Where each band of communicator sizes starts, in ascending order from 1.
    bands: Arc<[u32]>,
}

impl Config {
    /// Each of `exact` gets a band to itself. The others end at powers of two, as Open MPI's own do.
    pub fn new(exact: impl IntoIterator<Item = u32>) -> Config {
        let edges = exact.into_iter().flat_map(|ranks| [ranks, ranks + 1]);
        let bands = BTreeSet::from_iter(edges.chain((0..u32::BITS).map(|power| 1 << power)));
        Config { parameters: BTreeMap::new(), blocks: BTreeMap::new(), bands: bands.into_iter().collect() }
    }

    pub fn bands(&self) -> impl Iterator<Item = Span> {
        self.bands.iter().map(|&start| self.band(start))
    }

    pub fn band(&self, ranks: u32) -> Span {
        let next = self.bands.partition_point(|&start| start <= ranks).max(1);
        Span::until(self.bands[next - 1].into(), self.bands.get(next).map(|&end| end.into()))
    }

    pub fn key(&self, Knob { file, collective, .. }: Knob, ranks: u32) -> Key {
        Key { file, collective, band: self.band(ranks).min as u32 }
    }

    pub fn answer(&self, lookup: &Lookup) -> Option<Choice> {
        self.blocks.get(&self.key(lookup.knob, lookup.ranks))?.get(lookup.bytes.unwrap_or(0))
    }

    pub fn set(&mut self, key: Key, bytes: Span, choice: Option<Choice>) {
        let steps = Arc::make_mut(self.blocks.entry(key).or_default());
        steps.set(bytes, choice);
        if steps.0.is_empty() {
            self.blocks.remove(&key);
        }
    }

    pub fn set_cell(&mut self, lookup: &Lookup, choice: Option<Choice>) {
        self.set(self.key(lookup.knob, lookup.ranks), lookup.cell(), choice);
    }

    /// Only the blocks that communicators of these sizes read.
    pub fn narrowed(&self, sizes: [u32; 3]) -> Config {
        let bands = sizes.map(|ranks| self.band(ranks).min as u32);
        let blocks = self.blocks.iter().filter(|(key, _)| bands.contains(&key.band));
        Config {
            parameters: self.parameters.clone(),
            blocks: blocks.map(|(&key, steps)| (key, steps.clone())).collect(),
            bands: self.bands.clone(),
        }
    }

    /// For one job, with `recipe` holding for all sizes.
    pub fn with(&self, recipe: &Recipe, job: &Job) -> Config {
        let mut config = self.narrowed(job.sizes());
        for &(knob, choice) in recipe {
            config.set(config.key(knob, job.size_at(knob.level)), Span::ALL, Some(choice));
        }
        config
    }

    /// The same parameters and bands, without rules.
    pub fn cleared(&self) -> Config {
        Config { blocks: BTreeMap::new(), ..self.clone() }
    }

    /// The blocks in which the two differ.
    pub fn changed_blocks(&self, other: &Config) -> BTreeSet<Key> {
        let (mut own, mut changed) = (self.blocks.iter().peekable(), BTreeSet::new());
        for (key, steps) in &other.blocks {
            changed.extend(std::iter::from_fn(|| own.next_if(|(only, _)| *only < key)).map(|(only, _)| only));
            if own.next_if(|(same, _)| *same == key).is_none_or(|(_, twin)| twin != steps) {
                changed.insert(*key);
            }
        }
        changed.extend(own.map(|(only, _)| only));
        changed
    }

    /// Those on which the parameters that differ act. A parameter that names no collective acts on all.
    pub fn changed_collectives(&self, other: &Config) -> CollectiveSet {
        let names = self.parameters.keys().chain(other.parameters.keys());
        let changed = names.filter(|&name| self.parameters.get(name) != other.parameters.get(name));
        let named = |name: &String| {
            let operation = name.split('_').find_map(|word| word.parse::<Operation>().ok());
            operation.map_or(CollectiveSet::ALL, |operation| [operation.collective].into_iter().collect())
        };
        changed.map(named).fold(CollectiveSet::default(), CollectiveSet::with)
    }

    /// One file's blocks for one collective, by ascending band.
    pub fn blocks_of(&self, file: File, collective: Collective) -> impl Iterator<Item = (Key, &Steps)> {
        let key = |band| Key { file, collective, band };
        self.blocks.range(key(0)..=key(u32::MAX)).map(|(&key, steps)| (key, &**steps))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn steps_hold_what_was_set_last(edits in prop::collection::vec((0u64..40, 0u64..40, 0i32..3), 0..12)) {
            let (mut steps, mut plain) = (Steps::default(), [None; 90]);
            for (min, length, channels) in edits {
                let choice = (channels > 0).then_some(Choice::Tuner(nccl::Algorithm::Ring, GpuProtocol::Ll, channels));
                steps.set(Span { min, max: min + length }, choice);
                plain[min as usize..=(min + length) as usize].fill(choice);
            }
            prop_assert!((0..).zip(plain).all(|(bytes, choice)| steps.get(bytes) == choice));
            let runs = plain.chunk_by(|a, b| a == b).filter(|run| run[0].is_some());
            prop_assert_eq!(steps.rules().count(), runs.count());
        }
    }
}
