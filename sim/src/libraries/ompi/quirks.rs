//! How releases differ in what they do, as opposed to what they read. Each flag is a defect or a habit of
//! the releases before the one named.

use crate::algorithms::Empties;
use crate::rules::Release;

#[derive(Clone, Copy)]
pub struct Quirks(pub Release);

impl Quirks {
    fn before(self, major: u32, minor: u32, patch: u32) -> bool {
        self.0 < Release::new(major, minor, patch)
    }

    /// A tuned rule beats a forced algorithm.
    pub fn tuned_file_beats_forced(self) -> bool {
        self.before(5, 0, 0)
    }

    pub fn linear_alltoallv(self) -> Empties {
        if self.before(4, 1, 6) { Empties::Sent } else { Empties::Skipped }
    }

    /// Pairwise alltoallv exchanges empty blocks, and copies its own instead of sending it.
    pub fn pairwise_alltoallv_sends_empties(self) -> bool {
        self.before(5, 0, 3)
    }

    /// Tuned's Rabenseifner allreduce falls back to the linear one on short buffers.
    pub fn rabenseifner_needs_elements(self) -> bool {
        self.before(6, 0, 0)
    }

    /// The fan-out that tuned's fixed decision passes to reduce and allgather.
    pub fn fixed_fanout(self) -> u32 {
        if self.before(6, 0, 0) { 0 } else { 2 }
    }

    /// A component that lacks a fallback below it is left off the communicator.
    pub fn drops_component_without_fallback(self) -> bool {
        self.before(6, 0, 0)
    }

    /// HAN's pipelined allreduce broadcasts a short last segment at full length, and cannot work in place.
    pub fn han_allreduce_misplaces_segments(self) -> bool {
        self.before(4, 1, 6)
    }

    /// HAN's pipelined reduce cannot work in place.
    pub fn han_reduce_misplaces_segments(self) -> bool {
        self.before(5, 0, 0)
    }

    /// HAN's `intra` gather reorders in the wrong direction, and `simple` loses an in-place block.
    pub fn han_gather_loses_data(self) -> bool {
        self.before(5, 0, 0)
    }

    /// HAN falls back through the top of the stack, which leads back to HAN if another module is there.
    /// It also gives allreduce the state of the module for reduce, and barrier that of bcast.
    pub fn han_falls_back_through_top(self) -> bool {
        self.before(5, 0, 0)
    }

    /// HAN goes on with communicators that it failed to build. The check came to its two sets separately.
    pub fn han_ignores_failed_split(self, of_fixed_set: bool) -> bool {
        self.before(if of_fixed_set { 6 } else { 5 }, 0, 0)
    }

    /// On uneven nodes, HAN's `simple` scatter withdraws HAN from every collective.
    pub fn han_scatter_withdraws_all(self) -> bool {
        self.before(6, 0, 0)
    }

    /// HAN orders each inter-node communicator by its own members' ranks, so that two may disagree.
    pub fn han_orders_rails_apart(self) -> bool {
        self.before(6, 0, 0)
    }
}
