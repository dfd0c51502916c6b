//! Every schedule goes through the data-flow checker on irregular hierarchies.

use collsim_models::Transport;
use proptest::prelude::*;
use proptest::sample::select;

use super::super::Shape;
use super::*;
use crate::Collective;
use crate::comm::{CallSpec, Collectives, Rank, Task};
use crate::verify::{Verdict, check};

impl Collectives for Schedule<'_> {
    fn call<'a>(&'a self, comm: Comm<'a>, call: Call<'a>) -> Task<'a> {
        Box::pin(async move { self.run(&comm, &call).await })
    }
}

fn given<T>(value: T) -> Explained<T> {
    Explained { value, reason: String::new() }
}

fn bcol(radix: u32, tree: Shape, large_bcast: Option<LargeBcast>, by_trees: bool) -> Bcol {
    Bcol {
        name: "test",
        transport: Transport::Mpi,
        fan_in: given(tree),
        fan_out: given(tree),
        barrier: given(radix),
        bcast: given(tree),
        large_bcast: large_bcast.map(given),
        reduce: given(tree),
        allreduce_fan_out: by_trees.then(|| given(tree)),
        radix: given(radix),
    }
}

fn bcols() -> impl Strategy<Value = Bcol> {
    let radices = || prop_oneof![9 => 2..6u32, 1 => Just(u32::MAX)];
    (radices(), radices(), 0..3usize, 0..3usize, any::<bool>()).prop_map(
        |(radix, k, tree, large, by_trees)| {
            let tree = [Shape::Heap(k), Shape::Dealt(k), Shape::Knomial(k)][tree];
            bcol(radix, tree, [None, Some(LargeBcast::Binomial), Some(LargeBcast::Radix(k))][large], by_trees)
        },
    )
}

/// Runs a call on ranks whose sockets are numbered through the job, `sockets` to a node.
fn run(
    socket_of: &[u64],
    sockets: u64,
    bcols: [&Bcol; 3],
    routing: Routing,
    fragments: Option<Fragments>,
    spec: CallSpec,
) -> Verdict {
    let keys: [&dyn Fn(Rank) -> u64; 3] =
        [&|rank| socket_of[rank as usize], &|rank| socket_of[rank as usize] / sockets, &|_| 0];
    let levels = keys.into_iter().zip(bcols).map(|(key, bcol)| Subgrouping { name: "level", bcol, key });
    let hierarchy = Hierarchy::new(socket_of.len() as u32, levels).unwrap();
    check(&Schedule { hierarchy: &hierarchy, routing, fragments }, &spec.on(socket_of.len() as u32).unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(600))]
    #[test]
    fn every_schedule_delivers_the_right_data(
        collective in select(&[Barrier, Bcast, Reduce, Allreduce, Allgather, Gather, Scatter, Alltoall][..]),
        socket_of in select(&[1, 3, 9, 200u64][..]).prop_flat_map(|sockets| prop::collection::vec(0..sockets, 2..22)),
        (sockets, root, count, element, in_place) in (1..4u64, any::<u32>(), 0..30u64, select(&[1, 8][..]), any::<bool>()),
        bcols in [bcols(), bcols(), bcols()],
        routing in select(&[Routing::Known, Routing::Unknown, Routing::Sequential][..]),
        cut in prop::option::of((2..20u64, 1..4u32, 1..5u32, 1..3u32)),
    ) {
        let fragments = cut.map(|(length, depth, buffers_per_bank, banks)| Fragments { length, depth, buffers_per_bank, banks });
        let spec = CallSpec { root: root % socket_of.len() as u32, element, in_place, ..CallSpec::new(collective, count) };
        let verdict = run(&socket_of, sockets, bcols.each_ref(), routing, fragments, spec);
        prop_assert!(verdict.is_correct(), "{:?}", verdict.hazards());
    }
}

/// Each rank's destinations, in the order of posting, for one byte.
fn destinations(socket_of: &[u64], radix: u32, collective: Collective, root: Rank) -> Vec<Vec<Rank>> {
    let bcol = bcol(radix, Shape::Knomial(radix), None, false);
    let fragments = Some(Fragments { length: 1, depth: 1, buffers_per_bank: 1, banks: 1 });
    let spec = CallSpec { root, ..CallSpec::new(collective, 1) };
    let sends = run(socket_of, 2, [&bcol; 3], Routing::Sequential, fragments, spec).record.sends;
    sends.iter().map(|sends| sends.iter().map(|&(to, _)| to).collect()).collect()
}

#[test]
fn data_from_a_root_that_leads_nothing_climbs_through_its_leaders() {
    // Two nodes of two sockets of two ranks: 7 → its socket's leader 6 → its node's 4 → 0, and down.
    let expected: [&[Rank]; 8] = [&[1, 2], &[], &[3], &[], &[5, 0], &[], &[4], &[6]];
    assert_eq!(destinations(&[0, 0, 1, 1, 2, 2, 3, 3], 2, Bcast, 7), expected);
}

#[test]
fn recursive_k_ing_serves_extras_through_proxies() {
    // Radix 3 on 6 members: 0, 1 and 2 exchange; 3 and 4 are served by 0, and 5 by 1.
    let expected: [&[Rank]; 6] = [&[1, 2, 3, 4], &[2, 0, 5], &[0, 1], &[0], &[0], &[1]];
    assert_eq!(destinations(&[0; 6], 3, Allreduce, 0), expected);
    // Allgather on 7 keeps 6 active, in rounds of three and two; member 1 sits out beside 0.
    let expected: [&[Rank]; 7] =
        [&[2, 3, 4, 1], &[0], &[3, 0, 5], &[0, 2, 6], &[5, 6, 0], &[6, 4, 2], &[4, 5, 3]];
    assert_eq!(destinations(&[0; 7], 3, Allgather, 0), expected);
}
