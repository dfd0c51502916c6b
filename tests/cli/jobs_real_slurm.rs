//! The scripts of `collsim job` under a real Slurm of three nodes, which `tests/slurm/with-slurm` starts.

use std::process::Command;

use crate::Folder;
use crate::jobs::{OSU_BCAST, install};
use crate::tune::MACHINE;

/// Runs `code` beside Slurm, and returns its output.
fn with_slurm(folder: &Folder, code: &str) -> String {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/slurm/with-slurm"));
    command.args(["timeout", "300", "bash", "-c", &format!("{code} || {{ cat slurm-*.out >&2; exit 1; }}")]);
    let outcome = folder.outcome(&mut command);
    assert_eq!(outcome.status, 0, "{}", outcome.stderr);
    outcome.stdout
}

#[test]
#[ignore = "needs Slurm and root"]
fn slurm_puts_each_rank_where_the_scenario_has_it() {
    let placements = [
        ("nodes: [2, 3], ppn: 2", "n1 n1 n2 n2 n1 n1 n2 n2 n3 n3"),
        ("nodes: 3, ppn: 2, map_by: \"node\"", "n1 n2 n3 n1 n2 n3"),
        ("nodes: 2, ppn: 2, map_by: \"socket\", cores_per_rank: 2", "n1 n1 n2 n2"),
        ("ppn: [1, 3]", "n1 n2 n2 n2"),
        ("rank_nodes: [0, 1, 1, 0, 2]", "n1 n2 n2 n1 n3"),
        ("hosts: \"n3,n1\", ppn: 2", "n3 n3 n1 n1"),
        ("hosts: \"n[2-3]\", ppn: 1", "n2 n3"),
    ];
    let variant = |(name, (keys, _)): (usize, &(&str, &str))| {
        format!("(name: \"{name}\", env: {{\"VARIANT\": {name}}}, {keys}),")
    };
    let variants: String = placements.iter().enumerate().map(variant).collect();
    let scenario =
        format!("(machine: \"m.ron\", collective: \"bcast\", sizes: \"1K\", variants: [{variants}])");
    let machine = MACHINE.replace("nodes: 12,", "nodes: 12, hosts: \"n[1-12]\",");
    let folder = Folder::with(&[("s.ron", &scenario), ("m.ron", &machine)]);
    let note = "echo $SLURM_NTASKS $SLURM_PROCID $SLURMD_NODENAME >>ranks-$VARIANT";
    install(&folder, "osu_bcast", &format!("{note}; [ $SLURM_PROCID != 0 ] || {OSU_BCAST}"));
    let name = r#"a "b" #c 'd' \e $(f)"#;
    let option = format!("--job-name={name}");
    let option = shlex::try_quote(&option).unwrap();
    folder.output(&format!("job s.ron --with osu --mpi none --bin bin --sbatch {option} --out out"));

    let said = with_slurm(&folder, "sbatch --quiet --wait out/job.sh && squeue -h -t all -o %j");
    assert_eq!(said.trim_end(), name);
    for (variant, (keys, expected)) in placements.iter().enumerate() {
        let ranks = folder.read(&format!("ranks-{variant}"));
        let mut ranks: Vec<&str> = ranks.lines().collect();
        ranks.sort_unstable();
        let nodes: Vec<&str> = ranks.iter().filter_map(|line| line.rsplit(' ').next()).collect();
        assert_eq!(nodes.join(" "), *expected, "{keys}");
    }
    let compared = folder.json("compare out/4-bcast-3x2-1.log out/5-bcast-2x2-1.log --machine m.ron");
    let predicted = folder.json("run s.ron --benchmark osu");
    for (compared, predicted) in [(0, 5), (1, 6)].map(|(log, point)| (&compared[log], &predicted[point])) {
        assert_eq!(compared["predicted_us"], predicted["time_us"]);
    }
}

#[test]
#[ignore = "needs Slurm and root"]
fn a_job_array_tunes_as_one_process_does() {
    let folder = Folder::with(&[("m.ron", MACHINE)]);
    let search =
        "--machine m.ron --nodes 2,4 --ppn 2 --collective bcast,reduce,scan --sizes 1K:128K --out out";
    let files =
        || ["tuned-rules.conf", "env.sh", "results.csv"].map(|name| folder.read(&format!("out/{name}")));
    folder.output(&format!("tune {search} --margin 10"));
    let alone = files();
    std::fs::remove_dir_all(folder.path().join("out")).unwrap();

    folder.output(&format!("job {search} --with tune --shards 3 --cores 1 -- --margin 10"));
    with_slurm(&folder, "sbatch --wait out/job.sh");
    assert_eq!(files(), alone);
    assert!((1..=3).all(|shard| folder.read(&format!("out/journal/{shard}-of-3.times")).lines().count() > 1));
}
