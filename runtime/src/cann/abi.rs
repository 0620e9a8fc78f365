//! The C types and constants of CANN's runtime.
//!
//! The stand-in C libraries have definitions of their own, so that one mistake cannot hide on both
//! sides.

use std::ffi::c_void;

use aicpu_shared::sqe::{EngineOp, Opcode};
use aicpu_shared::{DataType, LinkType};

pub type Handle = *mut c_void;

pub const HOST_TO_DEVICE: u32 = 1;
pub const DEVICE_TO_HOST: u32 = 2;
pub const DEVICE_TO_DEVICE: u32 = 3;
pub const PREFER_HUGE_PAGES: u32 = 0;
pub const STREAM_DEVICE_ONLY: u32 = 0x20;
pub const EVENT_FOR_ORDERING: u32 = 0x1;
pub const EVENT_FOR_TIMING: u32 = 0x8;
pub const NOTIFY_DEVICE_USE: u64 = 0x1;
pub const KEY_BYTES: usize = 65;

/// `aclrtBinaryLoadOption` and `aclrtLaunchKernelAttr`: an id and a 16-byte union.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Attribute {
    pub id: u32,
    pub value: [u32; 4],
}

impl Attribute {
    pub const CPU_KERNEL_MODE: u32 = 3;
    pub const TIMEOUT_SECONDS: u32 = 7;
}

/// `aclrtBinaryLoadOptions` and `aclrtLaunchKernelCfg`.
#[repr(C)]
pub struct Attributes {
    pub first: *const Attribute,
    pub count: usize,
}

/// `rtNotifyPhyInfo`.
#[derive(Default)]
#[repr(C)]
pub struct NotifyInfo {
    pub owner: u32,
    pub ts_id: u32,
    pub kind: u32,
    pub id: u32,
    pub flag: u32,
    pub spare: [u32; 3],
}
const _: () = assert!(
    size_of::<Attribute>() == 20 && size_of::<Attributes>() == 16 && size_of::<NotifyInfo>() == 32
);

/// The attributes that we query with `aclrtGetDeviceInfo`.
pub const POD_DEVICE_ID: u32 = 403;
pub const POD_SERVER_ID: u32 = 404;
pub const POD_ID: u32 = 405;
/// The server id of a device that is in no super-pod.
pub const NO_POD_SERVER: i64 = 0x3FF;

/// `aclrtServerPid`.
#[repr(C)]
pub struct ServerPids {
    pub pod_device: u32,
    pub first: *const u32,
    pub count: usize,
}

/// `aclrtPtrAttributes`.
#[derive(Default)]
#[repr(C)]
pub struct PointerAttributes {
    pub location: [u32; 2],
    pub page_size: u32,
    pub spare: [u32; 4],
}

/// The module and the query of `rtGetPhyDeviceInfo` for a device's master id.
pub const SYSTEM_MODULE: i32 = 0;
pub const MASTER_ID: i32 = 1;

/// The query of `rtGetPairPhyDevicesInfo` for the link between two devices.
pub const PAIR_TOPOLOGY: i32 = 0;
/// The answers to that query for links that carry mapped memory. Four are kinds of PCIe.
pub const LINKS: [(i64, LinkType); 7] = [
    (0, LinkType::Hccs),
    (1, LinkType::Pcie),
    (2, LinkType::Pcie),
    (3, LinkType::Pcie),
    (4, LinkType::Pcie),
    (5, LinkType::Sio),
    (6, LinkType::SwitchedHccs),
];

/// Returns the `aclrtReduceKind` and `aclDataType` of a reduction. HCCL numbers its types
/// differently.
pub fn reduce_arguments(opcode: Opcode) -> (u32, u32) {
    let kind = match opcode.op() {
        EngineOp::Sum => 10,
        EngineOp::Max => 11,
        EngineOp::Min => 12,
        EngineOp::Equal => 13,
        other => unreachable!("{other:?} has no number"),
    };
    let data_type = match opcode.data_type() {
        DataType::F32 => 0,
        DataType::F16 => 1,
        DataType::I8 => 2,
        DataType::I32 => 3,
        DataType::I16 => 6,
        _ => 27,
    };
    (kind, data_type)
}

/// The profiler's number for HCCL, under which we register.
pub const HCCL_MODULE: u32 = 3;
/// The kind of command whose data starts as [`ProfilerCommand`] does.
pub const PROFILER_SWITCH: u32 = 1;
/// The values of [`ProfilerCommand::action`] that start and stop a run or a model's subscription.
pub const PROFILER_STARTS: [u32; 2] = [1, 4];
pub const PROFILER_STOPS: [u32; 2] = [2, 5];
/// The bits of [`ProfilerCommand::switches`] for level 0, and those for level 1 or HCCL's trace.
pub const PROFILE_LEVEL_0: u64 = 0x800;
pub const PROFILE_LEVEL_1: u64 = 0x2 | 0x20;

/// The start of `MsprofCommandHandle`.
#[repr(C)]
pub struct ProfilerCommand {
    pub switches: u64,
    more_switches: u64,
    devices: [u32; 65],
    model: u32,
    pub action: u32,
}

/// The fields with which `MsprofApi` and `MsprofAdditionalInfo` start.
#[repr(C)]
pub struct ReportHeader {
    magic: u16,
    level: u16,
    kind: u32,
    os_thread: u32,
    /// The size of the payload. `MsprofApi` has none.
    bytes: u32,
}

impl ReportHeader {
    pub const TASK: u32 = 0;
    pub const WORKERS: u32 = 10;
    pub const QUEUED_ON_MASTER: u32 = 0x1_0001;
    pub const QUEUED_ON_OTHER: u32 = 0x1_0002;

    /// A header at HCCL's level.
    pub fn new(kind: u32, os_thread: u32, bytes: usize) -> Self {
        Self { magic: 0x5A5A, level: 5500, kind, os_thread, bytes: bytes as u32 }
    }
}

/// `MsprofApi`.
#[repr(C)]
pub struct QueuedReport {
    pub header: ReportHeader,
    pub begin: u64,
    pub end: u64,
    pub name: u64,
}

/// `MsprofAdditionalInfo`.
#[repr(C)]
pub struct DataReport {
    pub header: ReportHeader,
    pub time: u64,
    pub payload: Payload,
}

#[repr(C)]
pub union Payload {
    pub task: TaskPayload,
    /// `MsprofMultiThread`: a count, and room for 25 ids.
    pub workers: [u32; 26],
    pub room: [u8; 232],
}

/// `MsprofHcclInfo`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct TaskPayload {
    pub name: u64,
    pub tag: u64,
    pub group: u64,
    pub rank: u32,
    pub peer: u32,
    pub ranks: u32,
    pub mode: u32,
    pub plane: u32,
    pub context: u32,
    pub notify_id: u64,
    pub stage: u32,
    pub role: u32,
    pub estimate: f64,
    pub source: u64,
    pub destination: u64,
    pub bytes: u64,
    pub op: u32,
    pub data_type: u32,
    pub link: u32,
    pub transport: u32,
    pub rdma: u32,
    pub spare: u32,
}

impl TaskPayload {
    pub const UNSET: u32 = u32::MAX;
    pub const OP_BASE_MODE: u32 = 1;
    pub const LOCAL_TRANSPORT: u32 = 2;
}
const _: () = assert!(
    size_of::<QueuedReport>() == 40
        && size_of::<DataReport>() == 256
        && size_of::<TaskPayload>() == 120
);
