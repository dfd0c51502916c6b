//! coll/ml sections that are missing, have no effect, or make it fail.

use collsim_models::Diagnostic;
use rustc_hash::FxHashMap;

use super::{Algorithm, BCAST_KINDS, Hierarchy, MlConfig, OFFLOAD_IS_GONE, Section, Size, is_built};
use crate::Collective::{self, *};

/// The sections that coll/ml 1.10 builds schedules from. `[BCAST]` is filled in from a parameter.
const REQUIRED: [(Collective, Size); 4] =
    [(Allreduce, Size::Small), (Allreduce, Size::Large), (Allgather, Size::Small), (Allgather, Size::Large)];

impl MlConfig {
    /// `bcast_kind` is the position of `coll_ml_bcast_algorithm` in [`BCAST_KINDS`].
    pub fn lint(&self, bcast_kind: usize) -> Vec<Diagnostic> {
        let mut found: Vec<_> = self.missing().collect();
        let mut remarked = Vec::new();
        let in_force: FxHashMap<_, _> =
            self.sections.iter().map(|section| ((section.operation, section.size), section)).collect();
        for section in &self.sections {
            let last = in_force[&(section.operation, section.size)];
            let finding = if std::ptr::eq(last, section) {
                self.choice(section, bcast_kind)
            } else {
                Some(replaced_by(last))
            };
            found.extend(finding.map(|finding| finding.at_line(section.line)));
            // One remark of a kind is enough: the files that Open MPI shipped would earn twenty.
            if let Some(remark) = without_effect(section).filter(|remark| !remarked.contains(remark)) {
                remarked.push(remark.clone());
                found.push(remark.at_line(section.line));
            }
        }
        found
    }

    fn algorithm(&self, collective: Collective, size: Size) -> Option<Algorithm> {
        self.section(collective, size)?.algorithm
    }

    /// The sections without which coll/ml takes no communicator.
    pub fn missing(&self) -> impl Iterator<Item = Diagnostic> {
        let has_2012_form =
            self.section(Reduce, Size::Small).is_none() && self.section(Reduce, Size::Large).is_none();
        let required = REQUIRED.into_iter().chain((!has_2012_form).then_some((Reduce, Size::Small)));
        let lacking = required.filter(|&(collective, size)| self.algorithm(collective, size).is_none());
        let errors = lacking.map(|(collective, size)| {
            let message = format!(
                "[{}] <{size}> has no algorithm, so coll/ml takes no communicator",
                collective.name().to_uppercase()
            );
            let help =
                Algorithm::usual(collective, size).map(|usual| format!("add `algorithm = {}`", usual.name));
            Diagnostic {
                help,
                line: self.section(collective, size).map(|section| section.line),
                ..Diagnostic::error(message)
            }
        });
        let old = "there is no [REDUCE] section: the file is valid for the coll/ml of 2012, and is simulated with \
                   reduce left to tuned, but in Open MPI 1.10 coll/ml would take no communicator";
        let help = "for 1.10, add `[REDUCE]`, `<small>` and `algorithm = ML_SMALL_DATA_REDUCE`";
        errors.chain(has_2012_form.then(|| Diagnostic::warning(old).help(help)))
    }

    fn choice(&self, section: &Section, bcast_kind: usize) -> Option<Diagnostic> {
        let Section { operation, size, hierarchy, .. } = *section;
        let collective = operation.collective;
        let usual = Algorithm::usual(collective, size).filter(|_| !operation.nonblocking)?;
        let write_usual = format!("write `algorithm = {}`", usual.name);
        let Some(named) = section.algorithm else {
            let fails = collective == Bcast;
            let message = "without an algorithm this section binds no hierarchy";
            let finding = if fails {
                Diagnostic::error(format!("{message}, and undoes the default of bcast"))
            } else {
                Diagnostic::warning(message)
            };
            return (fails || hierarchy.is_some()).then(|| finding.help(write_usual));
        };
        let Some(algorithm) = named.read_as(collective) else {
            return Some(
                Diagnostic::error(format!("`{}` is not an algorithm for {collective}", named.name))
                    .help(write_usual),
            );
        };
        let other_size = if size == Size::Small { "LARGE" } else { "SMALL" };
        let (bound, binder) = self.binding(collective, algorithm);
        Some(
            if is_built(collective)
                && algorithm.name.contains(other_size)
                && (collective, size) != (Reduce, Size::Large)
            {
                Diagnostic::error(format!(
                    "with `{}` here, the schedule for {size} messages is never built",
                    algorithm.name
                ))
                .help(write_usual)
            } else if algorithm != named {
                Diagnostic::warning(format!(
                    "a name is only its number, so here `{}` means `{}`",
                    named.name, algorithm.name
                ))
            } else if let Some(binder) = binder.filter(|_| hierarchy.is_some_and(|own| own != bound)) {
                Diagnostic::warning(format!(
                    "this hierarchy has no effect: line {} binds the same algorithm to `{bound}`",
                    binder.line
                ))
            } else if hierarchy == Some(Hierarchy::Offload) {
                Diagnostic::warning(OFFLOAD_IS_GONE)
            } else if collective == Bcast {
                self.bcast_kind(algorithm, size, BCAST_KINDS[bcast_kind])?
            } else {
                return None;
            },
        )
    }

    /// The file builds one kind of broadcast, and a parameter picks the kind that is called.
    fn bcast_kind(&self, algorithm: Algorithm, size: Size, called: &str) -> Option<Diagnostic> {
        let kind = |algorithm: Algorithm| BCAST_KINDS[usize::from(algorithm.number) % 3];
        let other = self.algorithm(Bcast, if size == Size::Small { Size::Large } else { Size::Small });
        if size == Size::Large && other.is_some_and(|small| kind(small) != kind(algorithm)) {
            let message = "<small> and <large> name different kinds of broadcast, but `coll_ml_bcast_algorithm` calls one kind for both";
            return Some(Diagnostic::error(message).help("make both KNOWN, both UNKNOWN or both SEQUENTIAL"));
        }
        let message = format!("this needs `coll_ml_bcast_algorithm = {}`, or bcast crashes", kind(algorithm));
        (kind(algorithm) != called && (size == Size::Small || other.is_none()))
            .then(|| Diagnostic::warning(message))
    }
}

fn replaced_by(last: &Section) -> Diagnostic {
    Diagnostic::warning(format!(
        "this section has no effect: the one on line {} replaces all of it",
        last.line
    ))
}

fn without_effect(section: &Section) -> Option<Diagnostic> {
    let collective = section.operation.collective;
    Some(if Algorithm::of(collective).next().is_none() {
        Diagnostic::warning(format!("coll/ml has no {collective}, so this section has no effect"))
    } else if section.operation.nonblocking {
        Diagnostic::note(
            "non-blocking calls share the blocking schedules, so the `[I..]` sections choose nothing",
        )
    } else if !is_built(collective) {
        Diagnostic::note(format!(
            "coll/ml declares {collective} but never built it; collsim simulates the natural algorithm over this hierarchy"
        ))
    } else if section.size == Size::Large && matches!(collective, Barrier | Reduce) {
        Diagnostic::note(format!("{collective} only ever uses <small>"))
    } else {
        return None;
    })
}
