//! Self-contained pages. Everything that is not markup made here is escaped on its way in.

use crate::Table;

const STYLE: &str = "\
body { font: 15px/1.5 system-ui, sans-serif; color: #1a1a1a; max-width: 1000px; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 1.8em; border-bottom: 1px solid #ccc }
svg { max-width: 100%; height: auto }
table { border-collapse: collapse; margin: 1em 0; font-size: 14px }
th, td { padding: 2px 12px; text-align: left; vertical-align: top }
th { border-bottom: 1px solid #888 }
tr:nth-child(even) { background: #f4f4f4 }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
pre { background: #f4f4f4; padding: .8em; white-space: pre-wrap; overflow-wrap: anywhere }";

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

pub struct Page {
    html: String,
}

impl Page {
    pub fn new(title: &str) -> Page {
        let title = escape(title);
        let head = format!("<meta charset=\"utf-8\">\n<title>{title}</title>\n<style>\n{STYLE}\n</style>");
        Page { html: format!("<!DOCTYPE html>\n<html lang=\"en\">\n{head}\n<h1>{title}</h1>\n") }
    }

    fn element(&mut self, tag: &str, text: &str) -> &mut Page {
        self.html += &format!("<{tag}>{}</{tag}>\n", escape(text));
        self
    }

    pub fn heading(&mut self, text: &str) -> &mut Page {
        self.element("h2", text)
    }

    pub fn paragraph(&mut self, text: &str) -> &mut Page {
        self.element("p", text)
    }

    pub fn verbatim(&mut self, text: &str) -> &mut Page {
        self.element("pre", text)
    }

    pub fn table(&mut self, table: &Table) -> &mut Page {
        self.html += &table.html();
        self
    }

    /// `svg` must come from [`crate::plot`], which escapes its labels.
    pub fn figure(&mut self, svg: &str) -> &mut Page {
        self.html += svg;
        self
    }

    pub fn finish(self) -> String {
        self.html + "</html>\n"
    }
}
