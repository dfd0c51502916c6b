//! Lays the rules that the search found over those of the starting files.

use std::collections::BTreeSet;

use collsim_models::{Bytes, Diagnostic};
use collsim_sim::Collective;
use collsim_sim::rules::han::{self, Algorithm, Component, HanRules, Level, has_rules_for};
use collsim_sim::rules::mca::value;
use collsim_sim::rules::tuned::{self, Distribution, Traits, TunedRules, algorithm_name};
use collsim_sim::rules::{CollectiveId, Span};

use super::super::config::{Choice, Config, File, Key};
use super::ompi::{Han, OpenMpi};

type Purpose<'p> = &'p dyn Fn(Key, Span) -> String;

const KEPT: &str = "kept from the starting file";
const NEEDS_COMMUTATIVITY: &str = "it needs commutative operations; --commutative-only keeps it";

fn left_out(line: usize, file: &str) -> Diagnostic {
    Diagnostic::warning(format!(
        "the rule on line {line} of the {file} file is left out, also from the times to beat"
    ))
}

/// Where the bands that have rules start and end.
fn band_edges(config: &Config, file: File, collective: Collective) -> BTreeSet<u64> {
    config.blocks_of(file, collective).flat_map(|(key, _)| edges(config.band(key.band))).collect()
}

fn edges(span: Span) -> impl Iterator<Item = u64> {
    [Some(span.min), span.max.checked_add(1)].into_iter().flatten()
}

/// The rules that the search has for a communicator.
fn found(config: &Config, file: File, collective: Collective, ranks: u64) -> Vec<(Key, Span, Choice)> {
    let block = config.blocks_of(file, collective).find(|(key, _)| config.band(key.band).contains(ranks));
    block
        .into_iter()
        .flat_map(|(key, steps)| steps.rules().map(move |(bytes, choice)| (key, bytes, choice)))
        .collect()
}

impl OpenMpi {
    /// Gives the library's own decision back the calls for which a starting rule may fail or compute a wrong result.
    pub fn drop_unsafe_rules(&mut self) -> Vec<Diagnostic> {
        [self.drop_unsafe_han_rules(), self.drop_unsafe_tuned_rules()].concat()
    }

    fn drop_unsafe_han_rules(&mut self) -> Vec<Diagnostic> {
        if self.release.major < 6 || self.commutative_only {
            return Vec::new();
        }
        let of_reduce = self
            .han_rules
            .collectives
            .iter_mut()
            .filter(|rules| rules.id.collective() == Some(Collective::Reduce));
        let global =
            of_reduce.flat_map(|rules| &mut rules.levels).filter(|rules| rules.level == Level::Global);
        let rules = global.flat_map(|rules| &mut rules.blocks).flat_map(|block| &mut block.rules);
        let drop = |rule: &mut han::Rule| {
            rule.component = Component::Han;
            left_out(rule.line, "HAN").help(NEEDS_COMMUTATIVITY)
        };
        rules.filter(|rule| rule.component == Component::Adapt).map(drop).collect()
    }

    fn drop_unsafe_tuned_rules(&mut self) -> Vec<Diagnostic> {
        let (mut notes, mut kept) = (Vec::new(), std::mem::take(&mut self.tuned_rules));
        for rules in &mut kept.collectives {
            let Some(collective) = rules.id.collective() else { continue };
            for block in &mut rules.blocks {
                let choice_for = |bytes| block.find(bytes).map(|rule| rule.choice).unwrap_or_default();
                let mut thresholds = block.rules.iter().flat_map(|rule| edges(rule.bytes));
                let is_mixed = thresholds.any(|bytes| choice_for(bytes) != choice_for(0));
                for rule in block.rules.iter_mut().filter(|rule| rule.choice.algorithm != 0) {
                    let traits = Traits::of(collective, rule.choice.algorithm, self.release);
                    let help = if traits.needs_commutativity && !self.commutative_only {
                        NEEDS_COMMUTATIVITY
                    } else if is_mixed && self.needs_one_rule(collective) {
                        "it needs true send counts, also where MPI ignores them; --full-counts keeps it"
                    } else {
                        continue;
                    };
                    rule.choice = tuned::Choice::default();
                    notes.push(left_out(rule.line, "tuned").help(help));
                }
            }
        }
        self.tuned_rules = kept;
        notes
    }

    /// What HAN does with a call that has no rule.
    fn han_default(&self, collective: Collective) -> Component {
        let set = self.values.get(&format!("coll_han_{collective}_dynamic_global_communicator_module"));
        let named = set
            .and_then(|text| Component::all(self.release).get(usize::try_from(value::integer(text).0).ok()?));
        if self.han == Han::Dormant {
            self.flat(collective)
        } else {
            named.copied().unwrap_or(Component::Han)
        }
    }

    pub fn merged_han(&self, config: &Config, purpose: Purpose) -> HanRules {
        let mut merged = self.han_rules.clone();
        let wakes_han = self.han == Han::Dormant
            && config.blocks.iter().any(|(key, steps)| {
                key.file == File::Han
                    && steps.rules().any(|(_, choice)| matches!(choice, Choice::Han(Component::Han, _)))
            });
        for collective in Collective::MPI
            .iter()
            .copied()
            .filter(|&it| it != Collective::Allgatherv && has_rules_for(it, self.release))
        {
            let mut starts = band_edges(config, File::Han, collective);
            let is_needed = if self.han == Han::Dormant { wakes_han } else { !starts.is_empty() };
            let Some(id) = CollectiveId::of(collective).filter(|_| is_needed) else { continue };
            let old = merged.collectives.iter().rfind(|rules| rules.id == id);
            let (global, mut levels): (Vec<_>, Vec<_>) = old
                .into_iter()
                .flat_map(|rules| rules.levels.clone())
                .partition(|rules| rules.level == Level::Global);
            let old_blocks = global.last().map_or(&[][..], |rules| &rules.blocks);
            starts.extend(old_blocks.iter().map(|block| block.min_ranks).chain([1]));
            let old_sizes = || old_blocks.iter().flat_map(|block| &block.rules).map(|rule| rule.min_bytes);
            let block = |min_ranks| {
                let rules = self.han_block(
                    collective,
                    min_ranks,
                    &found(config, File::Han, collective, min_ranks),
                    old_sizes(),
                    purpose,
                );
                han::Block { min_ranks, line: 0, rules }
            };
            let mut blocks: Vec<_> = starts.into_iter().map(block).collect();
            blocks.dedup_by(|a, b| a.rules == b.rules);
            levels.push(han::LevelRules { level: Level::Global, line: 0, blocks });
            merged.collectives.retain(|rules| rules.id != id);
            merged.collectives.push(han::CollectiveRules { id, line: 0, levels });
        }
        merged
    }

    fn han_block(
        &self,
        collective: Collective,
        ranks: u64,
        found: &[(Key, Span, Choice)],
        old_sizes: impl Iterator<Item = u64>,
        purpose: Purpose,
    ) -> Vec<han::Rule> {
        let starts: BTreeSet<u64> =
            found.iter().flat_map(|&(_, bytes, _)| edges(bytes)).chain(old_sizes).chain([0]).collect();
        let rule = |min_bytes| {
            let (component, algorithm, comment) = match found
                .iter()
                .find(|(_, bytes, _)| bytes.contains(min_bytes))
            {
                Some(&(key, bytes, Choice::Han(component, algorithm))) => {
                    (component, algorithm, purpose(key, bytes))
                }
                _ => match self.han_rules.find(collective, Level::Global, ranks, min_bytes) {
                    Some(old) => (old.component, old.algorithm, KEPT.into()),
                    None => (self.han_default(collective), Algorithm::Default, "as without this file".into()),
                },
            };
            han::Rule { comment, ..han::Rule::new(min_bytes, component, algorithm) }
        };
        let mut rules: Vec<_> = starts.into_iter().map(rule).collect();
        rules.dedup_by_key(|rule| (rule.component, rule.algorithm));
        rules
    }

    pub fn merged_tuned(&self, config: &Config, purpose: Purpose) -> TunedRules {
        let mut merged = self.tuned_rules.clone();
        for &collective in Collective::MPI {
            let mut starts = band_edges(config, File::Tuned, collective);
            let Some(id) = CollectiveId::of(collective).filter(|_| !starts.is_empty()) else { continue };
            let old = merged
                .collectives
                .iter()
                .rfind(|rules| rules.id == id)
                .map_or(Vec::new(), |rules| rules.blocks.clone());
            starts.extend(old.iter().flat_map(|block| edges(block.ranks)).chain([1]));
            starts.remove(&0);
            let ends = starts.iter().skip(1).copied().map(Some).chain([None]);
            let mut blocks = Vec::new();
            for ranks in starts.iter().zip(ends).map(|(&start, end)| Span::until(start, end)) {
                let found = found(config, File::Tuned, collective, ranks.min);
                let new = Vec::from_iter(found.into_iter().filter_map(|rule| self.tuned_rule(rule, purpose)));
                let of_old = |distribution| self.tuned_rules.block(collective, ranks.min, distribution);
                for distribution in [Distribution::SingleNode, Distribution::OnePerNode, Distribution::Any] {
                    let old = of_old(distribution);
                    if distribution == Distribution::Any || old != of_old(Distribution::Any) {
                        let rules = overlaid(&new, old.map_or(&[], |block| &block.rules));
                        blocks.extend((!rules.is_empty()).then_some(tuned::Block {
                            ranks,
                            distribution,
                            line: 0,
                            rules,
                        }));
                    }
                }
            }
            merged.collectives.retain(|rules| rules.id != id);
            merged.collectives.push(tuned::CollectiveRules { id, line: 0, blocks });
        }
        merged
    }

    fn tuned_rule(&self, (key, bytes, choice): (Key, Span, Choice), purpose: Purpose) -> Option<tuned::Rule> {
        let Choice::Tuned(choice) = choice else { return None };
        let mut comment = purpose(key, bytes);
        if !comment.is_empty() {
            let segments = (choice.segment_bytes > 0)
                .then(|| format!(" in segments of {}", Bytes(choice.segment_bytes.into())));
            let name = algorithm_name(key.collective, choice.algorithm, self.release)?;
            comment = format!("{name}{}: {comment}", segments.unwrap_or_default());
        }
        // In place, all ranks may pass a send count of 0 however long the call is. Such calls keep the default.
        let has_ignored_count = matches!(key.collective, Collective::Allgather | Collective::Allgatherv);
        let bytes = Span { min: bytes.min.max(has_ignored_count.into()), ..bytes };
        Some(tuned::Rule { comment, ..tuned::Rule::new(bytes, choice) })
    }
}

/// `new`, and those of `old` that still serve some size. The first match wins.
fn overlaid(new: &[tuned::Rule], old: &[tuned::Rule]) -> Vec<tuned::Rule> {
    let all: Vec<_> = new.iter().chain(old).collect();
    let pieces = Span::first_matches(all.iter().map(|rule| rule.bytes)).into_iter();
    let piece = |(bytes, winner): (Span, Option<usize>)| {
        let rule = all[winner?];
        let comment = if winner? < new.len() { rule.comment.clone() } else { KEPT.into() };
        (rule.choice.algorithm != 0).then(|| tuned::Rule { bytes, comment, ..rule.clone() })
    };
    pieces.filter_map(piece).collect()
}
