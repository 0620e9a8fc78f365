//! Turns the handles and pointers of a call into a communicator, a stream and buffers.

use std::ffi::CStr;
use std::sync::OnceLock;

use aicpu_host::{Buffer, Communicator, Element, Stream};

use super::tensors;
use crate::adopted::{Library, Symbol};
use crate::ffi::{HcclComm, Result};
use crate::standard::arguments::{Role, UserBuffer};
use crate::standard::{CallKind, Handles, Rank};

/// What a function's condition knows of the communicator, which it must not adopt.
pub struct Membership([u32; 2]);

impl Membership {
    /// Returns `None` if the vendor refuses the handle.
    ///
    /// # Safety
    /// `comm` is null, or a communicator that has not been destroyed.
    pub unsafe fn of(comm: HcclComm) -> Option<Self> {
        type Query = unsafe extern "C" fn(HcclComm, &mut u32) -> u32;
        static QUERIES: OnceLock<Option<[Query; 2]>> = OnceLock::new();
        // SAFETY: that is the type of both functions.
        let find = |name| Symbol::of_vendor(name).ok().map(|found| unsafe { found.cast() });
        let queries =
            QUERIES.get_or_init(|| Some([find(c"HcclGetRankId")?, find(c"HcclGetRankSize")?]));
        let ([rank, ranks], mut found) = ((*queries)?, [0; 2]);
        // SAFETY: the caller guarantees it.
        let is_known = unsafe { rank(comm, &mut found[0]) == 0 && ranks(comm, &mut found[1]) == 0 };
        is_known.then_some(Self(found))
    }

    pub fn rank(&self) -> u32 {
        self.0[0]
    }

    pub fn ranks(&self) -> u32 {
        self.0[1]
    }
}

/// Looks up the communicator and the stream of a call of `function`.
///
/// # Safety
/// As for [`Handles::resolve`].
pub unsafe fn begin(
    library: &Library,
    function: &str,
    comm: HcclComm,
    stream: u64,
) -> Result<(Rank, Stream)> {
    let kind = match function {
        "HcclSend" | "HcclRecv" => CallKind::SendRecv,
        _ => CallKind::Collective,
    };
    // SAFETY: the caller guarantees it.
    unsafe { library.resolve(comm, stream, kind) }
}

/// Borrows the buffer of the argument `name`.
///
/// # Safety
/// The program keeps `len` elements at `address` until the operation has run.
pub unsafe fn buffer<T: Element>(
    name: &'static str,
    address: u64,
    len: u64,
    comm: &Communicator,
) -> Result<Buffer<T>> {
    tensors::check_next(name, len, T::DATA_TYPE)?;
    UserBuffer::aligned(Role::Named(name), address, len, T::DATA_TYPE)?.on(comm)
}

/// Converts a name that ends with a NUL.
pub const fn c_name(name: &str) -> &CStr {
    match CStr::from_bytes_with_nul(name.as_bytes()) {
        Ok(name) => name,
        Err(_) => panic!("a name must end with its only NUL"),
    }
}
