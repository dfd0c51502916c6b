//! What a run leaves behind besides its time: decisions, hazards and messages.

use std::fmt;

use collsim_models::{Rank, Time};
use rustc_hash::FxHashMap;

use crate::Operation;

/// What a library picked for one call on one communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Choice {
    /// The communicator's place in the hierarchy, such as `world`, `intra_node` or `socket`.
    pub level: &'static str,
    pub operation: Operation,
    /// The size that the library decided on.
    pub bytes: u64,
    pub component: &'static str,
    pub algorithm: &'static str,
}

/// A choice with its reason. Repeats of one choice under one parent are recorded once.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub choice: Choice,
    /// Size of the communicator.
    pub ranks: u32,
    /// The rule file and line, parameter or fallback behind the choice.
    pub reason: String,
    /// Position of the decision whose algorithm made this call. Parents come before their children.
    pub parent: Option<usize>,
    /// The lowest observed rank that made the call, how often it did, and how long it spent in it.
    pub witness: Rank,
    pub calls: u64,
    pub time: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "title_case")]
pub enum HazardKind {
    Crash,
    Hang,
    /// The call returns an MPI or NCCL error.
    Error,
    Overrun,
    #[strum(serialize = "Wrong result")]
    WrongResult,
}

/// A way in which the real call goes wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hazard {
    pub kind: HazardKind,
    pub cause: String,
}

impl fmt::Display for Hazard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind.to_string().to_lowercase(), self.cause)
    }
}

/// How much of a run to record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// The decisions of rank 0.
    Summary,
    /// The decisions of all ranks.
    Decisions,
    /// Those, and every message.
    Messages,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub decisions: Vec<Decision>,
    pub hazards: Vec<Hazard>,
    /// False if the real call crashes or fails part-way, so that the rest is incomplete.
    pub completed: bool,
    /// Point-to-point messages, empty ones and those to self included.
    pub messages: u64,
    /// For each rank, `(destination, bytes)` in the order of posting. Empty below [`Detail::Messages`].
    pub sends: Vec<Vec<(Rank, u64)>>,
}

impl Record {
    /// The algorithms in one line: `han simple (tuned binomial, tuned ring)`.
    pub fn algorithm(&self) -> String {
        let names = |top: bool| {
            let mut names: Vec<String> = Vec::new();
            for decision in self.decisions.iter().filter(|decision| decision.parent.is_none() == top) {
                let name = format!("{} {}", decision.choice.component, decision.choice.algorithm);
                if !names.contains(&name) {
                    names.push(name);
                }
            }
            names.join(", ")
        };
        match (names(true), names(false)) {
            (top, _) if top.is_empty() => "none".into(),
            (top, nested) if nested.is_empty() => top,
            (top, nested) => format!("{top} ({nested})"),
        }
    }
}

/// Builds a [`Record`] during a run.
#[derive(Default)]
pub(super) struct Recorder {
    pub record: Record,
    positions: FxHashMap<(Option<usize>, u32, Choice), usize>,
}

impl Recorder {
    /// Returns the position of the decision.
    pub fn decide(
        &mut self,
        parent: Option<usize>,
        ranks: u32,
        witness: Rank,
        choice: Choice,
        reason: &dyn Fn() -> String,
    ) -> usize {
        let decisions = &mut self.record.decisions;
        let position = *self.positions.entry((parent, ranks, choice)).or_insert_with(|| {
            let (reason, calls, time) = (reason(), 0, Time::ZERO);
            decisions.push(Decision { choice, ranks, reason, parent, witness, calls, time });
            decisions.len() - 1
        });
        // The lowest rank is the likeliest to lead, so its times add up along one path.
        let decision = &mut decisions[position];
        if witness < decision.witness {
            (decision.witness, decision.calls, decision.time) = (witness, 0, Time::ZERO);
        }
        position
    }

    /// Keeps one hazard of each kind, as every rank and segment would report the same one.
    pub fn hazard(&mut self, kind: HazardKind, cause: impl FnOnce() -> String) {
        if self.record.hazards.iter().all(|known| known.kind != kind) {
            self.record.hazards.push(Hazard { kind, cause: cause() });
        }
    }
}
