//! The text of a batch script, in which every word of the user's stays one word.

use collsim_models::{Diagnostic, Result};

const LINE_WIDTH: usize = 100;

pub struct Script(String);

/// A line end could start a directive or a command, and sbatch refuses a carriage return.
fn plain(word: &str) -> Result<&str> {
    match word.contains(char::is_control) {
        true => Err(Diagnostic::error(format!("{word:?} has a control character, so no script can hold it"))),
        false => Ok(word),
    }
}

fn needs_no_quotes(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_=:,./+@%".contains(c))
}

/// The words as the shell must be given them, on as many lines as they need.
pub fn line(words: &[String]) -> Result<String> {
    let (mut text, mut width) = (String::new(), 0);
    for word in words {
        let quoted = match plain(word)? {
            word if needs_no_quotes(word) => word.into(),
            word => shlex::try_quote(word).expect("a null is a control character"),
        };
        if width > 0 && width + quoted.len() > LINE_WIDTH {
            text += " \\\n   ";
            width = 0;
        }
        text += if text.is_empty() { "" } else { " " };
        text += &quoted;
        width += quoted.len() + 1;
    }
    Ok(text)
}

impl Script {
    /// sbatch reads its `options` itself, with quotes and backslashes but no expansion.
    pub fn new<'o>(options: impl IntoIterator<Item = &'o String>) -> Result<Script> {
        let mut script =
            Script(format!("#!/bin/bash\n# Written by collsim {}.\n", env!("CARGO_PKG_VERSION")));
        for option in options {
            script.push(&match plain(option)? {
                option if needs_no_quotes(option) => format!("#SBATCH {option}"),
                option => format!("#SBATCH \"{}\"", option.replace('\\', "\\\\").replace('"', "\\\"")),
            });
        }
        Ok(script)
    }

    pub fn push(&mut self, code: &str) {
        self.0.extend([code, "\n"]);
    }

    pub fn paragraph(&mut self, code: &str) {
        self.0.extend(["\n", code, "\n"]);
    }

    pub fn finish(self) -> String {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]
        #[test]
        fn bash_gets_the_words_back(words in prop::collection::vec(r"[ -~é]{0,30}", 1..12)) {
            let code = format!("printf '%s\\n' {}", line(&words).unwrap());
            let folder = tempfile::tempdir().unwrap();
            let output = std::process::Command::new("bash").args(["-c", &code]).current_dir(&folder).output();
            prop_assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), words.join("\n") + "\n");
        }
    }
}
