//! How big a simulation will be, from running a few ranks alone with every request complete at once.

use collsim_models::Rank;

use crate::comm::{Collectives, Record, Sampling, WorldCall, alone};

/// Ranks that stand for all. A prime number of them does not fall into step with the ranks of a node.
const SAMPLED_RANKS: u32 = 7;

/// Rough figures for all ranks together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub messages: u64,
    /// The most that are in flight at once.
    pub open: u64,
}

/// A root, which may do far more than the others, counts once; the other sampled ranks stand for the rest.
pub fn estimate(library: &dyn Collectives, call: &WorldCall) -> Load {
    let (ranks, root) = (u64::from(call.ranks()), call.spec().root);
    let solo = |rank: Rank, kept: &[(u64, u64)]| {
        let sampling = Sampling { shortest: 1000, kept: kept.iter().copied().collect() };
        alone(library, call.arguments(rank), rank, call.ranks(), sampling)
    };
    let load_of = |rank: Rank| {
        let least = solo(rank, &[]);
        // Two more steps in one loop tell what each of its steps adds.
        let left_out = least.loops.iter().map(|seen| {
            let fewest = Sampling::fewest(seen.length);
            let added = solo(rank, &[(seen.length, fewest + 2)])
                .record
                .messages
                .saturating_sub(least.record.messages);
            added.saturating_mul((seen.length - fewest) / 2)
        });
        (left_out.fold(least.record.messages, u64::saturating_add), least.most_open)
    };
    let sampled = (1..=SAMPLED_RANKS).map(|k| {
        (u64::from(root) + u64::from(k) * ranks / u64::from(SAMPLED_RANKS + 1) + u64::from(k)) % ranks
    });
    let (mut messages, mut open) = load_of(root);
    for (sent, posted) in sampled.map(|rank| load_of(rank as Rank)) {
        messages = messages.saturating_add(sent.saturating_mul(ranks - 1) / u64::from(SAMPLED_RANKS));
        open += posted * (ranks - 1) / u64::from(SAMPLED_RANKS);
    }
    // A message is posted twice.
    Load { messages, open: open / 2 }
}

/// What rank 0 decides in a call, and a digest of its messages that tells two calls apart.
pub fn preview(library: &dyn Collectives, call: &WorldCall) -> (Record, u64) {
    let sampling = Sampling { shortest: 32, kept: Default::default() };
    let solo = alone(library, call.arguments(0), 0, call.ranks(), sampling);
    (solo.record, solo.digest)
}
