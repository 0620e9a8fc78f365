//! Writing SQEs to the hardware queues of this device, and deciding when their doorbells ring.
//!
//! From lowest to highest:
//! - `health`: a communicator's lock, and whether it has failed.
//! - `dma`: a checked copy or reduction.
//! - `batch`: one launch's unpublished entries, timeouts and callbacks.
//! - `stall`: the waits for a full or busy queue, and for memory.
//! - `writer`: the tasks of one queue, as entries or as calls of HCCL's primitives.
//! - `posting`: the WQEs of a thread's jetty, and their doorbell.
//! - `hosted`: what a thread of HCCL's needs in place of a ring.

pub mod batch;
pub mod dma;
pub mod health;
mod hosted;
pub mod posting;
mod stall;
pub mod writer;
