//! Open MPI from 4.1 on: HAN's choice of a component, and tuned's algorithms on every communicator.

use collsim_models::{Buffers, Diagnostic, Result};
use collsim_sim::Collective::{self, *};
use collsim_sim::Operation;
use collsim_sim::comm::Record;
use collsim_sim::libraries::{Preloaded, Settings};
use collsim_sim::rules::han::{self, Algorithm, Component, HanRules, Level, Spelling, has_rules_for};
use collsim_sim::rules::mca::value;
use collsim_sim::rules::tuned::{self, Syntax, Traits, TunedRules, algorithm_names};
use collsim_sim::rules::{Reading, Release};

use super::super::Options;
use super::super::config::{Choice, Config, File, Knob, Lookup, Recipe};
use super::super::jobs::Job;
use super::ompi_parameters::chains_the_nodes;
use super::{
    Destination, Group, HAN_RULES, Space, TUNED_JSON, TUNED_RULES, Values, assign, flattened, mca_files,
};
use crate::Setup;

const HAN_PRIORITY: &str = "coll_han_priority";
const TUNED_PRIORITY: i64 = 30;
/// How a decision's reason names a rule of tuned.
const RULE_OF_TUNED: &str = ", the rule for ";

/// The non-blocking collectives whose algorithm a parameter of libnbc selects.
const NONBLOCKING: [Collective; 6] = [Allgather, Allreduce, Bcast, Exscan, Reduce, Scan];
/// A deep pipeline is slow to simulate, so large communicators try fewer and longer segments.
const SEGMENTS_OF_ALL_RANKS: u64 = 1 << 17;
const SEGMENT_POWERS: std::ops::RangeInclusive<u32> = 10..=23;
/// Each message is a system call and packets of its own, whose work in the kernel the model does not see.
const LEAST_TCP_SEGMENT: u64 = 16 << 10;
/// Gather has one segment, which goes ahead of the rest of each block.
const GATHER_HEADS: [u32; 3] = [1 << 10, 16 << 10, 32 << 10];
const CHAIN_FANOUTS: [u32; 2] = [2, 4];
const RADICES: [u32; 3] = [2, 4, 8];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Han {
    On,
    /// Off by default, as in 4.1. Rules switch it on, and hand all other calls back.
    Dormant,
    /// The user has ranked it below tuned.
    Off,
}

pub struct OpenMpi {
    pub release: Release,
    pub commutative_only: bool,
    full_counts: bool,
    pub han: Han,
    /// Whether Open MPI is likely to be built with coll/cuda.
    has_gpus: bool,
    /// Whether measurements have shown the effects of TCP.
    uses_tcp: bool,
    pub has_host_buffers: bool,
    /// The starting configuration.
    pub values: Values,
    pub han_rules: HanRules,
    pub tuned_rules: TunedRules,
}

impl OpenMpi {
    pub fn new(
        start: &Setup,
        release: Release,
        values: Values,
        options: &Options,
    ) -> (OpenMpi, Vec<Diagnostic>) {
        let mut values = flattened(values);
        let mut take_file = |switch, file| {
            let is_on = values.get(switch).is_some_and(|text| value::boolean(text) == Ok(true));
            (values.remove(file).filter(|path| is_on && !path.is_empty()), is_on)
        };
        let ((han_file, _), (tuned_file, is_dynamic)) = (
            take_file(han::SWITCH_PARAMETER, han::FILE_PARAMETER),
            take_file(tuned::SWITCH_PARAMETER, tuned::FILE_PARAMETER),
        );
        values.remove(han::SWITCH_PARAMETER);
        // Switching the rules on would wake forced algorithms that had no effect.
        values.retain(|name, _| {
            is_dynamic || !(name.starts_with("coll_tuned_") && name.ends_with("_algorithm"))
        });
        let han_rules =
            han_file.and_then(|path| Reading::of_file(path.as_ref(), release, HanRules::read).rules);
        let tuned_rules =
            tuned_file.and_then(|path| Reading::of_file(path.as_ref(), release, TunedRules::read).rules);
        let han = match values.get(HAN_PRIORITY).map(|text| value::integer(text).0) {
            Some(priority) if priority <= TUNED_PRIORITY => Han::Off,
            None if release.major < 5 => Han::Dormant,
            _ => Han::On,
        };
        let mut space = OpenMpi {
            release,
            commutative_only: options.commutative_only,
            full_counts: options.full_counts,
            han,
            has_gpus: start.machine.as_ref().is_some_and(|machine| !machine.node.gpus.is_empty()),
            uses_tcp: start.machine.as_ref().is_some_and(|machine| machine.mpi.queues_replies()),
            has_host_buffers: start.scenario.buffers.is_none_or(|buffers| buffers.0 == Buffers::Host),
            values,
            han_rules: han_rules.filter(|_| han == Han::On).unwrap_or_default(),
            tuned_rules: tuned_rules.unwrap_or_default(),
        };
        let notes = space.drop_unsafe_rules();
        (space, notes)
    }

    /// Whether a rule that hands this collective to HAN brings no hazard that the start did not have.
    fn han_is_safe(&self, collective: Collective) -> bool {
        match collective {
            _ if self.release.major >= 5 => true,
            // Both lose data on some placements.
            Gather | Scatter => false,
            // Only `simple` is sound, and its fallback crashes beneath coll/cuda.
            Allreduce | Reduce => self.han == Han::Dormant && !self.has_gpus,
            _ => true,
        }
    }

    /// Whether one tuned rule must serve all sizes. Tuned looks its rules up by the send count, which MPI ignores
    /// away from a scatter's root and at a root that gathers in place. Ranks that pass 0 there would choose
    /// another algorithm than the rest, and hang.
    pub fn needs_one_rule(&self, collective: Collective) -> bool {
        matches!(collective, Gather | Scatter) && !self.full_counts
    }

    /// The component that makes HAN pass a call on to a flat algorithm.
    pub fn flat(&self, collective: Collective) -> Component {
        match collective {
            Allreduce if !self.release.dialect().han_delegates_allreduce => Component::Libnbc,
            Gatherv | Scatterv => Component::Basic,
            _ => Component::Tuned,
        }
    }

    fn han_options(&self, collective: Collective) -> Vec<Choice> {
        let pipelines =
            matches!(collective, Allreduce | Bcast | Reduce) && self.release.dialect().han_algorithms;
        let algorithms = match pipelines {
            _ if !self.han_is_safe(collective) => &[][..],
            true => &[Algorithm::Simple, Algorithm::Intra],
            false => &[Algorithm::Default],
        };
        // Before 6.0 adapt would have to outrank libnbc, and so take the application's non-blocking calls.
        // As the lowest component, it has none to pass a non-commutative operation on to.
        let suits_adapt = collective == Bcast || (collective == Reduce && self.commutative_only);
        let adapt = (self.release.major >= 6 && suits_adapt).then_some(Component::Adapt);
        let others = [self.flat(collective)]
            .into_iter()
            .chain(adapt)
            .map(|other| Choice::Han(other, Algorithm::Default));
        others.chain(algorithms.iter().map(|&algorithm| Choice::Han(Component::Han, algorithm))).collect()
    }

    fn least_segment(&self, lookup: &Lookup) -> u64 {
        let most_segments = (SEGMENTS_OF_ALL_RANKS / u64::from(lookup.ranks)).clamp(64, 4096);
        let least = (lookup.bytes.unwrap_or(0) / most_segments).next_power_of_two();
        least.clamp(if self.uses_tcp { LEAST_TCP_SEGMENT } else { 1 }, 1 << SEGMENT_POWERS.end())
    }

    fn tuned_options(&self, lookup: &Lookup) -> Vec<Vec<Choice>> {
        let (collective, bytes) = (lookup.knob.collective, lookup.bytes.unwrap_or(0));

        let mut ladders = Vec::new();
        for algorithm in 1..algorithm_names(collective, self.release).len() as u32 {
            let traits = Traits::of(collective, algorithm, self.release);
            // Without a limit on requests, `linear_sync` is `linear`.
            let is_twin = collective == Alltoall && traits.uses_max_requests;
            if is_twin || traits.needs_two_ranks || (traits.needs_commutativity && !self.commutative_only) {
                continue;
            }
            let fanouts = match traits.uses_fanout {
                _ if traits.fanout_is_radix => &RADICES[..],
                true => &CHAIN_FANOUTS,
                false => &[0],
            };
            for &fanout in fanouts {
                let plain = tuned::Choice { algorithm, fanout, ..tuned::Choice::default() };
                let segments = SEGMENT_POWERS.map(|power| 1u32 << power).filter(|segment| match collective {
                    _ if !traits.uses_segments => false,
                    Gather => GATHER_HEADS.contains(segment),
                    _ => (self.least_segment(lookup)..bytes).contains(&u64::from(*segment)),
                });
                let segmented = segments.map(|segment_bytes| tuned::Choice { segment_bytes, ..plain });

                ladders.push(segmented.chain([plain]).map(Choice::Tuned).collect());
            }
        }
        ladders
    }

    fn syntax(&self) -> Syntax {
        Syntax::newest(self.release)
    }

    /// All parameters, with the files named as given, and the rules that the files hold.
    fn deployment(
        &self,
        config: &Config,
        to: &Destination,
    ) -> (Values, [(&'static str, bool); 2], Preloaded) {
        let (han, tuned) = (self.merged_han(config, to.purpose), self.merged_tuned(config, to.purpose));
        let tuned_name = if self.syntax() == Syntax::Json { TUNED_JSON } else { TUNED_RULES };
        let files = [(HAN_RULES, !han.collectives.is_empty()), (tuned_name, !tuned.collectives.is_empty())];
        let mut values = self.values.clone();
        values.extend(config.parameters.clone());
        for ((name, is_needed), (switch, file)) in files.into_iter().zip([
            (han::SWITCH_PARAMETER, han::FILE_PARAMETER),
            (tuned::SWITCH_PARAMETER, tuned::FILE_PARAMETER),
        ]) {
            if is_needed {
                values.extend([assign(switch, 1), assign(file, to.folder.join(name).display())]);
            }
        }
        if self.han == Han::Dormant && files[0].1 {
            values.extend([assign(HAN_PRIORITY, 35)]);
            let reductions =
                [Allreduce, Reduce].into_iter().filter(|&collective| self.han_is_safe(collective));
            values
                .extend(reductions.map(|collective| assign(format!("coll_han_use_simple_{collective}"), 1)));
        }
        (values, files, Preloaded { han: Some(han), tuned: Some(tuned), ..Preloaded::default() })
    }
}

impl Space for OpenMpi {
    fn operations(&self) -> Vec<Operation> {
        let is_steered = |&collective: &Collective| {
            !algorithm_names(collective, self.release).is_empty() || has_rules_for(collective, self.release)
        };
        let nonblocking = NONBLOCKING.map(|collective| Operation { collective, nonblocking: true });
        let nonblocking =
            nonblocking.into_iter().filter(|call| self.has_host_buffers || !call.collective.reduces());
        Collective::MPI.iter().copied().filter(is_steered).map(Operation::from).chain(nonblocking).collect()
    }

    fn settings(&self, config: &Config) -> Settings {
        let nowhere = Destination { folder: "".as_ref(), title: "", purpose: &|_, _| String::new() };
        let (values, _, preloaded) = self.deployment(config, &nowhere);
        Settings { mca: values.into_iter().collect(), preloaded, ..Settings::default() }
    }

    fn files(&self, config: &Config, to: &Destination) -> Result<Vec<(&'static str, String)>> {
        let (values, names, Preloaded { han, tuned, .. }) = self.deployment(config, to);
        let written = [
            han.unwrap_or_default().write(self.release, Spelling::Names, to.title),
            tuned.unwrap_or_default().write(self.release, self.syntax(), to.title),
        ];
        let needed = names.into_iter().zip(written).filter(|((_, is_needed), _)| *is_needed);
        Ok(needed.map(|((name, _), file)| (name, file.text)).chain(mca_files(&values, to.title)?).collect())
    }

    fn lookups(&self, record: &Record, job: &Job) -> Vec<Lookup> {
        let mut lookups = Vec::new();
        for decision in record.decisions.iter().filter(|decision| !decision.choice.operation.nonblocking) {
            let (choice, ranks) = (decision.choice, decision.ranks);
            let (collective, level) =
                (choice.operation.collective, choice.level.parse().unwrap_or(Level::Global));
            // A tuned rule counts all blocks where HAN and the fixed decision count one.
            let is_blocked =
                matches!(collective, Allgather | Alltoall | Gather | ReduceScatterBlock | Scatter);
            let blocks = if is_blocked { u64::from(ranks) } else { 1 };
            let is_ruled = choice.component == "tuned" && decision.reason.contains(RULE_OF_TUNED);
            let block = if is_ruled { choice.bytes / blocks } else { choice.bytes };
            let has_size = !matches!(collective, Alltoallv | Barrier | Exscan | Gatherv | Scan | Scatterv);
            let mut ask = |file, bytes| {
                let has_size = has_size && !(file == File::Tuned && self.needs_one_rule(collective));
                let lookup = Lookup {
                    knob: Knob { file, collective, level },
                    ranks,
                    bytes: has_size.then_some(bytes),
                };
                lookups.extend((!lookups.contains(&lookup)).then_some(lookup));
            };
            let reaches_han = self.han != Han::Off && level == Level::Global && job.nodes > 1;
            if reaches_han && collective != Allgatherv && has_rules_for(collective, self.release) {
                ask(File::Han, block);
            }
            if choice.component == "tuned"
                || (choice.component == "basic" && matches!(collective, Exscan | Scan))
            {
                ask(File::Tuned, block * blocks);
            }
        }
        lookups
    }

    fn segment(&self, record: &Record) -> Option<u64> {
        let (top, steps) = record.decisions.split_first()?;
        let is_pipeline = (top.choice.component, top.choice.algorithm) == ("han", "intra")
            && matches!(top.choice.operation.collective, Allreduce | Bcast | Reduce);
        steps.iter().map(|step| step.choice.bytes).max().filter(|_| is_pipeline)
    }

    fn options(&self, lookup: &Lookup) -> Vec<Vec<Choice>> {
        match lookup.knob.file {
            File::Han => {
                self.han_options(lookup.knob.collective).into_iter().map(|choice| vec![choice]).collect()
            }
            _ => self.tuned_options(lookup),
        }
    }

    fn coarsened(&self, mut choice: Choice, lookup: &Lookup) -> Choice {
        if let Choice::Tuned(tuned::Choice { segment_bytes: bytes @ 1.., .. }) = &mut choice
            && lookup.knob.collective != Gather
        {
            *bytes = (*bytes).max(self.least_segment(lookup) as u32);
        }
        choice
    }

    fn groups(&self) -> Vec<Group> {
        let pipelines = [Bcast, Reduce, Allreduce]
            .into_iter()
            .filter(|&collective| self.han != Han::Off && (self.release.major >= 5 || collective == Bcast));
        pipelines
            .map(|collective| self.pipeline_group(collective))
            .chain(NONBLOCKING.map(|call| self.libnbc_group(call)))
            .collect()
    }

    fn way_round(&self, config: &Config) -> Recipe {
        let way = |collective: Collective| {
            // HAN's simple reduce uses the same modules as its pipeline.
            let choice = match collective != Reduce && self.release.dialect().han_algorithms {
                true => Choice::Han(Component::Han, Algorithm::Simple),
                false => Choice::Han(self.flat(collective), Algorithm::Default),
            };
            (Knob { file: File::Han, collective, level: Level::Global }, choice)
        };
        [Bcast, Reduce, Allreduce]
            .into_iter()
            .filter(|&it| chains_the_nodes(&config.parameters, it))
            .map(way)
            .collect()
    }

    fn counts_elements(&self, collective: Collective) -> bool {
        matches!(collective, Allreduce | Bcast | Reduce)
    }
}
