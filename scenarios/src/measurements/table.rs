//! collsim's own measurements CSV: one row for each timing.

use collsim_models::{Bytes, Diagnostic, Result};

use super::rows::Dialect;
use super::{FAILED_VALIDATION, Test};
use crate::Scenario;
use crate::spreadsheet::Row;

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

/// Ends the name of a run whose GPU buffers `validate` had to carry through host memory.
pub const STAGED: &str = " (staged)";

pub(super) const OWN: Dialect =
    Dialect { required: &["bytes", "time_us"], key: COLUMNS.split_at(KEY_COLUMNS).0, describe, add };

fn describe(row: &Row, test: &mut Test) -> Result<()> {
    if let Some(format) =
        row.optional::<u32>("format")?.filter(|format| !(1..=FORMAT_VERSION).contains(format))
    {
        return Err(Diagnostic::error(format!(
            "the file has format {format}; this collsim reads {FORMAT_VERSION}"
        )));
    }
    let variable = |word: String| word.split_once('=').map(|(name, value)| (name.into(), value.into()));
    let env = shlex::split(row.text("settings")).and_then(|words| words.into_iter().map(variable).collect());
    let keys = Scenario::from_ron(&format!("({})", row.text("scenario_keys")))
        .map_err(|cause| Diagnostic::error(format!("in the column `scenario_keys`: {}", cause.message)))?;
    let stated = Scenario {
        benchmark: row.optional("benchmark")?,
        library: row.optional("library")?,
        collective: row.optional("collective")?,
        nodes: row.optional("nodes")?,
        ppn: row.optional("ppn")?,
        map_by: row.optional("map_by")?,
        rank_nodes: row.optional("rank_nodes")?,
        buffers: row.optional("buffers")?,
        datatype: row.optional("datatype")?,
        root: row.optional("root")?,
        env: env
            .ok_or_else(|| Diagnostic::error("`settings` takes NAME=VALUE words, quoted as in a shell"))?,
        ..Scenario::default()
    };
    test.stated = keys.under(&stated);
    if row.text("run").ends_with(STAGED) {
        test.fault = Some("its MPI took no GPU buffers, and the model is of one that does".into());
    }
    Ok(())
}

fn add(row: &Row, test: &mut Test) -> Result<()> {
    match &*row.text("valid").to_lowercase() {
        "" | "true" | "yes" | "1" => {}
        "false" | "no" | "0" => test.fault = Some(FAILED_VALIDATION.into()),
        other => {
            return Err(Diagnostic::error(format!("`{other}` in the column `valid` is not true or false")));
        }
    }
    test.add_row(row.required::<Bytes>("bytes")?.0, row.required("time_us")?)
}
