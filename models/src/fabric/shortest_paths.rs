//! Routes with the fewest cables through a fabric that is given as a graph.

use std::sync::OnceLock;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::{Cabling, Hop, Layout, Port, Router, Routing, check_links};
use crate::Time;
use crate::machine::Invalid;

/// The cables from one switch to a neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Bundle {
    to: u32,
    /// Separate links: one if they are pooled.
    cables: u32,
    /// Of one link. An integer, so that bundles can be compared.
    bytes_per_second: u64,
    latency: Time,
    first_link: u32,
}

impl Bundle {
    fn hop(&self, cable: u32, share: f64) -> Hop {
        Hop { link: self.first_link + cable, ps_per_byte: share * 1e12 / self.bytes_per_second as f64 }
    }
}

pub(super) struct GraphRouter {
    cabling: Cabling,
    /// The switch of each port.
    leaves: Vec<u32>,
    /// For each switch, the first switch above it.
    groups: Vec<u32>,
    bundles: Vec<Vec<Bundle>>,
    /// For each destination, every switch's distance from it. A job pays only for the leaves that it uses.
    distances: Vec<OnceLock<Vec<u16>>>,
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
        if cabling.routing == Routing::Adaptive {
            bundles = pool(&bundles, &tiers);
        }
        let mut links = 0;
        for bundle in bundles.iter_mut().flatten() {
            bundle.first_link = links as u32;
            links += u64::from(bundle.cables);
        }
        let nics = cabling.nics as usize;
        let leaves = layout.leaves[..cabling.nodes as usize]
            .iter()
            .flat_map(|leaves| (0..nics).map(|nic| leaves[nic * leaves.len() / nics]))
            .collect();
        let distances = vec![OnceLock::new(); bundles.len()];
        Ok(GraphRouter { cabling, leaves, groups, bundles, distances, links: check_links(links)? })
    }

    fn distances_to(&self, destination: u32) -> &[u16] {
        self.distances[destination as usize].get_or_init(|| {
            let mut distances = vec![u16::MAX; self.bundles.len()];
            distances[destination as usize] = 0;
            let mut queue = std::collections::VecDeque::from([destination as usize]);
            while let Some(switch) = queue.pop_front() {
                for neighbour in self.bundles[switch].iter().map(|bundle| bundle.to as usize) {
                    if distances[neighbour] == u16::MAX {
                        distances[neighbour] = distances[switch] + 1;
                        queue.push_back(neighbour);
                    }
                }
            }
            distances
        })
    }

    /// The bundles that lead one step nearer.
    fn onward(&self, switch: u32, distances: &[u16]) -> SmallVec<[&Bundle; 64]> {
        let here = distances[switch as usize];
        self.bundles[switch as usize].iter().filter(|bundle| distances[bundle.to as usize] < here).collect()
    }

    /// Each choice uses up a digit of the selector, as destination-based routing of a fat tree does.
    fn single_path(
        &self,
        mut switch: u32,
        distances: &[u16],
        mut selector: u32,
        hops: &mut Vec<Hop>,
    ) -> Time {
        let mut latency = Time::ZERO;
        while distances[switch as usize] > 0 {
            let onward = self.onward(switch, distances);
            let bundle = onward[selector as usize % onward.len()];
            selector /= onward.len() as u32;
            hops.push(bundle.hop(selector % bundle.cables, 1.0));
            latency += bundle.latency;
            switch = bundle.to;
        }
        latency
    }

    /// Every switch splits what reaches it in proportion to the rates of the onward links.
    fn all_paths(&self, start: u32, distances: &[u16], hops: &mut Vec<Hop>) -> Time {
        type Front = SmallVec<[(u32, f64, Time); 64]>;
        let mut front: Front = smallvec![(start, 1.0, Time::ZERO)];
        for _ in 0..distances[start as usize] {
            let mut next = Front::new();
            for &(switch, share, latency) in &front {
                let onward = self.onward(switch, distances);
                let total: f64 = onward.iter().map(|bundle| bundle.bytes_per_second as f64).sum();
                for bundle in onward {
                    let (share, latency) =
                        (share * bundle.bytes_per_second as f64 / total, latency + bundle.latency);
                    hops.push(bundle.hop(0, share));
                    match next.iter_mut().find(|(switch, ..)| *switch == bundle.to) {
                        Some(known) => *known = (bundle.to, known.1 + share, known.2.max(latency)),
                        None => next.push((bundle.to, share, latency)),
                    }
                }
            }
            front = next;
        }
        front[0].2
    }
}

/// Merges switches that have no nodes and the same cables, such as the spines of a tree, and then makes
/// one link of all cables between two switches.
fn pool(bundles: &[Vec<Bundle>], tiers: &[u32]) -> Vec<Vec<Bundle>> {
    let mut twins = FxHashMap::default();
    let merged: Vec<u32> = (0..)
        .zip(bundles)
        .map(
            |(switch, own)| {
                if tiers[switch as usize] == 0 { switch } else { *twins.entry(own).or_insert(switch) }
            },
        )
        .collect();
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
        let (start, distances) = (self.leaf(from), self.distances_to(self.leaf(to)));
        let between_switches = match self.cabling.routing {
            Routing::Adaptive => self.all_paths(start, distances, hops),
            _ => self.single_path(start, distances, self.cabling.selector(from, to, 1, 1), hops),
        };
        self.cabling.latency * 2 + between_switches
    }

    fn leaf(&self, port: Port) -> u32 {
        self.leaves[self.cabling.number(port) as usize]
    }

    fn group(&self, port: Port) -> u32 {
        self.groups[self.leaf(port) as usize]
    }
}
