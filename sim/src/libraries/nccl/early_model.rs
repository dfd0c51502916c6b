//! What NCCL 2.8 believes of rings and trees. Its [`Model`] has the later ones' form, but other constants.

use collsim_models::GpuProtocol::{self, Ll, Ll128, Simple};

use super::constants::Latencies;
use super::model::Model;
use super::search::Summary;
use crate::rules::nccl::Algorithm::{self, Tree};
use crate::rules::nccl::{Function, PathClass};

const TREE: Latencies = Latencies {
    base: [4.4, 4.4, 0.0],
    nvlink: [0.52, 1.25, 28.0],
    pcie: [1.0, 1.9, 28.0],
    network: [5.0, 8.5, 28.0],
};
const RING: Latencies = Latencies {
    base: [3.6, 10.0, 8.4],
    nvlink: [0.47, 1.9, 3.4],
    pcie: [1.0, 2.5, 5.7],
    network: [2.7, 4.0, 9.6],
};

/// Percent of its bandwidth that a tree is expected to reach, from 64 B in powers of two.
pub const EARLY_LL128_CORRECTIONS: [u8; 23] =
    [100, 100, 100, 100, 100, 90, 80, 80, 80, 70, 60, 60, 60, 50, 60, 60, 70, 70, 80, 90, 90, 92, 92];

fn ll128_channel_cap(function: Function) -> f64 {
    match function {
        Function::Broadcast => 18.8,
        Function::Reduce => 12.0,
        Function::AllGather => 18.3,
        Function::ReduceScatter => 15.2,
        Function::AllReduce => 16.9,
    }
}

impl Model {
    pub(super) fn early_belief(
        &self,
        function: Function,
        algorithm: Algorithm,
        protocol: GpuProtocol,
        graph: &Summary,
    ) -> (f64, f64) {
        let bus = self.early_bus_bandwidth(function, algorithm, protocol, graph);
        let passes = if algorithm == Tree { 2.0 } else { self.steps(function) / f64::from(self.ranks) };
        (self.early_latency(function, algorithm, protocol, graph), bus / passes)
    }

    fn early_bus_bandwidth(
        &self,
        function: Function,
        algorithm: Algorithm,
        protocol: GpuProtocol,
        graph: &Summary,
    ) -> f64 {
        let (channels, is_ampere) = (f64::from(graph.channels), self.capability >= 80);
        let mut bus = channels * if self.nodes <= 2 { graph.intra } else { graph.inter };
        if is_ampere {
            bus = bus.min(235.0);
        }
        if algorithm == Tree {
            let caps = if is_ampere { [24.0, 22.5, 16.0] } else { [26.5, 18.5, 10.0] };
            bus = (0.92 * bus).min(channels * caps[self.nodes.min(3) as usize - 1]);
        }
        let reduces = matches!(function, Function::AllReduce | Function::Reduce);
        let share = match (algorithm, protocol) {
            (_, Simple) => return bus,
            (Tree, Ll) => 1.0 / 3.8,
            (Tree, Ll128) if self.nodes == 1 => 7.0 / 9.0,
            (Tree, Ll128) => 0.915,
            (_, Ll) if self.nodes > 1 || reduces => 0.25,
            (_, Ll) => 1.0 / 3.0,
            (_, Ll128) if self.ranks_per_node() < 2.0 => 0.7,
            (_, Ll128) => 0.92,
        };
        (bus * share).min(if protocol == Ll {
            self.caps().ll
        } else {
            channels * ll128_channel_cap(function)
        })
    }

    fn early_latency(
        &self,
        function: Function,
        algorithm: Algorithm,
        protocol: GpuProtocol,
        graph: &Summary,
    ) -> f64 {
        let (own, at, steps) =
            (if algorithm == Tree { &TREE } else { &RING }, protocol as usize, self.steps(function));
        let within = |hops: &Latencies| {
            if graph.intra_class == PathClass::Nvl { hops.nvlink[at] } else { hops.pcie[at] }
        };
        let intra = within(own) * if self.nodes > 1 && protocol == Ll { 1.8 } else { 1.0 };
        own.base[at]
            + match function {
                _ if algorithm == Tree => {
                    let (chain, levels) = (self.ranks / self.nodes - 1, self.nodes.ilog2());
                    2.0 * (f64::from(chain) * intra + f64::from(levels) * own.network[at])
                }
                Function::Broadcast | Function::Reduce => {
                    let hops = if protocol == Simple && !graph.same_order { &TREE } else { &RING };
                    let hop = if self.nodes > 1 { hops.network[at] } else { within(hops) };
                    hop * if graph.same_order { 1.0 } else { steps }
                }
                _ => {
                    let crossings = steps * f64::from(self.nodes - 1) / f64::from(self.ranks - 1);
                    (steps - crossings) * intra + crossings * own.network[at]
                }
            }
    }
}
