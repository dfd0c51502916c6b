//! The things that NCCL's configuration names, in NCCL's own order.

use crate::Collective;

/// The collectives for which NCCL selects an algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Function {
    Broadcast,
    Reduce,
    AllGather,
    ReduceScatter,
    AllReduce,
}

impl Function {
    pub fn of(collective: Collective) -> Option<Function> {
        Some(match collective {
            Collective::Bcast => Function::Broadcast,
            Collective::Reduce => Function::Reduce,
            Collective::Allgather => Function::AllGather,
            Collective::ReduceScatter | Collective::ReduceScatterBlock => Function::ReduceScatter,
            Collective::Allreduce => Function::AllReduce,
            _ => return None,
        })
    }

    /// Whether its size is that of one block for each rank.
    pub fn is_blockwise(self) -> bool {
        matches!(self, Function::AllGather | Function::ReduceScatter)
    }
}

/// Displays as `NCCL_ALGO` spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::VariantArray)]
pub enum Algorithm {
    Tree,
    Ring,
    CollNetDirect,
    CollNetChain,
    #[strum(serialize = "NVLS")]
    Nvls,
    #[strum(serialize = "NVLSTree")]
    NvlsTree,
    #[strum(serialize = "PAT")]
    Pat,
}

impl Algorithm {
    /// As the tuner CSV spells it.
    pub fn csv_name(self) -> &'static str {
        ["tree", "ring", "collnet_direct", "collnet_chain", "nvls", "nvls_tree", "pat"][self as usize]
    }

    /// Whether the newest release has this combination, given the hardware for it.
    pub fn implements(self, function: Function, protocol: collsim_models::GpuProtocol) -> bool {
        let is_simple = protocol == collsim_models::GpuProtocol::Simple;
        match self {
            Algorithm::Ring => true,
            Algorithm::Tree => function == Function::AllReduce,
            Algorithm::CollNetChain | Algorithm::NvlsTree => is_simple && function == Function::AllReduce,
            Algorithm::CollNetDirect | Algorithm::Nvls => {
                is_simple && (function == Function::AllReduce || function.is_blockwise())
            }
            Algorithm::Pat => is_simple && function.is_blockwise(),
        }
    }
}

/// What lies between two devices of a node, nearest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "UPPERCASE")]
pub enum PathClass {
    Loc,
    Nvl,
    /// NVLink through another GPU.
    Nvb,
    C2c,
    /// One PCIe switch.
    Pix,
    /// Several.
    Pxb,
    /// C2C to the processor, and then its PCIe.
    P2c,
    /// NVLink to the GPU beside the NIC.
    Pxn,
    /// Through a processor.
    Phb,
    /// Between NUMA domains.
    Sys,
}
