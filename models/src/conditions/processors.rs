//! How long work really takes on processors that are slow, or that the operating system interrupts.

use std::ops::Range;

use crate::machine::Detours;
use crate::random::{Dice, Purpose};
use crate::{Cluster, Rank, Time};

/// Each rank's core has the rank's number. Thread blocks have higher ones, and no noise.
pub struct Processors {
    sources: Vec<Detours>,
    dice: Dice,
    slowdowns: Vec<f64>,
    /// For each core, a stretch of time that is known to have no detour.
    quiet: Vec<Range<Time>>,
}

impl Processors {
    /// `None` if all work takes just its own time.
    pub fn disturbed(cluster: &Cluster) -> Option<Box<Processors>> {
        cluster.disturbs_processors().then(|| {
            let sources = cluster.machine().noise.detours.clone();
            let noisy_cores = if sources.is_empty() { 0 } else { cluster.ranks() as usize };
            Box::new(Processors {
                sources,
                dice: Dice::new(cluster.seed(), Purpose::Detours),
                slowdowns: (0..cluster.ranks()).map(|rank| cluster.slowdown(rank)).collect(),
                quiet: vec![Time::ZERO..Time::ZERO; noisy_cores],
            })
        })
    }

    /// A new strand is as slow as the one that starts it.
    pub fn fork(&mut self, parent: u32, child: u32) {
        self.slowdowns.resize(self.slowdowns.len().max(child as usize + 1), 1.0);
        self.slowdowns[child as usize] = self.slowdowns[parent as usize];
    }

    /// When work ends that can begin at `start`, and that takes `duration` on a healthy processor.
    #[inline(never)]
    pub fn finish(&mut self, processor: u32, mut start: Time, duration: Time) -> Time {
        let mut left = Time::from_ps(duration.0 as f64 * self.slowdowns[processor as usize]);
        let Some(known) = self.quiet.get(processor as usize) else { return start + left };
        if known.start <= start && start + left < known.end {
            return start + left;
        }
        while start + left < Time::NEVER {
            let detour = self.next_detour(processor, start);
            if start + left < detour.start {
                self.quiet[processor as usize] = start..detour.start;
                break;
            }
            (left, start) = (left - (detour.start - start), detour.end);
        }
        start + left
    }

    /// What the operating system takes from a rank's core within a stretch of time.
    pub fn stolen(&self, rank: Rank, mut within: Range<Time>) -> Time {
        let mut stolen = Time::ZERO;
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
