//! The installed library's own collectives, and what `validate` makes of a launch.

use super::{COLLECTIVES, installations, launcher};
use crate::Folder;

const RING: &str = r#"mca: {"coll_tuned_use_dynamic_rules": 1, "coll_tuned_allreduce_algorithm": 4}"#;

#[test]
fn every_collective_of_the_installed_library_is_measured_and_predicted() {
    let nonblocking = COLLECTIVES.split(',').map(|name| format!("i{name}")).collect::<Vec<_>>().join(",");
    let variants = [
        format!(r#"collective: "{nonblocking},pingpong,sendrecv", benchmark: "imb""#),
        r#"in_place: true, datatype: "float64", benchmark: "osu""#.into(),
        r#"non_commutative: true, datatype: "uint16""#.into(),
        r#"collective: "allreduce,scan", datatype: "bfloat16", benchmark: "nccl-tests""#.into(),
        r#"collective: "gatherv,scatterv,allgatherv,reduce_scatter", counts: "3,0,5000""#.into(),
        r#"collective: "alltoallv,alltoallw", counts: "1,2,3;0,0,4000;7,8,9", datatype: "int32""#.into(),
    ];
    for mpirun in installations() {
        let folder = Folder::with(&[]);
        folder.write_variants(
            &format!(r#"collective: "{COLLECTIVES}", sizes: [24, 40000], root: 2"#),
            &variants,
        );
        let points = folder.measure(&launcher(&mpirun, 3), "s.ron --machine ethernet");
        assert_eq!(points.len(), 37 + 33 + 33 + 4 + 4 + 2);
        assert!(folder.read("out/report.html").contains("<svg"));

        // `compare` has only the file to go by, and leaves out the ping-pong of three ranks.
        let compared = folder.json("compare out/measurements.csv --machine ethernet");
        let predictions = |points: &[serde_json::Value]| {
            let kept = points.iter().filter(|point| point["collective"] != "pingpong");
            let mut times: Vec<f64> = kept.map(|point| point["predicted_us"].as_f64().unwrap()).collect();
            times.sort_by(f64::total_cmp);
            times
        };
        let (own, theirs) = (predictions(&points), predictions(compared.as_array().unwrap()));
        assert!(own.len() == theirs.len() && own.iter().zip(theirs).all(|(a, b)| (a - b).abs() < 1e-3));
    }
}

/// Open MPI's ring reorders a non-commutative operation, so wrong data proves that it ran.
#[test]
fn each_variant_runs_with_its_own_parameters() {
    for mpirun in installations() {
        let folder = Folder::with(&[("ring.rules", "1\n2\n1\n1\n1\n0 4 0 0\n")]);
        folder.write_variants(
            "sizes: 4096, non_commutative: true",
            [RING, "root: 0", r#"tuned_rules: "ring.rules""#],
        );
        let launcher = launcher(&mpirun, 3);
        let outcome = folder
            .run(&format!("validate s.ron --launcher '{launcher}' --out out --time-limit 0s --format json"));
        assert!(
            outcome.status == 1 && outcome.stderr.contains("2 of 3 points have wrong data"),
            "{outcome:?}"
        );
        let points: Vec<serde_json::Value> = serde_json::from_str(&outcome.stdout).unwrap();
        assert_eq!(points.iter().map(|point| &point["data"]).collect::<Vec<_>>(), ["wrong", "ok", "wrong"]);

        assert!(folder.refusal(&launcher, "s.ron").contains("--launcher"));
        assert_eq!(folder.measure(&launcher, "s.ron --variant 1").len(), 1);
        assert_eq!(folder.read("out/measurements.csv").lines().count(), 1 + 3);
    }
}

#[test]
fn parameters_of_the_launcher_and_of_the_user_are_recorded() {
    for mpirun in installations() {
        let folder = Folder::with(&[]);
        std::fs::create_dir(folder.path().join(".openmpi")).unwrap();
        folder.write(
            ".openmpi/mca-params.conf",
            "coll_tuned_use_dynamic_rules = 1\ncoll_tuned_bcast_algorithm = 1\n",
        );
        let launcher = format!("env HOME=$PWD {} --mca coll_tuned_bcast_algorithm 3", launcher(&mpirun, 2));
        assert_eq!(
            folder.measure(&launcher, "--collective bcast --sizes 8")[0]["algorithm"],
            "tuned pipeline"
        );
    }
}

#[test]
fn the_probe_gives_calibrate_its_measurements() {
    let folder = Folder::with(&[]);
    let points = folder.measure(&folder.launcher_on_nodes(&installations()[0], 2, 2), "--probe");
    for run in ["copies on one rank", "message rate within a socket", "several pairs at once between nodes"] {
        assert!(points.iter().any(|point| point["run"] == run && point["predicted_us"].is_null()), "{run}");
    }
    folder.output("calibrate out/measurements.csv --machine ethernet --out site.ron --threads 1");
    folder.output("machine show site.ron");
}

#[test]
fn a_launch_that_does_not_match_is_refused_once() {
    let (folder, launcher) = (Folder::with(&[]), launcher(&installations()[0], 2));
    for (arguments, cause) in [
        ("--nodes 2 --ppn 1", "the launch has 2 ranks on 1 node, but the scenario has 2 ranks on 2 nodes"),
        ("--library ompi-1.10", "the scenario is for ompi-1.10, but ompi-"),
        ("missing.ron", "cannot read the file"),
    ] {
        assert_eq!(folder.refusal(&launcher, arguments).matches(cause).count(), 1, "{arguments}");
    }
    // This is what a process finds when the launcher does not speak its library's protocol.
    assert!(folder.refusal("env SLURM_STEP_NUM_TASKS=4", "").contains("each is a job of one rank"));
    assert!(!folder.path().join("out").exists());
}

#[test]
fn a_call_that_would_end_the_job_is_left_out_and_a_foreign_file_is_kept() {
    let (folder, launcher) = (Folder::with(&[]), launcher(&installations()[0], 3));
    let forced = "--mca coll_tuned_use_dynamic_rules 1 --mca coll_tuned_alltoall_algorithm two_proc";
    let outcome = folder.launch(&launcher, &format!("--collective alltoall,bcast --sizes 8 {forced}"));
    assert!(
        outcome.status == 0 && outcome.stderr.contains("alltoall on 3 ranks is left out at 8 B"),
        "{outcome:?}"
    );

    folder.write("out/measurements.csv", "bytes,time_us\n8,1.5\n");
    assert!(folder.refusal(&launcher, "--sizes 8").contains("choose another --out"));
    assert_eq!(folder.read("out/measurements.csv"), "bytes,time_us\n8,1.5\n");
}

#[test]
fn a_killed_job_keeps_its_points() {
    let folder = Folder::with(&[]);
    let killer = "until grep -qs ,bcast, out/measurements.csv; do sleep 0.05; done; kill -9 $job";
    let collsim = env!("CARGO_BIN_EXE_collsim");
    let job = format!(
        "'{collsim}' validate --collective bcast --sizes 8:1M --time-limit 4s --out out & job=$!; {killer}"
    );
    folder.write("job", &job);
    folder.launch(&format!("{} sh job", launcher(&installations()[0], 1)), "");
    assert!(!folder.path().join("out/report.html").exists());
    assert_eq!(folder.json("compare out/measurements.csv --machine ethernet")[0]["bytes"], 8);
}

#[test]
fn a_job_that_needs_a_gpu_says_what_is_missing() {
    let (folder, launcher) = (Folder::with(&[]), launcher(&installations()[0], 2));
    for library in ["generic", "nccl"] {
        let message = folder
            .refusal(&launcher, &format!("--library {library} --buffers gpu --env CUDA_VISIBLE_DEVICES=99"));
        let causes = ["built without CUDA", "no CUDA driver", "finds no GPU", "there is no NCCL"];
        assert_eq!(causes.iter().map(|cause| message.matches(cause).count()).sum::<usize>(), 1, "{message}");
    }
}
