//! A user's own C functions.
//!
//! From lowest to highest: `header` builds their C header, `scalar` decodes their arguments, `call`
//! resolves their handles and buffers, and `macros` puts these together.

pub mod call;
pub mod header;
mod macros;
mod scalar;

pub use aicpu_host::Result;
pub use scalar::Scalar;
