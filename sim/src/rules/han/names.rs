//! The names and numbers of HAN's levels, components and algorithms. `as u8` gives Open MPI's number.

use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::Collective;
use crate::rules::{CollectiveId, Release};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumString, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Level {
    IntraNode,
    InterNode,
    #[strum(serialize = "global_communicator")]
    Global,
}

impl Level {
    pub fn from_number(number: i64) -> Option<Level> {
        Level::VARIANTS.get(usize::try_from(number).ok()?).copied()
    }
}

/// A component that HAN can hand a call to.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumString, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum Component {
    #[strum(serialize = "self")]
    SelfOnly,
    Basic,
    Libnbc,
    Tuned,
    Sm,
    Adapt,
    Han,
    Xhc,
}

impl Component {
    /// Those that a release knows, indexed by number.
    pub fn all(release: Release) -> &'static [Component] {
        &Component::VARIANTS[..Component::Xhc as usize + usize::from(release.major >= 6)]
    }

    /// Whether it has an algorithm for a collective, on a communicator that suits it.
    pub(crate) fn has(self, collective: Collective) -> bool {
        use Collective::*;
        match self {
            Component::Sm => matches!(collective, Allreduce | Barrier | Bcast | Reduce),
            Component::Adapt => matches!(collective, Bcast | Reduce),
            Component::Tuned => !matches!(collective, Alltoallw | Gatherv | Scatterv),
            _ => true,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Display, EnumString, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Algorithm {
    #[default]
    Default,
    Intra,
    Simple,
    Reproducible,
    Smsc,
}

impl Algorithm {
    /// A collective's algorithms, indexed by number: `Default` first. Empty if HAN has no rules for it.
    pub fn all(collective: Collective, release: Release) -> &'static [Algorithm] {
        use Algorithm::*;
        use Collective::*;
        match collective {
            Allgather | Bcast | Gather | Scatter => &[Default, Intra, Simple],
            Allreduce | Reduce => &[Default, Intra, Simple, Reproducible],
            Barrier => &[Default, Simple],
            Allgatherv => &[Default],
            Gatherv | Scatterv if release.major >= 6 => &[Default, Intra],
            Alltoall | Alltoallv if release.major >= 6 => &[Default, Smsc],
            _ => &[],
        }
    }

    pub(super) fn of_id(id: CollectiveId, release: Release) -> &'static [Algorithm] {
        id.collective().map_or(&[], |collective| Algorithm::all(collective, release))
    }
}

/// Whether HAN ever consults its rules for this collective.
pub fn has_rules_for(collective: Collective, release: Release) -> bool {
    !Algorithm::all(collective, release).is_empty()
}
