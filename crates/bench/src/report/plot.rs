//! SVG plots: lines for each sweep, and bars for pmfs's lead over its nearest kernel peer.

use super::figures;
use crate::peers::stage::{BINDFS, PMFS, TMPFS};
use crate::results::{Axis, Outcome, Report, Series, Unit, find};
use anyhow::{Context, Result};
use plotters::prelude::*;
use std::path::Path;

const WIDTH: u32 = 720;
const FONT: &str = "sans-serif";
const GRID: RGBColor = RGBColor(225, 225, 225);
/// These stay apart for colour-blind readers.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];

pub struct Plot {
    pub file_name: String,
    pub title: String,
    shape: Shape,
}

enum Shape {
    /// Each line has a value, or none, at each of the points, which are evenly spaced.
    Lines {
        axis: Axis,
        points: Vec<u64>,
        quantity: &'static str,
        lines: Vec<(String, Vec<Option<f64>>)>,
    },
    Bars(Vec<(String, f64)>),
}

pub fn write_all(report: &Report, directory: &Path) -> Result<()> {
    for plot in leads(report).into_iter().chain(report.measurements.iter().flat_map(of_sweep)) {
        let mut svg = String::new();
        match &plot.shape {
            Shape::Lines { axis, points, quantity, lines } => {
                draw_lines(&mut svg, &plot.title, *axis, points, quantity, lines)?;
            }
            Shape::Bars(bars) => draw_bars(&mut svg, &plot.title, bars)?,
        }
        let path = directory.join(&plot.file_name);
        std::fs::write(&path, svg).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

pub fn leads(report: &Report) -> Vec<Plot> {
    let plot = |name: &str, peer| {
        let lead = |outcome: &Outcome| {
            let ratio = find(&outcome.series, PMFS)?.over(find(&outcome.series, peer)?, "");
            let has_target =
                report.targets.iter().any(|verdict| verdict.measurement == outcome.name);
            let is_rate = outcome.series[0].unit == Unit::PerSecond;
            (has_target && is_rate).then(|| (outcome.name.clone(), ratio.median()))
        };
        let bars: Vec<_> = report.measurements.iter().filter_map(lead).collect();
        (!bars.is_empty()).then(|| Plot {
            file_name: format!("{name}.svg"),
            title: format!("The {name}'s rate as a multiple of {peer}'s"),
            shape: Shape::Bars(bars),
        })
    };
    [plot("library", TMPFS), plot("mount", BINDFS)].into_iter().flatten().collect()
}

/// What the sweep measured and, on an emulated medium, the bytes that reached it.
pub fn of_sweep(outcome: &Outcome) -> Vec<Plot> {
    let (Some(axis), Some(first)) = (outcome.axis, outcome.series.first()) else {
        return Vec::new();
    };
    let plot = |suffix: &str, quantity, value: fn(&Series) -> Option<f64>| {
        let points: Vec<_> = outcome.points().into_iter().collect();
        let line = |peer| points.iter().map(|&x| outcome.at(peer, x).and_then(value)).collect();
        let lines =
            outcome.swept_peers().into_iter().map(|peer| (peer.into(), line(peer))).collect();
        // The name may come from a JSON file, and must not lead out of the directory.
        let stem = outcome.name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
        Plot {
            file_name: format!("{stem}{suffix}.svg"),
            title: outcome.about.clone(),
            shape: Shape::Lines { axis, points, quantity, lines },
        }
    };
    let mut plots = vec![match (first.unit, first.bytes_per_operation) {
        (Unit::Seconds, _) => plot("", "ns", |series| Some(series.median() * 1e9)),
        (_, Some(_)) => {
            plot("", "GB/s", |s| Some(s.median() * s.bytes_per_operation? as f64 / 1e9))
        }
        (_, None) => plot("", "thousand operations/s", |series| Some(series.median() / 1e3)),
    }];
    if first.medium_bytes_per_operation.is_some() {
        let quantity = "KiB to the medium per operation";
        plots.push(plot("-bytes", quantity, |series| {
            Some(series.medium_bytes_per_operation? / 1024.0)
        }));
    }
    plots
}

fn draw_lines(
    svg: &mut String,
    title: &str,
    axis: Axis,
    points: &[u64],
    quantity: &str,
    lines: &[(String, Vec<Option<f64>>)],
) -> Result<()> {
    let canvas = SVGBackend::with_string(svg, (WIDTH, 340)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let highest = highest(lines.iter().flat_map(|(_, values)| values.iter().flatten()));
    let mut chart = ChartBuilder::on(&canvas)
        .caption(title, (FONT, 20))
        .margin(12)
        .margin_right(30)
        .x_label_area_size(40)
        .y_label_area_size(55)
        // The space above the lines is for the legend.
        .build_cartesian_2d(0..points.len().max(2) - 1, 0.0..highest * 1.4)?;
    let label =
        |index: &usize| points.get(*index).map(|&x| figures::point(axis, x)).unwrap_or_default();
    (chart
        .configure_mesh()
        .max_light_lines(1)
        .light_line_style(TRANSPARENT)
        .bold_line_style(GRID)
        .label_style((FONT, 15)))
    .x_desc(figures::axis_name(axis))
    .x_label_formatter(&label)
    .y_desc(quantity)
    .y_label_formatter(&|y| figures::digits(*y))
    .draw()?;
    for ((peer, values), colour) in lines.iter().zip(COLOURS.iter().cycle()) {
        let style = colour.filled().stroke_width(2);
        let line = values.iter().enumerate().filter_map(|(x, y)| Some((x, (*y)?)));
        (chart.draw_series(LineSeries::new(line, style).point_size(3))?)
            .label(peer)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperLeft).label_font((FONT, 15)).draw()?;
    Ok(canvas.present()?)
}

fn draw_bars(svg: &mut String, title: &str, bars: &[(String, f64)]) -> Result<()> {
    let height = 80 + 24 * bars.len() as u32;
    let canvas = SVGBackend::with_string(svg, (WIDTH, height)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let highest = highest(bars.iter().map(|(_, ratio)| ratio));
    // A bar is centred on an odd row, counted from the top.
    let rows = 2 * bars.len();
    let mut chart = ChartBuilder::on(&canvas)
        .caption(title, (FONT, 20))
        .margin(12)
        .x_label_area_size(25)
        .y_label_area_size(170)
        .build_cartesian_2d(0.0..highest * 1.12, 0..rows)?;
    let label =
        |row: &usize| if row % 2 == 1 { bars[(rows - row) / 2].0.clone() } else { String::new() };
    (chart
        .configure_mesh()
        .disable_y_mesh()
        .max_light_lines(1)
        .light_line_style(TRANSPARENT)
        .bold_line_style(GRID))
    .label_style((FONT, 15))
    .set_tick_mark_size(LabelAreaPosition::Left, 3)
    .x_label_formatter(&|x| figures::value(*x, Unit::Ratio))
    .y_labels(rows + 1)
    .y_label_formatter(&label)
    .draw()?;
    for (index, (_, ratio)) in bars.iter().enumerate() {
        let row = rows - 2 * index - 1;
        let mut bar = Rectangle::new([(0.0, row - 1), (*ratio, row + 1)], COLOURS[0].filled());
        bar.set_margin(4, 4, 0, 0);
        chart.draw_series([bar])?;
        let figure = Text::new(figures::value(*ratio, Unit::Ratio), (5, -5), (FONT, 15));
        chart.draw_series([EmptyElement::at((*ratio, row)) + figure])?;
    }
    Ok(canvas.present()?)
}

fn highest<'a>(values: impl Iterator<Item = &'a f64>) -> f64 {
    values.copied().filter(|value| value.is_finite()).fold(1e-3, f64::max)
}
