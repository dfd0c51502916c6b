//! One call on one job, and the questions that can be asked of it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use collsim_models::{Bytes, Cluster, Rate, Result, Time};
use collsim_sim::Operation;
use collsim_sim::comm::{Collectives, Detail, Record, Sampling, WorldCall};
use collsim_sim::engine::{Options, Rigour};
use collsim_sim::verify::{self, Verdict};

use crate::benchmark::{Method, Timed, bus_factor};
use crate::shortcuts::{Outcome, Shortcut};
use crate::{Benchmark, Percentiles, Setup};

pub struct Case<'s> {
    pub setup: &'s Setup,
    pub cluster: Arc<Cluster>,
    /// As the user gave it, in the benchmark's meaning.
    pub size: Bytes,
    pub call: WorldCall,
}

/// How to simulate.
#[derive(Clone, Debug, Default)]
pub struct Effort {
    /// Simulate every event.
    pub exact: bool,
    /// Of the shortcuts, unless it is exact.
    pub rigour: Rigour,
    /// A simulation may stop once it is sure to take longer than this.
    pub give_up_after: Option<Time>,
    /// Set it to end all simulations with an error.
    pub interrupt: Arc<AtomicBool>,
}

impl Effort {
    /// How closely they must keep to the exact time, if any may be taken.
    pub(crate) fn shortcuts(&self) -> Option<Rigour> {
        (!self.exact).then_some(self.rigour)
    }
}

/// The prediction for one case.
#[derive(Clone, Debug, PartialEq)]
pub struct Point {
    pub variant: String,
    pub machine: String,
    pub library: String,
    pub benchmark: Benchmark,
    pub operation: Operation,
    pub nodes: u32,
    pub ranks: u32,
    pub size: Bytes,
    /// The largest buffer of a rank, which bandwidths refer to.
    pub buffer: Bytes,
    /// `None` if the real call does not come to its end.
    pub time: Option<Time>,
    /// Whether the time is missing because it is above [`Effort::give_up_after`].
    pub gave_up: bool,
    /// If the case was repeated. All else is then that of the median repeat.
    pub percentiles: Option<Percentiles>,
    /// Those that the scenario sets, by their keys.
    pub machine_values: Vec<(String, String)>,
    pub record: Record,
    pub shortcuts: Vec<Shortcut>,
}

impl Point {
    /// The buffer over the time.
    pub fn algorithm_bandwidth(&self) -> Option<Rate> {
        self.time.filter(|&time| time > Time::ZERO).map(|time| self.buffer / time)
    }

    /// Comparable with a link's rate, whatever the collective and the number of ranks.
    pub fn bus_bandwidth(&self) -> Option<Rate> {
        Some(self.algorithm_bandwidth()? * bus_factor(self.operation.collective, self.ranks))
    }
}

impl Case<'_> {
    /// The call's messages, with its data checked.
    pub fn messages(&self) -> Result<Verdict> {
        self.check_listing()?;
        Ok(verify::trace(&*self.setup.library.open(&self.cluster)?, &self.call))
    }

    pub(crate) fn method(&self, benchmark: Benchmark) -> Method {
        let (scenario, mpi) = (&self.setup.scenario, &self.cluster.machine().mpi);
        let overhead = match benchmark {
            _ if scenario.uses_nccl() => Time::ZERO,
            Benchmark::Completion => mpi.entry_time(self.cluster.placement().nodes()),
            _ => mpi.call_overhead,
        };
        Method {
            benchmark,
            calls: self.setup.timed_calls(),
            earlier_calls: 0,
            period: 1,
            overhead,
            skew: scenario.skew,
        }
    }

    pub(crate) fn timed<'t>(&'t self, library: &'t dyn Collectives, method: Method) -> Timed<'t> {
        Timed { library, cluster: &self.cluster, call: &self.call, method }
    }

    pub(crate) fn largest_buffer(&self) -> Bytes {
        let arguments = self.call.arguments(self.call.spec().root);
        Bytes(arguments.send.bytes().max(arguments.recv.bytes()))
    }

    pub(crate) fn predict_once(&self, effort: &Effort, detail: Detail) -> Result<Point> {
        let (setup, machine) = (self.setup, self.cluster.machine());
        let Outcome { method, finished, shortcuts } = self.run_benchmark(effort, detail)?;
        Ok(Point {
            variant: setup.label(),
            machine: machine.name.clone(),
            library: setup.library.name(),
            benchmark: method.benchmark,
            operation: self.call.spec().operation,
            nodes: self.cluster.placement().nodes(),
            ranks: self.cluster.ranks(),
            size: self.size,
            buffer: self.largest_buffer(),
            time: finished.record.completed.then(|| method.time(&self.call, &finished)),
            gave_up: finished.gave_up,
            percentiles: None,
            machine_values: setup.scenario.set.clone(),
            record: finished.record,
            shortcuts,
        })
    }

    pub(crate) fn options(&self, effort: &Effort, detail: Detail, sampling: Sampling) -> Options {
        let (seed, interrupt) = (self.cluster.seed(), effort.interrupt.clone());
        Options { detail, seed, sampling, batches_rates: effort.shortcuts(), interrupt, ..Options::default() }
    }
}
