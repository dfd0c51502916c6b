mod conversion;
mod faults;
mod observed;
mod properties;

use super::han::HanRules;
use super::ml::MlConfig;
use super::tuned::TunedRules;
use super::*;
use collsim_models::{Diagnostic, Severity};

fn check(kind: Kind, bytes: &[u8], release: Release) -> Vec<Diagnostic> {
    match kind {
        Kind::Han => HanRules::check(bytes, release).diagnostics,
        Kind::Tuned => TunedRules::check(bytes, release).diagnostics,
        Kind::Ml => MlConfig::check(bytes, release).diagnostics,
        Kind::McaParams => mca::read_param_file(bytes).diagnostics,
        Kind::NcclConf | Kind::NcclTuner => unreachable!("NCCL's files have tests of their own"),
        Kind::Script | Kind::NcclScript => mca::read_script(&String::from_utf8_lossy(bytes), &[]).diagnostics,
    }
}
