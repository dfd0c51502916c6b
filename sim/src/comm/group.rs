//! Ordered sets of ranks.

use collsim_models::{Cluster, Rank};

/// The members of a communicator, as world ranks. Build it once and share it between its members.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    size: u32,
    members: Members,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Members {
    Strided { first: Rank, stride: u32 },
    Listed(Box<[Rank]>),
}

impl Group {
    pub fn world(size: u32) -> Group {
        Group::strided(0, 1, size)
    }

    pub fn strided(first: Rank, stride: u32, size: u32) -> Group {
        Group { size, members: Members::Strided { first, stride } }
    }

    /// Member `i` is world rank `members[i]`.
    pub fn new(members: &[Rank]) -> Group {
        let size = members.len() as u32;
        let stride = |pair: &[Rank]| pair[1].checked_sub(pair[0]);
        let first_stride = members.windows(2).next().map_or(Some(1), stride);
        match (members.first(), first_stride) {
            (Some(&first), Some(step)) if members.windows(2).all(|pair| stride(pair) == first_stride) => {
                Group::strided(first, step, size)
            }
            _ => Group { size, members: Members::Listed(members.into()) },
        }
    }

    /// The group of these ranks of `cluster`, which may be a part of the job.
    pub fn on(cluster: &Cluster, ranks: impl IntoIterator<Item = Rank>) -> Group {
        Group::new(&Vec::from_iter(ranks.into_iter().map(|rank| cluster.job_rank(rank))))
    }

    #[inline]
    pub fn size(&self) -> u32 {
        self.size
    }

    #[inline]
    pub fn world_rank(&self, member: Rank) -> Rank {
        debug_assert!(member < self.size, "rank {member} in a group of {}", self.size);
        match &self.members {
            Members::Strided { first, stride } => first + member * stride,
            Members::Listed(members) => members[member as usize],
        }
    }

    pub fn world_ranks(&self) -> impl Iterator<Item = Rank> + '_ {
        (0..self.size).map(|member| self.world_rank(member))
    }
}
