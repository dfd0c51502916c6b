//! `run`, `explain` and `messages`.

use serde_json::json;

use crate::Folder;

/// Simulated microseconds and messages, from SimGrid 3.32 on the same platform.
#[test]
fn the_standard_workloads_take_as_long_as_in_simgrid() {
    let folder = Folder::with(&[]);
    for (workload, ranks, simgrid_us, messages) in [
        ("ring", 64, 5536.90, 8064),
        ("ring", 512, 9446.88, 523_264),
        ("recdbl", 64, 6.62, 384),
        ("recdbl", 4096, 26.67, 49_152),
        ("raben", 512, 130.19, 9216),
        ("bcast", 4096, 435.55, 4095),
        ("alltoall", 512, 12_098.22, 261_632),
        ("hier", 4096, 199.85, 16_384),
        ("raben-skew", 512, 140.18, 9216),
        ("alltoall-skew", 64, 1302.61, 4032),
    ] {
        let point = &folder
            .json(&format!("run $ROOT/scenarios/peers/{workload}.ron --nodes {} --exact", ranks / 8))[0];
        assert!((point["time_us"].as_f64().unwrap() - simgrid_us).abs() < 0.011, "{workload}: {point}");
        assert_eq!(point["messages"], messages, "{workload}");
    }
}

#[test]
fn the_first_example_compares_three_variants_and_writes_a_report() {
    let folder = Folder::with(&[]);
    let table = folder.output("run $ROOT/scenarios/examples/han-rules.ron --out out");
    assert!(table.starts_with("allreduce on alps, 64 nodes, 256 ranks\n"), "{table}");
    assert!(
        ["default (us)", "HAN off (us)", "rule file (us)", "64 MiB"].iter().all(|text| table.contains(text))
    );
    assert_eq!(folder.read("out/results.csv").lines().count(), 1 + 3 * 24);
    for file in ["allreduce-latency.svg", "allreduce-bandwidth.svg", "report.html"] {
        let text = folder.read(&format!("out/{file}"));
        assert!(
            ["HAN off", "32 KiB", "another algorithm"].iter().all(|label| text.contains(label)),
            "{file}"
        );
    }
}

#[test]
fn explain_names_the_line_of_each_rule() {
    let rules = "--han-rules $ROOT/scenarios/examples/rules/han-allreduce.rules";
    let calls =
        Folder::with(&[]).json(&format!("explain --nodes 64 --ppn 4 --sizes 999,1000,8000,20000 {rules}"));
    let expected =
        [(5, "han", "intra"), (6, "han", "intra"), (7, "han", "simple"), (8, "tuned", "rabenseifner")];
    for (call, (line, component, algorithm)) in expected.into_iter().enumerate() {
        let top = &calls[call]["decisions"][0];
        assert!(top["reason"].as_str().unwrap().contains(&format!("han-allreduce.rules:{line}")), "{top}");
        assert_eq!((&top["component"], &top["algorithm"]), (&json!(component), &json!(algorithm)));
    }
}

#[test]
fn messages_lists_each_ranks_sends_and_the_hazards() {
    let folder = Folder::with(&[]);
    let linear = "messages --nodes 3 --collective bcast --sizes 8 --root 1 --library generic --plan linear";
    assert_eq!(folder.json(linear), json!({"sends": [[], [[0, 8], [2, 8]], []], "hazards": []}));
    let ring = "--mca coll_tuned_use_dynamic_rules 1 --mca coll_tuned_allreduce_algorithm 4";
    let listing = folder.json(&format!("messages --nodes 1 --ppn 4 --sizes 64 --non-commutative {ring}"));
    assert!(listing["hazards"][0].as_str().unwrap().starts_with("wrong result"), "{listing}");
}

#[test]
fn a_file_that_open_mpi_would_drop_stops_a_run_unless_it_is_wanted() {
    let folder = Folder::with(&[("han.rules", "1\nallreduce 1\n2 1\n1 1\n0 TUNED\n")]);
    let job = "--machine alps --nodes 2 --sizes 1K";
    assert!(folder.error(&format!("run {job} --han-rules han.rules")).contains("han.rules:5"));
    assert_eq!(folder.time_us(&format!("{job} --han-rules han.rules --as-deployed")), folder.time_us(job));
}

#[test]
fn the_seed_and_not_the_thread_count_decides_the_result() {
    let folder = Folder::with(&[("noisy.ron", r#"(base: "ethernet", noise: (latency_jitter: "2 us"))"#)]);
    let run = |flags: &str| {
        folder.output(&format!(
            "run --machine noisy.ron --nodes 3,5 --ppn 2 --sizes 8:64K --format csv {flags}"
        ))
    };
    assert_eq!(run("--threads 1"), run("--threads 3"));
    assert_ne!(run("--seed 1"), run("--seed 2"));
}

#[test]
fn names_stay_text_and_inputs_are_never_overwritten() {
    let scenario = r#"(machine: "reference", nodes: 2, sizes: "8:16", variants: [(name: "=<script>&")])"#;
    let folder = Folder::with(&[("s.ron", scenario), ("report.html", scenario)]);
    folder.output("run s.ron --out out");
    assert!(folder.read("out/results.csv").contains("\n'=<script>&,"));
    assert!(
        !folder.read("out/report.html").contains("<script>")
            && !folder.read("out/allreduce-latency.svg").contains("<script>")
    );
    assert!(folder.error("run report.html --out .").contains("never overwritten"));
    assert_eq!(folder.read("report.html"), scenario);
    folder.write("base.ron", r#"(base: "reference")"#);
    folder.write("top.ron", r#"(base: "base.ron")"#);
    assert!(
        folder
            .error("explain s.ron --machine top.ron --sizes 8 --timeline base.ron")
            .contains("never overwritten")
    );
}

#[test]
fn one_variant_can_be_taken_from_a_file() {
    let (folder, job) = (Folder::with(&[]), "$ROOT/scenarios/examples/han-rules.ron --nodes 2 --sizes 8");
    let points = folder.json(&format!("explain {job} --variant 'HAN off' --timeline t.json"));
    assert_eq!(points.as_array().unwrap().len(), 1);
    assert_eq!(points[0]["decisions"][0]["component"], "tuned");
    assert!(folder.error(&format!("run {job} --variant 'HAN of'")).contains("did you mean `HAN off`?"));
}

#[test]
fn bad_input_is_refused_with_its_place_and_cause() {
    let folder = Folder::with(&[("s.ron", "\u{feff}(\r\n  nodes: 2,\r\n  machine: \"alpz\",\r\n)\r\n")]);
    assert!(
        folder
            .error("run s.ron")
            .starts_with("error: s.ron:3: unknown machine `alpz`\n  help: did you mean `alps`?")
    );
    assert!(folder.error("run --machine alps --nodes 0").contains("at least one node"));
    assert!(folder.error("run --machine alps --nodes 2 --collective bcast --root 8").contains("root 8"));
    assert!(folder.error("run --nodes 2").contains("times need a machine"));
    assert_eq!(folder.run("run --sizes 8:4").status, 2);
}

#[test]
fn line_ends_do_not_matter() {
    let scenario = "// A comment\n(machine: \"reference\", nodes: 2, sizes: 8)\n";
    let folder = Folder::with(&[("lf.ron", scenario), ("cr.ron", &scenario.replace('\n', "\r"))]);
    assert_eq!(folder.output("run cr.ron"), folder.output("run lf.ron"));
}

#[test]
fn a_job_that_could_not_finish_is_refused_with_its_message_count() {
    let (folder, job) =
        (Folder::with(&[]), "run --machine reference --nodes 32768 --library generic --sizes 1M");
    // 262,144 ranks: P(P-1) and 2P(P-1) messages.
    assert!(
        folder
            .error(&format!("{job} --collective alltoall --plan linear"))
            .contains("6.9e10 messages in flight")
    );
    assert!(folder.error(&format!("{job} --plan ring --exact")).contains("1.4e11 messages to simulate"));
}
