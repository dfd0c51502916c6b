use std::process::ExitCode;

use clap::Args;
use collsim_models::binding::Overview;
use collsim_models::{Diagnostic, Result};
use collsim_reports::placement;

use crate::flags::{FormatFlag, ScenarioFlags};
use crate::terminal;

/// Show the cores, GPU and NIC of every rank, and what is wrong with them
#[derive(Args)]
#[command(after_help = "Examples:
  collsim place --machine alps --gpu-bind closest
  collsim place --machine hgx-h100 --ppn 4 --env CUDA_VISIBLE_DEVICES=4,5,6,7 --device-mask 0x3")]
pub struct Place {
    #[command(flatten)]
    scenario: ScenarioFlags,
    #[command(flatten)]
    format: FormatFlag,
}

impl Place {
    pub fn execute(self) -> Result<ExitCode> {
        let variants = self.scenario.variants()?;
        let job = variants[0].job()?;
        let overview = Overview::new(&job);
        terminal::print(&placement::render(&overview, self.format.get()))?;
        if let [first, _, ..] = &variants[..] {
            let name = first.name.as_deref().unwrap_or_default();
            terminal::report([&Diagnostic::note(format!("this is the scenario's first variant, `{name}`"))
                .help("--variant chooses another")]);
        }
        terminal::report(&overview.findings());
        Ok(ExitCode::SUCCESS)
    }
}
