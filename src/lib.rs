#![doc = include_str!("../docs/api.md")]

mod commands;
mod flags;
mod logs;
mod provenance;
mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
pub use {
    collsim_models as models, collsim_reports as reports, collsim_scenarios as scenarios, collsim_sim as sim,
};

/// Simulates MPI and GPU collectives on modelled clusters, from the libraries' real configuration
#[derive(Parser)]
#[command(
    version,
    max_term_width = 110,
    after_help = "Examples:
  collsim machine list
  collsim run --machine hgx-h100 --nodes 2,4 --library nccl --sizes 8:64M --out out
  collsim explain --machine alps --nodes 16 --sizes 1M
  collsim tune --machine alps --nodes 4 --collective bcast --out rules

`collsim COMMAND --help` lists the flags of a command, with examples."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(commands::run::Run),
    Explain(commands::explain::Explain),
    Messages(commands::messages::Messages),
    #[command(subcommand)]
    Rules(commands::rules::Rules),
    Tune(commands::tune::Tune),
    #[command(subcommand)]
    Machine(commands::machine::MachineCommand),
    Place(commands::place::Place),
    Calibrate(commands::calibrate::Calibrate),
    Compare(commands::compare::Compare),
    Job(commands::job::Job),
    Validate(commands::validate::Validate),
    Completions(commands::completions::Completions),
}

/// Runs the `collsim` command on the arguments of this process, with any algorithm that was
/// [added](sim::libraries::add).
pub fn command_line() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(run) => run.execute(),
        Command::Explain(explain) => explain.execute(),
        Command::Messages(messages) => messages.execute(),
        Command::Rules(rules) => rules.execute(),
        Command::Tune(tune) => tune.execute(),
        Command::Machine(machine) => machine.execute(),
        Command::Place(place) => place.execute(),
        Command::Calibrate(calibrate) => calibrate.execute(),
        Command::Compare(compare) => compare.execute(),
        Command::Job(job) => job.execute(),
        Command::Validate(validate) => validate.execute(),
        Command::Completions(completions) => completions.execute(Cli::command()),
    };
    outcome.unwrap_or_else(|error| {
        terminal::report([&error]);
        ExitCode::FAILURE
    })
}
