//! Hash maps in which the keys of neighbouring ranks or nodes lie close together.
//!
//! Neighbours run one after another and do alike. In a large map each would otherwise wait for memory.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, Hash, Hasher};

use collsim_models::costs::PathKey;
use rustc_hash::FxBuildHasher;

use crate::comm::Envelope;

pub type NearbyMap<K, V> = HashMap<Nearby<K>, V, BuildHasherDefault<Ready>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Nearby<K>(pub K);

/// The map takes a position from the low bits, and tells the keys there apart by the highest.
#[inline(always)]
fn place(neighbourhood: impl Hash, within: u32) -> u64 {
    FxBuildHasher.hash_one(neighbourhood).wrapping_add(u64::from(within) * (1 << 57 | 1))
}

impl Hash for Nearby<PathKey> {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let ([from, to], details) = self.0.parts();
        state.write_u64(place((from / 8, to.wrapping_sub(from), details), from % 8));
    }
}

impl Hash for Nearby<Envelope> {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Envelope { source, destination, tag } = self.0;
        state.write_u64(place((source / 4, destination / 4, tag), source % 4 * 4 + destination % 4));
    }
}

/// Takes a finished hash.
#[derive(Default)]
pub struct Ready(u64);

impl Hasher for Ready {
    fn write(&mut self, _: &[u8]) {
        unreachable!("a nearby key writes one number");
    }

    #[inline(always)]
    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    #[inline(always)]
    fn finish(&self) -> u64 {
        self.0
    }
}
