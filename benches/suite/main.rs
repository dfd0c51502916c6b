//! `cargo bench [-- FILTER]`: times collsim against its targets, beside SimGrid, and across the product.
//!
//! Needs GNU `time`, and for the comparison SimGrid's `smpicc` and `smpirun`. A line runs if its text
//! contains the filter.

mod simgrid;

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use collsim_scenarios::{Effort, Scenario, Sweep};
use collsim_sim::comm::Detail;

/// A command is stopped after this many seconds.
const PATIENCE_S: &str = "30";

struct Usage {
    wall_s: f64,
    cpu_s: f64,
    megabytes: f64,
    stdout: String,
}

/// Reads what `time -f TIME_FORMAT` wrote, to 10 ms.
const TIME_FORMAT: &str = "%U,%S,%M";

fn cpu_s_and_megabytes(report: &Path) -> (f64, f64) {
    let report = fs::read_to_string(report).expect("GNU time is installed");
    let fields: Vec<f64> =
        report.lines().last().into_iter().flat_map(|line| line.split(',')).flat_map(str::parse).collect();
    (fields[0] + fields[1], fields[2] / 1024.0)
}

struct Suite {
    filter: String,
    folder: tempfile::TempDir,
}

impl Suite {
    /// `None` if the command fails or runs out of time. `$ROOT` stands for the repository.
    fn once(&self, arguments: &str) -> Option<Usage> {
        let words = shlex::split(arguments)?
            .into_iter()
            .map(|word| word.replace("$ROOT", env!("CARGO_MANIFEST_DIR")));
        let mut command = Command::new("time");
        command
            .args(["-o", "usage", "-f", TIME_FORMAT, "timeout", PATIENCE_S, env!("CARGO_BIN_EXE_collsim")])
            .args(words);
        let start = Instant::now();
        let output =
            command.current_dir(&self.folder).stderr(Stdio::null()).output().expect("GNU time is installed");
        let (wall_s, (cpu_s, megabytes)) =
            (start.elapsed().as_secs_f64(), cpu_s_and_megabytes(&self.folder.path().join("usage")));
        output.status.success().then(|| Usage {
            wall_s,
            cpu_s,
            megabytes,
            stdout: String::from_utf8_lossy(&output.stdout).into(),
        })
    }

    /// The fastest of three runs, or a single one if it is long.
    fn best(&self, arguments: &str) -> Option<Usage> {
        let first = self.once(arguments)?;
        let again = (0..if first.wall_s < 1.0 { 2 } else { 0 }).filter_map(|_| self.once(arguments));
        again.chain([first]).min_by(|a, b| a.wall_s.total_cmp(&b.wall_s))
    }

    fn line(&self, group: &str, arguments: &str, target: &str) {
        if !format!("{group} {arguments}").contains(&self.filter) {
            return;
        }
        let figures = self.best(arguments).map_or(format!("failed, or over {PATIENCE_S} s"), |usage| {
            format!("{:7.3} s {:6.2} CPU s {:5.0} MB", usage.wall_s, usage.cpu_s, usage.megabytes)
        });
        println!("{group:9} {figures:33} {arguments}  {target}");
    }

    /// The same sweep without a process, files or output.
    fn through_the_library(&self, scenario: &str) {
        if !format!("library {scenario}").contains(&self.filter) {
            return;
        }
        let start = Instant::now();
        let sweep =
            Scenario::from_ron(scenario).and_then(|scenario| Sweep::new(&scenario, &Scenario::default()));
        let results = sweep.and_then(|sweep| {
            collsim_scenarios::run(&sweep.cases()?, &Effort::default(), Detail::Summary, || ())
        });
        let points = results.expect("the benchmark's scenario is valid").points.len();
        println!("library   {:7.3} s {points:6} points          {scenario}", start.elapsed().as_secs_f64());
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.path().join(name), text).expect("the temporary folder takes files");
    }
}

fn targets(suite: &Suite) {
    suite.write("jitter.ron", r#"(base: "reference", noise: (latency_jitter: "0.5 us"))"#);
    let peer =
        |name: &str, flags: &str| format!("run $ROOT/scenarios/peers/{name}.ron --exact --threads 1 {flags}");
    for (arguments, target) in [
        (peer("ring", "--nodes 512"), "1.68 s, 100 MB"),
        (peer("alltoall", "--nodes 512"), "1.40 s, 100 MB"),
        (peer("alltoall", "--nodes 64 --machine jitter.ron"), "0.052 s"),
        (peer("alltoall", "--nodes 128 --machine tapered.ron --plan linear"), "3 s"),
        (peer("hier", "--nodes 131072"), "2 s, 500 MB"),
        ("run --machine archer2 --nodes 1024 --sizes 8:1G".into(), "10 s, 1 GB"),
        ("run --machine hgx-h100 --nodes 16384 --library nccl --sizes 8:8G".into(), "10 s, 1 GB"),
        ("run --machine alps --nodes 64,96,128 --sizes 8:1G --threads 1".into(), "1.8 times the next"),
        ("run --machine alps --nodes 64,96,128 --sizes 8:1G --threads 2".into(), "see above"),
    ] {
        suite.line("target", &arguments, &format!("(target: {target})"));
    }
}

fn sweeps(suite: &Suite) {
    let mpi = "allreduce bcast reduce allgather alltoall reduce_scatter_block gather scatter scan barrier";
    let nccl = "allreduce bcast reduce allgather reduce_scatter alltoall sendrecv";
    for (library, machine, nodes, collectives) in [
        ("ompi-5.0", "alps", 16, mpi),
        ("ompi-5.0", "archer2", 16, mpi),
        ("ompi-4.1", "leonardo", 17, mpi),
        ("ompi-6.0", "alps", 51, mpi),
        ("ompi-1.10", "orfeo-thin", 3, "allreduce bcast barrier"),
        ("generic", "tapered.ron", 37, mpi),
        ("nccl", "alps", 16, nccl),
        ("nccl", "hgx-h100", 16, nccl),
    ] {
        for collective in collectives.split(' ') {
            let flags =
                format!("--library {library} --machine {machine} --nodes {nodes} --collective {collective}");
            suite.line("sweep", &format!("run {flags} --sizes 8:1G"), "");
        }
    }
    for (library, nodes) in [("ompi-5.0", 16), ("ompi-5.0", 501), ("generic", 501), ("nccl", 16)] {
        suite.through_the_library(&format!(
            r#"(machine: "alps", library: "{library}", nodes: {nodes}, sizes: "8:1G")"#
        ));
    }
}

fn other_commands(suite: &Suite) {
    for (nodes, rules) in [(5, 10), (501, 100_000)] {
        let lines: String = (0..rules).map(|rule| format!("{} {} 0 0\n", 16 * rule, 1 + rule % 6)).collect();
        suite.write(&format!("{rules}.rules"), &format!("1\n7\n1\n1\n{rules}\n{lines}"));
        let leaves: String =
            (0..nodes).map(|leaf| format!("SwitchName=s{leaf} Nodes=n{leaf}x[1-32]\n")).collect();
        suite.write(
            &format!("{nodes}.conf"),
            &format!("{leaves}SwitchName=top Switches=s[0-{}]\n", nodes - 1),
        );
        for arguments in [
            format!("explain --machine alps --nodes {nodes} --sizes 1M"),
            format!("messages --nodes {nodes} --ppn 4 --sizes 1M --format json"),
            format!("place --machine alps --nodes {nodes}"),
            format!("rules check {rules}.rules"),
            format!("rules convert {rules}.rules --to tuned-json"),
            format!("machine import {nodes}.conf --out {nodes}.ron"),
            format!("run --machine alps --nodes {nodes} --out out"),
        ] {
            suite.line("command", &arguments, "");
        }
    }
}

fn main() {
    let filter = std::env::args().skip(1).find(|word| !word.starts_with("--bench")).unwrap_or_default();
    let suite = Suite { filter, folder: tempfile::tempdir().expect("a temporary folder") };
    suite.write(
        "tapered.ron",
        r#"(base: "reference", fabric: (topology: FatTree(tiers: [(down: 32, up: 16)])))"#,
    );
    if "simgrid".contains(&suite.filter) {
        simgrid::compare(&suite);
    }
    targets(&suite);
    sweeps(&suite);
    other_commands(&suite);
}
