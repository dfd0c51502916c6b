//! Boxes, lines and labels as SVG.

use std::fmt::Write;

pub(super) type Point = (f64, f64);

/// Fills that stay apart for readers who are colour-blind.
pub(super) const PROCESSOR: &str = "#e8e8e8";
pub(super) const MEMORY: &str = "#ffffff";
pub(super) const SWITCH: &str = "#f6d594";
pub(super) const GPU: &str = "#9fdcc6";
pub(super) const NIC: &str = "#aed6f1";
pub(super) const CABLE: &str = "#777777";
pub(super) const FAST_CABLE: &str = "#00795a";

/// Of a character at the size of the labels, on average.
pub(super) const CHARACTER_WIDTH: f64 = 6.8;
const LINE_HEIGHT: f64 = 15.0;

#[derive(Default)]
pub(super) struct Canvas {
    /// Drawn in this order, so that a line ends under the box that it leads to.
    frames: String,
    lines: String,
    boxes: String,
}

/// XML forbids control characters.
fn escape(text: &str) -> String {
    crate::html::escape(&text.replace(char::is_control, " "))
}

fn add(layer: &mut String, element: std::fmt::Arguments<'_>) {
    writeln!(layer, "{element}").expect("a string takes any text");
}

fn rectangle(layer: &mut String, (x, y): Point, (width, height): Point, fill: &str, stroke: &str) {
    let (x, y) = (x - width / 2.0, y - height / 2.0);
    add(
        layer,
        format_args!(
            r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" rx="{:.1}" fill="{fill}" stroke="{stroke}" stroke-width="{:.2}"/>"#,
            (width / 4.0).min(4.0),
            (width / 8.0).min(1.0),
        ),
    );
}

impl Canvas {
    /// A background behind lines and boxes.
    pub fn frame(&mut self, centre: Point, size: Point) {
        rectangle(&mut self.frames, centre, size, PROCESSOR, "none");
    }

    /// The label is left out if it does not fit.
    pub fn labelled_box(&mut self, centre: Point, size: Point, fill: &str, label: &str) {
        rectangle(&mut self.boxes, centre, size, fill, "#444444");
        if label.lines().all(|line| line.chars().count() as f64 * CHARACTER_WIDTH <= size.0) {
            self.text(centre, "middle", label);
        }
    }

    /// `anchor` is SVG's; the lines are centred on `y`.
    pub fn text(&mut self, (x, y): Point, anchor: &str, text: &str) {
        let first = y + 4.0 - (text.lines().count() as f64 - 1.0) * LINE_HEIGHT / 2.0;
        for (row, line) in text.lines().enumerate() {
            let y = first + row as f64 * LINE_HEIGHT;
            add(
                &mut self.boxes,
                format_args!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{}</text>"#, escape(line)),
            );
        }
    }

    pub fn heading(&mut self, (x, y): Point, text: &str) {
        add(
            &mut self.boxes,
            format_args!(
                r#"<text x="{x}" y="{y}" font-size="15" font-weight="bold">{}</text>"#,
                escape(text)
            ),
        );
    }

    pub fn line(&mut self, from: Point, to: Point, colour: &str) {
        self.curve(from, to, (0.0, 0.0), colour, 1.0);
    }

    /// The middle of the curve lies `bulge` from the middle of the straight line.
    pub fn curve(&mut self, from: Point, to: Point, bulge: Point, colour: &str, width: f64) {
        let control = ((from.0 + to.0) / 2.0 + 2.0 * bulge.0, (from.1 + to.1) / 2.0 + 2.0 * bulge.1);
        add(
            &mut self.lines,
            format_args!(
                r#"<path d="M{:.1} {:.1}Q{:.1} {:.1} {:.1} {:.1}" fill="none" stroke="{colour}" stroke-width="{width:.1}"/>"#,
                from.0, from.1, control.0, control.1, to.0, to.1,
            ),
        );
    }

    pub fn finish(self, (width, height): Point) -> String {
        let Canvas { frames, lines, boxes } = self;
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width:.0}\" height=\"{height:.0}\" viewBox=\"0 0 {width:.0} {height:.0}\" \
             font-family=\"Helvetica, Arial, sans-serif\" font-size=\"12\">\n\
             <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{frames}{lines}{boxes}</svg>\n"
        )
    }
}
