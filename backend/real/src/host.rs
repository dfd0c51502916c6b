//! Buffers in ordinary memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::NonNull;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use collsim_models::{Bytes, Diagnostic, Result};
use collsim_scenarios::fields::Datatype::*;
use collsim_scenarios::validation::Operator;
use half::{bf16, f16};

use crate::memory::{Block, Memory, Span};

/// Benchmarks start their buffers on a page.
const ALIGNMENT: usize = 4096;

pub struct Host;

/// Memory from the C library, as benchmarks and applications have it. collsim's own allocator hands out huge pages at
/// times, between which the kernel copies twice as fast.
struct Allocation(*mut u8, Layout);

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { System.dealloc(self.0, self.1) }
    }
}

impl Memory for Host {
    fn allocate(&self, bytes: usize) -> Result<Block> {
        let refusal = || Diagnostic::error(format!("cannot allocate {}", Bytes(bytes as u64)));
        let layout = Layout::from_size_align(bytes.max(1), ALIGNMENT).map_err(|_| refusal())?;
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { System.alloc_zeroed(layout) }).ok_or_else(refusal)?.as_ptr();
        // SAFETY: the bytes are there until the allocation is dropped.
        Ok(unsafe { Block::new(start, bytes, Allocation(start, layout)) })
    }

    fn needs_staging(&self) -> bool {
        false
    }

    fn allocate_staging(&self, bytes: usize) -> Result<Block> {
        self.allocate(bytes)
    }

    fn write(&self, data: &[u8], to: Span) {
        // SAFETY: a span lies within its block.
        unsafe { from_raw_parts_mut(to.address, to.bytes) }.copy_from_slice(data);
    }

    fn read(&self, from: Span) -> Vec<u8> {
        // SAFETY: a span lies within its block.
        unsafe { from_raw_parts(from.address, from.bytes) }.into()
    }

    fn copy(&self, from: Span, to: Span) {
        assert_eq!(from.bytes, to.bytes);
        // SAFETY: both lie within their blocks.
        unsafe { std::ptr::copy(from.address, to.address, to.bytes) }
    }

    fn reduce(&self, operator: Operator, left: Span, right: Span, result: Span) {
        assert!(left.bytes == result.bytes && right.bytes == result.bytes);
        // SAFETY: all three lie within their blocks.
        unsafe { reduce(operator, [left.address, right.address, result.address], result.bytes) }
    }
}

/// `result = left ⊕ right`.
///
/// # Safety
/// There must be `bytes` bytes of host memory at each of the three addresses.
pub unsafe fn reduce(operator: Operator, addresses: [*mut u8; 3], bytes: usize) {
    macro_rules! elements {
        ($element:ty, $operation:expr) => {
            // SAFETY: as the caller promises.
            unsafe {
                combine(addresses, bytes, |left, right| {
                    $operation(<$element>::from_ne_bytes(left), <$element>::from_ne_bytes(right))
                        .to_ne_bytes()
                })
            }
        };
    }
    match operator {
        Operator::Compose => elements!(u8, Operator::compose),
        Operator::Sum(Uint8 | Int8) => elements!(u8, u8::wrapping_add),
        Operator::Sum(Uint16 | Int16) => elements!(u16, u16::wrapping_add),
        Operator::Sum(Uint32 | Int32) => elements!(u32, u32::wrapping_add),
        Operator::Sum(Uint64 | Int64) => elements!(u64, u64::wrapping_add),
        Operator::Sum(Float16) => elements!(f16, <f16 as std::ops::Add>::add),
        Operator::Sum(Bfloat16) => elements!(bf16, <bf16 as std::ops::Add>::add),
        Operator::Sum(Float32) => elements!(f32, <f32 as std::ops::Add>::add),
        Operator::Sum(Float64) => elements!(f64, <f64 as std::ops::Add>::add),
    }
}

/// Each way in which the result can alias has its own loop, so that all of them are vectorised.
///
/// # Safety
/// As for [`reduce`].
unsafe fn combine<const N: usize>(
    [left, right, result]: [*mut u8; 3],
    bytes: usize,
    operation: impl Fn([u8; N], [u8; N]) -> [u8; N],
) {
    let operand = |address: *mut u8| {
        assert!(address.addr().abs_diff(result.addr()) >= bytes, "an operand overlaps the result");
        // SAFETY: the bytes are there, and apart from those that are written.
        unsafe { from_raw_parts(address, bytes) }.as_chunks().0.iter()
    };
    // SAFETY: the bytes are there, and `operand` hands out no others that overlap them.
    let results = unsafe { from_raw_parts_mut(result, bytes) }.as_chunks_mut().0.iter_mut();
    if result == right {
        results.zip(operand(left)).for_each(|(result, left)| *result = operation(*left, *result));
    } else if result == left {
        results.zip(operand(right)).for_each(|(result, right)| *result = operation(*result, *right));
    } else {
        let operands = operand(left).zip(operand(right));
        results.zip(operands).for_each(|(result, (left, right))| *result = operation(*left, *right));
    }
}
