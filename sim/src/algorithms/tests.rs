//! Every algorithm goes through the data-flow checker. A new one joins with a line in the table.

use proptest::prelude::*;

use super::*;
use crate::Collective::{self, *};
use crate::comm::{Call, CallSpec, Collectives, Comm, Counts, Only, SendMode, Task};
use crate::verify::check;

/// Everything that an algorithm can be asked to cope with.
#[derive(Clone, Debug)]
struct Draw {
    ranks: u32,
    root: u32,
    count: u64,
    /// Sizes for uneven blocks.
    counts: Vec<u64>,
    element: u32,
    commutative: bool,
    in_place: bool,
    shape: Shape,
    segment: u64,
    /// A radix, window or number of pieces.
    degree: u32,
    empties: Empties,
}

fn shapes() -> impl Strategy<Value = Shape> {
    use Shape::*;
    (0..8usize, prop_oneof![9 => 0..7u32, 1 => Just(u32::MAX)]).prop_map(|(kind, k)| {
        [Flat, Binomial, InOrderBinomial, Knomial(k), Dealt(k), Heap(k), Chains(k), InOrderBinary][kind]
    })
}

prop_compose! {
    fn draws()(
        (ranks, root) in prop_oneof![1..9u32, 9..40u32].prop_flat_map(|ranks| (Just(ranks), 0..ranks)),
        count in prop_oneof![0..8u64, 8..200u64],
        counts in prop::collection::vec(0..4u64, 41),
        element in prop::sample::select(vec![1, 4, 8]),
        (commutative, in_place, skips) in any::<(bool, bool, bool)>(),
        (shape, segment, degree) in (shapes(), prop_oneof![0..3u64, 3..60u64], 1..6u32),
    ) -> Draw {
        let empties = if skips { Empties::Skipped } else { Empties::Sent };
        Draw { ranks, root, count, counts, element, commutative, in_place, shape, segment, degree, empties }
    }
}

/// What an algorithm asks of its caller.
#[derive(Clone, Copy)]
enum Needs {
    Commutative,
    OutOfPlace,
    InPlace,
    RootZero,
    TwoOrMore,
    Two,
    Even,
    PowerOfTwo,
}

impl Draw {
    fn meeting(mut self, needs: &[Needs]) -> Draw {
        for need in needs {
            match need {
                Needs::Commutative => self.commutative = true,
                Needs::OutOfPlace => self.in_place = false,
                Needs::InPlace => self.in_place = true,
                Needs::RootZero => self.root = 0,
                Needs::TwoOrMore => self.ranks = self.ranks.max(2),
                Needs::Two => self.ranks = 2,
                Needs::Even => self.ranks = self.ranks.next_multiple_of(2),
                Needs::PowerOfTwo => self.ranks = 1 << self.ranks.ilog2(),
            }
        }
        Draw { root: self.root % self.ranks, ..self }
    }

    fn windows(&self) -> streamed::Windows {
        streamed::Windows {
            sends: self.degree,
            receives: 6 - self.degree,
            first_sends: SendMode::Synchronous,
        }
    }

    fn spec(&self, collective: Collective) -> CallSpec {
        let Draw { element, root, commutative, in_place, .. } = *self;
        let ranks = 0..self.ranks as usize;
        let pair = |a: usize, b: usize| self.counts[(a * b + a + if in_place { b } else { 0 }) % 41];
        let counts = match collective {
            Alltoallv => {
                Counts::PerPair(ranks.clone().map(|a| ranks.clone().map(|b| pair(a, b)).collect()).collect())
            }
            _ if collective.is_vector() => Counts::PerRank(self.counts[ranks].to_vec()),
            _ => Counts::Uniform(self.count),
        };
        CallSpec { operation: collective.into(), counts, element, root, commutative, in_place }
    }
}

/// Serves the algorithms that are built from other collectives.
struct Linear;

impl Collectives for Linear {
    fn call<'a>(&'a self, comm: Comm<'a>, call: Call<'a>) -> Task<'a> {
        Box::pin(async move {
            match call.collective {
                Bcast => bcast::tree(&comm, &call, Shape::Flat, 0).await,
                Reduce => reduce::linear(&comm, &call).await,
                Gather | Gatherv => gather::direct(&comm, &call).await,
                Scatter | Scatterv => scatter::linear(&comm, &call, 1, Empties::Sent).await,
                _ => allgather::ring(&comm, &call).await,
            }
        })
    }
}

macro_rules! verify {
    (|$comm:ident, $call:ident, $draw:ident| $($name:ident: [$($of:ident),+] [$($need:ident),*] $run:expr;)*) => {
        proptest! {
            #![proptest_config(ProptestConfig::with_cases(96))]
            $(#[test]
            #[allow(unused_variables)]
            fn $name($draw in draws()) {
                let $draw = $draw.meeting(&[$(Needs::$need),*]);
                for collective in [$($of),+] {
                    let algorithm = Only(async |$comm: &Comm<'_>, $call: &Call<'_>| $run.await);
                    let verdict = check(&algorithm, &$draw.spec(collective).on($draw.ranks).unwrap());
                    prop_assert!(verdict.is_correct(), "{collective}: {:?}", verdict.hazards());
                }
            })*
        }
    };
}

verify! { |comm, call, draw|
    pingpong: [Pingpong] [TwoOrMore] pairs::pingpong(comm, call);
    sendrecv: [Sendrecv] [] pairs::sendrecv(comm, call);

    barrier_linear: [Barrier] [] barrier::linear(comm);
    barrier_tree: [Barrier] [] barrier::tree(comm, draw.shape);
    barrier_double_ring: [Barrier] [TwoOrMore] barrier::double_ring(comm);
    barrier_recursive_doubling: [Barrier] [] barrier::recursive_doubling(comm);
    barrier_dissemination: [Barrier] [] barrier::dissemination(comm);

    bcast_tree: [Bcast] [] bcast::tree(comm, call, draw.shape, draw.segment);
    bcast_in_rounds: [Bcast] []
        bcast::in_rounds(comm, Tree::swapped(comm, draw.shape, call.root), call.recv, Pieces(draw.degree.into()));
    bcast_child_by_child: [Bcast] [] bcast::child_by_child(comm, &Tree::new(comm, draw.shape, call.root), call.recv);
    bcast_split_binary_tree: [Bcast] [TwoOrMore] bcast::split_binary_tree(comm, call, draw.segment);
    bcast_scatter_allgather: [Bcast] [] bcast::scatter_allgather(comm, call);
    bcast_scatter_allgather_ring: [Bcast] [] bcast::scatter_allgather_ring(comm, call);

    streamed_bcast: [Bcast] []
        streamed::bcast(comm, Tree::new(comm, draw.shape, call.root), call.recv.segments(draw.segment), draw.windows());
    streamed_reduce: [Reduce] [Commutative]
        streamed::reduce(comm, call, Tree::new(comm, draw.shape, call.root), draw.segment, draw.windows());

    segment_bcast: [Bcast] [] segment::bcast(comm, call, draw.shape, draw.segment);
    segment_reduce: [Reduce] [] segment::reduce(comm, call, draw.segment);

    reduce_linear: [Reduce] [] reduce::linear(comm, call);
    reduce_tree: [Reduce] [Commutative] reduce::tree(comm, call, draw.shape, draw.segment);
    reduce_in_order_binary: [Reduce] [] reduce::in_order_binary(comm, call, draw.segment, draw.degree - 1);
    reduce_in_rounds: [Reduce] [Commutative]
        reduce::in_rounds(comm, call, Tree::swapped(comm, draw.shape, call.root), Pieces(draw.degree.into()));
    reduce_in_rounds_in_order: [Reduce] [RootZero]
        reduce::in_rounds(comm, call, Tree::new(comm, Shape::InOrderBinomial, 0), Pieces(1));
    reduce_all_children_at_once: [Reduce] [Commutative] reduce::all_children_at_once(comm, call, draw.shape);
    reduce_rabenseifner: [Reduce] [] reduce::rabenseifner(comm, call);

    allreduce_linear: [Allreduce] [] allreduce::linear(comm, call);
    allreduce_reduce_bcast: [Allreduce] [] allreduce::reduce_bcast(comm, call, &Linear);
    allreduce_allgather_reduce: [Allreduce] [Commutative] allreduce::allgather_reduce(comm, call, &Linear);
    allreduce_recursive_doubling: [Allreduce] [] allreduce::recursive_doubling(comm, call);
    allreduce_ring: [Allreduce] [Commutative] allreduce::ring(comm, call);
    allreduce_segmented_ring: [Allreduce] [Commutative] allreduce::segmented_ring(comm, call, draw.degree);
    allreduce_ring_in_rounds: [Allreduce] [Commutative] allreduce::ring_in_rounds(comm, call);
    allreduce_rabenseifner: [Allreduce] [] allreduce::rabenseifner(comm, call);

    reduce_then_scatter: [ReduceScatter, ReduceScatterBlock] []
        reduce_scatter::reduce_then_scatter(comm, call, &Linear);
    reduce_scatter_ring: [ReduceScatter, ReduceScatterBlock] [Commutative] reduce_scatter::ring(comm, call);
    reduce_scatter_recursive_halving: [ReduceScatter, ReduceScatterBlock] [Commutative]
        reduce_scatter::recursive_halving(comm, call);
    reduce_scatter_butterfly: [ReduceScatter, ReduceScatterBlock] [] reduce_scatter::butterfly(comm, call);
    reduce_scatter_mirrored_butterfly: [ReduceScatterBlock] [PowerOfTwo]
        reduce_scatter::mirrored_butterfly(comm, call);
    reduce_scatter_recursive_doubling: [ReduceScatter, ReduceScatterBlock] []
        reduce_scatter::recursive_doubling(comm, call);

    allgather_gather_bcast: [Allgather, Allgatherv] [] allgather::gather_bcast(comm, call, &Linear);
    allgather_ring: [Allgather, Allgatherv] [] allgather::ring(comm, call);
    allgather_recursive_doubling: [Allgather, Allgatherv] [PowerOfTwo] allgather::recursive_doubling(comm, call);
    allgather_bruck: [Allgather] [] allgather::bruck(comm, call, draw.degree);
    allgather_bruck_unrotated: [Allgather, Allgatherv] [] allgather::bruck_unrotated(comm, call);
    allgather_neighbor_exchange: [Allgather, Allgatherv] [Even] allgather::neighbor_exchange(comm, call);
    allgather_two_ranks: [Allgather, Allgatherv] [Two] allgather::two_ranks(comm, call);
    allgather_sparbit: [Allgather, Allgatherv] [] allgather::sparbit(comm, call, draw.empties);
    allgather_direct: [Allgather, Allgatherv] [] {
        use allgather::Order::*;
        allgather::direct(comm, call, [Ascending, Rotated, Opposed][draw.degree as usize % 3])
    };

    alltoall_linear: [Alltoall, Alltoallv] [OutOfPlace] {
        use alltoall::Order::*;
        alltoall::linear(comm, call, [Staggered, ReceivesFirst, Interleaved][draw.degree as usize % 3], draw.empties)
    };
    alltoall_windowed: [Alltoall, Alltoallv] [OutOfPlace] alltoall::windowed(comm, call, draw.degree);
    alltoall_pairwise_xor: [Alltoall, Alltoallv] [OutOfPlace] alltoall::pairwise_xor(comm, call);
    alltoall_pairwise: [Alltoall, Alltoallv] [OutOfPlace] alltoall::pairwise(comm, call);
    alltoall_bruck: [Alltoall] [OutOfPlace] alltoall::bruck(comm, call);
    alltoall_in_place: [Alltoall, Alltoallv] [InPlace]
        alltoall::in_place(comm, call, [alltoall::First::Left, alltoall::First::Right][draw.degree as usize % 2]);

    gather_linear: [Gather, Gatherv] [] gather::linear(comm, call, draw.empties);
    gather_direct: [Gather, Gatherv] [] gather::direct(comm, call);
    gather_on_request: [Gather, Gatherv] [] gather::on_request(comm, call, draw.segment);
    gather_binomial: [Gather] [] gather::binomial(comm, call);
    scatter_linear: [Scatter, Scatterv] [] scatter::linear(comm, call, draw.degree - 1, draw.empties);
    scatter_binomial: [Scatter] [] scatter::binomial(comm, call);

    scan_linear: [Scan, Exscan] [] scan::linear(comm, call);
    scan_recursive_doubling: [Scan, Exscan] [] scan::recursive_doubling(comm, call);
}
