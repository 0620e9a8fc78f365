//! A communicator's log: a ring of `defmt` frames in device memory that the host reads.

use aicpu_shared::control::layout;
use aicpu_shared::status::{LOG_RECORDS, LogCursor, LogRecord};
use spin::mutex::SpinMutex;

use super::platform;
use crate::Local;

pub struct Log {
    /// The part of the communicator's memory that the host reads: status, panic note and log.
    pub memory: Local<'static>,
    /// The number of records written so far.
    pub written: SpinMutex<u64>,
}

impl Log {
    #[allow(dead_code, reason = "a host build has no logger")]
    pub fn append(&self, frame: &[u8]) -> Option<()> {
        const RECORDS: u64 = layout::LOG + size_of::<LogCursor>() as u64;
        let mut record = LogRecord { time: platform::now(), len: frame.len() as u8, frame: [0; _] };
        record.frame.iter_mut().zip(frame).for_each(|(to, from)| *to = *from);

        // The lock's holder only copies one record, and a log line is not worth a longer wait.
        let mut written = (0..10_000).find_map(|_| self.written.try_lock())?;
        let index = *written % LOG_RECORDS as u64;
        self.memory.publish(RECORDS + index * size_of::<LogRecord>() as u64, record).ok()?;
        *written += 1;
        self.publish_cursor(*written)
    }

    /// Tells the host how many records there are.
    pub fn publish_cursor(&self, written: u64) -> Option<()> {
        let defmt_start = platform::defmt_start();
        self.memory.publish(layout::LOG, LogCursor { written, defmt_start }).ok()
    }
}
