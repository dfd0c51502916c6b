//! Picks the algorithm and protocol of a call: by the tuner's rules, or else the least modelled time.

use collsim_models::GpuProtocol;
use strum::VariantArray;

use super::config::Config;
use super::layout::{Kind, Layout};
use super::model::Model;
use super::schedule::communicator_channels;
use super::search::{MAX_HEADS, Summary};
use crate::rules::nccl::tuner::{Query, Rule};
use crate::rules::nccl::{Algorithm, Filter, Function, Number, Variables};

/// CollNet serves nodes of up to this many GPUs.
const MAX_COLLNET_GPUS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate {
    pub algorithm: Algorithm,
    pub protocol: GpuProtocol,
    /// Microseconds, in NCCL's belief.
    pub time: f64,
}

#[derive(Clone, Debug)]
pub struct Selection {
    pub chosen: Candidate,
    /// The tuner's rule, if one chose.
    pub rule: Option<Rule>,
    /// The tuner's channel count.
    pub channels: Option<u32>,
    /// Best first.
    candidates: Vec<Candidate>,
    /// Whether `NCCL_ALGO` left nothing, so that an old release falls back.
    falls_back: bool,
}

pub struct Selector<'a> {
    config: &'a Config,
    pub model: Model,
    /// Whether every GPU is a head, as allgather and reduce-scatter need them to be.
    all_are_heads: bool,
    /// Whether the network's plugin turns LL and LL128 off, unless `NCCL_PROTO` is set.
    simple_only: bool,
}

impl<'a> Selector<'a> {
    pub fn new(config: &'a Config, layout: &Layout) -> Selector<'a> {
        let (variables, hardware) = (&config.variables, &layout.shapes[0].hardware);
        let (gpu, ranks, nodes) = (&hardware.node.gpu, layout.ranks.len() as u32, layout.nodes());
        let (fewest, most) = (layout.team_sizes().min().unwrap_or(0), layout.team_sizes().max().unwrap_or(0));
        let has_collnet =
            nodes > 1 && gpu.network.reduction.is_some() && variables.is_on(Number::CollnetEnable, false);
        let has_nvls = gpu.nvlink.multicast.is_some()
            && hardware.has_nvswitch()
            && gpu.compute_capability >= 90
            && fewest > 1
            && variables.is_on(Number::NvlsEnable, true);
        let graph = |algorithm: Algorithm| -> Option<Summary> {
            let (kind, is_possible) = match algorithm {
                Algorithm::Tree => (Kind::Tree, true),
                Algorithm::Ring => (Kind::Ring, true),
                Algorithm::CollNetDirect => {
                    (Kind::DirectHeads, has_collnet && most <= MAX_COLLNET_GPUS && hardware.has_nvswitch())
                }
                Algorithm::CollNetChain => (Kind::Chain, has_collnet && most <= MAX_COLLNET_GPUS),
                Algorithm::Nvls => (Kind::MulticastHeads, has_nvls && (nodes == 1 || has_collnet)),
                Algorithm::NvlsTree => (Kind::MulticastHeads, has_nvls && nodes > 1),
                Algorithm::Pat => match variables.number(Number::PatEnable) {
                    None | Some(2) => (Kind::Tree, ranks == nodes),
                    Some(forced) => (Kind::Tree, forced != 0),
                },
            };
            is_possible.then(|| layout.summary(kind))
        };
        let model = Model {
            version: variables.version,
            ranks,
            nodes,
            channels: communicator_channels(variables, layout, has_collnet),
            capability: gpu.compute_capability,
            cpu: hardware.node.cpu,
            graphs: std::array::from_fn(|position| graph(Algorithm::VARIANTS[position])),
            net_overhead: variables
                .number(Number::NetOverhead)
                .map(|nanoseconds| nanoseconds as f64 / 1000.0),
            has_example_tuner: config.tuner.as_ref().is_some_and(|tuner| tuner.is_example)
                && variables.version.since(28, 0),
        };
        let heads = layout.summary(Kind::MulticastHeads).channels as usize;
        Selector {
            config,
            model,
            all_are_heads: most <= heads.min(MAX_HEADS),
            simple_only: !gpu.network.in_order,
        }
    }

    fn filters(&self) -> impl Iterator<Item = &Filter> {
        [&self.config.variables.algorithms, &self.config.variables.protocols].into_iter().flatten()
    }

    fn candidates(
        &self,
        function: Function,
        bytes: u64,
        is_allowed: impl Fn(Algorithm) -> bool,
    ) -> Vec<Candidate> {
        let protocols = self.config.variables.protocols.as_ref();
        let mut candidates = Vec::new();
        for &algorithm in Algorithm::VARIANTS.iter().filter(|&&algorithm| is_allowed(algorithm)) {
            if function.is_blockwise()
                && matches!(algorithm, Algorithm::Nvls | Algorithm::CollNetDirect)
                && !self.all_are_heads
            {
                continue;
            }
            for &protocol in GpuProtocol::VARIANTS {
                let by_default = match protocol {
                    GpuProtocol::Simple => true,
                    GpuProtocol::Ll => !self.simple_only,
                    GpuProtocol::Ll128 => !self.simple_only && self.model.trusts_ll128(algorithm),
                };
                let is_on = protocols
                    .and_then(|filter| filter.allows(function, protocol as usize))
                    .unwrap_or(by_default);
                let time = self.model.time(function, algorithm, protocol, bytes).filter(|_| is_on);
                candidates.extend(time.map(|time| Candidate { algorithm, protocol, time }));
            }
        }
        // NCCL compares in single precision, and of equals takes the first.
        candidates.sort_by(|a, b| (a.time as f32).total_cmp(&(b.time as f32)));
        candidates
    }

    /// Fails with the cause where the settings leave the call nothing to run.
    pub fn select(&self, function: Function, bytes: u64) -> Result<Selection, String> {
        let Variables { version, algorithms, .. } = &self.config.variables;
        let is_allowed = |algorithm: Algorithm| {
            algorithms.as_ref().and_then(|filter| filter.allows(function, algorithm as usize)).unwrap_or(true)
        };
        let mut candidates = self.candidates(function, bytes, is_allowed);
        let falls_back = candidates.is_empty() && !version.since(24, 0);
        if falls_back {
            let has_any = [Algorithm::Tree, Algorithm::Ring].into_iter().any(is_allowed)
                || is_allowed(if self.model.nodes == 1 { Algorithm::Nvls } else { Algorithm::NvlsTree });
            let has_ring = !has_any || version.since(19, 0) || function != Function::AllReduce;
            let is_spare = |algorithm| {
                algorithm == Algorithm::Ring && has_ring || algorithm == Algorithm::Tree && !has_any
            };
            candidates = self.candidates(function, bytes, is_spare);
        }
        let Some(&best) = candidates.first() else {
            let settings: Vec<&str> = self.filters().map(|filter| &*filter.text).collect();
            return Err(format!(
                "NCCL {version} has no algorithm for {function} on this job with {}",
                settings.join(" and ")
            ));
        };
        let Model { nodes, ranks, .. } = self.model;
        let query = Query { function, bytes, nodes, ranks, pipelined_calls: 1, registered: false };
        let find = |algorithm, protocol| {
            candidates.iter().find(|it| (it.algorithm, it.protocol) == (algorithm, protocol)).copied()
        };
        let tuner = self.config.tuner.as_ref();
        let rule = tuner.and_then(|tuner| {
            tuner.rules.look_up(query, |algorithm, protocol| find(algorithm, protocol).is_some())
        });
        let channels = match rule.map(|rule| rule.channels) {
            Some(count @ 1..) => Some(count as u32),
            Some(0) => None,
            _ => tuner.filter(|tuner| tuner.is_example).map(|_| 1),
        };
        let chosen = rule.and_then(|rule| find(rule.algorithm, rule.protocol)).unwrap_or(best);
        Ok(Selection { chosen, rule: rule.copied(), channels, candidates, falls_back })
    }

    pub fn reason(&self, selection: &Selection) -> String {
        const RIVALS: usize = 3;
        let describe = |it: &Candidate| format!("{}/{} {:.1} us", it.algorithm, it.protocol, it.time);
        let settings: Vec<&str> = self.filters().map(|filter| &*filter.text).collect();
        let (settings, best) = (settings.join(" and "), describe(&selection.candidates[0]));
        let rivals: Vec<String> = selection.candidates[1..].iter().take(RIVALS).map(describe).collect();
        let mut reason = match (selection.rule, &self.config.tuner) {
            (Some(rule), Some(tuner)) => {
                format!("{}:{}; NCCL's model would pick {best}", tuner.file, rule.line)
            }
            _ if rivals.is_empty() => "the only candidate".into(),
            _ => format!("NCCL's model puts {best} before {}", rivals.join(", ")),
        };
        if selection.falls_back {
            reason += &format!("; a fallback, as nothing can run with {settings}");
        } else if !settings.is_empty() {
            reason += &format!("; limited by {settings}");
        }
        if selection.channels.is_some() && selection.rule.is_none_or(|rule| rule.channels < 0) {
            reason += "; the example tuner plugin presets one channel";
        }
        reason
    }
}
