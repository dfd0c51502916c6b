//! The graphs of the hardware that was searched last. The points of a sweep all ask for the same.

use std::sync::Mutex;

use collsim_models::machine::Node;

use super::hardware::{Device, Hardware};
use super::search::{Graph, Search};
use crate::rules::nccl::{Number, Variables};

const KEPT: usize = 8;

/// By [`Kind`](super::layout::Kind).
type Graphs = [Graph; 5];

struct Searched {
    node: Node,
    gpus: Vec<Device>,
    nics: Vec<Device>,
    graphs: Graphs,
}

/// For one set of variables, latest first.
#[derive(Default)]
pub struct Searches(Mutex<Vec<Searched>>);

impl Searches {
    pub fn graphs(&self, hardware: &Hardware, variables: &Variables) -> Graphs {
        let known = || self.0.lock().expect("no search panics");
        let Hardware { node, gpus, nics, .. } = hardware;
        let is_same = |known: &&Searched| (&known.node, &known.gpus, &known.nics) == (*node, gpus, nics);
        if let Some(same) = known().iter().find(is_same) {
            return same.graphs.clone();
        }
        let graphs = search(hardware, variables);
        let new = Searched {
            node: (*node).clone(),
            gpus: gpus.clone(),
            nics: nics.clone(),
            graphs: graphs.clone(),
        };
        let mut known = known();
        known.truncate(KEPT - 1);
        known.insert(0, new);
        graphs
    }
}

fn search(hardware: &Hardware, variables: &Variables) -> Graphs {
    let search = Search::new(hardware, variables);
    let ring = search.ring();
    let tree = search.tree(ring.channels.len());
    let has_collnet = variables.is_on(Number::CollnetEnable, false);
    let chain = if has_collnet { search.chain(ring.channels.len()) } else { tree.clone() };
    [ring, tree, chain, search.heads(true), search.heads(false)]
}
