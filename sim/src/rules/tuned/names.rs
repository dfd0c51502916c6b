//! The names and ids of tuned's algorithms.

use crate::Collective;
use crate::rules::{CollectiveId, Release};

/// A collective's algorithms, indexed by id: `ignore` first. Empty if tuned lacks the collective.
#[inline]
pub fn algorithm_names(collective: Collective, release: Release) -> &'static [&'static str] {
    use Collective::*;
    // Each list ends with the algorithms added since 4.1; the numbers say how many came in 5.0 and in 6.0.
    #[rustfmt::skip]
    let (names, added_in_5, added_in_6): (&[&str], usize, usize) = match collective {
        Allgather if release.major >= 6 => (&["ignore", "linear", "bruck-k-fanout", "recursive_doubling", "ring",
            "neighbor", "two_proc", "sparbit", "direct-messaging"], 1, 1),
        Allgather => (&["ignore", "linear", "bruck", "recursive_doubling", "ring", "neighbor", "two_proc",
            "sparbit"], 1, 0),
        Allgatherv => (&["ignore", "default", "bruck", "ring", "neighbor", "two_proc", "sparbit"], 1, 0),
        Allreduce => (&["ignore", "basic_linear", "nonoverlapping", "recursive_doubling", "ring", "segmented_ring",
            "rabenseifner", "allgather_reduce"], 0, 1),
        Alltoall => (&["ignore", "linear", "pairwise", "modified_bruck", "linear_sync", "two_proc"], 0, 0),
        Alltoallv => (&["ignore", "basic_linear", "pairwise"], 0, 0),
        Barrier => (&["ignore", "linear", "double_ring", "recursive_doubling", "bruck", "two_proc", "tree"], 0, 0),
        Bcast => (&["ignore", "basic_linear", "chain", "pipeline", "split_binary_tree", "binary_tree", "binomial",
            "knomial", "scatter_allgather", "scatter_allgather_ring"], 0, 0),
        Exscan | Scan => (&["ignore", "linear", "recursive_doubling"], 0, 0),
        Gather => (&["ignore", "basic_linear", "binomial", "linear_sync"], 0, 0),
        Reduce => (&["ignore", "linear", "chain", "pipeline", "binary", "binomial", "in-order_binary",
            "rabenseifner", "knomial"], 0, 1),
        ReduceScatter => (&["ignore", "non-overlapping", "recursive_halving", "ring", "butterfly"], 0, 0),
        ReduceScatterBlock => (&["ignore", "basic_linear", "recursive_doubling", "recursive_halving",
            "butterfly"], 0, 0),
        Scatter => (&["ignore", "basic_linear", "binomial", "linear_nb"], 0, 0),
        Alltoallw | Gatherv | Scatterv | Pingpong | Sendrecv => (&[], 0, 0),
    };
    let lacking = usize::from(release.major < 5) * added_in_5 + usize::from(release.major < 6) * added_in_6;
    &names[..names.len() - lacking]
}

pub(super) fn names_of_id(id: CollectiveId, release: Release) -> &'static [&'static str] {
    id.collective().map_or(&[], |collective| algorithm_names(collective, release))
}

#[inline]
pub fn algorithm_name(collective: Collective, id: u32, release: Release) -> Option<&'static str> {
    algorithm_names(collective, release).get(id as usize).copied()
}

/// What an algorithm makes of a rule's other columns, and which calls it cannot serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traits {
    pub uses_fanout: bool,
    /// The fan-out is a radix: below 2 the call hangs or crashes.
    pub fanout_is_radix: bool,
    pub uses_segments: bool,
    pub uses_max_requests: bool,
    /// With a non-commutative operation the result is wrong, and nothing checks.
    pub needs_commutativity: bool,
    /// On any other communicator the call fails.
    pub needs_two_ranks: bool,
}

impl Traits {
    #[inline]
    pub fn of(collective: Collective, id: u32, release: Release) -> Traits {
        use Collective::*;
        let algorithm = (collective, id);
        let fanout_is_radix = release.major >= 6 && matches!(algorithm, (Allgather, 2) | (Reduce, 8));
        Traits {
            uses_fanout: fanout_is_radix || matches!(algorithm, (Bcast | Reduce, 2)),
            fanout_is_radix,
            uses_segments: matches!(
                algorithm,
                (Bcast, 2..=7) | (Reduce, 2..=6) | (Allreduce, 5) | (Gather, 3)
            ),
            uses_max_requests: matches!(algorithm, (Reduce, 2..=6) | (Alltoall, 4)),
            needs_commutativity: matches!(
                algorithm,
                (Allreduce, 4 | 5 | 7) | (Reduce, 2..=5 | 8) | (ReduceScatter, 2 | 3)
            ),
            needs_two_ranks: algorithm_name(collective, id, release) == Some("two_proc"),
        }
    }
}
