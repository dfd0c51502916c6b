//! Slurm's host lists: `node[001-016,020],login1`.

/// No list may stand for more names.
pub(crate) const MAX_NAMES: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 255;

/// Numbers padded to the width of the first, as in Slurm.
struct Range {
    first: u64,
    last: u64,
    width: usize,
}

/// Text, and the bracket that follows it, if any.
type Piece<'t> = (&'t str, Vec<Range>);

/// The names of a list, in its order. Commas and white space separate them, and a name may have several
/// brackets.
pub fn expand(list: &str) -> Result<Vec<String>, String> {
    let extend = |names: Vec<String>, (text, ranges): &Piece<'_>| {
        let mut longer = Vec::new();
        for name in names {
            for &Range { first, last, width } in ranges {
                longer.extend((first..=last).map(|number| format!("{name}{text}{number:0width$}")));
            }
            longer.extend(ranges.is_empty().then(|| name + text));
        }
        longer
    };
    Ok(parse(list)?.iter().flat_map(|pieces| pieces.iter().fold(vec![String::new()], extend)).collect())
}

/// Finds the faults that [`expand`] would, without making the names.
pub fn check(list: &str) -> Result<(), String> {
    parse(list).map(drop)
}

fn parse(list: &str) -> Result<Vec<Vec<Piece<'_>>>, String> {
    let mut in_brackets = false;
    let patterns = list.split(|c: char| {
        in_brackets = c == '[' || (in_brackets && c != ']');
        !in_brackets && (c == ',' || c.is_whitespace())
    });
    let mut room = MAX_NAMES as u64;
    let parse = |pattern| pieces(pattern, &mut room).map_err(|cause| format!("`{pattern:.80}` {cause}"));
    patterns.filter(|pattern| !pattern.is_empty()).map(parse).collect()
}

/// Takes the pattern's names from `room`.
fn pieces<'t>(mut rest: &'t str, room: &mut u64) -> Result<Vec<Piece<'t>>, String> {
    let (mut pieces, mut names, mut bytes) = (Vec::new(), 1u64, 0);
    while !rest.is_empty() {
        let (text, ranges, tail) = match rest.split_once('[') {
            Some((text, tail)) => {
                let (ranges, tail) = tail.split_once(']').ok_or("has a `[` without a `]`")?;
                (text, ranges.split(',').map(range).collect::<Result<Vec<_>, _>>()?, tail)
            }
            None => (rest, Vec::new(), ""),
        };
        if text.contains(']') {
            return Err("has a `]` without a `[`".into());
        }
        let numbers = ranges.iter().map(|range| (range.last - range.first).saturating_add(1));
        names = names.saturating_mul(numbers.fold(0, u64::saturating_add).max(1));
        bytes += text.len() + ranges.iter().map(|range| range.width).max().unwrap_or(0);
        if bytes > MAX_NAME_BYTES {
            return Err(format!("makes names longer than {MAX_NAME_BYTES} bytes"));
        }
        pieces.push((text, ranges));
        rest = tail;
    }
    *room =
        room.checked_sub(names).ok_or_else(|| format!("makes more than the limit of {MAX_NAMES} names"))?;
    Ok(pieces)
}

fn range(text: &str) -> Result<Range, String> {
    let (low, high) = text.trim().split_once('-').unwrap_or((text.trim(), text.trim()));
    let parse = |digits: &str| {
        let plain = digits.len() <= 20 && digits.bytes().all(|byte| byte.is_ascii_digit());
        let number = digits.parse::<u64>().ok().filter(|_| plain);
        number.ok_or_else(|| format!("has `{text:.40}` where a number or a range belongs"))
    };
    match (parse(low)?, parse(high)?) {
        (first, last) if first > last => Err(format!("has the range {text}, which runs backwards")),
        (first, last) => Ok(Range { first, last, width: low.len() }),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ranges_keep_their_padding_and_multiply() {
        assert_eq!(expand("n[08-10,3],io\r\nx").unwrap(), ["n08", "n09", "n10", "n3", "io", "x"]);
        assert_eq!(expand("r[1-2]n[9-10]a").unwrap(), ["r1n9a", "r1n10a", "r2n9a", "r2n10a"]);
    }

    #[test]
    fn faults_are_named() {
        for (list, cause) in [
            ("n[1-", "without a `]`"),
            ("n1]", "without a `[`"),
            ("n[3-1]", "backwards"),
            ("n[a-c]", "a number or a range"),
            ("n[]", "a number or a range"),
            ("n[0-99999999999]", "limit"),
            ("n[0-9999][0-9999]", "limit"),
            (&"[1,00000000000000000002]".repeat(13), "longer than 255 bytes"),
        ] {
            assert!(expand(list).unwrap_err().contains(cause), "{list}");
        }
    }

    proptest! {
        #[test]
        fn expanded_names_expand_to_themselves(list in r"[a-c0-3,\[\] é-]{0,10}") {
            if let Ok(names) = expand(&list) {
                prop_assert_eq!(expand(&names.join(",")).unwrap(), names);
            }
        }
    }
}
