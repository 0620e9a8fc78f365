//! What `--symbolic` prints, and when it fails the launch.

use aicpu::sim::Proofs;
use serde_json::json;

use crate::outcome::{Failure, Success};

/// How many of the ranges that were read back are printed as text. The JSON has more.
const RANGES_SHOWN: usize = 16;

/// Adds the proofs to a launch's results, and returns the failure that they make of it, if any.
pub fn report(proofs: &Proofs, results: &mut Success) -> Option<Failure> {
    let Proofs { proved, refuted, read_back, .. } = proofs;
    let (failure, lines) = (failure(proofs), &mut results.lines);
    lines.extend(proved.iter().map(ToString::to_string));
    if !read_back.is_empty() {
        lines.push("not proved: some results came from none of HCCL's operator functions".into());
        lines.extend(read_back.iter().take(RANGES_SHOWN).map(|range| format!("  {range}")));
        let more = read_back.len().saturating_sub(RANGES_SHOWN);
        lines.extend((more > 0).then(|| format!("  and {more} more ranges, which --json lists")));
    }
    let json = &mut results.json;
    json["verified"] = json!(failure.is_none() && read_back.is_empty());
    (json["proofs"], json["wrong"]) = (json!(proved), json!(refuted));
    json["read_back"] = json!(read_back);
    failure
}

fn failure(proofs: &Proofs) -> Option<Failure> {
    let unproved = |reason: &str| Some(Failure::failed("unproved", &[], reason));
    if let Some(wrong) = &proofs.refuted {
        Some(Failure::failed("wrong-result", &[wrong.rank], wrong))
    } else if let Some(operator) = &proofs.unfinished {
        unproved(&format!("a call of {operator} is not proved, because not every rank finished it"))
    } else if proofs.kernel_read_symbolic_memory {
        unproved("a kernel has read symbolic memory, and may have acted on junk")
    } else if proofs.proved.is_empty() && proofs.read_back.is_empty() {
        unproved(
            "nothing was proved: the program moved no data with an operator function of HCCL's \
             from a shared library, and read no other operator's result",
        )
    } else {
        None
    }
}
