//! A fabric given switch by switch, with the real names of its nodes.

use petgraph::graph::{NodeIndex, UnGraph};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::shortest_paths::{MAX_SWITCHES, UNREACHABLE, distances};
use crate::machine::Invalid;
use crate::{Rate, Time, hostlist};

/// Pairs of switches with cables between them.
const MAX_BUNDLES: usize = 1 << 20;
const MAX_CABLES: u32 = 1 << 24;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Graph {
    pub switches: Vec<Switch>,
    pub links: Vec<Cables>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Switch {
    /// A host list, for several switches without nodes.
    pub name: String,
    /// A host list. A node that several switches list spreads its NICs over them, in their order.
    #[serde(default)]
    pub nodes: String,
}

/// Cables from each switch of one host list to each switch of another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cables {
    pub from: String,
    pub to: String,
    #[serde(default = "one")]
    pub cables: u32,
    /// Of one cable, if it differs from the fabric's `link_rate`.
    #[serde(default)]
    pub rate: Option<Rate>,
    /// If it differs from the fabric's `link_latency`.
    #[serde(default)]
    pub latency: Option<Time>,
}

fn one() -> u32 {
    1
}

/// A [`Graph`] with its host lists expanded and its names resolved. It is connected.
pub struct Layout<'g> {
    /// The switches by name.
    pub(super) network: UnGraph<String, &'g Cables>,
    /// The nodes by name, numbered in the order in which they first appear.
    pub hosts: Vec<String>,
    /// The switches of each node.
    pub leaves: Vec<SmallVec<u32, 4>>,
}

fn expand(list: &str, key: &'static str) -> Result<Vec<String>, Invalid> {
    hostlist::expand(list).map_err(|cause| Invalid::not_a_host_list(key, list, &cause))
}

impl Graph {
    pub fn layout(&self) -> Result<Layout<'_>, Invalid> {
        let mut layout = Layout { network: UnGraph::default(), hosts: Vec::new(), leaves: Vec::new() };
        let (mut switches, mut hosts) = (FxHashMap::default(), FxHashMap::default());
        for switch in &self.switches {
            let fault = |problem: String| Invalid::about("fabric.switches", &switch.name, problem);
            let (names, nodes) =
                (expand(&switch.name, "fabric.switches")?, expand(&switch.nodes, "fabric.switches")?);
            if names.is_empty() || (names.len() > 1 && !nodes.is_empty()) {
                return Err(fault(format!("needs one name, not `{}`, for a switch with nodes", switch.name)));
            }
            if switches.len() + names.len() > MAX_SWITCHES || hosts.len() + nodes.len() > hostlist::MAX_NAMES
            {
                return Err(fault(format!(
                    "may have {MAX_SWITCHES} switches and {} nodes",
                    hostlist::MAX_NAMES
                )));
            }
            let leaf = switches.len() as u32;
            for name in names {
                if switches.insert(name.clone(), layout.network.add_node(name.clone())).is_some() {
                    return Err(fault(format!("lists `{name}` twice")));
                }
            }
            for name in nodes {
                let node = *hosts.entry(name).or_insert_with_key(|name| {
                    layout.hosts.push(name.clone());
                    layout.leaves.push(SmallVec::new());
                    layout.hosts.len() - 1
                });
                if layout.leaves[node].last() != Some(&leaf) {
                    layout.leaves[node].push(leaf);
                }
            }
        }
        Invalid::unless(!hosts.is_empty(), "fabric.switches", "needs a switch with `nodes`")?;
        self.links.iter().try_for_each(|cables| layout.connect(cables, &switches))?;
        layout.check_connected()?;
        Ok(layout)
    }
}

impl<'g> Layout<'g> {
    pub fn switches(&self) -> impl ExactSizeIterator<Item = &str> {
        self.network.raw_nodes().iter().map(|switch| switch.weight.as_str())
    }

    /// Each pair of switches that has cables, and their description.
    pub fn bundles(&self) -> impl Iterator<Item = ([usize; 2], &'g Cables)> {
        self.network
            .raw_edges()
            .iter()
            .map(|edge| ([edge.source().index(), edge.target().index()], edge.weight))
    }

    /// How many cables each switch is from the nearest one with nodes.
    pub fn tiers(&self) -> Vec<u32> {
        self.distances_from(self.leaves.iter().flatten()).into_iter().map(u32::from).collect()
    }

    fn distances_from<'l>(&self, leaves: impl IntoIterator<Item = &'l u32>) -> Vec<u16> {
        let neighbours = |switch| self.network.neighbors(NodeIndex::new(switch)).map(NodeIndex::index);
        distances(self.network.node_count(), leaves.into_iter().map(|&leaf| leaf as usize), neighbours)
    }

    fn connect(
        &mut self,
        cables: &'g Cables,
        switches: &FxHashMap<String, NodeIndex>,
    ) -> Result<(), Invalid> {
        const KEY: &str = "fabric.links";
        Invalid::unless_counts(cables.cables, MAX_CABLES, "fabric.links.cables")?;
        let resolve = |list: &str| -> Result<Vec<NodeIndex>, Invalid> {
            let unknown =
                |name: &str| Invalid::about(KEY, list, format!("names `{name}`, which is not in `switches`"));
            let names = expand(list, KEY)?;
            Invalid::unless(!names.is_empty(), KEY, "needs a switch in each `from` and `to`")?;
            names.iter().map(|name| switches.get(name).copied().ok_or_else(|| unknown(name))).collect()
        };
        let (from, to) = (resolve(&cables.from)?, resolve(&cables.to)?);
        let bundles = self.network.edge_count() + from.len() * to.len();
        Invalid::unless(bundles <= MAX_BUNDLES, KEY, format!("may join {MAX_BUNDLES} pairs of switches"))?;
        // A list that is joined to itself is a full mesh, with each pair once.
        let pairs = from.iter().flat_map(|&a| to.iter().map(move |&b| (a.min(b), a.max(b))));
        let mut pairs: Vec<_> = pairs.filter(|(a, b)| a != b).collect();
        pairs.sort_unstable();
        pairs.dedup();
        if pairs.is_empty() {
            return Err(Invalid::about(KEY, &cables.from, format!("joins `{}` to itself", cables.from)));
        }
        for (a, b) in pairs {
            self.network.add_edge(a, b, cables);
        }
        Ok(())
    }

    fn check_connected(&self) -> Result<(), Invalid> {
        let start = self.leaves[0][0];
        let Some(lost) = self.distances_from([&start]).iter().position(|&cables| cables == UNREACHABLE)
        else {
            return Ok(());
        };
        let [start, lost] = [start as usize, lost].map(|switch| &self.network[NodeIndex::new(switch)]);
        let problem = format!("is not connected: no cables lead from switch `{start}` to switch `{lost}`");
        Err(Invalid::about("fabric.topology", lost, problem))
    }
}
