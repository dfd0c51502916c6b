//! collsim's own measurements CSV: one row for each timing.

use std::collections::HashMap;
use std::fmt::Display;
use std::str::FromStr;

use collsim_models::{Bytes, Diagnostic, Result};

use super::{FAILED_VALIDATION, Test};
use crate::Scenario;

/// The newest format that this build reads, as the column `format` gives it.
pub const FORMAT_VERSION: u32 = 1;

/// Only the last two are required. Rows that agree in all columns before `valid` make a series.
pub const COLUMNS: [&str; 17] = [
    "format",
    "run",
    "benchmark",
    "library",
    "collective",
    "nodes",
    "ppn",
    "map_by",
    "rank_nodes",
    "buffers",
    "datatype",
    "root",
    "settings",
    "scenario_keys",
    "valid",
    "bytes",
    "time_us",
];
const KEY_COLUMNS: usize = 14;

fn column_name(heading: &str) -> String {
    match &*heading.trim().trim_matches('"').to_lowercase().replace([' ', '-'], "_") {
        "size" => "bytes".into(),
        // As nccl-tests names them.
        "time" => "time_us".into(),
        "ranks_per_node" => "ppn".into(),
        name => name.into(),
    }
}

/// The header's position, its separator and its names. A title may stand above it.
fn header(text: &str) -> Option<(usize, char, Vec<String>)> {
    text.lines().take(100).enumerate().find_map(|(position, line)| {
        [',', ';', '\t'].into_iter().find_map(|separator| {
            let names: Vec<String> = line.split(separator).map(column_name).collect();
            let complete = ["bytes", "time_us"].iter().all(|needed| names.iter().any(|name| name == needed));
            complete.then_some((position, separator, names))
        })
    })
}

struct Row<'r> {
    names: &'r [String],
    cells: &'r csv::StringRecord,
}

impl Row<'_> {
    fn text(&self, column: &str) -> &str {
        self.names
            .iter()
            .position(|name| name == column)
            .and_then(|at| self.cells.get(at))
            .unwrap_or_default()
    }

    fn optional<T: FromStr<Err: Display>>(&self, column: &str) -> Result<Option<T>> {
        let text = self.text(column);
        let fault = |cause| Diagnostic::error(format!("`{text}` in the column `{column}`: {cause}"));
        (!text.is_empty()).then(|| text.parse().map_err(fault)).transpose()
    }

    fn required<T: FromStr<Err: Display>>(&self, column: &str) -> Result<T> {
        self.optional(column)?.ok_or_else(|| Diagnostic::error(format!("the column `{column}` is empty")))
    }

    fn scenario(&self) -> Result<Scenario> {
        if let Some(format) =
            self.optional::<u32>("format")?.filter(|format| !(1..=FORMAT_VERSION).contains(format))
        {
            return Err(Diagnostic::error(format!(
                "the file has format {format}; this collsim reads {FORMAT_VERSION}"
            )));
        }
        let variable = |word: String| word.split_once('=').map(|(name, value)| (name.into(), value.into()));
        let env =
            shlex::split(self.text("settings")).and_then(|words| words.into_iter().map(variable).collect());
        let keys = Scenario::from_ron(&format!("({})", self.text("scenario_keys"))).map_err(|cause| {
            Diagnostic::error(format!("in the column `scenario_keys`: {}", cause.message))
        })?;
        let stated = Scenario {
            benchmark: self.optional("benchmark")?,
            library: self.optional("library")?,
            collective: self.optional("collective")?,
            nodes: self.optional("nodes")?,
            ppn: self.optional("ppn")?,
            map_by: self.optional("map_by")?,
            rank_nodes: self.optional("rank_nodes")?,
            buffers: self.optional("buffers")?,
            datatype: self.optional("datatype")?,
            root: self.optional("root")?,
            env: env.ok_or_else(|| {
                Diagnostic::error("`settings` takes NAME=VALUE words, quoted as in a shell")
            })?,
            ..Scenario::default()
        };
        Ok(keys.under(&stated))
    }

    fn add_to(&self, test: &mut Test) -> Result<()> {
        match &*self.text("valid").to_lowercase() {
            "" | "true" | "yes" | "1" => {}
            "false" | "no" | "0" => test.fault = Some(FAILED_VALIDATION.into()),
            other => {
                return Err(Diagnostic::error(format!(
                    "`{other}` in the column `valid` is not true or false"
                )));
            }
        }
        let (Bytes(size), time, known) =
            (self.required("bytes")?, self.required("time_us")?, test.samples.len());
        test.add(size, time);
        if test.samples.len() == known {
            return Err(Diagnostic::error(format!("{time} us is not a time that a call can take")));
        }
        Ok(())
    }
}

pub(super) fn read(text: &str) -> Result<Vec<Test>> {
    let (position, separator, names) = header(text).ok_or_else(|| {
        Diagnostic::error(
            "this is not the output of nccl-tests, rccl-tests, OSU, IMB or ompi-collectives-tuning",
        )
        .help("a table of your own needs the columns `bytes` and `time_us`")
    })?;
    if let Some(name) = COLUMNS.iter().find(|&column| names.iter().filter(|&name| name == column).count() > 1)
    {
        return Err(Diagnostic::error(format!("there are two columns for `{name}`")).at_line(position + 1));
    }
    let mut reader = csv::ReaderBuilder::new();
    reader.delimiter(separator as u8).has_headers(false).flexible(true).trim(csv::Trim::All);
    let (mut tests, mut known) = (Vec::new(), HashMap::new());
    // The reader counts neither blank lines nor the second half of CRLF, so each line is read alone.
    for (line, text) in (1..).zip(text.lines()).skip(position + 1) {
        let Some(Ok(cells)) = reader.from_reader(text.as_bytes()).into_records().next() else { continue };
        if cells.iter().all(str::is_empty) || text.starts_with('#') {
            continue;
        }
        if cells.iter().skip(names.len()).any(|cell| !cell.is_empty()) {
            return Err(Diagnostic::error("the row has more cells than the header").at_line(line));
        }
        let row = Row { names: &names, cells: &cells };
        let key: Vec<String> = COLUMNS[..KEY_COLUMNS].iter().map(|column| row.text(column).into()).collect();
        let series = *known.entry(key).or_insert(tests.len());
        if series == tests.len() {
            tests.push(Test {
                stated: row.scenario().map_err(|error| error.at_line(line))?,
                ..Test::at(line)
            });
        }
        row.add_to(&mut tests[series]).map_err(|error| error.at_line(line))?;
    }
    if tests.is_empty() {
        return Err(Diagnostic::error("the table has no rows").at_line(position + 1));
    }
    Ok(tests)
}
