//! NCCL's graph search: as many channels of one speed as the links of a node hold.
//!
//! For each speed, from the top, constraints are relaxed one by one. The graph with the greatest
//! `channels * speed` wins, and of equal ones the first found.

use super::hardware::Hardware;
use super::packing::{Channel, Constraints, Crossing, Pattern, pack};
use crate::rules::nccl::{Number, PathClass, Variables};

/// The most GPUs that can take a part of an NVLS reduction.
pub const MAX_HEADS: usize = 32;

/// What the selection model needs to know of a graph.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    pub channels: u32,
    /// GB/s of one channel, within a node and through its NIC.
    pub intra: f64,
    pub inter: f64,
    pub intra_class: PathClass,
    pub inter_class: PathClass,
    pub pattern: Pattern,
    /// Whether all channels visit the GPUs in one order.
    pub same_order: bool,
}

impl Summary {
    /// What nodes of different shapes can all do.
    pub fn worst(self, other: Summary) -> Summary {
        Summary {
            channels: self.channels.min(other.channels),
            intra: self.intra.min(other.intra),
            inter: self.inter.min(other.inter),
            intra_class: self.intra_class.max(other.intra_class),
            inter_class: self.inter_class.max(other.inter_class),
            pattern: self.pattern.max(other.pattern),
            same_order: self.same_order && other.same_order,
        }
    }
}

impl std::fmt::Display for Summary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Summary { channels, intra, inter, intra_class, inter_class, .. } = self;
        write!(f, "{channels} x {intra}/{inter} GB/s, {intra_class}/{inter_class}")
    }
}

#[derive(Clone, Debug)]
pub struct Graph {
    pub channels: Vec<Channel>,
    pub constraints: Constraints,
}

impl Graph {
    pub fn summary(&self) -> Summary {
        let Constraints { intra, inter, intra_class, inter_class, pattern, same_order, .. } =
            self.constraints;
        Summary {
            channels: self.channels.len() as u32,
            intra,
            inter,
            intra_class,
            inter_class,
            pattern,
            same_order,
        }
    }

    fn total(&self) -> f64 {
        self.channels.len() as f64 * self.constraints.intra
    }
}

/// The speeds that NCCL tries, in falling order.
fn speeds(hardware: &Hardware) -> &'static [f64] {
    match (hardware.capability(), hardware.nics.is_empty()) {
        (100.., true) => &[90., 80., 70., 60., 50., 45., 40., 30., 24., 20., 19., 18.],
        (90.., true) => &[60., 50., 40., 30., 24., 20., 15., 12., 11., 6., 3.],
        (_, true) => &[40., 30., 20., 18., 15., 12., 10., 9., 7., 6., 5., 4., 3.],
        (100.., false) => &[
            96., 86., 80., 48., 45.1, 42., 40., 30., 24., 22., 20., 17.5, 15., 12., 6., 3., 2.4, 1.2, 0.24,
            0.12,
        ],
        (90.., false) => {
            &[48., 45., 42., 40., 30., 24., 22., 20., 17.5, 15., 12., 6., 3., 2.4, 1.2, 0.24, 0.12]
        }
        (_, false) => {
            &[48., 30., 28., 24., 20., 18., 15., 12., 10., 9., 7., 6., 5., 4., 3., 2.4, 1.2, 0.24, 0.12]
        }
    }
}

fn speeds_above(hardware: &Hardware, speed: f64) -> impl Iterator<Item = f64> {
    speeds(hardware).iter().rev().copied().filter(move |&faster| faster > speed)
}

fn distinct(classes: impl Iterator<Item = PathClass>, otherwise: PathClass) -> Vec<PathClass> {
    let classes: std::collections::BTreeSet<_> = classes.collect();
    if classes.is_empty() { vec![otherwise] } else { classes.into_iter().collect() }
}

pub struct Search<'a> {
    hardware: &'a Hardware<'a>,
    crossings: &'static [Crossing],
    most_channels: usize,
    /// The classes of the paths that exist, nearest first.
    intra_classes: Vec<PathClass>,
    inter_classes: Vec<PathClass>,
}

impl<'a> Search<'a> {
    pub fn new(hardware: &'a Hardware<'a>, variables: &Variables) -> Search<'a> {
        let gpus = hardware.gpus.len();
        // Behind a switch all pairs are alike.
        let senders = 0..if hardware.has_nvswitch() { 1 } else { gpus };
        let pairs = senders.flat_map(|from| (from + 1..gpus).map(move |to| hardware.between(from, to).class));
        let exits = (0..gpus)
            .flat_map(|gpu| hardware.nics_beside(gpu).map(move |nic| hardware.way_out(gpu, nic).class));
        let mut inter_classes = distinct(exits, PathClass::Pix);
        if hardware.capability() < 90
            && inter_classes.last() != Some(&PathClass::Sys)
            && !hardware.nics.is_empty()
        {
            inter_classes.push(PathClass::Sys);
        }
        Search {
            hardware,
            crossings: match variables.number(Number::CrossNic) {
                _ if hardware.nics.len() < 2 => &[Crossing::Never],
                Some(0) => &[Crossing::Never],
                Some(1) => &[Crossing::Freely],
                _ => &[Crossing::Never, Crossing::InPairs],
            },
            most_channels: if variables.version.since(25, 0) { 32 } else { 16 },
            intra_classes: distinct(pairs, PathClass::Loc),
            inter_classes,
        }
    }

    pub fn ring(&self) -> Graph {
        let mut graph = self.best(&[Pattern::Ring], 1, self.most_channels);
        let (speed, count) = (graph.constraints.intra, graph.channels.len());
        // One thread block cannot fill a fast channel, so two share it.
        if speed >= 25.0 && (self.hardware.capability() <= 80 || speed >= 50.0 || count <= 4) {
            graph.channels.extend_from_within(..count.min(self.most_channels - count));
            let shared = speed / graph.channels.len().div_ceil(count) as f64;
            graph.constraints = Constraints { intra: shared, inter: shared, ..graph.constraints };
        }
        self.speed_up(graph)
    }

    /// Trees need as many channels as the ring has.
    pub fn tree(&self, channels: usize) -> Graph {
        let patterns: &[_] = match self.hardware.capability() {
            _ if self.hardware.gpus.len() == 1 => &[Pattern::PlainTree],
            90.. => &[Pattern::BalancedTree, Pattern::PlainTree],
            _ => &[Pattern::BalancedTree],
        };
        self.speed_up(self.best(patterns, channels, channels))
    }

    pub fn chain(&self, channels: usize) -> Graph {
        self.speed_up(self.best(&[Pattern::PlainTree], channels, channels))
    }

    fn best(&self, patterns: &[Pattern], least: usize, most: usize) -> Graph {
        let mut best: Option<Graph> = None;
        for &speed in speeds(self.hardware) {
            if best.as_ref().is_some_and(|best| speed / best.constraints.intra <= 0.49) {
                break;
            }
            for constraints in self.relaxations(patterns, speed) {
                let mut needed = least;
                if let Some(best) = &best {
                    // Once there is a graph, farther paths are tried only up to PXN.
                    let found = &best.constraints;
                    if constraints.intra_class > found.intra_class
                        || constraints.inter_class > found.inter_class.max(PathClass::Pxn)
                    {
                        continue;
                    }
                    needed = needed.max((best.total() / speed + 1e-6) as usize + 1);
                }
                if let Some(channels) = pack(self.hardware, constraints, needed, most) {
                    let graph = Graph { channels, constraints };
                    if graph.channels.len() == most || graph.total() >= self.hardware.total_speed() {
                        return graph;
                    }
                    best = Some(graph);
                }
            }
        }
        best.unwrap_or_else(|| self.in_plain_order(patterns[patterns.len() - 1], least))
    }

    fn relaxations(&self, patterns: &[Pattern], speed: f64) -> Vec<Constraints> {
        let mut all = Vec::new();
        for &crossing in self.crossings {
            for &inter_class in &self.inter_classes {
                let is_tried = |&(position, &class): &(usize, &PathClass)| {
                    position == 0 || class <= inter_class || self.hardware.nics.is_empty()
                };
                for (_, &intra_class) in self.intra_classes.iter().enumerate().filter(is_tried) {
                    for (&pattern, same_order) in
                        patterns.iter().flat_map(|pattern| [(pattern, true), (pattern, false)])
                    {
                        let (intra, inter) = (speed, speed);
                        all.push(Constraints {
                            pattern,
                            intra,
                            inter,
                            intra_class,
                            inter_class,
                            same_order,
                            crossing,
                        });
                    }
                }
            }
        }
        all
    }

    /// What NCCL falls back on when the search finds nothing.
    fn in_plain_order(&self, pattern: Pattern, channels: usize) -> Graph {
        let gpus = self.hardware.gpus.len();
        let exit = if pattern == Pattern::Ring { gpus - 1 } else { 0 };
        let nics = [0, exit].map(|gpu| self.hardware.near_nics[gpu].first().copied().unwrap_or(0));
        let (intra_class, inter_class, crossing) = (PathClass::Sys, PathClass::Sys, Crossing::Never);
        let constraints = Constraints {
            pattern,
            intra: 0.1,
            inter: 0.1,
            intra_class,
            inter_class,
            same_order: true,
            crossing,
        };
        Graph { channels: vec![Channel { gpus: (0..gpus).collect(), nics }; channels], constraints }
    }

    /// Raises the speed while the channels still fit: for a tree only within the node, up to about twice.
    fn speed_up(&self, mut graph: Graph) -> Graph {
        let (count, is_ring) = (graph.channels.len(), graph.constraints.pattern == Pattern::Ring);
        for intra in speeds_above(self.hardware, graph.constraints.intra) {
            let known = graph.constraints;
            let constraints =
                Constraints { intra, inter: if is_ring { intra } else { known.inter }, ..known };
            match pack(self.hardware, constraints, count, count)
                .filter(|_| is_ring || known.intra < 2.0 * known.inter)
            {
                Some(channels) => graph = Graph { channels, constraints },
                None => break,
            }
        }
        graph
    }

    /// The heads of NVLS or CollNetDirect as one-GPU channels: every GPU of a lone node, or else each one
    /// that has a nearby NIC of its own. A head's links carry its own part twice through a switch that
    /// multicasts.
    pub fn heads(&self, multicast: bool) -> Graph {
        let hardware = self.hardware;
        let own_nic =
            |gpu: usize| hardware.near_nics[gpu].iter().copied().find(|&nic| hardware.near_gpu[nic] == gpu);
        let head = |gpu: usize| match own_nic(gpu) {
            None if hardware.nics.is_empty() => Some(Channel { gpus: vec![gpu], nics: [0; 2] }),
            nic => nic
                .filter(|&nic| hardware.nic_class(gpu, nic) == self.inter_classes[0])
                .map(|nic| Channel { gpus: vec![gpu], nics: [nic; 2] }),
        };
        let channels: Vec<Channel> = (0..hardware.gpus.len()).filter_map(head).take(MAX_HEADS).collect();
        let (heads, gpus) = (channels.len() as f64, hardware.gpus.len() as f64);
        let most_intra =
            hardware.total_speed() / if multicast { heads + 1.0 } else { (heads + gpus - 2.0) / gpus };
        let nic_speed =
            |head: &Channel| hardware.speed(&hardware.nic_route(head.gpus[0], head.nics[0], true));
        let most_inter =
            channels.first().filter(|_| !hardware.nics.is_empty()).map_or(f64::INFINITY, nic_speed);
        let speed = speeds(hardware)
            .iter()
            .copied()
            .find(|&speed| speed <= most_intra.min(most_inter))
            .unwrap_or(0.1);
        let raised = |most: f64| {
            let faster = speeds_above(hardware, speed).take_while(|&faster| faster <= most);
            faster.fold(speed, |reached, faster| if reached < 2.0 * speed { faster } else { reached })
        };
        let constraints = Constraints {
            pattern: Pattern::PlainTree,
            intra: if multicast { speed } else { raised(most_intra) },
            inter: raised(most_inter),
            intra_class: self.intra_classes[0],
            inter_class: self.inter_classes[0],
            same_order: false,
            crossing: Crossing::Never,
        };
        Graph { channels, constraints }
    }
}
