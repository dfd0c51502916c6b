//! What makes one run on a machine differ from the next.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Time;
use crate::document::serde_as_text;
use crate::random::{Dice, Distribution};

/// Every detour is simulated, and no real source comes more often.
const SHORTEST_PERIOD: Time = Time::from_ns(10_000);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Noise {
    /// Each message is delayed by a uniformly random time up to this.
    pub latency_jitter: Time,
    /// What the operating system takes from the core of every rank.
    pub detours: Vec<Detours>,
}

/// One source of system noise, such as a timer tick or a daemon: `25 us every 1 ms`. It strikes once in
/// each period, at a random moment, and for no longer than a period.
#[derive(Clone, Debug, PartialEq)]
pub struct Detours {
    length: Distribution<Time>,
    period: Time,
}

impl Detours {
    /// The share of a core's time that they take.
    pub fn load(&self) -> f64 {
        self.length.mean().0 as f64 / self.period.0 as f64
    }

    /// Of those that end after `time`, the one that starts first. One may be under way at time zero.
    pub(crate) fn next(&self, dice: Dice, time: Time) -> Range<Time> {
        let period = self.period;
        let in_period = |number: u64| {
            let dice = dice.of(number);
            let start = period * number + Time::from_ps(dice.fraction() * period.0 as f64);
            let end = start + self.length.draw(dice.of(0u32)).min(period);
            // Period 0 is the one before time zero.
            if end == Time::NEVER { end..end } else { start - period..end - period }
        };
        let mut detours = (time.0 / period.0..).map(in_period);
        detours.find(|detour| detour.end > time || detour.end == Time::NEVER).expect("time is finite")
    }
}

impl FromStr for Detours {
    type Err = String;

    fn from_str(text: &str) -> Result<Detours, String> {
        let lower = text.to_lowercase();
        let (length, period) = lower
            .split_once("every")
            .ok_or_else(|| format!("`{text}` is not a source of noise such as `25 us every 1 ms`"))?;
        let detours = Detours { length: length.parse()?, period: period.parse()? };
        if detours.period < SHORTEST_PERIOD {
            return Err(format!("`{text}` needs a period of at least {SHORTEST_PERIOD}"));
        }
        Ok(detours)
    }
}

impl fmt::Display for Detours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} every {}", self.length, self.period)
    }
}

serde_as_text!(Detours);

impl Noise {
    pub(super) fn validate(&self) -> Result<(), super::Invalid> {
        let load: f64 = self.detours.iter().map(Detours::load).sum();
        super::Invalid::unless(self.detours.len() <= 16, "noise.detours", "may list 16 sources at most")?;
        super::Invalid::unless(load <= 0.5, "noise.detours", "may take half of a core's time at most")
    }
}
