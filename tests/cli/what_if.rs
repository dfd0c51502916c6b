//! Imperfect machines.

use serde_json::Value;

use crate::Folder;

/// Two nodes on a leaf and two spines. A byte takes a nanosecond on any cable, and nothing else takes time.
const TREE: &str = r#"(node: (nic: (rate: "1 GB/s"), nics: [(), ()], cores_per_numa: 2), ranks_per_node: 1,
    fabric: (topology: FatTree(tiers: [(down: 2, up: 2)]), routing: Adaptive))"#;

/// Rank 0 sends 1000 bytes to each rank on the other leaf, and to its neighbour.
pub const JOB: &str =
    "--machine tree.ron --nodes 4 --library generic --plan linear --collective scatter --sizes 1000";
const PINGPONG: &str = "--machine tree.ron --nodes 4 --library generic --collective pingpong --sizes 1000";

pub fn folder() -> Folder {
    Folder::with(&[("tree.ron", TREE)])
}

fn times(points: &Value) -> Vec<f64> {
    points.as_array().unwrap().iter().map(|point| point["time_us"].as_f64().unwrap()).collect()
}

#[test]
fn slow_parts_and_other_jobs_hold_a_message_back() {
    let time = |flags: &str| times(&folder().json(&format!("run {PINGPONG} {flags}")))[0];
    assert_eq!(time(""), 1.0);
    assert_eq!(time("--slow nic:3/0=25%"), 4.0);
    assert_eq!(time("--slow nic:[1-2]=25%,nic:3/1=25%"), 1.0);
    // The other NIC takes over.
    assert_eq!(time("--failed nic:3/0 --slow nic:3/1=50%"), 2.0);
    // Of two uplinks, one is left at a fifth of its rate.
    assert_eq!(time("--failed switch:spine0 --slow link:leaf1/spine1=20%"), 5.0);
    assert_eq!(time("--background 75%"), 2.0);
    // Half of a round trip that starts late.
    assert_eq!(time("--late rank:3=10us"), 6.0);
}

#[test]
fn a_baseline_says_what_a_fault_costs() {
    let command = format!("run {PINGPONG} --slow nic:3/0=25% --baseline");
    assert_eq!(times(&folder().json(&command)), [1.0, 4.0]);
    assert!(
        folder().output(&command).contains("Against “baseline”, pingpong with “what if” is 4.00× slower.")
    );
    assert!(folder().run(&format!("run {PINGPONG} --baseline")).stderr.contains("nothing differs"));
}

#[test]
fn what_cannot_be_is_refused_with_the_cause() {
    let folder = folder();
    for (flags, cause) in [
        (
            "--failed link:leaf1/spine[0-1]",
            "node 2 is unreachable from node 0: no working cables lead from leaf0 to leaf1",
        ),
        ("--failed nic:1", "node 1 is unreachable: it has no working NIC"),
        ("--failed link:leaf7/spine0", "no such link"),
        ("--failed rank:1", "only the failure of a nic, a link or a switch"),
        ("--slow rank:4=50%", "the job has 4 ranks"),
        ("--slow gpu:0=50%", "describes no such part"),
        ("--noise '600us every 1ms'", "half of a core's time"),
        ("--scattered-over 3", "cannot be scattered over 3"),
        ("--set node.nic.rat=1GB/s", "did you mean `node.nic.rate`?"),
        ("--repeats 4000000", "more than the limit"),
    ] {
        let error = folder.error(&format!("run {JOB} {flags}"));
        assert!(error.contains(cause), "{flags}: {error}");
    }
    folder.write("s.ron", "(machine: \"tree.ron\", nodes: 2,\nslow: [\"nic:5/0=50%\"])");
    assert!(folder.error("run s.ron").contains("s.ron:2: `nic:5/0`: the job has 2 nodes"));
}

#[test]
fn any_value_of_the_machine_is_an_axis() {
    let folder = folder();
    folder.write(
        "s.ron",
        r#"(set: {"node.nic.rate": ["1 GB/s", "4 GB/s"], "fabric.link_latency": "0, 1 us"})"#,
    );
    let points = folder.json(&format!("run s.ron {PINGPONG}"));
    // The path has four cables.
    assert_eq!(times(&points), [1.0, 5.0, 0.25, 4.25]);
    assert_eq!(points[1]["variant"], "node.nic.rate=1 GB/s, fabric.link_latency=1 us");
    assert_eq!(points[2]["node.nic.rate"], "4 GB/s");
    assert_eq!(
        times(&folder.json(&format!("run s.ron {PINGPONG} --set fabric.link_latency=2us"))),
        [9.0, 8.25]
    );
    assert!(
        folder
            .run("run --machine alps --nodes 2 --sizes 8 --set node.nic.rate=1600Gb/s")
            .stderr
            .contains("held back")
    );
}

/// The latest of n times that are uniform up to 100 us has its quantile q at 100 us · q^(1/n).
#[test]
fn percentiles_are_those_of_the_latest_arrival() {
    let job =
        "run --machine tree.ron --nodes 4 --library generic --collective barrier --late 'uniform(0, 100us)'";
    let point = &folder().json(&format!("{job} --repeats 1000"))[0];
    for (name, share) in [("p50", 0.5f64), ("p99", 0.99)] {
        let [low, high] = ["low", "high"].map(|end| point[&format!("{name}_{end}_us")].as_f64().unwrap());
        assert!((low..high).contains(&(100.0 * share.powf(0.25))) && high - low < 4.0, "{point}");
    }
    assert_eq!(point["time_us"], point["p50_us"]);
}

#[test]
fn a_seed_gives_the_same_noise_on_any_number_of_threads() {
    let job = "run --machine archer2 --nodes 6 --ppn 4 --sizes 8,64K --noise 'exponential(20us) every 500us' \
               --scattered-over 600 --background 'uniform(0%, 50%)' --format csv";
    let output = |flags| folder().output(&format!("{job} {flags}"));
    assert_eq!(output("--threads 1"), output("--threads 3"));
    assert_ne!(output("--threads 1"), output("--seed 1"));
}

#[test]
fn shortcuts_hold_or_are_off() {
    let pipeline = "--machine alps --nodes 4 --collective bcast --sizes 32M";
    for (job, condition, is_used) in [
        (pipeline, "--slow rank:5=30%,nic:2=50%", true),
        (pipeline, "--scattered-over 900 --background 'uniform(0%, 90%)'", true),
        (pipeline, "--noise '20us every 1ms'", false),
        (pipeline, "--late rank:9=1ms", false),
        ("--machine alps --nodes 2 --library nccl --sizes 1M", "--slow nic:1=50%", true),
        ("--machine alps --nodes 2 --library nccl --sizes 1K", "--late 'exponential(5us)'", false),
    ] {
        let [fast, exact] = ["", "--exact"]
            .map(|effort| folder().json(&format!("run {job} {condition} --repeats 1 {effort}")));
        assert!((times(&fast)[0] / times(&exact)[0] - 1.0).abs() < 0.01, "{condition}");
        assert_eq!(!fast[0]["shortcuts"].is_null(), is_used, "{condition}");
    }
}
