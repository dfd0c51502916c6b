//! Fat trees of any height and taper, plain or rail-optimised.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Cabling, Hop, MAX_LINKS, MAX_PORTS, Port, Router, Routing, Wire, check_links, directed};
use crate::machine::Invalid;
use crate::{Rate, Time};

const MAX_TIERS: usize = 8;

/// The tiers of switches below the top, leaves first. The top tier joins however many subtrees the job
/// needs, so no tier at all is one switch and one tier is leaf and spine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FatTree {
    pub tiers: Vec<Tier>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tier {
    /// Nodes on a leaf; higher up, subtrees of the tier below under one switch. In a rail-optimised tree
    /// the leaves of the same nodes, one for each NIC, count as one subtree.
    pub down: u32,
    /// Uplinks of one switch.
    pub up: u32,
    /// Of an uplink, if it differs from the fabric's `link_rate`.
    #[serde(default)]
    pub rate: Option<Rate>,
}

/// The uplinks of all subtrees of one tier.
struct Level {
    nodes_per_subtree: u32,
    /// Subtrees that the NICs of one node are spread over.
    rails: u32,
    /// Separate links out of one subtree: one if they are pooled.
    uplinks: u32,
    first_link: u32,
    ps_per_byte: f64,
}

pub(super) struct TreeRouter {
    cabling: Cabling,
    levels: Vec<Level>,
    links: u32,
}

impl FatTree {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        Invalid::unless(
            self.tiers.len() <= MAX_TIERS,
            "fabric.tiers",
            format!("may list {MAX_TIERS} at most"),
        )?;
        self.tiers.iter().try_for_each(|tier| {
            Invalid::unless_counts(tier.down, MAX_PORTS, "fabric.tiers.down")?;
            Invalid::unless_counts(tier.up, MAX_PORTS, "fabric.tiers.up")
        })
    }

    /// `rails` is the number of leaves that a node is cabled to.
    pub(super) fn router(&self, cabling: Cabling, mut rails: u32) -> Result<TreeRouter, Invalid> {
        let (mut nodes_per_subtree, mut cables, mut links) = (1u32, 1u64, 0u64);
        let mut levels = Vec::new();
        for tier in &self.tiers {
            nodes_per_subtree = nodes_per_subtree.saturating_mul(tier.down);
            if nodes_per_subtree >= cabling.nodes && rails == 1 {
                break;
            }
            cables = cables.saturating_mul(tier.up.into()).min(MAX_LINKS);
            let uplinks = if cabling.routing == Routing::Adaptive { 1 } else { cables };
            let rate = tier.rate.unwrap_or(cabling.rate) * (cables / uplinks) as f64;
            let (first_link, ps_per_byte) = (links as u32, rate.ps_per_byte());
            levels.push(Level { nodes_per_subtree, rails, uplinks: uplinks as u32, first_link, ps_per_byte });
            links += 2 * uplinks * u64::from(cabling.nodes.div_ceil(nodes_per_subtree)) * u64::from(rails);
            check_links(links)?;
            rails = 1;
        }
        Ok(TreeRouter { cabling, levels, links: links as u32 })
    }
}

impl TreeRouter {
    /// The name of one switch of a subtree, or of all of them. Tier 0 has the leaves.
    fn switch_name(&self, tier: usize, subtree: u32, switch: Option<u32>) -> String {
        let kind = ["leaf", "spine", "core"]
            .get(tier)
            .map_or(format!("tier{}-switch", tier + 1), |&kind| kind.into());
        match (tier.checked_sub(1), switch) {
            (None, _) => format!("{kind}{subtree}"),
            (Some(below), Some(switch)) => format!("{kind}{}", subtree * self.levels[below].uplinks + switch),
            (_, None) if tier == self.levels.len() => format!("{kind}-pool"),
            (_, None) => format!("{kind}-pool{subtree}"),
        }
    }

    fn subtree(&self, level: usize, port: Port) -> u32 {
        self.levels
            .get(level)
            .map_or(0, |level| self.cabling.leaf(port, level.nodes_per_subtree, level.rails))
    }
}

impl Router for TreeRouter {
    fn links(&self) -> u32 {
        self.links
    }

    /// Climbs until both ends are in one subtree. Uplink `s mod u` of a subtree lies above uplink
    /// `s mod u'` of its children, because `u'` divides `u`, so one selector gives a connected path.
    fn route(&self, from: Port, to: Port, hops: &mut Vec<Hop>) -> Time {
        let Some(leaves) = self.levels.first() else { return self.cabling.latency * 2 };
        let selector = self.cabling.selector(from, to, leaves.nodes_per_subtree, leaves.rails);
        let mut descent = SmallVec::<Hop, MAX_TIERS>::new();
        for level in &self.levels {
            let [source, destination] =
                [from, to].map(|port| self.cabling.leaf(port, level.nodes_per_subtree, level.rails));
            if source == destination {
                break;
            }
            let uplink = selector % level.uplinks;
            let hop = |subtree: u32, direction: u32| Hop {
                link: level.first_link + 2 * (subtree * level.uplinks + uplink) + direction,
                ps_per_byte: level.ps_per_byte,
            };
            hops.push(hop(source, 0));
            descent.push(hop(destination, 1));
        }
        hops.extend(descent.iter().rev());
        self.cabling.latency * (2 + 2 * descent.len() as u64)
    }

    fn leaf(&self, port: Port) -> u32 {
        self.subtree(0, port)
    }

    fn group(&self, port: Port) -> u32 {
        self.subtree(1, port)
    }

    fn leaf_name(&self, port: Port) -> String {
        self.switch_name(0, self.leaf(port), None)
    }

    fn wire(&self, link: u32) -> Option<Wire> {
        let tier = self.levels.iter().rposition(|level| level.first_link <= link)?;
        let level = &self.levels[tier];
        let (cable, direction) = ((link - level.first_link) / 2, (link - level.first_link) % 2);
        let (subtree, uplink) = (cable / level.uplinks, cable % level.uplinks);
        let parent =
            self.subtree(tier + 1, Port { node: subtree / level.rails * level.nodes_per_subtree, nic: 0 });
        let switches = tier.checked_sub(1).map_or(1, |below| self.levels[below].uplinks);
        let ends = |uplink: Option<u32>| {
            let lower = self.switch_name(tier, subtree, uplink.map(|uplink| uplink % switches));
            directed(lower, self.switch_name(tier + 1, parent, uplink), direction)
        };
        let own = ends((self.cabling.routing != Routing::Adaptive).then_some(uplink));
        Some(Wire {
            pools: vec![ends(None)],
            ..Wire::new(own, [0, 1], level.ps_per_byte, self.cabling.latency)
        })
    }

    fn uplinks(&self) -> [Rate; 2] {
        let rate = |level: &Level| Rate(1e12 / level.ps_per_byte) * f64::from(level.uplinks);
        [0, 1].map(|tier| self.levels.get(tier).map_or(Rate::UNLIMITED, rate))
    }
}
