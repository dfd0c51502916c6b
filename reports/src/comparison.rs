//! The results of `compare`.

use std::collections::BTreeSet;

use collsim_models::{Diagnostic, Result};
use collsim_scenarios::calibration::{Comparison, Pair, Run, median};

use crate::html::Page;
use crate::plot::{Curve, CurvePlot, Measure, Sample};
use crate::{Cell, Format, OutputFolder, Table};

pub(crate) fn percent(share: f64) -> Cell {
    Cell::Quantity(format!("{:.1}%", 100.0 * share))
}

pub fn render(comparison: &Comparison, format: Format) -> String {
    match (format, &comparison.runs[..]) {
        (Format::Table, [only]) => {
            format!("{}\n{}\n{}\n", title(only), sizes(only).render(format), summary(comparison))
        }
        (Format::Table, _) => format!("{}\n{}\n", runs(comparison).render(format), summary(comparison)),
        _ => records(comparison).render(format),
    }
}

fn summary(comparison: &Comparison) -> String {
    format!(
        "{} points on {}: median error {:.1}%, worst {:.1}%",
        comparison.errors().count(),
        comparison.machine,
        100.0 * median(comparison.errors()).unwrap_or_default(),
        100.0 * comparison.errors().fold(0.0, f64::max),
    )
}

fn place(run: &Run) -> String {
    format!("{}:{}", run.series.file, run.series.line)
}

fn title(run: &Run) -> String {
    format!("{}, {}, {} ranks", run.series.operation(), nodes(run.series.nodes()), run.series.ranks())
}

fn nodes(count: u32) -> String {
    format!("{count} node{}", if count == 1 { "" } else { "s" })
}

fn signed_error(pair: &Pair) -> Cell {
    Cell::Quantity(format!("{:+.1}%", 100.0 * (pair.ratio() - 1.0)))
}

fn job(run: &Run) -> Vec<Cell> {
    let series = &run.series;
    vec![
        Cell::Text(place(run)),
        Cell::text(series.scenario.library.as_deref().unwrap_or_default()),
        Cell::text(series.operation()),
        Cell::Integer(series.nodes().into()),
        Cell::Integer(series.ranks().into()),
    ]
}

fn times(pair: &Pair) -> Vec<Cell> {
    vec![Cell::Number(pair.measured.as_us()), Cell::Number(pair.predicted.as_us())]
}

fn runs(comparison: &Comparison) -> Table {
    let row = |run: &Run| {
        let worst = run.worst();
        [
            job(run),
            vec![percent(run.median_error()), signed_error(worst), Cell::Quantity(worst.size.to_string())],
        ]
        .concat()
    };
    Table::new(
        ["run", "library", "collective", "nodes", "ranks", "median", "worst", "at"],
        comparison.runs.iter().map(row),
    )
}

fn sizes(run: &Run) -> Table {
    let row = |pair: &Pair| {
        [vec![Cell::Quantity(pair.size.to_string())], times(pair), vec![signed_error(pair)]].concat()
    };
    Table::new(["size", "measured us", "predicted us", "error"], run.pairs.iter().map(row))
}

fn records(comparison: &Comparison) -> Table {
    let row = |run, pair: &Pair| {
        let error = Cell::Number(((pair.ratio() - 1.0) * 1e4).round() / 1e4);
        [job(run), vec![Cell::Integer(pair.size.0)], times(pair), vec![error]].concat()
    };
    let rows = comparison.runs.iter().flat_map(|run| run.pairs.iter().map(move |pair| row(run, pair)));
    Table::new("run library collective nodes ranks bytes measured_us predicted_us error".split(' '), rows)
}

fn curve<'p>(label: &str, pairs: impl IntoIterator<Item = &'p Pair>, value: fn(&Pair) -> f64) -> Curve {
    let sample = |pair: &Pair| Sample { size: pair.size, value: value(pair), switches: false };
    Curve { label: label.into(), samples: pairs.into_iter().map(sample).collect() }
}

/// All points, coloured by their node count.
fn residuals(comparison: &Comparison) -> Result<String> {
    let counts: BTreeSet<u32> = comparison.runs.iter().map(|run| run.series.nodes()).collect();
    let dots = |count: u32| {
        let runs = comparison.runs.iter().filter(|run| run.series.nodes() == count);
        curve(&nodes(count), runs.flat_map(|run| &run.pairs), Pair::ratio)
    };
    CurvePlot {
        title: summary(comparison),
        measure: Measure::Ratio,
        curves: counts.into_iter().map(dots).collect(),
    }
    .svg()
}

/// Writes `comparison.csv`, `residuals.svg`, a plot for each run, and `report.html`.
pub fn write(comparison: &Comparison, warnings: &[Diagnostic], folder: &OutputFolder) -> Result<()> {
    folder.write("comparison.csv", render(comparison, Format::Csv))?;
    let overview = residuals(comparison)?;
    folder.write("residuals.svg", &overview)?;
    let mut page = Page::new(&format!("Predicted and measured on {}", comparison.machine));
    page.figure(&overview).table(&runs(comparison));
    if !warnings.is_empty() {
        page.heading("Warnings");
        warnings.iter().for_each(|warning| _ = page.verbatim(&warning.to_string()));
    }
    for (number, run) in (1..).zip(&comparison.runs) {
        let curves = vec![
            curve("measured", &run.pairs, |pair| pair.measured.as_us()),
            curve("predicted", &run.pairs, |pair| pair.predicted.as_us()),
        ];
        let svg = CurvePlot { title: title(run), measure: Measure::Time, curves }.svg()?;
        folder.write(&format!("run-{number}.svg"), &svg)?;
        page.heading(&place(run)).figure(&svg).table(&sizes(run));
    }
    folder.write("report.html", page.finish())
}
