//! A communicator as NCCL sets it up: its nodes, their graphs, and the links between its ranks.

use std::collections::BTreeMap;

use collsim_models::{Carrier, Cluster, Diagnostic, Rank, Result, Store};

use super::config::Config;
use super::hardware::{Device, Hardware};
use super::packing::{Channel, Crossing, Pattern};
use super::search::{Graph, Summary};
use crate::algorithms::gpu::tree::{Branch, Family};
use crate::algorithms::gpu::{Link, Stream};
use crate::rules::nccl::{Number, PathClass, Variables};

/// No more GPUs of a job may share their NVLink switches.
const MAX_DOMAIN_GPUS: usize = 1152;

/// Which of a node's graphs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Ring,
    Tree,
    /// CollNetChain's.
    Chain,
    MulticastHeads,
    DirectHeads,
}

/// What the nodes that use the same GPUs have in common.
pub struct Shape<'a> {
    pub hardware: Hardware<'a>,
    /// By [`Kind`]. That of the chain is only searched for CollNet.
    graphs: [Graph; 5],
    /// The positions of the heads of the last two.
    heads: [Vec<u16>; 2],
}

/// A rank by its node, in NCCL's sense of an NVLink domain, and its position there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub node: u32,
    pub gpu: usize,
}

pub struct Layout<'a> {
    variables: &'a Variables,
    /// Node by node, in the order of their GPUs.
    pub ranks: Vec<Rank>,
    /// For each rank, its node and its position in `ranks`.
    positions: Vec<(u32, u32)>,
    /// For each node, where it starts in `ranks` and its position in `shapes`.
    nodes: Vec<(u32, u32)>,
    pub shapes: Vec<Shape<'a>>,
    /// The ranks of each ring of the graph.
    rings: Vec<Vec<Rank>>,
}

fn usable_nics(cluster: &Cluster, variables: &Variables) -> Result<Vec<u8>> {
    let is_usable =
        |nic: &u32| variables.nics.as_ref().is_none_or(|(excludes, named)| named.contains(nic) != *excludes);
    let installed = cluster.machine().node.nics.len() as u32;
    let nics: Vec<u8> = (0..installed).filter(is_usable).map(|nic| nic as u8).collect();
    match nics.is_empty() {
        true => {
            Err(Diagnostic::error(format!("NCCL_IB_HCA leaves none of the NICs, numbered below {installed}")))
        }
        false => Ok(nics),
    }
}

impl<'a> Shape<'a> {
    fn new(hardware: Hardware<'a>, config: &Config) -> Shape<'a> {
        let graphs = config.searches.graphs(&hardware, &config.variables);
        let heads = [Kind::MulticastHeads, Kind::DirectHeads]
            .map(|kind| graphs[kind as usize].channels.iter().map(|head| head.gpus[0] as u16).collect());
        Shape { graphs, heads, hardware }
    }
}

impl<'a> Layout<'a> {
    pub fn new(cluster: &'a Cluster, config: &'a Config) -> Result<Layout<'a>> {
        let (machine, node, variables) = (cluster.machine(), &cluster.machine().node, &config.variables);
        if node.gpus.is_empty() {
            let error = Diagnostic::error(format!("NCCL needs GPUs, and {} has none", machine.name));
            return Err(error.help("choose a machine with GPUs, such as hgx-h100"));
        }
        let has_p2p = Hardware::p2p_level(variables) > PathClass::Loc;
        let spans_hosts =
            has_p2p && variables.version.since(20, 0) && variables.is_on(Number::MnnvlEnable, true);
        let is_isolated = !has_p2p && variables.is_on(Number::ShmDisable, false);
        let device = |rank: Rank| {
            let seat = cluster.seat(rank);
            Device {
                host: (seat.node - cluster.nvlink_domain(seat.node)) as u8,
                index: seat.gpu.unwrap_or(0),
            }
        };
        let mut ranks: Vec<Rank> = (0..cluster.ranks()).collect();
        ranks.sort_by_key(|&rank| (cluster.seat(rank).node, device(rank)));
        if let Some(pair) = ranks.windows(2).find(|pair| {
            (cluster.seat(pair[0]).node, device(pair[0])) == (cluster.seat(pair[1]).node, device(pair[1]))
        }) {
            let message = format!(
                "NCCL refuses to start: ranks {} and {} share GPU {}",
                pair[0],
                pair[1],
                device(pair[0]).index
            );
            return Err(Diagnostic::error(message)
                .help("give each rank a GPU of its own; `collsim place` shows which they get"));
        }
        let domain = |rank: Rank| {
            if spans_hosts { cluster.nvlink_domain(cluster.seat(rank).node) } else { cluster.seat(rank).node }
        };
        let teams: Vec<&[Rank]> = ranks.chunk_by(|&a, &b| !is_isolated && domain(a) == domain(b)).collect();
        if teams.iter().any(|team| team.len() > MAX_DOMAIN_GPUS) {
            return Err(Diagnostic::error(format!(
                "the limit is {MAX_DOMAIN_GPUS} GPUs in one NVLink domain"
            )));
        }
        let nics = if teams.len() > 1 { usable_nics(cluster, variables)? } else { Vec::new() };

        let (mut known, mut shapes, mut nodes) = (BTreeMap::new(), Vec::new(), Vec::new());
        let (mut positions, mut start) = (vec![(0, 0); ranks.len()], 0);
        for (team, number) in teams.into_iter().zip(0..) {
            let shape = *known.entry(team.iter().copied().map(device).collect()).or_insert_with_key(
                |gpus: &Vec<Device>| {
                    shapes.push(Shape::new(Hardware::new(node, variables, gpus.clone(), &nics), config));
                    shapes.len() as u32 - 1
                },
            );
            nodes.push((start, shape));
            for &rank in team {
                positions[rank as usize] = (number, start);
                start += 1;
            }
        }
        let mut layout = Layout { variables, ranks, positions, nodes, shapes, rings: Vec::new() };
        // Laying a ring needs to know how many there are.
        layout.rings = vec![Vec::new(); layout.summary(Kind::Ring).channels as usize];
        layout.rings = (0..layout.rings.len() as u32).map(|ring| layout.whole_ring(ring)).collect();
        Ok(layout)
    }

    pub fn nodes(&self) -> u32 {
        self.nodes.len() as u32
    }

    pub fn team_sizes(&self) -> impl Iterator<Item = usize> {
        self.shapes.iter().map(|shape| shape.hardware.gpus.len())
    }

    pub fn summary(&self, kind: Kind) -> Summary {
        let summaries = self.shapes.iter().map(|shape| shape.graphs[kind as usize].summary());
        summaries.reduce(Summary::worst).expect("a job has a node")
    }

    /// In `ranks`.
    pub fn position(&self, rank: Rank) -> u32 {
        self.positions[rank as usize].1
    }

    pub fn place(&self, rank: Rank) -> Place {
        let (node, position) = self.positions[rank as usize];
        Place { node, gpu: (position - self.nodes[node as usize].0) as usize }
    }

    fn shape(&self, node: u32) -> &Shape<'a> {
        &self.shapes[self.nodes[node as usize].1 as usize]
    }

    pub fn team(&self, node: u32) -> &[Rank] {
        &self.ranks[self.nodes[node as usize].0 as usize..][..self.shape(node).hardware.gpus.len()]
    }

    pub fn heads(&self, kind: Kind, node: u32) -> &[u16] {
        &self.shape(node).heads[usize::from(kind == Kind::DirectHeads)]
            [..self.summary(kind).channels as usize]
    }

    fn channel(&self, kind: Kind, node: u32, channel: u32) -> &Channel {
        let (graph, rings) = (&self.shape(node).graphs[kind as usize], self.rings.len());
        let swaps = kind == Kind::Ring && graph.constraints.crossing == Crossing::InPairs && node % 2 == 1;
        match kind {
            Kind::MulticastHeads | Kind::DirectHeads => &graph.channels[channel as usize],
            _ => &graph.channels[(channel as usize % rings) ^ usize::from(swaps && rings.is_multiple_of(2))],
        }
    }

    /// The link within a node, or between two through the NICs at these positions.
    fn link(&self, from: Place, to: Place, [out, into]: [usize; 2], stream: Stream) -> Link {
        let (here, there) = (&self.shape(from.node).hardware, &self.shape(to.node).hardware);
        let peer = self.team(to.node)[to.gpu];
        let over_nvlink = |gpu: usize| Store::NvLink { node: here.gpus[gpu].host, gpu: here.gpus[gpu].index };
        if from.node != to.node {
            let sender = here.sender(from.gpu, out);
            let staged = !here.is_direct(from.gpu, out) || !there.is_direct(to.gpu, into);
            let nics = [here.nics[out].index, there.nics[into].index];
            let store = if sender == from.gpu { Store::Own } else { over_nvlink(sender) };
            Link {
                peer,
                stream,
                store,
                carrier: Carrier::Network { source: here.gpus[sender].index, nics, staged },
            }
        } else if from == to {
            Link { peer, stream, store: Store::Own, carrier: Carrier::NvLink }
        } else if here.has_nvswitch() || here.between(from.gpu, to.gpu).class <= PathClass::Nvb {
            Link { peer, stream, store: over_nvlink(to.gpu), carrier: Carrier::NvLink }
        } else {
            let through_host = Hardware::p2p_level(self.variables) < PathClass::Pix;
            Link {
                peer,
                stream,
                store: Store::Pcie { gpu: here.gpus[to.gpu].index, through_host },
                carrier: Carrier::Pcie,
            }
        }
    }

    /// The link between any two ranks, outside the graphs. Channels take turns among a GPU's NICs. With PXN
    /// the sender moves to the receiver's rail first.
    pub fn direct_link(&self, from: Rank, to: Rank, channel: u32, stream: Stream) -> Link {
        let (from, to) = (self.place(from), self.place(to));
        if from.node == to.node {
            return self.link(from, to, [0; 2], stream);
        }
        let (here, there) = (&self.shape(from.node).hardware, &self.shape(to.node).hardware);
        let [own, into] = [&here.near_nics[from.gpu], &there.near_nics[to.gpu]]
            .map(|nics| nics[channel as usize % nics.len()]);
        let on_rail = here.nics_beside(from.gpu).find(|&nic| here.nics[nic].index == there.nics[into].index);
        let is_reachable = |&nic: &usize| {
            self.variables.number(Number::CrossNic) == Some(0)
                || self.variables.is_on(Number::P2pPxnLevel, true)
                    && (here.nic_class(from.gpu, nic) <= PathClass::Pxn
                        || here.sender(from.gpu, nic) != from.gpu)
        };
        self.link(from, to, [on_rail.filter(is_reachable).unwrap_or(own), into], stream)
    }

    fn whole_ring(&self, ring: u32) -> Vec<Rank> {
        let on_node =
            |node| self.channel(Kind::Ring, node, ring).gpus.iter().map(move |&gpu| self.team(node)[gpu]);
        (0..self.nodes()).flat_map(on_node).collect()
    }

    /// The ranks of a channel's ring, this rank's position, and its links to the previous and the next.
    pub fn ring(&self, rank: Rank, channel: u32) -> (&[Rank], u32, [Link; 2]) {
        let (ranks, here) = (&self.rings[channel as usize % self.rings.len()], self.place(rank));
        let start = self.nodes[here.node as usize].0 as usize;
        let position =
            start + ranks[start..].iter().position(|&member| member == rank).expect("a ring has all ranks");
        let neighbour = |distance: usize, side: usize, stream| {
            let there = self.place(ranks[(position + distance) % ranks.len()]);
            let nic = |place: Place, side: usize| self.channel(Kind::Ring, place.node, channel).nics[side];
            self.link(here, there, [nic(here, side), nic(there, 1 - side)], stream)
        };
        (
            ranks,
            position as u32,
            [neighbour(ranks.len() - 1, 0, Stream::Back), neighbour(1, 1, Stream::Forward)],
        )
    }

    /// A rank's place in the chain of its node, and at the chain's top in a tree of nodes or, without
    /// `second_tree`, under the fabric's switches. A rail of heads is such a tree with chains of one.
    pub fn branch(&self, rank: Rank, kind: Kind, channel: u32, second_tree: Option<bool>) -> Branch {
        let here = self.place(rank);
        let chain = &self.channel(kind, here.node, channel).gpus;
        let depth = chain.iter().position(|&gpu| gpu == here.gpu).expect("a chain has all ranks of its node");
        let local = |depth: usize, stream| {
            Some(self.link(here, Place { gpu: *chain.get(depth)?, ..here }, [0; 2], stream))
        };
        let mut branch = Branch {
            parent: depth.checked_sub(1).and_then(|depth| local(depth, Stream::Forward)),
            children: local(depth + 1, Stream::Back).into_iter().collect(),
            fabric: Vec::new(),
        };
        // A node's first GPU uses the channel's first NIC, and its second GPU the other.
        let port = |node: u32, depth: usize| {
            let channel = self.channel(kind, node, channel);
            (Place { node, gpu: channel.gpus[depth] }, channel.nics[depth])
        };
        let Some(second_tree) = second_tree else {
            let leg = |node: u32, stream| {
                let (place, nic) = port(node, 0);
                let nic = self.shape(node).hardware.nics[nic].index;
                let (to, carrier) = match stream {
                    Stream::IntoFabric => (port(0, 0).0, Carrier::IntoFabric { nic }),
                    _ => (place, Carrier::OutOfFabric { nic }),
                };
                Link { peer: self.team(to.node)[to.gpu], stream, store: Store::Own, carrier }
            };
            if depth == 0 {
                branch.parent = Some(leg(here.node, Stream::IntoFabric));
                branch.fabric.extend(
                    (0..self.nodes())
                        .take_while(|_| here.node == 0)
                        .map(|node| leg(node, Stream::OutOfFabric)),
                );
            }
            return branch;
        };
        let depth_for_child = |node: u32, side: usize| {
            usize::from(
                side == 0
                    && self.shape(node).graphs[kind as usize].constraints.pattern == Pattern::BalancedTree,
            )
        };
        let remote = |(there, nic): (Place, usize), stream| {
            self.link(here, there, [port(here.node, depth).1, nic], stream)
        };
        let family = Family::of(here.node, self.nodes(), second_tree);
        if let Some((parent, side)) = family.parent.filter(|_| depth == 0) {
            branch.parent = Some(remote(port(parent, depth_for_child(parent, side)), Stream::Forward));
        }
        for (side, child) in family.children.into_iter().enumerate() {
            let child = child.filter(|_| depth == depth_for_child(here.node, side));
            branch.children.extend(child.map(|child| remote(port(child, 0), Stream::Back)));
        }
        branch
    }
}
