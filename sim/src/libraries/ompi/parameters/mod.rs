//! MCA parameters: their typed values, and what to say about those that do nothing.

mod sources;

use std::collections::BTreeMap;
use std::fmt;

use collsim_models::{Diagnostic, Result, Severity};

use self::sources::Source;
use crate::libraries::Preloaded;
use crate::rules::mca::value;
use crate::rules::{Reading, Release};

#[derive(Clone, Debug)]
struct Given {
    text: String,
    source: Source,
}

/// The value of a parameter. It displays as `name=value (source)`.
#[derive(Clone, Debug)]
pub struct Setting<T> {
    pub value: T,
    name: String,
    given: Option<Given>,
}

impl<T> Setting<T> {
    /// Whether the user set it, even to its default.
    pub fn is_set(&self) -> bool {
        self.given.is_some()
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Setting<U> {
        Setting { value: convert(self.value), name: self.name, given: self.given }
    }
}

impl<T: fmt::Display> fmt::Display for Setting<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.given {
            Some(Given { text, source }) => write!(f, "{}={text} ({source})", self.name),
            None => write!(f, "{}={} (default)", self.name, self.value),
        }
    }
}

/// A rule file that the library has read.
pub struct RuleFile<T> {
    pub path: String,
    pub rules: T,
}

/// Components ask for their parameters by name. What none asks for is reported at the end.
pub struct Parameters {
    pub release: Release,
    pub preloaded: Preloaded,
    given: BTreeMap<String, Given>,
    asked: Vec<String>,
    /// The parameters already said to have no effect.
    dismissed: Vec<String>,
    diagnostics: Vec<Diagnostic>,
}

impl Parameters {
    /// A value that Open MPI refuses leaves the default.
    fn read<T>(
        &mut self,
        name: impl Into<String>,
        default: T,
        parse: impl FnOnce(&str) -> (Option<T>, Option<Diagnostic>),
    ) -> Setting<T> {
        let name = name.into();
        self.asked.push(name.clone());
        let Some(given) = self.given.get(&name).cloned() else {
            return Setting { value: default, name, given: None };
        };
        let (value, fault) = parse(&given.text);
        if let Some(fault) = fault {
            self.report(
                given.source.locate(Diagnostic { message: format!("`{name}`: {}", fault.message), ..fault }),
            );
        }
        Setting { given: value.is_some().then_some(given), value: value.unwrap_or(default), name }
    }

    pub fn text(&mut self, name: impl Into<String>) -> Setting<String> {
        self.read(name, String::new(), |text| (Some(text.into()), None))
    }

    pub fn integer(&mut self, name: impl Into<String>, default: i64) -> Setting<i64> {
        self.read(name, default, |text| {
            let (number, fault) = value::integer(text);
            (Some(number), fault)
        })
    }

    /// An integer of which negative values mean the same as 0.
    pub fn amount(&mut self, name: impl Into<String>, default: u32) -> Setting<u32> {
        self.integer(name, default.into()).map(|number| number.clamp(0, u32::MAX.into()) as u32)
    }

    pub fn switch(&mut self, name: impl Into<String>, default: bool) -> Setting<bool> {
        self.read(name, default, |text| split(value::boolean(text)))
    }

    /// The index of one of `names`; by default 0.
    pub fn choice(&mut self, name: impl Into<String>, names: &[&str]) -> Setting<u32> {
        self.read(name, 0, |text| split(value::enumeration(text, names).map(|index| index as u32)))
    }

    /// The file that `filename` names, if `switch` is on and the release accepts the file.
    pub fn rule_file<T>(
        &mut self,
        switch: &Setting<bool>,
        filename: &str,
        preloaded: fn(&mut Preloaded) -> Option<T>,
        read: fn(&[u8], Release) -> Reading<T>,
        lint: fn(&T, Release) -> Vec<Diagnostic>,
    ) -> Option<RuleFile<T>> {
        let path = Some(self.text(filename).value).filter(|path| !path.is_empty())?;
        if !switch.value {
            self.dismiss(filename, format!("the file is read only with {}=1", switch.name));
            return None;
        }
        if let Some(rules) = preloaded(&mut self.preloaded) {
            return Some(RuleFile { path, rules });
        }
        let Reading { rules, diagnostics, .. } = Reading::of_file(path.as_ref(), self.release, read);
        self.diagnostics.extend(diagnostics);
        // A dangerous rule is no reason to stop: the call that meets it reports the hazard.
        for found in rules.iter().flat_map(|rules| lint(rules, self.release)) {
            if found.severity > Severity::Note {
                self.diagnostics.push(Diagnostic { severity: Severity::Warning, ..found }.in_file(&path));
            }
        }
        rules.map(|rules| RuleFile { path, rules })
    }

    /// Registers parameters that change neither messages nor times, such as verbosity.
    pub fn harmless(&mut self, prefix: &str, names: &[&str]) {
        self.asked.extend(names.iter().map(|name| format!("{prefix}{name}")));
    }

    /// Registers parameters that do nothing, and warns of those that are set.
    pub fn inert(&mut self, prefix: &str, names: &[&str], why: &str) {
        self.harmless(prefix, names);
        names.iter().for_each(|name| self.dismiss(&format!("{prefix}{name}"), why));
    }

    /// Warns that the parameter has no effect, if it is set.
    pub fn dismiss(&mut self, name: &str, why: impl fmt::Display) {
        if self.given.contains_key(name) && !self.dismissed.iter().any(|known| known == name) {
            self.dismissed.push(name.into());
            self.report_on(name, Diagnostic::warning(format!("`{name}` has no effect: {why}")));
        }
    }

    /// Dismisses every registered parameter that starts with `prefix`, but for the priority.
    pub fn dismiss_all(&mut self, prefix: &str, why: &str) {
        let affected = |name: &&String| name.starts_with(prefix) && !name.ends_with("_priority");
        let names: Vec<_> =
            self.given.keys().filter(affected).filter(|name| self.asked.contains(name)).cloned().collect();
        names.iter().for_each(|name| self.dismiss(name, why));
    }

    /// The parameters that the user set.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.given.keys().map(String::as_str)
    }

    pub fn values(&self) -> BTreeMap<String, String> {
        self.given.iter().map(|(name, given)| (name.clone(), given.text.clone())).collect()
    }

    pub fn report(&mut self, diagnostic: Diagnostic) {
        self.diagnostics.push(diagnostic);
    }

    /// Reports at the place where the parameter was set.
    pub fn report_on(&mut self, name: &str, diagnostic: Diagnostic) {
        self.report(self.located(name, diagnostic));
    }

    pub fn located(&self, name: &str, diagnostic: Diagnostic) -> Diagnostic {
        match self.given.get(name) {
            Some(given) => given.source.locate(diagnostic),
            None => diagnostic,
        }
    }

    /// All diagnostics, with one for each parameter that no component asked for.
    pub fn finish(mut self) -> Vec<Diagnostic> {
        let unknown = self.given.iter().filter(|(name, _)| !self.asked.contains(name));
        for (position, (name, given)) in unknown.enumerate() {
            let is_near =
                |known: &&String| position < MAX_SUGGESTIONS && known.len().abs_diff(name.len()) <= 10;
            let component = name.strip_prefix("coll_").and_then(|rest| rest.split('_').next());
            let warning = match component {
                Some(component) if super::roster::is_unmodelled(component) => Diagnostic::warning(format!(
                    "`{name}` has no effect here: coll/{component} is not modelled"
                )),
                None if OTHER_FRAMEWORKS.contains(&name.split('_').next().unwrap_or(name)) => {
                    Diagnostic::warning(format!(
                        "`{name}` is not modelled: message costs come from the machine"
                    ))
                }
                _ => Diagnostic::warning(format!(
                    "`{name}` is not a collective parameter of Open MPI {}, and has no effect",
                    self.release
                ))
                .suggest(name, self.asked.iter().filter(is_near)),
            };
            self.diagnostics.push(given.source.locate(warning));
        }
        self.diagnostics
    }
}

/// Comparing names is slow, and a file with more unknown ones than this is no parameter file.
const MAX_SUGGESTIONS: usize = 100;

/// The parts of Open MPI, besides `coll`, whose parameters are commonly set.
const OTHER_FRAMEWORKS: [&str; 22] = [
    "accelerator",
    "bml",
    "btl",
    "common",
    "fs",
    "hwloc",
    "io",
    "mca",
    "memory",
    "mpi",
    "mpool",
    "mtl",
    "oob",
    "op",
    "opal",
    "orte",
    "osc",
    "plm",
    "pml",
    "rmaps",
    "smsc",
    "spml",
];

fn split<T>(parsed: Result<T>) -> (Option<T>, Option<Diagnostic>) {
    match parsed {
        Ok(value) => (Some(value), None),
        Err(fault) => (None, Some(fault)),
    }
}
