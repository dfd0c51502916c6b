//! Nested groups with fixed leaders, and the routes through them.

use std::collections::BTreeMap;
use std::ops::Range;

use collsim_models::Cluster;

use super::{Bcol, Explained};
use crate::Collective;
use crate::comm::{Buf, Choice, Comm, Group, Rank, Scope};

/// One possible level: which ranks belong together, and how they communicate.
pub struct Subgrouping<'a, 'k> {
    pub name: &'static str,
    pub bcol: &'a Bcol,
    /// Ranks with the same key form a group.
    pub key: &'k dyn Fn(Rank) -> u64,
}

/// Positions order the ranks so that all those below one group member are consecutive.
pub struct Hierarchy<'a> {
    /// Lowest first. The last has one group.
    levels: Vec<Level<'a>>,
    positions: Vec<u32>,
    /// The ranks in position order, as runs of consecutive ranks.
    runs: Vec<Range<Rank>>,
}

struct Level<'a> {
    name: &'static str,
    bcol: &'a Bcol,
    teams: Vec<Team>,
    /// For each rank, its team and its number in it.
    seats: Vec<Option<(u32, Rank)>>,
}

/// One group. Member 0, the lowest rank, leads it.
struct Team {
    group: Group,
    /// The first position below each member, and then the end of the last.
    bounds: Vec<u32>,
}

impl<'a> Hierarchy<'a> {
    /// Only leaders, and ranks that found no company, go on to the next level. `None` if several remain.
    pub fn new<'k>(ranks: u32, subgroupings: impl IntoIterator<Item = Subgrouping<'a, 'k>>) -> Option<Self> {
        let mut remaining: Vec<Rank> = (0..ranks).collect();
        let mut levels = Vec::new();
        for Subgrouping { name, bcol, key } in subgroupings {
            let mut groups = BTreeMap::<u64, Vec<Rank>>::new();
            remaining.iter().for_each(|&rank| groups.entry(key(rank)).or_default().push(rank));
            remaining = groups.values().map(|members| members[0]).collect();
            remaining.sort_unstable();

            let mut level = Level { name, bcol, teams: Vec::new(), seats: vec![None; ranks as usize] };
            for (team, members) in (0..).zip(groups.values().filter(|members| members.len() > 1)) {
                (0..)
                    .zip(members)
                    .for_each(|(member, &rank)| level.seats[rank as usize] = Some((team, member)));
                level.teams.push(Team { group: Group::new(members), bounds: Vec::new() });
            }
            levels.extend((!level.teams.is_empty()).then_some(level));
        }
        (remaining.len() == 1).then(|| {
            let mut order = Vec::with_capacity(ranks as usize);
            place(&mut levels, 0, &mut order);
            let mut positions = vec![0; order.len()];
            (0..).zip(&order).for_each(|(position, &rank)| positions[rank as usize] = position);
            let runs =
                order.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len() as u32).collect();
            Hierarchy { levels, positions, runs }
        })
    }

    /// Makes it that of a communicator which may be a part of the job.
    pub fn on(mut self, cluster: &Cluster) -> Self {
        for team in self.levels.iter_mut().flat_map(|level| &mut level.teams) {
            team.group = Group::on(cluster, team.group.world_ranks());
        }
        self
    }

    /// The names of the levels and their transports, lowest first.
    pub fn levels(&self) -> impl Iterator<Item = (&'static str, &'a Bcol)> {
        self.levels.iter().map(|level| (level.name, level.bcol))
    }

    pub(super) fn position(&self, rank: Rank) -> u32 {
        self.positions[rank as usize]
    }

    /// Runs of ranks with their first positions.
    pub(super) fn runs(&self) -> impl Iterator<Item = (Range<Rank>, u32)> {
        self.runs.iter().map(|run| (run.clone(), self.position(run.start)))
    }

    /// The groups that a rank belongs to, lowest first.
    pub(super) fn seats(&self, rank: Rank) -> impl DoubleEndedIterator<Item = Seat<'_>> + Clone {
        self.levels.iter().enumerate().filter_map(move |(index, level)| {
            let (team, member) = level.seats[rank as usize]?;
            Some(Seat {
                level,
                team: &level.teams[team as usize],
                member,
                is_top: index + 1 == self.levels.len(),
            })
        })
    }

    /// The group through which a rank reaches `root`, and its other groups, in which it stands for `root`.
    pub(super) fn route(
        &self,
        rank: Rank,
        root: Rank,
    ) -> (Option<Seat<'_>>, impl Iterator<Item = Seat<'_>> + Clone) {
        let position = self.position(root);
        let stands_for_root = move |seat: &Seat| seat.towards(position) == seat.member;
        (self.seats(rank).find(|seat| !stands_for_root(seat)), self.seats(rank).filter(stands_for_root))
    }
}

/// Appends `rank` and all below it to `order`, and notes where each member's share begins.
fn place(levels: &mut [Level], rank: Rank, order: &mut Vec<Rank>) {
    let Some((level, below)) = levels.split_last_mut() else { return order.push(rank) };
    let Some((team, _)) = level.seats[rank as usize] else { return place(below, rank, order) };
    let Team { group, bounds } = &mut level.teams[team as usize];
    for member in group.world_ranks() {
        bounds.push(order.len() as u32);
        place(below, member, order);
    }
    bounds.push(order.len() as u32);
}

/// One rank's membership of one group.
#[derive(Clone, Copy)]
pub(super) struct Seat<'a> {
    level: &'a Level<'a>,
    team: &'a Team,
    pub member: Rank,
    pub is_top: bool,
}

impl<'a> Seat<'a> {
    pub fn bcol(&self) -> &'a Bcol {
        self.level.bcol
    }

    pub fn size(&self) -> u32 {
        self.team.group.size()
    }

    /// The positions at and below these members.
    pub fn below(&self, members: Range<Rank>) -> Range<u32> {
        self.team.bounds[members.start as usize]..self.team.bounds[members.end as usize]
    }

    /// The member through which a position is reached: the leader, unless it lies below another.
    pub fn towards(&self, position: u32) -> Rank {
        let following = self.team.bounds.partition_point(|&bound| bound <= position) as u32;
        following.saturating_sub(1) % self.size()
    }

    /// The positions that are reached through some members, counted round the ring from `source`, who is
    /// not among them. The leader also stands for all outside the group, so the range may wrap.
    pub fn reached_through(&self, source: Rank, members: Range<u32>) -> Range<u32> {
        let bound = |offset: u32| self.team.bounds[((source + offset - 1) % self.size() + 1) as usize];
        bound(members.start)..bound(members.end)
    }

    /// The handle on the group for one step, which is recorded as a decision.
    pub fn enter<T>(
        &self,
        comm: &Comm<'a>,
        step: Collective,
        data: Buf,
        algorithm: &'static str,
        why: &Explained<T>,
    ) -> Scope<'a> {
        let Level { name, bcol, .. } = self.level;
        let choice = Choice {
            level: name,
            operation: step.into(),
            bytes: data.bytes(),
            component: bcol.name,
            algorithm,
        };
        comm.within(&self.team.group, self.member).via(bcol.transport).decided(choice, || why.reason.clone())
    }
}
