//! The types that the host and a kernel both use to queue tasks.

/// When queued tasks are handed to the hardware. The host keeps a named batch for replay, but a
/// kernel does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaunchMode {
    /// Each task is launched as it is queued. Switching to this mode launches the open batch.
    Eager,
    /// Tasks are held until the batch ends. A kernel also launches them when a thread has 128, or
    /// when a queue is full.
    Batch,
    /// Like `Eager`, but switching to this mode discards the tasks that a named batch has not
    /// launched.
    Reserved,
}

/// The index of a notify within one thread or one channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NotifyIndex(pub u32);

impl NotifyIndex {
    /// On a channel, by convention: "my buffer is ready for you".
    pub const ACK: Self = Self(0);
    /// On a channel, by convention: "I have finished with your buffer".
    pub const DATA: Self = Self(1);
}

wire_structs! {
    /// Identifies an AICPU thread. The id of a closed thread is never used again.
    #[derive(Hash, PartialOrd, Ord)]
    pub struct ThreadId(#[doc(hidden)] pub u64);
}

impl ThreadId {
    /// The id of the thread with this serial number in this slot of the kernel's table.
    #[doc(hidden)]
    pub const fn new(serial: u64, slot: usize) -> Self {
        Self(serial << 16 | slot as u64)
    }

    /// The thread's slot in the kernel's table.
    #[doc(hidden)]
    pub const fn slot(self) -> usize {
        (self.0 & 0xFFFF) as usize
    }
}
