//! Resolves a call's handles, and adopts a communicator when it is first used.

use std::ffi::c_void;
use std::sync::OnceLock;

use aicpu_host::{Communicator, Device, Kernel, Options, Stream, Transport};
use parking_lot::Mutex;

use super::communicators::{self, Adopted};
use super::streams;
use super::vendor::Vendor;
use crate::ensure;
use crate::ffi::{HcclComm, Result};
use crate::standard::{CallKind, Handles, Rank, group};

/// A shared library whose operators run on the vendor's communicators.
pub struct Library {
    pub kernel: fn() -> Kernel,
}

impl Handles for Library {
    unsafe fn resolve(
        &self,
        comm: HcclComm,
        stream: u64,
        kind: CallKind,
    ) -> Result<(Rank, Stream)> {
        ensure!(comm != 0, Ptr, "the communicator is null");
        ensure!(stream != 0, Ptr, "the stream is null");
        let vendor = vendor()?;
        // If it were queued at once, a message would block the others of its group.
        ensure!(
            kind != CallKind::SendRecv || group::is_open() || !vendor.is_in_group(),
            NotSupport,
            "this library cannot add a message to a group that its own HcclGroupStart has not \
             opened: use HcclBatchSendRecv, or put aicpu's libhccl.so before libhcomm.so"
        );
        // SAFETY: the caller guarantees both handles, and opening `vendor` registered the callback.
        unsafe {
            if !vendor.mark(comm)? {
                communicators::forget(comm);
            }
            let adopted = match communicators::get(comm) {
                Some(adopted) => adopted,
                None => self.adopt(vendor, comm, stream, kind)?,
            };
            let stream = streams::wrap(adopted.device(), stream)?;
            Ok((adopted, stream))
        }
    }
}

impl Library {
    /// # Safety
    /// As for [`Handles::resolve`].
    unsafe fn adopt(
        &self,
        vendor: &Vendor,
        comm: HcclComm,
        stream: u64,
        kind: CallKind,
    ) -> Result<Adopted> {
        let (device, options) = (Device::current(&vendor.runtime)?, Options::from_env()?);
        if options != options.clone().transport(Transport::Hosted) {
            ensure!(
                kind == CallKind::Collective && !vendor.is_in_group(),
                NotSupport,
                "unless AICPU_TRANSPORT is hosted, a communicator's first call waits for every \
                 rank, so it must be a collective, outside a group"
            );
            // SAFETY: the caller guarantees it, and the stream outlives this call.
            unsafe { device.borrow_stream(stream as *mut c_void) }?.synchronize()?;
        }
        let (handle, kernel) = (comm as *mut c_void, (self.kernel)());
        // SAFETY: the table drops the result before the vendor's is destroyed, or never uses it again.
        let adopted = unsafe { Communicator::adopt(&device, handle, &kernel, &options) }?;
        Ok(communicators::insert(comm, adopted))
    }
}

/// Opens the vendor's libraries on first use. A failure is tried again by the next call.
fn vendor() -> Result<&'static Vendor> {
    static VENDOR: OnceLock<Vendor> = OnceLock::new();
    static OPENING: Mutex<()> = Mutex::new(());
    let _turn = VENDOR.get().is_none().then(|| OPENING.lock());
    if let Some(vendor) = VENDOR.get() {
        return Ok(vendor);
    }
    let opened = Vendor::open(streams::on_state, communicators::on_state)?;
    Ok(VENDOR.get_or_init(|| opened))
}
