//! What the traces cannot show: large communicators, sequences of calls, GPU buffers, reasons and 6.0.

use std::path::Path;

use collsim_models::{Buffers, Cluster, MapBy, Placement};
use collsim_sim::Collective::{self, *};
use collsim_sim::comm::{Call, CallSpec, Collectives, Comm, Decision, HazardKind, Task};
use collsim_sim::libraries::{Settings, load};
use collsim_sim::verify::{check, trace};

use crate::{cluster, mca, verdict};

const TWO_BY_TWO: [u32; 4] = [0, 0, 1, 1];

fn algorithm(library: &str, settings: &Settings, rank_nodes: &[u32], spec: &CallSpec) -> String {
    let found = verdict(library, settings, &cluster(rank_nodes), spec);
    assert!(found.is_correct(), "{:?}", found.hazards());
    found.record.algorithm()
}

/// Lets the first rank decide, and runs nothing.
struct DecideOnly<'a>(&'a dyn Collectives);

impl Collectives for DecideOnly<'_> {
    fn call<'a>(&'a self, comm: Comm<'a>, call: Call<'a>) -> Task<'a> {
        if comm.rank() == 0 {
            drop(self.0.call(comm, call));
        }
        Box::pin(async {})
    }
}

#[test]
fn every_row_of_the_fixed_table_decides_its_corners() {
    let loaded = load("ompi-5.0", &Settings::default()).unwrap();
    for row in include_str!("../../src/libraries/ompi/tuned/fixed-decisions.csv").lines().skip(1) {
        let fields: Vec<_> = row.split(',').collect();
        let ends = |min: usize| {
            let low: u64 = fields[min].parse().unwrap();
            [low.max(1), fields[min + 1].parse().unwrap_or(low + 7).max(1)]
        };
        let (collective, name): (Collective, _) = (fields[0].parse().unwrap(), fields[7]);
        for (ranks, bytes) in ends(2).into_iter().zip(ends(4)).filter(|_| fields[5] != "0") {
            let cluster = Cluster::bare(Placement::even(1, ranks as u32, MapBy::Core).unwrap());
            let mut spec =
                CallSpec { commutative: fields[1] != "non_commutative", ..CallSpec::new(collective, bytes) };
            if collective == ReduceScatter {
                let counts = (0..ranks).map(|rank| if rank == 0 { bytes } else { 0 });
                spec.counts = collsim_sim::comm::Counts::PerRank(counts.collect());
            }
            let world = loaded.library.open(&cluster).unwrap();
            let record = trace(&DecideOnly(&*world), &spec.on(cluster.ranks()).unwrap()).record;
            let Decision { choice, reason, .. } = &record.decisions[0];
            let asked = reason
                .split_once(", but ")
                .map_or(choice.algorithm, |(_, rest)| rest.split(' ').next().unwrap());
            assert_eq!(asked, name, "{row} at {ranks} ranks and {bytes} bytes: {reason}");
        }
    }
}

fn with_han_rules(folder: &Path, rules: &str) -> Settings {
    let path = folder.join("han.rules");
    std::fs::write(&path, rules).unwrap();
    Settings { han_rules: Some(path), ..Settings::default() }
}

#[test]
fn a_decision_names_the_line_of_its_rule() {
    let folder = tempfile::tempdir().unwrap();
    let rules =
        "1\nallreduce 1 global_communicator 1 1 4\n0 han @intra\n1000 han\n8000 han @simple\n20000 tuned\n";
    let settings = with_han_rules(folder.path(), rules);
    for (bytes, line, component, name) in [
        (999, 3, "han", "intra"),
        (1000, 4, "han", "intra"),
        (8000, 5, "han", "simple"),
        (20000, 6, "tuned", "rabenseifner"),
    ] {
        let record =
            verdict("ompi-5.0", &settings, &cluster(&TWO_BY_TWO), &CallSpec::new(Allreduce, bytes)).record;
        let Decision { choice, reason, .. } = &record.decisions[0];
        assert_eq!((choice.component, choice.algorithm), (component, name));
        assert!(reason.contains(&format!("han.rules:{line},")), "{reason}");
    }
}

/// The component that serves each of a sequence of calls on one communicator.
fn components(
    library: &str,
    settings: &Settings,
    rank_nodes: &[u32],
    calls: &[(Collective, u64)],
) -> Vec<&'static str> {
    let (loaded, cluster) = (load(library, settings).unwrap(), cluster(rank_nodes));
    let world = loaded.library.open(&cluster).unwrap();
    let serve = |&(collective, count): &(Collective, u64)| {
        let found = check(&*world, &CallSpec::new(collective, count).on(cluster.ranks()).unwrap());
        assert!(found.is_correct(), "{:?}", found.hazards());
        found.record.decisions[0].choice.component
    };
    calls.iter().map(serve).collect()
}

#[test]
fn han_stops_reading_its_rules_once_it_has_withdrawn() {
    let folder = tempfile::tempdir().unwrap();
    let settings =
        with_han_rules(folder.path(), "2\nbcast 1 2 1 1 2 0 basic 100 han\nreduce 1 2 1 1 1 0 basic");
    let calls = [(Bcast, 8), (Bcast, 100), (Bcast, 8), (Reduce, 8), (Allreduce, 8)];
    let on = |rank_nodes| components("ompi-5.0", &settings, rank_nodes, &calls);
    assert_eq!(on(&TWO_BY_TWO), ["basic", "han", "basic", "basic", "han"]);
    assert_eq!(on(&[0, 0, 1]), ["basic", "tuned", "tuned", "basic", "han"]);
    assert_eq!(on(&[0, 1, 2]), ["basic", "tuned", "tuned", "tuned", "tuned"]);
}

#[test]
fn simple_scatter_on_uneven_nodes_takes_allreduce_with_it_until_6_0() {
    let (settings, calls) =
        (mca("coll_han_use_simple_scatter=1"), [(Allreduce, 8), (Scatter, 8), (Allreduce, 8)]);
    assert_eq!(components("ompi-5.0", &settings, &[0, 0, 1], &calls), ["han", "tuned", "tuned"]);
    assert_eq!(components("ompi-6.0", &settings, &[0, 0, 1], &calls), ["han", "tuned", "han"]);
}

#[test]
fn a_non_commutative_call_leaves_han_in_place() {
    let (loaded, cluster) = (load("ompi-5.0", &Settings::default()).unwrap(), cluster(&TWO_BY_TWO));
    let world = loaded.library.open(&cluster).unwrap();
    let served = [false, true].map(|commutative| {
        let call = CallSpec { commutative, ..CallSpec::new(Allreduce, 8) }.on(4).unwrap();
        check(&*world, &call).record.decisions[0].choice.component
    });
    assert_eq!(served, ["tuned", "han"]);
}

#[test]
fn the_preference_key_promotes_and_excludes() {
    let preferring = |value: &str, rank_nodes: &[u32]| {
        let info = vec![("ompi_comm_coll_preference".into(), value.into())];
        components("ompi-5.0", &Settings { info, ..Settings::default() }, rank_nodes, &[(Bcast, 8)])[0]
    };
    assert_eq!(preferring("sm,libnbc,^han,adapt", &[0; 4]), "sm");
    assert_eq!(preferring("sm,libnbc,^han,adapt", &TWO_BY_TWO), "tuned");
    assert_eq!(preferring("adapt,basic", &TWO_BY_TWO), "adapt");
    assert_eq!(preferring("^tuned,^han", &TWO_BY_TWO), "han");
}

fn on_gpus(
    library: &str,
    settings: &Settings,
    rank_nodes: &[u32],
    spec: CallSpec,
) -> (String, Vec<HazardKind>) {
    let cluster = Cluster::bare_with(Placement::explicit(rank_nodes).unwrap(), Buffers::Gpu);
    let found = verdict(library, settings, &cluster, &spec);
    (found.record.algorithm(), found.hazards().iter().map(|hazard| hazard.kind).collect())
}

#[test]
fn gpu_buffers_are_staged_for_reductions_and_from_6_0_for_short_broadcasts() {
    let top = |library, collective, bytes| {
        let (algorithm, hazards) =
            on_gpus(library, &Settings::default(), &[0, 0], CallSpec::new(collective, bytes));
        assert_eq!(hazards, []);
        algorithm.split(' ').next().unwrap().to_owned()
    };
    assert_eq!([top("ompi-5.0", Allreduce, 8), top("ompi-5.0", Bcast, 8)], ["cuda", "tuned"]);
    assert_eq!([top("ompi-6.0", Bcast, 256), top("ompi-6.0", Bcast, 257)], ["accelerator", "tuned"]);
}

#[test]
fn reducing_gpu_memory_on_the_processor_is_a_crash() {
    let allreduce = CallSpec::new(Allreduce, 8);
    let iallreduce = CallSpec { operation: "iallreduce".parse().unwrap(), ..allreduce.clone() };
    assert_eq!(on_gpus("ompi-5.0", &Settings::default(), &[0, 0], iallreduce).1, [HazardKind::Crash]);
    assert_eq!(on_gpus("ompi-5.0", &mca("coll=^cuda"), &[0, 0], allreduce).1, [HazardKind::Crash]);
}

#[test]
fn patch_releases_differ() {
    let spec = CallSpec::new(Allreduce, 100_000);
    let overruns = ["ompi-4.1.5", "ompi-4.1.6"].map(|library| {
        !verdict(library, &mca("coll_han_priority=100"), &cluster(&TWO_BY_TWO), &spec).is_correct()
    });
    assert_eq!(overruns, [true, false]);
}

#[test]
fn han_6_0_sends_one_alltoall_message_to_each_node() {
    let found =
        verdict("ompi-6.0", &mca("smsc=xpmem"), &cluster(&[0, 0, 1, 1, 2, 2]), &CallSpec::new(Alltoall, 10));
    assert!(found.is_correct());
    // Two blocks for the own rail on each node, the own node last, and then the barrier with the neighbour.
    assert_eq!(found.record.sends[1], [(3, 20), (5, 20), (1, 20), (0, 0)]);
    let without_xpmem =
        algorithm("ompi-6.0", &Settings::default(), &TWO_BY_TWO, &CallSpec::new(Alltoall, 10));
    assert!(without_xpmem.starts_with("tuned"));
}

#[test]
fn han_6_0_gatherv_asks_the_other_nodes_for_their_counts() {
    let spec = CallSpec {
        counts: collsim_sim::comm::Counts::PerRank(vec![1, 2, 3, 4]),
        ..CallSpec::new(Gatherv, 0)
    };
    let found = verdict("ompi-6.0", &Settings::default(), &cluster(&TWO_BY_TWO), &spec);
    assert!(found.is_correct());
    assert_eq!(found.record.sends, [vec![], vec![(0, 2)], vec![(0, 7)], vec![(2, 8), (2, 4)]]);
}
