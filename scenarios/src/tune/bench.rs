//! Tries a configuration on a call: what it decides, which is cheap, and how long it takes, which is not.
//!
//! Two configurations that make a call run the same algorithms with the same messages share one simulation.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use collsim_models::{Bytes, Diagnostic, Result, Time};
use collsim_sim::comm::{Collectives, Counts, Detail, Record, Solo, WorldCall};
use collsim_sim::engine::{self, Rigour};
use collsim_sim::libraries::{self, Library};
use collsim_sim::{Collective, Operation};
use serde::{Deserialize, Serialize};

use super::config::{CollectiveSet, Config, Lookup};
use super::jobs::{Job, Role};
use super::spaces::Space;
use crate::journal::{Journal, digest};
use crate::{Case, Effort, Setup};

/// The widest element in common use.
pub const WIDE_ELEMENT: u32 = 8;

/// One call on one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Probe {
    pub job: usize,
    pub operation: Operation,
    /// With elements of [`WIDE_ELEMENT`] bytes. Some algorithms give way to slow ones when elements are few.
    pub wide: bool,
    pub size: u64,
}

impl Probe {
    /// It sorts before all of the job's.
    pub fn first_of(job: usize) -> Probe {
        Probe { job, operation: Collective::MPI[0].into(), wide: false, size: 0 }
    }
}

/// What a configuration decides for a probe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seen {
    /// Of the call, its algorithms and its messages.
    pub print: u64,
    /// Of the algorithms alone.
    pub algorithms: u64,
    pub lookups: Vec<Lookup>,
    /// The call's own and those that it is built from.
    pub collectives: CollectiveSet,
    /// The segment size, if the whole call is a pipeline of like steps.
    pub segment: Option<u64>,
    /// Of the rules and rows of tables that chose its algorithms.
    pub grounds: u64,
    pub is_hazard: bool,
    /// Messages of a shortened run, if every rank had as many as the first.
    pub work: u64,
    pub rigour: Rigour,
}

/// What a simulation has found, in picoseconds.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Known {
    Time(u64),
    Above(u64),
    /// For the work limit.
    TooLarge,
}

pub struct Bench<'t> {
    pub space: &'t dyn Space,
    pub jobs: &'t [Job],
    /// The starting configuration.
    pub start: &'t Setup,
    pub blank: &'t Config,
    pub effort: &'t Effort,
    /// By print.
    pub journal: Journal<Known>,
    /// Of everything but the probe and the configuration that a time depends on.
    pub context: u64,
    /// A simulation with more messages, once its loops are shortened, is not run.
    pub work_limit: u64,
    /// Simulates no call roughly.
    pub thorough: bool,
    /// By print. These beat simulations.
    pub measured: HashMap<u64, Time>,
    pub progress: &'t (dyn Fn() + Sync),
}

impl Bench<'_> {
    /// The library with `config`, for one job.
    pub fn load(&self, config: &Config, job: usize) -> Result<Setup> {
        let settings = self.space.settings(&config.narrowed(self.jobs[job].sizes()));
        Ok(self.setup(libraries::load(&self.start.library.name(), &settings)?.library))
    }

    pub fn setup(&self, library: Box<dyn Library>) -> Setup {
        let Setup { scenario, machine, .. } = self.start;
        Setup { scenario: scenario.clone(), machine: machine.clone(), library, diagnostics: Vec::new() }
    }

    fn check_interrupt(&self) -> Result<()> {
        match self.effort.interrupt.load(Ordering::Relaxed) {
            true => Err(Diagnostic::error("interrupted").help("the same command goes on from here")),
            false => Ok(()),
        }
    }

    fn call(&self, probe: Probe) -> Result<WorldCall> {
        let ranks = self.jobs[probe.job].ranks();
        let mut spec = self.start.call(probe.operation, Bytes(probe.size), ranks)?;
        if let (true, Counts::Uniform(count)) = (probe.wide, &mut spec.counts) {
            *count = *count * u64::from(spec.element) / u64::from(WIDE_ELEMENT);
            spec.element = WIDE_ELEMENT;
        }
        spec.on(ranks)
    }

    /// The library on a job, for asking about many calls.
    pub fn open<'s>(&'s self, setup: &'s Setup, job: usize) -> Result<Box<dyn Collectives + 's>> {
        setup.library.open(&self.jobs[job].cluster)
    }

    pub fn look(&self, setup: &Setup, probe: Probe) -> Result<Seen> {
        Ok(self.look_in(&*self.open(setup, probe.job)?, probe)?.0)
    }

    pub fn look_in(&self, library: &dyn Collectives, probe: Probe) -> Result<(Seen, Record)> {
        self.check_interrupt()?;
        let (job, call) = (&self.jobs[probe.job], self.call(probe)?);
        let solo = engine::preview(library, &call);
        let Solo { ref record, digest: traffic, sends, receives, .. } = solo;
        let steps = record.decisions.iter().map(|decision| {
            let choice = decision.choice;
            (choice.level, choice.operation, choice.component, choice.algorithm)
        });
        let mut steps: Vec<_> = steps.collect();
        steps.sort_unstable();
        steps.dedup();
        let algorithms = digest(steps);
        let variant = if let Role::Perturbed(variant) = job.role { Some(variant) } else { None };
        let place = (self.context, job.nodes, job.ppn, variant);
        let work = sends.max(receives) * u64::from(job.ranks());
        let seen = Seen {
            print: digest((place, probe.operation, probe.wide, probe.size, algorithms, traffic)),
            algorithms,
            lookups: self.space.lookups(record, job),
            collectives: record
                .decisions
                .iter()
                .map(|it| it.choice.operation.collective)
                .chain([probe.operation.collective])
                .collect(),
            segment: self.space.segment(record),
            grounds: digest(Vec::from_iter(record.decisions.iter().map(|decision| &decision.reason))),
            is_hazard: !record.hazards.is_empty(),
            work,
            rigour: self.rigour(probe, work, &solo),
        };
        Ok((seen, solo.record))
    }

    pub fn case<'s>(&self, setup: &'s Setup, probe: Probe) -> Result<Case<'s>> {
        let cluster = Arc::clone(&self.jobs[probe.job].cluster);
        Ok(Case { setup, cluster, size: Bytes(probe.size), call: self.call(probe)? })
    }

    /// `None` if the call is a hazard, or too large to simulate.
    pub fn time(&self, setup: &Setup, probe: Probe, seen: &Seen) -> Result<Option<Time>> {
        self.time_up_to(Time::NEVER, setup, probe, seen)
    }

    /// Also `None` if the call takes longer than `limit`, whether or not the journal knows by how much.
    pub fn time_up_to(&self, limit: Time, setup: &Setup, probe: Probe, seen: &Seen) -> Result<Option<Time>> {
        let time = match self.measured.get(&seen.print) {
            _ if seen.is_hazard => Time::NEVER,
            Some(&time) => time,
            None => match self.journal.get(seen.print) {
                Some(Known::Time(time)) => Time(time),
                Some(Known::TooLarge) => Time::NEVER,
                Some(Known::Above(least)) if Time(least) >= limit => Time::NEVER,
                _ if !self.can_simulate(setup, probe, seen)? => Time::NEVER,
                _ => self.simulate(limit, setup, probe, seen)?,
            },
        };
        Ok(Some(time).filter(|&time| time != Time::NEVER && time <= limit))
    }

    fn simulate(&self, limit: Time, setup: &Setup, probe: Probe, seen: &Seen) -> Result<Time> {
        let (case, give_up_after) = (self.case(setup, probe)?, (limit != Time::NEVER).then_some(limit));
        let effort = Effort { give_up_after, rigour: seen.rigour, ..self.effort.clone() };
        let point = case.check_size(&effort).and_then(|()| case.predict(&effort, Detail::Summary));
        self.check_interrupt()?;
        // A candidate that cannot be simulated is not chosen.
        let sound = point.ok().filter(|point| point.record.hazards.is_empty());
        let gave_up = sound.as_ref().is_some_and(|point| point.gave_up);
        let time = sound.and_then(|point| point.time).unwrap_or(Time::NEVER);
        self.journal.insert(seen.print, if gave_up { Known::Above(limit.0) } else { Known::Time(time.0) })?;
        (self.progress)();
        Ok(time)
    }
}
