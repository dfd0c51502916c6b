//! The event queue: a radix heap, which needs no comparisons because time never runs backwards.
//!
//! An event waits in the bucket for the highest base-64 digit in which its time differs from now. To
//! advance, the first bucket is dealt out over the lower digits. Pushing is O(1), an event moves at
//! most once for each digit, and a bucket of simultaneous events moves as a whole. A bucket of few events
//! is sorted instead, into a run that later events for its span of time join. Simultaneous events leave in
//! the order they were pushed.

use collsim_models::Time;

const DIGIT_BITS: u32 = 6;
const RADIX: usize = 1 << DIGIT_BITS;
const DIGITS: usize = u64::BITS.div_ceil(DIGIT_BITS) as usize;

/// Larger buffers are passed on when their bucket empties, so that memory follows the pending events.
const KEPT_CAPACITY: usize = 64;

/// A bucket of this many events is sorted, and a run that grows to twice as many is dealt out again.
const SHORT_RUN: usize = 24;

pub struct EventQueue<E> {
    now: Time,
    /// The events at the present time, of which the first few are `taken`.
    due: Vec<(Time, E)>,
    taken: usize,
    /// All later ones up to `run_end`, the next one last.
    run: Vec<(Time, E)>,
    run_end: Time,
    buckets: Vec<Vec<(Time, E)>>,
    /// A bit for each bucket in use, by digit, and one for each digit in use.
    used_buckets: [u64; DIGITS],
    used_digits: u32,
    spare: Vec<Vec<(Time, E)>>,
    /// The time and bucket of the last push, which the next one often shares.
    latest: (Time, usize),
}

impl<E: Copy> EventQueue<E> {
    pub fn new() -> Self {
        EventQueue {
            now: Time::ZERO,
            due: Vec::new(),
            taken: 0,
            run: Vec::new(),
            run_end: Time::ZERO,
            buckets: vec![Vec::new(); DIGITS * RADIX],
            used_buckets: [0; DIGITS],
            used_digits: 0,
            spare: Vec::new(),
            latest: (Time::ZERO, 0),
        }
    }

    #[inline]
    pub fn now(&self) -> Time {
        self.now
    }

    /// An event in the past is due now.
    #[inline(always)]
    pub fn push(&mut self, time: Time, event: E) {
        if time > self.run_end {
            if time != self.latest.0 {
                self.latest = (time, self.open_bucket(time));
            }
            self.buckets[self.latest.1].push((time, event));
        } else if time <= self.now {
            self.due.push((self.now, event));
        } else {
            self.join_run(time, event);
        }
    }

    #[inline(never)]
    fn join_run(&mut self, time: Time, event: E) {
        insert_sorted(&mut self.run, (time, event));
        if self.run.len() >= 2 * SHORT_RUN {
            self.run_end = self.now;
            while let Some((time, event)) = self.run.pop() {
                self.push(time, event);
            }
        }
    }

    #[inline]
    fn open_bucket(&mut self, time: Time) -> usize {
        let digit = (time.0 ^ self.now.0).ilog2() / DIGIT_BITS;
        let value = (time.0 >> (digit * DIGIT_BITS)) as usize % RADIX;
        let position = digit as usize * RADIX + value;
        if self.used_buckets[digit as usize] & 1 << value == 0 {
            self.used_digits |= 1 << digit;
            self.used_buckets[digit as usize] |= 1 << value;
            if self.buckets[position].capacity() == 0 {
                self.buckets[position] = self.spare.pop().unwrap_or_default();
            }
        }
        position
    }

    /// The next event at the present time.
    #[inline(always)]
    pub fn pop_due(&mut self) -> Option<E> {
        let &(_, event) = self.due.get(self.taken)?;
        self.taken += 1;
        Some(event)
    }

    /// The event that many places behind the next one, if it is soon due.
    #[inline(always)]
    pub fn peek_due(&self, places: usize) -> Option<E> {
        let soon = self.due.get(self.taken + places).or_else(|| self.run.iter().nth_back(places));
        soon.map(|&(_, event)| event)
    }

    /// Moves on to the time of the next event and returns it. None may be due.
    #[inline]
    pub fn advance(&mut self) -> Option<E> {
        self.due.clear();
        self.taken = 0;
        if self.run.is_empty() {
            self.open_next_bucket();
        }
        if !self.due.is_empty() {
            return self.pop_due();
        }
        let (time, event) = self.run.pop()?;
        self.now = time;
        while let Some(simultaneous) = self.run.pop_if(|next| next.0 == time) {
            self.due.push(simultaneous);
        }
        Some(event)
    }

    #[inline(never)]
    fn open_next_bucket(&mut self) {
        if self.used_digits == 0 {
            return;
        }
        let digit = self.used_digits.trailing_zeros() as usize;
        let position = digit * RADIX + self.used_buckets[digit].trailing_zeros() as usize;
        self.used_buckets[digit] &= self.used_buckets[digit] - 1;
        if self.used_buckets[digit] == 0 {
            self.used_digits &= !(1 << digit);
        }
        self.latest.0 = Time::ZERO;

        let mut bucket = std::mem::take(&mut self.buckets[position]);
        let is_simultaneous = bucket.iter().all(|&(time, _)| time == bucket[0].0);
        let times = bucket.iter().map(|&(time, _)| time);
        let first = if is_simultaneous { bucket[0].0 } else { times.min().unwrap_or_default() };
        (self.now, self.run_end) = (first, first);
        if is_simultaneous {
            std::mem::swap(&mut self.due, &mut bucket);
        } else if bucket.len() <= SHORT_RUN {
            self.run_end = Time(first.0 | ((1 << (digit as u32 * DIGIT_BITS)) - 1));
            bucket.drain(..).for_each(|entry| insert_sorted(&mut self.run, entry));
        } else {
            bucket.drain(..).for_each(|(time, event)| self.push(time, event));
        }
        if bucket.capacity() > KEPT_CAPACITY {
            self.spare.push(bucket);
        } else {
            self.buckets[position] = bucket;
        }
    }
}

/// One step of an insertion sort, from the latest to the earliest.
#[inline(always)]
fn insert_sorted<E: Copy>(run: &mut Vec<(Time, E)>, entry: (Time, E)) {
    let mut place = run.len();
    run.push(entry);
    while let Some(&earlier) = run.get(place.wrapping_sub(1)).filter(|earlier| earlier.0 <= entry.0) {
        run[place] = earlier;
        place -= 1;
    }
    run[place] = entry;
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn leaves_by_time_and_then_by_arrival(steps in prop::collection::vec((0u64..4, prop_oneof![0u32..60, 0u32..12], 0usize..3), 0..600)) {
            let (mut queue, mut sorted) = (EventQueue::new(), BTreeSet::new());
            let pop = |queue: &mut EventQueue<usize>| queue.pop_due().or_else(|| queue.advance()).map(|event| (queue.now(), event));
            for (number, (delay, shift, pops)) in steps.into_iter().enumerate() {
                let time = queue.now() + Time(delay << shift);
                queue.push(time, number);
                sorted.insert((time, number));
                if pops == 0 {
                    prop_assert_eq!(pop(&mut queue), sorted.pop_first());
                }
            }
            prop_assert_eq!(std::iter::from_fn(|| pop(&mut queue)).collect::<Vec<_>>(), Vec::from_iter(sorted));
        }
    }
}
