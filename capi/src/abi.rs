//! CANN's C types and constants.

pub use aicpu_host::runtime::abi::*;
