//! Results of simulations, kept on disk, so that long work can be resumed or split over machines.

use std::collections::HashMap;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use collsim_models::{Diagnostic, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

const FOLDER: &str = "journal";

/// One of several parts of a search or sweep: `2/8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    /// Counted from 1.
    pub index: usize,
    pub count: usize,
}

impl std::str::FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Shard, &'static str> {
        let numbers = text.split_once('/').map(|(index, count)| (index.trim().parse(), count.trim().parse()));
        match numbers {
            Some((Ok(index), Ok(count))) if (1..=count).contains(&index) => Ok(Shard { index, count }),
            _ => Err("write I/N, with I from 1 to N"),
        }
    }
}

impl Shard {
    /// Every `count`th item.
    pub fn share<T>(self, items: Vec<T>) -> Vec<T> {
        items.into_iter().skip(self.index - 1).step_by(self.count).collect()
    }
}

pub(crate) fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// A key stands for everything that its value depends on, so the entries of other runs do no harm.
pub(crate) struct Journal<V> {
    path: PathBuf,
    /// Those of all shards.
    files: Vec<PathBuf>,
    state: Mutex<(HashMap<u64, V>, File)>,
}

impl<V: Clone + Serialize + DeserializeOwned> Journal<V> {
    /// Reads what every run has left in `out` in files that end in `kind`, and appends to one of this
    /// shard's own.
    pub fn open(out: &Path, kind: &str, shard: Option<Shard>) -> Result<Journal<V>> {
        let folder = out.join(FOLDER);
        let name = shard.map_or("whole".into(), |Shard { index, count }| format!("{index}-of-{count}"));
        let path = folder.join(name).with_extension(kind);
        let open = || -> io::Result<_> {
            fs::create_dir_all(&folder)?;
            let mut file = File::options().append(true).create(true).open(&path)?;
            // Ends the line that a killed run may have left.
            file.write_all(b"\n")?;
            let files = fs::read_dir(&folder)?.map(|entry| Ok(entry?.path()));
            Ok((file, files.collect::<io::Result<Vec<_>>>()?))
        };
        let (file, mut files) = open().map_err(|cause| unusable(&path, cause))?;
        files.retain(|other| other.extension().is_some_and(|end| end == kind));
        let mut values = HashMap::new();
        for other in &files {
            // A line that was cut short is no JSON.
            let entry = |line| serde_json::from_slice::<(u64, V)>(line).ok();
            // It may outgrow the limit on inputs.
            let lines = fs::read(other).map_err(|cause| unusable(other, cause))?;
            values.extend(lines.split(|&byte| byte == b'\n').filter_map(entry));
        }
        Ok(Journal { path, files, state: Mutex::new((values, file)) })
    }

    pub fn get(&self, key: u64) -> Option<V> {
        self.state.lock().expect("no holder panics").0.get(&key).cloned()
    }

    pub fn insert(&self, key: u64, value: V) -> Result<()> {
        let line = serde_json::to_string(&(key, &value)).expect("the values are plain data") + "\n";
        let (values, file) = &mut *self.state.lock().expect("no holder panics");
        values.insert(key, value);
        file.write_all(line.as_bytes()).map_err(|cause| unusable(&self.path, cause))
    }

    /// What cannot be deleted only takes room.
    pub fn delete(self) {
        drop(self.state);
        self.files.iter().for_each(|file| _ = fs::remove_file(file));
        _ = fs::remove_dir(self.path.with_file_name(""));
    }
}

fn unusable(path: &Path, cause: io::Error) -> Diagnostic {
    Diagnostic::error(format!("cannot use the journal: {cause}")).in_file(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_cut_short_is_dropped_and_spoils_no_other() {
        let out = tempfile::tempdir().unwrap();
        fs::create_dir(out.path().join(FOLDER)).unwrap();
        fs::write(out.path().join("journal/whole.times"), "[1,500]\n[2,12").unwrap();
        Journal::open(out.path(), "times", None).unwrap().insert(3, 7).unwrap();
        let journal = Journal::open(out.path(), "times", "1/2".parse().ok()).unwrap();
        assert_eq!([1, 2, 3].map(|key| journal.get(key)), [Some(500), None, Some(7)]);
    }
}
