//! All of the crate's `unsafe`: the driver, device memory, and the state that lives in it.

pub mod block;
pub mod context;
pub mod driver;
pub mod entry;
pub mod hcomm;
pub mod hook;
pub mod lease;
pub mod log;
pub mod memory;
#[cfg(any(test, feature = "std"))]
#[cfg_attr(not(test), allow(dead_code))]
pub mod mock;
#[cfg(feature = "catch-panics")]
pub mod panic;
pub mod platform;
pub mod ring;
pub mod slot;
pub mod source_lines;
pub mod twin;
