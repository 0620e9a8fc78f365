//! Streams, and waiting for one while watching what the runtime does not report.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::issue::HostTask;
use crate::notify::Event;
use crate::rank::Rank;
use crate::runtime::{Side, StreamHandle, StreamTask};
use crate::{Buffer, Device, Element, Result};

/// Below a stream's depth of 2048, where the runtime would block and nobody would poll.
const TASK_BUDGET: u32 = 2000;

/// So many tasks share an event, which tells how far a stream that has not drained has got.
const CHECKPOINT_EVERY: u32 = 100;

/// Something that queued work uses.
pub(crate) type Held = Arc<dyn Any + Send + Sync>;

/// How long to wait before the next poll: a failure shows within 3% of the time waited so far.
pub(crate) fn poll_interval(waited: Duration) -> Duration {
    (waited / 32).clamp(Duration::from_millis(10), Duration::from_secs(10))
}

/// A stream of either side, and no more.
#[derive(Debug)]
pub(crate) struct RawStream {
    pub device: Device,
    pub handle: StreamHandle,
    /// Whether dropping it destroys the stream.
    pub owned: bool,
}

impl RawStream {
    pub fn new(device: &Device, side: Side) -> Result<Self> {
        Ok(Self {
            device: device.clone(),
            handle: device.call(|runtime, id| runtime.create_stream(id, side))?,
            owned: true,
        })
    }

    pub fn enqueue(&self, task: StreamTask) -> Result {
        self.device.call(|runtime, id| runtime.enqueue(id, self.handle, task))
    }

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
pub struct Stream(Arc<Shared>);

pub(crate) struct Shared {
    pub raw: RawStream,
    pending: Mutex<Pending>,
}

/// What belongs to the work that has not been seen to finish.
#[derive(Default)]
struct Pending {
    /// Counts every addition, and never starts again.
    version: u64,
    /// The oldest first.
    checkpoints: VecDeque<(Arc<Event>, Stretch)>,
    latest: Stretch,
    /// Each with its epoch when the work was queued.
    ranks: Vec<(Arc<Rank>, u64)>,
    /// Streams that this one joins, whose errors are its own.
    helpers: Vec<Stream>,
}

/// Some tasks in a row.
#[derive(Default)]
struct Stretch {
    tasks: u32,
    /// By address, so that a buffer used many times is held once.
    held: BTreeMap<usize, Held>,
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
    /// A new stream.
    pub fn stream(&self) -> Result<Stream> {
        RawStream::new(self, Side::Host).map(Stream::over)
    }
}

impl Stream {
    pub(crate) fn over(raw: RawStream) -> Self {
        Self(Arc::new(Shared { raw, pending: Mutex::default() }))
    }

    /// Its device.
    pub fn device(&self) -> &Device {
        &self.0.raw.device
    }

    /// Queues a copy between two buffers of this device.
    pub fn copy<T: Element>(&self, destination: &Buffer<T>, source: &Buffer<T>) -> Result {
        HostTask::copy(self.device(), &destination.region, &source.region, None)?.issue(self)
    }

    /// Blocks until all queued work has run. If any of it fails, the rest is discarded.
    pub fn synchronize(&self) -> Result {
        self.0.synchronize()
    }

    pub(crate) fn is(&self, other: &Weak<Shared>) -> bool {
        Arc::as_ptr(&self.0) == other.as_ptr()
    }

    pub(crate) fn downgrade(&self) -> Weak<Shared> {
        Arc::downgrade(&self.0)
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.0
    }

    pub(crate) fn raw(&self) -> &RawStream {
        &self.0.raw
    }

    pub(crate) fn has_room(&self, tasks: u32) -> bool {
        self.0.pending.lock().tasks() + tasks <= TASK_BUDGET
    }

    /// Waits for the oldest work if `tasks` more might not fit. The newest may be waiting for
    /// something that the caller has yet to queue.
    pub(crate) fn make_room(&self, tasks: u32) -> Result {
        let mut start = None;
        while !self.has_room(tasks) {
            let now = self.device().now();
            self.try_make_room(now - *start.get_or_insert(now))?;
        }
        Ok(())
    }

    /// Waits for the oldest checkpoint for one poll interval, and polls if it is not reached.
    /// `waited` is how long the caller has been at it.
    pub(crate) fn try_make_room(&self, waited: Duration) -> Result<bool> {
        let Some(event) = self.0.pending.lock().checkpoints.front().map(|(event, _)| event.clone())
        else {
            return Ok(true);
        };
        let interval = poll_interval(waited);
        if !self
            .device()
            .call(|runtime, id| runtime.synchronize_event(id, event.handle, interval))?
        {
            return self.0.try_synchronize(Duration::ZERO, waited + interval);
        }
        let reached = self
            .0
            .pending
            .lock()
            .checkpoints
            .pop_front_if(|(oldest, _)| Arc::ptr_eq(oldest, &event));
        drop(reached);
        Ok(true)
    }

    pub(crate) fn enqueue(&self, task: StreamTask, held: impl IntoIterator<Item = Held>) -> Result {
        self.0.enqueue(task, held)
    }

    /// Polls `rank` while waiting, until the queued work has run.
    pub(crate) fn watch(&self, rank: &Arc<Rank>, epoch: u64) {
        let Pending { version, ranks, .. } = &mut *self.0.pending.lock();
        *version += 1;
        if !ranks.iter().any(|(known, then)| Arc::ptr_eq(known, rank) && *then == epoch) {
            ranks.push((rank.clone(), epoch));
        }
    }

    pub(crate) fn join_helper(&self, helper: &Stream) {
        let Pending { version, helpers, .. } = &mut *self.0.pending.lock();
        *version += 1;
        if !helpers.iter().any(|known| Arc::ptr_eq(&known.0, &helper.0)) {
            helpers.push(helper.clone());
        }
    }
}

impl Shared {
    pub fn enqueue(&self, task: StreamTask, held: impl IntoIterator<Item = Held>) -> Result {
        // The budget keeps this from blocking, and the lock keeps the count true to the queue.
        let mut pending = self.pending.lock();
        if pending.latest.tasks == CHECKPOINT_EVERY {
            let event = Event::new(&self.raw.device)?;
            self.raw.enqueue(StreamTask::RecordEvent(event.handle))?;
            let stretch = std::mem::take(&mut pending.latest);
            pending.checkpoints.push_back((event, stretch));
        }
        self.raw.enqueue(task)?;
        pending.version += 1;
        pending.latest.tasks += 1;
        pending.latest.held.extend(held.into_iter().map(|item| (Arc::as_ptr(&item).addr(), item)));
        Ok(())
    }

    /// The ranks that may have work on it.
    pub fn ranks(&self) -> Vec<Arc<Rank>> {
        self.pending.lock().ranks.iter().map(|(rank, _)| rank.clone()).collect()
    }

    pub fn serves(&self, rank: &Rank) -> bool {
        self.pending.lock().ranks.iter().any(|(known, _)| std::ptr::eq(&**known, rank))
    }

    pub fn synchronize(&self) -> Result {
        let start = self.raw.device.now();
        let mut waited = Duration::ZERO;
        while !self.try_synchronize(poll_interval(waited), waited)? {
            waited = self.raw.device.now() - start;
        }
        Ok(())
    }

    /// Waits where there is nobody to give an error to. The ranks keep it for later.
    pub fn synchronize_unheard(&self) {
        let mut unaware = self.ranks();
        unaware.retain(|rank| !rank.has_reported_failure());
        match self.synchronize() {
            Err(error @ crate::Error::Failed(_)) => {
                unaware.iter().for_each(|rank| rank.keep_unheard(&error))
            }
            other => other.unwrap_or_else(crate::Error::warn_if_lost),
        }
    }

    /// Waits at most `limit`, and then polls once; `waited` is how long the caller has been at it.
    pub fn try_synchronize(&self, limit: Duration, waited: Duration) -> Result<bool> {
        let (version, ranks, helpers) = {
            let pending = self.pending.lock();
            (pending.version, pending.ranks.clone(), pending.helpers.clone())
        };
        let outcome = self.raw.synchronize(Some(limit)).and_then(|drained| {
            let check = |helper: &Stream| {
                if drained {
                    helper.synchronize()
                } else {
                    helper.0.try_synchronize(Duration::ZERO, waited).map(drop)
                }
            };
            helpers.iter().try_for_each(check).map(|()| drained)
        });
        // A rank's own account of a failure says more than the runtime's.
        let checked = ranks.iter().try_for_each(|(rank, epoch)| match outcome {
            Ok(true) => rank.after_success(*epoch),
            _ => rank.poll(*epoch, waited + limit),
        });
        match checked.and(outcome) {
            Ok(false) => Ok(false),
            Ok(true) => {
                // If another thread has queued more meanwhile, the next wait releases it all.
                let mut pending = self.pending.lock();
                let finished = (pending.version == version).then(|| pending.take());
                drop((pending, finished));
                Ok(true)
            }
            Err(error) => Err(self.give_up(error)),
        }
    }

    /// Stops everything that could still touch the held memory, then lets go of it.
    pub fn give_up(&self, error: crate::Error) -> crate::Error {
        self.raw.abort();
        let pending = self.pending.lock().take();
        for helper in &pending.helpers {
            helper.0.give_up(error.clone());
        }
        let errors = Vec::from_iter(
            pending.ranks.iter().map(|(rank, epoch)| rank.lose_work(*epoch, &error)),
        );
        // A diagnosis is the cause, and the other communicators on this stream only suffer from it.
        errors.into_iter().next().filter(|_| error.diagnosis().is_none()).unwrap_or(error)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.pending.get_mut().tasks() == 0 {
            return;
        }
        if std::thread::panicking() {
            self.give_up(crate::Error::Invalid("its thread panicked".into()));
        } else {
            self.synchronize_unheard();
        }
    }
}
