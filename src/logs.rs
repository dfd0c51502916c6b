//! The benchmark logs that `compare` and `calibrate` start from.

use std::path::{Path, PathBuf};

use clap::Args;
use collsim_models::{Diagnostic, Machine, Result};
use collsim_scenarios::measurements::Measurements;
use collsim_scenarios::wording::no_machine;

use crate::flags::SetupFlags;
use crate::terminal;

/// Logs, and the flags that say what they do not.
#[derive(Args)]
pub struct LogFlags {
    /// Output of nccl-tests, rccl-tests, OSU or IMB, a measurements CSV or a suite's summary
    #[arg(value_name = "LOG", required = true)]
    logs: Vec<PathBuf>,
    #[command(flatten)]
    pub setup: SetupFlags,
}

pub struct Inputs {
    /// As `--machine` gives it.
    pub machine_name: String,
    pub machine: Machine,
    pub measurements: Measurements,
    pub files: Vec<PathBuf>,
}

impl LogFlags {
    pub fn read(&self) -> Result<Inputs> {
        let flags = self.setup.scenario();
        if flags.sizes.is_some() || flags.counts.is_some() {
            return Err(
                Diagnostic::error("the sizes come from the logs").help("leave out --sizes and --counts")
            );
        }
        let machine_name = flags.machine.clone().ok_or_else(|| no_machine("predictions need"))?;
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
