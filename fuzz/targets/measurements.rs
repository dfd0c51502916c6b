//! The logs of nccl-tests, OSU and IMB, measurement tables, and the mix of calls for `tune`.
#![no_main]

use collsim_scenarios::Scenario;
use collsim_scenarios::measurements::Measurements;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| collsim_fuzz::in_file(bytes, |path| {
    let flags = ["()", r#"(nodes: 2, ppn: 2, library: "ompi-4.1", collective: "bcast")"#][bytes.len() % 2];
    _ = Measurements::read(&[path.into()], &Scenario::from_ron(flags).unwrap());
    _ = collsim_scenarios::tune::load_mix(path);
}));
