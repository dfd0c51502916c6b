//! Horizontal bars, each made of parts.

use collsim_models::Result;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::{COLOURS, Figure, WIDTH, write};

const LEFT: i32 = 40;
const RIGHT: i32 = WIDTH as i32 - 110;
const TOP: i32 = 52;
/// A bar and the label above it.
const ROW: i32 = 56;
const BAR: i32 = 24;
const AXIS: i32 = 44;
const LEGEND_ROW: i32 = 24;

pub struct Bar {
    pub label: String,
    /// The number of its colour, in a plot with a single part.
    pub colour: usize,
    /// One for each of the plot's parts.
    pub lengths: Vec<f64>,
}

pub struct BarPlot {
    pub title: String,
    /// The first is grey, as the part that is of no concern. A single one needs no legend.
    pub parts: Vec<String>,
    pub bars: Vec<Bar>,
    /// The axis reaches at least this far.
    pub reach: f64,
    pub unit: fn(f64) -> String,
}

impl BarPlot {
    fn fill(&self, part: usize, colour: usize) -> ShapeStyle {
        let number = if self.parts.len() > 1 { part.checked_sub(1) } else { Some(colour) };
        match number.map(|number| COLOURS[number % COLOURS.len()]) {
            None => BLACK.mix(0.18).filled(),
            Some(BLACK) => BLACK.mix(0.45).filled(),
            Some(colour) => colour.mix(0.7).filled(),
        }
    }

    /// Parts are numbered as well as coloured.
    pub fn figure(&self) -> Result<Figure> {
        let total = |bar: &Bar| bar.lengths.iter().sum::<f64>();
        let reach = self.bars.iter().map(total).fold(self.reach.max(1e-9), f64::max);
        let x = |length: f64| LEFT + (f64::from(RIGHT - LEFT) * length / reach).round() as i32;
        let bottom = TOP + ROW * self.bars.len() as i32;
        let legend = if self.parts.len() > 1 { &self.parts[..] } else { &[] };
        Figure::new((WIDTH, (bottom + AXIS + LEGEND_ROW * legend.len() as i32 + 8) as u32), |canvas| {
            let area = |part: usize, colour: usize, left: i32, right: i32, top: i32| {
                canvas.draw(&Rectangle::new(
                    [(left, top), ((right - 1).max(left), top + BAR - 2)],
                    self.fill(part, colour),
                ))?;
                let number = if right - left > 22 && !legend.is_empty() {
                    (part + 1).to_string()
                } else {
                    String::new()
                };
                write(canvas, &number, ((left + right) / 2, top + BAR / 2), 16, HPos::Center)
            };
            write(canvas, &self.title, (WIDTH as i32 / 2, TOP / 2), 24, HPos::Center)?;
            canvas.draw(&PathElement::new([(LEFT, bottom), (RIGHT, bottom)], BLACK))?;
            for tick in RangedCoordf64::from(0.0..reach).key_points(8usize) {
                canvas.draw(&PathElement::new([(x(tick), bottom), (x(tick), bottom + 5)], BLACK))?;
                write(canvas, &(self.unit)(tick), (x(tick), bottom + 18), 17, HPos::Center)?;
            }
            for (bar, top) in self.bars.iter().zip((TOP..).step_by(ROW as usize)) {
                write(canvas, &bar.label, (LEFT, top + 10), 18, HPos::Left)?;
                let mut start = 0.0;
                for (part, &length) in bar.lengths.iter().enumerate().filter(|(_, length)| **length > 0.0) {
                    area(part, bar.colour, x(start), x(start + length), top + 22)?;
                    start += length;
                }
                write(canvas, &(self.unit)(start), (x(start) + 8, top + 22 + BAR / 2), 18, HPos::Left)?;
            }
            for ((part, name), top) in
                legend.iter().enumerate().zip((bottom + AXIS..).step_by(LEGEND_ROW as usize))
            {
                area(part, 0, LEFT, LEFT + 40, top)?;
                write(canvas, name, (LEFT + 50, top + BAR / 2), 18, HPos::Left)?;
            }
            Ok(())
        })
    }
}
