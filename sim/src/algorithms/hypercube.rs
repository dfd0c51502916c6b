//! What recursive doubling and halving share: fitting any number of ranks to a power of two.

use std::ops::Range;

use super::steps::{absorb, doublings};
use crate::comm::{Buf, Comm, Rank};

/// Pairs up the first ranks, so that a power of two of them remains. Those are the corners of a cube.
#[derive(Clone, Copy)]
pub(super) struct Fold {
    pub corners: u32,
    pairs: u32,
    /// 0 if the even rank of each pair stays, 1 if the odd one does.
    stayer: u32,
}

impl Fold {
    pub fn onto_odd(size: u32) -> Fold {
        let corners = 1 << size.ilog2();
        Fold { corners, pairs: size - corners, stayer: 1 }
    }

    pub fn onto_even(size: u32) -> Fold {
        Fold { stayer: 0, ..Fold::onto_odd(size) }
    }

    pub fn twin(self, rank: Rank) -> Option<Rank> {
        (rank < 2 * self.pairs).then_some(rank ^ 1)
    }

    pub fn sits_out(self, rank: Rank) -> bool {
        rank < 2 * self.pairs && rank % 2 != self.stayer
    }

    /// The corner that `rank` or its twin takes.
    pub fn corner(self, rank: Rank) -> u32 {
        if rank < 2 * self.pairs { rank / 2 } else { rank - self.pairs }
    }

    #[inline]
    pub fn rank_at(self, corner: u32) -> Rank {
        if corner < self.pairs { 2 * corner + self.stayer } else { corner + self.pairs }
    }

    /// The ranks that `corners` stand for.
    pub fn ranks_behind(self, corners: Range<u32>) -> Range<Rank> {
        let first = |corner: u32| corner + corner.min(self.pairs);
        first(corners.start)..first(corners.end)
    }

    /// A rank that sits out hands its whole `sum` to its twin.
    pub async fn hand_over(self, comm: &Comm<'_>, sum: Buf, spare: Buf) {
        match self.twin(comm.rank()) {
            Some(twin) if self.sits_out(comm.rank()) => comm.send(twin, sum).await,
            Some(twin) => {
                comm.recv(twin, spare).await;
                absorb(comm, sum, twin, spare).await;
            }
            None => {}
        }
    }

    /// A rank that sat out gets `result` from its twin.
    pub async fn hand_back(self, comm: &Comm<'_>, result: Buf) {
        match self.twin(comm.rank()) {
            Some(twin) if self.sits_out(comm.rank()) => comm.recv(twin, result).await,
            Some(twin) => comm.send(twin, result).await,
            None => {}
        }
    }
}

/// The elements of `count` that `corner` keeps once it has halved at every distance below `distance`.
pub(super) fn share(count: u64, corner: u32, distance: u32) -> Range<u64> {
    doublings(distance).fold(0..count, |held, bit| half(held, corner & bit != 0))
}

fn half(of: Range<u64>, upper: bool) -> Range<u64> {
    let middle = of.start + (of.end - of.start) / 2;
    if upper { middle..of.end } else { of.start..middle }
}

/// Rabenseifner's reduce-scatter, on [`Fold::onto_even`]: each corner ends with its [`share`] of `sum`.
pub(super) async fn halve(comm: &Comm<'_>, fold: Fold, sum: Buf) {
    let spare = comm.scratch(sum);
    let swap_halves = async |peer: Rank, held: Range<u64>| {
        let (kept, given) = (half(held.clone(), peer < comm.rank()), half(held, peer > comm.rank()));
        comm.exchange(peer, sum.slice(given), spare.slice(kept.clone())).await;
        absorb(comm, sum.slice(kept.clone()), peer, spare.slice(kept.clone())).await;
        kept
    };
    let mut held = 0..sum.count;
    if let Some(twin) = fold.twin(comm.rank()) {
        swap_halves(twin, held.clone()).await;
        let upper = sum.slice(half(held.clone(), true));
        if fold.sits_out(comm.rank()) {
            return comm.send(twin, upper).await;
        }
        comm.recv(twin, upper).await;
    }
    for distance in doublings(fold.corners) {
        held = swap_halves(fold.rank_at(fold.corner(comm.rank()) ^ distance), held).await;
    }
}

/// Recursive doubling without a fold: after the exchange at `distance`, the positions that had a partner
/// pass what they received on to those that had none. Positions count from `root`.
pub(super) async fn relay_to_unpaired(comm: &Comm<'_>, root: Rank, distance: u32, received: Buf) {
    let position = comm.left(root);
    let paired = comm.size().saturating_sub((position & !(distance - 1)) + distance);
    if position & distance != 0 || paired >= distance {
        return;
    }
    for step in doublings(distance).rev() {
        let (other, first_without) = (position ^ step, (position & !(2 * step - 1)) + paired);
        let peer = (other + root) % comm.size();
        match (position < first_without, other < first_without) {
            (true, false) => comm.send(peer, received).await,
            (false, true) => comm.recv(peer, received).await,
            _ => {}
        }
    }
}

/// The aligned group of `distance` positions around `position`, cut off at `size`.
pub(super) fn subcube(position: u32, distance: u32, size: u32) -> Range<u32> {
    let first = position & !(distance - 1);
    first.min(size)..(first + distance).min(size)
}
