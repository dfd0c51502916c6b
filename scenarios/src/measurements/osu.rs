//! The output of the OSU micro-benchmarks.

use collsim_models::Buffers;
use collsim_sim::Collective::{self, *};
use collsim_sim::Operation;

use super::text::{number, row, word_after, words};
use super::{FAILED_VALIDATION, Test, one};
use crate::Benchmark;
use crate::fields::{Datatype, Named};
use crate::pairs::WINDOW;

/// The test's name, from a title such as `# OSU MPI-CUDA Non-blocking Allreduce Latency Test v7.5`.
fn collective(title: &str) -> Option<Collective> {
    let skipped =
        ["non-blocking", "personalized", "exchange", "latency", "bandwidth", "/", "message", "rate"];
    let name = words(title).into_iter().skip(3).take_while(|&word| word != "test");
    match &*name.filter(|word| !skipped.contains(word)).collect::<String>().replace('-', "") {
        "" | "multi" | "multiple" => Some(Pingpong),
        "bidirectional" => Some(Sendrecv),
        "broadcast" => Some(Bcast),
        name => name.parse().ok(),
    }
}

fn start(line: usize, title: &str) -> Test {
    let mut test = Test::at(line);
    let nonblocking = title.contains("non-blocking");
    let collective = collective(title).filter(|_| title.contains("latency") || title.contains("bandwidth"));
    test.stated.collective = collective.and_then(|collective| one(Operation { collective, nonblocking }));
    test.stated.benchmark = Some(Named(match title {
        _ if title.contains("bandwidth") => Benchmark::OsuBw,
        _ if title.contains(" multi ") => Benchmark::OsuMultiLat,
        _ => Benchmark::Osu,
    }));
    test.sums_blocks = matches!(collective, Some(ReduceScatter | ReduceScatterBlock));
    let on_gpus = title.contains("mpi-cuda") || title.contains("mpi-rocm");
    test.stated.buffers = Some(Named(if on_gpus { Buffers::Gpu } else { Buffers::Host }));
    test.ranks = (matches!(collective, Some(Pingpong | Sendrecv)) && !title.contains("multi")).then_some(2);
    if collective.is_none() || !title.starts_with("# osu mpi") {
        test.fault = Some("collsim does not model it".into());
    }
    test
}

pub(super) fn read(lines: &[String]) -> Vec<Test> {
    let (mut tests, mut open, mut column) = (Vec::<Test>::new(), false, 1);
    for (line_number, line) in (1..).zip(lines) {
        let line = line.to_lowercase();
        if line.starts_with("# osu ") && line.contains(" test") {
            tests.push(start(line_number, &line));
            (open, column) = (true, 1);
        }
        let Some(test) = tests.last_mut().filter(|_| open) else { continue };
        if line.starts_with("# size") || line.starts_with("# overall(") {
            // Headings hold blanks, but each ends with its unit.
            let pure = line.split("(us)").position(|heading| heading.contains("pure comm"));
            column = 1 + pure.unwrap_or(0);
        } else if line.starts_with("# send buffer on") {
            let on_gpus = line.contains("(d)") || line.contains("(m)");
            test.stated.buffers = Some(Named(if on_gpus { Buffers::Gpu } else { Buffers::Host }));
        } else if let Some(pairs) = word_after(&line, "[ pairs: ") {
            test.ranks = pairs.parse::<u32>().ok().and_then(|pairs| pairs.checked_mul(2));
            if let Some(window) = word_after(&line, "window size: ").filter(|size| size.parse() != Ok(WINDOW))
            {
                test.fault = Some(format!("its window is {window}, and collsim models {WINDOW}"));
            }
        } else if let Some(name) = word_after(&line, "# datatype: mpi_") {
            let datatype = [("int.", Datatype::Int32), ("float.", Datatype::Float32)];
            test.stated.datatype =
                datatype.iter().find(|(known, _)| *known == name).map(|&(_, known)| Named(known));
        } else if line.starts_with("# benchmarking") || line.starts_with("# nthread") {
            open = false;
        } else if test.stated.collective == one(Barrier.into()) {
            number(&words(&line), column - 1).into_iter().for_each(|time| test.add(0, time));
        } else if let Some((size, cells)) = row(&line) {
            match number(&cells, column) {
                Some(mb_per_s) if test.stated.benchmark == Some(Named(Benchmark::OsuBw)) => {
                    test.add_rate(size, 1e6 * mb_per_s / size as f64)
                }
                time => time.into_iter().for_each(|time| test.add(size, time)),
            }
            if cells.contains(&"fail") {
                test.fault = Some(FAILED_VALIDATION.into());
            }
        }
    }
    tests
}
