//! The machine file that `calibrate` writes.

use collsim_models::document::FORMAT_VERSION;
use collsim_models::machine::Accuracy;
use collsim_scenarios::calibration::Fit;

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
