//! Tells the kinds of configuration file apart.

use std::path::Path;

use collsim_models::GpuProtocol;

use super::han::{Component, Level};
use super::mca::ENV_PREFIX;
use super::tuned::{VERSION_PREFIX, is_json};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    serde::Serialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Kind {
    Han,
    Tuned,
    Ml,
    /// `mca-params.conf` and tune files.
    McaParams,
    Script,
    /// A script with NCCL's variables and none of Open MPI's.
    NcclScript,
    NcclConf,
    NcclTuner,
}

/// Whether a line, in lower case and without comment and outer blanks, can only be of some kind.
type Sign = fn(&str) -> bool;

/// The first sign that any line shows decides.
const SIGNS: &[(Kind, Sign)] = &[
    (Kind::Tuned, |line| line.starts_with(VERSION_PREFIX)),
    (Kind::NcclTuner, |line| {
        line.contains(|c: char| c.is_ascii_digit())
            && line.split([',', ';', '\t']).skip(3).any(names_nccl_protocol)
    }),
    (Kind::Script, |line| line.starts_with("export ") || line.to_uppercase().starts_with(ENV_PREFIX)),
    (Kind::Ml, |line| {
        line.starts_with(['[', '<']) && line[1..].trim_start().starts_with(char::is_alphabetic)
    }),
    (Kind::Han, |line| !line.contains('=') && !line.starts_with('-') && names_han_entry(line)),
    (Kind::Tuned, |line| numbers(line) >= 4),
    (Kind::McaParams, |line| line.contains('=') || line.trim_start_matches('-').starts_with("mca ")),
    (Kind::Han, |line| numbers(line) == 2),
];

fn names_han_entry(line: &str) -> bool {
    let words: Vec<_> = line.split([' ', '\t', '@', '[']).filter(|word| !word.is_empty()).collect();
    words.iter().any(|word| word.parse::<Level>().is_ok())
        || words.windows(2).any(|pair| numbers(pair[0]) == 1 && pair[1].parse::<Component>().is_ok())
}

fn names_nccl_protocol(field: &str) -> bool {
    field.trim_matches([' ', '"']).parse::<GpuProtocol>().is_ok()
}

fn numbers(line: &str) -> usize {
    line.split([' ', '\t', ',', ';']).filter(|word| word.starts_with(|c: char| c.is_ascii_digit())).count()
}

impl Kind {
    /// By content, or failing that by a word in the file's name.
    pub fn recognise(path: &Path, bytes: &[u8]) -> Option<Kind> {
        let text = String::from_utf8_lossy(bytes).to_lowercase();
        let text = text.trim_start_matches('\u{feff}');
        let lines = || text.split(['\n', '\r']).filter_map(|line| line.split('#').next()).map(str::trim);
        let by_content = || SIGNS.iter().find(|(_, sign)| lines().any(sign)).map(|&(kind, _)| kind);
        let sets_nccl =
            lines().any(|line| line.trim_start_matches("export").trim_start().starts_with("nccl_"));
        if sets_nccl && !text.contains(&ENV_PREFIX.to_lowercase()) {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let is_script =
                lines().any(|line| line.starts_with("export ")) || Kind::named_by(path) == Some(Kind::Script);
            return Some(if is_script && !name.ends_with(".conf") {
                Kind::NcclScript
            } else {
                Kind::NcclConf
            });
        }
        is_json(bytes).then_some(Kind::Tuned).or_else(by_content).or_else(|| Kind::named_by(path))
    }

    fn named_by(path: &Path) -> Option<Kind> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        name.rsplit(|c: char| !c.is_alphabetic()).find_map(|word| match word {
            "params" => Some(Kind::McaParams),
            "tuner" => Some(Kind::NcclTuner),
            "nccl" => Some(Kind::NcclConf),
            "sh" | "env" => Some(Kind::Script),
            _ => word.parse().ok(),
        })
    }

    pub fn description(self) -> &'static str {
        match self {
            Kind::Han => "a HAN rule file",
            Kind::Tuned => "a tuned rule file",
            Kind::Ml => "a coll/ml configuration",
            Kind::McaParams => "an MCA parameter file",
            Kind::Script | Kind::NcclScript => "an environment script",
            Kind::NcclConf => "an NCCL configuration file",
            Kind::NcclTuner => "an NCCL tuner file",
        }
    }

    pub fn is_for_nccl(self) -> bool {
        matches!(self, Kind::NcclScript | Kind::NcclConf | Kind::NcclTuner)
    }
}
