//! Which node each rank runs on.

use serde::{Deserialize, Serialize};

use crate::{Diagnostic, Result};

/// A process number within a communicator.
pub type Rank = u32;

/// No job may have more ranks, nor a machine more nodes.
pub const MAX_RANKS: u32 = 1 << 24;

/// The order in which ranks are dealt, as `mpirun --map-by` names it.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum MapBy {
    /// Node after node, and along the cores of each.
    #[default]
    Core,
    /// Node after node, and round robin over the sockets of each.
    Socket,
    /// Round robin over the nodes.
    Node,
}

/// Ranks on the nodes of a job. Nodes are numbered from 0 and none is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    map_by: MapBy,
    node_of: Vec<u32>,
    local_rank: Vec<u32>,
    /// Ranks sorted by node; node `n` holds `by_node[starts[n]..starts[n + 1]]`.
    by_node: Vec<Rank>,
    starts: Vec<u32>,
    most_ranks_per_node: u32,
}

impl Placement {
    /// `nodes` nodes with `ranks_per_node` ranks each.
    pub fn even(nodes: u32, ranks_per_node: u32, map_by: MapBy) -> Result<Placement> {
        check_job_size(u64::from(nodes) * u64::from(ranks_per_node))?;
        Placement::uneven(&vec![ranks_per_node; nodes as usize], map_by)
    }

    /// One node for each entry of `ranks_per_node`.
    pub fn uneven(ranks_per_node: &[u32], map_by: MapBy) -> Result<Placement> {
        check_job_size(ranks_per_node.iter().copied().map(u64::from).sum())?;
        if ranks_per_node.contains(&0) {
            return Err(Diagnostic::error("every node needs at least one rank"));
        }
        let mut slots: Vec<(u32, u32)> = (0..)
            .zip(ranks_per_node)
            .flat_map(|(node, &ranks)| (0..ranks).map(move |local| (local, node)))
            .collect();
        if map_by == MapBy::Node {
            slots.sort_unstable();
        }
        Ok(Placement::index(slots.iter().map(|&(_, node)| node).collect(), ranks_per_node.len(), map_by))
    }

    /// The node of each rank. Labels need not be dense: `0,0,7` is two nodes.
    pub fn explicit(rank_nodes: &[u32]) -> Result<Placement> {
        check_job_size(rank_nodes.len() as u64)?;
        let mut labels = rank_nodes.to_vec();
        labels.sort_unstable();
        labels.dedup();
        let node_of = rank_nodes.iter().map(|label| labels.partition_point(|other| other < label) as u32);
        Ok(Placement::index(node_of.collect(), labels.len(), MapBy::Core))
    }

    fn index(node_of: Vec<u32>, nodes: usize, map_by: MapBy) -> Placement {
        let mut starts = vec![0; nodes + 1];
        let mut local_rank = Vec::with_capacity(node_of.len());
        for &node in &node_of {
            local_rank.push(starts[node as usize + 1]);
            starts[node as usize + 1] += 1;
        }
        let most_ranks_per_node = starts.iter().copied().max().unwrap_or(0);
        for node in 0..nodes {
            starts[node + 1] += starts[node];
        }
        let mut by_node = vec![0; node_of.len()];
        for (rank, (&node, &local)) in (0..).zip(node_of.iter().zip(&local_rank)) {
            by_node[(starts[node as usize] + local) as usize] = rank;
        }
        Placement { map_by, node_of, local_rank, by_node, starts, most_ranks_per_node }
    }

    pub fn ranks(&self) -> u32 {
        self.node_of.len() as u32
    }

    pub fn nodes(&self) -> u32 {
        self.starts.len() as u32 - 1
    }

    pub fn map_by(&self) -> MapBy {
        self.map_by
    }

    #[inline]
    pub fn node_of(&self, rank: Rank) -> u32 {
        self.node_of[rank as usize]
    }

    /// The position of `rank` among the ranks of its node.
    #[inline]
    pub fn local_rank(&self, rank: Rank) -> u32 {
        self.local_rank[rank as usize]
    }

    /// The ranks of `node`, ascending.
    pub fn ranks_on(&self, node: u32) -> &[Rank] {
        &self.by_node[self.starts[node as usize] as usize..self.starts[node as usize + 1] as usize]
    }

    /// The number of ranks on the fullest node.
    pub fn most_ranks_per_node(&self) -> u32 {
        self.most_ranks_per_node
    }
}

fn check_job_size(ranks: u64) -> Result<()> {
    match ranks {
        0 => Err(Diagnostic::error("a job needs at least one node and one rank on it")),
        _ if ranks > u64::from(MAX_RANKS) => {
            Err(Diagnostic::error(format!("{ranks} ranks are more than the limit of {MAX_RANKS}")))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes(placement: &Placement) -> Vec<u32> {
        (0..placement.ranks()).map(|rank| placement.node_of(rank)).collect()
    }

    #[test]
    fn round_robin_skips_nodes_that_are_full() {
        let placement = Placement::uneven(&[4, 1, 2], MapBy::Node).unwrap();
        assert_eq!(nodes(&placement), [0, 1, 2, 0, 2, 0, 0]);
        assert_eq!(placement.ranks_on(0), [0, 3, 5, 6]);
        assert_eq!(placement.local_rank(4), 1);
    }

    #[test]
    fn explicit_labels_need_not_be_dense() {
        assert_eq!(nodes(&Placement::explicit(&[7, 0, 7, 4_000_000_000]).unwrap()), [1, 0, 1, 2]);
    }

    #[test]
    fn empty_and_huge_jobs_are_refused() {
        assert!(Placement::even(0, 4, MapBy::Core).is_err());
        assert!(Placement::uneven(&[2, 0], MapBy::Core).is_err());
        assert!(Placement::even(u32::MAX, u32::MAX, MapBy::Core).is_err());
    }
}
