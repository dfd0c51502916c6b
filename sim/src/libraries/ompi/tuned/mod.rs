//! coll/tuned: picks a flat algorithm by a forced parameter, a rule file or its built-in table.

mod dispatch;
mod fixed;

use std::fmt;

use super::parameters::{Parameters, RuleFile, Setting};
use super::stack::{COLLECTIVES, Component, Module, Outlook, Site, Turn};
use crate::Collective::{self, *};
use crate::Operation;
use crate::comm::Task;
use crate::rules::Span;
use crate::rules::han::{self, Level};
use crate::rules::tuned::{
    Block, Choice, Distribution, FILE_PARAMETER, Rule, SWITCH_PARAMETER, Traits, TunedRules, algorithm_names,
};

struct Tuned {
    /// By collective; only those that are in force.
    forced: [Option<Forced>; COLLECTIVES],
    file: Option<RuleFile<TunedRules>>,
    bcast_radix: u32,
    alltoall_window: u32,
    scatter_blocking_every: u32,
}

struct Forced {
    choice: Choice,
    /// The parameters that the user set, with their sources.
    settings: String,
}

pub fn register(parameters: &mut Parameters) -> Box<dyn Component> {
    parameters.harmless("coll_tuned_", &["verbose"]);
    let unused = "no decision uses it";
    parameters.inert(
        "coll_tuned_alltoall_",
        &["small_msg", "intermediate_msg", "large_msg", "min_procs"],
        unused,
    );
    parameters.inert("coll_tuned_scatter_", &["intermediate_msg", "large_msg", "min_procs"], unused);
    let is_dynamic = parameters.switch(SWITCH_PARAMETER, false);
    let mut tuned = Tuned {
        forced: Default::default(),
        file: parameters.rule_file(
            &is_dynamic,
            FILE_PARAMETER,
            |preloaded| preloaded.tuned.take(),
            TunedRules::read,
            TunedRules::lint,
        ),
        bcast_radix: parameters.amount("coll_tuned_bcast_algorithm_knomial_radix", 4).value,
        alltoall_window: parameters.amount("coll_tuned_alltoall_algorithm_max_requests", 0).value,
        scatter_blocking_every: parameters.amount("coll_tuned_scatter_algorithm_max_requests", 0).value,
    };
    let fanouts =
        ["tree", "chain"].map(|kind| parameters.amount(format!("coll_tuned_init_{kind}_fanout"), 4).value);
    for &collective in Collective::MPI {
        if !algorithm_names(collective, parameters.release).is_empty() {
            tuned.forced[collective as usize] =
                Forced::register(parameters, collective, &is_dynamic, fanouts);
        }
    }
    if let Some(forced) = &mut tuned.forced[Alltoall as usize] {
        forced.choice.max_requests = Some(tuned.alltoall_window);
    }
    Box::new(tuned)
}

impl Forced {
    fn register(
        parameters: &mut Parameters,
        collective: Collective,
        is_dynamic: &Setting<bool>,
        [tree_fanout, chain_fanout]: [u32; 2],
    ) -> Option<Forced> {
        let (base, names) =
            (format!("coll_tuned_{collective}_algorithm"), algorithm_names(collective, parameters.release));
        parameters.harmless(&base, &["_count"]);
        let algorithm = parameters.choice(&base, names);
        let (name, release) = (names[algorithm.value as usize], parameters.release);
        if !is_dynamic.value && algorithm.value != 0 {
            parameters.dismiss(&base, format!("forcing an algorithm needs {}=1", is_dynamic.name()));
        }
        let in_force = is_dynamic.value && algorithm.value != 0;
        let mut settings = algorithm.to_string();
        let mut option = |suffix: &str, default: u32, is_used: bool| {
            let setting = parameters.amount(format!("{base}_{suffix}"), default);
            if !in_force {
                parameters
                    .dismiss(setting.name(), format!("it applies only to an algorithm forced by {base}"));
            } else if !is_used {
                parameters.dismiss(setting.name(), format!("{name} does not use it"));
            } else if setting.is_set() {
                settings += &format!(", {setting}");
            }
            setting.value
        };
        let mut choice = Choice { algorithm: algorithm.value, ..Choice::default() };
        if !matches!(collective, Alltoallv | Barrier | Exscan | Scan) {
            let traits = Traits::of(collective, algorithm.value, release);
            choice.segment_bytes = option("segmentsize", 0, traits.uses_segments);
            let tree = option("tree_fanout", tree_fanout, traits.uses_fanout && collective == Allgather);
            let chain = option("chain_fanout", chain_fanout, traits.uses_fanout && collective != Allgather);
            choice.fanout = if collective == Allgather { tree } else { chain };
            if collective == Reduce {
                choice.max_requests = Some(option("max_requests", 0, traits.uses_max_requests));
            }
        }
        in_force.then_some(Forced { choice, settings })
    }
}

impl Component for Tuned {
    fn offer<'a>(&'a self, site: &Site<'a>) -> Option<Box<dyn Module + 'a>> {
        if site.size < 2 {
            return None;
        }
        let distribution = match site.level {
            _ if !site.spans_nodes() => Distribution::SingleNode,
            Level::InterNode => Distribution::OnePerNode,
            _ => Distribution::Any,
        };
        let blocks = std::array::from_fn(|index| {
            self.file.as_ref()?.rules.block(Collective::MPI[index], site.size.into(), distribution)
        });
        Some(Box::new(Deciding { tuned: self, blocks, table: fixed::Table::for_ranks(site.size) }))
    }
}

/// Tuned on a communicator of known size.
struct Deciding<'a> {
    tuned: &'a Tuned,
    blocks: [Option<&'a Block>; COLLECTIVES],
    table: fixed::Table,
}

/// Where a choice came from.
#[derive(Clone, Copy)]
enum Ground<'a> {
    Forced(&'a Forced),
    Rule(&'a str, &'a Rule),
    Fixed(&'static fixed::Row),
    /// Scan and exscan have no fixed decision.
    Default,
}

impl fmt::Display for Ground<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let range = |span: Span| match span {
            Span { min, max: u64::MAX } => format!("{min} or more"),
            Span { min, max } if min == max => min.to_string(),
            Span { min, max } => format!("{min} to {max}"),
        };
        match *self {
            Ground::Forced(forced) => write!(f, "forced by {}", forced.settings),
            Ground::Rule(path, rule) => {
                write!(f, "{path}:{}, the rule for {} bytes", rule.line, range(rule.bytes))
            }
            Ground::Fixed(row) => {
                write!(f, "fixed decision for {} ranks and {} bytes", range(row.ranks), range(row.bytes))
            }
            Ground::Default => f.write_str("no rule applies, and there is no fixed decision"),
        }
    }
}

impl Deciding<'_> {
    fn is_dynamic(&self, collective: Collective) -> bool {
        self.tuned.forced[collective as usize].is_some() || self.blocks[collective as usize].is_some()
    }

    /// The choice, its ground, and the size that was compared. The file and the table compare different sizes.
    fn choose(&self, turn: &Turn) -> (Choice, Ground<'_>, u64) {
        let (Turn { call, comm, .. }, tuned) = (turn, self.tuned);
        let (collective, ranks) = (call.collective, u64::from(comm.size()));
        let fixed_bytes = match collective {
            Alltoallv => 0,
            ReduceScatter => call.send.bytes(),
            _ => turn.block_bytes(),
        };
        let file_bytes = match collective {
            Allgather | Alltoall | Gather | ReduceScatterBlock | Scatter => fixed_bytes * ranks,
            Exscan | Scan => u64::from(call.send.element) * ranks,
            _ => fixed_bytes,
        };
        let forced = tuned.forced[collective as usize].as_ref();
        let forced = forced.map(|forced| (forced.choice, Ground::Forced(forced), fixed_bytes));
        let ruled = self.blocks[collective as usize].and_then(|block| {
            let rule = block.find(file_bytes).filter(|rule| rule.choice.algorithm != 0)?;
            let inherits_window = turn.release().dialect().tuned_version_2;
            let max_requests = rule.choice.max_requests.or(inherits_window.then_some(tuned.alltoall_window));
            Some((
                Choice { max_requests, ..rule.choice },
                Ground::Rule(&tuned.file.as_ref()?.path, rule),
                file_bytes,
            ))
        });
        let dynamic =
            if turn.quirks().tuned_file_beats_forced() { ruled.or(forced) } else { forced.or(ruled) };
        dynamic.unwrap_or_else(|| {
            let row = self.table.find(collective, call.commutative, fixed_bytes);
            let choice = Choice {
                algorithm: row.map_or(1, |row| row.algorithm),
                fanout: if collective == Bcast { 0 } else { turn.quirks().fixed_fanout() },
                segment_bytes: 0,
                max_requests: (collective == Alltoall).then_some(tuned.alltoall_window),
            };
            (choice, row.map_or(Ground::Default, Ground::Fixed), fixed_bytes)
        })
    }
}

impl Module for Deciding<'_> {
    fn provides(&self, Operation { collective, nonblocking }: Operation) -> bool {
        let needs_a_choice = matches!(collective, Exscan | Scan);
        !nonblocking
            && han::Component::Tuned.has(collective)
            && (!needs_a_choice || self.is_dynamic(collective))
    }

    fn foresee(&self, turn: &Turn) -> Outlook {
        let (collective, id) = (turn.call.collective, self.choose(turn).0.algorithm);
        let is_linear = id == 1 || dispatch::stands_in_linear(turn, id);
        Outlook {
            returns_error: dispatch::error(turn, id).is_some(),
            reads_state: is_linear || self.is_dynamic(collective),
        }
    }

    fn call<'a>(&'a self, turn: Turn<'a, '_>) -> Task<'a> {
        let (choice, ground, bytes) = self.choose(&turn);
        dispatch::start(self.tuned, turn, choice, bytes, &|| ground.to_string())
    }
}
