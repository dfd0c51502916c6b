//! Writes tuned files in each format.

use super::classic::VERSION_PREFIX;
use super::json::COMMENT_KEY;
use super::{Block, Choice, CollectiveRules, Distribution, Rule, Traits, TunedRules, algorithm_name};
use crate::rules::{CollectiveId, Release, Span, Written};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Classic,
    /// Classic, with a fifth column for the number of requests.
    Version2,
    Json,
}

impl Syntax {
    /// The most expressive that a release reads.
    pub fn newest(release: Release) -> Syntax {
        [Syntax::Json, Syntax::Version2]
            .into_iter()
            .find(|syntax| syntax.is_read_by(release))
            .unwrap_or(Syntax::Classic)
    }

    pub fn is_read_by(self, release: Release) -> bool {
        match self {
            Syntax::Classic => true,
            Syntax::Version2 => release.dialect().tuned_version_2,
            Syntax::Json => release.dialect().tuned_json,
        }
    }
}

impl TunedRules {
    /// A file in which `release` finds the same choice for every call, headed by `title` as a comment.
    /// Ranges may overlap and leave gaps: the first match wins, and a gap keeps the fixed decision.
    pub fn write(&self, release: Release, syntax: Syntax, title: &str) -> Written {
        let collectives: Vec<_> = CollectiveId::all().filter_map(|id| self.in_force(id)).collect();
        let mut writer = Writer { release, syntax, out: Written::default() };
        match syntax {
            Syntax::Json => writer.json(&collectives, title),
            Syntax::Classic | Syntax::Version2 => writer.classic(&collectives, title),
        }
        writer.out
    }
}

struct Writer {
    release: Release,
    syntax: Syntax,
    out: Written,
}

/// Ascending pieces that a classic file can state, each with the entry that serves it.
fn pieces<E>(entries: &[E], span: impl Fn(&E) -> Span, limit: u64) -> Vec<(Span, Option<&E>)> {
    let pieces =
        Span::first_matches(entries.iter().map(span)).into_iter().filter(|(piece, _)| piece.min <= limit);
    pieces.map(|(piece, winner)| (piece, winner.map(|winner| &entries[winner]))).collect()
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// The members of a JSON array or object, one a line.
fn members(depth: usize, members: &[String]) -> String {
    let indent = "  ".repeat(depth);
    let lines: Vec<_> = members.iter().map(|member| format!("\n{indent}  {member}")).collect();
    format!("{}\n{indent}", lines.join(","))
}

/// `"KEY_min": .., "KEY_max": ..`, less an upper end beyond `limit`.
fn bounds(key: &str, span: Span, limit: u64) -> Vec<String> {
    let max = (span.max < limit).then(|| format!("\"{key}_max\": {}", span.max));
    std::iter::once(format!("\"{key}_min\": {}", span.min)).chain(max).collect()
}

const MAX_RANKS: u64 = i32::MAX as u64;
const MAX_BYTES: u64 = i64::MAX as u64;

impl Writer {
    /// A rule's choice as far as it can be written, and the name of its algorithm.
    fn choice(&mut self, id: CollectiveId, rule: &Rule) -> (Choice, &'static str) {
        let (release, mut choice) = (self.release, rule.choice);
        let known = id.collective().and_then(|collective| {
            Some((collective, algorithm_name(collective, choice.algorithm, release)?))
        });
        let Some((collective, name)) = known.filter(|_| choice.algorithm > 0) else {
            if choice.algorithm > 0 {
                let lacks = format!("Open MPI {release} has no algorithm {} for {id}", choice.algorithm);
                self.out.lose(rule.line, format!("{lacks}; the fixed decision is written"));
            }
            return (Choice::default(), "ignore");
        };
        if self.syntax == Syntax::Classic {
            let requests = choice.max_requests.take().unwrap_or(0);
            if requests > 0 && Traits::of(collective, choice.algorithm, release).uses_max_requests {
                self.out.lose(
                    rule.line,
                    format!("the classic format cannot hold the limit of {requests} requests"),
                );
            }
        }
        (choice, name)
    }

    fn classic(&mut self, collectives: &[&CollectiveRules], title: &str) {
        if self.syntax == Syntax::Version2 {
            self.out.line(0, format!("{VERSION_PREFIX}2"), "");
        }
        self.out.text += &Written::titled(title).text;
        self.out.line(0, collectives.len(), "collectives");
        for CollectiveRules { id, blocks, .. } in collectives {
            for Block { distribution, line, .. } in
                blocks.iter().filter(|block| block.distribution != Distribution::Any)
            {
                self.out.lose(
                    *line,
                    format!(
                        "only JSON can single out `{distribution}` communicators; this block is left out"
                    ),
                );
            }
            let mut blocks = pieces(blocks, |block| block.ranks_on(Distribution::Any), MAX_RANKS);
            blocks.retain(|(ranks, _)| ranks.max > 0);
            self.out.text.push('\n');
            self.out.line(0, id.number(), id.name());
            self.out.line(1, blocks.len(), "communicator sizes");
            for (ranks, block) in blocks {
                if self.release.dialect().tuned_sizes_end_blocks && ranks.max < MAX_RANKS {
                    self.out.line(1, ranks.max + 1, "ranks, below");
                } else {
                    self.out.line(1, ranks.min.max(1), "ranks, from");
                }
                self.classic_rules(*id, block.map_or(&[], |block| &block.rules));
            }
        }
    }

    fn classic_rules(&mut self, id: CollectiveId, rules: &[Rule]) {
        let rules = pieces(rules, |rule| rule.bytes, MAX_BYTES);
        let fifth = if self.syntax == Syntax::Version2 { ", requests" } else { "" };
        self.out.line(2, rules.len(), &format!("rules: bytes from, algorithm, fan-out, segment size{fifth}"));
        let gap = Rule::new(Span::ALL, Choice::default());
        for (bytes, rule) in rules {
            let rule = rule.unwrap_or(&gap);
            let (Choice { algorithm, fanout, segment_bytes, max_requests }, name) = self.choice(id, rule);
            let requests = max_requests.map(|requests| format!(" {requests}")).unwrap_or_default();
            let name = if algorithm == 0 { "fixed decision" } else { name };
            let comment = if rule.comment.is_empty() { name } else { &rule.comment };
            self.out.line(
                2,
                format!("{} {algorithm} {fanout} {segment_bytes}{requests}", bytes.min),
                comment,
            );
        }
    }

    fn json(&mut self, collectives: &[&CollectiveRules], title: &str) {
        let collectives: Vec<_> = (collectives.iter())
            .map(|CollectiveRules { id, blocks, .. }| {
                let live =
                    blocks.iter().filter(|block| !block.ranks.is_empty() && block.ranks.min <= MAX_RANKS);
                let blocks: Vec<_> = live.map(|block| self.json_block(*id, block)).collect();
                format!("\"{id}\": [{}]", members(2, &blocks))
            })
            .collect();
        let mut file = vec!["\"rule_file_version\": 3".to_owned(), "\"module\": \"tuned\"".to_owned()];
        file.extend((!title.is_empty()).then(|| format!("\"{COMMENT_KEY}\": {}", quoted(title))));
        file.push(format!("\"collectives\": {{{}}}", members(1, &collectives)));
        self.out.text = format!("{{{}}}\n", members(0, &file));
    }

    fn json_block(&mut self, id: CollectiveId, block: &Block) -> String {
        let mut keys = bounds("comm_size", block.ranks, MAX_RANKS);
        if block.distribution != Distribution::Any {
            keys.push(format!("\"comm_rank_distribution\": \"{}\"", block.distribution));
        }
        let live = block.rules.iter().filter(|rule| !rule.bytes.is_empty() && rule.bytes.min <= MAX_BYTES);
        let rules: Vec<_> = live.filter_map(|rule| self.json_rule(id, rule)).collect();
        keys.push(format!("\"rules\": [{}]", members(4, &rules)));
        format!("{{{}}}", members(3, &keys))
    }

    fn json_rule(&mut self, id: CollectiveId, rule: &Rule) -> Option<String> {
        let (choice, name) = self.choice(id, rule);
        // Even `ignore` may be asked only of a collective that tuned has.
        algorithm_name(id.collective()?, 0, self.release)?;
        let mut keys = bounds("msg_size", rule.bytes, MAX_BYTES);
        keys.push(format!("\"alg\": \"{name}\""));
        let numbers = [
            ("faninout", choice.fanout),
            ("seg_size", choice.segment_bytes),
            ("reqs", choice.max_requests.unwrap_or(0)),
        ];
        keys.extend(
            numbers
                .iter()
                .filter(|(_, number)| *number > 0)
                .map(|(key, number)| format!("\"{key}\": {number}")),
        );
        keys.extend(
            (!rule.comment.is_empty()).then(|| format!("\"{COMMENT_KEY}\": {}", quoted(&rule.comment))),
        );
        Some(format!("{{ {} }}", keys.join(", ")))
    }
}
