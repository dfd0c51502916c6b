//! The OSU micro-benchmarks and nccl-tests in place of `collsim validate`.

use std::collections::BTreeMap;

use collsim_models::{Buffers, Bytes, Diagnostic, Result};
use collsim_sim::Collective::*;
use collsim_sim::Operation;
use collsim_sim::rules::mca::ENV_PREFIX;

use super::launch::Launch;
use super::script::{Script, line};
use super::{Job, Program};
use crate::binding::rank_nodes;
use crate::environment::environment;
use crate::fields::{Datatype, List, Named};
use crate::measurements::{NCCL_TESTS_PROGRAMS, stamp};
use crate::{Benchmark, Case, Scenario, Setup};

const MEASURE: &str = r#"# Takes a log's name, what is run, and srun's arguments. The log also gets the variables that it inherits.
measure() {
    local log=$out/$1-$SLURM_JOB_ID name
    {
        printf '%s\n' "$2"
        for name in "${!OMPI_MCA_@}" "${!NCCL_@}"; do printf 'export %s=%q\n' "$name" "${!name}"; done
        srun "${@:3}"
    } >"$log.unfinished" && mv "$log.unfinished" "$log.log" || failed=1
}"#;

/// OSU shortens a sweep whose buffers are larger, unless it is told.
const OSU_MEMORY: u64 = 512 << 20;

impl Job {
    pub(super) fn benchmark(&self, launches: &[Launch], script: &mut Script) -> Result<()> {
        script.paragraph(MEASURE);
        let mut names = BTreeMap::<String, u32>::new();
        for launch in launches {
            let variables = variables(launch.setup)?;
            let start = [self.step(launch), self.env(&variables), self.device_chooser(launch)?].concat();
            let doubles = |a: &Case, b: &Case| operation(a) == operation(b) && b.size.0 == 2 * a.size.0;
            for cases in launch.cases.chunk_by(doubles) {
                let (operation, sizes) = (operation(&cases[0]), [cases[0].size, cases[cases.len() - 1].size]);
                self.check(launch.setup, operation, sizes[0])?;
                let (program, arguments) = match self.program {
                    Program::Osu => osu(launch, operation, sizes)?,
                    _ => nccl_tests(launch, operation, sizes)?,
                };
                let name = log_name(launch, operation);
                let uses = names.entry(name.clone()).and_modify(|uses| *uses += 1).or_insert(1);
                let name = if *uses > 1 { format!("{name}.{uses}") } else { name };
                let stamp = stamp::write(&description(launch, operation, &variables));
                let command =
                    [&[name, stamp], &start[..], &[self.path_of(&program)?], &arguments, &self.arguments];
                script.paragraph(&format!("{}measure {}", launch.placing()?, line(&command.concat())?));
            }
        }
        Ok(())
    }

    /// Refuses what the program would not measure as the scenario has it.
    fn check(&self, setup: &Setup, operation: Operation, least: Bytes) -> Result<()> {
        let (scenario, program, is_osu) = (&setup.scenario, self.program, self.program == Program::Osu);
        let (library, benchmark) = (setup.library.name(), setup.benchmark());
        let is_its_library = if is_osu { library.starts_with("ompi") } else { scenario.uses_nccl() };
        let is_its_method = benchmark == if is_osu { Benchmark::Osu } else { Benchmark::NcclTests };
        let refusals = [
            (!is_its_library, format!("`{library}`")),
            (!is_its_method, format!("by the method of `--benchmark {benchmark}`")),
            (scenario.counts.is_some(), "with --counts".into()),
            (scenario.non_commutative == Some(true), "a non-commutative operation".into()),
            (scenario.skew.is_some(), "with a skew".into()),
            (!scenario.info.is_empty(), "with info keys".into()),
            (least == Bytes(0) && operation.collective != Barrier, "a size of 0".into()),
        ];
        refusals
            .into_iter()
            .find(|(applies, _)| *applies)
            .map_or(Ok(()), |(_, what)| Err(cannot(program, &what)))
    }

    /// Words before the program that hand each rank the GPU that `collsim place` shows.
    fn device_chooser(&self, launch: &Launch) -> Result<Vec<String>> {
        let devices = launch.devices()?;
        let is_osu = self.program == Program::Osu;
        // Under srun OSU would count by the global rank. Of the variables that it asks first, this one is
        // MVAPICH's, so Open MPI takes no notice of it.
        let variable = if is_osu { "MV2_COMM_WORLD_LOCAL_RANK" } else { "NCCL_TESTS_DEVICE" };
        if devices.is_empty() || (!is_osu && devices.iter().copied().eq(0..devices.len())) {
            return Ok(Vec::new());
        }
        let devices = devices.iter().map(usize::to_string).collect::<Vec<_>>().join(" ");
        let code = format!(r#"gpus=({devices}); {variable}=${{gpus[SLURM_LOCALID]}} exec "$@""#);
        Ok(["bash", "-c", &code, "-"].map(String::from).into())
    }
}

fn variables(setup: &Setup) -> Result<Vec<(String, String)>> {
    let all = environment(&setup.scenario, &*setup.library, &[])?;
    match all
        .keys()
        .find(|name| name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
    {
        Some(name) => Err(Diagnostic::error(format!("{name:?} cannot be the name of a variable"))),
        None => Ok(all.into_iter().collect()),
    }
}

fn operation(case: &Case) -> Operation {
    case.call.spec().operation
}

fn cannot(program: Program, what: &str) -> Diagnostic {
    Diagnostic::error(format!("{program} cannot measure {what}"))
        .help("change the scenario by a flag, or choose another --with")
}

fn log_name(launch: &Launch, operation: Operation) -> String {
    let variant =
        launch.setup.scenario.name.iter().flat_map(|name| name.split(|c: char| !c.is_ascii_alphanumeric()));
    let variant: String = variant.filter(|word| !word.is_empty()).flat_map(|word| [word, "-"]).collect();
    format!("{}{operation}-{}", &variant[..variant.len().min(80)], launch.shape())
}

/// The scenario of one log.
fn description(launch: &Launch, operation: Operation, variables: &[(String, String)]) -> Scenario {
    let (scenario, placement) = (&launch.setup.scenario, launch.cluster.placement());
    let shape = match launch.cluster.ranks() == placement.nodes() * placement.most_ranks_per_node() {
        true if scenario.rank_nodes.is_none() => Scenario {
            nodes: Some(List(vec![placement.nodes()])),
            ppn: Some(List(vec![placement.most_ranks_per_node()])),
            map_by: Some(Named(placement.map_by())),
            ..Scenario::default()
        },
        _ => Scenario { rank_nodes: Some(List(rank_nodes(placement))), ..Scenario::default() },
    };
    let steers = |name: &str| {
        name.starts_with(if scenario.uses_nccl() { "NCCL_" } else { ENV_PREFIX })
            || name == "CUDA_VISIBLE_DEVICES"
    };
    Scenario {
        library: Some(scenario.library_name()),
        collective: Some(List(vec![operation])),
        env: variables.iter().filter(|(name, _)| steers(name)).cloned().collect(),
        ..scenario.under(&shape)
    }
}

fn root(scenario: &Scenario, operation: Operation) -> Option<u32> {
    scenario.root.filter(|&root| root != 0 && operation.collective.is_rooted())
}

/// The program and its arguments.
fn osu(launch: &Launch, operation: Operation, [least, most]: [Bytes; 2]) -> Result<(String, Vec<String>)> {
    let (scenario, collective, ranks) =
        (&launch.setup.scenario, operation.collective, launch.cluster.ranks());
    let cannot = |what: &str| Err(cannot(Program::Osu, what));
    let program = match collective {
        Pingpong if ranks == 2 => "osu_latency".into(),
        Pingpong => return cannot("pingpong on other than two ranks"),
        Scan | Exscan | Sendrecv => return cannot(collective.name()),
        ReduceScatter | ReduceScatterBlock => return cannot(&format!("{operation} by the size of a block")),
        _ => format!("osu_{operation}"),
    };
    let mut arguments = Vec::new();
    let mut add = |flag: &str, value: String| arguments.extend([flag.to_owned(), value]);
    if collective != Barrier {
        add("-m", format!("{}:{}", least.0, most.0));
        let buffer = most.0.saturating_mul(if collective.is_blockwise() { ranks.into() } else { 1 });
        if buffer > OSU_MEMORY && collective != Pingpong {
            add("-M", buffer.to_string());
        }
        match scenario.datatype.map(|named| named.0) {
            None => {}
            Some(Datatype::Uint8 | Datatype::Int8) => add("-T", "mpi_char".into()),
            Some(Datatype::Int32) => add("-T", "mpi_int".into()),
            Some(Datatype::Float32) => add("-T", "mpi_float".into()),
            Some(other) => return cannot(&format!("{other} elements")),
        }
    }
    match root(scenario, operation) {
        Some(_) if collective == Bcast => return cannot("bcast from another root than 0"),
        Some(root) => add("-k", format!("fixed:{root}")),
        None => {}
    }
    let on_gpus = launch.cluster.buffers() == Buffers::Gpu;
    if on_gpus {
        add("-d", "cuda".into());
    }
    if scenario.in_place == Some(true) && !matches!(collective, Barrier | Bcast | Pingpong) {
        arguments.push("-l".into());
    }
    if on_gpus && collective == Pingpong {
        arguments.extend(["D", "D"].map(String::from));
    }
    Ok((program, arguments))
}

/// The program and its arguments.
fn nccl_tests(
    launch: &Launch,
    operation: Operation,
    [least, most]: [Bytes; 2],
) -> Result<(String, Vec<String>)> {
    let (scenario, cannot) = (&launch.setup.scenario, |what: &str| Err(cannot(Program::NcclTests, what)));
    let collective =
        if operation.collective == ReduceScatterBlock { ReduceScatter } else { operation.collective };
    let Some((program, _)) = NCCL_TESTS_PROGRAMS.iter().find(|(_, known)| *known == collective) else {
        return cannot(&operation.to_string());
    };
    if scenario.in_place == Some(true) {
        return cannot("a call in place alone");
    }
    let datatype = match scenario.datatype.map_or(Datatype::Float32, |named| named.0) {
        Datatype::Float16 => "half".into(),
        Datatype::Float32 => "float".into(),
        Datatype::Float64 => "double".into(),
        other @ (Datatype::Int16 | Datatype::Uint16) => return cannot(&format!("{other} elements")),
        other => other.to_string(),
    };
    let root = root(scenario, operation).map_or(String::new(), |root| format!(" -r {root}"));
    let calls = scenario.calls.map_or(String::new(), |calls| format!(" -n {calls}"));
    let arguments = format!("-b {} -e {} -f 2 -g 1 -d {datatype}{root}{calls}", least.0, most.0);
    Ok((program.to_string(), arguments.split(' ').map(String::from).collect()))
}
