//! Reads coll/ml's file line by line, noting both what coll/ml keeps and what was meant.

use collsim_models::{Diagnostic, Result};
use strum::VariantNames;

use super::{Algorithm, Hierarchy, MlConfig, Section, Size};
use crate::rules::CollectiveId;
use crate::rules::mca::lexer::{BLANKS, split_name};
use crate::{Collective, Operation};

const KEYS: [&str; 4] = ["algorithm", "hierarchy", "threshold", "fragmentation"];

/// What coll/ml keeps, or the cause for which it does not open; and what was meant.
pub(super) fn read(text: &str, found: &mut Vec<Diagnostic>) -> (Result<MlConfig>, Option<MlConfig>) {
    let mut reader = Reader {
        found,
        line: 1,
        fatal: None,
        in_comment: false,
        header: None,
        kept: Vec::new(),
        meant: Vec::new(),
    };
    if text.starts_with('\u{feff}') {
        reader
            .reject(Diagnostic::error("the file starts with a byte order mark").help("save it without one"));
    }
    let mut has_returns = false;
    for line in text.trim_start_matches('\u{feff}').split_inclusive('\n') {
        let content = line.trim_end_matches(['\r', '\n']);
        let is_comment = reader.read_line(content);
        if !is_comment && line.ends_with("\r\n") && !std::mem::replace(&mut has_returns, true) {
            reader
                .reject(Diagnostic::error("the lines end in CRLF").help("save the file with Unix line ends"));
        } else if is_comment && !reader.in_comment && !line.ends_with('\n') {
            reader.reject(
                Diagnostic::error("without a line end this is not a comment")
                    .help("end the file with a newline"),
            );
        }
        reader.line += 1;
    }
    let Reader { fatal, kept, meant, .. } = reader;
    (fatal.map_or(Ok(MlConfig { sections: kept }), Err), Some(MlConfig { sections: meant }))
}

/// The last `[COLLECTIVE]` line.
struct Header {
    /// `None` if the name is unknown.
    operation: Option<Operation>,
    line: usize,
    /// Whether a size has followed, and whether its name was known.
    size_is_known: Option<bool>,
}

struct Reader<'f> {
    found: &'f mut Vec<Diagnostic>,
    line: usize,
    fatal: Option<Diagnostic>,
    in_comment: bool,
    header: Option<Header>,
    kept: Vec<Section>,
    meant: Vec<Section>,
}

impl Reader<'_> {
    fn report(&mut self, diagnostic: Diagnostic) {
        self.found.push(Diagnostic { line: diagnostic.line.or(Some(self.line)), ..diagnostic });
    }

    /// A fault that keeps coll/ml from opening.
    fn reject(&mut self, fault: Diagnostic) {
        self.report(fault);
        self.fatal = self.fatal.take().or_else(|| self.found.last().cloned());
    }

    /// Returns whether the line ends in a comment.
    fn read_line(&mut self, mut text: &str) -> bool {
        loop {
            if self.in_comment {
                let Some((_, after)) = text.split_once("*/") else { return true };
                (self.in_comment, text) = (false, after);
            }
            text = text.trim_matches(BLANKS);
            let Some(inside) = text.strip_prefix("/*") else { break };
            (self.in_comment, text) = (true, inside);
        }
        if text.starts_with('#') || text.starts_with("//") {
            return true;
        } else if let Some(name) = self.bracketed(text, '[', ']') {
            self.collective(name);
        } else if let Some(name) = self.bracketed(text, '<', '>') {
            self.size(name);
        } else if !text.is_empty() {
            self.setting(text);
        }
        false
    }

    fn bracketed<'t>(&mut self, text: &'t str, open: char, close: char) -> Option<&'t str> {
        let inside = text.strip_prefix(open)?;
        let (name, after) = inside.split_once(close).unwrap_or((inside, "unclosed"));
        if !after.is_empty() {
            self.reject(
                Diagnostic::error(format!("a header must end with `{close}`"))
                    .help("put comments on lines of their own"),
            );
        }
        Some(name.trim_matches(BLANKS))
    }

    fn collective(&mut self, name: &str) {
        if let Some(Header { size_is_known: None, line, .. }) = self.header {
            let fault =
                Diagnostic::error("this collective has no size section").help("add `<small>`, or remove it");
            self.reject(fault.at_line(line));
        }
        let known = |collective| {
            collective != Collective::ReduceScatterBlock && CollectiveId::of(collective).is_some()
        };
        let operation = name.parse::<Operation>().ok().filter(|operation| known(operation.collective));
        if operation.is_none() {
            self.reject(
                Diagnostic::error(format!("unknown collective `{name}`")).suggest(name, Collective::VARIANTS),
            );
        }
        self.header = Some(Header { operation, line: self.line, size_is_known: None });
    }

    fn size(&mut self, name: &str) {
        let size = name.parse().ok();
        if size.is_none() {
            self.reject(Diagnostic::unknown("size", name, Size::VARIANTS));
        }
        let Some(header) = &mut self.header else {
            return self.reject(Diagnostic::error("this size comes before any `[COLLECTIVE]`"));
        };
        let section = header
            .operation
            .zip(size)
            .map(|(operation, size)| Section { line: self.line, ..Section::new(operation, size) });
        header.size_is_known = Some(section.is_some());
        self.kept.extend(section.clone());
        self.meant.extend(section);
    }

    fn setting(&mut self, text: &str) {
        let (key, after) = split_name(text);
        let after = after.trim_start_matches(BLANKS);
        let Some(size_is_known) =
            self.header.as_ref().and_then(|header| header.size_is_known).filter(|_| !key.is_empty())
        else {
            let help =
                "settings belong under `[COLLECTIVE]` and `<small>` or `<large>`; comments start with `#`";
            return self.reject(
                Diagnostic::error("this is neither a header nor a setting within a size section").help(help),
            );
        };
        let Some(value) = after.strip_prefix('=').map(|value| value.trim_start_matches(BLANKS)) else {
            return self
                .report(Diagnostic::error(format!("`{key}` lacks its `=`, so coll/ml leaves it unset")));
        };
        let meant = value.split(['#', '/']).next().unwrap_or_default().trim().trim_matches(['"', '\'']);
        let key = key.to_lowercase();
        match &*key {
            _ if value.is_empty() => {
                self.report(Diagnostic::error(format!("`{key}` has no value, which crashes coll/ml")))
            }
            "algorithm" | "hierarchy" => self.choice(&key, value, meant, size_is_known),
            "threshold" | "fragmentation" => {
                let parameter =
                    if key == "threshold" { "payload_buffer_size" } else { "enable_fragmentation" };
                let warning = Diagnostic::warning(format!("coll/ml stores `{key}` and never uses it"));
                self.report(warning.help(format!("set the parameter `coll_ml_{parameter}`")));
            }
            _ => self.report(Diagnostic::unknown("key", &key, &KEYS)),
        }
    }

    fn choice(&mut self, key: &str, value: &str, meant: &str, size_is_known: bool) {
        let assign = |section: Option<&mut Section>, name: &str| {
            let algorithm =
                Algorithm::all().find(|known| key == "algorithm" && known.name.eq_ignore_ascii_case(name));
            let hierarchy = name.parse().ok().filter(|_| key == "hierarchy");
            if let Some(section) = section.filter(|_| size_is_known) {
                (section.algorithm, section.hierarchy) =
                    (algorithm.or(section.algorithm), hierarchy.or(section.hierarchy));
            }
            algorithm.is_some() || hierarchy.is_some()
        };
        let (is_kept, is_meant) = (assign(self.kept.last_mut(), value), assign(self.meant.last_mut(), meant));
        if !is_kept {
            let fault =
                Diagnostic::error(format!("unknown {key} `{value}`: coll/ml silently leaves it unset"));
            self.report(match key {
                _ if is_meant => {
                    fault.help(format!("write only `{meant}`: quotes and comments become part of a value"))
                }
                "hierarchy" => fault
                    .help(format!("choose from {}", Hierarchy::VARIANTS.join(", ")))
                    .suggest(meant, Hierarchy::VARIANTS),
                _ => fault.suggest(meant, Algorithm::all().map(|known| known.name)),
            });
        }
    }
}
