//! Writes HAN files.

use super::{Algorithm, Block, Component, HanRules, Level, LevelRules, Rule};
use crate::Collective;
use crate::rules::{CollectiveId, Release, Written};

/// How collectives and levels are written. Components are always named, as no release reads their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// Names wherever the release reads them.
    Names,
    Numbers,
}

impl HanRules {
    /// A file that `release` reads as these rules, headed by `title` as a comment.
    pub fn write(&self, release: Release, spelling: Spelling, title: &str) -> Written {
        let mut writer = Writer { release, spelling, out: Written::titled(title) };
        writer.out.line(0, self.collectives.len(), "collectives");
        for rules in &self.collectives {
            writer.out.text.push('\n');
            writer.key(0, rules.id.name(), rules.id.number(), true);
            writer.out.line(1, rules.levels.len(), "levels");
            rules.levels.iter().for_each(|level| writer.level(rules.id, level));
        }
        writer.out
    }
}

struct Writer {
    release: Release,
    spelling: Spelling,
    out: Written,
}

impl Writer {
    fn key(&mut self, depth: usize, name: &str, number: u8, name_is_read: bool) {
        if name_is_read && self.spelling == Spelling::Names {
            self.out.line(depth, name, "");
        } else {
            self.out.line(depth, number, name);
        }
    }

    fn level(&mut self, id: CollectiveId, rules: &LevelRules) {
        let LevelRules { level, blocks, .. } = rules;
        self.key(1, level.into(), *level as u8, self.release.dialect().han_level_names);
        // Open MPI insists on starting at one rank and no bytes; these fillers change no decision.
        let empty = Block { min_ranks: 1, line: 0, rules: Vec::new() };
        let default = Rule::new(
            0,
            if *level == Level::Global { Component::Han } else { Component::Tuned },
            Algorithm::Default,
        );
        let filler = blocks.first().is_some_and(|first| first.min_ranks > 1).then_some(&empty);
        self.out.line(2, blocks.len() + filler.iter().len(), "communicator sizes");
        for Block { min_ranks, rules, .. } in filler.into_iter().chain(blocks) {
            self.out.line(2, min_ranks.max(&1), "ranks, from");
            let filler = rules.first().is_some_and(|first| first.min_bytes > 1).then_some(&default);
            self.out.line(3, rules.len() + filler.iter().len(), "rules: bytes from, component");
            filler.into_iter().chain(rules).for_each(|rule| self.rule(id, rule));
        }
    }

    fn rule(&mut self, id: CollectiveId, rule: &Rule) {
        let (release, mut component, algorithm) = (self.release, rule.component, rule.algorithm);
        if !Component::all(release).contains(&component) {
            self.out.lose(rule.line, format!("Open MPI {release} has no `{component}`; `tuned` is written"));
            component = Component::Tuned;
        }
        let mut text = format!("{} {component}", rule.min_bytes);
        let exists = Algorithm::of_id(id, release).contains(&algorithm);
        let is_default = algorithm == Algorithm::Default || component != Component::Han;
        if !is_default && exists && release.dialect().han_algorithms {
            text += &format!(" @{algorithm}");
        } else if !is_default && algorithm != Algorithm::Intra && id.collective() != Some(Collective::Barrier)
        {
            let remedy = match algorithm {
                Algorithm::Simple => format!("; `coll_han_use_simple_{id}` selects it for all sizes"),
                Algorithm::Reproducible => "; `coll_han_reproducible` selects it for all sizes".to_owned(),
                _ => String::new(),
            };
            self.out.lose(
                rule.line,
                format!("Open MPI {release} cannot be told `@{algorithm}` in a file{remedy}"),
            );
        }
        if !rule.segments.is_empty() {
            text +=
                &format!(" [ {} ]", rule.segments.iter().map(u64::to_string).collect::<Vec<_>>().join(" "));
        }
        self.out.line(3, text, &rule.comment);
    }
}
