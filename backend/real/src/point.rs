//! One case on the ranks of its job: whether it can run, its data, and its time.

use std::rc::Rc;

use collsim_models::{Buffers, Bytes, Cluster, Placement, Rank, Result};
use collsim_scenarios::validation::{Algorithms, Data, Job, Limits, Row};
use collsim_scenarios::{Benchmark, Case};
use collsim_sim::comm::{HazardKind, Sampling, alone};
use collsim_sim::verify::{contributes, stretches};

use crate::Caller;
use crate::cuda::{Gpu, Nccl};
use crate::executor::Modelled;
use crate::host::Host;
use crate::installed::Native;
use crate::memory::{Arguments, Memory};
use crate::mpi::Team;
use crate::stopwatch::Stopwatch;
use crate::system;

/// Copies of a rank's buffers that may exist at once: for the checks, for staging and within the algorithm.
const BUFFER_COPIES: u64 = 3;
/// No input consists of this byte.
const UNWRITTEN: u8 = 0xa5;

pub enum Outcome {
    /// With where its data is wrong, if it is.
    Measured(Box<Row>, Option<String>),
    /// With the reason.
    LeftOut(String),
}

/// What the ranks of one job keep from point to point.
pub struct Bench<'a> {
    job: &'a Job<'a>,
    team: Team,
    memory: Rc<dyn Memory>,
    nccl: Option<Nccl>,
}

impl<'a> Bench<'a> {
    /// `process` is this one's rank in `launch`.
    pub fn new(
        job: &'a Job,
        team: Team,
        buffers: Buffers,
        launch: &Placement,
        process: Rank,
    ) -> Result<Bench<'a>> {
        let uses_nccl = job.variant.calls_nccl();
        if buffers == Buffers::Host && !uses_nccl {
            return Ok(Bench { job, team, memory: Rc::new(Host), nccl: None });
        }
        let gpu = team.agree(Gpu::open(|visible| job.device(launch, process, visible)))?;
        if job.variant.algorithms == Algorithms::Collsim {
            team.agree(gpu.load_kernels())?;
        }
        let nccl = uses_nccl.then(|| Nccl::connect(&gpu, &team)).transpose()?;
        Ok(Bench { job, team, memory: gpu.memory(), nccl })
    }

    /// Whether GPU buffers pass through host memory on their way to MPI.
    pub fn is_staged(&self) -> bool {
        self.memory.needs_staging() && self.nccl.is_none()
    }

    /// Why this rank cannot make the call, and else what the library's model chooses for it.
    fn inspect(&self, case: &Case) -> Result<Result<String, String>> {
        if let benchmark @ (Benchmark::OsuBw | Benchmark::OsuMultiLat) = case.setup.benchmark() {
            return Ok(Err(format!("`validate` does not time calls as {benchmark} does")));
        }
        let (rank, variant) = (self.team.rank, self.job.variant);
        let call = case.call.arguments(rank);
        let blocks = if call.collective.is_blockwise() { self.team.size.into() } else { 1 };
        let largest = [call.send, call.recv].into_iter().max_by_key(|buf| buf.count).unwrap_or(call.send);
        let count = match variant.algorithms {
            _ if self.nccl.is_some() => 0,
            Algorithms::Installed if !call.collective.is_vector() => largest.count / blocks,
            _ => largest.bytes(),
        };
        if count > i32::MAX as u64 {
            return Ok(Err("it does not fit MPI's 32-bit counts".into()));
        }
        let placement = case.cluster.placement();
        let neighbours = placement.ranks_on(placement.node_of(rank)).iter();
        let buffers: usize = neighbours.flat_map(|&rank| Arguments::lengths(&case.call, rank)).sum();
        let needed = Bytes(BUFFER_COPIES * buffers as u64);
        if needed > Bytes(1 << 20) && system::free_memory().is_some_and(|free| needed > free) {
            return Ok(Err("it needs more memory than a node has free".into()));
        }
        if !variant.is_modelled || self.nccl.is_some() {
            return Ok(Ok(String::new()));
        }
        // Staged buffers are host memory to the installed library.
        let on_host = self.is_staged() && variant.algorithms == Algorithms::Installed;
        let on_host = on_host.then(|| Cluster::bare(placement.clone()));
        let library = case.setup.library.open(on_host.as_ref().unwrap_or(&case.cluster))?;
        let record = alone(&*library, call, rank, self.team.size, Sampling::none()).record;
        Ok(match record.hazards.iter().find(|hazard| hazard.kind != HazardKind::WrongResult) {
            Some(hazard) => Err(format!("it would end the job ({hazard})")),
            None => Ok(record.algorithm()),
        })
    }

    /// A communicator for the calls that are measured.
    pub fn communicator(&self) -> Team {
        let is_installed = self.job.variant.algorithms == Algorithms::Installed;
        self.team.duplicate(if is_installed { &self.job.setup.scenario.info } else { &[] })
    }

    /// The outcome is the same on all ranks.
    pub fn measure(&self, case: &Case, communicator: &Team, limits: &Limits) -> Result<Outcome> {
        let (team, memory, rank) = (&self.team, &*self.memory, self.team.rank);
        let algorithm = match team.combine(team.agree(self.inspect(case))?, |lower, upper| upper.and(lower)) {
            Ok(algorithm) => algorithm,
            Err(reason) => return Ok(Outcome::LeftOut(reason)),
        };
        let (data, call) = (Data::of(case)?, case.call.arguments(rank));
        let arguments = match team.agree(Arguments::new(&case.call, rank, |bytes| memory.allocate(bytes))) {
            Ok(arguments) => Rc::new(arguments),
            Err(cause) => return Ok(Outcome::LeftOut(cause.message)),
        };
        let caller = || -> Result<Box<dyn Caller>> {
            Ok(match (&self.nccl, self.job.variant.algorithms) {
                (Some(nccl), _) => nccl.caller(team, &case.call, &data, &arguments)?,
                (None, Algorithms::Installed) => {
                    Box::new(Native::new(communicator, &case.call, &data, memory, &arguments)?)
                }
                (None, Algorithms::Collsim) => {
                    let library = case.setup.library.open(&case.cluster)?;
                    Box::new(Modelled::new(
                        communicator,
                        library,
                        call,
                        data.operator,
                        self.memory.clone(),
                        arguments.clone(),
                    ))
                }
            })
        };
        let mut caller = match team.agree(caller()) {
            Ok(caller) => caller,
            Err(cause) => return Ok(Outcome::LeftOut(cause.message)),
        };

        let result = arguments.span(caller.moved_result().unwrap_or(call.recv));
        memory.write(&vec![UNWRITTEN; result.bytes], result);
        if contributes(&case.call, rank) {
            memory.write(&data.input(rank), arguments.span(call.send));
        }
        let receives = !stretches(&case.call, rank).is_empty();
        let check = || receives.then(|| data.first_fault(rank, &memory.read(result))).flatten();
        team.max([]);
        let mut stopwatch = Stopwatch::new(team, case, &mut *caller);
        let first = stopwatch.first_call();
        let fault = check();
        team.max([]);
        let timing = stopwatch.measure(limits, first);
        // In place, each call has worked on the result of the one before.
        let fault = fault.or_else(|| (!case.call.spec().in_place).then(check).flatten());
        let fault =
            team.combine(fault.map(|byte| format!("byte {byte} on rank {rank} is wrong")), Option::or);

        let mut row = Row::new(self.job, case, timing, self.is_staged());
        (row.valid, row.algorithm) = (fault.is_none(), algorithm);
        Ok(Outcome::Measured(Box::new(row), fault))
    }
}
