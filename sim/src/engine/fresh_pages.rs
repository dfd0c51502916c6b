//! Page faults of temporary buffers, as glibc's allocator causes them in a loop of equal calls.
//!
//! A very large buffer is mapped anew in every call. Smaller ones stay on the heap, unless together they
//! take twice as much as the largest: the heap is then trimmed after each call. A page of either kind
//! faults when it is first written.

use std::ops::Range;

use collsim_models::machine::FreshPages;
use collsim_models::{Buffers, Cluster, Rank, Time};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::comm::{Buf, Space};

struct Allocation {
    space: Space,
    bytes: u64,
    /// Disjoint.
    written: SmallVec<Range<u64>, 1>,
    /// The written bytes whose faults have been charged.
    charged: u64,
}

impl Allocation {
    fn write(&mut self, mut new: Range<u64>) {
        self.written.retain(|old| {
            let is_apart = old.end < new.start || new.end < old.start;
            if !is_apart {
                new = new.start.min(old.start)..new.end.max(old.end);
            }
            is_apart
        });
        self.written.push(new);
    }

    /// The bytes that were first written since the last charge.
    fn charge(&mut self) -> u64 {
        let written = self.written.iter().map(|range| range.end - range.start).sum();
        written - std::mem::replace(&mut self.charged, written)
    }
}

pub struct Faults {
    costs: FreshPages,
    /// Smaller buffers never fault.
    least: u64,
    /// Only ranks that hold such a buffer have an entry.
    allocations: FxHashMap<Rank, Vec<Allocation>>,
}

impl Faults {
    pub fn new(cluster: &Cluster) -> Faults {
        let costs = cluster.machine().mpi.fresh_pages;
        let kinds = [(costs.mapped_rate, costs.mapped_from), (costs.trimmed_rate, costs.trimmed_from)];
        let least = kinds.iter().filter(|(rate, _)| rate.is_limited()).map(|(_, from)| from.0).min();
        let least = least.filter(|_| cluster.buffers() == Buffers::Host).unwrap_or(u64::MAX);
        Faults { costs, least, allocations: FxHashMap::default() }
    }

    /// The same for all sizes of buffers that fault alike.
    pub fn kind(&self, bytes: u64) -> Option<bool> {
        (bytes >= self.least).then_some(bytes >= self.costs.mapped_from.0)
    }

    #[inline]
    pub fn allocate(&mut self, rank: Rank, scratch: Buf) {
        let (space, bytes) = (scratch.space, scratch.bytes());
        if bytes >= self.least {
            let allocation = Allocation { space, bytes, written: SmallVec::new(), charged: 0 };
            self.allocations.entry(rank).or_default().push(allocation);
        }
    }

    #[inline]
    pub fn release(&mut self, rank: Rank, space: Space) {
        let Some(held) = self.allocations.get_mut(&rank) else { return };
        held.retain(|allocation| allocation.space != space);
        if held.is_empty() {
            self.allocations.remove(&rank);
        }
    }

    /// The processor time that writing to `target` spends in faults.
    #[inline(always)]
    pub fn write(&mut self, rank: Rank, target: &Buf) -> Option<Time> {
        if self.allocations.is_empty() { None } else { self.look_up(rank, target) }
    }

    #[inline(never)]
    fn look_up(&mut self, rank: Rank, target: &Buf) -> Option<Time> {
        let (held, costs) = (self.allocations.get_mut(&rank)?, &self.costs);
        let allocation = held.iter_mut().find(|it| it.space == target.space && !target.is_empty())?;
        allocation.write(target.byte_range());
        if allocation.bytes >= costs.mapped_from.0 {
            return Some(Time::of_bytes(allocation.charge(), costs.mapped_rate.ps_per_byte()));
        }
        // Algorithms allocate on all ranks what the library does only on those that use it.
        let is_on_heap = |it: &Allocation| it.bytes < costs.mapped_from.0 && !it.written.is_empty();
        let sizes = || held.iter().filter(|it| is_on_heap(it)).map(|it| it.bytes);
        let is_trimmed = sizes().sum::<u64>() >= 2 * sizes().max()?;
        let fresh = held.iter_mut().filter(|it| is_trimmed && is_on_heap(it)).map(Allocation::charge).sum();
        Some(Time::of_bytes(fresh, costs.trimmed_rate.ps_per_byte()))
    }
}
