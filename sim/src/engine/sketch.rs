//! What a program does, apart from how much, so that runs of different sizes can be compared without simulating them.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::mem::discriminant;
use std::sync::Arc;

use collsim_models::costs::{Costs, Transfer};
use collsim_models::{Cluster, Rank, Result};
use rustc_hash::FxHasher;

use super::Program;
use super::fresh_pages::Faults;
use super::script::{Action, Script, Step, witnesses};
use crate::comm::SendMode;

/// A program with fewer sends and receives is so quick to simulate that it needs no sketch.
const FEW_POSTS: u64 = 40_000;

/// Of the scripts of a few ranks.
#[derive(Clone, Debug)]
pub struct Sketch {
    /// A digest of their decisions and operations, with peers and protocols but without sizes.
    pub shape: u64,
    /// The bytes that each sends and works on in a shortened run, and the lengths of its loops.
    pub amounts: Vec<u64>,
}

impl Sketch {
    /// `None` for a small program, and if a rank does too much to write down or meets a hazard.
    pub fn of(cluster: &Arc<Cluster>, program: &dyn Program, root: Rank) -> Result<Option<Sketch>> {
        let ranks = cluster.ranks();
        let (typical, first) = (ranks / 3, Script::of(program, ranks / 3, ranks));
        if first.posts() * u64::from(ranks) < FEW_POSTS {
            return Ok(None);
        }
        let (costs, faults) = (Costs::new(cluster.clone(), program.working_set())?, Faults::new(cluster));
        let (mut shape, mut amounts) = (FxHasher::default(), Vec::new());
        let others = BTreeSet::from_iter(
            witnesses(root, ranks).into_iter().chain([0]).filter(|&rank| rank != typical),
        );
        let others = others.into_iter().map(|rank| (rank, Script::of(program, rank, ranks)));
        for (rank, script) in std::iter::once((typical, first)).chain(others) {
            if !script.is_whole() || !script.record.hazards.is_empty() {
                return Ok(None);
            }
            for decision in &script.record.decisions {
                (decision.choice.component, decision.choice.algorithm, &decision.reason).hash(&mut shape);
            }
            let [mut sent, mut worked] = [0u64; 2];
            for &Step { action, tag, bytes } in &script.steps {
                match action {
                    Action::Loop { length } => {
                        discriminant(&action).hash(&mut shape);
                        amounts.push(length);
                        continue;
                    }
                    Action::Send { to, mode, via } => {
                        let synchronous = mode == SendMode::Synchronous;
                        costs.key(&Transfer { from: rank, to, bytes, synchronous, via }).hash(&mut shape);
                        sent = sent.saturating_add(bytes);
                    }
                    Action::Allocate => faults.kind(bytes).hash(&mut shape),
                    _ => worked = worked.saturating_add(bytes),
                }
                (action, tag).hash(&mut shape);
            }
            amounts.extend([sent, worked]);
        }
        Ok(Some(Sketch { shape: shape.finish(), amounts }))
    }
}
