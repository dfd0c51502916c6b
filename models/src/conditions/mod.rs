//! The state that a job finds its machine in: slow and failed parts, late ranks and other jobs.

mod health;
mod part;
mod processors;

use std::str::FromStr;

pub(crate) use health::Health;
pub use part::{Kind, Part};
pub use processors::Processors;

use crate::Time;
use crate::random::{Distribution, Share};

/// Other jobs never take more of a link than this.
pub(crate) const MOST_BACKGROUND: f64 = 0.95;

/// The default is a healthy machine that the job has to itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conditions {
    pub slow: Vec<Slow>,
    pub failed: Vec<Part>,
    pub late: Vec<Late>,
    /// What other jobs take of each link between switches.
    pub background: Option<Distribution<Share>>,
    /// The job gets random nodes from among this many.
    pub scattered_over: Option<u32>,
}

impl Conditions {
    /// Whether the seed matters.
    pub fn are_random(&self) -> bool {
        self.scattered_over.is_some()
            || self.late.iter().any(|late| late.by.is_random())
            || self.background.as_ref().is_some_and(Distribution::is_random)
    }

    /// The links and switches that are slow or have failed, each with the speed that it has left.
    pub(crate) fn fabric_damage(&self) -> Vec<(&Part, f64)> {
        let slow = self.slow.iter().map(|slow| (&slow.part, slow.speed.0));
        let all = slow.chain(self.failed.iter().map(|part| (part, 0.0)));
        all.filter(|(part, _)| matches!(part.kind, Kind::Link | Kind::Switch)).collect()
    }
}

/// A part that runs at a share of its speed: `nic:3/0=50%`.
#[derive(Clone, Debug, PartialEq)]
pub struct Slow {
    pub part: Part,
    pub speed: Share,
}

impl FromStr for Slow {
    type Err = String;

    fn from_str(text: &str) -> Result<Slow, String> {
        let (part, speed) = text
            .split_once('=')
            .ok_or_else(|| format!("`{text}` needs the speed that is left, as in `nic:3/0=50%`"))?;
        let slow = Slow { part: part.parse()?, speed: speed.parse()? };
        if slow.speed.0 < 1e-4 { Err(format!("`{text}` needs a speed of at least 0.01%")) } else { Ok(slow) }
    }
}

/// Ranks that enter each call late: `rank:5=100 us`, or all of them: `exponential(10 us)`.
#[derive(Clone, Debug, PartialEq)]
pub struct Late {
    pub ranks: Option<Part>,
    pub by: Distribution<Time>,
}

impl FromStr for Late {
    type Err = String;

    fn from_str(text: &str) -> Result<Late, String> {
        Ok(match text.split_once('=') {
            Some((ranks, by)) => Late { ranks: Some(ranks.parse()?), by: by.parse()? },
            None => Late { ranks: None, by: text.parse()? },
        })
    }
}
