//! The algorithm of `examples/add_algorithm.rs`, executed. `cargo test` does not build that program.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::{installations, launcher};
use crate::Folder;

#[test]
fn an_added_algorithm_is_executed_beside_its_prediction() {
    let program = Path::new(env!("CARGO_BIN_EXE_collsim")).with_file_name("examples/add_algorithm");
    assert!(program.exists(), "first run `cargo build --features mpi --example add_algorithm`");
    let validate = |flags: &str| {
        let mut command = Command::new(&program);
        command.args(["validate", "--launcher", &launcher(&installations()[0], 6)]);
        let job = "--library swing --machine ethernet --sizes 8,100K --time-limit 0s --format json --out out";
        let outcome = Folder::with(&[]).outcome(command.args(job.split(' ')).args(flags.split_whitespace()));
        let points: Vec<Value> = serde_json::from_str(&outcome.stdout).expect(&outcome.stderr);
        assert_eq!(points.len(), 2);
        assert!(
            points.iter().all(|point| point["algorithm"] == "added swing" && point["predicted_us"].is_f64())
        );
        (outcome.status, points[1]["data"].clone())
    };
    assert_eq!(validate(""), (0, "ok".into()));
    // Swing's partners are not in rank order.
    assert_eq!(validate("--non-commutative"), (1, "wrong".into()));
}
