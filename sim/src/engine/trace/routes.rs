//! What a trace keeps of each path, and the sum of what all paths put on each link.

use collsim_models::costs::{Costs, Delivery, Hop, Path, PathKey};
use collsim_models::{Carrier, Rank, Store, Time, Transport};
use rustc_hash::FxHashMap;

use crate::engine::pool::NONE;

/// With more, their bytes are added to the links and they are forgotten.
const REMEMBERED_ROUTES: usize = 1 << 16;

/// How far data goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Level {
    /// Nowhere: the rank's own work.
    #[default]
    Rank,
    /// Through a node's memory or PCIe.
    Node,
    NvLink,
    /// To another node on the same switch.
    Switch,
    /// Across switches.
    Fabric,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Route {
    pub level: Level,
    pub delivery: Delivery,
    pub latency: Time,
    /// Of the message alone on its path.
    pub draining: Time,
    /// Its slowest link, and how long it occupies that.
    pub link: u32,
    pub on_link: Time,
}

struct Known {
    path: Path,
    level: Level,
    slowest: Hop,
    hops: std::ops::Range<usize>,
    bytes: f64,
}

#[derive(Default)]
pub(super) struct Routes {
    known: FxHashMap<PathKey, Known>,
    hops: Vec<Hop>,
    busy_links: FxHashMap<u32, f64>,
}

impl Routes {
    /// Counts `bytes` from a rank to another, or to itself, on the path with this key.
    pub fn carry(
        &mut self,
        costs: &Costs,
        (key, via, ranks): (PathKey, Transport, [Rank; 2]),
        bytes: u64,
        path: impl FnOnce(&mut Vec<Hop>) -> Path,
    ) -> Route {
        if self.known.len() >= REMEMBERED_ROUTES {
            self.settle();
        }
        let known = self.known.entry(key).or_insert_with(|| {
            // A path merges its hops with all that it finds in the list.
            let mut hops = Vec::new();
            let path = path(&mut hops);
            let slowest = hops.iter().copied().max_by(|a, b| a.ps_per_byte.total_cmp(&b.ps_per_byte));
            let (level, first) = (level(costs, via, ranks, &path, &hops), self.hops.len());
            self.hops.extend(hops);
            let slowest = slowest.unwrap_or(Hop { link: NONE, ps_per_byte: 0.0 });
            Known { path, level, slowest, hops: first..self.hops.len(), bytes: 0.0 }
        });
        let terms = costs.terms(known.path.terms);
        let bytes = bytes + terms.header;
        known.bytes += bytes as f64;
        Route {
            level: known.level,
            delivery: terms.delivery,
            latency: known.path.latency,
            draining: Time::of_bytes(bytes, known.path.ps_per_byte.max(known.slowest.ps_per_byte)),
            link: known.slowest.link,
            on_link: Time::of_bytes(bytes, known.slowest.ps_per_byte),
        }
    }

    fn settle(&mut self) {
        for (_, known) in self.known.drain() {
            for hop in &self.hops[known.hops] {
                *self.busy_links.entry(hop.link).or_default() += known.bytes * hop.ps_per_byte;
            }
        }
        self.hops.clear();
    }

    pub fn busy_links(mut self) -> FxHashMap<u32, f64> {
        self.settle();
        self.busy_links
    }
}

fn level(costs: &Costs, via: Transport, ranks: [Rank; 2], path: &Path, hops: &[Hop]) -> Level {
    let cluster = costs.cluster();
    match via {
        Transport::GpuThreads { store: Store::Pcie { .. }, .. } | Transport::HostDevice => Level::Node,
        Transport::GpuThreads { .. } => Level::NvLink,
        Transport::GpuMessage { carrier: Carrier::NvLink | Carrier::Multicast, .. } => Level::NvLink,
        Transport::GpuMessage {
            carrier: Carrier::IntoFabric { .. } | Carrier::OutOfFabric { .. }, ..
        } => Level::Fabric,
        _ if hops.iter().any(|hop| hop.link < cluster.router().links()) => Level::Fabric,
        _ if path.gate.is_some() => Level::Switch,
        _ if cluster.seat(ranks[0]).node != cluster.seat(ranks[1]).node => Level::NvLink,
        _ => Level::Node,
    }
}
