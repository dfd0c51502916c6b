//! One variant's workload on one node count, checked and ready to run.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use collsim_models::{Bytes, Cluster, Diagnostic, Result, Time};
use collsim_sim::comm::{CallSpec, Counts, Finished, Sampling, WorldCall, alone_in};
use collsim_sim::engine::{self, Load, Options};
use collsim_sim::{Collective, Operation};

use super::communicators::{Axes, Communicator, Split};
use super::extrapolate::{Tally, extrapolate};
use super::format::{CallStep, Progress, Step};
use super::program::Run;
use super::schedule::{MAX_STREAMS, Passes, Schedule, all_passes, leaves};
use super::{CallTiming, Timing};
use crate::fields::{Datatype, Named};
use crate::limits::{MAX_OPEN_MESSAGES, MAX_SIMULATED_MESSAGES, MAX_STRANDS, within};
use crate::{Case, Effort, Setup, Shortcut};

/// A call of the file on the communicators of its split.
pub(super) struct Planned {
    pub split: usize,
    /// One for each size of communicator, ascending.
    pub calls: Vec<WorldCall>,
    /// On the communicator of rank 0.
    load: Load,
}

impl Planned {
    pub fn on_ranks(&self, ranks: u32) -> &WorldCall {
        &self.calls[self.calls.partition_point(|call| call.ranks() < ranks)]
    }
}

pub struct Job<'s> {
    pub(super) setup: &'s Setup,
    pub(super) cluster: Arc<Cluster>,
    steps: &'s [Step],
    pub(super) splits: Vec<Split>,
    /// By leaf.
    pub(super) calls: Vec<Option<Planned>>,
    pub(super) progress: Progress,
    /// Of entering the library.
    pub(super) overhead: Time,
}

/// `in_background` makes an MPI call non-blocking.
fn call_on(setup: &Setup, step: &CallStep, in_background: bool, ranks: u32) -> Result<WorldCall> {
    let (scenario, Operation { collective, nonblocking }) = (&setup.scenario, step.collective);
    let blocks = if collective.is_blockwise() { u64::from(ranks) } else { 1 };
    let bytes = match (step.size, step.block) {
        (None, None) if collective == Collective::Barrier => 0,
        (Some(size), None) if collective != Collective::Barrier => size.0.div_ceil(blocks),
        (None, Some(block)) if collective.is_blockwise() => block.0,
        _ => {
            let needs = match collective {
                Collective::Barrier => "has no size",
                _ if collective.is_blockwise() => "needs either a `size` or a `block`",
                _ => "needs a `size`, and has no blocks",
            };
            return Err(Diagnostic::error(format!("{collective} {needs}")));
        }
    };
    if step.root.is_some() && !collective.is_rooted() {
        return Err(Diagnostic::error(format!("{collective} has no root")));
    }
    let default = if bytes.is_multiple_of(4) { Datatype::Float32 } else { Datatype::Uint8 };
    let datatype = step.datatype.or(scenario.datatype).map_or(default, |Named(datatype)| datatype);
    let has_both_forms =
        !scenario.uses_nccl() && !matches!(collective, Collective::Pingpong | Collective::Sendrecv);
    let operation = Operation { collective, nonblocking: nonblocking || (in_background && has_both_forms) };
    let counts = Counts::Uniform(bytes.div_ceil(datatype.bytes().into()));
    let spec = CallSpec { root: step.root.unwrap_or(0), ..setup.spec(operation, counts, datatype) };
    setup.library.admits(&spec)?;
    spec.on(ranks)
}

impl<'s> Job<'s> {
    pub fn new(setup: &'s Setup, cluster: Arc<Cluster>) -> Result<Job<'s>> {
        let scenario = &setup.scenario;
        let steps = scenario.steps()?;
        let axes = Axes::new(scenario.grid.as_ref(), cluster.ranks());
        let axes = axes.map_err(|error| scenario.blame(error, "grid", ":"))?;
        let (mut names, mut splits, mut calls) = (Vec::new(), Vec::new(), Vec::new());
        for (leaf, _) in leaves(steps, &all_passes) {
            let (Step::Call(step) | Step::Start(step)) = leaf else {
                calls.push(None);
                continue;
            };
            let name: BTreeSet<String> =
                step.on().split(',').map(|axis| axis.trim().to_lowercase()).collect();
            let split = names.iter().position(|known| *known == name).unwrap_or(names.len());
            if split == MAX_STREAMS {
                return Err(Diagnostic::error(format!("the limit is {MAX_STREAMS} kinds of communicator")));
            } else if split == names.len() {
                let new = Split::new(&cluster, &axes, step.on());
                splits.push(new.map_err(|error| scenario.blame(error, "on:", step.on()))?);
                names.push(name);
            }
            let sizes: BTreeSet<u32> =
                splits[split].communicators.iter().map(|one| one.group.size()).collect();
            let on = |ranks| call_on(setup, step, matches!(leaf, Step::Start(_)), ranks);
            let blame = |error| scenario.blame(error, "collective", &step.collective.to_string());
            let sized: Vec<WorldCall> = sizes.into_iter().map(on).collect::<Result<_>>().map_err(blame)?;
            let mut planned = Planned { split, calls: sized, load: Load::default() };
            let Communicator { cluster, group } = &splits[split].communicators[0];
            let library = setup.library.open(cluster)?;
            planned.load = engine::estimate_in(
                &*library,
                planned.on_ranks(group.size()),
                group,
                engine::Rigour::Checked,
            );
            calls.push(Some(planned));
        }
        let (progress, overhead) = match scenario.uses_nccl() {
            true => (Progress::Thread, Time::ZERO),
            false => (scenario.progress.unwrap_or_default(), cluster.machine().mpi.call_overhead),
        };
        Ok(Job { setup, cluster, steps, splits, calls, progress, overhead })
    }

    /// The leaves that are calls: their number, text, plan, and how often they are made.
    fn planned(&self, passes: Passes) -> impl Iterator<Item = (usize, &CallStep, &Planned, u64)> {
        let all = leaves(self.steps, passes).into_iter().zip(&self.calls).enumerate();
        all.filter_map(|(leaf, ((step, count), planned))| match step {
            Step::Call(step) | Step::Start(step) => Some((leaf, step, planned.as_ref()?, count)),
            _ => None,
        })
    }

    /// Each call on the communicator of rank 0, and how often it is made. They are for looking at: such a
    /// case cannot be simulated on its own.
    pub fn cases(&self) -> Vec<(Case<'s>, u64)> {
        let case = |(_, _, planned, count): (_, _, &Planned, _)| {
            let cluster = self.splits[planned.split].communicators[0].cluster.clone();
            let call = planned.on_ranks(cluster.ranks()).clone();
            let arguments = call.arguments(0);
            let size = Bytes(arguments.send.bytes().max(arguments.recv.bytes()));
            (Case { setup: self.setup, cluster, size, call }, count)
        };
        self.planned(&all_passes).map(case).collect()
    }

    /// What rank 0 chooses for a call.
    fn algorithm(&self, planned: &Planned) -> Result<String> {
        let Communicator { cluster, group } = &self.splits[planned.split].communicators[0];
        let (library, call) = (self.setup.library.open(cluster)?, planned.on_ranks(group.size()));
        let sampling = Sampling::least(engine::SHORTEST_LOOP);
        Ok(alone_in(&*library, call.arguments(0), 0, group, sampling).record.algorithm())
    }

    /// Refuses at once a simulation that could not finish.
    fn check_size(&self, schedule: &Schedule, passes: Passes) -> Result<()> {
        let ranks = self.cluster.ranks();
        let (mut messages, mut open, mut strands) = (0.0, 0.0_f64, 0.0_f64);
        for (_, _, Planned { split, load, .. }, count) in self.planned(passes) {
            let copies = f64::from(ranks) / f64::from(self.splits[*split].communicators[0].group.size());
            messages += count as f64 * copies * load.messages;
            (open, strands) = (open.max(copies * load.open_messages), strands.max(copies * load.strands));
        }
        strands += f64::from(ranks) * schedule.streams.len() as f64;
        if let Progress::Every(interval) = self.progress {
            let polls = |(leaf, count): (&Step, u64)| match leaf {
                Step::Compute(time) => count as f64 * (time.0 / interval.0) as f64,
                _ => 0.0,
            };
            messages += f64::from(ranks) * leaves(self.steps, passes).into_iter().map(polls).sum::<f64>();
        }
        let subject = format_args!("the workload on {ranks} ranks");
        within(subject, messages, "messages and polls to simulate", MAX_SIMULATED_MESSAGES)?;
        within(subject, open, "messages in flight", MAX_OPEN_MESSAGES)?;
        within(subject, strands, "ranks, streams and thread blocks at work", MAX_STRANDS)
    }

    fn schedule(&self, passes: Passes) -> Result<Schedule> {
        let split_of = |planned: &Option<Planned>| planned.as_ref().map_or(0, |planned| planned.split);
        let queues = self.setup.scenario.uses_nccl().then(|| Vec::from_iter(self.calls.iter().map(split_of)));
        let schedule = Schedule::new(self.steps, passes, queues.as_deref());
        let schedule = schedule.map_err(|error| self.setup.scenario.blame(error, "workload", ":"))?;
        self.check_size(&schedule, passes).map(|()| schedule)
    }

    fn simulate(&self, schedule: &Schedule, effort: &Effort) -> Result<(Finished, Tally)> {
        let run = Run::new(self, schedule)?;
        let options = Options {
            seed: self.cluster.seed(),
            batches_rates: effort.shortcuts(),
            interrupt: effort.interrupt.clone(),
            ..Options::default()
        };
        let finished = engine::simulate(&self.cluster, &run, options)?;
        let (step, messages) = (finished.last_end().0 as f64, finished.record.messages as f64);
        Ok((finished, Tally { step, messages, spent: run.spent.take() }))
    }

    /// With repeats, the timing is that of the median one.
    pub fn predict(&self, effort: &Effort) -> Result<Timing> {
        let once = |seed: Option<u64>| match seed {
            Some(seed) => {
                Job::new(self.setup, (*self.cluster).clone().with_seed(seed)?.into())?.predict_once(effort)
            }
            None => self.predict_once(effort),
        };
        let (timing, percentiles) =
            self.setup.scenario.repeated(&self.cluster, once, |timing| timing.step)?;
        Ok(Timing { percentiles, ..timing })
    }

    fn predict_once(&self, effort: &Effort) -> Result<Timing> {
        let sample = RefCell::new(None);
        let run = |passes: Passes| {
            let schedule = self.schedule(passes)?;
            // A call that shares the rank's processor is seen to end only after compute, which hides a backlog.
            if schedule.spans_passes && self.progress != Progress::Thread {
                return Ok(None);
            }
            let (finished, tally) = self.simulate(&schedule, effort)?;
            Ok(sample.borrow_mut().insert(finished).record.completed.then_some(tally))
        };
        let estimate =
            if effort.exact || !self.cluster.steps_repeat() { None } else { extrapolate(self.steps, run)? };
        let shortcut = estimate.is_some().then_some(Shortcut::SteadyState);
        let (finished, tally) = match sample.take().zip(estimate) {
            Some(sampled) => sampled,
            None => self.simulate(&self.schedule(&all_passes)?, effort)?,
        };
        if Time::from_ps(tally.step) == Time::NEVER {
            return Err(Diagnostic::error(
                "the workload lasts longer than the 213 days that can be simulated",
            ));
        }
        let call = |((leaf, step, planned, count), (case, _)): ((usize, &CallStep, _, _), (Case, _))| {
            Ok(CallTiming {
                name: step.name(),
                operation: case.call.spec().operation,
                on: step.on().into(),
                ranks: case.cluster.ranks(),
                nodes: case.cluster.placement().nodes(),
                size: case.size,
                algorithm: self.algorithm(planned)?,
                count,
                total: Time::from_ps(tally.spent[leaf].total),
                exposed: Time::from_ps(tally.spent[leaf].exposed),
            })
        };
        let outside_calls = tally.spent.iter().zip(&self.calls).filter(|(_, call)| call.is_none());
        Ok(Timing {
            variant: self.setup.label(),
            machine: self.cluster.machine().name.clone(),
            library: self.setup.library.name(),
            nodes: self.cluster.placement().nodes(),
            ranks: self.cluster.ranks(),
            step: finished.record.completed.then(|| Time::from_ps(tally.step)),
            percentiles: None,
            machine_values: self.setup.scenario.set.clone(),
            compute: Time::from_ps(outside_calls.map(|(spent, _)| spent.total).sum()),
            calls: self.planned(&all_passes).zip(self.cases()).map(call).collect::<Result<_>>()?,
            messages: tally.messages.round() as u64,
            hazards: finished.record.hazards,
            shortcuts: shortcut
                .into_iter()
                .chain(finished.batched_rates.then_some(Shortcut::BatchedRates))
                .collect(),
        })
    }
}
