//! The lists of `NCCL_ALGO` and `NCCL_PROTO`.

use std::fmt::Display;

use collsim_models::{Diagnostic, Result};
use strum::VariantArray;

use super::{Function, Version};

/// What `NCCL_ALGO` or `NCCL_PROTO` leaves to choose from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter {
    /// The assignment, to name it in reasons.
    pub text: String,
    /// By function, a bit for each name. `None` where the variable says nothing.
    allowed: [Option<u8>; 5],
}

impl Filter {
    /// `position` is that of an [`Algorithm`](super::Algorithm) or a protocol.
    pub fn allows(&self, function: Function, position: usize) -> Option<bool> {
        self.allowed[function as usize].map(|bits| bits >> position & 1 == 1)
    }

    /// Before 2.24 there is one list for all collectives, whose unknown names are skipped.
    pub(super) fn read(
        name: &str,
        value: &str,
        choices: &[impl Display],
        version: Version,
    ) -> Result<(Option<Filter>, Option<Diagnostic>)> {
        let mut filter = Filter { text: format!("{name}={value}"), allowed: [None; 5] };
        let (is_strict, mut skipped) = (version.since(24, 0), None);
        let entries = if is_strict {
            value.split(';').filter(|entry| !entry.is_empty()).collect()
        } else {
            vec![value]
        };
        for (position, entry) in entries.into_iter().enumerate() {
            let (functions, list) = match entry.split_once(':').filter(|_| is_strict) {
                Some((function, list)) => {
                    (find(function, Function::VARIANTS, name).map(|at| at..at + 1)?, list)
                }
                None if position == 0 => (0..Function::VARIANTS.len(), entry),
                None => {
                    return Err(Diagnostic::error(format!(
                        "{name}: only the first entry may lack a collective, not `{entry}`"
                    )));
                }
            };
            let mut bits = 0;
            for word in list.strip_prefix('^').unwrap_or(list).split(',').filter(|word| !word.is_empty()) {
                match find(word, choices, name) {
                    Ok(at) => bits |= 1 << at,
                    Err(unknown) if is_strict => return Err(unknown),
                    Err(unknown) => skipped = skipped.or(Some(unknown)),
                }
            }
            filter.allowed[functions].fill(Some(if list.starts_with('^') { !bits } else { bits }));
        }
        let skipped = skipped.map(|unknown| {
            let unknown = Diagnostic {
                message: format!("{}, which NCCL {version} silently skips", unknown.message),
                ..unknown
            };
            if value.contains(':') {
                unknown.help("lists for single collectives need NCCL 2.24")
            } else {
                unknown
            }
        });
        Ok((Some(filter), skipped))
    }
}

fn find(word: &str, choices: &[impl Display], variable: &str) -> Result<usize> {
    let names: Vec<String> = choices.iter().map(ToString::to_string).collect();
    names.iter().position(|name| name.eq_ignore_ascii_case(word)).ok_or_else(|| {
        Diagnostic::error(format!("{variable} has the unknown name {word:?}"))
            .help(format!("choose from {}, without blanks or quotes", names.join(", ")))
            .suggest(word, names.iter().filter(|name| !word.to_lowercase().contains(&name.to_lowercase())))
    })
}
