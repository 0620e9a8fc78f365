//! The wrappers of HCCL's operators that `aicpu launch --symbolic` preloads.
//!
//! The wrapper of `NAME` is exported as `aicpu_prove_NAME`, and `libaicpu_prove.so` forwards to it.
//! It calls whichever `NAME` the program would have called, and queues a note before and after that
//! call's work. The notes tell the virtual NPU where the input is, and what the output must be.
//!
//! From lowest to highest:
//!
//! - `lookup`: finds the definition that a wrapper hides.
//! - `notes`: names each call, and queues its notes.
//! - `operators`: what each operator must do.

mod lookup;
mod notes;
mod operators;
