//! The arguments of the driver calls that a kernel imports.

/// The call succeeded.
pub const OK: i32 = 0;
/// An argument was invalid.
pub const BAD_VALUE: i32 = 3;
/// One of the two codes by which a completion queue reports that it is empty.
pub const TIMED_OUT: i32 = 16;
/// The driver does not support the call.
pub const UNSUPPORTED: i32 = 65534;

/// Which call a [`Fault::Driver`](crate::Fault::Driver) is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Call {
    /// `drvGetLocalDevIDByHostDevID`
    LocalDeviceId,
    /// `halResourceIdRestore`
    Restore,
    /// `halResourceIdCheck`
    Check,
    /// `halResourceIdInfoGet`
    InfoGet,
    /// `halSqCqQuery`
    Query,
    /// `halSqCqConfig`
    Config,
    /// `halCqReportRecv`
    ReportRecv,
    /// `halResAddrMap`
    AddrMap,
}

impl Call {
    /// The C names, by number.
    pub const NAMES: [&str; 8] = [
        "drvGetLocalDevIDByHostDevID",
        "halResourceIdRestore",
        "halResourceIdCheck",
        "halResourceIdInfoGet",
        "halSqCqQuery",
        "halSqCqConfig",
        "halCqReportRecv",
        "halResAddrMap",
    ];
}

/// Values of [`QueueInfo::property`].
pub mod property {
    /// The slot that runs next.
    pub const HEAD: u32 = 1;
    /// The slot that is written next; setting it rings the doorbell.
    pub const TAIL: u32 = 2;
    /// The ring's address, low half first.
    pub const BASE: u32 = 6;
    /// The number of slots.
    pub const DEPTH: u32 = 7;
}

wire_structs! {
    /// `halSqCqQueryInfo` and `halSqCqConfigInfo`.
    pub struct QueueInfo {
        /// 0, a normal queue.
        pub kind: u32,
        /// 0.
        pub ts_id: u32,
        /// The submission queue's id.
        pub sq_id: u32,
        /// 0.
        pub cq_id: u32,
        /// One of [`property`].
        pub property: u32,
        /// The value that is read or set.
        pub value: [u32; 8],
    }

    /// `drvResIdKey`.
    pub struct ResourceKey {
        /// For a stream the local id; for a notify its owner's physical id.
        pub device: u32,
        /// The task scheduler.
        pub ts_id: u32,
        /// [`Self::STREAM`] or [`Self::NOTIFY`].
        pub kind: u32,
        /// The id of the stream or notify.
        pub id: u32,
        /// As `rtNotifyGetPhyInfoExt` gave it.
        pub flag: u32,
        /// Zero.
        pub spare: [u32; 3],
    }

    /// `res_addr_info`.
    pub struct MapRequest {
        /// The task scheduler.
        pub ts_id: u32,
        /// 0, the main scheduler's process.
        pub process: u32,
        /// 0, a notify's record register.
        pub kind: u32,
        /// The notify's id.
        pub id: u32,
        /// As `rtNotifyGetPhyInfoExt` gave it.
        pub flag: u32,
        /// Its owner's id in the super-pod.
        pub owner: u32,
        /// Zero.
        pub spare: [u32; 2],
    }

    /// `halReportRecvInfo`.
    pub struct ReportRequest {
        /// [`Self::LOGICAL`].
        pub kind: u32,
        /// 0.
        pub ts_id: u32,
        /// The logical completion queue.
        pub cq_id: u32,
        /// 0, so that the call does not block.
        pub timeout: u32,
        /// The address of the buffer for the entries.
        pub buffer: u64,
        /// How many entries the buffer holds.
        pub capacity: u32,
        /// How many entries the driver wrote.
        pub count: u32,
        /// The stream's id.
        pub stream_id: u32,
        /// [`Self::ANY_TASK`].
        pub task_id: u32,
        /// The first must be 1, or an older driver ignores `capacity`.
        pub spare: [u32; 8],
    }
}
pin_sizes!(QueueInfo = 52, ResourceKey = 32, MapRequest = 32, ReportRequest = 72);

impl QueueInfo {
    /// A request about one property of a queue.
    pub const fn new(sq_id: u32, property: u32, value: u32) -> Self {
        Self { kind: 0, ts_id: 0, sq_id, cq_id: 0, property, value: [value, 0, 0, 0, 0, 0, 0, 0] }
    }
}

impl ResourceKey {
    /// The key names a stream.
    pub const STREAM: u32 = 0;
    /// The key names a notify.
    pub const NOTIFY: u32 = 3;
}

impl ReportRequest {
    /// A logical completion queue.
    pub const LOGICAL: u32 = 2;
    /// Asks for the entries of every task.
    pub const ANY_TASK: u32 = 0xFFFF;
}
