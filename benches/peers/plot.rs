//! Plots the virtual NPU's speed as a multiple of Open MPI's, on a logarithmic axis.

use std::time::Duration;

const ROW_HEIGHT: usize = 30;
const SERIES: [(&str, &str); 2] = [("op-base", "#1f77b4"), ("offload", "#ff7f0e")];

fn x(speed_up: f64) -> f64 {
    560.0 + 48.0 * speed_up.log2().clamp(-7.5, 2.9)
}

/// Each row has the times of op-base, offload and Open MPI.
pub fn svg(rows: &[(String, [Duration; 3])]) -> String {
    let bottom = 40 + ROW_HEIGHT * rows.len();
    let mut parts = vec![r#"<rect width="100%" height="100%" fill="white"/><text x="10" y="20">Virtual NPU against Open MPI (right of 1x is faster)</text>"#.to_owned()];
    for (tick, label) in
        [(1.0 / 64.0, "1/64"), (1.0 / 16.0, "1/16"), (0.25, "1/4"), (1.0, "1x"), (4.0, "4x")]
    {
        parts.push(format!(r#"<path d="M{0} 34V{bottom}" stroke="silver"/><text x="{0}" y="{1}" text-anchor="middle">{label}</text>"#, x(tick), bottom + 16));
    }
    for (series, (name, colour)) in SERIES.iter().enumerate() {
        parts.push(format!(
            r#"<text x="{}" y="20" fill="{colour}">{name}</text>"#,
            560 + 70 * series
        ));
        for (row, (_, times)) in rows.iter().enumerate() {
            let (y, end) =
                (48 + ROW_HEIGHT * row + 11 * series, x(times[2].div_duration_f64(times[series])));
            parts.push(format!(
                r#"<path d="M{} {y}H{end:.0}" stroke="{colour}" stroke-width="10"/>"#,
                x(1.0)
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
