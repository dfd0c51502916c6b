//! A library's configuration as the user gives it.

use std::path::PathBuf;

use crate::rules::han::HanRules;
use crate::rules::ml::MlConfig;
use crate::rules::nccl::tuner;
use crate::rules::tuned::TunedRules;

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
    pub preloaded: Preloaded,
}

/// Rules that stand in for the contents of the files that the settings name. They are not linted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Preloaded {
    pub han: Option<HanRules>,
    pub tuned: Option<TunedRules>,
    pub ml: Option<MlConfig>,
    pub tuner: Option<tuner::Rules>,
}
