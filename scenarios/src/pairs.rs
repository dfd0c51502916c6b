//! The point-to-point benchmarks in which each rank of the first half has a partner in the second.

use collsim_models::{Diagnostic, Result, Time};
use collsim_sim::Collective::{self, Pingpong, Sendrecv};
use collsim_sim::comm::{Buf, Call, Choice, Comm, Task, mean};

use crate::Benchmark;

/// The messages in flight of OSU's bandwidth tests, and of IMB's Uniband and Biband.
pub(crate) const WINDOW: u32 = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pairs {
    /// A message and its answer.
    Latency,
    /// A window of messages, one way or both. One way, the receiver confirms it.
    Bandwidth,
}

impl Pairs {
    pub fn of(benchmark: Benchmark) -> Option<Pairs> {
        match benchmark {
            Benchmark::OsuMultiLat => Some(Pairs::Latency),
            Benchmark::OsuBw => Some(Pairs::Bandwidth),
            _ => None,
        }
    }

    pub fn admits(self, collective: Collective, ranks: u32, uses_nccl: bool) -> Result<()> {
        let problem = match (self, collective) {
            _ if uses_nccl => "needs an MPI library",
            _ if !ranks.is_multiple_of(2) => "needs an even number of ranks",
            (_, Pingpong) | (Pairs::Bandwidth, Sendrecv) => return Ok(()),
            (Pairs::Latency, _) => "measures only pingpong",
            (Pairs::Bandwidth, _) => "measures only pingpong (one way) and sendrecv (both ways)",
        };
        Err(Diagnostic::error(format!("this benchmark runs between pairs of ranks, and {problem}")))
    }

    pub fn run<'a>(self, comm: Comm<'a>, call: Call<'a>) -> Task<'a> {
        Box::pin(async move {
            let (operation, bytes) = (call.operation(), call.send.bytes());
            let choice = Choice { level: "world", operation, bytes, component: "pml", algorithm: "pairs" };
            let comm = comm.decided(choice, || "point-to-point calls have no selection".into());
            let (leads, peer) = (comm.rank() < comm.size() / 2, comm.right(comm.size() / 2));
            let (window, answer) = match self {
                Pairs::Latency => (1, [call.send, call.recv]),
                Pairs::Bandwidth => (WINDOW, [Buf::EMPTY; 2]),
            };
            let both_ways = call.collective == Sendrecv;
            let posts = |is_posted: bool| 0..if is_posted || both_ways { window } else { 0 };
            let receives = posts(!leads).map(|_| comm.irecv(peer, call.recv));
            let sends = posts(leads).map(|_| comm.isend(peer, call.send));
            comm.wait_all(Vec::from_iter(receives.chain(sends))).await;
            match leads {
                _ if both_ways => {}
                true => comm.recv(peer, answer[1]).await,
                false => comm.send(peer, answer[0]).await,
            }
        })
    }

    /// Of one message one way, from how long each rank took.
    pub fn time(self, durations: &[Time], overhead: Time) -> Time {
        let messages = if self == Pairs::Latency { 2 } else { WINDOW };
        (mean(&durations[..durations.len() / 2]) - overhead) / messages.into()
    }
}
