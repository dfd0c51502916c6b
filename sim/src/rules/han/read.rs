//! What Open MPI makes of a HAN file. Counts drive everything; lines mean nothing.

use collsim_models::c_numbers::{Base, whole_number};
use collsim_models::{Diagnostic, Result};

use super::{Algorithm, Block, CollectiveRules, Component, HanRules, Level, LevelRules, Rule};
use crate::rules::scanner::Scanner;
use crate::rules::{CollectiveId, Release};

/// The rules that the release keeps, or the cause for which it drops them all.
pub(super) fn as_open_mpi(bytes: &[u8], release: Release) -> Result<HanRules> {
    if !release.dialect().han {
        return Err(Diagnostic::error("coll/han came with Open MPI 4.1"));
    }
    let mut file = Scanner::new(bytes);
    let collectives = file.counted("the number of collectives", |file, _| collective(file, release))?;
    if collectives.is_empty() {
        return Err(file.fault("it reads 0 as the number of collectives"));
    }
    Ok(HanRules { collectives })
}

fn collective(file: &mut Scanner, release: Release) -> Result<CollectiveRules> {
    let word = file.word("a collective")?;
    let id = CollectiveId::from_name(&word)
        .or_else(|| CollectiveId::from_number(whole_number(&word, Base::Decimal)?))
        .ok_or_else(|| file.fault(format!("it reads `{word}` where a collective is due")))?;
    let line = file.line;
    let levels = file.counted("the number of levels", |file, _| level(file, id, release))?;
    Ok(CollectiveRules { id, line, levels })
}

fn level(file: &mut Scanner, id: CollectiveId, release: Release) -> Result<LevelRules> {
    let named = release.dialect().han_level_names;
    let word = if named { file.word("a level")? } else { file.integer("a level")?.to_string() };
    let level = (word.parse().ok())
        .or_else(|| Level::from_number(whole_number(&word, Base::Decimal)?))
        .ok_or_else(|| file.fault(format!("it reads `{word}` where a level is due")))?;
    let line = file.line;
    let blocks = file.counted("the number of communicator sizes", |file, index| {
        let min_ranks = file.non_negative("a communicator size")?;
        if min_ranks == 0 || (index == 0 && min_ranks > 1) {
            let cause =
                format!("it reads {min_ranks} as a communicator size, and a level's sizes must start at 1");
            return Err(file.fault(cause));
        }
        let line = file.line;
        let rules = file.counted("the number of rules", |file, index| rule(file, index, id, release))?;
        Ok(Block { min_ranks, line, rules })
    })?;
    Ok(LevelRules { level, line, blocks })
}

fn rule(file: &mut Scanner, index: u64, id: CollectiveId, release: Release) -> Result<Rule> {
    let min_bytes = file.size("a message size")?;
    if index == 0 && min_bytes > 1 {
        return Err(
            file.fault(format!("it reads {min_bytes} as a block's first message size, which must be 0 or 1"))
        );
    }
    let line = file.line;
    let word = file.word("a component")?;
    let component = (word.parse().ok())
        .filter(|component| Component::all(release).contains(component))
        .ok_or_else(|| file.fault(format!("it reads `{word}` where a component's name is due")))?;

    let mut rule = Rule { line, ..Rule::new(min_bytes, component, Algorithm::Default) };
    if component == Component::Han && release.dialect().han_algorithms && file.mark(b'@') == Some(true) {
        let word = file.word("an algorithm")?;
        rule.algorithm = algorithm(&word, id, release)
            .ok_or_else(|| file.fault(format!("`{word}` is not one of HAN's algorithms for {id}")))?;
    }
    if file.mark(b'[') == Some(true) {
        while file.mark(b']') == Some(false) {
            rule.segments.push(file.integer("a segment size or `]`")?.unsigned_abs());
        }
    }
    Ok(rule)
}

/// The algorithm that a name or number stands for after `@`.
pub(super) fn algorithm(word: &str, id: CollectiveId, release: Release) -> Option<Algorithm> {
    let known = Algorithm::of_id(id, release);
    match word.parse() {
        Ok(algorithm) => (algorithm == Algorithm::Default || known.contains(&algorithm)).then_some(algorithm),
        Err(_) => known.get(usize::try_from(whole_number(word, Base::Decimal)?).ok()?).copied(),
    }
}
