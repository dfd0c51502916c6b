//! The shared library, loaded and called by a C program as NCCL would.
#![cfg(target_os = "linux")]

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

const RULES: &str = "\
# collective,minBytes,maxBytes,algorithm,protocol,channels,nNodes,nRanks
allreduce,0,1023,tree,ll,2,4,32
allreduce,1024,4095,ring,ll128,8,4,32
allreduce,1024,4095,tree,simple,-1,-1,-1
allreduce,0,99,ring,ll,0,2,16
allgather,0,18446744073709551615,pat,simple,0,-1,-1
broadcast,0,99,ring,ll,4,-1,-1,-1,1
";

/// Cargo tells a test nothing about its package's shared library, but says where it lies if asked for this test again.
static PLUGIN: LazyLock<String> = LazyLock::new(|| {
    let build = "test --locked --offline --workspace --test abi --no-run --message-format json";
    let output = Command::new(env!("CARGO")).args(build.split(' ')).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let messages = String::from_utf8(output.stdout).unwrap();
    messages.split('"').find(|text| text.ends_with("/libcollsim_tuner.so")).unwrap().into()
});

/// What the host prints for `calls` on 32 ranks of 4 nodes.
fn host(rules: Option<&str>, version: &str, calls: &str) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let (host, file) = (folder.path().join("host"), folder.path().join("rules %s.csv"));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/host.c");
    assert!(Command::new("cc").args([source, "-ldl", "-o"]).arg(&host).status().unwrap().success());
    rules.inspect(|rules| fs::write(&file, rules).unwrap());
    let mut command = Command::new(host);
    command
        .arg(&*PLUGIN)
        .args([version, "32", "4"])
        .args(calls.split_whitespace())
        .env("NCCL_TUNER_CONFIG_FILE", file);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
}

/// Ring, Simple, and the channels left to NCCL.
const UNTOUCHED: &str = "1 2 0";

#[test]
fn the_first_rule_that_nccl_can_run_wins() {
    // Allreduce on both sides of each threshold, allgather, a registered and a plain bcast, and alltoall.
    let calls = "4 1023 0  4 1024 0  4 4095 0  4 4096 0  2 8589934592 0  0 8 1  0 8 0  8 8 0";
    let start = [
        "collsim",
        "INFO TUNER/collsim: 5 rules for 32 ranks on 4 nodes",
        "0 0 2",
        "0 2 0",
        "0 2 0",
        UNTOUCHED,
    ];
    assert_eq!(
        host(Some(RULES), "4", calls),
        [&start[..], &["6 2 0", "1 0 4", UNTOUCHED, UNTOUCHED]].concat()
    );
    assert_eq!(host(Some(RULES), "3", calls), [start.as_slice(), &[UNTOUCHED; 4]].concat());
}

#[test]
fn a_missing_or_faulty_file_changes_nothing_and_is_logged() {
    let faulty = format!("{RULES}alltoall,0,99,ring,ll,0,-1,-1\n");
    for (rules, cause) in [(None, "%s.csv: cannot read the file"), (Some(&*faulty), "%s.csv:8: ")] {
        let lines = host(rules, "4", "4 8 0");
        assert!(lines[1].starts_with("WARN") && lines[1].contains(cause), "{lines:?}");
        assert_eq!(lines[2..], [UNTOUCHED]);
    }
}
