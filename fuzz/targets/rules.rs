//! The rule files of HAN, tuned, coll/ml and the NCCL tuner; parameter files, scripts and nccl.conf.
#![no_main]

use collsim_scenarios::{Scenario, rules_check};
use collsim_sim::rules::{Kind, Release, convert};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| collsim_fuzz::in_file(bytes, |path| {
    let Some(kind) = Kind::recognise(path, bytes) else { return };
    let releases = ["ompi-4.1.4", "ompi-5.0", "ompi-6.0"];
    let [from, to] = [bytes.len(), bytes.len() / 3].map(|choice| releases[choice % 3]);
    let library =
        if kind == Kind::Ml || kind.is_for_nccl() { rules_check::default_library(kind) } else { from };
    _ = rules_check::check(path, kind, library);
    let [from, to] = [from, to].map(|name| Release::nearest(name).unwrap().0);
    _ = convert(bytes, kind, from, to, None);
    let scenario = Scenario { library: Some(library.into()), ..Scenario::default() };
    _ = collsim_fuzz::simulate(&scenario.with_file(path, kind));
}));
