//! The collectives, sizes and job shapes that are worth looking at, by what the rule files name.

use std::collections::BTreeSet;
use std::path::Path;

use collsim_models::Result;
use collsim_models::diagnostic::read_bytes;
use collsim_sim::rules::han::HanRules;
use collsim_sim::rules::ml::MlConfig;
use collsim_sim::rules::nccl::tuner;
use collsim_sim::rules::tuned::TunedRules;
use collsim_sim::rules::{Reading, Release, Span};
use collsim_sim::{Collective, Operation};

use super::release_of;
use crate::Scenario;
use crate::fields::List;

/// A file's thresholds add job shapes only up to this many ranks, and only so many of them.
const MAX_DEFAULT_RANKS: u64 = 4096;
const MAX_DEFAULT_SHAPES: usize = 24;

/// Where the rule files of some configurations may change their minds.
#[derive(Default)]
pub(super) struct Thresholds {
    collectives: BTreeSet<Collective>,
    ranks: BTreeSet<u64>,
    pub bytes: BTreeSet<u64>,
}

/// The rules of a file as the library reads them and as they were meant.
fn readings<T>(
    path: Option<&Path>,
    release: Release,
    read: fn(&[u8], Release) -> Reading<T>,
) -> impl Iterator<Item = T> {
    path.map(|path| Reading::of_file(path, release, read))
        .into_iter()
        .flat_map(|reading| [reading.rules, reading.meant])
        .flatten()
}

impl Thresholds {
    pub fn add(&mut self, scenario: &Scenario) {
        let edges = |span: Span| [span.min, span.max.saturating_add(1)];
        if scenario.uses_nccl() {
            use Collective::*;
            self.collectives.extend([Allgather, Allreduce, Bcast, Reduce, ReduceScatter]);
            let files = scenario.env.iter().filter(|(name, _)| name == tuner::FILE_VARIABLE);
            let files = files.filter_map(|(_, path)| tuner::read(&read_bytes(path.as_ref()).ok()?).rules);
            for rule in files.flat_map(|rules| rules.0) {
                self.ranks.extend(u64::try_from(rule.conditions[1]));
                self.bytes.extend(edges(rule.bytes));
            }
        }
        let Some(release) = release_of(scenario) else { return };
        for rules in
            readings(scenario.han_rules.as_deref(), release, HanRules::read).flat_map(|file| file.collectives)
        {
            self.collectives.extend(rules.id.collective());
            for block in rules.levels.iter().flat_map(|level| &level.blocks) {
                self.ranks.insert(block.min_ranks);
                self.bytes.extend(block.rules.iter().map(|rule| rule.min_bytes));
            }
        }
        for rules in readings(scenario.tuned_rules.as_deref(), release, TunedRules::read)
            .flat_map(|file| file.collectives)
        {
            self.collectives.extend(rules.id.collective());
            for block in &rules.blocks {
                self.ranks.extend(edges(block.ranks));
                self.bytes.extend(block.rules.iter().flat_map(|rule| edges(rule.bytes)));
            }
        }
        let sections =
            readings(scenario.ml_config.as_deref(), release, MlConfig::read).flat_map(|file| file.sections);
        self.collectives.extend(sections.map(|section| section.operation.collective));
    }

    /// Fills in the collectives, sizes and job shapes that the user left open.
    pub fn complete(&self, mut scenario: Scenario, has_levels: bool) -> Result<Scenario> {
        use Collective::*;
        let usual = [Allgather, Allreduce, Alltoall, Barrier, Bcast, Gather, Reduce, Scatter];
        let collectives = if self.collectives.is_empty() { usual.into() } else { self.collectives.clone() };
        scenario.collective.get_or_insert(List(collectives.into_iter().map(Operation::from).collect()));

        let machine = scenario.load_machine()?;
        let largest =
            self.bytes.range(..=1 << 30).next_back().map_or(0, |bytes| 2 * bytes.next_power_of_two());
        scenario.sizes.get_or_insert(format!("1:{}", largest.max(64 << 20)).parse()?);
        if scenario.rank_nodes.is_some() {
            return Ok(scenario);
        }
        let default_ppn = machine
            .as_ref()
            .map_or(if has_levels { 4 } else { 1 }, |machine| machine.default_ranks_per_node());
        if let [ppn] = scenario.ppn.get_or_insert(List(vec![default_ppn])).0[..] {
            let ppn = u64::from(ppn.max(1));
            // Costs are simulated, so with a machine there are fewer shapes.
            let usual: &[u64] = if machine.is_some() { &[2, 8] } else { &[2, 4, 8, 16, 32, 64, 128, 256] };
            // A threshold may count all ranks, or the nodes of an inter-node communicator.
            let at_thresholds = self.ranks.iter().flat_map(|&ranks| [ranks.div_ceil(ppn), ranks]);
            let mut nodes = BTreeSet::from_iter(usual.iter().copied());
            let fitting = at_thresholds.filter(|&nodes| (2..=MAX_DEFAULT_RANKS / ppn).contains(&nodes));
            let most_nodes = machine.and_then(|machine| machine.nodes).map_or(u64::MAX, u64::from);
            nodes.extend(fitting.take(MAX_DEFAULT_SHAPES));
            nodes.retain(|&nodes| nodes <= most_nodes);
            nodes.extend(nodes.is_empty().then_some(1));
            scenario.nodes.get_or_insert(List(nodes.into_iter().map(|nodes| nodes as u32).collect()));
        }
        Ok(scenario)
    }
}
