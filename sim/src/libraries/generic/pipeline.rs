//! Bcast, reduce, allreduce and barrier over a hierarchy: up its levels, across the top and down again.

use super::hierarchy::Hierarchy;
use super::{World, flat};
use crate::Collective::{self, *};
use crate::comm::{Buf, Call, Comm, Rank, Task};

/// A call, and the hierarchy that carries it.
pub struct Pipeline<'a> {
    pub world: &'a World<'a>,
    pub hierarchy: &'a Hierarchy,
    pub comm: Comm<'a>,
    pub collective: Collective,
    pub commutative: bool,
    pub send: Buf,
    /// Holds the sum so far on every leader, and the result in the end.
    pub recv: Buf,
}

impl<'a> Pipeline<'a> {
    fn stages(&self) -> usize {
        match self.collective {
            Bcast | Reduce => self.hierarchy.top() + 1,
            _ => 2 * self.hierarchy.top() + 1,
        }
    }

    /// The level of a stage, and what happens there.
    fn level_and_step(&self, stage: usize) -> (usize, Collective) {
        let top = self.hierarchy.top();
        match self.collective {
            Bcast => (top - stage, Bcast),
            Reduce => (stage, Reduce),
            _ if stage < top => (stage, Reduce),
            whole if stage == top => (top, whole),
            _ => (2 * top - stage, Bcast),
        }
    }

    /// This rank's share of one stage for one segment, if it has any.
    fn stage(&self, stage: usize, send: Buf, recv: Buf) -> Option<Task<'a>> {
        let (level, step) = self.level_and_step(stage);
        let (group, leader) = self.hierarchy.at(level, &self.comm.lane(stage as u32))?;
        let root: Rank = if step.is_rooted() { leader } else { 0 };
        let send = if stage == 0 { send } else { recv };
        let call = Call { commutative: self.commutative, root, ..Call::new(step, send, recv) };
        let (level, family) = self.world.plan.levels[level];
        Some(flat::run(&group, call, level.into(), family))
    }

    /// One stage after another.
    pub fn whole(self) -> Task<'a> {
        let mut stages = 0..self.stages();
        let mut running: Option<Task> = None;
        // Written as a poll function because an `async` block would hold `self` twice, on every rank.
        Box::pin(std::future::poll_fn(move |context| {
            loop {
                if let Some(task) = &mut running {
                    std::task::ready!(task.as_mut().poll(context));
                    running = None;
                }
                let Some(stage) = stages.next() else { return std::task::Poll::Ready(()) };
                running = self.stage(stage, self.send, self.recv);
            }
        }))
    }

    /// In step `k`, stage `s` works on segment `k - s`, and all stages run at once.
    pub async fn in_segments(self, length: u64) {
        let (own, sums) = (self.send.segments(length), self.recv.segments(length));
        let (stages, count) = (self.stages() as u64, own.count());
        let filling = stages.min(count);
        let full = self.comm.repeat_for_segments(count - filling).map(|step| filling + step);
        for step in (0..filling).chain(full).chain(count..count + stages - 1) {
            let share = |stage: u64| {
                let segment = step.checked_sub(stage).filter(|&segment| segment < count)?;
                self.stage(stage as usize, own.get(segment), sums.get(segment))
            };
            self.comm.together((0..stages).filter_map(share)).await;
        }
    }
}
