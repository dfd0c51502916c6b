//! Routes with the fewest cables through any network of switches.

use std::collections::VecDeque;
use std::sync::OnceLock;

use smallvec::SmallVec;

use super::{Cabling, Hop, Port, Routing};
use crate::Time;

/// So that any distance fits in 16 bits.
pub(super) const MAX_SWITCHES: usize = 32_768;
pub(super) const UNREACHABLE: u16 = u16::MAX;

/// How many cables each of `switches` is from the nearest of `sources`.
pub(super) fn distances<Neighbours: Iterator<Item = usize>>(
    switches: usize,
    sources: impl IntoIterator<Item = usize>,
    neighbours: impl Fn(usize) -> Neighbours,
) -> Vec<u16> {
    let (mut distances, mut queue) = (vec![UNREACHABLE; switches], VecDeque::new());
    for source in sources {
        if std::mem::replace(&mut distances[source], 0) == UNREACHABLE {
            queue.push_back(source);
        }
    }
    while let Some(switch) = queue.pop_front() {
        for neighbour in neighbours(switch) {
            if distances[neighbour] == UNREACHABLE {
                distances[neighbour] = distances[switch] + 1;
                queue.push_back(neighbour);
            }
        }
    }
    distances
}

/// The cables from one switch to a neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Bundle {
    pub to: u32,
    /// Separate links: one if they are pooled.
    pub cables: u32,
    /// Of one link. An integer, so that bundles can be compared.
    pub bytes_per_second: u64,
    pub latency: Time,
    pub first_link: u32,
}

impl Bundle {
    pub fn hop(&self, cable: u32, share: f64) -> Hop {
        Hop { link: self.first_link + cable, ps_per_byte: share * 1e12 / self.bytes_per_second as f64 }
    }
}

/// Numbered switches and the cables of each, which all run both ways.
pub(super) struct Network {
    bundles: Vec<Vec<Bundle>>,
    /// For each destination, every switch's distance from it. A job pays only for the leaves that it uses.
    distances: Vec<OnceLock<Vec<u16>>>,
}

impl Network {
    pub fn new(bundles: Vec<Vec<Bundle>>) -> Network {
        Network { distances: vec![OnceLock::new(); bundles.len()], bundles }
    }

    pub fn bundles(&self, switch: usize) -> &[Bundle] {
        &self.bundles[switch]
    }

    pub fn connects(&self, from: u32, to: u32) -> bool {
        self.distances_to(to)[from as usize] != UNREACHABLE
    }

    /// [`Router::route`](super::Router::route) for two ports on these switches.
    pub fn route(
        &self,
        cabling: &Cabling,
        [from, to]: [Port; 2],
        switches: [u32; 2],
        hops: &mut Vec<Hop>,
    ) -> Time {
        let (start, distances) = (switches[0], self.distances_to(switches[1]));
        let between_switches = match cabling.routing {
            Routing::Adaptive => self.all_paths(start, distances, hops),
            _ => self.single_path(start, distances, cabling.selector(from, to, 1, 1), hops),
        };
        cabling.latency * 2 + between_switches
    }

    fn distances_to(&self, destination: u32) -> &[u16] {
        let neighbours = |switch: usize| self.bundles[switch].iter().map(|bundle| bundle.to as usize);
        self.distances[destination as usize]
            .get_or_init(|| distances(self.bundles.len(), [destination as usize], neighbours))
    }

    /// The bundles that lead one step nearer.
    fn onward(&self, switch: u32, distances: &[u16]) -> SmallVec<&Bundle, 64> {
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
        type Front = SmallVec<(u32, f64, Time), 64>;
        let mut front: Front = SmallVec::from([(start, 1.0, Time::ZERO)]);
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
