//! Limits and consistency of a machine description.

use super::{Machine, Node};
use crate::placement::MAX_RANKS;
use crate::{Diagnostic, document};

const MAX_CORES: u64 = 65_535;
/// Of NUMA domains, of GPUs, of NICs and of PCIe switches in one node.
const MAX_PARTS: u32 = 128;

/// A value that cannot be right, by its dotted key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{key}` {problem}")]
pub struct Invalid {
    pub key: &'static str,
    pub problem: String,
    /// The quoted text that marks the faulty entry of a long list.
    entry: Option<String>,
}

impl Invalid {
    pub(crate) fn unless(holds: bool, key: &'static str, problem: impl Into<String>) -> Result<(), Invalid> {
        if holds { Ok(()) } else { Err(Invalid { key, problem: problem.into(), entry: None }) }
    }

    pub(crate) fn about(key: &'static str, entry: &str, problem: String) -> Invalid {
        Invalid { key, problem, entry: Some(format!("\"{entry}\"")) }
    }

    pub(crate) fn not_a_host_list(key: &'static str, list: &str, cause: &str) -> Invalid {
        Invalid::about(key, list, format!("is not a host list: {cause}"))
    }

    /// The error with its line in `text`: that of the entry, or else of the key.
    pub(super) fn locate(&self, text: &str) -> Diagnostic {
        let at_key = document::at_key(Diagnostic::error(self.to_string()), text, self.key);
        let mut lines = (1..).zip(text.lines()).skip(at_key.line.map_or(0, |line| line - 1));
        let entry = self.entry.as_ref().and_then(|entry| lines.find(|(_, line)| line.contains(entry)));
        Diagnostic { line: entry.map(|(line, _)| line).or(at_key.line), ..at_key }
    }

    pub(crate) fn unless_counts(value: u32, most: u32, key: &'static str) -> Result<(), Invalid> {
        Invalid::unless((1..=most).contains(&value), key, format!("must be from 1 to {most}, not {value}"))
    }
}

impl Machine {
    pub fn validate(&self) -> Result<(), Invalid> {
        self.node.validate()?;
        self.node.validate_gpu()?;
        Invalid::unless_counts(self.nodes.unwrap_or(1), MAX_RANKS, "nodes")?;
        Invalid::unless_counts(self.ranks_per_node.unwrap_or(1), self.node.cores(), "ranks_per_node")?;
        Invalid::unless_counts(self.mpi.rails.unwrap_or(1), self.node.nics.len() as u32, "mpi.rails")?;
        let (local, key) = (&self.mpi.shared_memory, "mpi.shared_memory.zero_copy");
        Invalid::unless(local.zero_copy.is_none(), key, "belongs to `mpi.network`")?;
        self.validate_hosts()?;
        self.noise.validate()?;
        self.fabric.validate(self)
    }
}

impl Node {
    fn validate(&self) -> Result<(), Invalid> {
        Invalid::unless_counts(self.sockets, MAX_PARTS, "node.sockets")?;
        Invalid::unless_counts(self.numa_per_socket, MAX_PARTS / self.sockets, "node.numa_per_socket")?;
        let most_cores = MAX_CORES / u64::from(self.numa_domains());
        Invalid::unless_counts(self.cores_per_numa, most_cores as u32, "node.cores_per_numa")?;
        Invalid::unless_counts(self.cores_per_cache.unwrap_or(1), self.cores(), "node.cores_per_cache")?;
        Invalid::unless(!self.nics.is_empty(), "node.nics", "must list at least one NIC")?;
        Invalid::unless(self.nic.rate.is_limited(), "node.nic", "needs a `rate`, such as \"200 Gb/s\"")?;
        for (devices, key) in [(&self.nics, "node.nics"), (&self.gpus, "node.gpus")] {
            Invalid::unless(
                devices.len() <= MAX_PARTS as usize,
                key,
                format!("may list {MAX_PARTS} at most"),
            )?;
            for device in devices {
                let (numa, domains) = (device.numa, self.numa_domains());
                Invalid::unless(numa < domains, key, format!("names NUMA domain {numa} of {domains}"))?;
                let Some(switch) = device.switch else { continue };
                Invalid::unless(switch < MAX_PARTS, key, format!("must number switches below {MAX_PARTS}"))?;
                let mut neighbours =
                    self.nics.iter().chain(&self.gpus).filter(|other| other.switch == Some(switch));
                let problem = format!("puts PCIe switch {switch} in two NUMA domains");
                Invalid::unless(neighbours.all(|other| other.numa == numa), key, problem)?;
            }
        }
        Ok(())
    }
}
