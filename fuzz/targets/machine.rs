//! Machine files, with a call of each library on them.
#![no_main]

use collsim_scenarios::Scenario;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| collsim_fuzz::in_file(bytes, |path| {
    let library = ["ompi-5.0", "nccl"][bytes.len() % 2];
    let (machine, library) = (Some(path.display().to_string()), Some(library.into()));
    _ = collsim_fuzz::simulate(&Scenario { machine, library, ..Scenario::default() });
}));
