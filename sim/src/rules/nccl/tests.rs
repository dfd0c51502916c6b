use collsim_models::{Diagnostic, GpuProtocol, Severity};
use proptest::prelude::*;
use strum::VariantArray;

use super::tuner::{self, ANY, Query, Rule, Rules};
use super::*;
use crate::rules::Span;

fn version(name: &str) -> Version {
    Version::of_library(name).unwrap().unwrap().0
}

fn errors(diagnostics: &[Diagnostic]) -> Vec<(usize, &str)> {
    let errors = diagnostics.iter().filter(|found| found.severity == Severity::Error);
    errors.map(|found| (found.line.unwrap(), &*found.message)).collect()
}

#[test]
fn a_version_that_is_not_modelled_takes_the_nearest() {
    let read = |name| {
        Version::of_library(name).unwrap().map(|(version, warning)| (version.to_string(), warning.is_some()))
    };
    assert_eq!(read("nccl"), Ok(("2.30.7".into(), false)));
    assert_eq!(read("nccl-2.18"), Ok(("2.18.6".into(), false)));
    assert_eq!(read("NCCL-2.23.4+cuda12.6"), Ok(("2.23.4".into(), false)));
    assert_eq!(read("nccl-2.8.4"), Ok(("2.8.4".into(), false)));
    assert_eq!(read("nccl-2.12.7"), Ok(("2.18.1".into(), true)));
    assert_eq!(read("nccl-3.0"), Ok(("2.30.7".into(), true)));
    assert!(read("nccl-new").is_err());
    assert!(Version::of_library("ompi-5.0").is_none());
}

#[test]
fn later_entries_of_a_list_replace_earlier_ones() {
    let mut variables = Variables::new(Version::NEWEST);
    assert_eq!(variables.set("NCCL_ALGO", "ring;allreduce:^Ring,nvls"), Ok(None));
    let filter = variables.algorithms.unwrap();
    let allowed =
        |function| [Algorithm::Tree, Algorithm::Ring].map(|it| filter.allows(function, it as usize).unwrap());
    assert_eq!([allowed(Function::AllGather), allowed(Function::AllReduce)], [[false, true], [true, false]]);
}

#[test]
fn an_unknown_name_fails_only_from_2_24() {
    let set = |name, value| Variables::new(version(name)).set("NCCL_PROTO", value);
    assert!(set("nccl-2.24", "LL, Simple").unwrap_err().message.contains("\" Simple\""));
    assert!(set("nccl-2.24", "allreduce:LL;Simple").unwrap_err().message.contains("first entry"));
    assert!(set("nccl-2.23", "allreduce:LL").unwrap().unwrap().message.contains("silently skips"));
}

#[test]
fn numbers_are_read_as_c_reads_them() {
    let mut variables = Variables::new(Version::NEWEST);
    assert_eq!(variables.set("NCCL_LL128_BUFFSIZE", "0x100000\r"), Ok(None));
    assert_eq!(variables.set("NCCL_P2P_NET_CHUNKSIZE", "524288"), Ok(None));
    assert_eq!(variables.set("NCCL_MAX_NRINGS", "010"), Ok(None));
    let read =
        [Number::Ll128Buffsize, Number::P2pNetChunksize, Number::MaxNchannels].map(|it| variables.number(it));
    assert_eq!(read, [Some(1 << 20), Some(1 << 19), Some(8)]);
    assert_eq!(
        variables.set("NCCL_NVLS_ENABLE", "true").unwrap().unwrap().message,
        "NCCL reads NCCL_NVLS_ENABLE=true as 0"
    );
    assert!(variables.set("NCCL_BUFFSIZE", "8M").unwrap_err().message.contains("as 8;"));
}

#[test]
fn variables_without_effect_are_named() {
    let remark = |name| Variables::new(version("nccl-2.22")).set(name, "1").unwrap().unwrap().to_string();
    assert!(remark("NCCL_ALGOS").ends_with("did you mean `NCCL_ALGO`?"));
    assert!(remark("NCCL_IB_QPS_PER_CONNECTION").contains("not modelled"));
    assert!(remark("NCCL_PAT_ENABLE").contains("before NCCL 2.23"));
    assert!(remark("NCCL_DEBUG").contains("does not change"));
}

#[test]
fn a_conf_file_is_no_shell_script() {
    let text =
        b"# site\nNCCL_ALGO=Ring\r\nexport NCCL_PROTO=LL\nNCCL_CROSS_NIC = 1\nNCCL_ALGO=Tree\nNCCL_DEBUG\n";
    let values =
        |name| read_conf(text, version(name)).environment.into_iter().map(|it| it.value).collect::<Vec<_>>();
    assert_eq!((values("nccl-2.29"), values("nccl-2.30")), (vec!["Ring\r".into()], vec!["Ring".into()]));
    let found = read_conf(text, Version::NEWEST).diagnostics;
    assert_eq!(found.iter().map(|it| it.line.unwrap()).collect::<Vec<_>>(), [3, 4, 5, 6]);
}

#[test]
fn the_first_matching_rule_on_offer_wins() {
    let text =
        b"# sizes\r\nallreduce,0,1024,nvls,simple,0,-1,-1\r\nallreduce, 0, 1024, tree, ll, 4, 4, 32\r\n\r\n";
    let reading = tuner::read(text);
    assert_eq!(reading.diagnostics, []);
    let rules = reading.rules.unwrap();
    let line = |bytes, nodes, has_nvls| {
        let query = Query {
            function: Function::AllReduce,
            bytes,
            nodes,
            ranks: 32,
            pipelined_calls: 1,
            registered: false,
        };
        rules.look_up(query, |algorithm, _| has_nvls || algorithm != Algorithm::Nvls).map(|rule| rule.line)
    };
    assert_eq!(
        [line(1024, 4, true), line(1024, 4, false), line(1025, 4, true), line(8, 2, false)],
        [Some(2), Some(3), None, None]
    );
}

#[test]
fn what_the_plugin_misreads_is_an_error() {
    let text =
        b"alltoall,0,1M,ring,simple,0,-1,-1\nreduce;0;9;ring;ll;0;-1;-1\nbroadcast,0,9,Ring,LL,0,-1,-1\n";
    let reading = tuner::read(text);
    assert_eq!(
        errors(&reading.diagnostics),
        [
            (1, "the plugin does not know \"alltoall\" and takes it for `allreduce`"),
            (1, "the plugin reads \"1M\" as 1"),
            (2, "the plugin drops this line: it has 1 of 8 fields"),
            (3, "the plugin does not know \"LL\" and takes it for `simple`"),
        ]
    );
    assert_eq!(
        reading.rules.unwrap().to_string(),
        "allreduce,0,1,ring,simple,0,-1,-1,-1,-1\nbroadcast,0,9,ring,simple,0,-1,-1,-1,-1\n"
    );
}

#[test]
fn rules_that_cannot_take_effect_are_named() {
    let text = b"reduce,0,99,ring,ll,-1,-1,-1\nreduce,5,9,ring,simple,0,2,8\nallgather,0,9,tree,ll,0,-1,-1\n";
    let found: Vec<String> = tuner::read(text).diagnostics.into_iter().map(|found| found.message).collect();
    assert!(found[0].contains("one channel") && found[1].ends_with("line 1 comes first"), "{found:?}");
    assert!(found[2].ends_with("no Tree/LL for allgather"), "{found:?}");
}

prop_compose! {
    fn rules()(
        function in prop::sample::select(Function::VARIANTS),
        algorithm in prop::sample::select(Algorithm::VARIANTS),
        protocol in prop::sample::select(GpuProtocol::VARIANTS),
        (min, max, channels) in (any::<u64>(), any::<u64>(), 0..65),
        conditions in prop::array::uniform4(ANY..9),
    ) -> Rule {
        Rule { function, bytes: Span { min, max }, algorithm, protocol, channels, conditions, line: 1 }
    }
}

proptest! {
    #[test]
    fn a_written_rule_reads_back(rule in rules()) {
        let reading = tuner::read(Rules(vec![rule]).to_string().as_bytes());
        prop_assert!(!reading.has_errors());
        prop_assert_eq!(reading.rules, Some(Rules(vec![rule])));
    }

    #[test]
    fn every_remark_on_any_text_has_its_line(text in "((NCCL_(ALGO|BUFFSIZE|IB_HCA|P2P_LEVEL)=)?(ring|-1|0x|9{1,45}|[,,,:;^# é\r]){0,20}\n){1,4}") {
        let (conf, csv) = (read_conf(text.as_bytes(), Version::NEWEST), tuner::read(text.as_bytes()));
        let located = |found: &Diagnostic| found.severity != Severity::Error || found.line.is_some_and(|line| line <= 4);
        prop_assert!(conf.diagnostics.iter().chain(&csv.diagnostics).all(located));
        for assignment in conf.environment {
            if let Err(found) = Variables::new(Version::NEWEST).set(&assignment.name, &assignment.value) {
                prop_assert!(found.message.contains(&assignment.name));
            }
        }
    }
}
