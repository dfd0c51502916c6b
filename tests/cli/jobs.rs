//! The scripts of `collsim job`, run by bash with stand-ins for Slurm and the benchmarks; and split sweeps.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::Folder;
use crate::tune::MACHINE;

/// Notes its words, and starts one task as local rank 1.
const SRUN: &str = r#"printf '%s\n' "$@" >>srun.words
while [[ $1 == -* ]]; do shift; done
SLURM_LOCALID=1 exec "$@""#;

pub const OSU_BCAST: &str =
    r#"printf '# OSU MPI Broadcast Latency Test v7.4\n# Size  Avg Latency(us)\n1024  10.0\n'"#;

/// Bcast by a chain in segments of 256 bytes.
pub const RULES: &str = "1\n7 1\n1 1\n0 3 0 256\n";

pub fn install(folder: &Folder, name: &str, code: &str) {
    let path = folder.path().join("bin").join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, format!("#!/bin/bash\n{code}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// From another folder, as a job may start anywhere.
fn submit(folder: &Folder, script: &str, task: u32) -> bool {
    install(folder, "srun", SRUN);
    let path = format!("{}/bin:{}", folder.path().display(), std::env::var("PATH").unwrap());
    let mut bash = Command::new("bash");
    bash.arg(folder.path().join(script)).current_dir(folder.path().join("bin")).env("PATH", path);
    bash.env("SLURM_JOB_ID", "7").env("SLURM_ARRAY_TASK_ID", task.to_string());
    bash.output().unwrap().status.success()
}

#[test]
fn an_osu_log_is_compared_as_the_scenario_is_run() {
    let folder = Folder::with(&[("m.ron", MACHINE), ("site.conf", RULES)]);
    install(&folder, "osu_bcast", &format!("echo \"$*\" >arguments; env >variables; {OSU_BCAST}"));
    let scenario = "--machine m.ron --nodes 3 --ppn 2 --map-by node --library ompi-4.1.4 --tuned-rules site.conf \
                    --collective bcast --sizes 1K:4K --benchmark osu";
    assert_eq!(folder.output(&format!("job {scenario} --with osu --out out")), "sbatch out/job.sh\n");
    assert!(submit(&folder, "out/job.sh", 0));
    assert_eq!(folder.read("arguments"), "-m 1024:4096\n");
    let rules = folder.path().canonicalize().unwrap().join("site.conf");
    assert!(folder.read("variables").contains(&format!("dynamic_rules_filename={}\n", rules.display())));
    let compared = folder.json("compare out/bcast-3x2-7.log --machine m.ron");
    assert_eq!(compared[0]["predicted_us"].as_f64(), Some(folder.time_us(scenario)));
}

#[test]
fn a_failed_benchmark_fails_the_job_and_leaves_the_other_logs() {
    let folder = Folder::with(&[]);
    install(&folder, "osu_gather", "exit 3");
    install(&folder, "osu_bcast", OSU_BCAST);
    folder.output("job --nodes 2 --collective gather,bcast --with osu --out out");
    assert!(!submit(&folder, "out/job.sh", 0));
    let exists = |name: &str| folder.path().join("out").join(name).exists();
    assert!(exists("bcast-2x1-7.log") && !exists("gather-2x1-7.log"));
}

#[test]
fn nccl_tests_get_the_gpu_that_place_shows_and_must_run_on_all_ranks() {
    let folder = Folder::with(&[]);
    let devices =
        "for rank in $(seq 0 $(cat last)); do echo \"#  Rank $rank Group 0 Pid 1 on n1 device $rank\"; done";
    let row = "1024 256 float sum -1 20.0 0.05 0.08 0 20.0 0.05 0.08 0";
    install(
        &folder,
        "all_reduce_perf",
        &format!("echo $NCCL_TESTS_DEVICE $* >arguments; {devices}; echo {row}"),
    );
    let scenario =
        "--machine alps --nodes 1 --library nccl --env NCCL_ALGO=Tree --device-mask 8,4,2,1 --sizes 1K";
    folder.output(&format!("job {scenario} --with nccl-tests --container env.toml --out out"));
    assert!(folder.read("out/job.sh").contains("#SBATCH --gpus-per-node=4\n"));
    folder.write("last", "3");
    assert!(submit(&folder, "out/job.sh", 0));
    assert_eq!(folder.read("arguments"), "2 -b 1024 -e 1024 -f 2 -g 1 -d float\n");
    assert!(folder.read("srun.words").contains("--cpus-per-task=72\n"));
    let compare = "compare out/allreduce-1x4-7.log --machine alps";
    assert_eq!(folder.json(compare)[0]["predicted_us"].as_f64(), Some(folder.time_us(scenario)));

    folder.write("last", "0");
    submit(&folder, "out/job.sh", 0);
    assert!(folder.error(compare).contains("ran on 1 of the job's 4 ranks"));
}

#[test]
fn the_users_text_stays_text() {
    let text = r#"a b'$(touch made)"`touch made`\; *"#;
    let scenario = format!(
        "(nodes: 2, collective: \"bcast\", env: {{\"NOTE\": {text:?}}}, variants: [(name: {text:?})])"
    );
    let folder = Folder::with(&[("s.ron", &scenario)]);
    install(&folder, "osu_bcast", &format!("printf '%s\\n' \"$NOTE\" \"$3\" >arguments; {OSU_BCAST}"));
    let word = shlex::try_quote(text).unwrap();
    folder.output(&format!("job s.ron --with osu --account {word} --uenv {word} --out {word} -- {word}"));
    assert!(submit(&folder, &format!("{text}/job.sh"), 0));
    assert_eq!(folder.read("arguments"), format!("{text}\n{text}\n"));
    assert!(folder.read("srun.words").contains(&format!("--uenv={text}\n")));
    assert!(!folder.path().join("made").exists());
    assert!(folder.error("job s.ron --with osu --account 'a\nb'").contains("control character"));
}

#[test]
fn validate_is_launched_once_for_each_node_count_with_the_flags_as_typed() {
    let folder = Folder::with(&[("m.ron", MACHINE)]);
    install(&folder, "collsim", "echo \"$*\" >>arguments");
    folder.output(
        "job --machine m.ron --nodes 2,4 --ppn 2 --in-place --mca coll_han_priority -1 --bin bin --out out",
    );
    assert!(submit(&folder, "out/job.sh", 0));
    let out = folder.path().canonicalize().unwrap().join("out");
    let launch = |nodes| {
        let flags = "--machine=m.ron --ppn=2 --in-place --mca coll_han_priority -1";
        format!("validate {flags} --nodes={nodes} --out {}/{nodes}x2\n", out.display())
    };
    assert_eq!(folder.read("arguments"), launch(2) + &launch(4));
}

#[test]
fn validate_is_launched_once_for_each_variant() {
    let variants = r#"(nodes: 2, ppn: 2, variants: [(name: "a b"), (name: "c", mca: {"coll": "^han"})])"#;
    let folder = Folder::with(&[("m.ron", MACHINE), ("s.ron", variants)]);
    install(&folder, "collsim", "printf '%s\\n' \"$@\" | grep variant >>arguments");
    folder.output("job s.ron --machine m.ron --bin bin --out out");
    assert!(submit(&folder, "out/job.sh", 0));
    assert_eq!(folder.read("arguments"), "--variant=a b\n--variant=c\n");
    folder.write("arguments", "");
    folder.output("job s.ron --machine m.ron --variant c --bin bin --out out");
    assert!(submit(&folder, "out/job.sh", 0));
    assert_eq!(folder.read("arguments"), "--variant=c\n");
}

#[test]
fn what_a_job_cannot_do_is_refused() {
    let folder = Folder::with(&[]);
    for (arguments, cause) in [
        ("--with osu --library nccl", "cannot measure `nccl"),
        ("--with nccl-tests", "cannot measure `ompi"),
        ("--with osu --collective scan", "cannot measure scan"),
        ("--with osu --sizes 0:8", "size of 0"),
        ("--with osu --benchmark imb", "--benchmark imb"),
        ("--with osu --collective bcast --root 1", "another root"),
        ("--with osu --tuned-rules missing.conf", "missing.conf"),
        ("--with osu --shards 4", "job array"),
        ("--machine alps --slow nic:1=50%", "measured as it is"),
        ("--with run $ROOT/scenarios/examples/solver.ron", "no shards"),
        ("--with tune $ROOT/scenarios/examples/upgrade.ron", "--variant NAME"),
        ("--with run", "need a machine"),
        ("--with tune --machine alps -- --margins 3", "--margins"),
    ] {
        assert!(folder.error(&format!("job --nodes 2 {arguments}")).contains(cause), "{arguments}");
    }
}

const SWEEP: &str =
    "--machine m.ron --nodes 2,3 --collective bcast,gather --sizes 1K:8K --tuned-rules site.conf";

#[test]
fn the_last_task_of_an_array_merges_what_one_run_gives() {
    let folder = Folder::with(&[("m.ron", MACHINE), ("site.conf", RULES)]);
    folder.output(&format!("job {SWEEP} --with run --shards 3 --out out"));
    for task in [2, 3, 1] {
        assert!(!folder.path().join("out/results.csv").exists());
        assert!(submit(&folder, "out/job.sh", task));
    }
    assert_eq!(folder.read("out/results.csv"), folder.output(&format!("run {SWEEP} --format csv")));
    assert!(!folder.path().join("out/journal").exists());
}

#[test]
fn a_sweep_takes_its_finished_points_from_the_journal_unless_an_input_has_changed() {
    let folder = Folder::with(&[("m.ron", MACHINE), ("site.conf", RULES)]);
    let kept_after = |change: &dyn Fn()| {
        folder.output(&format!("run {SWEEP} --out out --shard 1/2"));
        let journal = "out/journal/1-of-2.points";
        folder.write(journal, &folder.read(journal).replace("\"small\"", "\"kept\""));
        change();
        folder.output(&format!("run {SWEEP} --out out --format csv")).matches("kept").count()
    };
    assert_eq!(kept_after(&|| ()), 8);
    assert_eq!(kept_after(&|| folder.write("site.conf", &RULES.replace("256", "512"))), 0);
    assert_eq!(kept_after(&|| folder.write("m.ron", &MACHINE.replace("1 GB/s", "2 GB/s"))), 0);
}
