//! Plots, and the look that they share.

mod bars;
mod curves;
mod decisions;
mod figure;
mod speed_ups;

pub use bars::{Bar, BarPlot};
use collsim_models::{Bytes, Time};
pub use curves::{Curve, CurvePlot, Measure, Sample};
pub use decisions::decision_map;
pub use figure::Figure;
use figure::{Canvas, Drawn};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
pub use speed_ups::speed_up_map;

const FONT: &str = "sans-serif";
const WIDTH: u32 = 960;

/// Okabe and Ito's palette, which stays distinct with any colour blindness.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(240, 228, 66),
];

fn write(canvas: &Canvas, text: &str, at: (i32, i32), size: u32, side: HPos) -> Drawn {
    canvas.draw(&Text::new(text, at, TextStyle::from((FONT, size)).pos(Pos::new(side, VPos::Center))))
}

/// An empty message stands one doubling before a single byte.
fn size_exponent(size: Bytes) -> f64 {
    (size.0 as f64).max(0.5).log2()
}

/// To three figures.
pub(crate) fn rounded(time: Time) -> String {
    if time == Time::ZERO {
        return "0".into();
    }
    let decimals = 2 - time.0.checked_ilog10().unwrap_or(0).min(14) as usize % 3;
    format!("{time:.decimals$}").replace("us", "µs")
}
