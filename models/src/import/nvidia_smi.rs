//! The output of `nvidia-smi topo -m` and of `nvidia-smi nvlink --status`.

use petgraph::unionfind::UnionFind;

use super::affinity::{cores_of, list_members};
use super::catalog::{GpuModel, NicKind};
use super::survey::{Devices, FoundNic, Links, Slot, Survey};
use super::{MAX_DEVICES, too_many_devices};
use crate::{Diagnostic, Rate, Result};

/// The words of the header that name no device.
const CAPTIONS: [&str; 5] = ["CPU", "AFFINITY", "NUMA", "GPU", "ID"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Connection {
    Itself,
    NvLinks(u32),
    PcieSwitch,
    SameDomain,
    OtherDomain,
}

impl Connection {
    fn parse(cell: &str) -> Option<Connection> {
        Some(match &*cell.to_uppercase() {
            "X" => Connection::Itself,
            "PIX" | "PXB" => Connection::PcieSwitch,
            "PHB" | "NODE" | "C2C" => Connection::SameDomain,
            "SYS" | "SOC" => Connection::OtherDomain,
            other => Connection::NvLinks(
                other.strip_prefix("NV")?.parse::<u8>().ok().filter(|&links| links > 0)?.into(),
            ),
        })
    }
}

struct Row {
    label: String,
    cells: Vec<Connection>,
    /// The processors near the device, and their NUMA domain.
    processors: Option<Vec<u32>>,
    numa: Option<u32>,
}

/// Removes a terminal's codes, such as the header's underline, even if their escape character was lost.
fn without_colours(line: &str) -> String {
    let pieces = line.split(['\u{1b}', '[']).map(|piece| {
        let code_ends = piece.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';');
        code_ends.strip_prefix('m').filter(|_| code_ends.len() < piece.len()).unwrap_or(piece)
    });
    pieces.map(|piece| piece.trim_end_matches('^')).collect()
}

/// The cells of a line, also where it was pasted into a Markdown table or a spreadsheet.
fn words(line: &str) -> Vec<String> {
    let plain = without_colours(line);
    let mut quoted = false;
    // The commas of a processor list stand between digits.
    let by_commas = plain.split(',').skip(1).any(|cell| !cell.starts_with(|c: char| c.is_ascii_digit()));
    let separates = |c: char| {
        quoted ^= c == '"';
        c.is_whitespace() || "|;\"*`".contains(c) || (c == ',' && by_commas && !quoted)
    };
    plain.split(separates).filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

fn is_gpu(label: &str) -> bool {
    label.to_uppercase().strip_prefix("GPU").is_some_and(|number| number.parse::<u32>().is_ok())
}

/// The position of the line that starts the rows.
pub(super) fn first_row(text: &str) -> Option<usize> {
    let starts = |pair: &[String]| pair[0].eq_ignore_ascii_case("GPU0") && pair[1].eq_ignore_ascii_case("X");
    text.lines().position(|line| line.contains(['X', 'x']) && words(line).windows(2).any(starts))
}

fn rows(text: &str, first: usize) -> Result<Vec<Row>> {
    let has_gpu = |words: &Vec<String>| words.iter().any(|word| word.eq_ignore_ascii_case("GPU0"));
    let mut labels = text.lines().take(first).map(words).filter(has_gpu).last().ok_or_else(|| {
        Diagnostic::error("the matrix has no header that names its columns").at_line(first + 1)
    })?;
    labels.retain(|word| !CAPTIONS.contains(&&*word.to_uppercase()));
    if labels.len() > MAX_DEVICES {
        return Err(too_many_devices());
    }
    let mut lines = (1..)
        .zip(text.lines())
        .skip(first)
        .map(|(number, line)| (number, words(line)))
        .filter(|(_, words)| !words.is_empty());
    let mut rows = Vec::new();
    for (position, label) in labels.iter().enumerate() {
        let (line, mut words) = lines.next().unwrap_or((text.lines().count(), Vec::new()));
        let fault = |message: String| Diagnostic::error(message).at_line(line);
        let start = words.iter().position(|word| word.eq_ignore_ascii_case(label));
        let start = start
            .ok_or_else(|| fault(format!("the row of {label} is missing; were lines cut off or wrapped?")))?;
        if words.len() <= start + labels.len() {
            return Err(fault(format!(
                "the row of {label} has fewer than {} cells; was it wrapped?",
                labels.len()
            )));
        }
        let unknown =
            |cell: &str| fault(format!("`{cell}` is not a connection such as NV4, PIX, NODE or SYS"));
        let cells = words
            .drain(start..=start + labels.len())
            .skip(1)
            .map(|cell| Connection::parse(&cell).ok_or_else(|| unknown(&cell)));
        let cells: Vec<Connection> = cells.collect::<Result<_>>()?;
        if cells[position] != Connection::Itself {
            return Err(fault(format!("the row of {label} has no X in its own column")));
        }
        if let Some(word) =
            words.iter().find(|word| list_members(word).is_none() && !word.eq_ignore_ascii_case("N/A"))
        {
            return Err(fault(format!("`{word}` is not an affinity such as 0-31,64-95 or N/A")));
        }
        let numa = words.get(1).and_then(|numa| numa.parse::<u16>().ok()).map(u32::from);
        rows.push(Row {
            label: label.clone(),
            cells,
            processors: words.first().and_then(|list| list_members(list)),
            numa,
        });
    }
    Ok(rows)
}

/// The classes of devices that are `joined`, directly or through others.
fn classes(rows: &[Row], joined: impl Fn(&Row, &Row, Connection) -> bool) -> Vec<usize> {
    let mut classes = UnionFind::new(rows.len());
    for (a, row) in rows.iter().enumerate() {
        for b in (0..rows.len()).filter(|&b| joined(row, &rows[b], row.cells[b])) {
            classes.union(a, b);
        }
    }
    classes.into_labeling()
}

/// The system's number for the NUMA domain of each device, or else one that keeps the domains apart.
fn domain_ids(rows: &[Row]) -> Vec<u32> {
    let stated = rows.iter().any(|row| row.numa.is_some());
    let class = classes(rows, |a, b, connection| match (&a.processors, &b.processors) {
        (Some(own), Some(other)) => own == other,
        _ => matches!(connection, Connection::PcieSwitch | Connection::SameDomain),
    });
    let mut known: Vec<(usize, u32)> =
        class.iter().zip(rows).filter_map(|(&class, row)| Some((class, row.numa?))).collect();
    let mut order: Vec<usize> = (0..rows.len()).collect();
    order.sort_by_key(|&at| rows[at].processors.as_ref().filter(|_| !stated).map_or(u32::MAX, |set| set[0]));
    let mut ids = vec![0; rows.len()];
    for at in order {
        let free = || (0..).find(|id| known.iter().all(|(_, taken)| taken != id)).unwrap_or(0);
        let id = known.iter().find(|(known, _)| *known == class[at]).map_or_else(free, |&(_, id)| id);
        known.push((class[at], id));
        ids[at] = rows[at].numa.unwrap_or(id);
    }
    ids
}

pub(super) fn read_matrix(text: &str, first: usize, survey: &mut Survey) -> Result<()> {
    let rows = rows(text, first)?;
    if first_row(&text.lines().skip(first + 1).collect::<Vec<_>>().join("\n")).is_some() {
        survey.remarks.push(
            Diagnostic::warning("the file has several matrices; the first is used").in_file(&survey.file),
        );
    }
    let (count, domains) =
        survey.infer_domains(&domain_ids(&rows), rows[0].processors.as_deref().and_then(cores_of));
    let uplinks = classes(&rows, |_, _, connection| connection == Connection::PcieSwitch);
    let mut devices = Devices::none_in(count);
    let plain = without_colours(text);
    for ((row, numa), uplink) in rows.iter().zip(domains).zip(uplinks) {
        let slot = Slot {
            name: legend_name(&plain, &row.label),
            numa: Some(numa),
            uplink: Some(uplink),
            pcie: None,
        };
        if is_gpu(&row.label) {
            devices.gpus.push(slot);
        } else {
            let kind = NicKind::by_name(&slot.name).unwrap_or(NicKind::InfiniBand);
            devices.nics.push(FoundNic { slot, kind, speed: None, rated: None });
        }
    }
    survey.links = survey.read(links(&rows[..devices.gpus.len()]));
    survey.devices = survey.read(devices);
    Ok(())
}

/// From a line such as `NIC0: mlx5_0`.
fn legend_name(text: &str, label: &str) -> String {
    let entry = text
        .lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(key, _)| key.trim().eq_ignore_ascii_case(label));
    entry.map_or(label, |(_, name)| name.trim()).to_owned()
}

/// Behind switches every pair shows all of a GPU's links, which is more than a mesh could have.
fn links(gpus: &[Row]) -> Links {
    const MOST_LINKS: usize = 18;
    let mut links = Links { gpus: gpus.len(), ..Links::default() };
    for (a, row) in gpus.iter().enumerate() {
        for (b, cell) in row.cells.iter().enumerate().take(gpus.len()).skip(a + 1) {
            if let Connection::NvLinks(count) = *cell {
                links.pairs.push((a as u32, b as u32, count));
            }
        }
    }
    let from_first: Vec<u32> = links.pairs.iter().filter(|pair| pair.0 == 0).map(|pair| pair.2).collect();
    if from_first.len() + 1 == gpus.len() && from_first.iter().sum::<u32>() as usize > MOST_LINKS {
        (links.to_switch, links.pairs) = (from_first[0], Vec::new());
    }
    links
}

/// The rate in a line such as `Link 0: 26.562 GB/s`.
pub(super) fn link_rate(line: &str) -> Option<Rate> {
    let (key, rate) = line.split_once(':')?;
    key.trim()
        .to_lowercase()
        .starts_with("link ")
        .then(|| rate.parse().ok().filter(|rate: &Rate| rate.is_limited()))?
}

pub(super) fn read_link_status(text: &str, survey: &mut Survey) {
    let products = text.lines().filter_map(|line| line.split_once(':')?.1.split('(').next());
    survey.gpu = products.filter_map(GpuModel::by_name).next().and_then(|model| survey.read(model));
    survey.link_rate = text.lines().find_map(link_rate).and_then(|rate| survey.read(rate));
    survey.only = Some(
        "the output of `nvidia-smi nvlink --status`, which gives a GPU's model and links but not what they lead to",
    );
}
