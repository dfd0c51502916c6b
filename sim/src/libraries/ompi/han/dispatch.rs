//! From HAN's choice to its algorithm, with the hazards of each.

use super::super::stack::{Pick, Turn, run};
use super::hierarchy::{Plan, Set};
use super::{Han, alltoall, blocks, vectors, whole};
use crate::Collective::*;
use crate::comm::{HazardKind, Task};

/// `segment` is `None` for the algorithms without a pipeline.
pub(super) fn start<'a>(
    han: &'a Han,
    turn: Turn<'a, '_>,
    pick: Pick,
    set: Set,
    segment: Option<u64>,
) -> Task<'a> {
    let (Turn { call, .. }, quirks) = (turn, turn.quirks());
    let plan = Plan { hierarchy: han.hierarchy(), set };
    let segments = call.send.segments(segment.unwrap_or(0));
    let misplaces = match call.collective {
        Allreduce => quirks.han_allreduce_misplaces_segments() && segments.count() > 1,
        Reduce => {
            quirks.han_reduce_misplaces_segments() && segments.count() > 1 && turn.comm.rank() == call.root
        }
        _ => false,
    };
    if misplaces && call.in_place() {
        return turn.fail(
            pick,
            HazardKind::Crash,
            "this release takes MPI_IN_PLACE for an address from the second segment on",
        );
    }
    match (call.collective, segment) {
        (Barrier, _) => run!(turn, pick, |comm, _| whole::barrier(comm, plan)),
        (Bcast, _) => run!(turn, pick, |comm, call| whole::bcast(comm, call, plan, segment.unwrap_or(0))),
        (Reduce, None) => run!(turn, pick, |comm, call| whole::reduce(comm, call, plan)),
        (Reduce, Some(segment)) => {
            run!(turn, pick, |comm, call| whole::pipelined_reduce(comm, call, plan, segment))
        }
        (Allreduce, None) => run!(turn, pick, |comm, call| whole::allreduce(comm, call, plan)),
        (Allreduce, Some(segment)) => {
            if misplaces && !call.send.count.is_multiple_of(segment) {
                let cause = "this release broadcasts the short last segment at full length, past the end of the buffer";
                turn.warn(pick, HazardKind::Overrun, cause);
            }
            run!(turn, pick, |comm, call| whole::pipelined_allreduce(comm, call, plan, segment, misplaces))
        }
        (Allgather, _) => {
            let fragment_bytes = if pick.algorithm == "simple" { han.config.fragment_bytes } else { 0 };
            blocks::start_allgather(turn, pick, plan, fragment_bytes)
        }
        (Gather | Scatter, _) => blocks::start_rooted(turn, pick, plan),
        (Gatherv, _) => run!(turn, pick, |comm, call| vectors::gatherv(comm, call, plan)),
        (Scatterv, _) => run!(turn, pick, |comm, call| vectors::scatterv(comm, call, plan)),
        (Alltoallv, _) if han.config.pack_bytes < 16 => {
            turn.fail(pick, HazardKind::Error, "coll_han_packbuf_bytes is below 16")
        }
        (Alltoallv, _) => {
            let kept = turn.kept();
            run!(turn, pick, |comm, _| alltoall::smsc_vector(comm, kept, plan, han.config, &han.board))
        }
        _ => run!(turn, pick, |comm, call| alltoall::smsc(comm, call, plan, han.config)),
    }
}
