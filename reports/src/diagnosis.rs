//! Why a call is slow, in words and tables.

use collsim_models::Time;
use collsim_scenarios::diagnosis::{Coverage, Diagnosis, LinkUse};
use collsim_sim::engine::trace::{Cause, Level};
use serde_json::{Value, json};
use strum::VariantArray;

use crate::table::percent;
use crate::{Cell, Format, Table};

/// For people, links are left out that are busy for less than this share of the busiest one's time.
const IDLE: f64 = 0.2;

fn share(diagnosis: &Diagnosis, counts: impl Fn(Level, Cause) -> bool) -> f64 {
    let parts = diagnosis.shares.iter().filter(|&&(level, cause, _)| counts(level, cause));
    parts.map(|&(.., time)| time).sum::<Time>().0 as f64 / diagnosis.time.0.max(1) as f64
}

/// The largest part of the critical path, and the distance from the bound.
pub fn conclusion(diagnosis: &Diagnosis) -> Vec<String> {
    let (time, mut lines) = (diagnosis.time, Vec::new());
    if let Some(&(level, cause, _)) = diagnosis.shares.iter().max_by_key(|&&(.., time)| time) {
        let place = match level {
            _ if cause == Cause::Waiting => "for other ranks",
            Level::Rank => "on the ranks",
            Level::Node => "within nodes",
            Level::NvLink => "on NVLink",
            Level::Switch => "between nodes on one switch",
            Level::Fabric => "across switches",
        };
        let largest = percent(share(diagnosis, |a, b| (a, b) == (level, cause)));
        lines.push(format!(
            "One call takes {time:.2} until the last rank ends; {largest} of that is {cause} {place}."
        ));
    }
    if let Some(bound) = &diagnosis.bound {
        let (factor, least, reason) = (time.0 as f64 / bound.time.0 as f64, bound.time, &bound.reason);
        lines.push(format!("That is {factor:.2} times the hardware's lower bound of {least:.2}: {reason}."));
    }
    if let Some((rank, share)) = diagnosis.busiest_rank.filter(|&(_, share)| share >= 0.25) {
        lines.push(format!("Rank {rank} and its messages are {} of the critical path.", percent(share)));
    }
    lines
}

/// What the trace left out.
pub fn caveats(diagnosis: &Diagnosis) -> Vec<String> {
    let Coverage { shortened_loops, only_rank, .. } = diagnosis.coverage;
    let lost = diagnosis.shares.is_empty() && diagnosis.time > Time::ZERO;
    [
        shortened_loops.then(|| {
            "The call is too large to trace whole: the shares are scaled up from shorter loops.".into()
        }),
        only_rank.map(|rank| {
            format!("The call is too large to trace all ranks: this is rank {rank}, which ends last.")
        }),
        lost.then(|| "The call has too many steps for a critical path.".into()),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// A row for each level and a column for each cause, with their sums.
pub fn critical_path(diagnosis: &Diagnosis) -> Table {
    let causes = Cause::VARIANTS.iter().filter(|&&cause| share(diagnosis, |_, other| other == cause) > 0.0);
    let levels = Level::VARIANTS.iter().filter(|&&level| share(diagnosis, |other, _| other == level) > 0.0);
    let causes = Vec::from_iter(causes.copied().map(Some).chain([None]));
    let row = |level: Option<Level>| {
        let cell = |cause: &Option<Cause>| {
            let share = share(diagnosis, |a, b| {
                level.is_none_or(|level| level == a) && cause.is_none_or(|cause| cause == b)
            });
            if share > 0.0 { Cell::percent(share) } else { Cell::Empty }
        };
        [Cell::Text(name(level))].into_iter().chain(causes.iter().map(cell)).collect()
    };
    let columns = ["critical path".into()].into_iter().chain(causes.iter().copied().map(name));
    Table::new(columns, levels.copied().map(Some).chain([None]).map(row))
}

fn name(item: Option<impl ToString>) -> String {
    item.map_or("all".into(), |item| item.to_string())
}

pub fn busiest_links(diagnosis: &Diagnosis) -> Table {
    let row = |link: &LinkUse| {
        let [busy, mean] = [link.busy, link.mean_busy].map(Cell::percent);
        vec![Cell::text(&link.name), busy, Cell::Integer(link.alike.into()), mean]
    };
    let busy = diagnosis.links.iter().filter(|link| link.busy >= IDLE * diagnosis.links[0].busy);
    Table::new(["busiest links", "busy", "of its kind", "their mean"], busy.map(row))
}

pub(crate) fn text(diagnosis: &Diagnosis) -> String {
    let sentences = [conclusion(diagnosis), caveats(diagnosis)].concat().join("\n") + "\n";
    let path = (!diagnosis.shares.is_empty()).then(|| critical_path(diagnosis).render(Format::Table));
    let links = (!diagnosis.links.is_empty()).then(|| busiest_links(diagnosis).render(Format::Table));
    let blocks = [Some(sentences), path, links].into_iter().flatten().filter(|block| block.len() > 1);
    blocks
        .map(|block| format!("\n{}", block.lines().map(|line| format!("  {line}\n")).collect::<String>()))
        .collect()
}

pub(crate) fn json(diagnosis: &Diagnosis) -> Value {
    let part = |(level, cause, time): &(Level, Cause, Time)| json!({"level": level.to_string(), "cause": cause.to_string(), "time_us": time.as_us()});
    let link = |LinkUse { name, busy, alike, mean_busy }: &LinkUse| json!({"name": name, "busy": busy, "alike": alike, "mean_busy": mean_busy});
    json!({
        "time_us": diagnosis.time.as_us(),
        "critical_path": diagnosis.shares.iter().map(part).collect::<Value>(),
        "busiest_rank": diagnosis.busiest_rank.map(|(rank, share)| json!({"rank": rank, "share": share})),
        "links": diagnosis.links.iter().map(link).collect::<Value>(),
        "bound": diagnosis.bound.as_ref().map(|bound| json!({"time_us": bound.time.as_us(), "reason": bound.reason})),
        "folded": diagnosis.coverage.folded,
        "shortened_loops": diagnosis.coverage.shortened_loops,
        "only_rank": diagnosis.coverage.only_rank,
    })
}
