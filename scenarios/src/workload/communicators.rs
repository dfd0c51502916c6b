//! Splits a job into communicators.

use std::collections::BTreeMap;
use std::sync::Arc;

use collsim_models::{Cluster, Diagnostic, Rank, Result};
use collsim_sim::comm::Group;

use super::format::{Grid, NODE, RAIL, WORLD};

pub struct Communicator {
    pub cluster: Arc<Cluster>,
    pub group: Group,
}

/// Communicators that hold every rank once, as from one `MPI_Comm_split`. Rank 0 is in the first.
pub struct Split {
    pub communicators: Vec<Communicator>,
    /// Each rank's communicator, and its number there.
    pub places: Vec<(u32, Rank)>,
}

impl Split {
    pub fn new(job: &Cluster, axes: &Axes, on: &str) -> Result<Split> {
        let colour = axes.colouring(job, on)?;
        let mut by_colour = BTreeMap::<u32, Vec<Rank>>::new();
        (0..job.ranks()).for_each(|rank| by_colour.entry(colour(rank)).or_default().push(rank));
        let mut all: Vec<Vec<Rank>> = by_colour.into_values().collect();
        all.sort_by_key(|members| members[0]);
        let mut split = Split { communicators: Vec::new(), places: vec![(0, 0); job.ranks() as usize] };
        for (members, number) in all.into_iter().zip(0..) {
            members
                .iter()
                .zip(0..)
                .for_each(|(&rank, member)| split.places[rank as usize] = (number, member));
            split
                .communicators
                .push(Communicator { group: Group::new(&members), cluster: job.part(members)?.into() });
        }
        Ok(split)
    }
}

struct Axis<'g> {
    name: &'g str,
    stride: u32,
    length: u32,
}

/// A grid on a job of known size.
pub struct Axes<'g>(Vec<Axis<'g>>);

impl<'g> Axes<'g> {
    pub fn new(grid: Option<&'g Grid>, ranks: u32) -> Result<Axes<'g>> {
        let Some(Grid(axes)) = grid else { return Ok(Axes(Vec::new())) };
        let given = axes.iter().filter_map(|(_, length)| *length);
        let fixed = given.fold(1, |product: u32, length| product.saturating_mul(length.get()));
        let has_rest = axes.iter().any(|(_, length)| length.is_none());
        if !ranks.is_multiple_of(fixed) || (!has_rest && fixed != ranks) {
            let lengths =
                axes.iter().map(|(_, length)| length.map_or("rest".into(), |length| length.to_string()));
            let shape = lengths.collect::<Vec<_>>().join(" x ");
            let error = Diagnostic::error(format!("a grid of {shape} does not fit the job's {ranks} ranks"));
            return Err(error.help("the lengths multiply to the number of ranks; one may be \"rest\""));
        }
        let mut next_stride = 1;
        let axis = |(name, length): &'g (String, Option<std::num::NonZeroU32>)| {
            let (stride, length) = (next_stride, length.map_or(ranks / fixed, u32::from));
            next_stride *= length;
            Axis { name, stride, length }
        };
        Ok(Axes(axes.iter().map(axis).collect()))
    }

    /// Ranks of one colour share a communicator: those that differ only along the axes that `on` names.
    fn colouring<'s>(&'s self, job: &'s Cluster, on: &str) -> Result<Box<dyn Fn(Rank) -> u32 + 's>> {
        let on = on.trim().to_lowercase();
        match &*on {
            WORLD => return Ok(Box::new(|_| 0)),
            NODE => return Ok(Box::new(|rank| job.placement().node_of(rank))),
            RAIL => return Ok(Box::new(|rank| job.placement().local_rank(rank))),
            _ => {}
        }
        let names: Vec<&str> = on.split(',').map(str::trim).collect();
        let mut known: Vec<&str> = self.0.iter().map(|axis| axis.name).collect();
        if let Some(stranger) = names.iter().find(|name| !known.contains(name)) {
            known.extend([WORLD, NODE, RAIL].into_iter().filter(|_| names.len() == 1));
            return Err(Diagnostic::unknown("communicator or axis", stranger, &known));
        }
        let along: Vec<&Axis> = self.0.iter().filter(|axis| names.contains(&axis.name)).collect();
        let offset = |rank: Rank, axis: &Axis| rank / axis.stride % axis.length * axis.stride;
        Ok(Box::new(move |rank| rank - along.iter().map(|axis| offset(rank, axis)).sum::<u32>()))
    }
}
