use std::process::ExitCode;

use clap::Args;
use collsim_models::{Diagnostic, Result};
use collsim_reports::messages;

use crate::flags::{FormatFlag, ScenarioFlags};
use crate::terminal;

/// List the point-to-point messages of one call
#[derive(Args)]
#[command(after_help = "Example:
  collsim messages --nodes 3 --ppn 2 --collective bcast --sizes 4K --root 3 --format json")]
pub struct Messages {
    #[command(flatten)]
    scenario: ScenarioFlags,
    #[command(flatten)]
    format: FormatFlag,
}

impl Messages {
    pub fn execute(self) -> Result<ExitCode> {
        let sweep = self.scenario.sweep()?;
        terminal::report(&sweep.diagnostics());
        let cases = sweep.cases()?;
        let [case] = &cases[..] else {
            return Err(Diagnostic::error(format!(
                "`messages` lists one call, and these are {}",
                cases.len()
            ))
            .help("give one size, one collective, one node count and one --variant"));
        };
        let verdict = case.messages()?;
        terminal::print(&messages::render(&verdict, self.format.get()))?;
        terminal::report(&Vec::from_iter(
            verdict.hazards().iter().map(|hazard| Diagnostic::warning(format!("hazard, {hazard}"))),
        ));
        Ok(ExitCode::SUCCESS)
    }
}
