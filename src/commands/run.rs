use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use collsim_models::{Diagnostic, Result};
use collsim_reports::{Context, OutputFolder, sweep, workload};
use collsim_scenarios::calibration::trust;
use collsim_scenarios::wording::{faulty_files, no_machine};
use collsim_scenarios::{Checkpoint, Shard, Sweep};
use collsim_sim::comm::Detail;

use crate::flags::{EffortFlags, FormatFlag, ScenarioFlags};
use crate::provenance::{rule_files, sources};
use crate::terminal::{self, INTERRUPTED};

/// Simulate a sweep over sizes, node counts and variants, or a workload
#[derive(Args)]
#[command(after_help = "Examples:
  collsim run scenarios/examples/han-rules.ron --out out
  collsim run --machine alps --nodes 4,16 --collective allreduce,bcast --sizes 8:64M
  collsim run --machine alps --nodes 8 --library nccl --slow nic:3/0=50% --baseline
  collsim run --machine hgx-h100 --nodes 8 --library nccl --env NCCL_ALGO=Tree --format csv")]
pub struct Run {
    #[command(flatten)]
    scenario: ScenarioFlags,
    /// Go on when the library would drop or misread a file, and simulate what it then does
    #[arg(long)]
    as_deployed: bool,
    #[command(flatten)]
    effort: EffortFlags,
    #[command(flatten)]
    format: FormatFlag,
    /// Also write results.csv, plots and report.html into this folder. An interrupted sweep goes on from it
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Do one of N parts of the sweep, counted from 1. A last run without it merges them
    #[arg(long, value_name = "I/N", requires = "out")]
    shard: Option<Shard>,
}

impl Run {
    pub fn execute(self) -> Result<ExitCode> {
        let sweep = self.scenario.sweep()?;
        let mut warnings = sweep.diagnostics();
        terminal::report(&warnings);
        if sweep.has_faulty_files() && !self.as_deployed {
            return Err(faulty_files("mend it, or add --as-deployed to simulate what would really run"));
        }
        if sweep.setups.iter().any(|setup| setup.machine.is_none()) {
            return Err(no_machine("times need"));
        }
        if self.shard.is_some() {
            sweep.setups.iter().try_for_each(|setup| setup.scenario.refuse_shards())?;
        }
        if sweep.has_workload() {
            return self.time_workload(&sweep, warnings);
        }
        let cases = sweep.cases()?;
        warn(&mut warnings, trust(&cases));
        let folder = self.folder(&sweep)?;
        let checkpoint = self.out.as_deref().map(|out| Checkpoint::open(out, self.shard)).transpose()?;
        let cases = Checkpoint::share(cases, self.shard);

        let effort = self.effort.effort(collsim_scenarios::simulations(&cases))?;
        terminal::catch_interrupt(&effort);
        let bar = terminal::progress_bar(cases.len());
        let results = match &checkpoint {
            Some(checkpoint) => checkpoint.run(&cases, &effort, move || bar.inc(1))?,
            None => collsim_scenarios::run(&cases, &effort, Detail::Summary, move || bar.inc(1))?,
        };
        if self.shard.is_some() {
            return Ok(if results.missing > 0 { INTERRUPTED.into() } else { terminal::shard_is_done() });
        }

        let printed = terminal::print(&sweep::render(&results, self.format.get()));
        let status = conclude(&mut warnings, results.hazards(), results.missing, cases.len());
        if let Some(folder) = folder.filter(|_| !results.points.is_empty()) {
            // The times are worth having even if the traces fail or are interrupted.
            let highlights = results.highlights(&cases, &effort).unwrap_or_else(|cause| {
                warn(
                    &mut warnings,
                    vec![Diagnostic::warning(format!("the report has no link use: {cause}"))],
                );
                Vec::new()
            });
            with_context(&sweep, &warnings, |context| sweep::write(&results, &highlights, context, &folder))?;
        }
        checkpoint.filter(|_| results.missing == 0).into_iter().for_each(Checkpoint::delete);
        printed.map(|()| status)
    }

    fn time_workload(&self, sweep: &Sweep, mut warnings: Vec<Diagnostic>) -> Result<ExitCode> {
        let jobs = sweep.jobs()?;
        let cases = Vec::from_iter(jobs.iter().flat_map(|job| job.cases()).map(|(case, _)| case));
        warn(&mut warnings, trust(&cases));
        let folder = self.folder(sweep)?;

        let effort = self.effort.effort(usize::MAX)?;
        terminal::catch_interrupt(&effort);
        let bar = terminal::progress_bar(jobs.len());
        let timings = collsim_scenarios::workload::run(&jobs, &effort, move || bar.inc(1))?;

        let printed = terminal::print(&workload::render(&timings, self.format.get()));
        let hazards = timings.iter().flat_map(|timing| timing.warnings()).collect();
        let status = conclude(&mut warnings, hazards, jobs.len() - timings.len(), jobs.len());
        if let Some(folder) = folder.filter(|_| !timings.is_empty()) {
            with_context(sweep, &warnings, |context| workload::write(&timings, context, &folder))?;
        }
        printed.map(|()| status)
    }

    fn folder(&self, sweep: &Sweep) -> Result<Option<OutputFolder>> {
        let inputs = sweep.setups.iter().flat_map(|setup| setup.inputs()).collect();
        self.out.as_deref().map(|path| OutputFolder::create(path, inputs)).transpose()
    }
}

/// On the terminal now, and in the report later.
fn warn(warnings: &mut Vec<Diagnostic>, new: Vec<Diagnostic>) {
    terminal::report(&new);
    warnings.extend(new);
}

/// Reports what the simulations turned up, adds it to `warnings`, and returns the exit status.
fn conclude(
    warnings: &mut Vec<Diagnostic>,
    mut late: Vec<Diagnostic>,
    missing: usize,
    all: usize,
) -> ExitCode {
    let interrupted = || Diagnostic::warning(format!("interrupted: {missing} of {all} points are missing"));
    late.extend((missing > 0).then(interrupted));
    warn(warnings, late);
    if missing > 0 { INTERRUPTED.into() } else { ExitCode::SUCCESS }
}

fn with_context(
    sweep: &Sweep,
    warnings: &[Diagnostic],
    write: impl FnOnce(&Context) -> Result<()>,
) -> Result<()> {
    let named = sweep.setups.iter().flat_map(|setup| rule_files(setup.library.values()));
    let inputs = &sources(sweep.setups.iter().map(|setup| &setup.scenario), named);
    write(&Context { title: sweep.title.as_deref().unwrap_or("collsim results"), warnings, inputs })
}
