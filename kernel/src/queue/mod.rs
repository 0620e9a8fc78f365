//! Writing SQEs to the hardware queues of this device, and deciding when their doorbells ring.
//!
//! From lowest to highest:
//! - `health`: a communicator's lock, and whether it has failed.
//! - `dma`: a checked copy or reduction.
//! - `batch`: one launch's unpublished entries, timeouts and callbacks.
//! - `stall`: the waits for a full or busy queue, and for memory.
//! - `writer`: the entries of one queue.

pub mod batch;
pub mod dma;
pub mod health;
mod stall;
pub mod writer;
