//! The results of `validate`.

use std::collections::HashSet;
use std::fs::OpenOptions;
use std::io::Write;
use std::path::{Path, PathBuf};

use collsim_models::diagnostic::read_lines;
use collsim_models::{Bytes, Diagnostic, Result, Time};
use collsim_scenarios::calibration::median;
use collsim_scenarios::validation::{GpuCost, Row};

use crate::comparison::percent;
use crate::plot::{Curve, CurvePlot, Measure, Sample};
use crate::report::Report;
use crate::{Cell, Context, Format, OutputFolder, Table};

const MEASUREMENTS: &str = "measurements.csv";
/// More would make a page that nobody reads.
const MOST_PLOTS: usize = 100;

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
        written
            .map_err(|cause| Diagnostic::error(format!("cannot write the file: {cause}")).in_file(&self.path))
    }

    /// Writes `gpu.csv`, and returns its gist.
    pub fn add_gpu(&self, costs: &[GpuCost]) -> Result<String> {
        let rate = |cost: &GpuCost| Bytes(cost.bytes) / Time::from_us(cost.timing.median_us);
        let cells = |cost: &GpuCost| {
            let numbers =
                [cost.timing.median_us, cost.timing.minimum_us, cost.timing.spread, rate(cost).as_gb_per_s()];
            let labels = [Cell::text(&cost.gpu), Cell::text(&cost.operation), Cell::Integer(cost.bytes)];
            labels.into_iter().chain(numbers.map(rounded)).collect()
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

pub fn render(rows: &[Row], format: Format) -> String {
    match format {
        Format::Table => format!("{}\n{}\n", table(rows).render(format), summary(rows)),
        _ => records(rows).render(format),
    }
}

fn summary(rows: &[Row]) -> String {
    let wrong = rows.iter().filter(|row| !row.valid).count();
    let data = if wrong == 0 { "all with correct data".into() } else { format!("{wrong} with wrong data") };
    let errors = || rows.iter().filter_map(Row::error).map(f64::abs);
    let accuracy = median(errors()).map(|median| {
        format!("; median error {:.1}%, worst {:.1}%", 100.0 * median, 100.0 * errors().fold(0.0, f64::max))
    });
    format!("{} points, {data}{}", rows.len(), accuracy.unwrap_or_default())
}

fn rounded(number: f64) -> Cell {
    Cell::Number((number * 1e4).round() / 1e4)
}

fn verdict(row: &Row) -> Cell {
    Cell::text(if row.valid { "ok" } else { "wrong" })
}

fn job(row: &Row) -> Vec<Cell> {
    vec![
        Cell::text(&row.run),
        Cell::text(&row.collective),
        Cell::Integer(row.node_count.into()),
        Cell::Integer(row.ranks.into()),
    ]
}

fn table(rows: &[Row]) -> Table {
    let cells = |row: &Row| {
        let error = row.error().map(|error| Cell::Quantity(format!("{:+.1}%", 100.0 * error)));
        let rest = vec![
            Cell::Quantity(Bytes(row.bytes).to_string()),
            Cell::Number(row.min_us),
            Cell::Number(row.time_us),
            percent(row.spread),
            row.predicted_us.map_or(Cell::Empty, Cell::Number),
            error.unwrap_or(Cell::Empty),
            verdict(row),
        ];
        [job(row), rest].concat()
    };
    let columns = "run,collective,nodes,ranks,size,min us,median us,spread,predicted us,error,data";
    Table::new(columns.split(','), rows.iter().map(cells))
}

fn records(rows: &[Row]) -> Table {
    let cells = |row: &Row| {
        let rest = vec![
            Cell::Integer(row.bytes),
            Cell::Number(row.time_us),
            Cell::Number(row.min_us),
            Cell::Number(row.spread),
            Cell::Integer(row.repeats as u64),
            row.predicted_us.map_or(Cell::Empty, Cell::Number),
            row.error().map_or(Cell::Empty, rounded),
            verdict(row),
            Cell::text(&row.algorithm),
        ];
        [job(row), rest].concat()
    };
    let columns = "run collective nodes ranks bytes measured_us min_us spread repeats predicted_us error data algorithm";
    Table::new(columns.split(' '), rows.iter().map(cells))
}

fn curve(label: &str, rows: &[Row], time: fn(&Row) -> Option<f64>) -> Option<Curve> {
    let sample = |row: &Row| Some(Sample { size: Bytes(row.bytes), value: time(row)?, switches: false });
    let mut samples: Vec<Sample> = rows.iter().filter_map(sample).collect();
    samples.sort_by_key(|sample| sample.size);
    (!samples.is_empty()).then(|| Curve { label: label.into(), samples })
}

fn write_page(rows: &[Row], warnings: &[Diagnostic], folder: &OutputFolder) -> Result<()> {
    let context = Context { title: "Measured and predicted", warnings, inputs: &[] };
    let mut report = Report::new(&context, &[summary(rows)]);
    for (number, series) in (1..).zip(rows.chunk_by(|a, b| a.series() == b.series())) {
        let Row { run, collective, node_count, ranks, mpi, .. } = &series[0];
        let title = format!("{collective}, {node_count} x {} ranks", ranks.div_ceil(*node_count));
        report.page.heading(&format!("{run}: {title}")).paragraph(mpi);
        if series.len() > 1 && number <= MOST_PLOTS {
            let measured = curve("measured", series, |row| Some(row.time_us));
            let curves =
                measured.into_iter().chain(curve("predicted", series, |row| row.predicted_us)).collect();
            let figure = CurvePlot { title, measure: Measure::Time, curves }.figure()?;
            report.figure(&format!("measured-{number}"), figure);
        }
        report.page.table(&table(series));
    }
    report.write(folder)
}
