//! Reading the RON files that users write: machines and scenarios.

use ron::extensions::Extensions;
use serde::de::DeserializeOwned;

use crate::{Diagnostic, Result};

/// The newest format of machine and scenario files that this build reads.
pub const FORMAT_VERSION: u32 = 1;

/// Parses RON in which `Some(..)` and the doubled brackets of `Variant((..))` are left out. Values may
/// nest 32 deep.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    let extensions = Extensions::IMPLICIT_SOME | Extensions::UNWRAP_VARIANT_NEWTYPES;
    let options = ron::Options::default().with_default_extension(extensions).with_recursion_limit(32);
    options.from_str(text).map_err(|error| {
        let diagnostic = match &error.code {
            ron::Error::NoSuchStructField { expected, found, .. } => {
                Diagnostic::unknown("key", found, expected)
            }
            ron::Error::NoSuchEnumVariant { expected, found, .. } => {
                Diagnostic::unknown("choice", found, expected)
            }
            _ if text.trim().is_empty() => Diagnostic::error("the file is empty"),
            other => Diagnostic::error(other.to_string()),
        };
        diagnostic.at_line(error.span.end.line)
    })
}

/// Refuses a file from a later release, before its unknown keys can confuse the message.
pub fn check_version(text: &str) -> Result<()> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    match parse(text) {
        Ok(Versioned { version }) if version == 0 || version > FORMAT_VERSION => {
            let message =
                format!("the file has format version {version}; this collsim reads {FORMAT_VERSION}");
            Err(at_key(Diagnostic::error(message), text, "version"))
        }
        _ => Ok(()),
    }
}

/// Adds the line on which the dotted `key` is set, if `text` sets it.
pub fn at_key(diagnostic: Diagnostic, text: &str, key: &str) -> Diagnostic {
    let sets = |line: &str, name: &str| {
        let code = line.split("//").next().unwrap_or(line);
        code.match_indices(name).any(|(start, _)| {
            !code[..start].ends_with(|c: char| c.is_alphanumeric() || c == '_')
                && code[start + name.len()..].trim_start().starts_with(':')
        })
    };
    let line = key.split('.').try_fold(0, |from, name| {
        text.lines().skip(from).position(|line| sets(line, name)).map(|further| from + further)
    });
    Diagnostic { line: line.map(|line| line + 1), ..diagnostic }
}
