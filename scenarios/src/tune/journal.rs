//! Simulated times, kept on disk. The search is deterministic, so with its journal it replays at once.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use collsim_models::diagnostic::read_bytes;
use collsim_models::{Diagnostic, Result, Time};

const EXTENSION: &str = "times";

/// One of several parts of a search: `2/8`.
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

/// A key stands for everything that a time depends on, so entries of other searches do no harm.
pub struct Journal {
    path: PathBuf,
    state: Mutex<(HashMap<u64, Time>, File)>,
}

impl Journal {
    /// Reads what every run has left in `folder`, and appends to a file of this shard's own.
    pub fn open(folder: &Path, shard: Option<Shard>) -> Result<Journal> {
        let name = shard.map_or("whole".into(), |Shard { index, count }| format!("{index}-of-{count}"));
        let path = folder.join(name).with_extension(EXTENSION);
        let open = || -> std::io::Result<_> {
            fs::create_dir_all(folder)?;
            let mut file = File::options().append(true).create(true).open(&path)?;
            // Ends the line that a killed run may have left.
            file.write_all(b"\n")?;
            Ok((file, fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?))
        };
        let (file, entries) = open().map_err(|cause| unwritable(&path, cause))?;
        let mut times = HashMap::new();
        for other in entries.iter().map(fs::DirEntry::path) {
            if other.extension().is_some_and(|end| end == EXTENSION) {
                times.extend(String::from_utf8_lossy(&read_bytes(&other)?).lines().filter_map(entry));
            }
        }
        Ok(Journal { path, state: Mutex::new((times, file)) })
    }

    pub fn get(&self, key: u64) -> Option<Time> {
        self.state.lock().expect("no holder panics").0.get(&key).copied()
    }

    pub fn insert(&self, key: u64, time: Time) -> Result<()> {
        let (times, file) = &mut *self.state.lock().expect("no holder panics");
        times.insert(key, time);
        file.write_all(format!("{key:016x} {} ps\n", time.0).as_bytes())
            .map_err(|cause| unwritable(&self.path, cause))
    }
}

fn unwritable(path: &Path, cause: std::io::Error) -> Diagnostic {
    Diagnostic::error(format!("cannot write the journal: {cause}")).in_file(path)
}

/// `None` for a line that was cut short.
fn entry(line: &str) -> Option<(u64, Time)> {
    let (key, time) = line.strip_suffix(" ps")?.split_once(' ')?;
    Some((u64::from_str_radix(key, 16).ok()?, Time(time.parse().ok()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_cut_short_is_dropped_and_spoils_no_other() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("whole.times"), "01 500 ps\n02 12").unwrap();
        Journal::open(folder.path(), None).unwrap().insert(3, Time(7)).unwrap();
        let journal = Journal::open(folder.path(), "1/2".parse().ok()).unwrap();
        assert_eq!([1, 2, 3].map(|key| journal.get(key)), [Some(Time(500)), None, Some(Time(7))]);
    }
}
