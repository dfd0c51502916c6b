//! The machines, and the parts of machines, that are built in.

macro_rules! embed {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../presets/", $name, ".ron")))),*]
    };
}

/// Name and RON text. A name with a slash is a part: a base for machines, but not one itself.
/// Those under `specs/` are the machines before `calibrate.py` fitted them.
const PRESETS: &[(&str, &str)] = embed![
    "abci-a",
    "abci-v",
    "alps",
    "archer2",
    "aws-p4de",
    "aws-p5",
    "ethernet",
    "gb200-nvl72",
    "gb300-nvl72",
    "hgx-a100",
    "hgx-b200",
    "hgx-h100",
    "jupiter",
    "leonardo",
    "lumi",
    "mn5",
    "orfeo-thin",
    "pcie-l40s",
    "polaris",
    "reference",
    "snellius",
    "gpus/a100",
    "gpus/a100-mesh",
    "gpus/b200",
    "gpus/gb200",
    "gpus/gb300",
    "gpus/gh200",
    "gpus/h100",
    "gpus/h100-mesh",
    "gpus/l40s",
    "gpus/mi250x",
    "gpus/v100",
    "hosts/epyc-genoa",
    "hosts/epyc-milan",
    "hosts/epyc-rome",
    "hosts/grace",
    "hosts/xeon-ice-lake",
    "hosts/xeon-sapphire-rapids",
    "hosts/xeon-skylake",
    "mpi/libfabric",
    "mpi/shared-memory",
    "mpi/tcp",
    "mpi/ucx",
    "nics/edr",
    "nics/efa",
    "nics/ethernet-25",
    "nics/hdr",
    "nics/hdr100",
    "nics/ndr",
    "nics/ndr200",
    "nics/roce-100",
    "nics/roce-800",
    "nics/slingshot-10",
    "nics/slingshot-11",
    "nodes/hgx",
    "nodes/nvl72",
    "nodes/quad-gh200",
    "specs/abci-a",
    "specs/abci-v",
    "specs/alps",
    "specs/archer2",
    "specs/aws-p4de",
    "specs/aws-p5",
    "specs/gb200-nvl72",
    "specs/gb300-nvl72",
    "specs/hgx-a100",
    "specs/hgx-b200",
    "specs/hgx-h100",
    "specs/jupiter",
    "specs/leonardo",
    "specs/lumi",
    "specs/mn5",
    "specs/orfeo-thin",
    "specs/pcie-l40s",
    "specs/polaris",
    "specs/snellius",
];

/// The names of whole machines.
pub fn names() -> impl Iterator<Item = &'static str> {
    PRESETS.iter().map(|&(name, _)| name).filter(|name| !name.contains('/'))
}

pub fn text(name: &str) -> Option<&'static str> {
    PRESETS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|&(_, text)| text)
}
