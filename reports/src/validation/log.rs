//! The files that a launch of `validate` adds to as it measures.

use std::collections::HashSet;
use std::fs::OpenOptions;
use std::io::Write;
use std::path::{Path, PathBuf};

use collsim_models::diagnostic::read_lines;
use collsim_models::{Bytes, Diagnostic, Result, Time};
use collsim_scenarios::validation::{GpuCost, Row};

use super::write_page;
use crate::folder::failure;
use crate::{Cell, Format, OutputFolder, Table};

const MEASUREMENTS: &str = "measurements.csv";

/// `measurements.csv`, which grows by a line with each point. It keeps the rows of earlier launches.
pub struct Log {
    folder: OutputFolder,
    path: PathBuf,
    earlier: Vec<Row>,
    has_header: bool,
}

impl Log {
    pub fn rows_in(folder: &Path) -> Result<Vec<Row>> {
        let path = folder.join(MEASUREMENTS);
        let text = if path.exists() { read_lines(&path)? } else { String::new() };
        Row::read(&text).map_err(|error| error.in_file(&path))
    }

    pub fn open(folder: &Path, inputs: Vec<PathBuf>) -> Result<Log> {
        let (path, earlier) = (folder.join(MEASUREMENTS), Log::rows_in(folder)?);
        let log = Log {
            folder: OutputFolder::create(folder, inputs)?,
            path,
            has_header: !earlier.is_empty(),
            earlier,
        };
        log.folder.write(MEASUREMENTS, Row::write(&log.earlier, true))?;
        Ok(log)
    }

    pub fn add(&mut self, row: &Row) -> Result<()> {
        let line = Row::write(std::slice::from_ref(row), !std::mem::replace(&mut self.has_header, true));
        let written =
            OpenOptions::new().append(true).open(&self.path).and_then(|mut file| file.write_all(&line));
        written.map_err(|cause| failure(cause, &self.path))
    }

    /// Writes `gpu.csv`, and returns its gist.
    pub fn add_gpu(&self, costs: &[GpuCost]) -> Result<String> {
        let rate = |cost: &GpuCost| Bytes(cost.bytes) / Time::from_us(cost.timing.median_us);
        let cells = |cost: &GpuCost| {
            let numbers =
                [cost.timing.median_us, cost.timing.minimum_us, cost.timing.spread, rate(cost).as_gb_per_s()];
            let labels = [Cell::text(&cost.gpu), Cell::text(&cost.operation), Cell::Integer(cost.bytes)];
            labels.into_iter().chain(numbers.map(Cell::rounded)).collect()
        };
        let columns = "gpu operation bytes median_us min_us spread gb_per_s".split(' ');
        self.folder.write("gpu.csv", Table::new(columns, costs.iter().map(cells)).render(Format::Csv))?;
        let gist = |sizes: &[GpuCost]| match &sizes[sizes.len() - 1] {
            GpuCost { operation, bytes: 0, timing, .. } => format!("{operation} {:.1} us", timing.median_us),
            largest => format!("{} {:.0} GB/s", largest.operation, rate(largest).as_gb_per_s()),
        };
        let gists: Vec<String> = costs.chunk_by(|a, b| a.operation == b.operation).map(gist).collect();
        Ok(format!("gpu.csv: {}", gists.join(", ")))
    }

    /// Puts `rows` in place of what was added, and of earlier measurements of the same points. Writes
    /// `report.html` and its plots.
    pub fn finish(self, rows: Vec<Row>, warnings: &[Diagnostic]) -> Result<()> {
        let Log { folder, mut earlier, .. } = self;
        let repeated: HashSet<_> = rows.iter().map(|row| (row.series(), row.root, row.bytes)).collect();
        earlier.retain(|row| !repeated.contains(&(row.series(), row.root, row.bytes)));
        let all = [earlier, rows].concat();
        folder.write(MEASUREMENTS, Row::write(&all, true))?;
        write_page(&all, warnings, &folder)
    }
}
