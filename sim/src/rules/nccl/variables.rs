//! The environment variables that steer NCCL, and what it makes of their values.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use collsim_models::c_numbers::{Base, split_number};
use collsim_models::{Diagnostic, GpuProtocol, Result};
use strum::{VariantArray, VariantNames};

use super::{Algorithm, Filter, PREFIX, PathClass, Version};

/// The modelled variables that hold a whole number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumString, VariantNames)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Number {
    #[strum(serialize = "MIN_NCHANNELS", serialize = "MIN_NRINGS")]
    MinNchannels,
    #[strum(serialize = "MAX_NCHANNELS", serialize = "MAX_NRINGS")]
    MaxNchannels,
    MinCtas,
    MaxCtas,
    Buffsize,
    LlBuffsize,
    Ll128Buffsize,
    Nthreads,
    Ll128Nthreads,
    NvlsEnable,
    NvlsNchannels,
    NvlsChunksize,
    NvlstreeMaxChunksize,
    MnnvlEnable,
    CollnetEnable,
    PatEnable,
    CrossNic,
    PxnDisable,
    NetOverhead,
    ShmDisable,
    P2pDisable,
    P2pPxnLevel,
    P2pNetChunksize,
    P2pPciChunksize,
    P2pNvlChunksize,
    P2pLlThreshold,
    NchannelsPerNetPeer,
    MinP2pNchannels,
    MaxP2pNchannels,
    AllocP2pNetLlBuffers,
}

impl Number {
    /// The values with which a job can run.
    fn workable(self) -> RangeInclusive<u64> {
        use Number::*;
        let most = i32::MAX as u64;
        match self {
            Buffsize | LlBuffsize => 4096..=most,
            Ll128Buffsize => 16384..=most,
            NvlsChunksize | NvlstreeMaxChunksize | P2pNetChunksize | P2pPciChunksize | P2pNvlChunksize => {
                512..=most
            }
            _ => 0..=most,
        }
    }
}

const TEXTS: [&str; 9] = [
    "ALGO",
    "PROTO",
    "P2P_LEVEL",
    "NET_GDR_LEVEL",
    "IB_HCA",
    "THREAD_THRESHOLDS",
    "TUNER_PLUGIN",
    "TUNER_CONFIG_FILE",
    "CONF_FILE",
];

/// The series that brought a variable, if that was after 2.18.
const LATE_COMERS: [(&str, u32); 6] = [
    ("TUNER_PLUGIN", 19),
    ("TUNER_CONFIG_FILE", 19),
    ("MNNVL_ENABLE", 20),
    ("NVLSTREE_MAX_CHUNKSIZE", 21),
    ("PAT_ENABLE", 23),
    ("CONF_FILE", 23),
];

/// Names, or their beginnings, that bear on logging, start-up and error handling but not on a call's time.
const HARMLESS: [&str; 20] = [
    "DEBUG",
    "SOCKET_IFNAME",
    "SOCKET_FAMILY",
    "SOCKET_RETRY_",
    "OOB_NET_",
    "RAS_",
    "COMM_",
    "CHECK",
    "SET_",
    "UID_STAGGER_",
    "IB_TIMEOUT",
    "IB_RETRY_CNT",
    "IB_GID_INDEX",
    "TOPO_DUMP_FILE",
    "GRAPH_DUMP_FILE",
    "RUNTIME_CONNECT",
    "ASYNC_ERROR_HANDLING",
    "BLOCKING_WAIT",
    "HOME",
    "VERSION",
];

/// Names, or their beginnings, that NCCL reads and that can change a call's time.
const UNMODELLED: [&str; 26] = [
    "IB_",
    "NET",
    "SOCKET_",
    "NSOCKS_PERTHREAD",
    "TOPO_FILE",
    "GRAPH_",
    "CUMEM_",
    "CTA_POLICY",
    "CGA_CLUSTER_SIZE",
    "DMABUF_ENABLE",
    "GDRCOPY_",
    "LAUNCH_",
    "LOCAL_REGISTER",
    "LEGACY_CUDA_REGISTER",
    "MEM_SYNC_DOMAIN",
    "MNNVL_",
    "NVB_DISABLE",
    "P2P_DIRECT_DISABLE",
    "P2P_READ_ENABLE",
    "PXN_C2C",
    "COLLNET_NODE_THRESHOLD",
    "IGNORE_",
    "WIN_ENABLE",
    "PROFILER_PLUGIN",
    "LL128_C2C",
    "TESTS_",
];

/// The modelled variables that are set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variables {
    pub version: Version,
    numbers: BTreeMap<Number, u64>,
    pub algorithms: Option<Filter>,
    pub protocols: Option<Filter>,
    /// How far apart two GPUs may be to reach each other's memory, and a GPU and a NIC.
    pub p2p_level: Option<PathClass>,
    pub gdr_level: Option<PathClass>,
    /// Tree's three, then Ring's.
    pub thread_thresholds: [Option<u64>; 6],
    /// Whether the NICs with these numbers are the ones left out, or the only ones in use.
    pub nics: Option<(bool, Vec<u32>)>,
    pub tuner_plugin: Option<String>,
    pub tuner_file: Option<String>,
}

impl Variables {
    pub fn new(version: Version) -> Variables {
        Variables {
            version,
            numbers: BTreeMap::new(),
            algorithms: None,
            protocols: None,
            p2p_level: None,
            gdr_level: None,
            thread_thresholds: [None; 6],
            nics: None,
            tuner_plugin: None,
            tuner_file: None,
        }
    }

    pub fn number(&self, variable: Number) -> Option<u64> {
        self.numbers.get(&variable).copied()
    }

    /// Whether the variable is other than 0, or `default` if it is not set.
    pub fn is_on(&self, variable: Number, default: bool) -> bool {
        self.number(variable).map_or(default, |value| value != 0)
    }

    /// Takes one variable. Fails where NCCL would, and reports what it would misread or what is not modelled.
    pub fn set(&mut self, name: &str, value: &str) -> Result<Option<Diagnostic>> {
        let Some(short) = name.strip_prefix(PREFIX) else {
            let is_for_the_network =
                ["FI_", "OFI_NCCL_", "UCX_", "SHARP_"].iter().any(|prefix| name.starts_with(prefix));
            return Ok(is_for_the_network.then(|| ignored(name)));
        };
        if let Some((_, series)) =
            LATE_COMERS.iter().find(|late| late.0 == short && !self.version.since(late.1, 0))
        {
            return Ok(Some(Diagnostic::warning(format!("{name} has no effect before NCCL 2.{series}"))));
        }
        if let Ok(number) = short.parse() {
            return self.set_number(number, name, value);
        }
        let mut remark = None;
        match short {
            "ALGO" => {
                (self.algorithms, remark) = Filter::read(name, value, Algorithm::VARIANTS, self.version)?
            }
            "PROTO" => {
                (self.protocols, remark) = Filter::read(name, value, GpuProtocol::VARIANTS, self.version)?
            }
            "P2P_LEVEL" => (self.p2p_level, remark) = read_level(name, value),
            "NET_GDR_LEVEL" => (self.gdr_level, remark) = read_level(name, value),
            "THREAD_THRESHOLDS" => {
                for (threshold, word) in self.thread_thresholds.iter_mut().zip(value.split_whitespace()) {
                    *threshold = u32::try_from(split_number(word, Base::Decimal).0).ok().map(u64::from);
                }
            }
            "IB_HCA" => (self.nics, remark) = read_nics(name, value),
            "TUNER_PLUGIN" => self.tuner_plugin = Some(value.into()),
            "TUNER_CONFIG_FILE" => self.tuner_file = Some(value.into()),
            "CONF_FILE" => {}
            _ => remark = Some(not_modelled(name, short)),
        }
        Ok(remark)
    }

    fn set_number(&mut self, number: Number, name: &str, text: &str) -> Result<Option<Diagnostic>> {
        let (value, rest) = split_number(text, Base::Prefixed);
        let misread = format!("NCCL reads {name}={text} as {value}");
        let help = "write a plain number, without unit or quotes";
        // Negative numbers stand for the default.
        if let Some(value) = u64::try_from(value.min(u64::MAX.into())).ok().filter(|_| !text.is_empty()) {
            let (least, most) = number.workable().into_inner();
            if !(least..=most).contains(&value) {
                return Err(
                    Diagnostic::error(format!("{misread}; it must be from {least} to {most}")).help(help)
                );
            }
            self.numbers.insert(number, value);
        }
        let rest = rest.trim_start();
        Ok((!rest.is_empty() && !rest.starts_with('#')).then(|| Diagnostic::error(misread).help(help)))
    }
}

fn read_level(name: &str, value: &str) -> (Option<PathClass>, Option<Diagnostic>) {
    use PathClass::*;
    let level = match value.starts_with(|c: char| c.is_ascii_digit()) {
        true => Some([Loc, Pix, Pxb, Phb, Sys][split_number(value, Base::Prefixed).0.min(4) as usize]),
        false => PathClass::VARIANTS.iter().copied().find(|class| class.to_string() == value),
    };
    let ignored = || {
        Diagnostic::error(format!("NCCL silently ignores {name}={value:?}"))
            .help("choose from LOC, NVL, PIX, PXB, PHB and SYS, in upper case")
    };
    (level, level.is_none().then(ignored))
}

/// A machine's NICs have no names, so `mlx5_2` is taken to be the third of them.
fn read_nics(name: &str, value: &str) -> (Option<(bool, Vec<u32>)>, Option<Diagnostic>) {
    let number = |device: &str| device.split(':').next()?.rsplit_once('_')?.1.parse().ok();
    match value.trim_start_matches(['^', '=']).split(',').map(number).collect() {
        Some(numbers) => {
            let note = format!(
                "{name}: the number that ends a name is taken as the NIC's place in the machine's list"
            );
            (Some((value.starts_with('^'), numbers)), Some(Diagnostic::note(note)))
        }
        None => {
            let warning = format!("{name}={value} does not name single NICs such as mlx5_0, so all are used");
            (None, Some(Diagnostic::warning(warning)))
        }
    }
}

fn ignored(name: &str) -> Diagnostic {
    Diagnostic::warning(format!("{name} is not modelled, and is ignored"))
}

fn not_modelled(name: &str, short: &str) -> Diagnostic {
    let is_among = |beginnings: &[&str]| beginnings.iter().any(|beginning| short.starts_with(beginning));
    if is_among(&HARMLESS) {
        Diagnostic::note(format!("{name} does not change the time of a call"))
    } else if is_among(&UNMODELLED) {
        ignored(name)
    } else {
        let modelled = Number::VARIANTS.iter().chain(&TEXTS).map(|short| format!("{PREFIX}{short}"));
        Diagnostic::warning(format!("{name} is not a known variable, and is ignored")).suggest(name, modelled)
    }
}
