//! The few points of a sweep that its report looks into.

use collsim_models::Result;
use rayon::prelude::*;

use crate::diagnosis::Diagnosis;
use crate::{Case, Effort, Point, Results};

/// Of all traces together, and of one. These take a few seconds.
const ALL_MESSAGES: u64 = 6_000_000;
const MESSAGES: u64 = 1_000_000;
const MOST_VARIANTS: usize = 8;

impl Results {
    /// For each collective, its first variants on the largest job and size at which all are cheap to trace.
    /// `cases` are those that gave these results.
    pub fn highlights(&self, cases: &[Case], effort: &Effort) -> Result<Vec<(&Point, Diagnosis)>> {
        if self.missing > 0 {
            return Ok(Vec::new());
        }
        let mut order =
            Vec::from_iter(cases.iter().zip(&self.points).filter(|(_, point)| point.time.is_some()));
        let call = |point: &Point| (point.operation, point.nodes, point.size);
        order.sort_by_key(|(_, point)| std::cmp::Reverse(call(point)));
        let collectives = || order.chunk_by(|a, b| a.1.operation == b.1.operation);
        let allowance = ALL_MESSAGES / collectives().count().max(1) as u64;
        let is_cheap = |variants: &&[(&Case, &Point)]| {
            let messages = || variants.iter().map(|(_, point)| point.record.messages.max(point.ranks.into()));
            messages().all(|messages| messages <= MESSAGES) && messages().sum::<u64>() <= allowance
        };
        let chosen = collectives().filter_map(|points| {
            let calls = points.chunk_by(|a, b| call(a.1) == call(b.1));
            calls.map(|variants| &variants[..variants.len().min(MOST_VARIANTS)]).find(is_cheap)
        });
        let found: Vec<Result<_>> = Vec::from_iter(chosen.flatten())
            .into_par_iter()
            .map(|&(case, point)| Ok(case.diagnose(point, effort)?.map(|(diagnosis, _)| (point, diagnosis))))
            .collect();
        found.into_iter().filter_map(Result::transpose).collect()
    }
}
