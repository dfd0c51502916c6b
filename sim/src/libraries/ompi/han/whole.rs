//! HAN's algorithms for the collectives without blocks.

use std::future::Future;

use super::hierarchy::Plan;
use crate::Collective::{Allreduce, Reduce};
use crate::comm::{Call, Comm, Task};

/// Starts the calls between nodes, makes those within the node meanwhile, and waits for all.
pub async fn overlap<'a, const N: usize>(
    comm: &Comm<'_>,
    up: [Option<Task<'a>>; N],
    low: impl Future<Output = ()> + 'a,
) {
    if up.iter().all(Option::is_none) {
        low.await;
    } else {
        comm.together(up.into_iter().flatten().chain([Box::pin(low) as Task])).await;
    }
}

pub async fn barrier(comm: &Comm<'_>, plan: Plan<'_, '_>) {
    let levels = plan.levels(comm, 0);
    levels.low.call(Call::barrier()).await;
    if let Some(up) = levels.up {
        up.call(Call::barrier()).await;
    }
    levels.low.call(Call::barrier()).await;
}

/// While a node spreads one segment, its leader receives the next. With one segment this is `simple`.
pub async fn bcast(comm: &Comm<'_>, call: &Call<'_>, plan: Plan<'_, '_>, segment: u64) {
    let (levels, segments) = (plan.levels(comm, call.root), call.recv.segments(segment));
    if let Some(up) = &levels.up {
        up.call(Call::bcast(segments.get(0), levels.up_root)).await;
    }
    for index in comm.repeat_for_segments(segments.count()) {
        let up = levels.up.as_ref().filter(|_| index + 1 < segments.count());
        let next = up.map(|up| up.start(0, Call::bcast(segments.get(index + 1), levels.up_root)));
        overlap(comm, [next], async {
            levels.low.call(Call::bcast(segments.get(index), levels.low_root)).await
        })
        .await;
    }
}

pub async fn reduce(comm: &Comm<'_>, call: &Call<'_>, plan: Plan<'_, '_>) {
    let (levels, spare) = (plan.levels(comm, call.root), comm.scratch(call.send));
    let sum = if comm.rank() == call.root { call.recv } else { *spare };
    levels.low.call(call.step(Reduce, call.send, sum).rooted_at(levels.low_root)).await;
    if let Some(up) = &levels.up {
        up.call(call.step(Reduce, sum, call.recv).rooted_at(levels.up_root)).await;
    }
}

/// While the leaders reduce one segment, each node reduces the next.
pub async fn pipelined_reduce(comm: &Comm<'_>, call: &Call<'_>, plan: Plan<'_, '_>, segment: u64) {
    let (levels, spare) = (plan.levels(comm, call.root), comm.scratch(call.send));
    let own = call.send.segments(segment);
    let sums = own.over(if comm.rank() == call.root { call.recv } else { *spare });
    for step in comm.repeat_for_segments(own.count() + 1) {
        let between = levels.up.as_ref().zip(step.checked_sub(1)).map(|(up, index)| {
            up.start(
                0,
                call.step(Reduce, sums.get(index), own.over(call.recv).get(index)).rooted_at(levels.up_root),
            )
        });
        let within = async {
            if step < own.count() {
                levels
                    .low
                    .call(call.step(Reduce, own.get(step), sums.get(step)).rooted_at(levels.low_root))
                    .await;
            }
        };
        overlap(comm, [between], within).await;
    }
}

pub async fn allreduce(comm: &Comm<'_>, call: &Call<'_>, plan: Plan<'_, '_>) {
    let levels = plan.levels(comm, 0);
    levels.low.call(call.step(Reduce, call.send, call.recv)).await;
    if let Some(up) = &levels.up {
        up.call(call.step(Allreduce, call.recv, call.recv)).await;
    }
    levels.low.call(Call::bcast(call.recv, 0)).await;
}

/// Each segment takes four steps: reduce in the node, reduce between nodes, and the two broadcasts back.
/// `overruns` makes the broadcasts move a full segment even at the end of the buffer.
pub async fn pipelined_allreduce(
    comm: &Comm<'_>,
    call: &Call<'_>,
    plan: Plan<'_, '_>,
    segment: u64,
    overruns: bool,
) {
    let (levels, own, sums) =
        (plan.levels(comm, 0), call.send.segments(segment), call.recv.segments(segment));
    let spread =
        |index| Call::bcast(if overruns { sums.get(index).slice(0..segment) } else { sums.get(index) }, 0);
    for step in comm.repeat_for_segments(own.count() + 3) {
        let at_stage = |stage: u64| step.checked_sub(stage).filter(|&index| index < own.count());
        let up = |stage| levels.up.as_ref().zip(at_stage(stage));
        let between = [
            up(2).map(|(up, index)| up.start(0, spread(index))),
            up(1).map(|(up, index)| up.start(1, call.step(Reduce, sums.get(index), sums.get(index)))),
        ];
        let within = async {
            if let Some(index) = at_stage(0) {
                levels.low.call(call.step(Reduce, own.get(index), sums.get(index))).await;
            }
            if let Some(index) = at_stage(3) {
                levels.low.call(spread(index)).await;
            }
        };
        overlap(comm, between, within).await;
    }
}
