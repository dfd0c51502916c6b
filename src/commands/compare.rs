use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use collsim_models::{Diagnostic, Machine, Result};
use collsim_reports::{Context, OutputFolder, comparison};
use collsim_scenarios::Scenario;
use collsim_scenarios::calibration::{Run, compare};
use collsim_scenarios::measurements::Measurements;

use crate::flags::{CallFlags, EffortFlags, FormatFlag, JobFlags, LibraryFlags};
use crate::provenance::sources;
use crate::terminal;

/// Logs, and the flags that say what they do not.
#[derive(Args)]
pub struct LogFlags {
    /// Output of nccl-tests, rccl-tests, OSU or IMB, a measurements CSV or a suite's summary
    #[arg(value_name = "LOG", required = true)]
    logs: Vec<PathBuf>,
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten)]
    call: CallFlags,
    #[command(flatten)]
    library: LibraryFlags,
}

pub struct Inputs {
    /// As `--machine` gives it.
    pub machine_name: String,
    pub machine: Machine,
    pub measurements: Measurements,
    pub files: Vec<PathBuf>,
}

impl LogFlags {
    fn flags(&self) -> Scenario {
        self.job.scenario().under(&self.call.scenario()).under(&self.library.scenario())
    }

    pub fn read(&self) -> Result<Inputs> {
        let flags = self.flags();
        if flags.sizes.is_some() || flags.counts.is_some() {
            return Err(
                Diagnostic::error("the sizes come from the logs").help("leave out --sizes and --counts")
            );
        }
        let machine_name = flags.machine.clone().ok_or_else(|| {
            Diagnostic::error("predictions need a machine")
                .help("give --machine; `collsim machine list` shows the presets")
        })?;
        let machine = Machine::load(&machine_name, Path::new(""))?;
        let measurements = Measurements::read(&self.logs, &flags)?;
        terminal::report(&measurements.diagnostics);
        Ok(Inputs {
            machine_name,
            machine,
            measurements,
            files: [flags.inputs(), self.logs.clone()].concat(),
        })
    }
}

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

pub fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    number.filter(|number| number.is_finite() && *number >= 0.0).ok_or("write it with its sign, as in 15%")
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
                (&[measurements.diagnostics, late].concat(), &sources([&self.logs.flags()]));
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
