//! What a real run measures, on which of its ranks and for how long. The backend does the running.

mod data;
mod launch;
mod probe;
mod row;
mod sampling;
#[cfg(test)]
mod tests;
mod variant;

pub use data::{Data, Operator};
pub use launch::{Job, Launch, Site};
pub use probe::GpuCost;
pub use row::{Row, predict};
pub use sampling::{Batch, Limits, Timing};
pub use variant::{Algorithms, Installed, Variant};
