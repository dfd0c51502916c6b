//! Tries a configuration on a call: what it decides, which is cheap, and how long it takes, which is not.
//!
//! Two configurations that make a call run the same algorithms with the same messages share one simulation.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use collsim_models::{Bytes, Diagnostic, Result, Time};
use collsim_sim::Collective::{Allgather, Alltoall, Alltoallv};
use collsim_sim::Operation;
use collsim_sim::comm::{Collectives, Counts, Detail, Record, WorldCall};
use collsim_sim::engine::{self, Load};
use collsim_sim::libraries::{self, Library};

use super::config::{Config, Lookup};
use super::jobs::{Job, Role};
use super::spaces::Space;
use crate::journal::{Journal, digest};
use crate::{Case, Effort, Setup};

/// The widest element in common use.
pub const WIDE_ELEMENT: u32 = 8;

/// Longer messages share links for long enough to keep the solver busy, if many are in flight at once. Each
/// then takes as long to simulate as up to [`CROWDING`] others.
const SHORT_MESSAGE: u64 = 8 << 10;
const CROWDING: u64 = 32;

/// During the search, a pipeline of over twice this many segments is timed with this many and with half.
const PIPELINE_SEGMENTS: u64 = 16;

/// One call on one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Probe {
    pub job: usize,
    pub operation: Operation,
    /// With elements of [`WIDE_ELEMENT`] bytes. Some algorithms give way to slow ones when elements are few.
    pub wide: bool,
    pub size: u64,
}

/// What a configuration decides for a probe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seen {
    /// Of the call, its algorithms and its messages.
    pub print: u64,
    /// Of the algorithms alone.
    pub algorithms: u64,
    pub lookups: Vec<Lookup>,
    /// The segment size, if the whole call is a pipeline of like steps.
    segment: Option<u64>,
    is_hazard: bool,
    /// Messages of a shortened run, if every rank sent as many as the first.
    work: u64,
}

pub struct Bench<'t> {
    pub space: &'t dyn Space,
    pub jobs: &'t [Job],
    /// The starting configuration.
    pub start: &'t Setup,
    pub effort: &'t Effort,
    /// Picoseconds, by print.
    pub journal: Journal<u64>,
    /// Of everything but the probe and the configuration that a time depends on.
    pub context: u64,
    /// A simulation with more messages, once its loops are shortened, is not run.
    pub work_limit: u64,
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
        let (record, traffic) = engine::preview(library, &call);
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
        let seen = Seen {
            print: digest((place, probe.operation, probe.wide, probe.size, algorithms, traffic)),
            algorithms,
            lookups: self.space.lookups(&record, job),
            segment: self.space.segment(&record),
            is_hazard: !record.hazards.is_empty(),
            work: record.messages * u64::from(job.ranks()),
        };
        Ok((seen, record))
    }

    /// Whether a simulation would stay within `limit` messages.
    pub fn is_within(&self, limit: u64, setup: &Setup, probe: Probe, seen: &Seen) -> Result<bool> {
        let is_exchange = matches!(probe.operation.collective, Alltoall | Alltoallv | Allgather);
        let crowding = if is_exchange && probe.size > SHORT_MESSAGE { CROWDING } else { 1 };
        if seen.work * crowding <= limit {
            return Ok(true);
        }
        let Load { sampled_messages, open_messages, .. } =
            engine::estimate(&*self.open(setup, probe.job)?, &self.call(probe)?);
        let open_per_rank = open_messages / f64::from(self.jobs[probe.job].ranks());
        Ok(sampled_messages.min(seen.work as f64) * open_per_rank.clamp(1.0, crowding as f64) <= limit as f64)
    }

    /// `None` if the call is a hazard, or too large to simulate.
    pub fn time(&self, setup: &Setup, probe: Probe, seen: &Seen) -> Result<Option<Time>> {
        if seen.is_hazard {
            return Ok(None);
        }
        if let Some(&time) = self.measured.get(&seen.print) {
            return Ok(Some(time));
        }
        if !self.is_within(self.work_limit, setup, probe, seen)? {
            return Ok(None);
        }
        let time = match self.journal.get(seen.print) {
            Some(time) => Time(time),
            None => self.simulate(setup, probe, seen)?,
        };
        Ok(Some(time).filter(|&time| time != Time::NEVER))
    }

    fn simulate(&self, setup: &Setup, probe: Probe, seen: &Seen) -> Result<Time> {
        let cluster = Arc::clone(&self.jobs[probe.job].cluster);
        let case = Case { setup, cluster, size: Bytes(probe.size), call: self.call(probe)? };
        let point = case.check_size(self.effort).and_then(|()| case.predict(self.effort, Detail::Summary));
        self.check_interrupt()?;
        // A candidate that cannot be simulated is not chosen.
        let sound = point.ok().filter(|point| point.record.hazards.is_empty());
        let time = sound.and_then(|point| point.time).unwrap_or(Time::NEVER);
        self.journal.insert(seen.print, time.0)?;
        (self.progress)();
        Ok(time)
    }

    /// The same, but a long pipeline's time is drawn from two shorter ones.
    fn rough_time(&self, setup: &Setup, probe: Probe, seen: &Seen) -> Result<Option<Time>> {
        let is_long = |segment: &u64| probe.size > 2 * PIPELINE_SEGMENTS * segment;
        let is_plain = !seen.is_hazard && !self.effort.exact && !self.measured.contains_key(&seen.print);
        let Some(segment) = seen.segment.filter(is_long).filter(|_| is_plain) else {
            return self.time(setup, probe, seen);
        };
        let sizes = [PIPELINE_SEGMENTS / 2 * segment, PIPELINE_SEGMENTS * segment];
        let mut times = Vec::new();
        for shorter in sizes.map(|size| Probe { size, ..probe }) {
            let alike = self.look(setup, shorter)?;
            if alike.segment != seen.segment || self.measured.contains_key(&alike.print) {
                return self.time(setup, probe, seen);
            }
            times.extend(self.time(setup, shorter, &alike)?);
        }
        let [short, long] = times[..] else { return Ok(None) };
        let steps = (probe.size - sizes[1]) as f64 / (sizes[1] - sizes[0]) as f64;
        Ok(Some(long + Time::from_ps((long - short).0 as f64 * steps)))
    }

    /// The time of `seen` over that of the starting configuration; infinite if either is not known.
    pub fn ratio(&self, setup: &Setup, probe: Probe, seen: &Seen, start: &Seen) -> Result<f64> {
        if seen.print == start.print {
            return Ok(1.0);
        }
        if seen.segment.is_none()
            && !self.measured.contains_key(&seen.print)
            && !self.is_within(self.work_limit, setup, probe, seen)?
        {
            return Ok(f64::INFINITY);
        }
        let Some(before) = self.rough_time(self.start, probe, start)? else { return Ok(f64::INFINITY) };
        let after = self.rough_time(setup, probe, seen)?;
        Ok(after.map_or(f64::INFINITY, |after| after.0.max(1) as f64 / before.0.max(1) as f64))
    }

    /// What `config` decides for a probe, and the ratio of its time.
    pub fn try_out(&self, config: &Config, probe: Probe, start: &Seen) -> Result<(Seen, f64)> {
        let setup = self.load(config, probe.job)?;
        let seen = self.look(&setup, probe)?;
        let ratio = self.ratio(&setup, probe, &seen, start)?;
        Ok((seen, ratio))
    }
}
