//! One launch for each variant, since MPI and NCCL read their settings only once in the life of a process.

use std::path::Path;
use std::process::{Command, Stdio};

use collsim_models::{Diagnostic, Result};
use collsim_reports::validation::Log;
use collsim_scenarios::validation::Row;

use crate::Request;

/// How launchers tell a process the size of its job. Within Slurm, mpirun's word counts.
const SIZE_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

/// The processes that a launcher has started along with this one.
pub(crate) fn launched_processes() -> Option<u32> {
    SIZE_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.parse().ok())
}

/// Runs this command line again under `launcher` for each variant, with `flag=NAME` added. Returns the rows
/// that were measured, and an error for each launch that failed.
pub fn launch_each(
    request: &Request,
    launcher: &[String],
    flag: &str,
) -> Result<(Vec<Row>, Vec<Diagnostic>)> {
    if launched_processes().is_some_and(|processes| processes > 1) {
        return Err(Diagnostic::error("--launcher starts the ranks itself")
            .help("run it without mpirun or srun before it"));
    }
    let (program, options) =
        launcher.split_first().ok_or_else(|| Diagnostic::error("--launcher is empty"))?;
    let cannot_start = |cause| Diagnostic::error(format!("cannot start `{program}`: {cause}"));
    let collsim = std::env::current_exe().map_err(cannot_start)?;
    let folder: &Path = &request.out;
    let mut earlier: Vec<f64> = Log::rows_in(folder)?.iter().map(|row| row.launched).collect();
    earlier.dedup();
    let mut failures = Vec::new();
    for scenario in request.chosen()? {
        let name = scenario.name.as_deref().unwrap_or_default();
        let mut command = Command::new(program);
        command.args(options).arg(&collsim).args(std::env::args_os().skip(1)).arg(format!("{flag}={name}"));
        let status = command.stdin(Stdio::null()).status().map_err(cannot_start)?;
        let which = if name.is_empty() { String::new() } else { format!(" of `{name}`") };
        failures.extend(
            (!status.success())
                .then(|| Diagnostic::error(format!("the launch{which} has failed ({status})"))),
        );
    }
    let mut rows = Log::rows_in(folder)?;
    rows.retain(|row| !earlier.contains(&row.launched));
    Ok((rows, failures))
}
