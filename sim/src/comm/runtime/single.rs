//! One rank of a job whose other ranks are processes of their own.

use std::task::{Context, Waker};

use collsim_models::Rank;

use super::{Comm, Runtime, Strand, Task};

impl Runtime {
    /// Runs `program` on `rank` alone. Returns false if it aborts or waits for something that cannot come.
    pub fn run_rank<'a>(&'a self, rank: Rank, program: impl FnOnce(Comm<'a>) -> Task<'a>) -> bool {
        let mut context = Context::from_waker(Waker::noop());
        self.current.set(Strand(rank));
        let mut task = program(Comm::new(self, &self.world, rank));
        while task.as_mut().poll(&mut context).is_pending() {
            let ready = if self.aborted.get() { None } else { self.executor.borrow_mut().next_ready() };
            let Some(strand) = ready else { return false };
            self.lay_path_to(strand);
        }
        true
    }
}
