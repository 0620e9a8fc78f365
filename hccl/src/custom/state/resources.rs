//! A communicator's resources for custom operators, and their lookup by handle.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::CString;
use std::sync::Arc;

use aicpu_host::custom::{Attachment, ChannelEnd, Registered};
use aicpu_host::{Engine, ThreadId};
use aicpu_shared::hcomm::Handle;
use parking_lot::Mutex;

use super::{channel::Channel, context::Context, links::Link};
use crate::ffi::{Code, Result, ensure};
use crate::registry::{Comm, HcclComm, communicator};

/// The communicator that owns each thread. A primitive is given a thread, but no communicator.
static OWNERS: Mutex<BTreeMap<Handle, HcclComm>> = Mutex::new(BTreeMap::new());

// Fields drop in order. The attachment is first, because it waits for the kernels that use the rest.
#[derive(Default)]
pub struct Resources {
    attachment: Mutex<Option<Arc<Attachment>>>,
    threads: Mutex<Vec<Handle>>,
    pub channels: Mutex<BTreeMap<Handle, Arc<Channel>>>,
    pub exchange: Mutex<Exchange>,
    /// The thread of `HcclDedicatedThreadAcquire`.
    pub dedicated: Mutex<Option<Handle>>,
    /// The memory that this rank has registered, by its `HcclMemHandle`.
    pub registered: Mutex<BTreeMap<u64, Registered>>,
    /// The engine contexts, by tag and engine.
    pub contexts: Mutex<HashMap<(CString, Engine), Context>>,
    /// The links that rank graph calls have returned pointers to, by layer, source and destination.
    pub links: Mutex<BTreeMap<[u32; 3], Box<Link>>>,
    /// The lists that rank graph calls have returned pointers to.
    pub lists: Mutex<BTreeSet<Vec<u32>>>,
}

/// The information that ranks swap as they acquire a channel.
#[derive(Default)]
pub struct Exchange {
    /// What the next `HcclChannelAcquire` offers.
    pub own: Vec<u8>,
    /// The channel last acquired to each peer, until that peer's information has been read.
    pub unread: BTreeMap<u32, ChannelEnd>,
}

impl Drop for Resources {
    fn drop(&mut self) {
        let mut owners = OWNERS.lock();
        self.threads.get_mut().iter().for_each(|thread| _ = owners.remove(thread));
    }
}

pub fn of(comm: &Comm) -> &Resources {
    comm.extension()
}

/// Returns the communicator's entry in the device's `libccl_kernel`, and creates it on first use.
pub fn attachment(comm: &Comm) -> Result<Arc<Attachment>> {
    let mut cached = of(comm).attachment.lock();
    if let Some(attachment) = &*cached {
        return Ok(attachment.clone());
    }
    // SAFETY: whoever made the communicator vouches for the library.
    let attachment = unsafe { Attachment::new(comm, comm.name.to_bytes(), comm.ccl_kernel()) }?;
    Ok(cached.insert(Arc::new(attachment)).clone())
}

/// Takes threads from the communicator `owner` with `acquire`, and returns their handles.
pub fn add_threads(
    owner: HcclComm,
    acquire: impl FnOnce(&Comm) -> Result<Vec<ThreadId>>,
) -> Result<Vec<Handle>> {
    let comm = communicator(owner)?;
    let comm_index = attachment(&comm)?.comm_index;
    let handles =
        Vec::from_iter(acquire(&comm)?.into_iter().map(|id| Handle::of_thread(comm_index, id)));
    let mut owners = OWNERS.lock();
    let new = handles.iter().filter(|&&handle| owners.insert(handle, owner).is_none());
    of(&comm).threads.lock().extend(new);
    Ok(handles)
}

/// Looks up a `ThreadHandle`.
pub fn thread(handle: Handle) -> Result<(Arc<Comm>, ThreadId)> {
    ensure!(handle.0 != 0, Ptr, "the thread is null");
    let owner = OWNERS.lock().get(&handle).copied();
    let comm = owner.and_then(|owner| communicator(owner).ok()).ok_or_else(|| {
        Code::NotFound.because(format!("{:#x} is not a thread of a live communicator", handle.0))
    })?;
    Ok((comm, handle.thread()))
}

/// Looks up a `ChannelHandle`.
pub fn channel(comm: &Comm, handle: Handle) -> Result<Arc<Channel>> {
    ensure!(handle.0 != 0, Ptr, "the channel is null");
    of(comm).channels.lock().get(&handle).cloned().ok_or_else(|| {
        Code::NotFound.because(format!("{:#x} is not a channel of this communicator", handle.0))
    })
}
