//! Scenario files, workloads included.
#![no_main]

use collsim_scenarios::Scenario;

libfuzzer_sys::fuzz_target!(|text: &str| {
    _ = Scenario::from_ron(text).and_then(|scenario| collsim_fuzz::simulate(&scenario));
});
