//! The `rules` commands, end to end.

use std::fs;

use serde_json::{Value, json};

use crate::{Folder, Outcome};

/// bcast: linear from 0 bytes, pipelined from 1000; binomial on 12 ranks and more.
const TUNED: &str = "1\n7\n2\n1\n2\n0 1 0 0\n1000 3 0 4096\n12\n1\n0 6 0 0\n";
const HAN: &str = "1\nallreduce\n1\nglobal_communicator\n1\n1\n2\n0 han @simple\n20000 tuned\n";

impl Folder {
    /// The exit code, standard output and standard error.
    fn rules(&self, arguments: &str) -> (i32, String, String) {
        let Outcome { status, stdout, stderr } = self.run(&format!("rules {arguments}"));
        (status, stdout, stderr)
    }

    /// Some columns of a command's JSON.
    fn columns(&self, arguments: &str, keys: &[&str]) -> Value {
        let rows: Vec<Value> =
            serde_json::from_str(&self.rules(&format!("{arguments} --format json")).1).unwrap();
        rows.iter().map(|row| Value::from_iter(keys.iter().map(|&key| row[key].clone()))).collect()
    }
}

#[test]
fn check_tells_the_kinds_and_judges_by_release() {
    let parameters = "coll_han_use_dynamic_file_rules=1\ncoll_han_dynamic_rules_filename=b\n";
    let folder =
        Folder::with(&[("a", TUNED), ("b", HAN), ("c", parameters), ("d", "export OMPI_MCA_coll=^han\n")]);
    let outcomes =
        |library| folder.columns(&format!("check a b c d --library {library}"), &["kind", "outcome"]);
    assert_eq!(
        outcomes("ompi-5.0"),
        json!([
            ["tuned", "accepted"],
            ["han", "accepted"],
            ["mca-params", "accepted"],
            ["script", "accepted"]
        ])
    );
    assert_eq!(
        outcomes("ompi-4.1"),
        json!([["tuned", "accepted"], ["han", "dropped"], ["mca-params", "faulty"], ["script", "accepted"]])
    );
    assert_eq!(
        ["check a b", "check a b --library ompi-4.1", "check a missing"]
            .map(|command| folder.rules(command).0),
        [0, 1, 1]
    );
}

#[test]
fn check_shows_the_line_the_cause_and_the_fix() {
    let (code, verdict, findings) = Folder::with(&[("a", &TUNED.replace("4096", "64k"))]).rules("check a");
    assert_eq!(code, 1);
    assert!(verdict.contains("misread"), "{verdict}");
    for part in ["reads `64k` as 64", "--> a:7:10", "7 | 1000 3 0 64k", "^^^", "help: write 65536"] {
        assert!(findings.contains(part), "{findings}");
    }
}

#[test]
fn convert_refuses_faults_unless_asked_to_repair_and_spares_its_input() {
    let folder = Folder::with(&[("good", TUNED), ("bad", &TUNED.replace("1000", "01000"))]);
    assert_eq!(
        ["convert bad --out fixed", "convert good --out good"].map(|command| folder.rules(command).0),
        [1, 1]
    );
    assert!(!folder.path().join("fixed").exists());
    assert_eq!(folder.rules("convert bad --repair --out fixed").0, 0);
    assert_eq!(folder.rules("diff good fixed").1, "no decision differs\n");
}

#[test]
fn a_converted_file_decides_alike_where_the_original_would_not() {
    let folder = Folder::with(&[("a", TUNED)]);
    assert_eq!(folder.rules("convert a --to tuned-json --out a.json").0, 0);
    let changed = |files| {
        folder.columns(
            &format!("diff {files} --to-library ompi-6.0 --nodes 8,12 --sizes 1:512"),
            &["ranks", "after"],
        )
    };
    assert_eq!(changed("a a.json"), json!([]));
    assert_eq!(changed("a"), json!([[8, "tuned binomial"]]));
}

#[test]
fn diff_finds_exact_edges_and_changes_of_segment_size() {
    let folder = Folder::with(&[
        ("a", TUNED),
        ("edge", &TUNED.replace("1000", "1003")),
        ("cut", &TUNED.replace("4096", "8192")),
    ]);
    let ranges = |other| folder.columns(&format!("diff a {other} --nodes 4"), &["from_bytes", "to_bytes"]);
    assert_eq!(ranges("edge"), json!([[1000, 1002]]));
    assert_eq!(ranges("cut"), json!([[4097, 64 << 20]]));
}

#[test]
fn diff_prices_a_change() {
    // On 8 nodes a linear broadcast pushes 7 copies through the root's link of 25 GB/s.
    let file = |algorithm| format!("1 7 1 1 1 0 {algorithm} 0 0");
    let folder = Folder::with(&[("linear", &file(1)), ("knomial", &file(7))]);
    let job =
        "--machine reference --nodes 8 --ppn 1 --sizes 64M --mca coll_tuned_bcast_algorithm_knomial_radix 8";
    // With radix 8 the k-nomial tree is the linear one, at the same cost, whatever its name.
    let rows = folder.columns(&format!("diff linear knomial {job}"), &["speedup_min", "before_us"]);
    let (speed_up, microseconds) = (rows[0][0].as_f64().unwrap(), rows[0][1].as_f64().unwrap());
    assert!((speed_up - 1.0).abs() < 0.01, "{rows}");
    assert!((microseconds / (7.0 * 67_108.864 / 25.0) - 1.0).abs() < 0.01, "{rows}");
}

#[test]
fn map_lists_and_draws_the_decisions() {
    let folder = Folder::with(&[("<a>", TUNED)]);
    let map = folder.columns("map <a> --nodes 11,12 --out plots", &["ranks", "from_bytes", "algorithm"]);
    assert_eq!(
        map,
        json!([[11, 1, "tuned basic_linear"], [11, 1000, "tuned pipeline"], [12, 1, "tuned binomial"]])
    );
    let svg = fs::read_to_string(folder.path().join("plots/decisions-bcast.svg")).unwrap();
    assert!(svg.contains("&lt;a&gt;") && svg.contains("tuned pipeline"));
}
