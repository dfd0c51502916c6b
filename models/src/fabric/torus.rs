//! Tori of any number of dimensions.
//!
//! A route corrects one coordinate after another, each the short way round. Static routes start with the
//! first dimension, hashed ones with any, and adaptive ones send an equal share each way that they could.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Cabling, Hop, MAX_PORTS, Port, Router, Routing, Wire, check_links};
use crate::Time;
use crate::machine::Invalid;
use crate::placement::MAX_RANKS;

const MAX_DIMENSIONS: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Torus {
    /// Switches along each dimension. Node numbers run along the first one fastest.
    pub dimensions: Vec<u32>,
    pub nodes_per_switch: u32,
}

impl Default for Torus {
    fn default() -> Torus {
        Torus { dimensions: Vec::new(), nodes_per_switch: 1 }
    }
}

impl Torus {
    pub fn switches(&self) -> u64 {
        self.dimensions.iter().fold(1, |product, &size| product.saturating_mul(size.into()))
    }

    pub fn nodes(&self) -> u64 {
        self.switches().saturating_mul(self.nodes_per_switch.into())
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let (key, listed) = ("fabric.dimensions", (1..=MAX_DIMENSIONS).contains(&self.dimensions.len()));
        Invalid::unless(listed, key, format!("must list from 1 to {MAX_DIMENSIONS} sizes"))?;
        self.dimensions.iter().try_for_each(|&size| Invalid::unless_counts(size, MAX_PORTS, key))?;
        Invalid::unless_counts(self.nodes_per_switch, MAX_PORTS, "fabric.nodes_per_switch")?;
        Invalid::unless(self.nodes() <= MAX_RANKS.into(), key, format!("make more than {MAX_RANKS} nodes"))
    }

    pub(super) fn router(&self, cabling: Cabling) -> Result<TorusRouter, Invalid> {
        cabling.fits(self.nodes())?;
        let links = check_links(2 * self.switches() * self.dimensions.len() as u64)?;
        let plane = self.switches() as u32 / self.dimensions[self.dimensions.len() - 1];
        Ok(TorusRouter { shape: self.clone(), cabling, links, plane })
    }
}

pub(super) struct TorusRouter {
    shape: Torus,
    cabling: Cabling,
    links: u32,
    /// Switches that agree in the last coordinate.
    plane: u32,
}

/// The part of a route that corrects one coordinate.
#[derive(Clone, Copy)]
struct Leg {
    dimension: u32,
    size: u32,
    /// Between the numbers of neighbouring switches.
    stride: u32,
    from: u32,
    to: u32,
    /// Steps the short way round.
    steps: u32,
}

impl TorusRouter {
    fn legs(&self, from: u32, to: u32) -> SmallVec<Leg, MAX_DIMENSIONS> {
        let (mut legs, mut stride) = (SmallVec::new(), 1);
        for (dimension, &size) in (0..).zip(&self.shape.dimensions) {
            let (from, to) = (from / stride % size, to / stride % size);
            if from != to {
                let steps = from.abs_diff(to).min(size - from.abs_diff(to));
                legs.push(Leg { dimension, size, stride, from, to, steps });
            }
            stride *= size;
        }
        legs
    }

    /// `origin` is the switch of this ring whose coordinate is 0.
    fn walk(&self, origin: u32, leg: Leg, backwards: bool, share: f64, hops: &mut Vec<Hop>) {
        let (dimensions, ps_per_byte) =
            (self.shape.dimensions.len() as u32, self.cabling.rate.ps_per_byte() * share);
        let (step, mut at) = (if backwards { leg.size - 1 } else { 1 }, leg.from);
        for _ in 0..leg.steps {
            let link = 2 * ((origin + at * leg.stride) * dimensions + leg.dimension) + u32::from(backwards);
            hops.push(Hop { link, ps_per_byte });
            at = if at + step >= leg.size { at + step - leg.size } else { at + step };
        }
    }
}

impl Router for TorusRouter {
    fn links(&self) -> u32 {
        self.links
    }

    /// Routes that start with different dimensions run along different rings, so no link comes twice.
    fn route(&self, from: Port, to: Port, hops: &mut Vec<Hop>) -> Time {
        let legs = self.legs(self.leaf(from), self.leaf(to));
        let (count, routing) = (legs.len(), self.cabling.routing);
        let selector = self.cabling.selector(from, to, 1, 1);
        let starts = match routing {
            Routing::Static => 0..1,
            Routing::Hashed => (selector / 2) as usize..(selector / 2) as usize + 1,
            Routing::Adaptive => 0..count,
        };
        let share = 1.0 / starts.len() as f64;
        for start in starts {
            let mut switch = self.leaf(from);
            for leg in (start..start + count).map(|position| legs[position % count]) {
                let origin = switch - leg.from * leg.stride;
                if 2 * leg.steps != leg.size {
                    self.walk(origin, leg, (leg.from + leg.steps) % leg.size != leg.to, share, hops);
                } else if routing == Routing::Adaptive {
                    self.walk(origin, leg, false, share / 2.0, hops);
                    self.walk(origin, leg, true, share / 2.0, hops);
                } else {
                    let turn = if routing == Routing::Static { leg.to } else { selector };
                    self.walk(origin, leg, turn % 2 == 1, share, hops);
                }
                switch = origin + leg.to * leg.stride;
            }
        }
        self.cabling.latency * (2 + legs.iter().map(|leg| u64::from(leg.steps)).sum::<u64>())
    }

    fn leaf(&self, port: Port) -> u32 {
        port.node / self.shape.nodes_per_switch
    }

    fn group(&self, port: Port) -> u32 {
        self.leaf(port) / self.plane
    }

    fn leaf_name(&self, port: Port) -> String {
        switch_name(self.leaf(port))
    }

    fn wire(&self, link: u32) -> Option<Wire> {
        let (sizes, backwards) = (&self.shape.dimensions, link % 2);
        let (from, dimension) = (link / 2 / sizes.len() as u32, link as usize / 2 % sizes.len());
        let (size, stride) = (sizes[dimension], sizes[..dimension].iter().product::<u32>());
        let at = from / stride % size;
        let to = from - at * stride + (at + if backwards == 1 { size - 1 } else { 1 }) % size * stride;
        // In a ring of two, both ways round lead to the same neighbour.
        let cable = [backwards, if size == 2 { 2 } else { 1 }];
        let Cabling { rate, latency, .. } = self.cabling;
        (from != to).then(|| Wire::new([from, to].map(switch_name), cable, rate.ps_per_byte(), latency))
    }
}

fn switch_name(switch: u32) -> String {
    format!("switch{switch}")
}
