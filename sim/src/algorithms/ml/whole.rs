//! The collectives in which every message is the whole buffer: barrier, bcast, reduce and allreduce.

use super::super::{Pieces, Shape, Tree, bcast, reduce};
use super::bcol::tree_name;
use super::hierarchy::Seat;
use super::{Explained, LargeBcast, Routing, Schedule, patterns};
use crate::Collective::*;
use crate::comm::{Buf, Call, Comm, Rank};

impl<'a> Schedule<'a> {
    /// Fan-in to the leaders, a barrier at the top, and fan-out.
    pub(super) async fn barrier(&self, comm: &Comm<'a>) {
        for seat in self.below_top(comm) {
            let tree = &seat.bcol().fan_in;
            reduce_in(&seat.enter(comm, Barrier, Buf::EMPTY, "fan_in", tree), tree.value, 0, Buf::EMPTY)
                .await;
        }
        if let Some(seat) = self.top(comm) {
            let radix = &seat.bcol().barrier;
            let name = if radix.value == 2 { "recursive_doubling" } else { "recursive_knomial" };
            patterns::allreduce(
                &seat.enter(comm, Barrier, Buf::EMPTY, name, radix),
                Buf::EMPTY,
                radix.value,
                false,
            )
            .await;
        }
        for seat in self.below_top(comm).rev() {
            let tree = &seat.bcol().fan_out;
            bcast_in(&seat.enter(comm, Barrier, Buf::EMPTY, "fan_out", tree), tree.value, 0, Buf::EMPTY)
                .await;
        }
    }

    pub(super) async fn bcast(&self, comm: &Comm<'a>, call: &Call<'_>) {
        // A scatter and gather writes to its root's buffer, which other levels must then not be sending.
        let scatters =
            self.fragments.is_none() && self.hierarchy.levels().any(|(_, bcol)| bcol.large_bcast.is_some());
        let order = if scatters { Schedule { routing: Routing::Sequential, ..*self } } else { *self };
        self.in_fragments(comm, call.recv.count, async |comm, elements| {
            let part = call.recv.slice(elements);
            let payload = comm.scratch(part);
            let data = self.workspace(*payload, part);
            if comm.rank() == call.root {
                comm.copy(part, data).await;
            }
            order
                .away_from(comm, call.root, async |seat, source| {
                    self.bcast_within(comm, seat, source, data).await
                })
                .await;
            if comm.rank() != call.root {
                comm.copy(data, part).await;
            }
        })
        .await;
    }

    async fn bcast_within(&self, comm: &Comm<'a>, seat: Seat<'a>, source: Rank, data: Buf) {
        let (bcol, any_root) = (seat.bcol(), self.routing == Routing::Unknown);
        match bcol.large_bcast.as_ref().filter(|_| self.fragments.is_none()) {
            Some(large @ &Explained { value: LargeBcast::Radix(radix), .. }) if !any_root => {
                let comm = seat.enter(comm, Bcast, data, "narray_scatter_knomial_gather", large);
                let share = |places| data.as_bytes().split_evenly(comm.size()).span(places);
                patterns::scatter(&comm, source, radix, share).await;
                patterns::allgather(&comm, source, radix, share).await;
            }
            Some(large) => {
                let comm = seat.enter(comm, Bcast, data, "binomial_scatter_gather", large);
                bcast::scatter_allgather(&comm, &Call::bcast(data.as_bytes(), source)).await;
            }
            None if any_root => {
                let comm = seat.enter(comm, Bcast, data, "knomial_any_root", &bcol.radix);
                bcast_in(&comm, Shape::Knomial(bcol.radix.value), source, data).await;
            }
            None => {
                let shape = bcol.bcast.value;
                bcast_in(&seat.enter(comm, Bcast, data, tree_name(shape), &bcol.bcast), shape, source, data)
                    .await;
            }
        }
    }

    /// Reduce and allreduce.
    pub(super) async fn reduce(&self, comm: &Comm<'a>, call: &Call<'_>) {
        let gets_result = call.collective == Allreduce || comm.rank() == call.root;
        self.in_fragments(comm, call.send.count, async |comm, elements| {
            let (own, result) = (call.send.slice(elements.clone()), call.recv.slice(elements));
            let payload = comm.scratch(own);
            let sum = if gets_result { self.workspace(*payload, result) } else { *payload };
            comm.copy(own, sum).await;
            if call.collective == Allreduce {
                self.allreduce(comm, sum).await;
            } else {
                self.towards(comm, call.root, async |seat, target| {
                    reduce_within(comm, seat, target, sum).await
                })
                .await;
            }
            if gets_result {
                comm.copy(sum, result).await;
            }
        })
        .await;
    }

    /// Reduce to the leaders, an allreduce at the top, and bcast.
    async fn allreduce(&self, comm: &Comm<'a>, sum: Buf) {
        for seat in self.below_top(comm) {
            reduce_within(comm, seat, 0, sum).await;
        }
        if let Some(seat) = self.top(comm) {
            let (bcol, split) = (seat.bcol(), self.fragments.is_none());
            if let Some(fan_out) = &bcol.allreduce_fan_out {
                let comm = seat.enter(comm, Allreduce, sum, "fan_in_fan_out", fan_out);
                reduce_in(&comm, bcol.reduce.value, 0, sum).await;
                bcast_in(&comm, fan_out.value, 0, sum).await;
            } else {
                let name = if split { "reduce_scatter_allgather" } else { "recursive_knomial" };
                patterns::allreduce(
                    &seat.enter(comm, Allreduce, sum, name, &bcol.radix),
                    sum,
                    bcol.radix.value,
                    split,
                )
                .await;
            }
        }
        self.down_from_top(comm, sum).await;
    }

    pub(super) async fn down_from_top(&self, comm: &Comm<'a>, data: Buf) {
        for seat in self.below_top(comm).rev() {
            self.bcast_within(comm, seat, 0, data).await;
        }
    }
}

async fn reduce_within<'a>(comm: &Comm<'a>, seat: Seat<'a>, target: Rank, sum: Buf) {
    let tree = &seat.bcol().reduce;
    reduce_in(&seat.enter(comm, Reduce, sum, tree_name(tree.value), tree), tree.value, target, sum).await;
}

async fn reduce_in(comm: &Comm<'_>, shape: Shape, root: Rank, sum: Buf) {
    reduce::in_rounds(comm, &Call::new(Reduce, sum, sum), Tree::new(comm, shape, root), Pieces(1)).await;
}

async fn bcast_in(comm: &Comm<'_>, shape: Shape, root: Rank, data: Buf) {
    bcast::down(comm, Tree::new(comm, shape, root), data.segments(0)).await;
}
