//! The communicators that C callers hold.

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use aicpu_host::{Communicator, Device, Stream};
use parking_lot::Mutex;

use super::{Code, Result, present};
use crate::process::CURRENT_DEVICE;
use crate::streams;

/// An `HcclComm`: a number that is never used again, so that a stale one names nothing.
pub type Handle = u64;

const NAME_BYTES: usize = 128;

/// Above the small numbers that a caller might pass by mistake.
static NEXT: AtomicU64 = AtomicU64::new(0xCC1_0000);
static COMMUNICATORS: Mutex<BTreeMap<Handle, Arc<Comm>>> = Mutex::new(BTreeMap::new());

/// One rank of a communicator.
// Fields drop in order: the resources before the communicator that they are of.
pub struct Comm {
    resources: OnceLock<Box<dyn Any + Send + Sync>>,
    communicator: Communicator,
    /// The same on every rank, and shorter than 128 bytes.
    pub name: CString,
}

impl Deref for Comm {
    type Target = Communicator;

    fn deref(&self) -> &Communicator {
        &self.communicator
    }
}

impl Comm {
    /// The caller's `aclrtStream`, which must be on this rank's device.
    pub fn stream(&self, handle: u64) -> Result<Stream> {
        present("the stream", (handle != 0).then_some(()))?;
        Ok(streams::adopt(self.device(), handle)?)
    }

    /// What custom operators have acquired. It is made on first use, and is always of one type.
    pub fn resources<T: Any + Default + Send + Sync>(&self) -> &T {
        let resources = self.resources.get_or_init(|| Box::new(T::default()));
        resources.downcast_ref().expect("there is one type of resources")
    }
}

/// Hold it only during a call: `HcclCommDestroy` refuses a communicator that is in use.
pub fn communicator(handle: Handle) -> Result<Arc<Comm>> {
    present("the communicator", (handle != 0).then_some(()))?;
    COMMUNICATORS.lock().get(&handle).cloned().ok_or_else(|| {
        Code::Para.because(format!("{handle:#x} is no communicator, or has been destroyed"))
    })
}

/// The name for a new communicator on `device`, where no other may have it.
pub fn new_name(device: &Device, chosen: Option<CString>, default: String) -> Result<CString> {
    let name =
        chosen.unwrap_or_else(|| CString::new(default).expect("it is made of names and numbers"));
    if name.count_bytes() >= NAME_BYTES {
        return Err(Code::Para
            .because(format!("the name {name:?} must be shorter than {NAME_BYTES} bytes")));
    }
    match find(&name, Some(device.ordinal())) {
        Some(_) => Err(Code::Para
            .because(format!("device {} has a communicator {name:?} already", device.ordinal()))),
        None => Ok(name),
    }
}

/// The one on this thread's device, if the thread has a device.
pub fn named(name: &CStr) -> Result<Handle> {
    find(name, CURRENT_DEVICE.get().map(|device| device.0))
        .ok_or_else(|| Code::NotFound.because(format!("there is no communicator {name:?}")))
}

fn find(name: &CStr, device: Option<u32>) -> Option<Handle> {
    let fits = |comm: &Comm| {
        *comm.name == *name && device.is_none_or(|device| comm.device().ordinal() == device)
    };
    COMMUNICATORS.lock().iter().find(|(_, comm)| fits(comm)).map(|(&handle, _)| handle)
}

pub fn insert(communicator: Communicator, name: CString) -> Handle {
    let handle = NEXT.fetch_add(1, Ordering::Relaxed);
    let comm = Comm { resources: OnceLock::new(), communicator, name };
    COMMUNICATORS.lock().insert(handle, Arc::new(comm));
    handle
}

/// Gives the last reference, so that it is dropped outside the table's lock.
pub fn remove(handle: Handle) -> Result<Arc<Comm>> {
    let comm = communicator(handle)?;
    let mut all = COMMUNICATORS.lock();
    if Arc::strong_count(&comm) > 2 || all.remove(&handle).is_none() {
        return Err(Code::Again.because("another thread is using the communicator"));
    }
    Ok(comm)
}

pub fn forget() {
    let all = std::mem::take(&mut *COMMUNICATORS.lock());
    drop(all);
}
