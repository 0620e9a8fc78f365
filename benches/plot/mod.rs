//! Draws pairs of ratios as SVG: bars that start at 1 on a logarithmic axis.

use std::ops::Range;

const ROW_HEIGHT: usize = 30;
const COLOURS: [&str; 2] = ["#1f77b4", "#ff7f0e"];
/// Where the axis is, in pixels from the left.
const AXIS: Range<f64> = 200.0..700.0;

pub struct Chart {
    pub title: &'static str,
    /// The names of the two bars of a row.
    pub series: [&'static str; 2],
    /// The ends of the axis, as powers of 2. A longer bar is cut off.
    pub powers: Range<f64>,
    /// The ratios that get a line, and their labels.
    pub ticks: &'static [(f64, &'static str)],
}

impl Chart {
    fn x(&self, ratio: f64) -> f64 {
        let Range { start, end } = self.powers;
        let share = (ratio.log2().clamp(start, end) - start) / (end - start);
        (AXIS.start + share * (AXIS.end - AXIS.start)).round()
    }

    /// Each row has a name, and a ratio for each series.
    pub fn svg(&self, rows: &[(String, [f64; 2])]) -> String {
        let bottom = 40 + ROW_HEIGHT * rows.len();
        let mut parts = vec![format!(
            r#"<rect width="100%" height="100%" fill="white"/><text x="10" y="20">{}</text>"#,
            self.title
        )];
        for &(tick, label) in self.ticks {
            parts.push(format!(r#"<path d="M{0} 34V{bottom}" stroke="silver"/><text x="{0}" y="{1}" text-anchor="middle">{label}</text>"#, self.x(tick), bottom + 16));
        }
        for (series, (name, colour)) in self.series.iter().zip(COLOURS).enumerate() {
            parts.push(format!(
                r#"<text x="{}" y="20" fill="{colour}">{name}</text>"#,
                560 + 70 * series
            ));
            for (row, (_, ratios)) in rows.iter().enumerate() {
                let (y, end) = (48 + ROW_HEIGHT * row + 11 * series, self.x(ratios[series]));
                parts.push(format!(
                    r#"<path d="M{} {y}H{end}" stroke="{colour}" stroke-width="10"/>"#,
                    self.x(1.0)
                ));
            }
        }
        parts.extend(rows.iter().enumerate().map(|(row, (name, _))| {
            format!(r#"<text x="10" y="{}">{name}</text>"#, 58 + ROW_HEIGHT * row)
        }));
        let size = format!(r#"width="710" height="{}""#, bottom + 26);
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" {size} font-family=\"sans-serif\" font-size=\"13\">\n{}\n</svg>\n",
            parts.join("\n")
        )
    }
}
