//! The engine against times derived by hand, and its solver against a naive one.

use std::collections::BTreeMap;

use collsim_models::costs::{Hop, Path, PathKey};
use collsim_models::{Binding, Machine, MapBy, Placement};
use proptest::prelude::*;

use super::flows::{Flows, Tariff};
use super::queue::EventQueue;
use super::*;
use crate::Collective;
use crate::comm::SendMode;
use crate::comm::{Call, CallSpec, Only};

/// One byte takes a nanosecond on a NIC, and a path between nodes 2 us.
const WIRE: &str = r#"nic: (rate: "1 GB/s"), cores_per_numa: 8"#;

fn ends_ns(
    machine: &str,
    nodes: u32,
    ppn: u32,
    bytes: u64,
    algorithm: impl AsyncFn(&Comm<'_>, &Call<'_>),
) -> Result<Vec<f64>> {
    let machine = Machine::from_ron(&format!(r#"(fabric: (link_latency: "1 us"), {machine})"#))?;
    let cluster =
        Cluster::new(machine.into(), Placement::even(nodes, ppn, MapBy::Core)?, &Binding::default())?;
    let call = CallSpec::new(Collective::Allreduce, bytes).on(nodes * ppn)?;
    let finished =
        simulate(&cluster.into(), &OneCall { library: &Only(algorithm), call: &call }, Options::default())?;
    Ok(finished.ends.iter().map(|end| end.0 as f64 / 1e3).collect())
}

async fn first_half_sends(comm: &Comm<'_>, call: &Call<'_>) {
    let half = comm.size() / 2;
    match comm.rank() < half {
        true => comm.send(comm.rank() + half, call.send).await,
        false => comm.recv(comm.rank() - half, call.recv).await,
    }
}

#[test]
fn ranks_share_their_nic() {
    let machine = format!("node: ({WIRE})");
    assert_eq!(ends_ns(&machine, 2, 1, 1000, first_half_sends).unwrap(), [3000.0; 2]);
    assert_eq!(ends_ns(&machine, 2, 4, 1000, first_half_sends).unwrap(), [6000.0; 8]);
}

#[test]
fn a_zero_copy_send_lasts_until_it_is_acknowledged() {
    let tier = r#"above: 500, overhead: "100 ns", latency: "1 us", copy_rate: "5 GB/s""#;
    let machine = format!("node: ({WIRE}), mpi: (network: (eager_limit: 1000, zero_copy: ({tier})))");
    let arrival = 100.0 + 1000.0 + 3000.0;
    assert_eq!(ends_ns(&machine, 2, 1, 1000, first_half_sends).unwrap(), [arrival + 3000.0, arrival + 300.0]);
    assert_eq!(ends_ns(&machine, 2, 1, 500, first_half_sends).unwrap(), [0.0, 2500.0]);
}

#[test]
fn fresh_pages_fault_when_they_are_first_written() {
    let pages = r#"mapped_from: 1000, mapped_rate: "1 GB/s", trimmed_from: 100, trimmed_rate: "0.5 GB/s""#;
    let machine = format!("node: ({WIRE}), mpi: (fresh_pages: ({pages}))");
    // The first half of each buffer is written twice.
    let time = |bytes: u64, buffers: usize| {
        let fill = async |comm: &Comm<'_>, call: &Call<'_>| {
            let spares = Vec::from_iter((0..buffers).map(|_| comm.scratch(call.send)));
            for spare in spares.iter().chain(&spares) {
                comm.copy(call.send.slice(0..bytes / 2), spare.slice(0..bytes / 2)).await;
            }
        };
        ends_ns(&machine, 1, 1, bytes, fill).unwrap()[0]
    };
    assert_eq!([time(1000, 1), time(1000, 3)], [500.0, 1500.0]);
    assert_eq!([time(800, 1), time(800, 2), time(80, 2)], [0.0, 1600.0, 0.0]);

    let into_scratch = async |comm: &Comm<'_>, call: &Call<'_>| match comm.rank() {
        0 => comm.send(1, call.send).await,
        _ => comm.recv(0, *comm.scratch(call.send)).await,
    };
    assert_eq!(ends_ns(&machine, 2, 1, 1000, into_scratch).unwrap(), [3000.0, 4000.0]);
}

#[test]
fn eager_messages_are_copied_and_larger_ones_shake_hands() {
    let machine = format!(
        r#"node: ({WIRE}, core: (copy_rate: "10 GB/s")),
           mpi: (network: (send_overhead: "300 ns", receive_overhead: "200 ns", eager_limit: 1000, handshake: true))"#
    );
    // Overhead and copy; then drain, latency, overhead and copy.
    assert_eq!(
        ends_ns(&machine, 2, 1, 1000, first_half_sends).unwrap(),
        [400.0, 400.0 + 1000.0 + 2000.0 + 300.0]
    );
    // Overhead, three latencies and the drain; then the receiver's overhead.
    assert_eq!(ends_ns(&machine, 2, 1, 1001, first_half_sends).unwrap(), [7301.0, 7501.0]);
}

#[test]
fn a_nic_spaces_its_messages() {
    let machine = r#"node: (nic: (rate: "1 GB/s", message_gap: "50 ns"), cores_per_numa: 8), mpi: (network: (eager_limit: 8))"#;
    assert_eq!(ends_ns(machine, 2, 3, 8, first_half_sends).unwrap()[3..], [2008.0, 2058.0, 2108.0]);
}

#[test]
fn a_connection_delivers_one_message_after_another() {
    let two_at_once = async |comm: &Comm<'_>, call: &Call<'_>| {
        if comm.rank() == 0 {
            return comm.wait_all([comm.isend(1, call.send), comm.isend(1, call.send)]).await;
        }
        let requests = [comm.irecv(0, call.recv), comm.irecv(0, call.recv)];
        assert_eq!(comm.wait_any(&requests).await, 0);
        assert_eq!(comm.now(), Time::from_ns(3000));
        comm.wait(requests[1]).await;
    };
    assert_eq!(ends_ns(&format!("node: ({WIRE})"), 2, 1, 1000, two_at_once).unwrap(), [4000.0; 2]);
}

#[test]
fn reductions_share_memory_bandwidth() {
    let machine = format!(r#"node: ({WIRE}, core: (reduce_rate: "1 GB/s"), memory: "6 GB/s")"#);
    let reduce = async |comm: &Comm<'_>, call: &Call<'_>| comm.reduce(call.send, call.recv, call.recv).await;
    // Each moves three bytes for one of the result, so two cores fill the memory.
    assert_eq!(ends_ns(&machine, 1, 2, 1000, reduce).unwrap(), [1000.0; 2]);
    assert_eq!(ends_ns(&machine, 1, 6, 1000, reduce).unwrap(), [3000.0; 6]);
}

#[test]
fn a_receiver_copies_one_message_at_a_time() {
    let machine = format!(r#"node: ({WIRE}, core: (copy_rate: "1 GB/s"), latency: (cache: "100 ns"))"#);
    let gather = async |comm: &Comm<'_>, call: &Call<'_>| match comm.rank() {
        0 => comm.wait_all([1, 2].map(|peer| comm.irecv(peer, call.recv))).await,
        _ => comm.send(0, call.send).await,
    };
    assert_eq!(ends_ns(&machine, 1, 3, 1000, gather).unwrap(), [2100.0, 1100.0, 2100.0]);
}

#[test]
fn strands_share_a_processor_unless_they_have_their_own() {
    let machine = format!("node: ({WIRE})");
    let both_ways = async |comm: &Comm<'_>, _: &Call<'_>| {
        let tasks =
            || [1, 2].map(|us| Box::pin(async move { comm.compute(Time::from_ns(1000 * us)).await }) as Task);
        match comm.rank() {
            0 => comm.together(tasks()).await,
            _ => comm.in_parallel(tasks()).await,
        }
    };
    assert_eq!(ends_ns(&machine, 1, 2, 8, both_ways).unwrap(), [3000.0, 2000.0]);
}

#[test]
fn a_deadlock_names_who_waits_for_whom() {
    let all_receive = async |comm: &Comm<'_>, call: &Call<'_>| comm.recv(comm.left(1), call.recv).await;
    assert_eq!(
        ends_ns(&format!("node: ({WIRE})"), 2, 1, 8, all_receive).unwrap_err().message,
        "deadlock with 2 ranks stuck: rank 1 waits for a message from rank 0; rank 0 waits for a message from rank 1"
    );
}

#[test]
fn a_run_past_the_end_of_time_is_an_error() {
    let error = ends_ns(r#"node: (nic: (rate: "1 B/s"))"#, 2, 1, 1 << 40, first_half_sends).unwrap_err();
    assert!(error.message.contains("213 days"), "{error}");
}

#[test]
fn jitter_stays_within_its_bound_and_repeats() {
    let machine = format!(r#"node: ({WIRE}), noise: (latency_jitter: "500 ns")"#);
    let ends = ends_ns(&machine, 64, 1, 1000, first_half_sends).unwrap();
    assert!(ends.iter().all(|end| (3000.0..=3500.0).contains(end)));
    assert!(ends.iter().any(|&end| end < 3150.0) && ends.iter().any(|&end| end > 3350.0));
    assert_eq!(ends, ends_ns(&machine, 64, 1, 1000, first_half_sends).unwrap());
}

/// A speed limit in ps per byte, and the cost of a byte on each link.
type TestRoute = (f64, BTreeMap<u32, f64>);
/// Start in ps, route and bytes.
type TestFlow = (u64, usize, u64);

const LINKS: u32 = 7;

/// Textbook progressive filling over single flows, from scratch.
fn naive_rates(flows: &[&TestRoute]) -> Vec<f64> {
    let (mut rates, mut rising) = (vec![0.0; flows.len()], Vec::from_iter(0..flows.len()));
    while !rising.is_empty() {
        let cost = |flow: usize, link: u32| flows[flow].1.get(&link).copied().unwrap_or(0.0);
        let room = |flow: usize| {
            let on_link = |&link: &u32| {
                let load: f64 = (0..flows.len()).map(|other| cost(other, link) * rates[other]).sum();
                (1.0 - load) / rising.iter().map(|&other| cost(other, link)).sum::<f64>()
            };
            flows[flow].1.keys().map(on_link).fold(1.0 / flows[flow].0 - rates[flow], f64::min)
        };
        let rooms: Vec<f64> = rising.iter().map(|&flow| room(flow)).collect();
        let step = rooms.iter().copied().fold(f64::INFINITY, f64::min);
        rising.iter().for_each(|&flow| rates[flow] += step);
        rising = rising
            .iter()
            .zip(&rooms)
            .filter(|&(_, &room)| room > step + 1e-14)
            .map(|(&flow, _)| flow)
            .collect();
    }
    rates
}

fn naive_ends(routes: &[TestRoute], flows: &[TestFlow]) -> Vec<f64> {
    let mut left: Vec<f64> = flows.iter().map(|flow| flow.2 as f64).collect();
    let (mut now, mut ends) = (0.0, vec![f64::NAN; flows.len()]);
    while ends.iter().any(|end| end.is_nan()) {
        let active: Vec<usize> =
            (0..flows.len()).filter(|&f| flows[f].0 as f64 <= now && ends[f].is_nan()).collect();
        let rates = naive_rates(&active.iter().map(|&flow| &routes[flows[flow].1]).collect::<Vec<_>>());
        let starts = flows.iter().map(|flow| flow.0 as f64).filter(|&start| start > now);
        let next = active
            .iter()
            .zip(&rates)
            .map(|(&f, rate)| now + left[f] / rate)
            .chain(starts)
            .fold(f64::MAX, f64::min);
        for (&flow, rate) in active.iter().zip(&rates) {
            left[flow] -= rate * (next - now);
            if left[flow] < 1e-4 {
                ends[flow] = next;
            }
        }
        now = next;
    }
    ends
}

fn fast_ends(routes: &[TestRoute], flows: &[TestFlow]) -> Vec<f64> {
    let (mut network, mut events, mut ends) =
        (Flows::new(LINKS, [0; 2], None), EventQueue::new(), vec![f64::NAN; flows.len()]);
    (0..).zip(flows).for_each(|(number, flow)| events.push(Time(flow.0), state::Event::Start(number)));
    while let Some(first) = events.pop_due().or_else(|| events.advance()) {
        let now = events.now();
        for event in std::iter::successors(Some(first), |_| events.pop_due()) {
            match event {
                state::Event::Start(flow) => {
                    let (_, route, bytes) = flows[flow as usize];
                    let tariff = |hops: &mut Vec<Hop>| {
                        hops.extend(
                            routes[route].1.iter().map(|(&link, &ps_per_byte)| Hop { link, ps_per_byte }),
                        );
                        Tariff {
                            path: Path { ps_per_byte: routes[route].0, ..Path::default() },
                            ..Tariff::default()
                        }
                    };
                    let number = network
                        .find(PathKey::new(route as u16, [0; 2], [0; 6]), tariff, || 0..routes.len() as u32);
                    network.start(number, flow, bytes, now);
                }
                state::Event::Alarm(route) if network.ring(route, now) => {
                    while let Some(flow) = network.pop_ended(route) {
                        ends[flow as usize] = now.0 as f64;
                    }
                }
                _ => {}
            }
        }
        network.rebalance(now, |time, route| events.push(time, state::Event::Alarm(route)));
    }
    ends
}

#[test]
fn the_solvers_give_the_worked_example() {
    // Links of 10 and 4 bytes per microsecond: the rates are 8, 2 and 2.
    let (a, b) = ((0, 1e5), (1, 2.5e5));
    let routes = [(0.0, [a].into()), (0.0, [a, b].into()), (0.0, [b].into())];
    let flows = [(0, 0, 8), (0, 1, 2), (0, 2, 2)];
    assert_eq!(fast_ends(&routes, &flows), [1e6; 3]);
    assert!(naive_ends(&routes, &flows).iter().all(|end| (end - 1e6).abs() < 1e-3));
}

proptest! {
    #[test]
    fn the_fast_solver_agrees_with_the_naive_one(
        routes in prop::collection::vec((
            prop::sample::select(vec![1.0, 1.0, 90.0, 333.0]),
            prop::collection::btree_map(0..LINKS, prop::sample::select(vec![20.0, 40.0, 40.0, 75.0]), 0..4),
        ), 12),
        // Few distinct values, so that ties are common.
        flows in prop::collection::vec((0u64..12, 0usize..12, 0u64..9), 1..40),
    ) {
        let flows: Vec<TestFlow> = flows.iter().map(|&(start, route, size)| (start * 20_000_000, route, size * 250_000)).collect();
        for (fast, naive) in fast_ends(&routes, &flows).into_iter().zip(naive_ends(&routes, &flows)) {
            prop_assert!((fast - naive).abs() <= 100.0, "{fast} ps against {naive} ps");
        }
    }
}

/// Messages above 100 bytes shake hands.
fn over_tcp(effects: &str) -> String {
    format!("node: ({WIRE}), mpi: (network: (eager_limit: 100, handshake: true), tcp: ({effects}))")
}

async fn halves_exchange(comm: &Comm<'_>, call: &Call<'_>) {
    let peer = (comm.rank() + comm.size() / 2) % comm.size();
    comm.sendrecv(peer, call.send, peer, call.recv).await;
}

#[test]
fn a_reply_waits_behind_the_data_to_its_peer() {
    let twice = async |comm: &Comm<'_>, call: &Call<'_>| {
        halves_exchange(comm, call).await;
        halves_exchange(comm, call).await;
    };
    // Three latencies and the drain, twice.
    assert_eq!(ends_ns(&over_tcp(""), 2, 1, 50_000, twice).unwrap(), [112_000.0; 2]);
    // The first requests cross. In the second exchange one reply and its data follow the other's data.
    let queued = over_tcp("queued_replies: true");
    assert_eq!(ends_ns(&queued, 2, 1, 50_000, twice).unwrap(), [112_000.0 + 4000.0 + 50_000.0; 2]);
    // Eager messages need no reply: the drain and one latency, twice.
    assert_eq!(ends_ns(&queued, 2, 1, 100, twice).unwrap(), [4200.0; 2]);
}

#[test]
fn a_handshake_waits_for_the_backlog_of_a_nic_that_sends_to_others() {
    // Rank 1 sends to rank 0 from 6 us to 56 us. Rank 2 asks it at 20 us, and its request is there at 22 us.
    let late_request = async |comm: &Comm<'_>, call: &Call<'_>| match comm.rank() {
        2 => {
            comm.compute(Time::from_ns(20_000)).await;
            comm.send(1, call.send).await;
        }
        1 => comm.wait_all([comm.isend(0, call.send), comm.irecv(2, call.recv)]).await,
        _ => comm.recv(1, call.recv).await,
    };
    let end = |backlog: u32| {
        let machine = over_tcp(&format!("queued_replies: true, backlog: {backlog}"));
        ends_ns(&machine, 3, 1, 50_000, late_request).unwrap()[2]
    };
    assert_eq!(end(0), 20_000.0 + 56_000.0);
    assert_eq!(end(10_000), 20_000.0 + 56_000.0 + 10_000.0);
    // The queue cannot hold more than is left to send.
    assert_eq!(end(100_000), 20_000.0 + 56_000.0 + 34_000.0);
}

#[test]
fn a_short_synchronous_send_does_not_wait_for_a_backlog() {
    let late_request = async |comm: &Comm<'_>, call: &Call<'_>| match comm.rank() {
        2 => {
            comm.compute(Time::from_ns(20_000)).await;
            comm.wait(comm.isend_as(SendMode::Synchronous, 1, call.send.slice(0..50))).await;
        }
        1 => comm.wait_all([comm.isend(0, call.send), comm.irecv(2, call.recv.slice(0..50))]).await,
        _ => comm.recv(1, call.recv).await,
    };
    let machine = over_tcp("queued_replies: true, backlog: 10000");
    assert_eq!(ends_ns(&machine, 3, 1, 50_000, late_request).unwrap()[2], 20_000.0 + 6050.0);
}

#[test]
fn a_reply_does_not_wait_for_data_to_others() {
    let shifts = async |comm: &Comm<'_>, call: &Call<'_>| {
        for _ in 0..2 {
            comm.sendrecv((comm.rank() + 1) % 3, call.send, (comm.rank() + 2) % 3, call.recv).await;
        }
    };
    assert_eq!(ends_ns(&over_tcp("queued_replies: true"), 3, 1, 50_000, shifts).unwrap(), [112_000.0; 3]);
}

#[test]
fn both_directions_of_a_nic_share_its_duplex_rate() {
    let machine = over_tcp(r#"duplex_rate: "1.6 GB/s""#);
    assert_eq!(ends_ns(&machine, 2, 1, 8000, first_half_sends).unwrap(), [6000.0 + 8000.0; 2]);
    assert_eq!(ends_ns(&machine, 2, 1, 8000, halves_exchange).unwrap(), [6000.0 + 10_000.0; 2]);
}

#[test]
fn an_idle_link_saves_for_one_burst() {
    let machine = over_tcp("burst: 10000");
    assert_eq!(ends_ns(&machine, 2, 1, 50_000, first_half_sends).unwrap(), [6000.0 + 40_000.0; 2]);
    // The first of two ranks takes all the tokens, and the rest of both messages drains at the link's rate.
    let ends = ends_ns(&machine, 2, 2, 50_000, first_half_sends).unwrap();
    assert_eq!(ends[2..], [6000.0 + 80_000.0, 6000.0 + 90_000.0]);
}
