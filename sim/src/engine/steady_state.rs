//! Skips the steady state of long loops: runs them with a few steps, then with more, and extrapolates.
//!
//! Once a pipeline or ring has settled, every further step adds the same time to each rank. A result is
//! then linear in the steps of each loop, and in their product where loops nest. So the runs at the
//! corners of a box of step counts give the result at the true counts. The box doubles until two boxes in
//! a row agree and every pipeline has filled. If that never happens, the last run is the complete one. Rough
//! boxes need agree less closely, and the first will do unless the steps show signs of differing.

use collsim_models::{Cluster, Result, Time};
use rustc_hash::FxHashMap;

use super::Rigour;
use crate::comm::{EDGE_STEPS, Finished, Likeness, Loop, Sampling, mean};

/// Shorter loops cost little more to run in full than to sample three times.
pub const SHORTEST_LOOP: u64 = 150;

impl Rigour {
    pub(super) fn shortest_loop(self) -> u64 {
        match self {
            Rigour::Checked => SHORTEST_LOOP,
            Rigour::Rough => 48,
        }
    }
}

/// Two extrapolations must agree this closely.
const TOLERANCE: f64 = 0.002;
const ROUGH_TOLERANCE: f64 = 0.02;

/// And this closely on every rank. Ranks that still drift against each other have not settled, even if
/// the last of them happens to keep its pace.
const RANK_TOLERANCE: f64 = 0.004;

/// A run with fewer messages takes a millisecond or two in full.
const FEW_MESSAGES: u64 = 5000;

/// In a loop of this length, one slow step and its aftermath stay well within the tolerance of 1%.
const HIDES_ONE_STEP: u64 = 500;

/// More would need too many corners.
const MAX_AXES: usize = 3;

/// Loops of about equal length. They grow together, which keeps the result linear whether they follow
/// each other or run side by side.
struct Axis {
    lengths: Vec<u64>,
    /// Steps that the longest gains from the first run to the second.
    unit: u64,
}

impl Axis {
    fn longest(&self) -> u64 {
        self.lengths[0]
    }

    /// Steps beyond the fewest in the longest loop, at scales 0, 1, 2 and so on: none, 1, 3, 7 units.
    fn extra(&self, scale: u32) -> u64 {
        self.unit * ((1 << scale) - 1)
    }

    fn all_extra(&self) -> u64 {
        self.longest() - Sampling::fewest(self.longest())
    }

    /// Whether sampling up to this scale still saves work.
    fn pays(&self, scale: u32) -> bool {
        3 * self.extra(scale) < self.all_extra()
    }

    fn kept(&self, extra: u64) -> impl Iterator<Item = (u64, u64)> + '_ {
        self.lengths.iter().map(move |&length| {
            let (fewest, share) = (Sampling::fewest(length), extra as f64 / self.all_extra() as f64);
            (length, fewest + 2 * (share * (length - fewest) as f64 / 2.0).round() as u64)
        })
    }
}

/// Longest first.
fn axes(loops: &[Loop], cluster: &Cluster) -> Vec<Axis> {
    let mut axes: Vec<Axis> = Vec::new();
    for seen in loops.iter().rev() {
        // The hops of a ring repeat only from node to node.
        let period = if seen.walks_ranks { cluster.placement().most_ranks_per_node().into() } else { 1 };
        let unit = (2 * EDGE_STEPS).next_multiple_of(if period % 2 == 0 { period } else { 2 * period });
        match axes.last_mut() {
            Some(axis) if 2 * seen.length > axis.longest() => {
                axis.lengths.push(seen.length);
                axis.unit = axis.unit.max(unit);
            }
            _ => axes.push(Axis { lengths: vec![seen.length], unit }),
        }
    }
    axes
}

/// Gives the result of `run` with every step from runs with fewer. Also returns whether any
/// were left out.
pub fn skip_steady_state(
    cluster: &Cluster,
    rigour: Rigour,
    run: impl Fn(Sampling) -> Result<Finished>,
) -> Result<(Finished, bool)> {
    let sampled = match run(Sampling::least(rigour.shortest_loop())) {
        Ok(first) if first.loops.is_empty() => return Ok((first, false)),
        Ok(first) if may_skip_an_exchange(&first.loops, cluster) => None,
        Ok(first) => extrapolate(cluster, rigour, first, &run),
        Err(_) => None,
    };
    match sampled {
        Some(finished) => Ok((finished, true)),
        None => Ok((run(Sampling::none())?, false)),
    }
}

/// Half way through a loop over all ranks, each sends to the one that it receives from. Where replies queue,
/// that step is slower than those that are sampled.
fn may_skip_an_exchange(loops: &[Loop], cluster: &Cluster) -> bool {
    cluster.machine().mpi.queues_replies()
        && loops.iter().any(|seen| seen.walks_ranks && seen.length < HIDES_ONE_STEP)
}

/// `None` if sampling does not pay or a sampled run fails, which the complete run then decides.
fn extrapolate(
    cluster: &Cluster,
    rigour: Rigour,
    first: Finished,
    run: &dyn Fn(Sampling) -> Result<Finished>,
) -> Option<Finished> {
    if !first.record.completed {
        return Some(first);
    }
    let axes = axes(&first.loops, cluster);
    let longest = axes[0].longest();
    if first.record.messages.saturating_mul(longest) < FEW_MESSAGES * Sampling::fewest(longest)
        && longest < FEW_MESSAGES
    {
        return None;
    }
    let likeness = first.loops.iter().map(|seen| seen.likeness).max().unwrap_or_default();
    let may_stop_early = rigour == Rigour::Rough && likeness != Likeness::Peers;
    let known_loops = first.loops.len();
    let mut runs = FxHashMap::from_iter([(vec![0; axes.len()], first)]);
    let mut previous: Option<Finished> = None;
    for scale in 1.. {
        let sampled: Vec<usize> = (0..axes.len())
            .filter(|&axis| axes[axis].pays(if may_stop_early { scale } else { scale.max(2) }))
            .take(MAX_AXES)
            .collect();
        if sampled.is_empty() {
            return None;
        }
        let mut corners = Vec::new();
        for corner in 0..1usize << sampled.len() {
            let (mut extras, mut weight): (Vec<u64>, f64) = (axes.iter().map(Axis::all_extra).collect(), 1.0);
            for (bit, &position) in sampled.iter().enumerate() {
                let axis = &axes[position];
                let (low, high) = (axis.extra(scale - 1), axis.extra(scale));
                let reach = (axis.all_extra() - low) as f64 / (high - low) as f64;
                (extras[position], weight) = if corner >> bit & 1 == 1 {
                    (high, weight * reach)
                } else {
                    (low, weight * (1.0 - reach))
                };
            }
            if !runs.contains_key(&extras) {
                let kept = axes.iter().zip(&extras).flat_map(|(axis, &extra)| axis.kept(extra)).collect();
                let finished = run(Sampling { shortest: rigour.shortest_loop(), kept }).ok()?;
                if finished.gave_up {
                    return Some(finished);
                }
                runs.insert(extras.clone(), (finished.loops.len() == known_loops).then_some(finished)?);
            }
            corners.push((extras, weight));
        }
        let corners: Vec<(&Finished, f64)> =
            corners.iter().map(|(extras, weight)| (&runs[extras], *weight)).collect();
        let filled = corners[corners.len() - 1].0.loops.iter().all(|seen| seen.filled);
        let (estimate, holds) = match rigour {
            Rigour::Checked => {
                let estimate = weighted_sum(&corners);
                let agrees =
                    |previous| agree(previous, &estimate, TOLERANCE) && keep_pace(previous, &estimate);
                let holds = filled && previous.as_ref().is_some_and(agrees);
                (estimate, holds)
            }
            Rigour::Rough => {
                let ranked: Vec<(Finished, f64)> =
                    corners.iter().map(|&(run, weight)| (ranked(run), weight)).collect();
                let estimate =
                    weighted_sum(&Vec::from_iter(ranked.iter().map(|(run, weight)| (run, *weight))));
                let is_settled =
                    likeness == Likeness::Alike || gain_alike(&ranked[0].0, &ranked[ranked.len() - 1].0);
                let agrees = previous.is_some_and(|previous| agree(&previous, &estimate, ROUGH_TOLERANCE));
                (
                    estimate,
                    (filled || has_ranks_in_blocks(cluster)) && (may_stop_early && is_settled || agrees),
                )
            }
        };
        if holds {
            return Some(estimate);
        }
        previous = Some(estimate);
    }
    None
}

/// The stages of a pipeline that share a node then follow each other, so a few steps show their contention.
fn has_ranks_in_blocks(cluster: &Cluster) -> bool {
    (0..cluster.ranks()).map(|rank| cluster.placement().node_of(rank)).is_sorted()
}

/// With the times in ascending order. Before a run has settled, those of each rank scatter more than these.
fn ranked(run: &Finished) -> Finished {
    let mut run = run.clone();
    run.ends.sort_unstable();
    run.timers.sort_unstable();
    run
}

/// The last run, with every figure that grows with the steps replaced by the weighted sum over all.
fn weighted_sum(runs: &[(&Finished, f64)]) -> Finished {
    let sum = |figure: &dyn Fn(&Finished) -> u64| {
        runs.iter().map(|(run, weight)| figure(run) as f64 * weight).sum::<f64>().round() as u64
    };
    let mut total = runs[runs.len() - 1].0.clone();
    total.record.messages = sum(&|run| run.record.messages);
    total.ends.iter_mut().enumerate().for_each(|(rank, end)| *end = Time(sum(&|run| run.ends[rank].0)));
    total
        .timers
        .iter_mut()
        .enumerate()
        .for_each(|(rank, start)| *start = Time(sum(&|run| run.timers[rank].0)));
    for decision in &mut total.record.decisions {
        let (choice, ranks) = (decision.choice, decision.ranks);
        let figures = |run: &Finished| {
            let twin =
                run.record.decisions.iter().find(|other| (other.choice, other.ranks) == (choice, ranks));
            twin.map_or((0, 0), |twin| (twin.calls, twin.time.0))
        };
        (decision.calls, decision.time) = (sum(&|run| figures(run).0), Time(sum(&|run| figures(run).1)));
    }
    total
}

/// In the latest end, the mean end, and the mean time since the timers started.
fn agree(a: &Finished, b: &Finished, tolerance: f64) -> bool {
    let mean = |times: &[Time]| mean(times).0 as f64;
    let figures =
        |run: &Finished| [run.last_end().0 as f64, mean(&run.ends), mean(&run.ends) - mean(&run.timers)];
    figures(a).into_iter().zip(figures(b)).all(|(a, b)| (a - b).abs() <= tolerance * b)
}

/// Whether the further steps of the `longer` run have delayed all ends about equally.
fn gain_alike(shorter: &Finished, longer: &Finished) -> bool {
    let gains = || longer.ends.iter().zip(&shorter.ends).map(|(&longer, &shorter)| (longer - shorter).0);
    gains().min().unwrap_or(0) as f64 >= (1.0 - ROUGH_TOLERANCE) * gains().max().unwrap_or(0) as f64
}

/// Whether each rank's end agrees.
fn keep_pace(a: &Finished, b: &Finished) -> bool {
    let drift = a.ends.iter().zip(&b.ends).map(|(a, b)| a.0.abs_diff(b.0)).max().unwrap_or(0);
    drift as f64 <= RANK_TOLERANCE * b.last_end().0 as f64
}
