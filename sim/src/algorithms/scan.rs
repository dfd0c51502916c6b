//! Prefix reductions: scan, and exscan, which leaves out the rank's own data. All keep the order.

use super::steps::{absorb, doublings};
use crate::Collective;
use crate::comm::{Call, Comm};

/// Each rank adds its data to its left neighbour's prefix and passes it on.
pub async fn linear(comm: &Comm<'_>, call: &Call<'_>) {
    let (rank, is_last) = (comm.rank(), comm.rank() == comm.size() - 1);
    let spare = comm.scratch(call.send);
    let (before, with_own) = match call.collective {
        Collective::Exscan if rank > 0 && is_last => return comm.recv(rank - 1, call.recv).await,
        Collective::Exscan if rank == 0 => (call.recv, call.send),
        Collective::Exscan => (call.recv, *spare),
        _ => (*spare, call.recv),
    };
    comm.copy(call.send, with_own).await;
    if rank > 0 {
        comm.recv(rank - 1, before).await;
        comm.reduce(before, with_own, with_own).await;
    }
    if !is_last {
        comm.send(rank + 1, with_own).await;
    }
}

/// Ranks exchange the sums of ever larger subcubes, and add those from below to their prefix.
pub async fn recursive_doubling(comm: &Comm<'_>, call: &Call<'_>) {
    let (subcube_sum, arrived) = (comm.scratch(call.send), comm.scratch(call.send));
    let mut has_prefix = call.collective == Collective::Scan;
    if has_prefix {
        comm.copy(call.send, call.recv).await;
    }
    comm.copy(call.send, *subcube_sum).await;
    for peer in
        doublings(comm.size()).map(|distance| comm.rank() ^ distance).filter(|&peer| peer < comm.size())
    {
        comm.exchange(peer, *subcube_sum, *arrived).await;
        if peer < comm.rank() && has_prefix {
            comm.reduce(*arrived, call.recv, call.recv).await;
        } else if peer < comm.rank() {
            comm.copy(*arrived, call.recv).await;
            has_prefix = true;
        }
        absorb(comm, *subcube_sum, peer, *arrived).await;
    }
}
