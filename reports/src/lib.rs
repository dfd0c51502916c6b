//! Tables, plots and pages from collsim results. Nothing here computes a result.

pub mod calibration;
pub mod comparison;
mod conclusions;
pub mod diagnosis;
pub mod explain;
mod folder;
pub mod html;
mod link_use;
pub mod machine;
pub mod messages;
pub mod percentiles;
pub mod placement;
pub mod plot;
mod report;
pub mod rules_check;
pub mod rules_diff;
pub mod sweep;
mod table;
pub mod timeline;
pub mod tune;
pub mod validation;
pub mod workload;

pub use folder::{OutputFolder, write_file};
pub use report::Context;
pub use table::{Cell, Format, Table};

/// `1 node`, `2 nodes`.
fn counted(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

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
