//! The network between the NICs. Routes are computed from the topology's shape, not stored.
//!
//! A NIC's own cable is a resource of its node. A fabric numbers only the links between switches, one
//! for each direction.

mod fat_tree;

pub use fat_tree::{FatTree, Tier};
use serde::{Deserialize, Serialize};

use crate::machine::{Invalid, Machine};
use crate::{Rate, Time};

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
}

impl Fabric {
    pub(crate) fn validate(&self, _machine: &Machine) -> Result<(), Invalid> {
        match &self.topology {
            Topology::Switch => Ok(()),
            Topology::FatTree(tree) => tree.validate(),
        }
    }

    /// `nodes` is one more than the highest node in use.
    pub fn router(&self, machine: &Machine, nodes: u32) -> Result<Box<dyn Router>, Invalid> {
        let cabling = Cabling {
            nodes,
            nics: machine.node.nics.len() as u32,
            routing: self.routing,
            rate: self.link_rate.unwrap_or(machine.node.nic.rate),
            latency: self.link_latency,
        };
        Ok(match &self.topology {
            Topology::Switch => Box::new(FatTree::default().router(cabling)?),
            Topology::FatTree(tree) => Box::new(tree.router(cabling)?),
        })
    }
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

    /// A number that picks among equal paths: take it modulo their count.
    fn selector(&self, from: Port, to: Port) -> u32 {
        match self.routing {
            Routing::Static => self.number(to),
            Routing::Adaptive => 0,
            Routing::Hashed => {
                // SplitMix64's finaliser: a fixed hash keeps results the same everywhere.
                let mut bits = u64::from(self.number(from)) << 32 | u64::from(self.number(to));
                bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
                bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
                (bits >> 32) as u32
            }
        }
    }
}
