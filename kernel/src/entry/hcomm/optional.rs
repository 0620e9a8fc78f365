//! The task cache and the profiler of C kernels. Libraries use both once they find the symbols, so
//! these give the answers that a device gives when its cache is full and its profiler is off.

use core::ffi::c_char;

use super::code::Code;

fn require(tag: *const c_char, code: Code) -> Code {
    if tag.is_null() { Code::Pointer } else { code }
}

exports! {
    /// No lookup hits, so a kernel queues its tasks on every call.
    fn HcommAicpuTsTaskCacheLookup(tag: *const c_char, is_hit: Option<&mut bool>) {
        let Some(is_hit) = is_hit else { return Code::Pointer };
        *is_hit = false;
        require(tag, Code::Success)
    }

    fn HcommAicpuTsTaskCacheStart(tag: *const c_char) { require(tag, Code::Success) }
    fn HcommAicpuTsTaskCacheEnd(tag: *const c_char) { require(tag, Code::Success) }
    fn HcommAicpuTsTaskCacheClear(tag: *const c_char) { require(tag, Code::Success) }
    fn HcommAicpuTsTaskCacheExecute(tag: *const c_char) { require(tag, Code::NotFound) }

    fn HcommProfilingInit() { Code::Success }
    fn HcommProfilingEnd() { Code::Success }
    fn HcommProfilingReportDeviceHcclOpInfo() { Code::Success }
    fn HcommProfilingReportDeviceOp() { Code::Success }
    fn HcommProfilingReportKernelStartTask() { Code::Success }
    fn HcommProfilingReportKernelEndTask() { Code::Success }
    fn HcommProfilingReportMainStreamAndFirstTask() { Code::Success }
    fn HcommProfilingReportMainStreamAndLastTask() { Code::Success }
}
