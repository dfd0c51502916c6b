//! A call's time over that with the starting configuration, from as few simulations as will do.

use collsim_models::{Result, Time};
use collsim_sim::engine::Rigour;
use collsim_sim::rules::Span;
use collsim_sim::rules::han::Level;

use super::bench::{Bench, Probe, Seen};
use super::config::{Config, File, Lookup};
use super::jobs::{FEW_NODES, FEW_RANKS, Role};
use crate::Setup;

/// A pipeline of over twice this many segments is timed with this many and with half; a rough one, of any more.
const PIPELINE_SEGMENTS: u64 = 16;

/// With buffers beyond any cache, and blocks beyond any protocol's threshold, the time of an algorithm is a
/// straight line in the size. That line is drawn from this size and four times it.
const LONG_BUFFER: u64 = 64 << 20;
const LONG_BLOCK: u64 = 256 << 10;

/// A configuration, and the library that has it.
#[derive(Clone, Copy)]
pub struct Loaded<'l> {
    pub config: &'l Config,
    pub setup: &'l Setup,
}

impl Bench<'_> {
    /// Two smaller sizes from whose times that of a long call may follow.
    fn anchors(&self, probe: Probe, seen: &Seen) -> Option<[u64; 2]> {
        let ranks = self.jobs[probe.job].ranks();
        if let Some(segment) = seen.segment {
            let sizes = [PIPELINE_SEGMENTS / 2 * segment, PIPELINE_SEGMENTS * segment];
            let longest_run = if seen.rigour == Rigour::Rough { sizes[1] } else { 2 * sizes[1] };
            return (probe.size > longest_run).then_some(sizes);
        }
        let blocks = if probe.operation.collective.is_blockwise() { ranks.next_power_of_two() } else { 1 };
        let size = (LONG_BUFFER / u64::from(blocks)).max(LONG_BLOCK);
        (ranks > FEW_RANKS / 4 && probe.size > 4 * size).then_some([size, 4 * size])
    }

    /// The time up to `limit`, which for a long call is drawn from two shorter ones that run alike.
    pub fn drawn_time(
        &self,
        limit: Time,
        Loaded { config, setup }: Loaded,
        probe: Probe,
        seen: &Seen,
    ) -> Result<Option<Time>> {
        let is_plain = !seen.is_hazard && !self.effort.exact && !self.measured.contains_key(&seen.print);
        let Some(sizes) = self.anchors(probe, seen).filter(|_| is_plain) else {
            return self.time_up_to(limit, setup, probe, seen);
        };
        let [short, long] = sizes.map(|size| Probe { size, ..probe });
        let pinned = self.pinned(config, probe, seen)?;
        let (whole, setup) = (setup, pinned.as_ref().unwrap_or(setup));
        let alike = [self.look(setup, short)?, self.look(setup, long)?];
        let is_alike = |other: &Seen| {
            other.segment == seen.segment
                && (seen.segment.is_some() || (other.grounds, other.work) == (seen.grounds, seen.work))
                && !self.measured.contains_key(&other.print)
        };
        if !alike.iter().all(is_alike) {
            return self.time_up_to(limit, whole, probe, seen);
        }
        let times = (self.time(setup, short, &alike[0])?, self.time(setup, long, &alike[1])?);
        let (Some(short), Some(long)) = times else { return Ok(None) };
        let steps = (probe.size - sizes[1]) as f64 / (sizes[1] - sizes[0]) as f64;
        Ok(Some(long + Time::from_ps((long - short).0 as f64 * steps)))
    }

    /// The library in which shorter calls too take HAN's pipeline, if rules lead some of them elsewhere.
    fn pinned(&self, config: &Config, probe: Probe, seen: &Seen) -> Result<Option<Setup>> {
        let top = seen.lookups.iter().find(|lookup| lookup.knob.file == File::Han && seen.segment.is_some());
        let Some(top) = top.filter(|top| config.blocks.contains_key(&config.key(top.knob, top.ranks))) else {
            return Ok(None);
        };
        let mut pinned = config.narrowed(self.jobs[probe.job].sizes());
        pinned.set(config.key(top.knob, top.ranks), Span::ALL, config.answer(top));
        self.load(&pinned, probe.job).map(Some)
    }

    /// The time of `seen` over that of the starting configuration. Infinite if either is not known; and it may
    /// be if it is above `worst`.
    pub fn ratio(&self, loaded: Loaded, probe: Probe, [start, seen]: [&Seen; 2], worst: f64) -> Result<f64> {
        if seen.print == start.print {
            return Ok(1.0);
        }
        if self.is_like_smaller_jobs(loaded.config, probe, seen) {
            return Ok(1.0);
        }
        if seen.segment.is_none()
            && !self.measured.contains_key(&seen.print)
            && !self.can_simulate(loaded.setup, probe, seen)?
        {
            return Ok(f64::INFINITY);
        }
        let blank = Loaded { config: self.blank, setup: self.start };
        let Some(before) = self.drawn_time(Time::NEVER, blank, probe, start)? else {
            return Ok(f64::INFINITY);
        };
        let limit =
            if worst.is_finite() { Time::from_ps(before.0.max(1) as f64 * worst) } else { Time::NEVER };
        let after = self.drawn_time(limit, loaded, probe, seen)?;
        Ok(after.map_or(f64::INFINITY, |after| after.0.max(1) as f64 / before.0.max(1) as f64))
    }

    /// Whether a call on a large job that is only guarded has changed within the nodes alone. The smaller jobs show
    /// what that does.
    pub fn is_like_smaller_jobs(&self, config: &Config, probe: Probe, seen: &Seen) -> bool {
        let job = &self.jobs[probe.job];
        let is_local =
            |lookup: &Lookup| lookup.knob.level == Level::IntraNode || config.answer(lookup).is_none();
        job.role == Role::Guard
            && job.nodes > FEW_NODES
            && job.ranks() > FEW_RANKS
            && seen.lookups.iter().all(is_local)
            && !seen.collectives.meets(self.blank.changed_collectives(config))
    }

    /// What `config` decides for a probe, and the [ratio](Self::ratio) of its time.
    pub fn try_out(&self, config: &Config, probe: Probe, start: &Seen, worst: f64) -> Result<(Seen, f64)> {
        self.try_loaded(Loaded { config, setup: &self.load(config, probe.job)? }, probe, start, worst)
    }

    pub fn try_loaded(&self, loaded: Loaded, probe: Probe, start: &Seen, worst: f64) -> Result<(Seen, f64)> {
        let seen = self.look(loaded.setup, probe)?;
        let ratio = self.ratio(loaded, probe, [start, &seen], worst)?;
        Ok((seen, ratio))
    }
}
