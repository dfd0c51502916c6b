//! The columns of `run` for points that were repeated.

use collsim_models::Time;
use collsim_scenarios::{Percentile, Percentiles, Point};

use crate::{Cell, Table};

const COLUMNS: [&str; 8] =
    ["repeats", "mean_us", "p50_us", "p50_low_us", "p50_high_us", "p99_us", "p99_low_us", "p99_high_us"];

/// Adds the percentiles and the machine's changed values to a table with one row for each point, if any
/// point has them.
pub(crate) fn extend_records(mut table: Table, points: &[Point]) -> Table {
    add_columns(&mut table, points.iter().map(|point| point.percentiles));
    for (key, _) in points.iter().flat_map(|point| &point.machine_values) {
        if !table.columns.contains(key) {
            table.columns.push(key.clone());
            for (row, point) in table.rows.iter_mut().zip(points) {
                let value = point.machine_values.iter().find(|(own, _)| own == key);
                row.push(value.map_or(Cell::Empty, |(_, value)| Cell::text(value)));
            }
        }
    }
    table
}

/// Unless no row has any.
pub(crate) fn add_columns(table: &mut Table, by_row: impl Iterator<Item = Option<Percentiles>> + Clone) {
    if by_row.clone().any(|all| all.is_some()) {
        table.columns.extend(COLUMNS.map(String::from));
        table.rows.iter_mut().zip(by_row).for_each(|(row, all)| row.extend(record(all)));
    }
}

fn record(percentiles: Option<Percentiles>) -> Vec<Cell> {
    let Some(all) = percentiles else {
        return [vec![Cell::Integer(1)], vec![Cell::Empty; COLUMNS.len() - 1]].concat();
    };
    let times =
        [all.p50, all.p99].into_iter().flat_map(|Percentile { time, low, high }| [Some(time), low, high]);
    let cells = [Some(all.mean)]
        .into_iter()
        .chain(times)
        .map(|time| time.map_or(Cell::Empty, |time| Cell::Number(time.as_us())));
    [Cell::Integer(all.repeats.into())].into_iter().chain(cells).collect()
}

pub const NOTE: &str =
    "A time is the median of the repeats. Intervals are of 95%, and `?` needs more --repeats.";

/// For people: the points of one job that were repeated. `None` if there are none.
pub fn table(points: &[&Point]) -> Option<Table> {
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
