//! `machine` and `place`, and what a binding or a host list does to the simulated time.

use serde_json::Value;

use crate::Folder;

fn column(rows: &Value, key: &str) -> Vec<u64> {
    rows.as_array().unwrap().iter().map(|row| row[key].as_u64().unwrap()).collect()
}

#[test]
fn place_applies_the_filters_from_flags_and_files() {
    let folder = Folder::with(&[]);
    folder.write("env.sh", "export CUDA_VISIBLE_DEVICES=3,1\n");
    folder.write("job.ron", r#"(machine: "alps", gpu_bind: "mask_gpu:0xe", device_mask: [1, 4])"#);
    let gpus = |arguments: &str| column(&folder.json(&format!("place {arguments}")), "gpu");
    assert_eq!(gpus("--machine alps --device-mask 0x5"), [0, 2, 0, 2]);
    assert_eq!(gpus("--machine alps --env-file env.sh"), [3, 1, 3, 1]);
    assert_eq!(gpus("--machine alps --env-file env.sh --env CUDA_VISIBLE_DEVICES=2 --ppn 2"), [2, 2]);
    assert_eq!(gpus("job.ron"), [1, 3, 1, 3]);
    let error = folder.error("place --machine alps --env CUDA_VISIBLE_DEVICES=");
    assert!(error.contains("has no GPU: CUDA_VISIBLE_DEVICES="), "{error}");
}

#[test]
fn ranks_on_one_gpu_share_its_nic() {
    let job = "--machine alps --nodes 2 --buffers gpu --collective alltoall --sizes 16M";
    let time = |binding: &str| Folder::with(&[]).time_us(&format!("{job} {binding}"));
    // The same bytes leave a node through one NIC instead of four.
    let slowdown = time("--device-mask 1") / time("");
    assert!((3.8..4.2).contains(&slowdown), "{slowdown}");
}

#[test]
fn a_host_list_puts_a_job_on_the_imported_switches() {
    let folder = Folder::with(&[]);
    let tree = "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n[3-4]\nSwitchName=top Switches=a,b\n";
    folder.write("topology.conf", tree);
    folder.output("machine import topology.conf --base reference --out ours.ron");
    assert_eq!(folder.json("machine show ours.ron")["summary"]["switches"], 3);
    let ping = |hosts| {
        folder.time_us(&format!("--machine ours.ron --hosts {hosts} --ppn 1 --collective pingpong --sizes 0"))
    };
    // Two more cables of 1 us each.
    assert!((ping("n[2-3]") - ping("n[3-4]") - 2.0).abs() < 1e-3);
    assert!(folder.error("machine import topology.conf --out topology.conf").contains("never overwritten"));
}

#[test]
fn a_drawing_has_every_device_and_keeps_names_as_text() {
    let folder = Folder::with(&[]);
    folder.write("m.ron", r#"(base: "abci-a", name: "<a&b>")"#);
    folder.output("machine show m.ron --out m.svg");
    let svg = folder.read("m.svg");
    assert_eq!(
        [">GPU ", ">NIC ", ">PCIe ", "&lt;a&amp;b&gt;"].map(|text| svg.matches(text).count()),
        [8, 4, 4, 1]
    );
}

#[test]
fn nvlink_joins_only_the_listed_hosts_of_one_rack() {
    let folder = Folder::with(&[("m.ron", r#"(base: "gb200-nvl72", hosts: "n[0-35]")"#)]);
    let time = |job: &str| folder.time_us(&format!("--machine m.ron {job} --library nccl --sizes 64M"));
    // A rack has 18 nodes.
    assert_eq!(time("--hosts n3,n17"), time("--nodes 2"));
    assert!(time("--hosts n17,n18") > 1.3 * time("--nodes 2"));
}
