use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Subcommand};
use collsim_models::import::Importer;
use collsim_models::machine::presets;
use collsim_models::{Diagnostic, Machine, Result};
use collsim_reports::{Format, machine, write_file};
use collsim_scenarios::Scenario;

use crate::flags::FormatFlag;
use crate::terminal;

/// List, show, draw and import machines
#[derive(Subcommand)]
pub enum MachineCommand {
    /// List the built-in machines
    #[command(after_help = "Example:
  collsim machine list --format csv")]
    List(FormatFlag),
    Show(Show),
    Import(Import),
}

/// Show a machine's parts, or draw its node and fabric
#[derive(Args)]
#[command(after_help = "Example:
  collsim machine show hgx-h100 --out hgx.svg")]
pub struct Show {
    /// A preset or a RON file
    #[arg(value_name = "NAME|FILE", required_unless_present = "machine")]
    name: Option<String>,
    /// The same, as other commands take it
    #[arg(long, value_name = "NAME|FILE", conflicts_with = "name")]
    machine: Option<String>,
    /// Also draw it: an SVG file, or a folder for machine.svg
    #[arg(long, value_name = "FILE.svg|DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    format: FormatFlag,
}

/// Write a machine file from a cluster's own descriptions of itself
#[derive(Args)]
#[command(after_help = "Example:
  lstopo --of xml > node.xml; nvidia-smi topo -m > gpus.txt; scontrol show topology > switches.txt
  collsim machine import node.xml gpus.txt switches.txt --out ours.ron")]
pub struct Import {
    /// hwloc XML, NCCL or RCCL topology XML, `nvidia-smi topo -m`, topology.conf or `scontrol show topology` [default: this host]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The machine whose nodes are put on a Slurm topology
    #[arg(long, value_name = "NAME|FILE", requires = "files")]
    base: Option<String>,
    /// The file to write [default: standard output]
    #[arg(long, value_name = "M.ron")]
    out: Option<PathBuf>,
}

impl MachineCommand {
    pub fn execute(self) -> Result<ExitCode> {
        match self {
            MachineCommand::List(format) => {
                let machines = presets::names().map(Machine::preset).collect::<Result<Vec<_>>>()?;
                terminal::print(&machine::list(&machines, format.get()))
            }
            MachineCommand::Show(show) => show.execute(),
            MachineCommand::Import(import) => import.execute(),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Show {
    fn execute(self) -> Result<()> {
        let name = self.name.or(self.machine).unwrap_or_default();
        let loaded = Machine::load(&name, Path::new(""))?;
        if let Some(path) = &self.out {
            let (picture, inputs) = (machine::drawing(&loaded), vec![name.into()]);
            match path.extension().filter(|_| !path.is_dir()) {
                None => collsim_reports::OutputFolder::create(path, inputs)?.write("machine.svg", picture)?,
                Some(kind) if kind.eq_ignore_ascii_case("svg") => {
                    write_file(path, picture.as_bytes(), &inputs)?
                }
                Some(_) => {
                    return Err(
                        Diagnostic::error("the picture is SVG, so its name must end in .svg").in_file(path)
                    );
                }
            }
        }
        terminal::print(&machine::show(&loaded, self.format.get()))
    }
}

impl Import {
    fn execute(mut self) -> Result<()> {
        let mut importer = Importer::default();
        if self.files.is_empty() {
            importer.add_this_host()?;
        }
        self.files.iter().try_for_each(|path| importer.add_file(path))?;
        let name = self.out.iter().chain(&self.files).find_map(|path| path.file_stem());
        let name = name.map_or("this-host".into(), |stem| stem.to_string_lossy());
        // The result may be written to any folder, from which a relative path would lead elsewhere.
        let bases = Scenario { machine: self.base.clone(), ..Scenario::default() }.machine_files();
        let file = bases.first().and_then(|path| path.canonicalize().ok());
        let base = file.map(|path| path.display().to_string()).or(self.base);
        let imported = importer.finish(&name, base.as_deref())?;
        terminal::report(&imported.remarks);
        let Some(path) = &self.out else { return terminal::print(&imported.ron) };
        self.files.extend(bases);
        write_file(path, imported.ron.as_bytes(), &self.files)?;
        terminal::print(&machine::show(&imported.machine, Format::Table))
    }
}
