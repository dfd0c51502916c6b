//! `detail.out` and `best.out` of ompi-collectives-tuning: OSU's times for forced algorithms.

use super::Test;
use super::text::{row, words};
use crate::Benchmark;
use crate::fields::Named;

pub(super) fn read(lines: &[String]) -> Vec<Test> {
    let (mut tests, mut columns) = (Vec::<Test>::new(), Vec::new());
    for (line_number, line) in (1..).zip(lines) {
        if line.starts_with("#Nnodes") {
            columns = words(line);
        }
        let Some((ranks, cells)) = row(line).filter(|(_, cells)| cells.len() == columns.len()) else {
            continue;
        };
        let (Ok(ranks), Some(Ok(size))) = (u32::try_from(ranks), cells.get(1).map(|size| size.parse()))
        else {
            continue;
        };
        for (column, cell) in cells.iter().enumerate().skip(2) {
            // A time is followed by its deviation in brackets.
            let Some(Ok(time)) = cell.split_once('(').map(|(time, _)| time.parse()) else { continue };
            let name =
                if columns[column].ends_with("_Latency") { cells[column - 1] } else { columns[column] };
            let algorithm = (name != "tuned").then(|| name.to_owned());
            let known =
                tests.iter().position(|test| test.ranks == Some(ranks) && test.algorithm == algorithm);
            let position = known.unwrap_or_else(|| {
                let mut test = Test { ranks: Some(ranks), algorithm, ..Test::at(line_number) };
                test.stated.benchmark = Some(Named(Benchmark::Osu));
                tests.push(test);
                tests.len() - 1
            });
            tests[position].add(size, time);
        }
    }
    tests
}
