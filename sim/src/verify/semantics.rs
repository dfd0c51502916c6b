//! What MPI says each collective reads and must deliver.

use std::ops::Range;

use collsim_models::Rank;

use super::value::{Content, Ranks, Value};
use crate::Collective::*;
use crate::comm::{Blocks, Buf, WorldCall};

pub fn contributes(call: &WorldCall, rank: Rank) -> bool {
    match call.spec().operation.collective {
        Bcast | Scatter | Scatterv => rank == call.spec().root,
        _ => true,
    }
}

/// What `rank`'s receive buffer must hold, or `None` if it gets no result.
pub fn result(call: &WorldCall, rank: Rank) -> Option<Content> {
    let (ranks, root) = (call.ranks(), call.spec().root);
    let bytes = call.arguments(rank).recv.bytes();
    let data = |ranks: Range<Rank>, offset: u64| Value::Data { ranks: Ranks::range(ranks), offset };
    let from = |source: Rank, offset: u64| data(source..source + 1, offset);
    let block_for_me = |source: Rank| sent_blocks(call, source).block(rank);
    let value = match call.spec().operation.collective {
        Barrier => return None,
        Reduce | Gather | Gatherv if rank != root => return None,
        Exscan if rank == 0 => return None,
        Pingpong if rank != 0 && rank != ranks - 1 => return None,
        Bcast => from(root, 0),
        Pingpong => from(ranks - 1 - rank, 0),
        Sendrecv => from((rank + ranks - 1) % ranks, 0),
        Reduce | Allreduce => data(0..ranks, 0),
        Scan => data(0..rank + 1, 0),
        Exscan => data(0..rank, 0),
        ReduceScatter | ReduceScatterBlock => data(0..ranks, block_for_me(rank).offset),
        Scatter | Scatterv => from(root, block_for_me(root).offset),
        Gather | Gatherv | Allgather | Allgatherv => {
            let block = |source: Rank| (call.arguments(source).send.bytes(), from(source, 0));
            return Some((0..ranks).map(block).collect());
        }
        Alltoall | Alltoallv | Alltoallw => {
            let piece = |(source, block): (Rank, Buf)| (block.bytes(), from(source, block.offset));
            return Some((0..ranks).map(|source| (source, block_for_me(source))).map(piece).collect());
        }
    };
    Some(Content::uniform(bytes, value))
}

/// Consecutive bytes of a result: the inputs of `ranks` from byte `offset` on, combined in rank order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub bytes: u64,
    pub ranks: Range<Rank>,
    pub offset: u64,
}

/// What `rank`'s receive buffer must hold, for checking real data. Empty if it gets no result.
pub fn stretches(call: &WorldCall, rank: Rank) -> Vec<Stretch> {
    let content = result(call, rank).unwrap_or_default();
    let stretch = |(bytes, value, _)| match value {
        Value::Data { ranks, offset } => Stretch { bytes, ranks: ranks.first_run(), offset },
        _ => unreachable!("MPI prescribes only data"),
    };
    content.zip(&content).map(stretch).collect()
}

fn sent_blocks(call: &WorldCall, rank: Rank) -> Blocks<'_> {
    let arguments = call.arguments(rank);
    let send = arguments.send;
    arguments.offsets.map_or_else(|| send.split_evenly(call.ranks()), |offsets| send.split_by(&offsets.send))
}
