//! One launch of `validate`, from before MPI starts until the report is written.

use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use collsim_models::{Diagnostic, Result, Severity, Time};
use collsim_reports::validation::Log;
use collsim_scenarios::validation::{
    Algorithms, Installed, Job, Launch, Limits, Row, Site, Variant, predict,
};
use collsim_scenarios::{Case, Effort, Scenario};

use crate::mpi::{self, Team};
use crate::point::{Bench, Outcome};
use crate::{cuda, host};

/// How launchers tell a process the size of its job. Within Slurm, mpirun's word counts.
const LAUNCH_SIZES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

pub struct Request {
    /// All variants of the scenario.
    pub scenarios: Vec<Scenario>,
    /// The names of those to measure. Empty for all.
    pub selected: Vec<String>,
    pub probe: bool,
    pub algorithms: Algorithms,
    /// Go on with a file that the library would drop or misread.
    pub as_deployed: bool,
    pub limits: Limits,
    pub out: PathBuf,
}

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
    let plan = request.and_then(Plan::new);
    for (name, value) in plan.iter().flat_map(|plan| &plan.variants[0].environment) {
        // SAFETY: no other thread exists yet.
        unsafe { std::env::set_var(name, value) };
    }
    let world = mpi::start();
    let mut session = Session { world: &world, say, said: Vec::new(), log: None, launched };
    let outcome = world.agree(plan).and_then(|plan| session.run(&plan, effort));
    outcome.inspect_err(|error| session.say(error.clone())).inspect_err(|_| mpi::end()).map_err(|_| Failed)
}

struct Plan {
    request: Request,
    installed: Installed,
    /// Never empty.
    variants: Vec<Variant>,
}

impl Plan {
    fn new(request: Request) -> Result<Plan> {
        let names: Vec<&str> =
            request.scenarios.iter().filter_map(|scenario| scenario.name.as_deref()).collect();
        if let Some(unknown) = request.selected.iter().find(|name| !names.contains(&name.as_str())) {
            let error = Diagnostic::unknown("variant", unknown, &names);
            return Err(if names.is_empty() { error.help("the scenario has no variants") } else { error });
        }
        let is_selected = |scenario: &&Scenario| {
            request.selected.is_empty()
                || scenario.name.as_ref().is_some_and(|name| request.selected.contains(name))
        };
        let environment = std::env::vars_os()
            .map(|(name, value)| (name.display().to_string(), value.display().to_string()));
        let installed = Installed {
            mpi: mpi::library_version(),
            nccl: cuda::nccl_version,
            environment: environment.collect(),
        };
        let variant = |scenario: &Scenario| Variant::new(scenario.clone(), request.algorithms, &installed);
        let variants =
            request.scenarios.iter().filter(is_selected).map(variant).collect::<Result<Vec<_>>>()?;
        if let Some(other) = variants.iter().find(|variant| variant.environment != variants[0].environment) {
            return Err(Diagnostic::error(format!(
                "the variants `{}` and `{}` differ in what the library reads when it starts",
                variants[0].label, other.label
            ))
            .help("launch once for each, with --variant NAME and the same --out"));
        }
        Ok(Plan { request, installed, variants })
    }
}

struct Session<'a> {
    world: &'a Team,
    say: &'a dyn Fn(&Diagnostic),
    said: Vec<Diagnostic>,
    /// Only on rank 0.
    log: Option<Log>,
    launched: f64,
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
        let asked = LAUNCH_SIZES.iter().find_map(|name| std::env::var(name).ok()?.parse::<u32>().ok());
        if let Some(asked) = asked.filter(|&asked| asked > 1 && self.world.size == 1) {
            return Err(Diagnostic::error(format!(
                "the launcher started {asked} processes, but each is a job of one rank"
            ))
            .help(
                "use the mpirun of the MPI library that is loaded, or give srun its --mpi=pmix or --mpi=pmi2",
            ));
        }
        Launch::new(self.world.gather(Site { host: mpi::host_name(), socket: host::socket() }))
    }

    /// Ends MPI unless it fails.
    fn run(&mut self, plan: &Plan, effort: impl FnOnce() -> Result<Effort>) -> Result<Option<Vec<Row>>> {
        let (Plan { request, installed, variants }, world) = (plan, self.world);
        let launch = self.discover()?;
        self.say(Diagnostic::note(format!("{} with {}", launch.description(), installed.mpi_name())));
        variants.iter().flat_map(|variant| &variant.diagnostics).for_each(|found| self.say(found.clone()));
        let is_faulty =
            |variant: &Variant| variant.diagnostics.iter().any(|found| found.severity == Severity::Error);
        let jobs = || {
            if variants.iter().any(is_faulty) && !request.as_deployed {
                return Err(Diagnostic::error("the library would not use its configuration as written")
                    .help("mend it, or add --as-deployed to measure what really runs"));
            }
            launch.check(&request.scenarios)?;
            let jobs = |variant| if request.probe { launch.probe(variant) } else { launch.jobs(variant) };
            variants.iter().map(jobs).collect::<Result<Vec<_>>>()
        };
        let jobs: Vec<Job> = world.agree(jobs())?.into_iter().flatten().collect();
        let cases = world.agree(jobs.iter().map(|job| job.setup.cases()).collect::<Result<Vec<_>>>())?;
        let inputs = || request.scenarios.iter().flat_map(Scenario::inputs).collect();
        self.log = world.agree((world.rank == 0).then(|| Log::open(&request.out, inputs())).transpose())?;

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
        let kept = log.finish(rows.clone(), &self.said)?.len() - rows.len();
        if kept > 0 {
            self.say(Diagnostic::note(format!(
                "measurements.csv also keeps {kept} points of earlier launches"
            )));
        }
        Ok(Some(rows))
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
        let (mut measured, mut cases) = (Vec::new(), cases.into_iter().peekable());
        while let Some(operation) = cases.peek().map(|case| case.call.spec().operation) {
            // Open MPI remembers for good where HAN has stepped aside, and a prediction starts afresh.
            let (communicator, mut longest) = (bench.communicator(), Time::ZERO);
            let series = format!("{}: {operation} on {} ranks", job.label, job.members.len());
            let mut left_out: Vec<(String, Vec<String>)> = Vec::new();
            while let Some(case) = cases.next_if(|case| case.call.spec().operation == operation) {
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
