//! Replays calls recorded from real Open MPI. `cases/README.md` describes the records.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use collsim_sim::comm::{CallSpec, Counts};
use collsim_sim::libraries::Settings;
use flate2::read::GzDecoder;
use serde::Deserialize;

use crate::{cluster, verdict};

#[derive(Deserialize)]
struct Case {
    id: String,
    ompi: String,
    rank_to_node: Vec<u32>,
    mca: BTreeMap<String, String>,
    han_rules: Option<String>,
    tuned_rules: Option<String>,
    collective: String,
    datatype: String,
    count: u64,
    counts: Option<VectorCounts>,
    root: Option<u32>,
    commutative: Option<bool>,
    #[serde(default)]
    in_place: bool,
    status: String,
    stable: Option<String>,
    #[serde(default)]
    sends: Vec<Vec<(u32, u64)>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum VectorCounts {
    PerRank(Vec<u64>),
    PerPair(Vec<Vec<u64>>),
}

impl Case {
    fn spec(&self) -> CallSpec {
        CallSpec {
            operation: self.collective.parse().unwrap(),
            counts: match &self.counts {
                None => Counts::Uniform(self.count),
                Some(VectorCounts::PerRank(counts)) => Counts::PerRank(counts.clone()),
                Some(VectorCounts::PerPair(counts)) => Counts::PerPair(counts.clone()),
            },
            element: self.datatype.trim_start_matches(char::is_alphabetic).parse::<u32>().unwrap() / 8,
            root: self.root.unwrap_or(0),
            commutative: self.commutative != Some(false),
            in_place: self.in_place,
        }
    }

    fn disagreement(mut self, folder: &Path) -> Option<String> {
        let settings = Settings {
            mca: self.mca.clone().into_iter().collect(),
            han_rules: self.han_rules.as_ref().map(|file| folder.join(file)),
            tuned_rules: self.tuned_rules.as_ref().map(|file| folder.join(file)),
            ..Settings::default()
        };
        let mut found =
            verdict(&format!("ompi-{}", self.ompi), &settings, &cluster(&self.rank_to_node), &self.spec());
        if self.stable.as_deref() != Some("rank") {
            self.sends.iter_mut().chain(&mut found.record.sends).for_each(|sends| sends.sort_unstable());
        }
        let is_declared = !found.record.hazards.is_empty();
        let ran_to_its_end = self.stable.is_some();
        let fault = if self.status != "ok" && !is_declared {
            format!("no hazard for the status {}", self.status)
        // The recorder samples the result, so a reordered non-commutative reduction can pass there.
        } else if self.status == "ok"
            && !found.is_correct()
            && (self.commutative != Some(false) || !is_declared)
        {
            format!("a correct call has {:?}", found.hazards())
        } else if ran_to_its_end && found.record.sends != self.sends {
            "other messages".into()
        } else {
            return None;
        };
        Some(format!("{} {} by {}: {fault}", self.id, self.collective, found.record.algorithm()))
    }
}

/// Replays one release's cases, and returns how many there are. `COLLSIM_CASES` names another corpus.
fn replay(release: &str) -> usize {
    let shipped = || Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/open_mpi/cases");
    let folder = std::env::var_os("COLLSIM_CASES").map_or_else(shipped, PathBuf::from);
    let files = folder.join(release).read_dir().unwrap().map(|entry| entry.unwrap().path());
    let archives = files.filter(|path| path.extension().is_some_and(|extension| extension == "gz"));
    let lines = archives.flat_map(|path| BufReader::new(GzDecoder::new(File::open(path).unwrap())).lines());
    let cases = lines.map(|line| serde_json::from_str::<Case>(&line.unwrap()).unwrap());
    let outcomes: Vec<_> = cases.map(|case| case.disagreement(&folder)).collect();
    let faults: Vec<_> = outcomes.iter().flatten().map(String::as_str).collect();
    assert!(
        faults.is_empty(),
        "{} cases differ:\n{}",
        faults.len(),
        faults[..faults.len().min(40)].join("\n")
    );
    outcomes.len()
}

#[test]
fn open_mpi_4_1_4_sends_the_same_messages() {
    assert!(replay("4.1.4") > 0);
}

#[test]
fn open_mpi_5_0_11_sends_the_same_messages() {
    assert!(replay("5.0.11") > 0);
}
