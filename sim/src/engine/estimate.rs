//! How big a simulation will be, from running a few ranks alone with every request complete at once.

use super::Rigour;
use crate::comm::{Collectives, Group, Sampling, Solo, WorldCall, alone, alone_in};

/// Ranks that stand for all. A prime number of them does not fall into step with the ranks of a node.
const SAMPLED_RANKS: u32 = 7;

/// Rough figures for all ranks together.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    pub messages: f64,
    /// Those of a run with the fewest steps in its long loops.
    pub sampled_messages: f64,
    /// The most that are in flight at once.
    pub open_messages: f64,
    pub strands: f64,
}

pub fn estimate(library: &dyn Collectives, call: &WorldCall) -> Load {
    estimate_in(library, call, &Group::world(call.ranks()), Rigour::Checked)
}

/// A root, which may do far more than the others, counts once; the other sampled ranks stand for the rest.
pub fn estimate_in(library: &dyn Collectives, call: &WorldCall, group: &Group, rigour: Rigour) -> Load {
    let (ranks, root) = (call.ranks(), call.spec().root);
    let others = (1..=SAMPLED_RANKS).map(|k| (root + k * (ranks / (SAMPLED_RANKS + 1)) + k) % ranks);
    let weight_of_others = f64::from(ranks - 1) / f64::from(SAMPLED_RANKS);
    let mut load = Load::default();
    for (rank, weight) in others.map(|rank| (rank, weight_of_others)).chain([(root, 1.0)]) {
        let solo = |kept: &[(u64, u64)]| {
            let sampling =
                Sampling { shortest: rigour.shortest_loop(), kept: kept.iter().copied().collect() };
            alone_in(library, call.arguments(rank), rank, group, sampling)
        };
        let least = solo(&[]);
        let sampled = least.sends as f64;
        // Two more steps in one loop tell what each of its steps adds.
        let left_out = least.loops.iter().map(|seen| {
            let fewest = Sampling::fewest(seen.length);
            (solo(&[(seen.length, fewest + 2)]).sends as f64 - sampled) * (seen.length - fewest) as f64 / 2.0
        });
        load.messages += weight * (sampled + left_out.sum::<f64>());
        load.sampled_messages += weight * sampled;
        // A message is posted twice.
        load.open_messages += weight * least.most_open as f64 / 2.0;
        load.strands += weight * (1 + least.most_strands) as f64;
    }
    load
}

/// Rank 0's share of a call, with its loops shortened as in a rough simulation.
pub fn preview(library: &dyn Collectives, call: &WorldCall) -> Solo {
    alone(library, call.arguments(0), 0, call.ranks(), Sampling::least(Rigour::Rough.shortest_loop()))
}
