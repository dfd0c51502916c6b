//! The point-to-point benchmarks.

use crate::comm::{Call, Comm};

/// The first rank sends to the last, which answers. Needs two ranks.
pub async fn pingpong(comm: &Comm<'_>, call: &Call<'_>) {
    let last = comm.size() - 1;
    if comm.rank() == 0 {
        comm.send(last, call.send).await;
        comm.recv(last, call.recv).await;
    } else if comm.rank() == last {
        comm.recv(0, call.recv).await;
        comm.send(0, call.send).await;
    }
}

/// Every rank sends to the next and receives from the previous one.
pub async fn sendrecv(comm: &Comm<'_>, call: &Call<'_>) {
    comm.sendrecv(comm.right(1), call.send, comm.left(1), call.recv).await;
}
