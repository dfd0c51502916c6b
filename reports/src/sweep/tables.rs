//! A sweep's points in rows.

use collsim_models::{Rate, Time};
use collsim_scenarios::rules_diff::DecisionMap;
use collsim_scenarios::{Percentile, Point, Results};

use super::is_safe;
use crate::prediction::{add_machine_values, add_percentiles, marked};
use crate::{Cell, Table, grouped};

/// One row for each point, for programs.
pub fn records(results: &Results) -> Table {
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
            Cell::microseconds(point.time),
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
    let mut table = Table::new(columns.split(' '), results.points.iter().map(row));
    add_percentiles(&mut table, results.points.iter().map(|point| point.percentiles));
    add_machine_values(&mut table, results.points.iter().map(|point| &point.machine_values[..]));
    table
}

fn gigabytes(rate: Option<Rate>) -> Cell {
    rate.map_or(Cell::Empty, |rate| Cell::Number((rate.0 / 1e3).round() / 1e6))
}

fn marked_time(point: &Point) -> Cell {
    marked(point.time.map(|time| format!("{:.2}", time.as_us())), &point.shortcuts, &point.record.hazards)
}

/// Of one collective on one job.
pub fn side_by_side(points: &[&Point]) -> Table {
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
        let safe = same_size.iter().filter(|point| is_safe(point));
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

/// The sizes over which each series keeps one algorithm.
pub fn algorithms(maps: &[DecisionMap]) -> Table {
    let mut rows = Vec::new();
    for (map, row) in maps.iter().flat_map(|map| map.rows.iter().map(move |row| (map, row))) {
        rows.extend(row.runs.iter().map(|run| {
            let [first, last] = [run.first, run.last].map(|size| Cell::Quantity(size.to_string()));
            vec![Cell::text(&map.label), Cell::Integer(row.nodes.into()), first, last, Cell::text(&run.value)]
        }));
    }
    Table::new(["variant", "nodes", "from", "to", "algorithm"], rows)
}

pub const PERCENTILES_NOTE: &str =
    "A time is the median of the repeats. Intervals are of 95%, and an open end (?) needs more --repeats.";

/// For people: the points of one job that were repeated. `None` if there are none.
pub fn percentiles(points: &[&Point]) -> Option<Table> {
    let number = |time: Option<Time>| time.map_or("?".into(), |time| format!("{:.2}", time.as_us()));
    let cells = |Percentile { time, low, high }| {
        [Cell::Number(time.as_us()), Cell::Quantity(format!("{} to {}", number(low), number(high)))]
    };
    let row = |point: &&Point| {
        let all = point.percentiles?;
        let call = [
            Cell::text(&point.variant),
            Cell::Quantity(point.size.to_string()),
            Cell::Integer(all.repeats.into()),
        ];
        Some([&call[..], &cells(all.p50), &cells(all.p99), &[Cell::Number(all.mean.as_us())]].concat())
    };
    let columns = ["variant", "size", "repeats", "p50 us", "interval", "p99 us", "interval", "mean us"];
    Some(Table::new(columns, points.iter().filter_map(row))).filter(|table| !table.rows.is_empty())
}
