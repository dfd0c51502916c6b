//! The links that a call keeps busiest.

use std::collections::BTreeMap;

use collsim_models::costs::Costs;
use collsim_models::{Result, Time};
use collsim_sim::engine::trace::Trace;

use crate::Case;

/// Of one kind. Those after the first are named only if they stand out from the rest by this factor.
const MOST_NAMED: usize = 3;
const STANDS_OUT: f64 = 1.1;

#[derive(Clone, Debug, PartialEq)]
pub struct LinkUse {
    /// Up to the first blank, it is what `slow` and `failed` take.
    pub name: String,
    /// The share of the call's time that its bytes take at the link's rate.
    pub busy: f64,
    /// Links of its kind that the call uses, and the mean of their shares.
    pub alike: u32,
    pub mean_busy: f64,
}

/// The busiest of each kind, from a weighted sum of traces.
pub(super) fn busiest(case: &Case, traces: &[(&Trace, f64)], time: Time) -> Result<Vec<LinkUse>> {
    let costs = Costs::new(case.cluster.clone(), case.call.working_set())?;
    let (last, _) = traces[traces.len() - 1];
    let mut kinds = BTreeMap::<String, Vec<(f64, u32)>>::new();
    for (&link, &least) in &last.busy_links {
        let busy: f64 =
            traces.iter().map(|(trace, weight)| trace.busy_links.get(&link).unwrap_or(&0.0) * weight).sum();
        // Sampled steps may meet a link more often than their turn.
        let share = (busy.max(least) / time.0 as f64).min(1.0);
        if busy > 0.0 {
            kinds.entry(kind(&costs.link_name(link))).or_default().push((share, link));
        }
    }
    let mut all = Vec::new();
    for mut links in kinds.into_values() {
        // Links that differ only by rounding come in the order of their numbers.
        links.sort_by_key(|&(busy, link)| (std::cmp::Reverse((busy * 1e9).round() as u64), link));
        let (alike, mean_busy) =
            (links.len() as u32, links.iter().map(|(busy, _)| busy).sum::<f64>() / links.len() as f64);
        let rest = links[MOST_NAMED.min(links.len() - 1)].0;
        let named =
            (0..MOST_NAMED).zip(links).filter(|&(place, (busy, _))| place == 0 || busy > STANDS_OUT * rest);
        all.extend(named.map(|(_, (busy, link))| LinkUse {
            name: costs.link_name(link),
            busy,
            alike,
            mean_busy,
        }));
    }
    all.sort_by(|a, b| b.busy.total_cmp(&a.busy));
    Ok(all)
}

/// A link's name without its numbers and its direction.
fn kind(name: &str) -> String {
    let (kind, address) = name.split_once(':').unwrap_or((name, ""));
    let ends = address.split('/').take(2).filter(|_| kind == "link");
    let mut ends = Vec::from_iter(ends.map(|end| end.replace(|c: char| c.is_ascii_digit(), "")));
    ends.sort();
    format!("{kind} {}", ends.join(" "))
}
