//! Measured points that can be simulated on any machine.

use std::collections::BTreeMap;
use std::sync::Arc;

use collsim_models::{Bytes, Diagnostic, Machine, Result, Time};
use collsim_sim::comm::Detail;
use collsim_sim::engine;
use rayon::prelude::*;

use crate::measurements::Series;
use crate::sweep::diagnostics_of;
use crate::{Benchmark, Case, Effort, Scenario, Setup, Shortcut};

/// What the shortcuts typically leave to simulate: runs with sampled loops, and calls of nccl-tests
/// unless they are long.
const SAMPLED_RUNS: f64 = 3.0;
const USUAL_CALLS: f64 = 4.0;
const LONG_CALL: Bytes = Bytes(64 << 20);

/// The series that repeat one another.
pub(super) struct Configuration<'m> {
    pub repeats: Vec<&'m Series>,
    setup: Setup,
    /// The least of the repeats, which is the best estimate of an idle machine.
    times: BTreeMap<Bytes, Time>,
}

impl Series {
    pub(super) fn blame(&self, error: Diagnostic) -> Diagnostic {
        if error.file.is_some() { error } else { error.in_file(&self.file).at_line(self.line) }
    }
}

impl<'m> Configuration<'m> {
    pub fn all(series: &'m [Series], machine: &Arc<Machine>) -> Result<Vec<Configuration<'m>>> {
        let mut groups: Vec<Vec<&Series>> = Vec::new();
        for one in series {
            match groups.iter_mut().find(|group| group[0].scenario == one.scenario) {
                Some(group) => group.push(one),
                None => groups.push(vec![one]),
            }
        }
        groups.into_iter().map(|repeats| Configuration::new(repeats, machine)).collect()
    }

    fn new(repeats: Vec<&'m Series>, machine: &Arc<Machine>) -> Result<Configuration<'m>> {
        let mut times = BTreeMap::new();
        for sample in repeats.iter().flat_map(|series| &series.samples) {
            let time = times.entry(sample.size).or_insert(sample.time);
            *time = sample.time.min(*time);
        }
        let sizes: Vec<String> = times.keys().map(|size: &Bytes| size.0.to_string()).collect();
        let sizes = repeats[0].scenario.counts.is_none().then(|| sizes.join(",").parse()).transpose()?;
        let scenario = Scenario { sizes, ..repeats[0].scenario.clone() };
        let mut setup = Setup::new(scenario).map_err(|error| repeats[0].blame(error))?;
        setup.machine = Some(machine.clone());
        Ok(Configuration { repeats, setup, times })
    }

    /// By ascending size.
    pub fn probes(&self) -> Result<Vec<Probe<'_>>> {
        let series = self.repeats[0];
        let cases = self.setup.cases().map_err(|error| series.blame(error))?;
        Ok(cases
            .into_iter()
            .zip(self.times.values())
            .map(|(case, &measured)| Probe { case, series, measured, start: None, ran_every_call: false })
            .collect())
    }
}

/// What reading the libraries' settings turned up.
pub(super) fn diagnostics(configurations: &[Configuration]) -> Vec<Diagnostic> {
    diagnostics_of(configurations.iter().map(|one| &one.setup))
}

pub(super) struct Probe<'c> {
    case: Case<'c>,
    pub series: &'c Series,
    pub measured: Time,
    /// The residual on the machine that a fit starts from.
    pub start: Option<f64>,
    ran_every_call: bool,
}

impl Probe<'_> {
    pub fn size(&self) -> Bytes {
        self.case.size
    }

    /// About how many messages a prediction simulates. Unlike a time, this is the same on every computer.
    pub fn cost(&self) -> Result<u64> {
        let library =
            self.case.setup.library.open(&self.case.cluster).map_err(|error| self.series.blame(error))?;
        let load = engine::estimate(&*library, &self.case.call);
        let repeats = self.case.setup.benchmark() == Benchmark::NcclTests && self.size() < LONG_CALL;
        Ok(
            (load.messages.min(SAMPLED_RUNS * load.sampled_messages)
                * if repeats { USUAL_CALLS } else { 1.0 }) as u64,
        )
    }

    /// The cost once a prediction has shown whether back-to-back calls settle.
    pub fn revised(&self, cost: u64) -> u64 {
        if self.ran_every_call {
            cost * u64::from(self.case.setup.timed_calls()) / USUAL_CALLS as u64
        } else {
            cost
        }
    }

    /// `None` if the real call would not come to its end.
    pub fn predict(&mut self, machine: &Arc<Machine>, effort: &Effort) -> Result<Option<Time>> {
        let (case, series) = (&mut self.case, self.series);
        let mut simulate = || {
            case.cluster = case.setup.scenario.clusters(Some(machine))?.remove(0);
            case.check_size(effort)?;
            case.predict(effort, Detail::Summary)
        };
        let point = simulate().map_err(|error| series.blame(error))?;
        self.ran_every_call =
            point.benchmark == Benchmark::NcclTests && !point.shortcuts.contains(&Shortcut::RepeatedCalls);
        Ok(point.time)
    }

    /// The logarithm of predicted over measured; `None` also if the prediction is zero.
    pub fn residual(&mut self, machine: &Arc<Machine>, effort: &Effort) -> Result<Option<f64>> {
        let time = self.predict(machine, effort)?.filter(|&time| time > Time::ZERO);
        Ok(time.map(|time| (time.as_us() / self.measured.as_us()).ln()))
    }
}

/// Zero for a point that has no prediction.
pub(super) fn residuals(
    probes: &mut [&mut Probe],
    machine: &Arc<Machine>,
    effort: &Effort,
) -> Result<Vec<f64>> {
    probes.par_iter_mut().map(|probe| Ok(probe.residual(machine, effort)?.unwrap_or(0.0))).collect()
}

/// Names the sizes of each configuration that were left out, and `why`.
pub(super) fn left_out(probes: &[Probe], why: &str) -> Vec<Diagnostic> {
    let note = |same: &[Probe]| {
        let (series, first, last) = (same[0].series, same[0].size(), same[same.len() - 1].size());
        let sizes = if first == last {
            first.to_string()
        } else {
            format!("{} sizes from {first} to {last}", same.len())
        };
        series.blame(Diagnostic::note(format!(
            "{} on {} ranks, {sizes}: {why}",
            series.operation(),
            series.ranks()
        )))
    };
    probes.chunk_by(|a, b| std::ptr::eq(a.series, b.series)).map(note).collect()
}
