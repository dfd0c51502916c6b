//! The small languages of flags and keys: quantities, lists, host lists, masks, plans, faults and so on.
//! The input is `KEY VALUE`.
#![no_main]

use collsim_models::{Bytes, Rate, Time, hostlist};
use collsim_scenarios::{Scenario, Shard};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some((key, value)) = text.trim_end().split_once(' ') else { return };
    _ = (value.parse::<Time>(), value.parse::<Bytes>(), value.parse::<Rate>(), value.parse::<Shard>());
    _ = hostlist::check(value);
    let entry = match key {
        "plan" => format!(r#"library: "generic", plan: {value:?}"#),
        "counts" => format!(r#"collective: "alltoallv", counts: {value:?}"#),
        _ if key.starts_with("coll") && key != "collective" => format!("mca: {{{key:?}: {value:?}}}"),
        _ if key.contains('.') => format!("set: {{{key:?}: {value:?}}}"),
        _ if key.starts_with(char::is_uppercase) => {
            format!(r#"library: "nccl", env: {{{key:?}: {value:?}}}"#)
        }
        _ => format!("{key}: {value:?}"),
    };
    _ = Scenario::from_ron(&format!(r#"(machine: "alps", {entry})"#))
        .and_then(|scenario| collsim_fuzz::simulate(&scenario));
});
