//! Looks for calls that the rules make slower.
//!
//! The calls are those of every collective, at sizes between and beyond the tuned ones, on other jobs, and on
//! machines with other costs. A call whose messages are unchanged needs no simulation. Over a run of sizes
//! with the same algorithms the ends are simulated, and the middle only while the gain is too small to trust.

use std::collections::btree_map::Entry::{Occupied, Vacant};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use collsim_models::Result;
use collsim_sim::{Collective, Operation};
use rayon::prelude::*;

use super::bench::{Probe, Seen, WIDE_ELEMENT};
use super::config::{CollectiveSet, Config, Key};
use super::jobs::{FEW_RANKS, Job, MIDDLING_RANKS, PERTURBATION, Role};
use super::ledger::{Entry, Ledger, TOLERATED};
use super::ratio::Loaded;
use crate::Setup;

/// Between two sizes with this speed-up and the same algorithms, none is taken to lose.
const COMFORTABLE: f64 = 1.25;
/// Unless they are further apart than this factor.
const WIDEST_GAP: u64 = 1024;
/// Sizes nearer than this factor have none simulated between them, on small jobs and on large ones. On small
/// ones, they have if an end gains less than [`SLIM`]; on large ones, if it only just passes.
const NARROWEST_GAPS: [u64; 2] = [2, 8];
const SLIM: f64 = 1.1;

/// A threshold is checked from sizes within one part in this many of it.
const EDGE_SHARE: u64 = 30;

/// However small the tuned sizes are, calls up to this one are checked.
const FAR_SIZE: u64 = 64 << 20;
/// Algorithms for a power of two of ranks take up to this much longer when they must fold others in.
const FOLDING_IN: f64 = 2.0;

/// Jobs are checked in turns: first those of up to so many ranks, and last the rest.
const TIERS: [u32; 3] = [FEW_RANKS / 4, FEW_RANKS, MIDDLING_RANKS];

/// Two calls can undo each other's remedies for ever, so one that loses more often than this only has rules taken back.
const MOST_MENDS: u32 = 2;

/// A call at the start and now.
#[derive(Clone)]
struct Sight {
    probe: Probe,
    start: Seen,
    seen: Seen,
}

impl Sight {
    fn both(&self) -> [&Seen; 2] {
        [&self.start, &self.seen]
    }

    fn is_changed(&self) -> bool {
        self.seen.print != self.start.print
    }
}

/// One collective on one job, over all sizes.
#[derive(Clone, Default)]
pub struct Line {
    probes: Arc<[Probe]>,
    start: Arc<[Seen]>,
    /// The blocks that its calls read when it was last checked.
    read: BTreeSet<Key>,
    /// And the collectives that they were built from.
    collectives: CollectiveSet,
    is_stale: bool,
}

impl Line {
    fn note<'s>(&mut self, config: &Config, seen: impl Iterator<Item = &'s Seen> + Clone) {
        let lookups = seen.clone().flat_map(|seen| &seen.lookups);
        self.read = lookups.map(|lookup| config.key(lookup.knob, lookup.ranks)).collect();
        self.collectives = seen.map(|seen| seen.collectives).fold(Default::default(), CollectiveSet::with);
        self.is_stale = false;
    }
}

#[derive(Clone)]
pub struct Guards {
    lines: Vec<Line>,
    checked: Config,
    /// The prints of the calls that hardly gain and have had their try at being mended.
    doubted: BTreeSet<u64>,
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
            let library = bench.open(bench.start, probes[0].job)?;
            let start = probes.iter().map(|&probe| Ok(bench.look_in(&*library, probe)?.0));
            let start: Vec<Seen> = start.collect::<Result<_>>()?;
            let mut line = Line { probes: probes.into(), ..Line::default() };
            line.note(&ledger.config, start.iter());
            Ok(Line { start: start.into(), ..line })
        };
        Ok(Guards {
            lines: lines.into_par_iter().map(line).collect::<Result<_>>()?,
            checked: ledger.config.cleared(),
            doubted: BTreeSet::new(),
        })
    }

    /// The lines of the jobs that [`Ledger::of_small_jobs`] keeps.
    pub fn of_small_jobs(&self, jobs: &[Job]) -> Guards {
        let lines = self.lines.iter().filter(|line| jobs[line.probes[0].job].ranks() <= FEW_RANKS);
        Guards {
            lines: lines.cloned().collect(),
            checked: self.checked.clone(),
            doubted: self.doubted.clone(),
        }
    }

    /// Mends the rules until no call loses, or returns one whose loss is due to parameters. Small jobs come
    /// first, as what they take back needs no check on the large ones. It also stops once the tuned calls cost more
    /// than `affordable`.
    pub fn enforce(&mut self, ledger: &mut Ledger, affordable: f64) -> Result<Option<Probe>> {
        let jobs = ledger.bench.jobs;
        let tier = |line: &Line| TIERS.partition_point(|&most| most < jobs[line.probes[0].job].ranks());
        let mut losses = BTreeMap::new();
        loop {
            let changed = self.checked.changed_blocks(&ledger.config);
            let reached = self.checked.changed_collectives(&ledger.config);
            for line in &mut self.lines {
                line.is_stale |= line.collectives.meets(reached) || !line.read.is_disjoint(&changed);
            }
            let lowest = self.lines.iter().filter(|line| line.is_stale).map(tier).min();
            let lines = self.lines.par_iter_mut().with_max_len(1);
            let due = lines.filter(|line| line.is_stale && Some(tier(line)) == lowest);
            let found: Vec<_> = due.map(|line| ledger.check(line)).collect::<Result<_>>()?;
            for (probe, entry) in found.into_iter().flatten() {
                ledger.entries.entry(probe).or_insert(entry);
            }
            // No margin means that the model is taken at its word.
            if lowest.is_none_or(|tier| tier >= TIERS.len() - 1) && ledger.margin > 1.0 {
                ledger.watch_perturbed()?;
            }
            self.checked = ledger.config.clone();
            if let Some(loser) = self.mend_all(ledger, &mut losses)? {
                return Ok(Some(loser));
            }
            let is_settled = self.checked == ledger.config && !ledger.entries.values().any(Entry::is_loss);
            if (is_settled && lowest.is_none()) || ledger.tuned_cost() >= affordable {
                return Ok(None);
            }
        }
    }

    /// One pass over the watched calls. `losses` counts how often each has lost.
    fn mend_all(&mut self, ledger: &mut Ledger, losses: &mut BTreeMap<Probe, u32>) -> Result<Option<Probe>> {
        let suspects = ledger
            .entries
            .iter()
            .filter(|&(&probe, entry)| entry.is_loss() || ledger.is_doubtful(probe, entry));
        for probe in Vec::from_iter(suspects.map(|(&probe, _)| probe)) {
            let entry = &ledger.entries[&probe];
            let may_mend = if entry.is_loss() {
                *losses.entry(probe).and_modify(|count| *count += 1).or_insert(1) <= MOST_MENDS
            } else {
                ledger.is_doubtful(probe, entry) && self.doubted.insert(entry.seen.print)
            };
            if may_mend {
                ledger.mend(probe)?;
            }
            if !ledger.withdraw_from(probe)? {
                return Ok(Some(probe));
            }
        }
        Ok(None)
    }
}

impl Ledger<'_> {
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
        job.ranks() > MIDDLING_RANKS && self.bench.jobs.iter().enumerate().any(vouches)
    }

    /// The line's calls as they run now, with those on both sides of every threshold that lies between them.
    fn calls_along(&self, setup: &Setup, line: &Line) -> Result<Vec<Sight>> {
        let (bench, job) = (self.bench, line.probes[0].job);
        let (before, now) = (bench.open(bench.start, job)?, bench.open(setup, job)?);
        let sight = |probe, start| -> Result<Sight> {
            Ok(Sight { probe, start, seen: bench.look_in(&*now, probe)?.0 })
        };
        let ahead =
            line.probes.iter().zip(&*line.start).rev().map(|(&probe, start)| sight(probe, start.clone()));
        let (mut ahead, mut calls) = (ahead.collect::<Result<Vec<_>>>()?, Vec::<Sight>::new());
        while let Some(next) = ahead.pop() {
            let hides_threshold = |last: &&Sight| {
                (last.is_changed() || next.is_changed()) && !self.run_alike(last.both(), next.both())
            };
            let low = calls.last().filter(hides_threshold).map_or(next.probe.size, |last| last.probe.size);
            let size = low.midpoint(next.probe.size).next_multiple_of(WIDE_ELEMENT.into());
            if next.probe.size - low > low / EDGE_SHARE && size < next.probe.size {
                let probe = Probe { size, ..next.probe };
                ahead.extend([next, sight(probe, bench.look_in(&*before, probe)?.0)?]);
            } else {
                calls.push(next);
            }
        }
        Ok(calls)
    }

    /// The calls of a line that had to be simulated.
    fn check(&self, line: &mut Line) -> Result<Vec<(Probe, Entry)>> {
        let (bench, job) = (self.bench, line.probes[0].job);
        let setup = bench.load(&self.config, job)?;
        let calls = self.calls_along(&setup, line)?;
        line.note(&self.config, calls.iter().map(|call| &call.seen));
        let is_open = |&at: &usize| {
            let call = &calls[at];
            call.is_changed()
                && !bench.is_like_smaller_jobs(&self.config, call.probe, &call.seen)
                && !self.is_vouched_for(call.probe, call.both())
        };
        let changed: Vec<usize> = (0..calls.len()).filter(is_open).collect();
        let alike = |&a: &usize, &b: &usize| a + 1 == b && self.run_alike(calls[a].both(), calls[b].both());
        let loaded = Loaded { config: &self.config, setup: &setup };
        let runs = changed
            .par_chunk_by(alike)
            .map(|run| self.check_run(loaded, &calls[run[0]..=run[run.len() - 1]]));
        Ok(runs.collect::<Result<Vec<_>>>()?.concat())
    }

    /// Those of some calls with the same algorithms, by ascending size, that had to be simulated.
    fn check_run(&self, loaded: Loaded, calls: &[Sight]) -> Result<Vec<(Probe, Entry)>> {
        let is_large = self.bench.jobs[calls[0].probe.job].ranks() > FEW_RANKS;
        let mut ratios = BTreeMap::new();
        let mut ratio_at = |at: usize| -> Result<f64> {
            Ok(match ratios.entry(at) {
                Occupied(known) => *known.get(),
                Vacant(new) => {
                    *new.insert(self.bench.ratio(loaded, calls[at].probe, calls[at].both(), f64::INFINITY)?)
                }
            })
        };
        let mut gaps = vec![(0, calls.len() - 1)];
        while let Some((first, last)) = gaps.pop() {
            let spread = calls[last].probe.size / calls[first].probe.size.max(1);
            let worse = ratio_at(first)?.max(ratio_at(last)?);
            let is_close = worse * COMFORTABLE > 1.0 && spread >= NARROWEST_GAPS[usize::from(is_large)];
            let is_slim = worse * SLIM > 1.0
                && (!is_large || (1.0..=TOLERATED).contains(&worse))
                && calls[last].probe.size - calls[first].probe.size > calls[first].probe.size / 4;
            if last - first > 1 && (spread >= WIDEST_GAP || is_close || is_slim) {
                gaps.extend([(first, first.midpoint(last)), (first.midpoint(last), last)]);
            }
        }
        let entry = |(at, ratio): (usize, f64)| {
            let Sight { probe, start, seen } = calls[at].clone();
            (probe, Entry { weight: 0.0, start, seen, ratio })
        };
        Ok(ratios.into_iter().map(entry).collect())
    }

    /// Watches the tuned calls whose gain an error in the machine's costs could undo. On a machine whose
    /// costs are each off by a factor, no time is off by more.
    fn watch_perturbed(&mut self) -> Result<()> {
        let jobs = self.bench.jobs;
        let mut probes = Vec::new();
        let mut checked: Option<(Probe, &Entry)> = None;
        for (&probe, entry) in self.tuned() {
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
}
