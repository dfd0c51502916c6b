//! From a scenario to the hosts of its job and the devices of its ranks.

use std::sync::Arc;

use collsim_models::binding::{Devices, VisibleDevices};
use collsim_models::diagnostic::read_text;
use collsim_models::{Binding, Buffers, Cluster, Diagnostic, Machine, Placement, Result, hostlist};
use collsim_sim::rules::mca::read_script;

use crate::Scenario;
use crate::fields::{List, Named};
use crate::wording::no_machine;

const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

/// The node of each rank.
pub(crate) fn rank_nodes(placement: &Placement) -> Vec<u32> {
    (0..placement.ranks()).map(|rank| placement.node_of(rank)).collect()
}

impl Scenario {
    pub(crate) fn binding(&self, buffers: Buffers) -> Result<Binding> {
        let devices = Devices {
            gpu_bind: self.gpu_bind.clone(),
            visible: self.visible_devices()?,
            masks: List::items(&self.device_mask),
            limit: self.device_count,
        };
        let (cores_per_rank, balances_sockets) = (self.cores_per_rank, self.balances_sockets(buffers));
        Ok(Binding { buffers, cores_per_rank, balances_sockets, devices, hosts: self.host_names()? })
    }

    /// Open MPI 4's `mpirun --map-by node` binds each rank to the socket that has the fewest. A job on
    /// GPUs is taken to bind its ranks beside them.
    pub(crate) fn balances_sockets(&self, buffers: Buffers) -> bool {
        buffers == Buffers::Host && self.library_name().starts_with("ompi-4")
    }

    /// Each once, as Slurm ignores repeats. Empty if the scenario has no host list.
    pub(crate) fn host_names(&self) -> Result<Vec<String>> {
        let Some(list) = &self.hosts else { return Ok(Vec::new()) };
        let fault =
            |cause: &str| self.blame(Diagnostic::error(format!("the host list {cause}")), "hosts", list);
        let mut names = hostlist::expand(list).map_err(|cause| fault(&cause))?;
        let mut seen = std::collections::HashSet::new();
        names.retain(|name| seen.insert(name.clone()));
        if names.is_empty() { Err(fault("is empty")) } else { Ok(names) }
    }

    fn visible_devices(&self) -> Result<Option<VisibleDevices>> {
        if let Some((_, value)) = self.env.iter().rfind(|(name, _)| name == VISIBLE_DEVICES) {
            let fault = |cause| self.blame(Diagnostic::error(cause), VISIBLE_DEVICES, value);
            return value.parse().map(Some).map_err(fault);
        }
        for path in self.env_files.iter().rev() {
            let script = read_script(&read_text(path)?, &self.env);
            if let Some(set) = script.environment.iter().rfind(|set| set.name == VISIBLE_DEVICES) {
                let fault = |cause| Diagnostic::error(cause).in_file(path).at_line(set.line);
                return set.value.parse().map(Some).map_err(fault);
            }
        }
        Ok(None)
    }

    /// What is odd about the binding. Its errors are left to those who build the job.
    pub(crate) fn binding_warnings(&self, machine: Option<&Arc<Machine>>) -> Vec<Diagnostic> {
        let binding = self.binding(Buffers::Host).unwrap_or_default();
        let chooses_devices = binding.devices != Devices::default();
        match machine {
            None if chooses_devices || !binding.hosts.is_empty() => {
                vec![Diagnostic::warning("hosts and devices have no effect without a machine")]
            }
            Some(known) if chooses_devices || !known.node.gpus.is_empty() => self
                .clusters(machine)
                .iter()
                .flat_map(|all| all.first())
                .flat_map(|job| job.warnings())
                .cloned()
                .collect(),
            _ => Vec::new(),
        }
    }

    /// The one job that `place` shows: by default on one node, and on its GPUs if it has any.
    pub fn job(&self) -> Result<Arc<Cluster>> {
        let machine = self.load_machine()?.ok_or_else(|| no_machine("a placement needs"))?;
        let mut scenario = self.clone();
        if !machine.node.gpus.is_empty() {
            scenario.buffers.get_or_insert(Named(Buffers::Gpu));
        }
        if self.rank_nodes.is_none() && self.hosts.is_none() {
            scenario
                .nodes
                .get_or_insert(List(vec![self.ppn.as_ref().map_or(1, |List(ppn)| ppn.len() as u32)]));
        }
        let jobs = <[_; 1]>::try_from(scenario.clusters(Some(&machine))?);
        jobs.map(|[job]| job)
            .map_err(|_| Diagnostic::error("a placement is that of one job").help("give one node count"))
    }
}
