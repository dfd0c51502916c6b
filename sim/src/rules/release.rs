//! Open MPI releases, and how their file formats differ.

use std::fmt;
use std::str::FromStr;

use collsim_models::{Diagnostic, Result};

/// An Open MPI release. Later releases compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Release {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

/// What a release understands in a rule file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dialect {
    /// coll/han exists.
    pub han: bool,
    /// A HAN level may be named instead of numbered.
    pub han_level_names: bool,
    /// A HAN rule may end in `@algorithm`.
    pub han_algorithms: bool,
    /// HAN's `intra_node` and `inter_node` rules are consulted.
    pub han_sub_levels: bool,
    /// A HAN rule may hand allreduce to another component without crashing.
    pub han_delegates_allreduce: bool,
    /// `rule-file-version-2` and the fifth column are known.
    pub tuned_version_2: bool,
    pub tuned_json: bool,
    /// In a classic file, a communicator size is where its block ends, not where it starts.
    pub tuned_sizes_end_blocks: bool,
}

/// For each modelled series: the release that its bare name means, and its newest known patch.
const SERIES: [(Release, u32); 4] =
    [(Release::V1_10, 7), (Release::V4_1, 8), (Release::V5_0, 11), (Release::V6_0, 0)];

impl Release {
    pub const V1_10: Release = Release::new(1, 10, 7);
    pub const V4_1: Release = Release::new(4, 1, 4);
    pub const V5_0: Release = Release::new(5, 0, 11);
    pub const V6_0: Release = Release::new(6, 0, 0);

    pub const fn new(major: u32, minor: u32, patch: u32) -> Release {
        Release { major, minor, patch }
    }

    /// The modelled release nearest to a name such as `ompi-4.0.3`, with a note if it is another.
    pub fn nearest(name: &str) -> Result<(Release, Option<Diagnostic>)> {
        let asked: Release = name.parse()?;
        let distance =
            |series: Release| (series.major.abs_diff(asked.major), series.minor.abs_diff(asked.minor));
        let (series, newest) =
            SERIES.into_iter().min_by_key(|&(series, _)| distance(series)).expect("some series is modelled");
        let patch = match distance(series) {
            (0, 0) => asked.patch.min(newest),
            _ if asked < series => 0,
            _ => newest,
        };
        let taken = Release { patch, ..series };
        let note =
            || Diagnostic::note(format!("Open MPI {asked} is not modelled; taking the nearest, {taken}"));
        Ok((taken, (taken != asked).then(note)))
    }

    pub fn dialect(self) -> Dialect {
        let since = |major, minor, patch| self >= Release::new(major, minor, patch);
        Dialect {
            han: since(4, 1, 0),
            han_level_names: since(5, 0, 0),
            han_algorithms: since(5, 0, 0),
            han_sub_levels: since(5, 0, 0),
            han_delegates_allreduce: since(5, 0, 0),
            tuned_version_2: since(5, 0, 7) || (since(4, 1, 8) && !since(5, 0, 0)),
            tuned_json: since(6, 0, 0),
            tuned_sizes_end_blocks: since(6, 0, 0),
        }
    }
}

impl Default for Release {
    fn default() -> Release {
        Release::V5_0
    }
}

/// The bare number: `5.0.11`.
impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

/// Reads `ompi-4.1.8` exactly. A series, `ompi-4.1`, means the release that collsim is checked against.
impl FromStr for Release {
    type Err = Diagnostic;

    fn from_str(name: &str) -> Result<Release> {
        let lower = name.trim().to_lowercase();
        let version = ["ompi-", "openmpi-"].iter().find_map(|prefix| lower.strip_prefix(prefix));
        let numbers: Option<Vec<u32>> =
            version.unwrap_or(&lower).split('.').map(|number| number.parse().ok()).collect();
        let series = |major, minor: Option<u32>| {
            let mut known = SERIES.into_iter().map(|(series, _)| series);
            known
                .find(|series| series.major == major && minor.is_none_or(|minor| series.minor == minor))
                .unwrap_or(Release::new(major, minor.unwrap_or(0), 0))
        };
        match numbers.as_deref() {
            Some(&[major]) => Ok(series(major, None)),
            Some(&[major, minor]) => Ok(series(major, Some(minor))),
            Some(&[major, minor, patch]) => Ok(Release::new(major, minor, patch)),
            _ => Err(Diagnostic::unknown(
                "Open MPI release",
                name,
                &["ompi-1.10", "ompi-4.1", "ompi-5.0", "ompi-6.0"],
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_resolve_to_the_nearest_modelled_release() {
        for (name, taken, noted) in [
            ("ompi-5.0", "5.0.11", false),
            ("OMPI-4.1", "4.1.4", false),
            ("ompi-4.1.8", "4.1.8", false),
            ("ompi-4.0.3", "4.1.0", true),
            ("ompi-5.0.99", "5.0.11", true),
            ("ompi-6.1", "6.0.0", true),
            ("ompi-1.8", "1.10.0", true),
        ] {
            let (release, note) = Release::nearest(name).unwrap();
            assert_eq!((&*release.to_string(), note.is_some()), (taken, noted), "{name}");
        }
        assert!(Release::nearest("ompi-five").is_err());
    }

    #[test]
    fn version_2_files_came_to_each_series_separately() {
        let knows = |name: &str| name.parse::<Release>().unwrap().dialect().tuned_version_2;
        assert_eq!(["4.1.7", "4.1.8", "5.0.6", "5.0.7"].map(knows), [false, true, false, true]);
    }
}
