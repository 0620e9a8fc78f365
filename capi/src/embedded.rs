//! The device libraries that the build script has built.

/// The kernel library with the built-in operators.
pub static STANDARD_KERNEL: &[u8] =
    include_bytes!(concat!(env!("OUT_DIR"), "/libaicpu_standard.so"));
/// The library that C kernels link.
pub static CCL_KERNEL: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libccl_kernel.so"));
