use collsim_models::{Diagnostic, Time};
use collsim_sim::rules::mca::ENV_PREFIX;
use proptest::prelude::*;

use super::*;
use crate::measurements::Measurements;
use crate::{Scenario, Setup};

fn scenario(keys: &str) -> Scenario {
    Scenario::from_ron(&format!("({keys})")).unwrap()
}

fn installed(mpi: &str, environment: &[(&str, &str)]) -> Installed {
    let environment = environment.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    Installed { mpi: mpi.into(), nccl: || Ok("nccl-2.28.9".into()), environment }
}

const OPEN_MPI: &str = "Open MPI v4.1.4, package: Debian OpenMPI, ident: 4.1.4";

fn variant(keys: &str) -> Result<Variant, Diagnostic> {
    Variant::new(scenario(keys), Algorithms::Installed, &installed(OPEN_MPI, &[]))
}

/// One letter for the host of each rank. A capital is on that host's second socket.
fn launch(hosts: &str) -> Launch {
    let site =
        |host: char| Site { host: host.to_lowercase().to_string(), socket: Some(host.is_uppercase().into()) };
    Launch::new(hosts.chars().map(site).collect()).unwrap()
}

fn members(hosts: &str, keys: &str) -> Result<Vec<Vec<u32>>, Diagnostic> {
    let (launch, variant) = (launch(hosts), variant(keys)?);
    launch.check(&[scenario(keys)])?;
    Ok(launch.jobs(&variant)?.into_iter().map(|job| job.members).collect())
}

#[test]
fn jobs_take_the_first_processes_of_the_first_nodes() {
    assert_eq!(members("abcabc", "").unwrap(), [[0, 1, 2, 3, 4, 5]]);
    assert_eq!(members("abcabc", "nodes: [2, 3]").unwrap(), [&[0, 1, 3, 4][..], &[0, 1, 2, 3, 4, 5]]);
    assert_eq!(members("aabbb", "").unwrap(), [[0, 1, 2, 3, 4]]);
    assert_eq!(members("aabbb", "ppn: [2, 3]").unwrap(), [[0, 1, 2, 3, 4]]);
}

#[test]
fn a_launch_that_is_no_job_of_the_scenario_is_refused() {
    for keys in
        ["nodes: 1", "nodes: 3", "ppn: 1", "nodes: [2, 4]", r#"map_by: "node""#, "rank_nodes: [0, 1, 1, 0]"]
    {
        assert!(
            members("aabb", keys).unwrap_err().message.starts_with("the launch has 4 ranks on 2 nodes"),
            "{keys}"
        );
    }
    assert!(members("aabb", r#"hosts: "a,c""#).unwrap_err().message.contains("host b"));
}

#[test]
fn the_probe_pairs_ranks_at_each_distance() {
    let variant = variant("").unwrap();
    let jobs = launch("aAaAbBbB").probe(&variant).unwrap();
    let of = |label: &str| &jobs.iter().find(|job| job.label == label).unwrap().members;
    assert_eq!(of("latency and bandwidth within a socket"), &[0, 2]);
    assert_eq!(of("latency and bandwidth between sockets"), &[0, 1]);
    assert_eq!(of("latency and bandwidth between nodes"), &[0, 4]);
    assert_eq!(of("several pairs at once between nodes"), &[0, 4, 1, 5, 2, 6, 3, 7]);
    assert!(
        jobs.iter().all(|job| job.setup.cases().unwrap()[0].cluster.ranks() as usize == job.members.len())
    );
}

#[test]
fn a_rank_takes_the_gpu_that_place_shows() {
    let keys = r#"device_mask: "0xc,0x3", ppn: 4"#;
    let (launch, variant) = (launch("aaaa"), variant(keys).unwrap());
    let job = &launch.jobs(&variant).unwrap()[0];
    let placed = scenario(&format!(r#"machine: "alps", {keys}"#)).job().unwrap();
    let taken = [0, 1, 2, 3].map(|rank| job.device(&launch.placement, rank, 4).unwrap() as u8);
    assert_eq!(taken, [2, 1, 2, 1]);
    assert_eq!(taken.map(Some), [0, 1, 2, 3].map(|rank| placed.seat(rank).gpu));
    assert!(job.device(&launch.placement, 0, 2).unwrap_err().message.contains("selects nothing"));
}

#[test]
fn the_library_is_the_installed_one() {
    let library = |keys| variant(keys).map(|variant| variant.scenario.library.unwrap());
    assert_eq!(library("").unwrap(), "ompi-4.1.4");
    assert_eq!(library(r#"library: "ompi-4.1.8""#).unwrap(), "ompi-4.1.4");
    assert_eq!(library(r#"library: "nccl""#).unwrap(), "nccl-2.28.9");
    assert!(library(r#"library: "ompi-5.0""#).is_err() && library(r#"library: "nccl-2.23""#).is_err());
    let mpich =
        Variant::new(scenario(""), Algorithms::Installed, &installed("MPICH Version:\t4.2.1\nDate", &[]))
            .unwrap();
    assert_eq!((&*mpich.label, mpich.is_modelled), ("MPICH Version: 4.2.1", false));
}

#[test]
fn the_scenario_beats_the_inherited_environment_and_both_are_recorded() {
    let outside = [("OMPI_MCA_coll_han_priority", "1"), ("OMPI_MCA_coll", "^sm"), ("HOME", "/")];
    let keys = r#"mca: {"coll_han_priority": 90, "btl_vader_eager_limit": 8192}"#;
    let of = |algorithms| Variant::new(scenario(keys), algorithms, &installed(OPEN_MPI, &outside)).unwrap();
    let shown = |variables: &std::collections::BTreeMap<String, String>| {
        variables
            .iter()
            .map(|(name, value)| format!("{}={value} ", &name[ENV_PREFIX.len()..]))
            .collect::<String>()
    };
    assert_eq!(
        shown(&of(Algorithms::Installed).environment),
        "btl_vader_eager_limit=8192 coll_han_priority=90 "
    );
    assert_eq!(shown(&of(Algorithms::Installed).settings), "coll=^sm coll_han_priority=90 ");
    assert_eq!(shown(&of(Algorithms::Collsim).environment), "btl_vader_eager_limit=8192 ");
}

#[test]
fn compare_reads_a_row_as_the_call_that_was_measured() {
    let timing = Timing::of(&mut [Time::from_us(7.0)]);
    for keys in [
        r#"library: "generic", plan: "node=binomial, ring", in_place: true, non_commutative: true, sizes: 64"#,
        r#"collective: "gatherv", counts: "1,0,2,3,4", root: 3, ppn: [2, 3], datatype: "int32""#,
        r#"name: "=a\nb", mca: {"coll": "^han"}, info: {"a": "b \"c\""}, benchmark: "osu", sizes: 64"#,
    ] {
        let (launch, variant) = (launch("aabbb"), variant(keys).unwrap());
        let job = &launch.jobs(&variant).unwrap()[0];
        let case = &job.setup.cases().unwrap()[0];
        let rows = [Row::new(job, case, timing, false)];
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, Row::write(&rows, true)).unwrap();
        assert_eq!(Row::read(&std::fs::read_to_string(&file).unwrap()).unwrap(), rows);

        let series =
            Measurements::read(&[file.path().into()], &Scenario::default()).unwrap().series.remove(0);
        let sizes = series.scenario.counts.is_none().then(|| "64".parse().unwrap());
        let read = Setup::new(Scenario { sizes, ..series.scenario }).unwrap();
        let again = &read.cases().unwrap()[0];
        assert_eq!(
            (again.call.spec(), again.cluster.placement()),
            (case.call.spec(), case.cluster.placement())
        );
        assert_eq!(read.library.values(), job.setup.library.values());
        assert_eq!(
            (&read.scenario.plan, &read.scenario.info),
            (&variant.scenario.plan, &variant.scenario.info)
        );
    }
}

#[test]
fn the_median_has_the_interval_of_order_statistics() {
    // Of 100 values, tables give the 40th and the 61st for 95%.
    let timing = Timing::of(&mut (1..=100).rev().map(|us| Time::from_us(us.into())).collect::<Vec<_>>());
    assert_eq!((timing.minimum_us, timing.median_us), (1.0, 50.5));
    assert_eq!((timing.interval, timing.spread), (21.0 / 50.5 / 2.0, 49.0 / 50.5));
}

#[test]
fn repeats_end_when_the_interval_is_tight_or_the_time_is_up() {
    let limits = Limits { time: Time::from_us(1e6), precision: 0.02 };
    let repeats = |milliseconds: &[u64]| {
        let mut times = milliseconds.iter().map(|ms| Time::from_ns(ms * 1_000_000)).cycle();
        let batch = |repeats| {
            let times: Vec<Time> = times.by_ref().take(repeats as usize).collect();
            Batch { took: Time(times.iter().map(|time| time.0).sum()), times }
        };
        limits.measure(Time::from_us(1e5), batch).repeats
    };
    assert_eq!(repeats(&[20]), 6);
    // Fifty fill the second, and the last batch may hold two.
    assert!((50..=51).contains(&repeats(&[10, 30])));
    assert_eq!(repeats(&[5000]), 3);
}

#[test]
fn the_data_shows_a_lost_term_and_a_wrong_order() {
    for (ranks, non_commutative) in [(5, false), (100, false), (5, true)] {
        let keys = format!("nodes: {ranks}, sizes: 3000, non_commutative: {non_commutative}");
        let setup = Setup::new(scenario(&keys)).unwrap();
        let case = &setup.cases().unwrap()[0];
        let data = Data::of(case).unwrap();
        let operation = if non_commutative { Operator::compose } else { |a: u8, b: u8| a + b };
        let fault = |order: Vec<u32>| {
            let combine =
                |a: Vec<u8>, b: Vec<u8>| a.into_iter().zip(b).map(|(a, b)| operation(a, b)).collect();
            data.first_fault(1, &order.into_iter().map(|rank| data.input(rank)).reduce(combine).unwrap())
        };
        assert_eq!(fault((0..ranks).collect()), None);
        assert!(fault((1..ranks).collect()).is_some());
        assert_eq!(fault([1, 0].into_iter().chain(2..ranks).collect()).is_some(), non_commutative);
    }
}

proptest! {
    #[test]
    fn composing_is_associative(a: u8, b: u8, c: u8) {
        let compose = Operator::compose;
        prop_assert_eq!(compose(compose(a, b), c), compose(a, compose(b, c)));
    }
}
