//! Cluster hardware for collsim: machines, routes, costs and placement.

pub mod binding;
pub mod c_numbers;
pub mod cluster;
pub mod conditions;
pub mod costs;
pub mod diagnostic;
pub mod document;
pub mod fabric;
pub mod hostlist;
pub mod import;
pub mod machine;
pub mod placement;
pub mod random;
pub mod transport;
pub mod units;

pub use binding::Binding;
pub use cluster::Cluster;
pub use conditions::Conditions;
pub use diagnostic::{Diagnostic, Result, Severity};
pub use machine::Machine;
pub use placement::{MapBy, Placement, Rank};
pub use transport::{Buffers, Carrier, GpuProtocol, Store, Transport};
pub use units::{Bytes, Rate, Time};
