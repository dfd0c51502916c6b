use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use collsim_models::{Diagnostic, Result, Time};
use collsim_scenarios::fields::Named;
use collsim_scenarios::validation::Algorithms;

use crate::flags::{EffortFlags, FormatFlag, ScenarioFlags, percentage};

/// Run a scenario for real under mpirun or srun, and set the times beside the predictions
#[derive(Args)]
#[command(after_help = "Examples:
  mpirun -n 8 collsim validate --collective allreduce,bcast --sizes 8:4M --machine site.ron --out out
  mpirun -n 8 collsim validate --library generic --plan \"node=binomial, all=ring\" --out out
  collsim validate scenario.ron --launcher \"mpirun -n 8\" --out out
  srun -N 2 --ntasks-per-node 4 collsim validate --probe --out probe")]
pub struct Validate {
    /// The folder for measurements.csv, SVG plots and report.html
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Measure what `calibrate` needs, in place of the scenario's calls
    #[arg(long, conflicts_with_all = ["collective", "sizes", "counts", "root", "benchmark", "plan"])]
    probe: bool,
    /// Whose code makes the call: the installed library's, or collsim's model of it over MPI point-to-point
    #[arg(long, value_name = "installed|collsim", default_value = "installed")]
    algorithms: Named<Algorithms>,
    /// Start the ranks with this command, once for each variant, as in "mpirun -n 8" or srun
    #[arg(long, value_name = "COMMAND")]
    launcher: Option<String>,
    /// One of those launches
    #[arg(long, hide = true)]
    launched_for: Option<String>,
    /// Stop repeating a point after this long [default: 1s; 300ms with --probe]
    #[arg(long, value_name = "TIME")]
    time_limit: Option<Time>,
    /// Or once the 95% interval of its median is this tight
    #[arg(long, value_name = "PERCENT", value_parser = percentage, default_value = "2%")]
    precision: f64,
    /// Go on when the library would drop or misread a file, and measure what it then does
    #[arg(long)]
    as_deployed: bool,
    #[command(flatten)]
    scenario: ScenarioFlags,
    #[command(flatten)]
    effort: EffortFlags,
    #[command(flatten)]
    format: FormatFlag,
}

impl Validate {
    #[cfg(not(feature = "mpi"))]
    pub fn execute(self) -> Result<ExitCode> {
        Err(Diagnostic::error("this collsim was built without MPI, which `validate` needs").help(
            "with mpicc and libclang installed, build it by `cargo install --path . --features mpi`, \
             or for GPUs `--features mpi,cuda`",
        ))
    }

    #[cfg(feature = "mpi")]
    pub fn execute(self) -> Result<ExitCode> {
        use collsim_real::{Failed, Request};
        use collsim_scenarios::validation::Limits;

        use crate::terminal;

        let time = self.time_limit.unwrap_or(Time::from_us(if self.probe { 3e5 } else { 1e6 }));
        let (is_one_of_several, launched_for) = (self.launched_for.is_some(), self.launched_for);
        let request = self.scenario.all_variants().map(|scenarios| Request {
            scenarios,
            selected: launched_for
                .map_or(self.scenario.variant, |name| Vec::from_iter((!name.is_empty()).then_some(name))),
            probe: self.probe,
            algorithms: self.algorithms.0,
            as_deployed: self.as_deployed,
            limits: Limits { time, precision: self.precision / 100.0 },
            out: self.out,
        });
        let effort = || self.effort.effort(usize::MAX);
        let (rows, mut failures) = match self.launcher.filter(|_| !is_one_of_several) {
            Some(launcher) => {
                let words = shlex::split(&launcher)
                    .ok_or_else(|| Diagnostic::error("--launcher has an open quote"))?;
                collsim_real::launch_each(&request?, &words, "--launched-for")?
            }
            None => match collsim_real::validate(request, effort, &|found| terminal::report([found])) {
                Ok(Some(rows)) if !is_one_of_several => (rows, Vec::new()),
                Ok(_) => return Ok(ExitCode::SUCCESS),
                Err(Failed) => return Ok(ExitCode::FAILURE),
            },
        };
        if !rows.is_empty() {
            terminal::print(&collsim_reports::validation::render(&rows, self.format.get()))?;
        }
        let wrong = rows.iter().filter(|row| !row.valid).count();
        failures.extend(
            (wrong > 0)
                .then(|| Diagnostic::error(format!("{wrong} of {} points have wrong data", rows.len()))),
        );
        terminal::report(&failures);
        Ok(if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
