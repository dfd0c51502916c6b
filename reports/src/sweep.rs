//! The results of `run`.

use collsim_models::{Bytes, Rate, Result, Time};
use collsim_scenarios::diagnosis::Diagnosis;
use collsim_scenarios::rules_diff::{DecisionMap, Row, Run};
use collsim_scenarios::{Point, Results};

use crate::plot::{Bar, BarPlot, Curve, CurvePlot, Figure, Measure, Sample, decision_map, rounded};
use crate::report::Report;
use crate::{
    Cell, Context, Format, OutputFolder, Table, conclusions, counted, grouped, link_use, percentiles,
};

pub(crate) const SHORTCUT_NOTE: &str = "~ a shortcut was used; --exact simulates every event";

pub fn render(results: &Results, format: Format) -> String {
    if format != Format::Table {
        return records(results).render(format);
    }
    let section = |points: &Vec<&Point>| {
        let table = side_by_side(points);
        let spread = percentiles::table(points)
            .map(|table| format!("\n{}{}\n", table.render(Format::Table), percentiles::NOTE));
        format!("{}\n{}{}", heading(points), table.render(Format::Table), spread.unwrap_or_default())
    };
    let jobs = grouped(&Vec::from_iter(&results.points), |point| (point.operation, point.nodes));
    jobs.iter()
        .map(section)
        .chain(shortcut_note(results).map(|note| note + "\n"))
        .collect::<Vec<_>>()
        .join("\n")
}

/// One row for each point, for programs.
fn records(results: &Results) -> Table {
    let row = |point: &Point| {
        vec![
            Cell::text(&point.variant),
            Cell::text(&point.machine),
            Cell::text(&point.library),
            Cell::text(point.benchmark),
            Cell::text(point.operation),
            Cell::Integer(point.nodes.into()),
            Cell::Integer(point.ranks.into()),
            Cell::Integer(point.size.0),
            microseconds(point.time),
            gigabytes(point.algorithm_bandwidth()),
            gigabytes(point.bus_bandwidth()),
            Cell::Integer(point.record.messages),
            Cell::Text(point.record.algorithm()),
            Cell::joined(&point.shortcuts),
            Cell::joined(&point.record.hazards),
        ]
    };
    let columns = "variant machine library benchmark collective nodes ranks bytes time_us algbw_gb_s busbw_gb_s \
                   messages algorithm shortcuts hazards";
    percentiles::extend_records(
        Table::new(columns.split(' '), results.points.iter().map(row)),
        &results.points,
    )
}

pub(crate) fn microseconds(time: Option<Time>) -> Cell {
    time.map_or(Cell::Empty, |time| Cell::Number(time.as_us()))
}

fn gigabytes(rate: Option<Rate>) -> Cell {
    rate.map_or(Cell::Empty, |rate| Cell::Number((rate.0 / 1e3).round() / 1e6))
}

/// The time, marked if a shortcut was used or the call is unsafe.
fn marked_time(point: &Point) -> Cell {
    let about = if point.shortcuts.is_empty() { "" } else { "~" };
    let time = point.time.map(|time| format!("{about}{:.2}", time.as_us()));
    let hazard = point.record.hazards.first().map(|hazard| format!("({})", hazard.kind).to_lowercase());
    Cell::Quantity(hazard.into_iter().chain(time).collect::<Vec<_>>().join(" "))
}

fn shortcut_note(results: &Results) -> Option<String> {
    let used = results.points.iter().any(|point| !point.shortcuts.is_empty());
    used.then(|| SHORTCUT_NOTE.into())
}

/// Says what all of the points have in common.
pub(crate) fn heading(points: &[&Point]) -> String {
    let common = |part: fn(&Point) -> String| {
        Some(part(points[0])).filter(|text| points.iter().all(|point| part(point) == *text))
    };
    let parts = [
        common(|point| point.operation.to_string()),
        common(|point| format!(" on {}", point.machine)),
        common(|point| format!(", {}", counted(point.nodes, "node"))),
        common(|point| format!(", {}", counted(point.ranks, "rank"))),
        common(|point| format!(", {}", point.variant)),
    ];
    parts.into_iter().flatten().collect()
}

/// Of one collective on one job.
fn side_by_side(points: &[&Point]) -> Table {
    match &grouped(points, |point| &point.variant)[..] {
        [only] => details(only),
        variants => comparison(variants),
    }
}

fn details(points: &[&Point]) -> Table {
    let row = |point: &&Point| {
        vec![
            Cell::Quantity(point.size.to_string()),
            marked_time(point),
            gigabytes(point.algorithm_bandwidth()),
            gigabytes(point.bus_bandwidth()),
            Cell::Integer(point.record.messages),
            Cell::Text(point.record.algorithm()),
        ]
    };
    Table::new(
        ["size", "time us", "algbw GB/s", "busbw GB/s", "messages", "algorithm"],
        points.iter().map(row),
    )
}

/// The variants' times side by side.
fn comparison(variants: &[Vec<&Point>]) -> Table {
    let row = |same_size: &Vec<&Point>| {
        let of = |variant: &Vec<&Point>| same_size.iter().find(|point| point.variant == variant[0].variant);
        let times =
            variants.iter().map(|variant| of(variant).map_or(Cell::Empty, |point| marked_time(point)));
        let safe = same_size.iter().filter(|point| point.time.is_some() && point.record.hazards.is_empty());
        let least = safe.clone().filter_map(|point| point.time).min();
        let fastest: Vec<&str> =
            safe.filter(|point| point.time == least).map(|point| &*point.variant).collect();
        let fastest = Cell::Text(fastest.join(" = "));
        [Cell::Quantity(same_size[0].size.to_string())].into_iter().chain(times).chain([fastest]).collect()
    };
    let names = variants.iter().map(|variant| format!("{} (us)", variant[0].variant));
    let columns = ["size".into()].into_iter().chain(names).chain(["fastest".into()]);
    Table::new(columns, grouped(&variants.concat(), |point| point.size).iter().map(row))
}

/// The points of each variant and node count, by ascending size, with a label that tells them apart.
fn series<'p>(points: &[&'p Point]) -> Vec<(String, Vec<&'p Point>)> {
    let several_jobs = points.iter().any(|point| point.nodes != points[0].nodes);
    let labelled = |mut series: Vec<&'p Point>| {
        series.sort_by_key(|point| point.size);
        let Point { variant, nodes, .. } = series[0];
        (
            if several_jobs { format!("{variant}, {}", counted(*nodes, "node")) } else { variant.clone() },
            series,
        )
    };
    grouped(points, |point| (&point.variant, point.nodes)).into_iter().map(labelled).collect()
}

fn plot(points: &[&Point], measure: Measure) -> CurvePlot {
    let curve = |(label, series): (String, Vec<&Point>)| {
        let sample = |(position, point): (usize, &&Point)| {
            let value = match measure {
                Measure::Time => point.time?.as_us(),
                Measure::BusBandwidth => point.bus_bandwidth()?.as_gb_per_s(),
                Measure::Ratio | Measure::SpeedUp => return None,
            };
            let switches =
                position > 0 && series[position - 1].record.algorithm() != point.record.algorithm();
            Some(Sample { size: point.size, value, switches })
        };
        Curve { label, samples: series.iter().enumerate().filter_map(sample).collect() }
    };
    CurvePlot { title: heading(points), measure, curves: series(points).into_iter().map(curve).collect() }
}

/// The sizes over which each series keeps one algorithm.
fn algorithms(maps: &[DecisionMap]) -> Table {
    let mut rows = Vec::new();
    for (map, row) in maps.iter().flat_map(|map| map.rows.iter().map(move |row| (map, row))) {
        rows.extend(row.runs.iter().map(|run| {
            let [first, last] = [run.first, run.last].map(|size| Cell::Quantity(size.to_string()));
            vec![Cell::text(&map.label), Cell::Integer(row.nodes.into()), first, last, Cell::text(&run.value)]
        }));
    }
    Table::new(["variant", "nodes", "from", "to", "algorithm"], rows)
}

/// Curves, or bars if there is only one size.
fn figure(points: &[&Point], measure: Measure) -> Result<Figure> {
    let as_curves @ CurvePlot { title, curves, .. } = &plot(points, measure);
    let bar =
        |curve: &Curve| Some(Bar { label: curve.label.clone(), lengths: vec![curve.samples.first()?.value] });
    let (part, unit): (_, fn(f64) -> String) = match measure {
        _ if !is_one_size(points) => return as_curves.figure(),
        Measure::Time => ("time", |microseconds| rounded(Time::from_us(microseconds))),
        _ => ("bus bandwidth", |gigabytes| format!("{:.1}", Rate::from_gb_per_s(gigabytes))),
    };
    let (title, bars) =
        (format!("{title}: {part} at {}", points[0].size), curves.iter().filter_map(bar).collect());
    BarPlot { title, parts: vec![part.into()], bars, reach: 0.0, unit }.figure()
}

fn is_one_size(points: &[&Point]) -> bool {
    points.iter().all(|point| point.size == points[0].size)
}

/// Each variant's time against that of the first, on the same job and size.
fn speed_ups(points: &[&Point]) -> CurvePlot {
    let first = &points[0].variant;
    let curve = |(label, series): (String, Vec<&Point>)| {
        let sample = |point: &&Point| {
            Some(Sample { size: point.size, value: conclusions::speed_up(point, points)?, switches: false })
        };
        let samples =
            if series[0].variant == *first { Vec::new() } else { series.iter().filter_map(sample).collect() };
        Curve { label, samples }
    };
    let curves = series(points).into_iter().map(curve).collect();
    CurvePlot { title: format!("{}, against {first}", heading(points)), measure: Measure::SpeedUp, curves }
}

fn decision_maps(points: &[&Point]) -> Vec<DecisionMap> {
    let row = |(_, series): (_, Vec<&Point>)| {
        let runs = series.chunk_by(|a, b| a.record.algorithm() == b.record.algorithm());
        let run = |run: &[&Point]| Run {
            first: run[0].size,
            last: run[run.len() - 1].size,
            value: run[0].record.algorithm(),
        };
        let Point { operation, nodes, ranks, .. } = *series[0];
        Row { operation, nodes, ranks, runs: runs.map(run).collect() }
    };
    let map = |variant: Vec<&Point>| DecisionMap {
        label: variant[0].variant.clone(),
        rows: series(&variant).into_iter().map(row).collect(),
    };
    match Vec::from_iter(grouped(points, |point| &point.variant).into_iter().map(map)) {
        maps if maps.len() > 1 && maps.iter().all(|map| map.rows == maps[0].rows) => {
            vec![DecisionMap { label: "all variants".into(), rows: maps[0].rows.clone() }]
        }
        maps => maps,
    }
}

/// Writes `results.csv`, the plots of each collective, and `report.html`.
pub fn write(
    results: &Results,
    highlights: &[(&Point, Diagnosis)],
    context: &Context,
    folder: &OutputFolder,
) -> Result<()> {
    let collectives = grouped(&Vec::from_iter(&results.points), |point| point.operation);
    let mut report =
        Report::new(context, &Vec::from_iter(collectives.iter().flat_map(|points| conclusions::of(points))));
    report.csv("results", &records(results));
    for points in &collectives {
        let name = |plot: &str| format!("{}-{plot}", points[0].operation);
        report.page.heading(&heading(points));
        report.figure(&name("latency"), figure(points, Measure::Time)?);
        let against_first = speed_ups(points);
        if !is_one_size(points) && against_first.curves.iter().any(|curve| !curve.samples.is_empty()) {
            report.figure(&name("speed-up"), against_first.figure()?);
        }
        if points.iter().any(|point| point.buffer > Bytes(0)) {
            report.figure(&name("bandwidth"), figure(points, Measure::BusBandwidth)?);
        }
        for job in grouped(points, |point| point.nodes) {
            report.table(&format!("Times of {}", heading(&job)), &side_by_side(&job));
            if let Some(spread) = percentiles::table(&job) {
                report
                    .table(&format!("Percentiles of {}", heading(&job)), &spread)
                    .page
                    .paragraph(percentiles::NOTE);
            }
        }
    }
    shortcut_note(results).iter().for_each(|note| _ = report.page.paragraph(note));
    report.page.heading("Decisions");
    for points in &collectives {
        let (operation, maps) = (points[0].operation, decision_maps(points));
        report.figure(&format!("{operation}-decisions"), decision_map(&maps, operation)?);
        report.table(&format!("Algorithms of {operation}"), &algorithms(&maps));
    }
    link_use::add(&mut report, highlights)?;
    report.write(folder)
}
