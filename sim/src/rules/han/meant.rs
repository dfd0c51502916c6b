//! What the author of a HAN file meant, and each place where Open MPI reads something else.

use collsim_models::Diagnostic;
use collsim_models::c_numbers::{Base, whole_number};
use strum::VariantArray;

use super::{Algorithm, Block, CollectiveRules, Component, HanRules, Level, LevelRules, Rule, read};
use crate::rules::outline::{Entry, Grammar, Outline, outline};
use crate::rules::words::{Word, words};
use crate::rules::{CollectiveId, Release};

pub(super) fn read(text: &str, release: Release, found: &mut Vec<Diagnostic>) -> Option<HanRules> {
    let words = words(text, found);
    let lines: Vec<_> = words.chunk_by(|a, b| a.line == b.line).collect();
    // Two numbers are a rule with a numbered component, unless the author puts keys and counts on one line.
    let before_first_rule = lines.windows(2).find(|pair| names_component(pair[1])).map(|pair| pair[0]);
    let pairs_are_rules = before_first_rule.is_none_or(|line| line.len() == 1);
    let is_rule = |line: &[Word]| {
        names_component(line) || (pairs_are_rules && line.len() == 2 && line.iter().all(Word::has_digit))
    };
    let counted = &["collectives", "levels", "communicator sizes", "rules"];
    let Outline { entries, is_complete } =
        outline(&words, &Grammar { counted, rule_length: &rule_length, is_rule: &is_rule }, found)?;
    let mut reader = Reader { release, found };
    let collectives = entries.iter().filter_map(|entry| reader.collective(entry)).collect();
    is_complete.then_some(HanRules { collectives })
}

fn names_component(line: &[Word]) -> bool {
    let is_header = |name: &str| CollectiveId::from_name(name).is_some() || name.parse::<Level>().is_ok();
    matches!(line, [size, name, ..] if size.has_digit()
        && name.text.starts_with(char::is_alphabetic) && !is_header(&name.text.to_lowercase()))
}

/// A size, a component, and perhaps `@algorithm` and `[ segments ]`.
fn rule_length(words: &[Word]) -> usize {
    let text = |index: usize| words.get(index).map_or("", |word| word.text);
    let mut length = 2 + usize::from(text(2).starts_with('@')) + usize::from(text(2) == "@");
    let opened = if text(length - 1).contains('[') { length - 1 } else { length };
    if text(opened).contains('[') {
        length = words[opened..]
            .iter()
            .position(|word| word.text.contains(']'))
            .map_or(words.len() + 1, |end| opened + end + 1);
    }
    length
}

struct Reader<'f> {
    release: Release,
    found: &'f mut Vec<Diagnostic>,
}

impl Reader<'_> {
    /// The position among `names` of what stands where Open MPI reads a word, by name or by number.
    fn name(&mut self, word: Word, kind: &str, names: &[&str]) -> Option<usize> {
        let text = word.text;
        if word.touches_comment {
            let fault = word.error(format!("the comment becomes part of the word `{text}`"));
            self.found.push(fault.help("put a blank before `#`"));
        }
        let by_number = whole_number(text, Base::Decimal).and_then(|number| usize::try_from(number).ok());
        let by_name = names.iter().position(|name| name.eq_ignore_ascii_case(text));
        let position = by_name.or(by_number).filter(|&position| position < names.len());
        match position {
            None => self.found.push(Diagnostic::unknown(kind, text, names).at_line(word.line)),
            Some(position) if by_name.is_some() && names[position] != text => {
                let fault = word.error(format!("`{text}` is not known, as names are case-sensitive"));
                self.found.push(fault.help(format!("write `{}`", names[position])));
            }
            Some(_) => {}
        }
        position
    }

    fn collective(&mut self, entry: &Entry) -> Option<CollectiveRules> {
        let names: Vec<_> = CollectiveId::all().map(CollectiveId::name).collect();
        let id =
            self.name(entry.key, "collective", &names).and_then(|number| CollectiveId::all().nth(number));
        let levels = entry.children.iter().filter_map(|entry| self.level(entry, id)).collect();
        Some(CollectiveRules { id: id?, line: entry.key.line, levels })
    }

    fn level(&mut self, entry: &Entry, id: Option<CollectiveId>) -> Option<LevelRules> {
        let by_name = self.release.dialect().han_level_names;
        let key = Word { touches_comment: by_name && entry.key.touches_comment, ..entry.key };
        let names: Vec<&str> = Level::VARIANTS.iter().map(Into::into).collect();
        let number = self.name(key, "level", &names);
        if let Some(number) = number.filter(|_| !by_name && !key.has_digit()) {
            let fault = key.error(format!(
                "Open MPI {} skips a level's name, and takes the next number for the level",
                self.release
            ));
            self.found.push(fault.help(format!("write {number}; names are known from 5.0")));
        }
        let blocks = entry
            .children
            .iter()
            .enumerate()
            .filter_map(|(index, entry)| self.block(entry, index, id))
            .collect();
        Some(LevelRules { level: Level::VARIANTS[number?], line: key.line, blocks })
    }

    fn block(&mut self, entry: &Entry, index: usize, id: Option<CollectiveId>) -> Option<Block> {
        let min_ranks = entry.key.number("a communicator size", Base::Prefixed, self.found);
        if min_ranks.is_some_and(|ranks| ranks == 0 || (index == 0 && ranks > 1)) {
            let fault = entry.key.error("a level's communicator sizes must start at 1");
            self.found.push(fault.help("write 1, or put a block for size 1 first; it may have 0 rules"));
        }
        let rules =
            entry.rules.iter().enumerate().filter_map(|(index, words)| self.rule(words, index, id)).collect();
        Some(Block { min_ranks: min_ranks?.max(1), line: entry.key.line, rules })
    }

    fn rule(&mut self, words: &[Word], index: usize, id: Option<CollectiveId>) -> Option<Rule> {
        let size = words[0];
        let min_bytes = size.number("a message size", Base::Decimal, self.found);
        if index == 0 && min_bytes.is_some_and(|bytes| bytes > 1) {
            let fault = size.error("a block's first message size must be 0 or 1");
            self.found.push(fault.help("put a rule for size 0 before this one, and count it"));
        }
        let Some(&name) = words.get(1) else {
            self.found.push(
                size.error("this rule has no component").help("write one after the size, such as `han`"),
            );
            return None;
        };
        let (bare, attached) = name.text.split_at(name.text.find(['@', '[']).unwrap_or(name.text.len()));
        if !attached.is_empty() {
            let fault = name.error(format!("`{}` is one word to Open MPI", name.text));
            self.found.push(fault.help(format!("write `{bare} {attached}`")));
        }
        let component = self.component(Word { text: bare, ..name })?;

        let options: Vec<&str> =
            std::iter::once(attached).chain(words[2..].iter().map(|word| word.text)).collect();
        let options = options.join(" ");
        let (algorithm, segments) = options.split_once('[').unwrap_or((&options, ""));
        Some(Rule {
            algorithm: self.algorithm(Word { text: algorithm.trim(), ..name }, component, id),
            segments: segments.split([' ', ']']).filter_map(|number| number.parse().ok()).collect(),
            line: size.line,
            comment: size.comment.to_owned(),
            ..Rule::new(min_bytes?, component, Algorithm::Default)
        })
    }

    fn component(&mut self, word: Word) -> Option<Component> {
        let known = Component::all(self.release);
        let component =
            known[self.name(word, "component", &known.iter().map(Into::into).collect::<Vec<_>>())?];
        if word.has_digit() {
            let fault = word.error(format!("component `{}` must be given by name", word.text));
            self.found.push(fault.help(format!("write `{component}`")));
        }
        Some(component)
    }

    /// Reads what stands between the component and the segment list.
    fn algorithm(&mut self, word: Word, component: Component, id: Option<CollectiveId>) -> Algorithm {
        let Some(name) = word.text.strip_prefix('@').map(str::trim) else {
            self.found.extend((!word.text.is_empty()).then(|| word.stray()));
            return Algorithm::Default;
        };
        let algorithm = id.map_or(Some(Algorithm::Default), |id| read::algorithm(name, id, self.release));
        if component != Component::Han || !self.release.dialect().han_algorithms {
            let (cause, help) = match component {
                Component::Han => {
                    ("algorithms are known from Open MPI 5.0", "set `coll_han_use_simple_COLLECTIVE` instead")
                }
                _ => {
                    ("only `han` takes an algorithm", "choose it in that component's own rules or parameters")
                }
            };
            let effect = if word.has_digit() {
                "derails the reader"
            } else {
                "is skipped, or drops the file if a name is due next"
            };
            let message = format!("`@{name}` {effect}: {cause}");
            self.found
                .push(if word.has_digit() { word.error(message) } else { word.warning(message) }.help(help));
        } else if let (None, Some(id)) = (algorithm, id) {
            let names: Vec<&str> = Algorithm::of_id(id, self.release).iter().map(Into::into).collect();
            self.found.push(Diagnostic::unknown(&format!("{id} algorithm"), name, &names).at_line(word.line));
        }
        algorithm.filter(|_| component == Component::Han).unwrap_or_default()
    }
}
