//! The results of `calibrate`.

use collsim_models::document::FORMAT_VERSION;
use collsim_models::machine::Accuracy;
use collsim_scenarios::calibration::{Errors, Estimate, Fit};

use crate::comparison::{job, percent};
use crate::{Cell, Format, Table};

pub fn render(fit: &Fit, format: Format) -> String {
    let row = |estimate: &Estimate| {
        let verdict = match estimate.needs {
            _ if estimate.at_bound => "at its bound",
            Some(_) => "not determined",
            None => "determined",
        };
        let values = [&estimate.start, &estimate.value, &estimate.interval[0], &estimate.interval[1]];
        let mut cells = vec![Cell::text(&estimate.key)];
        cells.extend(values.map(|value| Cell::Quantity(value.clone())));
        cells.push(Cell::text(verdict));
        cells.extend((format != Format::Table).then(|| estimate.needs.map_or(Cell::Empty, Cell::text)));
        cells
    };
    let columns = ["parameter", "start", "fitted", "low", "high", "verdict", "needs"];
    let shown = columns.len() - usize::from(format == Format::Table);
    let table = Table::new(&columns[..shown], fit.estimates.iter().map(row)).render(format);
    if format == Format::Table { format!("{table}{}\n{}", runs_needed(fit), errors(fit)) } else { table }
}

fn runs_needed(fit: &Fit) -> String {
    let open: Vec<&Estimate> = fit.estimates.iter().filter(|estimate| estimate.needs.is_some()).collect();
    let advice = |same: &[&Estimate]| {
        let keys: Vec<&str> = same.iter().map(|estimate| &*estimate.key).collect();
        format!("  {}\n    for {}\n", same[0].needs.unwrap_or_default(), keys.join(", "))
    };
    let runs: String = open.chunk_by(|a, b| a.needs == b.needs).map(advice).collect();
    if runs.is_empty() { runs } else { format!("\nRuns that would determine more:\n{runs}") }
}

fn errors(fit: &Fit) -> String {
    let row = |(accuracy, &before): (&Accuracy, &f64)| {
        vec![
            Cell::text(accuracy.traffic),
            Cell::Integer(accuracy.points as u64),
            percent(before),
            percent(accuracy.error),
            accuracy.held_out_error.map_or(Cell::Empty, percent),
        ]
    };
    let rows = fit.calibration.accuracy.iter().zip(&fit.errors_before).map(row);
    let table = Table::new(["traffic", "points", "before", "after", "node count left out"], rows);
    format!(
        "Median error ({} of the points were fitted):\n{}",
        fit.fitted_points,
        table.render(Format::Table)
    )
}

/// Each point's errors, as CSV.
pub fn points(fit: &Fit) -> String {
    let error = |error: f64| Cell::Number((error * 1e4).round() / 1e4);
    let row = |point: &Errors| {
        let errors = vec![error(point.before), error(point.after), point.held_out.map_or(Cell::Empty, error)];
        [job(point.series), vec![Cell::Integer(point.size.0)], errors].concat()
    };
    let columns = "run library collective nodes ranks bytes before after left_out".split(' ');
    Table::new(columns, fit.points.iter().map(row)).render(Format::Csv)
}

/// A machine file with the values that changed, on top of `base`.
pub fn machine_file(fit: &Fit, base: &str) -> String {
    let calibration = &fit.calibration;
    let changed = fit.estimates.iter().filter(|estimate| estimate.value != estimate.start);
    let mut values: Vec<(Vec<&str>, &str)> =
        changed.map(|estimate| (estimate.key.split('.').collect(), &*estimate.value)).collect();
    values.sort();
    let name = &calibration.machine;
    let mut text = format!(
        "// Written by `collsim calibrate`.\n(\n    version: {FORMAT_VERSION},\n    base: {base:?},\n    name: {name:?},\n"
    );
    nest(&values, 1, &mut text);
    text += &format!("    calibration: (\n        machine: {name:?},\n        sources: [\n");
    calibration.sources.iter().for_each(|source| text += &format!("            {source:?},\n"));
    text += "        ],\n        accuracy: [\n";
    for Accuracy { traffic, collectives, nodes, points, error, held_out_error } in &calibration.accuracy {
        let held_out = held_out_error.map_or(String::new(), |error| format!(", held_out_error: {error:?}"));
        text += &format!(
            "            (traffic: {traffic:?}, nodes: {nodes:?}, points: {points}, error: {error:?}{held_out},\n"
        );
        text += &format!("             collectives: {collectives:?}),\n");
    }
    text + "        ],\n    ),\n)\n"
}

/// Writes sorted keys, from their part at `depth` on.
fn nest(values: &[(Vec<&str>, &str)], depth: usize, text: &mut String) {
    let indent = "    ".repeat(depth);
    for same in values.chunk_by(|a, b| a.0[depth - 1] == b.0[depth - 1]) {
        let (key, value) = &same[0];
        if key.len() == depth {
            let quote = if value.parse::<bool>().is_ok() { "" } else { "\"" };
            *text += &format!("{indent}{}: {quote}{value}{quote},\n", key[depth - 1]);
        } else {
            *text += &format!("{indent}{}: (\n", key[depth - 1]);
            nest(same, depth + 1, text);
            *text += &format!("{indent}),\n");
        }
    }
}
