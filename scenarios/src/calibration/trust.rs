//! How far a prediction can be trusted.

use collsim_models::Diagnostic;

use crate::Case;

/// One note for each machine and kind of traffic: what it was calibrated on, and where the cases go beyond.
pub fn trust(cases: &[Case]) -> Vec<Diagnostic> {
    let subject = |case: &Case| (case.cluster.machine().name.clone(), case.setup.scenario.traffic());
    let mut subjects: Vec<_> = cases.iter().map(subject).collect();
    subjects.sort();
    subjects.dedup();
    let note_on = |one| note(&Vec::from_iter(cases.iter().filter(|case| subject(case) == one)));
    subjects.into_iter().map(note_on).collect()
}

fn note(cases: &[&Case]) -> Diagnostic {
    let (machine, traffic) = (cases[0].cluster.machine(), cases[0].setup.scenario.traffic());
    let name = &machine.name;
    let (Some(calibration), Some(accuracy)) = (&machine.calibration, machine.accuracy(traffic)) else {
        return Diagnostic::note(format!(
            "{name} is not calibrated for {traffic}; `collsim calibrate` fits it to benchmark logs"
        ));
    };
    let subject = match &calibration.machine {
        fitted if fitted == name => name.clone(),
        fitted => format!("{name} is not calibrated itself; its base {fitted}"),
    };
    let (fewest, most) = accuracy.nodes;
    let nodes = match accuracy.nodes {
        (1, 1) => "1 node".into(),
        _ if fewest == most => format!("{most} nodes"),
        _ => format!("{fewest} to {most} nodes"),
    };
    let mut text = format!(
        "{subject} is calibrated for {traffic} on {} ({nodes}): median error {:.0}%",
        accuracy.collectives.join(", "),
        100.0 * accuracy.error
    );
    if let Some(error) = accuracy.held_out_error {
        text += &format!(", and {:.0}% on node counts left out of the fit", 100.0 * error);
    }
    let covered = |case: &&Case| {
        (fewest..=most).contains(&case.cluster.placement().nodes())
            && accuracy.collectives.contains(&case.call.spec().operation.to_string())
    };
    if !cases.iter().all(covered) {
        text += "; this run goes beyond those measurements";
    }
    Diagnostic::note(text)
}
