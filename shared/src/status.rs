//! What the kernel writes for the host to read.

use crate::launch::Stamp;
use crate::sqe::Sqe;
use crate::wqe::Wqe;
use crate::{FaultRecord, ThreadId};

/// Records that a [`Log`] holds before the oldest is overwritten.
pub const LOG_RECORDS: usize = 64;
/// The longest `defmt` frame; longer ones are dropped.
pub const LOG_FRAME_BYTES: usize = 119;

wire_structs! {
    /// The result of the last control entry point, and the communicator's state at that time.
    pub struct Status {
        /// [`Status::STAMP`].
        pub stamp: Stamp,
        /// Why that entry point failed, if it did.
        pub refusal: FaultRecord,
        /// The sequence number of the last operation that reached the kernel.
        pub started: u64,
        /// 1 if the communicator is suspended.
        pub suspended: u64,
        /// The communicator's first fault, if it has one.
        pub failure: Failure,
    }

    /// A fault, and where it happened.
    pub struct Failure {
        /// What happened.
        pub fault: FaultRecord,
        /// The sequence number of the operation.
        pub sequence: u64,
        /// The thread whose queue it concerns, or 0.
        pub thread: ThreadId,
        /// The entry at the head of that queue.
        pub head: Sqe,
    }

    /// The queues that have work, for a diagnosis. [`QueueReport`]s follow, as many as fit.
    pub struct Inspection {
        /// The number of reports that follow.
        pub queues: u64,
        /// 1 if an operation is running and is not blocked on a queue, so that it may queue more.
        pub issuing: u64,
        /// The last fault that a primitive has returned to a C kernel since that took the lock.
        pub refused: FaultRecord,
    }

    /// One queue that has work.
    pub struct QueueReport {
        /// Its thread.
        pub thread: ThreadId,
        /// If the head is a notify wait, the thread of this device that has the matching record
        /// queued. Otherwise 0.
        pub recorder: ThreadId,
        /// The entry at the head.
        pub head: Sqe,
        /// The source line that queued that entry, if the kernel is traced.
        pub source: SourceLine,
        /// If that entry is a UB doorbell, the number of WQEs that it releases. Otherwise 0.
        pub wqes: u32,
        /// The rank that they go to.
        pub peer: u32,
        /// The first of them.
        pub first_wqe: Wqe,
    }

    /// What the rings show of the signals on the channels. [`SignalReport`]s follow. An inspection
    /// writes this to local range 1, if it has one.
    pub struct SignalSummary {
        /// The number of reports that follow.
        pub reports: u64,
        /// How far back the rings go: one of this type's constants, or 0 if nothing is known.
        pub coverage: u64,
        /// 1 if an operation is running, so that it may queue more.
        pub running: u64,
    }

    /// The records and waits in the rings, finished or not, for one notify index of one channel.
    pub struct SignalReport {
        /// The rank at the channel's other end.
        pub peer: u32,
        /// The channel's lane.
        pub lane: u32,
        /// The notify's index at either end.
        pub index: u32,
        /// The records of the peer's notify.
        pub records: u32,
        /// Those of them that are certainly from the last operation.
        pub recent_records: u32,
        /// Those of them that have not run.
        pub pending_records: u32,
        /// The waits for this end's notify.
        pub waits: u32,
        /// Those of them that may be from the last operation.
        pub recent_waits: u32,
        /// A thread that has one of the records.
        pub thread: ThreadId,
        /// The source line that queued its last one, if the kernel is traced.
        pub source: SourceLine,
    }

    /// The location and message of a panic in a user's kernel.
    pub struct PanicNote {
        /// Where it panicked.
        pub place: SourceLine,
        /// The start of the message, padded with zeros.
        pub message: [u8; 256],
    }

    /// A line of a kernel's source.
    pub struct SourceLine {
        /// The line number, from 1. It is 0 if it is not known.
        pub line: u32,
        /// The end of the file's name, padded with zeros.
        pub file: [u8; 124],
    }

    /// A ring of `defmt` frames.
    pub struct Log {
        /// How many records have been written.
        pub cursor: LogCursor,
        /// Record `n` is at `n % LOG_RECORDS`.
        pub records: [LogRecord; LOG_RECORDS],
    }

    /// The part of a [`Log`] that the host reads first.
    pub struct LogCursor {
        /// The number of records written so far.
        pub written: u64,
        /// Where the `.defmt` section was loaded. Message ids move with it.
        pub defmt_start: u64,
    }

    /// One `defmt` frame.
    pub struct LogRecord {
        /// The device's clock, in nanoseconds.
        pub time: u64,
        /// The number of bytes of `frame` in use.
        pub len: u8,
        /// The frame, in `defmt`'s raw encoding.
        pub frame: [u8; LOG_FRAME_BYTES],
    }
}
pin_sizes!(
    Status = 168,
    QueueReport = 344,
    SignalSummary = 24,
    SignalReport = 168,
    Failure = 112,
    PanicNote = 384,
    LogCursor = 16,
    LogRecord = 128,
    Log = 8208
);

impl Status {
    /// The stamp of this layout.
    pub const STAMP: Stamp = Stamp::of::<Self>("status");
}

impl SignalSummary {
    /// The rings have lost the start of the last operation.
    pub const LESS: u64 = 1;
    /// The main thread's ring holds all of the last operation.
    pub const LAST_OPERATION: u64 = 2;
    /// No entry has been overwritten yet.
    pub const EVERYTHING: u64 = 3;
}

impl SourceLine {
    /// Converts `location`, or returns an unknown line if there is none.
    pub fn new(location: Option<&core::panic::Location>) -> Self {
        let mut source = Self { line: 0, file: [0; _] };
        if let Some(location) = location {
            let file = location.file().bytes();
            let cut = file.len().saturating_sub(source.file.len());
            source.file.iter_mut().zip(file.skip(cut)).for_each(|(to, from)| *to = from);
            source.line = location.line();
        }
        source
    }
}

impl core::fmt::Display for SourceLine {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        self.file
            .utf8_chunks()
            .try_for_each(|part| f.write_str(part.valid().trim_end_matches('\0')))?;
        write!(f, ":{}", self.line)
    }
}
