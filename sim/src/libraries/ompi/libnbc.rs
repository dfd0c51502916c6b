//! coll/libnbc: every non-blocking collective, as a schedule of rounds.

use super::halves_to_the_end;
use super::parameters::{Parameters, Setting};
use super::stack::{Component, Module, Pick, Site, Turn, run};
use crate::Collective::{self, *};
use crate::Operation;
use crate::algorithms::*;
use crate::comm::{Call, Comm, Task};

/// The collectives whose algorithm can be forced, with the names by id.
const FORCIBLE: [(Collective, &[&str]); 6] = [
    (Allgather, &["ignore", "linear", "recursive_doubling"]),
    (Allreduce, &["ignore", "ring", "binomial", "rabenseifner", "recursive_doubling"]),
    (Bcast, &["ignore", "linear", "binomial", "chain", "knomial"]),
    (Exscan, &["ignore", "linear", "recursive_doubling"]),
    (Reduce, &["ignore", "chain", "binomial", "rabenseifner"]),
    (Scan, &["ignore", "linear", "recursive_doubling"]),
];

/// The size from which the default choices count a buffer as long.
const LONG: u64 = 65536;

struct Libnbc {
    forced: Vec<(Collective, Setting<&'static str>)>,
    ignores_bcast_size: Setting<bool>,
    radix: Setting<u32>,
}

pub fn register(parameters: &mut Parameters) -> Box<dyn Component> {
    let mut forced = Vec::new();
    for (collective, names) in FORCIBLE {
        let id = parameters.choice(format!("coll_libnbc_i{collective}_algorithm"), names);
        if id.value != 0 {
            forced.push((collective, id.map(|id| names[id as usize])));
        }
    }
    let ignores_bcast_size = parameters.switch("coll_libnbc_ibcast_skip_dt_decision", true);
    let radix = parameters.amount("coll_libnbc_ibcast_knomial_radix", 4);
    if !forced.iter().any(|(_, algorithm)| algorithm.value == "knomial") {
        parameters.dismiss(radix.name(), "it needs coll_libnbc_ibcast_algorithm=knomial");
    }
    Box::new(Libnbc { forced, ignores_bcast_size, radix })
}

impl Component for Libnbc {
    fn offer<'a>(&'a self, _: &Site<'a>) -> Option<Box<dyn Module + 'a>> {
        Some(Box::new(self))
    }
}

impl Libnbc {
    /// The built-in choice and its ground.
    fn default_choice(&self, ranks: u32, call: &Call) -> (&'static str, &'static str) {
        let (is_short, can_halve) = (call.send.bytes() < LONG, can_halve(ranks, call));
        match call.collective {
            Bcast if ranks <= 4 => ("linear", "default for at most 4 ranks"),
            Bcast if self.ignores_bcast_size.value => ("binomial", "default for more than 4 ranks"),
            Bcast if is_short => ("binomial", "default for more than 4 ranks below 64 KiB"),
            Bcast => ("chain", "default from 64 KiB once coll_libnbc_ibcast_skip_dt_decision is off"),
            Reduce | Allreduce if !call.commutative => {
                ("binomial", "default for a non-commutative operation")
            }
            Reduce if can_halve => ("rabenseifner", "default for more than 2 ranks"),
            Reduce if ranks > 4 || is_short => ("binomial", "default for short buffers"),
            Reduce => ("chain", "default for few ranks from 64 KiB"),
            Allreduce if ranks < 4 || is_short || call.in_place() => {
                ("binomial", "default below 4 ranks, below 64 KiB or in place")
            }
            Allreduce if can_halve => ("rabenseifner", "default from 4 ranks and 64 KiB"),
            Allreduce => ("ring", "default for long buffers of few elements"),
            Barrier => ("dissemination", ""),
            ReduceScatter | ReduceScatterBlock => ("binomial", ""),
            _ => ("linear", ""),
        }
    }

    /// A forced algorithm, or what stands in for it where it does not apply.
    fn forced_choice(&self, forced: &'static str, ranks: u32, call: &Call) -> (&'static str, &'static str) {
        match (call.collective, forced) {
            (Allgather, "recursive_doubling") if !ranks.is_power_of_two() => {
                ("linear", "needs a power of two of ranks")
            }
            (Bcast, "knomial") if self.radix.value < 2 => ("linear", "needs a radix of at least 2"),
            (Reduce | Allreduce, "rabenseifner") if !can_halve(ranks, call) => {
                let instead = if call.collective == Reduce { "chain" } else { "ring" };
                (instead, "needs a commutative operation, and enough ranks and elements")
            }
            _ => (forced, ""),
        }
    }
}

fn can_halve(ranks: u32, call: &Call) -> bool {
    call.commutative && halves_to_the_end(ranks, call.send) && (ranks > 2 || call.collective == Allreduce)
}

impl Module for Libnbc {
    fn provides(&self, operation: Operation) -> bool {
        operation.nonblocking
    }

    fn call<'a>(&'a self, turn: Turn<'a, '_>) -> Task<'a> {
        let Turn { call, comm, .. } = turn;
        let forced =
            self.forced.iter().find(|(collective, _)| *collective == call.collective).map(|(_, name)| name);
        let (algorithm, ground) = match forced {
            Some(forced) => self.forced_choice(forced.value, comm.size(), &call),
            None => self.default_choice(comm.size(), &call),
        };
        let reason = || match forced {
            Some(forced) if ground.is_empty() => forced.to_string(),
            Some(forced) => format!("{forced}, but {} {ground}", forced.value),
            None => ground.into(),
        };
        let pick = Pick { algorithm, bytes: turn.block_bytes(), reason: &reason };
        let pieces_of = |bytes: u64| Pieces(call.send.bytes().div_ceil(bytes).max(1));
        let swapped = |shape| Tree::swapped(&comm, shape, call.root);
        match (call.collective, algorithm) {
            (Barrier, _) => run!(turn, pick, |comm, _| barrier::dissemination(comm)),
            (Bcast, "chain") => {
                let piece = match call.send.bytes() {
                    _ if forced.is_some() => 16384,
                    ..524288 => 8192,
                    _ => 32768,
                };
                let (tree, pieces) = (swapped(Shape::Chains(1)), pieces_of(piece));
                run!(turn, pick, |comm, call| bcast::in_rounds(comm, tree, call.recv, pieces))
            }
            (Bcast, _) => {
                let tree = match algorithm {
                    "binomial" => swapped(Shape::Binomial),
                    "knomial" => Tree::new(&comm, Shape::Knomial(self.radix.value), call.root),
                    _ => Tree::new(&comm, Shape::Flat, call.root),
                };
                run!(turn, pick, |comm, call| bcast::down(comm, tree, call.recv.segments(0)))
            }
            (Reduce, "rabenseifner") => run!(turn, pick, |comm, call| reduce::rabenseifner(comm, call)),
            (Reduce, "chain") => {
                if comm.size() > 1 && (call.root != 0 || call.in_place()) {
                    turn.reorders(pick);
                }
                let (tree, pieces) = (swapped(Shape::Chains(1)), pieces_of(8192));
                run!(turn, pick, |comm, call| reduce::in_rounds(comm, call, tree, pieces))
            }
            (Reduce, _) if call.commutative => run!(turn, pick, |comm, call| binomial_reduce(comm, call)),
            (Reduce, _) => {
                run!(turn, pick, |comm, call| reduce::by_way_of(comm, call, 0, async |call| binomial_reduce(
                    comm, call
                )
                .await))
            }
            (Allreduce, "ring") => {
                if comm.size() > 1 {
                    turn.reorders(pick);
                }
                run!(turn, pick, |comm, call| allreduce::ring_in_rounds(comm, call))
            }
            (Allreduce, "rabenseifner") => run!(turn, pick, |comm, call| allreduce::rabenseifner(comm, call)),
            (Allreduce, "binomial") => run!(turn, pick, |comm, call| binomial_allreduce(comm, call)),
            (Allreduce, _) => run!(turn, pick, |comm, call| allreduce::recursive_doubling(comm, call)),
            (ReduceScatter | ReduceScatterBlock, _) => {
                run!(turn, pick, |comm, call| binomial_reduce_scatter(comm, call))
            }
            (Scan | Exscan, "linear") => run!(turn, pick, |comm, call| scan::linear(comm, call)),
            (Scan | Exscan, _) => run!(turn, pick, |comm, call| scan::recursive_doubling(comm, call)),
            (Allgather, "recursive_doubling") => {
                run!(turn, pick, |comm, call| allgather::recursive_doubling(comm, call))
            }
            (Allgather, _) => {
                run!(turn, pick, |comm, call| allgather::direct(comm, call, allgather::Order::Ascending))
            }
            (Allgatherv, _) => {
                run!(turn, pick, |comm, call| allgather::direct(comm, call, allgather::Order::Opposed))
            }
            (Alltoall | Alltoallv | Alltoallw, _) if turn.swaps_in_place() => {
                let pick = Pick { algorithm: "in_place", ..pick };
                run!(turn, pick, |comm, call| alltoall::in_place(comm, call, alltoall::First::Right))
            }
            (Alltoall | Alltoallv | Alltoallw, _) => {
                let empties = if call.collective.is_vector() { Empties::Skipped } else { Empties::Sent };
                run!(turn, pick, |comm, call| alltoall::linear(
                    comm,
                    call,
                    alltoall::Order::Interleaved,
                    empties
                ))
            }
            (Gather | Gatherv, _) => run!(turn, pick, |comm, call| gather::direct(comm, call)),
            (Scatter | Scatterv, _) => {
                run!(turn, pick, |comm, call| scatter::linear(comm, call, 0, Empties::Sent))
            }
            (Pingpong | Sendrecv, _) => unreachable!("point-to-point calls reach no component"),
        }
    }
}

async fn binomial_reduce(comm: &Comm<'_>, call: &Call<'_>) {
    reduce::in_rounds(comm, call, Tree::swapped(comm, Shape::InOrderBinomial, call.root), Pieces(1)).await;
}

async fn binomial_allreduce(comm: &Comm<'_>, call: &Call<'_>) {
    binomial_reduce(comm, &call.rooted_at(0)).await;
    bcast::tree(comm, &call.rooted_at(0), Shape::Binomial, 0).await;
}

async fn binomial_reduce_scatter(comm: &Comm<'_>, call: &Call<'_>) {
    let sum = comm.scratch(call.send);
    binomial_reduce(comm, &Call { recv: *sum, root: 0, ..*call }).await;
    scatter::linear(comm, &Call { send: *sum, root: 0, ..*call }, 0, Empties::Sent).await;
}
