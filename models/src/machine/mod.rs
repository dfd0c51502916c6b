//! The description of a machine, as its RON file gives it.
//!
//! Every value is a physical quantity. A time that is left out is zero and a rate that is left out is
//! unlimited, so a file states only what matters.

mod accuracy;
mod file;
mod gpu;
mod hosts;
mod mpi;
mod node;
mod noise;
pub mod presets;
mod validate;
mod values;

pub use accuracy::{Accuracy, Calibration, Traffic};
pub use gpu::{Gpu, GpuNetwork, Kernel, NvLink, ThreadBlock, Wiring};
pub use mpi::{AcrossSockets, Buffered, FreshPages, Mpi, Protocol, Tcp, ZeroCopy};
pub use node::{Attachment, Core, CoreLatency, Cpu, Link, Nic, Node};
pub use noise::{Detours, Noise};
use serde::{Deserialize, Serialize};
pub use validate::Invalid;

use crate::fabric::Fabric;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Machine {
    /// Format version of the file.
    pub version: Option<u32>,
    /// Presets or files whose values this one starts from, later ones on top. Empty once loaded.
    #[serde(deserialize_with = "file::one_or_many", skip_serializing_if = "Vec::is_empty")]
    pub base: Vec<String>,
    pub name: String,
    pub description: String,
    /// Nodes installed, if the fabric cannot grow with the job.
    pub nodes: Option<u32>,
    /// The names of the nodes in their order, as a host list. A `Graph` fabric has its own.
    pub hosts: String,
    /// Ranks on a node unless the job says otherwise. The default is one for each GPU, or else each core.
    pub ranks_per_node: Option<u32>,
    pub node: Node,
    pub fabric: Fabric,
    pub mpi: Mpi,
    pub noise: Noise,
    pub calibration: Option<Calibration>,
}

impl Machine {
    pub fn default_ranks_per_node(&self) -> u32 {
        let gpus = self.node.gpus.len() as u32;
        self.ranks_per_node.unwrap_or(if gpus > 0 { gpus } else { self.node.cores() })
    }
}
