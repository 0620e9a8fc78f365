//! The C types and constants of CANN's runtime. The virtual NPU's C libraries use them too.

#![allow(missing_docs, reason = "named as in the vendor's reference")]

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
