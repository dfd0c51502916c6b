//! Which source of a parameter wins, and what is said about parameters that do nothing.

use collsim_models::Severity;
use collsim_sim::Collective::Bcast;
use collsim_sim::comm::CallSpec;
use collsim_sim::libraries::{Settings, load};

use crate::{cluster, mca, verdict};

#[test]
fn stronger_sources_win_and_the_reason_names_the_winner() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, text: &str| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name)
    };
    let name = "coll_tuned_bcast_algorithm";
    let mut settings = mca("coll_tuned_use_dynamic_rules=1");
    let expect = |settings: &Settings, algorithm: &str, source: &str| {
        let record = verdict("ompi-5.0", settings, &cluster(&[0; 4]), &CallSpec::new(Bcast, 64)).record;
        assert_eq!(record.decisions[0].choice.algorithm, algorithm);
        assert!(record.decisions[0].reason.contains(source), "{}", record.decisions[0].reason);
    };
    settings.mca_files =
        vec![file("a.conf", &format!("{name} = 1\n{name} = chain")), file("b.conf", &format!("{name} = 1"))];
    expect(&settings, "chain", "a.conf:2");
    settings.env_files = vec![file("env.sh", &format!("export OMPI_MCA_{name}=3"))];
    expect(&settings, "pipeline", "env.sh:1");
    settings.env = vec![(format!("OMPI_MCA_{name}"), "5".into())];
    expect(&settings, "binary_tree", "environment");
    settings.mca.push((name.into(), "BINOMIAL".into()));
    expect(&settings, "binomial", "--mca");
}

#[test]
fn parameters_that_do_nothing_are_named() {
    use Severity::{Error, Warning};
    for (library, words, severity, expected) in [
        ("ompi-5.0", "coll_han_priorty=5", Warning, "did you mean `coll_han_priority`"),
        ("ompi-5.0", "coll_tuned_bcast_algorithm=6", Warning, "needs coll_tuned_use_dynamic_rules=1"),
        ("ompi-5.0", "coll_tuned_bcast_algorithm_segmentsize=8k", Warning, "only to an algorithm forced"),
        ("ompi-5.0", "coll_tuned_bcast_algorithm_knomial_radix=2 coll=^tuned", Warning, "leaves tuned out"),
        ("ompi-5.0", "coll_tuned_alltoall_small_msg=1", Warning, "no decision uses it"),
        (
            "ompi-5.0",
            "coll_han_dynamic_rules_filename=x",
            Warning,
            "only with coll_han_use_dynamic_file_rules=1",
        ),
        ("ompi-5.0", "coll_adapt_bcast_algorithm=3", Warning, "adapt never runs"),
        ("ompi-5.0", "coll_hcoll_enable=1", Warning, "coll/hcoll is not modelled"),
        ("ompi-5.0", "btl_sm_eager_limit=8k", Warning, "not modelled"),
        ("ompi-5.0", "coll=^hna", Warning, "did you mean `han`"),
        ("ompi-5.0", "coll_han_priority=30", Warning, "same priority"),
        ("ompi-4.1", "coll_han_bcast_segsize=8k", Warning, "HAN never runs"),
        ("ompi-4.1", "coll_han_priority=90 coll_han_use_bcast_algorithm=2", Warning, "Open MPI 4.1.4"),
        ("ompi-5.0", "coll_han_bcast_dynamic_inter_node_module=basic", Error, "reads `basic` as 0"),
        ("ompi-5.0", "coll_han_reproducible=TRUE", Error, "refuses"),
        ("ompi-5.0", "coll_han_bcast_up_module=adapt", Error, "as the index 5"),
    ] {
        let found = load(library, &mca(words)).unwrap().diagnostics;
        let is_expected = |found: &collsim_models::Diagnostic| {
            found.severity == severity && found.to_string().contains(expected)
        };
        assert!(found.iter().any(is_expected), "{words}: {found:?}");
    }
}

#[test]
fn sound_settings_draw_no_remark() {
    let words = "coll=^hcoll,ml coll_han_priority=100 coll_han_bcast_up_module=1 coll_adapt_bcast_algorithm=3 \
                 coll_tuned_use_dynamic_rules=1 coll_tuned_bcast_algorithm=chain coll_tuned_bcast_algorithm_chain_fanout=2";
    for library in ["ompi-4.1", "ompi-5.0"] {
        assert_eq!(load(library, &mca(words)).unwrap().diagnostics, []);
    }
}

#[test]
fn what_stops_a_real_launch_is_an_error() {
    for words in
        ["coll=tuned,^han", "coll=han,tuned,self", "coll=basic,libnbc,tund", "coll_basic_priority=-1"]
    {
        let error = load("ompi-5.0", &mca(words)).err().unwrap();
        assert!(error.message.contains("cannot start"), "{error}");
    }
}
