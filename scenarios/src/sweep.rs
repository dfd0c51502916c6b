//! All cases of a scenario, side by side.

use std::cmp::Reverse;
use std::collections::{HashSet, VecDeque};
use std::sync::atomic::Ordering;
use std::sync::{Mutex, OnceLock};

use collsim_models::{Diagnostic, Result, Severity};
use collsim_sim::comm::Detail;
use rayon::prelude::*;

use crate::lines::Lines;
use crate::{Case, Effort, Point, Scenario, Setup};

/// Waiting cases among which a thread chooses.
const LOOK_AHEAD: usize = 16;

/// A scenario with all of its files read.
pub struct Sweep {
    pub title: Option<String>,
    pub setups: Vec<Setup>,
}

/// The predictions of a sweep, by variant, collective, node count and size.
#[derive(Clone, Debug, PartialEq)]
pub struct Results {
    pub points: Vec<Point>,
    /// Cases that were left out because the sweep was interrupted.
    pub missing: usize,
}

/// Each thing once.
pub(crate) fn diagnostics_of<'s>(setups: impl IntoIterator<Item = &'s Setup>) -> Vec<Diagnostic> {
    let mut known = HashSet::new();
    setups
        .into_iter()
        .flat_map(|setup| &setup.diagnostics)
        .filter(|&found| known.insert(found))
        .cloned()
        .collect()
}

impl Sweep {
    /// `flags` overrides the scenario and all of its variants.
    pub fn new(scenario: &Scenario, flags: &Scenario) -> Result<Sweep> {
        let setups = scenario.sweep(flags)?.into_iter().map(Setup::new).collect::<Result<_>>()?;
        Ok(Sweep { title: scenario.name.clone(), setups })
    }

    /// What reading the libraries' configurations turned up, each thing once.
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        diagnostics_of(&self.setups)
    }

    /// Whether a real library would drop or misread one of its files.
    pub fn has_faulty_files(&self) -> bool {
        self.diagnostics().iter().any(|diagnostic| diagnostic.severity == Severity::Error)
    }

    pub fn cases(&self) -> Result<Vec<Case<'_>>> {
        let cases = self.setups.iter().map(Setup::cases).collect::<Result<Vec<_>>>()?;
        Ok(cases.into_iter().flatten().collect())
    }
}

/// Simulates the cases on the current thread pool, calling `progress` after each.
pub fn run(cases: &[Case], effort: &Effort, detail: Detail, progress: impl Fn() + Sync) -> Result<Results> {
    run_with(cases, effort, detail, |case| case.predict(effort, detail), progress)
}

pub(crate) fn run_with(
    cases: &[Case],
    effort: &Effort,
    detail: Detail,
    predict: impl Fn(&Case) -> Result<Point> + Sync,
    progress: impl Fn() + Sync,
) -> Result<Results> {
    cases
        .par_iter()
        .map(|case| case.check_size(effort))
        .collect::<Vec<_>>()
        .into_iter()
        .collect::<Result<()>>()?;
    let lines =
        if effort.exact || detail != Detail::Summary { Lines::none(cases) } else { Lines::find(cases)? };
    let simulated = Vec::from_iter(cases.iter().map(|_| OnceLock::<Result<Point>>::new()));
    let draw = |position| lines.draw(position, |other| simulated[other].get()?.as_ref().ok());
    let interrupted = || effort.interrupt.load(Ordering::Relaxed);
    let simulate = |position: usize| {
        let point = (!interrupted() && draw(position).is_none()).then(|| predict(&cases[position]));
        if let Some(point) = point.filter(|point| point.is_ok() || !interrupted()) {
            simulated[position].get_or_init(|| point);
        }
        progress();
    };
    // One thread starts with the smallest, so that an interrupted sweep has something to show. The others
    // start with the largest, so that none is left alone with one at the end. What may be drawn comes last.
    let mut order: Vec<usize> = (0..cases.len()).collect();
    order.sort_by_key(|&position| (cases[position].cluster.ranks(), cases[position].size));
    let (mut doubtful, needed): (Vec<_>, Vec<_>) =
        order.into_iter().partition(|&position| lines.may_draw(position));
    doubtful.sort_by_key(|&position| (cases[position].size, Reverse(cases[position].cluster.ranks())));
    let waiting = Mutex::new((needed.into_iter(), VecDeque::from(doubtful)));
    // While the size before it is under way, a case may yet turn out needless.
    let is_decided = |&position: &usize| simulated[position - 1].get().is_some() || draw(position).is_some();
    let take = |from_largest: bool| {
        let (needed, doubtful) = &mut *waiting.lock().ok()?;
        if from_largest { needed.next_back() } else { needed.next() }
            .or_else(|| doubtful.remove(doubtful.iter().take(LOOK_AHEAD).position(is_decided).unwrap_or(0)))
    };
    let work = |worker: usize| std::iter::from_fn(|| take(worker > 0)).for_each(simulate);
    (0..rayon::current_num_threads()).into_par_iter().for_each(work);

    let drawn = Vec::from_iter((0..cases.len()).map(draw));
    let points =
        drawn.into_iter().zip(simulated).filter_map(|(drawn, own)| drawn.map(Ok).or(own.into_inner()));
    let points: Vec<Point> = points.collect::<Result<_>>()?;
    Ok(Results { missing: cases.len() - points.len(), points })
}

impl Results {
    /// One warning for each hazard of each variant and collective, with the sizes that it strikes.
    pub fn hazards(&self) -> Vec<Diagnostic> {
        let mut found: Vec<(&Point, &Point, &collsim_sim::comm::Hazard)> = Vec::new();
        for (point, hazard) in self
            .points
            .iter()
            .flat_map(|point| point.record.hazards.iter().map(move |hazard| (point, hazard)))
        {
            let key = |point: &Point| (point.variant.clone(), point.operation, point.nodes);
            match found
                .iter_mut()
                .find(|(first, _, known)| key(first) == key(point) && known.kind == hazard.kind)
            {
                Some((_, last, _)) => *last = point,
                None => found.push((point, point, hazard)),
            }
        }
        let warn = |(first, last, hazard): (&Point, &Point, _)| {
            let Point { variant, operation, ranks, size, .. } = first;
            let sizes =
                if *size == last.size { size.to_string() } else { format!("{size} to {}", last.size) };
            Diagnostic::warning(format!(
                "hazard in {operation} of {sizes} on {ranks} ranks ({variant}): {hazard}"
            ))
        };
        found.into_iter().map(warn).collect()
    }
}
