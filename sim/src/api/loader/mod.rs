//! Loads kernel libraries. Each device gets its own copy, and so its own statics.
//!
//! From lowest to highest:
//! - `crash.h`: names a kernel that crashes.
//! - `shim.c`: calls a kernel, and defines the driver's functions, which kernels import.
//! - `dlopen.c`: the `dlopen` that kernels get.
//! - `binding`: rewrites a library's symbols so that it binds as it would on a device.
//! - `device`: the libraries that one device has loaded.
//! - `libraries`: those of all devices, and the handles of their binaries and functions.

mod binding;
mod device;
mod libraries;

pub use binding::needed_libraries;
pub use libraries::{Libraries, shim};
