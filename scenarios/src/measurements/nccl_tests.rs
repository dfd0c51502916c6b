//! The output of nccl-tests and rccl-tests, as text or JSON.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use collsim_models::{Buffers, Diagnostic, Result};
use collsim_sim::Collective::{self, *};
use serde_json::Value;

use super::text::{number, row, word_after, words};
use super::{FAILED_VALIDATION, Test, job, one};
use crate::fields::{Datatype, Named};
use crate::{Benchmark, NCCL_TESTS_CALLS, Scenario};

/// The columns of a table whose header was cut off.
const USUAL_COLUMNS: &str = "size count type redop root time algbw busbw #wrong time algbw busbw #wrong";

/// Longer names first, as `reduce_perf` ends `all_reduce_perf`.
pub(crate) const PROGRAMS: [(&str, Collective); 9] = [
    ("all_reduce_perf", Allreduce),
    ("all_gather_perf", Allgather),
    ("reduce_scatter_perf", ReduceScatter),
    ("alltoall_perf", Alltoall),
    ("broadcast_perf", Bcast),
    ("sendrecv_perf", Sendrecv),
    ("reduce_perf", Reduce),
    ("gather_perf", Gather),
    ("scatter_perf", Scatter),
];

fn program_in(text: &str) -> Option<Collective> {
    PROGRAMS.iter().find(|(name, _)| text.contains(name)).map(|&(_, collective)| collective)
}

/// A row, as far as it tells which test printed it.
struct Row {
    size: u64,
    count: u64,
    datatype: String,
    reduces: bool,
    rooted: bool,
    /// Whether the results were checked out of place, and in place.
    checked: [bool; 2],
}

impl Row {
    fn datatype(&self) -> Option<Datatype> {
        match &*self.datatype {
            "half" => Some(Datatype::Float16),
            "f8e4m3" | "f8e5m2" => Some(Datatype::Uint8),
            name => name.parse().ok(),
        }
    }

    /// Older releases do not print the test's name. Alltoall and sendrecv have no in-place form to check.
    fn collective(&self) -> Option<Collective> {
        let blockwise = self.size > self.count.checked_mul(self.datatype()?.bytes().into())?;
        match (self.reduces, self.rooted, blockwise, self.checked) {
            (_, false, false, [true, false]) => Some(Sendrecv),
            (true, false, false, _) => Some(Allreduce),
            (true, false, true, _) => Some(ReduceScatter),
            (true, true, false, _) => Some(Reduce),
            (false, true, false, _) => Some(Bcast),
            (false, false, true, [true, true]) => Some(Allgather),
            (false, false, true, [true, false]) => Some(Alltoall),
            _ => None,
        }
    }
}

/// What precedes a table.
#[derive(Default)]
struct Preamble {
    program: Option<Collective>,
    version: Option<String>,
    /// Host and device of each rank that is listed.
    devices: BTreeMap<u32, (String, u32)>,
    split: bool,
    /// Timed calls, and how many operations each of them groups.
    calls: Option<NonZeroU32>,
    grouped: Option<u32>,
}

impl Preamble {
    fn read(&mut self, line: &str) {
        if line.contains("_perf") && !line.contains("concluded") {
            self.program = program_in(line);
        }
        let printed = word_after(line, "NCCL version ").and_then(|version| version.split('+').next());
        let coded = word_after(line, "nccl-library=").and_then(|code| code.parse().ok()).map(version_of);
        self.version = printed.map(str::to_owned).or(coded).or(self.version.take());
        if line.starts_with("# nThread") {
            (self.devices, self.split) = (BTreeMap::new(), false);
            let timed = line.split_once("warmup iters:").map_or(line, |(_, rest)| rest);
            self.calls = word_after(timed, " iters: ").and_then(|calls| calls.parse().ok());
            self.grouped = word_after(line, "agg iters: ").and_then(|count| count.parse().ok());
        }
        let count = |marker| word_after(line, marker)?.parse::<u32>().ok();
        if let (Some(rank), Some(host), Some(device)) =
            (count(" Rank "), word_after(line, " on "), count(" device "))
        {
            self.devices.insert(rank, (host.into(), device));
            self.split |= count(" Group ").is_some_and(|group| group > 0);
        }
    }

    fn test(&self, line: usize, last_row: Option<&Row>) -> Test {
        let hosts: Vec<&str> = self.devices.values().map(|(host, _)| &**host).collect();
        let ranks = self.devices.last_key_value().map(|(last, _)| last.saturating_add(1));
        let shape = match self.devices.values().map(|(_, device)| device.saturating_add(1)).max() {
            _ if ranks == Some(hosts.len() as u32) => job::from_hosts(&hosts),
            // Most of the list was cut. The last rank has the last device.
            Some(gpus) if gpus > 1 => Scenario { ppn: one(gpus), ..Scenario::default() },
            _ => Scenario::default(),
        };
        let stated = Scenario {
            library: Some(self.version.as_ref().map_or("nccl".into(), |version| format!("nccl-{version}"))),
            benchmark: Some(Named(Benchmark::NcclTests)),
            buffers: Some(Named(Buffers::Gpu)),
            collective: self.program.or_else(|| last_row?.collective()).and_then(|known| one(known.into())),
            datatype: last_row.and_then(Row::datatype).map(Named),
            calls: self.calls.filter(|calls| calls.get() != NCCL_TESTS_CALLS),
            ..shape
        };
        let fault = match self.grouped {
            _ if self.split => Some("it ran several communicators side by side".into()),
            Some(2..) => Some("it ran its calls in groups".into()),
            _ => None,
        };
        Test { line, stated, ranks, fault, ..Test::default() }
    }
}

/// 22902 is 2.29.2, and before 2.9 a code had one digit less.
fn version_of(code: u64) -> String {
    let major = if code < 10_000 { 1000 } else { 10_000 };
    format!("{}.{}.{}", code / major, code % major / 100, code % 100)
}

/// The rows under one header.
#[derive(Default)]
struct Table {
    columns: Vec<String>,
    /// The start of a row that one of NCCL's messages cut in two.
    unfinished: String,
    last_row: Option<Row>,
    timings: Test,
}

impl Table {
    fn new(header: &str) -> Table {
        Table { columns: words(header).into_iter().map(str::to_owned).collect(), ..Table::default() }
    }

    fn read(&mut self, line_number: usize, line: &str) {
        // A message starts with `host:pid:thread [device]`, which may be glued to the last cell.
        let (own, cut) = match line.find(" NCCL INFO ").or_else(|| line.find(" NCCL WARN ")) {
            Some(at) => (line[..at].split_once(':').map_or("", |(text, _)| text), true),
            None => (line, false),
        };
        let own = if cut { without_host(own) } else { own };
        let text = format!("{} {own}", std::mem::take(&mut self.unfinished));
        let Some((size, cells)) = row(&text).filter(|(_, cells)| cells.len() > 2) else { return };
        if cells.len() < self.columns.len() && cut {
            self.unfinished = text;
            return;
        }
        let columns = &self.columns;
        let positions = |names: &'static [&'static str]| {
            (0..columns.len()).filter(move |&column| names.contains(&&*columns[column]))
        };
        let cell = |names| positions(names).next().and_then(|column| cells.get(column).copied());
        let Some(time) = positions(&["time", "cputime"]).next().and_then(|column| number(&cells, column))
        else {
            return;
        };
        let Some(count) = cell(&["count"]).and_then(|count| count.parse().ok()) else { return };
        let checks: Vec<_> = positions(&["#wrong", "error"]).map(|column| number(&cells, column)).collect();
        let wrong =
            positions(&["#wrong"]).any(|column| number(&cells, column).is_some_and(|wrong| wrong > 0.0));
        let row = Row {
            size,
            count,
            datatype: cell(&["type"]).unwrap_or_default().into(),
            reduces: cell(&["redop"]).is_some_and(|operation| operation != "none"),
            rooted: cell(&["root"]).is_some_and(|root| root != "-1"),
            checked: [0, 1].map(|place| checks.get(place).is_some_and(Option::is_some)),
        };
        if wrong {
            self.timings.fault = Some(FAILED_VALIDATION.into());
        }
        if self.last_row.as_ref().is_some_and(|last| last.datatype != row.datatype) {
            self.timings.fault.get_or_insert("it mixes data types; run one at a time".into());
        }
        // A size below one element for each rank is printed as 0, and nothing runs.
        if size > 0 {
            self.timings.add(size, time);
            self.last_row = Some(row);
            if self.timings.line == 0 {
                self.timings.line = line_number;
            }
        }
    }

    fn finish(self, preamble: &Preamble, end: usize) -> Test {
        let line = if self.timings.line == 0 { end } else { self.timings.line };
        let test = preamble.test(line, self.last_row.as_ref());
        Test { samples: self.timings.samples, fault: self.timings.fault.or(test.fault), ..test }
    }
}

/// Takes the host's name off the end of a row's first part, which stops after the root or after a check.
fn without_host(text: &str) -> &str {
    let start = text.rfind(' ').map_or(0, |blank| blank + 1);
    let glued = ["-1", "0", "N/A"].into_iter().find(|cell| start > 0 && text[start..].starts_with(cell));
    &text[..start + glued.map_or(0, str::len)]
}

pub(super) fn read(lines: &[String]) -> Vec<Test> {
    let (mut tests, mut preamble, mut table) = (Vec::new(), Preamble::default(), None::<Table>);
    for (line_number, line) in (1..).zip(lines) {
        let header = line.strip_prefix('#').filter(|rest| words(rest).starts_with(&["size", "count"]));
        if let Some(open) =
            table.as_mut().filter(|_| line.contains("Out of bounds") && line.contains("FAILED"))
        {
            open.timings.fault = Some(FAILED_VALIDATION.into());
        }
        let ends =
            ["# nThread", "# Avg bus bandwidth", "# Collective test"].iter().any(|end| line.starts_with(end));
        if let Some(finished) = table.take_if(|_| ends || header.is_some()) {
            tests.push(finished.finish(&preamble, line_number));
            preamble.program = None;
        }
        let is_bare_row =
            || row(line).is_some_and(|(_, cells)| cells.len() == 13 && cells[2].parse::<Datatype>().is_ok());
        if header.is_some() || (table.is_none() && is_bare_row()) {
            table = Some(Table::new(header.unwrap_or(USUAL_COLUMNS)));
        }
        preamble.read(line);
        table.iter_mut().for_each(|open| open.read(line_number, line));
    }
    tests.extend(table.map(|open| open.finish(&preamble, lines.len())));
    tests
}

pub(super) fn read_json(text: &str) -> Result<Test> {
    let log: Value = serde_json::from_str(text)
        .map_err(|cause| Diagnostic::error(format!("the JSON is damaged: {cause}")).at_line(cause.line()))?;
    let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
    if !log["results"].is_array() {
        return Err(Diagnostic::error("this is JSON, but it has no `results` as that of nccl-tests has"));
    }
    let device = |device: &Value| {
        let count = |key: &str| u32::try_from(device[key].as_u64()?).ok();
        Some((count("rank")?, (device["hostname"].as_str()?.into(), count("device")?)))
    };
    let devices = items(&log["config"]["devices"]);
    let setting = |key: &str| u32::try_from(log["config"][key].as_u64()?).ok();
    let preamble = Preamble {
        program: program_in(&log["args"].to_string()),
        version: log["nccl_version"].as_u64().map(version_of),
        devices: devices.iter().filter_map(device).collect(),
        split: devices.iter().any(|device| device["group"].as_u64().is_some_and(|group| group > 0)),
        calls: setting("iterations").and_then(NonZeroU32::new),
        grouped: setting("aggregated_iterations"),
    };
    // The cells of the text form, so that both forms are judged alike.
    let mut table = Table::new("size count type redop root time #wrong #wrong");
    for result in items(&log["results"]) {
        let keys = [
            "size",
            "count",
            "type",
            "redop",
            "root",
            "out_of_place/time",
            "out_of_place/nwrong",
            "in_place/nwrong",
        ];
        let cells = keys.map(|key| result.pointer(&format!("/{key}")).unwrap_or(&Value::Null).to_string());
        table.read(1, &cells.join(" ").replace('"', ""));
    }
    if log["out_of_bounds"]["count"].as_u64().is_some_and(|count| count > 0) {
        table.timings.fault = Some(FAILED_VALIDATION.into());
    }
    let mut test = table.finish(&preamble, 1);
    let variables = items(&log["env"]);
    test.stated.env.extend(variables.iter().filter_map(Value::as_str).filter_map(super::text::assignment));
    test.stated.env.retain(|(name, _)| name.starts_with("NCCL_"));
    Ok(test)
}
