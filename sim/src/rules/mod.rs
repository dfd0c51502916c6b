//! The configuration files of MPI and NCCL: read, write, look up and lint. Nothing here simulates.
//!
//! Readers are faithful: they give what the chosen release makes of the bytes, mistakes included. A
//! diagnostic of severity `Error` means that the file is dropped, misread or dangerous. Diagnostics
//! carry a line but no file name; the caller adds it.

mod collective_id;
mod convert;
pub mod han;
mod kind;
pub mod mca;
pub mod ml;
pub mod nccl;
mod outline;
mod reading;
mod release;
mod scanner;
mod span;
#[cfg(test)]
mod tests;
pub mod tuned;
mod words;
mod written;

pub use collective_id::CollectiveId;
pub use convert::{Format, convert};
pub use kind::Kind;
pub use reading::{Reading, has_errors};
pub use release::{Dialect, Release};
pub use span::Span;
pub use written::Written;
