//! Draws lines as SVG.

use std::ops::Range;

use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint};
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use super::number::quantity;

const SIZE: (u32, u32) = (900, 320);
const MAX_TICKS: usize = 12;
/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];

pub struct Chart {
    pub title: String,
    pub x: Axis,
    pub y_title: &'static str,
    pub y_scale: Scale,
    pub lines: Vec<Line>,
}

pub struct Line {
    pub name: String,
    pub colour: usize,
    pub points: Vec<(f64, f64)>,
}

pub struct Axis {
    pub title: String,
    /// For the positions 0, 1, 2 and so on. Without them the axis shows numbers.
    pub labels: Option<Vec<String>>,
}

#[derive(Clone, Copy)]
pub enum Scale {
    FromZero,
    /// For values in milliseconds, measured to the microsecond.
    Logarithmic,
}

impl Line {
    pub fn css_colour(&self) -> String {
        let RGBColor(red, green, blue) = self.rgb();
        format!("rgb({red},{green},{blue})")
    }

    fn rgb(&self) -> RGBColor {
        COLOURS[self.colour % COLOURS.len()]
    }
}

impl Chart {
    pub fn svg(&self) -> anyhow::Result<String> {
        let mut svg = String::new();
        self.draw(SVGBackend::with_string(&mut svg, SIZE))?;
        Ok(svg)
    }

    fn draw(&self, backend: SVGBackend) -> anyhow::Result<()> {
        let area = backend.into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(12)
            .margin_right(36)
            .x_label_area_size(44)
            .y_label_area_size(72)
            .build_cartesian_2d(self.x_span(), self.y_span())?;
        chart
            .configure_mesh()
            .light_line_style(TRANSPARENT)
            .bold_line_style(BLACK.mix(0.1))
            .axis_style(BLACK.mix(0.5))
            .label_style(("sans-serif", 15))
            .x_desc(&self.x.title)
            .y_desc(self.y_title)
            .x_label_formatter(&|x| match &self.x.labels {
                Some(labels) => labels.get(*x as usize).cloned().unwrap_or_default(),
                None => tick_label(*x),
            })
            .y_label_formatter(&|y| tick_label(self.y_scale.value(*y)))
            .draw()?;
        for line in &self.lines {
            let points = line
                .points
                .iter()
                .map(|(x, y)| (*x, self.y_scale.place(*y)));
            let style = line.rgb().filled().stroke_width(2);
            let dot = if line.points.len() <= 30 { 3 } else { 0 };
            chart.draw_series(LineSeries::new(points, style).point_size(dot))?;
        }
        Ok(area.present()?)
    }

    fn points(&self) -> impl Iterator<Item = (f64, f64)> {
        self.lines
            .iter()
            .flat_map(|line| line.points.iter().copied())
    }

    fn x_span(&self) -> Span {
        let end = self.points().map(|(x, _)| x).fold(1.0, f64::max);
        let Some(labels) = &self.x.labels else {
            return Span::up_to(end);
        };
        let ticks = (0..labels.len()).step_by(labels.len() / MAX_TICKS + 1);
        Span {
            range: 0.0..end,
            ticks: ticks.map(|tick| tick as f64).collect(),
        }
    }

    fn y_span(&self) -> Span {
        let places = || self.points().map(|(_, y)| self.y_scale.place(y));
        match self.y_scale {
            Scale::FromZero => Span::up_to(places().fold(1.0, f64::max) * 1.05),
            Scale::Logarithmic => {
                let low = places().reduce(f64::min).unwrap_or_default().floor();
                Span::of_decades(low, places().fold(low + 1.0, f64::max).ceil())
            }
        }
    }
}

impl Scale {
    fn place(self, value: f64) -> f64 {
        match self {
            Self::FromZero => value,
            Self::Logarithmic => value.max(1e-3).log10(),
        }
    }

    fn value(self, place: f64) -> f64 {
        match self {
            Self::FromZero => place,
            Self::Logarithmic => 10f64.powf(place),
        }
    }
}

/// A linear axis with chosen ticks.
struct Span {
    range: Range<f64>,
    ticks: Vec<f64>,
}

impl Span {
    fn up_to(end: f64) -> Self {
        Self {
            range: 0.0..end,
            ticks: RangedCoordf64::from(0.0..end).key_points(MAX_TICKS),
        }
    }

    /// Between two powers of ten, given by their exponents.
    fn of_decades(low: f64, high: f64) -> Self {
        let steps: &[f64] = if high - low <= 4.0 {
            &[1.0, 2.0, 5.0]
        } else {
            &[1.0]
        };
        let ticks = (low as i32..high as i32).flat_map(|decade| {
            steps
                .iter()
                .map(move |step| f64::from(decade) + step.log10())
        });
        Self {
            range: low..high,
            ticks: ticks.chain([high]).collect(),
        }
    }
}

impl Ranged for Span {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, limit: (i32, i32)) -> i32 {
        RangedCoordf64::from(self.range()).map(value, limit)
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.ticks.clone()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

/// "2M" and not "2.00M".
fn tick_label(value: f64) -> String {
    let text = quantity(value);
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    match digits.contains('.') {
        true => format!(
            "{}{unit}",
            digits.trim_end_matches('0').trim_end_matches('.')
        ),
        false => text,
    }
}
