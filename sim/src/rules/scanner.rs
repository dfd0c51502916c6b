//! Numbers and words as Open MPI's C code reads them from a rule file.

use collsim_models::c_numbers::{Base, as_long, as_unsigned, leading_number};
use collsim_models::{Diagnostic, Result};

/// A word is cut after this many bytes; the rest is the next word.
const MAX_WORD: usize = 32;

fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x0b
}

pub(super) struct Scanner<'b> {
    rest: &'b [u8],
    /// The line that `rest` starts on.
    position: usize,
    /// The line of the last number or word read.
    pub line: usize,
}

impl<'b> Scanner<'b> {
    pub fn new(bytes: &'b [u8]) -> Scanner<'b> {
        Scanner { rest: bytes, position: 1, line: 1 }
    }

    /// The cause for which the file is dropped, at the last thing read.
    pub fn fault(&self, cause: impl Into<String>) -> Diagnostic {
        Diagnostic::error(cause).at_line(self.line)
    }

    fn take(&mut self, length: usize) -> &'b [u8] {
        let (taken, rest) = self.rest.split_at(length.min(self.rest.len()));
        self.position += taken.iter().filter(|&&byte| byte == b'\n').count();
        self.rest = rest;
        taken
    }

    fn skip_while(&mut self, skipped: impl Fn(u8) -> bool) {
        self.take(self.rest.iter().take_while(|&&byte| skipped(byte)).count());
    }

    fn skip_line(&mut self) {
        self.skip_while(|byte| byte != b'\n');
    }

    /// Moves to the next thing that is not white space.
    fn expect_more(&mut self, what: &str) -> Result<()> {
        self.skip_while(is_space);
        if self.rest.is_empty() {
            Err(self.fault(format!("the file ends where {what} is due")))
        } else {
            Ok(())
        }
    }

    /// The next number, wherever it is: anything before it is skipped, even within a word.
    fn number(&mut self, what: &str, base: Base) -> Result<i128> {
        loop {
            self.expect_more(what)?;
            if let Some((value, length)) = leading_number(self.rest, base) {
                self.line = self.position;
                self.take(length);
                return Ok(value);
            }
            // A sign without digits is lost together with the character after it.
            self.take(usize::from(matches!(self.rest[0], b'+' | b'-')));
            if self.take(1) == b"#" {
                self.skip_line();
            }
        }
    }

    pub fn integer(&mut self, what: &str) -> Result<i64> {
        self.number(what, Base::Prefixed).map(as_long)
    }

    pub fn non_negative(&mut self, what: &str) -> Result<u64> {
        let value = self.integer(what)?;
        u64::try_from(value)
            .map_err(|_| self.fault(format!("it reads {value} as {what}, which may not be negative")))
    }

    /// A message size in a HAN file.
    pub fn size(&mut self, what: &str) -> Result<u64> {
        self.number(what, Base::Decimal).map(as_unsigned)
    }

    /// Reads a count, then that many items. Each gets its index.
    pub fn counted<T>(
        &mut self,
        what: &str,
        mut item: impl FnMut(&mut Self, u64) -> Result<T>,
    ) -> Result<Vec<T>> {
        (0..self.non_negative(what)?).map(|index| item(self, index)).collect()
    }

    pub fn word(&mut self, what: &str) -> Result<String> {
        loop {
            self.expect_more(what)?;
            let word =
                self.take(self.rest.iter().take(MAX_WORD).take_while(|&&byte| !is_space(byte)).count());
            if word[0] != b'#' {
                self.line = self.position;
                return Ok(String::from_utf8_lossy(word).into_owned());
            }
            self.skip_line();
        }
    }

    /// Consumes `mark` if it comes next, or says `None` at the end. A carriage return hides it.
    pub fn mark(&mut self, mark: u8) -> Option<bool> {
        loop {
            self.skip_while(|byte| matches!(byte, b' ' | b'\t' | b'\n'));
            match *self.rest.first()? {
                b'#' => self.skip_line(),
                next => return Some(!self.take(usize::from(next == mark)).is_empty()),
            }
        }
    }

    pub fn digit_follows_on_line(&mut self) -> bool {
        self.skip_while(|byte| matches!(byte, b' ' | b'\t'));
        self.rest.first().is_some_and(u8::is_ascii_digit)
    }

    /// Consumes as much of `prefix` as stands here, and then the decimal number after a full match.
    pub fn number_after(&mut self, prefix: &str) -> Option<i64> {
        let matching = self.rest.iter().zip(prefix.as_bytes()).take_while(|(a, b)| a == b).count();
        if self.take(matching).len() < prefix.len() {
            return None;
        }
        self.skip_while(is_space);
        let (value, length) = leading_number(self.rest, Base::Decimal)?;
        self.take(length);
        Some(as_long(value))
    }
}
