//! What collsim says about its input: the one error and warning type of all crates.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::Serialize;

/// No input file may be larger.
const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    Note,
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Diagnostic {
    pub severity: Severity,
    pub file: Option<String>,
    /// Counted from 1.
    pub line: Option<usize>,
    pub message: String,
    /// What to do about it.
    pub help: Option<String>,
}

pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

impl Diagnostic {
    pub fn new(severity: Severity, message: impl Into<String>) -> Diagnostic {
        Diagnostic { severity, file: None, line: None, message: message.into(), help: None }
    }

    pub fn error(message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(Severity::Error, message)
    }

    pub fn warning(message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(Severity::Warning, message)
    }

    pub fn note(message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(Severity::Note, message)
    }

    /// Names the file, unless the diagnostic already belongs to one that this file pulled in.
    pub fn in_file(mut self, file: impl AsRef<Path>) -> Diagnostic {
        self.file.get_or_insert_with(|| file.as_ref().display().to_string());
        self
    }

    pub fn at_line(self, line: usize) -> Diagnostic {
        Diagnostic { line: Some(line), ..self }
    }

    pub fn help(self, help: impl Into<String>) -> Diagnostic {
        Diagnostic { help: Some(help.into()), ..self }
    }

    /// Adds "did you mean" if one of `known` is close to `typed`.
    pub fn suggest(self, typed: &str, known: impl IntoIterator<Item: AsRef<str>>) -> Diagnostic {
        let typed = typed.to_lowercase();
        let scored = known.into_iter().map(|name| {
            (strsim::normalized_damerau_levenshtein(&typed, &name.as_ref().to_lowercase()), name)
        });
        match scored.filter(|(likeness, _)| *likeness >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((_, name)) => self.help(format!("did you mean `{}`?", name.as_ref())),
            None => self,
        }
    }

    /// The error for a name that is not one of a short list.
    pub fn unknown(kind: &str, typed: &str, known: &[&str]) -> Diagnostic {
        Diagnostic::error(format!("unknown {kind} `{typed}`"))
            .help(format!("choose from {}", known.join(", ")))
            .suggest(typed, known)
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{file}:{line}: ")?,
            (Some(file), None) => write!(f, "{file}: ")?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "\n  help: {help}"))
    }
}

impl std::error::Error for Diagnostic {}

/// Reads a file byte for byte, as a library written in C would see it.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| Diagnostic::error(format!("cannot read the file: {cause}")).in_file(path))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let message = format!("the file is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
        return Err(Diagnostic::error(message).in_file(path));
    }
    Ok(bytes)
}

/// Reads a UTF-8 file, less its byte order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let text = String::from_utf8(read_bytes(path)?).map_err(|cause| {
        let before = &cause.as_bytes()[..cause.utf8_error().valid_up_to()];
        let line = before.split(|&byte| byte == b'\n').count();
        Diagnostic::error("the file is not UTF-8 text").in_file(path).at_line(line).help("save it as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// [`read_text`] with every kind of line end made LF. Not for scripts, whose shell would not do the same.
pub fn read_lines(path: &Path) -> Result<String> {
    Ok(with_lf(&read_text(path)?))
}

pub(crate) fn with_lf(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}
