//! coll/ml of Open MPI 1.10: a hierarchy for each collective, and a few parameters.
//!
//! Its file has no thresholds, so every choice is one for all sizes and jobs, as a parameter is.

use collsim_models::{Diagnostic, Result};
use collsim_sim::Collective::{self, *};
use collsim_sim::Operation;
use collsim_sim::libraries::{Preloaded, Settings};
use collsim_sim::rules::mca::value;
use collsim_sim::rules::ml::{FILE_PARAMETER, Hierarchy, MlConfig, Section, Size};
use collsim_sim::rules::{Reading, Release};

use super::super::config::Config;
use super::{Destination, Group, ML_CONFIG, Space, Values, assign, flattened, mca_files};

const PRIORITY: &str = "coll_ml_priority";
/// Starts the name under which a [`Config`] holds a section's hierarchy.
const SECTION: &str = "section ";

const COLLECTIVES: [Collective; 5] = [Allgather, Allreduce, Barrier, Bcast, Reduce];
const HIERARCHIES: [Hierarchy; 3] = [Hierarchy::Full, Hierarchy::NoSocket, Hierarchy::PointToPoint];
const PAYLOADS: [u32; 5] = [4 << 10, 8 << 10, 16 << 10, 64 << 10, 256 << 10];
const PIPELINE_DEPTHS: [u32; 3] = [2, 4, 8];

pub struct Ml {
    /// The starting configuration.
    values: Values,
    config: MlConfig,
}

fn name_of(section: &Section) -> String {
    format!("{SECTION}{} {}", section.operation, section.size)
}

impl Ml {
    pub fn new(mut values: Values) -> Ml {
        let read = |path: String| Reading::of_file(path.as_ref(), Release::V1_10, MlConfig::read).rules;
        let mut config = values.remove(FILE_PARAMETER).and_then(read).unwrap_or_default();
        // 1.10 needs sections that a file of 2012 lacks.
        if config.section(Reduce, Size::Small).is_none() && !config.sections.is_empty() {
            values.extend([assign("coll_ml_disable_reduce", 1)]);
        }
        for section in MlConfig::uniform(Hierarchy::Full).sections {
            let is_lacking = config.section(section.operation, section.size).is_none();
            config.sections.extend(is_lacking.then_some(section));
        }
        Ml { values: flattened(values), config }
    }

    fn deployment(&self, config: &Config, file: impl ToString) -> (Values, MlConfig) {
        let mut sections = self.config.clone();
        for section in &mut sections.sections {
            if let Some(hierarchy) = config.parameters.get(&name_of(section)) {
                section.hierarchy = hierarchy.parse().ok();
                section.comment = "the fastest hierarchy over the tuned jobs and sizes".into();
            }
        }
        let found = config.parameters.clone().into_iter().filter(|(name, _)| !name.starts_with(SECTION));
        (
            self.values.clone().into_iter().chain(found).chain([assign(FILE_PARAMETER, file)]).collect(),
            sections,
        )
    }

    fn is_on(&self) -> bool {
        self.values.get(PRIORITY).is_some_and(|priority| value::integer(priority).0 > 0)
    }
}

impl Space for Ml {
    fn operations(&self) -> Vec<Operation> {
        COLLECTIVES.map(Operation::from).into()
    }

    fn settings(&self, config: &Config) -> Settings {
        let (values, sections) = self.deployment(config, ML_CONFIG);
        let preloaded = Preloaded { ml: Some(sections), ..Preloaded::default() };
        Settings { mca: values.into_iter().collect(), preloaded, ..Settings::default() }
    }

    fn files(&self, config: &Config, to: &Destination) -> Result<Vec<(&'static str, String)>> {
        let (values, sections) = self.deployment(config, to.folder.join(ML_CONFIG).display());
        Ok([(ML_CONFIG, sections.write(to.title).text)]
            .into_iter()
            .chain(mca_files(&values, to.title)?)
            .collect())
    }

    fn groups(&self) -> Vec<Group> {
        let axis =
            |name: &str, values: &[u32]| values.iter().map(|value| vec![assign(name, value)]).collect();
        let mut axes = vec![
            axis("coll_ml_payload_buffer_size", &PAYLOADS),
            axis("coll_ml_pipeline_depth", &PIPELINE_DEPTHS),
        ];
        for section in MlConfig::uniform(Hierarchy::Full).sections {
            axes.push(HIERARCHIES.map(|hierarchy| vec![assign(name_of(&section), hierarchy)]).into());
        }
        axes.extend(
            [Allgather, Reduce].map(|collective| axis(&format!("coll_ml_disable_{collective}"), &[1])),
        );
        let group = |given, axes| Group { operations: self.operations(), given, axes };
        if !self.is_on() {
            return vec![group(vec![assign(PRIORITY, 90)], axes)];
        }
        // One at a time, so that a change that hurts some call does not take the others down with it.
        axes.into_iter().flatten().map(|values| group(Vec::new(), vec![vec![values]])).collect()
    }

    fn salvage(&self, rejected: &Config) -> Option<(Values, Diagnostic)> {
        let mut parameters = rejected.parameters.clone();
        parameters.extend([assign(PRIORITY, 0)]);
        let warning = Diagnostic::warning(
            "even at its best coll/ml makes some calls slower than tuned does, so the files leave it off",
        );
        let help = "set coll_ml_priority=90 to use it all the same; with `--mca coll_ml_priority 90` it is tuned against its own defaults";
        (!self.is_on()).then(|| (parameters, warning.help(help)))
    }
}
