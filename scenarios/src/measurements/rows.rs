//! Tables as spreadsheets and scripts save them, whose rows are gathered into tests.

use std::collections::HashMap;
use std::fmt::Display;
use std::str::FromStr;

use collsim_models::{Diagnostic, Result};

use super::Test;

/// One kind of table.
pub(super) struct Dialect {
    /// A header that has all of these is one of this kind.
    pub required: &'static [&'static str],
    /// Rows that agree in these make a test.
    pub key: &'static [&'static str],
    /// What the first row of a test says about it.
    pub describe: fn(&Row, &mut Test) -> Result<()>,
    pub add: fn(&Row, &mut Test) -> Result<()>,
}

pub(super) struct Row<'r> {
    names: &'r [String],
    cells: &'r csv::StringRecord,
}

impl Row<'_> {
    pub fn text(&self, column: &str) -> &str {
        let position = self.names.iter().position(|name| name == column);
        position.and_then(|at| self.cells.get(at)).unwrap_or_default()
    }

    pub fn optional<T: FromStr<Err: Display>>(&self, column: &str) -> Result<Option<T>> {
        let text = self.text(column);
        let fault = |cause| Diagnostic::error(format!("`{text}` in the column `{column}`: {cause}"));
        // Data frames write whole numbers with a point.
        let parse = |cause| text.strip_suffix(".0").and_then(|whole| whole.parse().ok()).ok_or(cause);
        (!text.is_empty()).then(|| text.parse().or_else(parse).map_err(fault)).transpose()
    }

    pub fn required<T: FromStr<Err: Display>>(&self, column: &str) -> Result<T> {
        self.optional(column)?.ok_or_else(|| Diagnostic::error(format!("the column `{column}` is empty")))
    }
}

impl Test {
    /// Unlike a log, a table has no rows that stand for a call that did not run.
    pub(super) fn add_row(&mut self, size: u64, microseconds: f64) -> Result<()> {
        let known = self.samples.len();
        self.add(size, microseconds);
        if self.samples.len() == known {
            return Err(Diagnostic::error(format!("{microseconds} us is not a time that a call can take")));
        }
        Ok(())
    }
}

fn column_name(heading: &str) -> String {
    match &*heading.trim().trim_matches('"').to_lowercase().replace([' ', '-'], "_") {
        // As nccl-tests names them.
        "size" => "bytes".into(),
        "time" => "time_us".into(),
        "ranks_per_node" => "ppn".into(),
        "messagesize" => "message_size".into(),
        name => name.into(),
    }
}

impl Dialect {
    /// The header's position, its separator and its names. A title may stand above it.
    fn header(&self, text: &str) -> Option<(usize, char, Vec<String>)> {
        text.lines().take(100).enumerate().find_map(|(position, line)| {
            [',', ';', '\t'].into_iter().find_map(|separator| {
                let names: Vec<String> = line.split(separator).map(column_name).collect();
                let complete = self.required.iter().all(|needed| names.iter().any(|name| name == needed));
                complete.then_some((position, separator, names))
            })
        })
    }

    /// `None` if the text is not a table of this kind.
    pub fn read(&self, text: &str) -> Option<Result<Vec<Test>>> {
        self.header(text).map(|(position, separator, names)| self.rows(text, position, separator, &names))
    }

    fn rows(&self, text: &str, header: usize, separator: char, names: &[String]) -> Result<Vec<Test>> {
        let is_repeated = |column: &&&str| names.iter().filter(|&name| name == *column).count() > 1;
        if let Some(name) = self.required.iter().chain(self.key).find(is_repeated) {
            return Err(Diagnostic::error(format!("there are two columns for `{name}`")).at_line(header + 1));
        }
        let mut reader = csv::ReaderBuilder::new();
        reader.delimiter(separator as u8).has_headers(false).flexible(true).trim(csv::Trim::All);
        let (mut tests, mut known) = (Vec::new(), HashMap::new());
        // The reader counts neither blank lines nor the second half of CRLF, so each line is read alone.
        for (line, text) in (1..).zip(text.lines()).skip(header + 1) {
            let Some(Ok(cells)) = reader.from_reader(text.as_bytes()).into_records().next() else { continue };
            // Tables that were joined repeat their header.
            let is_header = cells.iter().map(column_name).eq(names.iter().cloned());
            if is_header || cells.iter().all(str::is_empty) || text.starts_with(['#', '`']) {
                continue;
            }
            if cells.iter().skip(names.len()).any(|cell| !cell.is_empty()) {
                return Err(Diagnostic::error("the row has more cells than the header").at_line(line));
            }
            let row = Row { names, cells: &cells };
            let key: Vec<String> = self.key.iter().map(|column| row.text(column).into()).collect();
            let series = *known.entry(key).or_insert(tests.len());
            if series == tests.len() {
                tests.push(Test::at(line));
                (self.describe)(&row, &mut tests[series]).map_err(|error| error.at_line(line))?;
            }
            (self.add)(&row, &mut tests[series]).map_err(|error| error.at_line(line))?;
        }
        if tests.is_empty() {
            return Err(Diagnostic::error("the table has no rows").at_line(header + 1));
        }
        Ok(tests)
    }
}
