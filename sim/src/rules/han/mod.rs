//! coll/han's rule file: collectives, their levels, communicator sizes, and message sizes.

mod names;
mod read;

pub use names::{Algorithm, Component, Level, has_rules_for};

use super::{CollectiveId, Reading, Release};
use crate::Collective;

/// Everything is in file order. Lines count from 1, and are 0 in rules that were never in a file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HanRules {
    pub collectives: Vec<CollectiveRules>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CollectiveRules {
    pub id: CollectiveId,
    pub line: usize,
    pub levels: Vec<LevelRules>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LevelRules {
    pub level: Level,
    pub line: usize,
    pub blocks: Vec<Block>,
}

/// The rules for communicators of at least `min_ranks`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    pub min_ranks: u64,
    pub line: usize,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub min_bytes: u64,
    pub component: Component,
    /// `Default` unless the rule says `@algorithm`.
    pub algorithm: Algorithm,
    /// The `[ .. ]` list, which Open MPI reads and throws away.
    pub segments: Vec<u64>,
    pub line: usize,
    /// What the rule is for; written beside it.
    pub comment: String,
}

impl Rule {
    pub fn new(min_bytes: u64, component: Component, algorithm: Algorithm) -> Rule {
        Rule { min_bytes, component, algorithm, segments: Vec::new(), line: 0, comment: String::new() }
    }
}

impl HanRules {
    pub fn read(bytes: &[u8], release: Release) -> Reading<HanRules> {
        Reading::new(read::as_open_mpi(bytes, release), release, Vec::new())
    }

    /// The rule for a call on a communicator of `ranks`. At each step the last match wins, with no going back.
    pub fn find(&self, collective: Collective, level: Level, ranks: u64, bytes: u64) -> Option<&Rule> {
        let levels =
            &self.collectives.iter().rfind(|rules| rules.id.collective() == Some(collective))?.levels;
        let blocks = &levels.iter().rfind(|rules| rules.level == level)?.blocks;
        let block = blocks.iter().rfind(|block| block.min_ranks <= ranks)?;
        block.rules.iter().rfind(|rule| rule.min_bytes <= bytes)
    }
}
