//! Loads kernel libraries. Each device gets its own copy, and so its own statics.
//!
//! From lowest to highest:
//! - `shim.c`: defines the driver's functions, which kernels import.
//! - `binding`: rewrites a C kernel's symbols so that it binds as it would on a device.
//! - `libraries`: the loaded libraries, and the handles of their binaries and functions.

mod binding;
mod libraries;

pub use libraries::{Libraries, shim};
