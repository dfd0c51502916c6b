//! What tuning gains, and how to deploy its files.

use collsim_models::diagnostic::read_text;
use collsim_models::{Bytes, Result};
use collsim_scenarios::tune::{Gain, Outcome, mean_speed_up};

use crate::plot::{decision_map, rounded, speed_up_map};
use crate::report::Report;
use crate::{Cell, Context, Format, OutputFolder, Table, counted};

/// One row for each tuned call.
fn calls(gains: &[Gain]) -> Table {
    let row = |gain: &Gain| {
        let time = |side: usize| Cell::microseconds(gain.times.map(|times| times[side]));
        let source = |side: usize| match gain.times {
            None => Cell::Empty,
            Some(_) if gain.measured[side] => Cell::text("measured"),
            Some(_) => Cell::text(if gain.is_rough { "roughly simulated" } else { "simulated" }),
        };
        vec![
            Cell::text(gain.operation),
            Cell::Integer(gain.nodes.into()),
            Cell::Integer(gain.ranks.into()),
            Cell::Integer(gain.size.0),
            time(0),
            time(1),
            Cell::Number(gain.speed_up()),
            source(0),
            source(1),
            Cell::text(&gain.algorithms[0]),
            Cell::text(&gain.algorithms[1]),
        ]
    };
    let columns = "collective nodes ranks bytes default_us time_us speed_up default_source source default_algorithm algorithm";
    Table::new(columns.split(' '), gains.iter().map(row))
}

/// For people, one row for each call that has been timed.
fn times(gains: &[Gain]) -> Table {
    let row = |gain: &Gain| {
        let [before, after] = gain.times?.map(|time| Cell::Quantity(rounded(time)));
        let (nodes, size) = (Cell::Integer(gain.nodes.into()), Cell::Quantity(gain.size.to_string()));
        Some(vec![Cell::text(gain.operation), nodes, size, before, after, Cell::Number(gain.speed_up())])
    };
    Table::new(["collective", "nodes", "size", "before", "after", "speed-up"], gains.iter().filter_map(row))
}

/// One row for each collective and job.
fn summary(gains: &[Gain]) -> Table {
    let row = |line: &[Gain]| {
        let by_speed_up = |a: &&Gain, b: &&Gain| a.speed_up().total_cmp(&b.speed_up());
        let (least, most) = (line.iter().min_by(by_speed_up), line.iter().max_by(by_speed_up));
        let speed_up = |gain: Option<&Gain>| gain.map_or(Cell::Empty, |gain| Cell::Number(gain.speed_up()));
        let at = most
            .filter(|gain| gain.speed_up() > 1.0)
            .map_or(Cell::Empty, |gain| Cell::Quantity(Bytes::to_string(&gain.size)));
        let changed = line.iter().filter(|gain| gain.speed_up() != 1.0).count();
        vec![
            Cell::text(line[0].operation),
            Cell::Integer(line[0].nodes.into()),
            Cell::Quantity(format!("{changed} of {}", line.len())),
            Cell::Number(mean_speed_up(line)),
            speed_up(least),
            speed_up(most),
            at,
        ]
    };
    let lines = gains.chunk_by(|a, b| (a.operation, a.nodes) == (b.operation, b.nodes));
    Table::new(
        ["collective", "nodes", "sizes changed", "mean speed-up", "least", "most", "at"],
        lines.map(row),
    )
}

fn best_gain(outcome: &Outcome) -> Option<String> {
    let best = outcome.gains.iter().max_by(|a, b| a.speed_up().total_cmp(&b.speed_up()));
    let describe = |gain: &Gain| {
        let (Gain { operation, size, algorithms: [before, after], .. }, factor) = (gain, gain.speed_up());
        let (nodes, change) = (
            counted(gain.nodes, "node"),
            if before == after { "other settings of" } else { &format!("{after} instead of") },
        );
        format!(
            "The largest gain is {factor:.2}× for {operation} of {size} on {nodes}, from {change} {before}."
        )
    };
    best.filter(|gain| gain.speed_up() > 1.0).map(describe)
}

fn findings(outcome: &Outcome) -> Vec<String> {
    let (mean, calls) = (mean_speed_up(&outcome.gains), counted(outcome.gains.len() as u64, "call"));
    let mut lines = vec![format!("Predicted speed-up: {mean:.2}, the geometric mean over {calls}.")];
    for (nodes, times) in outcome.mix_times() {
        let (nodes, [before, after]) = (counted(nodes, "node"), times.map(rounded));
        lines.push(format!("The application's calls on {nodes} take {after} instead of {before}."));
    }
    lines.extend(best_gain(outcome));
    if !outcome.guarded_nodes.is_empty() {
        let nodes: Vec<_> = outcome.guarded_nodes.iter().map(u32::to_string).collect();
        lines.push(format!("Also checked for losses on {} nodes.", nodes.join(", ")));
    }
    lines
}

fn deployment(outcome: &Outcome) -> String {
    let path = |name: &str| {
        shlex::try_quote(&outcome.folder.join(name).display().to_string()).unwrap_or_default().into_owned()
    };
    let mut text = format!("Written: {}. Every node must see them at this path.\n", outcome.files.join(", "));
    if outcome.files.contains(&"mca-params.conf") {
        let (file, script) = (path("mca-params.conf"), path("env.sh"));
        text += &format!("  for one run:   mpirun --tune {file} ...\n  for a shell:   . {script}\n");
        text += &format!("  for a user:    cat {file} >> ~/.openmpi/mca-params.conf\n");
    } else {
        text += "  build the plugin:  cargo build --release -p collsim-tuner\n";
        text += "  install it:        put target/release/libcollsim_tuner.so on LD_LIBRARY_PATH\n";
        text += &format!("  in the job script: . {}\n", path("env.sh"));
    }
    text
}

/// CSV and JSON have a row for each call.
pub fn render(outcome: &Outcome, format: Format) -> String {
    if format != Format::Table {
        return calls(&outcome.gains).render(format);
    }
    let (table, findings) = (summary(&outcome.gains).render(format), findings(outcome).join("\n"));
    format!("{}\n\n{table}\n{findings}\n\n{}", outcome.title, deployment(outcome))
}

/// Writes `results.csv`, the heat map, a decision map for each collective, and `report.html`.
pub fn write(outcome: &Outcome, context: &Context, folder: &OutputFolder) -> Result<()> {
    let caution =
        "These are predictions. Confirm the largest gains on the cluster before all users get the files.";
    let mut report = Report::new(context, &[findings(outcome), vec![caution.into()]].concat());
    report.csv("results", &calls(&outcome.gains));
    report.page.heading("How to deploy").verbatim(&deployment(outcome));
    for name in &outcome.files {
        let text = read_text(&outcome.folder.join(name))?;
        report.page.fold(name, false, |page| _ = page.verbatim(&text));
    }
    report.page.heading("Speed-up");
    report
        .figure("speed-up", speed_up_map(&outcome.gains)?)
        .table("By collective and job", &summary(&outcome.gains))
        .table("Times before and after", &times(&outcome.gains));
    report.page.heading("Decisions");
    for gains in outcome.gains.chunk_by(|a, b| a.operation == b.operation) {
        let operation = gains[0].operation;
        report.figure(&format!("{operation}-decisions"), decision_map(&outcome.maps, operation)?);
    }
    report.write(folder)
}
