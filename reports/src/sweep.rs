//! The results of `run`.

use collsim_models::{Bytes, Diagnostic, Rate, Result, Time};
use collsim_scenarios::{Point, Results};

use crate::html::Page;
use crate::plot::{Curve, CurvePlot, Measure, Sample};
use crate::{Cell, Format, OutputFolder, Table};

pub fn render(results: &Results, format: Format) -> String {
    if format != Format::Table {
        return records(results).render(format);
    }
    let section = |points: &Vec<&Point>| {
        let variants = grouped(points, |point| &point.variant);
        let table = if let [only] = &variants[..] { details(only) } else { comparison(&variants) };
        format!("{}\n{}", heading(points), table.render(Format::Table))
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
    let joined =
        |texts: Vec<String>| if texts.is_empty() { Cell::Empty } else { Cell::Text(texts.join("; ")) };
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
            joined(point.shortcuts.iter().map(ToString::to_string).collect()),
            joined(point.record.hazards.iter().map(ToString::to_string).collect()),
        ]
    };
    let columns = "variant machine library benchmark collective nodes ranks bytes time_us algbw_gb_s busbw_gb_s \
                   messages algorithm shortcuts hazards";
    Table::new(columns.split(' '), results.points.iter().map(row))
}

fn microseconds(time: Option<Time>) -> Cell {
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
    used.then(|| "~ a shortcut was used; --exact simulates every event".into())
}

/// Groups in the order in which they first occur.
fn grouped<'p, K: PartialEq>(points: &[&'p Point], key: impl Fn(&'p Point) -> K) -> Vec<Vec<&'p Point>> {
    let mut groups: Vec<Vec<&Point>> = Vec::new();
    for &point in points {
        match groups.iter_mut().rev().find(|group| key(group[0]) == key(point)) {
            Some(group) => group.push(point),
            None => groups.push(vec![point]),
        }
    }
    groups
}

/// Says what all of the points have in common.
pub(crate) fn heading(points: &[&Point]) -> String {
    let common = |part: fn(&Point) -> String| {
        Some(part(points[0])).filter(|text| points.iter().all(|point| part(point) == *text))
    };
    let parts = [
        common(|point| point.operation.to_string()),
        common(|point| format!(" on {}", point.machine)),
        common(|point| format!(", {} node{}", point.nodes, if point.nodes == 1 { "" } else { "s" })),
        common(|point| format!(", {} rank{}", point.ranks, if point.ranks == 1 { "" } else { "s" })),
        common(|point| format!(", {}", point.variant)),
    ];
    parts.into_iter().flatten().collect()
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
        (if several_jobs { format!("{variant}, {nodes} nodes") } else { variant.clone() }, series)
    };
    grouped(points, |point| (&point.variant, point.nodes)).into_iter().map(labelled).collect()
}

fn plot(points: &[&Point], measure: Measure) -> CurvePlot {
    let curve = |(label, series): (String, Vec<&Point>)| {
        let sample = |(position, point): (usize, &&Point)| {
            let value = match measure {
                Measure::Time => point.time?.as_us(),
                Measure::BusBandwidth => point.bus_bandwidth()?.as_gb_per_s(),
                Measure::Ratio => return None,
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
fn algorithms(points: &[&Point]) -> Table {
    let mut rows = Vec::new();
    for (label, series) in series(points) {
        for run in series.chunk_by(|a, b| a.record.algorithm() == b.record.algorithm()) {
            let size = |point: &Point| Cell::Quantity(Bytes::to_string(&point.size));
            rows.push(vec![
                Cell::text(&label),
                size(run[0]),
                size(run[run.len() - 1]),
                Cell::Text(run[0].record.algorithm()),
            ]);
        }
    }
    Table::new(["variant", "from", "to", "algorithm"], rows)
}

/// What a report says besides its results.
pub struct Context<'a> {
    pub title: &'a str,
    pub warnings: &'a [Diagnostic],
    /// Name and text of the command and the files that reproduce the results.
    pub inputs: &'a [(String, String)],
}

/// Writes `results.csv`, two plots for each collective, and `report.html`.
pub fn write(results: &Results, context: &Context, folder: &OutputFolder) -> Result<()> {
    folder.write("results.csv", render(results, Format::Csv))?;
    let mut page = Page::new(context.title);
    if !context.warnings.is_empty() {
        page.heading("Warnings");
        context.warnings.iter().for_each(|warning| _ = page.verbatim(&warning.to_string()));
    }
    for points in grouped(&Vec::from_iter(&results.points), |point| point.operation) {
        page.heading(&heading(&points));
        let moves_data = points.iter().any(|point| point.buffer > Bytes(0));
        for (measure, name) in [(Measure::Time, "latency"), (Measure::BusBandwidth, "bandwidth")] {
            if measure == Measure::Time || moves_data {
                let svg = plot(&points, measure).svg()?;
                folder.write(&format!("{}-{name}.svg", points[0].operation), &svg)?;
                page.figure(&svg);
            }
        }
        page.table(&algorithms(&points));
        for job in grouped(&points, |point| point.nodes) {
            page.paragraph(&heading(&job)).table(&comparison(&grouped(&job, |point| &point.variant)));
        }
    }
    shortcut_note(results).iter().for_each(|note| _ = page.paragraph(note));
    page.heading("Inputs");
    context.inputs.iter().for_each(|(name, text)| _ = page.paragraph(name).verbatim(text));
    folder.write("report.html", page.finish())
}
