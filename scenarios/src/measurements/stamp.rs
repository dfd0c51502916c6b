//! The line with which a batch script of `collsim job` tells the reader of a log what was run.

use collsim_models::{Diagnostic, Result};

use super::{Test, job};
use crate::Scenario;

const MARK: &str = "# collsim job: ";
const KEYS: &str = "library collective nodes ppn map_by rank_nodes hosts gpu_bind device_mask cores_per_rank \
                    device_count root in_place env";

/// What the benchmarks do not print of one job and one collective, as a scenario on one line.
pub(crate) fn write(run: &Scenario) -> String {
    format!("{MARK}({})", run.written(KEYS))
}

/// Gives each test what the last such line before it says.
pub(super) fn add_to(lines: &[String], tests: &mut [Test]) -> Result<()> {
    let stamps = (1..).zip(lines).filter_map(|(number, line)| Some((number, line.strip_prefix(MARK)?)));
    let stamps: Vec<(usize, &str)> = stamps.collect();
    for test in tests {
        let Some(&(line, text)) = stamps[..stamps.partition_point(|stamp| stamp.0 < test.line)].last() else {
            continue;
        };
        let damaged = |cause: Diagnostic| {
            Diagnostic::error(format!("the job's description is damaged: {}", cause.message)).at_line(line)
        };
        let mut stamp = Scenario::from_ron(text).map_err(damaged)?;
        let ranks = job::shape(&stamp).1;
        if let Some(ran) = test.ranks.filter(|&ran| ran != ranks) {
            test.fault.get_or_insert(format!(
                "it ran on {ran} of the job's {ranks} ranks; is it built with MPI, and does `srun --mpi` suit it?"
            ));
        }
        // NCCL may print the version that really ran.
        stamp.library.take_if(|_| test.stated.library.as_ref().is_some_and(|name| name != "nccl"));
        test.stated = test.stated.under(&stamp);
    }
    Ok(())
}
