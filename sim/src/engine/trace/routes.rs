//! What a trace keeps of each path, and the sum of what all paths put on each link.

use std::cmp::Reverse;

use collsim_models::costs::{Costs, Delivery, Hop, LocalWork, Path, PathKey, Transfer};
use collsim_models::{Carrier, Cluster, Rank, Store, Time, Transport};
use rustc_hash::FxHashMap;

use crate::comm::Fold;
use crate::engine::folding::Image;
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
    /// Its slowest link, and how long it occupies that, together with its twins.
    pub link: u32,
    pub on_link: Time,
}

/// What puts data on a path.
#[derive(Clone, Copy)]
pub(super) enum Load {
    Message(Transfer),
    Work(Rank, LocalWork, Transport),
}

impl Load {
    fn path(self, costs: &Costs, image: Image, hops: &mut Vec<Hop>) -> Path {
        hops.clear();
        match self {
            Load::Message(transfer) => {
                let (from, to) = (image.rank(transfer.from), image.rank(transfer.to));
                costs.path(&Transfer { from, to, via: image.transport(transfer.via), ..transfer }, hops)
            }
            Load::Work(rank, work, via) => {
                costs.work_path(image.rank(rank), work, image.transport(via), hops)
            }
        }
    }
}

struct Known {
    load: Load,
    path: Path,
    level: Level,
    slowest: Hop,
    bytes: f64,
}

pub(super) struct Routes {
    fold: Fold,
    known: FxHashMap<PathKey, Known>,
    hops: Vec<Hop>,
    busy_links: FxHashMap<u32, f64>,
}

impl Routes {
    pub fn new(fold: Fold) -> Routes {
        Routes { fold, known: FxHashMap::default(), hops: Vec::new(), busy_links: FxHashMap::default() }
    }

    /// Counts `bytes` on the path with this key.
    pub fn carry(&mut self, costs: &Costs, key: PathKey, load: Load, bytes: u64) -> Route {
        if self.known.len() >= REMEMBERED_ROUTES {
            self.settle(costs);
        }
        let known = self.known.entry(key).or_insert_with(|| {
            let path = load.path(costs, Image::SAME, &mut self.hops);
            // Of equals the sender's own comes first, which has all that the rank sends.
            let fabric_links = costs.cluster().router().links();
            let order = |hop: &Hop| (Reverse(hop.ps_per_byte.to_bits()), hop.link < fabric_links);
            let slowest = self.hops.iter().copied().min_by_key(order);
            let slowest = slowest.unwrap_or(Hop { link: NONE, ps_per_byte: 0.0 });
            Known { load, path, level: level(costs.cluster(), load, &path, &self.hops), slowest, bytes: 0.0 }
        });
        let (terms, twins) = (costs.terms(known.path.terms), f64::from(self.fold.twins));
        let bytes = bytes + terms.header;
        known.bytes += bytes as f64 * twins;
        Route {
            level: known.level,
            delivery: terms.delivery,
            latency: known.path.latency,
            draining: Time::of_bytes(bytes, known.path.ps_per_byte.max(known.slowest.ps_per_byte)),
            link: known.slowest.link,
            on_link: Time::of_bytes(bytes, known.slowest.ps_per_byte * twins),
        }
    }

    /// In a folded run, each path stands for all of its images.
    fn settle(&mut self, costs: &Costs) {
        let symmetry = self.fold.symmetry;
        for (_, known) in self.known.drain().filter(|(_, known)| known.slowest.link != NONE) {
            for by in 0..symmetry.order {
                known.load.path(costs, Image::new(costs.cluster(), symmetry, by), &mut self.hops);
                for hop in &self.hops {
                    *self.busy_links.entry(hop.link).or_default() += known.bytes * hop.ps_per_byte;
                }
            }
        }
    }

    pub fn take_busy_links(&mut self, costs: &Costs) -> FxHashMap<u32, f64> {
        self.settle(costs);
        std::mem::take(&mut self.busy_links)
    }
}

fn level(cluster: &Cluster, load: Load, path: &Path, hops: &[Hop]) -> Level {
    let (ranks, via) = match load {
        Load::Message(Transfer { from, to, via, .. }) => ([from, to], via),
        Load::Work(rank, _, via) => ([rank; 2], via),
    };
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
