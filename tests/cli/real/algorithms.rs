//! Every algorithm, with real data over MPI's point-to-point calls.

use std::collections::BTreeSet;

use collsim_scenarios::{Scenario, Setup};
use collsim_sim::Collective;
use collsim_sim::rules::ml::{self, MlConfig};
use collsim_sim::rules::{Release, han, tuned};

use super::{COLLECTIVES, installations};
use crate::Folder;

const FAMILIES: &str =
    "linear binomial binary knomial chain ring recursive_doubling rabenseifner bruck pairwise pairwise_xor";
const PLANS: [&str; 3] =
    ["node=linear, all=binomial", "node, all, segment=1K", "node=binomial, all=ring, leaders=2, segment=2K"];

/// On a launch of 3 nodes with 3 ranks each, these give 2, 3, 4, 6, 7 and 9 ranks.
const SHAPES: [&str; 3] =
    ["nodes: [1, 3], ppn: 3", "nodes: [1, 2, 3], ppn: 2", "rank_nodes: [0, 0, 0, 1, 1, 2, 2]"];

fn collectives() -> impl Iterator<Item = Collective> {
    COLLECTIVES.split(',').map(|name| name.parse().unwrap())
}

/// The keys that ask for each algorithm, and how the name of one that has run starts.
fn configurations(folder: &Folder) -> Vec<(String, String)> {
    let mut all = Vec::new();
    let mut add = |library: &str, collective: &dyn std::fmt::Display, keys: String, name: String| {
        all.push((format!(r#"library: "{library}", collective: "{collective}", {keys}"#), name));
    };
    for collective in collectives() {
        for release in [Release::V4_1, Release::V6_0] {
            for (id, name) in tuned::algorithm_names(collective, release).iter().enumerate().skip(1) {
                let forced = format!("coll_tuned_{collective}_algorithm");
                let keys = format!(
                    r#"mca: {{"coll": "^han", "coll_tuned_use_dynamic_rules": 1, "{forced}": {id}, "{forced}_segmentsize": 512}}"#
                );
                add(&format!("ompi-{release}"), &collective, keys, format!("tuned {name}"));
            }
        }
        for (library, release) in [("ompi-5.0", Release::V5_0), ("ompi-6.0", Release::V6_0)] {
            for name in han::Algorithm::all(collective, release) {
                let keys = format!(
                    r#"mca: {{"coll_han_use_{collective}_algorithm": "{name}", "coll_han_{collective}_segsize": 1000}}"#
                );
                add(library, &collective, keys, String::new());
            }
        }
        add("ompi-5.0", &collective, r#"mca: {"coll": "basic,libnbc,self"}"#.into(), "basic".into());
        add("ompi-5.0", &format!("i{collective}"), "in_place: true".into(), "libnbc".into());
        add(
            "ompi-5.0",
            &collective,
            r#"mca: {"coll": "^han"}, in_place: true, non_commutative: true"#.into(),
            String::new(),
        );
        for plan in FAMILIES.split(' ').chain(PLANS) {
            let name = if PLANS.contains(&plan) { String::new() } else { format!("all {plan}") };
            add("generic", &collective, format!(r#"plan: "{plan}""#), name);
        }
    }
    for (collective, algorithms) in
        [("allgather", 2), ("allreduce", 4), ("bcast", 4), ("exscan", 2), ("reduce", 3), ("scan", 2)]
    {
        for id in 1..=algorithms {
            let keys = format!(r#"mca: {{"coll_libnbc_i{collective}_algorithm": {id}}}"#);
            add("ompi-5.0", &format!("i{collective}"), keys, "libnbc".into());
        }
    }
    for (collective, tree) in
        ["bcast", "reduce"].into_iter().flat_map(|name| (1..=6).map(move |tree| (name, tree)))
    {
        let adapt = format!("coll_adapt_{collective}");
        let keys = format!(
            r#"mca: {{"coll_adapt_priority": 100, "{adapt}_algorithm": {tree}, "{adapt}_segment_size": 512}}"#
        );
        add("ompi-5.0", &collective, keys, "adapt".into());
    }
    add(
        "ompi-4.1",
        &"allreduce,barrier,bcast,reduce",
        r#"mca: {"coll_sm_priority": 100}"#.into(),
        "sm".into(),
    );
    add(
        "ompi-4.1",
        &"allgather,bcast,gather,reduce,scatter",
        r#"mca: {"coll_han_priority": 100}"#.into(),
        "han".into(),
    );

    let served = "barrier,bcast,reduce,allreduce,allgather,gather,scatter,alltoall";
    let section = |collective, size| ml::Section {
        algorithm: ml::Algorithm::usual(collective, size),
        hierarchy: Some(ml::Hierarchy::Full),
        ..ml::Section::new(collective, size)
    };
    let sections = served
        .split(',')
        .flat_map(|name| [ml::Size::Small, ml::Size::Large].map(|size| section(name.parse().unwrap(), size)));
    folder.write("ml.conf", &MlConfig { sections: sections.collect() }.write("").text);
    add("ompi-1.10", &served, r#"ml_config: "ml.conf""#.into(), "ml".into());

    // Most families of the generic library serve only some collectives.
    let is_admitted = |keys: &str| {
        let scenario = Scenario::from_ron(&format!("(nodes: 2, sizes: 8, {keys})")).unwrap();
        !keys.contains("plan") || Setup::new(scenario).unwrap().cases().is_ok()
    };
    all.retain(|(keys, _)| is_admitted(keys));
    all
}

#[test]
fn every_algorithm_gives_correct_data() {
    let folder = Folder::with(&[]);
    let configurations = configurations(&folder);
    let variants = configurations.iter().flat_map(|(keys, _)| SHAPES.map(|shape| format!("{shape}, {keys}")));
    // Fewer elements than ranks, and more bytes than an eager message holds.
    folder.write_variants(r#"sizes: [20, 4804], datatype: "int32", root: 1"#, variants);
    let points =
        folder.measure(&folder.launcher_on_nodes(&installations()[0], 3, 3), "s.ron --algorithms collsim");

    let mut seen = vec![BTreeSet::new(); configurations.len()];
    for point in &points {
        let variant: usize = point["run"].as_str().unwrap().split(' ').next().unwrap().parse().unwrap();
        seen[variant / SHAPES.len()]
            .insert((point["ranks"].as_u64().unwrap(), point["algorithm"].as_str().unwrap()));
    }
    for ((keys, name), seen) in configurations.iter().zip(&seen) {
        assert!(seen.iter().any(|(_, algorithm)| algorithm.starts_with(name)), "{keys} ran only {seen:?}");
        assert!(
            name.ends_with("two_proc") || seen.iter().any(|(ranks, _)| ranks % 2 == 1),
            "{keys}: {seen:?}"
        );
    }
    println!("{} points of {} configurations", points.len(), configurations.len());
}
