//! A fabric with slow and failed cables.
//!
//! Cables are named as static routing has them, which gives each a link of its own. Where adaptive routing
//! pools them, the pool loses what they lose. A route that meets a dead link is replaced by a shortest one
//! through what is left.

use rustc_hash::{FxHashMap, FxHashSet};

use super::shortest_paths::{Bundle, MAX_SWITCHES, Network};
use super::{Cabling, Fabric, Hop, Port, Router, Routing, Topology, Wire};
use crate::conditions::{Kind, Part};
use crate::{Diagnostic, Machine, Rate, Result, Time};

const MAX_LINKS: u32 = 1 << 22;

/// What is left of a pool when all of its cables are gone is only rounding.
const DEAD: f64 = 1e-7;

impl Fabric {
    /// [`Fabric::router`] with links and switches that run at a share of their speed, or at none.
    pub(crate) fn damaged_router(
        &self,
        machine: &Machine,
        nodes: u32,
        damage: &[(&Part, f64)],
    ) -> Result<Box<dyn Router>> {
        let lay_out = |routing, nodes| {
            let router = Fabric { routing, ..self.clone() }.router(machine, nodes);
            router.map_err(|cause| Diagnostic::error(format!("{}: {cause}", machine.name)))
        };
        if damage.is_empty() {
            return lay_out(self.routing, nodes);
        }
        // A way round a fault may lead through a group that the job does not use.
        let installed = match &self.topology {
            Topology::Dragonfly(shape) | Topology::DragonflyPlus(shape) => {
                nodes.max((shape.nodes_per_group() * u64::from(shape.groups)).min(u32::MAX.into()) as u32)
            }
            _ => nodes,
        };
        let is_pooled = self.routing == Routing::Adaptive;
        let mut cables =
            Survey::new(lay_out(if is_pooled { Routing::Static } else { self.routing }, installed)?)?;
        let mut pools = is_pooled.then(|| Survey::new(lay_out(self.routing, nodes)?)).transpose()?;
        for &(part, speed) in damage {
            if !cables.slow_down(part, speed)
                && !pools.as_mut().is_some_and(|pools| pools.slow_down(part, speed))
            {
                return Err(cables.no_such(part));
            }
        }
        pools.iter_mut().for_each(|pools| pools.lose_with(&cables));
        let (cables, pools) = (cables.remains()?, pools.map(Survey::remains).transpose()?);
        Ok(Box::new(Damaged { cabling: self.cabling(machine, nodes), cables, pools }))
    }
}

/// All links of a fabric, and the speed of those that have lost some.
struct Survey {
    router: Box<dyn Router>,
    wires: Vec<(u32, Wire)>,
    speeds: FxHashMap<u32, f64>,
}

fn too_large() -> Diagnostic {
    Diagnostic::error(format!(
        "a fabric with slow or failed links may have {MAX_SWITCHES} switches and {MAX_LINKS} links"
    ))
}

impl Survey {
    fn new(router: Box<dyn Router>) -> Result<Survey> {
        if router.links() > MAX_LINKS {
            return Err(too_large());
        }
        let wires = (0..router.links()).filter_map(|link| Some((link, router.wire(link)?))).collect();
        Ok(Survey { router, wires, speeds: FxHashMap::default() })
    }

    /// Returns false if the part names no link.
    fn slow_down(&mut self, part: &Part, speed: f64) -> bool {
        let [first, second, cables] =
            [0, 1, 2].map(|step| part.names(step).map(FxHashSet::<String>::from_iter));
        let names = |list: &Option<FxHashSet<String>>, switch: &str| {
            list.as_ref()
                .is_none_or(|list| list.contains(switch) || switch.split('.').any(|name| list.contains(name)))
        };
        let mut links = FxHashSet::default();
        for (from, to) in [(&first, &second), (&second, &first)] {
            let between =
                self.wires.iter().filter(|(_, wire)| names(from, &wire.ends[0]) && names(to, &wire.ends[1]));
            let chosen = between.enumerate().filter(|(cable, _)| names(&cables, &cable.to_string()));
            links.extend(chosen.map(|(_, &(link, _))| link));
        }
        links.iter().for_each(|&link| *self.speeds.entry(link).or_insert(1.0) *= speed);
        !links.is_empty()
    }

    fn no_such(&self, part: &Part) -> Diagnostic {
        match self.wires.first() {
            None => part.error("the job's nodes share one switch, so it uses no links between switches"),
            Some((_, wire)) if part.kind == Kind::Switch => part
                .error("the job's fabric has no such switch")
                .help(format!("one is switch:{}", wire.ends[1])),
            Some((_, wire)) => part
                .error("the job's fabric has no such link")
                .help(format!("one is {}; `collsim explain` names the busiest", wire.name)),
        }
    }

    fn lose_with(&mut self, cables: &Survey) {
        let pools: FxHashMap<_, _> =
            self.wires.iter().map(|(link, wire)| (&wire.ends, (*link, wire))).collect();
        let mut losses = FxHashMap::<u32, f64>::default();
        for (link, cable) in &cables.wires {
            let Some(speed) = cables.speeds.get(link) else { continue };
            for (link, pool) in cable.pools.iter().filter_map(|ends| pools.get(ends)) {
                *losses.entry(*link).or_default() += (1.0 - speed) * pool.ps_per_byte / cable.ps_per_byte;
            }
        }
        for (link, loss) in losses.into_iter().filter(|(_, loss)| loss.is_finite()) {
            *self.speeds.entry(link).or_insert(1.0) *= 1.0 - loss;
        }
    }

    fn remains(self) -> Result<Remains> {
        let (mut switches, mut bundles) = (FxHashMap::default(), Vec::new());
        for (link, wire) in self.wires {
            let [from, to] = wire.ends.map(|name| {
                let next = switches.len() as u32;
                *switches.entry(name).or_insert(next)
            });
            bundles.resize(switches.len(), Vec::new());
            if self.speeds.get(&link).is_none_or(|&speed| speed > DEAD) {
                let bytes_per_second = (1e12 / wire.ps_per_byte) as u64;
                let bundle =
                    Bundle { to, cables: 1, bytes_per_second, latency: wire.latency, first_link: link };
                bundles[from as usize].push(bundle);
            }
        }
        if switches.len() > MAX_SWITCHES {
            return Err(too_large());
        }
        Ok(Remains { healthy: self.router, speeds: self.speeds, switches, network: Network::new(bundles) })
    }
}

struct Remains {
    healthy: Box<dyn Router>,
    speeds: FxHashMap<u32, f64>,
    /// Their numbers in `network`, which has the links that are not dead.
    switches: FxHashMap<String, u32>,
    network: Network,
}

impl Remains {
    fn switch(&self, port: Port) -> u32 {
        self.switches[&self.healthy.leaf_name(port)]
    }

    fn speed(&self, hop: &Hop) -> f64 {
        self.speeds.get(&hop.link).copied().unwrap_or(1.0)
    }
}

struct Damaged {
    cabling: Cabling,
    cables: Remains,
    pools: Option<Remains>,
}

impl Damaged {
    fn routed(&self) -> &Remains {
        self.pools.as_ref().unwrap_or(&self.cables)
    }
}

impl Router for Damaged {
    fn links(&self) -> u32 {
        self.routed().healthy.links()
    }

    fn route(&self, from: Port, to: Port, hops: &mut Vec<Hop>) -> Time {
        let (remains, known) = (self.routed(), hops.len());
        let mut latency = remains.healthy.route(from, to, hops);
        if hops[known..].iter().any(|hop| remains.speed(hop) <= DEAD) {
            hops.truncate(known);
            let ends = [from, to].map(|port| remains.switch(port));
            latency = latency.max(remains.network.route(&self.cabling, [from, to], ends, hops));
        }
        hops[known..].iter_mut().for_each(|hop| hop.ps_per_byte /= remains.speed(hop));
        latency
    }

    fn reaches(&self, from: Port, to: Port) -> bool {
        let mut views = self.pools.iter().chain([&self.cables]);
        self.leaf(from) == self.leaf(to)
            || views.all(|view| view.network.connects(view.switch(from), view.switch(to)))
    }

    fn leaf(&self, port: Port) -> u32 {
        self.routed().healthy.leaf(port)
    }

    fn group(&self, port: Port) -> u32 {
        self.routed().healthy.group(port)
    }

    fn leaf_name(&self, port: Port) -> String {
        self.routed().healthy.leaf_name(port)
    }

    fn wire(&self, link: u32) -> Option<Wire> {
        self.routed().healthy.wire(link)
    }

    fn uplinks(&self) -> [Rate; 2] {
        self.routed().healthy.uplinks()
    }
}
