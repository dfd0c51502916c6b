use proptest::prelude::*;

use super::*;

/// Cables of 1 GB/s and 1 ns, so that loads count cables and latencies count hops.
fn machine(topology: &str, routing: Routing, nics: usize) -> crate::Result<Machine> {
    Machine::from_ron(&format!(
        r#"(node: (nic: (rate: "1 GB/s"), nics: [{}]),
            fabric: (topology: {topology}, routing: {routing:?}, link_latency: "1 ns"))"#,
        "(numa: 0),".repeat(nics)
    ))
}

fn router(topology: &str, routing: Routing, nodes: u32, nics: usize) -> Box<dyn Router> {
    let machine = machine(topology, routing, nics).unwrap();
    machine.fabric.router(&machine, nodes).unwrap()
}

fn route(router: &dyn Router, from: (u32, u32), to: (u32, u32)) -> (Vec<Hop>, u64) {
    let mut hops = Vec::new();
    let latency = router.route(Port { node: from.0, nic: from.1 }, Port { node: to.0, nic: to.1 }, &mut hops);
    (hops, latency.0 / 1000)
}

/// The cables' worth of traffic that the flows carry together when the fullest link is full.
fn throughput(router: &dyn Router, flows: impl Iterator<Item = ((u32, u32), (u32, u32))>) -> f64 {
    let (mut load, mut count) = (vec![0.0; router.links() as usize], 0.0);
    for (from, to) in flows {
        route(router, from, to).0.iter().for_each(|hop| load[hop.link as usize] += hop.ps_per_byte / 1000.0);
        count += 1.0;
    }
    (1e6 * count / load.into_iter().fold(0.0, f64::max)).round() / 1e6
}

/// From every node of the lower half to every node of the upper half.
fn bisection(topology: &str, routing: Routing, nodes: u32) -> f64 {
    let flows = (0..nodes / 2).flat_map(|from| (nodes / 2..nodes).map(move |to| ((from, 0), (to, 0))));
    throughput(&*router(topology, routing, nodes, 1), flows)
}

const LEAF_AND_SPINE: &str = r#"Graph(
    switches: [(name: "l0", nodes: "n[0-7]"), (name: "l1", nodes: "n[8-15]"),
               (name: "l2", nodes: "n[16-23]"), (name: "l3", nodes: "n[24-31]"), (name: "s[0-1]")],
    links: [(from: "l[0-3]", to: "s[0-1]", cables: 2)])"#;
const RING: &str = r#"Graph(
    switches: [(name: "a", nodes: "n0"), (name: "b", nodes: "n1"), (name: "c", nodes: "n2"), (name: "d", nodes: "n3")],
    links: [(from: "a,c", to: "b,d")])"#;

#[test]
fn bisections_are_those_of_the_cables_cut() {
    for routing in [Routing::Static, Routing::Adaptive] {
        // Two leaves with four uplinks each.
        assert_eq!(bisection("FatTree(tiers: [(down: 8, up: 4)])", routing, 32), 8.0);
        assert_eq!(bisection(LEAF_AND_SPINE, routing, 32), 8.0);
        // A pod has four spines with one uplink each.
        assert_eq!(bisection("FatTree(tiers: [(down: 4, up: 4), (down: 4, up: 1)])", routing, 32), 4.0);
        // Four rings, each cut twice.
        assert_eq!(bisection("Torus(dimensions: [4, 8])", routing, 32), 8.0);
        // Two groups with two cables between them.
        let groups = "nodes_per_switch: 4, switches_per_group: 4, groups: 2, global_cables: 2";
        assert_eq!(bisection(&format!("Dragonfly({groups})"), routing, 32), 2.0);
        assert_eq!(bisection(&format!("DragonflyPlus({groups}, spines_per_group: 2)"), routing, 32), 2.0);
    }
    assert_eq!(bisection(RING, Routing::Adaptive, 4), 2.0);
}

#[test]
fn adaptive_routes_detour_through_idle_groups() {
    let nine_groups = "Dragonfly(nodes_per_switch: 4, switches_per_group: 4, groups: 9)";
    assert_eq!(bisection(nine_groups, Routing::Static, 32), 1.0);
    assert_eq!(bisection(nine_groups, Routing::Adaptive, 32), 8.0);
}

#[test]
fn a_rail_stays_on_its_leaf_and_static_routes_keep_rails_apart() {
    let rails = router("RailOptimised(tiers: [(down: 4, up: 4)])", Routing::Static, 8, 4);
    assert_eq!(route(&*rails, (0, 2), (3, 2)), (vec![], 2));
    assert_eq!(route(&*rails, (0, 2), (3, 1)).1, 4);
    let along_rails = (0..4).flat_map(|node| (0..4).map(move |nic| ((node, nic), (node + 4, nic))));
    assert_eq!(throughput(&*rails, along_rails), 16.0);
}

#[test]
fn hashed_routes_collide() {
    let shift = |routing| {
        let tree = router("FatTree(tiers: [(down: 32, up: 32)])", routing, 64, 1);
        throughput(&*tree, (0..32).map(|node| ((node, 0), (node + 32, 0))))
    };
    assert_eq!(shift(Routing::Static), 32.0);
    assert!(shift(Routing::Hashed) <= 16.0);
}

#[test]
fn latency_counts_the_cables() {
    let latencies = |topology: &str, nodes: [u32; 3]| {
        let router = router(topology, Routing::Static, 32, 1);
        nodes.map(|node| route(&*router, (0, 0), (node, 0)).1)
    };
    let groups = r#"nodes_per_switch: 2, switches_per_group: 4, groups: 4, global_latency: "10 ns""#;
    assert_eq!(latencies(&format!("Dragonfly({groups})"), [1, 2, 8]), [2, 3, 14]);
    assert_eq!(latencies(&format!("DragonflyPlus({groups}, spines_per_group: 2)"), [1, 2, 8]), [2, 4, 14]);
    assert_eq!(latencies("Torus(dimensions: [8, 4])", [7, 4, 20]), [3, 6, 8]);
}

#[test]
fn a_node_on_two_switches_spreads_its_nics() {
    let graph = r#"Graph(switches: [(name: "a", nodes: "n[0-1]"), (name: "b", nodes: "n[0-1]")],
                         links: [(from: "a", to: "b")])"#;
    let router = router(graph, Routing::Static, 2, 4);
    assert_eq!([0, 1, 2, 3].map(|nic| router.leaf(Port { node: 1, nic })), [0, 0, 1, 1]);
}

#[test]
fn faulty_fabrics_are_refused_with_the_cause() {
    let error = |topology: &str| machine(topology, Routing::Static, 1).unwrap_err().to_string();
    let two = "Graph(switches: [(name: \"a\", nodes: \"n0\"),\n(name: \"b\", nodes: \"n1\")]";
    assert_eq!(
        error(&format!("{two})")),
        "line 3: `fabric.topology` is not connected: no cables lead from switch `a` to switch `b`"
    );
    assert!(
        error(&format!("{two}, links: [\n(from: \"a\", to: \"c\")])"))
            .starts_with("line 4: `fabric.links` names `c`")
    );
    assert!(error("Dragonfly(groups: 2)").contains("`fabric.nodes_per_switch` must be from 1"));
    assert!(error("Torus(dimensions: [4, 0])").contains("`fabric.dimensions` must be from 1"));
    let torus = machine("Torus(dimensions: [2, 2])", Routing::Static, 1).unwrap();
    assert!(torus.fabric.router(&torus, 5).is_err_and(|cause| cause.problem.contains("room for 4 nodes")));
}

/// Topologies with room for 32 nodes of 2 NICs.
fn topologies() -> impl Strategy<Value = String> {
    let tiers = prop::collection::vec((1..5, 1..4), 1..4).prop_map(|tiers| {
        tiers.iter().map(|(down, up)| format!("(down: {down}, up: {up}),")).collect::<String>()
    });
    let groups =
        (1..4, 1..3, 1..4, 1..3, 1..40, 1..5).prop_map(|(nodes, spread, sets, local, groups, global)| {
            format!(
                "nodes_per_switch: {nodes}, switches_per_node: {spread}, switches_per_group: {}, \
             local_cables: {local}, groups: {groups}, global_cables: {global}",
                spread * sets
            )
        });
    prop_oneof![
        tiers.clone().prop_map(|tiers| format!("FatTree(tiers: [{tiers}])")),
        tiers.prop_map(|tiers| format!("RailOptimised(tiers: [{tiers}])")),
        groups.clone().prop_map(|groups| format!("Dragonfly({groups})")),
        (groups, 1..4)
            .prop_map(|(groups, spines)| format!("DragonflyPlus({groups}, spines_per_group: {spines})")),
        (2..6, 2..6, 4..7)
            .prop_map(|(x, y, z)| format!("Torus(dimensions: [{x}, {y}, {z}], nodes_per_switch: 2)")),
        Just(LEAF_AND_SPINE.to_owned()),
    ]
}

/// Switches joined by the routes seen so far: a link has one switch at each end, whatever route it is on.
struct Ends {
    joined: petgraph::unionfind::UnionFind<u32>,
    first_leaf: u32,
}

impl Ends {
    fn follow(&mut self, from: u32, hops: &[Hop], to: u32) {
        let mut at = self.first_leaf + from;
        for hop in hops {
            self.joined.union(at, 2 * hop.link);
            at = 2 * hop.link + 1;
        }
        self.joined.union(at, self.first_leaf + to);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(128))]

    #[test]
    fn routes_are_connected_and_latency_is_symmetric(
        topology in topologies(),
        routing in prop::sample::select(vec![Routing::Static, Routing::Hashed, Routing::Adaptive]),
    ) {
        let router = router(&topology, routing, 32, 2);
        let ports = || (0..32).flat_map(|node| [(node, 0), (node, 1)]);
        let leaf = |(node, nic)| router.leaf(Port { node, nic });
        let first_leaf = 2 * router.links();
        let mut ends = Ends { joined: petgraph::unionfind::UnionFind::new(first_leaf as usize + 64), first_leaf };
        for (from, to) in ports().flat_map(|from| ports().map(move |to| (from, to))) {
            let (mut hops, latency) = route(&*router, from, to);
            prop_assert_eq!(latency, route(&*router, to, from).1);
            prop_assert_eq!(hops.is_empty(), leaf(from) == leaf(to));
            prop_assert!(hops.iter().all(|hop| hop.link < router.links() && hop.ps_per_byte > 0.0));
            ends.follow(leaf(from), &hops, leaf(to));
            hops.sort_by_key(|hop| hop.link);
            prop_assert!(hops.windows(2).all(|pair| pair[0].link != pair[1].link));
        }
        // A route that jumped between switches would have joined two leaves, or the two ends of a link.
        if routing != Routing::Adaptive {
            for (a, b) in ports().flat_map(|a| ports().map(move |b| (leaf(a), leaf(b)))) {
                prop_assert_eq!(ends.joined.equiv(first_leaf + a, first_leaf + b), a == b);
            }
            prop_assert!((0..router.links()).all(|link| !ends.joined.equiv(2 * link, 2 * link + 1)));
        }
    }

    #[test]
    fn all_of_a_message_crosses_each_step_of_a_torus(x in 2..7u32, y in 2..7u32, z in 2..7u32, ends: (u16, u16)) {
        let nodes = x * y * z;
        let torus = router(&format!("Torus(dimensions: [{x}, {y}, {z}])"), Routing::Adaptive, nodes, 1);
        let (hops, cables) = route(&*torus, (u32::from(ends.0) % nodes, 0), (u32::from(ends.1) % nodes, 0));
        let carried: f64 = hops.iter().map(|hop| hop.ps_per_byte / 1000.0).sum();
        prop_assert!((carried - (cables - 2) as f64).abs() < 1e-9);
    }
}

fn damaged(
    topology: &str,
    routing: Routing,
    nodes: u32,
    damage: &[(&str, f64)],
) -> crate::Result<Box<dyn Router>> {
    let parts: Vec<crate::conditions::Part> = damage.iter().map(|(part, _)| part.parse().unwrap()).collect();
    let damage = Vec::from_iter(parts.iter().zip(damage).map(|(part, &(_, speed))| (part, speed)));
    let machine = machine(topology, routing, 1)?;
    machine.fabric.damaged_router(&machine, nodes, &damage)
}

#[test]
fn pooled_cables_lose_what_is_slow_or_gone() {
    let out_of_first_leaf = |topology: &str, damage: &[(&str, f64)]| {
        let router = damaged(topology, Routing::Adaptive, 32, damage).unwrap();
        throughput(&*router, (0..8).map(|node| ((node, 0), (node + 16, 0))))
    };
    let tree = "FatTree(tiers: [(down: 8, up: 4)])";
    assert_eq!(out_of_first_leaf(tree, &[("link:leaf0/spine1", 0.0)]), 3.0);
    assert_eq!(out_of_first_leaf(tree, &[("switch:spine[0-1]", 0.0), ("link:spine2/leaf0", 0.5)]), 1.5);
    assert_eq!(out_of_first_leaf(tree, &[("link:leaf1/spine1", 0.0)]), 4.0);
    assert_eq!(out_of_first_leaf(LEAF_AND_SPINE, &[("link:l0/s1/0", 0.0)]), 3.0);
    assert_eq!(out_of_first_leaf(LEAF_AND_SPINE, &[("link:l0/s1", 0.0)]), 2.0);
    let groups = "Dragonfly(nodes_per_switch: 2, switches_per_group: 4, groups: 6, local_cables: 4)";
    assert_eq!(out_of_first_leaf(groups, &[("link:group0/group5", 0.0)]), 4.0);
}

#[test]
fn a_route_goes_round_a_failed_link() {
    let cables = |topology: &str, nodes: u32, to: u32, part: &str| {
        let router = damaged(topology, Routing::Static, nodes, &[(part, 0.0)]).unwrap();
        let hops = route(&*router, (0, 0), (to, 0)).0;
        Vec::from_iter(hops.iter().map(|hop| router.wire(hop.link).unwrap().name)).join(" ")
    };
    assert_eq!(
        cables("FatTree(tiers: [(down: 2, up: 2)])", 4, 2, "link:leaf1/spine0"),
        "link:leaf0/spine1 link:spine1/leaf1"
    );
    assert_eq!(
        cables("Torus(dimensions: [4])", 4, 1, "link:switch0/switch1"),
        "link:switch0/switch3 link:switch3/switch2 link:switch2/switch1"
    );
    // Through a group that the job does not use.
    assert_eq!(
        cables(
            "Dragonfly(nodes_per_switch: 1, switches_per_group: 1, groups: 3)",
            2,
            1,
            "link:group0/group1"
        ),
        "link:group0/group2 link:group2/group1"
    );
}

#[test]
fn an_unknown_link_is_refused_with_an_example() {
    let error = damaged(RING, Routing::Static, 4, &[("link:a/c", 0.0)]).err().unwrap();
    assert_eq!(error.message, "`link:a/c`: the job's fabric has no such link");
    assert!(error.help.unwrap().starts_with("one is link:a/b"));
}

#[test]
fn detours_take_from_the_groups_that_they_cross() {
    let groups = router(
        "Dragonfly(nodes_per_switch: 32, switches_per_group: 1, groups: 24)",
        Routing::Adaptive,
        768,
        1,
    );
    let shifts = |distances: Vec<u32>| {
        let flows = (0..768)
            .flat_map(|node| distances.iter().map(move |by| ((node, 0), ((node + 32 * by) % 768, 0))));
        throughput(&*groups, flows) / 24.0
    };
    // Each group has 23 cables. With 4 direct ones and two for each detour they carry 4 + 19/2.
    assert_eq!(shifts(vec![5, 6, 18, 19]), 13.5);
    assert_eq!(shifts((1..24).collect()), 23.0);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn no_route_uses_a_failed_cable_and_each_is_connected(
        topology in topologies(),
        routing in prop::sample::select(vec![Routing::Static, Routing::Hashed, Routing::Adaptive]),
        picks in prop::collection::vec(any::<prop::sample::Index>(), 1..5),
    ) {
        let cables = router(&topology, Routing::Static, 32, 2);
        let names = Vec::from_iter((0..cables.links()).filter_map(|link| Some(cables.wire(link)?.name)));
        prop_assume!(!names.is_empty());
        let failed = Vec::from_iter(picks.iter().map(|pick| pick.get(&names)));
        let parts = Vec::from_iter(failed.iter().map(|name| name.parse().unwrap()));
        let machine = machine(&topology, routing, 2).unwrap();
        let router = machine.fabric.damaged_router(&machine, 32, &Vec::from_iter(parts.iter().map(|part| (part, 0.0)))).unwrap();
        let ports = || (0..32).map(|node| Port { node, nic: node / 3 % 2 });
        for (from, to) in ports().flat_map(|from| ports().map(move |to| (from, to))).filter(|&(a, b)| router.reaches(a, b)) {
            let mut hops = Vec::new();
            router.route(from, to, &mut hops);
            prop_assert!(hops.iter().all(|hop| hop.ps_per_byte > 0.0 && hop.ps_per_byte < 1e5), "{hops:?}");
            if routing != Routing::Adaptive {
                let mut at = router.leaf_name(from);
                for Wire { name, ends: [near, far], .. } in hops.iter().map(|hop| router.wire(hop.link).unwrap()) {
                    prop_assert!(!failed.contains(&&name));
                    prop_assert_eq!(std::mem::replace(&mut at, far), near);
                }
                prop_assert_eq!(at, router.leaf_name(to));
            }
        }
    }
}
