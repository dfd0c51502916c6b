//! Data draining through the network.
//!
//! All flows on one route have the same rate, so they share a virtual clock: the bytes that each has
//! been served. A flow ends when that clock reaches the value noted at its start, and a change of rate
//! touches only the route, however many flows it has.

use collsim_models::Time;
use collsim_models::costs::{Costs, Delivery, Hop, Overhead, Path, PathKey, Terms};

use super::Rigour;
use super::batching::Batching;
use super::fair_share::{Share, Solver, guess_rate};
use super::links::Links;
use super::nearby::{Nearby, NearbyMap};
use super::pool::{NONE, Pool};

/// Unused routes are forgotten when there are more routes than this, and twice as many as were in use.
const REMEMBERED_ROUTES: usize = 2048;

/// Bytes per picosecond. Stands in for no limit at all, which would make the virtual clock undefined.
const FASTEST: f64 = 1e18;

/// What every message on a route pays, with the few of its [`Terms`] that all of them need.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tariff {
    pub path: Path,
    pub delivery: Delivery,
    /// From a send until its request reaches the receiver, and from the match until the data can move.
    pub request: Time,
    pub reply: Time,
    pub header: u64,
    /// Whether messages cost processor time on either side.
    pub has_overheads: bool,
    /// Whether they drain as flows. If not, nothing can slow them down.
    pub is_flow: bool,
    /// Whether they queue at a NIC or for the receiver's processor.
    pub takes_turns: bool,
    /// Whether they line up in the streams of [`super::tcp`], rather than by connection.
    pub is_streamed: bool,
}

impl Tariff {
    #[inline]
    pub fn new(costs: &Costs, path: Path, hops: &[Hop]) -> Tariff {
        let terms @ &Terms { delivery, header, .. } = costs.terms(path.terms);
        let is_flow = !hops.is_empty() || (delivery == Delivery::Acknowledged && path.ps_per_byte > 0.0);
        let mpi = &costs.cluster().machine().mpi;
        let (request, reply) = match delivery {
            Delivery::Rendezvous { handshake: true } => (path.latency, path.latency * 2),
            Delivery::Rendezvous { handshake: false } => (Time::ZERO, path.latency),
            Delivery::Eager | Delivery::Acknowledged => (Time::ZERO, Time::ZERO),
        };
        Tariff {
            path,
            delivery,
            request,
            reply,
            header,
            has_overheads: [terms.send, terms.receive] != [Overhead::default(); 2]
                || costs.cluster().disturbs_processors(),
            is_flow,
            takes_turns: terms.copier_ps_per_byte > 0.0
                || (is_flow && terms.gap > Time::ZERO && path.gate.is_some())
                || (terms.over_tcp && mpi.burst().is_some()),
            is_streamed: terms.over_tcp && mpi.queues_replies(),
        }
    }
}

struct Route {
    tariff: Tariff,
    key: PathKey,
    /// Size of the flow that started last.
    recent_bytes: f64,
    /// Its flows, linked in the order in which they end.
    first: u32,
    last: u32,
    flows: u32,
    /// The virtual clock's reading at `updated`, and its rate since then.
    served: f64,
    updated: Time,
    rate: f64,
    /// When its pending event fires. Other events for this route are stale.
    alarm: Time,
    changed: bool,
}

impl Route {
    #[inline(always)]
    fn mark_changed(&mut self, number: u32, changed: &mut Vec<u32>) {
        if !std::mem::replace(&mut self.changed, true) {
            changed.push(number);
        }
    }

    #[inline]
    fn catch_up(&mut self, now: Time) {
        if now != self.updated {
            self.served += self.rate * (now - self.updated).0.cast_signed() as f64;
            self.updated = now;
        }
    }

    /// Adopts a rate, and returns the time of a new event if the pending one would come too late.
    #[inline]
    fn run_at(&mut self, rate: f64, now: Time, flows: &[Flow]) -> Option<Time> {
        self.catch_up(now);
        self.rate = rate;
        let end = now + Time::from_ps((flows[self.first as usize].ends_at - self.served) / rate);
        (end < self.alarm).then(|| {
            self.alarm = end;
            end
        })
    }
}

#[derive(Clone, Copy)]
struct Flow {
    ends_at: f64,
    next: u32,
}

pub struct Flows {
    by_key: NearbyMap<PathKey, u32>,
    /// Set when the numbers of some routes have become invalid.
    pub has_forgotten: bool,
    forget_at: usize,
    routes: Pool<Route>,
    /// By route. `Share::flows` lags behind `Route::flows` until the next rebalance.
    shares: Vec<Share>,
    /// By the caller's number for the flow.
    flows: Vec<Flow>,
    links: Links,
    solver: Solver,
    changed: Vec<u32>,
    hops: Vec<Hop>,
    batching: Batching,
    has_batched: bool,
    /// When the solve that has been put off is due.
    solve_at: Time,
}

impl Flows {
    /// With `batching`, changes in a large web of contention are solved together a little later.
    /// It starts with room for `routes` and `flows`, which costs nothing until it is used, while growing leaves
    /// the old copies behind.
    pub fn new(links: u32, [routes, flows]: [usize; 2], batching: Option<Rigour>) -> Flows {
        Flows {
            has_forgotten: false,
            batching: Batching::new(batching),
            has_batched: false,
            solve_at: Time::NEVER,
            by_key: NearbyMap::with_capacity_and_hasher(routes / 4, Default::default()),
            forget_at: REMEMBERED_ROUTES,
            routes: Pool::with_capacity(routes),
            shares: Vec::with_capacity(routes),
            flows: Vec::with_capacity(flows),
            links: Links::new(links, routes),
            solver: Solver::new(links),
            changed: Vec::new(),
            hops: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn tariff(&self, route: u32) -> &Tariff {
        &self.routes[route].tariff
    }

    pub fn has_batched(&self) -> bool {
        self.has_batched
    }

    pub fn any_draining(&self) -> bool {
        self.shares.iter().any(|share| share.flows > 0)
    }

    /// The number of the route with this key. It stays valid while the route is among those `in_use`.
    #[inline(always)]
    pub fn find<I: Iterator<Item = u32>>(
        &mut self,
        key: PathKey,
        tariff: impl FnOnce(&mut Vec<Hop>) -> Tariff,
        in_use: impl FnOnce() -> I,
    ) -> u32 {
        match self.by_key.get(&Nearby(key)) {
            Some(&route) => route,
            None => self.add(key, tariff, in_use),
        }
    }

    #[inline(never)]
    fn add<I: Iterator<Item = u32>>(
        &mut self,
        key: PathKey,
        tariff: impl FnOnce(&mut Vec<Hop>) -> Tariff,
        in_use: impl FnOnce() -> I,
    ) -> u32 {
        if self.routes.len() >= self.forget_at {
            self.forget_all_but(in_use());
        }
        self.hops.clear();
        let tariff = tariff(&mut self.hops);
        let route = self.routes.insert(Route {
            tariff,
            key,
            recent_bytes: 0.0,
            first: NONE,
            last: NONE,
            flows: 0,
            served: 0.0,
            updated: Time::ZERO,
            rate: 0.0,
            alarm: Time::NEVER,
            changed: false,
        });
        let share =
            Share::new(self.links.store(route, &self.hops), tariff.path.ps_per_byte.recip().min(FASTEST));
        match self.shares.get_mut(route as usize) {
            Some(reused) => *reused = share,
            None => self.shares.push(share),
        }
        self.by_key.insert(Nearby(key), route);
        route
    }

    /// The pool is full, so every number is a route. Going by number keeps neighbours together in memory.
    fn forget_all_but(&mut self, in_use: impl Iterator<Item = u32>) {
        let (mut used, mut uses) = (vec![false; self.shares.len()], 0);
        for route in in_use {
            used[route as usize] = true;
            uses += 1;
        }
        self.by_key.clear();
        self.has_forgotten = true;
        for (number, share) in (0..self.shares.len() as u32).zip(&self.shares).rev() {
            let route = &self.routes[number];
            if used[number as usize] || route.changed || share.awaits_solve() {
                self.by_key.insert(Nearby(route.key), number);
            } else {
                self.links.release(share.crossings);
                self.routes.release(number);
            }
        }
        // The next time must be far enough off to pay for going through the uses.
        self.forget_at = self.forget_at.max(self.routes.len() * 2).max(self.routes.len() + uses / 16);
    }

    /// Starts a flow under a number of the caller's, which should be small.
    #[inline(always)]
    pub fn start(&mut self, number: u32, flow: u32, bytes: u64, now: Time) {
        if self.flows.len() <= flow as usize {
            self.make_room_for(flow);
        }
        let (route, flows) = (&mut self.routes[number], &mut self.flows[..]);
        route.catch_up(now);
        if route.flows == 0 {
            route.served = 0.0;
        }
        route.flows += 1;
        route.recent_bytes = (bytes + route.tariff.header).cast_signed() as f64;
        let ends_at = route.served + route.recent_bytes;
        // Flows of equal size end in the order of their starts, so the walk is rare.
        let (mut before, mut after) = (route.last, NONE);
        if flows.get(before as usize).is_some_and(|last| last.ends_at > ends_at) {
            (before, after) = (NONE, route.first);
            while flows[after as usize].ends_at <= ends_at {
                (before, after) = (after, flows[after as usize].next);
            }
        }
        flows[flow as usize] = Flow { ends_at, next: after };
        *flows.get_mut(before as usize).map_or(&mut route.first, |before| &mut before.next) = flow;
        if after == NONE {
            route.last = flow;
        }
        route.mark_changed(number, &mut self.changed);
    }

    #[cold]
    fn make_room_for(&mut self, flow: u32) {
        self.flows.resize(flow as usize + 1, Flow { ends_at: 0.0, next: NONE });
    }

    /// Answers an event of the route. If this returns true, call [`Flows::pop_ended`] until it runs dry.
    #[inline]
    pub fn ring(&mut self, number: u32, now: Time) -> bool {
        if number == NONE {
            return false;
        }
        let route = &mut self.routes[number];
        let is_current = route.alarm == now;
        if is_current {
            route.alarm = Time::NEVER;
            route.catch_up(now);
            route.mark_changed(number, &mut self.changed);
        }
        is_current
    }

    #[inline]
    pub fn pop_ended(&mut self, route: u32) -> Option<u32> {
        let route = &mut self.routes[route];
        let ended = route.first;
        let flow = self.flows.get(ended as usize)?;
        // Events are rounded to the nearest picosecond.
        if flow.ends_at - route.served > 0.51 * route.rate {
            return None;
        }
        route.first = flow.next;
        route.flows -= 1;
        if route.flows == 0 {
            route.last = NONE;
        }
        Some(ended)
    }

    /// Re-solves the rates after all changes at one time, and asks for the events that this needs. One
    /// for route `NONE` only brings the next call.
    #[inline]
    pub fn rebalance(&mut self, now: Time, mut set_alarm: impl FnMut(Time, u32)) {
        if self.changed.is_empty() && now < self.solve_at {
            return;
        }
        for &route in &self.changed {
            let share = &mut self.shares[route as usize];
            match (share.flows, self.routes[route].flows) {
                (0, 1..) => self.links.attach(share.crossings),
                (1.., 0) => self.links.detach(share.crossings, |link| self.solver.disturb(link)),
                _ => {}
            }
        }
        let batching = self.batching.admits(self.changed.len());
        for number in self.changed.drain(..) {
            let route = &mut self.routes[number];
            route.changed = false;
            let before = std::mem::replace(&mut self.shares[number as usize].flows, route.flows);
            let settled = before == route.flows
                || (route.flows > 0 && self.solver.recount(number, &mut self.shares, &self.links));
            if batching && !settled {
                if before < route.flows {
                    guess_rate(number, &mut self.shares, &self.links, before == 0);
                }
                self.batching.note_flow(route.recent_bytes / self.shares[number as usize].rate);
            }
            if route.flows > 0
                && (settled || batching)
                && let Some(time) = route.run_at(self.shares[number as usize].rate, now, &self.flows)
            {
                set_alarm(time, number);
            }
        }
        if !self.solver.is_disturbed() {
            self.solve_at = Time::NEVER;
            return;
        }
        let due = if batching { self.batching.due(now) } else { now };
        if due > now && self.solve_at > now {
            if due < self.solve_at {
                self.solve_at = due;
                set_alarm(due, NONE);
            }
            self.has_batched = true;
            return;
        }
        self.solve_at = Time::NEVER;
        let work = self.solver.solve(&mut self.shares, &self.links, |route, share| {
            if let Some(time) = self.routes[route].run_at(share.rate, now, &self.flows) {
                set_alarm(time, route);
            }
        });
        self.batching.note_solve(work);
    }
}
