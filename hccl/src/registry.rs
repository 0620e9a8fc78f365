//! The table of the communicators that C callers hold, by handle.

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use aicpu_host::runtime::StreamHandle;
use aicpu_host::{Communicator, Device, Stream, foreign};
use parking_lot::Mutex;

use crate::ffi::{Code, Result, ensure};
use crate::platform::platform;
use crate::streams;

/// A communicator's handle. Handles are never reused, so a stale one is always detected.
pub type HcclComm = u64;

const NAME_BYTES: usize = 128;

/// Starts above the small numbers that a caller might pass by mistake.
static NEXT_HANDLE: AtomicU64 = AtomicU64::new(0xCC1_0000);
static COMMUNICATORS: Mutex<BTreeMap<HcclComm, Arc<Comm>>> = Mutex::new(BTreeMap::new());

/// One rank of a communicator.
// Fields drop in order, and the extension must be dropped before the communicator that it uses.
pub struct Comm {
    extension: OnceLock<Box<dyn Any + Send + Sync>>,
    communicator: Communicator,
    /// The name is the same on every rank, and shorter than 128 bytes.
    pub name: CString,
    in_process: Option<InProcess>,
}

/// What a communicator has in place of the platform, if a Rust program made it on its own virtual NPU.
pub struct InProcess {
    pub ccl_kernel: &'static [u8],
    /// The wrappers of the streams that it has been given, by handle.
    pub streams: Mutex<BTreeMap<u64, Stream>>,
}

impl Deref for Comm {
    type Target = Communicator;

    fn deref(&self) -> &Communicator {
        &self.communicator
    }
}

impl Comm {
    /// Wraps the caller's `aclrtStream`, which must be on this rank's device.
    pub fn stream(&self, handle: u64) -> Result<Stream> {
        let Some(InProcess { streams, .. }) = &self.in_process else {
            return streams::wrap(self.device(), handle);
        };
        if let Some(known) = streams.lock().get(&handle) {
            return Ok(known.clone());
        }
        // SAFETY: it is the hosted rank's stream, which is destroyed only when it has no work.
        let new = unsafe { foreign::stream(Box::new(()), self.device(), StreamHandle(handle)) }?;
        Ok(streams.lock().entry(handle).or_insert(new).clone())
    }

    /// The bytes of `libccl_kernel.so`.
    pub fn ccl_kernel(&self) -> &'static [u8] {
        self.in_process.as_ref().map_or_else(|| platform().ccl_kernel, |own| own.ccl_kernel)
    }

    /// Returns the state that a higher layer keeps with this communicator, and creates it on first
    /// use. Every call must name the same type.
    pub fn extension<T: Any + Default + Send + Sync>(&self) -> &T {
        let extension = self.extension.get_or_init(|| Box::new(T::default()));
        extension.downcast_ref().expect("only one type is used as an extension")
    }
}

/// Looks up a handle. Keep the result only for the length of a call, because `HcclCommDestroy`
/// refuses a communicator that is in use.
pub fn communicator(handle: HcclComm) -> Result<Arc<Comm>> {
    ensure!(handle != 0, Ptr, "the communicator is null");
    COMMUNICATORS.lock().get(&handle).cloned().ok_or_else(|| {
        Code::Para.because(format!("{handle:#x} is not a communicator, or has been destroyed"))
    })
}

/// Chooses the name of a new communicator, and checks that no other on `device` has it.
pub fn unique_name(device: &Device, chosen: Option<CString>, default: String) -> Result<CString> {
    let name = chosen.unwrap_or_else(|| CString::new(default).expect("a default name has no NUL"));
    let (fits, device) = (name.count_bytes() < NAME_BYTES, device.ordinal());
    ensure!(fits, Para, "the name {name:?} must be shorter than {NAME_BYTES} bytes");
    let unused = find(&name, Some(device)).is_none();
    ensure!(unused, Para, "device {device} has a communicator {name:?} already");
    Ok(name)
}

/// Finds a communicator by name. If the thread has a current device, only that one is searched.
pub fn handle_by_name(name: &CStr) -> Result<HcclComm> {
    find(name, (platform().current_device)().ok().map(|device| device.0))
        .ok_or_else(|| Code::NotFound.because(format!("there is no communicator {name:?}")))
}

fn find(name: &CStr, device: Option<u32>) -> Option<HcclComm> {
    let matches = |comm: &Comm| {
        *comm.name == *name && device.is_none_or(|device| comm.device().ordinal() == device)
    };
    COMMUNICATORS.lock().iter().find(|(_, comm)| matches(comm)).map(|(&handle, _)| handle)
}

pub fn insert(communicator: Communicator, name: CString) -> HcclComm {
    insert_with(communicator, name, None)
}

pub fn insert_with(
    communicator: Communicator,
    name: CString,
    in_process: Option<InProcess>,
) -> HcclComm {
    let handle = NEXT_HANDLE.fetch_add(1, Ordering::Relaxed);
    let comm = Comm { extension: OnceLock::new(), communicator, name, in_process };
    COMMUNICATORS.lock().insert(handle, Arc::new(comm));
    handle
}

/// Removes a communicator and returns the last reference to it. Dropping that can block, so it must
/// happen outside the table's lock.
pub fn remove(handle: HcclComm) -> Result<Arc<Comm>> {
    let comm = communicator(handle)?;
    let mut all = COMMUNICATORS.lock();
    let removed = Arc::strong_count(&comm) <= 2 && all.remove(&handle).is_some();
    ensure!(removed, Again, "another thread is using the communicator");
    Ok(comm)
}

/// Destroys every communicator. The embedding library calls this before it shuts its runtime down.
pub fn destroy_all_communicators() {
    let all = std::mem::take(&mut *COMMUNICATORS.lock());
    drop(all);
}
