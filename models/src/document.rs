//! Reading the RON files that users write: machines and scenarios.

use std::fmt;
use std::str::FromStr;

use ron::extensions::Extensions;
use serde::de::{self, DeserializeOwned, Deserializer};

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

/// Deserializes any `FromStr` type from a string or a bare number, so that `8` and `"8"` are alike.
pub fn deserialize_from_text<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: fmt::Display>,
{
    struct Text;
    impl de::Visitor<'_> for Text {
        type Value = String;
        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("text in double quotes, or a number")
        }
        fn visit_str<E>(self, text: &str) -> Result<String, E> {
            Ok(text.to_owned())
        }
        fn visit_bool<E>(self, value: bool) -> Result<String, E> {
            Ok(value.to_string())
        }
        fn visit_i64<E>(self, value: i64) -> Result<String, E> {
            Ok(value.to_string())
        }
        fn visit_u64<E>(self, value: u64) -> Result<String, E> {
            Ok(value.to_string())
        }
        fn visit_f64<E>(self, value: f64) -> Result<String, E> {
            Ok(value.to_string())
        }
    }
    deserializer.deserialize_any(Text)?.parse().map_err(de::Error::custom)
}

/// Has types stand in files as the text of their `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($($type:ty),*) => {$(
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $crate::document::deserialize_from_text(deserializer)
            }
        }
    )*};
}
pub(crate) use serde_as_text;
