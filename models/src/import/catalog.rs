//! Recognising processors, GPUs and NICs, and the built-in part that is nearest to each.

use std::fmt;

use crate::Rate;
use crate::machine::Cpu;

const NVIDIA: u16 = 0x10de;
const AMD: u16 = 0x1002;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Processor {
    pub cpu: Cpu,
    pub part: &'static str,
}

impl Processor {
    /// From the architecture and, on x86, what `cpuid` says.
    pub fn identify(architecture: &str, vendor: &str, family: u32, model: u32) -> Option<Processor> {
        let (cpu, part) = match (vendor, family, model) {
            _ if architecture.starts_with("ppc") => (Cpu::Power, "xeon-skylake"),
            _ if architecture.starts_with("arm") || architecture == "aarch64" => (Cpu::Arm, "grace"),
            ("GenuineIntel", _, 0xcf..) => (Cpu::EmeraldRapids, "xeon-sapphire-rapids"),
            ("GenuineIntel", _, 0x8f..) => (Cpu::SapphireRapids, "xeon-sapphire-rapids"),
            ("GenuineIntel", _, 0x6a..) => (Cpu::Skylake, "xeon-ice-lake"),
            ("GenuineIntel", _, 0x55..) => (Cpu::Skylake, "xeon-skylake"),
            ("GenuineIntel", ..) => (Cpu::Broadwell, "xeon-skylake"),
            ("AuthenticAMD", ..25, _) => (Cpu::Amd, "epyc-rome"),
            ("AuthenticAMD", 25, ..0x10 | 0x20..0x60) => (Cpu::Amd, "epyc-milan"),
            ("AuthenticAMD", ..) => (Cpu::Amd, "epyc-genoa"),
            _ => return None,
        };
        Some(Processor { cpu, part })
    }
}

/// How the GPUs of a model are usually joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Board {
    Pcie,
    /// So many links for each GPU, through switches on boards of more than four.
    Linked(u32),
    /// As the part has it.
    Fixed,
}

#[derive(Debug, PartialEq)]
pub(super) struct GpuModel {
    pub name: &'static str,
    pub part: &'static str,
    pub board: Board,
    /// Values of `node.gpu` that differ from the part's, in RON.
    pub changes: &'static str,
    /// Of one link before packet headers, in GB/s.
    pub link: f64,
    /// PCI device numbers.
    ids: &'static [u16],
    /// NCCL's `sm` or RCCL's `gcn`, for the most common model of each.
    architectures: &'static [&'static str],
}

impl fmt::Display for GpuModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// A name comes before the names that it contains.
#[rustfmt::skip]
const GPUS: &[GpuModel] = {
    use Board::{Fixed, Linked, Pcie};
    type Text = &'static str;
    const fn gpu(
        name: Text, part: Text, board: Board, link: f64, ids: &'static [u16], architectures: &'static [Text], changes: Text,
    ) -> GpuModel {
        GpuModel { name, part, board, changes, link, ids, architectures }
    }
    const P100: Text = r#"compute_capability: 60, memory: "600 GB/s""#;
    &[
        gpu("P100 PCIe", "v100", Pcie, 20.0, &[0x15f7, 0x15f8], &[], P100),
        gpu("P100", "v100", Linked(4), 20.0, &[0x15f9], &["60"], P100),
        gpu("V100 PCIe", "v100", Pcie, 25.0, &[0x1db4, 0x1db6, 0x1df6], &[], ""),
        gpu("V100", "v100", Linked(6), 25.0, &[0x1db0, 0x1db1, 0x1db5, 0x1db8], &["70"], ""),
        gpu("A100 PCIe", "a100", Pcie, 25.0, &[0x20b5, 0x20f1], &[], ""),
        gpu("A100", "a100", Linked(12), 25.0, &[0x20b0, 0x20b2], &["80"], ""),
        gpu("A800", "a100", Linked(8), 25.0, &[0x20f3], &[], ""),
        gpu("GH200", "gh200", Linked(18), 25.0, &[0x2342, 0x2348], &[], ""),
        gpu("H100 PCIe", "h100", Pcie, 25.0, &[0x2331, 0x2321], &[], r#"memory: "1800 GB/s""#),
        gpu("H100", "h100", Linked(18), 25.0, &[0x2330], &["90"], ""),
        gpu("H200", "h100", Linked(18), 25.0, &[0x2335], &[], r#"memory: "4300 GB/s""#),
        gpu("H800", "h100", Linked(8), 25.0, &[0x2324], &[], ""),
        gpu("H20", "h100", Linked(18), 25.0, &[0x2329], &[], ""),
        gpu("GB200", "gb200", Fixed, 50.0, &[0x2941], &[], ""),
        gpu("GB300", "gb300", Fixed, 50.0, &[0x31c2], &[], ""),
        gpu("B200", "b200", Linked(18), 50.0, &[0x2901], &["100"], ""),
        gpu("B300", "b200", Linked(18), 50.0, &[0x3182], &["103"], "compute_capability: 103"),
        gpu("T4", "l40s", Pcie, 25.0, &[0x1eb8], &["75"], r#"compute_capability: 75, memory: "260 GB/s""#),
        gpu("A10", "l40s", Pcie, 14.0, &[0x2236, 0x2237], &["86"], r#"compute_capability: 86, memory: "500 GB/s""#),
        gpu("A40", "l40s", Pcie, 14.0, &[0x2235], &[], r#"compute_capability: 86, memory: "600 GB/s""#),
        gpu("RTX 3090", "l40s", Pcie, 14.0, &[0x2204], &[], "compute_capability: 86"),
        gpu("RTX 4090", "l40s", Pcie, 25.0, &[0x2684], &[], r#"memory: "900 GB/s", network: (direct: false)"#),
        gpu("L40", "l40s", Pcie, 25.0, &[0x26b5, 0x26b9], &["89"], ""),
        gpu("L4", "l40s", Pcie, 25.0, &[0x27b8], &[], r#"memory: "260 GB/s""#),
        gpu("Vega 20", "mi250x", Pcie, 25.0, &[0x66a1], &["906"], r#"memory: "800 GB/s", c2c: None"#),
        gpu("MI100", "mi250x", Linked(3), 46.0, &[0x738c], &["908"], r#"memory: "1000 GB/s", c2c: None"#),
        gpu("MI210", "mi250x", Pcie, 50.0, &[0x740f], &[], "c2c: None"),
        gpu("MI250X", "mi250x", Fixed, 50.0, &[0x7408, 0x740c], &["90a", "910"], ""),
        gpu("MI300", "mi250x", Linked(7), 64.0, &[0x74a0, 0x74a1, 0x74a5], &["942"], r#"memory: "4300 GB/s", c2c: None"#),
        gpu("MI355X", "mi250x", Linked(7), 76.8, &[0x75a3], &["950"], r#"memory: "6500 GB/s", c2c: None"#),
    ]
};

impl GpuModel {
    fn by_id(vendor: u16, id: u16) -> Option<&'static GpuModel> {
        GPUS.iter().find(|gpu| gpu.ids.contains(&id) && vendor == if gpu.is_amd() { AMD } else { NVIDIA })
    }

    /// From a product name such as `Tesla V100-PCIE-32GB`.
    pub fn by_name(product: &str) -> Option<&'static GpuModel> {
        let product = product.to_uppercase();
        GPUS.iter().find(|gpu| gpu.name.to_uppercase().split(' ').all(|word| product.contains(word)))
    }

    /// From `90` or `gfx90a:xnack-`.
    pub fn by_architecture(architecture: &str) -> Option<&'static GpuModel> {
        let number = architecture.trim_start_matches("gfx").split(':').next()?;
        GPUS.iter().find(|gpu| gpu.architectures.contains(&number))
    }

    pub fn named(name: &str) -> &'static GpuModel {
        GPUS.iter().find(|gpu| gpu.name == name).expect("the name is in the table")
    }

    pub fn is_amd(&self) -> bool {
        self.part == "mi250x"
    }
}

/// A PCI function's class and subclass, and its maker's numbers where they are known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct PciIdentity {
    pub class: u16,
    pub vendor: Option<u16>,
    pub device: u16,
}

impl PciIdentity {
    /// The display chip of a management controller is not one.
    pub fn is_gpu(self) -> bool {
        const SERVER_VGA: u16 = 0x515e;
        let computes = matches!(self.vendor, None | Some(NVIDIA | AMD)) && self.device != SERVER_VGA;
        matches!(self.class, 0x0302 | 0x0380) || (matches!(self.class, 0x0300 | 0x1200) && computes)
    }

    pub fn is_nic(self) -> bool {
        matches!(self.class, 0x0200 | 0x0207 | 0x0208 | 0x0280 | 0x0c06)
    }

    pub fn gpu(self) -> Option<&'static GpuModel> {
        GpuModel::by_id(self.vendor?, self.device)
    }

    /// `rdma` tells whether the system has an RDMA device for it.
    pub fn nic_kind(self, rdma: bool) -> NicKind {
        match (self.vendor, self.device, self.class) {
            (Some(0x1d0f), 0xefa0..=0xefaf, _) => NicKind::Efa,
            (Some(0x17db), 0x0501, _) | (Some(0x1590), 0x0371, _) => NicKind::Slingshot,
            (_, _, 0x0208) => NicKind::OmniPath,
            (_, _, 0x0207 | 0x0c06) => NicKind::InfiniBand,
            _ if rdma => NicKind::Roce,
            _ => NicKind::Ethernet,
        }
    }

    /// In Gb/s.
    pub fn rated_speed(self) -> Option<f64> {
        Some(match (self.vendor?, self.device) {
            (0x8086, 0x1521 | 0x1533 | 0x1537) | (0x14e4, 0x1657 | 0x165f) => 1.0,
            (0x8086, 0x1528 | 0x1563 | 0x1572 | 0x10fb) | (0x10df, 0x0720) => 10.0,
            (0x15b3, 0x1015 | 0x1016 | 0x101f) => 25.0,
            (0x15b3, 0x1003 | 0x1004 | 0x1007 | 0x1011) => 56.0,
            (0x15b3, 0x1013 | 0x1014 | 0x1017..=0x101a | 0x101d)
            | (0x8086, 0x24f0)
            | (0x1d0f, 0xefa0 | 0xefa1) => 100.0,
            (0x15b3, 0x101b | 0x101c) | (0x17db, 0x0501) | (0x1590, 0x0371) => 200.0,
            (0x15b3, 0x1021 | 0xa2dc) => 400.0,
            (0x15b3, 0x1023) => 800.0,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub(super) enum NicKind {
    /// Without RDMA.
    Ethernet,
    #[strum(to_string = "RoCE")]
    Roce,
    InfiniBand,
    #[strum(to_string = "Omni-Path")]
    OmniPath,
    Slingshot,
    #[strum(to_string = "EFA")]
    Efa,
}

impl NicKind {
    /// From the name of a device. `mlx5_0` may be either kind, and is taken for InfiniBand.
    pub fn by_name(name: &str) -> Option<NicKind> {
        let prefixes = [
            ("mlx", NicKind::InfiniBand),
            ("ib", NicKind::InfiniBand),
            ("hfi", NicKind::OmniPath),
            ("cxi", NicKind::Slingshot),
            ("hsn", NicKind::Slingshot),
            ("rdmap", NicKind::Efa),
            ("efa", NicKind::Efa),
            ("roce", NicKind::Roce),
            ("ionic", NicKind::Roce),
            ("bnxt_re", NicKind::Roce),
            ("irdma", NicKind::Roce),
        ];
        let name = name.to_lowercase();
        prefixes.into_iter().find(|(prefix, _)| name.starts_with(prefix)).map(|(_, kind)| kind)
    }

    pub fn part(self, speed: f64) -> &'static str {
        match self {
            NicKind::Ethernet => "ethernet-25",
            NicKind::Roce => "roce-100",
            NicKind::Slingshot => "slingshot-11",
            NicKind::Efa => "efa",
            NicKind::InfiniBand if speed > 200.0 => "ndr",
            NicKind::InfiniBand if speed > 100.0 => "hdr",
            NicKind::InfiniBand | NicKind::OmniPath => "edr",
        }
    }

    /// What headers leave of `speed`.
    pub fn payload(self, speed: f64) -> Rate {
        let share = if matches!(self, NicKind::Ethernet | NicKind::Roce) { 0.94 } else { 0.975 };
        Rate((speed * share * 1e3).round().max(1.0) * 1e6 / 8.0)
    }
}

/// The payload of a PCIe link that moves so many GB/s, if that is a rate at all.
pub(super) fn pcie_payload(gb_per_s: f64) -> Option<Rate> {
    (0.2..1e4).contains(&gb_per_s).then(|| Rate((gb_per_s * 8.3).round() * 1e8))
}

/// The same from a speed such as `16.0 GT/s PCIe` and a number of lanes, of which 0 means 16.
pub(super) fn pcie_link(speed: &str, lanes: &str) -> Option<Rate> {
    let transfers: f64 = speed.split_once("GT/s")?.0.trim().parse().ok()?;
    let lanes = lanes.trim().parse::<u8>().ok().filter(|&lanes| lanes > 0).unwrap_or(16);
    let coding = if transfers < 8.0 { 0.8 } else { 128.0 / 130.0 };
    pcie_payload(transfers * coding * f64::from(lanes) / 8.0)
}

pub(super) fn hexadecimal(text: &str) -> Option<u32> {
    u32::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok()
}
