//! Draws the points of a sweep that lie on a straight line through others.
//!
//! While a call keeps its operations and protocols, and only its bytes and steps grow with the size, its time is
//! that of the longest of many chains. Each is a straight line in the size, so the whole never bends downwards. If
//! the line through two neighbouring sizes also meets a far larger one, all sizes between therefore lie on it.

use std::ops::Range;
use std::sync::Arc;

use collsim_models::{Result, Time};
use collsim_sim::comm::{CallSpec, Counts, Decision, Record};
use collsim_sim::engine::Sketch;
use rayon::prelude::*;

use crate::{Case, Point, Shortcut};

/// How closely a line must meet the time of the largest size, and the bytes and steps of the others.
const TIME_TOLERANCE: f64 = 0.002;
const AMOUNT_TOLERANCE: f64 = 0.0005;

/// Two at the start, one at the end, and one to draw.
const SHORTEST_LINE: usize = 4;

/// The runs of a sweep's cases that differ only in their ascending sizes, and have sketches of one shape.
pub(crate) struct Lines<'c> {
    cases: &'c [Case<'c>],
    sketches: Vec<Option<Sketch>>,
    lines: Vec<Range<usize>>,
}

fn follows(earlier: &Case, later: &Case) -> bool {
    std::ptr::eq(earlier.setup, later.setup)
        && Arc::ptr_eq(&earlier.cluster, &later.cluster)
        && earlier.call.spec().operation == later.call.spec().operation
        && earlier.size < later.size
}

impl<'c> Lines<'c> {
    pub fn none(cases: &'c [Case<'c>]) -> Lines<'c> {
        Lines { cases, sketches: Vec::new(), lines: Vec::new() }
    }

    pub fn find(cases: &'c [Case<'c>]) -> Result<Lines<'c>> {
        let sketch_all = |sizes: &'c [Case<'c>]| {
            sizes.par_iter().map(|case| if sizes.len() < SHORTEST_LINE { Ok(None) } else { case.sketch() })
        };
        let sketches: Vec<_> = cases.par_chunk_by(follows).flat_map(sketch_all).collect::<Result<_>>()?;
        let shape = |position: usize| sketches[position].as_ref().map(|sketch| sketch.shape);
        let alike = |&a: &usize, &b: &usize| {
            follows(&cases[a], &cases[b]) && shape(a).is_some() && shape(a) == shape(b)
        };
        let positions = Vec::from_iter(0..cases.len());
        let lines = positions.chunk_by(alike).filter(|line| line.len() >= SHORTEST_LINE);
        let lines = lines.map(|line| line[0]..line[0] + line.len()).collect();
        Ok(Lines { cases, sketches, lines })
    }

    /// The line on which this case may be drawn.
    fn around(&self, position: usize) -> Option<&Range<usize>> {
        let line = self.lines.get(self.lines.partition_point(|line| line.end <= position))?;
        (line.start + 2..line.end - 1).contains(&position).then_some(line)
    }

    pub fn may_draw(&self, position: usize) -> bool {
        self.around(position).is_some()
    }

    /// The point of a case, from the first two of its line that lead to the last. Points that happen to be
    /// `simulated` beyond those play no part, so the result does not depend on the order of the work.
    pub fn draw<'p>(&self, position: usize, simulated: impl Fn(usize) -> Option<&'p Point>) -> Option<Point> {
        let line = self.around(position)?;
        let last = line.end - 1;
        for second in line.start + 1..position {
            let [first_point, second_point, last_point] = [second - 1, second, last].map(&simulated);
            let points = [first_point?, second_point?, last_point?];
            if are_in_line(points) && self.amounts_in_line([second - 1, second, last]) {
                return self
                    .amounts_in_line([second, position, last])
                    .then(|| self.cases[position].between(points[1], points[2]))?;
            }
        }
        None
    }

    fn amounts_in_line(&self, positions: [usize; 3]) -> bool {
        let [Some(short), Some(middle), Some(long)] = positions.map(|at| self.sketches[at].as_ref()) else {
            return false;
        };
        let [from, size, to] = positions.map(|at| self.cases[at].size.0);
        middle.amounts.iter().enumerate().all(|(index, &amount)| {
            let drawn = at(size, (from, short.amounts[index]), (to, long.amounts[index]));
            (drawn - amount as f64).abs() <= AMOUNT_TOLERANCE * drawn
        })
    }
}

/// The value at `size` on the line through two pairs of size and value.
fn at(size: u64, (from, first): (u64, u64), (to, second): (u64, u64)) -> f64 {
    first as f64 + (second as f64 - first as f64) * (size - from) as f64 / (to - from) as f64
}

fn figure_at(size: u64, [short, long]: [&Point; 2], figure: impl Fn(&Point) -> u64) -> f64 {
    at(size, (short.size.0, figure(short)), (long.size.0, figure(long)))
}

fn picoseconds(point: &Point) -> u64 {
    point.time.unwrap_or_default().0
}

/// Whether the first two lead to the last, in their times and their messages, and decide alike.
fn are_in_line(points @ [first, second, last]: [&Point; 3]) -> bool {
    let miss = |figure: fn(&Point) -> u64| {
        (figure_at(last.size.0, [first, second], figure) - figure(last) as f64).abs()
    };
    let steps = |point: &Point| {
        Vec::from_iter(point.record.decisions.iter().map(|step| (step.choice.algorithm, step.parent)))
    };
    points.iter().all(|point| point.time.is_some() && point.record.hazards.is_empty())
        && miss(picoseconds) <= TIME_TOLERANCE * picoseconds(last) as f64
        && miss(|point| point.record.messages) < 0.5
        && steps(second) == steps(last)
}

impl Case<'_> {
    fn sketch(&self) -> Result<Option<Sketch>> {
        // A sample of the ranks cannot vouch for counts that differ from rank to rank.
        let CallSpec { counts: Counts::Uniform(_), root, .. } = self.call.spec() else { return Ok(None) };
        if !self.cluster.is_uniform() || self.repeats()? > 1 {
            return Ok(None);
        }
        let library = self.setup.library.open(&self.cluster)?;
        Sketch::of(&self.cluster, &self.timed(&*library, self.method(self.setup.benchmark())), *root)
    }

    /// `None` if the line gives it no whole number of messages.
    fn between(&self, short: &Point, long: &Point) -> Option<Point> {
        let drawn = |figure: &dyn Fn(&Point) -> u64| figure_at(self.size.0, [short, long], figure);
        let messages = drawn(&|point| point.record.messages);
        let mut decisions = short.record.decisions.clone();
        for (index, decision) in decisions.iter_mut().enumerate() {
            let of_step = |figure: fn(&Decision) -> u64| {
                drawn(&|point| figure(&point.record.decisions[index])).round() as u64
            };
            decision.choice.bytes = of_step(|step| step.choice.bytes);
            (decision.calls, decision.time) = (of_step(|step| step.calls), Time(of_step(|step| step.time.0)));
        }
        ((messages - messages.round()).abs() < 1e-3).then(|| Point {
            size: self.size,
            buffer: self.largest_buffer(),
            time: Some(Time::from_ps(drawn(&picoseconds))),
            record: Record { decisions, messages: messages.round() as u64, ..short.record.clone() },
            shortcuts: vec![Shortcut::DrawnSizes],
            ..short.clone()
        })
    }
}
