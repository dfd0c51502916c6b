//! A heat map of what tuning gains, by message size and job.

use std::collections::BTreeSet;

use collsim_models::{Bytes, Result};
use collsim_scenarios::tune::Gain;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::{COLOURS, Figure, WIDTH, write};

const LEFT: i32 = 190;
const RIGHT: i32 = WIDTH as i32 - 20;
const TOP: i32 = 64;
const ROW: i32 = 18;
const GAP: i32 = 8;
/// The speed-up with the deepest colour.
const FULL: f64 = 8.0;

fn shade(gain: &Gain) -> RGBAColor {
    let depth = gain.speed_up().log(FULL);
    match depth {
        _ if gain.is_skipped => BLACK.mix(0.25),
        0.0 => BLACK.mix(0.04),
        0.0.. => COLOURS[0].mix(0.12 + 0.58 * depth.min(1.0)),
        _ => COLOURS[1].mix(0.12 + 0.58 * (-depth).min(1.0)),
    }
}

/// One row for each collective and job. `gains` are in that order.
pub fn speed_up_map(gains: &[Gain]) -> Result<Figure> {
    let sizes = Vec::from_iter(BTreeSet::from_iter(gains.iter().map(|gain| gain.size)));
    let x = |column: usize| LEFT + (RIGHT - LEFT) * column as i32 / sizes.len() as i32;
    let panels: Vec<Vec<&[Gain]>> = gains
        .chunk_by(|a, b| a.operation == b.operation)
        .map(|panel| panel.chunk_by(|a, b| a.nodes == b.nodes).collect())
        .collect();
    let bottom = TOP + panels.iter().map(|rows| ROW * rows.len() as i32 + GAP).sum::<i32>();
    Figure::new((WIDTH, bottom as u32 + 56), |canvas| {
        write(canvas, "Speed-up over the starting configuration", (WIDTH as i32 / 2, 20), 24, HPos::Center)?;
        write(canvas, "nodes", (LEFT - 6, TOP - 12), 15, HPos::Right)?;
        let ticks = sizes.iter().enumerate().step_by(sizes.len().div_ceil(10));
        for (column, size) in ticks {
            for y in [TOP - 12, bottom + 4] {
                write(
                    canvas,
                    &Bytes::to_string(size),
                    ((x(column) + x(column + 1)) / 2, y),
                    15,
                    HPos::Center,
                )?;
            }
        }
        let mut top = TOP;
        for rows in &panels {
            write(canvas, &rows[0][0].operation.to_string(), (8, top + ROW / 2), 16, HPos::Left)?;
            for row in rows {
                write(canvas, &row[0].nodes.to_string(), (LEFT - 6, top + ROW / 2), 15, HPos::Right)?;
                for gain in *row {
                    let column = sizes.partition_point(|&size| size < gain.size);
                    let (left, right, speed_up) = (x(column), x(column + 1), gain.speed_up());
                    canvas.draw(&Rectangle::new(
                        [(left, top), (right - 1, top + ROW - 1)],
                        shade(gain).filled(),
                    ))?;
                    if (speed_up - 1.0).abs() >= 0.05 && right - left >= 22 {
                        let text = format!("{speed_up:.*}", usize::from(speed_up < 9.95));
                        write(canvas, &text, ((left + right) / 2, top + ROW / 2), 13, HPos::Center)?;
                    }
                }
                top += ROW;
            }
            top += GAP;
        }
        let key =
            "Blue: faster. Orange: slower. Pale: unchanged. Grey: too large to simulate, and unchanged.";
        write(canvas, key, (WIDTH as i32 / 2, bottom + 36), 16, HPos::Center)
    })
}
