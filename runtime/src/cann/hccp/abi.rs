//! The C types, constants and functions of HCCP. Bytes that we leave 0 are named by their offsets.
//!
//! The stand-in `libra.so` has definitions of its own, so that one mistake cannot hide on both sides.

use std::ffi::c_char;

use libloading::Library;
use zerocopy::{FromBytes, IntoBytes};

use crate::cann::api::functions;
use crate::ub::PortAddress;

/// Any of HCCP's handles, which are pointers that only it follows.
pub type Handle = u64;

pub const TRY_AGAIN: i32 = 128_201;
pub const STILL_PENDING: i32 = 128_301;
pub const ALREADY_STARTED: i32 = 328_002;

/// HCCP runs on the device, and the host reaches it over a channel of this type.
pub const ON_DEVICE: u32 = 1;
pub const CHANNEL_TYPE: u32 = 18;
/// The transport mode in which one jetty can send to any imported one.
pub const RELIABLE_MESSAGE: u32 = 1;
/// The flag of a path, and the type of one, that uses the compact transport (CTP).
pub const COMPACT_TRANSPORT: u32 = 1;

macro_rules! structs {
    ($($(#[$doc:meta])* $name:ident = $size:literal { $($field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, FromBytes, IntoBytes)]
        #[repr(C)]
        pub struct $name { $(pub $field: $type,)* }
        const _: () = assert!(size_of::<$name>() == $size);
    )*};
}

structs! {
    /// `RaInitConfig`.
    InitConfig = 16 { physical_id: u32, position: u32, channel_type: u32, is_async: u8, at_13: [u8; 3], }
    /// `RaInfo`.
    Info = 8 { mode: u32, physical_id: u32, }
    /// `HccpDevEidInfo`.
    PortInfo = 104 { name: [u8; 64], at_64: u32, index: u32, eid: PortAddress, at_88: [u8; 16], }
    /// `CtxInitAttr`.
    ContextAttributes = 96 { physical_id: u32, at_4: u32, index: u32, at_12: u32, eid: PortAddress, at_32: [u64; 8], }
    /// `DevBaseAttr`.
    Limits = 248 {
        depth: u32, at_4: [u32; 5], die: u32, at_28: u32, function: u32, at_36: [u32; 37],
        read_bytes: u32, write_bytes: u32, at_192: [u64; 7],
    }
    /// `CqInfoT`.
    CompletionQueue = 80 { at_0: u64, depth: u32, at_12: [u32; 3], mode: u32, at_28: u32, at_32: [u64; 6], }
    /// `GetTpCfg`.
    PathQuery = 40 { flags: u32, mode: u32, own: PortAddress, peer: PortAddress, }
    /// `HccpTpInfo`.
    PathInfo = 16 { handle: u64, at_8: u64, }
    /// `TpAttr`, which is packed.
    PathAttributes = 128 { at_0: [u8; 55], service_levels: [u8; 2], at_57: [u8; 71], }
    /// `MrRegInfoT`.
    Registration = 248 {
        address: u64, bytes: u64, flags: u32, token_value: u32, token: Handle, at_32: [u64; 4],
        key: [u8; 128], key_bytes: u8, at_193: [u8; 55],
    }
    /// `MrImportInfoT`.
    SegmentImport = 200 {
        key: [u8; 128], key_bytes: u8, at_129: [u8; 7], flags: u32, at_140: [u32; 3],
        token_value: u32, at_156: u32, at_160: [u64; 5],
    }
    /// `QpCreateAttr`.
    JettyAttributes = 168 {
        completion_queues: [Handle; 3], depth: u32, receive_depth: u32, transport: u32, at_36: u32,
        mode: u32, at_44: u32, flags: u32, send_flags: u32, at_56: u64, token_value: u32,
        priority: u8, retries: u8, error_timeout: u8, at_71: u8, ring_bytes: u32, at_76: [u32; 5],
        ring_depth: u32, at_100: [u32; 17],
    }
    /// `QpCreateInfo`.
    CreatedJetty = 192 { key: [u8; 64], key_bytes: u8, at_65: [u8; 11], id: u32, ring: u64, at_88: [u64; 13], }
    /// `QpImportInfoT`.
    JettyImport = 280 {
        key: [u8; 64], key_bytes: u8, at_65: [u8; 7], mode: u32, token_value: u32, at_80: u32,
        kind: u32, flags: u32, at_92: u32, own_path: u64, peer_path: u64, at_112: u64,
        own_packet: u32, peer_packet: u32, at_128: [u64; 8], path_type: u32, at_196: [u32; 11],
        tpn: u32, at_244: [u32; 9],
    }
}

/// The `rtDevResInfo` that names the register of a notify, as mapped into HCCP's process.
pub fn notify_resource(notify_id: u32) -> [u32; 5] {
    const IN_HCCP_PROCESS: u32 = 4;
    [0, IN_HCCP_PROCESS, 0, notify_id, 0]
}

/// A pointer and a count, as `rtOpenNetService` takes its arguments and each one's characters.
#[repr(C)]
pub struct Counted<T>(pub *const T, pub u64);

/// Where `rtGetDevResAddress` writes an address and a length.
#[repr(C)]
pub struct AddressOutputs(pub *mut u64, pub *mut u32);

functions! {
    /// The functions of `libra.so`.
    Ra {
        RaInit(*mut InitConfig);
        RaDeinit(*mut InitConfig);
        RaGetDevEidInfoNum(Info, *mut u32);
        RaGetDevEidInfoList(Info, *mut PortInfo, *mut u32);
        RaGetSecRandom(*mut Info, *mut u32);
        RaGetAsyncReqResult(Handle, *mut i32);
        RaCtxInit(*mut [u32; 4], *mut ContextAttributes, *mut Handle);
        RaCtxDeinit(Handle);
        RaGetDevBaseAttr(Handle, *mut Limits);
        RaCtxCqCreate(Handle, *mut CompletionQueue, *mut Handle);
        RaCtxCqDestroy(Handle, Handle);
        RaGetTpInfoListAsync(Handle, *mut PathQuery, *mut PathInfo, *mut u32, *mut Handle);
        RaGetTpAttrAsync(Handle, u64, *mut u32, *mut PathAttributes, *mut Handle);
        RaCtxQpCreate(Handle, *mut JettyAttributes, *mut CreatedJetty, *mut Handle);
        RaCtxQpDestroy(Handle);
        RaCtxQpImport(Handle, *mut JettyImport, *mut Handle);
        RaCtxQpUnimport(Handle, Handle);
        RaCtxTokenIdAlloc(Handle, *mut u32, *mut Handle);
        RaCtxTokenIdFree(Handle, Handle);
        RaCtxLmemRegister(Handle, *mut Registration, *mut Handle);
        RaCtxLmemUnregister(Handle, Handle);
        RaCtxRmemImport(Handle, *mut SegmentImport, *mut Handle);
        RaCtxRmemUnimport(Handle, Handle);
    }
    optional {}
}

functions! {
    /// The runtime's functions that only UB needs.
    NetRt {
        rtOpenNetService(*const Counted<Counted<c_char>>);
        rtGetDevResAddress(*const [u32; 5], *mut AddressOutputs);
        rtReleaseDevResAddress(*const [u32; 5]);
    }
    optional {}
}
