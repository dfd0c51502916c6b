//! The data-flow checker: runs a call on symbolic data and proves that every rank ends with the right
//! bytes, each contribution exactly once, and in rank order if the operation is not commutative.

mod checker;
mod semantics;
#[cfg(test)]
mod tests;
mod value;

use checker::Checker;
pub use semantics::{Stretch, contributes, stretches};

use crate::comm::{Collectives, Detail, Hazard, HazardKind, Record, Runtime, WorldCall};

/// Above this many ranks [`trace`] follows no data: results such as allgather's grow as ranks squared.
pub const MAX_TRACED_DATA_RANKS: u32 = 512;

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    /// The messages, decisions, and the hazards that the library model itself reported.
    pub record: Record,
    /// What the checker found wrong.
    pub faults: Vec<Hazard>,
}

impl Verdict {
    pub fn is_correct(&self) -> bool {
        self.faults.is_empty() && self.record.hazards.is_empty()
    }

    /// The library's hazards, which name causes, or else the checker's faults, which name symptoms.
    pub fn hazards(&self) -> &[Hazard] {
        if self.record.hazards.is_empty() { &self.faults } else { &self.record.hazards }
    }
}

/// Runs `call` through `library` and checks all of its data.
pub fn check(library: &dyn Collectives, call: &WorldCall) -> Verdict {
    run(library, call, true)
}

/// Lists the messages of `call`, and checks its data where that is cheap.
pub fn trace(library: &dyn Collectives, call: &WorldCall) -> Verdict {
    run(library, call, call.ranks() <= MAX_TRACED_DATA_RANKS)
}

fn run(library: &dyn Collectives, call: &WorldCall, follows_data: bool) -> Verdict {
    let runtime = Runtime::new(Checker::new(call, follows_data), call.ranks(), Detail::Messages);
    let (record, hang) = match runtime.run(|comm| library.call(comm, call.arguments(comm.rank()))) {
        Ok(finished) => (finished.record, None),
        Err(deadlock) => {
            (runtime.take_record(), Some(Hazard { kind: HazardKind::Hang, cause: deadlock.to_string() }))
        }
    };
    let mut faults = runtime.executor::<Checker>().faults(record.completed);
    faults.extend(hang);
    Verdict { record, faults }
}
