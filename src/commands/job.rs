use std::path::PathBuf;
use std::process::ExitCode;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, CommandFactory, FromArgMatches, value_parser};
use collsim_models::{Diagnostic, Result};
use collsim_reports::OutputFolder;
use collsim_scenarios::fields::Named;
use collsim_scenarios::job::{self, MAX_SHARDS, Program, Site};
use collsim_scenarios::wording::faulty_files;
use collsim_scenarios::{Setup, Sweep};

use crate::flags::ScenarioFlags;
use crate::terminal;

const SCRIPT: &str = "job.sh";

/// Write the Slurm batch script that measures a scenario, or that splits a sweep or a search over a job array
#[derive(Args)]
#[command(after_help = "Examples:
  collsim job scenario.ron --account a1 --container env.toml --out measured && sbatch measured/job.sh
  collsim job --machine alps --nodes 2,8 --library nccl --with nccl-tests --bin nccl-tests/build
  collsim job --machine alps --nodes 4,64,1024 --with tune --shards 10 --out tuned -- --margin 10")]
pub struct Job {
    /// What the job runs
    #[arg(long, value_name = "validate|osu|nccl-tests|run|tune", default_value = "validate")]
    with: Named<Program>,
    /// The folder for job.sh and the job's results [default: the script is printed, and they go to collsim-out]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Tasks in the array of run or tune [default: 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=i64::from(MAX_SHARDS)))]
    shards: Option<u16>,
    /// Cores of each such task [default: 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    cores: Option<u16>,
    #[command(flatten)]
    site: SiteFlags,
    #[command(flatten)]
    scenario: Typed,
    /// Further arguments of the program
    #[arg(last = true, index = 2, help_heading = None, value_name = "ARGUMENT")]
    arguments: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Site")]
struct SiteFlags {
    /// Slurm's account
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
    /// Slurm's partition
    #[arg(long, value_name = "NAME")]
    partition: Option<String>,
    /// Slurm's time limit
    #[arg(long, value_name = "[D-]HH:MM:SS", default_value = "00:30:00")]
    time: String,
    /// The plugin of srun that starts MPI ranks; `srun --mpi=list` shows them
    #[arg(long, value_name = "PLUGIN", default_value = "pmix")]
    mpi: String,
    /// Run in this container, by `srun --environment`
    #[arg(long, value_name = "NAME|FILE.toml", alias = "environment", conflicts_with = "uenv")]
    container: Option<String>,
    /// Run in this uenv
    #[arg(long, value_name = "IMAGE")]
    uenv: Option<String>,
    /// The uenv's view
    #[arg(long, value_name = "NAME", requires = "uenv")]
    view: Option<String>,
    /// The folder of the program [default: collsim's own; the PATH for benchmarks and in a container]
    #[arg(long, value_name = "DIR")]
    bin: Option<PathBuf>,
    /// Another option of sbatch, such as --sbatch=--qos=debug
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true, value_parser = option)]
    sbatch: Vec<String>,
    /// Another option of srun, such as --srun=--network=disable_rdzv_get
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true, value_parser = option)]
    srun: Vec<String>,
}

fn option(text: &str) -> Result<String, &'static str> {
    let name = text.split_once('=').map_or(text, |(name, _)| name);
    let is_one_word = name.starts_with('-') && !name.contains(char::is_whitespace);
    is_one_word.then(|| text.into()).ok_or("write one option as --name or --name=value")
}

impl SiteFlags {
    fn site(self, program: Program) -> Site {
        let options = |named: &[(&str, Option<String>)]| {
            Vec::from_iter(
                named.iter().filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?))),
            )
        };
        let sbatch =
            options(&[("time", Some(self.time)), ("account", self.account), ("partition", self.partition)]);
        let is_this_program =
            self.container.is_none() && !matches!(program, Program::Osu | Program::NcclTests);
        let own_folder = || is_this_program.then_some(std::env::current_exe().ok()?.parent()?.into());
        Site {
            sbatch: [sbatch, self.sbatch].concat(),
            srun: [options(&[("uenv", self.uenv), ("view", self.view)]), self.srun].concat(),
            mpi: self.mpi,
            container: self.container,
            bin: self.bin.or_else(own_folder),
        }
    }
}

/// The scenario's flags, also as words for the script to repeat.
struct Typed {
    flags: ScenarioFlags,
    words: Vec<Vec<String>>,
}

impl Args for Typed {
    fn augment_args(command: Command) -> Command {
        ScenarioFlags::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        ScenarioFlags::augment_args_for_update(command)
    }
}

impl FromArgMatches for Typed {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Typed, clap::Error> {
        let mut words = Vec::new();
        for argument in ScenarioFlags::augment_args(Command::default()).get_arguments() {
            let id = argument.get_id().as_str();
            let is_typed = matches.value_source(id) == Some(ValueSource::CommandLine);
            for values in matches.get_raw_occurrences(id).filter(|_| is_typed).into_iter().flatten() {
                let values: Vec<String> = values.map(|value| value.display().to_string()).collect();
                words.push(match (argument.get_long(), &values[..]) {
                    (None, _) => values,
                    (Some(flag), _) if !argument.get_action().takes_values() => vec![format!("--{flag}")],
                    (Some(flag), [value]) => vec![format!("--{flag}={value}")],
                    (Some(flag), _) => [vec![format!("--{flag}")], values].concat(),
                });
            }
        }
        Ok(Typed { flags: ScenarioFlags::from_arg_matches(matches)?, words })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Typed::from_arg_matches(matches).map(|typed| *self = typed)
    }
}

/// Finds a mistyped argument now, and not after the wait in the queue.
fn check_arguments(job: &job::Job) -> Result<()> {
    let Some(command) = crate::Cli::command().find_subcommand(job.program.to_string()).cloned() else {
        return Ok(());
    };
    let own = ["--out=out", "--shard=1/1"].into_iter().take(1 + usize::from(job.program.simulates()));
    let words = job.flags.concat().into_iter().chain(job.arguments.clone()).chain(own.map(String::from));
    command.no_binary_name(true).try_get_matches_from(words).map(drop).map_err(|cause| {
        let cause = cause.to_string();
        let cause = cause.lines().next().unwrap_or_default().trim_start_matches("error: ");
        Diagnostic::error(format!("`collsim {}` would refuse what follows `--`: {cause}", job.program))
    })
}

impl Job {
    pub fn execute(self) -> Result<ExitCode> {
        let Named(program) = self.with;
        if !program.simulates() && self.shards.or(self.cores).is_some() {
            return Err(Diagnostic::error("--shards and --cores are for a job array")
                .help("add --with run or --with tune"));
        }
        let folder = std::env::current_dir()
            .map_err(|cause| Diagnostic::error(format!("the working folder is unknown: {cause}")))?;
        let job = job::Job {
            program,
            variants: self.scenario.flags.variants()?,
            flags: self.scenario.words,
            arguments: self.arguments,
            site: self.site.site(program),
            folder,
            out: self.out.clone().unwrap_or_else(|| "collsim-out".into()),
        };
        check_arguments(&job)?;
        let sweep = Sweep { title: None, setups: job.setups()? };
        terminal::report(&sweep.diagnostics());
        if sweep.has_faulty_files() && !job.arguments.iter().any(|word| word == "--as-deployed") {
            return Err(faulty_files("mend it before it costs time on the cluster"));
        }
        let script = match program.simulates() {
            true => job.array(&sweep.setups, self.shards.unwrap_or(8), self.cores.unwrap_or(8))?,
            false => job.measurement(&sweep.setups)?,
        };
        let Some(out) = self.out else { return terminal::print(&script).map(|()| ExitCode::SUCCESS) };
        OutputFolder::create(&out, sweep.setups.iter().flat_map(Setup::inputs).collect())?
            .write(SCRIPT, script)?;
        let path = out.join(SCRIPT).display().to_string();
        terminal::print(&format!("sbatch {}\n", shlex::try_quote(&path).unwrap_or_default()))?;
        Ok(ExitCode::SUCCESS)
    }
}
