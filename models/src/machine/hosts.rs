//! The names of a machine's nodes.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Invalid, Machine};
use crate::fabric::Topology;
use crate::placement::MAX_RANKS;
use crate::{Diagnostic, Result, hostlist};

impl Machine {
    /// By node number. Empty if the nodes have no names.
    pub fn host_names(&self) -> Vec<String> {
        match &self.fabric.topology {
            Topology::Graph(graph) => graph.layout().map(|layout| layout.hosts).unwrap_or_default(),
            _ => hostlist::expand(&self.hosts).unwrap_or_default(),
        }
    }

    /// The numbers of the nodes that `hosts` names, each once, as Slurm ignores repeats. A number stands
    /// for itself.
    pub fn node_numbers(&self, hosts: &[String]) -> Result<Vec<u32>> {
        let names = self.host_names();
        let known: FxHashMap<&str, u32> = names.iter().map(String::as_str).zip(0..).collect();
        let unknown = |host: &str| match names.is_empty() {
            true => Diagnostic::error(format!(
                "the nodes of {} have no names, so `{host}` has no place",
                self.name
            ))
            .help("import the cluster's Slurm topology with `machine import`, or give numbers: [0-3,64]"),
            false => Diagnostic::error(format!("{} has no node `{host}`", self.name))
                .help(format!("its nodes are named like `{}`", names[0])),
        };
        let mut seen = FxHashSet::default();
        let mut numbers = Vec::new();
        for host in hosts {
            // Slurm knows a node by its name without the domain.
            let short = host.split('.').next().unwrap_or(host);
            let number = known.get(&**host).or_else(|| known.get(short)).copied();
            let number = number.or_else(|| host.parse().ok().filter(|&number| number < MAX_RANKS));
            numbers.extend(Some(number.ok_or_else(|| unknown(host))?).filter(|&number| seen.insert(number)));
        }
        Ok(numbers)
    }

    pub(super) fn validate_hosts(&self) -> Result<(), Invalid> {
        hostlist::check(&self.hosts).map_err(|cause| Invalid::not_a_host_list("hosts", &self.hosts, &cause))
    }
}
