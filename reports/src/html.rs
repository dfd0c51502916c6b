//! Self-contained pages. Everything that is not markup made here is escaped on its way in.

use crate::Table;

const META: &str = r#"<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"#;

const STYLE: &str = "\
body { font: 15px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff; max-width: 1000px; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 1.8em; border-bottom: 1px solid #ccc }
svg { max-width: 100%; height: auto }
table { border-collapse: collapse; margin: 1em 0; font-size: 14px }
th, td { padding: 2px 12px; text-align: left; vertical-align: top }
th { border-bottom: 1px solid #888 }
tr:nth-child(even) { background: #f4f4f4 }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
.wide { overflow-x: auto }
figure { margin: 1em 0 }
h1 + h2 + ul { background: #eef5fa; border-left: 4px solid #0072b2; padding: .8em 1em .8em 2em }
li + li { margin-top: .4em }
summary { cursor: pointer; margin: .5em 0; font-weight: 600 }
h1, h2, p, li, summary { overflow-wrap: anywhere }
pre { background: #f4f4f4; padding: .8em; white-space: pre-wrap; overflow-wrap: anywhere }";

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn anchor(heading: &str) -> String {
    heading.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-")
}

pub struct Page {
    html: String,
}

impl Page {
    pub fn new(title: &str) -> Page {
        let title = escape(title);
        let head = format!("{META}\n<title>{title}</title>\n<style>\n{STYLE}\n</style>");
        Page { html: format!("<!DOCTYPE html>\n<html lang=\"en\">\n{head}\n<h1>{title}</h1>\n") }
    }

    fn element(&mut self, tag: &str, text: &str) -> &mut Page {
        self.html += &format!("<{tag}>{}</{tag}>\n", escape(text));
        self
    }

    pub fn heading(&mut self, text: &str) -> &mut Page {
        self.html += &format!("<h2 id=\"{}\">{}</h2>\n", anchor(text), escape(text));
        self
    }

    pub fn link_to_heading(&mut self, text: &str, heading: &str) -> &mut Page {
        self.html += &format!("<p><a href=\"#{}\">{}</a></p>\n", anchor(heading), escape(text));
        self
    }

    pub fn list(&mut self, items: &[String]) -> &mut Page {
        self.html += "<ul>\n";
        items.iter().for_each(|item| _ = self.element("li", item));
        self.html += "</ul>\n";
        self
    }

    /// What `fill` adds can be folded away under the caption.
    pub fn fold(&mut self, caption: &str, is_open: bool, fill: impl FnOnce(&mut Page)) -> &mut Page {
        self.html += if is_open { "<details open>\n" } else { "<details>\n" };
        fill(self.element("summary", caption));
        self.html += "</details>\n";
        self
    }

    pub fn paragraph(&mut self, text: &str) -> &mut Page {
        self.element("p", text)
    }

    pub fn verbatim(&mut self, text: &str) -> &mut Page {
        self.element("pre", text)
    }

    pub fn table(&mut self, table: &Table) -> &mut Page {
        self.html += &format!("<div class=\"wide\">{}</div>\n", table.html());
        self
    }

    /// `svg` must come from [`crate::plot`], which escapes its labels.
    pub fn figure(&mut self, svg: &str, name: &str) -> &mut Page {
        self.html += &format!("<figure aria-label=\"{}\">{svg}</figure>\n", escape(name));
        self
    }

    pub fn finish(self) -> String {
        self.html + "</html>\n"
    }
}
