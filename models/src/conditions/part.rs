//! The names of a job's parts. `explain` prints them, and `slow`, `failed` and `late` take them.

use std::fmt;
use std::str::FromStr;

use strum::VariantNames;

use crate::{Diagnostic, hostlist};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Kind {
    Rank,
    Node,
    Gpu,
    Nic,
    /// The NVLinks of one GPU.
    NvLink,
    /// A GPU's link to its host.
    Pcie,
    /// The memory of one NUMA domain.
    Memory,
    /// The cables between two switches.
    Link,
    /// The cables from one switch to all others.
    Switch,
}

impl Kind {
    /// The least and the most steps of an address, and an example.
    fn address(self) -> (usize, usize, &'static str) {
        match self {
            Kind::Rank | Kind::Node => (1, 1, "3"),
            Kind::Gpu | Kind::Nic | Kind::NvLink | Kind::Pcie | Kind::Memory => (1, 2, "NODE/NUMBER"),
            Kind::Link => (2, 3, "SWITCH/SWITCH"),
            Kind::Switch => (1, 1, "spine0"),
        }
    }
}

/// `KIND:ADDRESS`, such as `nic:3/0`. Each step of the address is a host list, so a part may be several.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub kind: Kind,
    address: Vec<String>,
}

impl Part {
    /// The names at one step of the address, unless that was left out to mean all.
    pub(crate) fn names(&self, step: usize) -> Option<Vec<String>> {
        self.address.get(step).map(|list| hostlist::expand(list).expect("it was checked when it was read"))
    }

    pub(crate) fn error(&self, problem: impl fmt::Display) -> Diagnostic {
        Diagnostic::error(format!("`{self}`: {problem}"))
    }
}

impl FromStr for Part {
    type Err = String;

    fn from_str(text: &str) -> Result<Part, String> {
        let text = text.trim();
        let (kind, address) = text
            .split_once(':')
            .ok_or_else(|| format!("`{text}` is not a part such as rank:5, nic:3/0 or link:leaf0/spine1"))?;
        let unknown = |_| Diagnostic::unknown("kind of part", kind, Kind::VARIANTS).to_string();
        let kind: Kind = kind.trim().parse().map_err(unknown)?;
        let address: Vec<String> = address.split('/').map(|step| step.trim().into()).collect();
        let (least, most, example) = kind.address();
        let mut is_valid = (least..=most).contains(&address.len());
        for step in &address {
            is_valid &= !hostlist::expand(step).map_err(|cause| format!("`{text}`: {cause}"))?.is_empty();
        }
        if is_valid {
            Ok(Part { kind, address })
        } else {
            Err(format!("`{text}` must be like {kind}:{example}"))
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.kind, self.address.join("/"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn whatever_parses_prints_as_itself(text in "(rank|NIC|link|lnk|)[: ]{0,2}[-0-9a/,\\[\\] ]{0,8}") {
            if let Ok(part) = text.parse::<Part>() {
                prop_assert!(!part.names(0).unwrap().is_empty());
                prop_assert_eq!(part.to_string().parse(), Ok(part));
            }
        }
    }
}
