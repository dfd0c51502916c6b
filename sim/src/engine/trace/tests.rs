//! Critical paths against those derived by hand.

use collsim_models::{Binding, Conditions, Machine, MapBy, Placement};

use super::*;
use crate::Collective;
use crate::comm::{Call, CallSpec, Comm, Only};
use crate::engine::{OneCall, simulate};

const ALL_RANKS: Scope = Scope { rank: None, most_steps: 1000 };

/// Calls of 1000 bytes. One byte takes a nanosecond on a NIC, and a path between them 2 us.
fn traced(
    mpi: &str,
    [nodes, ppn]: [u32; 2],
    slow: &[&str],
    scope: Scope,
    algorithm: impl AsyncFn(&Comm<'_>, &Call<'_>),
) -> Trace {
    let node = r#"nic: (rate: "1 GB/s"), cores_per_numa: 8, core: (reduce_rate: "2 GB/s")"#;
    let machine = format!(r#"(fabric: (link_latency: "1 us"), node: ({node}), mpi: (network: ({mpi})))"#);
    let conditions =
        Conditions { slow: slow.iter().map(|slow| slow.parse().unwrap()).collect(), ..Conditions::default() };
    let (machine, placement) =
        (Machine::from_ron(&machine).unwrap(), Placement::even(nodes, ppn, MapBy::Core).unwrap());
    let cluster =
        Cluster::under(machine.into(), placement, &Binding::default(), &conditions, 0).unwrap().into();
    let (library, call) =
        (Only(algorithm), CallSpec::new(Collective::Allreduce, 1000).on(nodes * ppn).unwrap());
    let program = OneCall { library: &library, call: &call };
    let trace = trace(&cluster, &program, Options::default(), scope, Time::ZERO).unwrap();
    assert_eq!(trace.finished, simulate(&cluster, &program, Options::default()).unwrap());
    trace
}

/// The rank, cause and nanoseconds of each segment.
fn path(trace: &Trace) -> Vec<(Rank, Cause, u64)> {
    trace
        .critical_path
        .iter()
        .map(|segment| (segment.rank, segment.cause, (segment.end - segment.start).0 / 1000))
        .collect()
}

async fn send_and_reduce(comm: &Comm<'_>, call: &Call<'_>) {
    let half = comm.size() / 2;
    if comm.rank() < half {
        return comm.send(comm.rank() + half, call.send).await;
    }
    comm.recv(comm.rank() - half, call.recv).await;
    comm.reduce(call.send, call.recv, call.recv).await;
}

#[test]
fn a_message_is_split_into_its_costs() {
    use Cause::*;
    let overheads = r#"send_overhead: "300 ns", receive_overhead: "200 ns", handshake: true"#;
    let trace = traced(overheads, [2, 1], &[], ALL_RANKS, send_and_reduce);
    assert_eq!(
        path(&trace),
        [
            (0, Overhead, 300),
            (0, Latency, 6000),
            (0, Bandwidth, 1000),
            (1, Overhead, 200),
            (1, Reduction, 500)
        ]
    );
    // The NIC of each side carries the bytes once.
    assert_eq!(Vec::from_iter(trace.busy_links.into_values()), [1e6; 2]);
    let slow = traced(overheads, [2, 1], &["rank:1=50%", "nic:0/0=25%"], ALL_RANKS, send_and_reduce);
    assert_eq!(path(&slow)[2..], [(0, Bandwidth, 4000), (1, Overhead, 400), (1, Reduction, 1000)]);
}

#[test]
fn the_bytes_of_other_ranks_are_contention_and_those_of_the_same_rank_are_not() {
    use Cause::*;
    let shared = traced("", [2, 4], &[], ALL_RANKS, send_and_reduce);
    assert_eq!(path(&shared)[..3], [(0, Latency, 2000), (0, Bandwidth, 1000), (0, Contention, 3000)]);
    let fan_out = async |comm: &Comm<'_>, call: &Call<'_>| match comm.rank() {
        0 => comm.wait_all([2, 3, 3].map(|peer| comm.isend(peer, call.send))).await,
        rank => comm.wait_all(Vec::from_iter((1..rank).map(|_| comm.irecv(0, call.recv)))).await,
    };
    assert_eq!(
        path(&traced("", [4, 1], &[], ALL_RANKS, fan_out)),
        [(0, Latency, 2000), (0, Bandwidth, 3000)]
    );
}

async fn late_receiver(comm: &Comm<'_>, call: &Call<'_>) {
    if comm.rank() == 0 {
        comm.send(1, call.send).await;
        return comm.reduce(call.send, call.recv, call.recv).await;
    }
    comm.compute(Time::from_ns(9000)).await;
    comm.recv(0, call.recv).await;
}

#[test]
fn the_path_leads_to_a_late_receiver_unless_only_the_sender_is_followed() {
    use Cause::*;
    let rest = [(0, Latency, 2000), (0, Bandwidth, 1000), (0, Reduction, 500)];
    assert_eq!(
        path(&traced("", [2, 1], &[], ALL_RANKS, late_receiver)),
        [&[(1, Overhead, 9000)], &rest[..]].concat()
    );
    let sender = Scope { rank: Some(0), ..ALL_RANKS };
    assert_eq!(
        path(&traced("", [2, 1], &[], sender, late_receiver)),
        [&[(0, Waiting, 9000)], &rest[..]].concat()
    );
}

#[test]
fn a_trace_past_its_limit_still_counts_the_links() {
    let trace = traced("", [2, 4], &[], Scope { most_steps: 2, ..ALL_RANKS }, send_and_reduce);
    assert!(trace.steps.is_empty() && trace.critical_path.is_empty());
    assert_eq!(Vec::from_iter(trace.busy_links.into_values()), [4e6; 2]);
}

#[test]
fn following_one_rank_changes_no_time() {
    let ring = async |comm: &Comm<'_>, call: &Call<'_>| {
        for _ in 0..5 {
            comm.sendrecv(comm.right(1), call.send, comm.left(1), call.recv).await;
        }
    };
    let causes = path(&traced("", [8, 1], &[], Scope { rank: Some(5), ..ALL_RANKS }, ring));
    let causes = Vec::from_iter(causes.into_iter().map(|(_, cause, length)| (cause, length)));
    assert_eq!(causes, [(Cause::Latency, 2000), (Cause::Bandwidth, 1000)].repeat(5));
}
