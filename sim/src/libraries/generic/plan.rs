//! The text that composes the generic library: `socket=linear, node=binomial, all=ring, segment=64K`.

use std::str::FromStr;

use collsim_models::{Bytes, Diagnostic, Result};
use strum::VariantNames;

/// Each leader's part travels in a lane of its own.
const MAX_LEADERS: u32 = 254;

/// What the ranks of one group have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Level {
    Numa,
    Socket,
    Node,
    /// The NIC with the same number on every node.
    Rail,
    Leaf,
    Group,
    All,
}

/// A family of textbook algorithms, with one member for each collective that it suits.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
    VariantNames,
)]
#[strum(serialize_all = "snake_case")]
pub enum Family {
    Linear,
    Binomial,
    Binary,
    Knomial,
    Chain,
    Ring,
    RecursiveDoubling,
    Rabenseifner,
    Bruck,
    Pairwise,
    PairwiseXor,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// Innermost first, ending with [`Level::All`]. Without a family, the call's size decides.
    pub levels: Vec<(Level, Option<Family>)>,
    /// Zero for none.
    pub segment: Bytes,
    /// Leaders on each node, as far as it has ranks.
    pub leaders: u32,
}

impl FromStr for Plan {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Plan> {
        let mut plan = Plan { levels: Vec::new(), segment: Bytes(0), leaders: 1 };
        for item in text.split([',', ';']).map(str::trim).filter(|item| !item.is_empty()) {
            let in_item = |error: Diagnostic| Diagnostic {
                message: format!("plan item `{item}`: {}", error.message),
                ..error
            };
            plan.add(&item.to_lowercase().replace('-', "_")).map_err(in_item)?;
        }
        if plan.levels.last().is_none_or(|&(level, _)| level != Level::All) {
            plan.levels.push((Level::All, None));
        }
        Ok(plan)
    }
}

impl Plan {
    fn add(&mut self, item: &str) -> Result<()> {
        let (key, value) = match item.split_once(['=', ':']) {
            Some((key, value)) => (key.trim(), value.trim()),
            None if item.parse::<Level>().is_ok() => (item, "auto"),
            None => ("all", item),
        };
        match key {
            "segment" => self.segment = value.parse().map_err(Diagnostic::error)?,
            "leaders" if value == "all" => self.leaders = MAX_LEADERS,
            "leaders" => {
                let leaders = value.parse().ok().filter(|leaders| (1..=MAX_LEADERS).contains(leaders));
                self.leaders =
                    leaders.ok_or_else(|| Diagnostic::error(format!("give `all` or 1 to {MAX_LEADERS}")))?;
            }
            _ => {
                let keys = [Level::VARIANTS, &["segment", "leaders"]].concat();
                let level = key.parse().map_err(|_| Diagnostic::unknown("level", key, &keys))?;
                if self.levels.iter().any(|&(known, _)| known == level || known == Level::All) {
                    return Err(Diagnostic::error("name each level once, innermost first and `all` last"));
                }
                let family = (value != "auto").then(|| value.parse()).transpose();
                self.levels.push((
                    level,
                    family.map_err(|_| Diagnostic::unknown("algorithm", value, Family::VARIANTS))?,
                ));
            }
        }
        Ok(())
    }
}
