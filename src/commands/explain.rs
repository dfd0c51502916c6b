use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use collsim_models::{Diagnostic, Result};
use collsim_reports::{explain, timeline, write_file};
use collsim_scenarios::diagnosis::{Diagnosis, diagnose};
use collsim_scenarios::{Case, Effort, Point};
use collsim_sim::comm::Detail;

use crate::flags::{EffortFlags, FormatFlag, ScenarioFlags};
use crate::terminal;

/// Show which component and algorithm runs at each level, why, and where the time goes
#[derive(Args)]
#[command(after_help = "Examples:
  collsim explain --nodes 64 --ppn 4 --sizes 999,1000 --han-rules han.rules
  collsim explain --machine alps --nodes 8 --library nccl --sizes 16M
  collsim explain --machine alps --nodes 8 --sizes 1M --slow nic:3/0=25% --timeline trace.json")]
pub struct Explain {
    #[command(flatten)]
    scenario: ScenarioFlags,
    /// Also write a timeline of the call, which ui.perfetto.dev opens
    #[arg(long, value_name = "FILE.json", help_heading = "Output")]
    timeline: Option<PathBuf>,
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
        let timed = sweep.setups.iter().all(|setup| setup.machine.is_some());
        if self.timeline.is_some() && (cases.len() > 1 || !timed) {
            return Err(Diagnostic::error("a timeline is that of one call on a machine")
                .help("give --machine, and one --variant, collective, node count and size"));
        }
        let effort = self.effort.effort(collsim_scenarios::simulations(&cases))?;
        let bar = terminal::progress_bar(cases.len() * if timed { 2 } else { 1 });
        let points = collsim_scenarios::run(&cases, &effort, Detail::Decisions, || bar.inc(1))?.points;
        let diagnoses = match &self.timeline {
            Some(path) => Some(vec![Some(with_timeline(&cases[0], &points[0], &effort, path)?)]),
            None => timed.then(|| diagnose(&cases, &points, &effort, || bar.inc(1))).transpose()?,
        };
        drop(bar);
        terminal::print(&explain::render(&points, diagnoses.as_deref(), self.format.get()))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn with_timeline(case: &Case, point: &Point, effort: &Effort, path: &Path) -> Result<Diagnosis> {
    let no_end = || {
        Diagnostic::error("the call has no timeline, since it does not come to its end")
            .help("leave out --timeline to see why")
    };
    let (diagnosis, trace) = case.diagnose(point, effort)?.ok_or_else(no_end)?;
    let (file, cut) = timeline::render(&trace, &case.cluster);
    write_file(path, &file, &case.setup.inputs())?;
    let shortened = diagnosis.coverage.shortened_loops.then(|| {
        let (shown, all) = (trace.finished.record.messages, point.record.messages);
        Diagnostic::warning(format!(
            "the timeline is that of a run with shorter loops: {shown} of {all} messages"
        ))
    });
    let folded = diagnosis.coverage.folded.then(|| {
        Diagnostic::warning(
            "the timeline has only the ranks and thread blocks that stand for all that mirror them",
        )
        .help("--exact traces them all")
    });
    terminal::report([folded, shortened, cut].iter().flatten());
    Ok(diagnosis)
}
