//! Pipelines the fragments of a message through banks of payload buffers.

use std::ops::Range;

use super::Schedule;
use crate::comm::{Buf, Comm, Task};

/// Lane 0 is for the barrier that frees a bank.
const MAX_DEPTH: u32 = 250;

/// All numbers are at least 1.
#[derive(Clone, Copy, Debug)]
pub struct Fragments {
    /// Elements in a fragment.
    pub length: u64,
    /// Fragments in flight.
    pub depth: u32,
    pub buffers_per_bank: u32,
    pub banks: u32,
}

impl<'a> Schedule<'a> {
    /// Runs `step` on the elements of each fragment. A used bank is freed by a barrier, which overlaps with
    /// the use of the next bank if there is one.
    pub(super) async fn in_fragments(
        &self,
        comm: &Comm<'a>,
        count: u64,
        step: impl AsyncFn(&Comm<'a>, Range<u64>),
    ) {
        let Some(Fragments { length, depth, buffers_per_bank, banks }) =
            self.fragments.filter(|cut| count > cut.length)
        else {
            return step(comm, 0..count).await;
        };
        let (total, per_bank, step) = (count.div_ceil(length), u64::from(buffers_per_bank), &step);
        let use_bank = async |bank: u64, buffers: u64| {
            let free_previous = || -> Task { Box::pin(async { self.barrier(&comm.lane(0)).await }) };
            if bank > 0 && banks == 1 {
                free_previous().await;
            }
            let depth = u64::from(depth.min(MAX_DEPTH)).min(buffers);
            let strands = (0..depth).map(|strand| -> Task {
                Box::pin(async move {
                    let comm = comm.lane(strand as u32 + 1);
                    for turn in 0..(buffers - strand).div_ceil(depth) {
                        let start = (bank * per_bank + turn * depth + strand) * length;
                        step(&comm, start..(start + length).min(count)).await;
                    }
                })
            });
            comm.together(strands.chain((bank > 0 && banks > 1).then(free_previous))).await;
        };
        for bank in comm.repeat_for_segments(total / per_bank) {
            use_bank(bank, per_bank).await;
        }
        if total % per_bank > 0 {
            use_bank(total / per_bank, total % per_bank).await;
        }
    }

    /// Where a step works: in `payload`, or for a large-data schedule in the caller's memory.
    pub(super) fn workspace(&self, payload: Buf, callers: Buf) -> Buf {
        if self.fragments.is_some() { payload } else { callers }
    }
}
