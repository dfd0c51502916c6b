//! The mechanisms that can carry a message.

/// How a message travels. The library picks the transport; the machine gives it its costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Transport {
    /// The MPI library's point-to-point layer: shared memory in a node, the network between nodes.
    #[default]
    Mpi,
    /// Copies through a shared segment, guarded by flags. No MPI message is sent.
    SharedSegment,
    /// Work lists that the network adapter runs without the processor.
    Offload,
    /// Copies between a GPU and host memory.
    HostDevice,
}

/// Where a job's send and receive buffers lie.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    serde::Serialize,
    serde::Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Buffers {
    #[default]
    Host,
    Gpu,
}
