//! Time or bandwidth against message size.

use std::ops::Range;

use collsim_models::{Bytes, Rate, Result, Time};
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter};
use plotters::coord::types::RangedCoordf64;
use plotters::element::DashedPathElement;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::{COLOURS, Canvas, Drawn, FONT, Figure, WIDTH, rounded, size_exponent, write};

const CHART_HEIGHT: u32 = 500;
const LEGEND_ROW: u32 = 24;
/// Radii, so that the dots of later curves leave a rim of the earlier ones.
const DOTS: [u32; 3] = [4, 3, 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// In microseconds, on a logarithmic axis.
    Time,
    /// In GB/s, on a linear axis.
    BusBandwidth,
    /// Predicted over measured, as dots on a logarithmic axis.
    Ratio,
    /// Another variant's time over this one's, on a logarithmic axis.
    SpeedUp,
}

#[derive(Clone, Debug)]
pub struct Sample {
    pub size: Bytes,
    pub value: f64,
    /// The algorithm differs from that of the size before.
    pub switches: bool,
}

#[derive(Clone, Debug)]
pub struct Curve {
    pub label: String,
    /// By ascending size.
    pub samples: Vec<Sample>,
}

#[derive(Clone, Debug)]
pub struct CurvePlot {
    pub title: String,
    pub measure: Measure,
    pub curves: Vec<Curve>,
}

/// A linear axis with ticks and labels of our choosing. Logarithmic axes hold exponents.
struct Axis {
    range: Range<f64>,
    ticks: Vec<f64>,
    label: fn(f64) -> String,
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, pixels: (i32, i32)) -> i32 {
        RangedCoordf64::from(self.range.clone()).map(value, pixels)
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.ticks.iter().copied().filter(|tick| self.range.contains(tick)).collect()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        (self.label)(*value)
    }
}

fn extent(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((0.0, 1.0))
}

fn size_axis((least, most): (f64, f64)) -> Axis {
    let step = ((most - least) / 11.0).ceil().max(1.0) as usize;
    Axis {
        range: least.floor() - 0.5..most.ceil() + 0.5,
        ticks: (least.floor() as i32..=most.ceil() as i32).step_by(step).map(f64::from).collect(),
        label: |exponent| Bytes(exponent.exp2() as u64).to_string(),
    }
}

fn time_axis((least, most): (f64, f64)) -> Axis {
    let margin = (0.05 * (most - least)).max((0.8 - (most - least)) / 2.0);
    let multiples: &[f64] = if most - least > 3.5 { &[1.0] } else { &[1.0, 2.0, 5.0] };
    let decades = least.floor() as i32 - 1..=most.ceil() as i32;
    Axis {
        range: least - margin..most + margin,
        ticks: decades
            .flat_map(|decade| multiples.iter().map(move |k| f64::from(decade) + k.log10()))
            .collect(),
        label: |exponent| rounded(Time::from_us(10f64.powf(exponent))),
    }
}

fn bandwidth_axis((_, most): (f64, f64)) -> Axis {
    let range = 0.0..1.06 * most.max(1e-6);
    let ticks = RangedCoordf64::from(range.clone()).key_points(10usize);
    Axis { range, ticks, label: |gigabytes| format!("{:.2}", Rate::from_gb_per_s(gigabytes)) }
}

fn ratio_axis((least, most): (f64, f64)) -> Axis {
    let reach = 1.05 * most.max(-least).max(0.15);
    let percentages: &[i32] = match reach {
        ..0.35 => &[-50, -40, -30, -20, -10, 0, 10, 25, 50, 100],
        ..1.1 => &[-90, -75, -50, -25, 0, 50, 100, 300, 900],
        _ => &[-99, -90, 0, 900, 9900],
    };
    Axis {
        range: -reach..reach,
        ticks: percentages.iter().map(|&percent| (1.0 + f64::from(percent) / 100.0).log10()).collect(),
        label: |exponent| match (100.0 * (10f64.powf(exponent) - 1.0)).round() {
            0.0 => "exact".into(),
            percent => format!("{percent:+}%"),
        },
    }
}

fn speed_up_axis((least, most): (f64, f64)) -> Axis {
    let (least, most) = (least.min(-0.03), most.max(0.03));
    let factors: &[f64] = match most - least {
        ..0.25 => &[1.0, 1.05, 1.1, 1.2, 1.3, 1.4, 1.5],
        ..0.7 => &[1.0, 1.25, 1.5, 2.0, 3.0, 4.0],
        ..2.0 => &[1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0],
        _ => &[1.0, 3.0, 10.0, 30.0, 100.0, 1000.0],
    };
    let margin = 0.05 * (most - least);
    Axis {
        range: least - margin..most + margin,
        ticks: factors.iter().flat_map(|factor| [-factor.log10(), factor.log10()]).skip(1).collect(),
        label: |exponent| match (100.0 * 10f64.powf(exponent.abs())).round() / 100.0 {
            1.0 => "equal".into(),
            factor => format!("{factor}× {}", if exponent > 0.0 { "faster" } else { "slower" }),
        },
    }
}

impl CurvePlot {
    pub fn figure(&self) -> Result<Figure> {
        let marks = self.curves.iter().flat_map(|curve| &curve.samples).any(|sample| sample.switches);
        let legend_rows = self.shown().count() as u32 + u32::from(marks);
        Figure::new((WIDTH, CHART_HEIGHT + LEGEND_ROW * legend_rows + 12), |canvas| {
            let (chart, legend) = canvas.split_vertically(CHART_HEIGHT);
            self.draw_chart(&chart)?;
            self.draw_legend(&legend, marks)
        })
    }

    /// An empty curve still takes its style, so that the others look the same in every plot.
    fn shown(&self) -> impl Iterator<Item = (usize, &Curve)> {
        self.curves.iter().enumerate().filter(|(_, curve)| !curve.samples.is_empty())
    }

    fn position(&self, sample: &Sample) -> (f64, f64) {
        (
            size_exponent(sample.size),
            if self.measure == Measure::BusBandwidth { sample.value } else { sample.value.log10() },
        )
    }

    fn drawable<'c>(&'c self, curve: &'c Curve) -> impl Iterator<Item = &'c Sample> {
        curve.samples.iter().filter(|sample| self.position(sample).1.is_finite())
    }

    fn draw_chart(&self, canvas: &Canvas) -> Drawn {
        let positions =
            || self.curves.iter().flat_map(|curve| self.drawable(curve)).map(|sample| self.position(sample));
        let values = extent(positions().map(|(_, y)| y));
        let (y_axis, y_name) = match self.measure {
            Measure::Time => (time_axis(values), "time"),
            Measure::BusBandwidth => (bandwidth_axis(values), "bus bandwidth"),
            Measure::Ratio => (ratio_axis(values), "predicted time against measured"),
            Measure::SpeedUp => (speed_up_axis(values), ""),
        };
        let mut chart = ChartBuilder::on(canvas)
            .caption(&self.title, (FONT, 24))
            .margin(14)
            .margin_right(36)
            .x_label_area_size(52)
            .y_label_area_size(104)
            .build_cartesian_2d(size_axis(extent(positions().map(|(x, _)| x))), y_axis)?;
        chart
            .configure_mesh()
            .light_line_style(TRANSPARENT)
            .bold_line_style(BLACK.mix(0.1))
            .label_style((FONT, 17))
            .x_desc("message size")
            .y_desc(y_name)
            .draw()?;
        if matches!(self.measure, Measure::Ratio | Measure::SpeedUp) {
            let sizes = chart.x_range();
            chart.draw_series(LineSeries::new([(sizes.start, 0.0), (sizes.end, 0.0)], BLACK.mix(0.5)))?;
        }
        for (number, curve) in self.shown() {
            let points: Vec<_> = self.drawable(curve).map(|sample| self.position(sample)).collect();
            let (colour, dash) = line_style(number);
            if self.measure != Measure::Ratio {
                chart.draw_series(DashedLineSeries::new(points.clone(), dash, 6, colour.stroke_width(2)))?;
            }
            chart.draw_series(
                points.iter().map(|&point| Circle::new(point, DOTS[number % 3], colour.filled())),
            )?;
            let switches = self.drawable(curve).filter(|sample| sample.switches);
            chart.draw_series(switches.map(|sample| {
                Circle::new(self.position(sample), 7 + 2 * (number as u32 % 3), colour.stroke_width(2))
            }))?;
        }
        Ok(())
    }

    fn draw_legend(&self, canvas: &Canvas, marks: bool) -> Drawn {
        let middle = |row: usize| (row as u32 * LEGEND_ROW + LEGEND_ROW / 2) as i32;
        let label = |row: usize, text: &str| write(canvas, text, (170, middle(row)), 18, HPos::Left);
        for (row, (number, curve)) in self.shown().enumerate() {
            let ((colour, dash), ends) = (line_style(number), [(118, middle(row)), (158, middle(row))]);
            if self.measure != Measure::Ratio {
                canvas.draw(&DashedPathElement::new(ends, dash, 6, colour.stroke_width(3)))?;
            }
            canvas.draw(&Circle::new((138, middle(row)), DOTS[number % 3], colour.filled()))?;
            label(row, &curve.label)?;
        }
        if marks {
            canvas.draw(&Circle::new(
                (138, middle(self.shown().count())),
                7,
                BLACK.mix(0.6).stroke_width(2),
            ))?;
            label(self.shown().count(), "first size with another algorithm")?;
        }
        Ok(())
    }
}

/// The colour and the length of the dashes. Variants often agree over a range of sizes, and the dashes of
/// the later curves let the earlier ones show through.
fn line_style(number: usize) -> (RGBColor, u32) {
    (COLOURS[number % COLOURS.len()], [100_000, 14, 5][number % 3])
}
