//! RON text in which every value says where it came from.

use std::fmt::{Display, Write};

use super::survey::{Fact, Origin};

#[derive(Default)]
pub(super) struct Draft {
    pub text: String,
    depth: usize,
    /// Each assumed value with its reason.
    pub assumptions: Vec<String>,
}

/// Users' text must not end the comment that it stands in.
fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn shortened(text: &str) -> String {
    if text.chars().count() > 64 { format!("{text:.60} ...") } else { text.to_owned() }
}

impl Draft {
    pub fn line(&mut self, code: impl Display) {
        writeln!(self.text, "{:indent$}{code}", "", indent = 4 * self.depth)
            .expect("a string takes any text");
    }

    pub fn comment(&mut self, text: &str) {
        self.line(format_args!("// {}", one_line(text)));
    }

    /// Writes `open`, the indented `body`, and `close`.
    pub fn block<T>(&mut self, open: &str, close: &str, body: impl FnOnce(&mut Draft) -> T) -> T {
        self.line(open);
        self.depth += 1;
        let result = body(self);
        self.depth -= 1;
        self.line(close);
        result
    }

    /// The comment that says how `what` is known.
    pub fn source(&mut self, what: &str, origin: &Origin) -> String {
        match origin {
            Origin::Read(file) => format!("// read: {}", one_line(file)),
            Origin::Assumed(reason) => {
                self.assumptions.push(format!("{what}: {reason}"));
                format!("// assumed: {}", one_line(reason))
            }
        }
    }

    pub fn value(&mut self, key: &str, fact: &Fact<impl Display>) {
        let source = self.source(&format!("{key} {}", shortened(&fact.value.to_string())), &fact.origin);
        self.line(format_args!("{key}: {}, {source}", fact.value));
    }

    pub fn entry(&mut self, code: impl Display, remark: &str) {
        self.line(format_args!("{code}, // {}", one_line(remark)));
    }
}

pub(super) fn quoted(text: impl Display) -> String {
    ron::to_string(&text.to_string()).expect("any text can be written")
}
