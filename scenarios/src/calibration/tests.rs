use collsim_models::{Bytes, Machine, Time};

use super::*;
use crate::measurements::{Sample, Series};
use crate::{Effort, Scenario};

fn machine() -> Machine {
    Machine::from_ron(r#"(node: (nic: (rate: "10 GB/s", latency: "1 us"), latency: (cache: "1 us")))"#)
        .unwrap()
}

/// A message between two such nodes takes the latency of both NICs, and its bytes at their rate.
fn pingpong(latency_us: f64, gb_per_s: f64) -> Series {
    let scenario = r#"(library: "generic", benchmark: "osu", collective: "pingpong", nodes: 2, ppn: 1)"#;
    let sample = |size: u64| Sample {
        size: Bytes(size),
        time: Time::from_us(2.0 * latency_us + size as f64 / gb_per_s / 1e3),
    };
    let samples = (0..12).map(|power| sample(4 << (2 * power))).collect();
    Series { file: "log".into(), line: 1, scenario: Scenario::from_ron(scenario).unwrap(), samples }
}

fn fit(series: &[Series]) -> Fit<'_> {
    let options = FitOptions { name: "fitted".into(), budget: DEFAULT_BUDGET, rounds: 4, fixed: Vec::new() };
    calibrate(machine(), series, &options, &Effort::default()).unwrap()
}

fn estimate<'f>(fit: &'f Fit, key: &str) -> &'f Estimate {
    fit.estimates.iter().find(|estimate| estimate.key == key).unwrap()
}

#[test]
fn a_fit_finds_the_true_values_despite_outliers() {
    let mut series = pingpong(3.0, 9.0);
    [1, 10]
        .into_iter()
        .for_each(|position| series.samples[position].time = series.samples[position].time * 9);
    let series = [series];
    let fit = fit(&series);
    let latency: Time = estimate(&fit, "node.nic.latency").value.parse().unwrap();
    let rate: collsim_models::Rate = estimate(&fit, "node.nic.rate").value.parse().unwrap();
    assert!((latency.as_us() / 3.0 - 1.0).abs() < 0.05 && (rate.as_gb_per_s() / 9.0 - 1.0).abs() < 0.05);
    assert!(estimate(&fit, "node.nic.latency").needs.is_none());
    assert!(estimate(&fit, "node.latency.cache").needs.unwrap().contains("1 node"));
    assert_eq!(fit.calibration.accuracy[0].held_out_error, None);
}

#[test]
fn a_link_never_beats_its_specification() {
    let series = [pingpong(1.0, 11.5)];
    let fit = fit(&series);
    assert!(
        estimate(&fit, "node.nic.rate").value.parse::<collsim_models::Rate>().unwrap().as_gb_per_s() <= 10.2
    );
}

/// Messages on links of 20 MB/s, with 10 us of latency and a burst. `exchange` says how many times its own
/// bytes a sendrecv takes in a run of them. In single allreduces the ranks happen to stay in step.
fn slow_ethernet(burst: u64, exchange: u64) -> [Series; 3] {
    let time = |bytes: u64| Time::from_us(10.0 + bytes as f64 / 20.0);
    let series = |keys: &str, sizes: &[u64], time: &dyn Fn(u64) -> Time| Series {
        scenario: Scenario::from_ron(&format!(r#"(library: "generic", nodes: 2, ppn: 1, {keys})"#)).unwrap(),
        samples: sizes.iter().map(|&size| Sample { size: Bytes(size), time: time(size) }).collect(),
        ..pingpong(1.0, 1.0)
    };
    [
        series(r#"benchmark: "osu", collective: "pingpong""#, &[8, 48 << 10, 1 << 20, 4 << 20], &|size| {
            time(size.saturating_sub(burst))
        }),
        series(r#"benchmark: "nccl-tests", collective: "sendrecv""#, &[1 << 20, 2 << 20], &|size| {
            time(size) * exchange
        }),
        series(
            r#"collective: "allreduce", plan: "rabenseifner""#,
            &[1 << 20, 2 << 20, 4 << 20, 8 << 20],
            &|size| time(size - burst),
        ),
    ]
}

fn fitted_ethernet(series: &[Series], fixed: &[&str], rounds: u32) -> Machine {
    let fixed = fixed.iter().map(|&key| key.into()).collect();
    let options = FitOptions { name: "fitted".into(), budget: DEFAULT_BUDGET, rounds, fixed };
    let start = Machine::from_ron(r#"(base: "ethernet")"#).unwrap();
    let fit = calibrate(start.clone(), series, &options, &Effort::default()).unwrap();
    start.with_values(fit.estimates.iter().map(|estimate| (&*estimate.key, &*estimate.value))).unwrap()
}

#[test]
fn a_fit_finds_the_speed_of_an_ethernet_and_the_effects_of_tcp() {
    let values = |series: [Series; 3], fixed: &[&str]| fitted_ethernet(&series, fixed, 2);
    let (plain, shaped) = (values(slow_ethernet(0, 1), &[]), values(slow_ethernet(20_000, 2), &[]));
    for machine in [&plain, &shaped] {
        assert!((machine.node.nic.rate.as_gb_per_s() / 0.02 - 1.0).abs() < 0.02);
    }
    assert_eq!(plain.mpi.tcp, Some(Default::default()));
    assert!(shaped.mpi.queues_replies());
    assert!(shaped.mpi.burst().unwrap().0.abs_diff(20_000) < 2000);

    let held = values(slow_ethernet(20_000, 2), &["node.nic.rate", "mpi.tcp"]);
    assert_eq!((held.node.nic.rate, held.mpi.tcp), ("23.5 Gb/s".parse().unwrap(), Some(Default::default())));
}

#[test]
fn a_fit_finds_a_backlog_from_the_steps_of_a_ring() {
    let backlog = |waiting: u64| {
        let ring =
            r#"(library: "generic", nodes: 4, ppn: 1, benchmark: "nccl-tests", collective: "sendrecv")"#;
        let step =
            |size: u64| Sample { size: Bytes(size), time: Time::from_us((size + waiting) as f64 / 20.0) };
        let samples = [256 << 10, 512 << 10, 1 << 20].map(step).into();
        let mut series = Vec::from(slow_ethernet(0, 2));
        series.push(Series { scenario: Scenario::from_ron(ring).unwrap(), samples, ..pingpong(1.0, 1.0) });
        fitted_ethernet(&series, &[], 1).mpi.tcp.unwrap().backlog.0
    };
    assert_eq!(backlog(0), 0);
    // A step waits for the queue at most twice, with its request and with the reply.
    assert!((64 << 10..=256 << 10).contains(&backlog(128 << 10)));
}

#[test]
fn pairs_share_their_nic() {
    let predict = |benchmark: &str, collective: &str| {
        let text = format!(
            r#"(library: "generic", benchmark: "{benchmark}", collective: "{collective}", nodes: 2, ppn: 2)"#
        );
        let samples = vec![Sample { size: Bytes(10_000), time: Time::from_us(1.0) }];
        let series = Series { scenario: Scenario::from_ron(&text).unwrap(), samples, ..pingpong(1.0, 1.0) };
        let machine = r#"(node: (cores_per_numa: 2, nic: (rate: "10 GB/s", latency: "1 us")), mpi: (network: (eager_limit: "1 MiB")))"#;
        let comparison = compare(Machine::from_ron(machine).unwrap(), &[series], None, &Effort::default());
        comparison.map(|comparison| comparison.runs[0].pairs[0].predicted.as_us())
    };
    // Two messages drain in 2 us, and a path takes 2 us.
    assert_eq!(predict("osu-multi-lat", "pingpong").unwrap(), 4.0);
    assert_eq!(predict("osu-bw", "pingpong").unwrap(), (64.0 * 2.0 + 2.0 + 2.0) / 64.0);
    assert_eq!(predict("osu-bw", "sendrecv").unwrap(), (64.0 * 2.0 + 2.0) / 64.0);
    assert!(predict("osu-bw", "bcast").unwrap_err().message.contains("only pingpong"));
}

#[test]
fn a_comparison_points_at_slow_runs_and_sizes() {
    let mut spiky = pingpong(1.0, 10.0);
    spiky.samples[3].time = spiky.samples[3].time * 3;
    let all = [pingpong(1.0, 10.0), spiky, pingpong(2.0, 5.0)];
    let runs = compare(machine(), &all, None, &Effort::default()).unwrap().runs;
    let symptoms = |run: &Run| Vec::from_iter(run.symptoms().into_iter().map(|symptom| symptom.message));
    assert!(runs[0].worst().error() < 1e-3 && symptoms(&runs[0]).is_empty());
    assert_eq!(symptoms(&runs[1]), ["slower than predicted at 256 B (3.0x)"]);
    assert_eq!(symptoms(&runs[2]), ["the run took 2.0 times as long as its repeats"]);
}
