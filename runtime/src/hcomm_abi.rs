//! The types and functions of `libhcomm` that the hosted transport uses.

#![allow(missing_docs, reason = "constants are named for what they hold")]

use std::ffi::{c_char, c_void};

/// Values of `CommEngine`.
pub mod engine {
    pub const CPU: i32 = 0;
    pub const CPU_TS: i32 = 1;
    pub const AICPU: i32 = 2;
    pub const AICPU_TS: i32 = 3;
}

/// Values of `CommProtocol`.
pub mod protocol {
    pub const HCCS: i32 = 0;
    pub const ROCE: i32 = 1;
    pub const PCIE: i32 = 2;
    pub const SIO: i32 = 3;
    pub const UB_CTP: i32 = 4;
    pub const UBOE: i32 = 7;
    pub const UB_RTP: i32 = 9;
}

/// The size of a communicator's name, with its NUL.
pub const NAME_BYTES: usize = 128;

/// `EndpointDesc`, which we only copy from a link to a channel.
pub type Endpoint = [u32; 40];

/// `CommLink`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CommLink {
    header: [u32; 4],
    pub endpoints: [Endpoint; 2],
    pub protocol: i32,
    rest: [u32; 31],
}
const _: () = assert!(size_of::<CommLink>() == 464);

/// `HcclChannelDesc`.
#[repr(C)]
pub struct ChannelDesc {
    header: [u32; 4],
    peer: u32,
    protocol: i32,
    endpoints: [Endpoint; 2],
    notifies: u32,
    memories: *const c_void,
    memory_count: u32,
    attributes: [u32; 32],
}
const _: () = assert!(size_of::<ChannelDesc>() == 496);

impl ChannelDesc {
    /// What `HcclChannelDescInit` leaves in a field that is not set.
    const UNSET: u32 = u32::MAX;

    pub fn new(peer: u32, protocol: i32, endpoints: Option<[Endpoint; 2]>, notifies: u32) -> Self {
        const VERSION: u32 = 1;
        const MAGIC: u32 = 0x0f0f_0f0f;
        Self {
            header: [VERSION, MAGIC, size_of::<Self>() as u32, 0],
            peer,
            protocol,
            endpoints: endpoints.unwrap_or([[Self::UNSET; _]; 2]),
            notifies,
            memories: std::ptr::null(),
            memory_count: 0,
            attributes: [Self::UNSET; _],
        }
    }
}

/// Declares the table of functions. Each returns an `HcclResult`, and handles are 64 bits.
macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        /// The functions of one `libhcomm`.
        #[derive(Clone)]
        #[allow(non_snake_case)]
        pub struct Functions {
            $(pub(crate) $name: unsafe extern "C" fn($($argument),*) -> i32,)*
        }

        impl Functions {
            /// Looks each function up with `find`. The error is the name of one that is missing.
            ///
            /// # Safety
            /// `find` returns HCCL's function of that name, which stays loaded.
            pub unsafe fn find(
                find: impl Fn(&str) -> Option<*const ()>,
            ) -> Result<Self, &'static str> {
                Ok(Self {$(
                    // SAFETY: the caller's promise, and the type is that in HCCL's header.
                    $name: unsafe {
                        std::mem::transmute::<*const (), unsafe extern "C" fn($($argument),*) -> i32>(
                            find(stringify!($name)).ok_or(stringify!($name))?,
                        )
                    },
                )*})
            }
        }
    };
}

functions! {
    HcclCommInitAll(u32, *const u32, *mut u64);
    HcclCommDestroy(u64);
    HcclGetRankId(u64, *mut u32);
    HcclGetRankSize(u64, *mut u32);
    HcclGetCommName(u64, *mut c_char);
    HcclGetCommAsyncError(u64, *mut i32);
    HcclGetHcclBuffer(u64, *mut u64, *mut u64);
    HcclRankGraphGetLayers(u64, *mut *const u32, *mut u32);
    HcclRankGraphGetInstSizeListByLayer(u64, u32, *mut *const u32, *mut u32);
    HcclRankGraphGetLinks(u64, u32, u32, u32, *mut *const CommLink, *mut u32);
    HcclThreadAcquire(u64, i32, u32, u32, *mut u64);
    HcclThreadAcquireWithStream(u64, i32, u64, u32, *mut u64);
    HcclThreadExportToCommEngine(u64, u32, *const u64, i32, *mut u64);
    HcclThreadResGetInfo(u64, u64, i32, u32, *mut u64);
    HcclChannelAcquire(u64, i32, *const ChannelDesc, u32, *mut u64);
    HcclChannelGetHcclBuffer(u64, u64, *mut u64, *mut u64);
    HcommThreadNotifyRecordOnThread(u64, u64, u32);
    HcommThreadNotifyWaitOnThread(u64, u32, u32);
}
