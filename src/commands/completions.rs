use std::process::ExitCode;

use clap::{Args, Command};
use clap_complete::Shell;
use collsim_models::Result;

use crate::terminal;

/// Print a script that completes commands and flags in a shell
#[derive(Args)]
#[command(after_help = "Examples:
  collsim completions bash > ~/.local/share/bash-completion/completions/collsim
  collsim completions zsh > ~/.zfunc/_collsim
  collsim completions fish > ~/.config/fish/completions/collsim.fish")]
pub struct Completions {
    /// The shell that will read it
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn execute(self, mut cli: Command) -> Result<ExitCode> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut cli, "collsim", &mut script);
        terminal::print(&String::from_utf8_lossy(&script)).map(|()| ExitCode::SUCCESS)
    }
}
