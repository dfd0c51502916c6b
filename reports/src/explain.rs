//! The results of `explain`: the decisions of each call as a tree, and its diagnosis.

use collsim_models::Bytes;
use collsim_scenarios::Point;
use collsim_scenarios::diagnosis::Diagnosis;
use collsim_sim::comm::Decision;
use serde_json::{Value, json};

use crate::{Cell, Format, Table, counted, diagnosis};

/// Without `diagnoses`, the points come from a job with no machine and their times mean nothing.
pub fn render(points: &[Point], diagnoses: Option<&[Option<Diagnosis>]>, format: Format) -> String {
    let timed = diagnoses.is_some();
    let all = points
        .iter()
        .enumerate()
        .map(|(position, point)| (point, diagnoses.and_then(|all| all[position].as_ref())));
    match format {
        Format::Table => {
            let section = |(point, found): (_, Option<_>)| {
                tree(point, timed) + &found.map(diagnosis::text).unwrap_or_default()
            };
            all.map(section).collect::<Vec<_>>().join("\n")
        }
        Format::Csv => {
            let columns = ["variant", "call", "nodes", "call_bytes"];
            let rows = points.iter().flat_map(|point| {
                let call = [
                    Cell::text(&point.variant),
                    Cell::text(point.operation),
                    Cell::Integer(point.nodes.into()),
                    Cell::Integer(point.size.0),
                ];
                decisions(point, timed).rows.into_iter().map(move |row| [&call[..], &row].concat())
            });
            Table::new(columns.into_iter().chain(COLUMNS), rows).render(format)
        }
        Format::Json => {
            format!("{:#}\n", all.map(|(point, found)| object(point, timed, found)).collect::<Value>())
        }
    }
}

/// Each decision with its depth, followed by those that it led to.
fn depth_first(decisions: &[Decision], parent: Option<usize>, depth: usize) -> Vec<(usize, &Decision)> {
    let children = decisions.iter().enumerate().filter(|(_, decision)| decision.parent == parent);
    children
        .flat_map(|(position, child)| {
            [vec![(depth, child)], depth_first(decisions, Some(position), depth + 1)]
        })
        .flatten()
        .collect()
}

fn tree(point: &Point, timed: bool) -> String {
    let Point { operation, size, ranks, nodes, variant, machine, record, .. } = point;
    let mut text = format!(
        "{operation} of {size} on {}, {}, {variant}: {}",
        counted(*ranks, "rank"),
        counted(*nodes, "node"),
        counted(record.messages, "message")
    );
    if let Some(time) = point.time.filter(|_| timed) {
        text += &format!(", {time:.2} on {machine}");
    }
    if let Some(all) = point.percentiles {
        text += &format!(" (the median of {} repeats, seed {})", all.repeats, all.median_seed);
    }
    text.push('\n');
    if record.decisions.is_empty() {
        text += "  no algorithm runs\n";
    }
    for (depth, Decision { choice, ranks, reason, witness, calls, time, .. }) in
        depth_first(&record.decisions, None, 1)
    {
        let (indent, size) = ("    ".repeat(depth)[2..].to_owned(), Bytes(choice.bytes));
        let (level, operation, component, algorithm) =
            (choice.level, choice.operation, choice.component, choice.algorithm);
        let ranks = counted(*ranks, "rank");
        text += &format!("{indent}{level}: {operation} of {size} on {ranks} -> {component} {algorithm}\n");
        text += &format!("{indent}  why: {reason}\n");
        if timed {
            let calls = if *calls == 1 { String::new() } else { format!(" in {calls} calls") };
            text += &format!("{indent}  time on rank {witness}: {time:.2}{calls}\n");
        }
    }
    record.hazards.iter().for_each(|hazard| text += &format!("  HAZARD, {hazard}\n"));
    text
}

const COLUMNS: [&str; 11] = [
    "depth",
    "level",
    "collective",
    "ranks",
    "bytes",
    "component",
    "algorithm",
    "reason",
    "rank",
    "calls",
    "time_us",
];

fn decisions(point: &Point, timed: bool) -> Table {
    let row = |(depth, decision): (usize, &Decision)| {
        vec![
            Cell::Integer(depth as u64),
            Cell::text(decision.choice.level),
            Cell::text(decision.choice.operation),
            Cell::Integer(decision.ranks.into()),
            Cell::Integer(decision.choice.bytes),
            Cell::text(decision.choice.component),
            Cell::text(decision.choice.algorithm),
            Cell::text(&decision.reason),
            Cell::Integer(decision.witness.into()),
            Cell::Integer(decision.calls),
            if timed { Cell::Number(decision.time.as_us()) } else { Cell::Empty },
        ]
    };
    Table::new(COLUMNS, depth_first(&point.record.decisions, None, 0).into_iter().map(row))
}

fn object(point: &Point, timed: bool, found: Option<&Diagnosis>) -> Value {
    json!({
        "variant": point.variant,
        "collective": point.operation.to_string(),
        "nodes": point.nodes,
        "ranks": point.ranks,
        "bytes": point.size.0,
        "time_us": point.time.filter(|_| timed).map(|time| time.as_us()),
        "messages": point.record.messages,
        "decisions": decisions(point, timed).json(),
        "diagnosis": found.map(diagnosis::json),
        "hazards": point.record.hazards.iter().map(ToString::to_string).collect::<Vec<_>>(),
    })
}
