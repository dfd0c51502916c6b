//! The ranges of sizes that rules cover.

use std::collections::BTreeMap;

/// An inclusive range of message or communicator sizes. It is empty if `min` exceeds `max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Span {
    pub min: u64,
    pub max: u64,
}

impl Span {
    pub const ALL: Span = Span::from(0);
    pub const EMPTY: Span = Span { min: 1, max: 0 };

    /// From `min` upwards without limit.
    pub const fn from(min: u64) -> Span {
        Span { min, max: u64::MAX }
    }

    /// From `min` to just below `end`, if there is one.
    pub fn until(min: u64, end: Option<u64>) -> Span {
        match end {
            None => Span::from(min),
            Some(0) => Span::EMPTY,
            Some(end) => Span { min, max: end - 1 },
        }
    }

    pub fn contains(self, size: u64) -> bool {
        self.min <= size && size <= self.max
    }

    pub fn is_empty(self) -> bool {
        self.min > self.max
    }

    /// Cuts all sizes into ascending pieces, each with the position of the first of `spans` that holds it.
    pub fn first_matches(spans: impl IntoIterator<Item = Span>) -> Vec<(Span, Option<usize>)> {
        // Keyed by upper end, so that the first gap that a span reaches is one search away.
        let mut gaps = BTreeMap::from([(Span::ALL.max, Span::ALL.min)]);
        let mut pieces = Vec::new();
        for (position, span) in spans.into_iter().enumerate().filter(|(_, span)| !span.is_empty()) {
            while let Some((&max, &min)) = gaps.range(span.min..).next().filter(|&(_, &min)| min <= span.max)
            {
                gaps.remove(&max);
                pieces.push((Span { min: min.max(span.min), max: max.min(span.max) }, Some(position)));
                if min < span.min {
                    gaps.insert(span.min - 1, min);
                }
                if span.max < max {
                    gaps.insert(max, span.max + 1);
                }
            }
        }
        pieces.extend(gaps.into_iter().map(|(max, min)| (Span { min, max }, None)));
        pieces.sort_by_key(|(span, _)| span.min);
        pieces
    }
}
