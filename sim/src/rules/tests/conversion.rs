//! What cannot be kept is named, and what can is kept where releases differ.

use super::*;
use crate::Collective::*;

fn converted(
    text: &str,
    kind: Kind,
    from: Release,
    to: Release,
    format: Option<Format>,
) -> (String, Vec<usize>) {
    let written = convert(text.as_bytes(), kind, from, to, format).unwrap();
    assert!(!has_errors(&check(kind, written.text.as_bytes(), to)), "{}", written.text);
    (written.text, written.losses.iter().map(|loss| loss.line.unwrap()).collect())
}

#[test]
fn a_han_file_for_4_1_has_no_algorithms_and_does_not_crash() {
    let file = "1\nallreduce 1\nglobal_communicator 1 1 3\n0 han @intra # mine\n100 han @simple\n900 tuned\n";
    let (text, losses) = converted(file, Kind::Han, Release::V5_0, Release::V4_1, None);
    assert_eq!(losses, [5, 6]);
    assert!(text.contains("# mine") && text.contains("900 libnbc") && !text.contains('@'), "{text}");
}

#[test]
fn gather_keeps_the_default_of_4_1() {
    let (text, losses) = converted("1 gather 1 2 1 1 1 0 han", Kind::Han, Release::V4_1, Release::V5_0, None);
    assert!(text.contains("0 han @intra") && losses.is_empty(), "{text}");
}

#[test]
fn blocks_keep_their_communicators_in_6_0() {
    let file = "1  0 2  1 1 0 2 0 0  16 1 0 4 0 0";
    let choices = |text: &str, release| {
        let rules = TunedRules::read(text.as_bytes(), release).rules.unwrap();
        [15, 16].map(|ranks| {
            rules
                .find(Allgather, ranks, Default::default(), 8)
                .map(|rule| (rule.choice.algorithm, rule.choice.fanout))
        })
    };
    assert_eq!(choices(file, Release::V5_0), [Some((2, 0)), Some((4, 0))]);
    assert_eq!(choices(file, Release::V6_0), [Some((4, 0)), Some((4, 0))]);
    for format in [Format::TunedClassic, Format::TunedJson] {
        let (text, _) = converted(file, Kind::Tuned, Release::V5_0, Release::V6_0, Some(format));
        assert_eq!(choices(&text, Release::V6_0), [Some((2, 2)), Some((4, 0))]);
    }
}

#[test]
fn what_older_formats_lack_is_named() {
    let file = r#"{ "collectives": {
        "alltoall": [ { "rules": [ { "alg": "linear_sync", "reqs": 8 } ] } ],
        "allreduce": [ { "comm_rank_distribution": "single-node", "rules": [ { "alg": 3 } ] },
                       { "rules": [ { "alg": "allgather_reduce" } ] } ] } }"#;
    assert_eq!(converted(file, Kind::Tuned, Release::V6_0, Release::V4_1, None).1, [2, 3, 4]);
    assert_eq!(converted(file, Kind::Tuned, Release::V6_0, Release::V5_0, None).1, [3, 4]);
    for format in [Format::TunedJson, Format::Han] {
        assert!(convert(file.as_bytes(), Kind::Tuned, Release::V6_0, Release::V5_0, Some(format)).is_err());
    }
}

#[test]
fn a_faulty_file_is_written_as_it_was_meant() {
    let (text, _) = converted(
        "1\n7\n1\n1\n5\n1k 3 0 0\n8k binomial 0 0\n",
        Kind::Tuned,
        Release::V5_0,
        Release::V5_0,
        None,
    );
    let rules = TunedRules::read(text.as_bytes(), Release::V5_0).rules.unwrap();
    let algorithm = |bytes| rules.find(Bcast, 4, Default::default(), bytes).unwrap().choice.algorithm;
    assert_eq!([8191, 8192].map(algorithm), [3, 6]);
}
