//! What the kernel writes for the host to read.

use crate::FaultRecord;
use crate::control::ThreadId;
use crate::launch::Stamp;
use crate::sqe::Sqe;

/// Records that a [`Log`] holds before the oldest is overwritten.
pub const LOG_RECORDS: usize = 64;
/// The longest `defmt` frame; longer ones are dropped.
pub const LOG_FRAME_BYTES: usize = 119;

wire_structs! {
    /// The answer of the last control entry point.
    pub struct Status {
        /// [`Status::STAMP`].
        pub stamp: Stamp,
        /// Why that entry point failed, if it did.
        pub refusal: FaultRecord,
        /// The sequence number of the last operation that reached the kernel.
        pub started: u64,
        /// The communicator's first fault, if it has one.
        pub failure: Failure,
    }

    /// A fault and where it struck.
    pub struct Failure {
        /// What happened.
        pub fault: FaultRecord,
        /// The operation.
        pub sequence: u64,
        /// The thread whose queue it concerns, or 0.
        pub thread: ThreadId,
        /// The entry at the head of that queue.
        pub head: Sqe,
    }

    /// A ring of `defmt` frames.
    pub struct Log {
        /// How far it has got.
        pub cursor: LogCursor,
        /// Record `n` is at `n % LOG_RECORDS`.
        pub records: [LogRecord; LOG_RECORDS],
    }

    /// The part of a [`Log`] that the host reads first.
    pub struct LogCursor {
        /// Records written so far.
        pub written: u64,
        /// Where the `.defmt` section was loaded. Message ids move with it.
        pub defmt_start: u64,
    }

    /// One `defmt` frame.
    pub struct LogRecord {
        /// The device's clock, in nanoseconds.
        pub time: u64,
        /// Bytes of `frame` in use.
        pub len: u8,
        /// Raw encoding.
        pub frame: [u8; LOG_FRAME_BYTES],
    }
}
pin_sizes!(Status = 160, Failure = 112, LogCursor = 16, LogRecord = 128, Log = 8208);

impl Status {
    /// The stamp of this layout.
    pub const STAMP: Stamp = Stamp::of::<Self>("status");
}
