//! NCCL's configuration: its environment variables, `nccl.conf`, and the CSV of a tuner plugin.

mod conf;
mod filter;
mod names;
#[cfg(test)]
mod tests;
pub mod tuner;
mod variables;
mod version;

pub use conf::read_conf;
pub use filter::Filter;
pub use names::{Algorithm, Function, PathClass};
pub use variables::{Number, Variables};
pub use version::Version;

/// Every variable that NCCL reads starts with this.
pub const PREFIX: &str = "NCCL_";
