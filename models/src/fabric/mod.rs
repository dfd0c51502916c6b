//! The network between the NICs. Routes are computed from the topology's shape, not stored.
//!
//! A NIC's own cable is a resource of its node. A fabric numbers only the links between switches, one
//! for each direction.

mod damage;
mod dragonfly;
mod fat_tree;
mod graph;
mod graph_router;
mod shortest_paths;
#[cfg(test)]
mod tests;
mod torus;

pub use dragonfly::Dragonfly;
pub use fat_tree::{FatTree, Tier};
pub use graph::{Cables, Graph, Layout, Switch};
use serde::{Deserialize, Serialize};
pub use torus::Torus;

use crate::machine::{Invalid, Machine};
use crate::random::scramble;
use crate::{Rate, Time};

const MAX_PORTS: u32 = 65_536;
const MAX_LINKS: u64 = 1 << 28;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Fabric {
    pub topology: Topology,
    pub routing: Routing,
    /// Of a link between switches. The default is the NIC's rate.
    pub link_rate: Option<Rate>,
    /// Of every cable, a NIC's included, with its share of the time in the switches.
    pub link_latency: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Topology {
    /// One switch that never blocks.
    #[default]
    Switch,
    FatTree(FatTree),
    /// A fat tree in which each leaf serves the NICs of one number.
    #[serde(alias = "RailOptimized")]
    RailOptimised(FatTree),
    /// The switches of a group are all cabled to each other.
    Dragonfly(Dragonfly),
    /// A group is a tree of leaves and spines.
    DragonflyPlus(Dragonfly),
    Torus(Torus),
    /// Named switches and the cables between them.
    Graph(Graph),
}

/// How a message picks among equal paths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Routing {
    /// By the destination's number, as InfiniBand's fat-tree routing does.
    #[default]
    Static,
    /// By a hash of both ends, as ECMP does. Flows can collide while other links idle.
    Hashed,
    /// Spread over all of them, which then act as one link with their summed rate.
    Adaptive,
}

/// A NIC of a node of the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    pub node: u32,
    pub nic: u32,
}

/// A shared resource on a path, and how long each byte of the message occupies it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hop {
    pub link: u32,
    pub ps_per_byte: f64,
}

/// What a link is made of: one direction of a cable between switches, or of a pool of such cables.
#[derive(Clone, Debug, PartialEq)]
pub struct Wire {
    /// As a [`Part`](crate::conditions::Part).
    pub name: String,
    /// The names of the switches, from and to.
    ends: [String; 2],
    /// The ends of the pools that adaptive routing makes it a part of.
    pools: Vec<[String; 2]>,
    ps_per_byte: f64,
    latency: Time,
}

impl Wire {
    /// `cable` is its number and the count of those between the same switches.
    fn new(ends: [String; 2], cable: [u32; 2], ps_per_byte: f64, latency: Time) -> Wire {
        Wire { name: Wire::name(&ends, cable), pools: vec![ends.clone()], ends, ps_per_byte, latency }
    }

    fn name([from, to]: &[String; 2], [cable, cables]: [u32; 2]) -> String {
        if cables > 1 { format!("link:{from}/{to}/{cable}") } else { format!("link:{from}/{to}") }
    }
}

/// The two ends of a link that leads up for direction 0, and down for direction 1.
fn directed(lower: String, upper: String, direction: u32) -> [String; 2] {
    if direction == 0 { [lower, upper] } else { [upper, lower] }
}

/// A fabric laid out for a number of nodes.
pub trait Router: Send + Sync {
    /// All link numbers are below this.
    fn links(&self) -> u32;

    /// Appends the links from one port to another and returns the latency between the NICs.
    fn route(&self, from: Port, to: Port, hops: &mut Vec<Hop>) -> Time;

    /// The switch that the port is cabled to.
    fn leaf(&self, port: Port) -> u32;

    /// The next larger unit: a pod of a fat tree or a group of a dragonfly.
    fn group(&self, port: Port) -> u32;

    fn leaf_name(&self, port: Port) -> String;

    /// `None` if the link stands for no cables.
    fn wire(&self, link: u32) -> Option<Wire>;

    /// The most that can leave one leaf, and one group.
    fn uplinks(&self) -> [Rate; 2] {
        [Rate::UNLIMITED; 2]
    }

    /// Only ports that reach each other may be routed.
    fn reaches(&self, _from: Port, _to: Port) -> bool {
        true
    }
}

impl Fabric {
    pub(crate) fn validate(&self, machine: &Machine) -> Result<(), Invalid> {
        let nics = machine.node.nics.len() as u32;
        match &self.topology {
            Topology::Switch => Ok(()),
            Topology::FatTree(tree) => tree.validate(),
            Topology::RailOptimised(tree) => {
                Invalid::unless(!tree.tiers.is_empty(), "fabric.tiers", "must list the leaves of the rails")?;
                tree.validate()
            }
            Topology::Dragonfly(shape) => shape.validate(false, nics),
            Topology::DragonflyPlus(shape) => shape.validate(true, nics),
            Topology::Torus(torus) => torus.validate(),
            Topology::Graph(graph) => graph.layout().map(drop),
        }
    }

    /// `nodes` is one more than the highest node in use.
    pub fn router(&self, machine: &Machine, nodes: u32) -> Result<Box<dyn Router>, Invalid> {
        let cabling = self.cabling(machine, nodes);
        Ok(match &self.topology {
            Topology::Switch => Box::new(FatTree::default().router(cabling, 1)?),
            Topology::FatTree(tree) => Box::new(tree.router(cabling, 1)?),
            Topology::RailOptimised(tree) => Box::new(tree.router(cabling, cabling.nics)?),
            Topology::Dragonfly(shape) | Topology::DragonflyPlus(shape) => Box::new(shape.router(cabling)?),
            Topology::Torus(torus) => Box::new(torus.router(cabling)?),
            Topology::Graph(graph) => Box::new(graph_router::GraphRouter::new(graph.layout()?, cabling)?),
        })
    }

    fn cabling(&self, machine: &Machine, nodes: u32) -> Cabling {
        Cabling {
            nodes,
            nics: machine.node.nics.len() as u32,
            routing: self.routing,
            rate: self.link_rate.unwrap_or(machine.node.nic.rate),
            latency: self.link_latency,
        }
    }
}

fn check_links(links: u64) -> Result<u32, Invalid> {
    Invalid::unless(links < MAX_LINKS, "fabric.topology", format!("needs more than {MAX_LINKS} links"))?;
    Ok(links as u32)
}

/// What all topologies need to lay themselves out.
#[derive(Clone, Copy, Debug)]
struct Cabling {
    nodes: u32,
    nics: u32,
    routing: Routing,
    rate: Rate,
    latency: Time,
}

impl Cabling {
    fn number(&self, port: Port) -> u32 {
        port.node * self.nics + port.nic
    }

    fn fits(&self, installed: u64) -> Result<(), Invalid> {
        let problem = format!("has room for {installed} nodes, and the job needs {}", self.nodes);
        Invalid::unless(u64::from(self.nodes) <= installed, "fabric.topology", problem)
    }

    /// The switch of a port, where each set of `nodes` nodes spreads its NICs over `rails` switches.
    #[inline]
    fn leaf(&self, port: Port, nodes: u32, rails: u32) -> u32 {
        if rails == 1 { port.node / nodes } else { port.node / nodes * rails + port.nic * rails / self.nics }
    }

    /// A number that picks among equal paths: take it modulo their count. Static routing numbers the ports
    /// of one [`leaf`](Self::leaf) consecutively, so that they get different paths.
    #[inline]
    fn selector(&self, from: Port, to: Port, nodes: u32, rails: u32) -> u32 {
        match self.routing {
            Routing::Static if rails > 1 => (to.node / nodes * self.nics + to.nic) * nodes + to.node % nodes,
            Routing::Static => self.number(to),
            Routing::Adaptive => 0,
            Routing::Hashed => {
                (scramble(u64::from(self.number(from)) << 32 | u64::from(self.number(to))) >> 32) as u32
            }
        }
    }
}
