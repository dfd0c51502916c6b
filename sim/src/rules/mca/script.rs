//! Shell scripts of `export NAME=VALUE` lines. Nothing is executed.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::Peekable;
use std::str::Chars;

use collsim_models::Diagnostic;

use super::{Assignment, Assignments, ENV_PREFIX};
use crate::rules::reading::not_plain_text;

/// Expansion can double a value on every line.
const MAX_VALUE_BYTES: usize = 1 << 14;

/// The variables that a script leaves exported; all that it sets if it never says `export`.
///
/// `$NAME` is taken from the script itself, and then from `outside`.
pub fn read_script(text: &str, outside: &[(String, String)]) -> Assignments {
    let unix_text = text.replace("\r\n", "\n");
    let mut shell = Shell {
        chars: unix_text.chars().peekable(),
        line: 1,
        outside,
        variables: BTreeMap::new(),
        exported: None,
        exports_all: false,
        diagnostics: Vec::from_iter(not_plain_text(text.as_bytes())),
    };
    if unix_text.len() < text.len() {
        let message = "the lines end in CRLF; a shell would keep the carriage return as part of each value";
        shell
            .diagnostics
            .push(Diagnostic::warning(message).at_line(1).help("save the file with Unix line ends"));
    }
    while shell.chars.peek().is_some() {
        shell.command();
    }
    shell.finish()
}

/// Whether a variable steers a library, so that a doubt about it must be reported.
fn matters(name: &str) -> bool {
    [ENV_PREFIX, "NCCL_", "CUDA_VISIBLE_DEVICES"].iter().any(|prefix| name.starts_with(prefix))
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// A word after quote removal and expansion.
#[derive(Clone, Default)]
struct Word {
    text: String,
    line: usize,
    /// Why its value cannot be known.
    doubt: Option<String>,
}

impl Word {
    fn assigns(&self) -> Option<(&str, &str)> {
        self.text.split_once('=').filter(|(name, _)| !name.is_empty() && name.chars().all(is_name_char))
    }
}

struct Shell<'t> {
    chars: Peekable<Chars<'t>>,
    line: usize,
    outside: &'t [(String, String)],
    variables: BTreeMap<String, Word>,
    /// `None` until the script exports something.
    exported: Option<BTreeSet<String>>,
    exports_all: bool,
    diagnostics: Vec<Diagnostic>,
}

impl Shell<'_> {
    fn next_if(&mut self, wanted: impl Fn(char) -> bool) -> Option<char> {
        let next = self.chars.next_if(|&c| wanted(c))?;
        self.line += usize::from(next == '\n');
        Some(next)
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> String {
        std::iter::from_fn(|| self.next_if(&wanted)).collect()
    }

    fn command(&mut self) {
        let mut words = Vec::new();
        loop {
            self.take_while(|c| c != '\n' && c.is_whitespace());
            if self.next_if(|c| c == '#').is_some() {
                self.take_while(|c| c != '\n');
            }
            if self.chars.peek().is_none() || self.next_if(|c| c == '\n' || c == ';').is_some() {
                return self.run(&words);
            }
            words.extend(Some(self.word()).filter(|word| !word.text.is_empty()));
        }
    }

    fn word(&mut self) -> Word {
        let mut word = Word { line: self.line, ..Word::default() };
        let mut quote = None;
        while let Some(c) = self.next_if(|c| quote.is_some() || !(c.is_whitespace() || c == ';')) {
            match c {
                _ if Some(c) == quote => quote = None,
                _ if quote == Some('\'') => word.text.push(c),
                '\'' | '"' if quote.is_none() => quote = Some(c),
                '\\' => match self.next_if(|next| quote.is_none() || "$`\"\\\n".contains(next)) {
                    Some('\n') => {}
                    escaped => word.text.push(escaped.unwrap_or('\\')),
                },
                '$' => self.expand(&mut word),
                '~' if quote.is_none() && word.text.ends_with('=') => {
                    self.substitute("HOME", None, &mut word)
                }
                '`' => self.skip_command('`', &mut word),
                _ => word.text.push(c),
            }
        }
        if let Some(quote) = quote {
            self.diagnostics
                .push(Diagnostic::error(format!("this {quote} is never closed")).at_line(word.line));
        }
        word
    }

    fn skip_command(&mut self, closing: char, word: &mut Word) {
        word.doubt = Some("it comes from a command, which collsim does not run".to_owned());
        let mut depth = 1;
        while let Some(c) = self.next_if(|_| depth > 0) {
            depth += i32::from(c == '(' && closing == ')') - i32::from(c == closing);
        }
    }

    fn expand(&mut self, word: &mut Word) {
        if self.next_if(|c| c == '(').is_some() {
            self.skip_command(')', word);
        } else if self.next_if(|c| c == '{').is_some() {
            let inside = self.take_while(|c| c != '}');
            self.next_if(|_| true);
            let (name, default) =
                inside.split_once(":-").map_or((&*inside, None), |(name, or)| (name, Some(or)));
            self.substitute(name, default.filter(|default| !default.contains('$')), word);
        } else {
            match &*self.take_while(is_name_char) {
                "" => word.text.push('$'),
                name => self.substitute(name, None, word),
            }
        }
    }

    fn substitute(&self, name: &str, default: Option<&str>, word: &mut Word) {
        let own = self.variables.get(name);
        let outside = self.outside.iter().rfind(|(known, _)| known == name).map(|(_, value)| &**value);
        let value = own.map(|own| &*own.text).or(outside);
        match value.filter(|value| !value.is_empty()).or(default).or(value) {
            None => word.doubt = Some(format!("the script does not set `{name}`")),
            Some(value) if word.text.len() + value.len() > MAX_VALUE_BYTES => {
                word.doubt = Some(format!("it is longer than the limit of {MAX_VALUE_BYTES} bytes"));
            }
            Some(value) => word.text.push_str(value),
        }
        word.doubt = word.doubt.take().or_else(|| own?.doubt.clone());
    }

    fn assign(&mut self, word: &Word, export: bool) {
        let name = word.assigns().map_or(&*word.text, |(name, value)| {
            self.variables.insert(name.to_owned(), Word { text: value.to_owned(), ..word.clone() });
            name
        });
        if export || self.exports_all {
            self.exported.get_or_insert_default().insert(name.to_owned());
        }
    }

    fn unset(&mut self, name: &str) {
        self.variables.remove(name);
        if let Some(exported) = &mut self.exported {
            exported.remove(name);
        }
    }

    /// `-a` and `-o allexport` export all later assignments, and the same with `+` ends that.
    fn set_options(&mut self, arguments: &[Word]) {
        for (at, Word { text, .. }) in arguments.iter().enumerate() {
            let by_name =
                text.ends_with('o') && arguments.get(at + 1).is_some_and(|name| name.text == "allexport");
            if text.starts_with(['-', '+']) && (text.contains('a') || by_name) {
                self.exports_all = text.starts_with('-');
            }
        }
    }

    fn run(&mut self, words: &[Word]) {
        let Some((first, arguments)) = words.split_first() else { return };
        let spaced = arguments.iter().any(|word| word.text.starts_with('='));
        match &*first.text {
            _ if spaced && words.iter().any(|word| matters(&word.text)) => {
                let fault = Diagnostic::error("a shell allows no blanks round `=`, so this sets nothing");
                self.diagnostics.push(fault.at_line(first.line).help("write `export NAME=VALUE`"));
            }
            "export" => arguments.iter().for_each(|word| self.assign(word, true)),
            "unset" => arguments.iter().for_each(|word| self.unset(&word.text)),
            "set" => self.set_options(arguments),
            _ if words.iter().all(|word| word.assigns().is_some()) => {
                words.iter().for_each(|word| self.assign(word, false))
            }
            command => {
                let message =
                    format!("`{command}` is not followed: only assignments, `export` and `unset` count");
                self.diagnostics.push(Diagnostic::warning(message).at_line(first.line));
            }
        }
    }

    fn finish(self) -> Assignments {
        let mut found = Assignments { diagnostics: self.diagnostics, ..Assignments::default() };
        let mut variables: Vec<_> = self.variables.into_iter().collect();
        variables.sort_by_key(|(_, word)| word.line);
        for (name, Word { text: value, line, doubt }) in variables {
            let fault = if self.exported.as_ref().is_some_and(|exported| !exported.contains(&name)) {
                Diagnostic::warning(format!("`{name}` is not exported, so no job sees it"))
                    .help("put `export` before it")
            } else if let Some(doubt) = doubt {
                Diagnostic::error(format!("the value of `{name}` is unknown: {doubt}"))
                    .help("write the value out")
            } else {
                let parameter = |name: &str| Assignment { name: name.to_owned(), value: value.clone(), line };
                found.parameters.extend(name.strip_prefix(ENV_PREFIX).map(parameter));
                found.environment.push(Assignment { name, value, line });
                continue;
            };
            found.diagnostics.extend(matters(&name).then(|| fault.at_line(line)));
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> (Vec<String>, Vec<usize>) {
        let found = read_script(text, &[("HOME".to_owned(), "/home/u".to_owned())]);
        (
            found.environment.iter().map(|set| format!("{}:{}={}", set.line, set.name, set.value)).collect(),
            found.diagnostics.iter().map(|fault| fault.line.unwrap()).collect(),
        )
    }

    #[test]
    fn quotes_and_variables_are_expanded_as_by_a_shell() {
        let script =
            "#!/bin/sh\nd=~/r\nexport A=\"$d/a b\" \\\n  B='$d' # note\nC=${X:-7}; export C D=1\nunset D\n";
        assert_eq!(read(script), (vec!["3:A=/home/u/r/a b".into(), "4:B=$d".into(), "5:C=7".into()], vec![]));
    }

    #[test]
    fn a_file_without_export_sets_everything() {
        assert_eq!(read("NCCL_ALGO=Ring\n").0, ["1:NCCL_ALGO=Ring"]);
    }

    #[test]
    fn exporting_ends_with_unset_and_with_set_plus_a() {
        let script = "set -o allexport\nNCCL_A=1\nNCCL_B=2\nset +a\nNCCL_C=3\nunset NCCL_B\nNCCL_B=4\n";
        assert_eq!(read(script), (vec!["2:NCCL_A=1".into()], vec![5, 7]));
    }

    #[test]
    fn what_cannot_take_effect_is_named() {
        let script =
            "export OMPI_MCA_a = 1\nmodule load x\nOMPI_MCA_b=1\nexport OMPI_MCA_c=$(pwd)/f PATH=$PATH:/x\n";
        assert_eq!(read(script), (vec![], vec![1, 2, 3, 4]));
    }
}
