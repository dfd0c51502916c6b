//! The results of `validate`.

mod log;

use collsim_models::{Bytes, Diagnostic, Result};
use collsim_scenarios::validation::Row;
pub use log::Log;

use crate::comparison::accuracy;
use crate::plot::{Curve, CurvePlot, Measure, Sample};
use crate::report::Report;
use crate::{Cell, Context, Format, OutputFolder, Table, counted};

/// More would make a page that nobody reads.
const MOST_PLOTS: usize = 100;

pub fn render(rows: &[Row], format: Format) -> String {
    match format {
        Format::Table => format!("{}\n{}\n", table(rows).render(format), summary(rows)),
        _ => records(rows).render(format),
    }
}

fn summary(rows: &[Row]) -> String {
    let wrong = rows.iter().filter(|row| !row.valid).count();
    let data = if wrong == 0 { "all with correct data".into() } else { format!("{wrong} with wrong data") };
    let errors = Vec::from_iter(rows.iter().filter_map(Row::error).map(f64::abs));
    let accuracy = accuracy(&errors).map_or(String::new(), |accuracy| format!("; {accuracy}"));
    format!("{}, {data}{accuracy}", counted(rows.len() as u64, "point"))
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
        let rest = vec![
            Cell::Quantity(Bytes(row.bytes).to_string()),
            Cell::Number(row.min_us),
            Cell::Number(row.time_us),
            Cell::percent(row.spread),
            row.predicted_us.map_or(Cell::Empty, Cell::Number),
            row.error().map_or(Cell::Empty, Cell::signed_percent),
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
            row.error().map_or(Cell::Empty, Cell::rounded),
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
