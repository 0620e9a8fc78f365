//! The calls through which an operator library tells the profiler how long its host code took.

use std::ffi::c_char;

use aicpu_host::custom;

use crate::ffi::{Code, Result, c_str, export};
use crate::platform::platform;
use crate::registry::{HcclComm, communicator};

/// `HcomProInfo`, which is passed by value.
#[repr(C)]
struct OperatorInfo {
    _data: [u64; 4],
    begin: u64,
    _rest: [u64; 68],
}

fn report(name: &str, begin: u64) -> Result {
    let runtime = (platform().runtime)().map_err(|error| Code::Runtime.because(error))?;
    custom::report_since(&runtime, name, begin);
    Ok(())
}

/// Reads the profiler's clock, for the `begin` of the other calls.
#[unsafe(export_name = "aicpu_hcomm_HcommGetProfilingSysCycleTime")]
extern "C" fn HcommGetProfilingSysCycleTime() -> u64 {
    (platform().runtime)().map_or(0, |runtime| custom::profiler_time(&runtime))
}

export! { "hcomm":
    fn HcclProfilingReportOp(comm: HcclComm, begin: u64) {
        communicator(comm).and_then(|_| report("custom operator", begin))
    }

    fn HcclReportAicpuKernel(comm: HcclComm, begin: u64, name: *const c_char) {
        communicator(comm)?;
        report(&c_str("the name", name)?.to_string_lossy(), begin)
    }

    fn HcommProfilingReportOp(info: OperatorInfo) {
        report("custom operator", info.begin)
    }

    fn HcommProfilingReportKernel(begin: u64, name: *const c_char) {
        report(&c_str("the name", name)?.to_string_lossy(), begin)
    }

    // Every host thread's tasks are reported, whether or not it is registered.
    fn HcommProfilingRegThread() { Ok(()) }
    fn HcommProfilingUnRegThread() { Ok(()) }
}
