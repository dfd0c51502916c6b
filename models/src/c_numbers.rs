//! Integers as C's `strtol` family reads them, which is how Open MPI, NCCL and Slurm read their settings.

/// How digits are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Base {
    Decimal,
    /// Hexadecimal after `0x`, octal after `0`, otherwise decimal.
    Prefixed,
}

/// The number that `text` starts with, and its length in bytes.
pub fn leading_number(text: &[u8], base: Base) -> Option<(i128, usize)> {
    let sign = usize::from(matches!(text.first(), Some(b'+' | b'-')));
    let (radix, start) = match &text[sign..] {
        [b'0', b'x' | b'X', digit, ..] if base == Base::Prefixed && digit.is_ascii_hexdigit() => {
            (16, sign + 2)
        }
        [b'0', ..] if base == Base::Prefixed => (8, sign),
        _ => (10, sign),
    };
    let digits = text[start..].iter().map_while(|&byte| char::from(byte).to_digit(radix));
    let (magnitude, length) = digits.fold((0i128, 0), |(value, length), digit| {
        (value.saturating_mul(radix.into()).saturating_add(digit.into()), length + 1)
    });
    (length > 0).then(|| (if text[0] == b'-' { -magnitude } else { magnitude }, start + length))
}

/// The number after any blanks, and what follows it. Without a number that is 0 and all of `text`.
pub fn split_number(text: &str, base: Base) -> (i128, &str) {
    let start = text.trim_start();
    leading_number(start.as_bytes(), base).map_or((0, text), |(value, length)| (value, &start[length..]))
}

/// A text that is one number and nothing else.
pub fn whole_number(text: &str, base: Base) -> Option<i64> {
    let (value, length) = leading_number(text.as_bytes(), base)?;
    (length == text.len()).then(|| as_long(value))
}

/// C's signed conversions saturate.
pub fn as_long(value: i128) -> i64 {
    value.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

/// C's unsigned conversions saturate on overflow but wrap a negative number.
pub fn as_unsigned(value: i128) -> u64 {
    if value.unsigned_abs() > u64::MAX.into() { u64::MAX } else { value as u64 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixes_signs_and_leftovers_are_those_of_strtol() {
        for (text, prefixed, decimal) in [
            (" -0x1fz", (-31, "z"), (0, "x1fz")),
            ("+019", (1, "9"), (19, "")),
            ("0xg", (0, "xg"), (0, "xg")),
            (" -k", (0, " -k"), (0, " -k")),
        ] {
            assert_eq!(
                [Base::Prefixed, Base::Decimal].map(|base| split_number(text, base)),
                [prefixed, decimal]
            );
        }
    }
}
