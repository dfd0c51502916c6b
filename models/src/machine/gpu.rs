//! A node's GPUs, which are all alike, and the links between them.

use serde::{Deserialize, Serialize};

use super::{Invalid, Link, Node};
use crate::{Bytes, GpuProtocol, Rate, Time};

const MAX_LINKS: u32 = 256;
const MAX_DOMAIN_NODES: u32 = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Gpu {
    pub model: String,
    /// CUDA's, without the dot: 80 for A100 and 90 for H100.
    pub compute_capability: u32,
    /// Memory bandwidth, reads and writes together.
    pub memory: Rate,
    pub nvlink: NvLink,
    /// A direct link to the processor, such as NVLink-C2C. Without one the GPU has the node's `pcie`.
    pub c2c: Option<Link>,
    /// The most that one GPU can send to another through a processor's PCIe ports or host memory.
    pub through_host: Rate,
    /// The same to a GPU of another socket.
    pub across_sockets: Rate,
    pub kernel: Kernel,
    /// What one thread block can do alone, with each of NCCL's protocols.
    pub ll: ThreadBlock,
    pub ll128: ThreadBlock,
    pub simple: ThreadBlock,
    /// The latency of one load and store of 8 bytes by each thread. A block that is started with fewer threads
    /// makes more of these passes.
    pub ll_pass: Time,
    pub network: GpuNetwork,
    /// For the host to start a copy to, from or between GPUs, and to see that it has ended.
    pub copy_latency: Time,
    /// For the host to read or write an eager MPI message in GPU memory. The default is `copy_latency`;
    /// GDRCopy makes it less.
    pub eager_copy_latency: Option<Time>,
}

impl Default for Gpu {
    fn default() -> Gpu {
        Gpu {
            model: String::new(),
            compute_capability: 80,
            memory: Rate::UNLIMITED,
            nvlink: NvLink::default(),
            c2c: None,
            through_host: Rate::UNLIMITED,
            across_sockets: Rate::UNLIMITED,
            kernel: Kernel::default(),
            ll: ThreadBlock::default(),
            ll128: ThreadBlock::default(),
            simple: ThreadBlock::default(),
            ll_pass: Time::ZERO,
            network: GpuNetwork::default(),
            copy_latency: Time::ZERO,
            eager_copy_latency: None,
        }
    }
}

impl Gpu {
    pub fn thread_block(&self, protocol: GpuProtocol) -> &ThreadBlock {
        match protocol {
            GpuProtocol::Ll => &self.ll,
            GpuProtocol::Ll128 => &self.ll128,
            GpuProtocol::Simple => &self.simple,
        }
    }
}

/// NVLink, or another vendor's links between GPUs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NvLink {
    pub wiring: Wiring,
    /// Of one GPU.
    pub links: u32,
    /// The payload that one link carries.
    pub rate: Rate,
    /// From one GPU's store until another can see it.
    pub latency: Time,
    /// Present if the switches can reduce and multicast (NVLS). `rate` is then for one link again, and
    /// `latency` is that of one such operation.
    pub multicast: Option<Link>,
    /// Consecutive nodes whose GPUs share the switches, such as 18 in an NVL72 rack. The default is one.
    pub domain_nodes: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wiring {
    /// The GPUs reach each other over PCIe alone.
    #[default]
    Absent,
    /// A GPU's links are divided equally among the other GPUs of its node.
    Mesh,
    /// Every link goes to switches that never block.
    Switch,
    /// Two GPUs and the number of links between them, for each pair that has any.
    Pairs(Vec<(u32, u32, u32)>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kernel {
    /// Host time to queue one collective. It overlaps with the kernels queued before.
    pub launch: Time,
    /// From the end of one kernel until the next one of the stream moves data.
    pub start: Time,
    /// What each further thread block adds to that, where blocks fetch their work from the host in turn.
    pub block_start: Time,
}

/// Rates count the payload that passes through the block. Work that a part of its threads does is slower
/// in proportion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ThreadBlock {
    /// To see that data has come, pass it on and signal that, however little it is.
    pub step: Time,
    pub copy_rate: Rate,
    pub reduce_rate: Rate,
    /// Of either, when the result goes to another GPU.
    pub send_rate: Rate,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GpuNetwork {
    /// Whether a nearby NIC can read and write GPU memory (GPUDirect RDMA).
    pub direct: bool,
    /// Whether the site lets that pass through a processor, as `NCCL_NET_GDR_LEVEL=PHB` does.
    pub direct_through_host: bool,
    /// The most that NICs can read from one GPU, and write to it.
    pub direct_rate: Rate,
    /// The same for data that is staged in host memory.
    pub staged_rate: Rate,
    /// Whether the bytes of a message arrive in order. If not, the network's plugin leaves NCCL only its
    /// Simple protocol.
    pub in_order: bool,
    /// What the host threads that drive the NICs for the GPUs add to a message, both ends together.
    pub proxy_latency: Time,
    /// Their time for each message; a GPU's messages take turns.
    pub proxy_gap: Time,
    /// How fast they check LL's flags, which they do before they send.
    pub flag_rate: Rate,
    /// Present if they copy messages up to this size into a NIC's command.
    pub inline_limit: Option<Bytes>,
    /// Their further time for such a message, if it lies in GPU memory.
    pub inline_copy: Time,
    /// For the NIC to fetch any other message.
    pub fetch: Time,
    /// Present if larger messages wait for the receiver to ask for them, as on Slingshot.
    pub eager_limit: Option<Bytes>,
    /// The proxy thread's further time for such a message, beside the round trip.
    pub rendezvous: Time,
    /// To make sure that received data has reached GPU memory.
    pub flush: Time,
    /// Present if the fabric's switches can reduce (SHARP): the rate through one NIC, and the latency of
    /// one reduction.
    pub reduction: Option<Link>,
}

impl Default for GpuNetwork {
    fn default() -> GpuNetwork {
        GpuNetwork {
            direct: true,
            direct_through_host: false,
            direct_rate: Rate::UNLIMITED,
            staged_rate: Rate::UNLIMITED,
            in_order: true,
            proxy_latency: Time::ZERO,
            proxy_gap: Time::ZERO,
            flag_rate: Rate::UNLIMITED,
            inline_limit: None,
            inline_copy: Time::ZERO,
            fetch: Time::ZERO,
            eager_limit: None,
            rendezvous: Time::ZERO,
            flush: Time::ZERO,
            reduction: None,
        }
    }
}

impl Node {
    /// The links over which one GPU can send straight to another of its node.
    pub fn nvlinks_between(&self, a: u32, b: u32) -> u32 {
        let nvlink = &self.gpu.nvlink;
        match &nvlink.wiring {
            _ if a == b => 0,
            Wiring::Absent => 0,
            Wiring::Mesh => nvlink.links / (self.gpus.len() as u32).saturating_sub(1).max(1),
            Wiring::Switch => nvlink.links,
            Wiring::Pairs(pairs) => {
                pairs.iter().find(|&&(x, y, _)| (x, y) == (a, b) || (y, x) == (a, b)).map_or(0, |pair| pair.2)
            }
        }
    }

    /// The GPU that best joins two which have no link of their own.
    pub fn nvlink_relay(&self, a: u32, b: u32) -> Option<u32> {
        let links = |via: &u32| self.nvlinks_between(a, *via).min(self.nvlinks_between(*via, b));
        (0..self.gpus.len() as u32).rev().filter(|via| links(via) > 0).max_by_key(links)
    }

    /// A GPU's link to the processor and the NICs.
    pub fn gpu_host_link(&self) -> Link {
        self.gpu.c2c.unwrap_or(self.pcie)
    }

    pub(super) fn validate_gpu(&self) -> Result<(), Invalid> {
        let (nvlink, gpus) = (&self.gpu.nvlink, self.gpus.len() as u32);
        let (capability, key) = (self.gpu.compute_capability, "node.gpu.compute_capability");
        Invalid::unless((30..1000).contains(&capability), key, "is written without the dot: 90 for 9.0")?;
        let (domain, key) = (nvlink.domain_nodes.unwrap_or(1), "node.gpu.nvlink.domain_nodes");
        Invalid::unless_counts(domain, MAX_DOMAIN_NODES, key)?;
        Invalid::unless(domain == 1 || nvlink.wiring == Wiring::Switch, key, "needs `wiring: Switch`")?;
        match &nvlink.wiring {
            Wiring::Absent => Ok(()),
            Wiring::Mesh | Wiring::Switch => {
                let key = "node.gpu.nvlink.links";
                Invalid::unless_counts(nvlink.links, MAX_LINKS, key)?;
                let reaches_all = gpus < 2 || self.nvlinks_between(0, 1) > 0;
                Invalid::unless(reaches_all, key, format!("are too few for a mesh of {gpus} GPUs"))
            }
            Wiring::Pairs(pairs) => pairs.iter().try_for_each(|&(a, b, links)| {
                let key = "node.gpu.nvlink.wiring";
                let problem = format!("must join two different GPUs below {gpus}, not {a} and {b}");
                Invalid::unless(a != b && a.max(b) < gpus, key, problem)?;
                Invalid::unless_counts(links, MAX_LINKS, key)
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::Machine;

    fn with_gpus(part: &str, gpus: usize) -> crate::Result<Machine> {
        let gpus = "(), ".repeat(gpus);
        Machine::from_ron(&format!(r#"(base: ["ethernet", "gpus/{part}"], node: (gpus: [{gpus}]))"#))
    }

    #[test]
    fn links_between_two_gpus_follow_the_wiring() {
        let links = |part, gpus| with_gpus(part, gpus).unwrap().node.nvlinks_between(1, 0);
        assert_eq!([links("v100", 4), links("a100-mesh", 4), links("gh200", 4)], [2, 4, 6]);
        assert_eq!([links("a100", 8), links("b200", 8), links("gb300", 4)], [12, 18, 18]);
        assert_eq!([links("mi250x", 8), links("l40s", 8)], [4, 0]);
    }

    #[test]
    fn wiring_must_fit_the_gpus() {
        assert!(with_gpus("mi250x", 4).unwrap_err().message.contains("GPUs below 4"));
        assert!(with_gpus("v100", 8).unwrap_err().message.contains("too few for a mesh of 8"));
    }
}
