use collsim_models::{Binding, Machine, MapBy, Placement};
use proptest::prelude::*;
use proptest::sample::{Index, select, subsequence};
use strum::{VariantArray, VariantNames};

use super::*;
use crate::verify::{Verdict, check};

/// Two sockets of two NUMA domains, two rails, two nodes on a leaf and two leaves in a pod.
const MACHINE: &str = r#"(
    node: (sockets: 2, numa_per_socket: 2, cores_per_numa: 2, nic: (rate: "1 GB/s"), nics: [(numa: 0), (numa: 2)]),
    fabric: (topology: FatTree(tiers: [(down: 2, up: 1), (down: 2, up: 1)])),
)"#;

fn verdict(plan: &str, placement: Placement, spec: &CallSpec) -> Result<Verdict> {
    let library = Generic { plan: plan.parse()? };
    library.admits(spec)?;
    let cluster = Cluster::new(Machine::from_ron(MACHINE)?.into(), placement, &Binding::default())?;
    Ok(check(&*library.open(&cluster)?, &spec.on(cluster.ranks())?))
}

fn sends(plan: &str, spec: CallSpec) -> Vec<Vec<(Rank, u64)>> {
    verdict(plan, Placement::even(2, 2, MapBy::Core).unwrap(), &spec).unwrap().record.sends
}

#[test]
fn only_leaders_talk_between_nodes() {
    let expected = [vec![(2, 8), (1, 8)], vec![(0, 8)], vec![(0, 8), (3, 8)], vec![(2, 8)]];
    assert_eq!(sends("node=binomial, recursive_doubling", CallSpec::new(Allreduce, 8)), expected);
}

#[test]
fn each_of_many_leaders_carries_its_part() {
    let all = sends("node=linear, all=recursive_doubling, leaders=all", CallSpec::new(Allreduce, 8));
    for (rank, mut sent) in (0..).zip(all) {
        sent.sort_unstable_by_key(|&(peer, _)| peer ^ rank);
        assert_eq!(sent, [(rank ^ 1, 4), (rank ^ 1, 4), (rank ^ 2, 4)]);
    }
}

#[test]
fn segments_follow_each_other_through_the_levels() {
    let from_rank_1 = CallSpec { root: 1, ..CallSpec::new(Bcast, 10) };
    let root_sends = [(2, 4), (2, 4), (0, 4), (2, 2), (0, 4), (0, 2)];
    assert_eq!(sends("Node: linear; ALL = linear; segment=4", from_rank_1)[1], root_sends);
}

#[test]
fn a_plan_that_cannot_work_is_refused() {
    let error = |plan: &str, collective: Collective| {
        verdict(plan, Placement::even(2, 2, MapBy::Core).unwrap(), &CallSpec::new(collective, 8))
            .unwrap_err()
            .to_string()
    };
    assert!(error("nod=ring", Bcast).ends_with("did you mean `node`?"));
    assert!(error("all, node", Bcast).contains("`all` last"));
    assert!(error("node=ring", Allreduce).starts_with("`ring` cannot serve level `node` of allreduce"));
    assert!(error("node", Alltoall).contains("no hierarchical alltoall"));
    assert!(error("segment=1K", Gather).contains("apply only to"));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1500))]

    #[test]
    fn every_composition_delivers_the_right_data(
        collective in prop_oneof![
            select(<Collective as VariantArray>::VARIANTS),
            select(vec![Bcast, Reduce, Allreduce, Barrier, Gather, Scatter, Allgather]),
        ],
        levels in subsequence(&Level::VARIANTS[..6], 0..4).prop_shuffle(),
        (picks, root) in any::<([Index; 4], Index)>(),
        (segment, leaders, count) in (select(vec![0, 0, 5, 16]), select(vec![1, 1, 2, 3, 8]), 0u64..40),
        (ranks_per_node, map_by) in (prop::collection::vec(1u32..7, 1..6), select(vec![MapBy::Core, MapBy::Socket, MapBy::Node])),
        (commutative, in_place) in any::<(bool, bool)>(),
    ) {
        let placement = Placement::uneven(&ranks_per_node, map_by).unwrap();
        prop_assume!(collective != Pingpong || placement.ranks() > 1);
        let pick = |index: &Index, steps: &[Collective]| {
            let suits = |family: &&plan::Family| steps.iter().all(|&step| flat::families(step).contains(family));
            let names: Vec<&str> = flat::families(steps[0]).iter().filter(suits).map(<&str>::from).chain(["auto"]).collect();
            *index.get(&names)
        };
        let lower = lower_steps(collective);
        let levels = levels.iter().zip(&picks).filter(|_| !lower.is_empty());
        let mut plan: Vec<String> = levels.map(|(level, index)| format!("{level}={}", pick(index, lower))).collect();
        plan.push(format!("all={}", pick(&picks[3], &[collective])));
        if matches!(collective, Bcast | Reduce | Allreduce) {
            plan.push(format!("segment={segment}, leaders={leaders}"));
        }
        let root = if collective.is_rooted() { root.index(placement.ranks() as usize) as Rank } else { 0 };
        let spec = CallSpec { root, commutative, in_place, element: 4, ..CallSpec::new(collective, count) };
        let verdict = verdict(&plan.join(","), placement, &spec).unwrap();
        prop_assert!(verdict.is_correct(), "{plan:?}: {:?}", verdict.hazards());
    }
}
