//! Collective algorithms, each written once. They know neither costs nor how they are selected.
//!
//! An algorithm takes any number of ranks and elements, in place or not, unless it says otherwise. A
//! reduction says if it keeps the rank order that a non-commutative operation needs. Segment lengths
//! count elements, and 0 means one segment.

pub mod allgather;
pub mod allreduce;
pub mod alltoall;
pub mod barrier;
pub mod bcast;
pub mod gather;
pub mod gpu;
mod hypercube;
pub mod ml;
pub mod pairs;
pub mod reduce;
pub mod reduce_scatter;
pub mod scan;
pub mod scatter;
pub mod segment;
mod steps;
pub mod streamed;
#[cfg(test)]
mod tests;
mod tree;

pub use steps::{Empties, Pieces};
pub(crate) use steps::{rearrange, times};
pub use tree::{Shape, Tree};
