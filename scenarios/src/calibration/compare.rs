//! Every measured point beside its prediction, and the runs that look unhealthy.

use std::sync::Arc;

use collsim_models::{Bytes, Diagnostic, Machine, Result, Time};
use rayon::prelude::*;

use super::median;
use super::probe::{self, Configuration, Probe};
use crate::Effort;
use crate::measurements::Series;

/// A run this much slower than predicted, or than a repeat, is suspect.
const SLOW_RUN: f64 = 1.3;
/// So is a size that falls this much further behind its prediction than the rest of its run.
const SLOW_SIZE: f64 = 1.6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pair {
    pub size: Bytes,
    pub measured: Time,
    pub predicted: Time,
    /// The least that any repeat of the run measured.
    pub fastest: Time,
}

impl Pair {
    /// Predicted over measured.
    pub fn ratio(&self) -> f64 {
        self.predicted.as_us() / self.measured.as_us()
    }

    pub fn error(&self) -> f64 {
        (self.ratio() - 1.0).abs()
    }
}

pub struct Run {
    pub series: Series,
    /// Never empty, and by ascending size.
    pub pairs: Vec<Pair>,
}

impl Run {
    fn median_of(&self, value: impl Fn(&Pair) -> f64) -> f64 {
        median(self.pairs.iter().map(value)).expect("a run has pairs")
    }

    pub fn median_error(&self) -> f64 {
        self.median_of(Pair::error)
    }

    pub fn worst(&self) -> &Pair {
        self.pairs.iter().max_by(|a, b| a.error().total_cmp(&b.error())).expect("a run has pairs")
    }

    /// Signs that the cluster, and not the model, is at fault.
    pub fn symptoms(&self) -> Vec<Diagnostic> {
        let slowdown = self.median_of(|pair| pair.ratio().recip());
        let behind = self.median_of(|pair| pair.measured.as_us() / pair.fastest.as_us());
        let slow = self.pairs.iter().filter(|pair| pair.ratio().recip() > SLOW_SIZE * slowdown.max(1.0));
        let slow: Vec<String> =
            slow.map(|pair| format!("{} ({:.1}x)", pair.size, pair.ratio().recip())).collect();
        let symptoms = [
            (
                behind > SLOW_RUN,
                format!("the run took {behind:.1} times as long as its repeats"),
                "look for a slow node or link, or other jobs on the fabric",
            ),
            (
                behind <= SLOW_RUN && slowdown > SLOW_RUN,
                format!("the run took {slowdown:.1} times as long as predicted"),
                "check its transport, binding and settings, or calibrate the machine",
            ),
            (
                !slow.is_empty(),
                format!("slower than predicted at {}", slow.join(", ")),
                "repeat the run; if it stays, look at the protocol thresholds",
            ),
        ];
        let found = symptoms.into_iter().filter(|(found, ..)| *found);
        found.map(|(_, message, help)| self.series.blame(Diagnostic::warning(message).help(help))).collect()
    }
}

pub struct Comparison {
    pub machine: String,
    /// Never empty.
    pub runs: Vec<Run>,
    pub diagnostics: Vec<Diagnostic>,
}

impl Comparison {
    pub fn errors(&self) -> impl Iterator<Item = f64> {
        self.runs.iter().flat_map(|run| &run.pairs).map(Pair::error)
    }
}

/// Leaves out the points that take more than `budget` simulated messages.
pub fn compare(
    machine: Machine,
    series: &[Series],
    budget: Option<u64>,
    effort: &Effort,
) -> Result<Comparison> {
    let machine = Arc::new(machine);
    let configurations = Configuration::all(series, &machine)?;
    let simulate = |configuration: &Configuration| {
        let mut probes = configuration.probes()?;
        let predict = |probe: &mut Probe| match budget {
            Some(budget) if probe.cost()? > budget => Ok(None),
            _ => probe.predict(&machine, effort),
        };
        let predictions: Vec<Option<Time>> = probes.par_iter_mut().map(predict).collect::<Result<_>>()?;
        let run = |&series: &&Series| {
            let pair = |sample: &crate::measurements::Sample| {
                let position = probes.iter().position(|probe| probe.size() == sample.size)?;
                let (predicted, fastest) = (predictions[position]?, probes[position].measured);
                Some(Pair { size: sample.size, measured: sample.time, predicted, fastest })
            };
            let mut pairs: Vec<Pair> = series.samples.iter().filter_map(pair).collect();
            pairs.sort_by_key(|pair| pair.size);
            (!pairs.is_empty()).then(|| Run { series: series.clone(), pairs })
        };
        let runs: Vec<Run> = configuration.repeats.iter().filter_map(run).collect();
        let mut missing = predictions.iter().map(Option::is_none);
        probes.retain(|_| missing.next() == Some(true));
        Ok((runs, probe::left_out(&probes, "not compared, as the call is over --budget or would not end")))
    };
    let (mut runs, mut diagnostics) = (Vec::new(), probe::diagnostics(&configurations));
    for (more, notes) in configurations.par_iter().map(simulate).collect::<Result<Vec<_>>>()? {
        runs.extend(more);
        diagnostics.extend(notes);
    }
    if runs.is_empty() {
        return Err(Diagnostic::error("no point has a prediction").help("raise --budget"));
    }
    Ok(Comparison { machine: machine.name.clone(), runs, diagnostics })
}
