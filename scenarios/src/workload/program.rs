//! What every rank of a workload runs.

use std::cell::RefCell;

use collsim_models::{Bytes, Rank, Result, Time, Transport};
use collsim_sim::comm::{Buf, Collectives, Comm, Task};
use collsim_sim::engine::Program;

use super::format::Progress;
use super::job::Job;
use super::schedule::{Action, MAX_STREAMS, Schedule};

const MAIN_LANE: u32 = MAX_STREAMS as u32;
const SIGNAL_LANE: u32 = MAIN_LANE + 1;

/// What the ranks have spent in one step of the file, in picoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spent {
    /// Means over ranks.
    pub total: f64,
    pub exposed: f64,
    /// The latest time at which any rank began it, ended it, and began to wait for it.
    pub last: [f64; 3],
}

/// What the main strand and a stream tell each other.
#[derive(Clone, Copy)]
enum Signal {
    Go,
    Begun,
    Done,
    /// From the main strand to itself, to let the others have its processor.
    Pause,
}

impl Signal {
    fn line<'a>(self, comm: &Comm<'a>, stream: usize) -> Comm<'a> {
        comm.unrecorded().via(Transport::Signal).lane(SIGNAL_LANE).lane(stream as u32).lane(self as u32)
    }

    async fn give(self, comm: &Comm<'_>, stream: usize) {
        self.line(comm, stream).send(comm.rank(), Buf::EMPTY).await;
    }

    async fn take(self, comm: &Comm<'_>, stream: usize) {
        self.line(comm, stream).recv(comm.rank(), Buf::EMPTY).await;
    }
}

pub struct Run<'r> {
    job: &'r Job<'r>,
    schedule: &'r Schedule,
    /// By split and communicator.
    libraries: Vec<Vec<Box<dyn Collectives + 'r>>>,
    pub spent: RefCell<Vec<Spent>>,
}

impl<'r> Run<'r> {
    pub fn new(job: &'r Job<'r>, schedule: &'r Schedule) -> Result<Run<'r>> {
        let libraries = job
            .splits
            .iter()
            .map(|split| split.communicators.iter().map(|one| job.setup.library.open(&one.cluster)).collect())
            .collect::<Result<_>>()?;
        Ok(Run { job, schedule, libraries, spent: vec![Spent::default(); job.calls.len()].into() })
    }

    fn account(&self, leaf: usize, [begun, ended]: [Time; 2], is_work: bool) {
        let spent = &mut self.spent.borrow_mut()[leaf];
        let share = (ended - begun).0 as f64 / f64::from(self.job.cluster.ranks());
        let mut mark = |which: usize, time: Time| spent.last[which] = spent.last[which].max(time.0 as f64);
        if is_work {
            mark(0, begun);
            mark(1, ended);
            spent.total += share;
        } else {
            mark(2, begun);
            spent.exposed += share;
        }
    }

    async fn call(&self, comm: &Comm<'_>, leaf: usize) {
        let planned = self.job.calls[leaf].as_ref().expect("only calls are scheduled as calls");
        let split = &self.job.splits[planned.split];
        let (number, member) = split.places[comm.rank() as usize];
        let comm = comm.within(&split.communicators[number as usize].group, member);
        let arguments = planned.on_ranks(comm.size()).arguments(member);
        let begun = comm.now();
        comm.compute(self.job.overhead).await;
        self.libraries[planned.split][number as usize].call(comm, arguments).await;
        self.account(leaf, [begun, comm.now()], true);
    }

    async fn compute(&self, comm: &Comm<'_>, leaf: usize, mut left: Time, has_company: bool) {
        let slice = match self.job.progress {
            Progress::Every(interval) if has_company => interval,
            _ => Time::NEVER,
        };
        while left > Time::ZERO {
            let begun = comm.now();
            comm.compute(left.min(slice)).await;
            self.account(leaf, [begun, comm.now()], true);
            left = left - slice;
            if slice != Time::NEVER {
                Signal::Pause.line(comm, 0).exchange(comm.rank(), Buf::EMPTY, Buf::EMPTY).await;
            }
        }
    }

    async fn main(&self, comm: Comm<'_>) {
        let mut open = 0;
        for &action in &self.schedule.main {
            let begun = comm.now();
            let leaf = match action {
                Action::Compute { leaf, time } => {
                    self.compute(&comm, leaf, time, open > 0).await;
                    continue;
                }
                Action::Call { leaf } => {
                    self.call(&comm.lane(MAIN_LANE), leaf).await;
                    leaf
                }
                Action::Launch { leaf, stream } => {
                    open += 1;
                    Signal::Go.give(&comm, stream).await;
                    // The call posts its first messages before compute takes the processor.
                    if self.shares_processor() {
                        Signal::Begun.take(&comm, stream).await;
                    }
                    leaf
                }
                Action::Await { leaf, stream } => {
                    open -= 1;
                    Signal::Done.take(&comm, stream).await;
                    leaf
                }
            };
            self.account(leaf, [begun, comm.now()], false);
        }
    }

    async fn stream(&self, comm: Comm<'_>, stream: usize) {
        for &leaf in &self.schedule.streams[stream] {
            Signal::Go.take(&comm, stream).await;
            let begun = Signal::Begun.line(&comm, stream);
            let answer = self.shares_processor().then(|| begun.isend(comm.rank(), Buf::EMPTY));
            self.call(&comm.lane(stream as u32), leaf).await;
            comm.wait_all(answer.as_slice()).await;
            Signal::Done.give(&comm, stream).await;
        }
    }

    fn shares_processor(&self) -> bool {
        self.job.progress != Progress::Thread
    }
}

impl Program for Run<'_> {
    fn run<'a>(&'a self, comm: Comm<'a>) -> Task<'a> {
        let main: Task = Box::pin(self.main(comm));
        if self.schedule.streams.is_empty() {
            return main;
        }
        let streams =
            (0..self.schedule.streams.len()).map(move |stream| Box::pin(self.stream(comm, stream)) as Task);
        if self.shares_processor() {
            return Box::pin(comm.together(streams.chain([main])));
        }
        // The main strand stays on the rank's own core, which is the one that system noise strikes.
        let elsewhere: Task = Box::pin(async move { comm.in_parallel(streams).await });
        Box::pin(comm.together([elsewhere, main]))
    }

    fn working_set(&self) -> Bytes {
        let calls = self.job.calls.iter().flatten().flat_map(|planned| &planned.calls);
        calls.map(|call| call.working_set()).max().unwrap_or_default()
    }

    fn start(&self, rank: Rank) -> Time {
        self.job.cluster.lateness(rank, 0)
            + self.job.setup.scenario.skew.map_or(Time::ZERO, |skew| skew.of(rank))
    }
}
