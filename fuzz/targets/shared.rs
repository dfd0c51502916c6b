//! What the targets have in common. An error is a right answer to any input; a panic or a hang is not.

use std::io::Write;
use std::path::Path;

use collsim_models::Result;
use collsim_scenarios::{Effort, Scenario, Sweep};
use collsim_sim::comm::Detail;

/// For the readers that take a path.
pub fn in_file(bytes: &[u8], read: impl FnOnce(&Path)) {
    let mut file =
        tempfile::Builder::new().suffix(".ron").tempfile().expect("there is a folder for temporary files");
    // Not `fs::write`, which truncates the file first: ext4 then waits for the disk when it is closed.
    file.write_all(bytes).expect("it has room");
    read(file.path());
}

/// Simulates one small call of the scenario, since a value that parses may still be absurd.
pub fn simulate(scenario: &Scenario) -> Result<()> {
    let small = Scenario::from_ron(r#"(nodes: 3, ppn: 2, sizes: "96", repeats: 1)"#)?;
    let is_workload = scenario.workload.is_some();
    let sweep =
        Sweep::new(scenario, &Scenario { sizes: small.sizes.clone().filter(|_| !is_workload), ..small })?;
    if is_workload {
        return sweep.jobs().map(drop);
    }
    let cases = sweep.cases()?;
    cases.iter().take(2).try_for_each(|case| case.predict(&Effort::default(), Detail::Summary).map(drop))
}
