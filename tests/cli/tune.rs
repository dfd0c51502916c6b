//! `collsim tune`, judged by what the other commands make of its files.

use collsim_sim::Collective::{Allgather, Gather, Scatter};
use collsim_sim::rules::Reading;
use collsim_sim::rules::tuned::{Distribution, TunedRules};
use serde_json::Value;

use crate::Folder;

/// Cheap nodes on a slow network, where the defaults leave much to gain.
pub const MACHINE: &str = r#"(
    name: "small",
    node: (
        cores_per_numa: 8, core: (copy_rate: "10 GB/s", reduce_rate: "5 GB/s"), memory: "40 GB/s",
        latency: (cache: "200 ns"), nic: (rate: "1 GB/s", latency: "1 us", message_gap: "100 ns"),
    ),
    fabric: (topology: FatTree(tiers: [(down: 16, up: 16)]), link_latency: "500 ns"),
    nodes: 12,
    mpi: (
        shared_memory: (send_overhead: "100 ns", receive_overhead: "100 ns", eager_limit: "4 KiB", handshake: true),
        network: (send_overhead: "500 ns", receive_overhead: "500 ns", eager_limit: "16 KiB", handshake: true),
    ),
)"#;

const JOB: &str = "--machine m.ron --ppn 2";

fn folder() -> Folder {
    Folder::with(&[("m.ron", MACHINE)])
}

fn column(rows: &Value, name: &str) -> Vec<f64> {
    rows.as_array().unwrap().iter().map(|row| row[name].as_f64().unwrap()).collect()
}

fn times(folder: &Folder, arguments: &str) -> Vec<f64> {
    column(&folder.json(&format!("run {arguments}")), "time_us")
}

pub fn assert_clean(folder: &Folder, file: &str, library: &str) {
    let checked = folder.run(&format!("rules check out/{file} --library {library}"));
    let said = checked.stdout + &checked.stderr;
    assert!(checked.status == 0 && !said.contains("warning:") && !said.contains("error:"), "{said}");
}

/// Where replies queue, HAN's own choice between the leaders is three times too slow. A ring among them moves 10/6 of the
/// buffer through each NIC, and one among all ranks 22/12.
#[test]
fn a_component_that_starts_far_behind_can_win() {
    let machine = r#"(base: "ethernet", node: (nic: (rate: "25 MB/s")), mpi: (tcp: (queued_replies: true)))"#;
    let (folder, call) = (Folder::with(&[("m.ron", machine)]), format!("{JOB} --nodes 6 --sizes 3000000"));
    folder.output(&format!(
        "tune {call} --collective allreduce --commutative-only --these-jobs-only --out out"
    ));
    let on_the_wire_us = 10.0 / 6.0 * 3e6 / 25.0;
    assert!(folder.time_us(&format!("{call} --env-file out/env.sh")) < 1.05 * on_the_wire_us);
}

#[test]
fn the_reported_times_are_those_of_the_written_files() {
    let cases = [
        ("ompi-4.1", JOB, "--mca-file out/mca-params.conf", "mca-params.conf"),
        ("ompi-5.0", JOB, "--mca-file out/mca-params.conf", "env.sh"),
        ("ompi-6.0", JOB, "--env-file out/env.sh", "env.sh"),
        ("nccl", "--machine hgx-a100 --ppn 2", "--env-file out/env.sh", "nccl-tuner.csv"),
    ];
    for (library, job, files, checked) in cases {
        let folder = folder();
        let calls =
            format!("{job} --nodes 3 --library {library} --collective allreduce,bcast --sizes 16K:1M");
        let report = folder.json(&format!("tune {calls} --out out"));
        assert_eq!(column(&report, "default_us"), times(&folder, &calls), "{library}");
        assert_eq!(column(&report, "time_us"), times(&folder, &format!("{calls} {files}")), "{library}");
        assert!(column(&report, "speed_up").iter().any(|&gain| gain > 1.05), "{library}");
        assert!(folder.read("out/report.html").contains("<svg"));
        assert_clean(&folder, checked, library);
    }
}

#[test]
fn a_rule_for_all_sizes_is_guarded_far_from_the_tuned_ones() {
    let folder = folder();
    let calls = format!("{JOB} --nodes 6 --library ompi-4.1 --collective gather,scatter,scan");
    let far = format!("{calls} --sizes 1,3,100,5000,1000000,30000000");
    for tuned in ["8", "256K"] {
        folder.output(&format!("tune {calls} --sizes {tuned} --out out"));
        let (before, after) = (times(&folder, &far), times(&folder, &format!("{far} --env-file out/env.sh")));
        assert!(
            before.iter().zip(&after).all(|(before, after)| *after < 1.05 * before),
            "{before:?} {after:?}"
        );
    }
}

#[test]
fn fuller_nodes_are_guarded_unless_the_ranks_per_node_are_named() {
    let folder = folder();
    let calls = "--collective allreduce,bcast,alltoall --sizes 16:256K";
    let worst_loss = |flags: &str| {
        folder.output(&format!("tune {JOB} --nodes 4 {calls} {flags} --out out"));
        let full = format!("--machine m.ron --nodes 1,2 --ppn 8 {calls}");
        let (before, after) =
            (times(&folder, &full), times(&folder, &format!("{full} --env-file out/env.sh")));
        before.iter().zip(after).map(|(before, after)| after / before).fold(0.0, f64::max)
    };
    assert!(worst_loss("") < 1.05);
    assert!(worst_loss("--guard-ppn 2") > 1.2);
    assert!(worst_loss("--guard-ppn 8") < 1.05);
}

#[test]
fn ranks_that_pass_no_send_count_choose_as_the_others_do() {
    let folder = folder();
    // Scatter is binomial below 1 KiB, and linear from there on.
    folder.write("site.conf", "1\n15 1\n1 2\n0 2 0 0\n1024 1 0 0\n");
    let depends_on_size = |flags: &str| {
        let calls = "--collective gather,scatter,allgather --sizes 8:1M";
        folder.output(&format!("tune {JOB} --nodes 4,6 {calls} {flags} --out out"));
        let file = folder.path().join("out/tuned-rules.conf");
        let rules = Reading::of_file(&file, "5.0.11".parse().unwrap(), TunedRules::read).rules.unwrap();
        let algorithm = |collective, ranks, bytes| {
            rules.find(collective, ranks, Distribution::Any, bytes).map_or(0, |rule| rule.choice.algorithm)
        };
        assert!((2..30).all(|ranks| algorithm(Allgather, ranks, 0) == 0));
        let differs = |collective, ranks| {
            (0..40).any(|power| algorithm(collective, ranks, 1 << power) != algorithm(collective, ranks, 0))
        };
        (2..30).any(|ranks| differs(Gather, ranks) || differs(Scatter, ranks))
    };
    assert!(!depends_on_size("") && !depends_on_size("--tuned-rules site.conf"));
    assert!(depends_on_size("--full-counts"));
}

#[test]
fn a_parameter_that_slows_other_jobs_is_named_and_not_written() {
    let folder = folder();
    // On two ranks, recursive doubling only adds a message and a copy to the chain.
    let tune = |flags: &str| {
        let run =
            folder.run(&format!("tune {JOB} --nodes 8 --collective iscan --sizes 8:1M {flags} --out out"));
        let parameter = "iscan_algorithm=2";
        (
            folder.read("out/env.sh").contains(parameter),
            run.stderr.contains(&format!("{parameter} is not written")),
        )
    };
    assert_eq!(tune(""), (false, true));
    assert_eq!(tune("--these-jobs-only"), (true, false));
}

#[test]
fn a_parameter_that_is_to_blame_for_a_loss_does_not_take_the_others_with_it() {
    let folder = Folder::with(&[("m.ron", r#"(base: "abci-v", nodes: 8)"#)]);
    let job = "--machine m.ron --ppn 4 --collective bcast";
    let parameters = |flags: &str| {
        folder.output(&format!("tune {job} --nodes 4,6 --sizes 4M {flags} --out out"));
        folder.read("out/env.sh").lines().filter(|line| line.contains("_bcast_")).count()
    };
    let (all, safe) = (parameters("--these-jobs-only"), parameters("--guard-ppn 4"));
    assert!((1..all).contains(&safe), "{safe} of {all}");
    let calls = format!("{job} --nodes 2,3,5,8 --sizes 8:16M");
    let after = times(&folder, &format!("{calls} --env-file out/env.sh"));
    assert!(times(&folder, &calls).iter().zip(after).all(|(before, after)| after < 1.05 * before));
}

#[test]
fn calls_that_a_chain_of_nodes_would_slow_are_led_round_it() {
    let slow_tcp = r#"(
        base: "ethernet", node: (nic: (rate: "24 MB/s")),
        mpi: (tcp: (burst: "14 KiB", duplex_rate: "44 MB/s", queued_replies: true)),
    )"#;
    let folder = Folder::with(&[("m.ron", slow_tcp)]);
    folder.output(&format!("tune {JOB} --collective allreduce --nodes 6 --sizes 4M --out out"));
    let rows = folder.json(&format!("run {JOB} --nodes 6,600 --sizes 8,4M --env-file out/env.sh"));
    let is_chain = |row: &Value| row["algorithm"].as_str().unwrap().contains("adapt pipeline");
    assert!(rows.as_array().unwrap().iter().map(is_chain).eq([false, true, false, false]), "{rows}");
}

#[test]
fn other_jobs_sizes_and_collectives_do_not_get_slower() {
    let folder = folder();
    folder.output(&format!(
        "tune {JOB} --nodes 2,8 --collective bcast,reduce,allgather --sizes 64:256K --out out"
    ));
    let calls = format!(
        "{JOB} --nodes 1,2,3,5,6,7,8,11 --collective bcast,reduce,allgather,allreduce,allgatherv,reduce_scatter,ibcast \
         --sizes 5,100,700,3000,20000,90000,300000,3000000"
    );
    let (before, after) = (times(&folder, &calls), times(&folder, &format!("{calls} --env-file out/env.sh")));
    let losses: Vec<_> = before
        .iter()
        .zip(&after)
        .enumerate()
        .filter(|(_, (before, after))| **after > 1.05 * **before)
        .collect();
    assert!(losses.is_empty(), "{losses:?}");
    assert!(before.iter().zip(&after).filter(|(before, after)| after < before).count() > 20);
}

#[test]
fn the_files_bring_no_hazard_unless_operations_are_promised_to_commute() {
    let calls = "--collective allreduce,reduce,reduce_scatter,gather,scatter,bcast,allgather";
    let hazards = |folder: &Folder, library: &str, way: &str, files: &str| {
        let run = folder.run(&format!(
            "run --machine m.ron --library {library} {calls} --sizes 2000,70001,300001 {way} {files}"
        ));
        assert_eq!(run.status, 0, "{}", run.stderr);
        run.stderr.matches("hazard in").count()
    };
    let ways = [
        "--non-commutative --root 1 --ppn 2",
        "--in-place --ppn 2",
        "--map-by node --ppn 2",
        "--ppn 1",
        "--ppn 3,1,2",
    ];
    for library in ["ompi-4.1", "ompi-5.0", "ompi-6.0"] {
        let folder = folder();
        folder.output(&format!("tune {JOB} --nodes 3 --library {library} {calls} --sizes 1K:512K --out out"));
        for way in ways {
            assert_eq!(
                hazards(&folder, library, &format!("--nodes 3 {way}"), "--env-file out/env.sh"),
                0,
                "{library} {way}"
            );
        }
    }
    let folder = folder();
    folder.output(&format!(
        "tune {JOB} --nodes 3 --collective reduce --sizes 1K:512K --commutative-only --out out"
    ));
    assert!(hazards(&folder, "ompi-5.0", &format!("--nodes 3 {}", ways[0]), "--env-file out/env.sh") > 0);
}

#[test]
fn shards_threads_and_a_lost_tail_of_the_journal_change_nothing() {
    let folder = folder();
    let tune = format!("tune {JOB} --nodes 2,4 --collective bcast,gather,scan --sizes 1K:128K --out out");
    let files = || {
        ["han-rules.conf", "tuned-rules.conf", "env.sh", "results.csv"]
            .map(|name| folder.read(&format!("out/{name}")))
    };
    folder.output(&format!("{tune} --threads 1"));
    let (whole, journal) = (files(), folder.read("out/journal/whole.times"));

    folder.write("out/journal/whole.times", &journal[..journal.len() / 2]);
    folder.output(&format!("{tune} --threads 3"));
    assert_eq!(files(), whole);

    std::fs::remove_dir_all(folder.path().join("out")).unwrap();
    for shard in 1..=4 {
        assert_eq!(folder.output(&format!("{tune} --shard {shard}/4")), "");
    }
    folder.output(&tune);
    assert_eq!(files(), whole);
    assert!(folder.read("out/journal/whole.times").len() < journal.len() / 4);
}

#[test]
fn a_starting_file_keeps_its_other_rules_and_is_not_overwritten() {
    let folder = folder();
    // Barrier by double ring, and allreduce by ring, which is wrong for some operations.
    folder.write("site.conf", "2\n6 1\n1 1\n0 2 0 0\n2 1\n1 1\n0 4 0 0\n");
    let tune = format!("tune {JOB} --nodes 4 --collective bcast --sizes 64K --out out");
    let run = folder.run(&format!("{tune} --tuned-rules site.conf --mca coll_han_priority 0"));
    assert!(run.status == 0 && run.stderr.contains("line 7 of the tuned file is left out"), "{run:?}");
    let after = folder.json(&format!(
        "run {JOB} --nodes 4 --collective barrier,allreduce --sizes 64 --env-file out/env.sh"
    ));
    assert_eq!(after[0]["algorithm"], "tuned double_ring");
    assert_ne!(after[1]["algorithm"], "tuned ring");
    assert!(folder.error(&format!("{tune} --env-file out/env.sh")).contains("never overwritten"));
}

#[test]
fn a_starting_rule_that_hands_reduce_to_adapt_needs_commutative_operations() {
    let folder = folder();
    folder.write("han.conf", "1\nreduce 1\nglobal_communicator 1\n1 1\n0 adapt\n");
    let check = folder.run("rules check han.conf --library ompi-6.0");
    assert!((check.stdout + &check.stderr).contains("crashes on a non-commutative operation"));
    let keeps_it = |flags: &str| {
        let calls = "--library ompi-6.0 --nodes 2 --collective bcast --sizes 1K --these-jobs-only";
        let run = folder.run(&format!("tune {JOB} {calls} --han-rules han.conf {flags} --out out"));
        (folder.read("out/han-rules.conf").contains("0 adapt"), run.stderr.contains("line 5 of the HAN file"))
    };
    assert_eq!((keeps_it(""), keeps_it("--commutative-only")), ((false, true), (true, false)));
}

#[test]
fn a_mix_adds_its_calls_and_is_summed_up() {
    let folder = folder();
    folder.write("mix.csv", "collective,bytes,calls\nMPI_Bcast,300000,1000\nalltoallw,8,5\n");
    let run = folder.run(&format!("tune {JOB} --nodes 4 --sizes 64K --mix mix.csv --out out"));
    assert!(run.stderr.contains("no choice to tune for alltoallw"), "{run:?}");
    // Of a thousand calls.
    let milliseconds =
        |files: &str| folder.time_us(&format!("{JOB} --nodes 4 --collective bcast --sizes 300000 {files}"));
    let (before, after) = (milliseconds(""), milliseconds("--env-file out/env.sh"));
    assert!(
        after < before && run.stdout.contains(&format!("take {after:.0} ms instead of {before:.0} ms")),
        "{run:?}"
    );
}

#[test]
fn a_measurement_beats_the_prediction() {
    let folder = folder();
    folder.write(
        "osu.log",
        "# OSU MPI Broadcast Latency Test v7.0\n# Size       Avg Latency(us)\n262144        1.00\n",
    );
    let tune = format!("tune {JOB} --nodes 4 --collective bcast --sizes 256K --benchmark osu --out out");
    assert!(column(&folder.json(&tune), "speed_up")[0] > 1.05);
    let row = &folder.json(&format!("{tune} --measured osu.log"))[0];
    assert_eq!((row["time_us"].as_f64(), row["source"].as_str()), (Some(1.0), Some("measured")));
}

#[test]
fn coll_ml_gets_a_configuration_that_beats_its_own_default() {
    let folder = folder();
    let calls = format!("{JOB} --nodes 4 --library ompi-1.10 --collective allreduce,bcast --sizes 8:256K");
    let report = folder.json(&format!("tune {calls} --out out"));
    assert!(column(&report, "speed_up").iter().all(|&gain| gain > 0.98));
    let total = |files: &str| {
        times(&folder, &format!("{calls} --mca coll_ml_priority 90 {files}")).iter().sum::<f64>()
    };
    assert!(total("--mca-file out/mca-params.conf") < total(""));
    assert_clean(&folder, "mca-coll-ml.config", "ompi-1.10");
}

#[test]
fn what_cannot_be_tuned_is_refused() {
    let folder = folder();
    for (arguments, cause) in [
        ("--nodes 2", "needs a machine"),
        ("--machine m.ron --nodes 2 --library generic", "no files to tune"),
        ("--machine m.ron --ppn 2,3", "same number of ranks"),
        ("--machine m.ron --nodes 1 --ppn 1", "this one has 1"),
        ("--machine m.ron --nodes 2 --collective gatherv", "no choice to tune"),
        ("--machine m.ron --nodes 2 --tuned-rules missing.conf", "missing.conf"),
    ] {
        assert!(folder.error(&format!("tune {arguments} --out out")).contains(cause), "{arguments}");
    }
    assert_eq!(folder.run("tune --machine m.ron --nodes 2 --shard 0/4 --out out").status, 2);
}
