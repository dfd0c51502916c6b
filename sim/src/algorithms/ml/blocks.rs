//! The collectives with a block for each rank. Blocks travel in position order, so shares are consecutive.
//!
//! coll/ml built only allgather. Gather, scatter and alltoall follow from its hierarchy and routes.

use std::ops::Range;

use super::super::{alltoall, rearrange};
use super::hierarchy::Seat;
use super::{Schedule, patterns};
use crate::Collective::*;
use crate::comm::{Buf, Call, Comm, Rank, Scratch};

/// Memory for one block of each position from `first` on, round the ring of all positions.
struct Window<'a> {
    memory: Buf,
    _allocation: Scratch<'a>,
    /// Elements in a block.
    block: u64,
    first: u32,
    ranks: u32,
}

/// How many steps lead from one position to another.
fn ahead(from: u32, to: u32, ranks: u32) -> u64 {
    ((to + ranks - from) % ranks).into()
}

impl<'a> Window<'a> {
    /// A range that ends where it starts is the whole ring.
    fn new(comm: &Comm<'a>, block: Buf, positions: Range<u32>) -> Window<'a> {
        let blocks = ahead(positions.start + 1, positions.end, comm.size()) + 1;
        let memory = comm.scratch(Buf { count: block.count * blocks, ..block });
        Window {
            memory: *memory,
            _allocation: memory,
            block: block.count,
            first: positions.start,
            ranks: comm.size(),
        }
    }

    fn span(&self, positions: Range<u32>) -> Buf {
        let start = ahead(self.first, positions.start, self.ranks);
        let blocks = ahead(positions.start + 1, positions.end, self.ranks) + 1;
        self.memory.slice(start * self.block..(start + blocks) * self.block)
    }

    fn at(&self, position: u32) -> Buf {
        self.span(position..position + 1)
    }
}

impl<'a> Schedule<'a> {
    /// Room for all blocks that pass through this rank on their way to or from `root`.
    fn window(&self, comm: &Comm<'a>, root: Rank, block: Buf) -> Window<'a> {
        let position = self.hierarchy.position(root);
        let positions = self.hierarchy.route(comm.rank(), root).0.map_or(position..position, |seat| {
            let source = seat.towards(position);
            seat.reached_through(
                source,
                patterns::subtree(seat.member, source, seat.size(), seat.bcol().radix.value),
            )
        });
        Window::new(comm, block, positions)
    }

    fn own(&self, comm: &Comm, window: &Window) -> Buf {
        window.at(self.hierarchy.position(comm.rank()))
    }

    /// Matching pieces of a buffer in rank order and of a window on all positions.
    fn pieces(&self, by_rank: Buf, window: &Window) -> impl Iterator<Item = (Buf, Buf)> {
        self.hierarchy.runs().flat_map(move |(ranks, start)| {
            // The window may start within a run.
            let cut = window.first.clamp(start, start + ranks.len() as u32) - start;
            [0..cut, cut..ranks.len() as u32].into_iter().filter(|part| !part.is_empty()).map(move |part| {
                let ranks = ranks.start + part.start..ranks.start + part.end;
                (
                    by_rank.split_evenly(window.ranks).span(ranks),
                    window.span(start + part.start..start + part.end),
                )
            })
        })
    }

    async fn pack(&self, comm: &Comm<'_>, by_rank: Buf, window: &Window<'_>) {
        rearrange(comm, by_rank, window.memory, self.pieces(by_rank, window)).await;
    }

    async fn unpack(&self, comm: &Comm<'_>, window: &Window<'_>, by_rank: Buf) {
        rearrange(comm, window.memory, by_rank, self.pieces(by_rank, window).map(|(to, from)| (from, to)))
            .await;
    }

    /// Gather to the leaders, an allgather at the top, and a bcast of everything.
    pub(super) async fn allgather(&self, comm: &Comm<'a>, call: &Call<'_>) {
        self.in_fragments(comm, call.send.count, async |comm, elements| {
            let own = call.send.slice(elements.clone());
            let mut all = Window::new(comm, own, 0..0);
            if self.hierarchy.runs().nth(1).is_none() {
                all.memory = self.workspace(all.memory, call.recv);
            }
            comm.copy(own, self.own(comm, &all)).await;
            for seat in self.below_top(comm) {
                gather_within(comm, seat, 0, &all).await;
            }
            if let Some(seat) = self.top(comm) {
                let radix = &seat.bcol().radix;
                let comm = seat.enter(comm, Allgather, own, "recursive_knomial", radix);
                patterns::allgather(&comm, 0, radix.value, |members| all.span(seat.below(members))).await;
            }
            self.down_from_top(comm, all.memory).await;
            let part = |rank| call.recv_blocks(comm).block(rank).slice(elements.clone());
            let pieces = (0..comm.size()).map(|rank| (all.at(self.hierarchy.position(rank)), part(rank)));
            rearrange(comm, all.memory, call.recv.slice(0..all.memory.count), pieces).await;
        })
        .await;
    }

    /// Blocks take the route of a reduce.
    pub(super) async fn gather(&self, comm: &Comm<'a>, call: &Call<'_>) {
        let window = self.window(comm, call.root, call.send);
        comm.copy(call.send, self.own(comm, &window)).await;
        self.towards(comm, call.root, async |seat, target| gather_within(comm, seat, target, &window).await)
            .await;
        if comm.rank() == call.root {
            self.unpack(comm, &window, call.recv).await;
        }
    }

    /// Blocks take the route of a bcast.
    pub(super) async fn scatter(&self, comm: &Comm<'a>, call: &Call<'_>) {
        let (window, is_root) = (self.window(comm, call.root, call.recv), comm.rank() == call.root);
        if is_root {
            self.pack(comm, call.send, &window).await;
        }
        self.away_from(comm, call.root, async |seat, source| {
            scatter_within(comm, seat, source, &window).await
        })
        .await;
        let own = if is_root { call.send_blocks(comm).block(call.root) } else { self.own(comm, &window) };
        comm.copy(own, call.recv).await;
    }

    /// Each rank's row of blocks is gathered to the top, exchanged there, and scattered.
    pub(super) async fn alltoall(&self, comm: &Comm<'a>, call: &Call<'_>) {
        let top = self.top(comm);
        if let Some(seat) = top.filter(|seat| seat.size() == comm.size()) {
            return self.flat_alltoall(comm, seat, call).await;
        }
        let row = Window::new(comm, call.send_blocks(comm).block(0), 0..0);
        let rows = match top {
            Some(seat) => Window::new(comm, call.send, seat.below(seat.member..seat.member + 1)),
            None => self.window(comm, 0, call.send),
        };
        self.pack(comm, call.send, &row).await;
        comm.copy(row.memory, self.own(comm, &rows)).await;
        for seat in self.below_top(comm) {
            gather_within(comm, seat, 0, &rows).await;
        }
        if let Some(seat) = top {
            transpose(&seat.enter(comm, Alltoall, call.send, "pairwise", &seat.bcol().radix), seat, &rows)
                .await;
        }
        for seat in self.below_top(comm).rev() {
            scatter_within(comm, seat, 0, &rows).await;
        }
        comm.copy(self.own(comm, &rows), row.memory).await;
        self.unpack(comm, &row, call.recv).await;
    }

    async fn flat_alltoall(&self, comm: &Comm<'a>, seat: Seat<'a>, call: &Call<'_>) {
        let (payload, is_small) = (comm.scratch(call.send), self.fragments.is_some());
        let send = if call.in_place() { *payload } else { self.workspace(*payload, call.send) };
        comm.copy(call.send, send).await;
        let comm =
            seat.enter(comm, Alltoall, send, if is_small { "bruck" } else { "pairwise" }, &seat.bcol().radix);
        if is_small {
            alltoall::bruck(&comm, &Call { send, ..*call }).await;
        } else {
            alltoall::pairwise(&comm, &Call { send, ..*call }).await;
        }
    }
}

async fn gather_within<'a>(comm: &Comm<'a>, seat: Seat<'a>, target: Rank, window: &Window<'_>) {
    let radix = &seat.bcol().radix;
    let comm = seat.enter(comm, Gather, window.at(window.first), "knomial", radix);
    patterns::gather(&comm, target, radix.value, |places| window.span(seat.reached_through(target, places)))
        .await;
}

async fn scatter_within<'a>(comm: &Comm<'a>, seat: Seat<'a>, source: Rank, window: &Window<'_>) {
    let radix = &seat.bcol().radix;
    let comm = seat.enter(comm, Scatter, window.at(window.first), "knomial", radix);
    patterns::scatter(&comm, source, radix.value, |places| window.span(seat.reached_through(source, places)))
        .await;
}

/// Turns the rows that the ranks below this member send into those that they receive, by pairwise exchange.
async fn transpose(comm: &Comm<'_>, seat: Seat<'_>, rows: &Window<'_>) {
    let below = |member: Rank| seat.below(member..member + 1);
    let (own, incoming) = (below(seat.member), comm.scratch(rows.memory));
    let cell = |row: u32, columns: Range<u32>| rows.at(row).split_evenly(rows.ranks).span(columns);
    let from_member = |member: Rank| incoming.split_evenly(rows.ranks).span(below(member));
    for distance in 0..comm.size() {
        let (to, from) = (comm.right(distance), comm.left(distance));
        let spare = comm.scratch(from_member(to));
        let outgoing = if distance == 0 { from_member(to) } else { *spare };
        let parts = outgoing.split_evenly(own.len() as u32);
        let pieces = (0..).zip(own.clone()).map(|(index, row)| (cell(row, below(to)), parts.block(index)));
        rearrange(comm, rows.memory.slice(0..outgoing.count), outgoing, pieces).await;
        if distance > 0 {
            comm.sendrecv(to, outgoing, from, from_member(from)).await;
        }
    }
    let pieces = (0..rows.ranks).flat_map(|sender| {
        let blocks = incoming.split_evenly(rows.ranks).block(sender).split_evenly(own.len() as u32);
        (0..).zip(own.clone()).map(move |(index, row)| (blocks.block(index), cell(row, sender..sender + 1)))
    });
    rearrange(comm, *incoming, rows.memory, pieces).await;
}
