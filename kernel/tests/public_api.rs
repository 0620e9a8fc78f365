//! The built-in operators use only the kernel's public API. This test compiles their source as
//! part of another crate, so it fails to build if one of them reaches for a private item.

use aicpu_kernel::*;

/// Shadows the module that is public only for the macros' sake.
mod macro_support {}

#[path = "../src/ops/mod.rs"]
#[allow(unused)]
mod ops;
