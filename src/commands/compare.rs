use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use collsim_models::{Diagnostic, Result};
use collsim_reports::{Context, OutputFolder, comparison};
use collsim_scenarios::calibration::{Run, compare};

use crate::flags::{EffortFlags, FormatFlag, percentage};
use crate::logs::{Inputs, LogFlags};
use crate::provenance::sources;
use crate::terminal;

/// Set predictions beside the times in benchmark logs
#[derive(Args)]
#[command(after_help = "Examples:
  collsim compare all_reduce_perf.log --machine hgx-h100 --out out
  collsim compare osu_bcast.txt --machine site.ron --library ompi-4.1.6 --nodes 8 --ppn 32 --tolerance 15%")]
pub struct Compare {
    /// Exit with 1 if a run's median error is larger, or a run failed its validation
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    tolerance: Option<f64>,
    /// Leave out points that take more simulated messages [default: no limit]
    #[arg(long, value_name = "MESSAGES")]
    budget: Option<u64>,
    #[command(flatten)]
    logs: LogFlags,
    #[command(flatten)]
    effort: EffortFlags,
    #[command(flatten)]
    format: FormatFlag,
    /// Also write comparison.csv, plots and report.html into this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Compare {
    pub fn execute(self) -> Result<ExitCode> {
        let Inputs { machine, measurements, files, .. } = self.logs.read()?;
        let folder = self.out.as_deref().map(|path| OutputFolder::create(path, files)).transpose()?;
        let comparison =
            compare(machine, &measurements.series, self.budget, &self.effort.effort(usize::MAX)?)?;
        terminal::print(&comparison::render(&comparison, self.format.get()))?;
        let symptoms = comparison.runs.iter().flat_map(Run::symptoms).collect();
        let late = [comparison.diagnostics.clone(), symptoms].concat();
        terminal::report(&late);
        if let Some(folder) = folder {
            let title = &format!("Predicted and measured on {}", comparison.machine);
            let (warnings, inputs) =
                (&[measurements.diagnostics, late].concat(), &sources([&self.logs.setup.scenario()], []));
            comparison::write(&comparison, &Context { title, warnings, inputs }, &folder)?;
        }
        let Some(tolerance) = self.tolerance else { return Ok(ExitCode::SUCCESS) };
        let beyond = comparison.runs.iter().filter(|run| 100.0 * run.median_error() > tolerance).count();
        match (beyond, measurements.failed) {
            (0, 0) => Ok(ExitCode::SUCCESS),
            (0, failed) => Err(Diagnostic::error(format!("{failed} of the runs failed validation"))),
            _ => Err(Diagnostic::error(format!(
                "{beyond} of {} runs have a median error above {tolerance}%",
                comparison.runs.len()
            ))),
        }
    }
}
