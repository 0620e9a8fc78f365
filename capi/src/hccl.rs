//! Runs the HCCL interface of `aicpu-hccl` on the stand-in runtime.

use crate::state::{machine, streams};
use crate::{embedded, ffi};

/// The dynamic loader calls this when it loads the library, so it runs before any HCCL function.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = install_platform;

extern "C" fn install_platform() {
    aicpu_hccl::Platform::install(aicpu_hccl::Platform {
        runtime: machine::runtime,
        current_device: machine::current_device,
        wrap_stream: streams::wrap,
        report: ffi::report,
        standard_kernel: embedded::STANDARD_KERNEL,
        ccl_kernel: embedded::CCL_KERNEL,
    });
}
