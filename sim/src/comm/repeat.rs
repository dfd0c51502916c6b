//! Loops of like steps, of which a run may take only a sample.

use std::cell::RefCell;

use collsim_models::{Rank, Time};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Comm, Runtime};

/// Steps at each end of a loop that are always run.
pub const EDGE_STEPS: u64 = 4;

/// Which loops a run shortens. Loops are told apart by their length alone, so that both ends of a message
/// agree without asking each other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sampling {
    /// Shorter loops always run in full.
    pub shortest: u64,
    /// Steps to run, by length. They are more than the edges, and differ from the length by an even number.
    pub kept: FxHashMap<u64, u64>,
}

impl Sampling {
    /// Every step of every loop.
    pub fn none() -> Sampling {
        Sampling::least(u64::MAX)
    }

    /// The fewest steps of every loop from this length on.
    pub fn least(shortest: u64) -> Sampling {
        Sampling { shortest, kept: FxHashMap::default() }
    }

    /// Steps that are run of a long loop with no entry in `kept`.
    pub fn fewest(length: u64) -> u64 {
        4 * EDGE_STEPS + length % 2
    }

    fn steps_of(&self, length: u64) -> u64 {
        self.kept.get(&length).copied().unwrap_or(Sampling::fewest(length))
    }
}

/// What a run saw of its long loops of one length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Loop {
    pub length: u64,
    /// It has about one step for each rank of its group, as a ring has.
    pub walks_ranks: bool,
    /// The least, if they differ.
    pub likeness: Likeness,
    /// In every group, each rank had finished its first step before any began its last. Only then has a
    /// pipeline shown all the contention that it will have.
    pub filled: bool,
}

/// The first loop of one length on each rank of one group.
struct Overlap {
    walks_ranks: bool,
    likeness: Likeness,
    last_first_step: Time,
    first_last_step: Time,
}

/// Length of the loop; first world rank and size of the group.
type GroupLoop = (u64, Rank, u32);

#[derive(Default)]
pub(super) struct LoopLog {
    overlaps: RefCell<Vec<(u64, Overlap)>>,
    positions: RefCell<FxHashMap<GroupLoop, u32>>,
    entered: RefCell<FxHashSet<(u32, Rank)>>,
}

impl LoopLog {
    /// The position of the loop's overlap, if this is the rank's first such loop.
    fn enter(&self, key @ (length, _, ranks): GroupLoop, rank: Rank, likeness: Likeness) -> Option<u32> {
        let position = *self.positions.borrow_mut().entry(key).or_insert_with(|| {
            let walks_ranks = likeness != Likeness::Segments
                && (u64::from(ranks) / 2..=2 * u64::from(ranks)).contains(&(length + 1));
            let mut overlaps = self.overlaps.borrow_mut();
            overlaps.push((
                length,
                Overlap { walks_ranks, likeness, last_first_step: Time::ZERO, first_last_step: Time::NEVER },
            ));
            overlaps.len() as u32 - 1
        });
        self.entered.borrow_mut().insert((position, rank)).then_some(position)
    }

    /// By ascending length.
    pub fn loops(&self) -> Vec<Loop> {
        let mut loops = std::collections::BTreeMap::new();
        for &(length, ref overlap) in &*self.overlaps.borrow() {
            let seen = loops.entry(length).or_insert(Loop { length, filled: true, ..Loop::default() });
            seen.walks_ranks |= overlap.walks_ranks;
            seen.likeness = seen.likeness.max(overlap.likeness);
            seen.filled &= overlap.last_first_step <= overlap.first_last_step;
        }
        loops.into_values().collect()
    }
}

/// What the steps of a loop have in common, from the most to the least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    #[default]
    Alike,
    /// Each is for the next segment of a pipeline, which may take long to settle.
    Segments,
    /// Each is with other peers.
    Peers,
    None,
}

/// The step numbers of one loop.
pub(super) struct Steps<'a> {
    runtime: &'a Runtime,
    taken: u64,
    kept: u64,
    length: u64,
    watched: Option<u32>,
}

impl<'a> Steps<'a> {
    #[inline]
    pub fn new(
        &Comm { runtime, group, world_rank: rank, .. }: &Comm<'a>,
        length: u64,
        likeness: Likeness,
    ) -> Steps<'a> {
        let mut steps = Steps { runtime, taken: 0, kept: length, length, watched: None };
        if likeness != Likeness::None && length >= runtime.sampling.shortest {
            runtime.executor.borrow_mut().sample_loop(length);
            steps.kept = runtime.sampling.steps_of(length);
            steps.watched = runtime.loops.enter((length, group.world_rank(0), group.size()), rank, likeness);
        }
        steps
    }

    /// The edges, and between them steps spread evenly, since those of an alltoall differ in how far they
    /// reach. An even number is left out at a time, so alternating buffers keep their turns.
    #[inline(never)]
    fn sample(&self, position: u64) -> u64 {
        if let Some(watched) = self.watched {
            let now = self.runtime.executor.borrow().now(self.runtime.current.get());
            let overlap = &mut self.runtime.loops.overlaps.borrow_mut()[watched as usize].1;
            if position == 1 {
                overlap.last_first_step = overlap.last_first_step.max(now);
            } else if position + 1 == self.kept {
                overlap.first_last_step = overlap.first_last_step.min(now);
            }
        }
        let (pairs_left_out, middle) = ((self.length - self.kept) / 2, self.kept - 2 * EDGE_STEPS);
        let half_steps = (2 * position + 1).saturating_sub(2 * EDGE_STEPS).min(2 * middle);
        position + 2 * (u128::from(pairs_left_out) * u128::from(half_steps) / u128::from(2 * middle)) as u64
    }
}

impl Iterator for Steps<'_> {
    type Item = u64;

    #[inline]
    fn next(&mut self) -> Option<u64> {
        let position = (self.taken < self.kept).then_some(self.taken)?;
        self.taken += 1;
        Some(if self.kept == self.length { position } else { self.sample(position) })
    }
}
