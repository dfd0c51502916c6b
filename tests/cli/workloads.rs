//! `run` and `tune` on a workload.

use crate::Folder;

/// Each of the two calls moves 25 MB with its header at 25 GB/s, after 2 us of latency.
const STEP: &str = r#"(
    machine: "reference", nodes: 2, ppn: 1, library: "generic",
    workload: [
        Start(name: "early", collective: "sendrecv", size: 24999984),
        Compute("3 ms"),
        Call(name: "late", collective: "sendrecv", size: 24999984),
    ],
)"#;

#[test]
fn a_step_is_split_into_compute_and_exposed_calls() {
    let folder = Folder::with(&[("step.ron", STEP)]);
    let job = &folder.json("run step.ron --out out")[0];
    let figures =
        [&job["time_us"], &job["exposed_us"], &job["calls"][0]["exposed_us"], &job["calls"][1]["exposed_us"]];
    assert_eq!(figures.map(|figure| figure.as_f64().unwrap().round()), [4002.0, 1002.0, 0.0, 1002.0]);
    assert!(
        folder
            .read("out/report.html")
            .contains("Exposed communication is 25% of it (1 ms), with 1 ms in “late”")
    );
    assert_eq!(folder.read("out/calls.csv").lines().count(), 3);
    assert_eq!(folder.json("run step.ron --set node.nic.rate=1GB/s,2GB/s")[1]["node.nic.rate"], "2GB/s");
}

#[test]
fn what_does_not_go_with_a_workload_is_refused() {
    let folder = Folder::with(&[("step.ron", STEP), ("grid.ron", "(nodes: 2,\ngrid: {\"a\": 2})")]);
    assert!(folder.error("run step.ron --sizes 8").contains("`sizes` is for single calls"));
    assert!(folder.error("explain step.ron").contains("step.ron:3: this command takes single calls"));
    assert!(folder.error("explain grid.ron").contains("grid.ron:2: `grid` needs a `workload`"));
}

#[test]
fn tune_serves_the_communicators_of_a_workload() {
    let step = r#"(
        machine: "reference", nodes: 8, ppn: 2, grid: {"pair": 2, "data": "rest"},
        workload: [Repeat(times: 3, steps: [
            Call(collective: "bcast", size: "1M", on: "data"), Call(collective: "bcast", size: 64, on: "pair"),
        ])],
    )"#;
    let folder = Folder::with(&[("step.ron", step)]);
    let outcome = folder.run("tune step.ron --out tuned --format csv");
    assert!(outcome.stderr.contains("tuning `data`; with a ppn of 2, `pair` is only kept"), "{outcome:?}");
    let rows = Vec::from_iter(outcome.stdout.lines().skip(1));
    assert!(rows.len() == 1 && rows[0].starts_with("bcast,8,8,1048576,"), "{rows:?}");
    // The default sends the whole message 7 times from the root, and even a binomial tree only 3 times.
    assert!(folder.time_us("step.ron --env-file tuned/env.sh") < 0.5 * folder.time_us("step.ron"));
    assert!(folder.error("tune step.ron --communicator dat --out other").contains("did you mean `data`?"));
}
