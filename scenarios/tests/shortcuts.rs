//! The shortcuts against `--exact`, on random machines, placements, libraries and sizes.

use collsim_scenarios::{Case, Effort, Point, Scenario, Shortcut, Sweep, run};
use collsim_sim::comm::Detail;
use collsim_sim::engine::Rigour;
use proptest::prelude::*;
use proptest::sample::select;

fn predict(scenario: &str, effort: Effort) -> Point {
    let sweep = Sweep::new(&Scenario::from_ron(scenario).unwrap(), &Scenario::default()).unwrap();
    sweep.cases().unwrap()[0].predict(&effort, Detail::Summary).unwrap()
}

/// Returns the shortcuts that were used.
fn holds(scenario: &str) -> Vec<Shortcut> {
    let (fast, exact) = (
        predict(scenario, Effort::default()),
        predict(scenario, Effort { exact: true, ..Effort::default() }),
    );
    assert_eq!(exact.shortcuts, []);
    assert_eq!(fast.record.messages, exact.record.messages, "{scenario}");
    let (fast_us, exact_us) = (fast.time.unwrap().as_us(), exact.time.unwrap().as_us());
    assert!(
        (fast_us - exact_us).abs() <= 0.01 * exact_us,
        "{fast_us} us against {exact_us} us in {scenario}"
    );
    let rough =
        predict(scenario, Effort { rigour: Rigour::Rough, ..Effort::default() }).time.unwrap().as_us();
    assert!(
        (rough - exact_us).abs() <= 0.05 * exact_us,
        "roughly {rough} us against {exact_us} us in {scenario}"
    );
    fast.shortcuts
}

fn forced(collective: &str, algorithm: u32, segment: u32) -> String {
    format!(
        r#"collective: "{collective}", mca: {{"coll": "^han", "coll_tuned_use_dynamic_rules": 1,
           "coll_tuned_{collective}_algorithm": {algorithm}, "coll_tuned_{collective}_algorithm_segmentsize": {segment}}}"#
    )
}

#[test]
fn each_shortcut_is_used_where_it_pays() {
    let ring = r#"(machine: "reference", nodes: 32, library: "generic", plan: "ring", sizes: "64M")"#;
    assert_eq!(holds(ring), [Shortcut::SteadyState, Shortcut::FoldedRanks]);
    assert!(
        holds(r#"(machine: "alps", nodes: 1, library: "nccl", sizes: "1K")"#)
            .contains(&Shortcut::RepeatedCalls)
    );
    let crowded = r#"(machine: "reference", nodes: 96, ppn: 1, library: "generic", plan: "linear",
                      collective: "alltoall", sizes: "1M", skew: (step: "7919 ns", period: "10007 ns"))"#;
    assert_eq!(holds(crowded), [Shortcut::BatchedRates]);
}

/// All ranks send to the same one at once, and then to the next.
#[test]
fn a_burst_does_not_overload_a_link_while_rates_are_batched() {
    let bursts = r#"(machine: "mn5", nodes: 35, ppn: 2, library: "generic", plan: "linear", collective: "allgather",
                     sizes: 104741)"#;
    assert_eq!(holds(bursts), [Shortcut::BatchedRates]);
}

#[test]
fn each_symmetry_is_found() {
    let folds = |scenario: &str| holds(scenario).contains(&Shortcut::FoldedRanks);
    let generic = |nodes, plan| {
        format!(r#"(machine: "reference", nodes: {nodes}, library: "generic", {plan}, sizes: "1M")"#)
    };
    assert!(folds(&generic(12, r#"collective: "alltoall", plan: "pairwise""#)), "a shift by one node");
    assert!(folds(&generic(96, r#"collective: "allgather", plan: "ring""#)), "a shift by one switch");
    assert!(folds(&generic(64, r#"plan: "rabenseifner""#)), "a hypercube");
    assert!(!folds(&generic(65, r#"plan: "rabenseifner""#)), "some ranks sit out");
    assert!(
        !folds(&generic(40, r#"collective: "alltoall", plan: "pairwise""#)),
        "the switches are not equally full"
    );

    let nccl = |machine, nodes, algorithm| {
        format!(
            r#"(machine: "{machine}", nodes: {nodes}, library: "nccl", sizes: "16M", env: {{"NCCL_ALGO": "{algorithm}"}})"#
        )
    };
    assert!(folds(&nccl("hgx-h100", 3, "NVLSTree")), "the heads of a node");
    assert!(folds(&nccl("alps", 9, "Tree")), "GPUs that turn with their channels");
    assert!(holds(&nccl("gb200-nvl72", 4, "Ring")).contains(&Shortcut::FoldedChannels));
}

/// The first hundred segments reach only one rank of each node, so they show none of the contention for
/// the NICs that comes later.
#[test]
fn a_pipeline_that_has_not_filled_is_not_extrapolated() {
    let chain = forced("bcast", 3, 65536);
    holds(&format!(r#"(machine: "reference", nodes: 100, ppn: 3, map_by: "node", sizes: "40M", {chain})"#));
}

#[test]
fn a_pipeline_with_a_segment_for_each_rank_is_not_taken_for_a_ring() {
    let han = r#"(machine: "archer2", nodes: 2, collective: "bcast", sizes: "16M")"#;
    assert!(holds(han).contains(&Shortcut::SteadyState));
}

#[test]
fn shortcuts_hold_over_tcp() {
    let machine = r#"machine: "ethernet", ppn: 2,
        set: {"mpi.tcp.queued_replies": "true", "mpi.tcp.backlog": "128 KiB", "mpi.tcp.burst": "16 KiB", "mpi.tcp.duplex_rate": "45 Gb/s"}"#;
    assert_eq!(
        holds(&format!(r#"({machine}, nodes: 4, collective: "reduce", sizes: "30M")"#)),
        [Shortcut::SteadyState]
    );
    holds(&format!(r#"({machine}, nodes: 6, collective: "allreduce", sizes: "30M")"#));
    let pairwise = holds(&format!(r#"({machine}, nodes: 80, sizes: "128K", {})"#, forced("alltoall", 2, 0)));
    assert!(!pairwise.contains(&Shortcut::FoldedRanks));
}

/// Holds the drawn points of a sweep against `--exact`, and returns their sizes.
fn drawn_sizes(scenario: &str) -> Vec<u64> {
    let sweep = Sweep::new(&Scenario::from_ron(scenario).unwrap(), &Scenario::default()).unwrap();
    let cases = sweep.cases().unwrap();
    let points = run(&cases, &Effort::default(), Detail::Summary, || ()).unwrap().points;
    let drawn = cases.iter().zip(points).filter(|(_, point)| point.shortcuts == [Shortcut::DrawnSizes]);
    let holds = |(case, drawn): (&Case, Point)| {
        let exact = case.predict(&Effort { exact: true, ..Effort::default() }, Detail::Summary).unwrap();
        let facts =
            |point: &Point| (point.size, point.buffer, point.record.messages, point.record.algorithm());
        assert_eq!(facts(&drawn), facts(&exact), "{scenario}");
        let error = drawn.time.unwrap().as_us() / exact.time.unwrap().as_us() - 1.0;
        assert!(error.abs() <= 0.01, "off by {error} at {} in {scenario}", drawn.size);
        drawn.size.0
    };
    drawn.map(holds).collect()
}

/// The handshake above 32 KiB adds a fixed time to each step, which is lost in that of the largest size.
#[test]
fn sizes_are_drawn_only_between_those_of_one_protocol() {
    let exchange = r#"(machine: "reference", nodes: 256, ppn: 1, library: "generic", collective: "alltoall",
                       plan: "pairwise_xor", sizes: "2K,4K,8K,16K,64K,128K,256K,512K,64M",
                       set: {"mpi.network.eager_limit": "32 KiB", "mpi.network.handshake": "true"})"#;
    assert_eq!(drawn_sizes(exchange), [8 << 10, 256 << 10, 512 << 10]);
}

/// The last segment of the odd size is nearly empty, yet has messages of its own.
#[test]
fn a_size_between_whole_segments_is_not_drawn() {
    let chain = forced("bcast", 3, 65536);
    let sizes = "8M,16M,20M,22085636,24M,32M";
    let pipeline = format!(r#"(machine: "reference", nodes: 200, ppn: 1, sizes: "{sizes}", {chain})"#);
    assert_eq!(drawn_sizes(&pipeline), [20 << 20, 24 << 20]);
}

prop_compose! {
    fn jobs()(
        machine in select(vec!["alps", "archer2", "ethernet", "leonardo", "orfeo-thin", "reference"]),
        nodes in 2u32..10,
        ppn in select(vec![1, 3, 4, 6]),
        map_by in select(vec!["core", "socket", "node"]),
    ) -> String {
        format!(r#"machine: "{machine}", nodes: {nodes}, ppn: {ppn}, map_by: "{map_by}""#)
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(60))]

    #[test]
    fn pipelines_of_tuned(job in jobs(), collective in select(vec!["bcast", "reduce"]), algorithm in 2u32..7,
                          segment in select(vec![2048, 32768]), segments in 100u32..900) {
        holds(&format!("({job}, sizes: {}, {})", segment * segments + 77, forced(collective, algorithm, segment)));
    }

    #[test]
    fn pipelines_of_han_and_generic(job in jobs(), collective in select(vec!["bcast", "reduce", "allreduce"]),
                                    generic: bool, size in 7u32 << 20..20 << 20) {
        let library = if generic { r#"library: "generic", plan: "node=binomial, all=binary, segment=32K""# } else { "" };
        holds(&format!(r#"({job}, collective: "{collective}", sizes: {size}, {library})"#));
    }

    #[test]
    fn rings_and_pairwise_exchanges(
        machine in select(vec!["archer2", "ethernet", "leonardo", "reference"]),
        (nodes, ppn) in prop_oneof![(101u32..200, Just(1)), (30u32..60, Just(4)), (12u32..20, Just(12))],
        (collective, algorithm) in select(vec![("allgather", 4), ("allreduce", 4), ("alltoall", 2)]),
        size in (10u32..20).prop_map(|bits| 1 << bits),
    ) {
        holds(&format!(r#"(machine: "{machine}", nodes: {nodes}, ppn: {ppn}, sizes: {size}, {})"#, forced(collective, algorithm, 0)));
    }

    #[test]
    fn symmetric_exchanges(
        machine in select(vec!["alps", "archer2", "ethernet", "leonardo", "mn5", "reference"]),
        (nodes, ppn) in select(vec![(4, 24), (6, 16), (8, 16), (14, 6), (16, 8), (32, 4), (40, 3)]),
        (collective, algorithm) in select(vec![("allgather", 3), ("allgather", 4), ("allgather", 5), ("allreduce", 4),
                                               ("allreduce", 6), ("alltoall", 1), ("alltoall", 2), ("alltoall", 4)]),
        bits in 6.0..21f64,
    ) {
        let size = bits.exp2() as u64;
        holds(&format!(r#"(machine: "{machine}", nodes: {nodes}, ppn: {ppn}, sizes: {size}, {})"#, forced(collective, algorithm, 0)));
    }

    #[test]
    fn nccl(machine in select(vec!["alps", "hgx-a100", "hgx-h100", "polaris"]), nodes in 1u32..6, bits in 8.0..23f64,
            collective in select(vec!["allreduce", "allgather", "reduce_scatter", "bcast", "reduce", "alltoall"]),
            calls in select(vec![3, 20, 20, 50])) {
        let size = bits.exp2() as u64;
        holds(&format!(r#"(machine: "{machine}", nodes: {nodes}, library: "nccl", collective: "{collective}", sizes: {size}, calls: {calls})"#));
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(12))]

    #[test]
    fn sweeps(
        machine in select(vec!["alps", "archer2", "ethernet", "leonardo", "reference"]),
        (nodes, ppn) in select(vec![(6, 24), (13, 12), (35, 4)]),
        (collective, algorithm, sizes) in select(vec![("allreduce", 0, "1M:16M"), ("bcast", 0, "1M:32M"), ("reduce", 0, "1M:32M"),
                                                      ("allgather", 4, "3K:12M"), ("alltoall", 2, "1K:4M")]),
    ) {
        let call = if algorithm == 0 { format!(r#"collective: "{collective}""#) } else { forced(collective, algorithm, 0) };
        drawn_sizes(&format!(r#"(machine: "{machine}", nodes: {nodes}, ppn: {ppn}, sizes: "{sizes}", {call})"#));
    }
}
