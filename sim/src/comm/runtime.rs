//! Polls the program of each rank when the executor says that it can go on.
//!
//! There are no wakers. The executor names a strand, the runtime notes the path from the rank's main
//! strand down to it, and each [`Fork`] on the way polls only the child on that path.

mod single;

use std::any::Any;
use std::cell::{Cell, RefCell, RefMut};
use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use collsim_models::{Rank, Time};

use super::executor::{Executor, Processor, Strand, Unmatched};
use super::fold::Fold;
use super::record::{Detail, Record, Recorder};
use super::repeat::{Loop, LoopLog, Sampling};
use super::{Comm, Group, Space};

/// One rank's share of some work. It may await only what [`Comm`] offers.
pub type Task<'a> = Pin<Box<dyn Future<Output = ()> + 'a>>;

/// Some ranks can never finish, or a message is never received.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("deadlock with {stuck_ranks} ranks stuck: {}", first_few(.waits))]
pub struct Deadlock {
    pub stuck_ranks: u32,
    pub waits: Vec<Unmatched>,
}

fn first_few(waits: &[Unmatched]) -> String {
    const SHOWN: usize = 8;
    let more = (waits.len() > SHOWN).then(|| format!("and {} more", waits.len() - SHOWN));
    waits.iter().take(SHOWN).map(Unmatched::to_string).chain(more).collect::<Vec<_>>().join("; ")
}

/// Starts to load so many cache lines from `value` on.
#[inline(always)]
pub(crate) fn prefetch<const LINES: usize, T: ?Sized>(value: &T) {
    const LINE: usize = 64;
    let start = std::ptr::from_ref(value).cast::<u8>();
    for line in 0..LINES {
        branches::prefetch_read_data::<u8, 0>(start.wrapping_add(line * LINE));
    }
}

#[derive(Clone, Copy)]
struct Child {
    parent: Strand,
    position: u32,
}

pub struct Runtime {
    pub(super) executor: RefCell<Box<dyn Executor>>,
    pub(super) detail: Detail,
    pub(super) recorder: RefCell<Recorder>,
    pub(super) messages: Cell<u64>,
    pub(super) aborted: Cell<bool>,
    pub(super) next_scratch: Cell<Space>,
    /// The strand being polled.
    pub(super) current: Cell<Strand>,
    pub(super) sampling: Sampling,
    fold: Fold,
    pub(super) loops: LoopLog,
    timers: RefCell<Vec<Time>>,
    world: Group,
    /// Strands other than the main ones, which come first in numbering.
    children: RefCell<Vec<Child>>,
    unused: RefCell<Vec<Strand>>,
    /// The position in each fork between the main strand and the one to resume, innermost first.
    path: RefCell<Vec<u32>>,
}

/// A run that came to its end.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Finished {
    pub record: Record,
    /// When each rank returned.
    pub ends: Vec<Time>,
    /// When each rank started its timer. Empty if none did.
    pub timers: Vec<Time>,
    /// The loops that were long enough to be sampled.
    pub loops: Vec<Loop>,
    /// Whether the engine put off re-solving rates.
    pub batched_rates: bool,
    pub fold: Fold,
    /// Whether the engine stopped at its deadline, with no rank's end known.
    pub gave_up: bool,
}

/// Zero if there are none.
pub fn mean(times: &[Time]) -> Time {
    Time((times.iter().map(|time| u128::from(time.0)).sum::<u128>() / times.len().max(1) as u128) as u64)
}

impl Finished {
    pub fn last_end(&self) -> Time {
        self.ends.iter().copied().max().unwrap_or_default()
    }

    /// The lowest of the ranks that end last.
    pub fn last_rank(&self) -> Rank {
        let last = self.last_end();
        self.ends.iter().position(|&end| end == last).unwrap_or(0) as Rank
    }
}

impl Runtime {
    pub fn new(executor: impl Executor, ranks: u32, detail: Detail) -> Runtime {
        let mut recorder = Recorder::default();
        if detail == Detail::Messages {
            recorder.record.sends = vec![Vec::new(); ranks as usize];
        }
        Runtime {
            executor: RefCell::new(Box::new(executor)),
            detail,
            recorder: recorder.into(),
            messages: Cell::new(0),
            aborted: Cell::new(false),
            next_scratch: Cell::new(Space::FIRST_SCRATCH),
            current: Cell::new(Strand(0)),
            sampling: Sampling::none(),
            fold: Fold::default(),
            loops: LoopLog::default(),
            timers: RefCell::default(),
            world: Group::world(ranks),
            children: RefCell::default(),
            unused: RefCell::default(),
            path: RefCell::default(),
        }
    }

    /// The executor that this runtime was made with.
    pub fn executor<E: Executor>(&self) -> RefMut<'_, E> {
        RefMut::map(self.executor.borrow_mut(), |executor| {
            (&mut **executor as &mut dyn Any).downcast_mut().expect("the caller knows its executor's type")
        })
    }

    pub fn sampling(self, sampling: Sampling) -> Runtime {
        Runtime { sampling, ..self }
    }

    /// Runs only the ranks and thread blocks that stand for the others. The executor must fold likewise.
    pub fn folded(self, fold: Fold) -> Runtime {
        Runtime { fold, ..self }
    }

    #[cold]
    pub(super) fn list_message(&self, source: Rank, destination: Rank, bytes: u64) {
        self.recorder.borrow_mut().record.sends[source as usize].push((destination, bytes));
    }

    pub(super) fn set_timer(&self, rank: Rank, time: Time) {
        let mut timers = self.timers.borrow_mut();
        timers.resize(self.world.size() as usize, Time::ZERO);
        timers[rank as usize] = time;
    }

    /// Runs one rank as far as it gets without the others.
    pub(crate) fn start_only<'a>(&'a self, rank: Rank, program: impl Fn(Comm<'a>) -> Task<'a>) {
        self.current.set(Strand(rank));
        _ = program(Comm::new(self, &self.world, rank))
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()));
    }

    /// Runs `program` on every rank until all have returned or one has aborted.
    pub fn run<'a>(&'a self, program: impl Fn(Comm<'a>) -> Task<'a>) -> Result<Finished, Deadlock> {
        let (ranks, symmetry) = (self.world.size(), self.fold.symmetry);
        let mut context = Context::from_waker(Waker::noop());
        let mut tasks: Vec<Option<Task>> = Vec::with_capacity(ranks as usize);
        let mut ends = vec![Time::ZERO; ranks as usize];
        let mut stuck_ranks = ranks / symmetry.order;
        while !self.aborted.get() {
            let is_starting = tasks.len() < ranks as usize;
            let rank = if is_starting && let Some(strand) = self.executor.borrow_mut().ready_now() {
                self.lay_path_to(strand)
            } else if is_starting {
                let rank = tasks.len() as Rank;
                self.current.set(Strand(rank));
                tasks.push(Some(program(Comm::new(self, &self.world, rank))));
                tasks.resize_with(symmetry.after(rank) as usize, || None);
                rank
            } else {
                let Some((strand, soon)) = self.executor.borrow_mut().next_two() else { break };
                if let Some(Some(task)) = tasks.get(soon.0 as usize) {
                    prefetch::<7, _>(&**task);
                }
                self.lay_path_to(strand)
            };
            let slot = &mut tasks[rank as usize];
            if slot.as_mut().is_some_and(|task| task.as_mut().poll(&mut context).is_ready()) {
                *slot = None;
                ends[rank as usize] = self.executor.borrow().now(Strand(rank));
                stuck_ranks -= 1;
            }
        }
        drop(tasks);
        let mut waits = self.executor.borrow().unmatched();
        if !self.aborted.get() && (stuck_ranks > 0 || !waits.is_empty()) {
            waits.sort_unstable();
            return Err(Deadlock { stuck_ranks, waits });
        }
        let mut timers = self.timers.take();
        symmetry.unfold(&mut ends);
        symmetry.unfold(&mut timers);
        let record = Record { completed: !self.aborted.get(), ..self.take_record() };
        Ok(Finished {
            record,
            ends,
            timers,
            loops: self.loops.loops(),
            fold: self.fold,
            ..Finished::default()
        })
    }

    /// What was recorded up to a deadlock.
    pub fn take_record(&self) -> Record {
        Record {
            messages: self.messages.get() * u64::from(self.fold.copies()),
            ..self.recorder.take().record
        }
    }

    /// Returns the strand's rank.
    #[inline(always)]
    fn lay_path_to(&self, mut strand: Strand) -> Rank {
        while strand.0 >= self.world.size() {
            let Child { parent, position } = self.children.borrow()[(strand.0 - self.world.size()) as usize];
            self.path.borrow_mut().push(position);
            strand = parent;
        }
        self.current.set(strand);
        strand.0
    }

    fn new_strand(&self, child: Child) -> Strand {
        let mut children = self.children.borrow_mut();
        if let Some(strand) = self.unused.borrow_mut().pop() {
            children[(strand.0 - self.world.size()) as usize] = child;
            return strand;
        }
        children.push(child);
        Strand(self.world.size() + children.len() as u32 - 1)
    }
}

/// A wait that the executor knows of. Unless it was over at once, it is when the strand is next polled.
pub(super) struct Wait {
    pub over: bool,
}

impl Future for Wait {
    type Output = ();

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<()> {
        if std::mem::replace(&mut self.over, true) { Poll::Ready(()) } else { Poll::Pending }
    }
}

/// Runs tasks side by side, each as a strand, and ends when all have.
pub(super) struct Fork<'r, 'a> {
    runtime: &'r Runtime,
    children: Vec<(Strand, Option<Task<'a>>)>,
    running: u32,
    started: bool,
}

impl<'r, 'a> Fork<'r, 'a> {
    pub fn new(
        runtime: &'r Runtime,
        tasks: impl IntoIterator<Item = Task<'a>>,
        processor: Processor,
    ) -> Self {
        let parent = runtime.current.get();
        let fork = |(task, position)| {
            let strand = runtime.new_strand(Child { parent, position });
            runtime.executor.borrow_mut().fork(parent, strand, processor);
            (strand, Some(task))
        };
        let children: Vec<_> = match runtime.fold.twins as usize {
            twins @ 2.. if parent.0 < runtime.world.size() => {
                let tasks = Vec::from_iter(tasks);
                let first_set = 0..(tasks.len() / twins) as u32;
                tasks.into_iter().zip(first_set).map(fork).collect()
            }
            _ => tasks.into_iter().zip(0..).map(fork).collect(),
        };
        Fork { runtime, running: children.len() as u32, children, started: false }
    }

    fn poll_child(&mut self, position: u32, context: &mut Context<'_>) {
        let runtime = self.runtime;
        let (strand, task) = &mut self.children[position as usize];
        let parent = runtime.current.replace(*strand);
        if task.as_mut().is_some_and(|task| task.as_mut().poll(context).is_ready()) {
            *task = None;
            self.running -= 1;
            runtime.executor.borrow_mut().join(parent, *strand);
            runtime.unused.borrow_mut().push(*strand);
        }
        runtime.current.set(parent);
    }
}

impl Future for Fork<'_, '_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if std::mem::replace(&mut self.started, true) {
            let position = self.runtime.path.borrow_mut().pop();
            self.poll_child(position.expect("a fork resumes only for one of its strands"), context);
        } else {
            (0..self.running).for_each(|position| self.poll_child(position, context));
        }
        if self.running == 0 { Poll::Ready(()) } else { Poll::Pending }
    }
}
