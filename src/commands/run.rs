use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use collsim_models::{Diagnostic, Result};
use collsim_reports::{OutputFolder, sweep};
use collsim_scenarios::{Checkpoint, Scenario, Shard};
use collsim_sim::comm::Detail;

use crate::flags::{EffortFlags, FormatFlag, ScenarioFlags};
use crate::terminal;

/// Simulate a sweep over sizes, node counts and variants
#[derive(Args)]
#[command(after_help = "Examples:
  collsim run scenarios/examples/han-rules.ron --out out
  collsim run --machine alps --nodes 4,16 --collective allreduce,bcast --sizes 8:64M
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
    /// Also write results.csv, SVG plots and report.html into this folder. An interrupted sweep goes on from it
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
            return Err(Diagnostic::error("the library would not use its configuration as written")
                .help("mend it, or add --as-deployed to simulate what would really run"));
        }
        if sweep.setups.iter().any(|setup| setup.machine.is_none()) {
            return Err(Diagnostic::error("times need a machine")
                .help("give --machine; `collsim machine list` shows the presets"));
        }
        let cases = sweep.cases()?;
        let trust = collsim_scenarios::calibration::trust(&cases);
        terminal::report(&trust);
        warnings.extend(trust);
        let inputs = sweep.setups.iter().flat_map(|setup| setup.scenario.inputs()).collect();
        let folder = self.out.as_deref().map(|path| OutputFolder::create(path, inputs)).transpose()?;
        let checkpoint = self.out.as_deref().map(|out| Checkpoint::open(out, self.shard)).transpose()?;
        let cases = Checkpoint::share(cases, self.shard);

        let effort = self.effort.effort(cases.len())?;
        terminal::catch_interrupt(&effort);
        let bar = terminal::progress_bar(cases.len());
        let results = match &checkpoint {
            Some(checkpoint) => checkpoint.run(&cases, &effort, move || bar.inc(1))?,
            None => collsim_scenarios::run(&cases, &effort, Detail::Summary, move || bar.inc(1))?,
        };
        if self.shard.is_some() {
            return Ok(if results.missing > 0 { ExitCode::from(130) } else { terminal::shard_is_done() });
        }

        let printed = terminal::print(&sweep::render(&results, self.format.get()));
        let interrupted = format!("interrupted: {} of {} points are missing", results.missing, cases.len());
        let late = [
            results.hazards(),
            Vec::from_iter((results.missing > 0).then(|| Diagnostic::warning(interrupted))),
        ]
        .concat();
        terminal::report(&late);
        if let Some(folder) = folder {
            warnings.extend(late);
            let title = sweep.title.as_deref().unwrap_or("collsim results");
            sweep::write(
                &results,
                &sweep::Context { title, warnings: &warnings, inputs: &sources(&sweep.setups[0].scenario) },
                &folder,
            )?;
        }
        checkpoint.filter(|_| results.missing == 0).into_iter().for_each(Checkpoint::delete);
        printed.map(|()| if results.missing > 0 { ExitCode::from(130) } else { ExitCode::SUCCESS })
    }
}

/// The command line and the scenario file.
pub fn sources(scenario: &Scenario) -> Vec<(String, String)> {
    let arguments: Vec<String> =
        std::env::args_os().skip(1).map(|argument| argument.display().to_string()).collect();
    let command =
        format!("collsim {}", shlex::try_join(arguments.iter().map(String::as_str)).unwrap_or_default());
    let file = scenario.source.iter().map(|source| (source.path.display().to_string(), source.text.clone()));
    [(format!("Command (version {})", env!("CARGO_PKG_VERSION")), command)].into_iter().chain(file).collect()
}
