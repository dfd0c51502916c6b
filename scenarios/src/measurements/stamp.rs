//! The line with which a batch script of `collsim job` tells the reader of a log what was run.

use collsim_models::{Diagnostic, Result};

use super::{Test, job};
use crate::Scenario;
use crate::fields::List;

const MARK: &str = "# collsim job: ";

fn joined<T: ToString>(List(items): &List<T>) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join(",")
}

/// What the benchmarks do not print of one job and one collective, as a scenario on one line.
pub(crate) fn write(run: &Scenario) -> String {
    let texts = [
        ("library", run.library.clone()),
        ("collective", run.collective.as_ref().map(joined)),
        ("nodes", run.nodes.as_ref().map(joined)),
        ("ppn", run.ppn.as_ref().map(joined)),
        ("map_by", run.map_by.map(|named| named.0.to_string())),
        ("rank_nodes", run.rank_nodes.as_ref().map(joined)),
        ("hosts", run.hosts.clone()),
        ("gpu_bind", run.gpu_bind.as_ref().map(ToString::to_string)),
        ("device_mask", run.device_mask.as_ref().map(joined)),
    ];
    let variables: Vec<_> = run.env.iter().map(|(name, value)| format!("{name:?}: {value:?}")).collect();
    let others = [
        ("cores_per_rank", run.cores_per_rank.map(|cores| cores.to_string())),
        ("device_count", run.device_count.map(|count| count.to_string())),
        ("root", run.root.map(|root| root.to_string())),
        ("in_place", run.in_place.map(|in_place| in_place.to_string())),
        ("env", Some(format!("{{{}}}", variables.join(", ")))),
    ];
    let quoted = texts.into_iter().map(|(key, text)| (key, text.map(|text| format!("{text:?}"))));
    let keys: Vec<_> =
        quoted.chain(others).filter_map(|(key, value)| Some(format!("{key}: {}", value?))).collect();
    format!("{MARK}({})", keys.join(", "))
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
