//! A communicator that HCCL made, as the hosted transport uses it: its threads, and the hand-over
//! between a user's stream and a kernel.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use aicpu_runtime::hcomm::{HcclComm, engine};
use aicpu_shared::hosted::{DONE, FIRST_NOTIFY, GO};
use parking_lot::Mutex;

use crate::device::{Event, KeepAlive, Lock, RawStream, Region, StreamInner};
use crate::runtime::{self, FunctionHandle, StreamTask};
use crate::{Device, Error, Result, Soc, Timeout};

/// HCCL's limit on the notifies of a thread, less those that we keep.
const MAX_NOTIFIES: u32 = 64 - FIRST_NOTIFY;
/// HCCL's operators ask for this many notifies on a user's stream. It exports only those that the
/// stream had at its first export, so asking for fewer could break them.
const STREAM_NOTIFIES: u32 = 3;
/// `HCCL_E_NOT_SUPPORT`
const NOT_SUPPORTED: i32 = 5;

/// The error for something that only the native transport can do.
pub fn native_only(what: &str) -> Error {
    Error::Unsupported(format!("the hosted transport does not support {what}"))
}

/// An `HcclComm`, and the device that it is on.
pub struct Hccl {
    comm: HcclComm,
    pub device: Device,
    /// Whether dropping this destroys the communicator.
    is_owned: bool,
    /// What HCCL's queues may still use after a failure. We cannot stop those.
    stranded: Mutex<Vec<KeepAlive>>,
}

impl Hccl {
    pub fn new(comm: HcclComm, device: &Device, is_owned: bool) -> Self {
        Self { comm, device: device.clone(), is_owned, stranded: Mutex::default() }
    }

    pub fn call<T>(&self, call: impl FnOnce(&HcclComm) -> runtime::Result<T>) -> Result<T> {
        self.device.call(|runtime, id| runtime.make_current(id))?;
        call(&self.comm).map_err(|error| match error.code {
            NOT_SUPPORTED => Error::Unsupported(format!("HCCL does not support this: {error}")),
            _ => Error::runtime(self.device.ordinal(), error),
        })
    }
}

impl Drop for Hccl {
    fn drop(&mut self) {
        // SAFETY: we own the communicator, and this is its last use.
        #[allow(unsafe_code)]
        let destroy = || self.call(|comm| unsafe { comm.destroy() }).map_err(Error::warn_if_lost);
        if !self.is_owned || self.device.is_inherited() || destroy().is_err() {
            std::mem::forget(std::mem::take(self.stranded.get_mut()));
        }
    }
}

/// One of HCCL's AICPU threads, and how many notifies it has for kernels.
#[derive(Clone, Copy)]
struct Acquired {
    handle: u64,
    notifies: u32,
}

/// HCCL never frees a thread, so the ones that we have finished with are used again.
#[derive(Default)]
struct Pool {
    acquired: usize,
    spare: Vec<Acquired>,
}

/// What one rank has of HCCL's.
pub struct Hosting {
    /// The communicator's name as a C string, for the kernel.
    pub name: Region,
    pool: Lock<Pool>,
    /// The main thread, as host threads name it.
    main: u64,
    /// On A5, the stream on which HCCL's operators launch their kernels, and an event to hold it.
    side_stream: Option<(RawStream, Arc<Event>)>,
    has_failed: AtomicBool,
    pub hccl: Hccl,
}

impl Hosting {
    /// Acquires the main thread. That makes HCCL load its library on the device, which must happen
    /// before our kernel is loaded.
    pub fn new(hccl: Hccl) -> Result<Arc<Self>> {
        let (device, mut pool) = (&hccl.device, Pool::default());
        let name = Region::with_bytes(device, hccl.call(HcclComm::name)?.as_bytes_with_nul())?;
        // Graphs keep the main thread's handle, so it gets all the notifies that it may ever need.
        let first = pool.acquire(&hccl, MAX_NOTIFIES)?;
        pool.spare.push(first);
        let main = hccl.call(|comm| comm.export(first.handle, engine::CPU_TS))?;
        let side_stream = (device.soc() == Soc::A5).then(|| {
            let thread = hccl.call(|comm| comm.acquire_threads(engine::CPU, 1, 1))?[0];
            let handle = hccl.call(|comm| comm.stream_of(thread))?;
            Ok((RawStream { device: device.clone(), handle, owned: false }, Event::new(device)?))
        });
        let (side_stream, has_failed) = (side_stream.transpose()?, false.into());
        let pool = Lock::new(device.runtime(), pool);
        Ok(Arc::new(Self { hccl, name, pool, main, side_stream, has_failed }))
    }

    /// Takes a thread that has at least `notifies` notifies. The first one is the main thread.
    pub fn thread(self: &Arc<Self>, notifies: u32) -> Result<HostedThread> {
        if notifies > MAX_NOTIFIES {
            return Err(native_only(&format!("more than {MAX_NOTIFIES} notifies on a thread")));
        }
        let mut pool = self.pool.lock();
        let spare = pool.spare.iter().position(|spare| spare.notifies >= notifies);
        let spare = spare.map(|index| pool.spare.remove(index));
        let acquired = spare.map_or_else(|| pool.acquire(&self.hccl, notifies), Ok);
        Ok(HostedThread { hosting: self.clone(), acquired: acquired?, notifies })
    }

    /// Queues an operation: the start of the main thread, the kernel, and a wait for that thread.
    pub fn enqueue_operation(
        self: &Arc<Self>,
        stream: &StreamInner,
        (function, mut block): (FunctionHandle, Vec<u8>),
        limit: Timeout,
        held: Vec<KeepAlive>,
    ) -> Result {
        let (hccl, handle) = (&self.hccl, stream.raw.handle);
        let thread =
            hccl.call(|comm| comm.stream_thread(engine::CPU_TS, handle, STREAM_NOTIFIES))?;
        block.extend(hccl.call(|comm| comm.export(thread, engine::AICPU_TS))?.to_le_bytes());
        let held = Arc::new(InUse { hosting: self.clone(), held }) as KeepAlive;
        stream.enqueue_with(|| hccl.call(|comm| comm.record(thread, self.main, GO)), [])?;
        let launch = StreamTask::Launch { function, block: &block, limit: Timeout::Never };
        stream.enqueue(launch, [held.clone()])?;
        // On A5 our threads are also those of HCCL's operators, whose kernels run ahead of the
        // user's stream. A later one must not queue its tasks before ours, which it would block.
        if let Some((side_stream, event)) = &self.side_stream {
            // HCCL's operators add it to a capture in the same way. The wait alone would make it a
            // fork, which has to be joined and which they could not add again.
            if let Some(graph) = stream.graph() {
                hccl.device
                    .call(|runtime, id| runtime.add_to_capture(id, side_stream.handle, graph))?;
            }
            stream.enqueue(StreamTask::RecordEvent(event.handle), [])?;
            side_stream.enqueue(StreamTask::WaitEvent(event.handle))?;
        }
        stream.enqueue_with(|| hccl.call(|comm| comm.wait(thread, DONE, limit)), [held])
    }

    /// Notes that queued work has been given up. What it uses is then kept for as long as HCCL's
    /// communicator may exist.
    pub fn mark_failed(&self) {
        self.has_failed.store(true, Relaxed);
    }
}

impl Pool {
    fn acquire(&mut self, hccl: &Hccl, notifies: u32) -> Result<Acquired> {
        // An A5 returns the first threads of one list, and the older chips return new ones.
        let count = if hccl.device.soc() == Soc::A5 { self.acquired + 1 } else { 1 };
        let all = notifies + FIRST_NOTIFY;
        let threads = hccl.call(|comm| comm.acquire_threads(engine::AICPU_TS, count, all))?;
        self.acquired += 1;
        Ok(Acquired { handle: threads[count - 1], notifies })
    }
}

/// One of HCCL's threads, while it is one of ours.
pub struct HostedThread {
    hosting: Arc<Hosting>,
    acquired: Acquired,
    /// How many notifies kernels may use.
    pub notifies: u32,
}

impl HostedThread {
    pub fn handle(&self) -> u64 {
        self.acquired.handle
    }

    /// Raises the number of notifies. If HCCL's thread has too few, another takes its place.
    pub fn grow(&mut self, notifies: u32) -> Result {
        if notifies > self.acquired.notifies {
            *self = self.hosting.thread(notifies)?;
        }
        self.notifies = notifies;
        Ok(())
    }
}

impl Drop for HostedThread {
    fn drop(&mut self) {
        self.hosting.pool.lock().spare.push(self.acquired);
    }
}

/// The resources of one queued operation.
struct InUse {
    hosting: Arc<Hosting>,
    held: Vec<KeepAlive>,
}

impl Drop for InUse {
    fn drop(&mut self) {
        if self.hosting.has_failed.load(Relaxed) {
            self.hosting.hccl.stranded.lock().append(&mut self.held);
        }
    }
}
