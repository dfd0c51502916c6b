use std::process::ExitCode;

use clap::Args;
use collsim_models::Result;
use collsim_reports::explain;
use collsim_sim::comm::Detail;

use crate::flags::{EffortFlags, FormatFlag, ScenarioFlags};
use crate::terminal;

/// Show which component and algorithm runs at each level, why, and where the time goes
#[derive(Args)]
#[command(after_help = "Examples:
  collsim explain --nodes 64 --ppn 4 --sizes 999,1000 --han-rules han.rules
  collsim explain --machine alps --nodes 8 --library nccl --sizes 16M")]
pub struct Explain {
    #[command(flatten)]
    scenario: ScenarioFlags,
    #[command(flatten)]
    effort: EffortFlags,
    #[command(flatten)]
    format: FormatFlag,
}

impl Explain {
    pub fn execute(self) -> Result<ExitCode> {
        let sweep = self.scenario.sweep()?;
        terminal::report(&sweep.diagnostics());
        let cases = sweep.cases()?;
        let bar = terminal::progress_bar(cases.len());
        let results = collsim_scenarios::run(
            &cases,
            &self.effort.effort(cases.len())?,
            Detail::Decisions,
            move || bar.inc(1),
        )?;
        let timed = sweep.setups.iter().all(|setup| setup.machine.is_some());
        terminal::print(&explain::render(&results.points, timed, self.format.get()))?;
        Ok(ExitCode::SUCCESS)
    }
}
