//! Cluster hardware for collsim: machines, routes, costs and placement.

pub mod diagnostic;
pub mod placement;
pub mod transport;
pub mod units;

pub use diagnostic::{Diagnostic, Result, Severity};
pub use placement::{MapBy, Placement, Rank};
pub use transport::{Buffers, Transport};
pub use units::{Bytes, Rate, Time};
