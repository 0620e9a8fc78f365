//! Safe wrappers around the driver and device memory. Only this folder and `entry` use `unsafe`.
//!
//! From lowest to highest:
//! - `mock`, `platform`, `driver`: the clock, barriers and the driver's calls.
//! - `check`, `callback`, `once`, `label`: small helpers.
//! - `lock`, `lease`, `slot`: what concurrent launches agree through. `tests/loom` checks these
//!   files and `ring` as they are, with its own `atomic`.
//! - `slice`, `memory`, `arithmetic`, `arena`, `block`: device memory and the launch block.
//! - `primitives`: HCCL's device library, for the hosted transport.
//! - `notify`, `ring`, `jetty`, `source_lines`, `thread_state`, `thread_table`: hardware queues.
//! - `log`, `worker`, `logger`, `statics`, `panic`, `no_panic`: logging and panics.

use core::sync::atomic;

pub mod arena;
mod arithmetic;
pub mod block;
pub mod callback;
pub mod check;
pub mod driver;
pub mod jetty;
pub mod label;
pub mod lease;
pub mod lock;
pub mod log;
#[cfg(any(test, feature = "std", feature = "linked"))]
mod logger;
mod memory;
#[cfg(any(test, feature = "std"))]
#[cfg_attr(not(test), allow(dead_code))]
pub mod mock;
#[cfg(all(feature = "linked", not(any(test, feature = "std", feature = "catch-panics"))))]
mod no_panic;
pub mod notify;
pub mod once;
#[cfg(feature = "catch-panics")]
pub mod panic;
pub mod platform;
pub mod primitives;
mod ring;
pub mod slice;
pub mod slot;
mod source_lines;
#[cfg(feature = "catch-panics")]
mod statics;
pub mod thread_state;
pub mod thread_table;
pub mod worker;
