//! The result of a run that has succeeded, as text and as JSON.

use aicpu::sim::{Summary, VirtualNpu};
use serde::Serialize;
use serde_json::json;

use crate::outcome::Success;
use crate::values;
use crate::workload::{Workload, bound_ratio};

pub struct Report {
    pub work: Workload,
    pub verified: bool,
    pub measured: Measured,
    /// The built-in operator's, beside that of the user's.
    pub builtin: Option<Measured>,
    pub bound_us: Option<f64>,
    pub note: Option<String>,
    pub summary: Option<Summary>,
}

/// What an operator ran, and on the virtual NPU what that took.
#[derive(Serialize)]
pub struct Measured {
    algorithm: Option<&'static str>,
    sqes: Option<u64>,
    wqes: Option<u64>,
    model_time_us: Option<f64>,
}

impl Measured {
    pub fn new(algorithm: Option<&'static str>, npu: Option<&VirtualNpu>) -> Self {
        let statistics = npu.map(VirtualNpu::statistics);
        let (sqes, wqes) = statistics.map(|it| (it.sqes, it.wqes)).unzip();
        let model_time_us = statistics.map(|it| it.model_time.as_nanos() as f64 / 1000.0);
        Self { algorithm, sqes, wqes, model_time_us }
    }

    fn cost(&self) -> Option<String> {
        let wqes = self.wqes.filter(|&wqes| wqes > 0).map(|wqes| format!(" and {wqes} WQEs"));
        let wqes = wqes.unwrap_or_default();
        Some(format!("{} SQEs{wqes} in {:.1} us of modelled time", self.sqes?, self.model_time_us?))
    }
}

impl Report {
    fn headline(&self) -> String {
        let Workload { operation, ranks, bytes, symbolic, .. } = self.work;
        let verdict = match (symbolic, self.verified) {
            (true, _) => "proved",
            (false, true) => "verified",
            (false, false) => "not verified",
        };
        let who = values::counted(ranks, "rank");
        let cost = self.measured.cost().map(|cost| format!("; the virtual NPU executed {cost}"));
        format!("{operation}: {who}, {bytes} bytes, {verdict}{}", cost.unwrap_or_default())
    }

    fn builtin_line(&self) -> Option<String> {
        let builtin = self.builtin.as_ref()?;
        let algorithm = builtin.algorithm.map(|name| format!(" ({name})")).unwrap_or_default();
        let mut line = format!("the built-in operator{algorithm}: {}", builtin.cost()?);
        let ratio = self.measured.model_time_us? / builtin.model_time_us?;
        if ratio.is_finite() {
            line += &format!("; yours takes {ratio:.2} times as long");
        }
        Some(line)
    }

    fn bound_ratio(&self) -> Option<f64> {
        bound_ratio(self.measured.model_time_us?, self.bound_us)
    }

    fn summary_lines(&self, summary: &Summary) -> impl Iterator<Item = String> {
        let algorithm = self.measured.algorithm.map(|name| format!("algorithm: {name}"));
        let bound = self.bound_us.zip(self.bound_ratio()).map(|(bound, ratio)| {
            format!("the modelled time is {ratio:.2} times the links' bound of {bound:.1} us")
        });
        algorithm.into_iter().chain(bound).chain([summary.to_string()])
    }
}

impl From<Report> for Success {
    fn from(report: Report) -> Self {
        let Report { work, measured, .. } = &report;
        let mut lines = vec![report.headline()];
        lines.extend(report.builtin_line().into_iter().chain(report.note.clone()));
        let mut json = json!({
            "op": work.operation.to_string(),
            "ranks": work.ranks,
            "bytes": work.bytes,
            "verified": report.verified,
            "algorithm": measured.algorithm,
            "sqes": measured.sqes,
            "wqes": measured.wqes,
            "model_time_us": measured.model_time_us,
            "bound_us": report.bound_us,
            "note": report.note,
        });
        if work.user.is_some() {
            json["builtin"] = json!(report.builtin);
        }
        if let Some(summary) = &report.summary {
            lines.extend(report.summary_lines(summary));
            json["summary"] = json!(summary);
            json["summary"]["bound_ratio"] = json!(report.bound_ratio());
        }
        Self { lines, json }
    }
}
