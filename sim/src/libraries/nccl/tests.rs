use std::sync::Arc;

use collsim_models::machine::Cpu;
use collsim_models::{Binding, Buffers, GpuProtocol, Machine, MapBy, Placement};
use proptest::prelude::*;
use strum::VariantArray;

use super::layout::Kind;
use super::model::Model;
use super::packing::Pattern;
use super::search::Summary;
use super::*;
use crate::Collective::{self, *};
use crate::algorithms::gpu::tree::Family;
use crate::comm::{CallSpec, Counts, HazardKind};
use crate::engine::{OneCall, Options, simulate};
use crate::rules::nccl::{Algorithm, Function, PathClass};
use crate::verify::{Verdict, check};

fn cluster_of(machine: Machine, placement: Placement) -> Cluster {
    Cluster::new(machine.into(), placement, &Binding { buffers: Buffers::Gpu, ..Binding::default() }).unwrap()
}

fn cluster(machine: &str, nodes: u32, ranks_per_node: u32) -> Cluster {
    cluster_of(
        Machine::preset(machine).unwrap(),
        Placement::even(nodes, ranks_per_node, MapBy::Core).unwrap(),
    )
}

/// `variables` are blank-separated and lack the `NCCL_`.
fn config(library: &str, variables: &str) -> Config {
    let assignments = variables.split_whitespace().filter_map(|assignment| assignment.split_once('='));
    let env = assignments.map(|(name, value)| (format!("NCCL_{name}"), value.into())).collect();
    let version = Version::of_library(library).unwrap().unwrap().0;
    Config::read(version, &Settings { env, ..Settings::default() }, &mut Vec::new()).unwrap()
}

fn verdict(config: &Config, cluster: &Cluster, spec: &CallSpec) -> Verdict {
    check(&Communicator::new(config, cluster).unwrap(), &spec.on(cluster.ranks()).unwrap())
}

/// The graph inputs of a run of NCCL 2.30.7's own model: the ring and tree graph, and that of NVLS.
fn model(
    capability: u32,
    nodes: u32,
    cpu: Cpu,
    (channels, speed): (u32, f64),
    pattern: Pattern,
    nvls: Option<f64>,
) -> Model {
    let (intra_class, inter_class) = (PathClass::Nvl, PathClass::Pix);
    let graph =
        Summary { channels, intra: speed, inter: speed, intra_class, inter_class, pattern, same_order: true };
    let nvls = nvls.map(|inter| Summary { channels: 8, intra: 40.0, inter, ..graph });
    Model {
        version: Version::NEWEST,
        ranks: 8 * nodes,
        nodes,
        channels: 2 * channels,
        capability,
        cpu,
        graphs: [
            Some(graph),
            Some(graph),
            None,
            None,
            nvls.filter(|_| nodes == 1),
            nvls.filter(|_| nodes > 1),
            None,
        ],
        net_overhead: None,
        has_example_tuner: false,
    }
}

fn pairs() -> impl Iterator<Item = (Algorithm, GpuProtocol)> {
    Algorithm::VARIANTS
        .iter()
        .flat_map(|&algorithm| GpuProtocol::VARIANTS.iter().map(move |&protocol| (algorithm, protocol)))
}

/// The choices for allreduce from 8 B to 8 GiB, each with the first size that gets it.
fn choices(choose: impl Fn(u64) -> (Algorithm, GpuProtocol)) -> String {
    let mut all: Vec<_> =
        (3..34).map(|power| (collsim_models::Bytes(1 << power), choose(1 << power))).collect();
    all.dedup_by_key(|(_, choice)| *choice);
    all.iter()
        .map(|(size, (algorithm, protocol))| format!("{size} {algorithm}/{protocol}"))
        .collect::<Vec<_>>()
        .join("; ")
}

/// What NCCL 2.30.7 computes on four systems: a preset like it, the graphs, the latencies and bandwidths, and the choices.
fn vectors() -> [(&'static str, Model, &'static str, &'static str); 4] {
    use Pattern::{BalancedTree, PlainTree};
    [
        (
            "hgx-h100",
            model(90, 1, Cpu::Skylake, (12, 30.0), BalancedTree, Some(60.0)),
            "15.2/43.6 31.5/128.8 64.4/165.6 15.0/80.6 40.6/189.3 56.0/205.7 25.0/272.0",
            "8 B Ring/LL; 2 MiB NVLS/Simple",
        ),
        (
            "hgx-h100",
            model(90, 4, Cpu::Skylake, (8, 45.0), PlainTree, Some(48.0)),
            "35.2/8.7 65.5/98.6 120.4/122.4 78.8/10.5 144.4/151.5 282.8/185.8 108.6/187.9",
            "8 B Tree/LL; 256 KiB Tree/LL128; 8 MiB NVLSTree/Simple",
        ),
        (
            "hgx-a100",
            model(80, 1, Cpu::Amd, (12, 20.0), BalancedTree, None),
            "15.2/29.1 31.5/85.9 64.4/110.4 15.0/50.1 40.6/126.2 56.0/137.1",
            "8 B Ring/LL; 4 MiB Ring/LL128; 32 MiB Ring/Simple",
        ),
        (
            "hgx-a100",
            model(80, 4, Cpu::Amd, (8, 24.0), BalancedTree, None),
            "35.2/9.5 65.5/66.8 120.4/71.2 134.8/9.8 150.0/82.6 428.4/99.1",
            "8 B Tree/LL; 256 KiB Tree/LL128; 32 MiB Ring/LL128; 256 MiB Ring/Simple",
        ),
    ]
}

#[test]
fn the_model_gives_the_figures_of_nccl() {
    for (_, model, beliefs, expected_choices) in vectors() {
        let found = pairs()
            .filter_map(|(algorithm, protocol)| model.belief(Function::AllReduce, algorithm, protocol));
        assert_eq!(
            found.map(|(latency, speed)| format!("{latency:.1}/{speed:.1}")).collect::<Vec<_>>().join(" "),
            beliefs
        );
        let time = |(algorithm, protocol), bytes| {
            model.time(Function::AllReduce, algorithm, protocol, bytes).unwrap_or(f64::MAX)
        };
        assert_eq!(
            choices(|bytes| pairs().min_by(|&a, &b| time(a, bytes).total_cmp(&time(b, bytes))).unwrap()),
            expected_choices
        );
    }
}

#[test]
fn presets_get_those_choices_from_their_own_graphs() {
    // The second vector has rings of 45 GB/s, which is what NCCL finds if they must stay on their rail.
    let config = config("nccl", "CROSS_NIC=0");
    for (preset, model, _, expected) in vectors() {
        let cluster = cluster(preset, model.nodes, 8);
        let selector = Communicator::new(&config, &cluster).unwrap().selector;
        let chosen = |bytes| selector.select(Function::AllReduce, bytes).unwrap().chosen;
        assert_eq!(choices(|bytes| (chosen(bytes).algorithm, chosen(bytes).protocol)), expected, "{preset}");
    }
}

/// As NCCL logs them on these systems: channels, point-to-point channels, and those for each peer.
#[test]
fn channel_counts_are_those_of_real_logs() {
    for (preset, library, nodes, gpus, expected) in [
        ("snellius", "nccl-2.22.3", 1, 4, [24, 32, 16]),
        ("snellius", "nccl-2.22.3", 2, 4, [8, 8, 2]),
        ("aws-p5", "nccl-2.22.3", 2, 8, [16, 16, 2]),
        ("hgx-h100", "nccl-2.29.2", 1, 2, [24, 32, 32]),
        ("hgx-h100", "nccl-2.29.2", 1, 4, [24, 32, 32]),
    ] {
        let (config, cluster) = (config(library, ""), cluster(preset, nodes, gpus));
        let Communicator { selector, pairing, .. } = Communicator::new(&config, &cluster).unwrap();
        assert_eq!(
            [selector.model.channels, pairing.channels, pairing.parts[1]],
            expected,
            "{preset} {nodes}x{gpus}"
        );
    }
}

#[test]
fn rings_fill_the_links_that_they_may_use() {
    let rings = |preset, nodes, gpus, variables| {
        let (config, cluster) = (config("nccl", variables), cluster(preset, nodes, gpus));
        let ring = Communicator::new(&config, &cluster).unwrap().layout.summary(Kind::Ring);
        (ring.channels, ring.inter)
    };
    assert_eq!(rings("abci-v", 1, 4, ""), (6, 20.0));
    assert_eq!(rings("hgx-b200", 1, 8, ""), (16, 45.0));
    assert_eq!(rings("hgx-h100", 2, 8, ""), (8, 48.0));
    assert_eq!(rings("hgx-h100", 2, 8, "CROSS_NIC=0"), (8, 45.0));
    assert_eq!(rings("hgx-h100", 2, 8, "IB_HCA=mlx5_0,mlx5_4"), (4, 24.0));
    assert_eq!(rings("alps", 2, 4, "CROSS_NIC=1"), (4, 24.0));
}

#[test]
fn the_double_binary_tree_of_eight_nodes() {
    let children = |second| {
        (0..8).map(move |node| Family::of(node, 8, second).children.into_iter().flatten().collect::<Vec<_>>())
    };
    assert!(children(false).eq([&[4][..], &[], &[1, 3], &[], &[2, 6], &[], &[5, 7], &[]]));
    assert!(children(true).eq([&[][..], &[2, 0], &[], &[5, 1], &[], &[6, 4], &[], &[3]]));
}

#[test]
fn a_call_left_without_an_algorithm_fails_from_2_24() {
    let run = |library| {
        verdict(&config(library, "ALGO=Tree"), &cluster("alps", 2, 4), &CallSpec::new(Allgather, 64))
    };
    let (old, new) = (run("nccl-2.23"), run("nccl-2.24"));
    assert!(old.is_correct() && old.record.decisions[0].reason.contains("a fallback"), "{old:?}");
    assert_eq!(
        new.hazards()[0].cause,
        "NCCL 2.24.3 has no algorithm for allgather on this job with NCCL_ALGO=Tree"
    );
}

#[test]
fn forcing_ll128_onto_pcie_is_a_hazard() {
    let forced =
        verdict(&config("nccl", "PROTO=LL128"), &cluster("pcie-l40s", 1, 8), &CallSpec::new(Allreduce, 64));
    assert_eq!(forced.hazards()[0].kind, HazardKind::WrongResult);
}

#[test]
fn a_tuner_rule_chooses_and_the_example_plugin_has_traps() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "# ours\nallreduce,0,1048576,tree,simple,3,1,8\n").unwrap();
    let run = |library, plugin, bytes| {
        let variables = format!("TUNER_PLUGIN={plugin} TUNER_CONFIG_FILE={}", file.path().display());
        verdict(&config(library, &variables), &cluster("hgx-a100", 1, 8), &CallSpec::new(Allreduce, bytes))
    };
    let ruled = &run("nccl", "site", 1 << 20).record.decisions[0];
    assert_eq!(ruled.choice.algorithm, "tree/simple");
    assert!(
        ruled.reason.contains(":2; NCCL's model would pick Ring/LL") && ruled.reason.contains("3 channels"),
        "{ruled:?}"
    );
    assert!(run("nccl", "site", 2 << 20).record.decisions[0].reason.contains("24 channels"));
    assert!(run("nccl", "example", 2 << 20).record.decisions[0].reason.contains("; 1 channel"));
    assert_eq!(run("nccl-2.29", "example", 8).hazards()[0].kind, HazardKind::Crash);
}

#[test]
fn the_environment_beats_a_conf_file() {
    let file = tempfile::Builder::new().suffix(".conf").tempfile().unwrap();
    std::fs::write(&file, "NCCL_ALGO=Ring\nNCCL_PROTO=LL\nNCCL_CROSS_NIC=yes\n").unwrap();
    let (env, env_files) = (vec![("NCCL_ALGO".into(), "Tree".into())], vec![file.path().into()]);
    let Loaded { library, diagnostics } =
        load("nccl", &Settings { env, env_files, ..Settings::default() }).unwrap().unwrap();
    assert_eq!(diagnostics.iter().map(|found| found.line).collect::<Vec<_>>(), [Some(3)]);
    let cluster = cluster("alps", 1, 4);
    let call = CallSpec::new(Allreduce, 1 << 20).on(4).unwrap();
    assert_eq!(check(&*library.open(&cluster).unwrap(), &call).record.algorithm(), "nccl tree/ll");
}

/// Microseconds for one call on four GPUs whose only costs are `gpu`.
fn time_with(gpu: &str, variables: &str, collective: Collective, bytes: u64) -> f64 {
    time_on(1, gpu, variables, collective, bytes)
}

fn time_on(nodes: u32, gpu: &str, variables: &str, collective: Collective, bytes: u64) -> f64 {
    let node = format!(
        r#"cores_per_numa: 4, nic: (rate: "1 GB/s"), gpus: [(), (), (), ()], gpu: (compute_capability: 90, {gpu})"#
    );
    let machine = Machine::from_ron(&format!("(node: ({node}))")).unwrap();
    let (cluster, config) = (
        Arc::new(cluster_of(machine, Placement::even(nodes, 4 / nodes, MapBy::Core).unwrap())),
        config("nccl", variables),
    );
    let (library, call) =
        (Communicator::new(&config, &cluster).unwrap(), CallSpec::new(collective, bytes).on(4).unwrap());
    simulate(&cluster, &OneCall { library: &library, call: &call }, Options::default())
        .unwrap()
        .last_end()
        .as_us()
}

#[test]
fn times_follow_from_the_links_and_the_thread_blocks() {
    let is_near =
        |time: f64, expected: f64| assert!((time / expected - 1.0).abs() < 0.02, "{time} is not {expected}");
    let links = r#"nvlink: (wiring: Switch, links: 10, rate: "10 GB/s", multicast: (rate: "10 GB/s"))"#;
    // 100 MB take 1 ms. A ring sends them 2 (n - 1) / n times, LL twice over, and NVLS 1 + 1 / n times.
    is_near(time_with(links, "ALGO=Ring PROTO=Simple", Allreduce, 100_000_000), 1500.0);
    is_near(time_with(links, "ALGO=Ring PROTO=LL", Allreduce, 100_000_000), 3000.0);
    is_near(time_with(links, "ALGO=NVLS", Allreduce, 100_000_000), 1250.0);
    // One chunk of 1 us passes four GPUs: one after another with Simple, and all at once with LL.
    let block = r#"(copy_rate: "1 GB/s")"#;
    let blocks =
        format!(r#"nvlink: (wiring: Switch, links: 10, latency: "2 us"), ll: {block}, simple: {block}"#);
    is_near(time_with(&blocks, "PROTO=Simple", Bcast, 1000), 3.0 * 2.0 + 4.0);
    is_near(time_with(&blocks, "PROTO=LL", Bcast, 1000), 3.0 * 2.0 + 1.0);
    // The host queues the next call meanwhile.
    is_near(time_with(r#"kernel: (launch: "9 us", start: "4 us")"#, "", Allreduce, 8), 9.0);
}

#[test]
fn a_short_bcast_starts_fewer_threads_which_make_more_passes() {
    let gpu = r#"nvlink: (wiring: Switch, links: 10), ll_pass: "1 us""#;
    // All 512 threads would take 2 passes over 8 KiB, and 256 take 4. From 16 KiB on, four ranks get them all.
    assert_eq!([8 << 10, 16 << 10].map(|bytes| time_with(gpu, "PROTO=LL", Bcast, bytes)), [2.0, 0.0]);
}

#[test]
fn a_nic_fetches_what_does_not_fit_its_command() {
    let time =
        |bytes| time_on(4, r#"network: (inline_limit: 192, fetch: "10 us")"#, "PROTO=LL", Bcast, bytes);
    // LL doubles the bytes, and each of three hops takes 16 ns more on the wire.
    assert!((time(104) - time(96) - 3.0 * 10.016).abs() < 1e-6);
}

#[test]
fn a_ring_with_flags_leaves_out_empty_chunks() {
    let messages = |library, protocol: &str, bytes| {
        let config = config(library, &format!("ALGO=Ring PROTO={protocol}"));
        verdict(&config, &cluster("alps", 1, 4), &CallSpec::new(Allreduce, bytes)).record.messages
    };
    // A chunk has 16 bytes at least, or before 2.20 one word for each thread, and makes six hops.
    assert_eq!([16, 32, 64].map(|bytes| messages("nccl", "LL", bytes)), [6, 12, 24]);
    assert_eq!([512, 1024].map(|bytes| messages("nccl-2.8", "LL", bytes)), [6, 12]);
}

#[test]
fn the_model_of_2_8_gives_the_figures_worked_out_from_its_source() {
    let version = Version::of_library("nccl-2.8").unwrap().unwrap().0;
    let model = Model { version, ..model(80, 2, Cpu::Skylake, (4, 24.0), Pattern::BalancedTree, None) };
    let belief = |algorithm| model.belief(Function::AllReduce, algorithm, GpuProtocol::Ll).unwrap();
    let ring = (3.6 + 28.0 * 0.47 * 1.8 + 2.0 * 2.7, 96.0 / 4.0 * 16.0 / 30.0);
    let tree = (4.4 + 2.0 * (7.0 * 0.52 * 1.8 + 5.0), 96.0 * 0.92 / 3.8 / 2.0);
    for (found, expected) in [(belief(Algorithm::Ring), ring), (belief(Algorithm::Tree), tree)] {
        assert!((found.0 - expected.0).abs() + (found.1 - expected.1).abs() < 1e-9, "{found:?} {expected:?}");
    }
}

const SELECTED: [Collective; 5] = [Allreduce, Allgather, ReduceScatterBlock, Bcast, Reduce];

/// Buffers so small that a few kilobytes fill them many times.
const SMALL_BUFFERS: &str =
    "BUFFSIZE=4096 LL_BUFFSIZE=4096 LL128_BUFFSIZE=16384 NVLS_CHUNKSIZE=512 P2P_LL_THRESHOLD=512";

prop_compose! {
    fn calls()(count in prop_oneof![1..40u64, 40..3000u64], element in prop::sample::select(vec![1, 4, 8]), root: u32, in_place: bool) -> CallSpec {
        CallSpec { element, root, in_place, ..CallSpec::new(Allreduce, count) }
    }
}

fn is_right(
    machine: &str,
    gpus: &[u32],
    library: &str,
    variables: &str,
    call: CallSpec,
) -> Result<String, TestCaseError> {
    let cluster =
        cluster_of(Machine::preset(machine).unwrap(), Placement::uneven(gpus, MapBy::Node).unwrap());
    let call = CallSpec { root: call.root % cluster.ranks(), ..call };
    let (config, cluster) = (config(library, &format!("{SMALL_BUFFERS} {variables}")), Arc::new(cluster));
    let Verdict { record, faults } = verdict(&config, &cluster, &call);
    prop_assert!(faults.is_empty() && record.completed, "{faults:?} {:?}", record.hazards);
    let (library, call) = (Communicator::new(&config, &cluster).unwrap(), call.on(cluster.ranks()).unwrap());
    prop_assert_eq!(
        simulate(&cluster, &OneCall { library: &library, call: &call }, Options::default()).err(),
        None
    );
    Ok(record.algorithm())
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(8))]

    #[test]
    fn every_algorithm_moves_the_right_data(nodes in 1..6usize, gpus in 2..5u32, channels in 1..4u32, call in calls()) {
        for (algorithm, protocol) in pairs() {
            for collective in SELECTED.into_iter().filter(|&it| algorithm.implements(Function::of(it).unwrap(), protocol)) {
                let gpus = match algorithm {
                    Algorithm::Pat => vec![1; nodes * gpus as usize],
                    Algorithm::Tree | Algorithm::Ring | Algorithm::Nvls => vec![gpus; nodes],
                    _ => vec![gpus; nodes + 1],
                };
                let variables = format!("ALGO={algorithm} PROTO={protocol} COLLNET_ENABLE=1 MAX_CTAS={channels}");
                let ran = is_right("hgx-h100", &gpus, "nccl", &variables, CallSpec { operation: collective.into(), ..call.clone() })?;
                prop_assert_eq!(ran, format!("nccl {}/{}", algorithm.csv_name(), protocol.to_string().to_lowercase()));
            }
        }
    }

    #[test]
    fn any_job_on_any_machine_moves_the_right_data(
        gpus in prop::collection::vec(1..5u32, 1..5),
        series in prop_oneof![1 => Just(8), 6 => 18..31u32],
        variables in prop::sample::select(vec!["", "CROSS_NIC=0", "CROSS_NIC=1", "P2P_DISABLE=1", "P2P_DISABLE=1 SHM_DISABLE=1", "PXN_DISABLE=1"]),
        call in calls(),
    ) {
        let collectives = [Allreduce, Allreduce, Allgather, ReduceScatter, Bcast, Reduce, Gather, Scatter, Allreduce];
        let machines = ["alps", "abci-a", "abci-v", "polaris", "lumi", "pcie-l40s", "gb300-nvl72", "aws-p4de", "hgx-b200"];
        for (machine, collective) in machines.into_iter().zip(collectives.into_iter().cycle().skip(series as usize)) {
            is_right(machine, &gpus, &format!("nccl-2.{series}"), variables, CallSpec { operation: collective.into(), ..call.clone() })?;
        }
    }

    #[test]
    fn groups_of_sends_and_receives_move_the_right_data(gpus in prop::collection::vec(2..7u32, 1..5), channels in 1..9u32, call in calls()) {
        let ranks = u64::from(gpus.iter().sum::<u32>());
        let row = |from: u64| (0..ranks).map(|to| (from * 7 + to * 3) % 5 * 300).collect::<Vec<_>>();
        for collective in [Alltoall, Alltoallv, Allgatherv, Gather, Gatherv, Scatter, Scatterv, Sendrecv, Pingpong] {
            let counts = match collective {
                Alltoallv => Counts::PerPair((0..ranks).map(row).collect()),
                _ if collective.is_vector() => Counts::PerRank(row(1)),
                _ => call.counts.clone(),
            };
            let in_place = call.in_place && !matches!(collective, Alltoall | Alltoallv);
            let call = CallSpec { operation: collective.into(), counts, in_place, ..call.clone() };
            is_right("hgx-a100", &gpus, "nccl", &format!("MAX_NCHANNELS={channels}"), call)?;
        }
    }
}

#[test]
fn nvlink_domains_of_unequal_size_work_together() {
    for algorithm in ["Tree", "Ring", "NVLSTree"] {
        is_right(
            "gb200-nvl72",
            &[4; 20],
            "nccl",
            &format!("ALGO={algorithm} MAX_CTAS=4"),
            CallSpec::new(Allreduce, 70_000),
        )
        .unwrap();
    }
}
