//! The results of `run`.

mod conclusions;
mod link_use;
mod plots;
mod tables;

use collsim_models::{Bytes, Result};
use collsim_scenarios::diagnosis::Diagnosis;
use collsim_scenarios::{Point, Results};
use plots::{decision_maps, figure, is_one_size, speed_ups};
use tables::{PERCENTILES_NOTE, algorithms, percentiles, records, side_by_side};

use crate::plot::{Measure, decision_map};
use crate::prediction::SHORTCUT_NOTE;
use crate::report::Report;
use crate::{Context, Format, OutputFolder, counted, grouped};

pub fn render(results: &Results, format: Format) -> String {
    if format != Format::Table {
        return records(results).render(format);
    }
    let section = |points: &Vec<&Point>| {
        let table = side_by_side(points).render(format);
        let spread =
            percentiles(points).map(|table| format!("\n{}{PERCENTILES_NOTE}\n", table.render(format)));
        let verdicts =
            String::from_iter(conclusions::comparisons(points).into_iter().map(|line| line + "\n"));
        format!("{}\n{table}{verdicts}{}", heading(points), spread.unwrap_or_default())
    };
    let jobs = grouped(&Vec::from_iter(&results.points), |point| (point.operation, point.nodes));
    let note = has_shortcuts(results).then(|| format!("{SHORTCUT_NOTE}\n"));
    Vec::from_iter(jobs.iter().map(section).chain(note)).join("\n")
}

fn has_shortcuts(results: &Results) -> bool {
    results.points.iter().any(|point| !point.shortcuts.is_empty())
}

fn is_safe(point: &Point) -> bool {
    point.time.is_some() && point.record.hazards.is_empty()
}

/// Says what all of the points have in common.
fn heading(points: &[&Point]) -> String {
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
            if let Some(spread) = percentiles(&job) {
                report
                    .table(&format!("Percentiles of {}", heading(&job)), &spread)
                    .page
                    .paragraph(PERCENTILES_NOTE);
            }
        }
    }
    if has_shortcuts(results) {
        report.page.paragraph(SHORTCUT_NOTE);
    }
    report.page.heading("Decisions");
    for points in &collectives {
        let (operation, maps) = (points[0].operation, decision_maps(points));
        report.figure(&format!("{operation}-decisions"), decision_map(&maps, operation)?);
        report.table(&format!("Algorithms of {operation}"), &algorithms(&maps));
    }
    link_use::add(&mut report, highlights)?;
    report.write(folder)
}
