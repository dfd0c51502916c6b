//! What a sweep shows, in sentences.

use collsim_scenarios::Point;

use super::is_safe;
use crate::plot::rounded;
use crate::prediction::{EQUAL, danger};
use crate::{counted, grouped};

/// A time that grows this much faster than the size has fallen off a cliff.
const CLIFF: f64 = 1.5;

fn picoseconds(point: &Point) -> f64 {
    point.time.map_or(f64::INFINITY, |time| time.0.max(1) as f64)
}

/// Over the first variant of `points` on the same job and size, if both calls are safe.
pub fn speed_up(point: &Point, points: &[&Point]) -> Option<f64> {
    let mut of_first = points.iter().take_while(|other| other.variant == points[0].variant);
    let twin = of_first.find(|other| (other.nodes, other.size) == (point.nodes, point.size))?;
    (is_safe(point) && is_safe(twin)).then(|| picoseconds(twin) / picoseconds(point))
}

/// `points` are those of one collective, variant after variant.
pub fn of(points: &[&Point]) -> Vec<String> {
    let variants = grouped(points, |point| &point.variant);
    let most_nodes = points.iter().map(|point| point.nodes).max().unwrap_or(0);
    let mut largest_job: Vec<&Point> =
        points.iter().copied().filter(|point| point.nodes == most_nodes).collect();
    largest_job.retain(|point| is_safe(point));
    largest_job.sort_by_key(|point| point.size);
    let mut lines: Vec<String> = variants.iter().filter_map(|variant| dangers(variant)).collect();
    match variants.len() {
        _ if largest_job.is_empty() => {}
        1 => lines.extend([range(&largest_job)].into_iter().chain(cliff(&largest_job))),
        _ => lines.push(winners(&largest_job)),
    }
    lines.extend(comparisons(points));
    lines.extend(tail(points));
    lines
}

/// Each later variant against the first.
pub fn comparisons(points: &[&Point]) -> Vec<String> {
    let variants = grouped(points, |point| &point.variant);
    variants[1..].iter().filter_map(|variant| against_first(variant, points)).collect()
}

/// The point whose slow repeats lie furthest from its median.
fn tail(points: &[&Point]) -> Option<String> {
    let factor = |point: &Point| Some(point.percentiles?.p99.time.0 as f64 / picoseconds(point));
    let factors = points.iter().filter_map(|&point| Some((point, factor(point)?)));
    let (point, factor) = factors.max_by(|a, b| a.1.total_cmp(&b.1))?;
    let all = point.percentiles?;
    Some(format!(
        "Over {} repeats, p99 is up to {factor:.2}× the median: {} against {}, for {} at {} with “{}”.",
        all.repeats,
        rounded(all.p99.time),
        rounded(all.p50.time),
        job(point),
        point.size,
        point.variant
    ))
}

fn job(point: &Point) -> String {
    format!("{} on {}", point.operation, counted(point.nodes, "node"))
}

fn dangers(variant: &[&Point]) -> Option<String> {
    let unsafe_points: Vec<_> = variant.iter().filter(|point| !is_safe(point)).collect();
    let first = unsafe_points.first()?;
    let kind = danger(&first.record.hazards)?;
    Some(format!(
        "With “{}”, the real {} goes wrong at {} of {}, first at {} ({kind}).",
        first.variant,
        first.operation,
        unsafe_points.len(),
        counted(variant.len() as u64, "point"),
        first.size
    ))
}

fn range(series: &[&Point]) -> String {
    let at = |point: &Point| format!("{} at {}", rounded(point.time.unwrap_or_default()), point.size);
    let mut text = format!("{} takes {}", job(series[0]), at(series[0]));
    let [_, .., last] = series else { return text + "." };
    text += &format!(" and {}", at(last));
    let rates = series.iter().filter_map(|point| Some((point.bus_bandwidth()?, point.size)));
    if let Some((rate, size)) = rates.filter(|(rate, _)| rate.0 > 0.0).max_by(|a, b| a.0.0.total_cmp(&b.0.0))
    {
        text += &format!(". Its bus bandwidth peaks at {rate:.1}, for {size}");
    }
    text + "."
}

/// The step from one size to the next that is most out of line, up or down.
fn cliff(series: &[&Point]) -> Option<String> {
    let oddness = |pair: &[&Point]| {
        let growth = picoseconds(pair[1]) / picoseconds(pair[0]);
        (growth * pair[0].size.0 as f64 / pair[1].size.0.max(1) as f64).max(growth.recip())
    };
    let pair = series
        .windows(2)
        .max_by(|a, b| oddness(a).total_cmp(&oddness(b)))
        .filter(|pair| oddness(pair) > CLIFF)?;
    let [before, after] =
        [0, 1].map(|side| (rounded(pair[side].time.unwrap_or_default()), pair[side].record.algorithm()));
    let cause = if before.1 == after.1 {
        String::new()
    } else {
        format!(", as {} gives way to {}", before.1, after.1)
    };
    Some(format!(
        "From {} to {} the time jumps from {} to {}{cause}.",
        pair[0].size, pair[1].size, before.0, after.0
    ))
}

/// A variant keeps the lead for as long as it is about as fast as the best.
fn winners(job_points: &[&Point]) -> String {
    let mut leads: Vec<(Vec<&str>, [&Point; 2])> = Vec::new();
    for same_size in job_points.chunk_by(|a, b| a.size == b.size) {
        let least = same_size.iter().map(|point| picoseconds(point)).fold(f64::INFINITY, f64::min);
        let level = same_size.iter().filter(|point| picoseconds(point) <= EQUAL * least);
        let level: Vec<&str> = level.map(|point| &*point.variant).collect();
        match leads.last_mut() {
            Some((names, ends)) if names.iter().any(|name| level.contains(name)) => {
                names.retain(|name| level.contains(name));
                ends[1] = same_size[0];
            }
            _ => leads.push((level, [same_size[0]; 2])),
        }
    }
    let describe = |(names, [first, last]): &(Vec<&str>, [&Point; 2])| match names.join("” or “") {
        names if first.size == last.size => format!("“{names}” at {}", first.size),
        names => format!("“{names}” from {} to {}", first.size, last.size),
    };
    format!("Fastest for {}: {}.", job(job_points[0]), Vec::from_iter(leads.iter().map(describe)).join("; "))
}

fn against_first(variant: &[&Point], points: &[&Point]) -> Option<String> {
    let compared: Vec<(&Point, f64)> =
        variant.iter().filter_map(|&point| Some((point, speed_up(point, points)?))).collect();
    let several_jobs = compared.iter().any(|(point, _)| point.nodes != variant[0].nodes);
    let side = |word: &str, exponent: i32| {
        let beyond = compared
            .iter()
            .map(|&(point, factor)| (point, factor.powi(exponent)))
            .filter(|found| found.1 > EQUAL);
        let (point, factor) = beyond.clone().max_by(|a, b| a.1.total_cmp(&b.1))?;
        if compared.len() == 1 {
            return Some(format!("{factor:.2}× {word}"));
        }
        let place =
            if several_jobs { format!(" on {}", counted(point.nodes, "node")) } else { String::new() };
        let share = format!("{} of {}", beyond.count(), counted(compared.len() as u64, "point"));
        Some(format!("{word} at {share}, by up to {factor:.2}× ({}{place})", point.size))
    };
    let sides: Vec<String> = [side("faster", 1), side("slower", -1)].into_iter().flatten().collect();
    let verdict = if sides.is_empty() { "within 2%".into() } else { sides.join(", and ") };
    let Point { variant, operation, .. } = compared.first()?.0;
    Some(format!("Against “{}”, {operation} with “{variant}” is {verdict}.", points[0].variant))
}
