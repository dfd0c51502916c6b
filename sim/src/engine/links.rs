//! Which routes cross which links. An idle link costs four bytes.

use collsim_models::costs::Hop;

use super::pool::NONE;

/// One route's use of one link. While the route is attached, it is in that link's list.
#[derive(Clone, Copy, Debug)]
pub struct Crossing {
    pub link: u32,
    pub route: u32,
    pub ps_per_byte: f64,
    previous: u32,
    next: u32,
}

impl Crossing {
    /// No other attached route uses the link.
    #[inline]
    pub fn is_private(&self) -> bool {
        self.previous == NONE && self.next == NONE
    }
}

/// The crossings of one route.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    first: u32,
    length: u32,
}

impl Span {
    fn positions(self) -> std::ops::Range<usize> {
        self.first as usize..(self.first + self.length) as usize
    }
}

pub struct Links {
    /// The first crossing of each link, plus one: zeroed memory is not paid for until it is used.
    heads: Vec<u32>,
    crossings: Vec<Crossing>,
    /// Released spans, by length.
    free: Vec<Vec<u32>>,
}

impl Links {
    pub fn new(links: u32, routes: usize) -> Links {
        Links { heads: vec![0; links as usize], crossings: Vec::with_capacity(8 * routes), free: Vec::new() }
    }

    pub fn store(&mut self, route: u32, hops: &[Hop]) -> Span {
        let crossings = hops.iter().map(|&Hop { link, ps_per_byte }| Crossing {
            link,
            route,
            ps_per_byte,
            previous: NONE,
            next: NONE,
        });
        let reused = self.free.get_mut(hops.len()).and_then(Vec::pop);
        let span = Span { first: reused.unwrap_or(self.crossings.len() as u32), length: hops.len() as u32 };
        match reused {
            Some(_) => {
                self.crossings[span.positions()].iter_mut().zip(crossings).for_each(|(old, new)| *old = new)
            }
            None => self.crossings.extend(crossings),
        }
        span
    }

    pub fn release(&mut self, span: Span) {
        let length = span.length as usize;
        self.free.resize_with(self.free.len().max(length + 1), Vec::new);
        self.free[length].push(span.first);
    }

    #[inline]
    pub fn of(&self, span: Span) -> &[Crossing] {
        &self.crossings[span.positions()]
    }

    /// The crossings of the attached routes that use `link`.
    #[inline]
    pub fn users(&self, link: u32) -> impl Iterator<Item = &Crossing> {
        let first = self.crossings.get(self.heads[link as usize].wrapping_sub(1) as usize);
        std::iter::successors(first, |crossing| self.crossings.get(crossing.next as usize))
    }

    #[inline]
    pub fn attach(&mut self, span: Span) {
        for position in span.positions() {
            let crossing = &mut self.crossings[position];
            let next = std::mem::replace(&mut self.heads[crossing.link as usize], position as u32 + 1)
                .wrapping_sub(1);
            (crossing.previous, crossing.next) = (NONE, next);
            if let Some(next) = self.crossings.get_mut(next as usize) {
                next.previous = position as u32;
            }
        }
    }

    /// Calls `still_used` with each link that other routes remain on.
    #[inline]
    pub fn detach(&mut self, span: Span, mut still_used: impl FnMut(u32)) {
        for position in span.positions() {
            let crossing @ Crossing { link, previous, next, .. } = self.crossings[position];
            match self.crossings.get_mut(previous as usize) {
                Some(previous) => previous.next = next,
                None => self.heads[link as usize] = next.wrapping_add(1),
            }
            if let Some(next) = self.crossings.get_mut(next as usize) {
                next.previous = previous;
            }
            if !crossing.is_private() {
                still_used(link);
            }
        }
    }
}
