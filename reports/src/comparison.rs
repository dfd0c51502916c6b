//! The results of `compare`.

use std::collections::BTreeSet;

use collsim_models::Result;
use collsim_scenarios::calibration::{Comparison, Pair, Run, median};
use collsim_scenarios::measurements::Series;

use crate::plot::{Curve, CurvePlot, Figure, Measure, Sample, rounded};
use crate::report::Report;
use crate::table::percent;
use crate::{Cell, Context, Format, OutputFolder, Table, counted};

/// An error up to which a prediction counts as good.
const NEAR: f64 = 0.2;

pub fn render(comparison: &Comparison, format: Format) -> String {
    match (format, &comparison.runs[..]) {
        (Format::Table, [only]) => {
            format!("{}\n{}\n{}\n", title(only), sizes(only).render(format), summary(comparison))
        }
        (Format::Table, _) => format!("{}\n{}\n", runs(comparison).render(format), summary(comparison)),
        _ => records(comparison).render(format),
    }
}

/// Of errors without their sign. `None` if there are none.
pub(crate) fn accuracy(errors: &[f64]) -> Option<String> {
    let (median, worst) = (median(errors.iter().copied())?, errors.iter().copied().fold(0.0, f64::max));
    Some(format!("median error {}, worst {}", percent(median), percent(worst)))
}

fn summary(comparison: &Comparison) -> String {
    let errors = Vec::from_iter(comparison.errors());
    let points = counted(errors.len() as u64, "point");
    format!("{points} on {}: {}", comparison.machine, accuracy(&errors).unwrap_or_default())
}

fn place(series: &Series) -> String {
    format!("{}:{}", series.file, series.line)
}

fn title(run: &Run) -> String {
    format!(
        "{}, {}, {}",
        run.series.operation(),
        counted(run.series.nodes(), "node"),
        counted(run.series.ranks(), "rank")
    )
}

fn signed_error(pair: &Pair) -> Cell {
    Cell::signed_percent(pair.ratio() - 1.0)
}

pub(crate) fn job(series: &Series) -> Vec<Cell> {
    vec![
        Cell::Text(place(series)),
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
            job(&run.series),
            vec![
                Cell::percent(run.median_error()),
                signed_error(worst),
                Cell::Quantity(worst.size.to_string()),
            ],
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
    let row = |run: &Run, pair: &Pair| {
        let error = Cell::rounded(pair.ratio() - 1.0);
        [job(&run.series), vec![Cell::Integer(pair.size.0)], times(pair), vec![error]].concat()
    };
    let rows = comparison.runs.iter().flat_map(|run| run.pairs.iter().map(move |pair| row(run, pair)));
    Table::new("run library collective nodes ranks bytes measured_us predicted_us error".split(' '), rows)
}

fn curve<'p>(label: &str, pairs: impl IntoIterator<Item = &'p Pair>, value: fn(&Pair) -> f64) -> Curve {
    let sample = |pair: &Pair| Sample { size: pair.size, value: value(pair), switches: false };
    Curve { label: label.into(), samples: pairs.into_iter().map(sample).collect() }
}

/// All points, coloured by their node count.
fn residuals(comparison: &Comparison) -> Result<Figure> {
    let counts: BTreeSet<u32> = comparison.runs.iter().map(|run| run.series.nodes()).collect();
    let dots = |count: u32| {
        let runs = comparison.runs.iter().filter(|run| run.series.nodes() == count);
        curve(&counted(count, "node"), runs.flat_map(|run| &run.pairs), Pair::ratio)
    };
    CurvePlot {
        title: summary(comparison),
        measure: Measure::Ratio,
        curves: counts.into_iter().map(dots).collect(),
    }
    .figure()
}

fn conclusions(comparison: &Comparison) -> Vec<String> {
    let all = || comparison.runs.iter().flat_map(|run| run.pairs.iter().map(move |pair| (run, pair)));
    let near = comparison.errors().filter(|&error| error <= NEAR).count();
    let bias = median(all().map(|(_, pair)| pair.ratio())).unwrap_or(1.0) - 1.0;
    let mut lines = vec![format!(
        "{}. {near} are within {:.0}%, and the median predicted time is {:.1}% too {}.",
        summary(comparison),
        100.0 * NEAR,
        100.0 * bias.abs(),
        if bias < 0.0 { "short" } else { "long" }
    )];
    lines.extend(all().max_by(|a, b| a.1.error().total_cmp(&b.1.error())).map(|(run, pair)| {
        let (measured, predicted) = (rounded(pair.measured), rounded(pair.predicted));
        format!(
            "Worst is {} of {} ({}): {measured} measured, {predicted} predicted.",
            pair.size,
            title(run),
            place(&run.series)
        )
    }));
    let suspects = comparison.runs.iter().filter(|run| !run.symptoms().is_empty()).count();
    lines.extend((suspects > 0).then(|| {
        format!(
            "Signs of a fault in the cluster or the model: {suspects} of {}.",
            counted(comparison.runs.len() as u64, "run")
        )
    }));
    lines
}

/// Writes `comparison.csv`, a plot of the residuals and of each run, and `report.html`.
pub fn write(comparison: &Comparison, context: &Context, folder: &OutputFolder) -> Result<()> {
    let mut report = Report::new(context, &conclusions(comparison));
    report.csv("comparison", &records(comparison));
    report.page.heading("All runs");
    report.figure("residuals", residuals(comparison)?).table("Errors by run", &runs(comparison));
    for (number, run) in (1..).zip(&comparison.runs) {
        let curves = vec![
            curve("measured", &run.pairs, |pair| pair.measured.as_us()),
            curve("predicted", &run.pairs, |pair| pair.predicted.as_us()),
        ];
        let figure = CurvePlot { title: title(run), measure: Measure::Time, curves }.figure()?;
        report.page.heading(&format!("Run {number}: {}", title(run))).paragraph(&place(&run.series));
        report.figure(&format!("run-{number}"), figure).table("Times", &sizes(run));
    }
    report.write(folder)
}
