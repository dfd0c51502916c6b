//! The time that no algorithm can beat on the healthy hardware, with software that costs nothing.
//!
//! Some data has to cross the longest path. And however the ranks are split into units, such as GPUs, nodes
//! or switches, each unit has to exchange a certain amount with the rest, through its own links.

use std::collections::BTreeMap;

use collsim_models::costs::{Costs, Transfer};
use collsim_models::machine::{Node, Wiring};
use collsim_models::{
    Buffers, Bytes, Carrier, Cluster, GpuProtocol, Machine, Rank, Rate, Result, Time, Transport,
};
use collsim_sim::Collective::*;
use collsim_sim::comm::{Counts, WorldCall};

use crate::Case;

#[derive(Clone, Debug, PartialEq)]
pub struct Bound {
    pub time: Time,
    /// What sets it, such as `12 MiB through the NICs of a node at 25 GB/s`.
    pub reason: String,
}

/// A way to split the ranks.
struct Cut<'a> {
    links: &'static str,
    unit_of: &'a dyn Fn(Rank) -> u64,
    /// Of one unit, in each direction.
    rate: Rate,
    /// Whether switches can reduce what the units send.
    reduces: bool,
}

/// `None` if the model sets no limit.
pub(super) fn of(case: &Case) -> Result<Option<Bound>> {
    let (job, layout) = (&*case.cluster, &case.cluster.machine().node);
    let on_gpus = job.buffers() == Buffers::Gpu;
    // What NVLink joins needs no NIC.
    let domains = Vec::from_iter(
        (0..job.placement().nodes()).map(|node| if on_gpus { job.nvlink_domain(node) } else { node }),
    );
    let domain_nodes = domains.chunk_by(|a, b| a == b).map(<[u32]>::len).max().unwrap_or(1);
    let (nics, router) = (layout.nics.len() as u32, job.router());
    let nic_rate = layout.nic.rate.min(layout.pcie.rate) * f64::from(nics);
    let port = |rank, nic| job.port(job.seat(rank).node, nic);
    let rails =
        1 + (1..nics).filter(|&nic| router.leaf(port(0, nic)) != router.leaf(port(0, nic - 1))).count();
    let [leaf_rate, group_rate] = if domain_nodes > 1 { [Rate::UNLIMITED; 2] } else { router.uplinks() };
    let [in_fabric, in_nvlink] =
        [layout.gpu.network.reduction.is_some(), layout.gpu.nvlink.multicast.is_some()]
            .map(|can_reduce| can_reduce && case.setup.scenario.uses_nccl());
    let cuts = [
        Cut {
            links: "the links of a GPU",
            unit_of: &|rank| u64::from(job.seat(rank).node) << 8 | u64::from(job.seat(rank).gpu.unwrap_or(0)),
            rate: if on_gpus { gpu_rate(layout) } else { Rate::UNLIMITED },
            reduces: in_fabric || in_nvlink,
        },
        Cut {
            links: if domain_nodes > 1 { "the NICs of an NVLink domain" } else { "the NICs of a node" },
            unit_of: &|rank| domains[job.seat(rank).node as usize].into(),
            rate: nic_rate * domain_nodes as f64,
            reduces: in_fabric,
        },
        Cut {
            links: "the uplinks of a leaf",
            unit_of: &|rank| router.leaf(port(rank, 0)).into(),
            rate: leaf_rate * rails as f64,
            reduces: in_fabric,
        },
        Cut {
            links: "the uplinks of a group",
            unit_of: &|rank| router.group(port(rank, 0)).into(),
            rate: group_rate,
            reduces: in_fabric,
        },
    ];
    let bounds =
        cuts.iter().filter_map(|cut| cut.bound(&case.call)).chain(copying(case)).chain(latency(case)?);
    Ok(bounds.max_by_key(|bound| bound.time).filter(|bound| bound.time > Time::ZERO))
}

fn gpu_rate(layout: &Node) -> Rate {
    let links = match layout.gpu.nvlink.wiring {
        Wiring::Absent => return layout.gpu_host_link().rate,
        Wiring::Switch => layout.gpu.nvlink.links,
        _ => {
            let gpus = 0..layout.gpus.len() as u32;
            let of = |a| gpus.clone().filter(|&b| a != b).map(|b| layout.nvlinks_between(a, b)).sum();
            gpus.clone().map(of).max().unwrap_or(0)
        }
    };
    let rate =
        layout.gpu.nvlink.multicast.map_or(0.0, |multicast| multicast.rate.0).max(layout.gpu.nvlink.rate.0);
    Rate(rate * f64::from(links.max(1)) + layout.gpu_host_link().rate.0)
}

impl Cut<'_> {
    fn bound(&self, call: &WorldCall) -> Option<Bound> {
        if !self.rate.is_limited() {
            return None;
        }
        let mut units = BTreeMap::<u64, Vec<Rank>>::new();
        (0..call.ranks()).for_each(|rank| units.entry((self.unit_of)(rank)).or_default().push(rank));
        let bytes = Bytes(
            units.values().map(|ranks| exchanged(call, ranks, units.len() as u64, self.reduces)).max()?,
        );
        let reason = format!("{bytes:.1} through {} at {:.1}", self.links, self.rate);
        Some(Bound { time: bytes / self.rate, reason })
    }
}

/// The bytes that must enter or leave the ascending ranks of one of `units` units, whichever is more.
fn exchanged(call: &WorldCall, inside: &[Rank], units: u64, switches_reduce: bool) -> u64 {
    let (spec, is_inside) = (call.spec(), |rank: Rank| inside.binary_search(&rank).is_ok());
    let (own, others) = (inside.len() as u64, u64::from(call.ranks()) - inside.len() as u64);
    let (own_blocks, other_blocks) = match &spec.counts {
        _ if others == 0 => return 0,
        Counts::Uniform(count) => (count * own, count * others),
        Counts::PerRank(counts) => {
            let own: u64 = inside.iter().map(|&rank| counts[rank as usize]).sum();
            (own, counts.iter().sum::<u64>() - own)
        }
        Counts::PerPair(rows) => {
            let outside = Vec::from_iter((0..rows.len()).filter(|&rank| !is_inside(rank as Rank)));
            let pairs = || inside.iter().flat_map(|&a| outside.iter().map(move |&b| (a as usize, b)));
            let (out, into): (u64, u64) =
                (pairs().map(|(a, b)| rows[a][b]).sum(), pairs().map(|(a, b)| rows[b][a]).sum());
            return out.max(into).saturating_mul(spec.element.into());
        }
    };
    let buffer = own_blocks / own;
    let elements = match spec.operation.collective {
        Barrier => 0,
        // Each element is sent at least 2 (units - 1) times, so some unit sends its share of that.
        Allreduce if !switches_reduce => 2 * (buffer - buffer.div_ceil(units)),
        Allreduce | Bcast | Reduce | Scan | Exscan | Sendrecv => buffer,
        Pingpong => buffer * u64::from(is_inside(0) != is_inside(call.ranks() - 1)),
        Gather | Gatherv | Scatter | Scatterv if !is_inside(spec.root) => own_blocks,
        Gather | Gatherv | Scatter | Scatterv => other_blocks,
        Allgather | Allgatherv | ReduceScatter | ReduceScatterBlock => own_blocks.max(other_blocks),
        Alltoall | Alltoallv | Alltoallw => own.saturating_mul(other_blocks),
    };
    elements.saturating_mul(spec.element.into())
}

/// Within one node, cores have to copy all that the ranks take from each other.
fn copying(case: &Case) -> Option<Bound> {
    let (job, call, Machine { node, mpi, .. }) = (&case.cluster, &case.call, case.cluster.machine());
    if job.placement().nodes() > 1 || job.buffers() == Buffers::Gpu {
        return None;
    }
    let rates = [Some(node.core.copy_rate), node.core.cached_copy_rate, mpi.shared_memory.eager_copy_rate];
    let (rate, ranks) =
        (Rate(rates.into_iter().flatten().map(|rate| rate.0).fold(0.0, f64::max)), job.ranks());
    let bytes = match call.spec().operation.collective {
        Allreduce | Allgather | Alltoall | ReduceScatterBlock | Sendrecv => {
            exchanged(call, &[0], ranks.into(), false)
        }
        // Every rank but one gets or gives a buffer or a block, and all cores can share that work.
        Bcast | Reduce | Scan | Exscan | Gather | Scatter | Pingpong => {
            let one = exchanged(call, &[(call.spec().root + ranks - 1) % ranks], ranks.into(), false);
            if call.spec().operation.collective == Pingpong { one } else { one - one.div_ceil(ranks.into()) }
        }
        _ => return None,
    };
    Some(Bound {
        time: Bytes(bytes) / rate,
        reason: format!("{:.1} copied by each core at {rate:.1}", Bytes(bytes)),
    })
}

/// From rank 0 to the last rank, which is as far as any as a rule. The nearest NICs and cores might be used.
fn latency(case: &Case) -> Result<Option<Bound>> {
    let (job, spec): (&Cluster, _) = (&case.cluster, case.call.spec());
    let (machine, last) = (job.machine(), job.ranks() - 1);
    let must_cross = spec.operation.collective == Barrier || matches!(spec.counts, Counts::Uniform(1..));
    let (from, to) = (spec.root, if spec.root == last { 0 } else { last });
    if last == 0 || !must_cross {
        return Ok(None);
    }
    let (nodes, node) = ([from, to].map(|rank| job.seat(rank).node), &machine.node);
    let has_nvlink = job.buffers() == Buffers::Gpu && node.gpu.nvlink.wiring != Wiring::Absent;
    let time = if nodes[0] == nodes[1]
        || (has_nvlink && job.nvlink_domain(nodes[0]) == job.nvlink_domain(nodes[1]))
    {
        let by_nvlink = Transport::GpuMessage { protocol: GpuProtocol::Ll, carrier: Carrier::NvLink };
        let via =
            if has_nvlink && case.setup.scenario.uses_nccl() { by_nvlink } else { Transport::SharedSegment };
        let transfer = Transfer { from, to, bytes: 0, synchronous: false, via };
        Costs::new(case.cluster.clone(), Bytes(0))?.path(&transfer, &mut Vec::new()).latency
    } else {
        let [from, to] = nodes.map(|node| job.port(node, job.working_nic(node, 0)));
        job.router().route(from, to, &mut Vec::new()) + (node.nic.latency + node.pcie.latency) * 2
    };
    Ok(Some(Bound { time, reason: format!("the latency from rank {from} to rank {to}") }))
}
