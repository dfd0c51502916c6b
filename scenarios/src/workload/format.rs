//! A workload as a scenario file writes it.

use std::num::{NonZeroU32, NonZeroU64};
use std::str::FromStr;

use collsim_models::document::deserialize_from_text;
use collsim_models::{Bytes, Diagnostic, Time};
use collsim_sim::Operation;
use serde::{Deserialize, Deserializer, de};

use crate::fields::{Datatype, Named, from_text, pairs};

pub(super) const WORLD: &str = "world";
pub(super) const NODE: &str = "node";
pub(super) const RAIL: &str = "rail";

/// Every rank takes every step.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Step {
    Compute(Time),
    /// The rank goes on when the call has ended.
    Call(CallStep),
    /// The call runs in the background.
    Start(CallStep),
    /// For all started calls of this name.
    Wait(String),
    Repeat {
        times: NonZeroU64,
        steps: Vec<Step>,
    },
}

impl Step {
    /// What a `Wait` for it says, if it is a `Start`.
    pub(super) fn started_name(&self) -> Option<String> {
        if let Step::Start(call) = self { Some(call.name()) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CallStep {
    #[serde(deserialize_with = "deserialize_from_text")]
    pub collective: Operation,
    /// The whole buffer of a rank.
    pub size: Option<Bytes>,
    /// Instead, the part of it that goes to or comes from one rank.
    pub block: Option<Bytes>,
    /// Axes of the grid, joined by commas.
    pub on: Option<String>,
    pub name: Option<String>,
    #[serde(default, deserialize_with = "from_text")]
    pub datatype: Option<Named<Datatype>>,
    pub root: Option<u32>,
}

impl CallStep {
    pub(super) fn name(&self) -> String {
        self.name.clone().unwrap_or_else(|| self.collective.to_string())
    }

    pub(super) fn on(&self) -> &str {
        self.on.as_deref().unwrap_or(WORLD)
    }
}

/// The ranks as a grid with named axes, the first of which counts fastest. One axis may be of the length
/// that is left.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grid(pub(super) Vec<(String, Option<NonZeroU32>)>);

impl<'de> Deserialize<'de> for Grid {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Grid, D::Error> {
        let mut axes: Vec<(String, Option<NonZeroU32>)> = Vec::new();
        for (name, text) in pairs(deserializer)? {
            let (name, length) = (name.trim().to_lowercase(), text.trim().parse().ok());
            let problem = match length {
                _ if name.is_empty() || name.contains(',') => "needs a name without commas",
                _ if [WORLD, NODE, RAIL].contains(&&*name) => "has the name of a built-in communicator",
                _ if axes.iter().any(|(other, _)| *other == name) => "is given twice",
                None if !text.trim().eq_ignore_ascii_case("rest") => "needs a length above 0, or \"rest\"",
                None if axes.iter().any(|(_, other)| other.is_none()) => "is the second to take the rest",
                _ => {
                    axes.push((name, length));
                    continue;
                }
            };
            return Err(de::Error::custom(format!("the axis `{name}` {problem}")));
        }
        Ok(Grid(axes))
    }
}

/// When an MPI library works on calls in the background.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Progress {
    /// Only while the rank is in some call or wait.
    #[default]
    Calls,
    /// Also at this interval while it computes, as with `MPI_Test`.
    Every(Time),
    /// Always, on another core.
    Thread,
}

impl FromStr for Progress {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Progress, Diagnostic> {
        match &*text.trim().to_lowercase() {
            "calls" => Ok(Progress::Calls),
            "thread" => Ok(Progress::Thread),
            other => {
                other.parse().ok().filter(|&time| time > Time::ZERO).map(Progress::Every).ok_or_else(|| {
                    Diagnostic::error(format!("unknown progress `{text}`"))
                        .help("choose calls, thread, or an interval above 0 such as 100 us")
                        .suggest(text, ["calls", "thread"])
                })
            }
        }
    }
}
