//! The output of the Intel MPI Benchmarks.

use collsim_sim::Operation;

use super::text::{number, row, word_after, words};
use super::{FAILED_VALIDATION, Test, one};
use crate::Benchmark;
use crate::fields::Named;

fn start(line: usize, name: &str) -> Test {
    let mut test = Test::at(line);
    let (benchmark, operation) = match name {
        "Uniband" => (Benchmark::OsuBw, "pingpong"),
        "Biband" => (Benchmark::OsuBw, "sendrecv"),
        _ => (Benchmark::Imb, name.strip_suffix("_pure").unwrap_or(name)),
    };
    test.stated.benchmark = Some(Named(benchmark));
    match operation.parse::<Operation>() {
        Ok(operation) => test.stated.collective = one(operation),
        Err(_) => test.fault = Some(format!("collsim does not model {name}")),
    }
    test
}

pub(super) fn read(lines: &[String]) -> Vec<Test> {
    let (mut tests, mut columns) = (Vec::<Test>::new(), Vec::new());
    for (line_number, line) in (1..).zip(lines) {
        if let Some(name) = word_after(line, "# Benchmarking ") {
            tests.push(start(line_number, name));
        }
        let Some(test) = tests.last_mut() else { continue };
        if let Some(ranks) = word_after(line, "# #processes = ") {
            test.ranks = ranks.parse().ok();
        } else if line.contains("#repetitions") {
            columns = words(line);
        } else if line.starts_with('#') {
            columns.clear();
        } else if let Some((first, cells)) = row(line).filter(|(_, cells)| cells.len() == columns.len()) {
            let cell = |name: &str| number(&cells, columns.iter().position(|&column| column == name)?);
            let size = if columns[0] == "#bytes" { first } else { 0 };
            let time = ["t_pure[usec]", "t_max[usec]", "t[usec]"].into_iter().find_map(cell);
            // A collective of no elements returns at once, so its row says nothing about the machine.
            let runs = size > 0 || columns[0] != "#bytes" || columns.contains(&"Mbytes/sec");
            time.filter(|_| runs).into_iter().for_each(|time| test.add(size, time));
            cell("Msg/sec").into_iter().for_each(|messages| test.add_rate(size, messages));
            if cell("defects").is_some_and(|defects| defects > 0.0) {
                test.fault = Some(FAILED_VALIDATION.into());
            }
        }
    }
    tests
}
