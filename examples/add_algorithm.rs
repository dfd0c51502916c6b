//! collsim with one more algorithm: Swing, an allreduce whose partners are nearer than in recursive doubling.
//!
//! ```text
//! step 0   0-1  2-3  4-5  6-7     distance 1
//! step 1   1-2  3-4  5-6  7-0     distance 1, the other way
//! step 2   0-3  2-5  4-7  6-1     distance 3
//! ```
//!
//! This program has all of collsim's commands, and `--library swing`. docs/api.md shows how to check, simulate
//! and execute it.

use std::process::ExitCode;

use collsim::sim::comm::{Call, Comm};
use collsim::sim::{Collective, libraries};

/// The partner in `step` lies 1 - 2 + 4 - .. ranks away: ahead of an even rank, and behind an odd one.
fn partner(rank: u32, step: u32, ranks: u32) -> u32 {
    let distance = (1 - (-2_i64).pow(step + 1)) / 3;
    let direction = if rank.is_multiple_of(2) { 1 } else { -1 };
    (i64::from(rank) + direction * distance).rem_euclid(ranks.into()) as u32
}

async fn swing(comm: &Comm<'_>, call: &Call<'_>) {
    // The ranks beyond a power of two each hand their data to one of the others.
    let (rank, sum, core) = (comm.rank(), call.recv, 1 << comm.size().ilog2());
    comm.copy(call.send, sum).await;
    if rank >= core {
        comm.send(rank - core, sum).await;
        return comm.recv(rank - core, sum).await;
    }
    let (theirs, guest) = (comm.scratch(sum), Some(rank + core).filter(|&guest| guest < comm.size()));
    if let Some(guest) = guest {
        comm.recv(guest, *theirs).await;
        comm.reduce(sum, *theirs, sum).await;
    }
    for step in 0..core.ilog2() {
        comm.exchange(partner(rank, step, core), sum, *theirs).await;
        comm.reduce(sum, *theirs, sum).await;
    }
    if let Some(guest) = guest {
        comm.send(guest, sum).await;
    }
}

fn main() -> ExitCode {
    libraries::add("swing", Collective::Allreduce, swing);
    collsim::command_line()
}

#[cfg(test)]
mod tests {
    use collsim::scenarios::{Effort, Scenario, Sweep, run};
    use collsim::sim::comm::{CallSpec, Detail, Only};
    use collsim::sim::verify;

    use super::*;

    #[test]
    fn it_is_right_for_commutative_operations_only() {
        let is_correct = |ranks, commutative, in_place| {
            let call = CallSpec { commutative, in_place, ..CallSpec::new(Collective::Allreduce, 5) };
            verify::check(&Only(swing), &call.on(ranks).unwrap()).is_correct()
        };
        assert!((1..=40).all(|ranks| is_correct(ranks, true, false) && is_correct(ranks, true, true)));
        assert!(!is_correct(4, false, false));
    }

    #[test]
    fn a_scenario_can_name_it() -> collsim::models::Result<()> {
        libraries::add("swing", Collective::Allreduce, swing);
        let text = r#"(machine: "reference", nodes: 8, ppn: 1, library: "swing", sizes: "25 MB")"#;
        let sweep = Sweep::new(&Scenario::from_ron(text)?, &Scenario::default())?;
        let point = &run(&sweep.cases()?, &Effort::default(), Detail::Summary, || ())?.points[0];
        // Three steps of 2 us, and 25 MB at 25 GB/s.
        assert_eq!((point.time.map(|time| time.as_us().round()), point.record.messages), (Some(3006.0), 24));
        Ok(())
    }
}
