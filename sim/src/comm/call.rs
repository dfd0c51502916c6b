//! The arguments of a collective call, for all ranks and for one.

use collsim_models::{Bytes, Diagnostic, Rank, Result};

use super::{Blocks, Buf, Comm, Space};
use crate::{Collective, Operation};

/// No rank's buffer may be larger: 1 PiB.
const MAX_BUFFER_BYTES: u64 = 1 << 50;

/// One rank's arguments.
///
/// `send` holds what the rank contributes and `recv` receives its result; a broadcast has the same
/// range in both. Under `MPI_IN_PLACE` they overlap: `send` is the part of `recv` that holds the
/// contribution (for scatter and reduce-scatter, `recv` is a part of `send`). A copy onto itself is
/// free, so most algorithms need not care. A buffer that MPI calls insignificant on this rank still has
/// its full length, but touching it is an overrun.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub collective: Collective,
    pub nonblocking: bool,
    pub commutative: bool,
    pub root: Rank,
    pub send: Buf,
    pub recv: Buf,
    /// Block boundaries of the vector forms.
    pub offsets: Option<&'a Offsets>,
}

/// Where the blocks of a vector collective start, in elements. Each list ends with the total, and is
/// empty for a buffer that is one block.
#[derive(Clone, Debug, Default)]
pub struct Offsets {
    pub send: Vec<u64>,
    pub recv: Vec<u64>,
}

impl Offsets {
    /// Running totals of `counts`, from 0.
    pub fn of(counts: impl IntoIterator<Item = u64>) -> Vec<u64> {
        let mut offsets = vec![0];
        counts.into_iter().for_each(|count| offsets.push(offsets[offsets.len() - 1] + count));
        offsets
    }
}

impl<'a> Call<'a> {
    /// A blocking, commutative call with root 0.
    pub fn new(collective: Collective, send: Buf, recv: Buf) -> Call<'a> {
        Call { collective, nonblocking: false, commutative: true, root: 0, send, recv, offsets: None }
    }

    pub fn bcast(data: Buf, root: Rank) -> Call<'a> {
        Call::new(Collective::Bcast, data, data).rooted_at(root)
    }

    pub fn barrier() -> Call<'a> {
        Call::new(Collective::Barrier, Buf::EMPTY, Buf::EMPTY)
    }

    /// A blocking step of this call with root 0. It keeps the reduction operation.
    pub fn step<'s>(&self, collective: Collective, send: Buf, recv: Buf) -> Call<'s> {
        Call { commutative: self.commutative, ..Call::new(collective, send, recv) }
    }

    pub fn rooted_at(self, root: Rank) -> Call<'a> {
        Call { root, ..self }
    }

    pub fn nonblocking(self) -> Call<'a> {
        Call { nonblocking: true, ..self }
    }

    pub fn operation(&self) -> Operation {
        Operation { collective: self.collective, nonblocking: self.nonblocking }
    }

    pub fn in_place(&self) -> bool {
        let (send, recv) = (self.send.byte_range(), self.recv.byte_range());
        self.send.space == self.recv.space && send.start < recv.end && recv.start < send.end
    }

    /// `send` as one block for each rank.
    pub fn send_blocks(&self, comm: &Comm) -> Blocks<'a> {
        self.offsets.map_or_else(|| self.send.split_evenly(comm.size()), |at| self.send.split_by(&at.send))
    }

    /// `recv` as one block for each rank.
    pub fn recv_blocks(&self, comm: &Comm) -> Blocks<'a> {
        self.offsets.map_or_else(|| self.recv.split_evenly(comm.size()), |at| self.recv.split_by(&at.recv))
    }
}

/// Element counts of a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Counts {
    /// MPI's `count`: the buffer of bcast and the reductions, one block of the other collectives.
    Uniform(u64),
    /// The block of each rank, for gatherv, scatterv, allgatherv and reduce_scatter.
    PerRank(Vec<u64>),
    /// `[sender][receiver]`, for alltoallv and alltoallw.
    PerPair(Vec<Vec<u64>>),
}

/// A call as the application makes it on all ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallSpec {
    pub operation: Operation,
    pub counts: Counts,
    /// Bytes in an element.
    pub element: u32,
    pub root: Rank,
    pub commutative: bool,
    pub in_place: bool,
}

impl CallSpec {
    /// A commutative, out-of-place call on bytes with root 0.
    pub fn new(operation: impl Into<Operation>, count: u64) -> CallSpec {
        let (operation, counts) = (operation.into(), Counts::Uniform(count));
        CallSpec { operation, counts, element: 1, root: 0, commutative: true, in_place: false }
    }

    /// Checks the call against the size of its communicator.
    pub fn on(&self, ranks: u32) -> Result<WorldCall> {
        self.check(ranks).map_err(Diagnostic::error)?;
        let offsets = match &self.counts {
            Counts::Uniform(_) => Vec::new(),
            Counts::PerRank(counts) => {
                let at = Offsets::of(counts.iter().copied());
                vec![Offsets { send: at.clone(), recv: at }]
            }
            Counts::PerPair(rows) => (0..rows.len())
                .map(|rank| Offsets {
                    send: Offsets::of(rows[rank].iter().copied()),
                    recv: Offsets::of(rows.iter().map(|row| row[rank])),
                })
                .collect(),
        };
        Ok(WorldCall { spec: self.clone(), ranks, offsets })
    }

    fn check(&self, ranks: u32) -> Result<(), String> {
        let (collective, size) = (self.operation.collective, ranks as usize);
        let pairwise = matches!(collective, Collective::Alltoallv | Collective::Alltoallw);
        if self.root >= ranks {
            return Err(format!("root {} is not one of the {ranks} ranks", self.root));
        }
        if collective == Collective::Pingpong && ranks < 2 {
            return Err("pingpong needs two ranks".into());
        }
        let largest = match &self.counts {
            Counts::Uniform(count) => *count,
            _ if !collective.is_vector() => return Err(format!("{collective} takes sizes, not counts")),
            Counts::PerRank(counts) if !pairwise && counts.len() == size => {
                *counts.iter().max().unwrap_or(&0)
            }
            Counts::PerPair(rows)
                if pairwise && rows.len() == size && rows.iter().all(|r| r.len() == size) =>
            {
                if self.in_place && (0..size).any(|a| (0..a).any(|b| rows[a][b] != rows[b][a])) {
                    return Err(format!("{collective} in place needs equal counts in both directions"));
                }
                *rows.iter().flatten().max().unwrap_or(&0)
            }
            _ if pairwise => return Err(format!("{collective} needs {ranks} rows of {ranks} counts")),
            _ => return Err(format!("{collective} needs one count for each of the {ranks} ranks")),
        };
        let blocks = if collective.is_blockwise() { u64::from(ranks) } else { 1 };
        if largest.saturating_mul(blocks).saturating_mul(self.element.into()) > MAX_BUFFER_BYTES {
            return Err(format!("the buffer of this {collective} is larger than the limit of 1 PiB"));
        }
        Ok(())
    }
}

/// A valid call on a communicator of known size, from which each rank takes its arguments.
#[derive(Clone, Debug)]
pub struct WorldCall {
    spec: CallSpec,
    ranks: u32,
    /// None for uniform counts, one for all ranks, or one for each rank.
    offsets: Vec<Offsets>,
}

impl WorldCall {
    pub fn spec(&self) -> &CallSpec {
        &self.spec
    }

    pub fn ranks(&self) -> u32 {
        self.ranks
    }

    /// The size of the root's buffers.
    pub fn working_set(&self) -> Bytes {
        let call = self.arguments(self.spec.root);
        let (send, recv) = (call.send.bytes(), call.recv.bytes());
        Bytes(if call.in_place() { send.max(recv) } else { send + recv })
    }

    pub fn arguments(&self, rank: Rank) -> Call<'_> {
        let CallSpec { operation: Operation { collective, nonblocking }, root, commutative, .. } = self.spec;
        let offsets = self.offsets.get(rank as usize).or(self.offsets.first());
        let (send, recv) = self.buffers(rank, offsets);
        Call { collective, nonblocking, commutative, root, send, recv, offsets }
    }

    fn buffers(&self, rank: Rank, offsets: Option<&Offsets>) -> (Buf, Buf) {
        use Collective::*;
        let CallSpec { operation, element, root, in_place, .. } = self.spec;
        let input = |count: u64| Buf::new(Space::INPUT, count, element);
        let output = |count: u64| Buf::new(Space::OUTPUT, count, element);
        let count = if let Counts::Uniform(count) = self.spec.counts { count } else { 0 };
        let sent = |block: Rank| offsets.map_or(count * u64::from(block), |at| at.send[block as usize]);
        let received = |block: Rank| offsets.map_or(count * u64::from(block), |at| at.recv[block as usize]);
        let own = received(rank)..received(rank + 1);
        let (all_sent, all_received) = (sent(self.ranks), received(self.ranks));
        let in_place = in_place && (rank == root || !operation.collective.is_rooted());
        let source = |count: u64| if in_place { output(count) } else { input(count) };
        match operation.collective {
            Barrier => (Buf::EMPTY, Buf::EMPTY),
            Bcast => (output(count), output(count)),
            Pingpong | Sendrecv => (input(count), output(count)),
            Allreduce | Reduce | Scan | Exscan => (source(count), output(count)),
            Alltoall | Alltoallv | Alltoallw => (source(all_sent), output(all_received)),
            ReduceScatter | ReduceScatterBlock => (source(all_sent), output(own.end - own.start)),
            Allgather | Allgatherv | Gather | Gatherv if in_place => {
                (output(all_received).slice(own), output(all_received))
            }
            Allgather | Allgatherv | Gather | Gatherv => (input(own.end - own.start), output(all_received)),
            Scatter | Scatterv if in_place => (input(all_sent), input(all_sent).slice(own)),
            Scatter | Scatterv => (input(all_sent), output(own.end - own.start)),
        }
    }
}
