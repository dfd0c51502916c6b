//! The words of a counted rule file, as a person reads them.

use collsim_models::c_numbers::{Base, leading_number};
use collsim_models::{Bytes, Diagnostic};

use super::{CollectiveId, han};

#[derive(Clone, Copy, Debug)]
pub(super) struct Word<'t> {
    pub text: &'t str,
    pub line: usize,
    /// The comment that ends its line, without the `#`.
    pub comment: &'t str,
    /// That comment follows with no blank in between.
    pub touches_comment: bool,
}

/// The words outside comments. Lines of prose and labels such as `ranks:` are reported and left out.
pub(super) fn words<'t>(text: &'t str, found: &mut Vec<Diagnostic>) -> Vec<Word<'t>> {
    let mut words = Vec::new();
    for (index, line) in text.trim_start_matches('\u{feff}').split('\n').enumerate() {
        let (content, comment) = line.split_once('#').unwrap_or((line, ""));
        let word = |text| Word { text, line: index + 1, comment: comment.trim(), touches_comment: false };
        let mut on_line: Vec<Word> =
            content.split_ascii_whitespace().flat_map(split_list).map(word).collect();
        if let Some(last) = on_line.last_mut() {
            last.touches_comment = content.len() < line.len() && content.ends_with(last.text);
        }
        let is_prose = on_line.first().is_some_and(|first| first.is_text())
            && (words.is_empty() || on_line.iter().filter(|word| word.is_text()).count() > 1);
        let (stray, kept): (Vec<Word>, _) = on_line
            .into_iter()
            .partition(|word| is_prose || (word.is_text() && word.text.ends_with([':', '='])));
        found.extend(stray.first().map(Word::stray));
        words.extend(kept);
    }
    words
}

/// Splits `0,1,0,0` but not `1,000`.
fn split_list(word: &str) -> impl Iterator<Item = &str> {
    let mut groups = word.split(',');
    let is_one_number =
        groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'))
            && groups.all(|group| group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit()));
    word.split(move |c| c == ';' || (c == ',' && !is_one_number)).filter(|part| !part.is_empty())
}

impl Word<'_> {
    pub fn has_digit(&self) -> bool {
        self.text.bytes().any(|byte| byte.is_ascii_digit())
    }

    /// Neither a number nor, in any case, a name or a mark of these files.
    fn is_text(&self) -> bool {
        let name = self.text.to_lowercase();
        !self.has_digit()
            && !name.contains(['@', '[', ']'])
            && CollectiveId::from_name(&name).is_none()
            && name.parse::<han::Level>().is_err()
            && name.parse::<han::Component>().is_err()
    }

    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::error(message).at_line(self.line)
    }

    pub fn warning(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::warning(message).at_line(self.line)
    }

    pub fn stray(&self) -> Diagnostic {
        self.warning(format!(
            "`{}` is stray text: Open MPI may skip it, but reads any digit on its way",
            self.text
        ))
        .help("start comments with `#`")
    }

    /// The number that was meant. Reports it if Open MPI, reading in `base`, gets another.
    pub fn number(&self, what: &str, base: Base, found: &mut Vec<Diagnostic>) -> Option<u64> {
        let text = self.text;
        let bytes = text.as_bytes();
        let as_read = (0..bytes.len()).find_map(|at| Some((at, leading_number(&bytes[at..], base)?)));
        let Some((start, (read, length))) = as_read else {
            found.push(self.error(format!("`{text}` is not a number, but {what} is due")));
            return None;
        };
        if !(0..=i64::MAX.into()).contains(&read) {
            found.push(self.error(format!(
                "`{text}` is {} for {what}",
                if read < 0 { "negative, too small" } else { "too large" }
            )));
            return None;
        }
        let plain = text.replace([',', '_'], "");
        let hexadecimal =
            plain.to_lowercase().strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
        let meant = (plain.parse().ok().or(hexadecimal))
            .or_else(|| plain.parse::<Bytes>().ok().map(|size| size.0))
            .unwrap_or(read as u64);
        let rest = &bytes[start + length..];
        if meant != read as u64 || rest.iter().any(u8::is_ascii_digit) {
            let cause = match bytes {
                [b'0', b'0'..=b'9', ..] => ", since a leading 0 makes a number octal",
                _ => " and stops there",
            };
            let fault = self.error(format!("Open MPI reads `{text}` as {read}{cause}"));
            found.push(fault.help(if meant == read as u64 {
                "write a whole number".into()
            } else {
                format!("write {meant}")
            }));
        }
        Some(meant)
    }
}
