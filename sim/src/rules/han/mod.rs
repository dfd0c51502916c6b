//! coll/han's rule file: collectives, their levels, communicator sizes, and message sizes.

mod lint;
mod meant;
mod names;
mod port;
mod read;
mod write;

pub use names::{Algorithm, Component, Level, has_rules_for};
pub use write::Spelling;

use super::{CollectiveId, Reading, Release};
use crate::Collective;

/// The parameter that names the file, and the one without which it is not read.
pub const FILE_PARAMETER: &str = "coll_han_dynamic_rules_filename";
pub const SWITCH_PARAMETER: &str = "coll_han_use_dynamic_file_rules";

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
    /// What `release` keeps of a file, and every fault for which it drops or misreads it.
    pub fn read(bytes: &[u8], release: Release) -> Reading<HanRules> {
        Reading::of(bytes, release, HanRules::as_lines, |text, found| {
            (read::as_open_mpi(bytes, release), meant::read(text, release, found))
        })
    }

    /// Reads a file, and also lints what its author meant.
    pub fn check(bytes: &[u8], release: Release) -> Reading<HanRules> {
        HanRules::read(bytes, release).linted(|rules| rules.lint(release))
    }

    fn as_lines(&self) -> Vec<(usize, String)> {
        let mut lines = Vec::new();
        for CollectiveRules { id, levels, .. } in &self.collectives {
            for LevelRules { level, blocks, .. } in levels {
                for Block { min_ranks, rules, .. } in blocks {
                    lines.extend(rules.iter().map(|Rule { min_bytes, component, line, .. }| {
                        (
                            *line,
                            format!(
                                "{component} for {id} at {level} on {min_ranks} or more ranks, from {min_bytes} B"
                            ),
                        )
                    }));
                }
            }
        }
        lines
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
