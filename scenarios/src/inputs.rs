//! The files that a scenario names.

use std::path::{Path, PathBuf};

use collsim_models::diagnostic::read_lines;
use collsim_models::machine::presets;
use collsim_models::{Machine, document};

use crate::Scenario;

/// Whether the value of this parameter or variable is a path.
pub(crate) fn names_a_file(name: &str) -> bool {
    name.ends_with("_filename") || name.to_lowercase().ends_with("_file")
}

/// Adds the file of a machine and those of its bases, each once. Their faults are for loading to report.
fn add_machine(name: &str, folder: &Path, files: &mut Vec<PathBuf>) {
    let path = folder.join(name);
    let is_known = |other: &PathBuf| other.canonicalize().ok() == path.canonicalize().ok();
    if presets::text(name).is_some() || !path.is_file() || files.iter().any(is_known) {
        return;
    }
    files.push(path.clone());
    let own = read_lines(&path).and_then(|text| document::parse::<Machine>(&text));
    for base in own.iter().flat_map(|own| &own.base) {
        add_machine(base, path.parent().unwrap_or(Path::new("")), files);
    }
}

impl Scenario {
    /// Makes relative paths count from `folder`.
    pub(crate) fn anchor(&mut self, folder: &Path) {
        let rule_files =
            [&mut self.han_rules, &mut self.tuned_rules, &mut self.ml_config].into_iter().flatten();
        for path in rule_files.chain(&mut self.mca_files).chain(&mut self.env_files) {
            *path = folder.join(&*path);
        }
        let named_files = self.mca.iter_mut().chain(&mut self.env);
        let named_files = named_files.filter(|(name, _)| names_a_file(name));
        let machine_file = self.machine.iter_mut().filter(|name| name.contains(['.', '/']));
        for path in named_files.map(|(_, path)| path).chain(machine_file) {
            *path = folder.join(&*path).display().to_string();
        }
        self.variants.iter_mut().for_each(|variant| variant.anchor(folder));
    }

    /// That of the machine, and those that it builds on. Presets have none.
    pub fn machine_files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        self.machine.iter().for_each(|name| add_machine(name, Path::new(""), &mut files));
        files
    }

    /// All of them, and the scenario's own.
    pub fn inputs(&self) -> Vec<PathBuf> {
        let files = [&self.han_rules, &self.tuned_rules, &self.ml_config].into_iter().flatten();
        let files = files
            .chain(&self.mca_files)
            .chain(&self.env_files)
            .chain(self.source.iter().map(|source| &source.path));
        let named = self.mca.iter().chain(&self.env).map(|(_, value)| PathBuf::from(value));
        files.cloned().chain(named).filter(|path| path.is_file()).chain(self.machine_files()).collect()
    }
}
