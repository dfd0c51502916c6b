//! The machines, and the parts of machines, that are built in.

macro_rules! embed {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../presets/", $name, ".ron")))),*]
    };
}

/// Name and RON text. A name with a slash is a part: a base for machines, but not one itself.
const PRESETS: &[(&str, &str)] = embed![
    "gpus/a100-mesh",
    "gpus/a100",
    "gpus/b200",
    "gpus/gb200",
    "gpus/gb300",
    "gpus/gh200",
    "gpus/h100-mesh",
    "gpus/h100",
    "gpus/l40s",
    "gpus/mi250x",
    "gpus/v100",
    "alps",
    "archer2",
    "ethernet",
    "reference"
];

/// The names of whole machines.
pub fn names() -> impl Iterator<Item = &'static str> {
    PRESETS.iter().map(|&(name, _)| name).filter(|name| !name.contains('/'))
}

pub fn text(name: &str) -> Option<&'static str> {
    PRESETS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|&(_, text)| text)
}
