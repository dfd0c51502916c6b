use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Subcommand};
use collsim_models::diagnostic::read_bytes;
use collsim_models::{Diagnostic, Result, Severity};
use collsim_reports::{Format, OutputFolder, rules_check, rules_diff, write_file};
use collsim_scenarios::Scenario;
use collsim_scenarios::fields::Named;
use collsim_scenarios::rules_check::{Outcome, check, default_library, kind_of};
use collsim_scenarios::rules_diff::Survey;
use collsim_sim::rules::{self, Kind, Release};

use crate::flags::{EffortFlags, FormatFlag, SetupFlags};
use crate::terminal;

/// Check, convert, compare and map rule files
#[derive(Subcommand)]
pub enum Rules {
    Check(Check),
    Convert(Convert),
    Diff(Diff),
    Map(Map),
}

impl Rules {
    pub fn execute(self) -> Result<ExitCode> {
        match self {
            Rules::Check(check) => check.execute(),
            Rules::Convert(convert) => convert.execute(),
            Rules::Diff(diff) => diff.execute(),
            Rules::Map(map) => map.execute(),
        }
    }
}

#[derive(Args)]
struct KindFlag {
    /// What the files are [default: told from their content]
    #[arg(long, value_name = "han|tuned|ml|mca-params|script|nccl-conf|nccl-tuner")]
    kind: Option<Named<Kind>>,
}

impl KindFlag {
    fn of(&self, path: &Path) -> Result<Kind> {
        kind_of(path, self.kind.map(|Named(kind)| kind))
    }
}

fn report_with_source(diagnostics: &[Diagnostic]) {
    let source =
        |path: &str| String::from_utf8_lossy(&read_bytes(path.as_ref()).unwrap_or_default()).into_owned();
    let coloured = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    _ = io::stderr().write_all(rules_check::snippets(diagnostics, source, coloured).as_bytes());
}

/// Say what the library will make of each file; exit 1 if one is dropped, misread or dangerous
#[derive(Args)]
#[command(after_help = "Example:
  collsim rules check han.conf tuned.conf mca-params.conf --library ompi-4.1.8")]
pub struct Check {
    /// Rule files, coll/ml configurations, MCA parameter files, nccl.conf, tuner CSV or scripts of `export` lines
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The release that reads them [default: ompi-5.0; ompi-1.10 for coll/ml; nccl for NCCL's files]
    #[arg(long, value_name = "NAME")]
    library: Option<String>,
    #[command(flatten)]
    kind: KindFlag,
    #[command(flatten)]
    format: FormatFlag,
}

impl Check {
    fn execute(self) -> Result<ExitCode> {
        let mut checked = Vec::new();
        for path in &self.files {
            let outcome = self
                .kind
                .of(path)
                .and_then(|kind| check(path, kind, self.library.as_deref().unwrap_or(default_library(kind))));
            match outcome {
                Ok(file) => checked.push(file),
                Err(error) => terminal::report([&error]),
            }
        }
        if self.format.get() == Format::Table {
            checked.iter().for_each(|file| report_with_source(&file.diagnostics));
        }
        terminal::print(&rules_check::render(&checked, self.format.get()))?;
        let accepted = checked.iter().filter(|file| file.outcome == Outcome::Accepted).count();
        Ok(if accepted == self.files.len() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// Write a rule file in another format or for another release, and name what cannot be kept
#[derive(Args)]
#[command(after_help = "Examples:
  collsim rules convert tuned.conf --to tuned-json --out tuned.json
  collsim rules convert han.conf --library ompi-5.0 --to-library ompi-4.1
  collsim rules convert miscounted.conf --repair")]
pub struct Convert {
    file: PathBuf,
    /// The release that the file is for [default: ompi-5.0; ompi-6.0 for JSON; ompi-1.10 for coll/ml]
    #[arg(long, value_name = "NAME")]
    library: Option<String>,
    /// The release to write for [default: the same, or ompi-6.0 for tuned-json]
    #[arg(long, value_name = "NAME")]
    to_library: Option<String>,
    /// The format to write [default: the newest of its kind that the release reads]
    #[arg(long, value_name = "han|han-numeric|tuned-classic|tuned-v2|tuned-json|ml")]
    to: Option<Named<rules::Format>>,
    /// Convert a file with errors, as its author seems to have meant it
    #[arg(long)]
    repair: bool,
    #[command(flatten)]
    kind: KindFlag,
    /// Write here instead of to standard output
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Convert {
    fn execute(self) -> Result<ExitCode> {
        let (path, format) = (&self.file, self.to.map(|Named(format)| format));
        let (kind, bytes) = (self.kind.of(path)?, read_bytes(path)?);
        if kind.is_for_nccl() {
            return Err(
                Diagnostic::error(format!("{} has no other format", kind.description())).in_file(path)
            );
        }
        let library = self.library.as_deref().unwrap_or(if rules::tuned::is_json(&bytes) {
            "ompi-6.0"
        } else {
            default_library(kind)
        });
        let to_library =
            self.to_library.as_deref().or((format == Some(rules::Format::TunedJson)).then_some("ompi-6.0"));
        let ((from, _), (to, note)) =
            (Release::nearest(library)?, Release::nearest(to_library.unwrap_or(library))?);

        let mut faults = check(path, kind, library)?.diagnostics;
        faults.retain(|found| found.severity == Severity::Error || found.file.is_none());
        if rules::has_errors(&faults) && !self.repair {
            report_with_source(&faults);
            let error = Diagnostic::error(format!("Open MPI {from} does not use this file as it is written"))
                .in_file(path);
            return Err(error.help("mend it, name its release with --library, or add --repair"));
        }
        let written = rules::convert(&bytes, kind, from, to, format).map_err(|error| error.in_file(path))?;
        let mended = faults
            .into_iter()
            .map(|fault| Diagnostic { severity: fault.severity.min(Severity::Warning), ..fault });
        let losses = written.losses.into_iter().map(|loss| loss.in_file(path));
        report_with_source(&Vec::from_iter(mended.chain(losses).chain(note)));
        match &self.out {
            Some(out) => write_file(out, written.text.as_bytes(), std::slice::from_ref(path))?,
            None => terminal::print(&written.text)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// What `diff` and `map` share.
#[derive(Args)]
struct SurveyFlags {
    #[command(flatten)]
    kind: KindFlag,
    #[command(flatten)]
    setup: SetupFlags,
    #[command(flatten)]
    format: FormatFlag,
    /// Also write a plot of the decisions for each collective into this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl SurveyFlags {
    /// The flags' configuration, with a file and perhaps another library on top.
    fn scenario(
        &self,
        file: Option<&PathBuf>,
        library: Option<&String>,
        files: &[PathBuf],
    ) -> Result<Scenario> {
        let mut scenario = self.setup.scenario();
        let implied = files.first().map(|path| self.kind.of(path).map(default_library)).transpose()?;
        scenario.library = library.cloned().or(scenario.library).or(implied.map(Into::into));
        let Some(path) = file else { return Ok(scenario) };
        read_bytes(path)?;
        Ok(scenario.with_file(path, self.kind.of(path)?))
    }

    fn survey(&self, scenarios: Vec<Scenario>) -> Result<Survey> {
        let survey = Survey::new(scenarios)?;
        terminal::report(&survey.sweep.diagnostics());
        terminal::report([&Diagnostic::note(survey.scope())]);
        Ok(survey)
    }

    fn write_plots(&self, survey: &Survey) -> Result<ExitCode> {
        if let Some(path) = &self.out {
            let inputs = survey.sweep.setups.iter().flat_map(|setup| setup.scenario.inputs()).collect();
            rules_diff::write_plots(&survey.maps()?, &OutputFolder::create(path, inputs)?)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Show where two files or two releases decide differently and, given a machine, what that costs
#[derive(Args)]
#[command(after_help = "Collectives, sizes and job shapes that are not given are taken from the files.

Examples:
  collsim rules diff old.conf new.conf
  collsim rules diff han.conf --machine alps --nodes 4,16          # against the defaults
  collsim rules diff tuned.conf --library ompi-5.0 --to-library ompi-6.0")]
pub struct Diff {
    /// Before and after. One file is compared with the defaults, or with itself under --to-library
    #[arg(num_args = 1..=2, value_name = "FILE", required_unless_present = "to_library")]
    files: Vec<PathBuf>,
    /// The release after the change [default: that of --library]
    #[arg(long, value_name = "NAME")]
    to_library: Option<String>,
    #[command(flatten)]
    survey: SurveyFlags,
    #[command(flatten)]
    effort: EffortFlags,
}

impl Diff {
    fn execute(self) -> Result<ExitCode> {
        let Diff { files, to_library, survey: flags, effort } = self;
        let before = files.first().filter(|_| files.len() == 2 || to_library.is_some());
        let effort = effort.effort(usize::MAX)?;
        let survey = flags.survey(vec![
            flags.scenario(before, None, &files)?,
            flags.scenario(files.last(), to_library.as_ref(), &files)?,
        ])?;
        terminal::print(&rules_diff::changes(&survey.changes(&effort)?, flags.format.get()))?;
        flags.write_plots(&survey)
    }
}

/// Show which algorithm runs for each message size and number of ranks
#[derive(Args)]
#[command(after_help = "Collectives, sizes and job shapes that are not given are taken from the file.

Example:
  collsim rules map tuned.conf --collective bcast --out maps")]
pub struct Map {
    /// Without one, the library's defaults are mapped
    file: Option<PathBuf>,
    #[command(flatten)]
    survey: SurveyFlags,
}

impl Map {
    fn execute(self) -> Result<ExitCode> {
        let Map { file, survey: flags } = self;
        let survey = flags.survey(vec![flags.scenario(file.as_ref(), None, file.as_slice())?])?;
        terminal::print(&rules_diff::map(&survey.maps()?[0], flags.format.get()))?;
        flags.write_plots(&survey)
    }
}
