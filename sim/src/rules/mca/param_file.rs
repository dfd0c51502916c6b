//! `mca-params.conf` and tune files, as Open MPI reads them.

use collsim_models::{Diagnostic, Severity};

use super::lexer::{BLANKS, split_name};
use super::{Assignment, Assignments};
use crate::rules::reading::not_plain_text;

/// Reads `name = value`, `--mca name value` and `-x NAME=VALUE`. A faulty line does not stop Open MPI.
pub fn read_param_file(bytes: &[u8]) -> Assignments {
    let text = String::from_utf8_lossy(bytes);
    let mut reader = Reader::default();
    for (index, line) in text.split_inclusive('\n').enumerate() {
        reader.line = index + 1;
        reader.read_line(line);
    }
    if let Some(line) = reader.open_comment {
        let message = "this comment is never closed, so the rest of the file has no effect";
        reader.found.diagnostics.push(Diagnostic::error(message).at_line(line).help("close it with `*/`"));
    }
    let returns = carriage_returns(&reader.found.parameters);
    reader.found.diagnostics.extend(not_plain_text(bytes).or(returns));
    reader.found
}

fn carriage_returns(parameters: &[Assignment]) -> Option<Diagnostic> {
    let mut affected = parameters.iter().filter(|set| set.value.ends_with('\r'));
    let spoilt = affected.clone().find(|set| set.value.trim().parse::<i64>().is_err());
    let severity = if spoilt.is_some() { Severity::Error } else { Severity::Warning };
    let message = "the lines end in CRLF, and Open MPI keeps the carriage return as part of each value; \
                   only integers survive that";
    let line = spoilt.or_else(|| affected.next())?.line;
    Some(Diagnostic::new(severity, message).at_line(line).help("save the file with Unix line ends"))
}

#[derive(Default)]
struct Reader {
    found: Assignments,
    line: usize,
    /// The line of a `/*` that is not yet closed.
    open_comment: Option<usize>,
}

/// The value of an option, which is one word or is quoted, and what follows it.
fn split_option_value(text: &str) -> (&str, &str) {
    let quoted = ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.rsplit_once(quote));
    quoted
        .filter(|(_, rest)| rest.starts_with(BLANKS))
        .or_else(|| text.split_once(BLANKS))
        .unwrap_or((text, ""))
}

impl Reader {
    fn report(&mut self, diagnostic: Diagnostic) {
        if self.found.diagnostics.last().is_none_or(|last| last.line != Some(self.line)) {
            self.found.diagnostics.push(diagnostic.at_line(self.line));
        }
    }

    fn assignment(&self, name: &str, value: &str) -> Assignment {
        Assignment { name: name.to_owned(), value: value.to_owned(), line: self.line }
    }

    fn read_line(&mut self, line: &str) {
        let mut rest = line.strip_suffix('\n').unwrap_or(line);
        loop {
            if self.open_comment.is_some() {
                let Some((_, after)) = rest.split_once("*/") else { return };
                (self.open_comment, rest) = (None, after);
            }
            rest = rest.trim_start_matches(BLANKS);
            let (word, after) = split_name(rest);
            rest = if rest.is_empty() || rest == "\r" {
                return;
            } else if rest.starts_with('#') || rest.starts_with("//") {
                return self.comment(rest, line.ends_with('\n'));
            } else if let Some(inside) = rest.strip_prefix("/*") {
                self.open_comment = Some(self.line);
                inside
            } else if let Some(after) = rest.strip_prefix('\u{feff}') {
                let message = "Open MPI prints a parser error for the byte order mark, then carries on";
                self.report(Diagnostic::warning(message).help("save the file without it"));
                after
            } else if matches!(word, "-mca" | "--mca" | "-x" | "--x") && after.starts_with(BLANKS) {
                self.option(word.ends_with('x'), after.trim_start_matches(BLANKS))
            } else {
                return self.plain_assignment(rest);
            };
        }
    }

    /// A comment is one only if a line end follows. Without one, its first word can still be assigned to.
    fn comment(&mut self, text: &str, terminated: bool) {
        let uncommented = text.trim_start_matches(['#', '/', ' ', '\t']);
        let (name, after) = split_name(uncommented);
        if !terminated && !name.is_empty() && after.trim_start_matches(BLANKS).starts_with('=') {
            let message = format!("without a line end this is no comment to Open MPI, which sets `{name}`");
            self.report(Diagnostic::error(message).help("end the file with a newline"));
            self.plain_assignment(uncommented);
        }
    }

    fn plain_assignment(&mut self, text: &str) {
        let (name, after) = split_name(text);
        let Some(value) = after.trim_start_matches(BLANKS).strip_prefix('=').filter(|_| !name.is_empty())
        else {
            let help = match name {
                "export" => "this is shell syntax; a parameter file has `name = value`, without OMPI_MCA_",
                _ => "write `name = value`, or start a comment with `#`",
            };
            return self.report(Diagnostic::error("Open MPI prints a parser error for this line").help(help));
        };
        let value = value.trim_matches(BLANKS);
        if value.starts_with(['"', '\'']) {
            let message = format!("the quotes are part of the value of `{name}`");
            self.report(Diagnostic::warning(message).help("remove them"));
        } else if value.contains(" #") || value.contains("\t#") {
            let message = format!("the comment is part of the value of `{name}`");
            self.report(Diagnostic::warning(message).help("put it on a line of its own"));
        }
        self.found.parameters.push(self.assignment(name, value));
    }

    /// Reads what follows `--mca` or `-x`, and returns the rest of the line.
    fn option<'t>(&mut self, is_variable: bool, text: &'t str) -> &'t str {
        let (name, after) = split_name(text);
        let operand = after.trim_start_matches(BLANKS);
        let operand = match operand.strip_prefix('=') {
            Some(value) if is_variable => value.trim_start_matches(BLANKS),
            None if is_variable && !name.is_empty() => return operand,
            _ if after.starts_with(BLANKS) => operand,
            _ => "",
        };
        if name.is_empty() || operand.is_empty() {
            let help = "write `--mca name value` or `-x NAME=VALUE`";
            self.report(Diagnostic::error("Open MPI cannot read this option").help(help));
            return "";
        }
        let (value, rest) = split_option_value(operand);
        let assignment = self.assignment(name, value);
        if is_variable { &mut self.found.environment } else { &mut self.found.parameters }.push(assignment);
        rest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> (Vec<String>, Vec<(usize, Severity)>) {
        let found = read_param_file(text.as_bytes());
        let all = found.parameters.iter().chain(&found.environment);
        (
            all.map(|set| format!("{}:{}={}", set.line, set.name, set.value)).collect(),
            found.diagnostics.iter().map(|fault| (fault.line.unwrap(), fault.severity)).collect(),
        )
    }

    #[test]
    fn every_form_of_line_is_read() {
        let (set, faults) =
            read("# a\ncoll = ^han \n/* b\n c = 1 */ d=\n// e\n--mca f 1 -mca g 'x y' -x H=2 -x I\n");
        assert_eq!(set, ["2:coll=^han", "4:d=", "6:f=1", "6:g=x y", "6:H=2"]);
        assert_eq!(faults, []);
    }

    #[test]
    fn traps_are_named_and_reading_carries_on() {
        let (set, faults) = read("a = 1 # one\nb 2\nc = x\r\n# d = 4");
        assert_eq!(set, ["1:a=1 # one", "3:c=x\r", "4:d=4"]);
        let (warning, error) = (Severity::Warning, Severity::Error);
        assert_eq!(faults, [(1, warning), (2, error), (4, error), (3, error)]);
    }
}
