//! The built-in operators use only the kernel's public API. This test compiles their source as
//! part of another crate, so it fails to build if one of them reaches for a private item.

use aicpu_kernel::*;

/// Shadows the module that is public only for the macros' sake.
mod macro_support {}

#[path = "../src/ops/mod.rs"]
#[allow(unused)]
mod ops;

/// Released programs may rely on these, and one private field is enough to lose them.
const _: () = {
    const fn has_auto_traits<
        T: Send + Sync + core::panic::UnwindSafe + core::panic::RefUnwindSafe,
    >() {
    }
    has_auto_traits::<aicpu_kernel::Channel>();
};
