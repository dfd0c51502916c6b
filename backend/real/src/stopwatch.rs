//! Repeats of a call, timed as each benchmark defines a time.

use std::time::{SystemTime, UNIX_EPOCH};

use collsim_models::{Rank, Time};
use collsim_scenarios::validation::{Batch, Limits, Timing};
use collsim_scenarios::{Benchmark, Case};
use collsim_sim::Collective::Pingpong;

use crate::Caller;
use crate::mpi::Team;

/// Round trips to set a clock by. The quickest counts, as it was the least disturbed.
const CLOCK_ROUNDS: usize = 8;
/// Of the lead with which ranks agree on a start. Only ranks that share a core need more.
const LONGEST_LEAD: i64 = 2_000_000;

/// Nanoseconds on the clock that all processes of a host share.
fn local_clock() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64
}

fn time(nanoseconds: i64) -> Time {
    Time::from_ns(nanoseconds.max(0) as u64)
}

pub struct Stopwatch<'a> {
    team: &'a Team,
    case: &'a Case<'a>,
    caller: &'a mut dyn Caller,
    /// From this host's clock to that of rank 0.
    offset: i64,
    /// What reading the clock adds to a time.
    reading: i64,
    /// How far ahead a start is set, so that all ranks learn of it in time.
    lead: i64,
}

impl<'a> Stopwatch<'a> {
    pub fn new(team: &'a Team, case: &'a Case, caller: &'a mut dyn Caller) -> Stopwatch<'a> {
        let readings = (0..16).map(|_| -local_clock() + local_clock());
        Stopwatch { team, case, caller, offset: 0, reading: readings.min().unwrap_or(0), lead: 0 }
    }

    fn now(&self) -> i64 {
        local_clock() + self.offset
    }

    /// The time of the slowest rank for `work`.
    fn slowest<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> (T, Time) {
        let start = local_clock();
        let result = work(self);
        (result, time(self.team.max([local_clock() - start])[0]))
    }

    /// One call that also opens connections and whatever else the library leaves until it is needed.
    pub fn first_call(&mut self) -> Time {
        self.slowest(|watch| watch.calls(1)).1
    }

    pub fn measure(&mut self, limits: &Limits, first: Time) -> Timing {
        limits.measure(first, |repeats| {
            let (times, took) = self.slowest(|watch| watch.batch(repeats));
            Batch { times, took }
        })
    }

    /// Nanoseconds for so many calls back to back.
    fn calls(&mut self, count: u32) -> i64 {
        let start = local_clock();
        (0..count).for_each(|_| self.caller.call());
        self.caller.finish();
        local_clock() - start - self.reading
    }

    fn batch(&mut self, repeats: u32) -> Vec<Time> {
        let (team, ranks) = (self.team, u64::from(self.team.size));
        let sum: fn(i64, i64) -> i64 = |a, b| a + b;
        let (merge, divisor, repeat): (_, _, fn(&mut Self) -> i64) = match self.case.setup.benchmark() {
            _ if self.case.call.spec().operation.collective == Pingpong => {
                // Or the first round trip would include the wait for the peer.
                team.max([]);
                (sum, 2, |watch| watch.calls(1) * i64::from(watch.team.rank == 0))
            }
            Benchmark::Completion => return self.completions(repeats),
            Benchmark::Osu | Benchmark::OsuBw | Benchmark::OsuMultiLat => (sum, ranks, Self::after_barrier),
            Benchmark::Imb => (i64::max, 1, Self::after_barrier),
            Benchmark::NcclTests => (sum, ranks * u64::from(self.case.setup.timed_calls()), |watch| {
                watch.team.max([]);
                watch.calls(watch.case.setup.timed_calls())
            }),
        };
        let own: Vec<i64> = (0..repeats).map(|_| repeat(self)).collect();
        let all = team.combine(own, |a, b| a.into_iter().zip(b).map(|(a, b)| merge(a, b)).collect());
        all.into_iter().map(|nanoseconds| time(nanoseconds) / divisor).collect()
    }

    fn after_barrier(&mut self) -> i64 {
        self.caller.barrier();
        self.calls(1)
    }

    /// Ranks leave a barrier at different times, so these calls start at an agreed moment instead.
    fn completions(&mut self, repeats: u32) -> Vec<Time> {
        self.set_clock();
        let skew = self.case.setup.scenario.skew.map_or(0, |skew| skew.of(self.team.rank).0 as i64 / 1000);
        let mut shortfall = 0;
        let mut repeat = |_| {
            let [ready, most_shortfall] = self.team.max([self.now(), shortfall]);
            // It grows quickly if a rank heard of the last start too late, and otherwise shrinks slowly.
            self.lead = match most_shortfall {
                1.. => self.lead + most_shortfall.min(self.lead + 20_000) * 3 / 2 + 200,
                _ => self.lead - self.lead / 64,
            }
            .min(LONGEST_LEAD);
            let due = ready + self.lead;
            shortfall = self.now() - due;
            let start = self.wait_until(due + skew);
            self.caller.call();
            self.caller.finish();
            (start - skew, self.now() - self.reading)
        };
        let own: Vec<(i64, i64)> = (0..repeats).map(&mut repeat).collect();
        let widen = |(a, b): ((i64, i64), (i64, i64))| (a.0.min(b.0), a.1.max(b.1));
        let all = self.team.combine(own, |a, b| a.into_iter().zip(b).map(widen).collect());
        all.into_iter().map(|(start, end)| time(end - start)).collect()
    }

    fn wait_until(&self, moment: i64) -> i64 {
        loop {
            match self.now() {
                now if now >= moment => return now,
                now if now + 20_000 < moment => std::thread::yield_now(),
                _ => {}
            }
        }
    }

    /// Each rank takes the time from its parent in a tree, and then gives it to its children.
    fn set_clock(&mut self) {
        let (team, placement) = (self.team, self.case.cluster.placement());
        let is_near = |peer: Rank| placement.node_of(peer) == placement.node_of(team.rank);
        let rounds = |peer: Rank| if is_near(peer) { 1 } else { CLOCK_ROUNDS };
        if let Some(parent) = team.parent() {
            let ask = |_| {
                let asked = local_clock();
                let [theirs, their_offset] = team.exchange(Some(parent), [0, 0], Some(parent));
                let round_trip = local_clock() - asked;
                (round_trip, their_offset + if is_near(parent) { 0 } else { theirs - asked - round_trip / 2 })
            };
            self.offset = (0..rounds(parent)).map(ask).min().unwrap_or_default().1;
        }
        for child in team.children().rev().flat_map(|child| std::iter::repeat_n(child, rounds(child))) {
            team.exchange(None, [0, 0], Some(child));
            team.exchange(Some(child), [local_clock(), self.offset], None);
        }
    }
}
