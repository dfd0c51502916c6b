//! The CSV of a tuner plugin, as NCCL's example plugin reads it:
//!
//! ```text
//! collective,minBytes,maxBytes,algorithm,protocol,channels,nNodes,nRanks[,numPipeOps[,regBuff]]
//! ```

use std::fmt;

use collsim_models::c_numbers::{Base, split_number};
use collsim_models::{Diagnostic, GpuProtocol};
use strum::VariantArray;

use super::{Algorithm, Function};
use crate::rules::{Reading, Span};

/// The variable that names the file.
pub const FILE_VARIABLE: &str = "NCCL_TUNER_CONFIG_FILE";

const REQUIRED_FIELDS: usize = 8;
const MOST_FIELDS: usize = 10;
/// The plugin takes a longer line for several.
const LINE_BYTES: usize = 255;
const MAX_RULES: usize = 20_000;
/// In the last four fields, matches anything.
pub const ANY: i32 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    pub function: Function,
    pub bytes: Span,
    pub algorithm: Algorithm,
    pub protocol: GpuProtocol,
    /// 0 leaves the count to NCCL.
    pub channels: i32,
    /// Nodes, ranks, pipelined calls and whether the buffers are registered; each may be [`ANY`].
    pub conditions: [i32; 4],
    pub line: usize,
}

/// A call as NCCL describes it to its tuner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Query {
    pub function: Function,
    /// For allgather and reduce-scatter, of all ranks' blocks together.
    pub bytes: u64,
    /// An NVLink domain counts as one node.
    pub nodes: u32,
    pub ranks: u32,
    pub pipelined_calls: u32,
    pub registered: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules(pub Vec<Rule>);

impl Rule {
    /// Whether the first conditions hold for these values.
    fn admits(&self, facts: &[u32]) -> bool {
        self.conditions
            .iter()
            .zip(facts)
            .all(|(&wanted, &fact)| wanted == ANY || u32::try_from(wanted) == Ok(fact))
    }
}

impl Rules {
    /// Drops the rules that no call on a communicator of this shape can match.
    pub fn retain_for(&mut self, nodes: u32, ranks: u32) {
        self.0.retain(|rule| rule.admits(&[nodes, ranks]));
    }

    /// The first rule that matches and whose algorithm and protocol NCCL offers for the call.
    pub fn look_up(
        &self,
        query: Query,
        is_offered: impl Fn(Algorithm, GpuProtocol) -> bool,
    ) -> Option<&Rule> {
        let facts = [query.nodes, query.ranks, query.pipelined_calls, query.registered.into()];
        self.0.iter().find(|rule| {
            rule.function == query.function
                && rule.bytes.contains(query.bytes)
                && rule.admits(&facts)
                && is_offered(rule.algorithm, rule.protocol)
        })
    }
}

impl fmt::Display for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|rule| writeln!(f, "{rule}"))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Rule {
            function,
            bytes: Span { min, max },
            channels,
            conditions: [nodes, ranks, calls, registered],
            ..
        } = self;
        let (algorithm, protocol) = (self.algorithm.csv_name(), protocol_name(self.protocol));
        write!(
            f,
            "{function},{min},{max},{algorithm},{protocol},{channels},{nodes},{ranks},{calls},{registered}"
        )
    }
}

fn protocol_name(protocol: GpuProtocol) -> String {
    protocol.to_string().to_lowercase()
}

/// The plugin never refuses a file: it drops short lines and guesses at words that it does not know.
pub fn read(bytes: &[u8]) -> Reading<Rules> {
    let (mut rules, mut diagnostics) = (Vec::new(), Vec::new());
    for (text, line) in bytes.split(|&byte| byte == b'\n').zip(1..) {
        if rules.len() >= MAX_RULES {
            let too_many =
                Diagnostic::error(format!("the file has more than the limit of {MAX_RULES} rules"));
            return Reading { rules: None, meant: None, diagnostics: vec![too_many.at_line(line)] };
        }
        let mut remarks = Vec::new();
        if text.len() > LINE_BYTES {
            remarks.push(Diagnostic::warning(format!(
                "the plugin starts a new line after {LINE_BYTES} characters"
            )));
        }
        for piece in text.chunks(LINE_BYTES).filter(|piece| piece[0] != b'#') {
            if let Some(rule) = read_rule(&String::from_utf8_lossy(piece), line, &mut remarks) {
                remarks.extend(lint(&rule, &rules));
                rules.push(rule);
            }
        }
        diagnostics.extend(remarks.into_iter().map(|remark| remark.at_line(line)));
    }
    if rules.is_empty() {
        diagnostics.push(Diagnostic::warning("the file has no rules"));
    }
    Reading { rules: Some(Rules(rules)), meant: None, diagnostics }
}

fn read_rule(text: &str, line: usize, remarks: &mut Vec<Diagnostic>) -> Option<Rule> {
    let fields: Vec<_> = text
        .split(',')
        .filter(|field| !field.is_empty())
        .map(|field| field.trim_matches([' ', '\t']))
        .collect();
    let visible = text.trim_start_matches('\u{feff}').trim().trim_end_matches(',');
    if fields.len() < REQUIRED_FIELDS {
        if !visible.is_empty() && !visible.starts_with('#') {
            let dropped =
                format!("the plugin drops this line: it has {} of {REQUIRED_FIELDS} fields", fields.len());
            remarks.push(
                Diagnostic::error(dropped).help("separate the fields with commas, and leave none empty"),
            );
        }
        return None;
    }
    if fields[1..].iter().all(|field| !field.starts_with(|c: char| c.is_ascii_digit())) {
        let header = Diagnostic::warning("the plugin takes this header for a rule that never matches");
        remarks.push(header.help("start it with `#` in the first column"));
        return None;
    }
    if visible.contains(",,") {
        remarks.push(Diagnostic::error("the plugin skips the empty field, so those after it move left"));
    }
    if fields.len() > MOST_FIELDS {
        remarks.push(Diagnostic::warning(format!("the plugin reads only the first {MOST_FIELDS} fields")));
    }
    let function =
        word(fields[0], Function::VARIANTS, |function| function.to_string(), Function::AllReduce, remarks);
    let algorithm = word(
        fields[3],
        Algorithm::VARIANTS,
        |algorithm| algorithm.csv_name().into(),
        Algorithm::Ring,
        remarks,
    );
    let protocol = word(fields[4], GpuProtocol::VARIANTS, protocol_name, GpuProtocol::Simple, remarks);
    let mut number = |position: usize| {
        let Some(field) = fields.get(position).filter(|field| !field.starts_with('\r')) else {
            return if fields.len() > position { misread("", 0, remarks) } else { ANY.into() };
        };
        let (value, rest) = split_number(field, Base::Decimal);
        let is_plain = rest.len() < field.len() && (rest.trim().is_empty() || rest.trim().starts_with('#'));
        if is_plain { value } else { misread(field, value, remarks) }
    };
    // As in C, -1 wraps round to the largest size.
    let [min, max] = [1, 2].map(|position| number(position).min(u64::MAX.into()) as u64);
    let [channels, conditions @ ..] = [5, 6, 7, 8, 9].map(|position| number(position) as i32);
    Some(Rule { function, bytes: Span { min, max }, algorithm, protocol, channels, conditions, line })
}

fn misread(field: &str, value: i128, remarks: &mut Vec<Diagnostic>) -> i128 {
    remarks.push(
        Diagnostic::error(format!("the plugin reads {field:?} as {value}"))
            .help("write plain decimal numbers"),
    );
    value
}

fn word<T: Copy + PartialEq>(
    field: &str,
    choices: &[T],
    name: fn(T) -> String,
    fallback: T,
    remarks: &mut Vec<Diagnostic>,
) -> T {
    choices.iter().copied().find(|&choice| name(choice) == field).unwrap_or_else(|| {
        let is_lucky = field.trim_start_matches('\u{feff}').eq_ignore_ascii_case(&name(fallback));
        let message = format!("the plugin does not know {field:?} and takes it for `{}`", name(fallback));
        let names: Vec<String> = choices.iter().copied().map(name).collect();
        let remark = if is_lucky { Diagnostic::warning(message) } else { Diagnostic::error(message) };
        remarks.push(remark.help(format!("choose from {}, in lower case", names.join(", "))));
        fallback
    })
}

fn lint(rule: &Rule, earlier: &[Rule]) -> Option<Diagnostic> {
    // A rule whose pair NCCL does not offer is skipped, so one with another pair can be its fallback.
    let hides = |first: &&Rule| {
        let pair = (first.algorithm, first.protocol);
        first.function == rule.function
            && first.bytes.contains(rule.bytes.min)
            && first.bytes.contains(rule.bytes.max)
            && first
                .conditions
                .iter()
                .zip(rule.conditions)
                .all(|(&wide, narrow)| wide == ANY || wide == narrow)
            && (pair == (rule.algorithm, rule.protocol)
                || pair.0 == Algorithm::Ring && pair.1 != GpuProtocol::Ll128)
    };
    let never = |cause: String| Diagnostic::warning(format!("the rule never applies: {cause}"));
    let Rule { function, algorithm, protocol, conditions: [nodes, ranks, ..], .. } = *rule;
    Some(if rule.bytes.is_empty() {
        never("its least size is above its greatest".into())
    } else if !algorithm.implements(function, protocol) {
        never(format!("NCCL has no {algorithm}/{protocol} for {function}"))
    } else if [nodes, ranks].iter().any(|&count| count != ANY && count < 1) || ranks != ANY && nodes > ranks {
        never(format!("no job has {nodes} nodes and {ranks} ranks")).help("-1 matches any number")
    } else if let Some(first) = earlier.iter().find(hides) {
        never(format!("line {} comes first", first.line))
    } else if rule.channels < 0 {
        Diagnostic::warning(format!(
            "NCCL's example plugin runs a rule with {} channels on one channel",
            rule.channels
        ))
        .help("write 0 to keep NCCL's count")
    } else if rule.bytes.max == u64::from(u32::MAX) {
        Diagnostic::warning("the rule stops short of 4 GiB").help(format!("write {} for no limit", u64::MAX))
    } else {
        return None;
    })
}
