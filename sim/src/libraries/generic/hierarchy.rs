//! Groups of ranks, level by level. Only the leader of a group goes on to the next level.

use std::rc::Rc;

use collsim_models::{Cluster, Rank};
use rustc_hash::FxHashMap;

use super::plan::Level;
use crate::comm::{Comm, Group};

/// How the participants of one level fall into groups. A participant is a rank on the first level, and
/// the leader of a group of the level below on the others.
struct Partition {
    groups: Vec<Group>,
    /// Each participant's group, and its rank there.
    places: Vec<(u32, Rank)>,
}

impl Partition {
    fn new(cluster: &Cluster, level: Level, participants: impl Iterator<Item = Rank> + Clone) -> Partition {
        let (mut numbers, mut sizes) = (FxHashMap::default(), Vec::new());
        let mut place = |rank: Rank| {
            let group = *numbers.entry(domain(cluster, level, rank)).or_insert_with(|| {
                sizes.push(0);
                sizes.len() - 1
            });
            sizes[group] += 1;
            (group as u32, sizes[group] - 1)
        };
        let places: Vec<(u32, Rank)> = participants.clone().map(&mut place).collect();
        let mut members: Vec<Vec<Rank>> =
            sizes.iter().map(|&size| Vec::with_capacity(size as usize)).collect();
        participants.zip(&places).for_each(|(rank, &(group, _))| members[group as usize].push(rank));
        Partition { groups: members.into_iter().map(|members| Group::on(cluster, members)).collect(), places }
    }
}

/// Equal for the ranks that share a group at this level.
fn domain(cluster: &Cluster, level: Level, rank: Rank) -> (u32, u8) {
    let seat = cluster.seat(rank);
    let port = || cluster.port(seat.node, seat.nic.into());
    match level {
        Level::Numa => (seat.node, seat.numa),
        Level::Socket => (seat.node, seat.socket),
        Level::Node => (seat.node, 0),
        Level::Rail => (0, seat.nic),
        Level::Leaf => (cluster.router().leaf(port()), 0),
        Level::Group => (cluster.router().group(port()), 0),
        Level::All => (0, 0),
    }
}

struct Tier {
    partition: Rc<Partition>,
    /// Of each group, as a rank in it.
    leaders: Vec<Rank>,
}

pub struct Hierarchy {
    tiers: Vec<Tier>,
}

impl Hierarchy {
    /// One hierarchy for each of `parts` leaders, which are spread evenly over the ranks of a node. A root
    /// leads every group that it is in.
    pub fn for_parts(cluster: &Cluster, levels: &[Level], parts: u32, root: Option<Rank>) -> Vec<Hierarchy> {
        let (placement, innermost) =
            (cluster.placement(), Rc::new(Partition::new(cluster, levels[0], 0..cluster.ranks())));
        let ranks_per_node = placement.most_ranks_per_node();
        let rank_of = |group: &Group, member| cluster.own_rank(group.world_rank(member));
        let build = |part: u32| {
            let preferred = part * ranks_per_node / parts;
            let unfitness = |rank: Rank| {
                let local = placement.local_rank(rank);
                (Some(rank) != root, local < preferred, local)
            };
            let leader =
                |group: &Group| (0..group.size()).min_by_key(|&member| unfitness(rank_of(group, member)));
            let tier = |partition: Rc<Partition>| Tier {
                leaders: partition.groups.iter().filter_map(leader).collect(),
                partition,
            };
            let mut tiers = vec![tier(innermost.clone())];
            for &level in &levels[1..] {
                let below = &tiers[tiers.len() - 1];
                let leaders = below
                    .partition
                    .groups
                    .iter()
                    .zip(&below.leaders)
                    .map(|(group, &leader)| rank_of(group, leader));
                tiers.push(tier(Partition::new(cluster, level, leaders).into()));
            }
            Hierarchy { tiers }
        };
        (0..parts).map(build).collect()
    }

    pub fn top(&self) -> usize {
        self.tiers.len() - 1
    }

    /// This rank's group at `level` and that group's leader, if the rank takes part there.
    pub fn at<'a>(&'a self, level: usize, comm: &Comm<'a>) -> Option<(Comm<'a>, Rank)> {
        let (tier, (group, rank)) = (&self.tiers[level], self.place(level, comm.rank())?);
        Some((comm.within(&tier.partition.groups[group as usize], rank), tier.leaders[group as usize]))
    }

    fn place(&self, level: usize, rank: Rank) -> Option<(u32, Rank)> {
        let mut participant = rank;
        for tier in &self.tiers[..level] {
            let (group, rank) = tier.partition.places[participant as usize];
            participant = (tier.leaders[group as usize] == rank).then_some(group)?;
        }
        Some(self.tiers[level].partition.places[participant as usize])
    }

    /// The ranks in the order in which their data lines up when each group joins that of its members.
    pub fn line_up(&self) -> LineUp {
        let ranks = self.tiers[0].partition.places.len();
        let mut below: Vec<Vec<Rank>> = (0..ranks as Rank).map(|rank| vec![rank]).collect();
        let mut blocks = Vec::new();
        for Tier { partition, .. } in &self.tiers {
            let mut joined = vec![Vec::new(); partition.groups.len()];
            let mut starts = vec![vec![0]; partition.groups.len()];
            for (ranks, &(group, _)) in below.iter().zip(&partition.places) {
                joined[group as usize].extend(ranks);
                starts[group as usize].push(joined[group as usize].len() as u64);
            }
            blocks.push(starts);
            below = joined;
        }
        let order = below.concat();
        LineUp { is_rank_order: order.is_sorted(), order, blocks }
    }

    /// How many blocks come before each member's in this rank's group at `level`, and their total.
    pub fn block_starts<'l>(&self, line_up: &'l LineUp, level: usize, rank: Rank) -> Option<&'l [u64]> {
        Some(&line_up.blocks[level][self.place(level, rank)?.0 as usize])
    }
}

pub struct LineUp {
    pub order: Vec<Rank>,
    pub is_rank_order: bool,
    /// By level and group.
    blocks: Vec<Vec<Vec<u64>>>,
}
