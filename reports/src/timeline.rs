//! A trace in the JSON format of Chrome's trace viewer, which Perfetto opens.
//!
//! The critical path comes first. Then each node is a process, and each strand of its ranks a thread.

use std::collections::BTreeSet;

use collsim_models::{Cluster, Diagnostic, Rank, Time};
use collsim_sim::engine::trace::{Activity, Step, Trace};
use serde_json::{Value, json};

/// Of the ranks' steps, and of the critical path. They make a file of up to about 70 MB.
pub const MAX_SLICES: usize = 250_000;

const CRITICAL_PATH: u32 = 0;

/// The file, and a warning if it had to leave something out.
pub fn render(trace: &Trace, job: &Cluster) -> (Vec<u8>, Option<Diagnostic>) {
    let shown = shown_ranks(trace, job.ranks());
    let steps = Vec::from_iter(trace.steps.iter().filter(|step| shown.contains(&step.rank)).take(MAX_SLICES));
    let tracks = BTreeSet::from_iter(steps.iter().map(|step| (step.rank, step.track)));
    let threads = Vec::from_iter(tracks);
    let process = |rank| job.seat(rank).node + 1;
    // Perfetto wants a thread's number to be unique in the file, and not that of a process.
    let thread = |rank, track| {
        job.placement().nodes() as usize + 2 + threads.partition_point(|&other| other < (rank, track))
    };
    let mut file = File::default();

    file.name("process_name", (CRITICAL_PATH, 0), "critical path".into());
    for segment in trace.critical_path.iter().take(MAX_SLICES) {
        let details = json!({"rank": segment.rank, "level": segment.level.to_string()});
        file.slice(
            (CRITICAL_PATH, job.placement().nodes() as usize + 1),
            &segment.cause.to_string(),
            [segment.start, segment.end],
            details,
        );
    }
    for node in BTreeSet::from_iter(threads.iter().map(|&(rank, _)| job.seat(rank).node)) {
        file.name("process_name", (node + 1, 0), format!("node {node}"));
    }
    for &(rank, track) in &threads {
        let name = if track == 0 { format!("rank {rank}") } else { format!("rank {rank} strand {track}") };
        file.name("thread_name", (process(rank), thread(rank, track)), name);
    }
    let mut has_arrow = vec![false; trace.transits.len()];
    for step in steps {
        let ((name, details), place) =
            (describe(trace, step), (process(step.rank), thread(step.rank, step.track)));
        file.slice(place, name, [step.start, step.end], details);
        // An arrow leads from a send to the first thing that the receiver does about it.
        let (number, phase, at) = match step.activity {
            Activity::Send(number) => (number, "s", step.start),
            Activity::AwaitReceive(number) => {
                (number, "f", step.end - Time::from_ns(1).min(step.end - step.start))
            }
            Activity::Receive(number) => (number, "f", step.start),
            _ => continue,
        };
        let transit = &trace.transits[number as usize];
        let is_due = std::mem::replace(&mut has_arrow[number as usize], phase == "s") || phase == "s";
        if is_due && shown.contains(&transit.from) && shown.contains(&transit.to) {
            let (pid, tid) = place;
            file.add(json!({"ph": phase, "bp": "e", "id": number, "cat": "message", "name": "message", "pid": pid, "tid": tid, "ts": microseconds(at)}));
        }
    }
    let warning = (trace.steps.len() > MAX_SLICES).then(|| {
        let ranks = shown.len();
        Diagnostic::warning(format!("the timeline has room for {MAX_SLICES} steps: it shows {ranks} ranks, those most on the critical path"))
    });
    (file.finish(), warning)
}

/// As many as fit, and at least one.
fn shown_ranks(trace: &Trace, ranks: u32) -> BTreeSet<Rank> {
    let mut weights = vec![(Time::ZERO, 0); ranks as usize];
    trace
        .critical_path
        .iter()
        .for_each(|segment| weights[segment.rank as usize].0 += segment.end - segment.start);
    trace.steps.iter().for_each(|step| weights[step.rank as usize].1 += 1);
    let mut order = Vec::from_iter((0..ranks).filter(|&rank| weights[rank as usize].1 > 0));
    order.sort_by_key(|&rank| std::cmp::Reverse(weights[rank as usize].0));
    let mut slices = 0;
    let fits = |&rank: &Rank| {
        let is_first = slices == 0;
        slices += weights[rank as usize].1;
        is_first || slices <= MAX_SLICES
    };
    order.into_iter().take_while(fits).collect()
}

fn describe(trace: &Trace, step: &Step) -> (&'static str, Value) {
    let message = |number: u32| {
        let transit = &trace.transits[number as usize];
        json!({"from": transit.from, "to": transit.to, "bytes": transit.bytes})
    };
    match step.activity {
        Activity::Send(number) => ("send", message(number)),
        Activity::Receive(number) => ("receive", message(number)),
        Activity::AwaitSend(number) => ("wait for send", message(number)),
        Activity::AwaitReceive(number) => ("wait for receive", message(number)),
        Activity::Work { reduces, .. } => (if reduces { "reduce" } else { "copy" }, json!({})),
        Activity::Store { transit, .. } => {
            ("store", json!({"bytes": trace.transits[transit as usize].bytes}))
        }
        Activity::Compute => ("compute", json!({})),
    }
}

/// Perfetto counts in nanoseconds. Rounding the ends, and not the lengths, keeps slices from overlapping.
fn microseconds(time: Time) -> f64 {
    (time.0 / 1000) as f64 / 1000.0
}

/// One event on each line.
#[derive(Default)]
struct File(Vec<u8>);

impl File {
    fn add(&mut self, event: Value) {
        self.0.extend(if self.0.is_empty() { &b""[..] } else { b",\n" });
        serde_json::to_writer(&mut self.0, &event).expect("memory takes any write");
    }

    fn name(&mut self, kind: &str, (pid, tid): (u32, usize), name: String) {
        self.add(json!({"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": name}}));
    }

    fn slice(&mut self, (pid, tid): (u32, usize), name: &str, [start, end]: [Time; 2], details: Value) {
        let length = microseconds(end - Time(start.0 / 1000 * 1000));
        self.add(json!({"ph": "X", "name": name, "pid": pid, "tid": tid, "ts": microseconds(start), "dur": length, "args": details}));
    }

    fn finish(self) -> Vec<u8> {
        [&b"{\"displayTimeUnit\": \"ns\", \"traceEvents\": [\n"[..], &self.0, b"\n]}\n"].concat()
    }
}
