//! Files of format version 1, as users stored them, keep opening. Those in `stored_files/` are frozen: if one
//! stops working, mend the reader and not the file.

use serde_json::{Value, json};

use crate::Folder;

const STORED: &str = "$ROOT/tests/cli/stored_files";

fn column(rows: &Value, name: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

#[test]
fn machines_keep_the_values_that_they_state() {
    let stored = format!("{}/tests/cli/stored_files", env!("CARGO_MANIFEST_DIR"));
    let layers = format!("(base: {:?})", ["lumi", "mi250x"].map(|name| format!("{stored}/{name}.ron")));
    let folder = Folder::with(&[("layered.ron", &layers)]);
    let states = |file: &str, values: Value| {
        let machine = folder.json(&format!("machine show {file}"));
        for (pointer, value) in values.as_object().unwrap() {
            assert_eq!(machine.pointer(pointer), Some(value), "{file}: {pointer}");
        }
    };
    states(
        &format!("{STORED}/alps.ron"),
        json!({
            "/mpi/network/buffered/latency": "508 ns",
            "/mpi/across_sockets/copy_rate": "8.52 GB/s",
            "/node/gpu/network/rendezvous": "4.32 us",
            "/node/gpu/simple/send_rate": "38.4 GB/s",
            "/calibration/accuracy/2/held_out_error": 0.085,
        }),
    );
    states(
        &format!("{STORED}/leonardo.ron"),
        json!({
            "/hosts": "lrdn[0001-3456]",
            "/node/core/shared_cache": "48 MiB",
            "/node/nics/3/switch": 3,
            "/fabric/topology/DragonflyPlus/spines_per_group": 18,
            "/mpi/half_duplex_above": "2 MiB",
        }),
    );
    states(
        "layered.ron",
        json!({
            "/node/gpu/nvlink/wiring/Pairs/4": [0, 6, 2],
            "/node/gpu/c2c/latency": "600 ns",
            "/node/gpu/kernel/launch": "6 us",
            "/fabric/topology/Dragonfly/global_latency": "400 ns",
        }),
    );
}

#[test]
fn scenarios_run_all_of_their_variants() {
    let run = |file: &str| Folder::with(&[]).json(&format!("run {STORED}/{file} --nodes 2 --sizes 8000"));
    let points = run("han-rules.ron");
    assert_eq!(column(&points, "variant"), json!(["default", "HAN off", "rule file"]));
    for (point, start) in ["han intra", "tuned", "han simple"].into_iter().enumerate() {
        assert!(points[point]["algorithm"].as_str().unwrap().starts_with(start), "{points}");
    }
    assert_eq!(
        column(&run("leaders.ron"), "variant"),
        json!(["flat", "one leader", "four leaders", "four leaders, pipelined"])
    );
}

#[test]
fn a_scenario_on_a_stored_machine_still_takes_as_long_as_in_simgrid() {
    let run = format!("{STORED}/raben-skew.ron --machine {STORED}/reference.ron --nodes 64 --exact");
    let time = Folder::with(&[]).time_us(&run);
    assert!((time - 140.18).abs() < 0.011, "{time}");
}

#[test]
fn every_row_of_a_measurement_table_is_compared() {
    let rows =
        Folder::with(&[]).json(&format!("compare {STORED}/measurements.csv --machine {STORED}/alps.ron"));
    assert_eq!(column(&rows, "library"), json!(["ompi-4.1.6", "nccl-2.23.4"]));
    assert_eq!(column(&rows, "ranks"), json!([128, 8]));
    assert_eq!(column(&rows, "bytes"), json!([1024, 8]));
    assert_eq!(column(&rows, "measured_us"), json!([7.9, 24.1]));
}
