//! HAN rules that are well-formed but never apply, do something else than they say, or are dangerous.

use collsim_models::Diagnostic;

use super::{Algorithm, Block, Component, HanRules, Level, LevelRules, Rule, has_rules_for};
use crate::Collective::{self, *};
use crate::rules::Release;

impl HanRules {
    pub fn lint(&self, release: Release) -> Vec<Diagnostic> {
        let mut found = Vec::new();
        let collectives =
            unshadowed(&self.collectives, |a, b| a.id == b.id, |rules| rules.line, "collective", &mut found);
        for rules in collectives {
            let Some(collective) =
                rules.id.collective().filter(|&collective| has_rules_for(collective, release))
            else {
                let message =
                    format!("HAN has no {} in Open MPI {release}, so these rules are never used", rules.id);
                found.push(
                    Diagnostic::warning(message).at_line(rules.line).help("steer it with a tuned rule file"),
                );
                continue;
            };
            for level in
                unshadowed(&rules.levels, |a, b| a.level == b.level, |level| level.line, "level", &mut found)
            {
                Place { rules: self, release, collective, level: level.level }.lint(level, &mut found);
            }
        }
        found.sort_by_key(|diagnostic| diagnostic.line);
        found
    }
}

/// The entries that no later one hides, last first. The look-up takes the last match.
fn unshadowed<'e, E>(
    entries: &'e [E],
    hides: fn(&E, &E) -> bool,
    line: fn(&E) -> usize,
    kind: &str,
    found: &mut Vec<Diagnostic>,
) -> Vec<&'e E> {
    // Only the nearest few can hide an entry: there are few distinct names, and live thresholds descend.
    const NEAREST: usize = crate::rules::CollectiveId::COUNT;
    let mut live: Vec<&E> = Vec::new();
    for entry in entries.iter().rev() {
        match live.iter().rev().take(NEAREST).find(|later| hides(later, entry)) {
            None => live.push(entry),
            Some(later) => found.push(
                Diagnostic::warning(format!(
                    "this {kind} never applies: the one on line {} shadows it",
                    line(later)
                ))
                .at_line(line(entry))
                .help("HAN takes the last match, so name each thing once and list sizes in ascending order"),
            ),
        }
    }
    live
}

/// One level of one collective.
struct Place<'r> {
    rules: &'r HanRules,
    release: Release,
    collective: Collective,
    level: Level,
}

impl Place<'_> {
    fn lint(&self, rules: &LevelRules, found: &mut Vec<Diagnostic>) {
        found.extend(self.without_effect().map(|finding| finding.at_line(rules.line)));
        let block_hides = |later: &Block, block: &Block| later.min_ranks <= block.min_ranks;
        for block in unshadowed(&rules.blocks, block_hides, |block| block.line, "communicator size", found) {
            let rule_hides = |later: &Rule, rule: &Rule| later.min_bytes <= rule.min_bytes;
            for rule in unshadowed(&block.rules, rule_hides, |rule| rule.line, "rule", found) {
                let findings =
                    [self.unreachable_size(rule).or_else(|| self.component(rule)), self.segments(rule)];
                found.extend(findings.into_iter().flatten().map(|finding| finding.at_line(rule.line)));
            }
        }
    }

    /// The collectives whose algorithms make this call on this level's ruled sub-communicator.
    fn callers(&self) -> &'static [Collective] {
        let since_6 = self.release.major >= 6;
        match (self.level, self.collective) {
            (_, Barrier) => &[Barrier],
            (_, Scatter) => &[Scatter],
            (_, Gather) => &[Gather, Allgather],
            (_, Bcast) => &[Bcast, Allreduce, Allgather],
            (_, Reduce) | (Level::InterNode, Allreduce) => &[Allreduce],
            (Level::InterNode, Allgather) => &[Allgather],
            (_, Allgather) if since_6 => &[Alltoall],
            (_, Allreduce) if since_6 => &[Alltoallv],
            _ => &[],
        }
    }

    /// Whether a collective goes through the ruled sub-communicators without further parameters.
    fn uses_ruled_levels(&self, collective: Collective) -> bool {
        let rules = self.rules.collectives.iter().rfind(|rules| rules.id.collective() == Some(collective));
        let global = rules.and_then(|rules| rules.levels.iter().rfind(|rules| rules.level == Level::Global));
        let mut chosen = global.into_iter().flat_map(|level| &level.blocks).flat_map(|block| &block.rules);
        !matches!(collective, Bcast | Allreduce | Scatter)
            || chosen.any(|rule| rule.algorithm == Algorithm::Simple)
    }

    fn without_effect(&self) -> Option<Diagnostic> {
        let Place { collective, level, release, .. } = *self;
        let callers = self.callers();
        let no_effect = |cause: String| {
            Diagnostic::warning(format!("{level} rules for {collective} have no effect{cause}"))
        };
        Some(if level == Level::Global {
            (collective == Allgatherv).then(|| no_effect(": HAN leaves it to other components".into()))?
        } else if !release.dialect().han_sub_levels {
            no_effect(format!(" in Open MPI {release}"))
                .help("before 5.0, steer the levels with a tuned rule file")
        } else if callers.is_empty() {
            no_effect(format!(": no algorithm of HAN calls {collective} there"))
                .help("a level's rules are looked up by the step that runs on it, such as reduce and bcast for allreduce")
        } else if callers.iter().any(|&caller| self.uses_ruled_levels(caller)) {
            return None;
        } else {
            let caller = callers[0];
            no_effect(format!(" unless {caller} runs as `simple`, which this file never asks for")).help(
                format!(
                    "add a global rule `han @simple` for {caller}, or set `coll_han_use_{caller}_algorithm`"
                ),
            )
        })
    }

    fn unreachable_size(&self, rule: &Rule) -> Option<Diagnostic> {
        let sizeless = matches!(self.collective, Barrier | Gatherv | Scatterv | Alltoallv);
        let message = || format!("this rule never applies: HAN looks {} up with size 0", self.collective);
        (sizeless && rule.min_bytes > 0)
            .then(|| Diagnostic::warning(message()).help("keep one rule, for size 0"))
    }

    fn segments(&self, rule: &Rule) -> Option<Diagnostic> {
        let help = "segment sizes come from `coll_han_bcast_segsize` and its like";
        (!rule.segments.is_empty())
            .then(|| Diagnostic::warning("Open MPI reads the `[ .. ]` list and throws it away").help(help))
    }

    fn component(&self, rule: &Rule) -> Option<Diagnostic> {
        let Place { collective, level, release, .. } = *self;
        let component = rule.component;
        let cannot_delegate =
            collective == Allreduce && level == Level::Global && !release.dialect().han_delegates_allreduce;
        let cause = match component {
            Component::Tuned | Component::Basic if cannot_delegate => {
                let message =
                    format!("Open MPI {release} crashes in allreduce when HAN hands it to {component}");
                let help = "write `libnbc`: it has no blocking allreduce, so HAN falls back safely on tuned";
                return Some(Diagnostic::error(message).help(help));
            }
            // The way round that crash.
            Component::Libnbc if cannot_delegate => return None,
            Component::Han if level != Level::Global => "works only at the global level".to_owned(),
            Component::SelfOnly => "serves only communicators of one rank".to_owned(),
            Component::Libnbc => "has no blocking collectives".to_owned(),
            Component::Sm if release.major >= 6 => format!("is gone from Open MPI {release}"),
            Component::Sm | Component::Xhc if level != Level::IntraNode => {
                "works only within a node".to_owned()
            }
            _ if !component.has(collective) => format!("has no {collective}"),
            Component::Sm | Component::Adapt if release.major < 6 => {
                let message =
                    format!("`{component}` is off by default, and then HAN falls back, normally on tuned");
                return Some(
                    Diagnostic::warning(message)
                        .help(format!("set `coll_{component}_priority` above 10 but below HAN's")),
                );
            }
            Component::Adapt if collective == Reduce && level == Level::Global => {
                let message =
                    "reduce by `adapt` crashes on a non-commutative operation, as no component lies below it";
                let help = "a rule cannot tell operations apart; keep it only if applications define none";
                return Some(Diagnostic::warning(message).help(help));
            }
            _ => return None,
        };
        Some(Diagnostic::warning(format!(
            "`{component}` {cause}, so HAN falls back on the component below it"
        )))
    }
}
