//! `report.html` and the files beside it: the conclusion, the evidence, the warnings, and the inputs.

use collsim_models::{Diagnostic, Result, Severity};

use crate::html::Page;
use crate::plot::Figure;
use crate::{Format, OutputFolder, Table, counted};

/// Longer tables start out folded.
const OPEN_ROWS: usize = 12;
const WARNINGS: &str = "Warnings and notes";

/// What a report says besides its results.
pub struct Context<'a> {
    pub title: &'a str,
    pub warnings: &'a [Diagnostic],
    /// Name and text of the command and then the files that reproduce the results.
    pub inputs: &'a [(String, String)],
}

pub(crate) struct Report<'a> {
    pub page: Page,
    context: &'a Context<'a>,
    files: Vec<(String, Vec<u8>)>,
}

impl<'a> Report<'a> {
    pub fn new(context: &'a Context, conclusions: &[String]) -> Report<'a> {
        let mut page = Page::new(context.title);
        page.heading("Conclusion").list(conclusions);
        let serious = context.warnings.iter().filter(|warning| warning.severity > Severity::Note).count();
        let (count, noun) = if serious > 0 { (serious, "warning") } else { (context.warnings.len(), "note") };
        if count > 0 {
            page.link_to_heading(
                &format!("Read these with {} in mind.", counted(count as u64, noun)),
                WARNINGS,
            );
        }
        Report { page, context, files: Vec::new() }
    }

    /// Only as a file.
    pub fn csv(&mut self, name: &str, table: &Table) {
        self.files.push((format!("{name}.csv"), table.render(Format::Csv).into()));
    }

    /// On the page, and as SVG and PNG files.
    pub fn figure(&mut self, name: &str, figure: Figure) -> &mut Self {
        self.page.figure(&figure.svg, name);
        self.files.extend(figure.files(name));
        self
    }

    pub fn table(&mut self, caption: &str, table: &Table) -> &mut Self {
        self.page.fold(caption, table.rows.len() <= OPEN_ROWS, |page| _ = page.table(table));
        self
    }

    /// No file of an earlier report is replaced before all of this one are on the disk.
    pub fn write(self, folder: &OutputFolder) -> Result<()> {
        let Report { mut page, context, mut files } = self;
        if !context.warnings.is_empty() {
            page.heading(WARNINGS);
            let texts = context.warnings.iter().map(|warning| format!("{}: {warning}", warning.severity));
            texts.for_each(|text| _ = page.verbatim(&text));
        }
        if !context.inputs.is_empty() {
            page.heading("Inputs");
        }
        for (position, (name, text)) in context.inputs.iter().enumerate() {
            page.fold(name, position < 2, |page| _ = page.verbatim(text));
        }
        files.push(("report.html".into(), page.finish().into()));
        folder.write_all(&files)
    }
}
