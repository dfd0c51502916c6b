//! The findings of `rules check`, in the style of a compiler.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use collsim_models::{Diagnostic, Severity};
use collsim_scenarios::rules_check::{Checked, Outcome};
use serde_json::json;

use crate::{Cell, Format, Table, counted};

/// Of each severity. JSON and CSV have them all.
const MOST_SHOWN: usize = 50;

/// Each diagnostic with the line that it is about. `source` gives the text of a file.
pub fn snippets(diagnostics: &[Diagnostic], source: impl Fn(&str) -> String, coloured: bool) -> String {
    let renderer = if coloured { Renderer::styled() } else { Renderer::plain() };
    let (mut out, mut seen) = (String::new(), [0; 3]);
    for of_file in diagnostics.chunk_by(|a, b| a.file == b.file) {
        let text = of_file[0].file.as_deref().map(&source).unwrap_or_default();
        for diagnostic in of_file {
            seen[diagnostic.severity as usize] += 1;
            if seen[diagnostic.severity as usize] <= MOST_SHOWN {
                out += &(renderer.render(&[snippet(diagnostic, &text)]) + "\n\n");
            }
        }
    }
    match seen.iter().map(|count| count.saturating_sub(MOST_SHOWN)).sum() {
        0usize => out,
        hidden => out + &format!("{hidden} more are not shown; --format csv lists them all\n"),
    }
}

fn snippet<'d>(diagnostic: &'d Diagnostic, text: &'d str) -> Group<'d> {
    let level = match diagnostic.severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
        Severity::Note => Level::NOTE,
    };
    let group = Group::with_title(level.primary_title(&diagnostic.message));
    let line = diagnostic
        .line
        .and_then(|number| Some((number, text.split('\n').nth(number.checked_sub(1)?)?.trim_end())));
    let group = match (&diagnostic.file, line) {
        (Some(path), Some((number, line))) if !line.is_empty() => {
            let underline = AnnotationKind::Primary.span(culprit(&diagnostic.message, line));
            group.element(Snippet::source(line).line_start(number).path(path).annotation(underline))
        }
        (Some(path), _) => group.element(diagnostic.line.into_iter().fold(Origin::path(path), Origin::line)),
        (None, _) => group,
    };
    group
        .elements(diagnostic.help.iter().map(|help| Level::HELP.message(help.replace(char::is_control, " "))))
}

/// The first word that the message quotes, if it is on the line; otherwise the line without its comment.
fn culprit(message: &str, line: &str) -> Range<usize> {
    let content = line.split('#').next().filter(|content| !content.trim().is_empty()).unwrap_or(line);
    let quoted = message.split('`').nth(1).filter(|quoted| !quoted.is_empty() && content.contains(quoted));
    let part = quoted.unwrap_or(content.trim());
    content.find(part).map_or(0..line.len(), |start| start..start + part.len())
}

fn count(checked: &Checked, severity: Severity) -> usize {
    checked.diagnostics.iter().filter(|found| found.severity == severity).count()
}

/// One line for each file, or for programs every finding.
pub fn render(files: &[Checked], format: Format) -> String {
    match format {
        Format::Table => files.iter().map(verdict).collect(),
        Format::Json => {
            let file = |checked: &Checked| {
                let Checked { path, kind, library, outcome, diagnostics } = checked;
                let (file, outcome) = (path.display().to_string(), outcome.to_string());
                json!({ "file": file, "kind": kind, "library": library, "outcome": outcome, "diagnostics": diagnostics })
            };
            format!("{:#}\n", serde_json::Value::from_iter(files.iter().map(file)))
        }
        Format::Csv => {
            let text = |text: &Option<String>| text.as_ref().map_or(Cell::Empty, Cell::text);
            let rows = files.iter().flat_map(|checked| &checked.diagnostics).map(|found| {
                let line = found.line.map_or(Cell::Empty, |line| Cell::Integer(line as u64));
                vec![
                    text(&found.file),
                    line,
                    Cell::text(found.severity),
                    Cell::text(&found.message),
                    text(&found.help),
                ]
            });
            Table::new(["file", "line", "severity", "message", "help"], rows).render(format)
        }
    }
}

fn verdict(checked: &Checked) -> String {
    let Checked { path, kind, library, outcome, .. } = checked;
    let fate = match outcome {
        Outcome::Accepted => "accepted by",
        Outcome::Faulty => "misread by or dangerous in",
        Outcome::Dropped => "dropped whole by",
    };
    let counts = [Severity::Error, Severity::Warning].map(|severity| match count(checked, severity) {
        0 => String::new(),
        some => format!(", {}", counted(some as u64, &severity.to_string())),
    });
    format!("{}: {}, {fate} {library}{}\n", path.display(), kind.description(), counts.concat())
}
