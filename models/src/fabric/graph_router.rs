//! The links of a fabric that is given as a graph: their numbers, their pools and their names.

use rustc_hash::FxHashMap;

use super::shortest_paths::{Bundle, Network};
use super::{Cabling, Hop, Layout, Port, Router, Routing, Wire, check_links};
use crate::Time;
use crate::machine::Invalid;

pub(super) struct GraphRouter {
    cabling: Cabling,
    /// The switch of each port.
    leaves: Vec<u32>,
    /// For each switch, the first switch above it.
    groups: Vec<u32>,
    network: Network,
    /// For each switch: its name, that of its pool of twins, and its first link.
    names: Vec<String>,
    pool_names: Vec<String>,
    first_links: Vec<u32>,
    links: u32,
}

impl GraphRouter {
    pub fn new(layout: Layout<'_>, cabling: Cabling) -> Result<GraphRouter, Invalid> {
        cabling.fits(layout.hosts.len() as u64)?;
        let tiers = layout.tiers();
        let mut bundles = vec![Vec::new(); tiers.len()];
        for ([a, b], cables) in layout.bundles() {
            for (from, to) in [(a, b), (b, a)] {
                bundles[from].push(Bundle {
                    to: to as u32,
                    cables: cables.cables,
                    bytes_per_second: cables.rate.unwrap_or(cabling.rate).0 as u64,
                    latency: cables.latency.unwrap_or(cabling.latency),
                    first_link: 0,
                });
            }
        }
        bundles.iter_mut().for_each(|bundles| bundles.sort_unstable());
        let above = |bundles: &Vec<Bundle>| bundles.iter().map(|b| b.to).find(|&to| tiers[to as usize] > 0);
        let groups = bundles.iter().map(|bundles| above(bundles).unwrap_or(0)).collect();
        let (merged, mut names) =
            (first_twins(&bundles, &tiers), Vec::from_iter(layout.switches().map(String::from)));
        let mut pool_names = names.clone();
        for (twin, &first) in merged.iter().enumerate().filter(|&(twin, &first)| twin != first as usize) {
            let name = format!("{}-pool", names[first as usize]);
            (pool_names[twin], pool_names[first as usize]) = (name.clone(), name);
        }
        if cabling.routing == Routing::Adaptive {
            (bundles, names) = (pool(&bundles, &merged), pool_names.clone());
        }
        let (mut links, mut first_links) = (0, Vec::new());
        for own in &mut bundles {
            first_links.push(links as u32);
            for bundle in own {
                bundle.first_link = links as u32;
                links += u64::from(bundle.cables);
            }
        }
        let nics = cabling.nics as usize;
        let leaves = layout.leaves[..cabling.nodes as usize]
            .iter()
            .flat_map(|leaves| (0..nics).map(|nic| leaves[nic * leaves.len() / nics]))
            .collect();
        let (network, links) = (Network::new(bundles), check_links(links)?);
        Ok(GraphRouter { cabling, leaves, groups, network, names, pool_names, first_links, links })
    }
}

/// For each switch, the first of those that have no nodes and the same cables, such as the spines of a tree.
fn first_twins(bundles: &[Vec<Bundle>], tiers: &[u32]) -> Vec<u32> {
    let mut twins = FxHashMap::default();
    let first = |(switch, own)| {
        if tiers[switch as usize] == 0 { switch } else { *twins.entry(own).or_insert(switch) }
    };
    (0..).zip(bundles).map(first).collect()
}

/// Merges twins, and then makes one link of all cables between two switches.
fn pool(bundles: &[Vec<Bundle>], merged: &[u32]) -> Vec<Vec<Bundle>> {
    let mut pooled = vec![Vec::new(); bundles.len()];
    for (&switch, own) in merged.iter().zip(bundles) {
        pooled[switch as usize].extend(own.iter().map(|bundle| Bundle {
            to: merged[bundle.to as usize],
            cables: 1,
            bytes_per_second: bundle.bytes_per_second.saturating_mul(bundle.cables.into()),
            ..*bundle
        }));
    }
    for bundles in &mut pooled {
        bundles.sort_unstable();
        bundles.dedup_by(|extra: &mut Bundle, kept| {
            if extra.to == kept.to {
                kept.bytes_per_second = kept.bytes_per_second.saturating_add(extra.bytes_per_second);
                kept.latency = kept.latency.max(extra.latency);
            }
            extra.to == kept.to
        });
    }
    pooled
}

impl Router for GraphRouter {
    fn links(&self) -> u32 {
        self.links
    }

    fn route(&self, from: Port, to: Port, hops: &mut Vec<Hop>) -> Time {
        self.network.route(&self.cabling, [from, to], [self.leaf(from), self.leaf(to)], hops)
    }

    fn leaf(&self, port: Port) -> u32 {
        self.leaves[self.cabling.number(port) as usize]
    }

    fn group(&self, port: Port) -> u32 {
        self.groups[self.leaf(port) as usize]
    }

    fn leaf_name(&self, port: Port) -> String {
        self.names[self.leaf(port) as usize].clone()
    }

    fn wire(&self, link: u32) -> Option<Wire> {
        let from = self.first_links.partition_point(|&first| first <= link) - 1;
        let own = self.network.bundles(from);
        let bundle = own[own.partition_point(|bundle| bundle.first_link <= link) - 1];
        let ends = |names: &[String]| [from, bundle.to as usize].map(|switch| names[switch].clone());
        let cable = [link - bundle.first_link, bundle.cables];
        let wire = Wire::new(ends(&self.names), cable, bundle.hop(0, 1.0).ps_per_byte, bundle.latency);
        Some(Wire { pools: vec![ends(&self.pool_names)], ..wire })
    }
}
