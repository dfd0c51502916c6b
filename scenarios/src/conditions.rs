//! From a scenario to the state of its machine: changed values, noise, faults and other jobs.

use std::sync::Arc;

use collsim_models::{Cluster, Conditions, Diagnostic, Machine, Result};

use crate::Scenario;
use crate::fields::List;

/// One value for all of the keys of an entry of `set`, which are joined by `+`.
fn assignments((keys, value): &(String, String)) -> impl Iterator<Item = (&str, &str)> {
    keys.split('+').map(move |key| (key.trim(), value.as_str()))
}

impl Scenario {
    pub(crate) fn conditions(&self) -> Conditions {
        Conditions {
            slow: List::items(&self.slow),
            failed: List::items(&self.failed),
            late: List::items(&self.late),
            background: self.background.clone(),
            scattered_over: self.scattered_over,
        }
    }

    /// Whether it asks about a machine other than the one that a measurement would find.
    pub(crate) fn is_hypothetical(&self) -> bool {
        self.conditions() != Conditions::default() || self.noise.is_some() || !self.set.is_empty()
    }

    /// The same question about the machine as it is.
    pub(crate) fn without_conditions(&self) -> Scenario {
        Scenario {
            set: Vec::new(),
            noise: None,
            late: None,
            slow: None,
            failed: None,
            background: None,
            scattered_over: None,
            repeats: None,
            ..self.clone()
        }
    }

    /// For those that run on a real machine.
    pub(crate) fn refuse_conditions(&self) -> Result<()> {
        match self.is_hypothetical() {
            true => Err(Diagnostic::error("a machine is measured as it is")
                .help("leave out the what-if keys, such as `slow` and `set`")),
            false => Ok(()),
        }
    }

    /// The machine with this scenario's values and noise.
    pub(crate) fn change(&self, mut machine: Machine) -> Result<Machine> {
        if let Some(List(detours)) = &self.noise {
            machine.noise.detours = detours.clone();
            let is_bearable = machine
                .validate()
                .map_err(|invalid| Diagnostic::error(format!("the noise {}", invalid.problem)));
            is_bearable.map_err(|error| self.blame(error, "noise", ""))?;
        }
        if self.set.is_empty() {
            return Ok(machine);
        }
        let blame = |error: Diagnostic| {
            let named = self.set.iter().flat_map(assignments).find(|(key, _)| error.message.contains(key));
            self.blame(error, named.map_or("set", |(key, _)| key), "")
        };
        let changed = machine.with_values(self.set.iter().flat_map(assignments)).map_err(blame)?;
        Ok(Machine { name: format!("{} (changed)", machine.name), ..changed })
    }

    /// What the scenario asks for and will not get.
    pub(crate) fn condition_warnings(&self, machine: Option<&Arc<Machine>>) -> Vec<Diagnostic> {
        let conditions = self.conditions();
        let Some(known) = machine else {
            return Vec::from_iter(
                self.is_hypothetical()
                    .then(|| Diagnostic::warning("conditions and values have no effect without a machine")),
            );
        };
        let mut warnings = self.nic_limits(known);
        if self.baseline == Some(true) && self.name.is_none() {
            warnings.push(
                Diagnostic::warning("nothing differs from the baseline")
                    .help("add --slow, --set or the like"),
            );
        }
        if self.repeats.is_some_and(|repeats| repeats.get() > 1)
            && !conditions.are_random()
            && known.noise == Default::default()
        {
            warnings.push(
                Diagnostic::warning("nothing is random, so all repeats are alike")
                    .help("add --noise or --late"),
            );
        }
        if conditions.background.is_some()
            && self.clusters(machine).is_ok_and(|jobs| jobs.iter().all(|job| stays_on_its_switches(job)))
        {
            warnings.push(Diagnostic::warning(
                "background traffic is on the links between switches, and the job crosses none",
            ));
        }
        warnings
    }

    /// A faster NIC is the commonest question, and other rates that stay as they were the commonest surprise.
    fn nic_limits(&self, machine: &Machine) -> Vec<Diagnostic> {
        const NIC: &str = "node.nic.rate";
        let is_set = |name: &str| self.set.iter().flat_map(assignments).any(|(key, _)| key == name);
        let limits = [
            ("node.pcie.rate", machine.node.pcie.rate),
            ("fabric.link_rate", machine.fabric.link_rate.unwrap_or_default()),
        ];
        let software = match self.uses_nccl() {
            true => ("node.gpu.network.direct_rate", machine.node.gpu.network.direct_rate),
            false => ("mpi.network.rate", machine.mpi.network.rate),
        };
        let rate = machine.node.nic.rate;
        let lower = limits
            .into_iter()
            .chain([software])
            .filter(|(key, limit)| !is_set(key) && limit.0 < 0.9 * rate.0);
        let (keys, values): (Vec<_>, Vec<_>) =
            lower.map(|(key, limit)| (key, format!("`{key}` is {limit:.1}"))).unzip();
        let warning = Diagnostic::warning(format!("a NIC of {rate:.1} is held back: {}", values.join(", ")))
            .help(format!("to raise them together, set {NIC}+{}", keys.join("+")));
        Vec::from_iter((is_set(NIC) && !keys.is_empty()).then_some(warning))
    }
}

fn stays_on_its_switches(job: &Cluster) -> bool {
    let leaf = |node| job.router().leaf(job.port(node, 0));
    job.conditions().scattered_over.is_none()
        && (0..job.placement().nodes()).all(|node| leaf(node) == leaf(0))
}
