//! Max-min fair rates, re-solved only as far as a change reaches.
//!
//! Route `r` carries `n(r)` flows, each at rate `x(r)`, and each byte occupies link `l` for `c(r, l)`:
//!
//! ```text
//! for each link:   sum over r of  n(r) · c(r, l) · x(r)  ≤  1
//! for each route:  x(r) ≤ limit(r)
//! ```
//!
//! The rates are max-min fair exactly when every route is at its limit or has a *bottleneck*: a full link
//! on which no flow is faster. For example, with links A of 10 B/s and B of 4 B/s and one flow each on
//! A, on A and B, and on B, the last two get 2 B/s (B is full) and the first gets the 8 left of A.
//!
//! After a change, the routes that it touches are solved by progressive filling while all others keep
//! their rates. Any other route that then breaks the bottleneck condition joins them, and the step
//! repeats. So the result is exact, and the work stays local even when everything is connected.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::links::{Crossing, Links, Span};
use super::pool::NONE;

/// Rates and loads that differ by less are equal.
const TOLERANCE: f64 = 1e-9;

/// Rounds of taking in only the routes that must change, before taking in all that might.
const CAUTIOUS_ROUNDS: u32 = 2;

/// A route as the solver sees it. Rates are in bytes per picosecond, for one flow.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub crossings: Span,
    pub flows: u32,
    pub limit: f64,
    pub rate: f64,
    /// `NONE` at the route's own limit.
    bottleneck: u32,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Kept,
    Rising,
    Frozen,
}

impl Share {
    pub fn new(crossings: Span, limit: f64) -> Share {
        Share { crossings, flows: 0, limit, rate: 0.0, bottleneck: NONE, state: State::Kept }
    }

    pub fn awaits_solve(&self) -> bool {
        self.state != State::Kept
    }

    /// The rate that the route's limit and the links it has to itself allow, and which of them binds.
    /// Calls `shared` with each other link.
    #[inline]
    fn private_bound(&self, links: &Links, mut shared: impl FnMut(u32)) -> (f64, u32) {
        let (mut slowest, mut bottleneck) = (0.0, NONE);
        for crossing in links.of(self.crossings) {
            if !crossing.is_private() {
                shared(crossing.link);
            } else if crossing.ps_per_byte > slowest {
                (slowest, bottleneck) = (crossing.ps_per_byte, crossing.link);
            }
        }
        let bound = 1.0 / (slowest * f64::from(self.flows));
        if bound < self.limit { (bound, bottleneck) } else { (self.limit, NONE) }
    }
}

/// A link that a route being solved shares with another route.
struct Contested {
    link: u32,
    /// The share of the link's time that is still free.
    slack: f64,
    /// Load for each unit of rate of the routes that are still rising, and their number.
    demand: f64,
    rising: u32,
    /// The highest rate given out on the link, and whether the link set it.
    top: f64,
    binds: bool,
    /// Among the kept routes: the highest rate, and the rate of those whose bottleneck this is.
    fastest_kept: f64,
    held_at: f64,
}

impl Contested {
    fn level(&self) -> f64 {
        self.slack.max(0.0) / self.demand
    }
}

/// What stops rates from rising further: the bits of a rate, which order as rates do, and then a route with its
/// private bottleneck, or `NONE` with the slot of a contested link. As one number it compares without a branch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Bound(u128);

impl Bound {
    fn of_route(rate: f64, route: u32, bottleneck: u32) -> Bound {
        Bound(u128::from(rate.to_bits()) << 64 | u128::from(route) << 32 | u128::from(bottleneck))
    }

    fn of_link(rate: f64, slot: u32) -> Bound {
        Bound::of_route(rate, NONE, slot)
    }

    fn parts(self) -> (f64, u32, u32) {
        (f64::from_bits((self.0 >> 64) as u64), (self.0 >> 32) as u32, self.0 as u32)
    }
}

pub struct Solver {
    solving: Vec<u32>,
    contested: Vec<Contested>,
    /// For each link, its position in `contested` plus one.
    slots: Vec<u32>,
    bounds: BinaryHeap<Reverse<Bound>>,
    /// Links whose load has changed. They are marked in `slots`.
    disturbed: Vec<u32>,
    visits: usize,
}

impl Solver {
    pub fn new(links: u32) -> Solver {
        let (solving, contested, bounds, disturbed) = Default::default();
        Solver { solving, contested, slots: vec![0; links as usize], bounds, disturbed, visits: 0 }
    }

    /// Notes that the load on `link` has changed.
    #[inline]
    pub fn disturb(&mut self, link: u32) {
        if std::mem::replace(&mut self.slots[link as usize], NONE) == 0 {
            self.disturbed.push(link);
        }
    }

    /// Notes that the number of flows on an attached route has changed. Returns true if the links that it
    /// shares have room for all it can send, in which case its new rate is already set.
    #[inline]
    pub fn recount(&mut self, route: u32, shares: &mut [Share], links: &Links) -> bool {
        let (share, mut alone) = (&mut shares[route as usize], true);
        let (rate, bottleneck) = share.private_bound(links, |_| alone = false);
        let (crossings, before) = (share.crossings, (share.rate, share.bottleneck));
        (share.rate, share.bottleneck) = (rate, bottleneck);
        let shared = || links.of(crossings).iter().filter(|crossing| !crossing.is_private());
        let has_room = |link| self.slots[link as usize] == 0 && has_room(link, shares, links);
        if alone || shared().all(|crossing| has_room(crossing.link)) {
            return true;
        }
        let share = &mut shares[route as usize];
        (share.rate, share.bottleneck) = before;
        shared().for_each(|crossing| self.disturb(crossing.link));
        self.take_in(route, share);
        false
    }

    #[inline]
    fn take_in(&mut self, route: u32, share: &mut Share) {
        if share.state == State::Kept {
            share.state = State::Rising;
            self.solving.push(route);
        }
    }

    #[inline]
    pub fn is_disturbed(&self) -> bool {
        !self.disturbed.is_empty()
    }

    /// Makes the rates fair again, calls `changed` for each route that may have a new one, and returns
    /// how many crossings it looked at.
    pub fn solve(
        &mut self,
        shares: &mut [Share],
        links: &Links,
        mut changed: impl FnMut(u32, &Share),
    ) -> usize {
        // A route can have emptied while the solve was put off.
        self.solving.retain(|&route| {
            let share = &mut shares[route as usize];
            share.state = if share.flows > 0 { State::Rising } else { State::Kept };
            share.flows > 0
        });
        self.take_in_held(shares, links, false);
        if self.solving.is_empty() {
            return std::mem::take(&mut self.visits);
        }
        for round in 1.. {
            self.survey(shares, links);
            self.fill(shares, links);
            if !self.take_in_wronged(shares, links) {
                break;
            }
            if round >= CAUTIOUS_ROUNDS {
                for position in 0..self.solving.len() {
                    shares[self.solving[position] as usize].private_bound(links, |link| self.disturb(link));
                }
                self.take_in_held(shares, links, true);
            }
        }
        for route in self.solving.drain(..) {
            shares[route as usize].state = State::Kept;
            changed(route, &shares[route as usize]);
        }
        std::mem::take(&mut self.visits)
    }

    /// Takes in the routes whose bottleneck is a disturbed link, and if `onwards` disturbs their links too.
    fn take_in_held(&mut self, shares: &mut [Share], links: &Links, onwards: bool) {
        let mut position = 0;
        while let Some(&link) = self.disturbed.get(position) {
            position += 1;
            for crossing in links.users(link) {
                self.visits += 1;
                let share = &mut shares[crossing.route as usize];
                if share.bottleneck == link && share.state == State::Kept {
                    self.take_in(crossing.route, share);
                    if onwards {
                        share.private_bound(links, |link| self.disturb(link));
                    }
                }
            }
        }
        self.disturbed.drain(..).for_each(|link| self.slots[link as usize] = 0);
    }

    /// Finds what the kept routes leave of each link, and all bounds on the others.
    fn survey(&mut self, shares: &mut [Share], links: &Links) {
        let mut bounds = std::mem::take(&mut self.bounds).into_vec();
        bounds.clear();
        for &route in &self.solving {
            shares[route as usize].state = State::Rising;
            let (rate, bottleneck) = shares[route as usize].private_bound(links, |link| {
                if self.slots[link as usize] == 0 {
                    let contested = survey_link(link, shares, links, &mut self.visits);
                    let slot = self.contested.len() as u32;
                    bounds.push(Reverse(Bound::of_link(contested.level(), slot)));
                    self.contested.push(contested);
                    self.slots[link as usize] = slot + 1;
                }
            });
            bounds.push(Reverse(Bound::of_route(rate, route, bottleneck)));
        }
        self.bounds = bounds.into();
    }

    /// Progressive filling: all rates rise together, and each bound freezes its routes as it is reached.
    fn fill(&mut self, shares: &mut [Share], links: &Links) {
        let mut rising = self.solving.len();
        while rising > 0 {
            match self.bounds.pop().expect("every rising route has a bound").0.parts() {
                (rate, route @ ..NONE, bottleneck) => {
                    rising -= self.freeze(&mut shares[route as usize], rate, bottleneck, links);
                }
                (rate, NONE, slot) => {
                    let contested = &mut self.contested[slot as usize];
                    let (link, level) = (contested.link, contested.level());
                    if contested.rising == 0 {
                        continue;
                    }
                    // Routes frozen since this bound was computed have left more for the others.
                    if level > rate * (1.0 + TOLERANCE / 1000.0) {
                        self.bounds.push(Reverse(Bound::of_link(level, slot)));
                        continue;
                    }
                    contested.binds = true;
                    for crossing in links.users(link) {
                        rising -= self.freeze(&mut shares[crossing.route as usize], rate, link, links);
                    }
                }
            }
        }
    }

    /// Returns the number of routes frozen: one if this one was still rising.
    #[inline]
    fn freeze(&mut self, share: &mut Share, rate: f64, bottleneck: u32, links: &Links) -> usize {
        if share.state != State::Rising {
            return 0;
        }
        (share.state, share.rate, share.bottleneck) = (State::Frozen, rate, bottleneck);
        for crossing in links.of(share.crossings).iter().filter(|crossing| !crossing.is_private()) {
            let contested = &mut self.contested[self.slots[crossing.link as usize] as usize - 1];
            let demand = f64::from(share.flows) * crossing.ps_per_byte;
            contested.slack -= demand * rate;
            contested.demand -= demand;
            contested.rising -= 1;
            contested.top = rate;
        }
        1
    }

    /// Takes in the kept routes that have lost their bottleneck or outrun another route on its bottleneck.
    /// Returns true if there were any.
    fn take_in_wronged(&mut self, shares: &mut [Share], links: &Links) -> bool {
        let before = self.solving.len();
        while let Some(Contested { link, slack, top, binds, fastest_kept, held_at, .. }) =
            self.contested.pop()
        {
            self.slots[link as usize] = 0;
            let released = held_at.is_finite() && (slack > TOLERANCE || top > held_at * (1.0 + TOLERANCE));
            let too_fast = if binds { top * (1.0 + TOLERANCE) } else { f64::INFINITY };
            if released || fastest_kept > too_fast {
                for crossing in links.users(link) {
                    let share = &mut shares[crossing.route as usize];
                    if share.bottleneck == link || share.rate > too_fast {
                        self.take_in(crossing.route, share);
                    }
                }
            }
        }
        self.solving.len() > before
    }
}

/// Whether a link carries its routes at their present rates and holds none back. A crowded one is left to
/// the solver, which goes through it once for all changes.
#[inline]
fn has_room(link: u32, shares: &[Share], links: &Links) -> bool {
    const CROWD: usize = 16;
    let mut load = 0.0;
    links.users(link).enumerate().all(|(position, crossing)| {
        let share = &shares[crossing.route as usize];
        load += f64::from(share.flows) * crossing.ps_per_byte * share.rate;
        load <= 1.0 && share.bottleneck != link && position < CROWD
    })
}

/// Gives a route with new flows a rate to go on with: that of a route held back by one of its links, but no more than
/// an equal share among the flows that await a solve. Those of a burst would otherwise each get the whole link.
pub fn guess_rate(route: u32, shares: &mut [Share], links: &Links, is_new: bool) {
    const NEIGHBOURS_ASKED: usize = 4;
    const NEWCOMERS_COUNTED: usize = 256;
    let share = shares[route as usize];
    let mut guess = if is_new { (share.limit, NONE) } else { (share.rate, share.bottleneck) };
    for &Crossing { link, ps_per_byte, .. } in links.of(share.crossings) {
        // The routes that were attached last come first.
        let others = || {
            links.users(link).filter(|other| other.route != route).map(|other| &shares[other.route as usize])
        };
        let newcomers =
            others().take_while(|other| other.awaits_solve() || other.flows == 0).take(NEWCOMERS_COUNTED);
        let flows = share.flows + newcomers.map(|other| other.flows.max(1)).sum::<u32>();
        let held = others().take(NEIGHBOURS_ASKED).find(|other| is_new && other.bottleneck == link);
        let rate = held.map_or(f64::INFINITY, |other| other.rate).min(1.0 / (ps_per_byte * f64::from(flows)));
        if rate < guess.0 {
            guess = (rate, link);
        }
    }
    (shares[route as usize].rate, shares[route as usize].bottleneck) = guess;
}

#[inline]
fn survey_link(link: u32, shares: &[Share], links: &Links, visits: &mut usize) -> Contested {
    let (slack, held_at) = (1.0, f64::INFINITY);
    let mut contested =
        Contested { link, slack, demand: 0.0, rising: 0, top: 0.0, binds: false, fastest_kept: 0.0, held_at };
    for crossing in links.users(link) {
        *visits += 1;
        let share = &shares[crossing.route as usize];
        let demand = f64::from(share.flows) * crossing.ps_per_byte;
        if share.state == State::Kept {
            contested.slack -= demand * share.rate;
            // Unlike `max`, this need not look out for NaN.
            if share.rate > contested.fastest_kept {
                contested.fastest_kept = share.rate;
            }
            if share.bottleneck == link {
                contested.held_at = contested.held_at.min(share.rate);
            }
        } else {
            contested.demand += demand;
            contested.rising += 1;
        }
    }
    contested
}
