//! What real Open MPI was seen to do with odd files, probed with four broadcasts on 12 ranks.

use std::path::PathBuf;

use super::*;
use crate::Collective::Bcast;

const PROBES: [u64; 4] = [10, 600, 2000, 10000];

/// The file, then the outcome in 5.0.11 and in 4.1.4. "note" marks a remark at high verbosity.
const HAN: &[(&str, &str, &str)] = &[
    ("baseline", "accepted", "accepted"),
    ("level-by-name", "accepted", "dropped"),
    ("collective-by-number", "accepted", "accepted"),
    ("component-by-number", "dropped", "dropped"),
    ("upper-case-collective", "dropped", "dropped"),
    ("upper-case-level", "dropped", "dropped"),
    ("upper-case-component", "dropped", "dropped"),
    ("crlf", "accepted", "accepted"),
    ("one-line", "accepted", "accepted"),
    ("glued-comment", "dropped", "dropped"),
    ("trailing-text", "accepted", "accepted"),
    ("count-too-high", "dropped", "dropped"),
    ("count-too-low", "basic basic han han", "basic basic han han"),
    ("count-leading-zero", "han han han han, note", "han han han han, note"),
    ("collective-count-too-high", "dropped", "dropped"),
    ("error-in-second-block", "dropped", "dropped"),
    ("duplicate-collective", "tuned tuned tuned tuned", "tuned tuned tuned tuned"),
    ("unsupported-collective", "accepted, note", "accepted, note"),
    ("unsorted-sizes", "basic basic han han, note", "basic basic han han, note"),
    ("duplicate-size", "basic basic tuned tuned", "basic basic tuned tuned"),
    ("first-size-1", "accepted", "accepted"),
    ("first-size-64", "dropped", "dropped"),
    ("first-ranks-0", "dropped", "dropped"),
    ("first-ranks-2", "dropped", "dropped"),
    ("size-suffix", "dropped", "dropped"),
    ("size-hex", "dropped", "dropped"),
    ("size-negative", "basic basic basic tuned, note", "basic basic basic tuned, note"),
    ("missing-component", "dropped", "dropped"),
    ("unknown-component", "dropped", "dropped"),
    ("unavailable-component", "basic basic tuned tuned, note", "basic basic tuned tuned, note"),
    ("below-global", "accepted, note", "accepted, note"),
    ("algorithm", "basic basic simple tuned", "accepted"),
    ("crlf-algorithm", "basic basic simple tuned", "accepted"),
    ("algorithm-before-next-block", "basic basic tuned simple", "dropped"),
    ("algorithm-no-space", "dropped", "dropped"),
    ("algorithm-unknown", "dropped", "accepted"),
    ("algorithm-on-tuned", "basic basic tuned han", "basic basic tuned han"),
    ("algorithm-number-on-tuned", "dropped", "dropped"),
    ("segment-list", "accepted, note", "accepted, note"),
    ("empty", "dropped", "dropped"),
    ("absent", "dropped", "dropped"),
];

const TUNED: &[(&str, &str, &str)] = &[
    ("baseline", "accepted", "accepted"),
    ("crlf", "accepted", "accepted"),
    ("trailing-text", "accepted", "accepted"),
    ("collective-by-name", "dropped", "dropped"),
    ("count-too-high", "dropped", "dropped"),
    ("count-too-low", "1 1 3 3", "1 1 3 3"),
    ("collective-count-too-high", "dropped", "dropped"),
    ("duplicate-collective", "3 3 3 3", "3 3 3 3"),
    ("unsorted-sizes", "1 1 1 3", "1 1 1 3"),
    ("first-size-64", "dropped", "dropped"),
    ("first-ranks-64", "accepted", "accepted"),
    ("unsorted-ranks", "1 1 1 1", "1 1 1 1"),
    ("algorithm-zero", "1 1 fixed 6", "1 1 fixed 6"),
    ("algorithm-out-of-range", "1 1 error 6", "1 1 error 6"),
    ("missing-column", "dropped", "dropped"),
    ("fifth-column", "misread", "misread"),
    ("version-2", "accepted", "dropped"),
    ("version-2-after-comment", "dropped", "dropped"),
    ("size-suffix", "6 6 6 6", "6 6 6 6"),
    ("size-hex", "accepted", "accepted"),
    ("size-leading-zero", "1 3 3 6", "1 3 3 6"),
    ("size-negative", "dropped", "dropped"),
    ("empty", "dropped", "dropped"),
    ("absent", "dropped", "dropped"),
];

/// Kept, but read differently from how they are written, or dangerous.
const HARMFUL: [&str; 7] = [
    "count-too-low",
    "count-leading-zero",
    "size-negative",
    "size-suffix",
    "size-leading-zero",
    "fifth-column",
    "algorithm-out-of-range",
];

fn agrees<T>(
    kind: Kind,
    table: &[(&str, &str, &str)],
    check: fn(&[u8], Release) -> Reading<T>,
    baseline: &str,
    probe: fn(&T, u64) -> String,
) {
    for &(name, in_5, in_4) in table {
        let path = PathBuf::from(format!(
            "{}/tests/open_mpi/cases/odd-rules/{kind}-{name}.conf",
            env!("CARGO_MANIFEST_DIR")
        ));
        assert_eq!(path.exists(), name != "absent");
        if let Ok(bytes) = std::fs::read(&path) {
            assert_eq!(Kind::recognise("x".as_ref(), &bytes), (name != "empty").then_some(kind), "{name}");
        }
        for (release, observed) in [(Release::V5_0, in_5), (Release::V4_1, in_4)] {
            let reading = Reading::of_file(&path, release, check);
            let context = format!("{kind}-{name} in {release}: {:#?}", reading.diagnostics);
            let outcome = reading
                .rules
                .as_ref()
                .map_or("dropped".into(), |rules| PROBES.map(|bytes| probe(rules, bytes)).join(" "));
            match observed.trim_end_matches(", note") {
                // Of these two, what was observed is that the probes ran as with no file.
                "dropped" if name == "collective-by-name" => assert_eq!(outcome, "fixed fixed fixed fixed"),
                "accepted" if name == "below-global" => assert_eq!(outcome, "han han han han"),
                "accepted" => assert_eq!(outcome, baseline, "{context}"),
                "misread" => assert!(outcome != baseline && outcome != "dropped", "{context}"),
                choices => assert_eq!(outcome, choices, "{context}"),
            }
            assert_eq!(reading.has_errors(), observed == "dropped" || HARMFUL.contains(&name), "{context}");
            assert!(!observed.ends_with("note") || !reading.diagnostics.is_empty(), "{context}");
            assert!(
                !matches!(name, "baseline" | "crlf" | "one-line") || reading.diagnostics.is_empty(),
                "{context}"
            );
        }
    }
}

#[test]
fn han_files_are_read_and_judged_as_observed() {
    agrees(Kind::Han, HAN, HanRules::check, "basic basic han tuned", |rules, bytes| {
        match rules.find(Bcast, han::Level::Global, 12, bytes) {
            None => "han".into(),
            // Both are off by default, so HAN falls back.
            Some(han::Rule { component: han::Component::Sm | han::Component::Adapt, .. }) => "tuned".into(),
            Some(rule) if rule.algorithm == han::Algorithm::Default => rule.component.to_string(),
            Some(rule) => rule.algorithm.to_string(),
        }
    });
}

#[test]
fn tuned_files_are_read_and_judged_as_observed() {
    agrees(Kind::Tuned, TUNED, TunedRules::check, "1 1 3 6", |rules, bytes| {
        match rules.find(Bcast, 12, tuned::Distribution::Any, bytes).map_or(0, |rule| rule.choice.algorithm) {
            0 => "fixed".into(),
            10.. => "error".into(),
            algorithm => algorithm.to_string(),
        }
    });
}
