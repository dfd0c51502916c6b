//! Decision maps, and the differences between two, as tables and plots.

use collsim_models::{Bytes, Result};
use collsim_scenarios::rules_diff::{Change, Cost, DecisionMap, Row, Run};

use crate::{Cell, Format, OutputFolder, Table, plot};

/// The columns that say where a run lies, and then `columns`. For people, jobs that are alike share rows.
fn table<T: PartialEq>(
    rows: &[Row<T>],
    format: Format,
    columns: &[&str],
    cells: impl Fn(&T) -> Vec<Cell>,
) -> Table {
    let for_people = format == Format::Table;
    let size =
        |size: Bytes| if for_people { Cell::Quantity(size.to_string()) } else { Cell::Integer(size.0) };
    let range = |first: u32, last: u32| {
        if first == last { Cell::Integer(first.into()) } else { Cell::Quantity(format!("{first}-{last}")) }
    };
    let mut lines = Vec::new();
    for alike in rows.chunk_by(|a, b| for_people && (a.operation, &a.runs) == (b.operation, &b.runs)) {
        let (row, end) = (&alike[0], &alike[alike.len() - 1]);
        for Run { first, last, value } in &row.runs {
            let place = [
                Cell::text(row.operation),
                range(row.nodes, end.nodes),
                range(row.ranks, end.ranks),
                size(*first),
                size(*last),
            ];
            lines.push(place.into_iter().chain(cells(value)).collect());
        }
    }
    let sizes = if for_people { ["from", "to"] } else { ["from_bytes", "to_bytes"] };
    Table::new([&["collective", "nodes", "ranks"][..], &sizes, columns].concat(), lines)
}

pub fn map(map: &DecisionMap, format: Format) -> String {
    table(&map.rows, format, &["algorithm"], |algorithm| vec![Cell::text(algorithm)]).render(format)
}

pub fn changes(rows: &[Row<Change>], format: Format) -> String {
    let runs = || rows.iter().flat_map(|row| &row.runs);
    let for_people = format == Format::Table;
    if for_people && runs().next().is_none() {
        return "no decision differs\n".into();
    }
    let cost_columns: &[&str] = match runs().any(|run| !run.value.costs.is_empty()) {
        false => &[],
        true if for_people => &["speed-up", "worst at", "time before", "time after"],
        true => &["speedup_min", "speedup_max", "worst_bytes", "before_us", "after_us"],
    };
    let cost_cells = |worst: &Cost, best: &Cost| {
        let (least, most) = (worst.speed_up(), best.speed_up());
        if for_people {
            let range =
                if most - least < 0.005 { format!("{least:.2}") } else { format!("{least:.2} to {most:.2}") };
            let [before, after] = worst.times.map(|time| format!("{time:.1}"));
            [range, worst.size.to_string(), before, after].map(Cell::Quantity).into()
        } else {
            let [before, after] = worst.times.map(|time| Cell::Number(time.as_us()));
            vec![Cell::Number(least), Cell::Number(most), Cell::Integer(worst.size.0), before, after]
        }
    };
    let cells = |Change { algorithms: [before, after], costs }: &Change| {
        let mut cells =
            costs.first().zip(costs.last()).map(|(worst, best)| cost_cells(worst, best)).unwrap_or_default();
        cells.resize(cost_columns.len(), Cell::Empty);
        let after =
            if before == after { format!("{after}, with other segments or peers") } else { after.clone() };
        cells.extend([Cell::text(before), Cell::Text(after)]);
        cells
    };
    table(rows, format, &[cost_columns, &["before", "after"]].concat(), cells).render(format)
}

/// Writes `decisions-COLLECTIVE.svg` and `.png` for each collective, with a panel for each map.
pub fn write_plots(maps: &[DecisionMap], folder: &OutputFolder) -> Result<()> {
    let mut operations: Vec<_> = maps.iter().flat_map(|map| &map.rows).map(|row| row.operation).collect();
    operations.sort();
    operations.dedup();
    operations.into_iter().try_for_each(|operation| {
        folder.write_all(&plot::decision_map(maps, operation)?.files(&format!("decisions-{operation}")))
    })
}
