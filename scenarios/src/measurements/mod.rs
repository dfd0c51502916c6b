//! Benchmark logs as users have them, each test turned into the scenario that reproduces it.

mod imb;
mod job;
mod nccl_tests;
mod ompi_tuning;
mod osu;
mod rows;
pub(crate) mod stamp;
mod summaries;
mod table;
#[cfg(test)]
mod tests;
mod text;

use std::path::{Path, PathBuf};

use collsim_models::diagnostic::read_lines;
use collsim_models::machine::Traffic;
use collsim_models::{Buffers, Bytes, Diagnostic, Result, Time};
use collsim_sim::{Collective, Operation};
pub(crate) use job::from_hosts;
pub(crate) use nccl_tests::PROGRAMS as NCCL_TESTS_PROGRAMS;
pub use table::{COLUMNS, FORMAT_VERSION, STAGED};

use crate::Scenario;
use crate::fields::{List, Named};
use crate::pairs::Pairs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    /// In the benchmark's meaning.
    pub size: Bytes,
    pub time: Time,
}

/// One sweep over sizes.
#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub file: String,
    pub line: usize,
    /// Has a library, a benchmark, one collective and one job shape, but no machine and no sizes.
    pub scenario: Scenario,
    pub samples: Vec<Sample>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Measurements {
    pub series: Vec<Series>,
    /// What was left out or assumed.
    pub diagnostics: Vec<Diagnostic>,
    /// Tests that were left out because they computed wrong results.
    pub failed: usize,
}

/// One test, with only what its log says about it.
#[derive(Debug, Default)]
struct Test {
    line: usize,
    stated: Scenario,
    /// For a log that gives the ranks but not their nodes.
    ranks: Option<u32>,
    /// A forced algorithm of coll/tuned, whose parameter is named after the collective.
    algorithm: Option<String>,
    samples: Vec<Sample>,
    /// The sizes are those of the whole buffer, where the benchmark's other tests give one block.
    sums_blocks: bool,
    /// Why the test cannot be used.
    fault: Option<String>,
}

const FAILED_VALIDATION: &str = "it failed validation";

impl Test {
    fn at(line: usize) -> Test {
        Test { line, ..Test::default() }
    }

    fn add(&mut self, size: u64, microseconds: f64) {
        let time = Time::from_us(microseconds);
        if microseconds > 0.0 && time > Time::ZERO && time < Time::NEVER && size < 1 << 53 {
            self.samples.push(Sample { size: Bytes(size), time });
        }
    }

    /// From the messages that all pairs of a bandwidth test together send in a second.
    fn add_rate(&mut self, size: u64, messages: f64) {
        let both_ways = self.stated.collective == one(Collective::Sendrecv.into());
        let senders = self.ranks.unwrap_or(2) / if both_ways { 1 } else { 2 };
        self.add(size, 1e6 * f64::from(senders) / messages);
    }
}

/// One rank's share of a buffer of 4-byte elements.
fn block(whole: u64, ranks: u64) -> u64 {
    whole / 4 / ranks.max(1) * 4
}

/// Without the sizes that leave some rank nothing.
fn blocks(samples: &[Sample], ranks: u32) -> Vec<Sample> {
    let shares = samples
        .iter()
        .map(|&Sample { size, time }| Sample { size: Bytes(block(size.0, ranks.into())), time });
    shares.filter(|sample| sample.size > Bytes(0)).collect()
}

fn one<T>(item: T) -> Option<List<T>> {
    Some(List(vec![item]))
}

impl Measurements {
    /// What a log does not state comes from `flags`. Fails if nothing usable is left.
    pub fn read(paths: &[PathBuf], flags: &Scenario) -> Result<Measurements> {
        let mut all = Measurements::default();
        for path in paths {
            all.add(path, &read_lines(path)?, flags).map_err(|error| error.in_file(path))?;
        }
        if all.series.is_empty() {
            let causes = all.diagnostics.iter().map(|cause| format!("\n  {cause}"));
            return Err(Diagnostic::error(format!("no test can be used{}", causes.collect::<String>())));
        }
        Ok(all)
    }

    fn add(&mut self, path: &Path, text: &str, flags: &Scenario) -> Result<()> {
        for mut test in tests_in(text)? {
            let line = test.line;
            let unused = |fault: &str| {
                Diagnostic::warning(format!("this test is not used: {fault}")).in_file(path).at_line(line)
            };
            let empty = test.samples.is_empty().then(|| "it has no timings".into());
            if let Some(fault) = test.fault.take().or(empty).or_else(|| job::name_algorithm(&mut test, flags))
            {
                self.failed += usize::from(fault == FAILED_VALIDATION);
                self.diagnostics.push(unused(&fault));
                continue;
            }
            let (scenario, notes) = job::complete(&test, path, flags).map_err(|error| error.at_line(line))?;
            self.diagnostics.extend(notes.into_iter().map(|note| note.in_file(path).at_line(line)));
            if test.sums_blocks {
                test.samples = blocks(&test.samples, job::shape(&scenario).1);
            }
            let series = Series { file: path.display().to_string(), line, scenario, samples: test.samples };
            let in_pairs = series.scenario.benchmark.is_some_and(|Named(it)| Pairs::of(it).is_some());
            if series.operation().collective == Collective::Pingpong && series.ranks() > 2 && !in_pairs {
                self.diagnostics.push(unused("its pingpong is modelled for one pair"));
            } else if series.samples.is_empty() {
                self.diagnostics.push(unused("no size has an element for each rank"));
            } else {
                self.series.push(series);
            }
        }
        Ok(())
    }
}

fn tests_in(text: &str) -> Result<Vec<Test>> {
    if text.trim_start().starts_with('{') {
        return nccl_tests::read_json(text).map(|test| vec![test]);
    }
    let lines = text::untagged(text);
    let readers = [nccl_tests::read, osu::read, imb::read, ompi_tuning::read, copies];
    let mut tests: Vec<Test> = readers.iter().flat_map(|read| read(&lines)).collect();
    if tests.is_empty() {
        let dialects = [table::OWN, summaries::PICO, summaries::AI_CONFIGURATOR, summaries::OSU_SWEEP];
        return dialects.iter().find_map(|dialect| dialect.read(text)).unwrap_or_else(|| {
            Err(Diagnostic::error("this is not the output of a benchmark that collsim knows")
                .help("it reads nccl-tests, rccl-tests, OSU, IMB and more; a table of your own needs the columns `bytes` and `time_us`"))
        });
    }
    tests.sort_by_key(|test| test.line);
    text::add_settings(&lines, &mut tests);
    stamp::add_to(&lines, &mut tests)?;
    Ok(tests)
}

/// CUDA's sample `p2pBandwidthLatencyTest`, which sites keep beside their benchmarks.
fn copies(lines: &[String]) -> Vec<Test> {
    let titles = (1..).zip(lines).filter(|(_, line)| line.starts_with("[P2P (Peer-to-Peer) GPU Bandwidth"));
    let fault = || Some("it times CUDA's copies, not a library's calls".into());
    titles.map(|(line, _)| Test { fault: fault(), ..Test::at(line) }).collect()
}

impl Scenario {
    /// Which of a machine's costs this scenario's times rest on.
    pub fn traffic(&self) -> Traffic {
        match self.buffers {
            _ if self.uses_nccl() => Traffic::Nccl,
            Some(Named(Buffers::Gpu)) => Traffic::MpiOnGpus,
            _ => Traffic::Mpi,
        }
    }
}

impl Series {
    pub fn operation(&self) -> Operation {
        self.scenario.collective.as_ref().expect("reading asks for the collective").0[0]
    }

    pub fn nodes(&self) -> u32 {
        job::shape(&self.scenario).0
    }

    pub fn ranks(&self) -> u32 {
        job::shape(&self.scenario).1
    }
}
