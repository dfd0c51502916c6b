//! Runs in which a few ranks and thread blocks stand for all that mirror them.

use collsim_models::Rank;

/// How a run is folded. The default folds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fold {
    pub symmetry: Symmetry,
    /// The thread blocks of each kernel come in this many equal sets, of which the first stands for all.
    pub twins: u32,
    /// The images of a message may cross the fabric in different ways, and are made to keep in step.
    pub in_lockstep: bool,
}

impl Default for Fold {
    fn default() -> Fold {
        Fold { symmetry: Symmetry::NONE, twins: 1, in_lockstep: false }
    }
}

impl Fold {
    /// How many messages each simulated one stands for.
    pub fn copies(self) -> u32 {
        self.symmetry.order * self.twins
    }
}

/// Renumberings of the ranks that leave a run as it is.
///
/// The ranks are cut into blocks of `stride`, and each `order` blocks in a row trade places. Those in the
/// first block of such a row are its representatives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symmetry {
    pub motion: Motion,
    pub stride: u32,
    pub order: u32,
    /// Each set of this many lanes turns along with the ranks, as NCCL's channels go from NIC to NIC. Zero
    /// if lanes stay.
    pub lanes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Motion {
    /// Block `b` goes to `b + k`, round the row, as in rings and pairwise exchanges.
    Shift,
    /// Block `b` goes to `b xor k`, as in a hypercube. The order is a power of two.
    Flip,
}

impl Symmetry {
    pub const NONE: Symmetry = Symmetry { motion: Motion::Shift, stride: 1, order: 1, lanes: 0 };

    /// The `k` that moves the rank's representative onto it.
    #[inline]
    pub fn position(self, rank: Rank) -> u32 {
        rank / self.stride % self.order
    }

    #[inline]
    pub fn representative(self, rank: Rank) -> Rank {
        rank - self.position(rank) * self.stride
    }

    #[inline]
    pub fn moved(self, rank: Rank, by: u32) -> Rank {
        let position = match self.motion {
            Motion::Shift => (self.position(rank) + by) % self.order,
            Motion::Flip => self.position(rank) ^ by,
        };
        self.representative(rank) + position * self.stride
    }

    /// Turns the outermost lane of a tag.
    #[inline]
    pub fn turned(self, tag: u32, by: u32) -> u32 {
        let Some((lane, shift)) = outermost_lane(tag).filter(|_| self.lanes > 0) else { return tag };
        let turned = lane - lane % self.lanes + (lane + by * self.lanes / self.order) % self.lanes;
        tag - (lane << shift) + (turned << shift)
    }

    /// The `k` that undoes `by`.
    #[inline]
    pub fn inverse(self, by: u32) -> u32 {
        if self.motion == Motion::Shift { (self.order - by) % self.order } else { by }
    }

    /// The next representative above the representative `rank`.
    #[inline]
    pub(super) fn after(self, rank: Rank) -> Rank {
        let leaves_block = self.order > 1 && (rank + 1).is_multiple_of(self.stride);
        rank + 1 + if leaves_block { (self.order - 1) * self.stride } else { 0 }
    }

    /// Gives every rank the figure of its representative.
    pub(super) fn unfold<T: Copy>(self, by_rank: &mut [T]) {
        if self.order > 1 {
            (0..by_rank.len())
                .for_each(|rank| by_rank[rank] = by_rank[self.representative(rank as Rank) as usize]);
        }
    }
}

/// The lane that [`Comm::lane`](super::Comm::lane) put into the tag first, and the bits below it.
#[inline]
pub(crate) fn outermost_lane(tag: u32) -> Option<(u32, u32)> {
    let shift = tag.checked_ilog2()? / 8 * 8;
    Some(((tag >> shift) - 1, shift))
}
