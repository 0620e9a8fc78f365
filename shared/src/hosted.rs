//! What the host and the kernel agree on for the hosted transport, which queues its tasks through
//! the `Hcomm*` primitives of a communicator that HCCL made.
//!
//! A hosted operation's launch block has one more word after its table of words: the handle of the
//! user's stream, as a thread that HCCL has exported to the AICPU.

/// The notify of the main thread that the user's stream records before each operation.
pub const GO: u32 = 0;
/// The notify of each thread through which the threads that a launch has used are joined.
pub const JOINED: u32 = 1;
/// HCCL's index of the notify that a kernel knows as a thread's notify 0.
pub const FIRST_NOTIFY: u32 = 2;
/// The notify of the user's stream that the main thread records after each operation.
pub const DONE: u32 = 0;

/// Declares the primitives, in the order of the kernel's table of imports.
macro_rules! primitives {
    ($($name:ident = $symbol:literal,)*) => {
        /// A primitive that a hosted kernel calls.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "each is the function that it names")]
        pub enum Call { $($name),* }

        impl Call {
            /// The symbol of each.
            pub const NAMES: &[&str] = &[$($symbol),*];
        }
    };
}
primitives! {
    Acquire = "HcommAcquireComm",
    Release = "HcommReleaseComm",
    BatchStart = "HcommBatchModeStart",
    BatchEnd = "HcommBatchModeEnd",
    Copy = "HcommLocalCopyOnThread",
    Reduce = "HcommLocalReduceOnThread",
    Record = "HcommThreadNotifyRecordOnThread",
    Wait = "HcommThreadNotifyWaitOnThread",
    RecordPeer = "HcommChannelNotifyRecordOnThread",
    WaitPeer = "HcommChannelNotifyWaitOnThread",
    Write = "HcommWriteOnThread",
    Read = "HcommReadOnThread",
    WriteReduce = "HcommWriteReduceOnThread",
    ReadReduce = "HcommReadReduceOnThread",
    Fence = "HcommChannelFenceOnThread",
    Drain = "HcommChannelDrainOnThread",
    Describe = "HcclDfxRegOpInfoByCommId",
}

/// What a kernel can do only on the native transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "`NAMES` describes each")]
pub enum NativeOnly {
    CountNotify,
    ForeignWait,
    TaskCallback,
    Discard,
    ReadOverRoce,
    UnstagedOverRoce,
}

impl NativeOnly {
    /// The words for each.
    pub const NAMES: &[&str] = &[
        "count notifies",
        "a wait for another thread's notify",
        "task callbacks",
        "discarding a batch",
        "a read over RoCE",
        "a write over RoCE from outside the staging buffers",
    ];
}
