//! Machine files from the descriptions that clusters already have.
//!
//! Each reader fills a survey of one file. The surveys are merged, what is still open is assumed, and the
//! result is written as RON in which each value says whether it was read or assumed.

mod affinity;
mod catalog;
mod draft;
mod fabric;
mod gpus;
mod host;
mod hwloc;
mod nccl;
mod node;
mod nvidia_smi;
mod slurm;
mod survey;
#[cfg(test)]
mod tests;
mod xml;

use std::path::Path;
use std::process::Command;

use draft::{Draft, quoted};
use node::NodePlan;
use survey::Survey;

use crate::diagnostic::{read_text, with_lf};
use crate::document::FORMAT_VERSION;
use crate::{Diagnostic, Machine, Result};

/// Of GPUs and NICs in one file, virtual functions included.
const MAX_DEVICES: usize = 1024;
const FORMATS: &str = "give `lstopo --of xml`, NCCL's topology XML, `nvidia-smi topo -m`, Slurm's topology.conf or `scontrol show topology`";

fn too_many_devices() -> Diagnostic {
    Diagnostic::error(format!("the file lists more than the limit of {MAX_DEVICES} devices"))
}

pub struct Imported {
    pub ron: String,
    pub machine: Machine,
    /// What was assumed or left out.
    pub remarks: Vec<Diagnostic>,
}

/// The files read so far.
#[derive(Default)]
pub struct Importer {
    surveys: Vec<(Format, Survey)>,
}

/// Where two files state a value, the earlier format is believed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Format {
    /// hwloc's XML, or the system files that it is made from.
    System,
    NcclTopology,
    GpuMatrix,
    LinkStatus,
    Slurm,
    NcclGraph,
}

impl Importer {
    pub fn add_file(&mut self, path: &Path) -> Result<()> {
        let label = path.file_name().unwrap_or_default().to_string_lossy();
        self.add_text(&label, &read_text(path)?).map_err(|cause| cause.in_file(path))
    }

    /// The format is told from the text.
    pub fn add_text(&mut self, label: &str, text: &str) -> Result<()> {
        let (text, mut survey) = (&with_lf(text), Survey::of(label));
        let format = if let Some(start) = xml_start(text) {
            let skipped = text[..start].matches('\n').count();
            let shift =
                |cause: Diagnostic| Diagnostic { line: cause.line.map(|line| line + skipped), ..cause };
            read_xml(&text[start..], &mut survey).map_err(shift)?
        } else if text.lines().any(slurm::starts_a_record) {
            slurm::read(text, &mut survey)?;
            if let Some((_, other)) = self.surveys.iter().find(|(_, other)| other.fabric.is_some()) {
                return Err(Diagnostic::error(format!("{} already describes the fabric", other.file)));
            }
            Format::Slurm
        } else if let Some(first) = nvidia_smi::first_row(text) {
            nvidia_smi::read_matrix(text, first, &mut survey)?;
            Format::GpuMatrix
        } else if text.lines().any(|line| nvidia_smi::link_rate(line).is_some()) {
            nvidia_smi::read_link_status(text, &mut survey);
            Format::LinkStatus
        } else {
            let what =
                if text.trim().is_empty() { "is empty" } else { "is in no format that collsim imports" };
            return Err(Diagnostic::error(format!("the file {what}")).help(FORMATS));
        };
        self.surveys.push((format, survey));
        Ok(())
    }

    /// Reads the computer that this runs on. Its NVLinks come from `nvidia-smi`, if it has that.
    pub fn add_this_host(&mut self) -> Result<()> {
        let mut survey = Survey::of("this host");
        host::read(Path::new("/"), &mut survey)?;
        let has_gpus = survey.devices.as_ref().is_some_and(|devices| !devices.value.gpus.is_empty());
        self.surveys.push((Format::System, survey));
        let matrix =
            has_gpus.then(|| Command::new("nvidia-smi").args(["topo", "-m"]).output().ok()).flatten();
        match matrix.filter(|output| output.status.success()) {
            Some(output) => self
                .add_text("nvidia-smi", &String::from_utf8_lossy(&output.stdout))
                .map_err(|cause| cause.in_file("nvidia-smi topo -m")),
            None => Ok(()),
        }
    }

    /// `base` is a preset or an absolute path, for the node that a Slurm topology does not describe.
    pub fn finish(mut self, name: &str, base: Option<&str>) -> Result<Imported> {
        self.check_something_is_described()?;
        self.surveys.sort_by_key(|(format, _)| *format);
        let files = self.surveys.iter().map(|(_, survey)| &*survey.file).collect::<Vec<_>>().join(", ");
        let mut survey = Survey::default();
        self.surveys.into_iter().for_each(|(_, other)| survey.absorb(other));
        let mut remarks = std::mem::take(&mut survey.remarks);
        let mut draft = Draft::default();
        draft.comment("Written by `collsim machine import`. Each value says whether it was read or assumed.");
        draft.comment(
            "Latencies and overheads are those of the bases: `collsim calibrate` fits them to measurements.",
        );
        draft.block("(", ")", |draft| {
            draft.line(format_args!("version: {FORMAT_VERSION},"));
            draft.line(format_args!("name: {},", quoted(name)));
            draft.line(format_args!("description: {},", quoted(format_args!("Imported from {files}"))));
            let nics = write_node(draft, &survey, base, &mut remarks)?;
            fabric::write(draft, survey.fabric.as_ref(), nics, &mut remarks);
            Ok::<_, Diagnostic>(())
        })?;
        let machine = Machine::from_ron(&draft.text).map_err(|cause| {
            Diagnostic::error(format!("{files} gives no valid machine: {}", cause.message))
        })?;
        remarks.extend(
            draft.assumptions.iter().map(|assumption| Diagnostic::note(format!("assumed {assumption}"))),
        );
        Ok(Imported { ron: draft.text, machine, remarks })
    }

    fn check_something_is_described(&self) -> Result<()> {
        match self
            .surveys
            .iter()
            .map(|(_, survey)| Some((survey.only?, &survey.file)))
            .collect::<Option<Vec<_>>>()
            .as_deref()
        {
            None => Ok(()),
            Some([]) => Err(Diagnostic::error("there is nothing to import").help(FORMATS)),
            Some([(what, file), ..]) => {
                let error = Diagnostic::error(format!("the file is no topology: it is {what}")).in_file(file);
                Err(error.help(format!("{FORMATS}, alone or with this file")))
            }
        }
    }
}

/// A file that was cut from a log may have other lines first.
fn xml_start(text: &str) -> Option<usize> {
    let roots = ["<?xml", "<!DOCTYPE", "<!--", "<topology", "<system", "<graphs"];
    let known = roots.iter().filter_map(|root| text.find(root)).min();
    let at_line_start =
        |&start: &usize| text[..start].rsplit('\n').next().is_some_and(|before| before.trim().is_empty());
    known.filter(at_line_start).filter(|_| roots[3..].iter().any(|root| text.contains(root)))
}

fn read_xml(text: &str, survey: &mut Survey) -> Result<Format> {
    let document = xml::parse(text)?;
    let root = document.root_element();
    match root.tag_name().name() {
        "topology" => hwloc::read(root, survey).map(|()| Format::System),
        "system" => nccl::read(root, survey).map(|()| Format::NcclTopology),
        "graphs" => {
            let what = "an NCCL graph file, which lists the channels that NCCL chose";
            survey.only = Some(what);
            let remark = Diagnostic::note(format!("nothing is taken from {what}; collsim plans them itself"));
            survey.remarks.push(remark.in_file(&survey.file));
            Ok(Format::NcclGraph)
        }
        other => {
            Err(xml::error_at(root, format!("XML that starts with <{other}> is not imported")).help(FORMATS))
        }
    }
}

/// Returns the number of NICs.
fn write_node(
    draft: &mut Draft,
    survey: &Survey,
    base: Option<&str>,
    remarks: &mut Vec<Diagnostic>,
) -> Result<usize> {
    match base {
        Some(_) if survey.domains.is_some() => {
            Err(Diagnostic::error("both the base and the files describe the node")
                .help("a base goes with a Slurm topology alone"))
        }
        Some(base) => {
            draft.line(format_args!("base: {},", quoted(base)));
            draft.line("nodes: None,");
            Ok(Machine::load(base, Path::new(""))?.node.nics.len())
        }
        None => {
            if survey.domains.is_none() {
                let warning = Diagnostic::warning("no file describes the node, so a typical one is assumed");
                remarks.push(warning.help("add a node's `lstopo --of xml`, or name a preset with --base"));
            }
            let plan = NodePlan::new(survey, remarks)?;
            plan.write(draft);
            Ok(plan.nics())
        }
    }
}
