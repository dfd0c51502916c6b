//! Tuned's built-in decision. The table is the same from 4.1 to 6.0.

use std::sync::LazyLock;

use crate::Collective;
use crate::rules::Span;

pub struct Row {
    collective: Collective,
    /// `None` if the row is for every operation.
    commutative: Option<bool>,
    pub ranks: Span,
    pub bytes: Span,
    pub algorithm: u32,
}

static ROWS: LazyLock<Vec<Row>> = LazyLock::new(|| {
    let rows = include_str!("fixed-decisions.csv").lines().skip(1).map(parse);
    rows.collect::<Option<_>>().expect("the embedded table is well formed")
});

fn parse(line: &str) -> Option<Row> {
    let [collective, operation, ranks_min, ranks_max, bytes_min, bytes_max, algorithm, _name] =
        line.split(',').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let span =
        |min: &str, max: &str| Some(Span { min: min.parse().ok()?, max: max.parse().unwrap_or(u64::MAX) });
    Some(Row {
        collective: collective.parse().ok()?,
        commutative: (operation != "any").then_some(operation == "commutative"),
        ranks: span(ranks_min, ranks_max)?,
        bytes: span(bytes_min, bytes_max)?,
        algorithm: algorithm.parse().ok()?,
    })
}

/// The rows for one size of communicator, by collective.
pub struct Table([Vec<&'static Row>; super::COLLECTIVES]);

impl Table {
    pub fn for_ranks(ranks: u32) -> Table {
        let mut table = Table(Default::default());
        for row in ROWS.iter().filter(|row| row.ranks.contains(ranks.into())) {
            table.0[row.collective as usize].push(row);
        }
        table
    }

    /// `None` for scan and exscan, which have no table.
    pub fn find(&self, collective: Collective, commutative: bool, bytes: u64) -> Option<&'static Row> {
        let fits =
            |row: &&Row| row.bytes.contains(bytes) && row.commutative.is_none_or(|only| only == commutative);
        self.0[collective as usize].iter().copied().find(fits)
    }
}
