//! One launch of `validate`, from before MPI starts until the report is written.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use collsim_models::{Buffers, Diagnostic, Result, Severity, Time};
use collsim_reports::validation::Log;
use collsim_scenarios::validation::{
    Algorithms, Installed, Job, Launch, Limits, Row, Site, Variant, predict,
};
use collsim_scenarios::wording::faulty_files;
use collsim_scenarios::{Case, Effort, Scenario};

use crate::cuda::Gpu;
use crate::launcher::launched_processes;
use crate::mpi::{self, Team};
use crate::point::{Bench, Outcome};
use crate::{Request, cuda, site, system};

/// By default CUDA counts the fastest GPU first, and nvidia-smi, Slurm and `collsim place` do not.
const DEVICE_ORDER: &str = "CUDA_DEVICE_ORDER";

/// The cause has been said.
pub struct Failed;

/// Measures on all ranks of the launch. Rank 0 calls `say`, asks for `effort` to predict, and gets the rows.
///
/// Call it once, while the process has one thread: it sets the environment and starts MPI. An error in
/// `request` is passed here too, so that only one rank reports it.
pub fn validate(
    request: Result<Request>,
    effort: impl FnOnce() -> Result<Effort>,
    say: &dyn Fn(&Diagnostic),
) -> Result<Option<Vec<Row>>, Failed> {
    let launched = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as f64 / 1e3;
    let inherited =
        std::env::vars_os().map(|(name, value)| (name.display().to_string(), value.display().to_string()));
    let mut installed =
        Installed { mpi: mpi::library_version(), nccl: cuda::nccl_version, environment: inherited.collect() };
    let environment =
        |request: Request| Ok((request.variants(&installed)?.swap_remove(0).environment, request));
    let request = request.and_then(environment).map(|(environment, request)| {
        let order =
            std::env::var_os(DEVICE_ORDER).is_none().then(|| (DEVICE_ORDER.into(), "PCI_BUS_ID".into()));
        for (name, value) in order.into_iter().chain(environment) {
            // SAFETY: no other thread exists yet.
            unsafe { std::env::set_var(name, value) };
        }
        request
    });
    let world = mpi::start();
    // Only now can Open MPI say which files it has read. The environment beats them.
    installed.environment.splice(..0, site::variables());
    let plan =
        request.and_then(|request| Ok(Plan { variants: request.variants(&installed)?, request, installed }));
    let mut session =
        Session { world: &world, say, said: Vec::new(), log: None, launched, progress: Progress::new() };
    let outcome = world.agree(plan).and_then(|plan| session.run(&plan, effort));
    outcome.map_err(|error| {
        session.say(error);
        mpi::end();
        Failed
    })
}

struct Plan {
    request: Request,
    installed: Installed,
    /// Never empty.
    variants: Vec<Variant>,
}

/// A launcher hides the terminal, so there is a line now and then in place of a bar.
struct Progress {
    done: usize,
    planned: usize,
    told: Instant,
}

impl Progress {
    fn new() -> Progress {
        Progress { done: 0, planned: 0, told: Instant::now() }
    }

    fn step(&mut self) -> Option<Diagnostic> {
        self.done += 1;
        (self.told.elapsed() > Duration::from_secs(15)).then(|| {
            self.told = Instant::now();
            Diagnostic::note(format!("at point {} of {}", self.done, self.planned))
        })
    }
}

struct Session<'a> {
    world: &'a Team,
    say: &'a dyn Fn(&Diagnostic),
    said: Vec<Diagnostic>,
    /// Only on rank 0.
    log: Option<Log>,
    launched: f64,
    progress: Progress,
}

type Measured<'j> = Vec<(&'j Job<'j>, Case<'j>, Row)>;

impl Session<'_> {
    fn say(&mut self, diagnostic: Diagnostic) {
        if self.world.rank == 0 && !self.said.contains(&diagnostic) {
            (self.say)(&diagnostic);
            self.said.push(diagnostic);
        }
    }

    fn discover(&self) -> Result<Launch> {
        if let Some(asked) = launched_processes().filter(|&asked| asked > 1 && self.world.size == 1) {
            return Err(Diagnostic::error(format!(
                "the launcher started {asked} processes, but each is a job of one rank"
            ))
            .help(
                "use the mpirun of the MPI library that is loaded, or give srun its --mpi=pmix or --mpi=pmi2",
            ));
        }
        Launch::new(self.world.gather(Site { host: mpi::host_name(), socket: system::socket() }))
    }

    /// Ends MPI unless it fails.
    fn run(&mut self, plan: &Plan, effort: impl FnOnce() -> Result<Effort>) -> Result<Option<Vec<Row>>> {
        let (Plan { request, installed, variants }, world) = (plan, self.world);
        let launch = self.discover()?;
        self.say(Diagnostic::note(format!("{} with {}", launch.description(), installed.mpi_name())));
        variants.iter().flat_map(|variant| &variant.diagnostics).for_each(|found| self.say(found.clone()));
        if variants.iter().any(|variant| variant.algorithms == Algorithms::Installed && !variant.calls_nccl())
        {
            site::unmodelled_components().for_each(|warning| self.say(warning));
        }
        let is_faulty =
            |variant: &Variant| variant.diagnostics.iter().any(|found| found.severity == Severity::Error);
        let jobs = || {
            if variants.iter().any(is_faulty) && !request.as_deployed {
                return Err(faulty_files("mend it, or add --as-deployed to measure what really runs"));
            }
            launch
                .check(&request.chosen()?)
                .or_else(|mismatch| launch.check(&request.scenarios).map_err(|_| mismatch))?;
            let jobs = |variant| if request.probe { launch.probe(variant) } else { launch.jobs(variant) };
            variants.iter().map(jobs).collect::<Result<Vec<_>>>()
        };
        let jobs: Vec<Job> = world.agree(jobs())?.into_iter().flatten().collect();
        let predicted = jobs.iter().filter(|job| job.setup.machine.is_some());
        predicted.flat_map(|job| &job.setup.diagnostics).for_each(|found| self.say(found.clone()));
        let cases = world.agree(jobs.iter().map(|job| job.setup.cases()).collect::<Result<Vec<_>>>())?;
        self.progress.planned = cases.iter().map(Vec::len).sum();
        let inputs = || request.scenarios.iter().flat_map(Scenario::inputs).collect();
        self.log = world.agree((world.rank == 0).then(|| Log::open(&request.out, inputs())).transpose())?;

        if request.probe && cases[0][0].cluster.buffers() == Buffers::Gpu {
            let outcome = self.probe_gpu(&jobs[0], &launch, &request.limits);
            world.agree(outcome)?;
        }
        let mut measured = Vec::new();
        for (job, cases) in jobs.iter().zip(cases) {
            let outcome = self.measure(plan, &launch, job, cases);
            measured.extend(world.agree(outcome)?);
        }
        mpi::end();

        let Some(log) = self.log.take() else { return Ok(None) };
        if measured.is_empty() {
            return Err(Diagnostic::error("no point could be measured"));
        }
        predict(&mut measured, &effort()?).into_iter().for_each(|warning| self.say(warning));
        let rows: Vec<Row> = measured.into_iter().map(|(.., row)| row).collect();
        log.finish(rows.clone(), &self.said)?;
        Ok(Some(rows))
    }

    fn probe_gpu(&mut self, job: &Job, launch: &Launch, limits: &Limits) -> Result<()> {
        let Some(log) = &self.log else { return Ok(()) };
        let costs = Gpu::open(|visible| job.device(&launch.placement, 0, visible))?.probe(limits)?;
        let summary = log.add_gpu(&costs)?;
        self.say(Diagnostic::note(summary));
        Ok(())
    }

    fn measure<'j>(
        &mut self,
        plan: &Plan,
        launch: &Launch,
        job: &'j Job,
        cases: Vec<Case<'j>>,
    ) -> Result<Measured<'j>> {
        let Some(team) = self.world.of(&job.members) else { return Ok(Vec::new()) };
        let bench = Bench::new(job, team, cases[0].cluster.buffers(), &launch.placement, self.world.rank)?;
        if bench.is_staged() {
            let warning = "this MPI takes no GPU buffers, so they are staged in pinned host memory";
            self.say(
                Diagnostic::warning(warning).help("predictions and `calibrate` assume a CUDA-aware MPI"),
            );
        }
        let (mut measured, mut cases) = (Vec::new(), cases.into_iter().peekable());
        while let Some(operation) = cases.peek().map(|case| case.call.spec().operation) {
            // Open MPI remembers for good where HAN has stepped aside, and a prediction starts afresh.
            let (communicator, mut longest) = (bench.communicator(), Time::ZERO);
            let series = format!("{}: {operation} on {} ranks", job.label, job.members.len());
            let mut left_out: Vec<(String, Vec<String>)> = Vec::new();
            while let Some(case) = cases.next_if(|case| case.call.spec().operation == operation) {
                self.progress.step().filter(|_| self.world.rank == 0).iter().for_each(self.say);
                if longest > job.longest_call {
                    continue;
                }
                match bench.measure(&case, &communicator, &plan.request.limits)? {
                    Outcome::LeftOut(reason) => match left_out.iter_mut().find(|(known, _)| *known == reason)
                    {
                        Some((_, sizes)) => sizes.push(case.size.to_string()),
                        None => left_out.push((reason, vec![case.size.to_string()])),
                    },
                    Outcome::Measured(mut row, fault) => {
                        (row.mpi, row.launched) = (plan.installed.mpi_name(), self.launched);
                        longest = Time::from_us(row.min_us);
                        if let Some(fault) = fault {
                            self.say(Diagnostic::warning(format!("{series}, {}: {fault}", case.size)));
                        }
                        if let Some(log) = &mut self.log {
                            log.add(&row).unwrap_or_else(|cause| mpi::abort(cause));
                            measured.push((job, case, *row));
                        }
                    }
                }
            }
            for (reason, sizes) in left_out {
                self.say(Diagnostic::warning(format!(
                    "{series} is left out at {}: {reason}",
                    sizes.join(", ")
                )));
            }
        }
        Ok(measured)
    }
}
