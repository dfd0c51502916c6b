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
use serde::{Deserialize, Serialize};

use super::config::{CollectiveSet, Config, Lookup};
use super::jobs::{FEW_RANKS, Job, Role};
use super::spaces::Space;
use crate::journal::{Journal, digest};
use crate::{Benchmark, Case, Effort, Setup};

/// The widest element in common use.
pub const WIDE_ELEMENT: u32 = 8;

/// Longer messages share links for long enough to keep the solver busy, if many are in flight at once. Each
/// then takes as long to simulate as up to [`CROWDING`] others.
const SHORT_MESSAGE: u64 = 8 << 10;
const CROWDING: u64 = 32;

/// Back-to-back calls with a root overlap, so ten times as many are simulated as of the others.
const CALLS_THAT_RUN_AHEAD: u64 = 10;

/// A call with more than this share of the work limit is simulated only where something may come of it.
const COSTLY_SHARE: u64 = 10;

/// During the search, a pipeline of over twice this many segments is timed with this many and with half.
const PIPELINE_SEGMENTS: u64 = 16;

/// With buffers beyond any cache, and blocks beyond any protocol's threshold, the time of an algorithm is a
/// straight line in the size. The search draws that line from this size and four times it.
const LONG_BUFFER: u64 = 64 << 20;
const LONG_BLOCK: u64 = 256 << 10;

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
    /// The call's own and those that it is built from.
    pub collectives: CollectiveSet,
    /// The segment size, if the whole call is a pipeline of like steps.
    segment: Option<u64>,
    /// Of the rules and rows of tables that chose its algorithms.
    grounds: u64,
    is_hazard: bool,
    /// Messages of a shortened run, if every rank sent as many as the first.
    work: u64,
}

/// What a simulation has found, in picoseconds.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Known {
    Time(u64),
    Above(u64),
}

pub struct Bench<'t> {
    pub space: &'t dyn Space,
    pub jobs: &'t [Job],
    /// The starting configuration.
    pub start: &'t Setup,
    pub effort: &'t Effort,
    /// By print.
    pub journal: Journal<Known>,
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
            collectives: record
                .decisions
                .iter()
                .map(|it| it.choice.operation.collective)
                .chain([probe.operation.collective])
                .collect(),
            segment: self.space.segment(&record),
            grounds: digest(Vec::from_iter(record.decisions.iter().map(|decision| &decision.reason))),
            is_hazard: !record.hazards.is_empty(),
            work: record.messages * u64::from(job.ranks()),
        };
        Ok((seen, record))
    }

    /// Whether a simulation would stay within `limit` messages.
    pub fn is_within(&self, limit: u64, setup: &Setup, probe: Probe, seen: &Seen) -> Result<bool> {
        let is_exchange = matches!(probe.operation.collective, Alltoall | Alltoallv | Allgather);
        let crowding = if is_exchange && probe.size > SHORT_MESSAGE { CROWDING } else { 1 };
        let runs_ahead =
            self.start.benchmark() == Benchmark::NcclTests && probe.operation.collective.is_rooted();
        let limit = if runs_ahead { limit / CALLS_THAT_RUN_AHEAD } else { limit };
        // The root of NCCL's reduce sends nothing.
        let work = if runs_ahead && seen.work == 0 { u64::MAX } else { seen.work };
        if work.saturating_mul(crowding) <= limit {
            return Ok(true);
        }
        let Load { sampled_messages, open_messages, .. } =
            engine::estimate(&*self.open(setup, probe.job)?, &self.call(probe)?);
        let open_per_rank = open_messages / f64::from(self.jobs[probe.job].ranks());
        Ok(sampled_messages.min(work as f64) * open_per_rank.clamp(1.0, crowding as f64) <= limit as f64)
    }

    /// Whether the starting configuration is slow to simulate on this call.
    pub fn is_costly(&self, probe: Probe, start: &Seen) -> Result<bool> {
        Ok(!self.is_within(self.work_limit / COSTLY_SHARE, self.start, probe, start)?)
    }

    /// `None` if the call is a hazard, or too large to simulate.
    pub fn time(&self, setup: &Setup, probe: Probe, seen: &Seen) -> Result<Option<Time>> {
        self.time_up_to(Time::NEVER, setup, probe, seen)
    }

    /// Also `None` if the call takes longer than `limit`, whether or not the journal knows by how much.
    fn time_up_to(&self, limit: Time, setup: &Setup, probe: Probe, seen: &Seen) -> Result<Option<Time>> {
        let time = match self.measured.get(&seen.print) {
            _ if seen.is_hazard => Time::NEVER,
            Some(&time) => time,
            None if !self.is_within(self.work_limit, setup, probe, seen)? => Time::NEVER,
            None => match self.journal.get(seen.print) {
                Some(Known::Time(time)) => Time(time),
                Some(Known::Above(least)) if Time(least) >= limit => Time::NEVER,
                _ => self.simulate(limit, setup, probe, seen)?,
            },
        };
        Ok(Some(time).filter(|&time| time != Time::NEVER && time <= limit))
    }

    fn simulate(&self, limit: Time, setup: &Setup, probe: Probe, seen: &Seen) -> Result<Time> {
        let cluster = Arc::clone(&self.jobs[probe.job].cluster);
        let case = Case { setup, cluster, size: Bytes(probe.size), call: self.call(probe)? };
        let effort = Effort { give_up_after: (limit != Time::NEVER).then_some(limit), ..self.effort.clone() };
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

    /// Two smaller sizes from whose times that of a long call may follow.
    fn anchors(&self, probe: Probe, seen: &Seen) -> Option<[u64; 2]> {
        let ranks = self.jobs[probe.job].ranks();
        if let Some(segment) = seen.segment {
            let sizes = [PIPELINE_SEGMENTS / 2 * segment, PIPELINE_SEGMENTS * segment];
            return (probe.size > 2 * sizes[1]).then_some(sizes);
        }
        let blocks = if probe.operation.collective.is_blockwise() { ranks.next_power_of_two() } else { 1 };
        let size = (LONG_BUFFER / u64::from(blocks)).max(LONG_BLOCK);
        (ranks > FEW_RANKS / 4 && probe.size > 4 * size).then_some([size, 4 * size])
    }

    /// The same, but a long call's time is drawn from two shorter ones that run alike.
    fn rough_time(&self, limit: Time, setup: &Setup, probe: Probe, seen: &Seen) -> Result<Option<Time>> {
        let is_plain = !seen.is_hazard && !self.effort.exact && !self.measured.contains_key(&seen.print);
        let Some(sizes) = self.anchors(probe, seen).filter(|_| is_plain) else {
            return self.time_up_to(limit, setup, probe, seen);
        };
        let [short, long] = sizes.map(|size| Probe { size, ..probe });
        let alike = [self.look(setup, short)?, self.look(setup, long)?];
        let is_alike = |other: &Seen| {
            other.segment == seen.segment
                && (seen.segment.is_some() || (other.grounds, other.work) == (seen.grounds, seen.work))
                && !self.measured.contains_key(&other.print)
        };
        if !alike.iter().all(is_alike) {
            return self.time_up_to(limit, setup, probe, seen);
        }
        let times = (self.time(setup, short, &alike[0])?, self.time(setup, long, &alike[1])?);
        let (Some(short), Some(long)) = times else { return Ok(None) };
        let steps = (probe.size - sizes[1]) as f64 / (sizes[1] - sizes[0]) as f64;
        Ok(Some(long + Time::from_ps((long - short).0 as f64 * steps)))
    }

    /// The time of `seen` over that of the starting configuration. Infinite if either is not known; and it may
    /// be if it is above `worst`.
    pub fn ratio(&self, setup: &Setup, probe: Probe, [start, seen]: [&Seen; 2], worst: f64) -> Result<f64> {
        if seen.print == start.print {
            return Ok(1.0);
        }
        if seen.segment.is_none()
            && !self.measured.contains_key(&seen.print)
            && !self.is_within(self.work_limit, setup, probe, seen)?
        {
            return Ok(f64::INFINITY);
        }
        let Some(before) = self.rough_time(Time::NEVER, self.start, probe, start)? else {
            return Ok(f64::INFINITY);
        };
        let limit =
            if worst.is_finite() { Time::from_ps(before.0.max(1) as f64 * worst) } else { Time::NEVER };
        let after = self.rough_time(limit, setup, probe, seen)?;
        Ok(after.map_or(f64::INFINITY, |after| after.0.max(1) as f64 / before.0.max(1) as f64))
    }

    /// What `config` decides for a probe, and the [ratio](Self::ratio) of its time.
    pub fn try_out(&self, config: &Config, probe: Probe, start: &Seen, worst: f64) -> Result<(Seen, f64)> {
        let setup = self.load(config, probe.job)?;
        let seen = self.look(&setup, probe)?;
        let ratio = self.ratio(&setup, probe, [start, &seen], worst)?;
        Ok((seen, ratio))
    }
}
