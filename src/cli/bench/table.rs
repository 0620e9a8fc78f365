//! The results of a sweep, as text and as JSON.

use serde::Serialize;
use serde_json::{Value, json};

use crate::workload::bound_ratio;

/// The result for one size.
pub struct Row {
    pub bytes: u64,
    pub timing: Timing,
    /// `None` if the results were not verified.
    pub is_right: Option<bool>,
    pub bound_us: Option<f64>,
    /// The built-in operator's, beside that of the user's.
    pub builtin: Option<Timing>,
}

/// What ran, and the mean time of one call.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Timing {
    pub algorithm: Option<&'static str>,
    pub time_us: f64,
}

impl Row {
    fn gbps(&self) -> f64 {
        let micros = self.timing.time_us;
        if micros > 0.0 { self.bytes as f64 / micros / 1000.0 } else { 0.0 }
    }

    fn bound_ratio(&self) -> Option<f64> {
        bound_ratio(self.timing.time_us, self.bound_us)
    }

    pub fn json(&self, with_builtin: bool) -> Value {
        let mut row = json!({
            "bytes": self.bytes,
            "time_us": self.timing.time_us,
            "algbw_gbps": self.gbps(),
            "ok": self.is_right != Some(false),
            "algorithm": self.timing.algorithm,
            "bound_us": self.bound_us,
            "bound_ratio": self.bound_ratio(),
        });
        if with_builtin {
            row["builtin"] = json!(self.builtin);
        }
        row
    }

    /// The row of `hccl_test`'s table.
    fn standard_line(&self) -> String {
        let (bytes, micros, gbps) = (self.bytes, self.timing.time_us, self.gbps());
        let word = self.is_right.map_or("NULL", |right| if right { "success" } else { "failed" });
        format!("{bytes:<17} | {micros:<14.2} | {gbps:<20.5} | {word}")
    }

    /// The cells under [`OUR_COLUMNS`].
    fn our_cells(&self) -> [String; 6] {
        let number = |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.2}"));
        let name =
            |timing: Option<Timing>| timing.and_then(|it| it.algorithm).unwrap_or("-").into();
        [
            self.bytes.to_string(),
            name(Some(self.timing)),
            number(self.bound_us),
            number(self.bound_ratio()),
            number(self.builtin.map(|builtin| builtin.time_us)),
            name(self.builtin),
        ]
    }
}

/// The last two are shown only beside a user's operator.
const OUR_COLUMNS: [&str; 6] =
    ["bytes", "algorithm", "bound(us)", "time/bound", "built-in(us)", "its algorithm"];

/// The table of `hccl_test`, and under it one with our own columns. That one's lines start with
/// `#` and have no `|`, so a script that reads the first does not take them for rows.
pub fn text(rows: &[Row], with_builtin: bool) -> Vec<String> {
    let mut lines = vec![format!(
        "{:<17} | {:<14} | {:<20} | check_result:",
        "data_size(Bytes):", "aveg_time(us):", "alg_bandwidth(GB/s):"
    )];
    lines.extend(rows.iter().map(Row::standard_line));
    let shown = OUR_COLUMNS.len() - if with_builtin { 0 } else { 2 };
    for cells in [OUR_COLUMNS.map(String::from)].into_iter().chain(rows.iter().map(Row::our_cells))
    {
        let cells = String::from_iter(cells[..shown].iter().map(|cell| format!(" {cell:<15}")));
        lines.push(format!("#{}", cells.trim_end()));
    }
    lines
}
