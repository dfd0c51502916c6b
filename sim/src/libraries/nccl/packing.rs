//! One attempt of the graph search: lays channels over the links, depth first, until no more fit.

use rustc_hash::FxHashMap;

use super::hardware::{Hardware, Route, Wire};
use crate::rules::nccl::PathClass;

/// Routes that one attempt may try beyond those of a search that never turns back.
const PATIENCE: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pattern {
    /// Leaves the node from its last GPU, or on a lone node returns to its first.
    Ring,
    /// A chain whose first and second GPU each talk to one child node.
    BalancedTree,
    /// A chain whose first GPU talks to all other nodes.
    PlainTree,
}

/// Whether a channel may leave a node by another NIC than it entered by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crossing {
    Never,
    Freely,
    /// Each odd ring undoes the one before it, so that odd nodes can swap the two and stay on their rails.
    InPairs,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Constraints {
    pub pattern: Pattern,
    pub intra: f64,
    pub inter: f64,
    pub intra_class: PathClass,
    pub inter_class: PathClass,
    pub same_order: bool,
    pub crossing: Crossing,
}

/// Positions in the hardware's lists: the GPUs in order, and the NICs to enter and to leave by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Channel {
    pub gpus: Vec<usize>,
    pub nics: [usize; 2],
}

/// A channel's NICs, its first GPU, and the GPU that must come last in a ring or second in a tree.
#[derive(Clone, Copy)]
struct Ends {
    nics: [usize; 2],
    first: usize,
    other: Option<usize>,
}

/// As many channels as are found to fit, if they are `least` or more.
pub fn pack(
    hardware: &Hardware,
    constraints: Constraints,
    least: usize,
    most: usize,
) -> Option<Vec<Channel>> {
    let entries = entries(hardware, constraints);
    let most = most.min(bound(hardware, constraints, &entries));
    if most < least {
        return None;
    }
    let patience = PATIENCE + most * (hardware.gpus.len() + 2);
    let (channels, best, load) = (Vec::new(), Vec::new(), FxHashMap::default());
    let mut packer =
        Packer { hardware, constraints, entries, most, patience, load, claims: Vec::new(), channels, best };
    packer.add_channel();
    Some(packer.best).filter(|best| best.len() >= least)
}

/// The NICs to enter by: each GPU's own first, so that successive channels start at different GPUs.
fn entries(hardware: &Hardware, constraints: Constraints) -> Vec<usize> {
    let turn = |nic: usize| hardware.near_nics[hardware.near_gpu[nic]].iter().position(|&near| near == nic);
    let is_near = |&nic: &usize| hardware.nic_class(hardware.near_gpu[nic], nic) <= constraints.inter_class;
    let mut nics: Vec<usize> = (0..hardware.nics.len()).filter(is_near).collect();
    nics.sort_by_cached_key(|&nic| (turn(nic).unwrap_or(usize::MAX), hardware.near_gpu[nic]));
    nics
}

/// No more channels than this can fit.
fn bound(hardware: &Hardware, constraints: Constraints, entries: &[usize]) -> usize {
    let gpus = hardware.gpus.len() as f64;
    let hops =
        if constraints.pattern == Pattern::Ring && hardware.nics.is_empty() { gpus } else { gpus - 1.0 };
    let within = (hardware.total_speed() * gpus / hops / constraints.intra + 1e-6) as usize;
    let through = |&nic: &usize| {
        (hardware.capacity(Wire::Nic(hardware.nics[nic], true)) / constraints.inter + 1e-6) as usize
    };
    if hardware.nics.is_empty() { within } else { within.min(entries.iter().map(through).sum()) }
}

struct Packer<'a> {
    hardware: &'a Hardware<'a>,
    constraints: Constraints,
    entries: Vec<usize>,
    most: usize,
    patience: usize,
    load: FxHashMap<Wire, f64>,
    /// What has been added to `load`, in order.
    claims: Vec<(Wire, f64)>,
    channels: Vec<Channel>,
    best: Vec<Channel>,
}

impl Packer<'_> {
    fn is_done(&self) -> bool {
        self.patience == 0 || self.best.len() == self.most
    }

    fn room(&self, route: &Route) -> f64 {
        let room = |wire: &Wire| self.hardware.capacity(*wire) - self.load.get(wire).unwrap_or(&0.0);
        route.wires.iter().map(room).fold(f64::INFINITY, f64::min) / route.overhead
    }

    fn claim(&mut self, route: Route, speed: f64, farthest: PathClass) -> bool {
        self.patience = self.patience.saturating_sub(1);
        let fits = route.class <= farthest && self.room(&route) >= speed - 1e-6;
        for &wire in route.wires.iter().filter(|_| fits) {
            *self.load.entry(wire).or_default() += speed * route.overhead;
            self.claims.push((wire, speed * route.overhead));
        }
        fits
    }

    fn claim_hop(&mut self, from: usize, to: usize) -> bool {
        self.claim(self.hardware.between(from, to), self.constraints.intra, self.constraints.intra_class)
    }

    /// Runs `attempt`, and then gives back what it has claimed.
    fn tentatively(&mut self, attempt: impl FnOnce(&mut Self)) {
        let known = self.claims.len();
        attempt(self);
        for (wire, speed) in self.claims.drain(known..) {
            *self.load.entry(wire).or_default() -= speed;
        }
    }

    fn add_channel(&mut self) {
        if self.channels.len() > self.best.len() {
            self.best.clone_from(&self.channels);
        }
        let (hardware, number) = (self.hardware, self.channels.len());
        let (gpus, replayed) = (hardware.gpus.len(), self.replayed().map(|order| order[0]));
        if hardware.nics.is_empty() {
            // Behind a switch NCCL keeps its trees in one order, although that leaves the ends half idle.
            let rotates = self.constraints.pattern != Pattern::Ring && !self.constraints.same_order;
            let starts = if rotates && !hardware.has_nvswitch() { gpus } else { 1 };
            return (0..starts).for_each(|turn| {
                self.lay(Ends { nics: [0; 2], first: (number + turn) % starts, other: None })
            });
        }
        for turn in 0..self.entries.len() {
            let entry = self.entries[(number + turn) % self.entries.len()];
            let near = hardware.near_gpu[entry];
            let is_as_near = |&gpu: &usize| {
                gpu != near && hardware.nic_class(gpu, entry) == hardware.nic_class(near, entry)
            };
            let firsts: Vec<usize> = match replayed {
                _ if self.is_done() => return,
                _ if self.undone().is_some_and(|[_, exit]| exit != entry) => continue,
                Some(first) => hardware.gpus_beside(entry).filter(|&gpu| gpu == first).collect(),
                None => [near].into_iter().chain(hardware.gpus_beside(entry).filter(is_as_near)).collect(),
            };
            for first in firsts {
                self.tentatively(|packer| {
                    let Constraints { inter, inter_class, .. } = packer.constraints;
                    if packer.claim(hardware.nic_route(first, entry, false), inter, inter_class) {
                        packer.exits(entry, first).into_iter().for_each(|ends| packer.lay(ends));
                    }
                });
            }
        }
    }

    /// The order that the next channel must have.
    fn replayed(&self) -> Option<&[usize]> {
        self.channels.first().filter(|_| self.constraints.same_order).map(|channel| &*channel.gpus)
    }

    /// The NICs of the ring that the next one must undo.
    fn undone(&self) -> Option<[usize; 2]> {
        let pairs =
            self.constraints.crossing == Crossing::InPairs && self.constraints.pattern == Pattern::Ring;
        self.channels.last().filter(|_| pairs && self.channels.len() % 2 == 1).map(|channel| channel.nics)
    }

    /// The ways to leave the node, nearest first.
    fn exits(&self, entry: usize, first: usize) -> Vec<Ends> {
        let (hardware, Constraints { pattern, crossing, inter_class, .. }) =
            (self.hardware, self.constraints);
        let gpus = hardware.gpus.len();
        if pattern == Pattern::PlainTree {
            return vec![Ends { nics: [entry; 2], first, other: None }];
        }
        let leavers: Vec<usize> = match (self.replayed(), pattern) {
            _ if gpus == 1 => vec![first],
            (Some(order), _) => vec![order[if pattern == Pattern::Ring { gpus - 1 } else { 1 }]],
            (None, Pattern::Ring) => (1..gpus).map(|distance| (first + gpus - distance) % gpus).collect(),
            (None, _) => (1..gpus).map(|distance| (first + distance) % gpus).collect(),
        };
        let required =
            self.undone().map(|[entry, _]| entry).or((crossing == Crossing::Never).then_some(entry));
        let mut exits = Vec::new();
        for gpu in leavers {
            let is_open = |&nic: &usize| {
                required.is_none_or(|required| nic == required)
                    && (pattern == Pattern::Ring || hardware.nics_beside(first).contains(&nic))
            };
            for nic in hardware.nics_beside(gpu).filter(is_open) {
                let ends = Ends { nics: [entry, nic], first, other: (gpus > 1).then_some(gpu) };
                exits.push(((hardware.way_out(gpu, nic).class, nic != entry), ends));
            }
        }
        exits.retain(|((class, _), _)| *class <= inter_class);
        exits.sort_by_key(|&(nearness, _)| nearness);
        exits.into_iter().map(|(_, ends)| ends).collect()
    }

    fn claim_exit(&mut self, Ends { nics: [_, nic], first, other }: Ends) -> bool {
        let Constraints { pattern, inter, inter_class, .. } = self.constraints;
        let leavers = [(pattern != Pattern::Ring || other.is_none()).then_some(first), other];
        let share = inter / leavers.iter().flatten().count() as f64;
        leavers
            .into_iter()
            .flatten()
            .all(|gpu| self.claim(self.hardware.way_out(gpu, nic), share, inter_class))
    }

    fn lay(&mut self, ends: Ends) {
        self.tentatively(|packer| {
            if packer.is_done() || !packer.hardware.nics.is_empty() && !packer.claim_exit(ends) {
                return;
            }
            // Behind a switch one order is as good as another.
            let plain = || packer.hardware.has_nvswitch().then(|| packer.plain_order(ends));
            match packer.replayed().map(<[usize]>::to_vec).or_else(plain) {
                Some(order) if order.windows(2).all(|hop| packer.claim_hop(hop[0], hop[1])) => {
                    packer.close(order, ends)
                }
                Some(_) => {}
                None => packer.extend(&mut vec![ends.first], ends),
            }
        });
    }

    /// Where in the order the other end must be.
    fn place_of_other(&self) -> usize {
        if self.constraints.pattern == Pattern::Ring { self.hardware.gpus.len() - 1 } else { 1 }
    }

    fn plain_order(&self, Ends { first, other, .. }: Ends) -> Vec<usize> {
        let mut order: Vec<usize> =
            (first..self.hardware.gpus.len()).chain(0..first).filter(|&gpu| Some(gpu) != other).collect();
        other.into_iter().for_each(|other| order.insert(self.place_of_other(), other));
        order
    }

    /// The GPU after `order` if it were the first channel's, turned to start elsewhere.
    fn next_if_turned(&self, order: &[usize]) -> Option<usize> {
        let (gpus, model) = (self.hardware.gpus.len(), &self.channels.first()?.gpus);
        (order[0] != model[0]).then(|| (model[order.len()] + gpus + order[0] - model[0]) % gpus)
    }

    /// Goes on from the last GPU of `order`, by the nearest route first. Among those, channels that start at
    /// different GPUs keep one pattern while it fits, which hops of different lengths make likely.
    fn extend(&mut self, order: &mut Vec<usize>, ends: Ends) {
        let (gpus, from) = (self.hardware.gpus.len(), order[order.len() - 1]);
        if order.len() == gpus {
            return self.close(order.clone(), ends);
        }
        let is_due = |gpu: usize| {
            ends.other.is_none_or(|other| (gpu == other) == (order.len() == self.place_of_other()))
        };
        let mut next: Vec<usize> =
            (from..gpus).chain(0..from).filter(|&gpu| !order.contains(&gpu) && is_due(gpu)).collect();
        next.sort_by_cached_key(|&to| {
            let route = self.hardware.between(from, to);
            let repeats_a_hop = order.windows(2).any(|hop| (hop[1] + from) % gpus == (hop[0] + to) % gpus);
            let spreads = !self.hardware.nics.is_empty() && !repeats_a_hop;
            (route.class, Some(to) != self.next_if_turned(order), -self.room(&route) as i64, !spreads)
        });
        for to in next {
            self.tentatively(|packer| {
                if !packer.is_done() && packer.claim_hop(from, to) {
                    order.push(to);
                    packer.extend(order, ends);
                    order.pop();
                }
            });
        }
    }

    fn close(&mut self, gpus: Vec<usize>, ends: Ends) {
        let loops =
            self.constraints.pattern == Pattern::Ring && self.hardware.nics.is_empty() && gpus.len() > 1;
        if !loops || self.claim_hop(gpus[gpus.len() - 1], gpus[0]) {
            self.channels.push(Channel { gpus, nics: ends.nics });
            self.add_channel();
            self.channels.pop();
        }
    }
}
