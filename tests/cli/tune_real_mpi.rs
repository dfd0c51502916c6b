//! Real Open MPI loads the files of `collsim tune`, and sends the messages that collsim predicts.
//!
//! `OMPI_PREFIXES=/usr:/opt/openmpi-5 cargo test --test cli tune_real_mpi -- --ignored`; docs/tuning.md lists what it needs.

use std::collections::BTreeSet;
use std::process::Command;

use collsim_sim::Collective::{self, *};
use collsim_sim::rules::han::HanRules;
use collsim_sim::rules::tuned::TunedRules;
use collsim_sim::rules::{CollectiveId, Reading, Release};
use serde_json::{Value, json};

use crate::Folder;
use crate::tune::{MACHINE, assert_clean};

const NODES: u64 = 4;
const PPN: u64 = 2;
const LARGEST: u64 = 512 << 10;

/// The calls on both sides of every threshold that a communicator of the job reads.
fn calls(folder: &Folder, release: Release) -> BTreeSet<(Collective, u64)> {
    let path = |name: &str| folder.path().join("out").join(name);
    let han = Reading::of_file(&path("han-rules.conf"), release, HanRules::read).rules.unwrap();
    let tuned = Reading::of_file(&path("tuned-rules.conf"), release, TunedRules::read).rules.unwrap();
    let mut thresholds = Vec::new();
    for rules in &han.collectives {
        let block = rules.levels[0].blocks.iter().rfind(|block| block.min_ranks <= NODES * PPN).unwrap();
        thresholds.extend(block.rules.iter().map(|rule| (rules.id, rule.min_bytes)));
    }
    for rules in &tuned.collectives {
        for block in &rules.blocks {
            // Between nodes, as on the whole communicator, a rule for blocks counts those of all ranks.
            for (_, blocks) in [(PPN, PPN), (NODES, NODES * PPN), (NODES * PPN, NODES * PPN)]
                .into_iter()
                .filter(|(ranks, _)| block.ranks.contains(*ranks))
            {
                let counts_blocks =
                    rules.id.collective().is_some_and(|it| it.is_blockwise() && it != Allgatherv);
                let scale = if counts_blocks { blocks } else { 1 };
                thresholds.extend(block.rules.iter().map(|rule| (rules.id, rule.bytes.min.div_ceil(scale))));
            }
        }
    }
    let sides = |(id, bytes): (CollectiveId, u64)| {
        [bytes.max(2) - 1, bytes.max(1)].map(|bytes| (id.collective().unwrap(), bytes))
    };
    let long = [Allreduce, Bcast, Reduce].map(|collective| (collective, LARGEST - 1000));
    thresholds.into_iter().flat_map(sides).chain(long).filter(|&(_, bytes)| bytes <= LARGEST).collect()
}

/// Each rank's messages in a fixed order, as pipelines post them in any.
fn sorted(sends: &Value) -> Vec<Vec<(u64, u64)>> {
    let mut sends: Vec<Vec<(u64, u64)>> = serde_json::from_value(sends.clone()).unwrap();
    sends.iter_mut().for_each(|messages| messages.sort_unstable());
    sends
}

fn check(prefix: &str) {
    let banner =
        Command::new(format!("{prefix}/bin/ompi_info")).arg("--version").output().expect(prefix).stdout;
    let banner = String::from_utf8(banner).unwrap();
    let version = banner.split_whitespace().find_map(|word| word.strip_prefix('v')).unwrap();
    let folder = Folder::with(&[("m.ron", MACHINE)]);
    let job = format!("--nodes {NODES} --ppn {PPN} --library ompi-{version}");
    folder.output(&format!("tune --machine m.ron {job} --sizes 8:{LARGEST} --out out"));
    for file in ["han-rules.conf", "tuned-rules.conf", "mca-params.conf", "env.sh"] {
        assert_clean(&folder, file, &format!("ompi-{version}"));
    }

    let calls = calls(&folder, version.parse().unwrap());
    let case = |(collective, bytes): &(Collective, u64)| {
        format!(
            "{}\n",
            json!({"ppn": vec![PPN; NODES as usize], "collective": collective.name(), "bytes": bytes})
        )
    };
    folder.write("cases.jsonl", &calls.iter().map(case).collect::<String>());
    let traced = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/oracle/ompi-trace"))
        .args([
            "--prefix",
            prefix,
            "--tune",
            "out/mca-params.conf",
            "--replay",
            "cases.jsonl",
            "--repeats",
            "1",
        ])
        .current_dir(folder.path())
        .output()
        .unwrap();
    let (records, log) = (String::from_utf8_lossy(&traced.stdout), String::from_utf8_lossy(&traced.stderr));
    assert!(traced.status.success() && records.lines().count() == calls.len(), "{log}");

    let mut changed = 0;
    for ((collective, bytes), record) in calls.iter().zip(records.lines()) {
        let record: Value = serde_json::from_str(record).unwrap();
        let call = format!("messages {job} --collective {collective} --sizes {bytes}");
        assert_eq!(record["status"], "ok", "{call}: {log}");
        let predicted = folder.json(&format!("{call} --mca-file out/mca-params.conf"));
        assert_eq!(sorted(&record["sends"]), sorted(&predicted["sends"]), "{call}");
        changed += usize::from(sorted(&folder.json(&call)["sends"]) != sorted(&record["sends"]));
    }
    println!("Open MPI {version}: {} calls agree, of which the files change {changed}", calls.len());
    assert!(changed >= 20, "only {changed} calls show that the files were loaded");
}

#[test]
#[ignore = "needs Open MPI"]
fn real_open_mpi_sends_what_the_tuned_files_predict() {
    let prefixes =
        std::env::var("OMPI_PREFIXES").expect("OMPI_PREFIXES lists the installations, joined by colons");
    prefixes.split(':').for_each(check);
}
