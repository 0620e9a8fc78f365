//! A user's own C functions.
//!
//! From lowest to highest: `header` builds their C header, `scalar` decodes their arguments,
//! `tensors` serves callers in Python, `call` resolves their handles and buffers, and `macros` puts
//! these together.

pub mod call;
pub mod header;
mod macros;
mod scalar;
mod tensors;

pub use aicpu_host::Result;
pub use scalar::Scalar;
pub use tensors::Interface;
