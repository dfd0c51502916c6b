//! Collectives as GPU kernels run them.
//!
//! A kernel has channels, each a thread block with its own ring or tree and its own share of the data.
//! A block moves its share chunk by chunk, and each connection has room for only a few chunks. Groups of
//! a block's threads that work at the same time are separate strands. The library says who is connected
//! to whom; all reductions take the operation to be commutative.

mod block;
pub mod heads;
mod laps;
pub mod pairs;
pub mod pat;
pub mod ring;
pub mod tree;

pub use block::{Kernel, Link, SLOTS, Stream, Tuning};
