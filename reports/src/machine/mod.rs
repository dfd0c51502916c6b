//! Machines as tables and pictures.

mod canvas;
mod describe;
mod fabric_drawing;
mod node_drawing;

use canvas::{CHARACTER_WIDTH, Canvas};
use collsim_models::Machine;
use collsim_models::fabric::Topology;

use crate::{Cell, Format, Table, counted};

const MARGIN: f64 = 20.0;
const LEAST_WIDTH: f64 = 1000.0;

pub fn list(machines: &[Machine], format: Format) -> String {
    let row = |Machine { name, description, node, fabric, .. }: &Machine| {
        let counts = [node.cores().into(), node.gpus.len() as u64, node.nics.len() as u64].map(Cell::Integer);
        let texts = [describe::topology_name(&fabric.topology), description].map(Cell::text);
        [Cell::text(name)].into_iter().chain(counts).chain(texts).collect()
    };
    Table::new(["name", "cores", "gpus", "nics", "fabric", "description"], machines.iter().map(row))
        .render(format)
}

/// JSON has every key of the machine file, and a `summary` of counts.
pub fn show(machine: &Machine, format: Format) -> String {
    let (node, mpi) = (&machine.node, &machine.mpi);
    if format == Format::Json {
        let layout = match &machine.fabric.topology {
            Topology::Graph(graph) => graph.layout().ok(),
            _ => None,
        };
        let mut json = serde_json::json!(machine);
        json["summary"] = serde_json::json!({
            "cores": node.cores(),
            "gpus": node.gpus.len(),
            "nics": node.nics.len(),
            "pcie_switches": node.pcie_switches(),
            "switches": layout.as_ref().map(|layout| layout.switches().len()),
            "nodes": layout.map(|layout| layout.hosts.len() as u32).or(machine.nodes),
        });
        return format!("{json:#}\n");
    }
    let mut facts = vec![
        ("Name", machine.name.clone()),
        ("Description", machine.description.clone()),
        ("Processors", describe::processors(node)),
        ("Memory", format!("{:.1} a NUMA domain, {:.1} between sockets", node.memory, node.socket_link)),
        ("GPUs", describe::gpus(node)),
        ("NVLink", describe::nvlink(node)),
        ("NICs", describe::nics(node)),
        ("PCIe", format!("{:.1}, {}", node.pcie.rate, counted(node.pcie_switches(), "switch"))),
    ];
    let places = describe::places(node);
    facts.extend(places.into_iter().map(|(place, devices)| ("Attached", format!("{place}: {devices}"))));
    facts.extend([
        ("Fabric", describe::topology(&machine.fabric.topology)),
        ("Cables", describe::cables(machine)),
        ("MPI in a node", describe::protocol(&mpi.shared_memory)),
        ("MPI between nodes", describe::protocol(&mpi.network)),
    ]);
    let rows = facts.into_iter().map(|(part, text)| vec![Cell::text(part), Cell::Text(text)]);
    Table::new(["part", "value"], rows).render(format)
}

/// The node above the fabric, as SVG.
pub fn drawing(machine: &Machine) -> String {
    let (mut canvas, node) = (Canvas::default(), &machine.node);
    let mut devices = format!("NICs: {}", describe::nics(node));
    if !node.gpus.is_empty() {
        devices += &format!("\nGPUs: {}. NVLink: {}", describe::gpus(node), describe::nvlink(node));
    }
    canvas.heading((MARGIN, 30.0), &format!("{}: one node", machine.name));
    canvas.text((MARGIN, 58.0), "start", &devices);
    let (right, bottom) = node_drawing::draw(&mut canvas, node, 84.0);
    let widest_line = devices.lines().map(str::len).max().unwrap_or(0) as f64 * CHARACTER_WIDTH;
    let width = (right.max(widest_line) + MARGIN).max(LEAST_WIDTH);
    canvas.heading(
        (MARGIN, bottom + 44.0),
        &format!("Fabric: {}", describe::topology(&machine.fabric.topology)),
    );
    let scope = match machine.fabric.topology {
        Topology::Graph(_) => "",
        _ => " The picture shows a few of each part.",
    };
    canvas.text((MARGIN, bottom + 62.0), "start", &format!("Cables: {}.{scope}", describe::cables(machine)));
    let bottom = fabric_drawing::draw(&mut canvas, machine, bottom + 80.0, width);
    canvas.finish((width, bottom + MARGIN))
}
