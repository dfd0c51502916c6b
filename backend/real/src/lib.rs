//! Runs the calls of a scenario for real, checks their data and times them.
//!
//! A [`Caller`] makes one call again and again: through the [`installed`] MPI, through NCCL, or through
//! collsim's own algorithms on the [`executor`] that sends with MPI's point-to-point calls. Its buffers lie
//! in some [`memory`]. The [`session`] works through the jobs, and the [`stopwatch`] times each point.
#![cfg(feature = "mpi")]

#[cfg_attr(not(feature = "cuda"), path = "no_cuda.rs")]
mod cuda;
mod executor;
mod host;
mod installed;
mod launcher;
mod memory;
mod mpi;
mod point;
mod request;
mod session;
mod site;
mod stopwatch;
mod system;

pub use launcher::launch_each;
pub use request::Request;
pub use session::{Failed, validate};

/// One rank's share of one call, on buffers that stay the same.
trait Caller {
    /// May return before the call has ended.
    fn call(&mut self);

    /// Waits for the end of all calls.
    fn finish(&mut self) {}

    /// The barrier that a benchmark would use with this library.
    fn barrier(&mut self);

    /// Where the result lies, for a library that may put it elsewhere than MPI does.
    fn moved_result(&self) -> Option<collsim_sim::comm::Buf> {
        None
    }
}
