//! A tuner plugin for NCCL 2.22 and later that applies the rules in `NCCL_TUNER_CONFIG_FILE`.
//!
//! It reads the CSV of NCCL's example plugin with collsim's parser, and decides as collsim predicts. A call
//! without a rule is left entirely to NCCL, and so is every call if the file is missing or faulty.

mod abi;

use std::path::Path;

use collsim_models::diagnostic::read_bytes;
use collsim_models::{Diagnostic, GpuProtocol, Result, Severity};
use collsim_sim::rules::nccl::Algorithm;
use collsim_sim::rules::nccl::tuner::{self, FILE_VARIABLE, Query, Rules};

/// NCCL's time for a pair of algorithm and protocol that it cannot run.
const UNAVAILABLE: f32 = -1.0;

/// The state for one communicator.
struct Tuner {
    rules: Rules,
    nodes: u32,
    ranks: u32,
}

fn read_rules() -> Result<Rules> {
    let path = std::env::var_os(FILE_VARIABLE)
        .ok_or_else(|| Diagnostic::error(format!("{FILE_VARIABLE} is not set")))?;
    let reading = tuner::read(&read_bytes(Path::new(&path))?);
    match reading.diagnostics.into_iter().find(|found| found.severity == Severity::Error) {
        Some(fault) => Err(fault.in_file(path)),
        None => Ok(reading.rules.unwrap_or_default()),
    }
}

impl Tuner {
    /// Keeps only the rules that a communicator of this shape can match, as each call scans them.
    fn new(mut rules: Rules, nodes: u32, ranks: u32) -> Tuner {
        rules.retain_for(nodes, ranks);
        Tuner { rules, nodes, ranks }
    }

    /// Makes the first rule that matches the cheapest in `times`, which has a row of `protocols` for each
    /// algorithm. Returns the rule's number of channels, if it has one.
    fn decide(&self, query: Query, times: &mut [f32], protocols: usize) -> Option<i32> {
        let cell =
            |algorithm: Algorithm, protocol: GpuProtocol| algorithm as usize * protocols + protocol as usize;
        let is_offered = |algorithm, protocol| {
            (protocol as usize) < protocols
                && times.get(cell(algorithm, protocol)).is_some_and(|&time| time != UNAVAILABLE)
        };
        let rule = self.rules.look_up(query, is_offered)?;
        times[cell(rule.algorithm, rule.protocol)] = 0.0;
        (rule.channels > 0).then_some(rule.channels)
    }
}
