//! The values of a scenario. A file and the command line write them the same way.

use std::fmt;
use std::str::FromStr;

use collsim_models::{Bytes, Diagnostic, Result, Time};
use collsim_sim::comm;
use serde::de;
use serde::{Deserialize, Deserializer};
use strum::VariantNames;

/// One of a few names, with an error that lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Named<T>(pub T);

impl<T: FromStr + VariantNames> FromStr for Named<T> {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self> {
        text.trim().parse().map(Named).map_err(|_| Diagnostic::unknown("choice", text, T::VARIANTS))
    }
}

impl<T: fmt::Display> fmt::Display for Named<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Items separated by commas outside brackets, or in a file also a RON list. Never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct List<T>(pub Vec<T>);

impl<T: FromStr<Err: fmt::Display>> FromStr for List<T> {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self> {
        let mut depth = 0;
        let separates = |character| {
            depth += i32::from("([".contains(character)) - i32::from(")]".contains(character));
            character == ',' && depth <= 0
        };
        let items = text.split(separates).map(str::trim).filter(|item| !item.is_empty());
        let parse = |item: &str| {
            item.parse().map_err(|cause: T::Err| match cause.to_string() {
                cause if cause.contains(item) => Diagnostic::error(cause),
                cause => Diagnostic::error(format!("`{item}`: {cause}")),
            })
        };
        match items.map(parse).collect::<Result<Vec<T>>>()? {
            items if items.is_empty() => Err(Diagnostic::error("the list is empty")),
            items => Ok(List(items)),
        }
    }
}

impl<T: fmt::Display> fmt::Display for List<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(T::to_string)).join(","))
    }
}

impl<T: Clone> List<T> {
    /// Empty if the list is not given.
    pub(crate) fn items(list: &Option<List<T>>) -> Vec<T> {
        list.clone().map_or(Vec::new(), |List(items)| items)
    }
}

/// One size, or all doublings from `first` up to `last`: `8:1G`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SizeRange {
    first: Bytes,
    last: Bytes,
}

impl FromStr for SizeRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once(':').unwrap_or((text, text));
        let (first, last) = (first.parse()?, last.parse()?);
        if first > last {
            Err(format!("`{text}` ends before it starts"))
        } else {
            Ok(SizeRange { first, last })
        }
    }
}

impl List<SizeRange> {
    pub fn sizes(&self) -> Vec<Bytes> {
        let doublings = |&SizeRange { first, last }: &SizeRange| {
            std::iter::successors(Some(first), |size| Some(Bytes((2 * size.0).max(1))))
                .take_while(move |&size| size <= last)
        };
        self.0.iter().flat_map(doublings).collect()
    }
}

/// Element counts of a vector collective: `1,2,3`, or rows joined by `;`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counts(Vec<Vec<u64>>);

impl FromStr for Counts {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self> {
        let rows = text.trim().trim_end_matches(';').split(';').map(|row| row.parse().map(|List(row)| row));
        rows.collect::<Result<_>>().map(Counts)
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |row: &Vec<u64>| List(row.clone()).to_string();
        f.write_str(&self.0.iter().map(row).collect::<Vec<_>>().join(";"))
    }
}

impl Counts {
    /// One row is one count for each rank, unless the collective has counts for each pair.
    pub(crate) fn for_call(&self, pairwise: bool) -> comm::Counts {
        match &self.0[..] {
            [row] if !pairwise => comm::Counts::PerRank(row.clone()),
            rows => comm::Counts::PerPair(rows.to_vec()),
        }
    }

    pub(crate) fn largest(&self) -> u64 {
        self.0.iter().flatten().copied().max().unwrap_or(0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString, VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Datatype {
    Uint8,
    Int8,
    Int16,
    Uint16,
    Float16,
    Bfloat16,
    Int32,
    Uint32,
    #[strum(to_string = "float32", serialize = "float")]
    Float32,
    Int64,
    Uint64,
    #[strum(to_string = "float64", serialize = "double")]
    Float64,
}

impl Datatype {
    pub fn bytes(self) -> u32 {
        use Datatype::*;
        match self {
            Uint8 | Int8 => 1,
            Int16 | Uint16 | Float16 | Bfloat16 => 2,
            Int32 | Uint32 | Float32 => 4,
            Int64 | Uint64 | Float64 => 8,
        }
    }
}

/// Rank `r` enters the call `r · step` late, modulo `period`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Skew {
    pub step: Time,
    pub period: Time,
}

impl Skew {
    pub fn of(self, rank: u32) -> Time {
        let late = u128::from(rank) * u128::from(self.step.0);
        Time(late.checked_rem(self.period.0.into()).unwrap_or(0) as u64)
    }
}

/// A string, number or boolean as its text, or a list of them joined by commas.
struct Text(String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Joined;
        impl<'de> de::Visitor<'de> for Joined {
            type Value = String;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("text in double quotes, a number or a list")
            }
            fn visit_str<E>(self, text: &str) -> Result<String, E> {
                Ok(text.into())
            }
            fn visit_bool<E>(self, value: bool) -> Result<String, E> {
                Ok(value.to_string())
            }
            fn visit_i64<E>(self, number: i64) -> Result<String, E> {
                Ok(number.to_string())
            }
            fn visit_u64<E>(self, number: u64) -> Result<String, E> {
                Ok(number.to_string())
            }
            fn visit_f64<E>(self, number: f64) -> Result<String, E> {
                Ok(number.to_string())
            }
            fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<String, A::Error> {
                let texts = std::iter::from_fn(|| items.next_element().transpose())
                    .map(|item| item.map(|Text(text)| text));
                Ok(texts.collect::<Result<Vec<_>, _>>()?.join(","))
            }
        }
        deserializer.deserialize_any(Joined).map(Text)
    }
}

/// Reads a value from its [`Text`].
pub(crate) fn from_text<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: fmt::Display>,
{
    Text::deserialize(deserializer)?.0.parse().map(Some).map_err(de::Error::custom)
}

/// Reads `{"name": value}` in its order.
pub(crate) fn pairs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(String, String)>, D::Error> {
    struct Pairs;
    impl<'de> de::Visitor<'de> for Pairs {
        type Value = Vec<(String, String)>;
        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a map such as {\"name\": \"value\"}")
        }
        fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let entries = std::iter::from_fn(|| map.next_entry().transpose());
            entries.map(|entry| entry.map(|(name, Text(value))| (name, value))).collect()
        }
    }
    deserializer.deserialize_map(Pairs)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sizes(text: &str) -> Result<Vec<u64>> {
        Ok(text.parse::<List<SizeRange>>()?.sizes().iter().map(|size| size.0).collect())
    }

    #[test]
    fn sizes_double_and_keep_their_order() {
        assert_eq!(sizes("4k, 0:4, 3:13").unwrap(), [4096, 0, 1, 2, 4, 3, 6, 12]);
        for text in ["", "8:4", "8:", "1:2:3", "-8", "8 apples"] {
            assert!(sizes(text).is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn a_range_stays_between_its_ends(first in 0u64..1 << 50, factor in 1u64..8) {
            let sizes = sizes(&format!("{first}:{}", first * factor)).unwrap();
            prop_assert_eq!(sizes[0], first);
            prop_assert!(first == 0 || sizes.len() as u32 == factor.ilog2() + 1);
        }
    }
}
