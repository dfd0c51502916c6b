//! What is written is read back, and no input makes a reader panic or keep quiet about a drop.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use strum::VariantArray;

use super::*;
use crate::Collective::{self, *};

fn releases() -> impl Strategy<Value = Release> {
    select(vec![Release::V4_1, Release::new(4, 1, 8), Release::new(5, 0, 6), Release::V5_0, Release::V6_0])
}

const COLLECTIVES: [Collective; 3] = [Bcast, Gather, Reduce];

fn ids() -> impl Strategy<Value = CollectiveId> {
    select(COLLECTIVES.map(|collective| CollectiveId::of(collective).unwrap()).to_vec())
}

fn spans() -> impl Strategy<Value = Span> {
    (0..12u64, prop::option::of(0..14u64)).prop_map(|(min, end)| Span::until(min, end))
}

fn tuned_rules() -> impl Strategy<Value = TunedRules> {
    use tuned::*;
    let rule = (spans(), 1..4u32, 0..3u32, 0..9999u32, "\\PC{0,6}\n?7").prop_map(
        |(bytes, algorithm, fanout, segment_bytes, comment)| Rule {
            comment,
            ..Rule::new(bytes, Choice { algorithm, fanout, segment_bytes, max_requests: None })
        },
    );
    let block = (spans(), vec(rule, 0..4)).prop_map(|(ranks, rules)| Block {
        ranks,
        distribution: Distribution::Any,
        line: 0,
        rules,
    });
    let collective =
        (ids(), vec(block, 0..4)).prop_map(|(id, blocks)| CollectiveRules { id, line: 0, blocks });
    vec(collective, 1..4).prop_map(|collectives| TunedRules { collectives })
}

fn han_rules() -> impl Strategy<Value = HanRules> {
    use han::*;
    let choices = vec![
        (Component::Han, Algorithm::Simple),
        (Component::Han, Algorithm::Default),
        (Component::Basic, Algorithm::Default),
    ];
    let rule = (0..12u64, select(choices), vec(0..99u64, 0..2), "\\PC{0,6}\n?7").prop_map(
        |(bytes, (component, algorithm), segments, comment)| Rule {
            segments,
            comment,
            ..Rule::new(bytes, component, algorithm)
        },
    );
    let block =
        (1..12u64, vec(rule, 0..4)).prop_map(|(min_ranks, rules)| Block { min_ranks, line: 0, rules });
    let level = (select(Level::VARIANTS), vec(block, 0..3)).prop_map(|(level, blocks)| LevelRules {
        level,
        line: 0,
        blocks,
    });
    let collective =
        (ids(), vec(level, 0..3)).prop_map(|(id, levels)| CollectiveRules { id, line: 0, levels });
    vec(collective, 1..4).prop_map(|collectives| HanRules { collectives })
}

fn ml_configs() -> impl Strategy<Value = MlConfig> {
    use ml::*;
    let hierarchies = vec![Hierarchy::Full, Hierarchy::NoSocket, Hierarchy::PointToPoint, Hierarchy::Offload];
    let choices = (
        prop::option::of(select(Algorithm::all().collect::<Vec<_>>())),
        prop::option::of(select(hierarchies)),
    );
    let section =
        (select(&COLLECTIVES[..]), select(&[Size::Small, Size::Large][..]), choices, "\\PC{0,6}\n?x")
            .prop_map(|(collective, size, (algorithm, hierarchy), comment)| Section {
                algorithm,
                hierarchy,
                comment,
                ..Section::new(collective, size)
            });
    vec(section, 0..6).prop_map(|sections| MlConfig { sections })
}

/// Every collective, communicator size and message size that the generated rules can tell apart.
fn calls() -> impl Iterator<Item = (Collective, u64, u64)> {
    COLLECTIVES.into_iter().flat_map(|collective| {
        (1..15).flat_map(move |ranks| (0..15).map(move |bytes| (collective, ranks, bytes)))
    })
}

#[rustfmt::skip]
const FRAGMENTS: &[&str] = &[
    "", "\n", "\r\n", " ", "#", "0", "1", "-1", "08", "0x", "9k", "1,000", "99999999999999999999999", "han", "@", "[", "]",
    "<", ">", "{", "}", "\"", "'", "=", "/*", "*/", "é", "\u{feff}", "$", "${", "$(", "`", "\\", "export ", "--mca ", "-x ",
];

/// A valid file of some kind, with a few of its words replaced.
fn damaged_files() -> impl Strategy<Value = String> {
    use tuned::Syntax::*;
    let valid = prop_oneof![
        han_rules().prop_map(|rules| rules.write(Release::V5_0, han::Spelling::Names, "").text),
        (tuned_rules(), select(vec![Classic, Version2, Json]))
            .prop_map(|(rules, syntax)| rules.write(Release::V6_0, syntax, "").text),
        ml_configs().prop_map(|config| config.write("").text + " "),
        Just("a = 1\n--mca b 2 -x C=3\nexport OMPI_MCA_d=\"$e\"\n".to_owned()),
    ];
    (valid, vec((any::<Index>(), select(FRAGMENTS), select(FRAGMENTS)), 0..4)).prop_map(|(text, edits)| {
        let mut words: Vec<String> = text.split_inclusive([' ', '\n']).map(Into::into).collect();
        let solid: Vec<usize> =
            (0..words.len()).filter(|&at| at == 0 || !words[at].trim().is_empty()).collect();
        for (place, first, second) in edits {
            words[*place.get(&solid)] = format!("{first}{second}");
        }
        words.concat()
    })
}

proptest! {
    #[test]
    fn tuned_rules_survive_every_format(rules in tuned_rules(), release in releases()) {
        use tuned::Syntax::*;
        let choice = |rules: &TunedRules, (collective, ranks, bytes)| {
            let choice = rules.find(collective, ranks, Default::default(), bytes).map(|rule| rule.choice).unwrap_or_default();
            (choice.algorithm, choice.fanout, choice.segment_bytes)
        };
        for syntax in [Classic, Version2, Json].into_iter().filter(|syntax| syntax.is_read_by(release)) {
            let written = rules.write(release, syntax, "two\nlines");
            let reading = TunedRules::read(written.text.as_bytes(), release);
            prop_assert!(written.losses.is_empty() && !reading.has_errors(), "{}{:#?}", written.text, reading.diagnostics);
            for read in [reading.rules.unwrap(), reading.meant.unwrap()] {
                prop_assert!(calls().all(|call| choice(&read, call) == choice(&rules, call)), "{}", written.text);
            }
        }
    }

    #[test]
    fn han_rules_survive_both_spellings(rules in han_rules(), release in releases(), numbers in any::<bool>()) {
        let written = rules.write(release, if numbers { han::Spelling::Numbers } else { han::Spelling::Names }, "t");
        let reading = HanRules::read(written.text.as_bytes(), release);
        prop_assert_eq!(&reading.diagnostics, &[], "{}", written.text);
        let read = reading.rules.unwrap();
        for &level in han::Level::VARIANTS {
            let choice = |rules: &HanRules, (collective, ranks, bytes)| {
                let default = if level == han::Level::Global { han::Component::Han } else { han::Component::Tuned };
                let rule = rules.find(collective, level, ranks, bytes);
                let algorithm = rule.filter(|_| written.losses.is_empty()).map(|rule| rule.algorithm);
                (rule.map_or(default, |rule| rule.component), algorithm.unwrap_or_default())
            };
            prop_assert!(calls().all(|call| choice(&read, call) == choice(&rules, call)), "{}", written.text);
        }
    }

    #[test]
    fn ml_configurations_survive(config in ml_configs()) {
        let settings = |config: &MlConfig| -> Vec<_> {
            config.sections.iter().map(|section| (section.operation, section.size, section.algorithm, section.hierarchy)).collect()
        };
        let reading = MlConfig::read(config.write("t").text.as_bytes(), Release::V1_10);
        prop_assert_eq!((settings(&reading.rules.unwrap()), reading.diagnostics), (settings(&config), vec![]));
    }

    #[test]
    fn any_file_is_judged(text in prop_oneof![9 => damaged_files(), 1 => ".*"], release in releases()) {
        let (bytes, lines) = (text.as_bytes(), text.split('\n').count());
        Kind::recognise("x".as_ref(), bytes);
        for kind in [Kind::Han, Kind::Tuned, Kind::Ml, Kind::McaParams, Kind::Script] {
            prop_assert!(check(kind, bytes, release).iter().all(|found| found.line.is_none_or(|line| (1..=lines).contains(&line))));
            let _ = convert(bytes, kind, release, Release::V5_0, None);
        }
        let (han, tuned) = (HanRules::read(bytes, release), TunedRules::read(bytes, release));
        prop_assert!((han.rules.is_some() || han.has_errors()) && (tuned.rules.is_some() || tuned.has_errors()));
    }
}
