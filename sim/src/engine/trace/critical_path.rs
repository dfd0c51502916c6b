//! The chain of steps and messages that the end of a run had to wait for, found by walking back from it.

use collsim_models::conditions::Processors;
use collsim_models::costs::Delivery;
use collsim_models::{Cluster, Rank, Time};
use rustc_hash::FxHashMap;

use super::{Activity, Level, NONE, Side, Step, Trace, Transit};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Cause {
    /// Wires, switches and the round trips of a protocol.
    Latency,
    /// A rank's own bytes, at the rate of their path.
    Bandwidth,
    /// Sharing a link, a NIC or a receiver with other ranks.
    Contention,
    /// Processor time for messages, calls and kernel steps.
    Overhead,
    Reduction,
    Copy,
    /// Detours of the operating system.
    Noise,
    /// For a rank that comes late.
    Waiting,
}

/// A stretch of the critical path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub start: Time,
    pub end: Time,
    /// For a message, its sender.
    pub rank: Rank,
    pub level: Level,
    pub cause: Cause,
}

impl Transit {
    fn handshake(&self) -> Option<bool> {
        if let Delivery::Rendezvous { handshake } = self.route.delivery { Some(handshake) } else { None }
    }

    /// The side whose posting let it go, and the latency from then until its data can move.
    fn released_by(&self) -> (Side, Time) {
        let ([sent, received], latency) = (self.posted, self.route.latency);
        let Some(handshake) = self.handshake() else { return (Side::Send, Time::ZERO) };
        let request = if handshake { latency } else { Time::ZERO };
        match sent + request >= received {
            true => (Side::Send, request * 2 + latency),
            false => (Side::Receive, request + latency),
        }
    }

    fn launched(&self) -> Time {
        let (side, latency) = self.released_by();
        self.posted[side as usize] + latency
    }

    fn drained(&self) -> Time {
        match self.done(Side::Receive) {
            // Local work has no receiver.
            Time::NEVER => self.done(Side::Send),
            arrival if self.handshake().is_some() => arrival,
            arrival => arrival - self.route.latency,
        }
    }
}

/// Where the walk stands.
#[derive(Clone, Copy)]
enum Place {
    /// At the end of a step of this rank, or at its start if the step is `NONE`.
    After(Rank, u32),
    /// At the moment when the last byte of a message has drained.
    Drained(u32),
    /// And when it got its turn on the connection.
    Turn(u32),
}

struct Walk<'t> {
    trace: &'t Trace,
    noise: Option<Box<Processors>>,
    own_traffic: OwnTraffic<'t>,
    now: Time,
    /// Latest first.
    segments: Vec<Segment>,
}

/// With `followed`, the trace has only that rank's steps. Time spent on others is then waiting.
pub(super) fn walk(
    trace: &Trace,
    cluster: &Cluster,
    followed: Option<Rank>,
    (rank, step): (Rank, u32),
    entry: Time,
) -> Vec<Segment> {
    let (noise, now) = (Processors::disturbed(cluster), trace.finished.ends[rank as usize]);
    let mut walk = Walk { trace, noise, own_traffic: OwnTraffic::new(trace), now, segments: Vec::new() };
    let (mut place, mut own_place) = (Place::After(rank, step), Place::After(rank, NONE));
    loop {
        place = match place {
            Place::After(rank, _) if followed.is_some_and(|followed| followed != rank) => {
                if let Place::After(own, step) = own_place
                    && let Some(step) = trace.steps.get(step as usize)
                {
                    walk.charge(step.end, own, Level::Rank, Cause::Waiting);
                }
                own_place
            }
            Place::After(rank, NONE) => {
                walk.charge(entry, rank, Level::Rank, Cause::Waiting);
                walk.charge(Time::ZERO, rank, Level::Rank, Cause::Overhead);
                walk.segments.reverse();
                return walk.segments;
            }
            Place::After(_, step) => {
                let step = &trace.steps[step as usize];
                own_place = Place::After(step.rank, step.after);
                walk.through_step(step).unwrap_or(own_place)
            }
            Place::Drained(number) => {
                let transit = &trace.transits[number as usize];
                walk.through_drain(transit, turn(trace, transit), Cause::Bandwidth);
                Place::Turn(number)
            }
            Place::Turn(number) => walk.before_turn(&trace.transits[number as usize]),
        };
    }
}

/// When a transit could start to drain: a connection takes one at a time, if it crosses any link.
fn turn(trace: &Trace, transit: &Transit) -> Time {
    let ahead = trace.transits.get(transit.ahead as usize).filter(|ahead| ahead.route.link != NONE);
    let free =
        ahead.map(Transit::drained).filter(|&free| transit.route.link != NONE && free <= transit.drained());
    transit.launched().max(free.unwrap_or_default())
}

impl Walk<'_> {
    /// Puts the time back to `start`, unless the walk is past that already.
    fn charge(&mut self, start: Time, rank: Rank, level: Level, cause: Cause) {
        if start >= self.now {
            return;
        }
        match self.segments.last_mut() {
            Some(last) if (last.rank, last.level, last.cause) == (rank, level, cause) => last.start = start,
            _ => self.segments.push(Segment { start, end: self.now, rank, level, cause }),
        }
        self.now = start;
    }

    /// Returns where to go on if that is not the step before.
    fn through_step(&mut self, step: &Step) -> Option<Place> {
        let (rank, transits) = (step.rank, &self.trace.transits);
        // The one thing that occupies a processor between its steps is a copy from a neighbour.
        self.charge(step.end, rank, Level::Node, Cause::Copy);
        let working = |reduces| if reduces { Cause::Reduction } else { Cause::Copy };
        match step.activity {
            Activity::AwaitSend(number) => return Some(self.before_completion(number, Side::Send)),
            Activity::AwaitReceive(number) => return Some(self.before_completion(number, Side::Receive)),
            Activity::Store { reduces, transit } => {
                self.through_drain(&transits[transit as usize], step.start, working(reduces));
            }
            Activity::Send(number) | Activity::Receive(number) => {
                self.through_work(step, transits[number as usize].route.level, Time::ZERO, Cause::Overhead);
            }
            Activity::Work { reduces, fixed_ps } => {
                self.through_work(step, Level::Rank, Time(fixed_ps.into()), working(reduces))
            }
            Activity::Compute => self.through_work(step, Level::Rank, Time::ZERO, Cause::Overhead),
        }
        None
    }

    fn through_work(&mut self, step: &Step, level: Level, fixed: Time, cause: Cause) {
        let noise = self.noise.as_ref().filter(|_| step.on_core);
        let stolen = noise.map_or(Time::ZERO, |noise| noise.stolen(step.rank, step.start..self.now));
        self.charge(step.start + stolen + fixed, step.rank, level, cause);
        self.charge(step.start + stolen, step.rank, level, Cause::Overhead);
        self.charge(step.start, step.rank, Level::Rank, Cause::Noise);
    }

    fn before_completion(&mut self, number: u32, side: Side) -> Place {
        let transit = &self.trace.transits[number as usize];
        let (from, level) = (transit.from, transit.route.level);
        match (transit.route.delivery, side) {
            (Delivery::Eager, Side::Send) => return Place::Turn(number),
            (Delivery::Acknowledged, Side::Send) => {
                self.charge(transit.done(side) - transit.route.latency, from, level, Cause::Latency);
                if self.now > transit.done(Side::Receive) {
                    return Place::After(transit.to, transit.posted_after[Side::Receive as usize]);
                }
            }
            _ => {}
        }
        self.charge(transit.drained(), from, level, Cause::Latency);
        Place::Drained(number)
    }

    /// What the rank's own data does not explain is contention. `own_pace` is the cause where no link is
    /// what limits that data.
    fn through_drain(&mut self, transit: &Transit, start: Time, own_pace: Cause) {
        let (rank, level) = (transit.from, transit.route.level);
        let on_link = self.own_traffic.between(transit, start, self.now);
        let alone = transit.route.draining - (start - turn(self.trace, transit));
        self.charge(start + on_link.max(alone), rank, level, Cause::Contention);
        self.charge(start + on_link, rank, level, own_pace);
        self.charge(start, rank, level, Cause::Bandwidth);
    }

    fn before_turn(&mut self, transit: &Transit) -> Place {
        if turn(self.trace, transit) > transit.launched() {
            return Place::Drained(transit.ahead);
        }
        let (side, _) = transit.released_by();
        self.charge(transit.posted[side as usize], transit.from, transit.route.level, Cause::Latency);
        Place::After([transit.from, transit.to][side as usize], transit.posted_after[side as usize])
    }
}

/// How much of a link's time a rank's own transits take, each spread evenly over its drain.
struct OwnTraffic<'t> {
    trace: &'t Trace,
    transits: FxHashMap<(Rank, u32), Vec<u32>>,
    /// For the ranks and links asked about: each moment when the pace changes, and the sum until then.
    curves: FxHashMap<(Rank, u32), Vec<(Time, f64)>>,
}

impl<'t> OwnTraffic<'t> {
    fn new(trace: &'t Trace) -> OwnTraffic<'t> {
        let mut transits = FxHashMap::<_, Vec<u32>>::default();
        for (number, transit) in (0..).zip(&trace.transits).filter(|(_, transit)| transit.route.link != NONE)
        {
            transits.entry((transit.from, transit.route.link)).or_default().push(number);
        }
        OwnTraffic { trace, transits, curves: FxHashMap::default() }
    }

    /// For the rank and the slowest link of `transit`.
    fn between(&mut self, transit: &Transit, start: Time, end: Time) -> Time {
        let key = (transit.from, transit.route.link);
        let Some(numbers) = self.transits.get(&key) else { return Time::ZERO };
        let curve = self.curves.entry(key).or_insert_with(|| curve(self.trace, numbers));
        let until = |time: Time| {
            let next = curve.partition_point(|&(moment, _)| moment <= time);
            match (next.checked_sub(1).map(|last| curve[last]), curve.get(next)) {
                (None, _) => 0.0,
                (Some((_, sum)), None) => sum,
                (Some((from, sum)), Some(&(to, more))) => {
                    sum + (more - sum) * (time - from).0 as f64 / (to - from).0 as f64
                }
            }
        };
        Time::from_ps(until(end) - until(start))
    }
}

fn curve(trace: &Trace, numbers: &[u32]) -> Vec<(Time, f64)> {
    let mut changes = Vec::new();
    for transit in numbers.iter().map(|&number| &trace.transits[number as usize]) {
        let (start, end) = (turn(trace, transit), transit.drained());
        if start < end {
            let pace = transit.route.on_link.0 as f64 / (end - start).0 as f64;
            changes.extend([(start, pace), (end, -pace)]);
        }
    }
    changes.sort_by_key(|&(moment, _)| moment);
    let (mut last, mut pace, mut sum) = (Time::ZERO, 0.0, 0.0);
    let advance = |(moment, change): (Time, f64)| {
        sum += pace * (moment - last).0 as f64;
        (last, pace) = (moment, pace + change);
        (moment, sum)
    };
    changes.into_iter().map(advance).collect()
}
