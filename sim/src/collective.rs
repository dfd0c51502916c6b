//! The operations that can be called.

use std::fmt;
use std::str::FromStr;

use collsim_models::Diagnostic;
use strum::VariantNames;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
    VariantNames,
)]
#[strum(serialize_all = "snake_case")]
pub enum Collective {
    Allgather,
    Allgatherv,
    Allreduce,
    Alltoall,
    Alltoallv,
    Alltoallw,
    Barrier,
    Bcast,
    Exscan,
    Gather,
    Gatherv,
    Reduce,
    ReduceScatter,
    ReduceScatterBlock,
    Scan,
    Scatter,
    Scatterv,
    /// The first rank sends to the last, which answers with a message of the same size.
    Pingpong,
    /// Every rank sends to the next and receives from the previous one.
    Sendrecv,
}

impl Collective {
    /// All but the point-to-point patterns, in the alphabetical order in which Open MPI numbers them.
    pub const MPI: &[Collective] =
        <Collective as strum::VariantArray>::VARIANTS.split_at(Collective::Pingpong as usize).0;

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn is_rooted(self) -> bool {
        use Collective::*;
        matches!(self, Bcast | Gather | Gatherv | Reduce | Scatter | Scatterv)
    }

    pub fn reduces(self) -> bool {
        use Collective::*;
        matches!(self, Allreduce | Exscan | Reduce | ReduceScatter | ReduceScatterBlock | Scan)
    }

    /// Whether its blocks may differ in size.
    pub fn is_vector(self) -> bool {
        use Collective::*;
        matches!(self, Allgatherv | Alltoallv | Alltoallw | Gatherv | ReduceScatter | Scatterv)
    }

    /// Whether some buffer holds one block for each rank.
    pub fn is_blockwise(self) -> bool {
        use Collective::*;
        self.is_vector() || matches!(self, Allgather | Alltoall | Gather | ReduceScatterBlock | Scatter)
    }
}

/// A collective in its blocking or non-blocking form: `allreduce` or `iallreduce`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Operation {
    pub collective: Collective,
    pub nonblocking: bool,
}

impl From<Collective> for Operation {
    fn from(collective: Collective) -> Operation {
        Operation { collective, nonblocking: false }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.nonblocking { "i" } else { "" }, self.collective)
    }
}

impl FromStr for Operation {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Operation, Diagnostic> {
        let name = text.trim().to_lowercase();
        let blocking_name = name.strip_prefix('i').unwrap_or(&name);
        let nonblocking = blocking_name != name;
        match blocking_name.parse() {
            Ok(Collective::Pingpong | Collective::Sendrecv) if nonblocking => None,
            parsed => parsed.ok().map(|collective| Operation { collective, nonblocking }),
        }
        .ok_or_else(|| Diagnostic::unknown("collective", text, Collective::VARIANTS))
    }
}
