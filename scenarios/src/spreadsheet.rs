//! Tables as spreadsheets and scripts save them.

use std::fmt::Display;
use std::str::FromStr;

use collsim_models::{Diagnostic, Result};

/// A title above the header may take this many lines.
const MAX_TITLE_LINES: usize = 100;

pub struct Table<'t> {
    text: &'t str,
    /// Counted from 1.
    pub header_line: usize,
    separator: char,
    names: Vec<String>,
}

pub struct Row<'t> {
    pub line: usize,
    names: &'t [String],
    cells: csv::StringRecord,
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

impl<'t> Table<'t> {
    /// `None` if no header has all the `required` columns.
    pub fn find(text: &'t str, required: &[&str]) -> Option<Table<'t>> {
        text.lines().take(MAX_TITLE_LINES).zip(1..).find_map(|(line, header_line)| {
            [',', ';', '\t'].into_iter().find_map(|separator| {
                let names: Vec<String> = line.split(separator).map(column_name).collect();
                let complete = required.iter().all(|needed| names.iter().any(|name| name == needed));
                complete.then_some(Table { text, header_line, separator, names })
            })
        })
    }

    /// None of the columns that are `read` may be there twice.
    pub fn rows(&self, read: &[&str]) -> Result<Vec<Row<'_>>> {
        let names = &self.names[..];
        if let Some(name) =
            read.iter().find(|&column| names.iter().filter(|&name| name == column).count() > 1)
        {
            return Err(
                Diagnostic::error(format!("there are two columns for `{name}`")).at_line(self.header_line)
            );
        }
        let (mut reader, mut rows) = (csv::ReaderBuilder::new(), Vec::new());
        reader.delimiter(self.separator as u8).has_headers(false).flexible(true).trim(csv::Trim::All);
        // The reader counts neither blank lines nor the second half of CRLF, so each line is read alone.
        for (line, text) in (1..).zip(self.text.lines()).skip(self.header_line) {
            let Some(Ok(cells)) = reader.from_reader(text.as_bytes()).into_records().next() else { continue };
            // Tables that were joined repeat their header.
            let is_header = cells.iter().map(column_name).eq(names.iter().cloned());
            if is_header || cells.iter().all(str::is_empty) || text.trim_start().starts_with(['#', '`']) {
                continue;
            }
            if cells.iter().skip(names.len()).any(|cell| !cell.is_empty()) {
                return Err(Diagnostic::error("the row has more cells than the header").at_line(line));
            }
            rows.push(Row { line, names, cells });
        }
        Ok(rows)
    }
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
