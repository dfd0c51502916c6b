//! What each benchmark means by a size and by a time.

use collsim_models::{Bytes, Cluster, Rank, Time};
use collsim_sim::Collective::{self, *};
use collsim_sim::comm::{Call, Collectives, Comm, Finished, Task, WorldCall, mean};
use collsim_sim::engine::Program;

use crate::fields::Skew;
use crate::pairs::Pairs;

/// Timed calls of nccl-tests, by default.
pub const NCCL_TESTS_CALLS: u32 = 20;

/// With larger buffers a call takes so much longer than a barrier that the skew out of one is lost in it.
const SHORT_CALL: Bytes = Bytes(256 << 10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Benchmark {
    /// One call, until the last rank ends.
    Completion,
    /// A call after a barrier; the mean over ranks.
    Osu,
    /// A call after a barrier; the slowest rank.
    Imb,
    /// Calls back to back; the mean over calls and ranks. A size is the whole buffer, not one block.
    NcclTests,
    /// Windows of messages between pairs of ranks; the time for each message of one sender.
    OsuBw,
    /// Pingpong between many pairs of ranks at once.
    OsuMultiLat,
}

impl Benchmark {
    /// MPI's `count` for a size. The benchmarks round down to whole elements.
    pub fn count(self, collective: Collective, size: Bytes, element: u32, ranks: u32) -> u64 {
        let bytes = match self {
            _ if collective == Barrier => 0,
            Benchmark::NcclTests if collective.is_blockwise() => match size.0 / u64::from(ranks) {
                // Releases that align blocks run nothing here, so a time can only be an older one's.
                block @ 0..16 => block,
                block => block / 16 * 16,
            },
            _ => size.0,
        };
        bytes / u64::from(element)
    }
}

/// Bus bandwidth over algorithm bandwidth, as nccl-tests defines it: what the busiest link of an ideal
/// algorithm carries for each byte of the buffer.
pub(crate) fn bus_factor(collective: Collective, ranks: u32) -> f64 {
    let others = f64::from(ranks - 1) / f64::from(ranks);
    match collective {
        Allreduce => 2.0 * others,
        _ if collective.is_blockwise() => others,
        _ => 1.0,
    }
}

/// One timed call, and what the benchmark runs before it.
pub(crate) struct Timed<'a> {
    pub library: &'a dyn Collectives,
    pub cluster: &'a Cluster,
    pub call: &'a WorldCall,
    pub method: Method,
}

#[derive(Clone, Copy)]
pub(crate) struct Method {
    pub benchmark: Benchmark,
    /// Calls that the benchmark makes back to back.
    pub calls: u32,
    /// Calls that come straight before the timed one.
    pub earlier_calls: u32,
    /// This many of the last calls stand for those that are not made.
    pub period: u32,
    /// Of entering the library.
    pub overhead: Time,
    pub skew: Option<Skew>,
}

impl Method {
    fn has_barrier(&self, call: &WorldCall) -> bool {
        matches!(self.benchmark, Benchmark::Osu | Benchmark::Imb)
            && call.spec().operation.collective != Pingpong
    }

    fn is_one_call(&self, call: &WorldCall) -> bool {
        self.earlier_calls == 0 && !self.has_barrier(call)
    }

    /// How long each rank spent in the calls of the last period.
    pub fn durations(&self, finished: &Finished) -> Vec<Time> {
        let starts = finished.timers.iter().copied().chain(std::iter::repeat(Time::ZERO));
        finished.ends.iter().zip(starts).map(|(&end, start)| end - start).collect()
    }

    /// If the last rank ends later than this, the benchmark prints more than `time`.
    pub fn last_end_for(&self, call: &WorldCall, time: Time) -> Time {
        match self.benchmark {
            _ if call.spec().operation.collective == Pingpong => Time::NEVER,
            Benchmark::Completion => time,
            // The mean rank is less than a call ahead of the last, unless a root lets it run on.
            Benchmark::NcclTests if !call.spec().operation.collective.is_rooted() => {
                time * u64::from(self.earlier_calls + 2)
            }
            _ => Time::NEVER,
        }
    }

    /// The time that the benchmark prints.
    pub fn time(&self, call: &WorldCall, finished: &Finished) -> Time {
        if let Some(pairs) = Pairs::of(self.benchmark) {
            return pairs.time(&self.durations(finished), self.overhead);
        }
        match self.benchmark {
            _ if call.spec().operation.collective == Pingpong => {
                (self.durations(finished)[0] - self.overhead) / 2
            }
            Benchmark::Completion => finished.last_end(),
            Benchmark::Imb => self.durations(finished).into_iter().max().unwrap_or_default(),
            Benchmark::Osu | Benchmark::OsuBw | Benchmark::OsuMultiLat => mean(&self.durations(finished)),
            Benchmark::NcclTests => {
                // Any further calls would take as long as those of the last period did.
                let calls_left = self.calls - self.earlier_calls - 1;
                (mean(&finished.ends)
                    + mean(&self.durations(finished)) * calls_left.into() / self.period.into())
                    / self.calls.into()
            }
        }
    }
}

impl Program for Timed<'_> {
    fn run<'a>(&'a self, comm: Comm<'a>) -> Task<'a> {
        let method = &self.method;
        if let Some(pairs) = Pairs::of(method.benchmark) {
            return pairs.run(comm, self.call.arguments(comm.rank()));
        }
        if method.is_one_call(self.call) {
            return self.library.call(comm, self.call.arguments(comm.rank()));
        }
        Box::pin(async move {
            if method.has_barrier(self.call) {
                // The order in which ranks leave a barrier follows that in which they ended the call before.
                if self.call.working_set() <= SHORT_CALL {
                    self.library.call(comm.unrecorded(), self.call.arguments(comm.rank())).await;
                }
                self.library.call(comm.unrecorded(), Call::barrier()).await;
            }
            for call in 0..=method.earlier_calls {
                let is_last = call == method.earlier_calls;
                if call + method.period == method.earlier_calls + 1 {
                    comm.start_timer();
                }
                comm.compute(self.cluster.lateness(comm.rank(), call)).await;
                if call > 0 || method.has_barrier(self.call) {
                    comm.compute(method.overhead).await;
                }
                let comm = if is_last { comm } else { comm.unrecorded() };
                self.library.call(comm, self.call.arguments(comm.rank())).await;
            }
        })
    }

    fn working_set(&self) -> Bytes {
        self.call.working_set()
    }

    fn start(&self, rank: Rank) -> Time {
        let late =
            if self.method.is_one_call(self.call) { self.cluster.lateness(rank, 0) } else { Time::ZERO };
        late + self.method.overhead + self.method.skew.map_or(Time::ZERO, |skew| skew.of(rank))
    }
}
