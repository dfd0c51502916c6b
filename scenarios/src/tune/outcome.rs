//! What the written files gain, found by reading them back as any user's files.

use std::path::{Path, PathBuf};

use collsim_models::{Bytes, Diagnostic, Result, Time};
use collsim_sim::Operation;
use collsim_sim::engine::Rigour;
use collsim_sim::libraries;
use collsim_sim::rules::han::Level;
use collsim_sim::rules::{Span, has_errors};
use rayon::prelude::*;

use super::bench::{Probe, Seen};
use super::config::{Config, Key};
use super::jobs::Role;
use super::ledger::Ledger;
use super::ratio::Loaded;
use super::search::Search;
use super::spaces::SCRIPT;
use crate::Scenario;
use crate::fields::List;
use crate::rules_diff::{DecisionMap, Survey};

/// One tuned call, before and after.
#[derive(Clone, Debug, PartialEq)]
pub struct Gain {
    pub operation: Operation,
    pub nodes: u32,
    pub ranks: u32,
    pub size: Bytes,
    /// `None` for a call that is unchanged, and too large to simulate for the report alone.
    pub times: Option<[Time; 2]>,
    /// Whether each time is a measurement.
    pub measured: [bool; 2],
    /// Whether a simulated time may be a few percent from that of `run`.
    pub is_rough: bool,
    pub algorithms: [String; 2],
    /// How often the application's mix has it.
    pub calls: f64,
    /// Whether the search had to leave it alone, as it is too large to simulate.
    pub is_skipped: bool,
}

impl Gain {
    pub fn speed_up(&self) -> f64 {
        self.times.map_or(1.0, |[before, after]| before.0.max(1) as f64 / after.0.max(1) as f64)
    }
}

/// The geometric mean of the speed-ups.
pub fn mean_speed_up(gains: &[Gain]) -> f64 {
    (gains.iter().map(|gain| gain.speed_up().ln()).sum::<f64>() / gains.len().max(1) as f64).exp()
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub title: String,
    /// Absolute, as the files name each other by it.
    pub folder: PathBuf,
    pub files: Vec<&'static str>,
    /// By collective, job and size.
    pub gains: Vec<Gain>,
    /// Before and after.
    pub maps: Vec<DecisionMap>,
    /// The node counts, other than the tuned ones, on which no call was found to get slower.
    pub guarded_nodes: Vec<u32>,
    pub warnings: Vec<Diagnostic>,
}

impl Outcome {
    /// For each job, the time of the application's mix before and after. Empty without a mix.
    pub fn mix_times(&self) -> Vec<(u32, [Time; 2])> {
        let mut totals = std::collections::BTreeMap::<u32, [f64; 2]>::new();
        for Gain { nodes, times, calls, .. } in self.gains.iter().filter(|gain| gain.calls > 0.0) {
            let total = totals.entry(*nodes).or_default();
            total
                .iter_mut()
                .zip(times.iter().flatten())
                .for_each(|(total, time)| *total += calls * time.0 as f64);
        }
        totals.into_iter().map(|(nodes, total)| (nodes, total.map(Time::from_ps))).collect()
    }
}

impl Ledger<'_> {
    /// The tuned calls that a rule serves, and what they gain.
    pub fn purpose(&self, key: Key, bytes: Span) -> String {
        let mut uses = std::collections::BTreeMap::new();
        for (probe, entry) in self.tuned() {
            for lookup in &entry.seen.lookups {
                if self.config.key(lookup.knob, lookup.ranks) == key
                    && bytes.contains(lookup.bytes.unwrap_or(0))
                {
                    let place = (lookup.knob.level, probe.operation, self.bench.jobs[probe.job].nodes);
                    let best: &mut f64 = uses.entry(place).or_default();
                    *best = best.max(1.0 / entry.ratio);
                }
            }
        }
        let Some((&(level, operation, nodes), gain)) = uses.iter().max_by(|a, b| a.1.total_cmp(b.1)) else {
            return "between or beyond the tuned calls".into();
        };
        let place = match level {
            Level::IntraNode => "within each of",
            Level::InterNode => "between",
            Level::Global => "on",
        };
        let others = if uses.len() > 1 { ", among others" } else { "" };
        format!("{operation} {place} {nodes} nodes{others}; up to {gain:.2} times as fast")
    }
}

impl Search<'_> {
    /// Also returns the decision maps.
    pub fn read_back(&self, folder: &Path, config: &Config) -> Result<(Vec<Gain>, Vec<DecisionMap>)> {
        let (bench, start) = (self.bench, self.bench.start);
        let deployed = Scenario { env_files: vec![folder.join(SCRIPT)], ..start.scenario.clone() };
        let libraries::Loaded { library, diagnostics } =
            libraries::load(&start.library.name(), &deployed.settings())?;
        if has_errors(&diagnostics) {
            let faults: Vec<_> = diagnostics.iter().map(ToString::to_string).collect();
            return Err(Diagnostic::error(format!(
                "the written files do not read back: {}",
                faults.join("; ")
            )));
        }
        let after = bench.setup(library);
        let tuned = || (0..bench.jobs.len()).filter(|&job| bench.jobs[job].role == Role::Tuned);
        let lines = self.operations.iter().flat_map(|&operation| tuned().map(move |job| (job, operation)));
        let probes: Vec<Probe> = lines.flat_map(|(job, operation)| self.probes(job, operation)).collect();
        let both = [Loaded { config: bench.blank, setup: start }, Loaded { config, setup: &after }];
        let gains = probes.into_par_iter().map(|probe| self.gain(both, probe)).collect::<Result<_>>()?;

        let sizes = self.sizes.iter().map(u64::to_string).collect::<Vec<_>>().join(",");
        let calls = Scenario {
            collective: Some(List(self.operations.into())),
            sizes: Some(sizes.parse()?),
            ..Scenario::default()
        };
        let mut survey = Survey::new(vec![start.scenario.under(&calls), deployed.under(&calls)])?;
        survey.sweep.setups[0].library = bench.load(bench.blank, 0)?.library;
        let mut maps = survey.maps()?;
        maps.iter_mut().zip(["before", "after"]).for_each(|(map, label)| map.label = label.into());
        Ok((gains, maps))
    }

    fn gain(&self, both: [Loaded; 2], probe: Probe) -> Result<Gain> {
        let setups = both.map(|loaded| loaded.setup);
        let (bench, job) = (self.bench, &self.bench.jobs[probe.job]);
        let look = |setup| bench.look_in(&*bench.open(setup, probe.job)?, probe);
        let [(before, old), (after, new)] = [look(setups[0])?, look(setups[1])?];
        let same = self.mix.iter().filter(|calls| calls.are(probe.operation, probe.size, job.nodes));
        let calls = same.fold(0.0, |sum, calls| sum + calls.count);
        let measured = [&before, &after].map(|seen| bench.measured.contains_key(&seen.print));

        let is_wanted =
            before.print != after.print || calls > 0.0 || measured[0] || !bench.is_costly(probe, &before)?;
        let time = |loaded: Loaded, seen: &Seen| match seen.rigour {
            Rigour::Checked => bench.time(loaded.setup, probe, seen),
            Rigour::Rough => bench.drawn_time(Time::NEVER, loaded, probe, seen),
        };
        let times = match is_wanted {
            true => time(both[0], &before)?.zip(time(both[1], &after)?),
            false => None,
        };
        Ok(Gain {
            operation: probe.operation,
            nodes: job.nodes,
            ranks: job.ranks(),
            size: Bytes(probe.size),
            times: times.map(Into::into),
            measured,
            is_rough: [before.rigour, after.rigour].contains(&Rigour::Rough),
            algorithms: [old.algorithm(), new.algorithm()],
            calls,
            is_skipped: times.is_none() && !bench.can_simulate(setups[0], probe, &before)?,
        })
    }
}
