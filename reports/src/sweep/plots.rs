//! A sweep's points in pictures.

use collsim_models::{Rate, Result, Time};
use collsim_scenarios::Point;
use collsim_scenarios::rules_diff::{DecisionMap, Row, Run};

use super::{conclusions, heading};
use crate::plot::{Bar, BarPlot, Curve, CurvePlot, Figure, Measure, Sample, rounded};
use crate::{counted, grouped};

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

/// Curves, or bars if there is only one size.
pub fn figure(points: &[&Point], measure: Measure) -> Result<Figure> {
    let as_curves @ CurvePlot { title, curves, .. } = &plot(points, measure);
    let bar = |(colour, curve): (usize, &Curve)| {
        Some(Bar { label: curve.label.clone(), colour, lengths: vec![curve.samples.first()?.value] })
    };
    let (part, unit): (_, fn(f64) -> String) = match measure {
        _ if !is_one_size(points) => return as_curves.figure(),
        Measure::Time => ("time", |microseconds| rounded(Time::from_us(microseconds))),
        _ => ("bus bandwidth", |gigabytes| format!("{:.1}", Rate::from_gb_per_s(gigabytes))),
    };
    let (title, bars) = (
        format!("{title}: {part} at {}", points[0].size),
        curves.iter().enumerate().filter_map(bar).collect(),
    );
    BarPlot { title, parts: vec![part.into()], bars, reach: 0.0, unit }.figure()
}

pub fn is_one_size(points: &[&Point]) -> bool {
    points.iter().all(|point| point.size == points[0].size)
}

/// Each variant's time against that of the first, on the same job and size.
pub fn speed_ups(points: &[&Point]) -> CurvePlot {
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

pub fn decision_maps(points: &[&Point]) -> Vec<DecisionMap> {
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
