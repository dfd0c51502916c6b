//! HAN's parameters.

use collsim_models::Diagnostic;

use super::super::parameters::{Parameters, RuleFile, Setting};
use super::super::stack::COLLECTIVES;
use super::hierarchy::{LOW_PREFERENCES, UP_PREFERENCES};
use crate::Collective::{self, *};
use crate::rules::han::{
    Algorithm, Component, FILE_PARAMETER, HanRules, Level, SWITCH_PARAMETER, has_rules_for,
};
use crate::rules::mca::value;

pub struct Config {
    /// By collective; `None` for those that this release's HAN lacks.
    pub collectives: [Option<Choices>; COLLECTIVES],
    pub file: Option<RuleFile<HanRules>>,
    pub reproducible: Setting<bool>,
    /// Whether the single-copy mechanism can map other ranks' memory, which only XPMEM can.
    pub maps_memory: bool,
    pub alltoall_stages: u32,
    pub alltoallv_limit: u64,
    pub pack_bytes: u64,
    pub keeps_buffers: bool,
    pub fragment_bytes: u64,
}

pub struct Choices {
    /// The number of the component that serves each [`Level`].
    pub components: [Setting<i64>; 3],
    /// `None` unless the user set it.
    pub algorithm: Option<Setting<Algorithm>>,
    pub simple: Option<Setting<bool>>,
    pub segment_bytes: Option<Setting<u32>>,
    /// Which of the fixed communicators within and between nodes the collective uses.
    pub low_and_up: Option<[Setting<usize>; 2]>,
}

impl Config {
    pub fn register(parameters: &mut Parameters) -> Config {
        parameters.harmless("coll_han_", &["verbose", "dump_dynamic_rules", "max_dynamic_errors"]);
        let uses_file = parameters.switch(SWITCH_PARAMETER, false);
        let mut config = Config {
            collectives: Default::default(),
            file: parameters.rule_file(
                &uses_file,
                FILE_PARAMETER,
                |preloaded| preloaded.han.take(),
                HanRules::read,
                HanRules::lint,
            ),
            reproducible: parameters.switch("coll_han_reproducible", false),
            maps_memory: false,
            alltoall_stages: 1,
            alltoallv_limit: 0,
            pack_bytes: 0,
            keeps_buffers: false,
            fragment_bytes: 0,
        };
        for &collective in Collective::MPI {
            if has_rules_for(collective, parameters.release) {
                config.collectives[collective as usize] = Some(Choices::register(parameters, collective));
            }
        }
        parameters.inert(
            "coll_han_allgather_",
            &["up_module", "low_module"],
            "allgather uses other communicators",
        );
        if parameters.release.major >= 6 {
            config.register_additions_of_6(parameters);
        }
        config
    }

    fn register_additions_of_6(&mut self, parameters: &mut Parameters) {
        self.maps_memory = parameters.text("smsc").value.split(',').next() == Some("xpmem");
        self.alltoall_stages = parameters.amount("coll_han_alltoall_pstages", 0).value.max(1);
        self.keeps_buffers = parameters.switch("coll_han_use_persist_buffers", true).value;
        self.alltoallv_limit = parameters.amount("coll_han_alltoallv_smsc_avg_send_limit", 8192).value.into();
        self.pack_bytes = parameters.amount("coll_han_packbuf_bytes", 131072).value.into();
        self.fragment_bytes = parameters.amount("coll_han_fragment_size", 65536).value.into();
        parameters.inert(
            "coll_han_",
            &["alltoall_lower_module", "alltoallv_lower_module"],
            "Open MPI never reads it",
        );
        parameters.inert(
            "coll_han_",
            &["large_fragment_size", "packbuf_max_count"],
            "memory pools are not modelled",
        );
        parameters.inert(
            "coll_han_",
            &["alltoallv_smsc_noncontig_limit"],
            "all modelled types are contiguous",
        );
    }

    /// Whether a call on the whole communicator can go to a component other than HAN and its fallback.
    pub fn delegates(&self) -> bool {
        let is_set = |choices: &Choices| choices.components[Level::Global as usize].is_set();
        self.file.is_some()
            || self.reproducible.value
            || self.collectives.iter().flatten().any(|choices| is_set(choices) || choices.algorithm.is_some())
    }
}

impl Choices {
    fn register(parameters: &mut Parameters, collective: Collective) -> Choices {
        let (release, dialect) = (parameters.release, parameters.release.dialect());
        let components = [Level::IntraNode, Level::InterNode, Level::Global].map(|level| {
            let default = match level {
                Level::Global => Component::Han,
                Level::InterNode if release.major < 5 && collective != Barrier => Component::Basic,
                _ => Component::Tuned,
            };
            let setting =
                parameters.integer(format!("coll_han_{collective}_dynamic_{level}_module"), default as i64);
            if level != Level::Global && !dialect.han_sub_levels {
                parameters.dismiss(setting.name(), "before 5.0, HAN is not on its own sub-communicators");
            }
            setting
        });
        let algorithms = Algorithm::all(collective, release);
        let algorithm = (dialect.han_algorithms && algorithms.len() > 1).then(|| {
            let names: Vec<&str> = algorithms.iter().map(|&algorithm| algorithm.into()).collect();
            parameters
                .choice(format!("coll_han_use_{collective}_algorithm"), &names)
                .map(|id| algorithms[id as usize])
        });
        let simple =
            matches!(collective, Allgather | Allreduce | Bcast | Gather | Reduce | Scatter).then(|| {
                parameters.switch(
                    format!("coll_han_use_simple_{collective}"),
                    collective == Gather && release.major >= 5,
                )
            });
        let segment_bytes = matches!(collective, Allreduce | Bcast | Reduce)
            .then(|| parameters.amount(format!("coll_han_{collective}_segsize"), 65536));
        let low_and_up = (collective == Allreduce || collective.is_rooted()).then(|| {
            let low_choices = LOW_PREFERENCES.len() - usize::from(release.major < 6);
            [("low", low_choices), ("up", UP_PREFERENCES.len())].map(|(side, choices)| {
                module_index(parameters, format!("coll_han_{collective}_{side}_module"), choices)
            })
        });
        Choices {
            components,
            algorithm: algorithm.filter(Setting::is_set),
            simple,
            segment_bytes,
            low_and_up,
        }
    }
}

/// Reads an index into HAN's fixed communicators. One that is out of range becomes `usize::MAX`.
fn module_index(parameters: &mut Parameters, name: String, choices: usize) -> Setting<usize> {
    let (text, release) = (parameters.text(&name).value, parameters.release);
    let is_name =
        release.major >= 5 && !text.is_empty() && !text.starts_with(|c: char| c.is_ascii_digit() || c == '-');
    let setting = if is_name {
        let number =
            Component::all(release).iter().position(|component| component.to_string() == text).unwrap_or(0);
        if text != "self" {
            let misread = format!("`{name}`: Open MPI reads the name `{text}` as the index {number}");
            parameters.report_on(&name, Diagnostic::error(misread).help("write the index, 0 or 1"));
        }
        parameters.text(&name).map(|_| number)
    } else if release.major >= 5 {
        parameters.text(&name).map(|text| value::integer(&text).0.max(0) as usize)
    } else {
        parameters.integer(&name, 0).map(|index| usize::try_from(index).unwrap_or(usize::MAX))
    };
    if setting.value >= choices {
        let crash = format!("`{name}` is out of range, so Open MPI crashes once HAN uses it");
        parameters
            .report_on(&name, Diagnostic::warning(crash).help(format!("write an index below {choices}")));
    } else if setting.value == 1 && name.ends_with("low_module") && release.major >= 6 {
        parameters.dismiss(&name, "index 1 asks for coll/sm, which 6.0 no longer has");
    } else if setting.value == 2 {
        parameters.dismiss(&name, "index 2 asks for coll/xhc, which is not modelled");
    }
    setting.map(|index| if index < choices { index } else { usize::MAX })
}
