//! Tables, plots and pages from collsim results. Nothing here computes a result.

pub mod calibration;
pub mod comparison;
pub mod explain;
mod folder;
pub mod html;
pub mod machine;
pub mod messages;
pub mod placement;
pub mod plot;
pub mod rules_check;
pub mod rules_diff;
pub mod sweep;
mod table;
pub mod tune;
pub mod validation;

pub use folder::{OutputFolder, write_file};
pub use table::{Cell, Format, Table};
