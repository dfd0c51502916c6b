//! What a communicator remembers: once HAN finds the placement unfit, it stays away for good.

use std::cell::{Cell, RefCell};

use collsim_models::Rank;

use super::super::stack::COLLECTIVES;
use crate::Collective;

/// Ranks reach a call at different times, so a withdrawal holds from a call number, not from a moment.
#[derive(Default)]
pub struct Withdrawals {
    /// The blocking calls that each rank has begun. Empty where HAN will never withdraw.
    calls: RefCell<Vec<u64>>,
    since: [Cell<Option<u64>>; COLLECTIVES],
    /// The latest call that was rehearsed, if a withdrawal can change the call that causes it.
    rehearsed: Cell<Option<u64>>,
}

impl Withdrawals {
    pub(super) fn expect_some(&self, ranks: u32, needs_rehearsals: bool) {
        if self.calls.borrow().is_empty() {
            self.calls.replace(vec![0; ranks as usize]);
            self.rehearsed.set(needs_rehearsals.then_some(0));
        }
    }

    /// Counts a call of the application. Returns whether this rank should rehearse it first.
    pub fn begin_call(&self, rank: Rank) -> bool {
        let mut calls = self.calls.borrow_mut();
        let Some(call) = calls.get_mut(rank as usize) else { return false };
        *call += 1;
        let is_first = self.rehearsed.get().is_some_and(|latest| latest < *call);
        if is_first {
            self.rehearsed.set(Some(*call));
        }
        is_first
    }

    pub(super) fn withdraw(&self, rank: Rank, collective: Collective) {
        let (since, call) = (&self.since[collective as usize], self.calls.borrow()[rank as usize]);
        since.set(Some(since.get().map_or(call, |earlier| earlier.min(call))));
    }

    pub(super) fn has_withdrawn(&self, rank: Rank, collective: Collective) -> bool {
        self.since[collective as usize].get().is_some_and(|since| since <= self.calls.borrow()[rank as usize])
    }
}
