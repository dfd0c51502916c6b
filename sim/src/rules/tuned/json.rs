//! The JSON rule file of Open MPI 6.

use collsim_models::{Diagnostic, Result};
use jsonc_parser::ast::{Object, ObjectProp, Value};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};
use strum::VariantArray;

use super::names::names_of_id;
use super::{Block, Choice, CollectiveRules, Distribution, Rule, TunedRules};
use crate::rules::mca::value::enumeration;
use crate::rules::{CollectiveId, Release, Span};

const FILE_KEYS: [&str; 4] = ["$schema", "rule_file_version", "module", "collectives"];
const BLOCK_KEYS: [&str; 4] = ["comm_size_min", "comm_size_max", "comm_rank_distribution", "rules"];
const RULE_KEYS: [&str; 6] = ["msg_size_min", "msg_size_max", "alg", "faninout", "seg_size", "reqs"];
/// Open MPI ignores unknown keys, so this one can hold what JSON has no syntax for.
pub(super) const COMMENT_KEY: &str = "comment";

/// Open MPI's parser: strict JSON, but for trailing commas.
const AS_OPEN_MPI: ParseOptions = ParseOptions {
    allow_trailing_commas: true,
    allow_comments: false,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// Whether the first line that is not a comment opens an object.
pub fn is_json(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let is_comment = |line: &str| line.starts_with(['#', '/', '*']);
    lines.find(|line| !line.is_empty() && !is_comment(line)).is_some_and(|line| line.starts_with('{'))
}

/// What the release makes of the file, unless it is not JSON to it; and what the author meant.
pub(super) fn read(
    text: &str,
    release: Release,
    found: &mut Vec<Diagnostic>,
) -> (Option<Result<TunedRules>>, Option<TunedRules>) {
    let text = text.trim_start_matches('\u{feff}');
    let parse = |options| parse_to_ast(text, &CollectOptions::default(), options);
    let (strict, forgiving) = (parse(&AS_OPEN_MPI), ParseOptions::default());
    let accepted = release.dialect().tuned_json && strict.is_ok();
    if !release.dialect().tuned_json {
        let fault = Diagnostic::error(format!(
            "Open MPI {release} does not know JSON, and reads this as a classic file"
        ));
        found.push(
            fault
                .at_line(1)
                .help("JSON needs Open MPI 6.0; `collsim rules convert` writes the classic format"),
        );
    }
    let parsed = strict.or_else(|cause| {
        let message = format!("this is not JSON ({}), so Open MPI reads it as a classic file", cause.kind());
        found.push(Diagnostic::error(message).at_line(text[..cause.range().start].split('\n').count()));
        parse(&forgiving)
    });
    let Some(root) = parsed.ok().and_then(|parsed| parsed.value) else { return (None, None) };
    let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let mut reader = Reader { release, line_ends, found, fatal: None };
    let rules = reader.file(&root);
    (accepted.then(|| reader.fatal.map_or_else(|| Ok(rules.clone()), Err)), Some(rules))
}

/// Reads on past every fault, so that all are found.
struct Reader<'f> {
    release: Release,
    line_ends: Vec<usize>,
    found: &'f mut Vec<Diagnostic>,
    /// Where Open MPI gives up.
    fatal: Option<Diagnostic>,
}

fn text<'v>(value: &'v Value) -> Option<&'v str> {
    value.as_string_lit().map(|string| &*string.value)
}

fn integer(value: &Value) -> Option<i64> {
    value.as_number_lit()?.value.parse().ok()
}

impl Reader<'_> {
    fn line(&self, at: &impl Ranged) -> usize {
        self.line_ends.partition_point(|&end| end < at.start()) + 1
    }

    fn report(&mut self, at: &impl Ranged, diagnostic: Diagnostic) {
        self.found.push(diagnostic.at_line(self.line(at)));
    }

    fn reject(&mut self, at: &impl Ranged, fault: Diagnostic) {
        let line = self.line(at);
        self.fatal.get_or_insert_with(|| Diagnostic::error(&fault.message).at_line(line));
        self.report(at, fault);
    }

    /// An object whose keys have been checked. Anything else has no keys, to Open MPI.
    fn object<'v, 't>(&mut self, value: &'v Value<'t>, keys: &[&str]) -> Option<&'v Object<'t>> {
        let object = value.as_object()?;
        let mut seen = Vec::new();
        for property in &object.properties {
            let key = property.name.as_str();
            if seen.contains(&key) {
                self.report(
                    property,
                    Diagnostic::warning(format!("`{key}` is repeated, and the first one counts")),
                );
            } else if keys.contains(&key) {
                seen.push(key);
            } else if !key.to_lowercase().contains(COMMENT_KEY) {
                let unknown = Diagnostic::warning(format!("Open MPI ignores the unknown key `{key}`"))
                    .suggest(key, keys);
                let misspelt =
                    unknown.help.is_some().then(|| Diagnostic::error(&unknown.message).suggest(key, keys));
                self.report(property, misspelt.unwrap_or(unknown));
            }
        }
        Some(object)
    }

    fn file(&mut self, root: &Value) -> TunedRules {
        let Some(collectives) = self.object(root, &FILE_KEYS).and_then(|file| file.get_object("collectives"))
        else {
            self.reject(root, Diagnostic::error("the file has no object `collectives`"));
            return TunedRules::default();
        };
        TunedRules {
            collectives: collectives.properties.iter().filter_map(|entry| self.collective(entry)).collect(),
        }
    }

    fn collective(&mut self, entry: &ObjectProp) -> Option<CollectiveRules> {
        let name = entry.name.as_str();
        if CollectiveId::from_name(name).is_none() {
            let names: Vec<_> = CollectiveId::all().map(CollectiveId::name).collect();
            self.reject(entry, Diagnostic::unknown("collective", name, &names));
        }
        let id = CollectiveId::from_name(&name.to_lowercase())?;
        let Some(blocks) = entry.value.as_array() else {
            self.reject(
                entry,
                Diagnostic::error(format!("`{name}` must be an array of communicator entries")),
            );
            return None;
        };
        let blocks = blocks.elements.iter().filter_map(|block| self.block(block, id)).collect();
        Some(CollectiveRules { id, line: self.line(entry), blocks })
    }

    /// A number that may be left out. "inf" is the largest.
    fn number(&mut self, object: &Object, key: &str) -> Option<i64> {
        let value = &object.get(key)?.value;
        let infinite =
            text(value).is_some_and(|text| ["inf", "Inf", "INF"].iter().any(|inf| text.starts_with(inf)));
        let number = if infinite { Some(i64::MAX) } else { integer(value) };
        if number.is_none() {
            let help = "write a whole number, without quotes, unit, point or exponent";
            self.reject(value, Diagnostic::error(format!("`{key}` is not an integer")).help(help));
        }
        number
    }

    /// A number that Open MPI keeps in a C `int`.
    fn int(&mut self, object: &Object, key: &str) -> Option<i32> {
        let number = self.number(object, key)?;
        let kept = number as i32;
        if i64::from(kept) != number {
            let message = format!("`{key}` does not fit in 32 bits, and Open MPI reads it as {kept}");
            self.report(object.get(key)?, Diagnostic::error(message).help("for no limit, leave the key out"));
        }
        Some(kept)
    }

    fn block(&mut self, value: &Value, id: CollectiveId) -> Option<Block> {
        let object = self.object(value, &BLOCK_KEYS);
        let Some((object, rules)) = object.and_then(|object| Some((object, object.get_array("rules")?)))
        else {
            self.reject(value, Diagnostic::error("a communicator entry needs an array `rules`"));
            return None;
        };
        let min = self.int(object, "comm_size_min").unwrap_or(0).max(0) as u64;
        let end = self.int(object, "comm_size_max").and_then(|max| max.checked_add(1));
        let ranks = Span::until(min, end.map(|end| end.max(0) as u64));
        let distribution = object.get("comm_rank_distribution").map(|entry| self.distribution(&entry.value));
        let rules = rules.elements.iter().map(|rule| self.rule(rule, id)).collect();
        Some(Block { ranks, distribution: distribution.unwrap_or_default(), line: self.line(value), rules })
    }

    fn distribution(&mut self, value: &Value) -> Distribution {
        let Some(name) = text(value) else {
            self.reject(value, Diagnostic::error("`comm_rank_distribution` is not a string"));
            return Distribution::Any;
        };
        name.parse().unwrap_or_else(|_| {
            let fault =
                Diagnostic::error(format!("Open MPI reads the unknown distribution `{name}` as `any`"));
            self.report(value, fault.suggest(name, Distribution::VARIANTS.iter().map(ToString::to_string)));
            Distribution::Any
        })
    }

    fn rule(&mut self, value: &Value, id: CollectiveId) -> Rule {
        let choice = Choice { max_requests: Some(0), ..Choice::default() };
        let mut rule = Rule { line: self.line(value), ..Rule::new(Span::ALL, choice) };
        let Some(object) = self.object(value, &RULE_KEYS) else {
            self.report(
                value,
                Diagnostic::error(
                    "a rule must be an object; this one sends every size to the fixed decision",
                ),
            );
            return rule;
        };
        rule.bytes.min = self.number(object, "msg_size_min").unwrap_or(0) as u64;
        rule.bytes.max =
            self.number(object, "msg_size_max").filter(|&max| max != i64::MAX).unwrap_or(-1) as u64;
        rule.choice.fanout = self.int(object, "faninout").unwrap_or(0) as u32;
        rule.choice.segment_bytes = self.int(object, "seg_size").unwrap_or(0) as u32;
        rule.choice.max_requests = Some(self.int(object, "reqs").unwrap_or(0) as u32);
        rule.comment =
            object.get_string(COMMENT_KEY).map(|comment| comment.value.to_string()).unwrap_or_default();
        match self.algorithm(object, id) {
            Some(algorithm) => rule.choice.algorithm = algorithm,
            None => rule.bytes = Span::EMPTY,
        }
        rule
    }

    /// `None` disables the rule.
    fn algorithm(&mut self, rule: &Object, id: CollectiveId) -> Option<u32> {
        let names = names_of_id(id, self.release);
        if names.is_empty() && rule.get("alg").is_some() {
            let fault = Diagnostic::error(format!(
                "tuned has no {id}, and looking up an algorithm for it crashes Open MPI"
            ));
            self.report(rule, fault.help("remove this collective"));
            return None;
        }
        let value = rule.get("alg").map(|entry| &entry.value);
        let typed = match (value.and_then(text), value.and_then(integer)) {
            (Some(name), _) => name.to_owned(),
            (_, Some(number)) => number.to_string(),
            (None, None) => {
                let fault =
                    Diagnostic::warning("this rule names no algorithm, so the fixed decision applies");
                self.report(rule, fault.help("give `alg` a name or an id"));
                return Some(0);
            }
        };
        let index = enumeration(&typed, names).ok();
        if index.is_none() {
            let unknown = Diagnostic::unknown(&format!("{id} algorithm"), &typed, names);
            self.report(
                value?,
                Diagnostic { message: format!("{}: Open MPI skips this rule", unknown.message), ..unknown },
            );
        }
        index.map(|index| index as u32)
    }
}
