//! The syntax of MCA values. An `Err` means that Open MPI refuses the value.

use collsim_models::c_numbers::{Base, as_unsigned, leading_number, whole_number};
use collsim_models::{Diagnostic, Result};

/// What Open MPI makes of an integer parameter, and an error if that is not what the text seems to say.
pub fn integer(text: &str) -> (i64, Option<Diagnostic>) {
    let typed = text.trim();
    let (number, length) = leading_number(typed.as_bytes(), Base::Prefixed).unwrap_or((0, 0));
    let (digits, suffix) = typed.split_at(length);
    let letter = suffix.chars().next().filter(|_| length > 0).map(|letter| letter.to_ascii_lowercase());
    let power = letter.and_then(|letter| "kmg".find(letter)).map_or(0, |position| position + 1);
    let value = (as_unsigned(number) << (10 * power)) as i64;

    // What follows the number is dropped, which is harmless for a unit or a comment.
    let dropped = suffix[power.min(1)..].split('#').next().unwrap_or_default().trim().to_lowercase();
    let octal = digits.parse::<i128>().is_ok_and(|decimal| decimal != number);
    let help = if length == 0 && !typed.is_empty() {
        "this parameter takes a number, and text without one counts as 0"
    } else if octal {
        "a leading 0 makes a number octal; remove it"
    } else if !matches!(&*dropped, "" | "b" | "ib") {
        "write a whole number, followed at most by k, m or g"
    } else {
        return (value, None);
    };
    (value, Some(Diagnostic::error(format!("Open MPI reads `{typed}` as {value}")).help(help)))
}

pub fn boolean(text: &str) -> Result<bool> {
    match text.trim_start() {
        "true" | "t" | "enabled" | "yes" | "y" => Ok(true),
        "false" | "f" | "disabled" | "no" | "n" | "" => Ok(false),
        other => whole_number(other, Base::Decimal).map(|number| number != 0).ok_or_else(|| {
            refused(text).help("write 1, 0, true or false, in lower case and with nothing after it")
        }),
    }
}

/// The index of a value among `names`, given by that number or by name in any case.
pub fn enumeration(text: &str, names: &[&str]) -> Result<usize> {
    let number =
        whole_number(text.trim_start(), Base::Prefixed).and_then(|number| usize::try_from(number).ok());
    let index = number.or_else(|| names.iter().position(|name| name.eq_ignore_ascii_case(text)));
    index.filter(|&index| index < names.len()).ok_or_else(|| {
        let listed: Vec<_> =
            names.iter().enumerate().map(|(index, name)| format!("{index} {name}")).collect();
        refused(text).help(format!("choose from {}", listed.join(", "))).suggest(text, names)
    })
}

fn refused(text: &str) -> Diagnostic {
    Diagnostic::error(format!("Open MPI refuses the value `{}`", text.replace('\r', "\\r")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_are_read_as_in_c() {
        for (text, value, misread) in [
            ("64k", 65536, false),
            ("2MB", 2 << 20, false),
            ("0x10", 16, false),
            ("-1", -1, false),
            ("100 # high", 100, false),
            ("", 0, false),
            ("010", 8, true),
            ("tuned", 0, true),
            ("1.5m", 1, true),
            ("64 k", 64, true),
        ] {
            let (read, fault) = integer(text);
            assert_eq!((read, fault.is_some()), (value, misread), "{text}");
        }
    }

    #[test]
    fn booleans_are_lower_case_but_enumerations_are_not() {
        assert_eq!(
            ["yes", "2", "0", "TRUE", "1\r"].map(|text| boolean(text).ok()),
            [Some(true), Some(true), Some(false), None, None]
        );
        let pick = |text| enumeration(text, &["ignore", "ring"]).ok();
        assert_eq!(["RING", "1", "2", "rign"].map(pick), [Some(1), Some(1), None, None]);
    }
}
