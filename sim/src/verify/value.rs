//! Symbolic memory: for each byte, whose input it is made of.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use collsim_models::Rank;
use smallvec::SmallVec;

/// Ranks in the order in which they were combined, as runs of consecutive ranks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ranks(SmallVec<Range<Rank>, 2>);

impl Ranks {
    pub fn range(ranks: Range<Rank>) -> Ranks {
        Ranks([ranks].into_iter().collect())
    }

    pub fn first_run(&self) -> Range<Rank> {
        self.0.first().cloned().unwrap_or_default()
    }

    fn push(&mut self, run: Range<Rank>) {
        match self.0.last_mut() {
            Some(last) if last.end == run.start => last.end = run.end,
            _ => self.0.push(run),
        }
    }

    fn sorted_runs(&self, other: &Ranks) -> Vec<Range<Rank>> {
        let mut runs: Vec<_> = self.0.iter().chain(&other.0).cloned().collect();
        runs.sort_by_key(|run| run.start);
        runs
    }

    /// The ranks of both, each as often as it occurs, and sorted if order does not matter.
    fn then(&self, right: &Ranks, commutative: bool) -> Ranks {
        let mut all = Ranks::default();
        if commutative {
            self.sorted_runs(right).into_iter().for_each(|run| all.push(run));
        } else {
            self.0.iter().chain(&right.0).for_each(|run| all.push(run.clone()));
        }
        all
    }

    /// The ranks in either, each once.
    pub fn union(&self, other: &Ranks) -> Ranks {
        let mut all = Ranks::default();
        for run in self.sorted_runs(other) {
            let covered = all.0.last().map_or(0, |last| last.end);
            if run.end > covered {
                all.push(run.start.max(covered)..run.end);
            }
        }
        all
    }
}

impl fmt::Display for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 12;
        let runs = self.0.iter().take(SHOWN).map(|run| match run.len() {
            1 => run.start.to_string(),
            _ => format!("{}-{}", run.start, run.end - 1),
        });
        let more = (self.0.len() > SHOWN).then(|| "...".into());
        f.write_str(&runs.chain(more).collect::<Vec<_>>().join(", "))
    }
}

/// What the first byte of a stretch of memory holds. The bytes after it follow suit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Undefined,
    /// Byte `offset` of the inputs of `ranks`, combined.
    Data {
        ranks: Ranks,
        offset: u64,
    },
    /// Elements from different positions were combined.
    Misaligned,
}

impl Value {
    fn advanced(&self, bytes: u64) -> Value {
        match self {
            Value::Data { ranks, offset } => Value::Data { ranks: ranks.clone(), offset: offset + bytes },
            other => other.clone(),
        }
    }

    pub fn combine(&self, right: &Value, commutative: bool) -> Value {
        match (self, right) {
            (Value::Undefined, _) | (_, Value::Undefined) => Value::Undefined,
            (Value::Data { ranks, offset }, Value::Data { ranks: more, offset: same }) if offset == same => {
                Value::Data { ranks: ranks.then(more, commutative), offset: *offset }
            }
            _ => Value::Misaligned,
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Undefined => f.write_str("undefined data"),
            Value::Data { ranks, offset } => write!(f, "byte {offset} of the input of rank {ranks}"),
            Value::Misaligned => f.write_str("a combination of different elements"),
        }
    }
}

/// The content of a range, as maximal stretches with their lengths.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Content(Vec<(u64, Value)>);

impl Content {
    pub fn uniform(bytes: u64, value: Value) -> Content {
        [(bytes, value)].into_iter().collect()
    }

    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|(length, _)| length).sum()
    }

    /// Walks both in step, giving the length and both values of each common stretch.
    pub fn zip<'a>(&'a self, other: &'a Content) -> impl Iterator<Item = (u64, Value, Value)> + 'a {
        let mut cursors = [(0, 0); 2];
        std::iter::from_fn(move || {
            let [(left, left_used), (right, right_used)] = cursors;
            let (left, right) = (self.0.get(left)?, other.0.get(right)?);
            let length = (left.0 - left_used).min(right.0 - right_used);
            for ((index, used), total) in cursors.iter_mut().zip([left.0, right.0]) {
                (*index, *used) =
                    if *used + length == total { (*index + 1, 0) } else { (*index, *used + length) };
            }
            Some((length, left.1.advanced(left_used), right.1.advanced(right_used)))
        })
    }
}

impl FromIterator<(u64, Value)> for Content {
    fn from_iter<I: IntoIterator<Item = (u64, Value)>>(pieces: I) -> Content {
        let mut stretches: Vec<(u64, Value)> = Vec::new();
        for (length, value) in pieces.into_iter().filter(|(length, _)| *length > 0) {
            match stretches.last_mut() {
                Some((so_far, last)) if last.advanced(*so_far) == value => *so_far += length,
                _ => stretches.push((length, value)),
            }
        }
        Content(stretches)
    }
}

/// One allocation.
#[derive(Debug)]
pub struct Memory {
    pub bytes: u64,
    /// Each value lasts until the next key.
    stretches: BTreeMap<u64, Value>,
}

impl Memory {
    pub fn new(bytes: u64) -> Memory {
        Memory { bytes, stretches: [(0, Value::Undefined)].into() }
    }

    fn at(&self, position: u64) -> Value {
        let stretch = self.stretches.range(..=position).next_back();
        stretch.map_or(Value::Undefined, |(start, value)| value.advanced(position - start))
    }

    pub fn read(&self, range: Range<u64>) -> Content {
        let inner = self.stretches.range(range.clone()).map(|(&start, value)| (start, value.clone()));
        let ends = self.stretches.range(range.clone()).map(|(&start, _)| start).chain([range.end]);
        let starts = [(range.start, self.at(range.start))].into_iter().chain(inner);
        starts.zip(ends).map(|((start, value), end)| (end - start, value)).collect()
    }

    pub fn write(&mut self, mut position: u64, content: &Content) {
        let end = position + content.bytes();
        let after = self.at(end);
        self.stretches.extract_if(position..end, |_, _| true).for_each(drop);
        for (length, value) in &content.0 {
            self.stretches.insert(position, value.clone());
            position += length;
        }
        self.stretches.insert(end, after);
    }
}
