//! Finds the ranks and thread blocks that mirror each other, so that one can be simulated for all.
//!
//! A fold must pass three tests, none of which knows any algorithm:
//!
//! 1. The job: ranks that trade places sit alike on their nodes and start together.
//! 2. The programs: a sample of ranks, run alone, does what their representatives do ([`mirror`]).
//! 3. The run: every route that it uses has images as fast, which load their links evenly ([`orbits`]), and
//!    every folded message finds its receive.
//!
//! The last can only fail during the run, which the next fold then repeats.

mod mirror;
mod orbits;

use std::collections::hash_map::Entry;

use collsim_models::{Carrier, Cluster, Rank, Store, Transport};
pub(super) use orbits::Orbits;
use rustc_hash::FxHashMap;

use super::script::{Script, witnesses};
use super::{Program, Rigour};
use crate::comm::{Fold, Motion, Symmetry};

/// A job with fewer ranks, or fewer posts in a call, is simulated before a fold is found.
const FEW_RANKS: u32 = 16;
const FEW_POSTS: u64 = 8000;

/// Rank 0 is compared with this many of its images at most.
const COMPARED_IMAGES: u32 = 8;

/// One renumbering of a [`Symmetry`].
#[derive(Clone, Copy)]
pub(super) struct Image {
    symmetry: Symmetry,
    by: u32,
    /// The GPUs and NICs of a node, if the ranks trade places within it.
    devices: Option<[u32; 2]>,
}

impl Image {
    pub const SAME: Image = Image { symmetry: Symmetry::NONE, by: 0, devices: None };

    pub fn new(cluster: &Cluster, symmetry: Symmetry, by: u32) -> Image {
        let node = &cluster.machine().node;
        let within_node = by > 0 && symmetry.stride < cluster.placement().most_ranks_per_node();
        Image {
            symmetry,
            by,
            devices: within_node.then_some([node.gpus.len() as u32, node.nics.len() as u32]),
        }
    }

    #[inline(always)]
    pub fn rank(self, rank: Rank) -> Rank {
        if self.by == 0 { rank } else { self.symmetry.moved(rank, self.by) }
    }

    pub fn tag(self, tag: u32) -> u32 {
        self.symmetry.turned(tag, self.by)
    }

    /// A transport names GPUs and NICs, which move with their ranks.
    #[inline(always)]
    pub fn transport(self, via: Transport) -> Transport {
        let Some([gpus, nics]) = self.devices else { return via };
        let turned = |index: u8, count: u32| {
            ((u32::from(index) + self.by * count / self.symmetry.order) % count) as u8
        };
        match via {
            Transport::GpuThreads { protocol, split, thinned, store: Store::NvLink { node, gpu } } => {
                Transport::GpuThreads {
                    protocol,
                    split,
                    thinned,
                    store: Store::NvLink { node, gpu: turned(gpu, gpus) },
                }
            }
            Transport::GpuMessage { protocol, carrier } => {
                let carrier = match carrier {
                    Carrier::Network { source, nics: ends, staged } => Carrier::Network {
                        source: turned(source, gpus),
                        nics: ends.map(|nic| turned(nic, nics)),
                        staged,
                    },
                    Carrier::IntoFabric { nic } => Carrier::IntoFabric { nic: turned(nic, nics) },
                    Carrier::OutOfFabric { nic } => Carrier::OutOfFabric { nic: turned(nic, nics) },
                    other => other,
                };
                Transport::GpuMessage { protocol, carrier }
            }
            other => other,
        }
    }
}

/// The folds to try, those that save the most first. `root` is a rank that may do what no other does.
pub fn folds<'a>(
    cluster: &'a Cluster,
    program: &'a dyn Program,
    root: Rank,
    rigour: Rigour,
) -> impl Iterator<Item = Fold> + 'a {
    let (ranks, mut sample) = (cluster.ranks(), Sample { cluster, program, scripts: FxHashMap::default() });
    // Of two like ranks one replies first, and a token bucket serves one message before its images.
    let mpi = &cluster.machine().mpi;
    let pays = cluster.is_uniform()
        && !(mpi.queues_replies() || mpi.burst().is_some())
        && ranks >= FEW_RANKS
        && sample.script(ranks - 1).posts() * u64::from(ranks) >= FEW_POSTS;
    let witnesses = witnesses(root, ranks);
    let (candidates, twins) =
        if pays { (candidates(cluster), sample.twins(witnesses)) } else { (Vec::new(), 1) };
    let is_loose = pays && rigour == Rigour::Rough && sample.script(ranks - 1).is_pipelined();
    let symmetries = candidates.into_iter().filter(move |&symmetry| {
        sample.obeys(symmetry, witnesses) && seats_alike(cluster, program, symmetry)
    });
    let with_and_without_twins = move |symmetry: Symmetry| {
        let moves_nodes = symmetry.order > 1 && symmetry.stride >= cluster.placement().most_ranks_per_node();
        let in_lockstep = is_loose && moves_nodes && symmetry.motion == Motion::Shift;
        (twins > 1).then_some(twins).into_iter().chain([1]).map(move |twins| Fold {
            symmetry,
            twins,
            in_lockstep,
        })
    };
    symmetries
        .chain([Symmetry::NONE])
        .flat_map(with_and_without_twins)
        .filter(|&fold| fold != Fold::default())
}

/// Moves by nodes, switches and groups of switches, and turns of the GPUs within each node.
fn candidates(cluster: &Cluster) -> Vec<Symmetry> {
    let (nodes, per_node) = (cluster.placement().nodes(), cluster.placement().most_ranks_per_node());
    if nodes * per_node != cluster.ranks() {
        return Vec::new();
    }
    let (router, port) = (cluster.router(), |node| cluster.port(node, 0));
    let leaf = (0..nodes).take_while(|&node| router.leaf(port(node)) == router.leaf(port(0))).count() as u32;
    let group =
        (0..nodes).take_while(|&node| router.group(port(node)) == router.group(port(0))).count() as u32;
    let shifts = [1, 2, leaf, group].into_iter().filter(|&period| nodes.is_multiple_of(period));
    let shift = |stride, order| Symmetry { stride, order, ..Symmetry::NONE };
    let shifts = shifts.map(|period| shift(period * per_node, nodes / period));
    let flips = [nodes, group, leaf].map(|span| 1 << span.trailing_zeros().min(nodes.trailing_zeros()));
    let flips = flips.map(|order| Symmetry { motion: Motion::Flip, ..shift(per_node, order) });
    let node = &cluster.machine().node;
    let turns = (1..per_node).map(|stride| shift(stride, per_node / stride)).filter(|turn| {
        node.gpus.len() == (turn.order * turn.stride) as usize
            && node.nics.len().is_multiple_of(turn.order as usize)
    });
    let turns = turns.flat_map(|turn| [0, 1, 2, 4].map(|sets| Symmetry { lanes: sets * turn.order, ..turn }));
    let mut all = Vec::new();
    for symmetry in shifts.chain(flips).chain(turns).filter(|symmetry| symmetry.order > 1) {
        if !all.contains(&symmetry) && cluster.ranks().is_multiple_of(symmetry.stride * symmetry.order) {
            all.push(symmetry);
        }
    }
    all.sort_by_key(|symmetry| std::cmp::Reverse(symmetry.order));
    all
}

/// Ranks fill the nodes in blocks, so that moved ranks have the seats of their representatives, or turned
/// ones the GPUs of their numbers.
fn seats_alike(cluster: &Cluster, program: &dyn Program, symmetry: Symmetry) -> bool {
    let per_node = cluster.placement().most_ranks_per_node();
    (0..cluster.ranks()).all(|rank| {
        let (seat, local) = (cluster.seat(rank), rank % per_node);
        seat.node == rank / per_node
            && (symmetry.stride >= per_node || seat.gpu == u8::try_from(local).ok())
            && program.start(rank) == program.start(symmetry.representative(rank))
    })
}

/// The scripts of the ranks that have been looked at.
struct Sample<'a> {
    cluster: &'a Cluster,
    program: &'a dyn Program,
    scripts: FxHashMap<Rank, Script>,
}

impl Sample<'_> {
    fn script(&mut self, rank: Rank) -> &Script {
        match self.scripts.entry(rank) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Script::of(self.program, rank, self.cluster.ranks())),
        }
    }

    fn obeys(&mut self, symmetry: Symmetry, witnesses: [Rank; 4]) -> bool {
        let last = symmetry.order - 1;
        let of_first = (1..=last.min(COMPARED_IMAGES - 1)).map(|by| (0, by));
        let of_witnesses = witnesses.into_iter().map(|rank| match symmetry.position(rank) {
            0 => (rank, last),
            by => (symmetry.representative(rank), by),
        });
        of_witnesses.chain(of_first).all(|(original, by)| {
            let image = Image::new(self.cluster, symmetry, by);
            let copy = image.rank(original);
            self.script(original);
            self.script(copy);
            self.scripts[&original].is_mirrored_by(&self.scripts[&copy], image)
        })
    }

    /// The GPUs of one node have all the roles that there are in a channel.
    fn twins(&mut self, witnesses: [Rank; 4]) -> u32 {
        let neighbours = self.cluster.placement().ranks_on(0).iter().take(COMPARED_IMAGES as usize);
        let mut common = self.script(witnesses[1]).twins();
        for rank in witnesses.into_iter().chain(neighbours.copied()) {
            if common > 1 {
                let own = self.script(rank).twins();
                common = (1..=common)
                    .rev()
                    .find(|&sets| common.is_multiple_of(sets) && own.is_multiple_of(sets))
                    .unwrap_or(1);
            }
        }
        common
    }
}
