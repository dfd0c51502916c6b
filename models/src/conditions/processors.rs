//! How long work really takes on processors that are slow, or that the operating system interrupts.

use std::ops::Range;

use crate::machine::Detours;
use crate::random::{Dice, Purpose};
use crate::{Buffers, Cluster, Rank, Time};

/// Going through the detours of longer work would take long, and they average out.
const LONG_WORK: Time = Time::from_ns(10_000_000_000);

/// Each rank's core has the rank's number, and the processors of further strands have higher ones.
pub struct Processors {
    sources: Vec<Detours>,
    dice: Dice,
    all: Vec<Processor>,
    /// If so, further strands are thread blocks and streams, which have no noise. Else they are threads.
    forks_on_gpus: bool,
}

#[derive(Clone)]
struct Processor {
    rank: Rank,
    slowdown: f64,
    /// A stretch of time that is known to have no detour.
    quiet: Range<Time>,
}

const ALWAYS: Range<Time> = Time::ZERO..Time::NEVER;

impl Processors {
    /// `None` if all work takes just its own time.
    pub fn disturbed(cluster: &Cluster) -> Option<Box<Processors>> {
        let core = |rank| Processor { rank, slowdown: cluster.slowdown(rank), quiet: Time::ZERO..Time::ZERO };
        cluster.disturbs_processors().then(|| {
            Box::new(Processors {
                sources: cluster.machine().noise.detours.clone(),
                dice: Dice::new(cluster.seed(), Purpose::Detours),
                all: (0..cluster.ranks()).map(core).collect(),
                forks_on_gpus: cluster.buffers() == Buffers::Gpu,
            })
        })
    }

    /// A new strand is as slow as the one that starts it.
    pub fn fork(&mut self, parent: u32, child: u32) {
        let mut new = self.all[parent as usize].clone();
        if self.forks_on_gpus {
            new.quiet = ALWAYS;
        }
        match self.all.get_mut(child as usize) {
            Some(reused) => *reused = new,
            None => self.all.push(new),
        }
    }

    /// When work ends that can begin at `start`, and that takes `duration` on a healthy processor.
    #[inline(never)]
    pub fn finish(&mut self, processor: u32, mut start: Time, duration: Time) -> Time {
        let Processor { rank, slowdown, ref quiet } = self.all[processor as usize];
        let mut left = Time::from_ps(duration.0 as f64 * slowdown);
        if quiet.start <= start && start + left < quiet.end {
            return start + left;
        }
        if left > LONG_WORK {
            return start + self.on_average(left);
        }
        while start + left < Time::NEVER {
            let detour = self.next_detour(rank, start);
            if start + left < detour.start {
                self.all[processor as usize].quiet = start..detour.start;
                break;
            }
            (left, start) = (left - (detour.start - start), detour.end);
        }
        start + left
    }

    fn on_average(&self, work: Time) -> Time {
        let free: f64 = self.sources.iter().map(|source| 1.0 - source.load()).product();
        Time::from_ps(work.0 as f64 / free)
    }

    /// What the operating system takes from a rank's core within a stretch of time.
    pub fn stolen(&self, rank: Rank, mut within: Range<Time>) -> Time {
        let mut stolen = Time::ZERO;
        let length = within.end - within.start;
        if length > LONG_WORK {
            return length - Time::from_ps((length.0 as f64).powi(2) / self.on_average(length).0 as f64);
        }
        while !within.is_empty() {
            let detour = self.next_detour(rank, within.start);
            stolen += detour.end.min(within.end) - detour.start.max(within.start);
            within.start = detour.end;
        }
        stolen
    }

    fn next_detour(&self, rank: Rank, time: Time) -> Range<Time> {
        let detours = (0u32..)
            .zip(&self.sources)
            .map(|(number, source)| source.next(self.dice.of(rank).of(number), time));
        detours.min_by_key(|detour| detour.start).unwrap_or(Time::NEVER..Time::NEVER)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{Binding, Machine, MapBy, Placement};

    fn noisy(detours: &str, ranks: u32) -> Box<Processors> {
        let machine =
            Machine::from_ron(&format!(r#"(base: "reference", noise: (detours: {detours}))"#)).unwrap();
        let placement = Placement::even(ranks, 1, MapBy::Core).unwrap();
        Processors::disturbed(&Cluster::new(machine.into(), placement, &Binding::default()).unwrap()).unwrap()
    }

    #[test]
    fn long_work_loses_the_share_of_the_noise() {
        let end = noisy(r#"["50 us every 1 ms"]"#, 1).finish(0, Time::ZERO, Time::from_us(950e3));
        assert!((end.as_us() - 1e6).abs() < 150.0, "{end}");
    }

    #[test]
    fn that_share_of_the_cores_is_away_at_time_zero() {
        let mut cores = noisy(r#"["100 us every 1 ms"]"#, 10_000);
        let away =
            (0..10_000).filter(|&rank| cores.finish(rank, Time::ZERO, Time::ZERO) > Time::ZERO).count();
        // The standard deviation is 30.
        assert!((900..1100).contains(&away), "{away}");
    }

    proptest! {
        #[test]
        fn work_ends_at_the_same_time_in_one_piece_or_two(start in 0..1u64 << 30, a in 0..1u64 << 28, b in 0..1u64 << 28) {
            let mut core = noisy(r#"["exponential(5 us) every 40 us", "pareto(20 us, 2) every 300 us"]"#, 1);
            let (start, a, b) = (Time(start), Time(a), Time(b));
            let middle = core.finish(0, start, a);
            let end = core.finish(0, middle, b);
            prop_assert_eq!(end, core.finish(0, start, a + b));
            prop_assert_eq!(end - start, a + b + core.stolen(0, start..end));
        }
    }
}
