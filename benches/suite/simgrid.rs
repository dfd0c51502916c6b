//! The standard workloads under SimGrid's SMPI, set up to be as fast as it goes, and under collsim.

use std::process::Command;

use crate::{Suite, TIME_FORMAT, cpu_s_and_megabytes};

/// Scenario, ranks, the driver's arguments, and SMPI's algorithm.
const WORKLOADS: [(&str, u32, &str, &str); 7] = [
    ("ring", 1024, "allreduce 67108864", "allreduce:lr"),
    ("alltoall", 512, "alltoall 65536", "alltoall:pair"),
    ("recdbl", 32768, "allreduce 8", "allreduce:rdb"),
    ("hier", 32768, "twolevel 1048576", "allreduce:default"),
    ("bcast", 32768, "bcast 1048576", "bcast:binomial_tree"),
    ("raben-skew", 4096, "allreduce 1048576 skew", "allreduce:rab_rdb"),
    ("alltoall-skew", 512, "alltoall 65536 skew", "alltoall:pair"),
];

/// No simulated computation, small stacks, no detached sends (3.32 scans a global list for each), and plain
/// max-min sharing without empirical corrections.
const SETTINGS: &str = "smpi/simulate-computation:no smpi/wtime:0 contexts/stack-size:32 contexts/guard-size:0 \
                        smpi/send-is-detached-thresh:0 network/model:CM02 network/crosstraffic:0 network/TCP-gamma:0";

/// The `reference` preset, for more than 32 nodes.
fn platform(nodes: u32) -> String {
    format!(
        r#"<?xml version='1.0'?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<platform version="4.1">
  <cluster id="c" prefix="n" suffix="" radical="0-{}" speed="1Gf" core="8" bw="25GBps" lat="1us"
           sharing_policy="SPLITDUPLEX" loopback_bw="100GBps" loopback_lat="200ns"
           topology="FAT_TREE" topo_parameters="2;32,{};1,32;1,1"/>
</platform>
"#,
        nodes - 1,
        nodes / 32
    )
}

pub fn compare(suite: &Suite) {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/suite/simgrid-driver.c");
    let built =
        Command::new("smpicc").args(["-O2", source, "-o", "driver"]).current_dir(&suite.folder).status();
    if !built.is_ok_and(|status| status.success()) {
        return println!("simgrid   left out: smpicc is missing or failed");
    }
    let mut product = 1.0;
    for (name, ranks, arguments, algorithm) in WORKLOADS {
        suite.write("platform.xml", &platform(ranks / 8));
        suite.write("hosts", &(0..ranks).map(|rank| format!("n{}\n", rank / 8)).collect::<String>());
        let mut smpirun = Command::new("smpirun");
        smpirun.args([
            "-wrapper",
            &format!("/usr/bin/time -o usage -f {TIME_FORMAT}"),
            "-no-privatize",
            "-np",
            &ranks.to_string(),
        ]);
        smpirun.args(["-platform", "platform.xml", "-hostfile", "hosts", "--log=root.thres:error"]);
        smpirun
            .args(SETTINGS.split(' ').map(|setting| format!("--cfg={setting}")))
            .arg(format!("--cfg=smpi/{algorithm}"));
        let output = smpirun
            .arg("./driver")
            .args(arguments.split(' '))
            .current_dir(&suite.folder)
            .output()
            .expect("smpirun");
        let (peer_s, peer_megabytes) = cpu_s_and_megabytes(&suite.folder.path().join("usage"));
        let peer_us = String::from_utf8_lossy(&output.stdout).trim().replace("simulated_us ", "");

        let flags = format!("--nodes {} --exact --threads 1 --format json", ranks / 8);
        let ours =
            suite.best(&format!("run $ROOT/scenarios/peers/{name}.ron {flags}")).expect("the workload runs");
        let points: serde_json::Value = serde_json::from_str(&ours.stdout).expect("collsim prints JSON");
        // CPU time is too coarse for such short runs; on one thread the wall time is its upper bound.
        let ratio = peer_s / ours.wall_s;
        product *= ratio;
        println!(
            "simgrid   {name:14} {ranks:6} ranks {ratio:4.0}x  {:.3} s, {:.0} MB against {peer_s:.2} s, {peer_megabytes:.0} MB  \
             simulated {} us against {peer_us}",
            ours.wall_s, ours.megabytes, points[0]["time_us"]
        );
    }
    println!(
        "simgrid   {:.0}x in geometric mean (target: 100x)",
        f64::powf(product, 1.0 / WORKLOADS.len() as f64)
    );
}
