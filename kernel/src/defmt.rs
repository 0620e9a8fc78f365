//! The logging macros of the crate `defmt`.
//!
//! In a kernel library this is that crate. A host program uses a kernel crate only for its argument
//! types, and there the macros do nothing, because rustc cannot link `defmt` into a `cdylib`.

// This crate must write `crate::defmt`. A path that starts with `defmt` would link the real one,
// even in a documentation link.

#[doc(hidden)]
#[macro_export]
macro_rules! discard_log {
    ($format:literal $(, $argument:expr)* $(,)?) => {{
        $(let _ = &$argument;)*
    }};
}

pub use {
    discard_log as debug, discard_log as error, discard_log as info, discard_log as trace,
    discard_log as warn,
};
