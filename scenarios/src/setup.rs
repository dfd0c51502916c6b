//! From one variant of a scenario to its machine, library, jobs and calls, all checked.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use collsim_models::{Buffers, Bytes, Cluster, Diagnostic, Machine, MapBy, Placement, Result};
use collsim_sim::comm::{CallSpec, Counts};
use collsim_sim::libraries::{self, Library, Loaded, Preloaded, Settings};
use collsim_sim::{Collective, Operation};

use crate::fields::{Datatype, List, Named};
use crate::pairs::Pairs;
use crate::{Benchmark, Case, NCCL_TESTS_CALLS, Scenario};

pub const DEFAULT_LIBRARY: &str = "ompi-5.0";
const DEFAULT_SIZES: &str = "8:64M";

/// A variant with its files read.
pub struct Setup {
    pub scenario: Scenario,
    pub machine: Option<Arc<Machine>>,
    pub library: Box<dyn Library>,
    /// What reading the library's configuration turned up.
    pub diagnostics: Vec<Diagnostic>,
}

impl Scenario {
    pub(crate) fn library_name(&self) -> String {
        self.library.as_deref().unwrap_or(DEFAULT_LIBRARY).trim().to_lowercase()
    }

    pub(crate) fn uses_nccl(&self) -> bool {
        self.library_name().starts_with("nccl")
    }

    pub fn settings(&self) -> Settings {
        let Scenario {
            mca, mca_files, env, env_files, info, han_rules, tuned_rules, ml_config, plan, ..
        } = self.clone();
        let preloaded = Preloaded::default();
        Settings { mca, mca_files, env, env_files, info, han_rules, tuned_rules, ml_config, plan, preloaded }
    }

    pub fn load_machine(&self) -> Result<Option<Arc<Machine>>> {
        let load = |name: &String| {
            Machine::load(name, Path::new(""))
                .map_err(|error| self.blame(error, "machine", name))
                .and_then(|machine| self.change(machine))
        };
        Ok(self.machine.as_ref().map(load).transpose()?.map(Arc::new))
    }

    /// The job on each node count.
    pub fn clusters(&self, machine: Option<&Arc<Machine>>) -> Result<Vec<Arc<Cluster>>> {
        let default_buffers = if self.uses_nccl() { Buffers::Gpu } else { Buffers::Host };
        let buffers = self.buffers.map_or(default_buffers, |Named(buffers)| buffers);
        let (binding, conditions) = (self.binding(buffers)?, self.conditions());
        let cluster = |placement: Placement| match machine {
            Some(machine) => {
                Cluster::under(machine.clone(), placement, &binding, &conditions, self.seed.unwrap_or(0))
                    .map(Arc::new)
                    .map_err(|error| self.blame_quoted(error))
            }
            None => Ok(Arc::new(Cluster::bare_with(placement, buffers))),
        };
        let placements = self.placements(machine.map_or(1, |machine| machine.default_ranks_per_node()))?;
        placements.into_iter().map(cluster).collect()
    }

    fn placements(&self, default_ppn: u32) -> Result<Vec<Placement>> {
        let map_by = self.map_by.map_or(MapBy::Core, |Named(map_by)| map_by);
        match (&List::items(&self.rank_nodes)[..], &List::items(&self.nodes)[..], &List::items(&self.ppn)[..])
        {
            (rank_nodes @ [_, ..], [], []) if self.map_by.is_none() => {
                Ok(vec![Placement::explicit(rank_nodes)?])
            }
            ([_, ..], ..) => Err(Diagnostic::error(
                "`rank-nodes` places every rank, so leave out `nodes`, `ppn` and `map-by`",
            )),
            (_, nodes, uneven @ [_, _, ..]) if nodes.iter().all(|&nodes| nodes as usize == uneven.len()) => {
                Ok(vec![Placement::uneven(uneven, map_by)?])
            }
            (_, _, [_, _, ..]) => Err(Diagnostic::error("a list for `ppn` needs one entry for each node")
                .help("to compare ranks per node, give each a variant in a scenario file")),
            (_, [], ppn) if self.hosts.is_some() => {
                let nodes = self.host_names()?.len() as u32;
                Ok(vec![Placement::even(nodes, ppn.first().copied().unwrap_or(default_ppn), map_by)?])
            }
            (_, [], _) => Err(Diagnostic::error("the job has no size").help("give --nodes N")),
            (_, nodes, ppn) => nodes
                .iter()
                .map(|&nodes| Placement::even(nodes, ppn.first().copied().unwrap_or(default_ppn), map_by))
                .collect(),
        }
    }
}

impl Setup {
    pub fn new(scenario: Scenario) -> Result<Setup> {
        let machine = scenario.load_machine()?;
        let name = scenario.library_name();
        let blame = |error: Diagnostic| match &scenario.plan {
            Some(plan) if name == "generic" => scenario.blame(error, "plan", plan),
            _ => scenario.blame(error, "library", &name),
        };
        let Loaded { library, mut diagnostics } =
            libraries::load(&name, &scenario.settings()).map_err(blame)?;
        if scenario.plan.is_some() && name != "generic" {
            diagnostics
                .push(Diagnostic::warning(format!("{name} ignores the plan")).help("add --library generic"));
        }
        diagnostics.extend(scenario.binding_warnings(machine.as_ref()));
        diagnostics.extend(scenario.condition_warnings(machine.as_ref()));
        let mut setup = Setup { scenario, machine, library, diagnostics };
        if setup.scenario.calls.is_some() && setup.benchmark() != Benchmark::NcclTests {
            let warning = Diagnostic::warning(format!(
                "{} times each call alone, so `calls` is ignored",
                setup.benchmark()
            ));
            setup.diagnostics.push(warning.help("add --benchmark nccl-tests"));
        }
        Ok(setup)
    }

    /// The files that were read, also those that other files name.
    pub fn inputs(&self) -> Vec<PathBuf> {
        let named = self.library.values().into_values().map(PathBuf::from).filter(|path| path.is_file());
        self.scenario.inputs().into_iter().chain(named).collect()
    }

    /// The variant's name, or else the library's.
    pub fn label(&self) -> String {
        self.scenario.name.clone().unwrap_or_else(|| self.library.name())
    }

    pub fn benchmark(&self) -> Benchmark {
        let default = if self.scenario.uses_nccl() { Benchmark::NcclTests } else { Benchmark::Completion };
        self.scenario.benchmark.map_or(default, |Named(benchmark)| benchmark)
    }

    /// How many calls the benchmark times at once.
    pub fn timed_calls(&self) -> u32 {
        match self.benchmark() {
            Benchmark::NcclTests => self.scenario.calls.map_or(NCCL_TESTS_CALLS, u32::from),
            _ => 1,
        }
    }

    /// Every call on every job: by collective, then node count, then size.
    pub fn cases(&self) -> Result<Vec<Case<'_>>> {
        let scenario = &self.scenario;
        scenario.refuse_workload()?;
        let clusters = scenario.clusters(self.machine.as_ref())?;
        let operations =
            scenario.collective.clone().map_or(vec![Collective::Allreduce.into()], |List(all)| all);
        let mut cases = Vec::new();
        for operation in operations {
            for cluster in &clusters {
                for (size, spec) in self.calls(operation, cluster.ranks())? {
                    self.library.admits(&spec)?;
                    cases.push(Case {
                        setup: self,
                        cluster: cluster.clone(),
                        size,
                        call: spec.on(cluster.ranks())?,
                    });
                }
            }
        }
        Ok(cases)
    }

    fn calls(&self, operation: Operation, ranks: u32) -> Result<Vec<(Bytes, CallSpec)>> {
        let (scenario, collective) = (&self.scenario, operation.collective);
        let sizes = match (&scenario.sizes, &scenario.counts) {
            (Some(_), Some(_)) => return Err(Diagnostic::error("give `sizes` or `counts`, not both")),
            (None, Some(counts)) => {
                let datatype = self.datatype(collective, Bytes(0))?;
                let pairwise = matches!(collective, Collective::Alltoallv | Collective::Alltoallw);
                let largest = Bytes(counts.largest().saturating_mul(datatype.bytes().into()));
                return Ok(vec![(largest, self.spec(operation, counts.for_call(pairwise), datatype))]);
            }
            _ if collective == Collective::Barrier => vec![Bytes(0)],
            (Some(sizes), None) => sizes.sizes(),
            (None, None) => DEFAULT_SIZES.parse::<List<_>>()?.sizes(),
        };
        sizes.into_iter().map(|size| Ok((size, self.call(operation, size, ranks)?))).collect()
    }

    /// The call that the benchmark makes for a size.
    pub(crate) fn call(&self, operation: Operation, size: Bytes, ranks: u32) -> Result<CallSpec> {
        if let Some(pairs) = Pairs::of(self.benchmark()) {
            pairs.admits(operation.collective, ranks, self.scenario.uses_nccl())?;
        }
        let datatype = self.datatype(operation.collective, size)?;
        let count = self.benchmark().count(operation.collective, size, datatype.bytes(), ranks);
        Ok(self.spec(operation, Counts::Uniform(count), datatype))
    }

    pub(crate) fn spec(&self, operation: Operation, counts: Counts, datatype: Datatype) -> CallSpec {
        let scenario = &self.scenario;
        CallSpec {
            operation,
            counts,
            element: datatype.bytes(),
            root: scenario.root.filter(|_| operation.collective.is_rooted()).unwrap_or(0),
            commutative: scenario.non_commutative != Some(true),
            in_place: scenario.in_place == Some(true),
        }
    }

    /// The default is bytes, except where the benchmarks use floats.
    pub fn datatype(&self, collective: Collective, size: Bytes) -> Result<Datatype> {
        let fits = |datatype: Datatype| size.0.is_multiple_of(datatype.bytes().into());
        let uses_floats =
            self.scenario.uses_nccl() || (collective.reduces() && self.benchmark() != Benchmark::Completion);
        match self.scenario.datatype {
            Some(Named(datatype)) if !fits(datatype) && self.benchmark() == Benchmark::Completion => {
                Err(Diagnostic::error(format!("{size} is not a whole number of {datatype} elements")))
            }
            Some(Named(datatype)) => Ok(datatype),
            None if uses_floats && fits(Datatype::Float32) => Ok(Datatype::Float32),
            None => Ok(Datatype::Uint8),
        }
    }
}
