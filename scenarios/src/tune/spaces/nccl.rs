//! NCCL: an algorithm, a protocol and a number of channels, through a tuner plugin.
//!
//! A rule names one number of ranks or all of them, so rules are written for the tuned jobs alone.

use collsim_models::diagnostic::read_bytes;
use collsim_models::{GpuProtocol, Result};
use collsim_sim::Collective::*;
use collsim_sim::Operation;
use collsim_sim::comm::{Decision, Record};
use collsim_sim::libraries::{Preloaded, Settings};
use collsim_sim::rules::han::Level;
use collsim_sim::rules::nccl::tuner::{self, ANY, Rule, Rules};
use collsim_sim::rules::nccl::{Algorithm, Function, PREFIX};
use strum::VariantArray;

use super::super::config::{Choice, Config, File, Key, Knob, Lookup};
use super::super::jobs::Job;
use super::{Destination, SCRIPT, Space, TUNER_RULES, Values, assign, comment, script};
use crate::Setup;

const PLUGIN: &str = "NCCL_TUNER_PLUGIN";
const RULES_FILE: &str = "NCCL_TUNER_CONFIG_FILE";
const PLUGIN_LIBRARY: &str = "libcollsim_tuner.so";
const COLUMNS: &str =
    "collective,minBytes,maxBytes,algorithm,protocol,channels,nNodes,nRanks,numPipeOps,regBuff";

/// 0 leaves the number to NCCL.
const CHANNELS: [i32; 7] = [1, 2, 4, 8, 16, 32, 0];

/// Beyond this size LL, which halves the bandwidth, and few channels are slow to simulate and not tried.
const LONG_BYTES: u64 = 16 << 20;

pub struct Nccl {
    /// The starting configuration.
    values: Values,
    rules: Rules,
    /// `None` where NVLink joins nodes, which NCCL then counts as one.
    ranks_per_node: Option<u32>,
}

impl Nccl {
    pub fn new(start: &Setup, mut values: Values) -> Result<Nccl> {
        let is_off = values.get(PLUGIN).is_some_and(|plugin| plugin.eq_ignore_ascii_case("none"));
        let file =
            values.get(RULES_FILE).filter(|_| !is_off).map(|path| read_bytes(path.as_ref())).transpose()?;
        values.retain(|name, _| name.starts_with(PREFIX) && name != "NCCL_CONF_FILE");
        let job = start.scenario.clusters(start.machine.as_ref())?.swap_remove(0);
        let has_domains = job.machine().node.gpu.nvlink.domain_nodes.is_some_and(|nodes| nodes > 1);
        Ok(Nccl {
            values,
            rules: file.and_then(|bytes| tuner::read(&bytes).rules).unwrap_or_default(),
            ranks_per_node: (!has_domains).then(|| job.placement().most_ranks_per_node()),
        })
    }

    fn found(&self, config: &Config) -> Vec<(Key, Rule)> {
        let rule = |key: Key, bytes, choice| {
            let Choice::Tuner(algorithm, protocol, channels) = choice else { return None };
            let nodes = self.ranks_per_node.map_or(ANY, |ranks| (key.band / ranks) as i32);
            let (function, conditions) = (Function::of(key.collective)?, [nodes, key.band as i32, ANY, ANY]);
            Some((key, Rule { function, bytes, algorithm, protocol, channels, conditions, line: 0 }))
        };
        let blocks = config.blocks.iter();
        blocks
            .flat_map(|(&key, steps)| {
                steps.rules().filter_map(move |(bytes, choice)| rule(key, bytes, choice))
            })
            .collect()
    }

    fn values(&self, file: impl ToString) -> Values {
        self.values
            .clone()
            .into_iter()
            .chain([assign(PLUGIN, PLUGIN_LIBRARY), assign(RULES_FILE, file)])
            .collect()
    }
}

impl Space for Nccl {
    fn operations(&self) -> Vec<Operation> {
        [Allgather, Allreduce, Bcast, Reduce, ReduceScatter].map(Operation::from).into()
    }

    fn settings(&self, config: &Config) -> Settings {
        let rules = self.found(config).into_iter().map(|(_, rule)| rule).chain(self.rules.0.iter().copied());
        let preloaded = Preloaded { tuner: Some(Rules(rules.collect())), ..Preloaded::default() };
        Settings { env: self.values(TUNER_RULES).into_iter().collect(), preloaded, ..Settings::default() }
    }

    fn files(&self, config: &Config, to: &Destination) -> Result<Vec<(&'static str, String)>> {
        // The example plugin would cut a long line in two, and read the second half as a rule.
        let short = |text: &str| {
            text.lines().map(|line| comment(&line.chars().take(180).collect::<String>())).collect::<String>()
        };
        let mut text = short(to.title) + &comment(COLUMNS);
        for (key, rule) in self.found(config) {
            text += &format!("{}{rule}\n", short(&(to.purpose)(key, rule.bytes)));
        }
        if !self.rules.0.is_empty() {
            text += &format!("{}{}", comment("Kept from the starting file"), self.rules);
        }
        Ok(vec![
            (TUNER_RULES, text),
            (SCRIPT, script(&self.values(to.folder.join(TUNER_RULES).display()), "", to.title)?),
        ])
    }

    fn lookups(&self, record: &Record, _: &Job) -> Vec<Lookup> {
        let selected = record.decisions.iter().filter(|decision| decision.choice.algorithm.contains('/'));
        let lookup = |decision: &Decision| {
            let knob = Knob {
                file: File::Tuner,
                collective: decision.choice.operation.collective,
                level: Level::Global,
            };
            Lookup { knob, ranks: decision.ranks, bytes: Some(decision.choice.bytes) }
        };
        selected.map(lookup).collect()
    }

    fn options(&self, lookup: &Lookup) -> Vec<Vec<Choice>> {
        let function = Function::of(lookup.knob.collective);
        let is_long = lookup.bytes > Some(LONG_BYTES);
        let channels = if is_long { &CHANNELS[CHANNELS.len() - 2..] } else { &CHANNELS };
        let pairs = Algorithm::VARIANTS
            .iter()
            .flat_map(|&algorithm| GpuProtocol::VARIANTS.iter().map(move |&protocol| (algorithm, protocol)));
        pairs
            .filter(|&(algorithm, protocol)| {
                function.is_some_and(|function| algorithm.implements(function, protocol))
            })
            .filter(|&(_, protocol)| !is_long || protocol != GpuProtocol::Ll)
            .map(|(algorithm, protocol)| {
                channels.iter().map(|&count| Choice::Tuner(algorithm, protocol, count)).collect()
            })
            .collect()
    }

    fn spreads(&self) -> bool {
        false
    }
}
