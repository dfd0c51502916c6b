//! The answers of docs/gallery.md.

use serde_json::Value;

use crate::Folder;

/// An example's results.
struct Answer(Value);

impl Answer {
    /// Only the examples about faults may warn.
    fn of(name: &str, flags: &str) -> Answer {
        let outcome =
            Folder::with(&[]).run(&format!("run $ROOT/scenarios/examples/{name}.ron {flags} --format json"));
        assert_eq!(
            (outcome.status, outcome.stderr.contains("warning")),
            (0, name == "gpu-mask"),
            "{}",
            outcome.stderr
        );
        Answer(serde_json::from_str(&outcome.stdout).unwrap())
    }

    /// How many times as long the first variant takes as the second, at the last point with all of `keys`.
    fn ratio(&self, variants: [&str; 2], keys: &[Value]) -> f64 {
        let [first, second] = variants.map(|variant| {
            let has = |row: &Value, key: &Value| [&row["collective"], &row["bytes"]].contains(&key);
            let mut rows = self.0.as_array().unwrap().iter().filter(|row| row["variant"] == variant);
            rows.rfind(|row| keys.iter().all(|key| has(row, key))).expect(variant)["time_us"]
                .as_f64()
                .unwrap()
        });
        first / second
    }
}

macro_rules! holds {
    ($answer:ident: $first:literal / $second:literal [$($key:expr),*] in $range:expr) => {
        let ratio = $answer.ratio([$first, $second], &[$($key.into()),*]);
        assert!(($range).contains(&ratio), "{} / {} is {ratio} at [{}]", $first, $second, stringify!($($key),*));
    };
}

#[test]
fn the_gallery_lists_every_example() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let (page, tests) =
        (std::fs::read_to_string(root.join("docs/gallery.md")).unwrap(), include_str!("gallery.rs"));
    for file in std::fs::read_dir(root.join("scenarios/examples")).unwrap() {
        if let Some(name) = file.unwrap().file_name().to_str().unwrap().strip_suffix(".ron") {
            assert!(
                page.contains(&format!("/{name}.ron)")) && tests.contains(&format!("of(\"{name}\"")),
                "{name}"
            );
        }
    }
}

#[test]
fn han() {
    let full = Answer::of("han-or-tuned", "");
    holds!(full: "tuned" / "HAN" ["bcast"] in 1.1..);
    holds!(full: "HAN" / "tuned" ["bcast", 8] in 1.1..);
    holds!(full: "HAN" / "tuned" ["allreduce"] in 1.1..);
    let segments = Answer::of("han-segments", "");
    holds!(segments: "512 KiB" / "64 KiB (default)" [256 << 10] in 1.05..);
    holds!(segments: "64 KiB (default)" / "512 KiB" [4 << 20] in 1.05..);
    holds!(segments: "8 KiB" / "64 KiB (default)" [4 << 20] in 1.05..);
    let rules = Answer::of("han-rules", "--sizes 1M");
    holds!(rules: "default" / "rule file" [] in 1.1..);
    let upgrade = Answer::of("upgrade", "");
    holds!(upgrade: "5.0" / "4.1" ["allreduce"] in 1.1..);
    holds!(upgrade: "4.1" / "5.0" ["bcast"] in 1.1..);
    holds!(upgrade: "4.1" / "5.0" ["alltoall"] in 0.99..1.01);
}

#[test]
fn placement_and_hierarchies() {
    let dealt = Answer::of("round-robin", "");
    holds!(dealt: "tuned, by node" / "tuned, by core" [16 << 10] in 2.0..);
    holds!(dealt: "HAN, by node" / "HAN, by core" [16 << 10] in 1.0..1.5);
    let uneven = Answer::of("uneven-nodes", "");
    holds!(uneven: "uneven" / "even" [1 << 20] in 2.0..);
    let ml = Answer::of("ml-hierarchies", "");
    holds!(ml: "flat" / "node" [] in 1.05..);
    holds!(ml: "node" / "socket and node" [] in 1.0..1.2);
    let leaders = Answer::of("leaders", "--sizes 16M");
    holds!(leaders: "one leader" / "four leaders" [] in 1.5..);
}

#[test]
fn gpus() {
    let masks = Answer::of("gpu-mask", "");
    holds!(masks: "GPUs 0 and 1" / "right" [] in 1.1..);
    holds!(masks: "all on GPU 0" / "right" [] in 2.0..);
    let nccl = Answer::of("ring-or-tree", "");
    holds!(nccl: "ring" / "tree" [1 << 10] in 1.1..);
    holds!(nccl: "tree" / "ring" [64 << 20] in 1.1..);
    holds!(nccl: "NCCL's choice" / "tree" [1 << 10] in 1.0..=1.0);
    holds!(nccl: "NCCL's choice" / "ring" [64 << 20] in 1.0..=1.0);
    let straggler = Answer::of("straggler", "");
    holds!(straggler: "one NIC at 50%" / "healthy" [] in 1.5..2.1);
    holds!(straggler: "one rank 1 ms late" / "healthy" [] in 1.1..);
}

#[test]
fn workloads() {
    let training = Answer::of("training-step", "");
    holds!(training: "experts across nodes" / "data across nodes" [] in 1.05..);
    holds!(training: "tensors across nodes" / "data across nodes" [] in 1.05..);
    let solver = Answer::of("solver", "");
    holds!(solver: "as written" / "MPI_Test every 5 us" [] in 1.1..);
    holds!(solver: "as written" / "progress thread" [] in 1.1..);
}
