//! A fabric as rows of switches. A regular one is shown by a few of each of its parts.

use std::ops::Range;

use collsim_models::Machine;
use collsim_models::fabric::{Dragonfly, FatTree, Layout, Topology, Torus};

use super::MARGIN;
use super::canvas::{CABLE, CHARACTER_WIDTH, Canvas, FAST_CABLE, NIC, SWITCH};
use crate::counted;

const ROW_HEIGHT: f64 = 76.0;
const CAPTIONS: f64 = 210.0;
/// More cables than this would only blacken the picture.
const MOST_CABLES: usize = 20_000;
const NODES_SHOWN: usize = 2;

/// A row, counted from the bottom, and a position in it.
type Item = (usize, usize);

struct Row {
    caption: String,
    labels: Vec<String>,
    fill: &'static str,
}

#[derive(Default)]
struct Sketch {
    rows: Vec<Row>,
    cables: Vec<(Item, Item)>,
    /// Between groups.
    global: Vec<(Item, Item)>,
    /// Equal frames side by side, behind all rows.
    groups: usize,
}

fn shown(real: u32, most: usize) -> usize {
    (real as usize).min(most)
}

impl Sketch {
    fn row(&mut self, caption: String, label: &str, items: usize) {
        let fill = if label == "node" { NIC } else { SWITCH };
        self.rows.push(Row { caption, labels: vec![label.to_owned(); items], fill });
    }

    /// Cuts the two highest rows into equal parts, and joins all items of a lower part to all of its upper one.
    fn join_parts(&mut self, parts: usize) {
        let upper = self.rows.len() - 1;
        let part = |row: usize, part: usize| -> Range<usize> {
            let size = self.rows[row].labels.len() / parts;
            part * size..(part + 1) * size
        };
        let pairs = (0..parts).flat_map(|at| {
            part(upper - 1, at).flat_map(move |a| part(upper, at).map(move |b| ((upper - 1, a), (upper, b))))
        });
        let pairs: Vec<_> = pairs.collect();
        self.cables.extend(pairs);
    }

    fn tree(tree: &FatTree, rails: usize) -> Sketch {
        let mut sketch = Sketch::default();
        let Some(leaves) = tree.tiers.first() else {
            sketch.row("any number of nodes".into(), "node", 8);
            sketch.row("never blocks".into(), "switch", 1);
            sketch.join_parts(1);
            return sketch;
        };
        // Tiers above the third are left to the caption of the top.
        let tiers = &tree.tiers[..tree.tiers.len().min(3)];
        let mut subtrees = 2 * tiers[1..].iter().map(|tier| shown(tier.down, 2)).product::<usize>();
        sketch.row(
            format!("{} on a leaf", counted(leaves.down, "node")),
            "node",
            subtrees * shown(leaves.down, NODES_SHOWN + usize::from(rails > 1)),
        );
        let (kind, leaves_shown) = if rails > 1 {
            (format!("a leaf for each of {rails} rails\n"), rails.min(4))
        } else {
            (String::new(), 1)
        };
        sketch.row(
            format!("{kind}{} from a leaf", counted(leaves.up, "uplink")),
            "leaf",
            subtrees * leaves_shown,
        );
        sketch.join_parts(subtrees);
        for (below, tier) in tiers.iter().zip(&tiers[1..]) {
            subtrees /= shown(tier.down, 2);
            let caption = format!(
                "{} under a spine\n{} from it",
                counted(tier.down, "subtree"),
                counted(tier.up, "uplink")
            );
            sketch.row(caption, "spine", subtrees * shown(below.up, 3));
            sketch.join_parts(subtrees);
        }
        let more = tree.tiers.len() - tiers.len();
        let caption = if more > 0 {
            format!("{} and the top", counted(more as u32, "further tier"))
        } else {
            "grows with the job".into()
        };
        sketch.row(caption, "top", shown(tiers[tiers.len() - 1].up, 4));
        sketch.join_parts(1);
        sketch
    }

    fn dragonfly(shape: &Dragonfly) -> Sketch {
        let (groups, spread) = (shown(shape.groups, 3), shown(shape.switches_per_node, 4));
        let sets = shown(shape.switches_per_group / shape.switches_per_node, 4 / spread);
        let (mut sketch, mut width) = (Sketch { groups, ..Sketch::default() }, sets * spread);
        let caption = format!("{} on a switch", counted(shape.nodes_per_switch, "node"));
        sketch.row(caption, "node", groups * sets * shown(shape.nodes_per_switch, spread.min(NODES_SHOWN)));
        sketch.row(
            format!("{} in a group", counted(shape.switches_per_group, "switch")),
            "switch",
            groups * width,
        );
        sketch.join_parts(groups * sets);
        if shape.spines_per_group > 0 {
            width = shown(shape.spines_per_group, 3);
            sketch.row(
                format!("{} in a group", counted(shape.spines_per_group, "spine")),
                "spine",
                groups * width,
            );
            sketch.join_parts(groups);
        } else {
            let pairs =
                (0..groups * width).flat_map(|a| (a / width * width..a).map(move |b| ((1, a), (1, b))));
            sketch.cables.extend(pairs);
        }
        let top = sketch.rows.len() - 1;
        let gateway = |group: usize, other: usize| (top, group * width + other % width);
        sketch.global =
            (0..groups).flat_map(|a| (0..a).map(move |b| (gateway(a, b), gateway(b, a)))).collect();
        let global = format!(
            "{}, with {}\nbetween any two",
            counted(shape.groups, "group"),
            counted(shape.global_cables, "cable")
        );
        sketch.row(global, "", 0);
        sketch
    }

    /// The first two dimensions.
    fn torus(torus: &Torus) -> Sketch {
        let (columns, rows) =
            (shown(torus.dimensions[0], 8), torus.dimensions.get(1).map_or(1, |&size| shown(size, 5)));
        let mut sketch = Sketch::default();
        for y in 0..rows {
            let labels = (0..columns).map(|x| format!("{x}, {y}")).collect();
            let caption = if y == 0 {
                format!("{} on a switch", counted(torus.nodes_per_switch, "node"))
            } else {
                String::new()
            };
            sketch.rows.push(Row { caption, labels, fill: SWITCH });
            sketch.cables.extend(
                (0..columns).flat_map(|x| [((y, x), (y, (x + 1) % columns)), ((y, x), ((y + 1) % rows, x))]),
            );
        }
        sketch
    }

    /// Every switch, each row in the order of the switches above it.
    fn graph(layout: &Layout<'_>) -> Sketch {
        let (tiers, names): (_, Vec<&str>) = (layout.tiers(), layout.switches().collect());
        let mut rows = vec![Vec::new(); tiers.iter().max().map_or(0, |&top| top as usize + 1)];
        (0..names.len()).for_each(|switch| rows[tiers[switch] as usize].push(switch));
        let mut parents = vec![None; names.len()];
        for [a, b] in
            layout.bundles().flat_map(|([a, b], _)| [[a, b], [b, a]]).filter(|&[a, b]| tiers[a] < tiers[b])
        {
            parents[a].get_or_insert(b);
        }
        let (mut items, mut sketch) = (vec![(0, 0); names.len()], Sketch::default());
        for (tier, row) in rows.iter_mut().enumerate().rev() {
            row.sort_by_key(|&switch| parents[switch].map(|parent| items[parent]));
            row.iter().enumerate().for_each(|(position, &switch)| items[switch] = (tier, position));
            let nodes = if tier == 0 {
                format!("\nwith {}", counted(layout.hosts.len() as u32, "node"))
            } else {
                String::new()
            };
            let labels = row.iter().map(|&switch| names[switch].to_owned()).collect();
            sketch.rows.push(Row {
                caption: counted(row.len() as u32, "switch") + &nodes,
                labels,
                fill: SWITCH,
            });
        }
        sketch.rows.reverse();
        sketch.cables = layout.bundles().take(MOST_CABLES).map(|([a, b], _)| (items[a], items[b])).collect();
        sketch
    }

    fn draw(&self, canvas: &mut Canvas, top: f64, width: f64) -> f64 {
        let (left, span) = (MARGIN + CAPTIONS, width - CAPTIONS - 2.0 * MARGIN);
        let height_of = |row: usize| top + 30.0 + (self.rows.len() - 1 - row) as f64 * ROW_HEIGHT;
        let pitch = |row: usize| span / self.rows[row].labels.len() as f64;
        let point = |(row, position): Item| (left + (position as f64 + 0.5) * pitch(row), height_of(row));
        for group in 0..self.groups {
            let (upper, lower, size) =
                (height_of(self.rows.len() - 2) - 44.0, height_of(0) + 22.0, span / self.groups as f64);
            canvas.frame(
                (left + (group as f64 + 0.5) * size, (upper + lower) / 2.0),
                (size - 6.0, lower - upper),
            );
        }
        for &(a, b) in &self.cables {
            let bulge = match (a.0.abs_diff(b.0), a.1.abs_diff(b.1)) {
                (0, apart @ 2..) => (0.0, -(16.0 + 4.0 * apart as f64).min(36.0)),
                (2.., _) => (pitch(a.0).min(120.0) * 0.6, 0.0),
                _ => (0.0, 0.0),
            };
            canvas.curve(point(a), point(b), bulge, CABLE, if self.cables.len() > 200 { 0.4 } else { 1.0 });
        }
        for &(a, b) in &self.global {
            let height = 50.0 + 50.0 * (point(a).0 - point(b).0).abs() / span;
            canvas.curve(point(a), point(b), (0.0, -height), FAST_CABLE, 2.5);
        }
        for (at, row) in self.rows.iter().enumerate() {
            canvas.text((MARGIN, height_of(at)), "start", &row.caption);
            for (position, label) in row.labels.iter().enumerate() {
                let size = (label.chars().count() as f64 * CHARACTER_WIDTH + 16.0).min(pitch(at) * 0.9);
                canvas.labelled_box(point((at, position)), (size, 24.0), row.fill, label);
            }
        }
        height_of(0) + 22.0
    }
}

/// Returns the lower edge.
pub(super) fn draw(canvas: &mut Canvas, machine: &Machine, top: f64, width: f64) -> f64 {
    let sketch = match &machine.fabric.topology {
        Topology::Switch => Sketch::tree(&FatTree::default(), 1),
        Topology::FatTree(tree) => Sketch::tree(tree, 1),
        Topology::RailOptimised(tree) => Sketch::tree(tree, machine.node.nics.len()),
        Topology::Dragonfly(shape) | Topology::DragonflyPlus(shape) => Sketch::dragonfly(shape),
        Topology::Torus(torus) => Sketch::torus(torus),
        Topology::Graph(graph) => Sketch::graph(&graph.layout().expect("a loaded machine is valid")),
    };
    sketch.draw(canvas, top, width)
}
