//! coll/adapt: broadcast and reduce in which each segment moves on as soon as it is ready.

use super::parameters::{Parameters, Setting};
use super::segment_length;
use super::stack::{Component, Module, Pick, Site, Turn, run};
use crate::Collective::{self, Bcast, Reduce};
use crate::Operation;
use crate::algorithms::streamed::{self, Windows};
use crate::algorithms::{Shape, Tree};
use crate::comm::{HazardKind, SendMode, Task};
use crate::rules::han;

/// By id. Id 0 was meant to choose by size, and was never built.
const TREES: [(&str, Shape); 7] = [
    ("tuned", Shape::Flat),
    ("binomial", Shape::Binomial),
    ("in_order_binomial", Shape::InOrderBinomial),
    ("binary", Shape::Dealt(2)),
    ("pipeline", Shape::Chains(1)),
    ("chain", Shape::Chains(4)),
    ("linear", Shape::Dealt(32)),
];

struct Adapt {
    bcast: Stream,
    reduce: Stream,
}

struct Stream {
    algorithm: Setting<i64>,
    segment_bytes: Setting<u32>,
    windows: Windows,
}

impl Stream {
    fn register(parameters: &mut Parameters, collective: Collective, segment_bytes: u32) -> Stream {
        let name = |suffix: &str| format!("coll_adapt_{collective}_{suffix}");
        let is_synchronous = parameters.switch(name("synchronous_send"), true).value;
        let windows = Windows {
            sends: parameters.amount(name("max_send_requests"), 2).value,
            receives: parameters.amount(name("max_recv_requests"), 3).value,
            first_sends: if is_synchronous { SendMode::Synchronous } else { SendMode::Standard },
        };
        let algorithm = parameters.integer(name("algorithm"), 1);
        Stream { algorithm, segment_bytes: parameters.amount(name("segment_size"), segment_bytes), windows }
    }
}

pub fn register(parameters: &mut Parameters) -> Box<dyn Component> {
    parameters.harmless("coll_adapt_", &["verbose"]);
    for pool in ["coll_adapt_context_free_list_", "coll_adapt_inbuf_free_list_"] {
        parameters.inert(pool, &["min", "max", "inc"], "memory pools are not modelled");
    }
    let bcast = Stream::register(parameters, Bcast, 0);
    Box::new(Adapt { bcast, reduce: Stream::register(parameters, Reduce, 163740) })
}

impl Component for Adapt {
    fn offer<'a>(&'a self, site: &Site<'a>) -> Option<Box<dyn Module + 'a>> {
        (site.size > 1).then(|| Box::new(self) as _)
    }
}

impl Module for Adapt {
    fn provides(&self, operation: Operation) -> bool {
        han::Component::Adapt.has(operation.collective)
    }

    fn needs(&self, operation: Operation) -> bool {
        operation.collective == Reduce
    }

    fn call<'a>(&'a self, turn: Turn<'a, '_>) -> Task<'a> {
        let Turn { call, comm, .. } = turn;
        if call.collective == Reduce && !call.commutative {
            return turn.fall_back(&|| "adapt passes on non-commutative operations".into());
        }
        let Stream { algorithm, segment_bytes, windows } =
            if call.collective == Bcast { &self.bcast } else { &self.reduce };
        let id = usize::try_from(algorithm.value).ok().filter(|&id| id < TREES.len()).unwrap_or(1);
        let reason = || format!("{algorithm}, {segment_bytes}");
        let pick = Pick { algorithm: TREES[id].0, bytes: call.send.bytes(), reason: &reason };
        if id == 0 {
            return turn.fail(pick, HazardKind::Error, "algorithm 0 is not implemented");
        }
        if call.collective == Reduce && algorithm.value == TREES.len() as i64 {
            return turn.fail(pick, HazardKind::Crash, "this id passes the range check but has no tree");
        }
        if windows.sends == 0 || windows.receives == 0 {
            return turn.fail(pick, HazardKind::Hang, "a limit of 0 requests lets no segment start");
        }
        let (tree, segment) =
            (Tree::new(&comm, TREES[id].1, call.root), segment_length(segment_bytes.value, call.send));
        match call.collective {
            Bcast => run!(turn, pick, |comm, call| streamed::bcast(
                comm,
                tree,
                call.recv.segments(segment),
                *windows
            )),
            _ => run!(turn, pick, |comm, call| streamed::reduce(comm, call, tree, segment, *windows)),
        }
    }
}
