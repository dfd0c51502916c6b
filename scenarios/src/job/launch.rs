//! How Slurm is told a job's placement and binding.

use std::collections::BTreeSet;
use std::sync::Arc;

use collsim_models::binding::Overview;
use collsim_models::{Buffers, Cluster, Diagnostic, MapBy, Result};

use super::script::line;
use crate::binding::rank_nodes;
use crate::{Case, Setup};

pub const PLACE: &str = r#"# Takes the ranks in their order, as HOST*COUNT. A number stands for that node of the allocation.
place() {
    local item host nodes=($(scontrol show hostnames "$SLURM_JOB_NODELIST"))
    for item; do
        host=${item%\**}
        [[ $host == *[!0-9]* ]] || host=${nodes[host]}
        printf '%s*%s\n' "$host" "${item##*\*}"
    done >"$hosts"
}
hosts=$(mktemp) || exit
trap 'rm -f "$hosts"' EXIT"#;

/// One variant on one node count.
pub struct Launch<'s> {
    pub setup: &'s Setup,
    pub cluster: Arc<Cluster>,
    /// By collective, then size.
    pub cases: Vec<Case<'s>>,
    /// One for each node, if the scenario names them.
    hosts: Vec<String>,
}

impl<'s> Launch<'s> {
    pub fn all_of(setup: &'s Setup) -> Result<Vec<Launch<'s>>> {
        let names = setup.scenario.host_names()?;
        if let Some(number) = names.iter().find(|name| name.parse::<u64>().is_ok()) {
            return Err(Diagnostic::error(format!("Slurm knows nodes by name, and `{number}` is a number"))
                .help("give --hosts as `sinfo` prints them, or leave it out"));
        }
        let mut launches: Vec<Launch> = Vec::new();
        for case in setup.cases()? {
            let nodes = case.cluster.placement().nodes();
            match launches.iter_mut().find(|launch| launch.nodes() == nodes) {
                Some(launch) => launch.cases.push(case),
                None => {
                    let hosts = names.iter().take(nodes as usize).cloned().collect();
                    launches.push(Launch { setup, cluster: case.cluster.clone(), cases: vec![case], hosts });
                }
            }
        }
        if launches.iter().any(|launch| (1..launch.nodes() as usize).contains(&launch.hosts.len())) {
            return Err(Diagnostic::error("the host list has fewer nodes than the job"));
        }
        Ok(launches)
    }

    pub fn nodes(&self) -> u32 {
        self.cluster.placement().nodes()
    }

    fn ranks_per_node(&self) -> u32 {
        self.cluster.placement().most_ranks_per_node()
    }

    /// For the names of files.
    pub fn shape(&self) -> String {
        format!("{}x{}", self.nodes(), self.ranks_per_node())
    }

    fn cores_per_rank(&self) -> u32 {
        let on_machine = self.setup.machine.as_ref().and_then(|_| {
            Overview::new(&self.cluster).ranks().next().map(|place| place.last_core - place.first_core + 1)
        });
        on_machine.or(self.setup.scenario.cores_per_rank).unwrap_or(1)
    }

    /// All of a node's, as a rank's choice counts among them.
    fn gpus_per_node(&self) -> u32 {
        match &self.setup.machine {
            _ if self.cluster.buffers() == Buffers::Host && self.setup.scenario.gpu_bind.is_none() => 0,
            Some(machine) => machine.node.gpus.len() as u32,
            None => self.ranks_per_node(),
        }
    }

    /// For each local rank, CUDA's number of its GPU. Empty if the buffers are on the host.
    pub fn devices(&self) -> Result<Vec<usize>> {
        let (scenario, count) = (&self.setup.scenario, self.ranks_per_node() as usize);
        if self.cluster.buffers() == Buffers::Host {
            return Ok(Vec::new());
        }
        if self.setup.machine.is_none() {
            return match scenario.binding(Buffers::Gpu)?.devices == Default::default() {
                true => Ok((0..count).collect()),
                false => Err(Diagnostic::error("the choice of GPUs needs a machine").help("give --machine")),
            };
        }
        let mut devices = vec![0; count];
        for place in Overview::new(&self.cluster).ranks() {
            let position = place.visible_gpus.iter().position(|&gpu| Some(gpu) == place.gpu);
            devices[place.local_rank as usize] = position.unwrap_or(0);
        }
        Ok(devices)
    }

    /// Whether no distribution of Slurm's says where the ranks are. Slurm also sorts the nodes that it is given.
    pub fn needs_host_file(&self) -> bool {
        self.setup.scenario.rank_nodes.is_some()
            || self.cluster.ranks() != self.nodes() * self.ranks_per_node()
            || !self.hosts.is_sorted_by_key(|name| (name.len(), name))
    }

    /// What must stand before the command.
    pub fn placing(&self) -> Result<String> {
        if !self.needs_host_file() {
            return Ok(String::new());
        }
        if self.cluster.placement().map_by() == MapBy::Socket {
            return Err(Diagnostic::error(
                "Slurm cannot deal ranks over sockets on uneven or unsorted nodes",
            )
            .help("leave out --map-by socket"));
        }
        let nodes = rank_nodes(self.cluster.placement());
        let run = |run: &[u32]| {
            let host = self.hosts.get(run[0] as usize).cloned().unwrap_or_else(|| run[0].to_string());
            format!("{host}*{}", run.len())
        };
        let runs: Vec<String> = nodes.chunk_by(u32::eq).map(run).collect();
        Ok(format!("place {}\nSLURM_HOSTFILE=$hosts ", line(&runs)?))
    }

    /// Of `srun`.
    pub fn options(&self) -> Vec<String> {
        let mut options = vec![format!("--ntasks={}", self.cluster.ranks())];
        if self.needs_host_file() {
            options.push("--distribution=arbitrary".into());
        } else {
            let distribution = match self.cluster.placement().map_by() {
                MapBy::Core => "block:block",
                MapBy::Socket => "block:cyclic",
                MapBy::Node if self.setup.scenario.balances_sockets(self.cluster.buffers()) => {
                    "cyclic:cyclic"
                }
                MapBy::Node => "cyclic:block",
            };
            options.push(format!("--nodes={}", self.nodes()));
            options.push(format!("--ntasks-per-node={}", self.ranks_per_node()));
            options.push(format!("--distribution={distribution}"));
            options.extend((!self.hosts.is_empty()).then(|| format!("--nodelist={}", self.hosts.join(","))));
        }
        options.push(format!("--cpus-per-task={}", self.cores_per_rank()));
        options
            .extend(["--threads-per-core=1", "--cpu-bind=cores", "--kill-on-bad-exit=1"].map(String::from));
        options.extend(self.setup.scenario.gpu_bind.iter().map(|bind| format!("--gpu-bind={bind}")));
        options
    }
}

/// The options of `sbatch` for whole nodes, with room for every launch.
pub fn allocation(launches: &[Launch]) -> Vec<String> {
    let most = |count: &dyn Fn(&Launch) -> u32| launches.iter().map(count).max().unwrap_or(0);
    let hosts = Vec::from_iter(BTreeSet::from_iter(launches.iter().flat_map(|launch| launch.hosts.clone())));
    let gpus = most(&|launch| launch.gpus_per_node());
    let mut options = vec![
        format!("--nodes={}", most(&|launch| launch.nodes()).max(hosts.len() as u32)),
        format!("--ntasks-per-node={}", most(&|launch| launch.ranks_per_node())),
        "--exclusive".into(),
        "--mem=0".into(),
    ];
    options.extend((gpus > 0).then(|| format!("--gpus-per-node={gpus}")));
    options.extend((!hosts.is_empty()).then(|| format!("--nodelist={}", hosts.join(","))));
    options
}
