//! The device side of the examples. Each module goes with the example of the same name.
#![no_std]
#![forbid(unsafe_code)]

pub mod kv_cache;
pub mod launch_context;
pub mod point_to_point;
pub mod primitives;
pub mod ring_all_gather;
