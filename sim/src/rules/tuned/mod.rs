//! coll/tuned's rule files: classic, version 2 and JSON.
//!
//! All three become ranges in which the first match wins. A classic file's thresholds are turned into
//! the ranges that the chosen release gives them, so a look-up needs no release.

mod classic;
mod json;
mod lint;
mod meant;
mod names;
mod port;
mod write;

pub use names::{Traits, algorithm_name, algorithm_names};
pub use write::Syntax;

pub(super) use classic::VERSION_PREFIX;
pub use json::is_json;

use super::{CollectiveId, Reading, Release, Span};
use crate::Collective;

/// The parameter that names the file, and the one without which neither it nor a forced algorithm counts.
pub const FILE_PARAMETER: &str = "coll_tuned_dynamic_rules_filename";
pub const SWITCH_PARAMETER: &str = "coll_tuned_use_dynamic_rules";

/// Everything is in file order. Lines count from 1, and are 0 in rules that were never in a file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TunedRules {
    pub collectives: Vec<CollectiveRules>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CollectiveRules {
    pub id: CollectiveId,
    pub line: usize,
    pub blocks: Vec<Block>,
}

/// The rules for some communicators.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    pub ranks: Span,
    pub distribution: Distribution,
    pub line: usize,
    pub rules: Vec<Rule>,
}

/// How a communicator's ranks lie on the nodes. Only JSON files can ask for one.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, strum::Display, strum::EnumString, strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Distribution {
    /// In a rule: every communicator. In a look-up: one that is neither of the others.
    #[default]
    Any,
    SingleNode,
    /// Open MPI knows this only of derived communicators, such as HAN's; never of `MPI_COMM_WORLD`.
    OnePerNode,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub bytes: Span,
    pub choice: Choice,
    pub line: usize,
    /// What the rule is for; written beside it.
    pub comment: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Choice {
    /// 0 passes the decision on. A classic file may hold an id that the release lacks.
    pub algorithm: u32,
    pub fanout: u32,
    pub segment_bytes: u32,
    /// `None` where the rule leaves it to `coll_tuned_alltoall_algorithm_max_requests`.
    pub max_requests: Option<u32>,
}

impl Rule {
    pub fn new(bytes: Span, choice: Choice) -> Rule {
        Rule { bytes, choice, line: 0, comment: String::new() }
    }
}

impl TunedRules {
    /// What `release` keeps of a file in any of the formats, and every fault for which it drops or misreads it.
    pub fn read(bytes: &[u8], release: Release) -> Reading<TunedRules> {
        Reading::of(bytes, release, TunedRules::as_lines, |text, found| {
            let (as_json, meant) = if is_json(bytes) {
                json::read(text, release, found)
            } else {
                (None, meant::read(text, release, found))
            };
            (as_json.unwrap_or_else(|| classic::as_open_mpi(bytes, release)), meant)
        })
    }

    /// Reads a file, and also lints what its author meant.
    pub fn check(bytes: &[u8], release: Release) -> Reading<TunedRules> {
        TunedRules::read(bytes, release).linted(|rules| rules.lint(release))
    }

    fn as_lines(&self) -> Vec<(usize, String)> {
        let mut lines = Vec::new();
        for CollectiveRules { id, blocks, .. } in &self.collectives {
            for Block { ranks, rules, .. } in blocks {
                lines.extend(rules.iter().map(|Rule { bytes, choice, line, .. }| {
                    let Choice { algorithm, fanout, segment_bytes, .. } = choice;
                    let (ranks, bytes) = (ranks.min.max(1), bytes.min);
                    let choice =
                        format!("algorithm {algorithm}, fan-out {fanout} and segment size {segment_bytes}");
                    (*line, format!("{choice} for {id} on {ranks} or more ranks, from {bytes} B"))
                }));
            }
        }
        lines
    }

    /// A repeated collective replaces the earlier one.
    fn in_force(&self, id: CollectiveId) -> Option<&CollectiveRules> {
        self.collectives.iter().rfind(|rules| rules.id == id)
    }

    /// The block that a communicator gets when it is created.
    pub fn block(&self, collective: Collective, ranks: u64, distribution: Distribution) -> Option<&Block> {
        let blocks = &self.in_force(CollectiveId::of(collective)?)?.blocks;
        blocks.iter().find(|block| block.ranks_on(distribution).contains(ranks))
    }

    /// The rule for a call. Its algorithm may be 0.
    pub fn find(
        &self,
        collective: Collective,
        ranks: u64,
        distribution: Distribution,
        bytes: u64,
    ) -> Option<&Rule> {
        self.block(collective, ranks, distribution)?.find(bytes)
    }
}

impl Block {
    pub fn find(&self, bytes: u64) -> Option<&Rule> {
        self.rules.iter().find(|rule| rule.bytes.contains(bytes))
    }

    /// The sizes that it serves among communicators of one distribution.
    fn ranks_on(&self, distribution: Distribution) -> Span {
        if [Distribution::Any, distribution].contains(&self.distribution) { self.ranks } else { Span::EMPTY }
    }
}
