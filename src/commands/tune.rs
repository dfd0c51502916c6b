use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::Ordering;

use clap::Args;
use collsim_models::Result;
use collsim_reports::{Context, OutputFolder, tune};
use collsim_scenarios::fields::List;
use collsim_scenarios::tune::{Options, Tuner};
use collsim_scenarios::{Scenario, Shard};

use crate::flags::{EffortFlags, FormatFlag, ScenarioFlags};
use crate::provenance::sources;
use crate::terminal;

/// Search for the fastest safe rules and parameters, and write them as files to deploy
#[derive(Args)]
#[command(
    mut_arg("collective", |flag| flag.help("MPI's names in lower case [default: all that the library lets one steer]")),
    mut_arg("sizes", |flag| flag.help("A doubling range or a list; the doublings between are tuned too [default: 8:1G]")),
    after_help = "The library's flags give the configuration to start from and to beat.

Examples:
  collsim tune --machine alps --nodes 4,16,64 --ppn 4 --library ompi-5.0 --out tuned
  collsim tune --machine hgx-h100 --nodes 2,8 --library nccl --out tuned
  collsim tune --machine lumi --nodes 8 --tuned-rules site.conf --mix calls.csv --out tuned"
)]
pub struct Tune {
    /// Where the files and the report go. Its journal lets an interrupted search go on
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Also use algorithms that are wrong for non-commutative operations
    #[arg(long)]
    commutative_only: bool,
    /// Also tune gather and scatter by size, which hangs a program that passes 0 for a send count that MPI ignores
    #[arg(long)]
    full_counts: bool,
    /// The least gain, in percent, for which a default is changed [default: 5, or 10 where TCP's replies queue]
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u16).range(..=1000))]
    margin: Option<u16>,
    /// An application's calls, by which to weigh: CSV with the columns collective, bytes and calls
    #[arg(long, value_name = "FILE")]
    mix: Option<PathBuf>,
    /// With a workload, tune those of its communicators that have this one's ranks per node [default: the most exposed]
    #[arg(long, value_name = "NAME")]
    communicator: Option<String>,
    /// A benchmark log, whose times replace the predictions for its calls
    #[arg(long, value_name = "LOG")]
    measured: Vec<PathBuf>,
    /// The numbers of ranks per node in use, with which no call may get slower [default: a sample up to 64]
    #[arg(long, value_name = "P[,P..]")]
    guard_ppn: Option<List<u32>>,
    /// Make the files for the given jobs alone, whatever they do to others
    #[arg(long, conflicts_with = "guard_ppn")]
    these_jobs_only: bool,
    /// Try every value of every knob on every call
    #[arg(long)]
    thorough: bool,
    /// Skip simulations of more messages than this, once their loops are shortened
    #[arg(long, value_name = "N", default_value = "300000")]
    work_limit: u64,
    /// Do one of N parts of the search, counted from 1. A last run without it merges them
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    #[command(flatten)]
    scenario: ScenarioFlags,
    #[command(flatten)]
    effort: EffortFlags,
    #[command(flatten)]
    format: FormatFlag,
}

impl Tune {
    pub fn execute(self) -> Result<ExitCode> {
        let scenario = Scenario::only(self.scenario.variants()?)?;
        let inputs = sources([&scenario], self.mix.clone());
        let options = Options {
            commutative_only: self.commutative_only,
            full_counts: self.full_counts,
            margin: self.margin.map(|percent| f64::from(percent) / 100.0),
            thorough: self.thorough,
            work_limit: self.work_limit,
            other_ppn: self.guard_ppn.map_or(Vec::new(), |List(ppn)| ppn),
            these_jobs_only: self.these_jobs_only,
            mix: self.mix,
            communicator: self.communicator,
            measured: self.measured,
            shard: self.shard,
        };
        let tuner = Tuner::new(scenario, options)?;
        terminal::report(&tuner.diagnostics);
        let folder = OutputFolder::create(&self.out, tuner.inputs.clone())?;

        let effort = self.effort.effort(usize::MAX)?;
        terminal::catch_interrupt(&effort);
        let counter = terminal::counter("simulations");
        let outcome =
            tuner.run(&self.out, &|name, text| folder.write(name, text), &effort, &|| counter.inc(1));
        drop(counter);
        let outcome = match outcome {
            Err(error) if effort.interrupt.load(Ordering::Relaxed) => {
                terminal::report([&error]);
                return Ok(ExitCode::from(terminal::INTERRUPTED));
            }
            outcome => outcome?,
        };
        let Some(outcome) = outcome else {
            return Ok(terminal::shard_is_done());
        };
        terminal::report(&outcome.warnings);
        let warnings = [&tuner.diagnostics[..], &outcome.warnings].concat();
        let context = Context { title: &outcome.title, warnings: &warnings, inputs: &inputs };
        tune::write(&outcome, &context, &folder)?;
        terminal::print(&tune::render(&outcome, self.format.get())).map(|()| ExitCode::SUCCESS)
    }
}
