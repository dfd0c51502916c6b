//! Tables, plots and pages from collsim results. Nothing here computes a result.

pub mod calibration;
pub mod comparison;
mod diagnosis;
pub mod explain;
mod folder;
mod html;
pub mod machine;
mod machine_file;
pub mod messages;
pub mod placement;
mod plot;
mod prediction;
mod report;
pub mod rules_check;
pub mod rules_diff;
pub mod sweep;
mod table;
pub mod timeline;
pub mod tune;
pub mod validation;
pub mod workload;

use collsim_scenarios::wording::counted;
pub use folder::{OutputFolder, write_file};
pub use report::Context;
pub use table::Format;
use table::{Cell, Table};

/// Groups in the order in which they first occur.
fn grouped<'i, T, K: PartialEq>(items: &[&'i T], key: impl Fn(&'i T) -> K) -> Vec<Vec<&'i T>> {
    let mut groups: Vec<Vec<&T>> = Vec::new();
    for &item in items {
        match groups.iter_mut().rev().find(|group| key(group[0]) == key(item)) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}
