//! A channel's share of the data, cut into chunks.

use std::ops::Range;

/// Laps of `parts` chunks each. The last lap has smaller chunks, so that it too has work for every part.
#[derive(Clone, Copy, Debug)]
pub struct Laps {
    pub start: u64,
    pub end: u64,
    pub chunk: u64,
    pub parts: u32,
    /// Chunks are multiples of this many elements.
    pub grain: u32,
}

impl Laps {
    pub fn count(&self) -> u64 {
        (self.end - self.start).div_ceil(self.chunk * u64::from(self.parts))
    }

    #[inline]
    pub fn chunk(&self, lap: u64, part: u32) -> Range<u64> {
        let (parts, whole_lap) = (u64::from(self.parts), self.chunk * u64::from(self.parts));
        let lap_start = self.start + lap * whole_lap;
        let chunk = match self.end - lap_start {
            rest if rest < whole_lap => rest.div_ceil(parts).next_multiple_of(self.grain.into()),
            _ => self.chunk,
        };
        let start = (lap_start + u64::from(part) * chunk).min(self.end);
        start..(start + chunk).min(self.end)
    }

    pub fn shifted(self, elements: u64) -> Laps {
        Laps { start: self.start + elements, end: self.end + elements, ..self }
    }

    pub fn part(self, part: u32) -> Chunks {
        Chunks { laps: self, part, within: 0..u64::MAX }
    }
}

/// One chunk of each lap, or as much of it as lies `within`.
#[derive(Clone, Debug)]
pub struct Chunks {
    laps: Laps,
    part: u32,
    within: Range<u64>,
}

impl Chunks {
    pub fn count(&self) -> u64 {
        self.laps.count()
    }

    #[inline]
    pub fn get(&self, lap: u64) -> Range<u64> {
        let chunk = self.laps.chunk(lap, self.part);
        let clamp = |element: u64| element.clamp(self.within.start, self.within.end);
        clamp(chunk.start)..clamp(chunk.end)
    }

    pub fn within(&self, within: Range<u64>) -> Chunks {
        Chunks { within, ..*self }
    }
}
