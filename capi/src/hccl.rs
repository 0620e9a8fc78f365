//! Runs the HCCL interface of `aicpu-hccl` on the stand-in runtime.

use aicpu_host::Runtime;
use aicpu_host::runtime::StreamTask;

use crate::state::{binaries, machine, streams};
use crate::{embedded, ffi};

/// The dynamic loader calls this when it loads the library, so it runs before any HCCL function.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = install_platform;

extern "C" fn install_platform() {
    let platform = aicpu_hccl::Platform {
        runtime: || machine::runtime().map(Runtime::over),
        current_device: machine::current_device,
        is_host_stream: streams::is_host_stream,
        explain_failure: |device, stream, error| {
            _ = machine::runtime()
                .map(|own| streams::explain_failure(&*own, (device, stream), error))
        },
        launch: |device, stream, name, block, limit| {
            let runtime = &*machine::runtime()?;
            let function = binaries::find(runtime, device, name)?;
            let task = StreamTask::Launch { function, block, limit };
            streams::resolve(runtime, device, stream)?.enqueue(task)
        },
        report: ffi::report,
        standard_kernel: embedded::STANDARD_KERNEL,
        ccl_kernel: embedded::CCL_KERNEL,
    };
    // SAFETY: the build script made both kernels.
    unsafe { aicpu_hccl::Platform::install(platform) };
    _ = streams::CALLBACKS.set(streams::Callbacks {
        on_error: aicpu_hccl::on_stream_error,
        on_expired: aicpu_hccl::on_wait_expired,
        before_abort: aicpu_hccl::on_stream_abort,
        before_destroy: aicpu_hccl::on_stream_destroy,
    });
}
