//! What is inside a node. All nodes of a machine are alike.

use serde::{Deserialize, Serialize};

use super::Gpu;
use crate::{Bytes, Rate, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Node {
    pub cpu: Cpu,
    pub sockets: u32,
    pub numa_per_socket: u32,
    pub cores_per_numa: u32,
    /// Cores that share a last-level cache. The default is a whole NUMA domain.
    pub cores_per_cache: Option<u32>,
    pub core: Core,
    /// Memory bandwidth of one NUMA domain, reads and writes together.
    pub memory: Rate,
    /// What can leave or enter one socket.
    pub socket_link: Rate,
    pub latency: CoreLatency,
    /// The link of one GPU or NIC, and the uplink of one PCIe switch.
    pub pcie: Link,
    pub nic: Nic,
    pub nics: Vec<Attachment>,
    pub gpu: Gpu,
    pub gpus: Vec<Attachment>,
}

impl Default for Node {
    fn default() -> Node {
        Node {
            cpu: Cpu::default(),
            sockets: 1,
            numa_per_socket: 1,
            cores_per_numa: 1,
            cores_per_cache: None,
            core: Core::default(),
            memory: Rate::UNLIMITED,
            socket_link: Rate::UNLIMITED,
            latency: CoreLatency::default(),
            pcie: Link::default(),
            nic: Nic::default(),
            nics: vec![Attachment::default()],
            gpu: Gpu::default(),
            gpus: Vec::new(),
        }
    }
}

impl Node {
    pub fn numa_domains(&self) -> u32 {
        self.sockets * self.numa_per_socket
    }

    pub fn cores(&self) -> u32 {
        self.numa_domains() * self.cores_per_numa
    }

    pub fn socket_of(&self, numa: u32) -> u32 {
        numa / self.numa_per_socket
    }

    pub fn pcie_switches(&self) -> u32 {
        let switches = self.nics.iter().chain(&self.gpus).filter_map(|device| device.switch);
        switches.max().map_or(0, |last| last + 1)
    }

    /// How far apart two places are: 0 on one PCIe switch, 1 in one NUMA domain, 2 in one socket, else 3.
    pub fn separation(&self, a: Attachment, b: Attachment) -> u32 {
        if a.switch.is_some() && a.switch == b.switch {
            0
        } else if a.numa == b.numa {
            1
        } else if self.socket_of(a.numa) == self.socket_of(b.numa) {
            2
        } else {
            3
        }
    }
}

/// The host processor's family, as far as NCCL tells them apart when it plans.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cpu {
    Broadwell,
    /// Also Cascade Lake and Ice Lake.
    #[default]
    Skylake,
    SapphireRapids,
    EmeraldRapids,
    Amd,
    Power,
    Arm,
}

/// What one core can do alone. Rates count the bytes of the result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Core {
    pub copy_rate: Rate,
    pub reduce_rate: Rate,
    /// How much of a call's buffers stays in cache. That share runs at the cached rates and uses no
    /// memory bandwidth.
    pub cache: Bytes,
    /// A last-level cache. It adds to `cache`, in equal parts for the ranks that share it.
    pub shared_cache: Bytes,
    pub cached_copy_rate: Option<Rate>,
    pub cached_reduce_rate: Option<Rate>,
}

/// One-way latency between two cores, by the smallest thing that they share. Each defaults to the one
/// before it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CoreLatency {
    pub cache: Time,
    pub numa: Option<Time>,
    pub socket: Option<Time>,
    pub node: Option<Time>,
}

impl CoreLatency {
    /// Nearest first.
    pub fn by_distance(&self) -> [Time; 4] {
        let numa = self.numa.unwrap_or(self.cache);
        let socket = self.socket.unwrap_or(numa);
        [self.cache, numa, socket, self.node.unwrap_or(socket)]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Link {
    pub rate: Rate,
    pub latency: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Nic {
    pub model: String,
    pub rate: Rate,
    /// Paid at each end of a path.
    pub latency: Time,
    /// Least time between two messages that it sends.
    pub message_gap: Time,
}

/// Where a GPU or NIC is plugged in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Attachment {
    pub numa: u32,
    /// The PCIe switch that it hangs from, numbered from 0 within the node.
    pub switch: Option<u32>,
}
