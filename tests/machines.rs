//! `machine` and `place`, and what a binding or a host list does to the simulated time.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

/// Standard output, or else standard error.
fn collsim(folder: &Path, arguments: &str) -> Result<String, String> {
    let output = Command::new(env!("CARGO_BIN_EXE_collsim"))
        .current_dir(folder)
        .args(arguments.split_whitespace())
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn json(folder: &Path, arguments: &str) -> Value {
    serde_json::from_str(&collsim(folder, &format!("{arguments} --format json")).unwrap()).unwrap()
}

fn column(rows: &Value, key: &str) -> Vec<u64> {
    rows.as_array().unwrap().iter().map(|row| row[key].as_u64().unwrap()).collect()
}

fn time_us(folder: &Path, arguments: &str) -> f64 {
    let csv = collsim(folder, &format!("run {arguments} --format csv")).unwrap();
    let mut cells = csv.lines().next().unwrap().split(',').zip(csv.lines().nth(1).unwrap().split(','));
    cells.find(|(name, _)| *name == "time_us").unwrap().1.parse().unwrap()
}

#[test]
fn place_applies_the_filters_from_flags_and_files() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("env.sh"), "export CUDA_VISIBLE_DEVICES=3,1\n").unwrap();
    fs::write(
        folder.path().join("job.ron"),
        r#"(machine: "alps", gpu_bind: "mask_gpu:0xe", device_mask: [1, 4])"#,
    )
    .unwrap();
    let gpus = |arguments: &str| column(&json(folder.path(), &format!("place {arguments}")), "gpu");
    assert_eq!(gpus("--machine alps --device-mask 0x5"), [0, 2, 0, 2]);
    assert_eq!(gpus("--machine alps --env-file env.sh"), [3, 1, 3, 1]);
    assert_eq!(gpus("--machine alps --env-file env.sh --env CUDA_VISIBLE_DEVICES=2 --ppn 2"), [2, 2]);
    assert_eq!(gpus("job.ron"), [1, 3, 1, 3]);
    let error = collsim(folder.path(), "place --machine alps --env CUDA_VISIBLE_DEVICES=").unwrap_err();
    assert!(error.contains("has no GPU: CUDA_VISIBLE_DEVICES="), "{error}");
}

#[test]
fn ranks_on_one_gpu_share_its_nic() {
    let job = "--machine alps --nodes 2 --buffers gpu --collective alltoall --sizes 16M";
    let time = |binding: &str| time_us(Path::new("."), &format!("{job} {binding}"));
    // The same bytes leave a node through one NIC instead of four.
    let slowdown = time("--device-mask 1") / time("");
    assert!((3.8..4.2).contains(&slowdown), "{slowdown}");
}

#[test]
fn a_host_list_puts_a_job_on_the_imported_switches() {
    let folder = tempfile::tempdir().unwrap();
    let tree = "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n[3-4]\nSwitchName=top Switches=a,b\n";
    fs::write(folder.path().join("topology.conf"), tree).unwrap();
    collsim(folder.path(), "machine import topology.conf --base reference --out ours.ron").unwrap();
    assert_eq!(json(folder.path(), "machine show ours.ron")["summary"]["switches"], 3);
    let ping = |hosts| {
        time_us(
            folder.path(),
            &format!("--machine ours.ron --hosts {hosts} --ppn 1 --collective pingpong --sizes 0"),
        )
    };
    // Two more cables of 1 us each.
    assert!((ping("n[2-3]") - ping("n[3-4]") - 2.0).abs() < 1e-3);
    assert!(
        collsim(folder.path(), "machine import topology.conf --out topology.conf")
            .unwrap_err()
            .contains("never overwritten")
    );
}

#[test]
fn a_drawing_has_every_device_and_keeps_names_as_text() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("m.ron"), r#"(base: "abci-a", name: "<a&b>")"#).unwrap();
    collsim(folder.path(), "machine show m.ron --out m.svg").unwrap();
    let svg = fs::read_to_string(folder.path().join("m.svg")).unwrap();
    assert_eq!(
        [">GPU ", ">NIC ", ">PCIe ", "&lt;a&amp;b&gt;"].map(|text| svg.matches(text).count()),
        [8, 4, 4, 1]
    );
}
