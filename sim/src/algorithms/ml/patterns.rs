//! The radix-k patterns within one group. Places count round the ring from a root.

use std::ops::Range;

use super::super::steps::{Empties, Post, all_at_once};
use super::super::{Shape, Tree};
use crate::comm::{Buf, Comm, Rank};

/// Recursive k-ing among `active` members: in each round, those that differ in one base-k digit exchange.
#[derive(Clone, Copy)]
struct Rounds {
    radix: u32,
    active: u32,
}

impl Rounds {
    /// As many as the largest power of the radix. The radix is at most the group's size.
    fn on_a_power(size: u32, radix: u32) -> Rounds {
        let radix = radix.clamp(2, size.max(2));
        Rounds { radix, active: radix.pow(size.ilog(radix)) }
    }

    fn distances(self) -> impl DoubleEndedIterator<Item = u32> {
        let rounds = (self.active - 1).checked_ilog(self.radix).map_or(0, |log| log + 1);
        (0..rounds).map(move |round| self.radix.pow(round))
    }

    fn peers(self, member: u32, distance: u32) -> impl Iterator<Item = u32> + Clone {
        let digit = member / distance % self.radix;
        let with_digit =
            move |other: u32| u64::from(member - digit * distance) + u64::from(other) * u64::from(distance);
        let peers = (1..self.radix).map(move |step| with_digit((digit + step) % self.radix));
        peers.filter(move |&peer| peer < self.active.into()).map(|peer| peer as u32)
    }

    /// Each member ends with the shares of all. `rank_of` and `share` take the numbers of active members.
    async fn allgather(
        self,
        comm: &Comm<'_>,
        member: u32,
        rank_of: impl Fn(u32) -> Rank,
        share: impl Fn(Range<u32>) -> Buf,
    ) {
        for distance in self.distances() {
            let held_by = |member| share(aligned(member, distance));
            let peers = self.peers(member, distance);
            let receives = peers.clone().map(|peer| Post::Recv(rank_of(peer), held_by(peer)));
            let sends = peers.map(|peer| Post::Send(rank_of(peer), held_by(member)));
            all_at_once(comm, Empties::Sent, receives.chain(sends)).await;
        }
    }
}

/// The `length` members, from a multiple of it, that include `member`.
fn aligned(member: u32, length: u32) -> Range<u32> {
    member / length * length..(member / length + 1) * length
}

/// Sends `outgoing` to each of `peers`, if anything, and adds what each of them sends into `sum`.
async fn combine(
    comm: &Comm<'_>,
    peers: impl Iterator<Item = Rank> + Clone,
    sum: Buf,
    outgoing: impl Fn(Rank) -> Option<Buf>,
) {
    let count = peers.clone().count() as u64;
    let inbox = comm.scratch(Buf { count: sum.count * count, ..sum });
    let room = |index: u64| inbox.slice(index * sum.count..(index + 1) * sum.count);
    let receives = peers.clone().zip(0..).map(|(peer, index)| Post::Recv(peer, room(index)));
    let sends = peers.filter_map(|peer| Some(Post::Send(peer, outgoing(peer)?)));
    all_at_once(comm, Empties::Sent, receives.chain(sends)).await;
    for index in 0..count {
        comm.reduce(sum, room(index), sum).await;
    }
}

/// Allreduce in place by recursive k-ing; with an empty `sum`, a barrier. Members beyond the largest power
/// hand their data to a proxy first, and get the result last. `split` makes it a reduce-scatter and an allgather.
pub async fn allreduce(comm: &Comm<'_>, sum: Buf, radix: u32, split: bool) {
    let (rounds, rank) = (Rounds::on_a_power(comm.size(), radix), comm.rank());
    let per_proxy = rounds.radix - 1;
    if let Some(extra) = rank.checked_sub(rounds.active) {
        comm.send(extra / per_proxy, sum).await;
        return comm.recv(extra / per_proxy, sum).await;
    }
    let first_extra =
        |proxy: u32| proxy.saturating_mul(per_proxy).saturating_add(rounds.active).min(comm.size());
    let extras = first_extra(rank)..first_extra(rank + 1);
    combine(comm, extras.clone(), sum, |_| None).await;
    if split {
        let share = |members| sum.split_evenly(rounds.active).span(members);
        for distance in rounds.distances().rev() {
            let kept_by = |member| share(aligned(member, distance));
            combine(comm, rounds.peers(rank, distance), kept_by(rank), |peer| Some(kept_by(peer))).await;
        }
        rounds.allgather(comm, rank, |member| member, share).await;
    } else {
        for distance in rounds.distances() {
            combine(comm, rounds.peers(rank, distance), sum, |_| Some(sum)).await;
        }
    }
    all_at_once(comm, Empties::Sent, extras.map(|extra| Post::Send(extra, sum))).await;
}

/// Allgather by recursive k-ing. The largest multiple of the largest power stays active, and each member
/// beyond that number is served by the one before it, so that shares stay consecutive.
pub async fn allgather(comm: &Comm<'_>, root: Rank, radix: u32, share: impl Fn(Range<u32>) -> Buf) {
    let (size, place) = (comm.size(), comm.left(root));
    let power = Rounds::on_a_power(size, radix);
    let rounds = Rounds { active: size / power.active * power.active, ..power };
    let extras = size - rounds.active;
    let is_paired = place < 2 * extras;
    if is_paired && place % 2 == 1 {
        comm.send(comm.left(1), share(place..place + 1)).await;
        return comm.recv(comm.left(1), share(0..size)).await;
    } else if is_paired {
        comm.recv(comm.right(1), share(place + 1..place + 2)).await;
    }
    let place_of = |member: u32| member + member.min(extras);
    let member = if is_paired { place / 2 } else { place - extras };
    let rank_of = |member| (root + place_of(member)) % size;
    rounds
        .allgather(comm, member, rank_of, |members| share(place_of(members.start)..place_of(members.end)))
        .await;
    if is_paired {
        comm.send(comm.right(1), share(0..size)).await;
    }
}

/// The places at and below `member` in a k-nomial tree of `size`. It is not the root.
pub fn subtree(member: Rank, root: Rank, size: u32, radix: u32) -> Range<u32> {
    let (place, radix) = ((member + size - root) % size, radix.clamp(2, size));
    let lengths = std::iter::successors(Some(1u32), |length| length.checked_mul(radix));
    let length = lengths.take_while(|&length| place.is_multiple_of(length)).last().unwrap_or(1);
    place..(place + length).min(size)
}

/// Each member of a k-nomial tree collects the shares below it, and sends them up with its own.
pub async fn gather(comm: &Comm<'_>, root: Rank, radix: u32, share: impl Fn(Range<u32>) -> Buf) {
    let tree = Tree::new(comm, Shape::Knomial(radix), root);
    let below = |member| share(subtree(member, root, comm.size(), radix));
    all_at_once(comm, Empties::Sent, tree.children().map(|child| Post::Recv(child, below(child)))).await;
    if let Some(parent) = tree.parent() {
        comm.send(parent, below(comm.rank())).await;
    }
}

/// [`gather`] backwards.
pub async fn scatter(comm: &Comm<'_>, root: Rank, radix: u32, share: impl Fn(Range<u32>) -> Buf) {
    let tree = Tree::new(comm, Shape::Knomial(radix), root);
    let below = |member| share(subtree(member, root, comm.size(), radix));
    if let Some(parent) = tree.parent() {
        comm.recv(parent, below(comm.rank())).await;
    }
    all_at_once(comm, Empties::Sent, tree.children().map(|child| Post::Send(child, below(child)))).await;
}
