//! Unrolls a workload, and puts its background calls on streams.

use collsim_models::{Diagnostic, Result, Time};

use super::format::Step;

/// Each stream needs a lane, as do the main strand and the signals.
pub const MAX_STREAMS: usize = 250;
const MAX_QUEUED_CALLS: usize = 2000;
const MAX_UNROLLED_STEPS: u64 = 1_000_000;

/// Gives some loops another number of passes.
pub type Passes<'p> = &'p dyn Fn(u64) -> u64;

pub fn all_passes(passes: u64) -> u64 {
    passes
}

/// The steps that are not loops, in the order of the file, and how often each is taken. A step is known by
/// its position in this list.
pub fn leaves<'w>(steps: &'w [Step], passes: Passes) -> Vec<(&'w Step, u64)> {
    let of = |step: &'w Step| match step {
        Step::Repeat { times, steps } => {
            let repeated = |(leaf, count): (_, u64)| (leaf, count.saturating_mul(passes(times.get())));
            leaves(steps, passes).into_iter().map(repeated).collect()
        }
        leaf => vec![(leaf, 1)],
    };
    steps.iter().flat_map(of).collect()
}

pub fn unrolled_length(steps: &[Step], passes: Passes) -> u64 {
    leaves(steps, passes).iter().fold(0, |sum, (_, count)| count.saturating_add(sum))
}

/// The numbers of passes of all loops.
pub fn loop_lengths(steps: &[Step]) -> Vec<u64> {
    let of = |step: &Step| match step {
        Step::Repeat { times, steps } => [vec![times.get()], loop_lengths(steps)].concat(),
        _ => Vec::new(),
    };
    steps.iter().flat_map(of).collect()
}

/// What the main strand does. Numbers are those of [`leaves`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Compute {
        leaf: usize,
        time: Time,
    },
    Call {
        leaf: usize,
    },
    /// Lets a stream begin its next call, which is `leaf`.
    Launch {
        leaf: usize,
        stream: usize,
    },
    /// For the oldest call of a stream that has not been waited for, which is `leaf`.
    Await {
        leaf: usize,
        stream: usize,
    },
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    pub main: Vec<Action>,
    /// The calls of each stream, which run one after another.
    pub streams: Vec<Vec<usize>>,
    /// Whether some call is under way at the start of a pass of a shortened loop.
    pub spans_passes: bool,
}

/// For each leaf, the stream that its communicator runs all calls on, as NCCL's does. Without these each
/// started call gets a stream to itself, as MPI's all progress at once.
pub type Queues<'q> = Option<&'q [usize]>;

struct Unroller<'u> {
    schedule: Schedule,
    passes: Passes<'u>,
    queues: Queues<'u>,
    names: Vec<Option<String>>,
    /// Leaf and stream of the calls that are started and not waited for, oldest first.
    open: Vec<(usize, usize)>,
}

impl Schedule {
    pub fn new(steps: &[Step], passes: Passes, queues: Queues) -> Result<Schedule> {
        if unrolled_length(steps, passes) > MAX_UNROLLED_STEPS {
            let message = format!("the workload has more than the limit of {MAX_UNROLLED_STEPS} steps");
            return Err(Diagnostic::error(message).help("repeat fewer times, and multiply the result"));
        }
        let names = leaves(steps, passes).into_iter().map(|(leaf, _)| leaf.started_name()).collect();
        let mut unroller =
            Unroller { schedule: Schedule::default(), passes, queues, names, open: Vec::new() };
        unroller.add(steps, 0)?;
        let Unroller { mut schedule, open, .. } = unroller;
        schedule.main.extend(open.into_iter().map(|(leaf, stream)| Action::Await { leaf, stream }));
        Ok(schedule)
    }
}

impl Unroller<'_> {
    /// `leaf` is the number of the first step. Returns that of the one after the last.
    fn add(&mut self, steps: &[Step], mut leaf: usize) -> Result<usize> {
        for step in steps {
            match step {
                Step::Repeat { times, steps } => {
                    let (first, passes) = (leaf, (self.passes)(times.get()));
                    for _ in 0..passes {
                        self.schedule.spans_passes |= passes != times.get() && !self.open.is_empty();
                        leaf = self.add(steps, first)?;
                        if leaf == first {
                            break;
                        }
                    }
                    continue;
                }
                &Step::Compute(time) => self.schedule.main.push(Action::Compute { leaf, time }),
                Step::Call(_) => {
                    let own = self.queues.map(|queues| queues[leaf]);
                    self.wait(|_, _, stream| Some(stream) == own);
                    self.schedule.main.push(Action::Call { leaf });
                }
                Step::Start(_) => self.start(leaf)?,
                Step::Wait(name) => self.wait(|names, call, _| names[call].as_ref() == Some(name)),
            }
            leaf += 1;
        }
        Ok(leaf)
    }

    fn start(&mut self, leaf: usize) -> Result<()> {
        let limit = if self.queues.is_some() { MAX_QUEUED_CALLS } else { MAX_STREAMS };
        if self.open.len() == limit {
            let message = format!("more than the limit of {limit} calls are started and not waited for");
            return Err(Diagnostic::error(message).help("add a Wait"));
        }
        let mut is_taken = [false; MAX_STREAMS];
        self.open.iter().for_each(|&(_, stream)| is_taken[stream] = true);
        let first_free = is_taken.iter().take_while(|&&is_taken| is_taken).count();
        let stream = self.queues.map_or(first_free, |queues| queues[leaf]);
        let Schedule { main, streams, .. } = &mut self.schedule;
        streams.resize(streams.len().max(stream + 1), Vec::new());
        streams[stream].push(leaf);
        main.push(Action::Launch { leaf, stream });
        self.open.push((leaf, stream));
        Ok(())
    }

    /// Waiting for a call is also waiting for those before it on its stream.
    fn wait(&mut self, is_wanted: impl Fn(&[Option<String>], usize, usize) -> bool) {
        let mut last_wanted = [None; MAX_STREAMS];
        for (position, &(leaf, stream)) in self.open.iter().enumerate() {
            if is_wanted(&self.names, leaf, stream) {
                last_wanted[stream] = Some(position);
            }
        }
        let mut positions = 0..;
        let due = self.open.extract_if(.., |&mut (_, stream)| positions.next() <= last_wanted[stream]);
        self.schedule.main.extend(due.map(|(leaf, stream)| Action::Await { leaf, stream }));
    }
}
