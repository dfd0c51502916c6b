//! Ranges of a rank's memory. They hold no data: the executor decides what lies behind them.

use std::ops::Range;

use collsim_models::Rank;

/// One allocation of a rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Space(pub u32);

impl Space {
    /// The caller's send buffer, which no algorithm may write.
    pub const INPUT: Space = Space(0);
    /// The caller's receive buffer.
    pub const OUTPUT: Space = Space(1);
    pub(super) const FIRST_SCRATCH: Space = Space(2);
}

/// Consecutive elements of one allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buf {
    pub space: Space,
    /// Bytes in an element.
    pub element: u32,
    /// Bytes before the first element.
    pub offset: u64,
    /// Number of elements.
    pub count: u64,
}

impl Buf {
    pub const EMPTY: Buf = Buf::new(Space::INPUT, 0, 1);

    pub const fn new(space: Space, count: u64, element: u32) -> Buf {
        Buf { space, element, offset: 0, count }
    }

    #[inline]
    pub fn bytes(self) -> u64 {
        self.count * u64::from(self.element)
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.count == 0
    }

    /// The given elements. Like a pointer in C it may run past the end, because some released
    /// algorithms do; the checker reports that as an overrun.
    #[inline]
    pub fn slice(self, elements: Range<u64>) -> Buf {
        let offset = self.offset + elements.start * u64::from(self.element);
        Buf { offset, count: elements.end - elements.start, ..self }
    }

    pub fn split_at(self, count: u64) -> (Buf, Buf) {
        (self.slice(0..count), self.slice(count..self.count))
    }

    /// The same memory as elements of one byte.
    pub fn as_bytes(self) -> Buf {
        Buf { element: 1, count: self.bytes(), ..self }
    }

    pub fn byte_range(self) -> Range<u64> {
        self.offset..self.offset + self.bytes()
    }

    /// Cuts into `parts` blocks, of which the first `count % parts` are one element longer.
    #[inline]
    pub fn split_evenly(self, parts: u32) -> Blocks<'static> {
        let parts = u64::from(parts);
        Blocks { buf: self, cuts: Cuts::Even { short: self.count / parts, long_ones: self.count % parts } }
    }

    /// Cuts at `offsets`, which counts elements, starts with 0 and ends with the total.
    pub fn split_by(self, offsets: &[u64]) -> Blocks<'_> {
        Blocks { buf: self, cuts: Cuts::At(offsets) }
    }

    /// Cuts into segments of `length` elements, the last taking what is left. Length 0 means no cut.
    pub fn segments(self, length: u64) -> Segments {
        Segments { buf: self, length: if length == 0 { self.count.max(1) } else { length } }
    }
}

/// A buffer cut into numbered blocks, usually one for each rank.
#[derive(Clone, Copy, Debug)]
pub struct Blocks<'a> {
    buf: Buf,
    cuts: Cuts<'a>,
}

#[derive(Clone, Copy, Debug)]
enum Cuts<'a> {
    Even { short: u64, long_ones: u64 },
    At(&'a [u64]),
}

impl<'a> Blocks<'a> {
    /// Elements before block `index`.
    #[inline]
    pub fn start(&self, index: Rank) -> u64 {
        match self.cuts {
            Cuts::Even { short, long_ones } => u64::from(index) * short + u64::from(index).min(long_ones),
            Cuts::At(offsets) => offsets[index as usize],
        }
    }

    #[inline(always)]
    pub fn block(&self, index: Rank) -> Buf {
        let Cuts::Even { short, long_ones } = self.cuts else { return self.span(index..index + 1) };
        let start = self.start(index);
        self.buf.slice(start..start + short + u64::from(u64::from(index) < long_ones))
    }

    /// Consecutive blocks as one range.
    #[inline]
    pub fn span(&self, blocks: Range<Rank>) -> Buf {
        self.buf.slice(self.start(blocks.start)..self.start(blocks.end))
    }

    pub fn whole(&self) -> Buf {
        self.buf
    }

    /// The same cuts in another buffer.
    pub fn over(&self, buf: Buf) -> Blocks<'a> {
        Blocks { buf, cuts: self.cuts }
    }
}

/// A buffer cut into the pieces of a pipeline. An empty buffer is one empty segment.
#[derive(Clone, Copy, Debug)]
pub struct Segments {
    buf: Buf,
    length: u64,
}

impl Segments {
    pub fn count(&self) -> u64 {
        self.buf.count.div_ceil(self.length).max(1)
    }

    #[inline]
    pub fn get(&self, index: u64) -> Buf {
        let start = index * self.length;
        self.buf.slice(start..(start + self.length).min(self.buf.count))
    }

    /// The same cuts in another buffer.
    pub fn over(&self, buf: Buf) -> Segments {
        Segments { buf, length: self.length }
    }
}
