//! Sets up UB through HCCP's private interface, `libra.so`. Its headers are not installed, and its
//! structs have no version.
//!
//! From lowest to highest: `abi` has the C types and functions, `service` starts HCCP and keeps a
//! context for each port, and `paths` asks which ports are joined.

pub mod abi;
mod paths;
mod service;

pub(super) use service::hccp;
pub use service::{Context, Object, Service, Services, check, is_allowed};
