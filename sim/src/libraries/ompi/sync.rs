//! coll/sync: a barrier around every so many of the collectives in which a rank can run ahead.

use std::cell::RefCell;

use collsim_models::Rank;
use rustc_hash::FxHashMap;

use super::parameters::{Parameters, Setting};
use super::stack::{Component, Module, Pick, Site, Turn};
use crate::Collective::*;
use crate::Operation;
use crate::comm::{Call, Task};

struct Intervals {
    before: Setting<u32>,
    after: Setting<u32>,
}

pub fn register(parameters: &mut Parameters) -> Box<dyn Component> {
    let before = parameters.amount("coll_sync_barrier_before", 0);
    Box::new(Intervals { before, after: parameters.amount("coll_sync_barrier_after", 0) })
}

impl Component for Intervals {
    fn offer<'a>(&'a self, _: &Site<'a>) -> Option<Box<dyn Module + 'a>> {
        let is_on = self.before.value != 0 || self.after.value != 0;
        is_on.then(|| Box::new(Counting { intervals: self, tallies: RefCell::default() }) as _)
    }
}

struct Counting<'a> {
    intervals: &'a Intervals,
    tallies: RefCell<FxHashMap<Rank, Tally>>,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    calls: u32,
    /// Calls made by another call's algorithm do not count.
    is_inside: bool,
}

impl Module for Counting<'_> {
    fn provides(&self, Operation { collective, nonblocking }: Operation) -> bool {
        !nonblocking && (collective.is_rooted() || matches!(collective, ReduceScatter | Scan | Exscan))
    }

    fn needs(&self, operation: Operation) -> bool {
        self.provides(operation)
    }

    fn call<'a>(&'a self, turn: Turn<'a, '_>) -> Task<'a> {
        let (rank, Intervals { before, after }) = (turn.comm.world_rank(), self.intervals);
        let tally = self.tallies.borrow().get(&rank).copied().unwrap_or_default();
        if tally.is_inside {
            return turn.fall_back(&|| "sync lets nested calls through".into());
        }
        let calls = tally.calls + 1;
        self.tallies.borrow_mut().insert(rank, Tally { calls, is_inside: true });
        let (reason, below) = (|| format!("{before}, {after}"), turn.kept());
        turn.run(
            Pick { algorithm: "wrapper", bytes: turn.block_bytes(), reason: &reason },
            async move |comm, call| {
                let pass_on = |call| below.with(*comm, call).fall_back(&|| "first below sync".into());
                if calls.checked_rem(before.value) == Some(0) {
                    pass_on(Call::barrier()).await;
                }
                pass_on(*call).await;
                if calls.checked_rem(after.value) == Some(0) {
                    pass_on(Call::barrier()).await;
                }
                self.tallies.borrow_mut().insert(rank, Tally { calls, is_inside: false });
            },
        )
    }
}
