//! Which algorithm runs, by message size and number of ranks.

use collsim_models::{Bytes, Result};
use collsim_scenarios::rules_diff::{DecisionMap, Row};
use collsim_sim::Operation;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::{COLOURS, Canvas, Drawn, Figure, WIDTH, size_exponent, write};

const LEFT: i32 = 150;
const RIGHT: i32 = WIDTH as i32 - 40;
const ROW: i32 = 24;
const TITLE: i32 = 52;
const AXIS: i32 = 64;
/// Characters in a line of the legend.
const LEGEND_WIDTH: usize = 92;

/// For one collective: a panel for each map, and one legend. Areas are numbered as well as coloured.
pub fn decision_map(maps: &[DecisionMap], operation: Operation) -> Result<Figure> {
    let panels: Vec<Vec<_>> =
        maps.iter().map(|map| map.rows.iter().filter(|row| row.operation == operation).collect()).collect();
    let runs = || panels.iter().flatten().flat_map(|row| &row.runs);
    let mut algorithms = distinct(runs().map(|run| &*run.value));
    let families = distinct(algorithms.iter().copied().map(top_of));
    algorithms.sort_by_key(|algorithm| families.iter().position(|&family| family == top_of(algorithm)));
    let least = runs().map(|run| size_exponent(run.first)).fold(f64::MAX, f64::min);
    let most = runs().map(|run| size_exponent(run.last)).fold(least, f64::max);
    let plot = Plot { algorithms, families, least, most };

    let panel_height = |rows: &[&Row<String>]| TITLE + ROW * rows.len() as i32 + AXIS;
    let legend_rows: usize = plot.algorithms.iter().map(|algorithm| wrapped(algorithm).len()).sum();
    let height = panels.iter().map(|rows| panel_height(rows)).sum::<i32>() + ROW * legend_rows as i32 + 16;
    Figure::new((WIDTH, height as u32), |canvas| {
        let mut top = 0;
        for (map, rows) in maps.iter().zip(&panels) {
            write(
                canvas,
                &format!("{operation}: {}", map.label),
                (WIDTH as i32 / 2, top + TITLE / 2),
                24,
                HPos::Center,
            )?;
            plot.draw_panel(canvas, rows, top + TITLE)?;
            top += panel_height(rows);
        }
        plot.draw_legend(canvas, top)
    })
}

fn distinct<'t>(texts: impl Iterator<Item = &'t str>) -> Vec<&'t str> {
    let mut seen = std::collections::BTreeSet::new();
    texts.filter(|text| seen.insert(*text)).collect()
}

/// `han simple` of `han simple (tuned ring)`.
fn top_of(algorithm: &str) -> &str {
    algorithm.split_once(" (").map_or(algorithm, |(top, _)| top)
}

/// Breaks a list of algorithms after its commas.
fn wrapped(algorithm: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for part in algorithm.split_inclusive(", ") {
        match lines.last_mut() {
            Some(line) if line.len() + part.len() <= LEGEND_WIDTH => line.push_str(part),
            _ => lines.push(part.into()),
        }
    }
    lines
}

struct Plot<'m> {
    algorithms: Vec<&'m str>,
    /// The distinct algorithms at the top.
    families: Vec<&'m str>,
    /// Exponents of the smallest and the largest size.
    least: f64,
    most: f64,
}

impl Plot<'_> {
    /// The largest size gets half a doubling, so that a change at it can be seen.
    fn x(&self, exponent: f64) -> i32 {
        LEFT + (f64::from(RIGHT - LEFT) * (exponent - self.least) / (self.most + 0.5 - self.least)).round()
            as i32
    }

    fn draw_area(&self, canvas: &Canvas, algorithm: usize, left: i32, right: i32, top: i32) -> Drawn {
        // The algorithm at the top sets the colour, and what runs beneath it the shade.
        let (before, family) = (&self.algorithms[..algorithm], top_of(self.algorithms[algorithm]));
        let position = self.families.iter().position(|&known| known == family).unwrap_or_default();
        let variant =
            before.iter().filter(|known| top_of(known) == family).count() + position / COLOURS.len();
        let (colour, strength) = (COLOURS[position % COLOURS.len()], [0.55, 0.25, 0.7, 0.4][variant % 4]);
        let fill = colour.mix(if colour == BLACK { strength / 2.0 } else { strength }).filled();
        canvas.draw(&Rectangle::new([(left, top), ((right - 1).max(left + 1), top + ROW - 1)], fill))?;
        let number = (algorithm + 1).to_string();
        if right - left < 4 + 9 * number.len() as i32 {
            return Ok(());
        }
        write(canvas, &number, ((left + right) / 2, top + ROW / 2), 16, HPos::Center)
    }

    fn draw_panel(&self, canvas: &Canvas, rows: &[&Row<String>], top: i32) -> Drawn {
        write(canvas, "ranks (nodes)", (LEFT - 10, top - 12), 17, HPos::Right)?;
        for (row, top) in rows.iter().rev().zip((top..).step_by(ROW as usize)) {
            write(
                canvas,
                &format!("{} ({})", row.ranks, row.nodes),
                (LEFT - 10, top + ROW / 2),
                17,
                HPos::Right,
            )?;
            let ends = row.runs.iter().skip(1).map(|next| self.x(size_exponent(next.first))).chain([RIGHT]);
            for (run, right) in row.runs.iter().zip(ends) {
                let algorithm =
                    self.algorithms.iter().position(|&known| known == run.value).unwrap_or_default();
                self.draw_area(canvas, algorithm, self.x(size_exponent(run.first)), right, top)?;
            }
        }
        let bottom = top + ROW * rows.len() as i32;
        let step = ((self.most - self.least) / 10.0).ceil().max(1.0) as usize;
        for tick in (self.least.ceil() as i32..=self.most as i32).step_by(step).map(f64::from) {
            canvas.draw(&PathElement::new([(self.x(tick), bottom), (self.x(tick), bottom + 5)], BLACK))?;
            write(
                canvas,
                &Bytes(tick.exp2() as u64).to_string(),
                (self.x(tick), bottom + 17),
                17,
                HPos::Center,
            )?;
        }
        write(canvas, "message size", ((LEFT + RIGHT) / 2, bottom + 42), 17, HPos::Center)
    }

    fn draw_legend(&self, canvas: &Canvas, mut top: i32) -> Drawn {
        for (number, algorithm) in self.algorithms.iter().enumerate() {
            self.draw_area(canvas, number, LEFT - 50, LEFT - 10, top)?;
            for line in wrapped(algorithm) {
                write(canvas, &line, (LEFT, top + ROW / 2), 17, HPos::Left)?;
                top += ROW;
            }
        }
        Ok(())
    }
}
