//! The model of an imported node's GPUs and the links between them, where the files leave them open.

use super::catalog::{Board, GpuModel, NicKind};
use super::draft::{Draft, quoted};
use super::survey::{Devices, Fact, Links, Survey, assumed};
use crate::Rate;
use crate::machine::Cpu;

/// What packet headers leave of a link's rate.
const PAYLOAD: f64 = 0.78;

/// The hybrid cube mesh of eight V100, as in a DGX-1.
#[rustfmt::skip]
const CUBE_MESH: [(u32, u32, u32); 16] = [
    (0, 1, 1), (0, 2, 1), (0, 3, 2), (1, 2, 2), (1, 3, 1), (2, 3, 2), (0, 4, 2), (1, 5, 2),
    (4, 5, 1), (4, 6, 1), (4, 7, 2), (5, 6, 2), (5, 7, 1), (6, 7, 2), (2, 6, 1), (3, 7, 1),
];

pub(super) struct Gpus {
    pub model: Fact<&'static GpuModel>,
    /// `None` if they are wired as the part has it.
    links: Option<Fact<Links>>,
    link_rate: Option<Fact<Rate>>,
    nvlink_nodes: Option<Fact<u32>>,
}

impl Links {
    /// Of the GPU that has the most.
    fn per_gpu(&self) -> u32 {
        let of = |gpu| {
            self.pairs
                .iter()
                .filter(|pair| pair.0 == gpu || pair.1 == gpu)
                .map(|pair| pair.2)
                .fold(0, u32::saturating_add)
        };
        (0..self.gpus as u32).map(of).max().unwrap_or(0).max(self.to_switch)
    }

    fn is_mesh(&self) -> bool {
        2 * self.pairs.len() == self.gpus * (self.gpus - 1)
            && self.pairs.iter().all(|pair| pair.2 == self.pairs[0].2)
    }
}

impl Gpus {
    /// `None` for a node without GPUs.
    pub fn new(survey: &Survey, devices: &Devices) -> Option<Gpus> {
        let count = Some(devices.gpus.len()).filter(|&count| count > 0)?;
        let cpu = survey.processor.as_ref().map(|fact| fact.value.cpu);
        let read = survey.links.clone().filter(|links| links.value.gpus == count);
        let model = survey
            .gpu
            .clone()
            .unwrap_or_else(|| guess_model(read.as_ref().map(|fact| &fact.value), devices, survey));
        let part_fits = model.value.board == Board::Fixed && (!model.value.is_amd() || count == 8);
        // The MI250X's driver reports one rate for all pairs, whatever lies between them.
        let read = read.filter(|links| !(part_fits && model.value.is_amd() && links.value.is_mesh()));
        let links = read.or_else(|| (!part_fits).then(|| usual_links(model.value, count, cpu)));
        let block = survey
            .fabric
            .as_ref()
            .and_then(|tree| tree.value.block_size)
            .filter(|_| model.value.part.starts_with("gb"));
        let nvlink_nodes = survey
            .nvlink_nodes
            .clone()
            .or(block.map(|size| assumed(size, "a Slurm block is an NVLink domain")));
        Some(Gpus { model, links, link_rate: survey.link_rate.clone(), nvlink_nodes })
    }

    pub fn write(&self, draft: &mut Draft) {
        let model = self.model.value;
        draft.block("gpu: (", "),", |draft| {
            draft.value("model", &self.model.map(|model| quoted(model.name)));
            if !model.changes.is_empty() {
                draft.entry(model.changes, "assumed: where this model differs from the part");
            }
            draft.block("nvlink: (", "),", |draft| self.write_links(draft));
            if let Some(links) = self.links.as_ref().filter(|links| links.value.to_cpu > 0) {
                let rate =
                    Rate::from_gb_per_s((f64::from(links.value.to_cpu) * model.link * PAYLOAD).round());
                draft.value("c2c", &links.map(|_| format!("(rate: \"{rate}\", latency: \"500 ns\")")));
            }
        });
    }

    fn write_links(&self, draft: &mut Draft) {
        let model = self.model.value;
        let mut switched = true;
        match &self.links {
            None => draft.comment("assumed: wired as the part is"),
            Some(fact) => {
                let links = &fact.value;
                switched = links.to_switch > 0;
                let wiring = match links.per_gpu() {
                    0 => "Absent".into(),
                    _ if switched => "Switch".into(),
                    _ if links.is_mesh() => "Mesh".into(),
                    _ => format!("Pairs({:?})", links.pairs),
                };
                draft.value("wiring", &fact.map(|_| wiring));
                draft.line(format_args!("links: {},", links.per_gpu()));
                if !switched {
                    draft.line("multicast: None, domain_nodes: None,");
                }
                if links.per_gpu() == 0 {
                    return;
                }
            }
        }
        let payload = |raw: Rate| quoted(Rate((raw.0 * PAYLOAD / 1e8).round().max(1.0) * 1e8));
        match &self.link_rate {
            Some(raw) => draft.value("rate", &raw.map(|&raw| payload(raw))),
            None if model.part.eq_ignore_ascii_case(model.name) => {}
            None => draft.value(
                "rate",
                &assumed(
                    payload(Rate::from_gb_per_s(model.link)),
                    format!("the links of the {model}, less headers"),
                ),
            ),
        }
        if model.part == "l40s" {
            draft.entry("latency: \"500 ns\"", "assumed: typical");
        }
        if let Some(nodes) = self.nvlink_nodes.as_ref().filter(|_| switched) {
            draft.value("domain_nodes", nodes);
        }
    }
}

fn guess_model(links: Option<&Links>, devices: &Devices, survey: &Survey) -> Fact<&'static GpuModel> {
    let has_fabric = devices.nics.iter().any(|nic| nic.kind != NicKind::Ethernet);
    let pcie = devices.gpus.iter().filter_map(|gpu| gpu.pcie).map(Rate::as_gb_per_s).reduce(f64::max);
    let old_host = survey.processor.as_ref().is_some_and(|fact| fact.value.part == "xeon-skylake");
    let (name, clue) = match (links.map(Links::per_gpu), pcie) {
        (Some(13..), _) => ("H100", "it has that many NVLinks"),
        (Some(7..), _) => ("A100", "it has that many NVLinks"),
        (Some(1..), _) => ("V100", "it has that few NVLinks"),
        (None, Some(pcie)) if has_fabric && devices.gpus.len() >= 4 => (
            if pcie > 40.0 {
                "H100"
            } else if old_host {
                "V100"
            } else {
                "A100"
            },
            "it is usual on such a host",
        ),
        _ => ("L40", "it is a common GPU without NVLink"),
    };
    assumed(GpuModel::named(name), format!("no file names a known GPU, and {clue}"))
}

fn usual_links(model: &GpuModel, gpus: usize, cpu: Option<Cpu>) -> Fact<Links> {
    let (mut links, count) = (Links { gpus, ..Links::default() }, gpus as u32);
    let mesh = |size: u32, each: u32| {
        let later_peers =
            move |a| (a + 1..count).filter(move |b| a / size == b / size).map(move |b| (a, b, each));
        (0..count).flat_map(later_peers).collect()
    };
    match model.board {
        Board::Linked(total) if cpu == Some(Cpu::Power) => {
            let on_a_socket = count.div_ceil(2);
            links.to_cpu = (total / on_a_socket).max(1);
            links.pairs = mesh(on_a_socket, links.to_cpu);
        }
        Board::Linked(6) if gpus == 8 => links.pairs = CUBE_MESH.into(),
        Board::Linked(total) if gpus > 4 && total >= 6 && !model.is_amd() => links.to_switch = total,
        Board::Linked(total) if gpus > 1 => {
            let size = count.min(if total < 6 { 4 } else { total + 1 });
            links.pairs = mesh(size, total / (size - 1));
        }
        _ => {}
    }
    assumed(links, format!("usual for {gpus} of the {model}; add `nvidia-smi topo -m` to be sure"))
}
