//! Fitting a machine's parameters with few simulations.
//!
//! A round simulates each chosen point once for each parameter that it depends on, solves the
//! [`Surrogate`] that this gives, and keeps the step if the simulator agrees that it is better.

use std::collections::BTreeSet;
use std::sync::Arc;

use collsim_models::machine::{Accuracy, Calibration, Traffic};
use collsim_models::{Bytes, Diagnostic, Machine, Result};
use rayon::prelude::*;

use super::median;
use super::parameters::{Parameter, shifted};
use super::probe::{self, Configuration, Probe};
use super::surrogate::{Slope, Surrogate, objective};
use super::survey::{Finding, LINK_RATE, ONLY_SURVEYED, Survey};
use crate::Effort;
use crate::measurements::Series;

pub const DEFAULT_BUDGET: u64 = 50_000;
/// A point that is only checked is simulated twice and not dozens of times, so it may cost more.
const CHECK_BUDGETS: u64 = 4;
/// Of one configuration. Its neighbouring sizes say much the same.
const MOST_SIZES: usize = 12;
/// The shift by which a parameter is tried.
const NUDGE: f64 = 0.1;
/// The first round tries this far, to find the limits that do not bind yet.
const LEAP: f64 = 1.1;
/// The most that a shift changes in one round.
const REACH: f64 = 1.0;
/// A round that gains less than this share of the objective is the last.
const LEAST_GAIN: f64 = 0.02;

#[derive(Clone, Debug)]
pub struct FitOptions {
    /// The name of the fitted machine.
    pub name: String,
    /// The most messages that the prediction of a fitted point may simulate.
    pub budget: u64,
    pub rounds: u32,
    /// Keys, or beginnings of keys, that keep their values.
    pub fixed: Vec<String>,
}

/// What the measurements say about one parameter.
#[derive(Clone, Debug)]
pub struct Estimate {
    pub key: String,
    pub start: String,
    pub value: String,
    /// Two standard deviations each way, within the bounds.
    pub interval: [String; 2],
    pub at_bound: bool,
    /// Present if the measurements do not determine the value: a run that would.
    pub needs: Option<&'static str>,
}

pub struct Fit<'m> {
    pub estimates: Vec<Estimate>,
    pub calibration: Calibration,
    /// The median error of the starting machine, for each entry of `calibration.accuracy`.
    pub errors_before: Vec<f64>,
    pub points: Vec<Errors<'m>>,
    pub fitted_points: usize,
    pub diagnostics: Vec<Diagnostic>,
}

struct Fitter<'a> {
    start: &'a Machine,
    parameters: Vec<Parameter>,
    effort: &'a Effort,
}

impl Fitter<'_> {
    fn machine(&self, shifts: &[f64]) -> Arc<Machine> {
        Arc::new(shifted(self.start, &self.parameters, shifts))
    }

    fn residuals(&self, probes: &mut [&mut Probe], shifts: &[f64]) -> Result<Vec<f64>> {
        probe::residuals(probes, &self.machine(shifts), self.effort)
    }

    /// A point that does not notice a whole family is not simulated for its members.
    fn slopes(
        &self,
        probes: &mut [&mut Probe],
        shifts: &[f64],
        residuals: &[f64],
        step: f64,
    ) -> Result<Vec<Slope>> {
        let positions: Vec<usize> = (0..shifts.len()).collect();
        let step =
            |position: usize| step.min(self.parameters[position].shifts.1 - shifts[position]).max(NUDGE);
        let nudged = |members: &[usize]| {
            let nudge = |position| if members.contains(&position) { step(position) } else { 0.0 };
            self.machine(&Vec::from_iter(
                positions.iter().map(|&position| shifts[position] + nudge(position)),
            ))
        };
        let families = positions.chunk_by(|&a, &b| self.parameters[a].family == self.parameters[b].family);
        let families: Vec<_> = families.map(|members| (members, nudged(members))).collect();
        let singles: Vec<_> = positions.chunks(1).map(nudged).collect();
        let slope = |(probe, &residual): (&mut &mut Probe, &f64)| {
            let mut shares = vec![0.0; shifts.len()];
            let mut growth = |machine| -> Result<f64> {
                Ok((probe.residual(machine, self.effort)?.unwrap_or(residual) - residual).exp_m1())
            };
            for (members, machine) in &families {
                let together = growth(machine)?;
                match members {
                    _ if together.abs() < 3e-4 => {}
                    [only] => shares[*only] = together,
                    _ => members
                        .iter()
                        .try_for_each(|&member| growth(&singles[member]).map(|own| shares[member] = own))?,
                }
            }
            // More than this is a change of algorithm or path, which has no slope.
            for (position, share) in shares.iter_mut().enumerate() {
                *share = (*share / step(position).exp_m1()).clamp(-0.3, 1.1);
            }
            Ok(Slope { nodes: probe.series.nodes(), residual, shares })
        };
        probes.par_iter_mut().zip(residuals).map(slope).collect()
    }

    /// The best shifts, and the last slopes with the shifts at which they were taken.
    fn search(&self, probes: &mut [&mut Probe], rounds: u32) -> Result<(Vec<f64>, Vec<Slope>, Vec<f64>)> {
        let mut shifts = vec![0.0; self.parameters.len()];
        let (mut residuals, mut slopes, mut origin) =
            (self.residuals(probes, &shifts)?, Vec::new(), shifts.clone());
        let mut reach = REACH;
        for round in 0..rounds {
            let leaps = round == 0 && rounds > 1;
            (slopes, origin) =
                (self.slopes(probes, &shifts, &residuals, if leaps { LEAP } else { NUDGE })?, shifts.clone());
            let before = objective(&self.parameters, &shifts, &residuals);
            let mut best = before;
            for share in [1.0, 0.4, 0.15] {
                let tried =
                    Surrogate::new(&self.parameters, slopes.iter().collect(), &origin, reach * share).solve();
                let outcome = self.residuals(probes, &tried)?;
                let after = objective(&self.parameters, &tried, &outcome);
                if after < best {
                    (best, shifts, residuals) = (after, tried, outcome);
                } else if best < before {
                    break;
                }
            }
            if !leaps && best > before * (1.0 - LEAST_GAIN) {
                break;
            }
            reach *= 0.8;
        }
        Ok((shifts, slopes, origin))
    }

    fn estimates(&self, shifts: &[f64], deviations: &[f64]) -> Vec<Estimate> {
        let estimate = |((parameter, &shift), &deviation): ((&Parameter, &f64), &f64)| Estimate {
            key: parameter.key.clone(),
            start: parameter.text(0.0),
            value: parameter.text(shift),
            interval: parameter.interval(shift - 2.0 * deviation, shift + 2.0 * deviation),
            at_bound: shift != 0.0 && (shift - parameter.shifts.0).min(parameter.shifts.1 - shift) < 1e-3,
            needs: (deviation > 0.7 * parameter.spread()).then_some(parameter.run),
        };
        self.parameters.iter().zip(shifts).zip(deviations).map(estimate).collect()
    }
}

/// An estimate starts from the user's machine, and not from what the survey made of it.
fn with_findings(mut estimates: Vec<Estimate>, findings: Vec<Finding>) -> Vec<Estimate> {
    for Finding { key, start, value } in findings {
        match estimates.iter_mut().find(|estimate| estimate.key == key) {
            Some(fitted) => fitted.start = start,
            None => {
                let interval = [value.clone(), value.clone()];
                estimates.push(Estimate {
                    key: key.into(),
                    start,
                    value,
                    interval,
                    at_bound: false,
                    needs: None,
                });
            }
        }
    }
    estimates
}

fn other_link(Finding { key, start, value }: &Finding) -> Diagnostic {
    Diagnostic::note(format!(
        "the links carry about {value}, not the machine's {start}, so the fit starts there"
    ))
    .help(format!("if they should be as the machine says, check the network, or add --fix {key}"))
}

fn free_parameters(machine: &Machine, traffic: &[Traffic], fixed: &[String]) -> Result<Vec<Parameter>> {
    let keys = || Parameter::keys().chain(ONLY_SURVEYED.map(String::from));
    if let Some(unknown) = fixed.iter().find(|&start| !keys().any(|key| key.starts_with(start))) {
        return Err(Diagnostic::error(format!("no fitted parameter starts with `{unknown}`"))
            .suggest(unknown, keys()));
    }
    let mut parameters = Parameter::of(machine, traffic);
    parameters.retain(|parameter| !fixed.iter().any(|start| parameter.key.starts_with(start)));
    if parameters.is_empty() { Err(Diagnostic::error("no parameter is left to fit")) } else { Ok(parameters) }
}

/// Sorts the points of all configurations by their use.
#[derive(Default)]
struct Selection<'c> {
    fitted: Vec<Probe<'c>>,
    /// Within the budget, but not needed.
    spare: Vec<Probe<'c>>,
    only_checked: Vec<Probe<'c>>,
    unused: Vec<Probe<'c>>,
}

impl<'c> Selection<'c> {
    fn new(
        configurations: &'c [Configuration],
        machine: &Arc<Machine>,
        budget: u64,
        effort: &Effort,
    ) -> Result<Self> {
        let mut all = Selection::default();
        for (number, configuration) in configurations.iter().enumerate() {
            let mut probes = configuration.probes()?;
            let try_out = |probe: &mut Probe| {
                let cost = probe.cost()?;
                if cost <= budget.saturating_mul(CHECK_BUDGETS) {
                    probe.start = probe.residual(machine, effort)?;
                }
                Ok(probe.revised(cost))
            };
            let costs: Vec<u64> = probes.par_iter_mut().map(try_out).collect::<Result<_>>()?;
            let mut cheap = Vec::new();
            for (probe, cost) in probes.into_iter().zip(costs) {
                match probe.start {
                    None => all.unused.push(probe),
                    Some(_) if cost > budget => all.only_checked.push(probe),
                    Some(_) => cheap.push(probe),
                }
            }
            // Configurations take different sizes, so that together they cover them all.
            let stride = cheap.len().div_ceil(MOST_SIZES);
            for (position, probe) in cheap.into_iter().enumerate() {
                if (position + number) % stride == 0 { all.fitted.push(probe) } else { all.spare.push(probe) }
            }
        }
        Ok(all)
    }
}

/// A point's `predicted / measured - 1`: before the fit, after it, and with its node count left out.
pub struct Errors<'m> {
    pub series: &'m Series,
    pub size: Bytes,
    pub before: f64,
    pub after: f64,
    /// Absent if its traffic was measured on only one node count.
    pub held_out: Option<f64>,
}

fn accuracy(traffic: Traffic, errors: &[Errors]) -> Option<(Accuracy, f64)> {
    let errors: Vec<&Errors> =
        errors.iter().filter(|point| point.series.scenario.traffic() == traffic).collect();
    let nodes: BTreeSet<u32> = errors.iter().map(|point| point.series.nodes()).collect();
    let collectives: BTreeSet<String> =
        errors.iter().map(|point| point.series.operation().to_string()).collect();
    let middle = |error: fn(&Errors) -> Option<f64>| {
        median(errors.iter().filter_map(|point| error(point).map(f64::abs)))
            .map(|error| (error * 1e3).round() / 1e3)
    };
    let accuracy = Accuracy {
        traffic,
        collectives: collectives.into_iter().collect(),
        nodes: (*nodes.first()?, *nodes.last()?),
        points: errors.len(),
        error: middle(|point| Some(point.after))?,
        held_out_error: middle(|point| point.held_out),
    };
    Some((accuracy, middle(|point| Some(point.before))?))
}

pub fn calibrate<'m>(
    machine: Machine,
    series: &'m [Series],
    options: &FitOptions,
    effort: &Effort,
) -> Result<Fit<'m>> {
    let machine = Arc::new(machine);
    let traffic = Vec::from_iter(BTreeSet::from_iter(series.iter().map(|series| series.scenario.traffic())));
    // A mistake in `fixed` should not wait for the first simulations.
    free_parameters(&machine, &traffic, &options.fixed)?;
    let configurations = Configuration::all(series, &machine)?;
    let Selection { mut fitted, spare, only_checked, unused } =
        Selection::new(&configurations, &machine, options.budget, effort)?;
    if fitted.is_empty() {
        return Err(Diagnostic::error(format!(
            "no call has a prediction within the budget of {} messages",
            options.budget
        ))
        .help("raise --budget, or add logs of smaller jobs"));
    }
    let Survey { machine: start, findings, .. } = Survey::of(&machine, &mut fitted, &options.fixed, effort)?;
    let fitter =
        Fitter { start: &start, parameters: free_parameters(&start, &traffic, &options.fixed)?, effort };
    let diagnostics = [
        findings.iter().filter(|finding| finding.key == LINK_RATE).map(other_link).collect(),
        probe::diagnostics(&configurations),
        probe::left_out(&only_checked, "checked but not fitted, as it is over --budget"),
        probe::left_out(&unused, "not used, as it is far over --budget or would not end"),
    ];
    let (shifts, slopes, origin) = fitter.search(&mut Vec::from_iter(&mut fitted), options.rounds)?;
    let deviations =
        Surrogate::new(&fitter.parameters, slopes.iter().collect(), &origin, f64::INFINITY).deviations();

    // A node count that was fitted gets a machine of its own, from the slopes of the others.
    let counts: BTreeSet<u32> = slopes.iter().map(|slope| slope.nodes).collect();
    let without = |&nodes: &u32| {
        let others = slopes.iter().filter(|slope| slope.nodes != nodes).collect();
        (nodes, fitter.machine(&Surrogate::new(&fitter.parameters, others, &origin, f64::INFINITY).solve()))
    };
    let (folds, best): (Vec<_>, _) = (counts.iter().map(without).collect(), fitter.machine(&shifts));
    let fitted_points = fitted.len();
    let errors_of = |mut probe: Probe| -> Result<Option<Errors<'m>>> {
        let own = series.iter().find(|&one| std::ptr::eq(one, probe.series)).expect("a probe is of a series");
        let is_alike = |other: &Series| other.scenario.traffic() == own.scenario.traffic();
        let has_others = series.iter().any(|other| is_alike(other) && other.nodes() != own.nodes());
        let (size, before) = (probe.size(), probe.start.map(f64::exp_m1));
        let mut error = |machine| probe.residual(machine, effort).map(|residual| residual.map(f64::exp_m1));
        let (Some(before), Some(after)) = (before, error(&best)?) else { return Ok(None) };
        let held_out = match folds.iter().find(|(nodes, _)| *nodes == own.nodes()) {
            _ if !has_others => None,
            Some((_, machine)) => error(machine)?,
            None => Some(after),
        };
        Ok(Some(Errors { series: own, size, before, after, held_out }))
    };
    let checked: Vec<Probe> = [fitted, spare, only_checked].into_iter().flatten().collect();
    let errors = checked.into_par_iter().filter_map(|probe| errors_of(probe).transpose());
    let errors: Vec<Errors> = errors.collect::<Result<_>>()?;
    let (accuracy, errors_before) = traffic.iter().filter_map(|&traffic| accuracy(traffic, &errors)).unzip();
    let sources = BTreeSet::from_iter(series.iter().map(|series| series.file.clone()));
    Ok(Fit {
        estimates: with_findings(fitter.estimates(&shifts, &deviations), findings),
        calibration: Calibration {
            machine: options.name.clone(),
            sources: sources.into_iter().collect(),
            accuracy,
        },
        errors_before,
        points: errors,
        fitted_points,
        diagnostics: diagnostics.concat(),
    })
}
