//! What the author of a classic tuned file meant, and each place where Open MPI reads something else.

use collsim_models::Diagnostic;
use collsim_models::c_numbers::Base;

use super::classic::{VERSION_PREFIX, close_ranges, unstated_requests};
use super::names::names_of_id;
use super::{Block, Choice, CollectiveRules, Distribution, Rule, TunedRules};
use crate::rules::outline::{Entry, Grammar, Outline, outline};
use crate::rules::words::{Word, words};
use crate::rules::{CollectiveId, Release, Span};

const COLUMNS: [&str; 5] =
    ["a message size", "an algorithm id", "a fan-out", "a segment size", "the number of requests"];

pub(super) fn read(text: &str, release: Release, found: &mut Vec<Diagnostic>) -> Option<TunedRules> {
    let words = words(text, found);
    let mut reader = Reader { release, found, fifth_column: false };
    let words = match words.split_first() {
        Some((&header, rest)) if header.text.to_lowercase().starts_with(VERSION_PREFIX) => {
            reader.header(header, text);
            rest
        }
        _ => &words,
    };
    let fifth_column = reader.fifth_column;
    let rule_length = |words: &[Word]| match words {
        [_, _, _, fourth, fifth, ..] if fifth_column && fourth.line == fifth.line => 5,
        _ => 4,
    };
    let counted = &["collectives", "communicator sizes", "rules"];
    let grammar = Grammar { counted, rule_length: &rule_length, is_rule: &|line| line.len() > 2 };
    let Outline { entries, is_complete } = outline(words, &grammar, reader.found)?;
    let collectives = entries.iter().filter_map(|entry| reader.collective(entry)).collect();
    is_complete.then_some(TunedRules { collectives })
}

struct Reader<'f> {
    release: Release,
    found: &'f mut Vec<Diagnostic>,
    /// The file asks for version 2, whether or not the release understands that.
    fifth_column: bool,
}

impl Reader<'_> {
    fn header(&mut self, header: Word, text: &str) {
        self.fifth_column = !header.text.ends_with("-1") && !header.text.ends_with("-0");
        if !self.release.dialect().tuned_version_2 {
            let fault = header.error("the version line is known only from Open MPI 4.1.8 and 5.0.7");
            self.found.push(fault.help("remove it and the fifth column, as `collsim rules convert` does"));
        } else if !text.starts_with(VERSION_PREFIX) {
            let fault = header
                .error("the version line counts only in lower case and as the very first bytes of the file");
            self.found.push(fault.help("put nothing before it: no comment, blank or byte order mark"));
        }
    }

    fn collective(&mut self, entry: &Entry) -> Option<CollectiveRules> {
        let id = self.id(entry.key);
        let mut blocks: Vec<_> = entry.children.iter().filter_map(|entry| self.block(entry, id)).collect();
        self.found.extend(self.surprising_ranks(&blocks));
        close_ranges(&mut blocks, self.release);
        Some(CollectiveRules { id: id?, line: entry.key.line, blocks })
    }

    fn id(&mut self, word: Word) -> Option<CollectiveId> {
        if let Some(id) = CollectiveId::from_name(&word.text.to_lowercase()) {
            let fault = word.error(
                "a classic file has no names: Open MPI skips this, and takes the next number for the id",
            );
            self.found.push(fault.help(format!("write {}", id.number())));
            return Some(id);
        }
        let number = word.number("a collective id", Base::Prefixed, self.found)?;
        let id = CollectiveId::from_number(number as i64);
        let help = format!("ids run from 0 to {}", CollectiveId::COUNT - 1);
        self.found
            .extend(id.is_none().then(|| word.error(format!("{number} is not a collective id")).help(help)));
        id
    }

    /// Where blocks serve other communicators than their sizes suggest.
    fn surprising_ranks(&self, blocks: &[Block]) -> Option<Diagnostic> {
        let (first, release) = (blocks.first()?, self.release);
        let ranks = first.ranks.min;
        let warning = if release.dialect().tuned_sizes_end_blocks && blocks.len() > 1 {
            let message = format!(
                "Open MPI {release} takes each communicator size for the end of its block, unlike earlier \
                 releases: this one serves fewer than {ranks} ranks"
            );
            Diagnostic::warning(message).help(
                "`collsim rules convert --library ompi-5.0 --to-library ompi-6.0` keeps the old meaning",
            )
        } else if ranks > 2 {
            Diagnostic::warning(format!(
                "the first block also serves communicators of fewer than {ranks} ranks"
            ))
            .help("to leave those alone, put a block for size 1 first, with the one rule `0 0 0 0`")
        } else {
            return None;
        };
        Some(warning.at_line(first.line))
    }

    fn block(&mut self, entry: &Entry, id: Option<CollectiveId>) -> Option<Block> {
        let ranks = self.int(entry.key, "a communicator size");
        let rules =
            entry.rules.iter().enumerate().filter_map(|(index, words)| self.rule(words, index, id)).collect();
        Some(Block {
            ranks: Span::from(ranks?.into()),
            distribution: Distribution::Any,
            line: entry.key.line,
            rules,
        })
    }

    /// A number that Open MPI keeps in a C `int`.
    fn int(&mut self, word: Word, what: &str) -> Option<u32> {
        let number = word.number(what, Base::Prefixed, self.found)?;
        if i32::try_from(number).is_err() {
            self.found
                .push(word.error(format!("{number} is too large for {what}, and becomes {}", number as i32)));
        }
        Some(number as u32)
    }

    fn algorithm(&mut self, word: Word, id: Option<CollectiveId>) -> Option<u32> {
        let names = id.map_or(&[][..], |id| names_of_id(id, self.release));
        let Some(number) = names.iter().position(|name| name.eq_ignore_ascii_case(word.text)) else {
            return self.int(word, COLUMNS[1]);
        };
        let fault = word.error(format!(
            "a classic file has no names: Open MPI skips `{}`, and the columns shift",
            word.text
        ));
        self.found.push(fault.help(format!("write {number}")));
        Some(number as u32)
    }

    fn rule(&mut self, words: &[Word], index: usize, id: Option<CollectiveId>) -> Option<Rule> {
        let (size, columns) = (words[0], words.len());
        if !(4..=4 + usize::from(self.fifth_column)).contains(&columns) {
            let help = match columns {
                5 => "a fifth needs `rule-file-version-2` on the first line, and Open MPI 4.1.8 or 5.0.7",
                _ => "write message size, algorithm, fan-out and segment size; 0 stands for the default",
            };
            let message = format!("this rule has {columns} columns instead of 4, so all that follows shifts");
            self.found.push(size.error(message).help(help));
        }
        let min_bytes = size.number(COLUMNS[0], Base::Prefixed, self.found);
        if index == 0 && min_bytes.is_some_and(|bytes| bytes > 0) {
            let fault = size.error("a block's first message size must be 0");
            self.found.push(fault.help("put the rule `0 0 0 0` before this one, and count it"));
        }
        let algorithm = self.algorithm(*words.get(1)?, id);
        let [fanout, segment_bytes, max_requests] =
            [2, 3, 4].map(|column| self.int(*words.get(column)?, COLUMNS[column]));
        let choice = Choice {
            algorithm: algorithm?,
            fanout: fanout.unwrap_or(0),
            segment_bytes: segment_bytes.unwrap_or(0),
            max_requests: max_requests.or(unstated_requests(self.release)),
        };
        Some(Rule {
            bytes: Span::from(min_bytes?),
            choice,
            line: size.line,
            comment: size.comment.to_owned(),
        })
    }
}
