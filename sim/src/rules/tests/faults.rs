//! Each file marks the lines that must be reported: `#! error words` stands for an error with those words.

use super::*;

/// Exactly the marked lines have errors or warnings, and each mark is met.
#[track_caller]
fn reports(kind: Kind, release: Release, marked: &str) {
    let lines = marked.lines().map(|line| line.split("#!").next().unwrap().trim().to_owned() + "\n");
    let found = check(kind, lines.collect::<String>().as_bytes(), release);
    for (index, line) in marked.lines().enumerate() {
        let here =
            found.iter().filter(|found| found.line == Some(index + 1) && found.severity > Severity::Note);
        let here: Vec<_> = here.map(|found| format!("{} {found}", found.severity)).collect();
        let marks: Vec<_> =
            line.split("#!").skip(1).map(|mark| mark.trim().split_once(' ').unwrap()).collect();
        let is_met = |(severity, words): &(&str, &str)| {
            here.iter().any(|text| text.starts_with(severity) && text.contains(words))
        };
        assert!(
            marks.iter().all(is_met) && marks.is_empty() == here.is_empty(),
            "line {}: {line}\n{found:#?}",
            index + 1
        );
    }
}

#[test]
fn all_faults_of_a_han_file_come_in_one_pass() {
    reports(
        Kind::Han,
        Release::V5_0,
        "3 #! error announces 3 collectives, but the file gives 2
         Bcast #! error write `bcast` #! error drops the whole file
         1
         global #! error unknown level
         1
         2 #! error must start at 1
         2 #! error write 3
         0 han @simpel #! error did you mean `simple`
         64k tuned #! error write 65536
         100000 3 #! error write `tuned`
         allreduce
         2
         global_communicator
         1 1 3
         0 han
         9000 libnbc #! warning the one on line 17 shadows it
         9000 sm #! warning only within a node
         intra_node #! warning no algorithm of HAN calls allreduce
         1 1 1
         0 tuned",
    );
}

#[test]
fn han_levels_and_allreduce_depend_on_the_release() {
    let file = |global: &str, inter: &str| {
        format!("1\nallreduce 2\n2 1 1 1\n0 tuned {global}\n1 1 1 1 {inter}\n0 basic")
    };
    reports(Kind::Han, Release::V4_1, &file("#! error crashes", "#! warning no effect in Open MPI 4.1.4"));
    reports(Kind::Han, Release::V5_0, &file("", "#! warning unless allreduce runs as `simple`"));
    reports(Kind::Han, Release::V5_0, &file("", "").replace("tuned", "han @simple"));
}

#[test]
fn all_faults_of_a_tuned_file_come_in_one_pass() {
    reports(
        Kind::Tuned,
        Release::V5_0,
        "2
         0
         3
         2
         3 #! error announces 3 rules, but the file gives 2
         0 6 0 0 #! error fails on more than 2 ranks
         01000 4 0 0 #! error octal
         8
         0
         16
         2
         8 ring 0 0 #! error write 4 #! error first message size
         1m 9 0 0 #! error write 1048576 #! error MPI_ERR_ARG #! error drops the whole file
         2
         1
         1
         3
         0 4 0 0 #! warning non-commutative
         900 3 0 0 #! warning never applies
         800 3 0 #! error 3 columns",
    );
}

#[test]
fn a_miscount_names_what_is_really_read() {
    reports(
        Kind::Tuned,
        Release::V4_1,
        "1\n7 1\n1 1 #! error write 2\n0 1 0 0\n64 6 0 0 #! error reads no rule from here on",
    );
    reports(
        Kind::Tuned,
        Release::V4_1,
        "1\n7 1\n1 2\n0 1 0 0 4 #! error 5 columns #! error takes this for algorithm 64\n64 6 0 #! error 3 columns",
    );
}

#[test]
fn a_block_that_lost_its_only_rule_is_not_taken_for_a_collective() {
    let found = check(Kind::Tuned, b"2\n2 1\n1 1\n0 3 0 0\n7 2\n1 1\n8 1\n0 6 0 0\n", Release::V5_0);
    let miscounts: Vec<_> =
        found.iter().filter(|found| found.message.contains("announces")).map(|found| found.line).collect();
    assert_eq!(miscounts, [Some(6)]);
}

#[test]
fn bare_carriage_returns_are_named_in_every_kind() {
    for kind in [Kind::Han, Kind::Tuned, Kind::Ml, Kind::McaParams, Kind::Script] {
        assert!(
            check(kind, b"# note\ra=1\r", Release::V5_0)
                .iter()
                .any(|found| found.message.contains("carriage return")),
            "{kind}"
        );
    }
}

#[test]
fn free_layout_is_no_fault() {
    for text in [
        "1 7 1 1 2 0 1 0 0 64 6 0 0",
        "1\n7 1 1 2\n0,1,0,0\n0x40, 6, 0, 0# x",
        "\u{feff}1\n7\n1\n1\n1\n0\n6\n0\n0",
    ] {
        assert_eq!(check(Kind::Tuned, text.as_bytes(), Release::V5_0), [], "{text}");
    }
}

#[test]
fn json_faults_have_lines() {
    reports(
        Kind::Tuned,
        Release::V6_0,
        r#"{ "collectives": {
           "allgather": [
             { "comm_size_max": "inf", "rules": [] }, #! error reads it as -1
             { "comm_size_mim": 4, "rules": [ #! error did you mean `comm_size_min`
               { "alg": "bruck-k-fanout", "msg_size_max": 99, }, #! error hangs or crashes
               { "alg": "rign" }, #! error did you mean `ring`
               { "alg": 4, "msg_size_min": 10, "msg_size_max": 20 }, #! warning earlier ones cover
               { "alg": 4, "msg_size_min": "1k" } #! error drops the whole file
           ] } ],
           "Bcast": [] #! error did you mean `bcast`
           } }"#,
    );
    reports(Kind::Tuned, Release::V6_0, "{ \"collectives\": {} #! error drops\n// none #! error not JSON\n}");
    reports(Kind::Tuned, Release::V5_0, "{ \"collectives\": {} } #! error does not know JSON");
}

#[test]
fn all_faults_of_an_ml_file_come_in_one_pass() {
    reports(
        Kind::Ml,
        Release::V1_10,
        "[ bcast ]
         <small> #! warning coll_ml_bcast_algorithm = sequential
         Algorithm = ml_bcast_small_data_sequential
         hierarchy = ptp_only // flat #! error write only `ptp_only`
         threshold = 100 #! warning never uses it
         <large> #! error different kinds of broadcast
         algorithm = ML_BCAST_LARGE_DATA_KNOWN
         hierachy = full_hr #! error did you mean `hierarchy`
         /* a comment
            of two lines */
         [GATHER] #! error no size section #! error drops the whole file
         [ALLREDUCE]
         <small> #! warning here `ML_SMALL_DATA_GATHER` means `ML_SMALL_DATA_ALLREDUCE`
         algorithm = ML_SMALL_DATA_GATHER
         <large> #! error takes no communicator
         <medium> #! error unknown size",
    );
}

#[test]
fn the_form_of_2012_is_valid() {
    let mut config = MlConfig::uniform(ml::Hierarchy::Full);
    assert_eq!(check(Kind::Ml, config.write("").text.as_bytes(), Release::V1_10), []);
    config.sections.retain(|section| section.operation.collective != crate::Collective::Reduce);
    let text = config.write("").text;
    let found = check(Kind::Ml, text.as_bytes(), Release::V1_10);
    assert!(
        matches!(&found[..], [only] if only.severity == Severity::Warning && only.message.contains("2012"))
    );
    assert_eq!(MlConfig::read(text.replace('\n', "\r\n").as_bytes(), Release::V1_10).rules, None);
}
