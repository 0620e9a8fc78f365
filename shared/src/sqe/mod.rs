//! Submission queue entries of both chip generations.
//!
//! [`Task::encode`] checks every field and [`Sqe::decode`] reverses it.

mod decode;
mod encoder;
mod entry;
mod opcode;
#[doc(hidden)]
pub mod program;
mod task;

pub use decode::{DecodeError, Decoded};
pub use encoder::CountOp;
pub use entry::{Generation, Sqe};
pub use opcode::{EngineOp, Opcode};
pub(crate) use task::fits;
pub use task::{EncodeError, Task};
#[doc(hidden)]
pub use {
    encoder::Encoder, encoder::TimeoutWords, encoder::UbDoorbell, entry::ADDRESS_BITS, entry::kind,
};
