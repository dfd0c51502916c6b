//! Looks for calls that the rules make slower, and mends the rules.
//!
//! The calls are those of every collective, at sizes between and beyond the tuned ones, on other jobs, and on
//! machines with other costs. A call whose messages are unchanged needs no simulation. Over a run of sizes
//! with the same algorithms the ends are simulated, and the middle only while the gain is too small to trust.

use std::collections::btree_map::Entry::Vacant;
use std::collections::{BTreeMap, BTreeSet};

use collsim_models::Result;
use collsim_sim::rules::Span;
use collsim_sim::{Collective, Operation};
use rayon::prelude::*;

use super::bench::{Probe, Seen, WIDE_ELEMENT};
use super::config::{CollectiveSet, Config, File, Key, Lookup};
use super::jobs::{FEW_RANKS, Job, PERTURBATION, Role};
use super::ledger::{Entry, Ledger, Proposal};
use crate::Setup;

/// Between two sizes with this speed-up and the same algorithms, none is taken to lose.
const COMFORTABLE: f64 = 1.25;
/// Unless they are further apart than this factor.
const WIDEST_GAP: u64 = 1024;
/// Sizes nearer than this factor have none simulated between them, on small jobs and on large ones. On small
/// ones, they have if an end gains less than [`SLIM`].
const NARROWEST_GAPS: [u64; 2] = [2, 8];
const SLIM: f64 = 1.1;

/// However small the tuned sizes are, calls up to this one are checked.
const FAR_SIZE: u64 = 64 << 20;
/// Algorithms for a power of two of ranks take up to this much longer when they must fold others in.
const FOLDING_IN: f64 = 2.0;

/// One collective on one job, over all sizes.
#[derive(Clone, Default)]
pub struct Line {
    probes: Vec<Probe>,
    start: Vec<Seen>,
    /// The blocks that its calls read when it was last checked.
    read: BTreeSet<Key>,
    /// And the collectives that they were built from.
    collectives: CollectiveSet,
    is_stale: bool,
}

impl Line {
    fn note(&mut self, config: &Config, seen: &[Seen]) {
        let lookups = seen.iter().flat_map(|seen| &seen.lookups);
        self.read = lookups.map(|lookup| config.key(lookup.knob, lookup.ranks)).collect();
        self.collectives =
            seen.iter().map(|seen| seen.collectives).fold(Default::default(), CollectiveSet::with);
        self.is_stale = false;
    }
}

#[derive(Clone)]
pub struct Guards {
    lines: Vec<Line>,
    checked: Config,
}

/// Each doubling from the least size to beyond the largest, with a size just above it, one just below
/// and one halfway. Parameters and some rules serve all sizes, so a few lie further out, from the `shortest` call on.
fn sizes(tuned: &[u64], shortest: u64) -> Vec<u64> {
    let element = u64::from(WIDE_ELEMENT);
    let (least, largest) = (tuned[0].max(2).ilog2() - 1, tuned[tuned.len() - 1].max(1).ilog2() + 2);
    let around = |size: u64| {
        [
            size,
            size + (size / 32).max(element),
            size + size / 2,
            2 * size - (size / 32).max(element).min(size),
        ]
    };
    let all = (least..=largest).flat_map(|power| around(1 << power)).chain(tuned.iter().copied());
    let further =
        (shortest.ilog2()..least.max(element.ilog2())).chain((largest + 2..=FAR_SIZE.ilog2()).step_by(2));
    let all = all.map(|size| size.next_multiple_of(element)).chain(further.map(|power| 1 << power));
    BTreeSet::from_iter(all).into_iter().collect()
}

impl Guards {
    pub fn new(ledger: &Ledger, operations: &[Operation], tuned_sizes: &[u64]) -> Result<Guards> {
        let bench = ledger.bench;
        let sizes =
            sizes(tuned_sizes, bench.start.scenario.datatype.map_or(1, |named| named.0.bytes().into()));
        let mut lines = Vec::new();
        for (job, shape) in
            bench.jobs.iter().enumerate().filter(|(_, job)| matches!(job.role, Role::Tuned | Role::Guard))
        {
            for &operation in operations {
                let sizes = if operation.collective == Collective::Barrier { &[0][..] } else { &sizes };
                let probe = |wide, &size| Probe { job, operation, wide, size };
                lines.push(sizes.iter().map(|size| probe(false, size)).collect::<Vec<_>>());
                if bench.space.counts_elements(operation.collective) {
                    let few_elements = sizes.iter().filter(|&&size| {
                        (u64::from(WIDE_ELEMENT)..=u64::from(WIDE_ELEMENT * shape.ranks())).contains(&size)
                    });
                    lines.push(few_elements.map(|size| probe(true, size)).collect());
                }
            }
        }
        lines.retain(|probes| !probes.is_empty());
        let line = |probes: Vec<Probe>| {
            let start = ledger.look_along(bench.start, &probes)?;
            let mut line = Line { probes, ..Line::default() };
            line.note(&ledger.config, &start);
            Ok(Line { start, ..line })
        };
        Ok(Guards {
            lines: lines.into_par_iter().map(line).collect::<Result<_>>()?,
            checked: ledger.config.cleared(),
        })
    }

    /// Mends the rules until no call loses, or returns one whose loss is due to parameters. Small jobs come
    /// first, as what they take back needs no check on the large ones.
    pub fn enforce(&mut self, ledger: &mut Ledger) -> Result<Option<Probe>> {
        let jobs = ledger.bench.jobs;
        let is_large = |line: &Line| jobs[line.probes[0].job].ranks() > FEW_RANKS;
        loop {
            let changed = self.checked.changed_blocks(&ledger.config);
            let reached = self.checked.changed_collectives(&ledger.config);
            for line in &mut self.lines {
                line.is_stale |= line.collectives.meets(reached) || !line.read.is_disjoint(&changed);
            }
            let only_small = self.lines.iter().any(|line| line.is_stale && !is_large(line));
            let lines = self.lines.par_iter_mut().with_max_len(1);
            let due = lines.filter(|line| line.is_stale && !(only_small && is_large(line)));
            let found: Vec<_> = due.map(|line| ledger.check(line)).collect::<Result<_>>()?;
            for (probe, entry) in found.into_iter().flatten() {
                ledger.entries.entry(probe).or_insert(entry);
            }
            if !only_small {
                ledger.watch_perturbed()?;
            }
            self.checked = ledger.config.clone();
            let watched: Vec<Probe> = ledger.entries.keys().copied().collect();
            for probe in watched {
                if !ledger.mend(probe)? {
                    return Ok(Some(probe));
                }
            }
            if self.checked == ledger.config && !only_small {
                return Ok(None);
            }
        }
    }
}

impl Ledger<'_> {
    fn look_along(&self, setup: &Setup, probes: &[Probe]) -> Result<Vec<Seen>> {
        let library = self.bench.open(setup, probes[0].job)?;
        probes.iter().map(|&probe| Ok(self.bench.look_in(&*library, probe)?.0)).collect()
    }

    /// Whether two calls have the same algorithms, both at the start and now.
    fn run_alike(&self, one: [&Seen; 2], other: [&Seen; 2]) -> bool {
        let answers = |seen: &Seen| {
            let mut answers: Vec<_> = seen.lookups.iter().map(|lookup| self.config.answer(lookup)).collect();
            answers.dedup();
            answers
        };
        one.map(|seen| seen.algorithms) == other.map(|seen| seen.algorithms)
            && answers(one[1]) == answers(other[1])
    }

    /// Whether the calls of about this size on a tuned job run alike, and gain more than a large job could lose
    /// by its number of nodes.
    fn is_vouched_for(&self, probe: Probe, call: [&Seen; 2]) -> bool {
        let job = &self.bench.jobs[probe.job];
        let oddness = if job.nodes.is_power_of_two() { 1.0 } else { FOLDING_IN };
        let vouches = |(tuned, other): (usize, &Job)| {
            let spread = f64::from(job.nodes.max(other.nodes)) / f64::from(job.nodes.min(other.nodes));
            let with = |size| Probe { job: tuned, size, ..probe };
            let mut nearby = self.entries.range(with(probe.size / 2)..=with(2 * probe.size)).peekable();
            (other.role, other.ppn) == (Role::Tuned, job.ppn)
                && tuned != probe.job
                && nearby.peek().is_some()
                && nearby.all(|(_, entry)| {
                    entry.ratio * spread * oddness * COMFORTABLE < 1.0
                        && self.run_alike([&entry.start, &entry.seen], call)
                })
        };
        job.ranks() > 4 * FEW_RANKS && self.bench.jobs.iter().enumerate().any(vouches)
    }

    /// The calls of a line that had to be simulated.
    fn check(&self, line: &mut Line) -> Result<Vec<(Probe, Entry)>> {
        let setup = self.bench.load(&self.config, line.probes[0].job)?;
        let seen = self.look_along(&setup, &line.probes)?;
        line.note(&self.config, &seen);
        let Line { probes, start, .. } = &*line;
        let is_open = |&at: &usize| {
            seen[at].print != start[at].print && !self.is_vouched_for(probes[at], [&start[at], &seen[at]])
        };
        let changed: Vec<usize> = (0..probes.len()).filter(is_open).collect();
        let alike = |&a: &usize, &b: &usize| {
            a + 1 == b && self.run_alike([&start[a], &seen[a]], [&start[b], &seen[b]])
        };
        let is_large = self.bench.jobs[probes[0].job].ranks() > FEW_RANKS;
        let mut ratios = BTreeMap::new();
        let mut gaps: Vec<_> = changed.chunk_by(alike).map(|run| (run[0], run[run.len() - 1])).collect();
        while let Some((first, last)) = gaps.pop() {
            for at in [first, last] {
                if let Vacant(unknown) = ratios.entry(at) {
                    unknown.insert(self.bench.ratio(
                        &setup,
                        probes[at],
                        [&start[at], &seen[at]],
                        f64::INFINITY,
                    )?);
                }
            }
            let spread = probes[last].size / probes[first].size.max(1);
            let worse = ratios[&first].max(ratios[&last]);
            let is_close = worse * COMFORTABLE > 1.0 && spread >= NARROWEST_GAPS[usize::from(is_large)];
            if last - first > 1 && (spread >= WIDEST_GAP || is_close || (!is_large && worse * SLIM > 1.0)) {
                gaps.extend([(first, first.midpoint(last)), (first.midpoint(last), last)]);
            }
        }
        let entry = |(at, ratio): (usize, f64)| {
            (probes[at], Entry { weight: 0.0, start: start[at].clone(), seen: seen[at].clone(), ratio })
        };
        Ok(ratios.into_iter().map(entry).collect())
    }

    /// Watches the tuned calls whose gain an error in the machine's costs could undo. On a machine whose
    /// costs are each off by a factor, no time is off by more.
    fn watch_perturbed(&mut self) -> Result<()> {
        let jobs = self.bench.jobs;
        let mut probes = Vec::new();
        let mut checked: Option<(Probe, &Entry)> = None;
        for (&probe, entry) in self.entries.iter().filter(|(_, entry)| entry.weight > 0.0) {
            let is_measured = self.bench.measured.contains_key(&entry.seen.print);
            let is_close =
                entry.seen.print != entry.start.print && entry.ratio * PERTURBATION * PERTURBATION > 1.0;
            // A smaller size stands for this one if the same algorithms gain as much there.
            let is_covered = checked.is_some_and(|(other, known)| {
                Probe { size: probe.size, ..other } == probe
                    && (known.seen.algorithms, known.start.algorithms)
                        == (entry.seen.algorithms, entry.start.algorithms)
                    && (known.ratio / entry.ratio - 1.0).abs() < 0.03
            });
            if is_close && !is_measured && !is_covered {
                checked = Some((probe, entry));
                let twins = jobs.iter().enumerate().filter(|(_, job)| {
                    matches!(job.role, Role::Perturbed(_)) && job.nodes == jobs[probe.job].nodes
                });
                probes.extend(twins.map(|(job, _)| (Probe { job, ..probe }, 0.0)));
            }
        }
        probes.retain(|(probe, _)| !self.entries.contains_key(probe));
        self.watch(&probes)
    }

    /// Takes rules back from a call that loses or hardly gains, at the least cost to the others.
    fn mend(&mut self, probe: Probe) -> Result<bool> {
        let entry = self.entries[&probe].clone();
        if !entry.is_loss() && !self.is_doubtful(probe, &entry) {
            return Ok(true);
        }
        let mut best: Option<Proposal> = None;
        for config in self.remedies(&entry) {
            let stake = self.cost(probe, &entry)
                - self.cost(probe, &self.rated(&config, probe, entry.weight, entry.start.clone())?);
            let least = best.as_ref().map_or(1e-9, |best| best.gain);
            if stake > 0.0 {
                best = self.propose(config, stake)?.filter(|proposal| proposal.gain > least).or(best);
            }
        }
        best.into_iter().for_each(|best| self.accept(best));
        // Without any of its rules a call is back where it started, unless parameters have changed it.
        while self.entries[&probe].is_loss() {
            let mut config = self.config.clone();
            self.entries[&probe].seen.lookups.iter().for_each(|lookup| config.set_cell(lookup, None));
            if config == self.config {
                return Ok(false);
            }
            self.impose(config)?;
        }
        Ok(true)
    }

    /// The largest size below that of `lookup` with which a tuned call reads the same cell.
    fn last_tuned_size(&self, lookup: &Lookup) -> Option<u64> {
        let tuned =
            self.entries.values().filter(|entry| entry.weight > 0.0).flat_map(|entry| &entry.seen.lookups);
        let is_alike = |other: &&Lookup| {
            (other.ranks, other.knob.file, other.knob.collective)
                == (lookup.ranks, lookup.knob.file, lookup.knob.collective)
                && other.cell() == lookup.cell()
        };
        tuned
            .filter(is_alike)
            .filter(|other| other.bytes < lookup.bytes)
            .filter_map(|other| other.bytes)
            .max()
    }

    fn remedies(&self, entry: &Entry) -> Vec<Config> {
        let lookups = &entry.seen.lookups;
        let ruled: Vec<_> = lookups.iter().filter(|lookup| self.config.answer(lookup).is_some()).collect();
        // A doubt is not worth a rule that a tuned job reads, so only a loss looks further.
        let is_own = |lookup: &&&Lookup| {
            let band = self.config.band(lookup.ranks);
            entry.is_loss()
                || !self.bench.jobs.iter().any(|job| {
                    job.role == Role::Tuned && job.sizes().iter().any(|&size| band.contains(size.into()))
                })
        };
        let ruled: Vec<_> = ruled.iter().filter(is_own).copied().collect();
        let mut remedies = Vec::new();
        for withdrawn in std::iter::once(&ruled[..]).chain(ruled.chunks(1)) {
            let (mut whole, mut upper) = (self.config.clone(), self.config.clone());
            for lookup in withdrawn {
                whole.set_cell(lookup, None);
                let (key, cell) = (upper.key(lookup.knob, lookup.ranks), lookup.cell());
                let min = self.last_tuned_size(lookup).map_or(cell.min, |bytes| bytes + 1);
                upper.set(key, Span { min, ..cell }, None);
            }
            remedies.extend([whole, upper]);
        }
        let top = lookups.iter().find(|lookup| lookup.knob.file == File::Han);
        if let Some(top) = top.filter(|_| entry.is_loss()) {
            for choice in self.bench.space.options(top).concat() {
                let mut config = self.config.clone();
                config.set_cell(top, Some(choice));
                remedies.push(config);
            }
        }
        let mut distinct = Vec::new();
        for remedy in remedies {
            if remedy != self.config && !distinct.contains(&remedy) {
                distinct.push(remedy);
            }
        }
        distinct
    }
}
