//! What slow parts and other jobs add to a path. It is worked in once, when the path is laid out.

use rustc_hash::FxHashMap;

use super::{Costs, Hop, Resources};
use crate::Cluster;

/// By link, how many times as long a byte takes on the slow parts of nodes.
pub(super) fn slowdowns(cluster: &Cluster, resources: &Resources) -> FxHashMap<u32, f64> {
    let mut slowdowns = FxHashMap::default();
    for &(kind, node, number, slowdown) in &cluster.health().slow_devices {
        for link in resources.of_device(cluster, kind, node, number) {
            let known = slowdowns.entry(link).or_insert(slowdown);
            *known = slowdown.max(*known);
        }
    }
    slowdowns
}

impl Costs {
    #[inline]
    pub(super) fn slow_down(&self, hops: &mut [Hop]) {
        if !self.slowdowns.is_empty() || self.cluster.conditions().background.is_some() {
            for hop in hops {
                let slowdown = self.slowdowns.get(&hop.link).copied().unwrap_or(1.0);
                hop.ps_per_byte *= slowdown / (1.0 - self.cluster.background(hop.link));
            }
        }
    }
}
