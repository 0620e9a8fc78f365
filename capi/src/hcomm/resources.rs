//! What a communicator keeps for its custom operators, and the handles that name it.

use std::collections::BTreeMap;
use std::sync::Arc;

use aicpu_host::ThreadId;
use aicpu_host::custom::{Attachment, Registered};
use aicpu_shared::hcomm::Handle;
use parking_lot::Mutex;

use super::contexts::Contexts;
use super::memories::Channel;
use super::rank_graph::Answers;
use crate::hccl::{self, Code, Comm, Result, communicator, present};

/// The communicator of each thread, since a primitive names none.
static OWNERS: Mutex<BTreeMap<Handle, hccl::Handle>> = Mutex::new(BTreeMap::new());

// Fields drop in order: the attachment waits for the kernels that use the rest.
#[derive(Default)]
pub struct Resources {
    attachment: Mutex<Option<Arc<Attachment>>>,
    threads: Mutex<Vec<Handle>>,
    pub channels: Mutex<BTreeMap<Handle, Arc<Channel>>>,
    /// By handle.
    pub registered: Mutex<BTreeMap<u64, Registered>>,
    pub contexts: Mutex<Contexts>,
    pub answers: Mutex<Answers>,
}

impl Drop for Resources {
    fn drop(&mut self) {
        let mut owners = OWNERS.lock();
        self.threads.get_mut().iter().for_each(|thread| _ = owners.remove(thread));
    }
}

pub fn of(comm: &Comm) -> &Resources {
    comm.resources()
}

pub fn attachment(comm: &Comm) -> Result<Arc<Attachment>> {
    let mut kept = of(comm).attachment.lock();
    if let Some(attachment) = &*kept {
        return Ok(attachment.clone());
    }
    let attachment = Attachment::new(comm, comm.name.to_bytes(), super::DEVICE_LIBRARY)?;
    Ok(kept.insert(Arc::new(attachment)).clone())
}

/// Gives the handles of the threads that `acquire` takes from the communicator `owner`.
pub fn add_threads(
    owner: hccl::Handle,
    acquire: impl FnOnce(&Comm) -> Result<Vec<ThreadId>>,
) -> Result<Vec<Handle>> {
    let comm = communicator(owner)?;
    let place = attachment(&comm)?.place;
    let handles =
        Vec::from_iter(acquire(&comm)?.into_iter().map(|id| Handle::of_thread(place, id)));
    let mut owners = OWNERS.lock();
    let new = handles.iter().filter(|&&handle| owners.insert(handle, owner).is_none());
    of(&comm).threads.lock().extend(new);
    Ok(handles)
}

pub fn thread(handle: Handle) -> Result<(Arc<Comm>, ThreadId)> {
    present("the thread", (handle.0 != 0).then_some(()))?;
    let owner = OWNERS.lock().get(&handle).copied();
    let comm = owner.and_then(|owner| communicator(owner).ok()).ok_or_else(|| {
        Code::NotFound.because(format!("{:#x} is no thread, or its communicator is gone", handle.0))
    })?;
    Ok((comm, handle.thread()))
}

pub fn channel(comm: &Comm, handle: Handle) -> Result<Arc<Channel>> {
    present("the channel", (handle.0 != 0).then_some(()))?;
    of(comm).channels.lock().get(&handle).cloned().ok_or_else(|| {
        Code::NotFound.because(format!("{:#x} is no channel of this communicator", handle.0))
    })
}
