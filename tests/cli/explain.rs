//! Why a call is slow.

use serde_json::Value;

use crate::what_if::{JOB, folder};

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
