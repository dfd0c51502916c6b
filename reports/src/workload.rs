//! The results of `run` for a workload.

use collsim_models::{Result, Time};
use collsim_scenarios::workload::{CallTiming, Timing};

use crate::plot::{Bar, BarPlot, rounded};
use crate::prediction::{EQUAL, SHORTCUT_NOTE, add_machine_values, add_percentiles, danger, marked};
use crate::report::Report;
use crate::{Cell, Context, Format, OutputFolder, Table, counted, grouped};

/// More calls than these would need more colours than can be told apart.
const PLOTTED_CALLS: usize = 6;

/// CSV has a row for each job, and JSON also lists its calls.
pub fn render(timings: &[Timing], format: Format) -> String {
    match format {
        Format::Csv => records(timings).render(format),
        Format::Json => {
            let mut json = records(timings).json();
            for (position, timing) in timings.iter().enumerate() {
                json[position]["calls"] = call_records(std::slice::from_ref(timing)).json();
            }
            format!("{json:#}\n")
        }
        Format::Table => {
            let section = |timing| format!("{}\n{}", label(timing), calls(timing).render(format));
            let sections = timings.iter().filter(|timing| timing.step.is_some() && !timing.calls.is_empty());
            let note = has_shortcuts(timings).then(|| format!("{SHORTCUT_NOTE}\n"));
            Vec::from_iter(sections.map(section).chain([steps(timings).render(format)]).chain(note))
                .join("\n")
        }
    }
}

fn has_shortcuts(timings: &[Timing]) -> bool {
    timings.iter().any(|timing| !timing.shortcuts.is_empty())
}

fn label(timing: &Timing) -> String {
    format!("{}, {}, {}", timing.variant, counted(timing.nodes, "node"), counted(timing.ranks, "rank"))
}

fn records(timings: &[Timing]) -> Table {
    let row = |timing: &Timing| {
        vec![
            Cell::text(&timing.variant),
            Cell::text(&timing.machine),
            Cell::text(&timing.library),
            Cell::Integer(timing.nodes.into()),
            Cell::Integer(timing.ranks.into()),
            Cell::microseconds(timing.step),
            Cell::microseconds(timing.step.and(Some(timing.compute))),
            Cell::microseconds(timing.exposed()),
            Cell::microseconds(timing.step.and(Some(timing.hidden()))),
            Cell::Integer(timing.messages),
            Cell::joined(&timing.shortcuts),
            Cell::joined(&timing.hazards),
        ]
    };
    let columns = "variant machine library nodes ranks time_us compute_us exposed_us hidden_us messages shortcuts hazards";
    let mut table = Table::new(columns.split(' '), timings.iter().map(row));
    add_percentiles(&mut table, timings.iter().map(|timing| timing.percentiles));
    add_machine_values(&mut table, timings.iter().map(|timing| &timing.machine_values[..]));
    table
}

fn call_records(timings: &[Timing]) -> Table {
    let row = |timing: &Timing, call: &CallTiming| {
        vec![
            Cell::text(&timing.variant),
            Cell::Integer(timing.nodes.into()),
            Cell::text(&call.name),
            Cell::text(call.operation),
            Cell::text(&call.on),
            Cell::Integer(call.ranks.into()),
            Cell::Integer(call.size.0),
            Cell::Integer(call.count),
            Cell::microseconds(timing.step.and(Some(call.total))),
            Cell::microseconds(timing.step.and(Some(call.exposed))),
            Cell::text(&call.algorithm),
        ]
    };
    let rows = timings.iter().flat_map(|timing| timing.calls.iter().map(move |call| row(timing, call)));
    Table::new(
        "variant nodes name collective on ranks bytes calls total_us exposed_us algorithm".split(' '),
        rows,
    )
}

fn shown(time: Time) -> Cell {
    Cell::Quantity(rounded(time))
}

fn percent(part: Time, whole: Time) -> String {
    format!("{:.0}%", 100.0 * part.0 as f64 / whole.0.max(1) as f64)
}

fn steps(timings: &[Timing]) -> Table {
    let row = |timing: &Timing| {
        let step = marked(timing.step.map(rounded), &timing.shortcuts, &timing.hazards);
        let parts =
            timing.step.zip(timing.exposed()).map_or([const { Cell::Empty }; 4], |(step, exposed)| {
                [
                    shown(timing.compute),
                    shown(exposed),
                    Cell::Quantity(percent(exposed, step)),
                    shown(timing.hidden()),
                ]
            });
        let job = [
            Cell::text(&timing.variant),
            Cell::Integer(timing.nodes.into()),
            Cell::Integer(timing.ranks.into()),
        ];
        job.into_iter().chain([step]).chain(parts).collect()
    };
    let columns = ["variant", "nodes", "ranks", "step", "compute", "exposed", "share", "hidden"];
    let mut table = Table::new(columns, timings.iter().map(row));
    if timings.iter().any(|timing| timing.percentiles.is_some()) {
        table.columns.extend(["p99 step".into(), "repeats".into()]);
        for (row, timing) in table.rows.iter_mut().zip(timings) {
            let (p99, repeats) =
                timing.percentiles.map_or((Cell::Empty, 1), |all| (shown(all.p99.time), all.repeats));
            row.extend([p99, Cell::Integer(repeats.into())]);
        }
    }
    table
}

fn calls(timing: &Timing) -> Table {
    let row = |call: &CallTiming| {
        vec![
            Cell::text(&call.name),
            Cell::text(call.operation),
            Cell::Text(format!(
                "{}: {} on {}",
                call.on,
                counted(call.ranks, "rank"),
                counted(call.nodes, "node")
            )),
            Cell::Quantity(format!("{:.1}", call.size)),
            Cell::Integer(call.count),
            shown(call.total / call.count),
            shown(call.exposed),
            Cell::text(&call.algorithm),
        ]
    };
    let columns = ["call", "collective", "communicator", "size", "calls", "each", "exposed", "algorithm"];
    Table::new(columns, timing.calls.iter().map(row))
}

/// The names of the calls with their exposed time, longest first.
fn by_exposure<'t>(timings: &[&'t Timing]) -> Vec<(&'t str, Time)> {
    let all: Vec<&CallTiming> = timings.iter().flat_map(|timing| &timing.calls).collect();
    let total = |same: Vec<&'t CallTiming>| (&*same[0].name, same.iter().map(|call| call.exposed).sum());
    let mut names: Vec<(&str, Time)> = grouped(&all, |call| &call.name).into_iter().map(total).collect();
    names.sort_by_key(|&(_, exposed)| std::cmp::Reverse(exposed));
    names
}

fn plot(timings: &[&Timing]) -> BarPlot {
    let names: Vec<&str> =
        by_exposure(timings).into_iter().take(PLOTTED_CALLS).map(|(name, _)| name).collect();
    let bar = |timing: &&Timing| {
        let exposed =
            |name| timing.calls.iter().filter(|call| call.name == name).map(|call| call.exposed).sum();
        let mut parts: Vec<Time> =
            [timing.compute].into_iter().chain(names.iter().copied().map(exposed)).collect();
        parts.push(timing.step.unwrap_or_default() - parts.iter().copied().sum());
        Bar { label: label(timing), colour: 0, lengths: parts.into_iter().map(Time::as_us).collect() }
    };
    let exposed = names.iter().map(|name| format!("{name}, exposed"));
    BarPlot {
        title: "Where the step's time goes".into(),
        parts: ["compute".into()]
            .into_iter()
            .chain(exposed)
            .chain(["other calls, and waiting for the last rank".into()])
            .collect(),
        bars: timings.iter().map(bar).collect(),
        reach: 0.0,
        unit: |microseconds| rounded(Time::from_us(microseconds)),
    }
}

/// One sentence for each node count, on its fastest safe variant.
fn conclusions(timings: &[Timing]) -> Vec<String> {
    let warning = |timing: &Timing| {
        let kind = danger(&timing.hazards)?;
        Some(format!(
            "With “{}” on {}, a real call goes wrong ({kind}).",
            timing.variant,
            counted(timing.nodes, "node")
        ))
    };
    let verdict = |job: Vec<&Timing>| {
        let (step, best) =
            job.iter().filter_map(|&timing| Some((timing.step?, timing))).min_by_key(|found| found.0)?;
        let (longest, worst) =
            job.iter().filter_map(|&timing| Some((timing.step?, timing))).max_by_key(|found| found.0)?;
        let (exposed, factor) = (step - best.compute, longest.0 as f64 / step.0.max(1) as f64);
        let mut text = format!("On {}, a step takes {}", counted(best.nodes, "node"), rounded(step));
        if factor > EQUAL {
            text += &format!(
                " with “{}”, which is {factor:.2}× as fast as the slowest variant, “{}”",
                best.variant, worst.variant
            );
        } else if job.len() > 1 {
            text += ", and the variants are within 2%";
        }
        text +=
            &format!(". Exposed communication is {} of it ({})", percent(exposed, step), rounded(exposed));
        let most_exposed = by_exposure(&[best]).into_iter().next();
        text.extend(most_exposed.map(|(name, time)| format!(", with {} in “{name}”", rounded(time))));
        Some(text + ".")
    };
    let safe: Vec<&Timing> = timings.iter().filter(|timing| timing.hazards.is_empty()).collect();
    timings
        .iter()
        .filter_map(warning)
        .chain(grouped(&safe, |timing| timing.nodes).into_iter().filter_map(verdict))
        .collect()
}

/// Writes `results.csv`, `calls.csv`, a plot of the steps, and `report.html`.
pub fn write(timings: &[Timing], context: &Context, folder: &OutputFolder) -> Result<()> {
    let mut report = Report::new(context, &conclusions(timings));
    report.csv("results", &records(timings));
    report.csv("calls", &call_records(timings));
    let ended: Vec<&Timing> = timings.iter().filter(|timing| timing.step.is_some()).collect();
    report.page.heading("Step time");
    report.figure("step", plot(&ended).figure()?).page.table(&steps(timings));
    if has_shortcuts(timings) {
        report.page.paragraph(SHORTCUT_NOTE);
    }
    report.page.heading("Calls");
    ended.iter().for_each(|timing| _ = report.table(&label(timing), &calls(timing)));
    report.write(folder)
}
