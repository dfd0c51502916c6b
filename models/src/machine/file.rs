//! Loading a machine: its own values on top of those of its bases.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{Machine, presets};
use crate::diagnostic::read_lines;
use crate::{Diagnostic, Result, document};

/// No machine may be put together from more files and presets.
const MAX_LAYERS: usize = 32;

struct Source {
    /// The preset's name or the file's path.
    label: PathBuf,
    text: Cow<'static, str>,
}

impl Source {
    /// A preset wins over a file of the same name; `./alps` names the file.
    fn find(name: &str, folder: &Path) -> Result<Source> {
        if let Some(text) = presets::text(name) {
            return Ok(Source { label: name.into(), text: text.into() });
        }
        let path = folder.join(name);
        if path.extension().is_none() && !path.exists() {
            return Err(Diagnostic::unknown("machine", name, &presets::names().collect::<Vec<_>>()));
        }
        let text = read_lines(&path)?;
        if text.trim().is_empty() {
            return Err(Diagnostic::error("the file is empty").in_file(path));
        }
        Ok(Source { text: text.into(), label: path })
    }

    /// Lays this source's bases, and then its own values, over `values`. Returns the name that it gives.
    fn apply(&self, values: &mut Value, layers: &mut usize) -> Result<String> {
        let own = document::parse::<Machine>(&self.text);
        if !own.as_ref().is_ok_and(|own| own.version == Some(document::FORMAT_VERSION)) {
            document::check_version(&self.text)?;
        }
        let own = own?;
        for base in &own.base {
            *layers += 1;
            let at_base = |diagnostic: Diagnostic| match diagnostic.file {
                None => document::at_key(diagnostic, &self.text, "base"),
                Some(_) => diagnostic,
            };
            if *layers > MAX_LAYERS {
                let message = format!("more than {MAX_LAYERS} bases; does the file start from itself?");
                return Err(at_base(Diagnostic::error(message)));
            }
            let base = Source::find(base, self.label.parent().unwrap_or(Path::new(""))).map_err(at_base)?;
            base.apply(values, layers).map_err(|diagnostic| diagnostic.in_file(&base.label))?;
        }
        overlay(values, to_value(&own), &document::parse(&self.text)?);
        Ok(own.name)
    }

    fn load(&self) -> Result<Machine> {
        let mut values = to_value(&Machine::default());
        let name = self.apply(&mut values, &mut 0)?;
        let merged = Machine::deserialize(values).map_err(|cause| Diagnostic::error(cause.to_string()))?;
        // A changed preset must not pass for the preset itself.
        let stem = self.label.file_stem().unwrap_or_default().to_string_lossy();
        let name = if name.is_empty() { stem.into_owned() } else { name };
        let machine = Machine { name, base: Vec::new(), ..merged };
        machine.validate().map_err(|invalid| invalid.locate(&self.text))?;
        Ok(machine)
    }
}

impl Machine {
    /// Loads a preset by name, or a RON file by a path relative to `folder`.
    pub fn load(name_or_path: &str, folder: &Path) -> Result<Machine> {
        let source = Source::find(name_or_path, folder)?;
        source.load().map_err(|diagnostic| diagnostic.in_file(&source.label))
    }

    pub fn preset(name: &str) -> Result<Machine> {
        Machine::load(name, Path::new(""))
    }

    pub fn from_ron(text: &str) -> Result<Machine> {
        Source { label: "machine".into(), text: text.to_owned().into() }.load()
    }
}

pub(super) fn to_value(machine: &Machine) -> Value {
    serde_json::to_value(machine).expect("a machine has only text keys")
}

/// Copies from `own` the keys that its file really has. `own` is typed and so has defaults for the
/// others; `written` is the same file without types, which tells them apart but loses variant names.
fn overlay(below: &mut Value, own: Value, written: &ron::Value) {
    match (below, own, written) {
        (Value::Object(below), Value::Object(own), ron::Value::Map(keys))
            if own.keys().all(|key| below.contains_key(key) || key == "base") =>
        {
            for (key, value) in own {
                let is_variant = key.starts_with(char::is_uppercase);
                let written = if is_variant { Some(written) } else { keys.get(&key.as_str().into()) };
                if let (Some(below), Some(written)) = (below.get_mut(&key), written) {
                    overlay(below, value, written);
                }
            }
        }
        // `()` changes nothing. With blanks or a comment inside, it reads as an empty sequence.
        (Value::Object(_), Value::Object(own), ron::Value::Seq(items))
            if own.len() != 1 && items.is_empty() => {}
        (Value::Object(_), Value::Object(own), ron::Value::Unit) if own.len() != 1 => {}
        (below, own, _) => *below = own,
    }
}

pub(super) fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a name or a list of names")]
    enum Names {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Names::deserialize(deserializer)? {
        Names::One(name) => vec![name],
        Names::Many(names) => names,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Rate;
    use crate::fabric::{Port, Topology};

    #[test]
    fn every_preset_loads_under_its_own_name() {
        for name in presets::names() {
            assert_eq!(Machine::preset(name).unwrap().name, name);
        }
    }

    #[test]
    fn every_preset_routes_a_large_job() {
        for machine in presets::names().map(|name| Machine::preset(name).unwrap()) {
            let router = machine.fabric.router(&machine, 131_072).unwrap();
            let ends = [0, 131_071].map(|node| Port { node, nic: 0 });
            let mut hops = Vec::new();
            assert!(router.route(ends[0], ends[1], &mut hops) > crate::Time::ZERO);
            assert!(hops.len() <= 6, "{}", machine.name);
        }
    }

    #[test]
    fn a_file_changes_only_what_it_writes() {
        let changed = Machine::from_ron(
            r#"(base: "alps", node: (nic: (rate: "400 Gb/s")), mpi: (), fabric: ( /* same */ ))"#,
        )
        .unwrap();
        let mut expected = Machine { name: "machine".into(), ..Machine::preset("alps").unwrap() };
        expected.node.nic.rate = Rate(50e9);
        assert_eq!(changed, expected);
    }

    #[test]
    fn another_topology_replaces_that_of_the_base() {
        let changed = Machine::from_ron(r#"(base: "reference", fabric: (topology: Switch))"#).unwrap();
        assert_eq!(changed.fabric.topology, Topology::Switch);
    }

    #[test]
    fn errors_name_the_line_and_the_cause() {
        let error = |text: &str| Machine::from_ron(text).unwrap_err().to_string();
        assert_eq!(
            error("(\n node: (\n  socket: 2))"),
            "line 3: unknown key `socket`\n  help: did you mean `sockets`?"
        );
        assert!(error("(\nnode: (memory: \"5 us\"))").starts_with("line 2: `5 us` needs a unit of rate"));
        assert!(
            error("(base: \"alps\",\nnode: (\nsockets: 0))").starts_with("line 3: `node.sockets` must be")
        );
        assert!(error("(\nversion: 9, novelty: 1)").starts_with("line 2: the file has format version 9"));
        assert!(error("(\nbase: \"alsp\")").starts_with("line 2: unknown machine `alsp`"));
    }

    #[test]
    fn a_file_that_starts_from_itself_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("loop.ron"), "\u{feff}(base: \"loop.ron\")\r\n").unwrap();
        assert!(Machine::load("loop.ron", folder.path()).unwrap_err().message.contains("start from itself"));
    }

    proptest! {
        #[test]
        fn a_damaged_file_loads_valid_or_is_refused(at: prop::sample::Index, cut in 0usize..9, insert in "[0-9(),:\"a-z]{0,3}") {
            let mut text: Vec<char> = presets::text("specs/archer2").unwrap().chars().collect();
            let at = at.index(text.len() - cut);
            text.splice(at..at + cut, insert.chars());
            match Machine::from_ron(&text.into_iter().collect::<String>()) {
                Ok(machine) => prop_assert!(machine.validate().is_ok()),
                Err(diagnostic) => prop_assert!(!diagnostic.message.is_empty()),
            }
        }
    }
}
