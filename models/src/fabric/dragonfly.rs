//! Dragonfly and dragonfly+: groups of switches, each group cabled to every other.
//!
//! Static and hashed routes are minimal. Adaptive routes may detour through any switch of the group and
//! through any other group, so all cables out of a switch act as one link, and so do all cables out of a
//! group.
//!
//! A detour takes two global cables where a direct route takes one. Take the pairs of groups whose numbers
//! are `d` or `d + 1` apart, and `n` cables between them. Of their traffic `t`, all but `n` must detour, so it
//! takes at least `2t - n` of the machine's `N` cables: `t ≤ (N + n) / 2`. For each `d` that bound is one more
//! link. It holds back shifts and butterflies that fill the machine, and never an even alltoall.

use serde::{Deserialize, Serialize};

use super::{Cabling, Hop, MAX_PORTS, Port, Router, Routing, Wire, check_links, directed};
use crate::machine::Invalid;
use crate::{Rate, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Dragonfly {
    /// Nodes with a cable to one switch.
    pub nodes_per_switch: u32,
    /// Switches that the NICs of a node are spread over, neighbouring NICs together.
    pub switches_per_node: u32,
    /// Switches with nodes in one group.
    pub switches_per_group: u32,
    /// Dragonfly+ only: the switches of a group that join its leaves and hold its global cables.
    pub spines_per_group: u32,
    /// Between two switches of a group; in a dragonfly+, between a leaf and a spine.
    pub local_cables: u32,
    /// Groups installed. A larger job gets as many as it needs.
    pub groups: u32,
    /// Between two groups.
    pub global_cables: u32,
    /// Of a global cable, if it differs from the fabric's `link_rate`.
    pub global_rate: Option<Rate>,
    /// Of a global cable, if it differs from the fabric's `link_latency`.
    pub global_latency: Option<Time>,
}

impl Default for Dragonfly {
    fn default() -> Dragonfly {
        Dragonfly {
            nodes_per_switch: 0,
            switches_per_node: 1,
            switches_per_group: 0,
            spines_per_group: 0,
            local_cables: 1,
            groups: 0,
            global_cables: 1,
            global_rate: None,
            global_latency: None,
        }
    }
}

impl Dragonfly {
    pub fn nodes_per_group(&self) -> u64 {
        u64::from(self.nodes_per_switch) * u64::from(self.switches_per_group / self.switches_per_node)
    }

    pub(super) fn validate(&self, plus: bool, nics: u32) -> Result<(), Invalid> {
        for (value, most, key) in [
            (self.nodes_per_switch, MAX_PORTS, "fabric.nodes_per_switch"),
            (self.switches_per_node, nics, "fabric.switches_per_node"),
            (self.switches_per_group, 1024, "fabric.switches_per_group"),
            (self.local_cables, 1024, "fabric.local_cables"),
            (self.groups, MAX_PORTS, "fabric.groups"),
            (self.global_cables, MAX_PORTS, "fabric.global_cables"),
        ] {
            Invalid::unless_counts(value, most, key)?;
        }
        Invalid::unless(
            self.switches_per_group.is_multiple_of(self.switches_per_node),
            "fabric.switches_per_group",
            "must be a multiple of `switches_per_node`",
        )?;
        let key = "fabric.spines_per_group";
        match plus {
            true => Invalid::unless_counts(self.spines_per_group, 1024, key),
            false => Invalid::unless(self.spines_per_group == 0, key, "belongs to `DragonflyPlus`"),
        }
    }

    pub(super) fn router(&self, cabling: Cabling) -> Result<DragonflyRouter, Invalid> {
        let groups_in_use = u64::from(cabling.nodes).div_ceil(self.nodes_per_group());
        let groups = self.groups.max(groups_in_use as u32);
        let switches = groups_in_use * u64::from(self.switches_per_group);
        let peers = if self.spines_per_group > 0 { self.spines_per_group } else { self.switches_per_group };
        let (mut local, mut global) = (cabling.rate, self.global_rate.unwrap_or(cabling.rate));
        let (local_links, global_links) = if cabling.routing == Routing::Adaptive {
            let neighbours = if self.spines_per_group > 0 { peers } else { (peers - 1).max(1) };
            local = local * f64::from(neighbours * self.local_cables);
            global = global * (f64::from((groups - 1).max(1)) * f64::from(self.global_cables));
            (2 * switches, 2 * groups_in_use)
        } else {
            (
                2 * switches * u64::from(peers * self.local_cables),
                groups_in_use.pow(2).saturating_mul(self.global_cables.into()),
            )
        };
        // Both in bundles of `global_cables`. A group has four others at two distances.
        let (others, used) = (f64::from(groups - 1), groups_in_use as f64);
        let with_detours = (f64::from(groups) * others + 4.0 * used) / 2.0;
        let detours_limit = cabling.routing == Routing::Adaptive && with_detours < used * others;
        let detour_links = if detours_limit { groups_in_use / 2 + 1 } else { 0 };
        Ok(DragonflyRouter {
            links: check_links(local_links.saturating_add(global_links).saturating_add(detour_links))?,
            detours_ps_per_byte: detours_limit.then(|| global.ps_per_byte() * others / with_detours),
            first_global: local_links as u32,
            shape: Dragonfly { groups, ..self.clone() },
            cabling,
            groups_in_use: groups_in_use as u32,
            peers,
            local_ps_per_byte: local.ps_per_byte(),
            global_ps_per_byte: global.ps_per_byte(),
        })
    }
}

pub(super) struct DragonflyRouter {
    shape: Dragonfly,
    cabling: Cabling,
    groups_in_use: u32,
    /// The switches of its group that a leaf can have cables to.
    peers: u32,
    first_global: u32,
    links: u32,
    local_ps_per_byte: f64,
    global_ps_per_byte: f64,
    /// Of the links that stand for detours, if the job is large enough to fill one.
    detours_ps_per_byte: Option<f64>,
}

const OUT: u32 = 0;
const IN: u32 = 1;

impl DragonflyRouter {
    fn local(&self, link: u32) -> Hop {
        Hop { link, ps_per_byte: self.local_ps_per_byte }
    }

    fn global(&self, link: u32) -> Hop {
        Hop { link: self.first_global + link, ps_per_byte: self.global_ps_per_byte }
    }

    /// One of the cables between a leaf and a switch of its group, which counts within the group.
    fn cable(&self, leaf: u32, peer: u32, direction: u32, selector: u32) -> Hop {
        let cables = self.shape.local_cables;
        self.local(2 * ((leaf * self.peers + peer) * cables + selector % cables) + direction)
    }

    fn global_cable(&self, [from, to]: [u32; 2], cable: u32) -> Hop {
        self.global((from * self.groups_in_use + to) * self.shape.global_cables + cable)
    }

    /// The switch of `group` that holds a cable to `other`. A group deals its cables out in turn.
    fn gateway(&self, group: u32, other: u32, cable: u32) -> u32 {
        let position = if other > group { other - group } else { other + self.shape.groups - group } - 1;
        let port = u64::from(position) * u64::from(self.shape.global_cables) + u64::from(cable);
        (port % u64::from(self.peers)) as u32
    }

    fn charge_detours(&self, [from, to]: [u32; 2], hops: &mut Vec<Hop>) {
        let Some(ps_per_byte) = self.detours_ps_per_byte else { return };
        let distance = from.abs_diff(to).min(self.groups_in_use - from.abs_diff(to));
        let link = self.first_global + 2 * self.groups_in_use + distance;
        hops.extend([link - 1, link].map(|link| Hop { link, ps_per_byte }));
    }

    fn minimal(&self, leaves: [u32; 2], groups: [u32; 2], selector: u32, hops: &mut Vec<Hop>) {
        let [first, last] = leaves.map(|leaf| leaf % self.peers);
        if groups[0] == groups[1] {
            return hops.push(self.cable(leaves[0], last, OUT, selector));
        }
        let (cable, selector) = (selector % self.shape.global_cables, selector / self.shape.global_cables);
        let (exit, entry) =
            (self.gateway(groups[0], groups[1], cable), self.gateway(groups[1], groups[0], cable));
        if exit != first {
            hops.push(self.cable(leaves[0], exit, OUT, selector));
        }
        hops.push(self.global_cable(groups, cable));
        if entry != last {
            hops.push(self.cable(leaves[1] - last + entry, last, OUT, selector));
        }
    }

    fn through_spines(&self, leaves: [u32; 2], groups: [u32; 2], selector: u32, hops: &mut Vec<Hop>) {
        let crosses = groups[0] != groups[1];
        let paths = if crosses { self.shape.global_cables } else { self.peers };
        let (path, selector) = (selector % paths, selector / paths);
        let spines = match crosses {
            true => [self.gateway(groups[0], groups[1], path), self.gateway(groups[1], groups[0], path)],
            false => [path; 2],
        };
        hops.push(self.cable(leaves[0], spines[0], OUT, selector));
        if crosses {
            hops.push(self.global_cable(groups, path));
        }
        hops.push(self.cable(leaves[1], spines[1], IN, selector));
    }
}

/// The names of links, for which the numbering above is undone.
impl DragonflyRouter {
    fn switch_name(&self, leaf: u32) -> String {
        format!("{}.switch{leaf}", group_name(leaf / self.shape.switches_per_group))
    }

    /// A spine, or in a plain dragonfly another switch.
    fn peer_name(&self, group: u32, peer: u32) -> String {
        match self.shape.spines_per_group {
            0 => self.switch_name(group * self.peers + peer),
            _ => format!("{}.spine{}", group_name(group), group * self.peers + peer),
        }
    }

    fn local_pool(&self, leaf: u32, direction: u32) -> [String; 2] {
        directed(self.switch_name(leaf), pool_name(leaf / self.shape.switches_per_group), direction)
    }

    fn local_wire(&self, link: u32) -> Option<Wire> {
        let wire = |ends, cable| Wire::new(ends, cable, self.local_ps_per_byte, self.cabling.latency);
        let (number, direction, cables) = (link / 2, link % 2, self.shape.local_cables);
        if self.cabling.routing == Routing::Adaptive {
            return Some(wire(self.local_pool(number, direction), [0, 1]));
        }
        let (leaf, peer) = (number / cables / self.peers, number / cables % self.peers);
        let group = leaf / self.shape.switches_per_group;
        let mut pools = vec![self.local_pool(leaf, direction)];
        if self.shape.spines_per_group == 0 {
            if direction == IN || leaf % self.peers == peer {
                return None;
            }
            pools.push(self.local_pool(group * self.peers + peer, IN));
        }
        let ends = directed(self.switch_name(leaf), self.peer_name(group, peer), direction);
        Some(Wire { pools, ..wire(ends, [number % cables, cables]) })
    }

    fn global_wire(&self, link: u32) -> Option<Wire> {
        let latency = self.shape.global_latency.unwrap_or(self.cabling.latency);
        let wire = |ends| Wire::new(ends, [0, 1], self.global_ps_per_byte, latency);
        let pool = |group, direction| directed(pool_name(group), "global".into(), direction);
        if self.cabling.routing == Routing::Adaptive {
            return (link / 2 < self.groups_in_use).then(|| wire(pool(link / 2, link % 2)));
        }
        let (pair, cable) = (link / self.shape.global_cables, link % self.shape.global_cables);
        let (from, to) = (pair / self.groups_in_use, pair % self.groups_in_use);
        let end = |group, other| self.peer_name(group, self.gateway(group, other, cable));
        (from != to).then(|| Wire {
            name: Wire::name(&[from, to].map(group_name), [cable, self.shape.global_cables]),
            pools: vec![pool(from, OUT), pool(to, IN)],
            ..wire([end(from, to), end(to, from)])
        })
    }
}

fn group_name(group: u32) -> String {
    format!("group{group}")
}

/// Where the pooled cables of a group meet.
fn pool_name(group: u32) -> String {
    format!("group{group}-pool")
}

impl Router for DragonflyRouter {
    fn links(&self) -> u32 {
        self.links
    }

    /// The latency between groups is that of the longest minimal route, whichever cable is taken.
    fn route(&self, from: Port, to: Port, hops: &mut Vec<Hop>) -> Time {
        let (leaves, latency) = ([self.leaf(from), self.leaf(to)], self.cabling.latency);
        if leaves[0] == leaves[1] {
            return latency * 2;
        }
        let groups = leaves.map(|leaf| leaf / self.shape.switches_per_group);
        let plus = self.shape.spines_per_group > 0;
        if self.cabling.routing == Routing::Adaptive {
            if self.peers > 1 || plus {
                hops.extend([self.local(2 * leaves[0] + OUT), self.local(2 * leaves[1] + IN)]);
            }
            if groups[0] != groups[1] {
                hops.extend([self.global(2 * groups[0] + OUT), self.global(2 * groups[1] + IN)]);
                self.charge_detours(groups, hops);
            }
        } else {
            let selector =
                self.cabling.selector(from, to, self.shape.nodes_per_switch, self.shape.switches_per_node);
            match plus {
                true => self.through_spines(leaves, groups, selector, hops),
                false => self.minimal(leaves, groups, selector, hops),
            }
        }
        match groups[0] == groups[1] {
            true => latency * (3 + u64::from(plus)),
            false => latency * 4 + self.shape.global_latency.unwrap_or(latency),
        }
    }

    fn leaf(&self, port: Port) -> u32 {
        self.cabling.leaf(port, self.shape.nodes_per_switch, self.shape.switches_per_node)
    }

    fn group(&self, port: Port) -> u32 {
        self.leaf(port) / self.shape.switches_per_group
    }

    fn leaf_name(&self, port: Port) -> String {
        self.switch_name(self.leaf(port))
    }

    fn wire(&self, link: u32) -> Option<Wire> {
        link.checked_sub(self.first_global)
            .map_or_else(|| self.local_wire(link), |link| self.global_wire(link))
    }

    fn uplinks(&self) -> [Rate; 2] {
        let cables = f64::from((self.shape.groups - 1).max(1)) * f64::from(self.shape.global_cables);
        [Rate::UNLIMITED, self.shape.global_rate.unwrap_or(self.cabling.rate) * cables]
    }
}
