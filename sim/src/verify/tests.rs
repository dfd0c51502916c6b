//! The checker must accept a right algorithm and name each kind of mistake.

use super::*;
use crate::Collective::{self, *};
use crate::comm::{Buf, Call, CallSpec, Comm, Only, Task};

fn faults(spec: CallSpec, ranks: u32, algorithm: impl AsyncFn(&Comm<'_>, &Call<'_>)) -> String {
    let faults = check(&Only(algorithm), &spec.on(ranks).unwrap()).faults;
    faults.iter().map(Hazard::to_string).collect::<Vec<_>>().join("\n")
}

fn of(collective: Collective) -> CallSpec {
    CallSpec::new(collective, 8)
}

async fn swap_and_add_mine_first(comm: &Comm<'_>, call: &Call<'_>) {
    comm.exchange(comm.rank() ^ 1, call.send, call.recv).await;
    comm.reduce(call.send, call.recv, call.recv).await;
}

#[test]
fn order_matters_only_without_commutativity() {
    assert_eq!(faults(of(Allreduce), 2, swap_and_add_mine_first), "");
    assert_eq!(
        faults(CallSpec { commutative: false, ..of(Allreduce) }, 2, swap_and_add_mine_first),
        "wrong result: byte 0 on rank 1 holds byte 0 of the input of rank 1, 0, \
         not byte 0 of the input of rank 0-1"
    );
}

#[test]
fn missing_and_repeated_contributions_are_found() {
    assert!(faults(of(Allreduce), 4, swap_and_add_mine_first).contains("rank 0-1, not"));
    let twice = async |comm: &Comm<'_>, call: &Call<'_>| {
        swap_and_add_mine_first(comm, call).await;
        comm.reduce(call.send, call.recv, call.recv).await;
    };
    assert!(faults(of(Allreduce), 2, twice).contains("rank 0, 0-1, not"));
}

#[test]
fn shifted_data_is_found() {
    let swapped_halves = async |comm: &Comm<'_>, call: &Call<'_>| {
        let ((first, second), peer) = (call.send.split_at(4), comm.rank() ^ 1);
        comm.exchange(peer, first, call.recv.slice(4..8)).await;
        comm.exchange(peer, second, call.recv.slice(0..4)).await;
    };
    assert!(faults(of(Sendrecv), 2, swapped_halves).contains("holds byte 4 of the input of rank 1"));
}

#[test]
fn counting_on_buffered_sends_is_a_deadlock_that_names_who_waits() {
    let both_send_first = async |comm: &Comm<'_>, call: &Call<'_>| {
        comm.send(comm.right(1), call.send).await;
        comm.recv(comm.left(1), call.recv).await;
    };
    assert_eq!(
        faults(of(Sendrecv), 2, both_send_first),
        "hang: deadlock with 2 ranks stuck: rank 0 waits for rank 1 to receive; \
         rank 1 waits for rank 0 to receive"
    );
}

#[test]
fn reading_before_the_wait_is_found() {
    let too_early = async |comm: &Comm<'_>, call: &Call<'_>| {
        let room = comm.scratch(call.recv);
        let requests = [comm.irecv(comm.left(1), *room), comm.isend(comm.right(1), call.send)];
        comm.copy(*room, call.recv).await;
        comm.wait_all(requests).await;
    };
    assert!(faults(of(Sendrecv), 3, too_early).contains("undefined data"));
}

#[test]
fn overruns_and_truncation_are_found() {
    let too_much = async |comm: &Comm<'_>, call: &Call<'_>| match comm.rank() {
        0 => comm.send(1, call.recv.slice(0..9)).await,
        _ => comm.recv(0, call.recv).await,
    };
    let found = faults(of(Bcast), 2, too_much);
    assert!(found.contains("overrun: rank 0 uses 9 bytes of a receive buffer of 8"), "{found}");
    assert!(found.contains("error: rank 1 receives 9 bytes into room for 8"), "{found}");
}

#[test]
fn a_barrier_must_hear_from_everyone() {
    let one_step = async |comm: &Comm<'_>, _: &Call<'_>| {
        comm.sendrecv(comm.right(1), Buf::EMPTY, comm.left(1), Buf::EMPTY).await;
    };
    assert_eq!(faults(of(Barrier), 2, one_step), "");
    assert!(faults(of(Barrier), 3, one_step).contains("heard only from rank 0, 2"));
}

#[test]
fn lanes_keep_strands_apart() {
    let halves_in_opposite_order = async |comm: &Comm<'_>, call: &Call<'_>| {
        let half = |index: u32| -> Task {
            let (data, room) =
                (call.send.split_evenly(2).block(index), call.recv.split_evenly(2).block(index));
            Box::pin(async move { comm.lane(index).exchange(comm.rank() ^ 1, data, room).await })
        };
        comm.together([half(comm.rank()), half(comm.rank() ^ 1)]).await;
    };
    assert_eq!(faults(of(Sendrecv), 2, halves_in_opposite_order), "");
}
