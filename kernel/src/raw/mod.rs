//! Safe wrappers around the driver and device memory. Only this folder and `entry` use `unsafe`.
//!
//! From lowest to highest:
//! - `mock`, `platform`, `driver`: the clock, barriers and the driver's calls.
//! - `check`, `callback`, `once`: small helpers.
//! - `slice`, `memory`, `arithmetic`, `block`: device memory and the launch block.
//! - `notify`, `ring`, `source_lines`, `thread_state`, `thread_table`: hardware queues.
//! - `log`, `worker`, `logger`, `panic`, `no_panic`: logging and panics.

mod arithmetic;
pub mod block;
pub mod callback;
pub mod check;
pub mod driver;
pub mod log;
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
mod ring;
pub mod slice;
mod source_lines;
pub mod thread_state;
pub mod thread_table;
pub mod worker;
