//! The device libraries that the build script has built.

/// The kernel library with the built-in operators.
pub static STANDARD_KERNEL: &[u8] =
    include_bytes!(concat!(env!("OUT_DIR"), "/libaicpu_standard.so"));
/// The library that C kernels link.
pub static CCL_KERNEL: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libccl_kernel.so"));
/// The `securec` functions and the log, which C kernels may use too.
pub static C_SEC: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libc_sec.so"));
/// The names of CANN's libraries that [`C_SEC`] stands in for.
pub const C_SEC_NAMES: [&str; 5] =
    ["libc_sec.so", "libascendalog.so", "liberror_manager.so", "libslog.so", "libunified_dlog.so"];
