//! Slurm batch scripts: for measuring a scenario on a cluster, and for splitting long simulations over one.

mod benchmarks;
mod launch;
mod script;

use std::path::{Path, PathBuf};

use collsim_models::{Diagnostic, Result};

use self::launch::Launch;
use self::script::{Script, line};
use crate::wording::no_machine;
use crate::{Benchmark, Scenario, Setup};

/// More would pass the `MaxArraySize` that Slurm has by default.
pub const MAX_SHARDS: u16 = 1000;

/// What the job runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Program {
    Validate,
    Osu,
    NcclTests,
    Run,
    Tune,
}

impl Program {
    /// Whether it needs only processors, and not the scenario's nodes.
    pub fn simulates(self) -> bool {
        matches!(self, Program::Run | Program::Tune)
    }
}

/// What a site wants to be told. Options are whole words, such as `--account=a1`.
#[derive(Clone, Debug, Default)]
pub struct Site {
    pub sbatch: Vec<String>,
    pub srun: Vec<String>,
    /// The plugin of `srun --mpi`.
    pub mpi: String,
    /// The name or the file of a container's environment definition.
    pub container: Option<String>,
    /// The folder of the programs, if they are not on the `PATH`.
    pub bin: Option<PathBuf>,
}

pub struct Job {
    pub program: Program,
    pub variants: Vec<Scenario>,
    /// The scenario as it was typed: each flag with its values, and the file.
    pub flags: Vec<Vec<String>>,
    /// Further arguments of the program.
    pub arguments: Vec<String>,
    pub site: Site,
    /// Where relative paths count from. Absolute.
    pub folder: PathBuf,
    pub out: PathBuf,
}

fn text(path: &Path) -> String {
    path.display().to_string()
}

impl Job {
    /// The variants with their files read, and their sizes in the meaning of the program.
    pub fn setups(&self) -> Result<Vec<Setup>> {
        let method = match self.program {
            Program::Osu => Some(Benchmark::Osu),
            Program::NcclTests => Some(Benchmark::NcclTests),
            _ => None,
        };
        let setup = |variant: &Scenario| {
            let benchmark = variant.benchmark.or(method.map(crate::fields::Named));
            Setup::new(Scenario { benchmark, ..variant.clone() })
        };
        self.variants.iter().map(setup).collect()
    }

    /// The script that measures `setups` on their nodes.
    pub fn measurement(&self, setups: &[Setup]) -> Result<String> {
        let mut launches = Vec::new();
        for setup in setups {
            setup.scenario.refuse_conditions()?;
            launches.extend(Launch::all_of(setup)?);
        }
        let mut script = self.start(&launch::allocation(&launches))?;
        script.push("failed=0");
        if launches.iter().any(Launch::needs_host_file) {
            script.paragraph(launch::PLACE);
        }
        match self.program {
            Program::Validate => self.validate(&launches, &mut script)?,
            _ => self.benchmark(&launches, &mut script)?,
        }
        script.paragraph(r#"exit "$failed""#);
        Ok(script.finish())
    }

    /// The job array of `run` or `tune`. The task that ends last merges.
    pub fn array(&self, setups: &[Setup], shards: u16, cores: u16) -> Result<String> {
        for Setup { scenario, machine, .. } in setups {
            scenario.clusters(Some(machine.as_ref().ok_or_else(|| no_machine("simulations need"))?))?;
            if self.program == Program::Run {
                scenario.refuse_shards()?;
            }
        }
        if self.program == Program::Tune {
            Scenario::only(self.variants.clone())?;
        }
        let step = ["--nodes=1".into(), "--ntasks=1".into(), format!("--cpus-per-task={cores}")];
        let mut script = self.start(&[&[format!("--array=1-{shards}")], &step[..]].concat())?;
        let command = [self.srun(&step), self.env(&[]), self.collsim(&self.flags)?];
        script.paragraph(&format!(
            r#"collsim() {{
    srun {} --out "$out" "$@"
}}

collsim --shard "$SLURM_ARRAY_TASK_ID/{shards}" || exit

# The shard that finds all done, and is the first to take the folder away, merges.
finished=$out/finished-of-{shards}
mkdir -p "$finished" && touch "$finished/$SLURM_ARRAY_TASK_ID" || exit
shards=("$finished"/*)
if [ "${{#shards[@]}}" -ge {shards} ] && mv "$finished" "$finished.$SLURM_JOB_ID" 2>/dev/null; then
    rm -r "$finished.$SLURM_JOB_ID"
    collsim
fi"#,
            line(&command.concat())?
        ));
        Ok(script.finish())
    }

    fn start(&self, allocation: &[String]) -> Result<Script> {
        let name = format!("--job-name=collsim-{}", self.program);
        let mut script = Script::new([&name].into_iter().chain(allocation).chain(&self.site.sbatch))?;
        script.paragraph(&format!("cd {} || exit", line(&[text(&self.folder)])?));
        script.push(&format!("out={}", line(&[text(&self.folder.join(&self.out))])?));
        script.push(r#"mkdir -p "$out" || exit"#);
        Ok(script)
    }

    /// One launch for each job of each variant, since a library reads its settings only when it starts.
    fn validate(&self, launches: &[Launch], script: &mut Script) -> Result<()> {
        let has_one_shape = launches.iter().all(|launch| launch.shape() == launches[0].shape());
        for launch in launches {
            let mut flags = self.flags.clone();
            if launches.iter().filter(|other| std::ptr::eq(other.setup, launch.setup)).count() > 1 {
                flags.retain(|flag| !flag[0].starts_with("--nodes="));
                flags.push(vec![format!("--nodes={}", launch.nodes())]);
            }
            flags.retain(|flag| !flag[0].starts_with("--variant="));
            flags.extend(launch.setup.scenario.name.iter().map(|name| vec![format!("--variant={name}")]));
            let out = if has_one_shape { String::new() } else { format!("/{}", launch.shape()) };
            let command = [self.step(launch), self.env(&[]), self.collsim(&flags)?].concat();
            script.paragraph(&format!(
                r#"{}srun {} --out "$out{out}" || failed=1"#,
                launch.placing()?,
                line(&command)?
            ));
        }
        Ok(())
    }

    /// The options of `srun` for a launch of MPI ranks.
    fn step(&self, launch: &Launch) -> Vec<String> {
        self.srun(&[launch.options(), vec![format!("--mpi={}", self.site.mpi)]].concat())
    }

    fn srun(&self, options: &[String]) -> Vec<String> {
        // A name without a slash is looked up among the user's definitions.
        let container =
            self.site.container.iter().map(|name| match name.contains('/') || name.ends_with(".toml") {
                true => format!("--environment={}", text(&self.folder.join(name))),
                false => format!("--environment={name}"),
            });
        options.iter().cloned().chain(container).chain(self.site.srun.iter().cloned()).collect()
    }

    /// Set within the task, variables beat those of Slurm and of a container. A container also has a working
    /// folder of its own.
    fn env(&self, variables: &[(String, String)]) -> Vec<String> {
        let folder = self.site.container.iter().map(|_| format!("--chdir={}", text(&self.folder)));
        let variables = variables.iter().map(|(name, value)| format!("{name}={value}"));
        ["env".into()].into_iter().chain(folder).chain(variables).collect()
    }

    fn path_of(&self, program: &str) -> Result<String> {
        let path = self.site.bin.as_ref().map_or(program.into(), |bin| self.folder.join(bin).join(program));
        match text(&path) {
            path if path.contains('=') => Err(Diagnostic::error(format!("`env` cannot start `{path}`"))
                .help("give --bin a folder without `=` in its path")),
            path => Ok(path),
        }
    }

    fn collsim(&self, flags: &[Vec<String>]) -> Result<Vec<String>> {
        Ok([vec![self.path_of("collsim")?, self.program.to_string()], flags.concat(), self.arguments.clone()]
            .concat())
    }
}
