//! The order in which a rank goes through its groups.

use super::hierarchy::Seat;
use super::{Routing, Schedule};
use crate::comm::{Comm, Rank, Task};

impl<'a> Schedule<'a> {
    pub(super) fn below_top(&self, comm: &Comm) -> impl DoubleEndedIterator<Item = Seat<'a>> + use<'a> {
        self.hierarchy.seats(comm.rank()).filter(|seat| !seat.is_top)
    }

    pub(super) fn top(&self, comm: &Comm) -> Option<Seat<'a>> {
        self.hierarchy.seats(comm.rank()).find(|seat| seat.is_top)
    }

    /// Runs `step` in the group that leads to `root`, and then in the rank's others. It gets the member
    /// that stands for the root.
    pub(super) async fn away_from(&self, comm: &Comm<'a>, root: Rank, step: impl AsyncFn(Seat<'a>, Rank)) {
        let (arrival, others) = self.hierarchy.route(comm.rank(), root);
        if let Some(seat) = arrival {
            step(seat, seat.towards(self.hierarchy.position(root))).await;
        }
        if self.routing != Routing::Sequential && others.clone().count() > 1 {
            return comm.together(others.map(|seat| Box::pin(step(seat, seat.member)) as Task)).await;
        }
        for seat in others {
            step(seat, seat.member).await;
        }
    }

    /// The reverse of [`Self::away_from`].
    pub(super) async fn towards(&self, comm: &Comm<'a>, root: Rank, step: impl AsyncFn(Seat<'a>, Rank)) {
        let (departure, others) = self.hierarchy.route(comm.rank(), root);
        for seat in others.chain(departure) {
            step(seat, seat.towards(self.hierarchy.position(root))).await;
        }
    }
}
