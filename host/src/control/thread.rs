//! One thread: a stream, its notifies, and the kernel's state for it.

use std::sync::Arc;

use aicpu_shared::control::{OpenThread, ThreadDescriptor, layout};
use aicpu_shared::launch::{Range, Stamp};
use zerocopy::IntoBytes;

use super::hosting::{HostedThread, native_only};
use super::jetties::Jetties;
use super::{Context, Engine, StreamType};
use crate::device::{Notify, RawStream, Region};
use crate::runtime::Side;
use crate::{Device, Error, NotifyIndex, Result, Soc, Stream, ThreadId, require};

/// Who a thread belongs to, which decides who frees it and which quota it counts against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// The built-in operators.
    Operators,
    /// The caller of `Threads::alloc`.
    Caller,
    /// The communicator, which hands it out for this engine.
    Pool(Engine),
    /// The communicator, for a thread that wraps a user's stream.
    Master,
}

/// A thread's stream. The host fills one kind, and the kernel the other.
pub enum Queue {
    Host(Stream),
    Device(RawStream),
    /// HCCL fills it for the kernel, and has its notifies.
    Hosted(HostedThread),
}

impl Queue {
    /// Creates the queue of a thread that is to have so many `notifies`.
    pub fn new(context: &Context, stream_type: StreamType, notifies: u32) -> Result<Self> {
        match (stream_type, &context.hosting) {
            (StreamType::Online, _) => context.device.stream().map(Self::Host),
            (_, Some(hosting)) => hosting.thread(notifies).map(Self::Hosted),
            (_, None) => RawStream::new(&context.device, Side::Device).map(Self::Device),
        }
    }
}

pub struct Thread {
    pub id: ThreadId,
    pub owner: Owner,
    pub queue: Queue,
    /// They drop after the queue, whose doorbells name them.
    pub(super) jetties: Jetties,
    /// A hosted thread has none of ours.
    pub notifies: Vec<Arc<Notify>>,
    /// Whether the last notify is the extra one that an A5's AICPU thread has for signalling with
    /// the host.
    has_host_notify: bool,
    /// The notify with which the kernel library joins an AICPU thread to the main one at the end of
    /// a launch. Kernels cannot name it, and it counts against no quota.
    pub joined: Option<Arc<Notify>>,
    /// The memory in which the kernel keeps this thread's state, once the thread is open there.
    kernel_state: Option<Region>,
}

impl Thread {
    pub fn new(
        device: &Device,
        id: ThreadId,
        owner: Owner,
        queue: Queue,
        notifies: u32,
    ) -> Result<Self> {
        let has_host_notify = device.soc() == Soc::A5
            && matches!(queue, Queue::Device(_))
            && owner != Owner::Operators;
        let is_joined = matches!(queue, Queue::Device(_)) && id.slot() != 0;
        let joined = is_joined.then(|| Notify::new(device, Side::Device)).transpose()?;
        let mut thread = Self {
            id,
            owner,
            queue,
            jetties: Jetties::default(),
            notifies: Vec::new(),
            has_host_notify,
            joined,
            kernel_state: None,
        };
        if !matches!(thread.queue, Queue::Hosted(_)) {
            thread.notifies = thread.new_notifies(device, notifies)?;
        }
        if has_host_notify {
            thread.notifies.push(Notify::new(device, Side::Host)?);
        }
        Ok(thread)
    }

    pub fn side(&self) -> Side {
        match self.queue {
            Queue::Host(_) => Side::Host,
            Queue::Device(_) | Queue::Hosted(_) => Side::Device,
        }
    }

    fn new_notifies(&self, device: &Device, count: u32) -> Result<Vec<Arc<Notify>>> {
        (0..count).map(|_| Notify::new(device, self.side())).collect()
    }

    pub fn notify_count(&self) -> u32 {
        match &self.queue {
            Queue::Hosted(thread) => thread.notifies,
            _ => self.notifies.len() as u32,
        }
    }

    /// How many notifies the thread has, not counting an A5's extra one for the host.
    pub fn ordinary_notifies(&self) -> u32 {
        self.notify_count() - u32::from(self.has_host_notify)
    }

    pub fn notify(&self, NotifyIndex(index): NotifyIndex) -> Result<Arc<Notify>> {
        if let Queue::Hosted(_) = self.queue {
            return Err(native_only("the host's use of an AICPU thread's notify"));
        }
        let (id, count) = (self.id.0, self.notifies.len());
        require!(
            (index as usize) < count,
            "thread {id:#x} has {count} notifies, so none has index {index}"
        );
        Ok(self.notifies[index as usize].clone())
    }

    pub fn host_stream(&self) -> Result<Stream> {
        match &self.queue {
            Queue::Host(stream) => Ok(stream.clone()),
            _ => Err(Error::Unsupported(format!(
                "thread {:#x} is an AICPU thread: only a kernel queues its tasks",
                self.id.0
            ))),
        }
    }

    /// Whether the kernel knows this thread.
    pub fn is_open(&self) -> bool {
        self.kernel_state.is_some()
    }

    /// Frees the kernel's state for this thread, which the kernel has closed.
    pub fn mark_closed(&mut self) {
        self.kernel_state = None;
    }

    /// Adds `more` notifies, and tells the kernel if the thread is open.
    pub fn supplement(&mut self, context: &Context, more: u32) -> Result {
        if let Queue::Hosted(thread) = &mut self.queue {
            return thread.grow(thread.notifies + more).and_then(|()| self.open(context));
        }
        let (at, before) = (self.ordinary_notifies() as usize, self.notifies.clone());
        let new = self.new_notifies(&context.device, more)?;
        self.notifies.splice(at..at, new);
        if self.is_open() {
            self.open(context).inspect_err(|_| self.notifies = before)
        } else {
            Ok(())
        }
    }

    pub fn unique_id(&self, context: &Context) -> Result<Vec<u8>> {
        if let Queue::Hosted(_) = self.queue {
            return Err(native_only("the unique id of an AICPU thread"));
        }
        let state = self.kernel_state.as_ref().map_or(Range { address: 0, len: 0 }, Region::range);
        Ok(self.descriptor(context, state)?.split_off(size_of::<Stamp>()))
    }

    fn descriptor(&self, context: &Context, state: Range) -> Result<Vec<u8>> {
        let ids_of = |own: &RawStream| own.device.call(|calls, id| calls.queue_ids(id, own.handle));
        let (ids, stream_type) = match &self.queue {
            Queue::Host(stream) => (ids_of(&stream.inner.raw)?, StreamType::Online),
            Queue::Device(stream) => (ids_of(stream)?, StreamType::Device),
            Queue::Hosted(_) => (Default::default(), StreamType::Device),
        };
        let header = ThreadDescriptor {
            stamp: ThreadDescriptor::STAMP,
            stream_type: stream_type as u32,
            notify_load: (self.side() == Side::Device).into(),
            device: context.device.physical_id().0,
            notifies: self.notify_count(),
            stream_id: ids.stream,
            sq_id: ids.sq,
            cq_id: ids.cq,
            logical_cq_id: ids.logical_cq,
            state,
        };
        let notifies =
            self.notifies.iter().map(|notify| notify.descriptor(&context.device, context.rank));
        Ok([header.as_bytes(), notifies.collect::<Result<Vec<_>>>()?.as_bytes()].concat())
    }

    /// Opens this thread in the kernel. If it is open already, its state moves to new memory.
    pub fn open(&mut self, context: &Context) -> Result {
        let hccl_thread = match (&self.queue, &context.hosting) {
            (Queue::Hosted(thread), _) => thread.handle(),
            (_, Some(_)) => return Err(native_only("exporting a host thread to the AICPU")),
            (_, None) => 0,
        };
        let table_end =
            (layout::THREAD_BYTES + 4 * u64::from(self.notify_count())).next_multiple_of(64);
        let trace = if context.kernel.kernel.is_traced() { layout::TRACE_BYTES } else { 0 };
        let state = Region::allocate(&context.device, table_end + trace)?;
        let mut descriptor = self.descriptor(context, state.range())?;
        if let Some(joined) = &self.joined {
            descriptor.extend(joined.descriptor(&context.device, context.rank)?.as_bytes());
        }
        let descriptor = Region::with_bytes(&context.device, &descriptor)?;
        context.control(&OpenThread {
            id: self.id,
            descriptor: descriptor.address,
            hccl_thread,
        })?;
        self.kernel_state = Some(state);
        Ok(())
    }
}
