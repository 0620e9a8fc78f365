//! Tests that whatever takes an address or native code on trust needs `unsafe`.

/// Makes two tests of a call: it compiles inside `unsafe`, and does not compile without.
macro_rules! needs_unsafe {
    ($($name:ident($($parameters:tt)*) => $call:expr;)*) => {$(
        #[doc = concat!(
            "```no_run\nuse aicpu::*;\nfn test(", stringify!($($parameters)*), ") {\n",
            "let _ = unsafe { ", stringify!($call), " };\n}\n```\n",
            "```compile_fail\nuse aicpu::*;\nfn test(", stringify!($($parameters)*), ") {\n",
            "let _ = ", stringify!($call), ";\n}\n```",
        )]
        mod $name {}
    )*};
}

needs_unsafe! {
    raw_calls(runtime: &Runtime) => runtime.calls().free(runtime::DeviceId(0), 64);
    foreign_buffer(device: &Device) => foreign::buffer::<u8>(device, 64, 64);
    foreign_stream(device: &Device) => foreign::stream(Box::new(()), device, runtime::StreamHandle(1));
    registered_memory(comm: &Communicator, range: aicpu_shared::launch::Range) => custom::Registered::new(comm, c"tag", range);
    attached_library(comm: &Communicator) => custom::Attachment::new(comm, b"name", b"code");
    borrowed_buffer(device: &Device) => device.borrow_buffer::<u8>(std::ptr::null_mut(), 64);
    borrowed_stream(device: &Device) => device.borrow_stream(std::ptr::null_mut());
    adopted(device: &Device, kernel: &Kernel) => Communicator::adopt(device, std::ptr::null_mut(), kernel, &Options::default());
    kernel_library() => Kernel::from_bytes("name", vec![0]);
    cann_libraries() => Runtime::cann_at("/".as_ref(), LoadMode::Memory);
    rewritten_entries(npu: &sim::VirtualNpu) => npu.rewrite_entries(|_, sqe| Some(sqe));
}

/// ```compile_fail
/// fn test(runtime: &aicpu::Runtime) {
///     let _ = runtime.free(aicpu::runtime::DeviceId(0), 64);
/// }
/// ```
mod a_runtime_has_no_raw_calls_of_its_own {}
