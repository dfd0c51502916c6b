//! Changing single values of a machine by their dotted keys, such as `node.nic.rate`.

use serde::Deserialize;
use serde_json::Value;

use super::Machine;
use super::file::to_value;
use crate::{Diagnostic, Result};

/// Keys that say where a machine came from, and not what it is like.
const PROVENANCE: [&str; 4] = ["version", "name", "description", "calibration"];

impl Machine {
    /// This machine with each key set to its value, which is written as in a file but without quotes.
    pub fn with_values<'v>(&self, changes: impl IntoIterator<Item = (&'v str, &'v str)>) -> Result<Machine> {
        let mut machine = self.clone();
        for (key, text) in changes {
            machine = machine.with_value(key, text.trim())?;
        }
        machine.validate().map_err(|invalid| Diagnostic::error(invalid.to_string()))?;
        Ok(machine)
    }

    fn with_value(&self, key: &str, text: &str) -> Result<Machine> {
        let mut values = to_value(self);
        let mut known = Vec::new();
        list_keys(&values, "", "", &mut known);
        let Some((_, pointer)) = known.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)) else {
            let names = || known.iter().map(|(name, _)| name);
            let error = Diagnostic::error(format!("{} has no value `{key}`", self.name))
                .help("a key is a path through the machine's file, such as node.nic.rate")
                .suggest(key, names());
            return Err(match names().find(|name| name.ends_with(&format!(".{key}"))) {
                Some(full) => error.help(format!("did you mean `{full}`?")),
                None => error,
            });
        };
        *values.pointer_mut(pointer).expect("the key was found there") =
            text.parse().unwrap_or_else(|_| Value::from(text));
        Machine::deserialize(values).map_err(|cause| Diagnostic::error(format!("`{key}`: {cause}")))
    }
}

/// Each single value's key, and its JSON pointer. A key leaves out the names of variants.
fn list_keys(value: &Value, key: &str, pointer: &str, keys: &mut Vec<(String, String)>) {
    let mut descend = |name: &str, inner: &Value| {
        let inner_key =
            if name.starts_with(char::is_uppercase) { key.into() } else { format!("{key}.{name}") };
        if !(key.is_empty() && PROVENANCE.contains(&name)) {
            list_keys(inner, inner_key.trim_start_matches('.'), &format!("{pointer}/{name}"), keys);
        }
    };
    match value {
        Value::Object(fields) => fields.iter().for_each(|(name, inner)| descend(name, inner)),
        Value::Array(items) => {
            (0..).zip(items).for_each(|(index, inner)| descend(&format!("{index}"), inner))
        }
        _ => keys.push((key.into(), pointer.into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_value_is_the_same_as_one_in_a_file() {
        let base = Machine::from_ron(r#"(base: "reference")"#).unwrap();
        let changes = [
            ("node.nic.rate", "400 Gb/s"),
            ("fabric.topology.tiers.0.up", "16"),
            ("fabric.routing", "Adaptive"),
            ("mpi.network.handshake", "true"),
            ("fabric.link_rate", "1GB/s"),
        ];
        let file = r#"(base: "reference", node: (nic: (rate: "50 GB/s")), mpi: (network: (handshake: true)),
            fabric: (topology: FatTree(tiers: [(down: 32, up: 16)]), routing: Adaptive, link_rate: "1 GB/s"))"#;
        assert_eq!(base.with_values(changes), Machine::from_ron(file));
    }

    #[test]
    fn errors_name_the_key() {
        let error =
            |key, value| Machine::preset("reference").unwrap().with_values([(key, value)]).unwrap_err();
        assert_eq!(error("nic.rate", "1 GB/s").help.unwrap(), "did you mean `node.nic.rate`?");
        assert!(error("node.nic.rate", "400").message.starts_with("`node.nic.rate`: `400` needs a unit"));
        assert!(error("node.sockets", "0").message.starts_with("`node.sockets` must be from 1"));
    }
}
