//! Results go to standard output; progress and diagnostics to standard error.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::atomic::Ordering;
use std::time::Duration;

use collsim_models::{Diagnostic, Result};
use collsim_scenarios::Effort;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// The exit status after Ctrl-C, as a shell gives it.
pub const INTERRUPTED: u8 = 130;

/// A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    match io::stdout().lock().write_all(text.as_bytes()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Diagnostic::error(format!("cannot write to standard output: {cause}")))
        }
        _ => Ok(()),
    }
}

pub fn report<'d>(diagnostics: impl IntoIterator<Item = &'d Diagnostic>) {
    for diagnostic in diagnostics {
        _ = writeln!(io::stderr(), "{}: {diagnostic}", diagnostic.severity);
    }
}

pub fn shard_is_done() -> ExitCode {
    let note = Diagnostic::note("this shard is done");
    report([&note.help("when all are, the same command without --shard merges them")]);
    ExitCode::SUCCESS
}

/// Shown only on a terminal, and gone when dropped.
pub fn progress_bar(steps: usize) -> ProgressBar {
    progress(steps, "{wide_bar} {pos}/{len} {elapsed}")
}

/// The same for work whose end is not known.
pub fn counter(unit: &'static str) -> ProgressBar {
    progress(0, "{spinner} {pos} {msg} {elapsed}").with_message(unit)
}

fn progress(steps: usize, template: &str) -> ProgressBar {
    if !io::stderr().is_terminal() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = ProgressBar::new(steps as u64).with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(250));
    bar
}

/// The first Ctrl-C ends the simulations, and a second one the program.
pub fn catch_interrupt(effort: &Effort) {
    let interrupt = effort.interrupt.clone();
    _ = ctrlc::set_handler(move || {
        if interrupt.swap(true, Ordering::Relaxed) {
            std::process::exit(INTERRUPTED.into());
        }
    });
}
