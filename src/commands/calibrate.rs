use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use collsim_models::machine::presets;
use collsim_models::{Diagnostic, Result};
use collsim_reports::{calibration, write_file};
use collsim_scenarios::calibration::{DEFAULT_BUDGET, FitOptions, calibrate};

use crate::flags::{EffortFlags, FormatFlag};
use crate::logs::{Inputs, LogFlags};
use crate::terminal;

/// Fit a machine's latencies, overheads and rates to benchmark logs
#[derive(Args)]
#[command(after_help = "Examples:
  collsim calibrate logs/*.log --machine hgx-h100 --out site.ron
  collsim calibrate osu/* --machine ours.ron --library ompi-4.1 --fix node.nic.rate --out fit.ron")]
pub struct Calibrate {
    /// The machine file to write
    #[arg(long, value_name = "M.ron")]
    out: PathBuf,
    /// Also write each point's errors: before the fit, after it, and with its node count left out
    #[arg(long, value_name = "FILE.csv")]
    errors: Option<PathBuf>,
    /// Parameters that keep their values, by their keys or how these begin
    #[arg(long, value_name = "KEY[,KEY..]", value_delimiter = ',')]
    fix: Vec<String>,
    /// Fit only points that take at most this many simulated messages; up to four times as many are checked
    #[arg(long, value_name = "MESSAGES", default_value_t = DEFAULT_BUDGET)]
    budget: u64,
    /// The most rounds of simulation
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: u32,
    #[command(flatten)]
    logs: LogFlags,
    #[command(flatten)]
    effort: EffortFlags,
    #[command(flatten)]
    format: FormatFlag,
}

impl Calibrate {
    pub fn execute(self) -> Result<ExitCode> {
        let Inputs { machine_name, machine, measurements, files } = self.logs.read()?;
        let base = self.base(machine_name)?;
        let name = self.out.file_stem().unwrap_or_default().display().to_string();
        let options = FitOptions { name, budget: self.budget, rounds: self.rounds, fixed: self.fix };
        let fit = calibrate(machine, &measurements.series, &options, &self.effort.effort(usize::MAX)?)?;
        terminal::report(&fit.diagnostics);
        terminal::print(&calibration::render(&fit, self.format.get()))?;
        write_file(&self.out, calibration::machine_file(&fit, &base).as_bytes(), &files)?;
        if let Some(path) = &self.errors {
            write_file(path, calibration::points(&fit).as_bytes(), &[files, vec![self.out]].concat())?;
        }
        Ok(ExitCode::SUCCESS)
    }

    /// How the new file names the machine that it starts from. Also finds a missing folder before the fit.
    fn base(&self, machine: String) -> Result<String> {
        let resolve = |path: &Path| {
            path.canonicalize()
                .map_err(|cause| Diagnostic::error(format!("cannot find it: {cause}")).in_file(path))
        };
        let folder =
            resolve(self.out.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new(".")))?;
        if presets::text(&machine).is_some() {
            return Ok(machine);
        }
        let file = resolve(Path::new(&machine))?;
        Ok(file
            .strip_prefix(&folder)
            .map_or(file.clone(), |within| Path::new(".").join(within))
            .display()
            .to_string())
    }
}
