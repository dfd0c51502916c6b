//! The mechanisms that can carry a message.

/// How a message travels. The library picks the transport; the machine gives it its costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Transport {
    /// The MPI library's point-to-point layer: shared memory in a node, the network between nodes.
    #[default]
    Mpi,
    /// The same for copies in host memory, in a job whose buffers lie on GPUs.
    MpiOnHost,
    /// Copies through a shared segment, guarded by flags. No MPI message is sent.
    SharedSegment,
    /// Work lists that the network adapter runs without the processor.
    Offload,
    /// Copies between a GPU and host memory.
    HostDevice,
    /// Local work of a GPU thread block, or of `1 / split` of its threads. A short call starts the block with only
    /// `1 / thinned` of them.
    GpuThreads { protocol: GpuProtocol, split: u8, thinned: u8, store: Store },
    /// A message between two thread blocks. A synchronous send completes when its slot is free again.
    GpuMessage { protocol: GpuProtocol, carrier: Carrier },
    /// Local work whose time is part of other work, or that a switch does as the data passes.
    Fused,
    /// A word from one strand of a rank to another, which costs nothing.
    Signal,
}

/// How a thread block learns that data has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString, strum::VariantArray)]
#[strum(ascii_case_insensitive)]
pub enum GpuProtocol {
    /// A flag with every 4 bytes.
    #[strum(serialize = "LL")]
    Ll,
    /// A flag with every 120 bytes.
    #[strum(serialize = "LL128")]
    Ll128,
    /// A memory fence and a counter after each slice.
    Simple,
}

impl GpuProtocol {
    /// Bytes on a link for each byte of payload.
    pub fn inflation(self) -> f64 {
        match self {
            GpuProtocol::Ll => 2.0,
            GpuProtocol::Ll128 => 128.0 / 120.0,
            GpuProtocol::Simple => 1.0,
        }
    }
}

/// Where a thread block writes its result. Between GPUs these stores are what loads the links; the
/// message that follows only announces the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Store {
    Own,
    /// Its own memory again, within a step that has begun.
    OwnFurther,
    /// `node` counts within the NVLink domain.
    NvLink {
        node: u8,
        gpu: u8,
    },
    /// Without NVLink. `through_host` forbids the short cut through a PCIe switch.
    Pcie {
        gpu: u8,
        through_host: bool,
    },
    /// Over NVLink to other GPUs, which all do likewise.
    Spread {
        copies: u8,
    },
    /// Through the NVLink switches: reading the sum over all GPUs, writing to all of them, or both.
    /// `heads` GPUs share this job.
    Switch {
        heads: u8,
        reduces: bool,
        multicasts: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Carrier {
    NvLink,
    Pcie,
    /// A counter in the switches' multicast memory.
    Multicast,
    /// From the memory of GPU `source`, which may be the sender's neighbour, between two NICs. `staged`
    /// data passes through host memory.
    Network {
        source: u8,
        nics: [u8; 2],
        staged: bool,
    },
    /// From the sender's NIC to switches that reduce. Whichever rank receives it stands in for them.
    IntoFabric {
        nic: u8,
    },
    /// From those switches to the receiver's NIC.
    OutOfFabric {
        nic: u8,
    },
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
