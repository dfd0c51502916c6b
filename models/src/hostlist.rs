//! Slurm's host lists: `node[001-016,020],login1`.

/// No list may stand for more names.
pub const MAX_NAMES: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 255;

/// The names of a list, in its order. Commas and white space separate them, and a name may have several
/// brackets.
pub fn expand(list: &str) -> Result<Vec<String>, String> {
    let mut in_brackets = false;
    let patterns = list.split(|c: char| {
        in_brackets = c == '[' || (in_brackets && c != ']');
        !in_brackets && (c == ',' || c.is_whitespace())
    });
    let mut names = Vec::new();
    for pattern in patterns.filter(|pattern| !pattern.is_empty()) {
        let room = MAX_NAMES - names.len();
        names.extend(expand_pattern(pattern, room).map_err(|cause| format!("`{pattern:.80}` {cause}"))?);
    }
    Ok(names)
}

fn expand_pattern(pattern: &str, room: usize) -> Result<Vec<String>, String> {
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while !rest.is_empty() {
        let (text, bracketed) = rest.split_once('[').map_or((rest, None), |(text, tail)| (text, Some(tail)));
        if text.contains(']') {
            return Err("has a `]` without a `[`".into());
        }
        let numbers = match bracketed.map(|tail| tail.split_once(']').ok_or("has a `[` without a `]`")) {
            Some(split) => {
                let (ranges, tail) = split?;
                rest = tail;
                numbers(ranges)?
            }
            None => {
                rest = "";
                vec![String::new()]
            }
        };
        if names.len().saturating_mul(numbers.len()) > room {
            return Err(too_many());
        }
        if names[0].len() + text.len() + numbers[0].len() > MAX_NAME_BYTES {
            return Err(format!("makes names longer than {MAX_NAME_BYTES} bytes"));
        }
        names = names.iter().flat_map(|name| numbers.iter().map(move |n| [name, text, n].concat())).collect();
    }
    Ok(names)
}

/// A range is padded to the width of its lower bound, as in Slurm.
fn numbers(ranges: &str) -> Result<Vec<String>, String> {
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        let parse = |digits: &str| {
            let plain = digits.len() <= 20 && digits.bytes().all(|byte| byte.is_ascii_digit());
            let number = digits.parse::<u64>().ok().filter(|_| plain);
            number.ok_or_else(|| format!("has `{range:.40}` where a number or a range belongs"))
        };
        let (first, last, width) = (parse(low)?, parse(high)?, low.len());
        if first > last {
            return Err(format!("has the range {range}, which runs backwards"));
        }
        if last - first >= (MAX_NAMES - numbers.len()) as u64 {
            return Err(too_many());
        }
        numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
    }
    Ok(numbers)
}

fn too_many() -> String {
    format!("makes more than the limit of {MAX_NAMES} names")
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
