//! The flags that commands share. Each group becomes a scenario that overrides the file's.

use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;

use clap::Args;
use collsim_models::binding::{GpuBind, Mask};
use collsim_models::conditions::{Late, Part, Slow};
use collsim_models::machine::Detours;
use collsim_models::random::{Distribution, Share};
use collsim_models::{Buffers, Diagnostic, MapBy, Result};
use collsim_reports::Format;
use collsim_scenarios::fields::{Counts, Datatype, List, Named, SizeRange};
use collsim_scenarios::{Benchmark, Effort, Scenario, Sweep};
use collsim_sim::Operation;

/// How the names of the variables that bear on a call start.
pub const LIBRARY_VARIABLES: [&str; 3] = ["OMPI_MCA_", "NCCL_", "CUDA_VISIBLE_DEVICES"];

/// A scenario file, flags, or both.
#[derive(Args)]
pub struct ScenarioFlags {
    /// A scenario file; flags override its values
    #[arg(value_name = "SCENARIO.ron")]
    scenario: Option<PathBuf>,
    /// Take only this variant of the file; may be repeated
    #[arg(long, value_name = "NAME", requires = "scenario")]
    pub variant: Vec<String>,
    #[command(flatten)]
    setup: SetupFlags,
    #[command(flatten)]
    what_if: WhatIfFlags,
}

impl ScenarioFlags {
    pub fn sweep(&self) -> Result<Sweep> {
        Sweep::new(&self.chosen()?, &self.flags())
    }

    /// Without reading the libraries' files. Never empty.
    pub fn variants(&self) -> Result<Vec<Scenario>> {
        self.chosen()?.sweep(&self.flags())
    }

    /// The same, whatever `--variant` says.
    #[cfg(feature = "mpi")]
    pub fn all_variants(&self) -> Result<Vec<Scenario>> {
        self.file()?.sweep(&self.flags())
    }

    fn file(&self) -> Result<Scenario> {
        Ok(self.scenario.as_deref().map(Scenario::load).transpose()?.unwrap_or_default())
    }

    fn chosen(&self) -> Result<Scenario> {
        let file = self.file()?;
        Ok(Scenario { variants: Scenario::named(&file.variants, &self.variant)?, ..file })
    }

    fn flags(&self) -> Scenario {
        self.setup.scenario().under(&self.what_if.scenario())
    }
}

/// Which calls are made, where, and by which library.
#[derive(Args)]
pub struct SetupFlags {
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten)]
    call: CallFlags,
    #[command(flatten)]
    library: LibraryFlags,
}

impl SetupFlags {
    pub fn scenario(&self) -> Scenario {
        self.job.scenario().under(&self.call.scenario()).under(&self.library.scenario())
    }
}

#[derive(Args)]
#[command(next_help_heading = "Job")]
struct JobFlags {
    /// A preset (see `machine list`) or a RON file
    #[arg(long, value_name = "NAME|FILE")]
    machine: Option<String>,
    /// Node counts to sweep
    #[arg(long, value_name = "N[,N..]")]
    nodes: Option<List<u32>>,
    /// Ranks per node: one number, or one for each node [default: one for each GPU, or else each core]
    #[arg(long, value_name = "P[,P..]")]
    ppn: Option<List<u32>>,
    /// The order in which ranks are dealt [default: core]
    #[arg(long, value_name = "core|socket|node")]
    map_by: Option<Named<MapBy>>,
    /// The node of every rank
    #[arg(long, value_name = "0,0,1,..", conflicts_with_all = ["nodes", "ppn", "map_by"])]
    rank_nodes: Option<List<u32>>,
    /// Cores reserved for each rank [default: 1, or an equal share on a node with GPUs]
    #[arg(long, value_name = "N")]
    cores_per_rank: Option<u32>,
    /// Where the data lies [default: gpu for NCCL, else host]
    #[arg(long, value_name = "host|gpu")]
    buffers: Option<Named<Buffers>>,
    /// The job's nodes as a Slurm host list, such as n[001-016] [default: the machine's first ones]
    #[arg(long, value_name = "LIST", alias = "nodelist")]
    hosts: Option<String>,
    /// Slurm's binding: closest, single:N, per_task:N, map_gpu:LIST, mask_gpu:LIST or none
    #[arg(long, value_name = "SPEC")]
    gpu_bind: Option<GpuBind>,
    /// The visible GPUs that each local rank may use, cycled; bit 0 is the first visible one
    #[arg(long, value_name = "M[,M..]")]
    device_mask: Option<List<Mask>>,
    /// The most GPUs that a rank may choose from, after its mask
    #[arg(long, value_name = "N")]
    device_count: Option<u32>,
}

impl JobFlags {
    fn scenario(&self) -> Scenario {
        Scenario {
            machine: self.machine.clone(),
            nodes: self.nodes.clone(),
            ppn: self.ppn.clone(),
            map_by: self.map_by,
            rank_nodes: self.rank_nodes.clone(),
            cores_per_rank: self.cores_per_rank,
            buffers: self.buffers,
            hosts: self.hosts.clone(),
            gpu_bind: self.gpu_bind.clone(),
            device_mask: self.device_mask.clone(),
            device_count: self.device_count,
            ..Scenario::default()
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Call")]
struct CallFlags {
    /// MPI's names in lower case, such as bcast or iallreduce; also pingpong and sendrecv [default: allreduce]
    #[arg(long, value_name = "C[,C..]")]
    collective: Option<List<Operation>>,
    /// A doubling range or a list; K, M and G are powers of 1024 [default: 8:64M]
    #[arg(long, value_name = "8:1G|8,1K,..")]
    sizes: Option<List<SizeRange>>,
    /// Elements of each rank for the vector forms; for alltoallv, one row for each sender, joined by `;`
    #[arg(long, value_name = "1,2,3", conflicts_with = "sizes")]
    counts: Option<Counts>,
    /// The root of a rooted collective [default: 0]
    #[arg(long, value_name = "R")]
    root: Option<u32>,
    /// uint8, int32, int64, float16, float32, float64 and so on [default: uint8; float32 where a benchmark uses it]
    #[arg(long, value_name = "TYPE")]
    datatype: Option<Named<Datatype>>,
    /// Reduce with an operation whose order matters
    #[arg(long)]
    non_commutative: bool,
    /// Call with MPI_IN_PLACE
    #[arg(long)]
    in_place: bool,
    /// Whose meaning of size and time applies [default: nccl-tests for NCCL, else completion]
    #[arg(long, value_name = "completion|osu|imb|nccl-tests|..")]
    benchmark: Option<Named<Benchmark>>,
    /// Calls that nccl-tests makes back to back, as its -n [default: 20]
    #[arg(long, value_name = "N")]
    calls: Option<NonZeroU32>,
    /// Seed of all that is random [default: 0]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
}

impl CallFlags {
    fn scenario(&self) -> Scenario {
        Scenario {
            collective: self.collective.clone(),
            sizes: self.sizes.clone(),
            counts: self.counts.clone(),
            root: self.root,
            datatype: self.datatype,
            non_commutative: self.non_commutative.then_some(true),
            in_place: self.in_place.then_some(true),
            benchmark: self.benchmark,
            calls: self.calls,
            seed: self.seed,
            ..Scenario::default()
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Library")]
struct LibraryFlags {
    /// ompi-4.1, ompi-5.0, ompi-6.0, ompi-1.10, nccl, generic, or a full version [default: ompi-5.0]
    #[arg(long, value_name = "NAME")]
    library: Option<String>,
    /// An MCA parameter, as mpirun takes it
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_negative_numbers = true)]
    mca: Vec<String>,
    /// An mca-params.conf or tune file
    #[arg(long, value_name = "FILE")]
    mca_file: Vec<PathBuf>,
    /// An OMPI_MCA_*, NCCL_* or CUDA_VISIBLE_DEVICES variable
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    env: Vec<(String, String)>,
    /// A script of `export NAME=VALUE` lines, or an nccl.conf
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,
    /// Also take those variables from this shell
    #[arg(long)]
    from_env: bool,
    /// An info key of the communicator, such as ompi_comm_coll_preference
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    info: Vec<(String, String)>,
    /// Names a coll/han rule file and switches it on
    #[arg(long, value_name = "FILE")]
    han_rules: Option<PathBuf>,
    /// Names a coll/tuned rule file and switches it on
    #[arg(long, value_name = "FILE")]
    tuned_rules: Option<PathBuf>,
    /// Names a coll/ml configuration and switches ml on
    #[arg(long, value_name = "FILE")]
    ml_config: Option<PathBuf>,
    /// What the generic library runs, such as "node=binomial, all=ring, segment=64K, leaders=4"
    #[arg(long)]
    plan: Option<String>,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("there is no `=` in it")
}

pub fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    number.filter(|number| number.is_finite() && *number >= 0.0).ok_or("write it with its sign, as in 15%")
}

impl LibraryFlags {
    fn scenario(&self) -> Scenario {
        let counts = |name: &str| LIBRARY_VARIABLES.iter().any(|start| name.starts_with(start));
        let inherited = self.from_env.then(std::env::vars_os).into_iter().flatten();
        let inherited =
            inherited.map(|(name, value)| (name.display().to_string(), value.display().to_string()));
        Scenario {
            library: self.library.clone(),
            mca: self.mca.as_chunks().0.iter().map(|[name, value]| (name.clone(), value.clone())).collect(),
            mca_files: self.mca_file.clone(),
            env: inherited.filter(|(name, _)| counts(name)).chain(self.env.iter().cloned()).collect(),
            env_files: self.env_file.clone(),
            info: self.info.clone(),
            han_rules: self.han_rules.clone(),
            tuned_rules: self.tuned_rules.clone(),
            ml_config: self.ml_config.clone(),
            plan: self.plan.clone(),
            ..Scenario::default()
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "What if")]
struct WhatIfFlags {
    /// A value of the machine, or several to sweep: node.nic.rate=200Gb/s,400Gb/s
    #[arg(long, value_name = "KEY=V[,V..]", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// System noise on every core: "25us every 1ms", "exponential(100us) every 10ms"
    #[arg(long, value_name = "TIME every PERIOD")]
    noise: Vec<List<Detours>>,
    /// Ranks that arrive late: rank:5=100us, or all of them: "uniform(0, 50us)"
    #[arg(long, value_name = "[PART=]TIME")]
    late: Vec<List<Late>>,
    /// A part at a share of its speed: rank:5=50%, gpu:3/0=80%, nic:3/0=25%, link:leaf0/spine1=10%
    #[arg(long, value_name = "PART=SPEED")]
    slow: Vec<List<Slow>>,
    /// A part that traffic has to avoid: nic:3/0, link:leaf0/spine1, switch:spine1
    #[arg(long, value_name = "PART", alias = "fail")]
    failed: Vec<List<Part>>,
    /// What other jobs take of each link between switches: 30%, "uniform(0%, 60%)"
    #[arg(long, value_name = "SHARE")]
    background: Option<Distribution<Share>>,
    /// Give the job random nodes from among the machine's first N
    #[arg(long, value_name = "N")]
    scattered_over: Option<u32>,
    /// Runs of each point, for its median and 99th percentile [default: 20 if any of these is random]
    #[arg(long, value_name = "N")]
    repeats: Option<NonZeroU32>,
    /// Also run without any of these, and compare
    #[arg(long)]
    baseline: bool,
}

impl WhatIfFlags {
    fn scenario(&self) -> Scenario {
        Scenario {
            set: self.set.clone(),
            noise: joined(&self.noise),
            late: joined(&self.late),
            slow: joined(&self.slow),
            failed: joined(&self.failed),
            background: self.background.clone(),
            scattered_over: self.scattered_over,
            repeats: self.repeats,
            baseline: self.baseline.then_some(true),
            ..Scenario::default()
        }
    }
}

/// The items of a flag that may be given several times.
fn joined<T: Clone>(lists: &[List<T>]) -> Option<List<T>> {
    (!lists.is_empty()).then(|| List(lists.iter().flat_map(|List(items)| items.clone()).collect()))
}

#[derive(Args)]
#[command(next_help_heading = "Simulation")]
pub struct EffortFlags {
    /// Simulate every event, with no shortcuts
    #[arg(long)]
    exact: bool,
    /// Simulations to run at once [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroU16>,
}

impl EffortFlags {
    /// Also sets up the thread pool, with no more threads than `tasks`.
    pub fn effort(&self, tasks: usize) -> Result<Effort> {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let threads = self.threads.map_or_else(cores, |threads| threads.get().into()).min(tasks.max(1));
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).use_current_thread().build_global();
        pool.map_err(|cause| Diagnostic::error(format!("cannot start {threads} threads: {cause}")))?;
        Ok(Effort { exact: self.exact, ..Effort::default() })
    }
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct FormatFlag {
    /// Of standard output
    #[arg(long, value_name = "table|csv|json", default_value = "table")]
    format: Named<Format>,
}

impl FormatFlag {
    pub fn get(&self) -> Format {
        self.format.0
    }
}
