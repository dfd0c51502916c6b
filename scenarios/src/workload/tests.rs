use std::sync::Arc;

use collsim_models::{Bytes, Cluster, Machine, Placement, Rank, Time};
use collsim_sim::comm::{CallSpec, Collectives, Comm, Detail, Group, Task, WorldCall};
use collsim_sim::engine::{self, OneCall, Options, Program};
use collsim_sim::{Operation, libraries};
use proptest::prelude::*;

use super::*;
use crate::Scenario;

fn timing(text: &str, exact: bool) -> Result<Timing> {
    let sweep = Sweep::new(&Scenario::from_ron(text)?, &Scenario::default())?;
    sweep.jobs()?[0].predict(&Effort { exact, ..Effort::default() })
}

/// On the reference machine, whose NICs move 25 GB/s with 2 us between the nodes of a leaf.
fn on_reference(job: &str, steps: &str, exact: bool) -> Timing {
    let text = format!(r#"(machine: "reference", library: "generic", {job}, workload: [{steps}])"#);
    timing(&text, exact).unwrap()
}

fn step_us(job: &str, steps: &str) -> f64 {
    on_reference(job, steps, true).step.unwrap().as_us().round()
}

/// 25 MB with its header: 1000 us on a free link, and 2 us of latency.
const SHIFT: &str = r#"collective: "sendrecv", size: 24999984"#;
const PAIR: &str = "nodes: 2, ppn: 1";

#[test]
fn a_started_call_hides_behind_compute() {
    assert_eq!(step_us(PAIR, &format!(r#"Call({SHIFT}), Compute("600 us")"#)), 1602.0);
    let overlapped = on_reference(PAIR, &format!(r#"Start({SHIFT}), Compute("600 us")"#), true);
    let figures =
        [overlapped.step.unwrap(), overlapped.compute, overlapped.exposed().unwrap(), overlapped.hidden()];
    assert_eq!(figures.map(|time| time.as_us().round()), [1002.0, 600.0, 402.0, 600.0]);
    assert_eq!(overlapped.messages, 2);
    assert_eq!(
        step_us(PAIR, &format!(r#"Start({SHIFT}), Compute("3 ms"), Wait("sendrecv"), Compute("1 ms")"#)),
        4000.0
    );
}

#[test]
fn communicators_share_the_links() {
    let job = r#"nodes: 2, ppn: 4, grid: {"inner": 4, "outer": "rest"}"#;
    // Four pairs cross one NIC. Within a node they have 100 GB/s each, and are in nobody's way.
    assert_eq!(step_us(job, &format!(r#"Call({SHIFT}, on: "outer")"#)), 4002.0);
    assert_eq!(step_us(job, &format!(r#"Call({SHIFT}, on: "inner")"#)), 250.0);
    assert_eq!(step_us(job, &format!(r#"Start({SHIFT}, on: "rail"), Call({SHIFT}, on: "node")"#)), 4002.0);
    assert_eq!(step_us(job, &format!(r#"Start({SHIFT}, on: "outer"), Start({SHIFT}, on: "outer")"#)), 8002.0);
}

#[test]
fn mpi_makes_progress_only_when_it_has_the_processor() {
    // A ring of two has two rounds of 1002 us. The second starts when the rank next enters the library.
    let steps = r#"Start(collective: "allreduce", size: 49999968), Compute("5 ms")"#;
    let with = |progress: &str| step_us(&format!(r#"{PAIR}, plan: "ring", progress: "{progress}""#), steps);
    assert_eq!(
        [with("calls"), with("4500 us"), with("100 us"), with("thread")],
        [6002.0, 5502.0, 5000.0, 5000.0]
    );
}

#[test]
fn nccl_queues_the_calls_of_one_communicator() {
    let run = |steps: String| {
        timing(&format!(r#"(machine: "hgx-a100", nodes: 1, library: "nccl", workload: [{steps}])"#), true)
            .unwrap()
    };
    let call = r#"collective: "allreduce", size: "4M""#;
    let one = run(format!("Call({call})")).step.unwrap().as_us();
    let queued = run(format!(r#"Start({call}, name: "a"), Start({call}, name: "b"), Call({call})"#));
    let ratios = queued.calls.iter().map(|call| call.total.as_us() / one).chain([queued
        .step
        .unwrap()
        .as_us()
        / one
        / 3.0]);
    ratios.for_each(|ratio| assert!((ratio - 1.0).abs() < 0.05, "{ratio}"));
}

#[test]
fn long_loops_are_sampled_unless_a_backlog_could_surface() {
    let layers = |compute: &str, tail: &str| {
        let steps = format!(r#"Repeat(times: 200, steps: [Call({SHIFT}), Compute("{compute}")]), {tail}"#);
        on_reference(PAIR, &steps, false)
    };
    let plain = layers("1 ms", "");
    assert_eq!((plain.step.unwrap().as_us().round(), plain.messages), (200.0 * 2002.0, 400));
    assert_eq!((plain.shortcuts, plain.calls[0].count), (vec![Shortcut::SteadyState], 200));
    // Each pass adds 0.5 ms to the backlog, which the last 20 ms hide only for the first 40 passes.
    let steps =
        format!(r#"Repeat(times: 100, steps: [Start({SHIFT}), Compute("500 us")]), Compute("20 ms")"#);
    for progress in ["calls", "thread"] {
        let timing = on_reference(&format!(r#"{PAIR}, progress: "{progress}""#), &steps, false);
        assert_eq!(timing.step.unwrap().as_us().round(), 100_002.0);
    }
}

#[test]
fn a_straggler_is_exposed_in_the_calls_of_the_others() {
    let steps = format!(r#"Repeat(times: 50, steps: [Compute("1 ms"), Call({SHIFT})])"#);
    let slow = on_reference(&format!(r#"{PAIR}, slow: "rank:1=50%", late: "rank:1=7ms""#), &steps, false);
    assert_eq!(
        [slow.step.unwrap(), slow.compute].map(|time| time.as_us().round()),
        [7000.0 + 50.0 * 3002.0, 75_000.0]
    );
    let steps = format!(r#"Start({SHIFT}), {steps}"#);
    // Noise takes a fifth of each core, so compute lasts a quarter longer.
    let noisy = on_reference(
        &format!(r#"{PAIR}, noise: "20us every 100us", repeats: 3, progress: "thread""#),
        &steps,
        false,
    );
    assert!((noisy.compute.as_us() / 62_500.0 - 1.0).abs() < 0.02 && noisy.shortcuts.is_empty(), "{noisy:?}");
    assert_eq!(noisy.percentiles.map(|all| (all.repeats, all.p50.time)), noisy.step.map(|step| (3, step)));
}

#[test]
fn errors_name_the_cause() {
    let cases = [
        (
            r#"grid: {"tp": 3, "dp": "rest"}"#,
            "Compute(0)",
            "a grid of 3 x rest does not fit the job's 16 ranks",
        ),
        (r#"grid: {"tp": 0}"#, "Compute(0)", "the axis `tp` needs a length above 0"),
        (r#"grid: {"data": "rest"}"#, r#"Call(collective: "barrier", on: "date")"#, "did you mean `data`?"),
        ("seed: 1", r#"Start(collective: "barrier", name: "sync"), Wait("synk")"#, "did you mean `sync`?"),
        ("seed: 1", r#"Call(collective: "bcast")"#, "bcast needs a `size`"),
        ("seed: 1", r#"Cal(collective: "barrier")"#, "did you mean `Call`?"),
        ("seed: 1", r#"Repeat(times: 300, steps: [Start(collective: "barrier")])"#, "limit of 250 calls"),
        ("seed: 1", r#"Repeat(times: 9999999999, steps: [Compute("1 us")])"#, "limit of 1000000 steps"),
        (r#"progress: "1 ps""#, r#"Start(collective: "barrier"), Compute("1 s")"#, "polls to simulate"),
        ("sizes: 8", "Compute(0)", "`sizes` is for single calls"),
        ("seed: 1", "", "a workload needs 1 to"),
    ];
    for (key, steps, cause) in cases {
        let error = timing(&format!(r#"(machine: "reference", nodes: 2, {key}, workload: [{steps}])"#), true)
            .unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

/// One call by some ranks of a job.
struct ByMembers<'a> {
    call: OneCall<'a>,
    group: Group,
}

impl Program for ByMembers<'_> {
    fn run<'a>(&'a self, comm: Comm<'a>) -> Task<'a> {
        match self.group.world_ranks().position(|rank| rank == comm.rank()) {
            Some(member) => self.call.run(comm.within(&self.group, member as Rank)),
            None => Box::pin(async {}),
        }
    }

    fn working_set(&self) -> Bytes {
        self.call.working_set()
    }
}

fn sends(
    job: &Arc<Cluster>,
    library: &dyn Collectives,
    call: &WorldCall,
    members: &[Rank],
) -> Vec<Vec<(usize, u64)>> {
    let program = ByMembers { call: OneCall { library, call }, group: Group::new(members) };
    let options = Options { detail: Detail::Messages, ..Options::default() };
    let all = engine::simulate(job, &program, options).unwrap().record.sends;
    let renumbered = |&(to, bytes): &(Rank, u64)| (members.binary_search(&to).unwrap(), bytes);
    let of_member = |&rank: &Rank| {
        let mut sends = Vec::from_iter(all[rank as usize].iter().map(renumbered));
        sends.sort_unstable();
        sends
    };
    members.iter().map(of_member).collect()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(96))]

    #[test]
    fn a_sub_communicator_sends_what_a_job_of_its_shape_would(
        (library, plan, ml) in prop::sample::select(vec![
            ("ompi-5.0", None, false), ("ompi-6.0", None, false), ("ompi-1.10", None, true), ("nccl", None, false),
            ("generic", Some("node=binomial, all=binomial"), false),
        ]),
        nodes in prop::sample::subsequence(vec![0, 1, 2, 3, 4], 2..4),
        ppn in 1u32..4,
        round_robin in any::<bool>(),
        operation in prop::sample::select(vec!["allreduce", "bcast", "reduce", "gather", "scatter", "allgather"]),
        count in prop::sample::select(vec![16, 40_000]),
    ) {
        let machine = Arc::new(Machine::load("hgx-a100", "".as_ref()).unwrap());
        let map_by = if round_robin { collsim_models::MapBy::Node } else { collsim_models::MapBy::Core };
        let buffers = if library == "nccl" { collsim_models::Buffers::Gpu } else { collsim_models::Buffers::Host };
        let binding = collsim_models::Binding { buffers, cores_per_rank: Some(1), ..Default::default() };
        let cluster = |nodes, ppn| {
            Arc::new(Cluster::new(machine.clone(), Placement::even(nodes, ppn, map_by).unwrap(), &binding).unwrap())
        };
        let (job, twin) = (cluster(5, 3), cluster(nodes.len() as u32, ppn));
        let is_member = |&rank: &Rank| nodes.contains(&job.placement().node_of(rank)) && job.placement().local_rank(rank) < ppn;
        let members: Vec<Rank> = (0..job.ranks()).filter(is_member).collect();
        let mca = Vec::from_iter(ml.then(|| ("coll_ml_priority".into(), "90".into())));
        let settings = libraries::Settings { plan: plan.map(String::from), mca, ..Default::default() };
        let library = libraries::load(library, &settings).unwrap().library;
        let operation: Operation = operation.parse().unwrap();
        let spec = CallSpec { root: operation.collective.is_rooted().into(), ..CallSpec::new(operation, count) };
        prop_assume!(library.admits(&spec).is_ok());
        let (call, part) = (spec.on(twin.ranks()).unwrap(), job.part(members.clone()).unwrap());
        let expected = sends(&twin, &*library.open(&twin).unwrap(), &call, &Vec::from_iter(0..twin.ranks()));
        prop_assert_eq!(sends(&job, &*library.open(&part).unwrap(), &call, &members), expected);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn any_workload_ends_and_its_shortcut_is_true(
        steps in prop::collection::vec((0..5usize, 0..4usize, 0..3usize, 1..400u64), 1..6),
        (library, times) in (prop::sample::select(vec!["ompi-5.0", "nccl", "generic"]), 1..40u32),
    ) {
        let step = |&(kind, collective, on, amount): &(usize, usize, usize, u64)| {
            let (collective, on) = (["allreduce", "allgather", "alltoall", "bcast"][collective], ["a", "b", "world"][on]);
            let call = format!(r#"collective: "{collective}", size: {}, on: "{on}", name: "x""#, 256 * amount);
            match kind {
                0 => format!("Call({call})"),
                1 | 2 => format!("Start({call})"),
                3 => r#"Wait("x")"#.into(),
                _ => format!(r#"Compute("{amount} us")"#),
            }
        };
        let text = format!(
            r#"(machine: "hgx-a100", nodes: 2, ppn: 2, library: "{library}", grid: {{"a": 2, "b": 2}}, workload: [
                Start(collective: "bcast", size: "1M", name: "x"), Repeat(times: {times}, steps: [{}]), Compute("300 us")])"#,
            Vec::from_iter(steps.iter().map(step)).join(", ")
        );
        let [quick, exact] = [false, true].map(|exact| timing(&text, exact).unwrap());
        let (step, truth) = (quick.step.unwrap(), exact.step.unwrap());
        prop_assert!(truth >= exact.compute && exact.compute >= Time::from_us(299.9));
        prop_assert!(step.0.abs_diff(truth.0) <= truth.0 / 50, "{step} for {truth}: {text}");
    }
}
