//! Rule files in another format, or for another release.

use collsim_models::{Diagnostic, Result};

use super::han::{HanRules, Spelling};
use super::ml::MlConfig;
use super::tuned::{Syntax, TunedRules};
use super::{Kind, Reading, Release, Written};

/// A format that can be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Format {
    Han,
    HanNumeric,
    TunedClassic,
    TunedV2,
    TunedJson,
    Ml,
}

impl Format {
    fn tuned_syntax(self) -> Option<Syntax> {
        match self {
            Format::TunedClassic => Some(Syntax::Classic),
            Format::TunedV2 => Some(Syntax::Version2),
            Format::TunedJson => Some(Syntax::Json),
            Format::Han | Format::HanNumeric | Format::Ml => None,
        }
    }
}

/// What the author of a file for `from` meant, written for `to`: by default in the newest format of its kind.
///
/// The source's faults are not reported here. For a file that has none, this is also what `from` does.
pub fn convert(
    bytes: &[u8],
    kind: Kind,
    from: Release,
    to: Release,
    format: Option<Format>,
) -> Result<Written> {
    let title = format!("Converted by collsim for Open MPI {to}");
    let (changes, mut written) = match (kind, format) {
        (Kind::Han, None | Some(Format::Han | Format::HanNumeric)) if to.dialect().han => {
            let mut rules = meant(HanRules::read(bytes, from))?;
            let spelling =
                if format == Some(Format::HanNumeric) { Spelling::Numbers } else { Spelling::Names };
            (rules.port(from, to), rules.write(to, spelling, &title))
        }
        (Kind::Tuned, _)
            if format
                .is_none_or(|format| format.tuned_syntax().is_some_and(|syntax| syntax.is_read_by(to))) =>
        {
            let mut rules = meant(TunedRules::read(bytes, from))?;
            let syntax = format.and_then(Format::tuned_syntax).unwrap_or(Syntax::newest(to));
            (rules.port(from, to), rules.write(to, syntax, &title))
        }
        (Kind::Ml, None | Some(Format::Ml)) => {
            (Vec::new(), meant(MlConfig::read(bytes, from))?.write("Converted by collsim"))
        }
        _ => {
            let format = format.map(|format| format!(" to {format}")).unwrap_or_default();
            let help = "HAN, tuned and ml files steer different things, so each converts only within its kind; \
                        han needs Open MPI 4.1, tuned-v2 4.1.8 or 5.0.7, and tuned-json 6.0";
            return Err(Diagnostic::error(format!(
                "{} cannot be converted{format} for Open MPI {to}",
                kind.description()
            ))
            .help(help));
        }
    };
    written.losses.extend(changes);
    written.losses.sort_by_key(|loss| loss.line);
    written.losses.dedup();
    Ok(written)
}

fn meant<T>(reading: Reading<T>) -> Result<T> {
    reading
        .meant
        .or(reading.rules)
        .ok_or_else(|| Diagnostic::error("what this file is meant to say cannot be told"))
}
