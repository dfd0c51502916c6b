//! Spanning trees. A rank computes its own neighbours, so no tree is ever stored.

use std::ops::Range;

use crate::comm::{Comm, Rank};

/// How positions hang together. Position 0 is the root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// The root is the parent of all others, in rank order.
    Flat,
    /// The parent clears the highest set bit: 0 → 1, 2, 4 and 1 → 3, 5.
    Binomial,
    /// The parent clears the lowest set bit, so subtrees are runs of positions: 0 → 1, 2, 4 and 4 → 5, 6.
    InOrderBinomial,
    /// The parent clears the lowest digit in this radix, and larger subtrees come first. Radix 2 is the
    /// textbook's binomial tree, farthest child first: 0 → 4, 2, 1.
    Knomial(u32),
    /// Each level is dealt round robin to the one above: for fan-out 2, 1 → 3, 5 and 2 → 4, 6.
    Dealt(u32),
    /// Heap order: for fan-out 2, 1 → 3, 4 and 2 → 5, 6.
    Heap(u32),
    /// This many chains of nearly equal length hang from the root. One chain is a pipeline.
    Chains(u32),
    /// A binary tree that counts down from its root, with runs of positions as subtrees, nearer first.
    InOrderBinary,
}

#[derive(Clone, Copy, Debug)]
enum Numbering {
    Upwards,
    Downwards,
    /// The root and rank 0 change places, and the others stay.
    Swapped,
    /// The root comes first, and the others follow in order.
    RootFirst,
}

/// One rank's place in a tree.
#[derive(Clone, Copy, Debug)]
pub struct Tree {
    shape: Shape,
    numbering: Numbering,
    size: u32,
    root: Rank,
    position: u32,
    parent: u32,
    children: u32,
    /// The distance to the first child or between children, depending on the shape.
    stride: u32,
}

impl Tree {
    /// Positions count from `root`, round the ring.
    pub fn new(comm: &Comm, shape: Shape, root: Rank) -> Tree {
        let (rank, above_root) = (comm.rank(), comm.left(root));
        let (numbering, position) = match shape {
            Shape::Flat if rank != root => (Numbering::RootFirst, rank + u32::from(rank < root)),
            Shape::Flat => (Numbering::RootFirst, 0),
            Shape::InOrderBinary => (Numbering::Downwards, (comm.size() - above_root) % comm.size()),
            _ => (Numbering::Upwards, above_root),
        };
        Tree::at(position, shape, numbering, comm.size(), root)
    }

    /// Positions are ranks, except that `root` and rank 0 change places.
    pub fn swapped(comm: &Comm, shape: Shape, root: Rank) -> Tree {
        Tree::at(swap(comm.rank(), root), shape, Numbering::Swapped, comm.size(), root)
    }

    fn at(position: u32, shape: Shape, numbering: Numbering, size: u32, root: Rank) -> Tree {
        let most = (size - 1).max(1);
        let shape = match shape {
            Shape::Knomial(radix) => Shape::Knomial(radix.clamp(2, most + 1)),
            Shape::Dealt(0 | 1) => Shape::Chains(1),
            Shape::Dealt(fanout) => Shape::Dealt(fanout.min(most + 1)),
            Shape::Heap(fanout) => Shape::Heap(fanout.clamp(1, most)),
            Shape::Chains(chains) => Shape::Chains(chains.clamp(1, most)),
            other => other,
        };
        let (parent, children, stride) = links(shape, position, size);
        Tree { shape, numbering, size, root, position, parent, children, stride }
    }

    #[inline]
    pub fn parent(&self) -> Option<Rank> {
        (self.position != 0).then(|| self.rank_at(self.parent))
    }

    pub fn parent_of_leaf(&self) -> Option<Rank> {
        self.parent().filter(|_| self.children == 0)
    }

    #[inline]
    pub fn child_count(&self) -> u32 {
        self.children
    }

    #[inline]
    pub fn child(&self, index: u32) -> Rank {
        let Tree { position, stride, size, .. } = *self;
        self.rank_at(match self.shape {
            Shape::Flat => index + 1,
            Shape::Binomial | Shape::InOrderBinomial => position + (stride << index),
            Shape::Knomial(radix) => {
                match index.checked_sub(widest_level(radix, size - 1 - position, stride)) {
                    None => position + (index + 1) * stride,
                    Some(lower) => {
                        position + (lower % (radix - 1) + 1) * (stride / radix.pow(lower / (radix - 1) + 1))
                    }
                }
            }
            Shape::Dealt(_) => position + (index + 1) * stride,
            Shape::Heap(fanout) => position * fanout + 1 + index,
            Shape::Chains(chains) => position + 1 + index * stride + index.min((size - 1) % chains),
            Shape::InOrderBinary => position + 1 + index * stride,
        })
    }

    pub fn children(&self) -> impl DoubleEndedIterator<Item = Rank> + '_ {
        (0..self.children).map(|index| self.child(index))
    }

    #[inline]
    fn rank_at(&self, position: u32) -> Rank {
        let wrap = |rank: Rank| if rank >= self.size { rank - self.size } else { rank };
        match self.numbering {
            Numbering::Upwards => wrap(self.root + position),
            Numbering::Downwards => wrap(self.root + self.size - position),
            Numbering::Swapped => swap(position, self.root),
            Numbering::RootFirst if position == 0 => self.root,
            Numbering::RootFirst => position - u32::from(position <= self.root),
        }
    }
}

fn swap(rank: Rank, root: Rank) -> Rank {
    match rank {
        0 => root,
        _ if rank == root => 0,
        _ => rank,
    }
}

/// How many of a k-nomial tree's farthest children exist, with `after` positions left.
fn widest_level(radix: u32, after: u32, stride: u32) -> u32 {
    (after / stride).min(radix - 1)
}

/// The parent, number of children and stride of a position. The root's parent means nothing.
fn links(shape: Shape, position: u32, size: u32) -> (u32, u32, u32) {
    let after = size - 1 - position;
    let bits = |value: u32| u32::BITS - value.leading_zeros();
    match shape {
        Shape::Flat => (0, if position == 0 { after } else { 0 }, 1),
        Shape::Binomial => {
            let stride = 1 << bits(position);
            (position - stride / 2, bits(after / stride), stride)
        }
        Shape::InOrderBinomial => {
            (position & position.wrapping_sub(1), position.trailing_zeros().min(bits(after)), 1)
        }
        Shape::Knomial(radix) => knomial_links(radix, position, size),
        Shape::Dealt(fanout) => {
            let (mut above, mut start, mut width) = (1, 0, 1);
            while position - start >= width {
                (above, start, width) = (width, start + width, width.saturating_mul(fanout));
            }
            ((start + (position - start) % above).saturating_sub(above), (after / width).min(fanout), width)
        }
        Shape::Heap(fanout) => {
            let children = (size - 1).saturating_sub(position.saturating_mul(fanout)).min(fanout);
            (position.saturating_sub(1) / fanout, children, 1)
        }
        Shape::Chains(chains) => {
            let (short, long_ones) = ((size - 1) / chains, (size - 1) % chains);
            let Some(index) = position.checked_sub(1) else { return (0, chains.min(after), short) };
            let (length, depth) = match index.checked_sub(long_ones * (short + 1)) {
                None => (short + 1, index % (short + 1)),
                Some(rest) => (short, rest % short),
            };
            (if depth == 0 { 0 } else { index }, u32::from(depth + 1 < length), short)
        }
        Shape::InOrderBinary => {
            let (mut parent, mut top, mut members) = (0, 0, size);
            loop {
                let (near, far) = ((members - 1) / 2, members / 2);
                if top == position {
                    return (parent, (members - 1).min(2), near);
                }
                parent = top;
                (top, members) = if position <= top + near { (top + 1, near) } else { (top + 1 + near, far) };
            }
        }
    }
}

fn knomial_links(radix: u32, position: u32, size: u32) -> (u32, u32, u32) {
    let after = size - 1 - position;
    let (mut digit, mut levels, mut stride) = (1, 0, 1);
    while digit < size && position.is_multiple_of(digit.saturating_mul(radix)) {
        if digit <= after {
            (levels, stride) = (levels + 1, digit);
        }
        digit = digit.saturating_mul(radix);
    }
    let children =
        if levels == 0 { 0 } else { widest_level(radix, after, stride) + (levels - 1) * (radix - 1) };
    (position - position % digit.saturating_mul(radix), children, stride)
}

/// The positions at and below `rank` in [`Shape::InOrderBinomial`].
pub(super) fn binomial_subtree(comm: &Comm, root: Rank, rank: Rank) -> Range<u32> {
    match (rank + comm.size() - root) % comm.size() {
        0 => 0..comm.size(),
        position => position..(position + (1 << position.trailing_zeros())).min(comm.size()),
    }
}
