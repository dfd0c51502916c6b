//! What NCCL believes a call will cost: a latency and a bandwidth for each algorithm and protocol.
//!
//! The belief decides which of them runs. It is never the simulated time.

use collsim_models::GpuProtocol::{self, Ll, Ll128, Simple};
use collsim_models::machine::Cpu;

use super::constants::{Caps, Latencies, TREE_CORRECTIONS};
use super::early_model::EARLY_LL128_CORRECTIONS;
use super::packing::Pattern;
use super::search::Summary;
use crate::rules::nccl::Algorithm::{self, *};
use crate::rules::nccl::{Function, PathClass, Version};

/// A communicator as the model sees it. Times are in microseconds and speeds in GB/s.
#[derive(Clone, Debug)]
pub struct Model {
    pub version: Version,
    pub ranks: u32,
    /// An NVLink domain counts as one.
    pub nodes: u32,
    pub channels: u32,
    pub capability: u32,
    pub cpu: Cpu,
    /// By algorithm; `None` where the hardware or the settings rule it out.
    pub graphs: [Option<Summary>; 7],
    pub net_overhead: Option<f64>,
    /// NCCL's example tuner plugin alters three constants.
    pub has_example_tuner: bool,
}

impl Model {
    pub(super) fn ranks_per_node(&self) -> f64 {
        f64::from(self.ranks) / f64::from(self.nodes)
    }

    pub(super) fn steps(&self, function: Function) -> f64 {
        f64::from(match function {
            Function::AllReduce => 2 * (self.ranks - 1),
            Function::AllGather | Function::ReduceScatter => self.ranks - 1,
            Function::Broadcast | Function::Reduce => self.ranks,
        })
    }

    /// The latency and the bandwidth, if this release can run the combination on these graphs.
    pub fn belief(
        &self,
        function: Function,
        algorithm: Algorithm,
        protocol: GpuProtocol,
    ) -> Option<(f64, f64)> {
        let first_series = match algorithm {
            Nvls if function.is_blockwise() => 19,
            CollNetDirect if function.is_blockwise() => 20,
            Pat => 23,
            Tree | Ring => 0,
            _ => 18,
        };
        let exists = algorithm.implements(function, protocol) && self.version.since(first_series, 0);
        let graph = self.graphs[algorithm as usize].as_ref().filter(|_| exists)?;
        if self.version.is_early() {
            return Some(self.early_belief(function, algorithm, protocol, graph));
        }
        let bandwidth = self.bandwidth(function, algorithm, protocol, graph);
        (bandwidth > 0.0).then(|| (self.latency(function, algorithm, protocol, graph), bandwidth))
    }

    pub fn time(
        &self,
        function: Function,
        algorithm: Algorithm,
        protocol: GpuProtocol,
        bytes: u64,
    ) -> Option<f64> {
        let (mut latency, mut bandwidth) = self.belief(function, algorithm, protocol)?;
        let is_x86_blackwell = self.capability >= 100 && !matches!(self.cpu, Cpu::Arm | Cpu::Power);
        let corrected_sizes = match algorithm {
            Tree => 23,
            NvlsTree if is_x86_blackwell && self.version.since(29, 0) => 24,
            _ => 0,
        };
        if let Some(size) = (bytes / 64).checked_ilog2().filter(|&size| size < corrected_sizes) {
            bandwidth *= match protocol {
                Ll128 if self.version.is_early() => f64::from(EARLY_LL128_CORRECTIONS[size as usize]) / 100.0,
                _ => f64::from(TREE_CORRECTIONS[protocol as usize][size as usize]) / 10.0,
            };
        }
        let for_each_rank = if self.version.is_early() { 4096 } else { 64 * u64::from(self.channels) };
        let fills_ring = bytes >= for_each_rank * u64::from(self.ranks);
        if (function, algorithm, protocol) == (Function::AllReduce, Ring, Simple)
            && self.nodes > 1
            && fills_ring
        {
            latency *= if self.capability < 80 || self.version.is_early() { 1.9 } else { 1.4 };
        }
        Some(latency + bytes as f64 / (1000.0 * bandwidth))
    }

    /// Whether stores of 128 bytes are known to arrive whole on the algorithm's paths.
    pub fn trusts_ll128(&self, algorithm: Algorithm) -> bool {
        let farthest = if self.capability >= 90 { PathClass::Pxn } else { PathClass::Pxb };
        let is_known =
            self.capability >= 70 && (self.version.since(27, 0) || self.capability.is_multiple_of(10));
        let is_near = |graph: Summary| graph.intra_class <= PathClass::Nvb && graph.inter_class <= farthest;
        is_known && self.graphs[algorithm as usize].is_some_and(is_near)
    }

    pub(super) fn caps(&self) -> Caps {
        let mut caps = Caps::of(self.capability, self.version);
        if self.has_example_tuner && self.capability >= 100 {
            (caps.tree[2], caps.ring_ll128[2]) = (15.0, 20.0);
        }
        caps.ll = match (self.nodes, self.cpu) {
            (1, _) => caps.ll,
            (2, Cpu::Amd) => 22.5,
            (_, Cpu::Amd) => 19.0,
            (2, _) => 39.0,
            _ => 20.4,
        };
        caps
    }

    fn bandwidth(
        &self,
        function: Function,
        algorithm: Algorithm,
        protocol: GpuProtocol,
        graph: &Summary,
    ) -> f64 {
        let (caps, scale, version) = (self.caps(), self.nodes.min(3) as usize - 1, self.version);
        let (channels, per_node) = (f64::from(graph.channels), self.ranks_per_node());
        let bus = channels * if self.nodes <= 2 { graph.intra } else { graph.inter };
        match algorithm {
            Ring => {
                let ll_share = match function {
                    _ if version.since(21, 0) => 0.5,
                    _ if self.nodes > 1 => 0.25,
                    Function::AllReduce | Function::Reduce => 0.25,
                    _ => 1.0 / 3.0,
                };
                let ll128_share = if per_node < 2.0 && !version.since(23, 0) { 0.7 } else { 0.92 };
                let bus = match protocol {
                    Ll => (bus * ll_share).min(caps.ll),
                    Ll128 => (bus * ll128_share).min(channels * caps.ring_ll128[scale]),
                    Simple => bus,
                };
                bus * f64::from(self.ranks) / self.steps(function)
            }
            Tree => {
                let bus = (bus * 0.92).min(channels * caps.tree[scale]);
                let bus = match protocol {
                    Ll => (bus / 3.8).min(caps.ll),
                    Ll128 => (bus * if self.nodes == 1 { 7.0 / 9.0 } else { 15.0 / 16.0 })
                        .min(channels * caps.tree_ll128[scale]),
                    Simple => bus,
                };
                bus / 2.0 * if graph.pattern == Pattern::PlainTree { 0.85 } else { 1.0 }
            }
            CollNetDirect if function == Function::AllReduce => {
                channels * graph.intra / (per_node / channels + 1.0)
                    * if self.capability >= 90 { 0.85 } else { 1.0 }
            }
            CollNetDirect if version.since(27, 0) => per_node * graph.intra.min(0.9 * graph.inter),
            CollNetDirect => per_node * graph.intra * (0.95 - 0.1 * (per_node - 1.0) / 7.0),
            CollNetChain => channels * graph.intra / 2.0,
            Nvls | NvlsTree if version.since(28, 0) => {
                let passes = if function == Function::AllReduce { 2.0 } else { (per_node - 1.0) / per_node };
                let intra = graph.intra * caps.nvls_efficiency * (channels - 1.0) / channels * passes;
                let inter = match algorithm {
                    NvlsTree => {
                        (graph.inter * if self.nodes == 2 { 2.0 } else { 1.0 }).min(caps.nvls_tree[scale])
                    }
                    _ => graph.inter,
                };
                let ratio = if function == Function::AllReduce {
                    f64::from(self.ranks) / self.steps(function)
                } else {
                    1.0
                };
                channels * intra.min(inter) * ratio
            }
            Nvls | NvlsTree if version.since(19, 0) => {
                let speed = match algorithm {
                    NvlsTree if self.nodes > 2 => graph.intra.min(graph.inter / 2.0),
                    Nvls if function.is_blockwise() && version.since(27, 0) => {
                        (graph.intra * (per_node - 1.0) / per_node).min(0.9 * graph.inter)
                    }
                    _ => graph.intra.min(graph.inter),
                };
                channels
                    * speed
                    * if function.is_blockwise() && version.since(23, 0) { 1.0 } else { 5.0 / 6.0 }
            }
            Nvls => bus * 5.0 / 6.0,
            NvlsTree => bus * 0.35 * f64::from(self.nodes) / f64::from(self.nodes - 1),
            Pat => bus * if version.since(24, 0) { 0.75 } else { 0.85 },
        }
    }

    fn latency(
        &self,
        function: Function,
        algorithm: Algorithm,
        protocol: GpuProtocol,
        graph: &Summary,
    ) -> f64 {
        let (version, at) = (self.version, protocol as usize);
        let tree = Latencies::of(Tree, version);
        let tree = if self.cpu == Cpu::Power { tree.on_power(version) } else { tree };
        let mut own = if algorithm == Tree { tree } else { Latencies::of(algorithm, version) };
        if self.has_example_tuner && algorithm == Nvls {
            own.network[at] = 24.0;
        }
        let within = |hops: &Latencies| {
            if graph.intra_class == PathClass::Nvl { hops.nvlink[at] } else { hops.pcie[at] }
        };
        let intra = within(&own);
        let inter =
            if self.ranks == self.nodes && version.since(23, 0) { tree.network[at] } else { own.network[at] };
        let (chain, levels) = (f64::from(self.ranks / self.nodes - 1), f64::from(self.nodes.ilog2()));
        let (steps, other_nodes) = (self.steps(function), f64::from(self.nodes - 1));
        own.base[at]
            + match algorithm {
                Ring if matches!(function, Function::Broadcast | Function::Reduce) => {
                    let hops = if protocol == Simple && !graph.same_order { &tree } else { &own };
                    let hop = if self.nodes > 1 { hops.network[at] } else { within(hops) };
                    hop * if graph.same_order { 1.0 } else { steps }
                }
                Ring if self.nodes == 1 => steps * intra,
                Ring => {
                    let overhead = self.net_overhead.unwrap_or(if self.cpu == Cpu::Amd { 2.0 } else { 1.0 });
                    let crossings = match function {
                        Function::AllReduce if version.since(23, 0) => 2.0 * other_nodes,
                        Function::AllReduce => 2.0 * f64::from(self.nodes),
                        _ => other_nodes,
                    };
                    (steps - crossings) * intra.max(overhead * if protocol == Simple { 3.0 } else { 1.0 })
                        + crossings * inter
                }
                Tree => 2.0 * (chain * intra + levels * inter),
                CollNetDirect => {
                    2.0 * (chain.min(1.0) * intra + chain * if version.since(19, 0) { 0.4 } else { 0.5 })
                        + inter
                }
                CollNetChain => 2.0 * chain * intra + inter,
                Nvls => intra + other_nodes.min(1.0) * inter,
                NvlsTree => intra + 2.0 * inter * if version.since(19, 0) { levels } else { other_nodes },
                Pat => levels * inter / 3.5 + 2.8 * f64::from(self.ranks),
            }
    }
}
