//! The ranges of sizes that rules cover.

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
}
