//! Fat trees of any height and taper.

use serde::{Deserialize, Serialize};

use super::{Cabling, Hop, Port, Router, Routing};
use crate::machine::Invalid;
use crate::{Rate, Time};

const MAX_TIERS: usize = 8;
const MAX_PORTS: u32 = 65_536;
const MAX_LINKS: u64 = 1 << 28;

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
    /// Nodes on a leaf, with all of their NICs; higher up, subtrees of the tier below under one switch.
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

    pub(super) fn router(&self, cabling: Cabling) -> Result<TreeRouter, Invalid> {
        let (mut nodes_per_subtree, mut cables, mut links) = (1u32, 1u64, 0u64);
        let mut levels = Vec::new();
        for tier in &self.tiers {
            nodes_per_subtree = nodes_per_subtree.saturating_mul(tier.down);
            if nodes_per_subtree >= cabling.nodes {
                break;
            }
            cables = cables.saturating_mul(tier.up.into()).min(MAX_LINKS);
            let uplinks = if cabling.routing == Routing::Adaptive { 1 } else { cables };
            let rate = tier.rate.unwrap_or(cabling.rate) * (cables / uplinks) as f64;
            let (first_link, ps_per_byte) = (links as u32, rate.ps_per_byte());
            levels.push(Level { nodes_per_subtree, uplinks: uplinks as u32, first_link, ps_per_byte });
            links += 2 * uplinks * u64::from(cabling.nodes.div_ceil(nodes_per_subtree));
            Invalid::unless(links < MAX_LINKS, "fabric.tiers", format!("needs more than {MAX_LINKS} links"))?;
        }
        Ok(TreeRouter { cabling, levels, links: links as u32 })
    }
}

impl TreeRouter {
    fn subtree(&self, level: usize, port: Port) -> u32 {
        self.levels.get(level).map_or(0, |level| port.node / level.nodes_per_subtree)
    }
}

impl Router for TreeRouter {
    fn links(&self) -> u32 {
        self.links
    }

    /// Climbs until both ends are in one subtree. Uplink `s mod u` of a subtree lies above uplink
    /// `s mod u'` of its children, because `u'` divides `u`, so one selector gives a connected path.
    fn route(&self, from: Port, to: Port, hops: &mut Vec<Hop>) -> Time {
        let selector = self.cabling.selector(from, to);
        let mut cables = 2;
        for level in &self.levels {
            let (source, destination) =
                (from.node / level.nodes_per_subtree, to.node / level.nodes_per_subtree);
            if source == destination {
                break;
            }
            let uplink = selector % level.uplinks;
            hops.extend([(source, 0), (destination, 1)].map(|(subtree, direction)| Hop {
                link: level.first_link + 2 * (subtree * level.uplinks + uplink) + direction,
                ps_per_byte: level.ps_per_byte,
            }));
            cables += 2;
        }
        self.cabling.latency * cables
    }

    fn leaf(&self, port: Port) -> u32 {
        self.subtree(0, port)
    }

    fn group(&self, port: Port) -> u32 {
        self.subtree(1, port)
    }
}
