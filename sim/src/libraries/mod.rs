//! What Open MPI and NCCL choose for a call, by version.

mod settings;

pub use settings::Settings;
