//! NCCL's configuration: its environment variables, `nccl.conf`, and the CSV of a tuner plugin.

mod conf;
mod names;
#[cfg(test)]
mod tests;
pub mod tuner;
mod variables;
mod version;

pub use conf::read_conf;
pub use names::{Algorithm, Function, PathClass};
pub use variables::{Filter, Number, Variables};
pub use version::Version;

/// Every variable that NCCL reads starts with this.
pub const PREFIX: &str = "NCCL_";
