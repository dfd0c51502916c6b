//! coll/ml in Open MPI 1.10. Expected sizes follow by hand from its payload buffer of 4096 bytes.

use collsim_models::MapBy;
use collsim_sim::Collective::{self, *};
use collsim_sim::Operation;
use collsim_sim::rules::ml::{Algorithm, Hierarchy, MlConfig, Section, Size};

use super::*;

const SERVED: [Collective; 8] = [Barrier, Bcast, Reduce, Allreduce, Allgather, Gather, Scatter, Alltoall];

/// A section for everything that coll/ml declares.
fn config(hierarchy: Hierarchy) -> MlConfig {
    let sections = SERVED.into_iter().flat_map(|collective| {
        [Size::Small, Size::Large].map(|size| Section {
            algorithm: Algorithm::usual(collective, size),
            hierarchy: Some(hierarchy),
            ..Section::new(collective, size)
        })
    });
    MlConfig { sections: sections.collect() }
}

fn run(config: &MlConfig, parameters: &str, cluster: &Cluster, spec: &CallSpec) -> Verdict {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config.write("").text).unwrap();
    verdict("ompi-1.10", &Settings { ml_config: Some(file.path().into()), ..mca(parameters) }, cluster, spec)
}

fn four_nodes_of_three() -> Cluster {
    Cluster::bare(Placement::even(4, 3, MapBy::default()).unwrap())
}

/// The component and algorithm at the top, and the sizes of rank 0's messages.
fn outcome(config: &MlConfig, parameters: &str, spec: CallSpec) -> (String, Vec<u64>) {
    let verdict = run(config, parameters, &four_nodes_of_three(), &spec);
    assert!(verdict.is_correct(), "{:?}", verdict.hazards());
    let choice = verdict.record.decisions[0].choice;
    (
        format!("{} {}", choice.component, choice.algorithm),
        verdict.record.sends[0].iter().map(|send| send.1).collect(),
    )
}

#[test]
fn every_section_runs_on_every_hierarchy() {
    let uneven = cluster(&[0, 1, 2, 0, 1, 0, 3, 0, 1]);
    for hierarchy in [Hierarchy::Full, Hierarchy::NoSocket, Hierarchy::PointToPoint, Hierarchy::Offload] {
        for (collective, count) in
            SERVED.into_iter().flat_map(|collective| [(collective, 3), (collective, 3000)])
        {
            let operation = Operation { collective, nonblocking: hierarchy == Hierarchy::NoSocket };
            let spec = CallSpec { root: 4, element: 4, ..CallSpec::new(operation, count) };
            let verdict = run(&config(hierarchy), "", &uneven, &spec);
            assert!(verdict.is_correct(), "{hierarchy} {spec:?}: {:?}", verdict.hazards());
            assert_eq!(verdict.record.decisions[0].choice.component, "ml");
        }
    }
}

#[test]
fn the_payload_buffer_sets_the_fragments() {
    // Rank 0 leads one of four nodes: two children in a binomial tree, two rounds of recursive doubling.
    let sizes = |collective, bytes| {
        outcome(&config(Hierarchy::Full), "coll_ml_pipeline_depth=1", CallSpec::new(collective, bytes)).1
    };
    assert_eq!(sizes(Bcast, 4000), [4000, 4000]);
    assert_eq!(sizes(Bcast, 4001), [4000, 4000, 1, 1]);
    assert_eq!(sizes(Allreduce, 2001), [2000, 2000, 1, 1]);
    // 4000 / 12 ranks is 333, and the rounds carry three and six blocks.
    assert_eq!(sizes(Allgather, 334), [999, 1998, 3, 6]);
    // Seventeen fragments need a second bank, and a barrier frees the first.
    assert_eq!(sizes(Bcast, 17 * 4000).iter().filter(|&&bytes| bytes == 0).count(), 2);
}

#[test]
fn large_schedules_need_a_hierarchy_without_copies() {
    let top = |hierarchy, parameters, collective| {
        outcome(&config(hierarchy), parameters, CallSpec::new(collective, 9000)).0
    };
    let disabled = "coll_ml_enable_fragmentation=disable";
    assert_eq!(top(Hierarchy::Full, "", Bcast), "ml ML_BCAST_SMALL_DATA_KNOWN");
    assert_eq!(top(Hierarchy::PointToPoint, "", Bcast), "ml ML_BCAST_LARGE_DATA_KNOWN");
    assert_eq!(top(Hierarchy::PointToPoint, "", Allreduce), "ml ML_SMALL_DATA_ALLREDUCE");
    assert_eq!(top(Hierarchy::PointToPoint, disabled, Allreduce), "ml ML_LARGE_DATA_ALLREDUCE");
    assert!(top(Hierarchy::Full, disabled, Bcast).starts_with("tuned"));
}

#[test]
fn other_components_keep_what_ml_does_not_take() {
    let component = |config: &MlConfig, parameters, spec| {
        outcome(config, parameters, spec).0.split(' ').next().unwrap().to_owned()
    };
    let mut config = MlConfig::uniform(Hierarchy::Full);
    assert_eq!(component(&config, "coll_ml_priority=0", CallSpec::new(Bcast, 8)), "tuned");
    assert_eq!(component(&config, "coll_ml_priority=20", CallSpec::new(Bcast, 8)), "tuned");
    assert_eq!(component(&config, "", CallSpec::new(Gather, 8)), "tuned");
    assert_eq!(
        component(&config, "", CallSpec { commutative: false, ..CallSpec::new(Allreduce, 8) }),
        "tuned"
    );
    config.sections.retain(|section| section.operation.collective != Reduce);
    assert_eq!(
        [Reduce, Allreduce].map(|collective| component(&config, "", CallSpec::new(collective, 8))),
        ["tuned", "ml"]
    );
    config.sections.retain(|section| section.operation.collective != Allgather);
    assert_eq!(component(&config, "", CallSpec::new(Allreduce, 8)), "tuned");
}

#[test]
fn the_parameter_and_the_file_must_name_the_same_broadcast() {
    let (cluster, spec) = (four_nodes_of_three(), CallSpec::new(Bcast, 9000));
    for (kind, algorithm) in
        [("unknown-root", "ML_BCAST_SMALL_DATA_UNKNOWN"), ("sequential", "ML_BCAST_LARGE_DATA_SEQUENTIAL")]
    {
        let parameters = format!("coll_ml_priority=90 coll_ml_bcast_algorithm={kind}");
        let without_file = verdict("ompi-1.10", &mca(&parameters), &cluster, &spec);
        assert!(without_file.is_correct());
        assert_eq!(without_file.record.decisions[0].choice.algorithm, algorithm);
        assert!(
            run(&config(Hierarchy::Full), &parameters, &cluster, &spec).hazards()[0]
                .cause
                .contains("never built")
        );
    }
}
