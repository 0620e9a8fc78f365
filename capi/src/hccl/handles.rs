//! The communicators that C callers hold.

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::CString;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use aicpu_host::{Communicator, Stream};
use parking_lot::Mutex;

use super::{Code, Result, present};
use crate::streams;

/// An `HcclComm`: a number that is never used again, so that a stale one names nothing.
pub type Handle = u64;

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
        streams::adopt(self.device(), handle).map_err(|error| Code::Para.because(error))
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
