//! The C types and constants of HCCP, the service that owns an A5's UB ports.
//!
//! They follow the vendor's headers field by field, and share nothing with the CANN back end's. A
//! mistake on either side therefore makes a test fail.

#![allow(dead_code, reason = "the fields that nothing reads give the others their offsets")]

use std::ffi::c_char;

/// `RaInit` has been called already for this device.
pub const ALREADY_STARTED: i32 = 328_002;
/// A request has not finished.
pub const PENDING: i32 = 128_301;

/// The network mode in which HCCP runs on the device.
pub const MODE_ON_DEVICE: u32 = 1;
/// The kind of host-to-device channel on which each process has an HCCP of its own.
pub const CHANNEL_PER_PROCESS: u32 = 18;
pub const RELIABLE_MESSAGE: u32 = 1;
/// The token policy under which an access must show the token value.
pub const PLAIN_TOKEN: u32 = 1;
/// The right to read, to write and to use atomics, which a reduction needs.
pub const FULL_ACCESS: u32 = 0b1110;

/// `union HccpEid`
#[derive(Clone, Copy, PartialEq)]
#[repr(C, align(8))]
pub struct Eid(pub [u8; 16]);

/// `MemKey` if `N` is 128, and `QpKey` if it is 64.
#[repr(C)]
pub struct Key<const N: usize> {
    pub value: [u8; N],
    pub size: u8,
}

#[repr(C)]
pub struct RaInitConfig {
    pub phy_id: u32,
    pub nic_position: u32,
    pub hdc_type: u32,
    pub enable_hdc_async: u8,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct RaInfo {
    pub mode: u32,
    pub phy_id: u32,
}

#[repr(C)]
pub struct DevEidInfo {
    pub name: [u8; 64],
    pub kind: u32,
    pub eid_index: u32,
    pub eid: Eid,
    pub die_chip_function_features: [u32; 4],
}

#[repr(C)]
pub struct CtxInitAttr {
    pub phy_id: u32,
    pub ub: CtxInitUb,
    reserved: [u32; 16],
}

#[repr(C)]
pub struct CtxInitUb {
    pub eid_index: u32,
    reserved: u32,
    pub eid: Eid,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct DevBaseAttr {
    pub sq_max_depth: u32,
    pub rq_max_depth: u32,
    pub max_sges: [u32; 2],
    pub max_inline_len: u32,
    pub max_remote_sges: u32,
    pub die_id: u32,
    pub chip_id: u32,
    pub func_id: u32,
    pub transport_features: [u32; 4],
    pub priorities: [[u32; 2]; 16],
    pub reserved_ub: u32,
    pub max_read_size: u32,
    pub max_write_size: u32,
    pub max_message_size: u64,
    pub reserved: [u32; 12],
}

#[repr(C)]
pub struct CqInfo {
    pub channel: u64,
    pub depth: u32,
    pub user_context: u64,
    pub mode: u32,
    event_queue: u32,
    flags: u32,
    for_ccu: [u32; 2],
    output: [u64; 4],
}

#[repr(C)]
pub struct GetTpCfg {
    pub flags: u32,
    pub transport_mode: u32,
    pub local_eid: Eid,
    pub peer_eid: Eid,
}

#[repr(C)]
pub struct TpInfo {
    pub tp_handle: u64,
    pub reserved: u32,
}

#[repr(C, packed)]
pub struct TpAttr {
    retries: u8,
    ip_addresses: [[u8; 16]; 2],
    mac_addresses: [[u8; 6]; 2],
    /// Bit fields of 28 bits in all.
    vlan_to_service_level: [u8; 4],
    ttl: u8,
    udp_ports: [u16; 2],
    udp_flags: u8,
    pub sl_bitmap: u16,
    dscp_mode: u8,
    reserved: [u8; 70],
}

/// `MrRegInfoT`
#[repr(C)]
pub struct MrRegInfo {
    pub address: u64,
    pub size: u64,
    pub flags: u32,
    pub token_value: u32,
    pub token_id_handle: u64,
    reserved_in: [u32; 8],
    pub key: Key<128>,
    segment: [u64; 2],
    reserved_out: [u32; 8],
}

/// `MrImportInfoT`
#[repr(C)]
pub struct MrImportInfo {
    pub key: Key<128>,
    pub ub: MrImportUb,
    reserved_in: [u32; 4],
    segment: u64,
    reserved_out: [u32; 4],
}

#[repr(C)]
pub struct MrImportUb {
    pub flags: u32,
    pub mapping_address: u64,
    pub token_value: u32,
}

#[repr(C)]
pub struct QpCreateAttr {
    pub send_cq: u64,
    pub receive_cq: u64,
    shared_receive_queue: u64,
    pub sq_depth: u32,
    pub rq_depth: u32,
    pub transport_mode: u32,
    pub ub: QpCreateUb,
    reserved: [u32; 16],
}

#[repr(C)]
pub struct QpCreateUb {
    pub mode: u32,
    pub jetty_id: u32,
    pub flags: u32,
    pub send_flags: u32,
    token_id_handle: u64,
    pub token_value: u32,
    pub priority: u8,
    pub rnr_retry: u8,
    pub error_timeout: u8,
    pub ring_size: u32,
    pub ring_address: u64,
    pub pi_type: u8,
    pub custom_flags: u32,
    pub sqebb_count: u32,
}

#[repr(C)]
pub struct QpCreateInfo {
    pub key: Key<64>,
    pub ub: QpCreatedUb,
    address: u64,
    reserved: [u32; 16],
}

#[repr(C)]
pub struct QpCreatedUb {
    uasid: u32,
    pub id: u32,
    pub ring_address: u64,
    pub block_size: u64,
    doorbell_address: u64,
    doorbell_token_id: u32,
    shared_len: u32,
    shared_address: u64,
}

/// `QpImportInfoT`
#[repr(C)]
pub struct QpImportInfo {
    pub key: Key<64>,
    pub ub: QpImportUb,
    reserved_in: [u32; 7],
    pub output: QpImportedUb,
    reserved_out: [u32; 8],
}

#[repr(C)]
pub struct QpImportUb {
    pub mode: u32,
    pub token_value: u32,
    group_policy: u32,
    pub target_type: u32,
    pub flags: u32,
    pub tp_handle: u64,
    pub peer_tp_handle: u64,
    tag: u64,
    pub tx_psn: u32,
    pub rx_psn: u32,
    reserved: [u32; 16],
    pub tp_type: u32,
}

#[repr(C)]
pub struct QpImportedUb {
    target_jetty: u64,
    pub tpn: u32,
}

/// `rtProcExtParam`
#[repr(C)]
pub struct ServiceArgument {
    pub text: *const c_char,
    pub len: u64,
}

/// `rtNetServiceOpenArgs`
#[repr(C)]
pub struct ServiceArguments {
    pub list: *const ServiceArgument,
    pub count: u64,
}

/// `rtDevResInfo`
#[repr(C)]
pub struct DevResInfo {
    pub die_id: u32,
    pub process_type: u32,
    pub resource_type: u32,
    pub resource_id: u32,
    pub flags: u32,
}

/// `rtDevResAddrInfo`
#[repr(C)]
pub struct DevResAddrInfo<'a> {
    pub address: Option<&'a mut u64>,
    pub len: Option<&'a mut u32>,
}

/// Pins the sizes and offsets that a C compiler gives for the vendor's headers.
macro_rules! pin_layouts {
    ($($type:ty = $size:literal $(, $($field:ident).+ @ $offset:literal)*;)*) => {$(
        const _: () = assert!(size_of::<$type>() == $size);
        $(const _: () = assert!(std::mem::offset_of!($type, $($field).+) == $offset);)*
    )*};
}

pin_layouts! {
    RaInitConfig = 16;
    DevEidInfo = 104, eid @ 72;
    CtxInitAttr = 96, ub.eid_index @ 8, ub.eid @ 16;
    DevBaseAttr = 248, die_id @ 24, func_id @ 32, max_read_size @ 184;
    CqInfo = 80, mode @ 24, output @ 48;
    GetTpCfg = 40;
    TpInfo = 16;
    TpAttr = 128, sl_bitmap @ 55;
    MrRegInfo = 248, token_id_handle @ 24, key @ 64;
    MrImportInfo = 200, ub.flags @ 136, ub.token_value @ 152;
    QpCreateAttr = 168, ub.mode @ 40, ub.ring_size @ 72, ub.pi_type @ 88, ub.sqebb_count @ 96;
    QpCreateInfo = 192, ub.id @ 76, ub.ring_address @ 80;
    QpImportInfo = 280, ub.mode @ 72, ub.tp_handle @ 96, ub.tp_type @ 192, output.tpn @ 240;
}
