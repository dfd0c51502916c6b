//! SVG plots, and the look that they share.

mod curves;
mod decisions;
mod speed_ups;

use std::sync::Once;

use collsim_models::{Diagnostic, Result};
pub use curves::{Curve, CurvePlot, Measure, Sample};
pub use decisions::decision_map;
use plotters::coord::Shift;
use plotters::prelude::*;
pub use speed_ups::speed_up_map;

pub const FONT: &str = "sans-serif";
pub const WIDTH: u32 = 960;

/// Okabe and Ito's palette, which stays distinct with any colour blindness.
pub const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(240, 228, 66),
];

pub type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub type Drawn = std::result::Result<(), DrawingAreaErrorKind<std::io::Error>>;

/// Runs `draw` on a white canvas and returns the SVG.
pub fn svg(size: (u32, u32), draw: impl FnOnce(&Canvas) -> Drawn) -> Result<String> {
    // Only to measure text, so that no system font is needed; the viewer draws it in its own.
    static FONT_LOADED: Once = Once::new();
    FONT_LOADED
        .call_once(|| _ = plotters::style::register_font(FONT, FontStyle::Normal, dejavu::sans::regular()));
    let mut text = String::new();
    let drawn = {
        let canvas = SVGBackend::with_string(&mut text, size).into_drawing_area();
        canvas.fill(&WHITE).and_then(|()| draw(&canvas)).and_then(|()| canvas.present())
    };
    drawn.map_err(|cause| Diagnostic::error(format!("cannot draw the plot: {cause}")))?;
    // XML has no way to hold most control characters.
    Ok(text.replace(|c: char| c.is_control() && c != '\n', " "))
}
