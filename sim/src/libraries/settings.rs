//! A library's configuration as the user gives it.

use std::path::PathBuf;

/// Unread and unchecked; each library interprets its own part, and names what it cannot use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// `mpirun --mca NAME VALUE`. A later entry beats an earlier one.
    pub mca: Vec<(String, String)>,
    /// `mca-params.conf` and tune files.
    pub mca_files: Vec<PathBuf>,
    /// Environment variables. A later entry beats an earlier one, and all beat `env_files`.
    pub env: Vec<(String, String)>,
    /// Shell scripts of `export NAME=VALUE` lines, and `nccl.conf` files.
    pub env_files: Vec<PathBuf>,
    /// Info keys of the communicator.
    pub info: Vec<(String, String)>,
    pub han_rules: Option<PathBuf>,
    pub tuned_rules: Option<PathBuf>,
    pub ml_config: Option<PathBuf>,
    /// The composition of the `generic` library.
    pub plan: Option<String>,
}
