//! Benchmark logs, whose times replace predictions wherever a call would send the same messages.

use std::collections::HashMap;
use std::path::PathBuf;

use collsim_models::{Diagnostic, Result, Time};

use super::bench::{Bench, Probe};
use super::jobs::Role;
use crate::measurements::{Measurements, Series};
use crate::{Scenario, Setup};

/// What a log does not state about its run is taken from `scenario`, the starting configuration included.
pub fn read(logs: &[PathBuf], scenario: &Scenario) -> Result<Measurements> {
    if logs.is_empty() {
        return Ok(Measurements::default());
    }
    let flags = Scenario {
        library: scenario.library.clone().or(Some(crate::DEFAULT_LIBRARY.into())),
        nodes: scenario.nodes.clone().filter(|nodes| nodes.0.len() == 1),
        collective: scenario.collective.clone().filter(|names| names.0.len() == 1),
        sizes: None,
        ..scenario.clone()
    };
    Measurements::read(logs, &flags)
}

impl Bench<'_> {
    /// The measured times by print, and a warning for each series that does not fit the search.
    pub fn match_up(&self, all: &[Series]) -> Result<(HashMap<u64, Time>, Vec<Diagnostic>)> {
        let (mut times, mut warnings) = (HashMap::new(), Vec::new());
        for series in all {
            let setup = Setup::new(Scenario {
                machine: self.start.scenario.machine.clone(),
                ..series.scenario.clone()
            })?;
            match self.job_of(series, &setup) {
                Ok(job) => {
                    for sample in &series.samples {
                        let probe =
                            Probe { job, operation: series.operation(), wide: false, size: sample.size.0 };
                        times.insert(self.look(&setup, probe)?.print, sample.time);
                    }
                }
                Err(cause) => {
                    let warning = Diagnostic::warning(format!("this test is not used: {cause}"));
                    warnings.push(warning.in_file(&series.file).at_line(series.line));
                }
            }
        }
        Ok((times, warnings))
    }

    fn job_of(&self, series: &Series, setup: &Setup) -> Result<usize, String> {
        let (nodes, ranks, benchmark) = (series.nodes(), series.ranks(), setup.benchmark());
        if series.scenario.traffic() != self.start.scenario.traffic() {
            return Err("its library or its buffers are not those that are tuned".into());
        }
        if benchmark != self.start.benchmark() {
            return Err(format!("its times need `--benchmark {benchmark}`"));
        }
        let job = self
            .jobs
            .iter()
            .position(|job| (job.role, job.nodes, job.ranks()) == (Role::Tuned, nodes, ranks));
        job.ok_or_else(|| format!("no tuned job has {ranks} ranks on {nodes} nodes"))
    }
}
