//! The configuration files of MPI and NCCL: read, write, look up and lint. Nothing here simulates.
//!
//! Readers are faithful: they give what the chosen release makes of the bytes, mistakes included. A
//! diagnostic of severity `Error` means that the file is dropped, misread or dangerous. Diagnostics
//! carry a line but no file name; the caller adds it.

mod collective_id;
pub mod han;
pub mod mca;
mod release;
mod scanner;
mod span;
pub mod tuned;

use std::path::Path;

use collsim_models::{Diagnostic, Result, Severity};

pub use collective_id::CollectiveId;
pub use release::{Dialect, Release};
pub use span::Span;

/// What a release makes of a rule file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading<T> {
    /// `None` if the library drops the whole file.
    pub rules: Option<T>,
    pub diagnostics: Vec<Diagnostic>,
}

impl<T> Reading<T> {
    fn new(outcome: Result<T>, release: Release, mut diagnostics: Vec<Diagnostic>) -> Reading<T> {
        let rules = outcome.map_err(|cause| {
            let message = format!("Open MPI {release} silently drops the whole file: {}", cause.message);
            diagnostics.push(Diagnostic { message, ..cause });
        });
        Reading { rules: rules.ok(), diagnostics }
    }

    /// Reads a file with one of the readers, and names it in the diagnostics. An unreadable file is dropped.
    pub fn of_file(path: &Path, release: Release, read: fn(&[u8], Release) -> Reading<T>) -> Reading<T> {
        let Reading { rules, diagnostics } = match collsim_models::diagnostic::read_bytes(path) {
            Ok(bytes) => read(&bytes, release),
            Err(cause) => Reading::new(Err(cause), release, Vec::new()),
        };
        Reading { rules, diagnostics: diagnostics.into_iter().map(|found| found.in_file(path)).collect() }
    }

    pub fn has_errors(&self) -> bool {
        self.diagnostics.iter().any(|found| found.severity == Severity::Error)
    }
}
