//! Sends and receives within a kernel, from which alltoall, gather and scatter are made.

use std::ops::Range;

use smallvec::SmallVec;

use super::block::{Kernel, Link, Tuning, store_within_step};
use super::tree::{Links, fall, rise};
use crate::comm::{Task, Work};

/// The part of a message that one channel moves. Both ends must tune it alike.
#[derive(Clone, Debug)]
pub struct Part {
    pub channel: u32,
    pub link: Link,
    /// Of the kernel's input for a send, and of its output for a receive.
    pub elements: Range<u64>,
    pub tuning: Tuning,
}

/// `groups` transfers share the channel's threads.
pub fn send<'k>(kernel: &'k Kernel<'_>, part: Part, groups: u8) -> Task<'k> {
    let chunks = kernel.laps(part.elements, part.tuning, 1).part(0);
    rise(
        kernel.block(part.channel, part.tuning, groups),
        chunks,
        Links::new(),
        SmallVec::from([part.link]),
        false,
        None,
    )
}

pub fn receive<'k>(kernel: &'k Kernel<'_>, part: Part, groups: u8) -> Task<'k> {
    let chunks = kernel.laps(part.elements, part.tuning, 1).part(0);
    fall(kernel.block(part.channel, part.tuning, groups), chunks, part.link, Links::new(), None)
}

/// A rank's message to itself, which goes to `target` in the output.
pub fn copy<'k>(kernel: &'k Kernel<'_>, part: Part, target: Range<u64>, groups: u8) -> Task<'k> {
    let (from, to) = (kernel.input.slice(part.elements), kernel.output.slice(target));
    let (block, chunks) = (kernel.block(part.channel, part.tuning, groups), from.segments(part.tuning.chunk));
    Box::pin(async move {
        for chunk in block.repeat(chunks.count()) {
            let work = Work::Copy { from: chunks.get(chunk), to: chunks.over(to).get(chunk) };
            block.work(work, store_within_step(chunk == 0)).await;
        }
    })
}
