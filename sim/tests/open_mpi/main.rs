//! The model of Open MPI against traces of the real library, against the checker, and case by case.

mod corpus;
mod hazards;
mod ml;
mod parameters;
mod selection;

use collsim_models::{Cluster, Placement};
use collsim_sim::comm::CallSpec;
use collsim_sim::libraries::{Settings, load};
use collsim_sim::verify::{Verdict, check};

/// `--mca` settings from `name=value` words.
fn mca(words: &str) -> Settings {
    let pairs = words.split_whitespace().map(|word| word.split_once('=').expect("name=value"));
    Settings { mca: pairs.map(|(name, value)| (name.into(), value.into())).collect(), ..Settings::default() }
}

fn cluster(rank_nodes: &[u32]) -> Cluster {
    Cluster::bare(Placement::explicit(rank_nodes).unwrap())
}

/// One call on a new communicator.
fn verdict(library: &str, settings: &Settings, cluster: &Cluster, spec: &CallSpec) -> Verdict {
    let loaded = load(library, settings).unwrap();
    check(&*loaded.library.open(cluster).unwrap(), &spec.on(cluster.ranks()).unwrap())
}
