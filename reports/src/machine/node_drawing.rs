//! A node from the top down: sockets, NUMA domains, PCIe switches, devices and NVLink.

use collsim_models::machine::{Attachment, Node, Wiring};

use super::MARGIN;
use super::canvas::{CABLE, Canvas, FAST_CABLE, GPU, MEMORY, NIC, Point, SWITCH};
use crate::counted;

const COLUMN: f64 = 62.0;
const LEAST_DOMAIN: f64 = 104.0;
const GAP: f64 = 14.0;
/// Below the top of the drawing.
const DOMAINS: f64 = 56.0;
const SWITCHES: f64 = 126.0;
const DEVICES: f64 = 186.0;

struct Device {
    place: Attachment,
    gpu: Option<usize>,
    label: String,
}

fn devices_of(node: &Node, numa: u32) -> Vec<Device> {
    let gpus = node.gpus.iter().enumerate().map(|(at, &place)| Device {
        place,
        gpu: Some(at),
        label: format!("GPU {at}"),
    });
    let nics = node.nics.iter().enumerate().map(|(at, &place)| Device {
        place,
        gpu: None,
        label: format!("NIC {at}"),
    });
    let mut devices: Vec<Device> = gpus.chain(nics).filter(|device| device.place.numa == numa).collect();
    devices.sort_by_key(|device| device.place.switch);
    devices
}

/// Returns the lower right corner.
pub(super) fn draw(canvas: &mut Canvas, node: &Node, top: f64) -> Point {
    let (mut left, mut gpus) = (MARGIN, vec![0.0; node.gpus.len()]);
    for socket in 0..node.sockets {
        if socket > 0 {
            canvas.curve((left - 2.0 * GAP, top + DOMAINS), (left, top + DOMAINS), (0.0, 0.0), CABLE, 4.0);
        }
        let start = left;
        for numa in socket * node.numa_per_socket..(socket + 1) * node.numa_per_socket {
            left += draw_domain(canvas, node, numa, (left + GAP / 2.0, top), &mut gpus) + GAP;
        }
        canvas.frame(((start + left) / 2.0, top + 46.0), (left - start, 92.0));
        canvas.text(((start + left) / 2.0, top + 14.0), "middle", &format!("socket {socket}"));
        left += 2.0 * GAP;
    }
    (left - 2.0 * GAP, draw_nvlink(canvas, node, &gpus, top + DEVICES))
}

/// Notes where the GPUs are, and returns the width.
fn draw_domain(canvas: &mut Canvas, node: &Node, numa: u32, (left, top): Point, gpus: &mut [f64]) -> f64 {
    let devices = devices_of(node, numa);
    let width = (devices.len() as f64 * COLUMN).max(LEAST_DOMAIN);
    let label = format!("NUMA {numa}\n{}\n{:.0}", counted(node.cores_per_numa, "core"), node.memory);
    canvas.labelled_box((left + width / 2.0, top + DOMAINS), (width, 54.0), MEMORY, &label);
    let mut x = left + (width - (devices.len() as f64 - 1.0) * COLUMN) / 2.0;
    for group in devices.chunk_by(|a, b| a.place.switch == b.place.switch) {
        let switch = group[0].place.switch;
        if let Some(switch) = switch {
            let centre = (x + (group.len() as f64 - 1.0) * COLUMN / 2.0, top + SWITCHES);
            canvas.line((centre.0, top + DOMAINS), centre, CABLE);
            canvas.labelled_box(
                centre,
                (group.len() as f64 * COLUMN - 8.0, 24.0),
                SWITCH,
                &format!("PCIe {switch}"),
            );
        }
        for device in group {
            canvas.line(
                (x, top + if switch.is_some() { SWITCHES } else { DOMAINS }),
                (x, top + DEVICES),
                CABLE,
            );
            let fill = if device.gpu.is_some() { GPU } else { NIC };
            canvas.labelled_box((x, top + DEVICES), (COLUMN - 8.0, 30.0), fill, &device.label);
            if let Some(gpu) = device.gpu {
                gpus[gpu] = x;
            }
            x += COLUMN;
        }
    }
    width
}

/// Returns the lower edge. The width of a curve shows its number of links.
fn draw_nvlink(canvas: &mut Canvas, node: &Node, gpus: &[f64], row: f64) -> f64 {
    let (first, last) = gpus.iter().fold((f64::MAX, 0.0f64), |(first, last), &x| (first.min(x), last.max(x)));
    let mut bottom = row + 15.0;
    if node.gpu.nvlink.wiring == Wiring::Switch && !gpus.is_empty() {
        gpus.iter().for_each(|&x| canvas.curve((x, row), (x, row + 56.0), (0.0, 0.0), FAST_CABLE, 3.0));
        canvas.labelled_box(
            ((first + last) / 2.0, row + 56.0),
            (last - first + COLUMN, 24.0),
            GPU,
            "NVSwitch",
        );
        return row + 68.0;
    }
    for (a, &from) in (0..).zip(gpus) {
        for (b, &to) in (0..a).zip(gpus) {
            let (links, depth) =
                (node.nvlinks_between(a, b), 10.0 + 70.0 * (from - to).abs() / (last - first));
            if links > 0 {
                canvas.curve(
                    (from, row + 15.0),
                    (to, row + 15.0),
                    (0.0, depth),
                    FAST_CABLE,
                    f64::from(links).sqrt() * 1.2,
                );
                bottom = bottom.max(row + 15.0 + depth);
            }
        }
    }
    bottom
}
