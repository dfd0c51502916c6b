//! How the members of one group communicate: a transport, and a pattern for each step.

use collsim_models::Transport;

use super::super::Shape;

/// A pattern, with the parameters that chose it.
#[derive(Clone, Debug)]
pub struct Explained<T> {
    pub value: T,
    pub reason: String,
}

/// coll/ml's "basic collectives" component of a level.
#[derive(Clone, Debug)]
pub struct Bcol {
    pub name: &'static str,
    pub transport: Transport,
    pub fan_in: Explained<Shape>,
    pub fan_out: Explained<Shape>,
    /// The radix of the barrier's recursive k-ing.
    pub barrier: Explained<u32>,
    pub bcast: Explained<Shape>,
    /// `None` uses the tree of `bcast`.
    pub large_bcast: Option<Explained<LargeBcast>>,
    pub reduce: Explained<Shape>,
    /// If set, allreduce is `reduce` and then a fan-out down this tree. Otherwise it is recursive k-ing.
    pub allreduce_fan_out: Option<Explained<Shape>>,
    /// The radix of all other k-nomial trees and recursive k-ings.
    pub radix: Explained<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LargeBcast {
    /// A binomial scatter, then an allgather by recursive doubling.
    Binomial,
    /// The same with this radix.
    Radix(u32),
}

/// coll/ml's name for a tree.
pub(super) fn tree_name(shape: Shape) -> &'static str {
    match shape {
        Shape::Heap(_) => "narray",
        Shape::Dealt(_) => "multinomial",
        _ => "knomial",
    }
}
