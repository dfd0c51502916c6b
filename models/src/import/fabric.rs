//! The fabric from Slurm's switches, with an assumption for the cables that Slurm does not count.

use super::draft::{Draft, quoted};
use super::slurm::SwitchTree;
use super::survey::{Fact, Origin, assumed};
use crate::Diagnostic;

/// The switch that joins the parts which a file leaves apart.
const TOP: &str = "assumed-top";

pub(super) fn write(
    draft: &mut Draft,
    tree: Option<&Fact<SwitchTree>>,
    nics: usize,
    remarks: &mut Vec<Diagnostic>,
) {
    let Some(Fact { value: tree, origin }) = tree else {
        return draft.value("fabric", &assumed("(topology: Switch)", "no file describes the fabric"));
    };
    if !tree.islands.is_empty() {
        let parts = tree.islands.len();
        let message =
            format!("no switch joins all {parts} parts of the topology, so `{TOP}` is added above them");
        remarks.push(Diagnostic::warning(message));
    }
    draft.block("fabric: (", "),", |draft| {
        draft.entry(
            "routing: Adaptive, link_rate: None",
            "assumed: ideal routing over cables as fast as a NIC",
        );
        draft.block("topology: Graph(", "),", |draft| {
            let source = draft.source("switches", origin);
            let open =
                format!("switches: [ {source}: {} switches, {} nodes", tree.switches.len(), tree.nodes);
            draft.block(&open, "],", |draft| write_switches(draft, tree));
            let reason = "Slurm does not count cables; there are enough for every NIC at once";
            let source = draft.source("cables", &Origin::Assumed(reason.into()));
            draft.block(&format!("links: [ {source}"), "],", |draft| write_links(draft, tree, nics));
        });
    });
}

fn write_switches(draft: &mut Draft, tree: &SwitchTree) {
    for switch in &tree.switches {
        let nodes = if switch.nodes.is_empty() {
            String::new()
        } else {
            format!(", nodes: {}", quoted(&switch.nodes))
        };
        draft.line(format_args!("(name: {}{nodes}),", quoted(&switch.name)));
    }
    if !tree.islands.is_empty() {
        draft.entry(format_args!("(name: \"{TOP}\")"), "assumed: the file leaves these parts apart");
    }
}

fn write_links(draft: &mut Draft, tree: &SwitchTree, nics: usize) {
    for (position, switch) in tree.switches.iter().enumerate() {
        let mut parents: Vec<&str> =
            switch.parents.iter().rev().map(|&parent| &*tree.switches[parent].name).collect();
        parents.extend(tree.islands.binary_search(&position).map(|_| TOP));
        if !parents.is_empty() {
            let cables = (switch.load * nics as f64 / parents.len() as f64 - 1e-6).ceil().max(1.0);
            let (from, to) = (quoted(&switch.name), quoted(parents.join(",")));
            draft.line(format_args!("(from: {from}, to: {to}, cables: {cables}),"));
        }
    }
}
