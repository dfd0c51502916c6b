//! Two readings of one file side by side: the library's and the author's.

use std::collections::BTreeSet;
use std::path::Path;

use collsim_models::diagnostic::read_bytes;
use collsim_models::{Diagnostic, Result, Severity};

use super::Release;

/// Some hundred thousand rules.
const MAX_RULE_FILE_BYTES: usize = 8 << 20;

/// What a release makes of a rule file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading<T> {
    /// `None` if the library drops the whole file.
    pub rules: Option<T>,
    /// What the author seems to have meant, with comments, if that can be told.
    pub meant: Option<T>,
    /// In line order.
    pub diagnostics: Vec<Diagnostic>,
}

pub fn has_errors(diagnostics: &[Diagnostic]) -> bool {
    diagnostics.iter().any(is_error)
}

fn is_error(diagnostic: &Diagnostic) -> bool {
    diagnostic.severity == Severity::Error
}

impl<T> Reading<T> {
    /// Runs both readers, and says what comes of the faults. `as_lines` describes each rule, to compare them.
    pub(super) fn of(
        bytes: &[u8],
        release: Release,
        as_lines: fn(&T) -> Vec<(usize, String)>,
        read: impl FnOnce(&str, &mut Vec<Diagnostic>) -> (Result<T>, Option<T>),
    ) -> Reading<T> {
        if bytes.len() > MAX_RULE_FILE_BYTES {
            let message = format!("the file is larger than the limit of {} MiB", MAX_RULE_FILE_BYTES >> 20);
            return Reading::without_rules(Diagnostic::error(message));
        }
        let mut found = Vec::new();
        let (kept, mut meant) = read(&String::from_utf8_lossy(bytes), &mut found);
        if let Some(fault) = not_plain_text(bytes) {
            (found, meant) = (vec![fault], None);
        }
        match (&kept, &meant) {
            (Err(cause), _) => add_drop(cause, release, &mut found),
            (Ok(kept), Some(meant)) => found.extend(misreading(&as_lines(kept), &as_lines(meant), release)),
            (Ok(_), None) => {}
        }
        found.sort_by_key(|diagnostic| diagnostic.line);
        Reading { rules: kept.ok(), meant, diagnostics: found }
    }

    fn without_rules(cause: Diagnostic) -> Reading<T> {
        Reading { rules: None, meant: None, diagnostics: vec![cause] }
    }

    /// Reads a file with one of the readers, and names it in the diagnostics. An unreadable file is dropped.
    pub fn of_file(path: &Path, release: Release, read: fn(&[u8], Release) -> Reading<T>) -> Reading<T> {
        let reading = match read_bytes(path) {
            Ok(bytes) => read(&bytes, release),
            Err(cause) => Reading::without_rules(Diagnostic {
                message: format!("{}; {}", cause.message, drops(release)),
                ..cause
            }),
        };
        let diagnostics = reading.diagnostics.into_iter().map(|found| found.in_file(path)).collect();
        Reading { diagnostics, ..reading }
    }

    pub fn has_errors(&self) -> bool {
        has_errors(&self.diagnostics)
    }

    /// Adds the findings of `lint`, but for warnings about lines that are already known to be wrong.
    pub(super) fn linted(mut self, lint: impl FnOnce(&T) -> Vec<Diagnostic>) -> Reading<T> {
        let wrong: BTreeSet<_> =
            self.diagnostics.iter().filter(|found| is_error(found)).map(|found| found.line).collect();
        let findings = self.meant.as_ref().or(self.rules.as_ref()).map(lint).unwrap_or_default();
        self.diagnostics
            .extend(findings.into_iter().filter(|found| is_error(found) || !wrong.contains(&found.line)));
        self.diagnostics.sort_by_key(|diagnostic| diagnostic.line);
        self
    }
}

pub(super) fn not_plain_text(bytes: &[u8]) -> Option<Diagnostic> {
    let cause = if bytes.contains(&0) {
        "the file holds NUL bytes, as UTF-16 does"
    } else if bytes.contains(&b'\r')
        && !bytes.contains(&b'\n')
        && bytes.iter().any(|byte| b"#=".contains(byte))
    {
        "the lines end in a bare carriage return, so the whole file is one line"
    } else {
        return None;
    };
    Some(Diagnostic::error(cause).at_line(1).help("save it as UTF-8 with Unix line ends"))
}

fn drops(release: Release) -> String {
    format!("Open MPI {release} drops the whole file and runs on its defaults")
}

/// Where the library gives up at a known fault, that says so; otherwise the library's own cause is given.
fn add_drop(cause: &Diagnostic, release: Release, found: &mut Vec<Diagnostic>) {
    match found.iter_mut().find(|fault| is_error(fault) && fault.line == cause.line) {
        Some(fault) => fault.message = format!("{}; {}", fault.message, drops(release)),
        None => found
            .push(Diagnostic { message: format!("{}: {}", drops(release), cause.message), ..cause.clone() }),
    }
}

fn misreading(kept: &[(usize, String)], meant: &[(usize, String)], release: Release) -> Option<Diagnostic> {
    let same = kept.iter().zip(meant).take_while(|(kept, meant)| kept.1 == meant.1).count();
    let (line, fate) = match (kept.get(same), meant.get(same)) {
        (Some((line, rule)), _) => (line, format!("takes this for {rule}")),
        (None, Some((line, _))) if same == 0 => {
            (line, "finds no rule, as if it had dropped the file".to_owned())
        }
        (None, Some((line, _))) => (line, "reads no rule from here on".to_owned()),
        (None, None) => return None,
    };
    Some(
        Diagnostic::error(format!("Open MPI {release} keeps the file but misreads it: it {fate}"))
            .at_line(*line),
    )
}
