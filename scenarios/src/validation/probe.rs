//! The runs that determine a machine's parameters, as far as a launch allows them.

use collsim_models::{Buffers, MapBy, Rank, Result, Time};

use super::{Job, Launch, Timing, Variant};
use crate::fields::{List, Named};
use crate::{Scenario, Setup};

/// By then a call's time has long been set by rates alone.
const LONGEST_CALL: Time = Time::from_ns(100_000_000);

/// What a run shows, and its keys.
type Run = (&'static str, &'static str);

const ONE_RANK: &[Run] = &[("copies", r#"collective: "allgather", sizes: "8,4K,32K,256K,1M,4M,16M,64M""#)];
const PAIR: &[Run] = &[
    ("latency and bandwidth", r#"collective: "pingpong", sizes: "8:64M""#),
    ("both directions at once", r#"collective: "sendrecv", sizes: "8,512,8K,32K,128K,512K,2M,8M,32M""#),
    ("exchanges back to back", r#"collective: "sendrecv", benchmark: "nccl-tests", sizes: "128K,512K""#),
    ("message rate", r#"collective: "bcast", benchmark: "nccl-tests", sizes: "8,128,2K""#),
    (
        "reduction",
        r#"collective: "reduce,allreduce", datatype: "float32", sizes: "8,2K,32K,128K,512K,2M,8M,32M""#,
    ),
];
const SEVERAL_PAIRS: &[Run] =
    &[("several pairs at once", r#"collective: "sendrecv", sizes: "8,2K,32K,256K,1M,4M,16M""#)];
const RING: &[Run] = &[(
    "ring steps back to back",
    r#"collective: "sendrecv", benchmark: "nccl-tests", sizes: "128K,256K,512K,1M""#,
)];
const ALL: &[Run] =
    &[("one to all and all to one", r#"collective: "scatter,gather", sizes: "8,2K,32K,256K,1M""#)];
const ONE_GPU: &[Run] = &[("launch and copies", r#"collective: "allreduce", sizes: "8,64K,1M,16M,256M""#)];
const GPUS: &[Run] = &[(
    "collectives",
    r#"collective: "allreduce,allgather,alltoall", sizes: "1K,16K,256K,1M,4M,16M,64M,256M""#,
)];

/// What a GPU takes for one of its own operations.
pub struct GpuCost {
    pub gpu: String,
    pub operation: String,
    pub bytes: u64,
    pub timing: Timing,
}

/// Processes of the launch, as a job with equally many on each of its nodes.
struct Part {
    name: &'static str,
    members: Vec<Rank>,
    nodes: u32,
    map_by: MapBy,
    runs: &'static [Run],
}

impl Launch {
    fn parts(&self, uses_nccl: bool) -> Vec<Part> {
        let (placement, mut parts) = (&self.placement, Vec::new());
        let mut add = |name, members: &[Rank], nodes, map_by, runs| {
            parts.push(Part { name, members: members.into(), nodes, map_by, runs });
        };
        let (first, nodes) = (placement.ranks_on(0), placement.nodes());
        let socket = |rank: Rank| self.sites[rank as usize].socket;
        let partner =
            |near: bool| first[1..].iter().copied().find(|&rank| (socket(rank) == socket(0)) == near);
        let node_order = if partner(false) == first.get(1).copied() { MapBy::Socket } else { MapBy::Core };
        let ppn = (0..nodes).map(|node| placement.ranks_on(node).len()).min().unwrap_or(1);
        let by_node: Vec<Rank> =
            (0..nodes).flat_map(|node| &placement.ranks_on(node)[..ppn]).copied().collect();
        let (pair, several, all) = if uses_nccl { (GPUS, GPUS, GPUS) } else { (PAIR, SEVERAL_PAIRS, ALL) };

        add("on one rank", &[0], 1, MapBy::Core, if uses_nccl { ONE_GPU } else { ONE_RANK });
        if let Some(near) = partner(true) {
            add("within a socket", &[0, near], 1, MapBy::Core, pair);
        }
        if let Some(far) = partner(false) {
            add("between sockets", &[0, far], 1, MapBy::Socket, pair);
        }
        if first.len() > 2 {
            add("within a node", first, 1, node_order, several);
        }
        if nodes > 1 {
            let second = placement.ranks_on(1);
            add("between nodes", &[0, second[0]], 2, MapBy::Core, pair);
            if ppn > 1 && !uses_nccl {
                // In a ring that alternates between the nodes, every message crosses the network.
                let alternating: Vec<Rank> =
                    (0..ppn).flat_map(|local| [first[local], second[local]]).collect();
                add("between nodes", &alternating, 2, MapBy::Node, several);
            }
        }
        if nodes > 2 && !uses_nccl {
            let leaders: Vec<Rank> = by_node.iter().copied().step_by(ppn).collect();
            add("on all nodes", &leaders, nodes, MapBy::Core, several);
            add("on all nodes", &leaders, nodes, MapBy::Core, RING);
        }
        if by_node.len() > 2 && (nodes > 1 || !uses_nccl) {
            add("on all ranks", &by_node, nodes, if ppn > 1 { node_order } else { MapBy::Core }, all);
        }
        parts
    }

    /// The jobs of `--probe`, with the library and the buffers of `variant`.
    pub fn probe<'v>(&self, variant: &'v Variant) -> Result<Vec<Job<'v>>> {
        let (base, mut jobs) = (&variant.scenario, Vec::new());
        let uses_nccl = base.uses_nccl();
        let on_gpus = if base.buffers == Some(Named(Buffers::Gpu)) || uses_nccl { " on GPUs" } else { "" };
        for Part { name, members, nodes, map_by, runs } in self.parts(uses_nccl) {
            for (shows, keys) in runs {
                let run = Scenario {
                    nodes: Some(List(vec![nodes])),
                    ppn: Some(List(vec![members.len() as u32 / nodes])),
                    map_by: Some(Named(map_by)),
                    ..Scenario::from_ron(&format!("({keys})"))?
                };
                jobs.push(Job {
                    variant,
                    label: format!("{shows} {name}{on_gpus}"),
                    setup: Setup::new(base.under(&run))?,
                    members: members.clone(),
                    longest_call: LONGEST_CALL,
                });
            }
        }
        Ok(jobs)
    }
}
