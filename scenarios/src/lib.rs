//! Scenario files and sweeps for collsim.
//!
//! ```
//! use collsim_scenarios::{Effort, Scenario, Sweep, run};
//! use collsim_sim::comm::Detail;
//!
//! let scenario = Scenario::from_ron(r#"(machine: "reference", nodes: 8, library: "generic", plan: "ring", sizes: "64M")"#)?;
//! let sweep = Sweep::new(&scenario, &Scenario::default())?;
//! let results = run(&sweep.cases()?, &Effort::default(), Detail::Summary, || ())?;
//! // 126 steps of 2 us, plus 1 MiB and a header at 25 GB/s.
//! assert_eq!(results.points[0].time.unwrap().as_us().round(), 5537.0);
//! # Ok::<(), collsim_models::Diagnostic>(())
//! ```

mod benchmark;
mod binding;
pub mod calibration;
mod case;
mod conditions;
pub mod diagnosis;
mod environment;
pub mod fields;
mod highlights;
mod inputs;
pub mod job;
mod journal;
mod keys;
mod limits;
mod lines;
pub mod measurements;
mod pairs;
mod repeats;
mod resume;
pub mod rules_check;
pub mod rules_diff;
mod scenario;
mod setup;
mod shortcuts;
mod spreadsheet;
mod sweep;
pub mod tune;
pub mod validation;
mod variants;
pub mod wording;
pub mod workload;

pub use benchmark::{Benchmark, NCCL_TESTS_CALLS};
pub use case::{Case, Effort, Point};
pub use journal::Shard;
pub use repeats::{Percentile, Percentiles, simulations};
pub use resume::Checkpoint;
pub use scenario::Scenario;
pub use setup::{DEFAULT_LIBRARY, Setup};
pub use shortcuts::Shortcut;
pub use sweep::{Results, Sweep, run};
