//! Releases of NCCL 2.

use std::fmt;

use collsim_models::{Diagnostic, Result};

/// The last patch of each series from 2.18 on.
const LAST_PATCHES: [u32; 13] = [6, 4, 5, 5, 3, 4, 3, 1, 6, 7, 9, 7, 7];
const OLDEST_SERIES: u32 = 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub series: u32,
    pub patch: u32,
}

impl Version {
    /// The one release before 2.18 that is modelled.
    const EARLY: Version = Version { series: 8, patch: 4 };
    const OLDEST: Version = Version { series: OLDEST_SERIES, patch: 1 };
    pub const NEWEST: Version = Version::last_of(OLDEST_SERIES + LAST_PATCHES.len() as u32 - 1);

    const fn last_of(series: u32) -> Version {
        Version { series, patch: LAST_PATCHES[(series - OLDEST_SERIES) as usize] }
    }

    /// Whether this is release `2.series.patch` or a later one.
    pub fn since(self, series: u32, patch: u32) -> bool {
        self >= Version { series, patch }
    }

    /// Whether this is 2.8.
    pub fn is_early(self) -> bool {
        self == Version::EARLY
    }

    /// The version that `nccl`, `nccl-2.23` or `nccl-2.23.4` names, or `None` for another library. One
    /// that is not modelled gives the nearest, with a warning.
    pub fn of_library(name: &str) -> Option<Result<(Version, Option<Diagnostic>)>> {
        let name = name.trim().to_lowercase();
        match name.strip_prefix("nccl")? {
            "" => Some(Ok((Version::NEWEST, None))),
            rest => Some(Version::nearest(rest.strip_prefix('-')?)),
        }
    }

    fn nearest(text: &str) -> Result<(Version, Option<Diagnostic>)> {
        // Packages and logs add to the number, as in 2.23.4-1 and 2.23.4+cuda12.6.
        let number = text.split(['-', '+']).next().unwrap_or(text);
        let parts: Option<Vec<u32>> = number.split('.').map(|part| part.parse().ok()).collect();
        let (major, series, patch) = match parts.as_deref() {
            Some(&[major, series]) => (major, series, None),
            Some(&[major, series, patch]) => (major, series, Some(patch)),
            _ => {
                return Err(Diagnostic::error(format!("`{text}` is not a version of NCCL"))
                    .help("write it as nccl-2.23 or nccl-2.23.4"));
            }
        };
        let version = match (major, series) {
            asked if asked <= (2, Version::EARLY.series) => Version::EARLY,
            asked if asked < (2, OLDEST_SERIES) => Version::OLDEST,
            asked if asked > (2, Version::NEWEST.series) => Version::NEWEST,
            _ => Version { series, patch: patch.unwrap_or(u32::MAX) }.min(Version::last_of(series)),
        };
        let is_exact = (major, series, patch.unwrap_or(version.patch)) == (2, version.series, version.patch);
        let warning =
            || Diagnostic::warning(format!("NCCL {number} is not modelled; {version} is the nearest"));
        Ok((version, (!is_exact).then(warning)))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "2.{}.{}", self.series, self.patch)
    }
}
