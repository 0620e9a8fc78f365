//! CANN's C types and constants, as the stand-ins understand them.
//!
//! The CANN back end has other definitions of the same things. The two are kept apart on purpose,
//! so that a mistake in one makes a test fail.

pub mod hccp;

use aicpu_shared::sqe::{EngineOp, Opcode};
use aicpu_shared::{DataType, LinkType};

/// Values of `aclrtMemcpyKind`.
pub const HOST_TO_DEVICE: u32 = 1;
pub const DEVICE_TO_HOST: u32 = 2;
pub const DEVICE_TO_DEVICE: u32 = 3;

/// `ACL_STREAM_DEVICE_USE_ONLY`
pub const STREAM_DEVICE_ONLY: u32 = 1 << 5;
/// `ACL_EVENT_TIME_LINE`
pub const EVENT_FOR_TIMING: u32 = 1 << 3;
/// `ACL_EVENT_SYNC`
pub const EVENT_FOR_ORDERING: u32 = 1;
/// `ACL_NOTIFY_DEVICE_USE_ONLY`
pub const NOTIFY_DEVICE_ONLY: u64 = 1;
/// The room that the key of an export needs, with its final zero.
pub const KEY_BYTES: usize = 64 + 1;

/// `ACL_RT_BINARY_LOAD_OPT_CPU_KERNEL_MODE`
pub const LOAD_CPU_KERNEL_MODE: u32 = 3;

/// `aclrtBinaryLoadOption`, with the one member of its union that the stand-in reads.
#[repr(C)]
pub struct LoadOption {
    pub kind: u32,
    pub cpu_kernel_mode: i32,
    rest: [u32; 3],
}

/// `ACL_RT_LAUNCH_KERNEL_ATTR_TIMEOUT`
pub const LAUNCH_TIMEOUT: u32 = 7;

/// `aclrtLaunchKernelAttr`, with the one member of its union that the stand-in reads.
#[repr(C)]
pub struct LaunchAttribute {
    pub id: u32,
    pub timeout_seconds: u16,
    rest: [u16; 7],
}

/// `aclrtBinaryLoadOptions` or `aclrtLaunchKernelCfg`.
#[repr(C)]
pub struct List<T> {
    pub items: *const T,
    pub len: usize,
}

/// `aclrtServerPid`
#[repr(C)]
pub struct ServerPid {
    pub sdid: u32,
    pub pids: *const u32,
    pub len: usize,
}

/// `ACL_MEM_LOCATION_TYPE_DEVICE`
pub const LOCATED_ON_DEVICE: u32 = 1;

/// `aclrtPtrAttributes`
#[repr(C)]
pub struct PointerAttributes {
    pub location_id: u32,
    pub location_type: u32,
    pub page_size: u32,
    pub reserved: [u32; 4],
}

/// `rtNotifyPhyInfo`
#[derive(Default)]
#[repr(C)]
pub struct NotifyPhyInfo {
    pub phy_id: u32,
    pub ts_id: u32,
    pub id_type: u32,
    pub shared_id: u32,
    pub flag: u32,
    pub reserved: [u32; 3],
}

/// `ACL_DEV_ATTR_TOTAL_GLOBAL_MEM_SIZE`
pub const TOTAL_MEMORY: u32 = 301;
/// The values of `aclrtDevAttr` that describe a device's place in a super-pod.
pub const SUPER_POD_DEVICE_ID: u32 = 403;
pub const SUPER_POD_SERVER_ID: u32 = 404;
pub const SUPER_POD_ID: u32 = 405;
/// The server id of a device outside a super-pod: ten bits, all set.
pub const NO_SERVER_ID: i64 = (1 << 10) - 1;

/// `RT_MODULE_TYPE_SYSTEM` and `RT_PHY_INFO_TYPE_MASTER_ID`
pub const MASTER_ID_QUERY: (i32, i32) = (0, 1);
/// `DEVS_INFO_TYPE_TOPOLOGY`
pub const TOPOLOGY_QUERY: i32 = 0;

/// Returns the driver's `TOPOLOGY_*` number for a link, or -1 if it has none.
pub fn topology_code(link: LinkType) -> i64 {
    match link {
        LinkType::Hccs => 0,
        LinkType::Pcie => 1,
        LinkType::Sio => 5,
        LinkType::SwitchedHccs => 6,
        _ => -1,
    }
}

/// The values of `aclrtReduceKind`.
const REDUCE_KINDS: [(u32, EngineOp); 4] =
    [(10, EngineOp::Sum), (11, EngineOp::Max), (12, EngineOp::Min), (13, EngineOp::Equal)];
/// The values of `aclDataType` that the copy engine can reduce.
const REDUCED_TYPES: [(u32, DataType); 6] = [
    (0, DataType::F32),
    (1, DataType::F16),
    (2, DataType::I8),
    (3, DataType::I32),
    (6, DataType::I16),
    (27, DataType::Bf16),
];

/// Returns the size of an `aclDataType` whose elements are whole bytes.
pub fn element_bytes(data_type: u32) -> Option<u64> {
    Some(match data_type {
        2 | 4 | 12 | 34..=37 => 1,
        1 | 6 | 7 | 27 => 2,
        0 | 3 | 8 | 33 => 4,
        9 | 10 | 11 | 16 => 8,
        17 => 16,
        _ => return None,
    })
}

/// Decodes the arguments of `aclrtReduceAsync`.
pub fn reduction(kind: u32, data_type: u32) -> Option<Opcode> {
    let (_, op) = REDUCE_KINDS.into_iter().find(|&(code, _)| code == kind)?;
    let (_, data_type) = REDUCED_TYPES.into_iter().find(|&(code, _)| code == data_type)?;
    Opcode::new(data_type, op)
}

/// `ACL_PROF_TASK_TIME`, `ACL_PROF_HCCL_TRACE` and `ACL_PROF_TASK_TIME_L0`
pub const PROFILE_TASK_TIME: u64 = 1 << 1;
pub const PROFILE_HCCL_TRACE: u64 = 1 << 5;
pub const PROFILE_TASK_TIME_L0: u64 = 1 << 11;

/// `ProfCommandHandle`
pub type CommandHandler = unsafe extern "C" fn(u32, *mut Command, u32) -> i32;
/// `PROF_CTRL_SWITCH`
pub const CONTROL_SWITCH: u32 = 1;
/// `PROF_COMMANDHANDLE_TYPE_START` and `PROF_COMMANDHANDLE_TYPE_STOP`
pub const COMMAND_START: u32 = 1;
pub const COMMAND_STOP: u32 = 2;

/// `MsprofCommandHandle`
#[repr(C)]
pub struct Command {
    pub switch: u64,
    switch_high: u64,
    device_count: u32,
    devices: [u32; 64],
    model_id: u32,
    pub kind: u32,
    cache_flag: u32,
    parameters: [u8; 3 * 4 + 1024 + 4096],
}

/// `MSPROF_REPORT_DATA_MAGIC_NUM` and `MSPROF_REPORT_HCCL_NODE_LEVEL`
pub const HCCL_REPORT: [u16; 2] = [0x5A5A, 5500];
/// `MSPROF_REPORT_HCCL_MASTER_TYPE` and `MSPROF_REPORT_HCCL_SLAVE_TYPE`
pub const API_ON_MASTER: u32 = 0x01_0001;
pub const API_ON_SLAVE: u32 = 0x01_0002;
/// The types of additional information that hold an [`HcclInfo`] and a [`MultiThread`].
pub const HCCL_INFO: u32 = 0;
pub const MULTI_THREAD: u32 = 10;

/// `MsprofApi`
#[repr(C)]
pub struct Api {
    pub magic_and_level: [u16; 2],
    pub kind: u32,
    pub thread_id: u32,
    reserved: u32,
    pub begin_time: u64,
    pub end_time: u64,
    pub item_id: u64,
}

/// `MsprofAdditionalInfo`
#[repr(C)]
pub struct AdditionalInfo {
    pub magic_and_level: [u16; 2],
    pub kind: u32,
    pub thread_id: u32,
    pub data_len: u32,
    pub time_stamp: u64,
    pub data: Data,
}

/// What an [`AdditionalInfo`] carries. Its `kind` says which member that is.
#[repr(C)]
pub union Data {
    pub threads: MultiThread,
    pub task: HcclInfo,
    room: [u8; 232],
}

/// `MsprofMultiThread`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct MultiThread {
    pub count: u32,
    pub thread_ids: [u32; 25],
}

/// `MsprofHcclInfo`, with the fields that the stand-in keeps.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct HcclInfo {
    pub item_id: u64,
    tag_and_group: [u64; 2],
    pub local_rank: u32,
    remote_rank: u32,
    pub rank_size: u32,
    mode_plane_and_context: [u32; 3],
    pub notify_id: u64,
    stage_role_and_duration: [u32; 4],
    pub source: u64,
    pub destination: u64,
    pub data_size: u64,
    pub op_type: u32,
    pub data_type: u32,
    link_and_transport: [u32; 4],
}

#[cfg(test)]
mod tests;
