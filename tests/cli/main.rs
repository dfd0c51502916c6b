//! The command line, end to end.

mod calibration;
mod explain;
mod gallery;
mod jobs;
mod jobs_real_slurm;
mod machines;
mod manual;
#[cfg(feature = "mpi")]
mod real;
mod reports;
mod robustness;
mod rules;
mod simulation;
mod stored_files;
mod tune;
mod tune_quality;
mod tune_real_mpi;
mod what_if;
mod workloads;

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// A working directory of its own for one test.
struct Folder(TempDir);

#[derive(Debug)]
struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Folder {
    fn with(files: &[(&str, &str)]) -> Folder {
        let folder = Folder(TempDir::new().unwrap());
        files.iter().for_each(|(name, text)| folder.write(name, text));
        folder
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path().join(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path().join(name)).unwrap()
    }

    /// Splits `arguments` as a shell does. `$ROOT` stands for the repository.
    fn run(&self, arguments: &str) -> Outcome {
        let words = shlex::split(arguments).unwrap();
        let words = words.iter().map(|word| word.replace("$ROOT", env!("CARGO_MANIFEST_DIR")));
        self.outcome(Command::new(env!("CARGO_BIN_EXE_collsim")).args(words))
    }

    fn outcome(&self, command: &mut Command) -> Outcome {
        let output = command.current_dir(self.path()).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Outcome {
            status: output.status.code().unwrap(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// The output of a command that must succeed.
    fn output(&self, arguments: &str) -> String {
        let outcome = self.run(arguments);
        assert_eq!(outcome.status, 0, "{arguments}: {}", outcome.stderr);
        outcome.stdout
    }

    /// The message of a command that must refuse its input.
    fn error(&self, arguments: &str) -> String {
        let outcome = self.run(arguments);
        assert_eq!(outcome.status, 1, "{arguments}: {outcome:?}");
        outcome.stderr
    }

    fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.output(&format!("{arguments} --format json"))).unwrap()
    }

    /// Of the first point of a run.
    fn time_us(&self, arguments: &str) -> f64 {
        self.json(&format!("run {arguments}"))[0]["time_us"].as_f64().unwrap()
    }
}
