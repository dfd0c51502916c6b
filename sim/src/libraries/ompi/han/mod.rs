//! coll/han: splits a collective into calls within and between nodes, or hands it to another component.

mod alltoall;
mod blocks;
mod config;
mod dispatch;
mod hierarchy;
mod vectors;
mod whole;
mod withdrawals;

use std::cell::OnceCell;
use std::fmt;

use collsim_models::Buffers;
pub use withdrawals::Withdrawals;

use self::config::{Choices, Config};
use self::hierarchy::{Hierarchy, Set};
use super::parameters::{Parameters, Setting};
use super::segment_length;
use super::stack::{self, Module, Pick, Site, Turn};
use crate::Collective::{self, *};
use crate::Operation;
use crate::comm::{Buf, Call, HazardKind, Space, Task};
use crate::rules::han::{Algorithm, Component, Level, Rule};

pub fn register(parameters: &mut Parameters) -> Box<dyn stack::Component> {
    Box::new(Config::register(parameters))
}

/// Whether anything is set by which HAN could reach a component of low priority.
pub fn may_call_others(parameters: &Parameters) -> bool {
    parameters.names().any(|name| {
        name.starts_with("coll_han_") && (name.ends_with("_module") || name.ends_with("_filename"))
    })
}

/// A placement for which HAN's algorithms step aside.
#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
enum Unfit {
    #[strum(to_string = "every node has only one rank")]
    OnePerNode,
    #[strum(to_string = "the nodes have unequal numbers of ranks")]
    Uneven,
}

impl stack::Component for Config {
    fn offer<'a>(&'a self, site: &Site<'a>) -> Option<Box<dyn Module + 'a>> {
        if site.size == 1 || (site.level == Level::Global && !site.spans_nodes()) {
            return None;
        }
        let placement = site.cluster.placement();
        let unfit = (site.level == Level::Global).then(|| match placement.most_ranks_per_node() {
            1 => Some(Unfit::OnePerNode),
            most if u64::from(most) * u64::from(placement.nodes()) != u64::from(site.size) => {
                Some(Unfit::Uneven)
            }
            _ => None,
        });
        if unfit.flatten().is_some() {
            site.withdrawals.expect_some(site.size, self.delegates());
        }
        Some(Box::new(Han {
            config: self,
            site: site.clone(),
            unfit: unfit.flatten(),
            board: Default::default(),
            hierarchy: OnceCell::new(),
        }))
    }
}

struct Han<'a> {
    config: &'a Config,
    site: Site<'a>,
    unfit: Option<Unfit>,
    board: alltoall::Board,
    hierarchy: OnceCell<Hierarchy<'a>>,
}

/// What named the component for a call.
#[derive(Clone, Copy)]
enum Ground<'a> {
    Rule(&'a str, &'a Rule),
    Parameter(&'a Setting<i64>),
}

impl fmt::Display for Ground<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Ground::Rule(path, Rule { line, min_bytes, component, algorithm, .. }) => {
                let algorithm =
                    if *algorithm == Algorithm::Default { String::new() } else { format!(" @{algorithm}") };
                write!(f, "{path}:{line}, the rule `{min_bytes} {component}{algorithm}`")
            }
            Ground::Parameter(setting) => setting.fmt(f),
        }
    }
}

impl Module for Han<'_> {
    fn provides(&self, Operation { collective, nonblocking }: Operation) -> bool {
        let is_offered = collective != Allgatherv || self.site.level != Level::Global;
        !nonblocking && is_offered && self.config.collectives[collective as usize].is_some()
    }

    fn needs(&self, operation: Operation) -> bool {
        self.provides(operation)
    }

    fn call<'a>(&'a self, turn: Turn<'a, '_>) -> Task<'a> {
        let (collective, level, release) = (turn.call.collective, self.site.level, self.site.library.release);
        if let Some(unfit) =
            self.unfit.filter(|_| self.site.withdrawals.has_withdrawn(turn.comm.rank(), collective))
        {
            return turn.fall_back(&|| withdrawn(unfit));
        }
        let choices =
            self.config.collectives[collective as usize].as_ref().expect("HAN provides the collective");
        let bytes = compared_bytes(&turn);
        let rule = self.config.file.as_ref().and_then(|file| {
            Some(Ground::Rule(
                &file.path,
                file.rules.find(collective, level, turn.comm.size().into(), bytes)?,
            ))
        });
        let ground = rule.unwrap_or(Ground::Parameter(&choices.components[level as usize]));
        let component = match ground {
            Ground::Rule(_, rule) => Some(rule.component),
            Ground::Parameter(number) => usize::try_from(number.value)
                .ok()
                .and_then(|number| Component::all(release).get(number).copied()),
        };
        if component == Some(Component::Han) && level == Level::Global {
            return self.choose_algorithm(turn, choices, ground, bytes);
        }
        match component.and_then(|component| turn.below(component.into())) {
            Some(_) if collective == Allreduce && !release.dialect().han_delegates_allreduce => {
                let pick = Pick { algorithm: "intra", bytes, reason: &|| ground.to_string() };
                turn.fail(
                    pick,
                    HazardKind::Crash,
                    "this release runs HAN's code on the other component's state",
                )
            }
            Some(layer) => turn.hand_to(layer, &|| format!("HAN hands the call over by {ground}")),
            None => turn.fall_back(&|| {
                format!("HAN falls back, as {ground} names no component below it that can serve")
            }),
        }
    }
}

fn withdrawn(unfit: Unfit) -> String {
    format!("HAN withdraws for good, as {unfit}")
}

/// Splitting a communicator takes an allgather of two integers, which a tuned rule can break.
fn can_split(turn: &Turn) -> bool {
    let integers = |count: u32| Buf::new(Space::OUTPUT, count.into(), 4);
    !turn
        .with(turn.comm, Call::new(Allgather, integers(2), integers(2 * turn.comm.size())))
        .outlook_below()
        .returns_error
}

/// The size that HAN's rules are matched against.
fn compared_bytes(turn: &Turn) -> u64 {
    match turn.call.collective {
        Alltoallv | Gatherv | Scatterv => 0,
        Allgatherv => {
            let blocks = turn.call.recv_blocks(&turn.comm);
            (0..turn.comm.size()).map(|rank| blocks.block(rank).bytes()).max().unwrap_or(0)
        }
        _ => turn.block_bytes(),
    }
}

impl<'h> Han<'h> {
    fn choose_algorithm<'a>(
        &'a self,
        turn: Turn<'a, '_>,
        choices: &Choices,
        ground: Ground,
        bytes: u64,
    ) -> Task<'a> {
        let collective = turn.call.collective;
        let asked = match ground {
            _ if collective.reduces() && self.config.reproducible.value => {
                (Algorithm::Reproducible, Some(&self.config.reproducible as &dyn fmt::Display))
            }
            _ if let Some(forced) = &choices.algorithm => (forced.value, Some(forced as _)),
            Ground::Rule(_, rule) => (rule.algorithm, None),
            Ground::Parameter(_) => (Algorithm::Default, None),
        };
        let simple = choices.simple.as_ref().filter(|_| asked.0 == Algorithm::Default);
        let algorithm = match asked.0 {
            Algorithm::Default if simple.is_some_and(|simple| simple.value) => Algorithm::Simple,
            Algorithm::Default => Algorithm::all(collective, self.site.library.release)[1],
            algorithm => algorithm,
        };
        let is_fixed = algorithm == Algorithm::Intra || collective == Reduce;
        let modules = choices.low_and_up.as_ref().filter(|_| is_fixed);
        let segment_bytes = choices.segment_bytes.as_ref().filter(|_| algorithm == Algorithm::Intra);
        let reason = || {
            let parts = [
                (!matches!(ground, Ground::Parameter(setting) if !setting.is_set()))
                    .then(|| ground.to_string()),
                asked.1.map(ToString::to_string),
                simple.map(ToString::to_string),
                segment_bytes.map(ToString::to_string),
            ];
            let modules =
                modules.into_iter().flatten().filter(|module| module.is_set()).map(ToString::to_string);
            parts.into_iter().flatten().chain(modules).collect::<Vec<_>>().join(", ")
        };
        let pick = Pick { algorithm: algorithm.into(), bytes, reason: &reason };

        if algorithm == Algorithm::Reproducible {
            let reason = || format!("HAN's reproducible algorithm is flat, by {}", reason());
            return match turn.below("tuned").or_else(|| turn.below("basic")) {
                Some(layer) => turn.hand_to(layer, &reason),
                None => turn.fall_back(&reason),
            };
        }
        if let Some(obstacle) = self.obstacle(&turn) {
            return turn.fall_back(&|| format!("HAN falls back, as {obstacle}"));
        }
        if self.unfit != Some(Unfit::OnePerNode) && !can_split(&turn) {
            let cause = "the allgather that builds HAN's communicators returns an error";
            return match turn.quirks().han_ignores_failed_split(is_fixed) {
                true => turn.fail(pick, HazardKind::Crash, cause),
                false => turn.fall_back(&|| format!("HAN falls back, as {cause}")),
            };
        }
        match self.unfit {
            Some(Unfit::Uneven) if matches!(collective, Allreduce | Barrier) => {}
            Some(unfit) => return self.withdraw(turn, pick, unfit),
            None => {}
        }
        let set = match modules.map(|modules| modules.each_ref().map(|module| module.value)) {
            Some([usize::MAX, _] | [_, usize::MAX]) => {
                return turn.fail(pick, HazardKind::Crash, "the index of a sub-communicator is out of range");
            }
            Some([low, up]) => Set::Fixed { low, up },
            None => Set::Ruled,
        };
        dispatch::start(
            self,
            turn,
            pick,
            set,
            segment_bytes.map(|bytes| segment_length(bytes.value, turn.call.send)),
        )
    }

    /// What keeps HAN from this one call.
    fn obstacle(&self, turn: &Turn) -> Option<&'static str> {
        Some(match turn.call.collective {
            Allreduce | Reduce if !turn.call.commutative => "the operation is not commutative",
            Alltoall | Alltoallv if !self.config.maps_memory => {
                "its algorithm needs XPMEM (`--mca smsc xpmem`)"
            }
            Alltoall | Alltoallv if turn.swaps_in_place() => "its algorithm cannot work in place",
            Alltoall | Alltoallv if self.site.cluster.buffers() == Buffers::Gpu => {
                "the buffers are on the GPU"
            }
            Alltoall | Alltoallv if self.unfit.is_none() && !self.hierarchy().is_consecutive => {
                "the ranks of a node are not consecutive"
            }
            Alltoallv if turn.call.offsets.is_none() && turn.block_bytes() >= self.config.alltoallv_limit => {
                alltoall::LONG_BLOCKS
            }
            _ => return None,
        })
    }

    fn withdraw<'a>(&'a self, turn: Turn<'a, '_>, pick: Pick, unfit: Unfit) -> Task<'a> {
        let (collective, quirks) = (turn.call.collective, turn.quirks());
        if quirks.han_falls_back_through_top() && !turn.is_top_for(collective) {
            let cause = format!(
                "{unfit}, and HAN's fallback leads through the component above it back to HAN, without end"
            );
            return turn.fail(pick, HazardKind::Crash, &cause);
        }
        let mistaken_for = match collective {
            Allreduce if quirks.han_falls_back_through_top() => turn.top_of_others(Reduce),
            Barrier if quirks.han_falls_back_through_top() => turn.top_of_others(Bcast),
            _ => None,
        };
        if let Some(other @ ("adapt" | "sync")) = mistaken_for.filter(|_| turn.outlook_below().reads_state) {
            let cause = format!("{unfit}, and this release runs the fallback on the state of coll/{other}");
            return turn.fail(pick, HazardKind::Crash, &cause);
        }
        let is_total = unfit == Unfit::OnePerNode
            || ((collective, pick.algorithm) == (Scatter, "simple") && quirks.han_scatter_withdraws_all());
        let affected = |&other: &Collective| is_total || (other == collective && turn.is_top_for(other));
        for other in Collective::MPI.iter().copied().filter(affected) {
            self.site.withdrawals.withdraw(turn.comm.rank(), other);
        }
        turn.fall_back(&|| withdrawn(unfit))
    }

    fn hierarchy(&self) -> &Hierarchy<'h> {
        self.hierarchy.get_or_init(|| Hierarchy::new(self.site.clone()))
    }
}
