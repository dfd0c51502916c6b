//! HAN's two levels: the ranks of a node, and the rails of ranks that have the same place on their nodes.

use std::cell::OnceCell;

use collsim_models::{Placement, Rank};

use super::super::quirks::Quirks;
use super::super::stack::{Site, Stack};
use crate::comm::{Blocks, Buf, Call, Collectives, Comm, Group, Task};
use crate::rules::han::Level;

/// What `_low_module` and `_up_module` choose from.
pub const LOW_PREFERENCES: [&str; 3] = ["tuned,^han", "sm,^han", "xhc,^han"];
pub const UP_PREFERENCES: [&str; 2] = ["libnbc,^han", "adapt,^han"];

/// HAN keeps two sets of sub-communicators.
#[derive(Clone, Copy)]
pub enum Set {
    /// Those with a fixed preference, by index.
    Fixed { low: usize, up: usize },
    /// Those on which HAN's rules for the sub-levels apply.
    Ruled,
}

pub struct Hierarchy<'a> {
    world: Site<'a>,
    nodes: Vec<Group>,
    rails: Vec<Group>,
    /// Each rank's number on its rail.
    up_ranks: Vec<Rank>,
    /// Whether the ranks of every node form one run.
    pub is_consecutive: bool,
    /// For each level, ascending sizes with their stacks: the fixed ones, then the ruled one.
    stacks: [Vec<(u32, [OnceCell<Stack<'a>>; 4])>; 2],
}

/// One rank's handle on one of HAN's communicators.
#[derive(Clone, Copy)]
pub struct Sub<'a> {
    pub comm: Comm<'a>,
    stack: &'a Stack<'a>,
}

impl<'a> Sub<'a> {
    pub fn call(&self, call: Call<'a>) -> Task<'a> {
        self.stack.call(self.comm, call)
    }

    /// A non-blocking call on a lane of its own.
    pub fn start(&self, lane: u32, call: Call<'a>) -> Task<'a> {
        self.stack.call(self.comm.lane(lane), call.nonblocking())
    }
}

/// One rank's place in the hierarchy for one call.
pub struct Levels<'a> {
    pub low: Sub<'a>,
    /// Only leaders go up. They are the ranks of the root's rail.
    pub up: Option<Sub<'a>>,
    pub low_root: Rank,
    pub up_root: Rank,
}

impl<'a> Hierarchy<'a> {
    pub fn new(world: Site<'a>) -> Hierarchy<'a> {
        let placement = world.cluster.placement();
        let on_nodes = || (0..placement.nodes()).map(|node| placement.ranks_on(node));
        let mut rails = vec![Vec::new(); placement.most_ranks_per_node() as usize];
        (0..placement.ranks()).for_each(|rank| rails[placement.local_rank(rank) as usize].push(rank));
        let mut up_ranks = vec![0; placement.ranks() as usize];
        for rail in &mut rails {
            if !Quirks(world.library.release).han_orders_rails_apart() {
                rail.sort_by_key(|&rank| placement.ranks_on(placement.node_of(rank))[0]);
            }
            rail.iter().zip(0..).for_each(|(&rank, up_rank)| up_ranks[rank as usize] = up_rank);
        }
        let group = |ranks: &[Rank]| Group::on(world.cluster, ranks.iter().copied());
        let nodes: Vec<_> = on_nodes().map(group).collect();
        let rails: Vec<_> = rails.iter().map(|rail| group(rail)).collect();
        let stacks = [&nodes, &rails].map(|groups| {
            let sizes: std::collections::BTreeSet<_> = groups.iter().map(Group::size).collect();
            sizes.into_iter().map(|size| (size, Default::default())).collect()
        });
        let is_consecutive = on_nodes().all(|ranks| ranks.windows(2).all(|pair| pair[1] == pair[0] + 1));
        Hierarchy { world, nodes, rails, up_ranks, is_consecutive, stacks }
    }

    fn placement(&self) -> &Placement {
        self.world.cluster.placement()
    }

    fn levels<'c>(&'c self, comm: &Comm<'c>, set: Set, root: Rank) -> Levels<'c> {
        let (placement, rank) = (self.placement(), comm.rank());
        let (low_rank, low_root) = (placement.local_rank(rank), placement.local_rank(root));
        let low = comm.within(&self.nodes[placement.node_of(rank) as usize], low_rank);
        let up =
            (low_rank == low_root).then(|| comm.within(&self.rails[low_rank as usize], self.up_rank(rank)));
        Levels {
            low: self.sub(low, Level::IntraNode, set),
            up: up.map(|up| self.sub(up, Level::InterNode, set)),
            low_root,
            up_root: self.up_rank(root),
        }
    }

    fn sub<'c>(&'c self, comm: Comm<'c>, level: Level, set: Set) -> Sub<'c> {
        let (slot, preference) = match (set, level) {
            (Set::Fixed { low, .. }, Level::IntraNode) => (low, LOW_PREFERENCES[low]),
            (Set::Fixed { up, .. }, _) => (up, UP_PREFERENCES[up]),
            (Set::Ruled, _) if self.world.library.release.dialect().han_sub_levels => (3, "han"),
            (Set::Ruled, _) => (3, "^han"),
        };
        let (size, stacks) = (comm.size(), &self.stacks[level as usize]);
        let stack = &stacks[stacks.partition_point(|(smaller, _)| *smaller < size)].1[slot];
        Sub {
            comm,
            stack: stack
                .get_or_init(|| Stack::select(Site { level, size, preference, ..self.world.clone() })),
        }
    }

    pub fn up_rank(&self, rank: Rank) -> Rank {
        self.up_ranks[rank as usize]
    }

    /// The ranks on the node that rail 0 has at `up_rank`.
    pub fn node_at(&self, up_rank: Rank) -> &[Rank] {
        let first = self.world.cluster.own_rank(self.rails[0].world_rank(up_rank));
        self.placement().ranks_on(self.placement().node_of(first))
    }

    /// All ranks, node by node, in the order in which HAN believes that their blocks travel.
    pub fn travel_order(&self) -> impl Iterator<Item = Rank> {
        (0..self.rails[0].size()).flat_map(|up_rank| self.node_at(up_rank)).copied()
    }

    /// Whether the rail of `root` meets the nodes in that order.
    pub fn keeps_travel_order(&self, root: Rank) -> bool {
        let low_root = self.placement().local_rank(root) as usize;
        (0..)
            .zip(self.rails[low_root].world_ranks())
            .all(|(up_rank, rank)| self.node_at(up_rank)[low_root] == self.world.cluster.own_rank(rank))
    }
}

/// The communicators that an algorithm of HAN works on.
#[derive(Clone, Copy)]
pub struct Plan<'a, 'h> {
    pub hierarchy: &'a Hierarchy<'h>,
    pub set: Set,
}

impl<'a> Plan<'a, '_> {
    pub fn levels(self, comm: &Comm<'a>, root: Rank) -> Levels<'a> {
        self.hierarchy.levels(comm, self.set, root)
    }

    /// Each block's place in `travelling`, with its place in `ordered`.
    pub fn places(self, travelling: Buf, ordered: Blocks) -> impl Iterator<Item = (Buf, Buf)> {
        self.hierarchy.travel_order().scan(travelling, move |rest, rank| {
            let place;
            (place, *rest) = rest.split_at(ordered.block(rank).count);
            Some((place, ordered.block(rank)))
        })
    }
}
