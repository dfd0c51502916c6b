//! What Open MPI makes of a classic or version 2 file. Counts drive everything; there are no names.

use collsim_models::Result;

use super::{Block, Choice, CollectiveRules, Distribution, Rule, TunedRules};
use crate::rules::scanner::Scanner;
use crate::rules::{CollectiveId, Release, Span};

pub(in crate::rules) const VERSION_PREFIX: &str = "rule-file-version-";

/// The rules that the release keeps, or the cause for which it drops them all.
pub(super) fn as_open_mpi(bytes: &[u8], release: Release) -> Result<TunedRules> {
    let mut file = Scanner::new(bytes);
    let version = release.dialect().tuned_version_2.then(|| file.number_after(VERSION_PREFIX)).flatten();
    let fifth_column = version.is_some_and(|version| version > 1);

    let count = file.non_negative("the number of collectives")?;
    if count > CollectiveId::COUNT as u64 {
        let cause = format!(
            "it reads {count} as the number of collectives, of which there are {}",
            CollectiveId::COUNT
        );
        return Err(file.fault(cause));
    }
    let collectives =
        (0..count).map(|_| collective(&mut file, fifth_column, release)).collect::<Result<_>>()?;
    Ok(TunedRules { collectives })
}

fn collective(file: &mut Scanner, fifth_column: bool, release: Release) -> Result<CollectiveRules> {
    let number = file.integer("a collective id")?;
    let id = CollectiveId::from_number(number)
        .ok_or_else(|| file.fault(format!("it reads {number} where a collective id is due")))?;
    let line = file.line;
    let mut blocks = file.counted("the number of communicator sizes", |file, _| {
        let ranks = Span::from(file.non_negative("a communicator size")?);
        let line = file.line;
        let rules =
            file.counted("the number of rules", |file, index| rule(file, index, fifth_column, release))?;
        Ok(Block { ranks, distribution: Distribution::Any, line, rules })
    })?;
    close_ranges(&mut blocks, release);
    Ok(CollectiveRules { id, line, blocks })
}

fn rule(file: &mut Scanner, index: u64, fifth_column: bool, release: Release) -> Result<Rule> {
    let min_bytes = file.non_negative("a message size")?;
    if index == 0 && min_bytes > 0 {
        return Err(
            file.fault(format!("it reads {min_bytes} as a block's first message size, which must be 0"))
        );
    }
    let line = file.line;
    let choice = Choice {
        algorithm: file.non_negative("an algorithm id")? as u32,
        fanout: file.non_negative("a fan-out")? as u32,
        segment_bytes: file.non_negative("a segment size")? as u32,
        max_requests: if fifth_column && file.digit_follows_on_line() {
            Some(file.non_negative("the number of requests")? as u32)
        } else {
            unstated_requests(release)
        },
    };
    Ok(Rule { line, ..Rule::new(Span::from(min_bytes), choice) })
}

/// What a rule without a fifth column gets.
pub(super) fn unstated_requests(release: Release) -> Option<u32> {
    (!release.dialect().tuned_version_2).then_some(0)
}

/// Turns thresholds, held as open-ended spans, into the ranges that the release's look-up gives them.
pub(super) fn close_ranges(blocks: &mut [Block], release: Release) {
    let shifted = release.dialect().tuned_sizes_end_blocks;
    let thresholds: Vec<u64> = blocks.iter().map(|block| block.ranks.min).collect();
    let ends = if shifted { thresholds.split_last().map(|ends| ends.1) } else { thresholds.get(1..) };
    close(blocks.iter_mut().map(|block| &mut block.ranks), ends.unwrap_or_default());
    for block in blocks {
        let ends: Vec<u64> = block.rules.iter().skip(1).map(|rule| rule.bytes.min).collect();
        close(block.rules.iter_mut().map(|rule| &mut rule.bytes), &ends);
    }
}

/// The search stops at the first entry that is too large, so a span starts where all before it have ended.
fn close<'s>(spans: impl Iterator<Item = &'s mut Span>, ends: &[u64]) {
    let mut start = 0;
    for (index, span) in spans.enumerate() {
        let end = ends.get(index).copied();
        *span = Span::until(start, end);
        start = start.max(end.unwrap_or(0));
    }
}
