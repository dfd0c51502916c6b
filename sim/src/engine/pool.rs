//! Storage with small, stable, reusable numbers.

use std::ops::{Index, IndexMut};

/// No item.
pub const NONE: u32 = u32::MAX;

/// Unlike a general slab it does not mark free slots, so an access is a plain index. A released item
/// stays readable until its number is given out again.
pub struct Pool<T> {
    items: Vec<T>,
    free: Vec<u32>,
}

impl<T> Pool<T> {
    pub fn with_capacity(items: usize) -> Self {
        Pool { items: Vec::with_capacity(items), free: Vec::with_capacity(items) }
    }

    #[inline]
    pub fn insert(&mut self, item: T) -> u32 {
        if let Some(number) = self.free.pop() {
            self[number] = item;
            return number;
        }
        self.items.push(item);
        self.items.len() as u32 - 1
    }

    #[inline]
    pub fn release(&mut self, number: u32) {
        self.free.push(number);
    }

    /// Released items included.
    pub fn slots(&self) -> &[T] {
        &self.items
    }

    pub fn len(&self) -> usize {
        self.items.len() - self.free.len()
    }
}

impl<T> Index<u32> for Pool<T> {
    type Output = T;
    #[inline]
    fn index(&self, number: u32) -> &T {
        &self.items[number as usize]
    }
}

impl<T> IndexMut<u32> for Pool<T> {
    #[inline]
    fn index_mut(&mut self, number: u32) -> &mut T {
        &mut self.items[number as usize]
    }
}
