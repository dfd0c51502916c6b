//! What a machine's values were fitted to, and how well they fit.

use serde::{Deserialize, Serialize};

/// Written by `collsim calibrate`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Calibration {
    /// The name of the machine that was fitted. A file that starts from it inherits this record.
    pub machine: String,
    pub sources: Vec<String>,
    pub accuracy: Vec<Accuracy>,
}

/// Each of these has cost parameters of its own, so a fit to one says little about another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
pub enum Traffic {
    #[strum(to_string = "MPI")]
    Mpi,
    #[strum(to_string = "MPI on GPU buffers")]
    MpiOnGpus,
    #[strum(to_string = "NCCL")]
    Nccl,
}

/// Errors are medians of `|predicted / measured - 1|`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Accuracy {
    pub traffic: Traffic,
    pub collectives: Vec<String>,
    /// The fewest and the most.
    pub nodes: (u32, u32),
    pub points: usize,
    pub error: f64,
    /// With each node count predicted by a fit to the others. Absent if only one was measured.
    pub held_out_error: Option<f64>,
}

impl super::Machine {
    /// The recorded error of this machine's predictions, if it was calibrated for `traffic`.
    pub fn accuracy(&self, traffic: Traffic) -> Option<&Accuracy> {
        self.calibration.as_ref()?.accuracy.iter().find(|accuracy| accuracy.traffic == traffic)
    }
}
