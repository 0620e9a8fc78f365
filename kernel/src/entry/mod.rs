//! The C boundary: everything that the scheduler or a C kernel calls. Raw pointers arrive here,
//! so this folder uses `unsafe`, like `raw`.
//!
//! From lowest to highest:
//! - `known_threads`: the threads that C kernels have named lately.
//! - `revocable_lock`: a communicator's lock, as a C kernel holds it.
//! - `labels`: naming a communicator's resources for the virtual NPU.
//! - `communicator`: creating a communicator's state, and finding it from a launch block.
//! - `operation`: running an operator.
//! - `control`: the entry points that set a communicator up and watch it.
//! - `inspect`: the entry point that reads the rings for a diagnosis.
//! - `macros`: exporting entry points from a kernel library.
//! - `hcomm`: the `Hcomm*` primitives for C kernels.

mod communicator;
pub mod control;
pub mod hcomm;
pub mod inspect;
mod known_threads;
mod labels;
mod macros;
pub mod operation;
mod revocable_lock;
