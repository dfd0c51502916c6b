//! Draws a plot as SVG and as PNG at once.

use std::io;
use std::sync::Once;

use collsim_models::{Diagnostic, Result};
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters_backend::{BackendColor, BackendCoord, BackendStyle, BackendTextStyle, DrawingErrorKind};

use super::FONT;

/// Pixels of the PNG for each unit of the SVG.
const ZOOM: u32 = 2;
/// A taller plot is cut off in the PNG, which would else take gigabytes.
const MAX_PNG_HEIGHT: u32 = 16_000;

pub struct Figure {
    pub svg: String,
    pub png: Vec<u8>,
}

pub type Canvas<'a> = DrawingArea<Twins<'a>, Shift>;
pub type Drawn = std::result::Result<(), DrawingAreaErrorKind<io::Error>>;
type Stroke = std::result::Result<(), DrawingErrorKind<io::Error>>;

impl Figure {
    /// Both files, by name.
    pub(crate) fn files(self, name: &str) -> [(String, Vec<u8>); 2] {
        [(format!("{name}.svg"), self.svg.into()), (format!("{name}.png"), self.png)]
    }

    /// Runs `draw` on a white canvas.
    pub(super) fn new(size: (u32, u32), draw: impl FnOnce(&Canvas) -> Drawn) -> Result<Figure> {
        // So that no system font is needed. A viewer draws the SVG's text in its own.
        static FONT_LOADED: Once = Once::new();
        FONT_LOADED.call_once(|| {
            _ = plotters::style::register_font(FONT, FontStyle::Normal, dejavu::sans::regular())
        });
        let failure =
            |cause: &dyn std::fmt::Display| Diagnostic::error(format!("cannot draw the plot: {cause}"));
        let (width, height) = (ZOOM * size.0, (ZOOM * size.1).min(MAX_PNG_HEIGHT));
        let (mut svg, mut pixels) = (String::new(), vec![0; 3 * (width * height) as usize]);
        let drawn = {
            let bitmap = BitMapBackend::with_buffer(&mut pixels, (width, height));
            let canvas = Twins { svg: SVGBackend::with_string(&mut svg, size), bitmap }.into_drawing_area();
            canvas.fill(&WHITE).and_then(|()| draw(&canvas)).and_then(|()| canvas.present())
        };
        drawn.map_err(|cause| failure(&cause))?;
        let mut png = Vec::new();
        let mut encoder = png::Encoder::new(&mut png, width, height);
        encoder.set_color(png::ColorType::Rgb);
        encoder.set_compression(png::Compression::Fast);
        let encoded = encoder.write_header().and_then(|mut writer| writer.write_image_data(&pixels));
        encoded.map_err(|cause| failure(&cause))?;
        // XML has no way to hold most control characters.
        Ok(Figure { svg: svg.replace(|c: char| c.is_control() && c != '\n', " "), png })
    }
}

/// Hands every stroke to both of plotters' backends.
pub struct Twins<'a> {
    svg: SVGBackend<'a>,
    bitmap: BitMapBackend<'a>,
}

fn zoomed((x, y): BackendCoord) -> BackendCoord {
    (x * ZOOM as i32, y * ZOOM as i32)
}

fn colour(BackendColor { rgb: (red, green, blue), alpha }: BackendColor) -> RGBAColor {
    RGBAColor(red, green, blue, alpha)
}

fn widened(style: &impl BackendStyle) -> ShapeStyle {
    ShapeStyle { color: colour(style.color()), filled: false, stroke_width: ZOOM * style.stroke_width() }
}

fn both(on_bitmap: std::result::Result<(), impl std::error::Error>, on_svg: Stroke) -> Stroke {
    on_bitmap.map_err(|cause| DrawingErrorKind::DrawingError(io::Error::other(cause.to_string()))).and(on_svg)
}

impl DrawingBackend for Twins<'_> {
    type ErrorType = io::Error;

    fn get_size(&self) -> (u32, u32) {
        self.svg.get_size()
    }

    fn ensure_prepared(&mut self) -> Stroke {
        both(self.bitmap.ensure_prepared(), self.svg.ensure_prepared())
    }

    fn present(&mut self) -> Stroke {
        both(self.bitmap.present(), self.svg.present())
    }

    fn draw_pixel(&mut self, at: BackendCoord, colour: BackendColor) -> Stroke {
        both(self.bitmap.draw_pixel(zoomed(at), colour), self.svg.draw_pixel(at, colour))
    }

    fn draw_line<S: BackendStyle>(&mut self, from: BackendCoord, to: BackendCoord, style: &S) -> Stroke {
        self.draw_path([from, to], style)
    }

    fn draw_rect<S: BackendStyle>(
        &mut self,
        a: BackendCoord,
        b: BackendCoord,
        style: &S,
        fill: bool,
    ) -> Stroke {
        both(
            self.bitmap.draw_rect(zoomed(a), zoomed(b), &widened(style), fill),
            self.svg.draw_rect(a, b, style, fill),
        )
    }

    fn draw_path<S: BackendStyle, I: IntoIterator<Item = BackendCoord>>(
        &mut self,
        path: I,
        style: &S,
    ) -> Stroke {
        let path = Vec::from_iter(path);
        // The bitmap's joints overshoot at sharp corners, so it gets each leg alone.
        let mut legs = path.windows(2).filter(|leg| leg[0] != leg[1]);
        let drawn =
            legs.try_for_each(|leg| self.bitmap.draw_path([zoomed(leg[0]), zoomed(leg[1])], &widened(style)));
        both(drawn, self.svg.draw_path(path, style))
    }

    fn draw_circle<S: BackendStyle>(
        &mut self,
        at: BackendCoord,
        radius: u32,
        style: &S,
        fill: bool,
    ) -> Stroke {
        let drawn = self.bitmap.draw_circle(zoomed(at), ZOOM * radius, &widened(style), fill);
        both(drawn, self.svg.draw_circle(at, radius, style, fill))
    }

    fn draw_text<S: BackendTextStyle>(&mut self, text: &str, style: &S, at: BackendCoord) -> Stroke {
        // The bitmap draws text a little larger and higher than the SVG says.
        let size = 0.94 * f64::from(ZOOM) * style.size();
        let font = (FONT, size).into_font().transform(style.transform());
        let larger = font.color(&colour(style.color())).pos(style.anchor());
        let ((x, y), (right, down)) = (zoomed(at), style.transform().transform(0, (0.2 * size) as i32));
        both(self.bitmap.draw_text(text, &larger, (x + right, y + down)), self.svg.draw_text(text, style, at))
    }
}
