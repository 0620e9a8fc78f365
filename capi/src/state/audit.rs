//! What `aclFinalize` says about the virtual NPU that this process has started.

use std::path::PathBuf;

use aicpu_host::runtime::{Result, code};
use aicpu_sim::VirtualNpu;
use parking_lot::Mutex;
use serde_json::json;

use crate::ffi::{failure, invalid, report};

/// The running virtual NPU, and the file for its report.
static AUDITED: Mutex<Option<(VirtualNpu, Option<PathBuf>)>> = Mutex::new(None);

/// Keeps `npu` until [`finish`].
pub fn begin(npu: VirtualNpu, file: Option<PathBuf>) {
    *AUDITED.lock() = Some((npu, file));
}

/// Writes the report, if one was asked for. It fails if the checker has findings, and prints them.
/// `left_in_hccp` is added to the keys in use.
pub fn finish(left_in_hccp: usize) -> Result {
    let Some((npu, file)) = AUDITED.lock().take() else { return Ok(()) };
    let findings = npu.findings();
    findings.iter().for_each(|finding| report("checker", &finding.message));
    if let Some(file) = file {
        let mut in_use = npu.usage();
        in_use.keys += left_in_hccp;
        let text = json!({"findings": findings, "in_use": in_use}).to_string();
        std::fs::write(&file, text)
            .map_err(|error| invalid(format!("cannot write {}: {error}", file.display())))?;
    }
    findings.first().map_or(Ok(()), |first| Err(failure(code::TASK_FAILED, first)))
}
