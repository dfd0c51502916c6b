//! Gathers the rows of a table into tests.

use std::collections::HashMap;

use collsim_models::{Diagnostic, Result};

use super::Test;
use crate::spreadsheet::{Row, Table};

/// One kind of table.
pub(super) struct Dialect {
    /// A header that has all of these is one of this kind.
    pub required: &'static [&'static str],
    /// Rows that agree in these make a test.
    pub key: &'static [&'static str],
    /// What the first row of a test says about it.
    pub describe: fn(&Row, &mut Test) -> Result<()>,
    pub add: fn(&Row, &mut Test) -> Result<()>,
}

impl Test {
    /// Unlike a log, a table has no rows that stand for a call that did not run.
    pub(super) fn add_row(&mut self, size: u64, microseconds: f64) -> Result<()> {
        let known = self.samples.len();
        self.add(size, microseconds);
        if self.samples.len() == known {
            return Err(Diagnostic::error(format!("{microseconds} us is not a time that a call can take")));
        }
        Ok(())
    }
}

impl Dialect {
    /// `None` if the text is not a table of this kind.
    pub fn read(&self, text: &str) -> Option<Result<Vec<Test>>> {
        Table::find(text, self.required).map(|table| self.tests(&table))
    }

    fn tests(&self, table: &Table) -> Result<Vec<Test>> {
        let (mut tests, mut known) = (Vec::new(), HashMap::new());
        for row in table.rows(&[self.required, self.key].concat())? {
            let key: Vec<String> = self.key.iter().map(|column| row.text(column).into()).collect();
            let series = *known.entry(key).or_insert(tests.len());
            if series == tests.len() {
                tests.push(Test::at(row.line));
                (self.describe)(&row, &mut tests[series]).map_err(|error| error.at_line(row.line))?;
            }
            (self.add)(&row, &mut tests[series]).map_err(|error| error.at_line(row.line))?;
        }
        if tests.is_empty() {
            return Err(Diagnostic::error("the table has no rows").at_line(table.header_line));
        }
        Ok(tests)
    }
}
