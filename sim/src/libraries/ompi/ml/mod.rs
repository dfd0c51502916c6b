//! coll/ml of Open MPI 1.10: its parameters and its configuration file.

mod levels;
mod module;

use collsim_models::Diagnostic;

use self::levels::Levels;
use self::module::MlModule;
use super::parameters::{Parameters, Setting};
use super::stack::{Component, Module, Site};
use crate::Collective::{self, *};
use crate::rules::ml::{Algorithm, BCAST_KINDS, FILE_PARAMETER, Hierarchy, MlConfig, Size, is_built};
use crate::rules::{Reading, has_errors};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fragmentation {
    Disable,
    Enable,
    Auto,
}

struct Ml {
    /// `None` if coll/ml does not open, or can take no communicator.
    config: Option<MlConfig>,
    file: String,
    levels: Levels,
    payload_bytes: Setting<u32>,
    pipeline_depth: Setting<u32>,
    banks: u32,
    buffers_per_bank: u32,
    fragmentation: Setting<Fragmentation>,
    /// A position in [`BCAST_KINDS`].
    bcast_kind: usize,
    disabled: Vec<Collective>,
}

pub fn register(parameters: &mut Parameters) -> Box<dyn Component> {
    parameters.harmless(
        "coll_ml_",
        &["verbose", "free_list_init_size", "free_list_grow_size", "free_list_max_size"],
    );
    parameters.inert("coll_ml_", &["max_comm", "min_comm_size"], "it limits only iboffload's communicators");
    let mut power_of_two =
        |name, default| parameters.amount(name, default).value.clamp(1, 1 << 30).next_power_of_two();
    let (banks, buffers_per_bank) = (
        power_of_two("coll_ml_n_payload_mem_banks", 2),
        power_of_two("coll_ml_n_payload_buffs_per_bank", 16),
    );

    let fragmentation = parameters.choice("coll_ml_enable_fragmentation", &["disable", "enable", "auto"]);
    let chosen = fragmentation.is_set();
    let fragmentation = fragmentation.map(|number| match number {
        0 if chosen => Fragmentation::Disable,
        1 => Fragmentation::Enable,
        _ => Fragmentation::Auto,
    });
    // The parameter numbers the kinds in another order than the file does.
    const KIND_BY_NUMBER: [usize; 3] = [0, 2, 1];
    let number =
        parameters.choice("coll_ml_bcast_algorithm", &KIND_BY_NUMBER.map(|kind| BCAST_KINDS[kind])).value;
    let bcast_kind = KIND_BY_NUMBER[number as usize];
    if BCAST_KINDS[bcast_kind] == "sequential" {
        let warning = "the sequential broadcast is simulated as designed, but by its source Open MPI 1.10.7 looks for \
                       the unknown-root schedule instead, and then leaves the communicator to other components";
        parameters.report_on("coll_ml_bcast_algorithm", Diagnostic::warning(warning));
    }

    let (file, config) = read_config(parameters, bcast_kind);
    let disabled = [Allgather, Reduce].into_iter();
    Box::new(Ml {
        config,
        file,
        disabled: disabled
            .filter(|collective| parameters.switch(format!("coll_ml_disable_{collective}"), false).value)
            .collect(),
        levels: Levels::register(parameters),
        payload_bytes: parameters.amount("coll_ml_payload_buffer_size", 4096),
        pipeline_depth: parameters.amount("coll_ml_pipeline_depth", 2),
        banks,
        buffers_per_bank,
        fragmentation,
        bcast_kind,
    })
    .only_if_open(parameters)
}

/// The name of the configuration, and its content if coll/ml can work with it.
fn read_config(parameters: &mut Parameters, bcast_kind: usize) -> (String, Option<MlConfig>) {
    let path = parameters.text(FILE_PARAMETER).value;
    if let Some(config) = parameters.preloaded.ml.take() {
        return (path, Some(config));
    }
    if path.is_empty() {
        // As the file that Open MPI ships, but with the kind of broadcast left to the parameter.
        let mut config = MlConfig::uniform(Hierarchy::Full);
        config.sections.retain(|section| section.operation.collective != Bcast);
        return ("the default configuration".into(), Some(config));
    }
    let Reading { rules, diagnostics, .. } =
        Reading::of_file(path.as_ref(), parameters.release, MlConfig::read);
    let findings =
        rules.iter().flat_map(|config| config.lint(bcast_kind)).map(|finding| finding.in_file(&path));
    diagnostics.into_iter().chain(findings).for_each(|diagnostic| parameters.report(diagnostic));
    (path, rules.filter(|config| !has_errors(&config.missing().collect::<Vec<_>>())))
}

impl Ml {
    /// Unlike other components, coll/ml does not open at priority 0.
    fn only_if_open(mut self: Box<Ml>, parameters: &mut Parameters) -> Box<Ml> {
        let priority = parameters.integer("coll_ml_priority", 0);
        if priority.value <= 0 {
            let why = format!("coll/ml is off, as {priority}");
            ["coll_ml_", "bcol_", "sbgp_"].iter().for_each(|prefix| parameters.dismiss_all(prefix, &why));
            parameters.report(
                Diagnostic::note(why).help("give `--ml-config FILE`, or set the priority above tuned's 30"),
            );
            self.config = None;
        }
        self
    }
}

impl Component for Ml {
    fn offer<'a>(&'a self, site: &Site<'a>) -> Option<Box<dyn Module + 'a>> {
        let config = self.config.as_ref().filter(|_| site.size > 1)?;
        Some(Box::new(MlModule::new(self, config, site.cluster)))
    }
}

/// What the configuration says for one collective and size.
#[derive(Clone, Copy)]
struct Binding {
    algorithm: Algorithm,
    hierarchy: Hierarchy,
    /// Of the section that names the hierarchy; 0 for a default.
    line: usize,
    /// The schedule that coll/ml calls is not the one that the file had it build.
    is_unbuilt: bool,
}

impl Ml {
    /// `None` for a collective that stays with other components.
    fn binding(&self, config: &MlConfig, collective: Collective, size: Size) -> Option<Binding> {
        let is_named =
            [Size::Small, Size::Large].iter().any(|&size| config.section(collective, size).is_some());
        if self.disabled.contains(&collective) || !(is_named || matches!(collective, Barrier | Bcast)) {
            return None;
        }
        let size = if collective == Barrier { Size::Small } else { size };
        let called = match collective {
            Bcast => Algorithm::of(Bcast).nth(self.bcast_kind + BCAST_KINDS.len() * size as usize)?,
            _ => Algorithm::usual(collective, size)?,
        };
        let section = config.section(collective, size);
        let named = section.and_then(|section| section.algorithm?.read_as(collective));
        let algorithm = named.unwrap_or(called);
        let (hierarchy, binder) = config.binding(collective, algorithm);
        let is_unbuilt = match collective {
            Barrier => false,
            Reduce if size == Size::Large => true,
            _ => is_built(collective) && section.is_some() && named != Some(called),
        };
        Some(Binding { algorithm, hierarchy, line: binder.map_or(0, |section| section.line), is_unbuilt })
    }
}
