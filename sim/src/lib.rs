//! Collective algorithms, library models, rule files and the event engine of collsim.

pub mod algorithms;
mod collective;
pub mod comm;
pub mod engine;
pub mod libraries;
pub mod rules;
pub mod verify;

pub use collective::{Collective, Operation};
