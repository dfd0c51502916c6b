//! coll/ml's configuration file: an algorithm and a hierarchy for each collective, small and large.

mod lint;
mod read;

use strum::{Display, EnumString, IntoStaticStr, VariantNames};

use super::{Reading, Release, Written};
use crate::{Collective, Operation};

/// The parameter that names the file.
pub const FILE_PARAMETER: &str = "coll_ml_config_file";

pub(crate) const OFFLOAD_IS_GONE: &str =
    "iboffload is not part of Open MPI 1.10; it is simulated as in the coll/ml of 2012";

/// Sections are in file order. Lines count from 1, and are 0 in sections that were never in a file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MlConfig {
    pub sections: Vec<Section>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Section {
    pub operation: Operation,
    pub size: Size,
    pub algorithm: Option<Algorithm>,
    pub hierarchy: Option<Hierarchy>,
    pub line: usize,
    /// What the section is for; written above it.
    pub comment: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Size {
    Small,
    Large,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, IntoStaticStr, VariantNames)]
#[strum(ascii_case_insensitive)]
pub enum Hierarchy {
    /// Socket, node and network.
    #[strum(serialize = "full_hr")]
    Full,
    #[strum(serialize = "full_hr_no_basesocket")]
    NoSocket,
    #[strum(serialize = "ptp_only")]
    PointToPoint,
    #[strum(serialize = "iboffload_only")]
    Offload,
}

/// To coll/ml a name is only its number, whichever collective's section it stands in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Algorithm {
    pub name: &'static str,
    /// `None` for the markers that the reader accepts although they name no algorithm.
    pub collective: Option<Collective>,
    pub number: u8,
}

/// Each collective's names in the order of their numbers. Those with `_N_` or `_NUM_` are markers.
#[rustfmt::skip]
const NAMES: [(Collective, &[&str]); 8] = [
    (Collective::Barrier, &["ML_BARRIER_DEFAULT"]),
    (Collective::Bcast, &["ML_BCAST_SMALL_DATA_KNOWN", "ML_BCAST_SMALL_DATA_UNKNOWN", "ML_BCAST_SMALL_DATA_SEQUENTIAL",
        "ML_BCAST_LARGE_DATA_KNOWN", "ML_BCAST_LARGE_DATA_UNKNOWN", "ML_BCAST_LARGE_DATA_SEQUENTIAL",
        "ML_N_DATASIZE_BINS", "ML_NUM_BCAST_FUNCTIONS"]),
    (Collective::Allreduce, &["ML_SMALL_DATA_ALLREDUCE", "ML_LARGE_DATA_ALLREDUCE", "ML_NUM_ALLREDUCE_FUNCTIONS"]),
    (Collective::Reduce, &["ML_SMALL_DATA_REDUCE", "ML_LARGE_DATA_REDUCE"]),
    (Collective::Allgather, &["ML_SMALL_DATA_ALLGATHER", "ML_LARGE_DATA_ALLGATHER", "ML_NUM_ALLGATHER_FUNCTIONS"]),
    (Collective::Gather, &["ML_SMALL_DATA_GATHER", "ML_LARGE_DATA_GATHER", "ML_NUM_GATHER_FUNCTIONS"]),
    (Collective::Alltoall, &["ML_SMALL_DATA_ALLTOALL", "ML_LARGE_DATA_ALLTOALL", "ML_NUM_ALLTOALL_FUNCTIONS"]),
    (Collective::Scatter, &["ML_SCATTER_SMALL_DATA_KNOWN", "ML_SCATTER_N_DATASIZE_BINS", "ML_SCATTER_SMALL_DATA_UNKNOWN",
        "ML_SCATTER_SMALL_DATA_SEQUENTIAL", "ML_NUM_SCATTER_FUNCTIONS"]),
];

/// The values of `coll_ml_bcast_algorithm`, in the order of the broadcast algorithms: KNOWN, UNKNOWN, SEQUENTIAL.
pub const BCAST_KINDS: [&str; 3] = ["static", "unknown-root", "sequential"];

impl Algorithm {
    pub fn all() -> impl Iterator<Item = Algorithm> {
        NAMES.into_iter().flat_map(|(collective, names)| {
            (0..).zip(names).map(move |(number, &name)| {
                let is_marker = name.contains("_N_") || name.contains("_NUM_");
                Algorithm { name, collective: (!is_marker).then_some(collective), number }
            })
        })
    }

    pub fn of(collective: Collective) -> impl Iterator<Item = Algorithm> {
        Algorithm::all().filter(move |algorithm| algorithm.collective == Some(collective))
    }

    /// What it stands for in a section of `collective`.
    pub fn read_as(self, collective: Collective) -> Option<Algorithm> {
        Algorithm::of(collective).find(|own| own.number == self.number)
    }

    /// The usual one for a size; the known-root kind where there are several.
    pub fn usual(collective: Collective, size: Size) -> Option<Algorithm> {
        let large = Algorithm::of(collective).find(|own| size == Size::Large && own.name.contains("LARGE"));
        large.or_else(|| Algorithm::of(collective).next())
    }
}

/// Whether coll/ml 1.10 implements a collective. It declares gather, scatter and alltoall but never built them.
pub fn is_built(collective: Collective) -> bool {
    use Collective::*;
    matches!(collective, Allgather | Allreduce | Barrier | Bcast | Reduce)
}

impl Section {
    pub fn new(operation: impl Into<Operation>, size: Size) -> Section {
        Section {
            operation: operation.into(),
            size,
            algorithm: None,
            hierarchy: None,
            line: 0,
            comment: String::new(),
        }
    }
}

impl MlConfig {
    /// The usual algorithms of all that coll/ml 1.10 implements, on one hierarchy.
    pub fn uniform(hierarchy: Hierarchy) -> MlConfig {
        let built =
            NAMES.into_iter().map(|(collective, _)| collective).filter(|&collective| is_built(collective));
        let sections = built.flat_map(|collective| {
            let sizes = if matches!(collective, Collective::Barrier | Collective::Reduce) {
                &[Size::Small]
            } else {
                &[Size::Small, Size::Large][..]
            };
            sizes.iter().map(move |&size| Section {
                algorithm: Algorithm::usual(collective, size),
                hierarchy: Some(hierarchy),
                ..Section::new(collective, size)
            })
        });
        MlConfig { sections: sections.collect() }
    }

    /// What coll/ml keeps of a file, and every fault in it. Only Open MPI 1.10 has coll/ml, whatever `release` is.
    pub fn read(bytes: &[u8], release: Release) -> Reading<MlConfig> {
        let release = release.min(Release::V1_10);
        Reading::of(bytes, release, |_| Vec::new(), read::read)
    }

    /// Reads a file, and also lints what its author meant.
    pub fn check(bytes: &[u8], release: Release) -> Reading<MlConfig> {
        MlConfig::read(bytes, release).linted(|config| config.lint(0))
    }

    /// The section in force: a repeated one replaces the earlier.
    pub fn section(&self, operation: impl Into<Operation>, size: Size) -> Option<&Section> {
        let operation = operation.into();
        self.sections.iter().rfind(|section| (section.operation, section.size) == (operation, size))
    }

    /// The hierarchy that an algorithm is bound to, and the section that binds it. `<large>` has the last word.
    pub fn binding(&self, collective: Collective, algorithm: Algorithm) -> (Hierarchy, Option<&Section>) {
        let default = if collective == Collective::Alltoall { Hierarchy::Offload } else { Hierarchy::Full };
        let sections =
            [Size::Large, Size::Small].into_iter().filter_map(|size| self.section(collective, size));
        let mut naming = sections
            .filter(|section| section.algorithm.is_some_and(|named| named.number == algorithm.number));
        naming.find_map(|section| Some((section.hierarchy?, Some(section)))).unwrap_or((default, None))
    }

    /// The file, headed by `title` as a comment.
    pub fn write(&self, title: &str) -> Written {
        let mut out = Written::titled(title);
        for sections in self.sections.chunk_by(|a, b| a.operation == b.operation) {
            out.text += &format!("\n[{}]\n", sections[0].operation.to_string().to_uppercase());
            for Section { size, algorithm, hierarchy, comment, .. } in sections {
                // A comment after a header or a value would be read as part of it.
                out.text += &Written::titled(comment).text;
                out.text += &format!("<{size}>\n");
                out.text.extend(algorithm.map(|algorithm| format!("algorithm = {}\n", algorithm.name)));
                out.text.extend(hierarchy.map(|hierarchy| format!("hierarchy = {hierarchy}\n")));
            }
        }
        out
    }
}
