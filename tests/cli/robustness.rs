//! Slips of the keyboard, absurd values, a full disk and a closed pipe.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use crate::Folder;

const JOB: &str = "--machine hgx-a100 --nodes 2 --ppn 2 --sizes 1K";

#[test]
fn a_misspelt_name_gets_a_suggestion() {
    let folder = Folder::with(&[
        ("key.ron", "(machin: \"alps\")"),
        ("base.ron", "(base: \"leonrado\")"),
        ("part.ron", "(node: (nic: (rat: \"1 GB/s\")))"),
        ("fabric.ron", "(fabric: (topology: Dragonfy()))"),
        ("han.rules", "1\nallreduce\n1\nglobal_communicator\n1\n1\n1\n0 tunde\n"),
    ]);
    let slips = [
        ("explian", "explain"),
        ("rules chek x", "check"),
        ("run --machnie alps", "--machine"),
        ("completions bsah", "bash"),
        ("run key.ron", "machine"),
        ("machine show apls", "alps"),
        ("machine show base.ron", "leonardo"),
        ("machine show part.ron", "rate"),
        ("machine show fabric.ron", "Dragonfly"),
        ("rules check han.rules", "tuned"),
        ("rules check han.rules --kind tunde", "tuned"),
        ("rules check han.rules --library nccll", "nccl"),
        ("rules check han.rules --library opmi-4.1", "ompi-4.1"),
        ("run JOB --library genric", "generic"),
        ("run JOB --library opmi-4.1", "ompi-4.1"),
        ("run JOB --collective brodcast", "bcast"),
        ("run JOB --collective MPI_Allreduce", "allreduce"),
        ("run JOB --datatype flaot64", "float64"),
        ("run JOB --benchmark nccl-test", "nccl-tests"),
        ("run JOB --map-by soket", "socket"),
        ("run JOB --format jsno", "json"),
        ("run JOB --gpu-bind closets", "closest"),
        ("run JOB --library generic --plan rign", "ring"),
        ("run JOB --library generic --plan noed=binomial,all=ring", "node"),
        ("run JOB --mca coll_han_priorty 1", "coll_han_priority"),
        ("run JOB --mca coll_tuned_bcast_algorithm pipelien", "pipeline"),
        ("run JOB --mca coll ^hna", "han"),
        ("run JOB --library nccl --env NCCL_ALOG=Ring", "NCCL_ALGO"),
        ("run JOB --library nccl --env NCCL_ALGO=Rign", "Ring"),
    ];
    let lacks_it = |(command, name): &(&str, &str)| {
        let outcome = folder.run(&command.replace("JOB", JOB));
        let said = format!("{}{}", outcome.stdout, outcome.stderr);
        let suggests =
            |line: &str| (line.contains("did you mean") || line.contains("similar")) && line.contains(name);
        (!said.lines().any(suggests)).then(|| format!("{command}: {said}"))
    };
    assert_eq!(Vec::from_iter(slips.iter().filter_map(lacks_it)).join("\n"), "");
}

#[test]
fn no_value_of_a_flag_ends_in_a_panic() {
    let folder = Folder::with(&[]);
    let help = folder.output("run --help");
    let flags = help
        .lines()
        .filter_map(|line| line.trim().strip_prefix("--")?.split_once(" <"))
        .map(|(flag, _)| flag);
    for flag in flags.filter(|flag| !["out", "mca", "threads"].contains(flag)) {
        let job = Vec::from_iter(JOB.split("--").filter(|given| !given.starts_with(flag))).join("--");
        for value in ["0", "-1", "NaN", "inf", "1e99", "4294967295", "18446744073709551615", "''"] {
            let outcome = folder.run(&format!("run {job} --{flag}={value}"));
            let is_clear = outcome.status == 0 || (outcome.status <= 2 && outcome.stderr.contains("error"));
            assert!(is_clear && !outcome.stdout.contains("NaN"), "--{flag}={value}: {outcome:?}");
        }
    }
}

#[test]
fn a_full_disk_leaves_the_earlier_report_whole() {
    let folder = Folder::with(&[]);
    folder.output(&format!("run {JOB} --out out"));
    let contents = || {
        let paths = fs::read_dir(folder.path().join("out")).unwrap().map(|file| file.unwrap().path());
        let results = paths.filter(|path| !path.ends_with("journal"));
        std::collections::BTreeSet::from_iter(results.map(|path| (fs::read(&path).unwrap(), path)))
    };
    let before = contents();
    // With this limit on a file's size the CSV fits, and a PNG does not.
    let script = format!("trap '' XFSZ; ulimit -f 16; exec \"$0\" run {JOB},2K --out out");
    let outcome = folder.outcome(Command::new("bash").args(["-c", &script, env!("CARGO_BIN_EXE_collsim")]));
    assert!(outcome.status == 1 && outcome.stderr.contains(".png: cannot write the file"), "{outcome:?}");
    assert!(contents() == before);
}

#[test]
fn a_closed_pipe_is_no_error_and_a_full_one_is() {
    let folder = Folder::with(&[]);
    for arguments in
        [&format!("run {JOB} --out out"), "machine list", "completions zsh", "place --machine alps"]
    {
        let with = |stdout: Stdio, stderr: Stdio| {
            let mut command = Command::new(env!("CARGO_BIN_EXE_collsim"));
            command
                .args(arguments.split(' '))
                .current_dir(folder.path())
                .stdout(stdout)
                .stderr(stderr)
                .output()
                .unwrap()
        };
        let closed = || std::io::pipe().unwrap().1.into();
        assert_eq!(with(closed(), closed()).status.code(), Some(0), "{arguments}");
        if let Ok(full) = File::options().write(true).open("/dev/full") {
            let output = with(full.into(), Stdio::piped());
            assert!(String::from_utf8(output.stderr).unwrap().contains("cannot write to standard output"));
            assert_eq!(output.status.code(), Some(1), "{arguments}");
        }
    }
    assert!(folder.read("out/report.html").ends_with("</html>\n"));
}

#[test]
#[cfg(not(feature = "mpi"))]
fn validate_says_how_to_get_it() {
    assert!(Folder::with(&[]).error("validate --out out").contains("--features mpi"));
}
