//! What the predictions of sweeps and of workloads have in common.

use collsim_scenarios::{Percentile, Percentiles, Shortcut};
use collsim_sim::comm::Hazard;

use crate::{Cell, Table};

/// Times within this factor count as equal.
pub const EQUAL: f64 = 1.02;
pub const SHORTCUT_NOTE: &str = "~ a shortcut was used; --exact simulates every event";

const COLUMNS: [&str; 8] =
    ["repeats", "mean_us", "p50_us", "p50_low_us", "p50_high_us", "p99_us", "p99_low_us", "p99_high_us"];

/// How the real call goes wrong, in a word or two.
pub fn danger(hazards: &[Hazard]) -> Option<String> {
    Some(hazards.first()?.kind.to_string().to_lowercase())
}

/// A time, marked if a shortcut was used or the call is unsafe.
pub fn marked(time: Option<String>, shortcuts: &[Shortcut], hazards: &[Hazard]) -> Cell {
    let about = if shortcuts.is_empty() { "" } else { "~" };
    let parts = [danger(hazards).map(|kind| format!("({kind})")), time.map(|time| format!("{about}{time}"))];
    Cell::Quantity(Vec::from_iter(parts.into_iter().flatten()).join(" "))
}

/// Adds a column for each value of the machine that some row has changed.
pub fn add_machine_values<'v>(
    table: &mut Table,
    by_row: impl Iterator<Item = &'v [(String, String)]> + Clone,
) {
    for (key, _) in by_row.clone().flatten() {
        if !table.columns.contains(key) {
            table.columns.push(key.clone());
            for (row, values) in table.rows.iter_mut().zip(by_row.clone()) {
                let value = values.iter().find(|(own, _)| own == key);
                row.push(value.map_or(Cell::Empty, |(_, value)| Cell::text(value)));
            }
        }
    }
}

/// Unless no row has any.
pub fn add_percentiles(table: &mut Table, by_row: impl Iterator<Item = Option<Percentiles>> + Clone) {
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
    let cells = [Some(all.mean)].into_iter().chain(times).map(Cell::microseconds);
    [Cell::Integer(all.repeats.into())].into_iter().chain(cells).collect()
}
