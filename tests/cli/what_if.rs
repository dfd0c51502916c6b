//! Imperfect machines, and why a call is slow.

use serde_json::Value;

use crate::Folder;

/// Two nodes on a leaf and two spines. A byte takes a nanosecond on any cable, and nothing else takes time.
const TREE: &str = r#"(node: (nic: (rate: "1 GB/s"), nics: [(), ()], cores_per_numa: 2), ranks_per_node: 1,
    fabric: (topology: FatTree(tiers: [(down: 2, up: 2)]), routing: Adaptive))"#;

/// Rank 0 sends 1000 bytes to each rank on the other leaf, and to its neighbour.
const JOB: &str =
    "--machine tree.ron --nodes 4 --library generic --plan linear --collective scatter --sizes 1000";
const PINGPONG: &str = "--machine tree.ron --nodes 4 --library generic --collective pingpong --sizes 1000";

fn folder() -> Folder {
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

fn diagnosis(flags: &str) -> Value {
    folder().json(&format!("explain {flags}"))[0]["diagnosis"].take()
}

fn microseconds(diagnosis: &Value, cause: &str) -> f64 {
    let parts = diagnosis["critical_path"].as_array().unwrap().iter().filter(|part| part["cause"] == cause);
    parts.map(|part| part["time_us"].as_f64().unwrap()).sum()
}

#[test]
fn explain_names_the_cause_the_link_and_the_bound() {
    let found = diagnosis(&format!("{JOB} --slow nic:0/0=50% --late rank:0=4us"));
    assert_eq!([microseconds(&found, "waiting"), microseconds(&found, "bandwidth")], [4.0, 6.0]);
    assert_eq!(
        (&found["links"][0]["name"], &found["links"][0]["busy"]),
        (&"nic:0/0 out".into(), &0.6.into())
    );
    // The root's node could use both of its NICs.
    assert_eq!(found["bound"]["time_us"], 1.5);
    let text = folder().output(&format!("explain {JOB}"));
    assert!(text.contains("2.00 times the hardware's lower bound of 1.5 us"), "{text}");
}

/// Each of the ring's 2 · 1023 steps pays 4 us across switches, and 64 KiB and a header at 25 GB/s. A slow
/// rank changes nothing where processors take no time, but it keeps the ranks from being folded.
#[test]
fn a_call_too_large_to_trace_is_still_explained() {
    let ring = "--machine reference --nodes 128 --library generic --plan ring --sizes 64M";
    for (flags, shortcut) in [("", "folded"), ("--slow rank:0=99%", "shortened_loops")] {
        let found = diagnosis(&format!("{ring} {flags}"));
        assert_eq!(found[shortcut], true);
        for (cause, expected) in [("latency", 2046.0 * 4.0), ("bandwidth", 2046.0 * 65_552.0 / 25e3)] {
            assert!((microseconds(&found, cause) / expected - 1.0).abs() < 0.01, "{found}");
        }
        let links = found["links"].as_array().unwrap();
        let nics = links.iter().find(|link| link["name"].as_str().unwrap().starts_with("nic")).unwrap();
        assert_eq!(nics["alike"], 256);
        assert!((nics["busy"].as_f64().unwrap() - 2.622 / 6.622).abs() < 0.01, "{found}");
    }
}

#[test]
fn no_call_beats_its_bound() {
    let collectives = "--collective allreduce,bcast,allgather,alltoall,reduce_scatter --sizes 8,2M";
    for job in [
        "--machine archer2 --nodes 1,3 --ppn 3",
        "--machine leonardo --nodes 1,2 --buffers gpu",
        "--machine gb200-nvl72 --nodes 2 --library nccl",
        "--machine pcie-l40s --nodes 1 --library nccl",
    ] {
        for point in folder().json(&format!("explain {job} {collectives}")).as_array().unwrap() {
            let found = &point["diagnosis"];
            assert!(
                found["bound"]["time_us"].as_f64().unwrap_or(0.0) <= found["time_us"].as_f64().unwrap(),
                "{point}"
            );
            assert!(microseconds(found, "waiting") == 0.0, "{point}");
        }
    }
}

#[test]
fn a_traced_call_takes_as_long_as_an_untraced_one() {
    for job in [
        "--machine orfeo-thin --nodes 2 --ppn 3 --mca coll ^han --collective allreduce,reduce,gather --sizes 8,1M,64M",
        "--machine leonardo --nodes 3 --ppn 2 --mca coll ^han --collective reduce,iallreduce --sizes 64M --slow rank:1=50%",
        "--machine alps --nodes 3 --sizes 8,1M --noise '10us every 100us' --repeats 3",
        "--machine alps --nodes 2 --library nccl --benchmark completion --sizes 1M",
    ] {
        for point in folder().json(&format!("explain {job} --exact")).as_array().unwrap() {
            let [traced, untraced] = [&point["diagnosis"], point].map(|of| of["time_us"].as_f64().unwrap());
            assert!((traced / untraced - 1.0).abs() < 1e-6, "{point}");
        }
    }
}

#[test]
fn a_timeline_has_slices_that_never_overlap() {
    let folder = folder();
    for job in ["--sizes 256K", "--sizes 64K --library nccl"] {
        folder.output(&format!("explain --machine alps --nodes 2 {job} --timeline t.json"));
        let file: Value = serde_json::from_str(&folder.read("t.json")).unwrap();
        let events = |phase: &'static str| {
            file["traceEvents"].as_array().unwrap().iter().filter(move |event| event["ph"] == phase)
        };
        let mut ends = std::collections::HashMap::new();
        for slice in events("X") {
            let [start, length] =
                ["ts", "dur"].map(|key| (slice[key].as_f64().unwrap() * 1e3).round() as u64);
            assert!(ends.insert(slice["tid"].as_u64(), start + length).unwrap_or(0) <= start, "{slice}");
        }
        assert!(ends.len() > 8 && events("f").count() > 8 && events("f").count() <= events("s").count());
    }
    assert!(folder.error("explain --machine alps --nodes 2 --timeline t.json").contains("one call"));
    assert!(folder.error(&format!("explain {JOB} --timeline tree.ron")).contains("never overwritten"));
}
