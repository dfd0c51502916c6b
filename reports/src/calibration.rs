//! The results of `calibrate`.

use collsim_models::machine::Accuracy;
use collsim_scenarios::calibration::{Errors, Estimate, Fit};

use crate::comparison::job;
pub use crate::machine_file::machine_file;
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
            Cell::percent(before),
            Cell::percent(accuracy.error),
            accuracy.held_out_error.map_or(Cell::Empty, Cell::percent),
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
    let row = |point: &Errors| {
        let errors = [Some(point.before), Some(point.after), point.held_out]
            .map(|error| error.map_or(Cell::Empty, Cell::rounded));
        [job(point.series), vec![Cell::Integer(point.size.0)], errors.into()].concat()
    };
    let columns = "run library collective nodes ranks bytes before after left_out".split(' ');
    Table::new(columns, fit.points.iter().map(row)).render(Format::Csv)
}
