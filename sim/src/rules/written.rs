//! The text of a rule file as it is put together.

use std::fmt::Display;

use collsim_models::Diagnostic;

/// The text of a file, and what of its rules it could not hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Written {
    pub text: String,
    pub losses: Vec<Diagnostic>,
}

impl Written {
    pub(super) fn titled(title: &str) -> Written {
        Written {
            text: title.lines().map(|line| format!("# {}\n", one_line(line))).collect(),
            losses: Vec::new(),
        }
    }

    pub(super) fn line(&mut self, depth: usize, content: impl Display, comment: &str) {
        let content = format!("{}{content}", "  ".repeat(depth));
        self.text += &match comment {
            "" => format!("{content}\n"),
            _ => format!("{content:<28} # {}\n", one_line(comment)),
        };
    }

    pub(super) fn lose(&mut self, line: usize, message: String) {
        self.losses.push(Diagnostic { line: (line > 0).then_some(line), ..Diagnostic::warning(message) });
    }
}

/// A comment must not spill into the rules.
fn one_line(comment: &str) -> String {
    comment.replace(char::is_control, " ")
}
