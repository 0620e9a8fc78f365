//! What the host and a kernel both say when they queue tasks.

/// When queued tasks are handed to the hardware. The host keeps a named batch for replay, and a
/// kernel does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaunchMode {
    /// Each task at once. Switching to this launches the open batch.
    Eager,
    /// Tasks gather until the batch ends. In a kernel they also leave when a thread has 128 or is full.
    Batch,
    /// As `Eager`, but switching to this discards what a named batch has not launched.
    Reserved,
}

/// A place among one thread's or one channel's notifies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NotifyIndex(pub u32);

impl NotifyIndex {
    /// On a channel, by convention: "my buffer is ready for you".
    pub const ACK: Self = Self(0);
    /// On a channel, by convention: "I have finished with your buffer".
    pub const DATA: Self = Self(1);
}
