//! Timed runs do not use the checker, so the model must know by itself when a call goes wrong.

use collsim_models::{Buffers, Cluster, MapBy, Placement};
use collsim_sim::Collective::{self, *};
use collsim_sim::Operation;
use collsim_sim::comm::{CallSpec, Counts};
use collsim_sim::libraries::Settings;
use collsim_sim::rules::Release;
use collsim_sim::rules::tuned::algorithm_names;
use proptest::prelude::*;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use strum::VariantArray;

use crate::{mca, verdict};

const RELEASES: [&str; 6] = ["ompi-4.1.4", "ompi-4.1.8", "ompi-5.0.2", "ompi-5.0", "ompi-6.0", "ompi-6.0"];

fn random_cluster(rng: &mut SmallRng) -> Cluster {
    let (most, is_even) = (rng.random_range(1..5), rng.random_bool(0.75));
    let per_node: Vec<_> =
        (0..rng.random_range(1..6)).map(|_| if is_even { most } else { rng.random_range(1..5) }).collect();
    let placement = Placement::uneven(&per_node, *[MapBy::Core, MapBy::Node].choose(rng).unwrap()).unwrap();
    let mut nodes: Vec<_> = (0..placement.ranks()).map(|rank| placement.node_of(rank)).collect();
    if rng.random_bool(0.25) {
        nodes.shuffle(rng);
    }
    let buffers = if rng.random_bool(0.15) { Buffers::Gpu } else { Buffers::Host };
    Cluster::bare_with(Placement::explicit(&nodes).unwrap(), buffers)
}

fn random_settings(rng: &mut SmallRng, release: Release) -> Settings {
    let mut words = String::from("coll_tuned_use_dynamic_rules=1");
    let mut sometimes = |chance: f64, name: &str, values: &[u32]| {
        if let Some(value) = values.choose(rng).filter(|_| rng.random_bool(chance)) {
            words += &format!(" coll_{name}={value}");
        }
    };
    sometimes(0.8, "han_priority", &[100, 100, 40, 20]);
    sometimes(0.15, "adapt_priority", &[15, 45]);
    sometimes(0.15, "basic_priority", &[15, 45]);
    sometimes(0.05, "sync_barrier_before", &[1]);
    sometimes(0.05, "han_reproducible", &[1]);
    if release.major < 6 {
        sometimes(0.15, "sm_priority", &[15, 45]);
    } else {
        sometimes(0.5, "han_fragment_size", &[8, 64]);
        sometimes(0.3, "han_alltoall_pstages", &[2, 3]);
        sometimes(0.3, "han_use_persist_buffers", &[0]);
        sometimes(0.3, "han_alltoallv_smsc_avg_send_limit", &[20]);
        sometimes(0.5, "han_packbuf_bytes", &[32, 100]);
    }
    for &collective in Collective::VARIANTS {
        let ids: Vec<_> = (0..algorithm_names(collective, release).len() as u32).collect();
        sometimes(0.5, &format!("tuned_{collective}_algorithm"), &ids);
    }
    for collective in [Allreduce, Bcast, Gather, Reduce] {
        sometimes(0.5, &format!("tuned_{collective}_algorithm_segmentsize"), &[3, 16, 50]);
        sometimes(0.3, &format!("tuned_{collective}_algorithm_chain_fanout"), &[1, 2, 3]);
    }
    for collective in [Alltoall, Reduce, Scatter] {
        sometimes(0.3, &format!("tuned_{collective}_algorithm_max_requests"), &[1, 2]);
    }
    for collective in [Allgather, Allreduce, Bcast, Exscan, Reduce, Scan] {
        sometimes(0.4, &format!("libnbc_i{collective}_algorithm"), &[1, 2, 3, 4]);
    }
    for collective in [Bcast, Reduce] {
        sometimes(0.5, &format!("adapt_{collective}_algorithm"), &[1, 2, 3, 4, 5, 6]);
        sometimes(0.5, &format!("adapt_{collective}_segment_size"), &[40]);
    }
    for collective in [Allreduce, Bcast, Reduce] {
        sometimes(0.6, &format!("han_{collective}_segsize"), &[24, 100]);
    }
    for collective in [Allgather, Allreduce, Bcast, Gather, Reduce, Scatter] {
        sometimes(0.4, &format!("han_use_simple_{collective}"), &[0, 1, 1]);
        for side in ["low", "up"] {
            sometimes(0.2, &format!("han_{collective}_{side}_module"), &[1]);
        }
        for level in ["intra_node", "inter_node", "global_communicator"] {
            sometimes(0.1, &format!("han_{collective}_dynamic_{level}_module"), &[1, 2, 3, 4, 5]);
        }
    }
    mca(&(words + if rng.random_bool(0.7) { " smsc=xpmem" } else { "" }))
}

fn random_call(rng: &mut SmallRng, ranks: u32) -> CallSpec {
    let collective = *Collective::MPI.choose(rng).unwrap();
    let (in_place, largest) = (rng.random_bool(0.3), *[0, 3, 3, 20, 20, 90, 90].choose(rng).unwrap());
    let mut count = || rng.random_range(0..=largest);
    let mut rows: Vec<Vec<u64>> = (0..ranks).map(|_| (0..ranks).map(|_| count()).collect()).collect();
    if in_place {
        (0..rows.len()).for_each(|a| (0..a).for_each(|b| rows[a][b] = rows[b][a]));
    }
    let counts = match collective {
        _ if !collective.is_vector() || rng.random_bool(0.2) => Counts::Uniform(rows[0][0]),
        Alltoallv | Alltoallw => Counts::PerPair(rows),
        _ => Counts::PerRank(rows.swap_remove(0)),
    };
    CallSpec {
        operation: Operation { collective, nonblocking: rng.random_bool(0.2) },
        counts,
        element: *[1, 4, 8].choose(rng).unwrap(),
        root: rng.random_range(0..ranks),
        commutative: !collective.reduces() || rng.random_bool(0.7),
        in_place,
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 6000, max_shrink_iters: 0, ..ProptestConfig::default() })]

    #[test]
    fn the_model_declares_what_the_checker_finds(seed: u64) {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let (release, cluster) = (RELEASES.choose(rng).unwrap(), random_cluster(rng));
        let spec = random_call(rng, cluster.ranks());
        let found = verdict(release, &random_settings(rng, release.parse().unwrap()), &cluster, &spec);
        let (is_declared, is_faulty) = (!found.record.hazards.is_empty(), !found.faults.is_empty());
        let context = format!("{release} {spec:?} by {} on {:?}", found.record.algorithm(), cluster.placement());
        prop_assert!(is_declared || !is_faulty, "{context}: undeclared {:?}", found.faults);
        if is_declared && spec.commutative && found.record.completed {
            prop_assert!(is_faulty, "{context}: false alarm {:?}", found.record.hazards);
        }
    }
}
