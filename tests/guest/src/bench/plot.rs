// SPDX-License-Identifier: GPL-2.0
//! The sweep as a picture: a panel for each contender, and a line for each series of sizes.

use super::rate::Load;
use crate::lnet::{MIB, Operation};
use anyhow::Result;
use plotters::prelude::*;
use std::path::Path;

const PANEL: (u32, u32) = (480, 380);
/// They can be told apart without full colour vision.
const COLOURS: [RGBColor; 3] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
];

/// Each point is a load and its speed beside C.
pub fn draw(file: &Path, panels: &[(&str, Vec<(Load, f64)>)]) -> Result<()> {
    let speeds = panels.iter().flat_map(|(_, points)| points).map(|p| p.1);
    let top = speeds.fold(2.0, f64::max) + 0.1;
    let size = (PANEL.0 * panels.len() as u32, PANEL.1);
    let picture = SVGBackend::new(file, size).into_drawing_area();
    picture.fill(&WHITE)?;
    for (area, (name, points)) in picture.split_evenly((1, panels.len())).iter().zip(panels) {
        let mut chart = ChartBuilder::on(area)
            .caption(name, ("sans-serif", 18))
            .margin(12)
            .x_label_area_size(40)
            .y_label_area_size(50)
            .build_cartesian_2d((8..MIB).log_scale(), 0.8..top)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .x_desc("bytes per RPC")
            .y_desc("speed beside C, on rxe")
            .draw()?;
        chart.draw_series(LineSeries::new([(8, 1.0), (MIB, 1.0)], BLACK))?;

        let kind = |load: Load| (load.0.operation, load.0.concurrency);
        let lines = points.chunk_by(|a, b| kind(a.0) == kind(b.0));
        for (line, colour) in lines.zip(COLOURS.iter().cycle()) {
            let (operation, concurrency) = kind(line[0].0);
            let (way, width) = match operation {
                Operation::Write => ("write", 3),
                _ => ("read", 1),
            };
            let style = colour.stroke_width(width);
            let line = line.iter().map(|(load, speed)| (load.0.size, *speed));
            chart
                .draw_series(LineSeries::new(line, style))?
                .label(format!("{way}, {concurrency} at once"))
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::UpperRight);
        legend.background_style(WHITE).draw()?;
    }
    Ok(picture.present()?)
}
