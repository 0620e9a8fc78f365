//! Streams. The runtime reports nothing about the queues that a kernel fills, so a wait for a
//! stream runs in slices, and polls the stream's [`Watcher`]s between them.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::handle::Device;
use super::notify::Event;
use crate::runtime::{Side, StreamHandle, StreamTask};
use crate::{Error, Result};

/// The most unfinished tasks on a stream. At its depth of 2048 the runtime would block the caller,
/// which could then not poll.
const TASK_BUDGET: u32 = 2000;
/// An event is recorded after this many tasks, to show how far a busy stream has got.
const CHECKPOINT_EVERY: u32 = 100;

/// A resource that must stay alive until the task that uses it has run.
pub type KeepAlive = Arc<dyn Any + Send + Sync>;

/// How long to wait before the next poll. A failure is noticed within 3% of the time waited so far.
pub fn poll_interval(waited: Duration) -> Duration {
    (waited / 32).clamp(Duration::from_millis(10), Duration::from_secs(10))
}

/// The owner of work on a stream that can fail without the runtime noticing: a communicator's rank.
///
/// `epoch` is the value that the watcher gave to [`StreamInner::add_watcher`] with that work.
pub trait Watcher: Any + Send + Sync {
    /// Checks for a failure. The caller has been waiting for `waited`.
    fn poll(&self, epoch: u64, waited: Duration) -> Result;
    /// Checks the result once the stream has drained, which an aborted stream also does.
    fn on_drained(&self, epoch: u64) -> Result;
    /// Handles the loss of the work because of `error`, and returns the error to report.
    fn on_aborted(&self, epoch: u64, error: &Error) -> Error;
    /// Whether a call has already returned this watcher's failure to the program.
    fn has_reported_failure(&self) -> bool;
    /// Stores a failure that the caller has no way to return.
    fn defer_failure(&self, error: &Error);
}

/// A runtime stream, which neither keeps resources alive nor polls.
#[derive(Debug)]
pub struct RawStream {
    pub device: Device,
    pub handle: StreamHandle,
    /// Whether dropping this destroys the stream.
    pub owned: bool,
}

impl RawStream {
    pub fn new(device: &Device, side: Side) -> Result<Self> {
        let handle = device.call(|runtime, id| runtime.create_stream(id, side))?;
        Ok(Self { device: device.clone(), handle, owned: true })
    }

    pub fn enqueue(&self, task: StreamTask) -> Result {
        self.device.call(|runtime, id| runtime.enqueue(id, self.handle, task))
    }

    /// Returns `false` if `limit` runs out before the stream drains.
    pub fn synchronize(&self, limit: Option<Duration>) -> Result<bool> {
        self.device.call(|runtime, id| runtime.synchronize(id, self.handle, limit))
    }

    pub fn abort(&self) {
        self.device.release(|runtime, id| runtime.abort_stream(id, self.handle));
    }
}

impl Drop for RawStream {
    fn drop(&mut self) {
        if self.owned {
            self.device.release(|runtime, id| runtime.destroy_stream(id, self.handle));
        }
    }
}

/// An in-order queue of work for one device. Clones are the same stream, and dropping the last
/// one waits for its work.
#[derive(Clone)]
pub struct Stream {
    pub(crate) inner: Arc<StreamInner>,
}

/// The state that the clones of a [`Stream`] share.
pub struct StreamInner {
    pub raw: RawStream,
    pending: Mutex<Pending>,
}

/// The bookkeeping for work that has not yet been seen to finish.
#[derive(Default)]
struct Pending {
    /// Grows with every change, so that a waiter can tell whether work was added meanwhile.
    version: u64,
    /// Full segments, oldest first, each with the event that was recorded after it.
    checkpoints: VecDeque<(Arc<Event>, Segment)>,
    latest: Segment,
    /// Each watcher, with its epoch when its work was queued.
    watchers: Vec<(Arc<dyn Watcher>, u64)>,
    /// Streams that this one waits for. Their errors count as its own.
    helpers: Vec<Stream>,
}

/// A run of consecutive tasks, and the resources that they use.
#[derive(Default)]
struct Segment {
    tasks: u32,
    /// Keyed by address, so that a buffer used many times is held once.
    held: BTreeMap<usize, KeepAlive>,
}

impl Pending {
    fn tasks(&self) -> u32 {
        self.checkpoints.len() as u32 * (CHECKPOINT_EVERY + 1) + self.latest.tasks
    }

    fn take(&mut self) -> Self {
        std::mem::replace(self, Self { version: self.version + 1, ..Self::default() })
    }
}

impl Device {
    /// Creates a stream.
    pub fn stream(&self) -> Result<Stream> {
        RawStream::new(self, Side::Host).map(Stream::over)
    }
}

impl Stream {
    pub(crate) fn over(raw: RawStream) -> Self {
        Self { inner: Arc::new(StreamInner { raw, pending: Mutex::default() }) }
    }

    /// The device that this stream runs on.
    pub fn device(&self) -> &Device {
        &self.inner.raw.device
    }

    /// Blocks until all queued work has run. If any of it fails, the rest is discarded.
    pub fn synchronize(&self) -> Result {
        self.inner.synchronize()
    }

    pub(crate) fn is(&self, other: &Weak<StreamInner>) -> bool {
        Arc::as_ptr(&self.inner) == other.as_ptr()
    }

    pub(crate) fn downgrade(&self) -> Weak<StreamInner> {
        Arc::downgrade(&self.inner)
    }
}

/// Queueing.
impl StreamInner {
    /// Queues `task`, and keeps `held` alive until it has run. The caller has made room for it.
    pub fn enqueue(&self, task: StreamTask, held: impl IntoIterator<Item = KeepAlive>) -> Result {
        // The budget keeps this from blocking, and the lock keeps the count in step with the queue.
        let mut pending = self.pending.lock();
        if pending.latest.tasks == CHECKPOINT_EVERY {
            let event = Event::new(&self.raw.device)?;
            self.raw.enqueue(StreamTask::RecordEvent(event.handle))?;
            let segment = std::mem::take(&mut pending.latest);
            pending.checkpoints.push_back((event, segment));
        }
        self.raw.enqueue(task)?;
        pending.version += 1;
        pending.latest.tasks += 1;
        pending.latest.held.extend(held.into_iter().map(|item| (Arc::as_ptr(&item).addr(), item)));
        Ok(())
    }

    /// Makes later tasks wait for everything that `earlier` has queued so far.
    pub fn order_after(&self, earlier: &Self) -> Result {
        let event = Event::new(&earlier.raw.device)?;
        earlier.enqueue(StreamTask::RecordEvent(event.handle), [event.clone() as KeepAlive])?;
        self.enqueue(StreamTask::WaitEvent(event.handle), [event as KeepAlive])
    }

    pub fn has_room(&self, tasks: u32) -> bool {
        self.pending.lock().tasks() + tasks <= TASK_BUDGET
    }

    /// Blocks until `tasks` more tasks fit. It waits only for the oldest work, because the newest
    /// may depend on something that the caller has yet to queue.
    pub fn make_room(&self, tasks: u32) -> Result {
        let mut start = None;
        while !self.has_room(tasks) {
            let now = self.raw.device.now();
            self.try_make_room(now - *start.get_or_insert(now))?;
        }
        Ok(())
    }

    /// Waits one poll interval for the oldest checkpoint, and polls if it is not reached. The
    /// caller has been waiting for `waited`.
    pub fn try_make_room(&self, waited: Duration) -> Result<bool> {
        let oldest = self.pending.lock().checkpoints.front().map(|(event, _)| event.clone());
        let Some(event) = oldest else { return Ok(true) };
        let (device, interval) = (&self.raw.device, poll_interval(waited));
        if !device.call(|runtime, id| runtime.synchronize_event(id, event.handle, interval))? {
            return self.try_synchronize(Duration::ZERO, waited + interval);
        }
        let is_ours = |(oldest, _): &mut (_, _)| Arc::ptr_eq(oldest, &event);
        // The segment's resources are released outside the lock.
        let _reached = self.pending.lock().checkpoints.pop_front_if(is_ours);
        Ok(true)
    }

    /// Makes waits for this stream poll `watcher`, until the work queued so far has run.
    pub fn add_watcher(&self, watcher: Arc<dyn Watcher>, epoch: u64) {
        let Pending { version, watchers, .. } = &mut *self.pending.lock();
        *version += 1;
        if !watchers.iter().any(|(known, then)| Arc::ptr_eq(known, &watcher) && *then == epoch) {
            watchers.push((watcher, epoch));
        }
    }

    /// Makes waits for this stream also check `helper`, whose work it joins.
    pub fn add_helper(&self, helper: &Stream) {
        let Pending { version, helpers, .. } = &mut *self.pending.lock();
        *version += 1;
        if !helpers.iter().any(|known| Arc::ptr_eq(&known.inner, &helper.inner)) {
            helpers.push(helper.clone());
        }
    }

    /// The watchers of type `W` that may have work on this stream.
    pub fn watchers<W: Watcher>(&self) -> Vec<Arc<W>> {
        let watchers = self.pending.lock().watchers.clone().into_iter();
        watchers.filter_map(|(watcher, _)| (watcher as KeepAlive).downcast().ok()).collect()
    }

    pub fn has_work_of(&self, watcher: &dyn Watcher) -> bool {
        self.pending.lock().watchers.iter().any(|(known, _)| std::ptr::addr_eq(&**known, watcher))
    }
}

/// Waiting.
impl StreamInner {
    pub fn synchronize(&self) -> Result {
        let (start, mut waited) = (self.raw.device.now(), Duration::ZERO);
        while !self.try_synchronize(poll_interval(waited), waited)? {
            waited = self.raw.device.now() - start;
        }
        Ok(())
    }

    /// Waits at most `limit` and then polls once; returns whether the stream has drained. The
    /// caller has been waiting for `waited`.
    pub fn try_synchronize(&self, limit: Duration, waited: Duration) -> Result<bool> {
        let (version, watchers, helpers) = {
            let pending = self.pending.lock();
            (pending.version, pending.watchers.clone(), pending.helpers.clone())
        };
        let outcome = self.raw.synchronize(Some(limit)).and_then(|drained| {
            let check = |helper: &Stream| match drained {
                true => helper.synchronize(),
                false => helper.inner.try_synchronize(Duration::ZERO, waited).map(drop),
            };
            helpers.iter().try_for_each(check).map(|()| drained)
        });
        // A watcher's error takes precedence, since it says more than the runtime's.
        let checked = watchers.iter().try_for_each(|(watcher, epoch)| match outcome {
            Ok(true) => watcher.on_drained(*epoch),
            _ => watcher.poll(*epoch, waited + limit),
        });
        let drained = checked.and(outcome).map_err(|error| self.abort(error))?;
        if drained {
            // If another thread has queued more meanwhile, the next wait releases it all.
            let mut pending = self.pending.lock();
            let finished = (pending.version == version).then(|| pending.take());
            drop((pending, finished));
        }
        Ok(drained)
    }

    /// Synchronizes from a place that cannot return an error, such as `Drop`. A communicator's
    /// failure is stored on the watchers that have not reported it yet.
    pub fn synchronize_deferring_errors(&self) {
        let mut watchers = self.pending.lock().watchers.clone();
        watchers.retain(|(watcher, _)| !watcher.has_reported_failure());
        match self.synchronize() {
            Err(error @ Error::Failed(_)) => {
                watchers.iter().for_each(|(watcher, _)| watcher.defer_failure(&error))
            }
            other => other.unwrap_or_else(Error::warn_if_lost),
        }
    }

    /// Discards the queued work because of `error`, and returns the error to report. Resources are
    /// released only after everything that could still touch them has been stopped.
    pub fn abort(&self, error: Error) -> Error {
        self.raw.abort();
        let pending = self.pending.lock().take();
        for helper in &pending.helpers {
            helper.inner.abort(error.clone());
        }
        let errors =
            pending.watchers.iter().map(|(watcher, epoch)| watcher.on_aborted(*epoch, &error));
        // If `error` has a diagnosis it is the cause, and the watchers' errors only follow from it.
        let first = Vec::from_iter(errors).into_iter().next();
        first.filter(|_| error.diagnosis().is_none()).unwrap_or(error)
    }
}

impl Drop for StreamInner {
    fn drop(&mut self) {
        if self.pending.get_mut().tasks() == 0 {
            return;
        }
        if std::thread::panicking() {
            self.abort(Error::Invalid("its thread panicked".into()));
        } else {
            self.synchronize_deferring_errors();
        }
    }
}
