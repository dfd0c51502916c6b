//! How many channels a call gets, each one's share of the data, and the size of its chunks.

use std::ops::Range;

use collsim_models::GpuProtocol::{self, Ll, Ll128, Simple};

use super::hardware::Wire;
use super::layout::{Kind, Layout};
use super::model::Model;
use super::selection::Selection;
use crate::algorithms::gpu::ring::slots_and_slices;
use crate::algorithms::gpu::{SLOTS, Tuning};
use crate::rules::nccl::Algorithm::{self, *};
use crate::rules::nccl::{Function, Number, PathClass, Variables};

const KIB: u64 = 1024;
/// Bytes that a thread moves at once with LL.
const LL_WORD: u64 = 8;

pub fn most_channels(variables: &Variables) -> u64 {
    if variables.version.since(25, 0) { 64 } else { 32 }
}

/// The upper bounds apply first, so a lower one can undo them.
fn bounded(variables: &Variables, channels: u64, most: &[Number], least: &[Number]) -> u32 {
    let channels = most.iter().filter_map(|&bound| variables.number(bound)).fold(channels, u64::min);
    let channels = least.iter().filter_map(|&bound| variables.number(bound)).fold(channels, u64::max);
    channels.clamp(1, most_channels(variables)) as u32
}

pub fn communicator_channels(variables: &Variables, layout: &Layout, has_collnet: bool) -> u32 {
    let (ring, chain) = (layout.summary(Kind::Ring), layout.summary(Kind::Chain));
    let mut channels = 2 * u64::from(ring.channels);
    if has_collnet && chain.intra > chain.inter && layout.ranks.len() as u32 > layout.nodes() {
        channels += channels / 2;
    }
    if layout.shapes[0].hardware.capability() >= 90
        && layout.nodes() > 1
        && ring.intra > 45.0
        && channels < 16
    {
        channels *= 2;
    }
    bounded(
        variables,
        channels,
        &[Number::MaxNchannels, Number::MaxCtas],
        &[Number::MinNchannels, Number::MinCtas],
    )
}

/// Bytes of payload in one slot of a connection's buffer.
pub fn slot_bytes(variables: &Variables, protocol: GpuProtocol) -> u64 {
    match protocol {
        Ll => variables.number(Number::LlBuffsize).unwrap_or(512 * KIB) / SLOTS / 2,
        Ll128 => variables.number(Number::Ll128Buffsize).unwrap_or(4_915_200) / SLOTS / 16 * 15,
        Simple => variables.number(Number::Buffsize).unwrap_or(4096 * KIB) / SLOTS,
    }
}

/// How a call's data is spread over channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Schedule {
    /// Elements to spread, and how many each channel but the last takes.
    count: u64,
    share: u64,
    pub tuning: Tuning,
}

impl Schedule {
    pub fn channels(&self) -> u32 {
        self.count.div_ceil(self.share) as u32
    }

    pub fn shares(self) -> impl Iterator<Item = (u32, Range<u64>)> {
        let share = move |channel: u64| channel * self.share..((channel + 1) * self.share).min(self.count);
        (0..self.channels()).map(move |channel| (channel, share(channel.into())))
    }
}

/// Halves `chunk` while it is above `floor` and fewer than `wanted` of them fit `bytes`.
fn halved(mut chunk: u64, bytes: u64, rules: &[(f64, u64)]) -> u64 {
    for &(wanted, floor) in rules {
        while ((bytes / chunk) as f64) < wanted && chunk > floor {
            chunk /= 2;
        }
    }
    chunk
}

/// Lowers `chunk` to each cap for which fewer than `wanted` chunks fit `bytes`.
fn capped(chunk: u64, bytes: u64, rules: &[(u64, u64)]) -> u64 {
    rules
        .iter()
        .fold(chunk, |chunk, &(wanted, cap)| if bytes < wanted * chunk { chunk.min(cap) } else { chunk })
}

pub struct Scheduler<'a> {
    pub variables: &'a Variables,
    pub layout: &'a Layout<'a>,
    pub model: &'a Model,
}

impl Scheduler<'_> {
    /// `bytes` is the size that NCCL decides on, and `count` the elements that the channels divide.
    pub fn schedule(
        &self,
        function: Function,
        selection: &Selection,
        bytes: u64,
        count: u64,
        element: u64,
    ) -> Schedule {
        let (algorithm, protocol) = (selection.chosen.algorithm, selection.chosen.protocol);
        let (threads, most_threads) = self.threads(algorithm, protocol);
        let existing = if matches!(algorithm, Nvls | NvlsTree) { self.nvls().0 } else { self.model.channels };
        let channels = match (selection.channels, algorithm) {
            (Some(channels), _) => channels.into(),
            (None, Ring | Tree | CollNetChain) => {
                bytes / (threads * self.thread_threshold(algorithm, protocol)).max(1)
            }
            (None, CollNetDirect) => bytes / (threads * 512 * self.heads(algorithm)),
            (None, Nvls) if self.model.nodes > 1 => self.model.channels.into(),
            (None, _) => existing.into(),
        };
        let channels = channels.clamp(1, existing.into());

        // A channel takes whole cells, each worth a least amount of traffic.
        let least_traffic = match self.variables.version.series {
            29.. => 32 * KIB,
            23.. => 16 * KIB,
            _ => 512,
        };
        let traffic_per_byte =
            (bytes / (count * element)) * if function == Function::AllReduce { 2 } else { 1 };
        let cell_bytes = least_traffic.div_ceil(traffic_per_byte * if protocol == Ll { 4 } else { 1 });
        let cell = cell_bytes.next_multiple_of(16).div_ceil(element);
        let share = count.div_ceil(cell).div_ceil(channels) * cell;

        let share_of_bytes = share.min(count) * (bytes / count);
        let chunk = self.chunk_bytes(function, algorithm, protocol, share_of_bytes);
        let grain = [16, 1920, 512][protocol as usize];
        let chunk = ((chunk / grain).max(1) * grain).div_ceil(element);
        let mut tuning = Tuning { split: (most_threads / threads) as u8, ..Tuning::new(protocol, chunk) };
        if algorithm == Ring {
            let started = self.started_threads(protocol, threads, bytes / channels);
            match (function, protocol) {
                // The other collectives divide such a call among the ranks, which leaves one pass for each.
                (Function::Broadcast | Function::Reduce, Ll) if bytes > LL_WORD * started => {
                    tuning.thinned = (threads / started).max(1) as u8;
                }
                (Function::AllReduce, Ll) if !self.variables.version.since(20, 0) => {
                    tuning.grain = (LL_WORD * started) as u32;
                }
                _ => {}
            }
        }
        Schedule { count, share, tuning }
    }

    /// A ring's threads are halved until each has enough of the channel's `bytes`.
    fn started_threads(&self, protocol: GpuProtocol, mut threads: u64, bytes: u64) -> u64 {
        while bytes < threads.saturating_mul(self.thread_threshold(Ring, protocol))
            && threads.is_multiple_of(128)
        {
            threads /= 2;
        }
        if self.variables.version.is_early() { threads } else { threads.max(96) }
    }

    /// The threads of a block, and the most that it could have.
    fn threads(&self, algorithm: Algorithm, protocol: GpuProtocol) -> (u64, u64) {
        let ring = self.layout.summary(Kind::Ring);
        let is_slow =
            (algorithm, protocol) == (Ring, Simple) && f64::from(ring.channels) * ring.intra <= 12.0;
        let (variable, least, most) = match (algorithm, protocol) {
            (Ring | Tree, Ll128) => (Number::Ll128Nthreads, 160, 640),
            (Ring | Tree, _) => (Number::Nthreads, 64, 512),
            _ => return (640, 640),
        };
        let threads = self.variables.number(variable).filter(|&threads| threads > 0).unwrap_or(if is_slow {
            256
        } else {
            most
        });
        (if threads.is_multiple_of(32) { threads.clamp(least, most) } else { most }, most)
    }

    /// The bytes for each thread that earn one more channel.
    fn thread_threshold(&self, algorithm: Algorithm, protocol: GpuProtocol) -> u64 {
        let default = match (algorithm, protocol) {
            (CollNetChain, _) => return 512,
            (Ring, Ll) => 8 * u64::from(self.model.ranks),
            (_, Ll | Ll128) => 8,
            (_, Simple) => 64,
        };
        self.variables.thread_thresholds[3 * algorithm as usize + protocol as usize].unwrap_or(default)
    }

    fn heads(&self, algorithm: Algorithm) -> u64 {
        self.model.graphs[algorithm as usize].map_or(1, |graph| graph.channels.into())
    }

    /// The channels of NVLS, its chunk, and NVLSTree's largest chunk.
    fn nvls(&self) -> (u32, u64, u64) {
        let (variables, &Model { nodes, capability, .. }) = (self.variables, self.model);
        let (channels, chunk, tree_chunk) = match (capability, nodes) {
            (100.., 1) => (24, 128, None),
            (100.., _) if variables.version.since(30, 0) => self.blackwell_nvls(),
            (100.., _) => (32, 128, None),
            _ => (16, 128, None),
        };
        let channels = variables.number(Number::NvlsNchannels).unwrap_or(channels);
        let chunk = variables.number(Number::NvlsChunksize).unwrap_or(chunk * KIB);
        let tree_chunk = tree_chunk.map_or(if nodes >= 4 { 64 * KIB } else { chunk }, |chunk| chunk * KIB);
        let tree_chunk = variables.number(Number::NvlstreeMaxChunksize).unwrap_or(tree_chunk);
        (bounded(variables, channels, &[Number::MaxCtas], &[Number::MinCtas]), chunk, tree_chunk.min(chunk))
    }

    /// The same in KiB, by the speed of the NICs and the GPUs of a node.
    fn blackwell_nvls(&self) -> (u64, u64, Option<u64>) {
        let (hardware, gpus) = (&self.layout.shapes[0].hardware, self.layout.team_sizes().min().unwrap_or(0));
        let nic = hardware.capacity(Wire::Nic(hardware.nics[0], true)) as u32;
        let is_beside = self.layout.summary(Kind::MulticastHeads).inter_class <= PathClass::Pxb;
        match (self.model.nodes, nic, gpus) {
            (_, ..48, _) => (32, 128, None),
            (2, _, ..=4) => (32, 256, Some(256)),
            (2, _, 16..) => (32, 128, Some(64)),
            (2, ..96, ..=8) if is_beside => (32, 128, Some(64)),
            (2, ..) | (_, 96.., 9..32) => (32, 128, Some(128)),
            (_, 96.., ..=8) => (24, 256, Some(256)),
            (_, 96.., _) => (32, 128, Some(64)),
            _ => (24, 128, Some(if is_beside { 64 } else { 128 })),
        }
    }

    /// Chunks shrink with `bytes`, a channel's share of the call, so that a pipeline has enough of them.
    fn chunk_bytes(
        &self,
        function: Function,
        algorithm: Algorithm,
        protocol: GpuProtocol,
        bytes: u64,
    ) -> u64 {
        let (slot, &Model { nodes, ranks, .. }) = (slot_bytes(self.variables, protocol), self.model);
        let (gpus, levels) = (f64::from(ranks / nodes), f64::from(nodes.ilog2()));
        let for_each_head = bytes / self.heads(algorithm);
        match (algorithm, protocol) {
            (Ring, _) if matches!(function, Function::Broadcast | Function::Reduce) => slot,
            (Ring, _) => slot * slots_and_slices(protocol).0,
            (Tree, Ll128) => {
                let steps = (1.0 + levels + 0.1 * gpus) / gpus;
                halved(slot, bytes, &[(64.0 * steps, 128 * KIB), (16.0 * steps, 32 * KIB)])
            }
            (Tree, Simple) if !self.variables.version.since(19, 0) => {
                let depth = gpus - 1.0 + levels;
                halved(slot, bytes, &[(8.0 * depth, 128 * KIB), (4.0 * depth, 64 * KIB), (depth, 32 * KIB)])
            }
            (Tree, _) => slot,
            (CollNetChain, _) => halved(
                slot.min(256 * KIB),
                bytes,
                &[(64.0 * gpus, 128 * KIB), (8.0 * gpus, 64 * KIB), (gpus, 32 * KIB)],
            ),
            (CollNetDirect, _) => {
                let depth = gpus.min(2.0);
                halved(slot, for_each_head, &[(64.0 * depth, 128 * KIB), (8.0 * depth, 32 * KIB)])
            }
            (Nvls, _) => {
                let is_slow = nodes > 1
                    && self
                        .model
                        .belief(Function::AllReduce, Nvls, Simple)
                        .is_some_and(|belief| belief.1 < 150.0);
                let chunk = self.nvls().1.min(if is_slow { 32 * KIB } else { u64::MAX });
                capped(chunk, for_each_head, &[(64, 64 * KIB), (8, 32 * KIB), (2, 16 * KIB)])
            }
            (NvlsTree, _) => capped(
                self.nvls().2,
                for_each_head,
                &[(32, 256 * KIB), (16, 128 * KIB), (4, 64 * KIB), (1, 32 * KIB)],
            ),
            (Pat, _) => {
                halved(slot, bytes, &[(if function == Function::AllGather { 32.0 } else { 16.0 }, 64 * KIB)])
            }
        }
    }
}
