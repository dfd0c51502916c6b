//! Open MPI's numbering of the collectives.

use std::fmt;

use crate::Collective;

/// A collective as rule files know it. The neighbourhood collectives have ids but are not simulated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CollectiveId(u8);

const NEIGHBOURHOOD: [&str; 5] = [
    "neighbor_allgather",
    "neighbor_allgatherv",
    "neighbor_alltoall",
    "neighbor_alltoallv",
    "neighbor_alltoallw",
];

impl CollectiveId {
    pub const COUNT: usize = Collective::MPI.len() + NEIGHBOURHOOD.len();

    pub fn all() -> impl Iterator<Item = CollectiveId> {
        (0..Self::COUNT as u8).map(CollectiveId)
    }

    /// `None` for the point-to-point patterns.
    pub fn of(collective: Collective) -> Option<CollectiveId> {
        Collective::MPI.contains(&collective).then_some(CollectiveId(collective as u8))
    }

    pub fn from_number(number: i64) -> Option<CollectiveId> {
        (0..Self::COUNT as i64).contains(&number).then_some(CollectiveId(number as u8))
    }

    /// Case-sensitive, like Open MPI.
    pub fn from_name(name: &str) -> Option<CollectiveId> {
        Self::all().find(|id| id.name() == name)
    }

    pub fn number(self) -> u8 {
        self.0
    }

    pub fn collective(self) -> Option<Collective> {
        Collective::MPI.get(usize::from(self.0)).copied()
    }

    pub fn name(self) -> &'static str {
        self.collective()
            .map_or_else(|| NEIGHBOURHOOD[usize::from(self.0) - Collective::MPI.len()], Collective::name)
    }
}

impl fmt::Display for CollectiveId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_those_of_open_mpi() {
        let known = [
            (0, "allgather"),
            (7, "bcast"),
            (13, "reduce_scatter_block"),
            (16, "scatterv"),
            (21, "neighbor_alltoallw"),
        ];
        for (number, name) in known {
            assert_eq!(CollectiveId::from_number(number).unwrap().name(), name);
        }
        assert_eq!(CollectiveId::from_number(22), None);
        assert_eq!(CollectiveId::of(Collective::Pingpong), None);
    }
}
