//! `nccl.conf`: lines of `NAME=value`, which NCCL puts into its environment as they stand.

use std::collections::BTreeMap;

use collsim_models::Diagnostic;

use super::{PREFIX, Version};
use crate::rules::mca::{Assignment, Assignments};

/// The variables that `version` takes from the file, each once. Nothing is trimmed or unquoted.
pub fn read_conf(bytes: &[u8], version: Version) -> Assignments {
    let mut found = Assignments::default();
    let mut first_lines: BTreeMap<&str, usize> = BTreeMap::new();
    let text = String::from_utf8_lossy(bytes);
    for (text, line) in text.split('\n').zip(1..) {
        let mut report = |diagnostic: Diagnostic| found.diagnostics.push(diagnostic.at_line(line));
        let text = if version.since(30, 0) { text.strip_suffix('\r').unwrap_or(text) } else { text };
        let visible = text.trim_start_matches('\u{feff}').trim();
        if visible.is_empty() || visible.starts_with('#') {
            continue;
        }
        let Some((name, value)) = text.split_once('=') else {
            report(Diagnostic::error("NCCL skips this line, as it has no `=`").help("write NAME=value"));
            continue;
        };
        if let Some(cause) = flaw_in(name) {
            report(Diagnostic::error(format!("NCCL does not see this variable: {cause}")));
        } else if let Some(first) = first_lines.get(name) {
            report(Diagnostic::warning(format!(
                "{name} is set on line {first} too, and the first line wins"
            )));
        } else {
            first_lines.insert(name, line);
            found.environment.push(Assignment { name: name.into(), value: value.into(), line });
        }
    }
    found
}

fn flaw_in(name: &str) -> Option<&'static str> {
    Some(match name {
        _ if name.starts_with('\u{feff}') => "the file's byte order mark becomes part of its name",
        _ if name.starts_with("export ") => {
            "the file is no shell script, so `export` becomes part of its name"
        }
        _ if name.contains(char::is_whitespace) => "the blanks become part of its name",
        _ if name.to_uppercase().starts_with(PREFIX) && name != name.to_uppercase() => {
            "names are in upper case"
        }
        _ => return None,
    })
}
