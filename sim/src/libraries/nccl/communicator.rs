//! Runs calls on a communicator: selects, records why, and launches the kernel.

use std::cell::RefCell;
use std::rc::Rc;

use collsim_models::{Bytes, Cluster, GpuProtocol, Rank, Result};

use super::config::Config;
use super::layout::{Kind, Layout};
use super::pairs::{Group, Pairing};
use super::schedule::{Schedule, Scheduler, slot_bytes};
use super::selection::{Selection, Selector};
use crate::Collective::{self, *};
use crate::algorithms::gpu::heads::{self, Team};
use crate::algorithms::gpu::ring::{self, Ring};
use crate::algorithms::gpu::tree::{self, Branch};
use crate::algorithms::gpu::{Kernel, pat};
use crate::comm::{Call, Choice, Collectives, Comm, HazardKind, Scope, Task};
use crate::rules::nccl::{Algorithm, Function};

/// What all ranks do for one call.
struct Plan {
    /// The function, the count and the size of an element that it is for.
    key: (Function, u64, u32),
    bytes: u64,
    selection: Selection,
    schedule: Schedule,
    /// For allgather and reduce-scatter through heads: the ranks, rail by rail.
    by_rail: Vec<Rank>,
}

pub struct Communicator<'a> {
    config: &'a Config,
    cluster: &'a Cluster,
    pub(super) layout: Layout<'a>,
    pub(super) selector: Selector<'a>,
    pub(super) pairing: Pairing,
    last_plan: RefCell<Option<Rc<Plan>>>,
}

fn name(algorithm: Algorithm, protocol: GpuProtocol) -> &'static str {
    match algorithm {
        Algorithm::Tree => ["tree/ll", "tree/ll128", "tree/simple"][protocol as usize],
        Algorithm::Ring => ["ring/ll", "ring/ll128", "ring/simple"][protocol as usize],
        Algorithm::CollNetDirect => "collnet_direct/simple",
        Algorithm::CollNetChain => "collnet_chain/simple",
        Algorithm::Nvls => "nvls/simple",
        Algorithm::NvlsTree => "nvls_tree/simple",
        Algorithm::Pat => "pat/simple",
    }
}

fn kind_of_heads(algorithm: Algorithm) -> Option<Kind> {
    match algorithm {
        Algorithm::Nvls | Algorithm::NvlsTree => Some(Kind::MulticastHeads),
        Algorithm::CollNetDirect => Some(Kind::DirectHeads),
        _ => None,
    }
}

fn decided<'a>(
    comm: &Comm<'a>,
    call: &Call,
    bytes: u64,
    algorithm: &'static str,
    reason: impl Fn() -> String,
) -> Scope<'a> {
    comm.decided(
        Choice { level: "world", operation: call.operation(), bytes, component: "nccl", algorithm },
        reason,
    )
}

impl Collectives for Communicator<'_> {
    fn call<'a>(&'a self, comm: Comm<'a>, call: Call<'a>) -> Task<'a> {
        if call.collective.reduces() && !call.commutative {
            comm.hazard(HazardKind::WrongResult, || "NCCL has only commutative operations".into());
        }
        let is_uniform =
            call.offsets.is_none_or(|at| at.send.windows(2).all(|cut| cut[1] - cut[0] == at.send[1]));
        match (Function::of(call.collective), call.collective) {
            (Some(function), _) if is_uniform => Box::pin(self.collective(comm, call, function)),
            (
                _,
                Alltoall | Alltoallv | Alltoallw | Allgatherv | Gather | Gatherv | Scatter | Scatterv
                | Sendrecv | Pingpong,
            ) => Box::pin(self.point_to_point(comm, call)),
            (function, collective) => {
                let detail = if function.is_some() { " with unequal counts" } else { "" };
                Box::pin(comm.abort(HazardKind::Error, format!("NCCL has no {collective}{detail}")))
            }
        }
    }
}

impl<'c> Communicator<'c> {
    pub fn new(config: &'c Config, cluster: &'c Cluster) -> Result<Communicator<'c>> {
        let layout = Layout::new(cluster, config)?;
        let selector = Selector::new(config, &layout);
        let pairing = Pairing::new(&config.variables, &layout, selector.model.channels);
        Ok(Communicator { config, cluster, layout, selector, pairing, last_plan: RefCell::default() })
    }

    /// The host queues each kernel while the one before it runs, so a call takes as long as the slower.
    async fn launch(&self, comm: &Comm<'_>, blocks: u32, kernel: impl AsyncFnOnce()) {
        let costs = &self.cluster.machine().node.gpu.kernel;
        let next_is_queued = comm.now() + costs.launch;
        comm.compute(costs.start + costs.block_start * u64::from(blocks - 1)).await;
        kernel().await;
        comm.compute(next_is_queued - comm.now()).await;
    }

    /// The first rank to call works out the plan for all.
    fn plan(&self, function: Function, call: &Call) -> Result<Rc<Plan>, String> {
        let data = if function == Function::ReduceScatter { call.recv } else { call.send };
        let key = (function, data.count, data.element);
        if let Some(plan) = self.last_plan.borrow().as_ref().filter(|plan| plan.key == key) {
            return Ok(plan.clone());
        }
        let (layout, model) = (&self.layout, &self.selector.model);
        let bytes = data.bytes() * if function.is_blockwise() { model.ranks.into() } else { 1 };
        let selection = self.selector.select(function, bytes)?;
        let (mut count, mut by_rail) = (data.count, Vec::new());
        if let Some(kind) = kind_of_heads(selection.chosen.algorithm).filter(|_| function.is_blockwise()) {
            let head = |rail: usize, node| layout.team(node)[usize::from(layout.heads(kind, node)[rail])];
            by_rail.extend(
                (0..layout.team(0).len()).flat_map(|rail| (0..model.nodes).map(move |node| head(rail, node))),
            );
            count *= u64::from(model.nodes);
        }
        let scheduler = Scheduler { variables: &self.config.variables, layout, model };
        let schedule = scheduler.schedule(function, &selection, bytes, count, data.element.into());
        let plan = Rc::new(Plan { key, bytes, selection, schedule, by_rail });
        Ok(self.last_plan.borrow_mut().insert(plan).clone())
    }

    fn reason(&self, plan: &Plan, element: u32) -> String {
        let (algorithm, channels) = (plan.selection.chosen.algorithm, plan.schedule.channels());
        let chunk = Bytes(plan.schedule.tuning.chunk * u64::from(element));
        let graph = self.selector.model.graphs[algorithm as usize].expect("a candidate has a graph");
        let channels = if channels == 1 { "1 channel".into() } else { format!("{channels} channels") };
        format!(
            "{}; {channels} with chunks of up to {chunk:.0}; graph {graph}",
            self.selector.reason(&plan.selection)
        )
    }

    async fn collective(&self, comm: Comm<'_>, call: Call<'_>, function: Function) {
        if call.send.is_empty() || comm.size() == 1 {
            let comm = decided(&comm, &call, call.send.bytes(), "copy", || {
                "there is no data or no other rank".into()
            });
            return comm.copy(call.send, call.recv).await;
        }
        let plan = match self.plan(function, &call) {
            Ok(plan) => plan,
            Err(cause) => return comm.abort(HazardKind::Error, cause).await,
        };
        let (algorithm, protocol) = (plan.selection.chosen.algorithm, plan.selection.chosen.protocol);
        let comm = decided(&comm, &call, plan.bytes, name(algorithm, protocol), || {
            self.reason(&plan, call.send.element)
        });
        let version = self.config.variables.version;
        if plan.selection.rule.is_some()
            && self.config.tuner.as_ref().is_some_and(|tuner| tuner.is_example)
            && !version.since(30, 3)
        {
            let cause = format!(
                "the example tuner plugin of NCCL {version} crashes when a rule matches; that of 2.30.3 does not"
            );
            return comm.abort(HazardKind::Crash, cause).await;
        }
        if protocol == GpuProtocol::Ll128 && !self.selector.model.trusts_ll128(algorithm) {
            comm.hazard(HazardKind::WrongResult, || {
                "NCCL_PROTO turns LL128 on for paths on which it can corrupt data".into()
            });
        }
        self.launch(&comm, plan.schedule.channels(), async || match kind_of_heads(algorithm) {
            Some(kind) => Box::pin(self.through_heads(&comm, &call, &plan, kind)).await,
            None if algorithm == Algorithm::Pat => Box::pin(self.aggregated_trees(&comm, &call, &plan)).await,
            None => {
                let kernel = Kernel::new(*comm, call.send, call.recv);
                comm.in_parallel(self.rings_or_trees(&kernel, &call, &plan)).await;
            }
        })
        .await;
    }

    fn rings_or_trees<'k>(&'k self, kernel: &'k Kernel<'_>, call: &Call, plan: &Plan) -> Vec<Task<'k>> {
        let (layout, rank, tuning) = (&self.layout, kernel.comm.rank(), plan.schedule.tuning);
        let searched = layout.summary(Kind::Ring).channels;
        let mut strands = Vec::with_capacity(2 * plan.schedule.channels() as usize);
        for (channel, share) in plan.schedule.shares() {
            let branch = match plan.selection.chosen.algorithm {
                Algorithm::Tree => {
                    layout.branch(rank, Kind::Tree, channel, Some(channel / searched % 2 == 1))
                }
                Algorithm::CollNetChain => layout.branch(rank, Kind::Chain, channel, None),
                _ => {
                    let (ranks, position, [previous, next]) = layout.ring(rank, channel);
                    let ring = Ring { channel, share, ranks, position, previous, next };
                    strands.push(match plan.key.0 {
                        Function::AllReduce => ring::allreduce(kernel, tuning, ring),
                        Function::AllGather => ring::allgather(kernel, tuning, ring),
                        Function::ReduceScatter => ring::reduce_scatter(kernel, tuning, ring),
                        Function::Broadcast => ring::bcast(kernel, tuning, ring, call.root),
                        Function::Reduce => ring::reduce(kernel, tuning, ring, call.root),
                    });
                    continue;
                }
            };
            if self.config.variables.version.is_early() && tuning.protocol != GpuProtocol::Ll128 {
                strands.push(tree::allreduce_in_turn(kernel, tuning, (channel, share), branch));
            } else {
                strands.extend(tree::allreduce(kernel, tuning, (channel, share), branch));
            }
        }
        strands
    }

    async fn through_heads(&self, comm: &Comm<'_>, call: &Call<'_>, plan: &Plan, kind: Kind) {
        let (layout, rank) = (&self.layout, comm.rank());
        let (node, nodes, multicast) =
            (layout.place(rank).node, layout.nodes(), kind == Kind::MulticastHeads);
        let team =
            Team { members: layout.team(node), heads: layout.heads(kind, node), multicast, node, nodes };
        let is_tree = plan.selection.chosen.algorithm == Algorithm::NvlsTree;
        let branch = |channel: u32| match team.rail_of(rank).filter(|_| nodes > 1) {
            Some(rail) => layout.branch(rank, kind, rail as u32, is_tree.then_some(channel % 2 == 1)),
            None => Branch::default(),
        };
        let collective: Collective =
            if plan.key.0 == Function::ReduceScatter { ReduceScatter } else { call.collective };
        let run = async |kernel: &Kernel<'_>| {
            let strands = plan.schedule.shares().flat_map(|(channel, share)| {
                heads::channel(
                    kernel,
                    plan.schedule.tuning,
                    (channel, share),
                    collective,
                    &team,
                    branch(channel),
                )
            });
            comm.in_parallel(strands).await;
        };
        match collective {
            Allreduce => run(&Kernel::new(*comm, call.send, call.recv)).await,
            _ => heads::by_rail(comm, collective, [call.send, call.recv], &plan.by_rail, run).await,
        }
    }

    async fn aggregated_trees(&self, comm: &Comm<'_>, call: &Call<'_>, plan: &Plan) {
        let link = |channel, peer, stream| self.layout.direct_link(comm.rank(), peer, channel, stream);
        let slot = slot_bytes(&self.config.variables, GpuProtocol::Simple) / u64::from(call.send.element);
        let channels =
            plan.schedule.shares().map(|(channel, share)| pat::Trees { channel, share, slot, link: &link });
        pat::run(comm, call, plan.schedule.tuning, channels).await;
    }

    async fn point_to_point(&self, comm: Comm<'_>, call: Call<'_>) {
        let (rank, last, Pairing { channels, parts, .. }) = (comm.rank(), comm.size() - 1, &self.pairing);
        let comm = decided(&comm, &call, call.send.bytes().max(call.recv.bytes()), "sendrecv", || {
            format!(
                "{} is a group of sends and receives, each on up to {} of {channels} channels",
                call.collective, parts[1]
            )
        });
        if call.in_place() && matches!(call.collective, Alltoall | Alltoallv | Alltoallw) {
            comm.hazard(HazardKind::WrongResult, || format!("NCCL has no {} in place", call.collective));
        }
        let kernels: &[Option<[Option<Rank>; 2]>] = match call.collective {
            Sendrecv => &[Some([Some(comm.right(1)), Some(comm.left(1))])],
            Pingpong if rank == 0 => &[Some([Some(last), None]), Some([None, Some(last)])],
            Pingpong if rank == last => &[Some([None, Some(0)]), Some([Some(0), None])],
            Pingpong => &[],
            Gather | Gatherv if rank != call.root => &[Some([Some(call.root), None])],
            Scatter | Scatterv if rank != call.root => &[Some([None, Some(call.root)])],
            _ => &[None],
        };
        for &only in kernels {
            let (variables, layout, pairing) = (&self.config.variables, &self.layout, &self.pairing);
            let group = Group { variables, layout, pairing, comm: *comm, call, only };
            self.launch(&comm, 1, async || group.run().await).await;
        }
    }
}
