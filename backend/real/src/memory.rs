//! Where buffers lie, and the local work on them.

use std::any::Any;
use std::marker::PhantomData;

use collsim_models::{Rank, Result};
use collsim_scenarios::validation::Operator;
use collsim_sim::comm::{Buf, Space, WorldCall};

use crate::mpi::abort;

/// One allocation, on the host or on a device.
pub struct Block {
    address: *mut u8,
    bytes: usize,
    _owner: Box<dyn Any>,
}

/// Bytes within a [`Block`].
#[derive(Clone, Copy)]
pub struct Span<'b> {
    pub address: *mut u8,
    pub bytes: usize,
    block: PhantomData<&'b Block>,
}

impl Block {
    /// # Safety
    /// `bytes` bytes at `address` must be there until `owner` is dropped.
    pub unsafe fn new(address: *mut u8, bytes: usize, owner: impl Any) -> Block {
        Block { address, bytes, _owner: Box::new(owner) }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn first(&self, bytes: usize) -> Span<'_> {
        self.span(Buf::new(Space::INPUT, bytes as u64, 1))
    }

    pub fn span(&self, buf: Buf) -> Span<'_> {
        let range = if buf.is_empty() { 0..0 } else { buf.byte_range() };
        if range.end > self.bytes as u64 {
            abort(format!("the algorithm uses {} bytes of a buffer of {}", range.end, self.bytes));
        }
        Span {
            address: self.address.wrapping_add(range.start as usize),
            bytes: buf.bytes() as usize,
            block: PhantomData,
        }
    }
}

/// Each operation has ended when it returns.
pub trait Memory {
    fn allocate(&self, bytes: usize) -> Result<Block>;

    /// Whether MPI cannot reach this memory, so that messages must pass through host memory.
    fn needs_staging(&self) -> bool;

    /// Host memory that [`Memory::copy`] can reach.
    fn allocate_staging(&self, bytes: usize) -> Result<Block>;

    fn write(&self, data: &[u8], to: Span);

    fn read(&self, from: Span) -> Vec<u8>;

    /// The spans are equally long, and may overlap.
    fn copy(&self, from: Span, to: Span);

    /// The spans are equally long. `result` is one of the others, or apart from both.
    fn reduce(&self, operator: Operator, left: Span, right: Span, result: Span);
}

/// The send and the receive buffer of one rank.
pub struct Arguments {
    input: Block,
    output: Block,
}

impl Arguments {
    /// The lengths of the two blocks. Only the root of a gather or scatter has room for all ranks.
    pub fn lengths(call: &WorldCall, rank: Rank) -> [usize; 2] {
        use collsim_sim::Collective::*;
        let arguments = call.arguments(rank);
        let used = match arguments.collective {
            Gather | Gatherv if rank != arguments.root => [arguments.send, Buf::EMPTY],
            Scatter | Scatterv if rank != arguments.root => [Buf::EMPTY, arguments.recv],
            _ => [arguments.send, arguments.recv],
        };
        let end = |space| used.iter().filter(|buf| buf.space == space).map(|buf| buf.byte_range().end).max();
        [Space::INPUT, Space::OUTPUT].map(|space| end(space).unwrap_or(0) as usize)
    }

    pub fn new(call: &WorldCall, rank: Rank, allocate: impl Fn(usize) -> Result<Block>) -> Result<Arguments> {
        let [input, output] = Arguments::lengths(call, rank);
        Ok(Arguments { input: allocate(input)?, output: allocate(output)? })
    }

    /// `None` for temporary memory.
    pub fn block(&self, space: Space) -> Option<&Block> {
        match space {
            Space::INPUT => Some(&self.input),
            Space::OUTPUT => Some(&self.output),
            _ => None,
        }
    }

    /// For the `send` or `recv` of the call. It is empty if this rank does not use the buffer.
    pub fn span(&self, buf: Buf) -> Span<'_> {
        let block = self.block(buf.space).expect("the buffer is an argument");
        if block.bytes == 0 { block.first(0) } else { block.span(buf) }
    }
}
