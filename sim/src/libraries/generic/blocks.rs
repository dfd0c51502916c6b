//! Collectives of blocks over a hierarchy. A leader holds the blocks of all ranks below it in one run, so
//! data travels in the hierarchy's order and is sorted into rank order at the end.

use super::hierarchy::{Hierarchy, LineUp};
use super::{World, flat};
use crate::Collective::{self, *};
use crate::algorithms::rearrange;
use crate::comm::{Buf, Call, Comm, Offsets, Scratch};

pub struct Blocks<'a> {
    pub world: &'a World<'a>,
    pub hierarchy: &'a Hierarchy,
    pub line_up: &'a LineUp,
    pub comm: Comm<'a>,
}

impl<'a> Blocks<'a> {
    pub async fn gather(&self, call: &Call<'_>) {
        let held = self.collect(call.send, self.hierarchy.top() + 1).await;
        if self.comm.rank() == call.root {
            self.sort(held.last().map_or(call.send, |all| **all), call.recv, true).await;
        }
    }

    pub async fn allgather(&self, call: &Call<'_>) {
        let top = self.hierarchy.top();
        let held = self.collect(call.send, top).await;
        let spare = self.comm.scratch(call.recv);
        let all = if self.line_up.is_rank_order { call.recv } else { *spare };
        self.step(top, Allgather, call.send, held.last().map_or(call.send, |run| **run), all).await;
        for level in (0..top).rev() {
            self.step(level, Bcast, call.send, all, all).await;
        }
        self.sort(all, call.recv, true).await;
    }

    pub async fn scatter(&self, call: &Call<'_>) {
        let mut held = self.comm.scratch(call.send);
        let mut run = call.send;
        if self.comm.rank() == call.root && !self.line_up.is_rank_order {
            self.sort(*held, call.send, false).await;
            run = *held;
        }
        for level in (1..=self.hierarchy.top()).rev() {
            if self.hierarchy.at(level, &self.comm).is_some() {
                let below = self.room(level - 1, call.recv);
                self.step(level, Scatter, call.recv, run, *below).await;
                (run, held) = (*below, below);
            }
        }
        // In place, the root's block is where it belongs, and its send buffer must not be written.
        let unused = self.comm.scratch(call.recv);
        self.step(0, Scatter, call.recv, run, if call.in_place() { *unused } else { call.recv }).await;
        drop(held);
    }

    /// Gathers on the levels below `end`, and returns this rank's run after each.
    async fn collect(&self, block: Buf, end: usize) -> Vec<Scratch<'a>> {
        let mut held: Vec<Scratch> = Vec::new();
        for level in (0..end).take_while(|&level| self.hierarchy.at(level, &self.comm).is_some()) {
            let room = self.room(level, block);
            self.step(level, Gather, block, held.last().map_or(block, |run| **run), *room).await;
            held.push(room);
        }
        held
    }

    /// Space for the blocks of this rank's whole group at `level`.
    fn room(&self, level: usize, block: Buf) -> Scratch<'a> {
        let blocks = self.starts(level).last().copied().unwrap_or(0);
        self.comm.scratch(Buf { count: blocks * block.count, ..block })
    }

    fn starts(&self, level: usize) -> &'a [u64] {
        self.hierarchy.block_starts(self.line_up, level, self.comm.rank()).unwrap_or_default()
    }

    /// One collective in this rank's group at `level`, in its vector form if the members' runs differ.
    async fn step(&self, level: usize, collective: Collective, block: Buf, send: Buf, recv: Buf) {
        let Some((group, leader)) = self.hierarchy.at(level, &self.comm) else { return };
        let (name, mut family) = self.world.plan.levels[level];
        let mut call = Call::new(collective, send, recv).rooted_at(leader);
        let (starts, offsets);
        starts = self.starts(level);
        if collective != Bcast && starts.windows(2).any(|pair| pair[1] - pair[0] != starts[1]) {
            let at: Vec<u64> = starts.iter().map(|start| start * block.count).collect();
            offsets = Offsets { send: at.clone(), recv: at };
            call.offsets = Some(&offsets);
            call.collective = match collective {
                Gather => Gatherv,
                Scatter => Scatterv,
                _ => Allgatherv,
            };
            family = family.filter(|family| flat::families(call.collective).contains(family));
        }
        flat::run(&group, call, name.into(), family).await;
    }

    /// Copies between the hierarchy's order and rank order.
    async fn sort(&self, lined_up: Buf, by_rank: Buf, into_rank_order: bool) {
        let way = |pair: (Buf, Buf)| if into_rank_order { pair } else { (pair.1, pair.0) };
        let [positions, ranks] = [lined_up, by_rank].map(|all| all.split_evenly(self.comm.size()));
        let pieces =
            (0..).zip(&self.line_up.order).map(|(at, &rank)| way((positions.block(at), ranks.block(rank))));
        let (from, to) = way((lined_up, by_rank));
        if self.line_up.is_rank_order {
            self.comm.copy(from, to).await;
        } else {
            rearrange(&self.comm, from, to, pieces).await;
        }
    }
}
