//! The C types and constants of CANN's runtime. The virtual NPU's C libraries use them too.

#![allow(missing_docs, reason = "named as in the vendor's reference")]

use std::ffi::c_void;

use aicpu_shared::sqe::{EngineOp, Opcode};
use aicpu_shared::{DataType, LinkType};
use bitflags::bitflags;

pub type Handle = *mut c_void;

pub const HOST_TO_DEVICE: u32 = 1;
pub const DEVICE_TO_HOST: u32 = 2;
pub const DEVICE_TO_DEVICE: u32 = 3;
pub const PREFER_HUGE_PAGES: u32 = 0;
pub const STREAM_DEVICE_ONLY: u32 = 0x20;
pub const EVENT_FOR_ORDERING: u32 = 0x1;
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

bitflags! {
    /// What `aclrtGetDevicesTopo` gives.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Topology: u64 {
        const HCCS = 0x1;
        const PCIE = 0x2 | 0x4 | 0x8 | 0x10;
        const SIO = 0x20;
        const SWITCHED_HCCS = 0x40;
    }
}

/// The best link first.
pub const LINKS: [(Topology, LinkType); 4] = [
    (Topology::SIO, LinkType::Sio),
    (Topology::HCCS, LinkType::Hccs),
    (Topology::SWITCHED_HCCS, LinkType::SwitchedHccs),
    (Topology::PCIE, LinkType::Pcie),
];

/// `aclrtReduceKind` and `aclDataType`, which is not numbered as HCCL's types are.
pub fn reduce_arguments(opcode: Opcode) -> (u32, u32) {
    let kind = match opcode.op() {
        EngineOp::Sum => 10,
        EngineOp::Max => 11,
        EngineOp::Min => 12,
        EngineOp::Equal => 13,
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
