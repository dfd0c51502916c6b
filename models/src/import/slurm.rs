//! Slurm's `topology.conf` and the output of `scontrol show topology`, for trees and for blocks.

use petgraph::Direction::Incoming;
use petgraph::algo::toposort;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;

use super::survey::Survey;
use crate::{Diagnostic, Result, hostlist};

const KEYS: [&str; 10] = [
    "SwitchName",
    "Nodes",
    "Switches",
    "Level",
    "LinkSpeed",
    "BlockName",
    "BlockIndex",
    "BlockSize",
    "BlockSizes",
    "AggregatedBlock",
];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct SwitchTree {
    /// Leaves first.
    pub switches: Vec<SlurmSwitch>,
    pub nodes: usize,
    /// The switches without a parent, if the file leaves some of them apart.
    pub islands: Vec<usize>,
    /// The nodes of each block, if the leaves are blocks of one size.
    pub block_size: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct SlurmSwitch {
    pub name: String,
    /// As the file writes them.
    pub nodes: String,
    pub parents: Vec<usize>,
    /// The nodes whose traffic it carries. A node on two switches counts half for each.
    pub load: f64,
}

struct Record {
    line: usize,
    name: String,
    list: String,
    nodes: Vec<String>,
    children: Vec<String>,
    is_block: bool,
}

pub(super) fn starts_a_record(line: &str) -> bool {
    let key = line.split('=').next().unwrap_or(line).trim();
    line.contains('=') && ["SwitchName", "BlockName"].iter().any(|known| key.eq_ignore_ascii_case(known))
}

/// Lines without their comments, each joined with those that continue it, by their first line's number.
fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let (mut lines, mut continued) = (Vec::<(usize, String)>::new(), false);
    for (number, line) in (1..).zip(text.lines()) {
        let code = line.split('#').next().unwrap_or(line).trim_end();
        match lines.last_mut().filter(|_| continued) {
            Some((_, start)) => start.push_str(code.trim_end_matches('\\')),
            None => lines.push((number, code.trim_end_matches('\\').to_owned())),
        }
        continued = code.ends_with('\\');
    }
    lines.retain(|(_, line)| !line.trim().is_empty());
    lines
}

/// The pairs of a line. Slurm allows blanks around `=` and quotes around a value.
fn fields(line: &str) -> Result<Vec<(&'static str, &str)>> {
    let (mut fields, mut rest) = (Vec::new(), line.trim());
    while !rest.is_empty() {
        let Some((key, tail)) = rest.split_once('=').map(|(key, tail)| (key.trim(), tail.trim_start()))
        else {
            return Err(Diagnostic::error(format!("`{rest:.60}` is not of the form Key=Value")));
        };
        let known = KEYS.iter().find(|known| known.eq_ignore_ascii_case(key));
        let known = known.ok_or_else(|| Diagnostic::unknown("key", &format!("{key:.60}"), &KEYS))?;
        let (value, tail) = match tail.strip_prefix('"') {
            Some(quoted) => {
                quoted.split_once('"').ok_or_else(|| Diagnostic::error("a quote is not closed"))?
            }
            None => tail.split_once(char::is_whitespace).unwrap_or((tail, "")),
        };
        fields.push((*known, if value == "(null)" { "" } else { value }));
        rest = tail.trim_start();
    }
    Ok(fields)
}

/// `None` for a line that only groups blocks.
fn record(line: usize, text: &str, room: &mut usize) -> Result<Option<Record>> {
    let fields = fields(text)?;
    let value = |key: &str| fields.iter().find(|(known, _)| *known == key).map_or("", |&(_, value)| value);
    let (is_block, name) = match fields[0] {
        ("SwitchName", name) => (false, name),
        ("BlockName", name) => (true, name),
        ("BlockSizes" | "AggregatedBlock", _) => return Ok(None),
        (key, _) => {
            return Err(Diagnostic::error(format!(
                "the line starts with {key}, not SwitchName or BlockName"
            )));
        }
    };
    if name.is_empty() || name.contains([',', '[', ']', ' ']) {
        return Err(Diagnostic::error(format!("`{name}` is not the name of one switch")));
    }
    let (nodes, children) = (value("Nodes"), value("Switches"));
    // Only scontrol, which prints levels, lists the nodes below a switch that has other switches.
    if !nodes.is_empty() && !children.is_empty() && value("Level").is_empty() {
        return Err(Diagnostic::error(format!("{name} has both Nodes and Switches, which Slurm refuses")));
    }
    let list = if children.is_empty() { nodes } else { "" };
    let [nodes, children] = [list, children].map(|list| hostlist::expand(list).map_err(Diagnostic::error));
    let (nodes, children) = (nodes?, children?);
    let too_many =
        || Diagnostic::error(format!("the file lists more than the limit of {} names", hostlist::MAX_NAMES));
    *room = room.checked_sub(nodes.len() + children.len()).ok_or_else(too_many)?;
    Ok(Some(Record { line, name: name.to_owned(), list: list.to_owned(), nodes, children, is_block }))
}

pub(super) fn read(text: &str, survey: &mut Survey) -> Result<()> {
    let (mut records, mut room) = (Vec::new(), hostlist::MAX_NAMES);
    for (line, text) in logical_lines(text) {
        if records.is_empty() && !text.contains('=') && !text.trim().to_lowercase().starts_with("include") {
            let remark = Diagnostic::note("this line comes before the topology and is skipped");
            survey.remarks.push(remark.in_file(&survey.file).at_line(line));
        } else {
            records.extend(record(line, &text, &mut room).map_err(|cause| cause.at_line(line))?);
        }
    }
    compute_nodes_first(&mut records);
    survey.fabric = survey.read(tree(&records)?);
    Ok(())
}

/// A job without a host list takes the first nodes, which should not be those for logging in.
fn compute_nodes_first(records: &mut [Record]) {
    let family =
        |record: &Record| record.nodes.first().map(|name| name.replace(|c: char| c.is_ascii_digit(), ""));
    let mut sizes = FxHashMap::<_, usize>::default();
    records.iter().for_each(|record| *sizes.entry(family(record)).or_default() += record.nodes.len());
    records.sort_by_cached_key(|record| std::cmp::Reverse(sizes[&family(record)]));
}

/// Cables lead from a switch to its parents.
fn hierarchy(records: &[Record]) -> Result<DiGraph<(), ()>> {
    let (mut graph, mut positions) = (DiGraph::new(), FxHashMap::default());
    for record in records {
        if let Some(other) = positions.insert(&record.name, graph.add_node(())) {
            let lines = [record.line, records[other.index()].line];
            let message =
                format!("switch {} is already defined on line {}", record.name, lines[0].min(lines[1]));
            return Err(Diagnostic::error(message).at_line(lines[0].max(lines[1])));
        }
    }
    for record in records {
        for child in &record.children {
            let undefined =
                || Diagnostic::error(format!("switch {child} is not defined")).at_line(record.line);
            graph.update_edge(*positions.get(child).ok_or_else(undefined)?, positions[&record.name], ());
        }
    }
    Ok(graph)
}

fn tree(records: &[Record]) -> Result<SwitchTree> {
    let graph = hierarchy(records)?;
    let order = toposort(&graph, None).map_err(|cycle| {
        let record = &records[cycle.node_id().index()];
        Diagnostic::error(format!("switch {} lies below itself", record.name)).at_line(record.line)
    })?;
    let mut homes = FxHashMap::<&str, f64>::default();
    records.iter().flat_map(|record| &record.nodes).for_each(|node| *homes.entry(node).or_default() += 1.0);
    if homes.is_empty() {
        return Err(Diagnostic::error("no switch has nodes"));
    }
    let switch = |(position, record): (usize, &Record)| SlurmSwitch {
        name: record.name.clone(),
        nodes: record.list.clone(),
        parents: graph.neighbors(NodeIndex::new(position)).map(NodeIndex::index).collect(),
        load: record.nodes.iter().map(|node| 1.0 / homes[node.as_str()]).sum(),
    };
    let mut switches: Vec<SlurmSwitch> = records.iter().enumerate().map(switch).collect();
    let mut parts = UnionFind::new(records.len());
    for parent in order {
        for child in graph.neighbors_directed(parent, Incoming).map(NodeIndex::index) {
            switches[parent.index()].load += switches[child].load / switches[child].parents.len() as f64;
            parts.union(child, parent.index());
        }
    }
    let connected = (0..records.len()).all(|position| parts.equiv(0, position));
    let islands =
        (0..records.len()).filter(|&position| !connected && switches[position].parents.is_empty()).collect();
    let size = records[0].nodes.len();
    let equal_blocks = records.iter().all(|record| record.is_block && record.nodes.len() == size);
    Ok(SwitchTree { switches, nodes: homes.len(), islands, block_size: equal_blocks.then_some(size as u32) })
}
