//! Streams, and the bookkeeping for the work that is queued on them.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};
use std::thread::ThreadId;
use std::time::Duration;

use parking_lot::Mutex;

use super::backlog::Backlog;
use super::handle::Device;
use super::notify::Event;
use super::raw_stream::RawStream;
use super::sync::{Lock, Monitor};
use super::watchdog::{Watchdog, Watchlist};
use super::watcher::{StreamOwner, Watcher};
use crate::runtime::{GraphHandle, Side, StreamTask};
use crate::{Error, Result, require};

/// The most unfinished tasks on a stream of ours. At its depth of 2048 the runtime would block the
/// caller, which could then not poll.
const TASK_BUDGET: u32 = 2000;
/// The tasks are counted in segments of this many. On a stream of ours an event follows each, to
/// show how far the stream has got.
const SEGMENT_TASKS: u32 = 100;
/// A stream cannot hold this many segments, so the ones before them have run.
const MAX_SEGMENTS: usize = 40;

/// A resource that must stay alive until the task that uses it has run.
pub type KeepAlive = Arc<dyn Any + Send + Sync>;

/// Such resources by address, so that a buffer which is used many times is held once.
pub type Held = BTreeMap<usize, KeepAlive>;

/// An in-order queue of work for one device. Clones are the same stream, and dropping the last
/// one waits for its work.
#[derive(Clone)]
pub struct Stream {
    pub(crate) inner: Arc<StreamInner>,
    _handles: Arc<LastHandle>,
}

/// Takes a stream away from the watchdog, so that the thread which drops the last [`Stream`] is the
/// one that waits for its work.
struct LastHandle(Arc<StreamInner>);

impl Drop for LastHandle {
    fn drop(&mut self) {
        let list = self.0.watchlist.lock().take();
        list.inspect(|(list, _)| list.remove(&*self.0));
    }
}

/// The state that the clones of a [`Stream`] share.
pub struct StreamInner {
    pub raw: RawStream,
    pub(super) owner: Arc<dyn StreamOwner>,
    /// Held while a task is queued, which keeps the segments in step with the runtime's queue.
    queueing: Lock<()>,
    pub(super) pending: Mutex<Pending>,
    pub(super) losses: Monitor<Losses>,
    /// How many threads are in a wait of ours, which polls.
    pub(super) waiters: AtomicUsize,
    /// The last watchdog that was given this stream, and whether it still polls it.
    pub(super) watchlist: Mutex<Option<(Arc<Watchlist>, bool)>>,
    /// Whether the program has the handle of a stream that we own.
    pub(super) is_exposed: AtomicBool,
    pub(super) captured: Mutex<Captured>,
    /// The code of its compute tasks. This is dropped after `raw`, whose end releases that code.
    pub(super) backlog: Backlog,
}

/// The bookkeeping for tasks that go into graphs.
#[derive(Default)]
pub(super) struct Captured {
    /// The graph that the stream was last seen to be captured into.
    pub graph: Option<GraphHandle>,
    /// What each graph's tasks use, until a rank takes that over.
    pub held: BTreeMap<GraphHandle, Held>,
}

/// The bookkeeping for work that has not yet been seen to finish.
#[derive(Default)]
pub(super) struct Pending {
    /// Grows with every change, so that a waiter can tell whether work was added meanwhile.
    pub version: u64,
    /// Full segments, oldest first, each with the event that was recorded after it.
    pub checkpoints: VecDeque<(Option<Arc<Event>>, Segment)>,
    pub latest: Segment,
    /// Each watcher, with its epoch when its work was queued.
    pub watchers: Vec<(Arc<dyn Watcher>, u64)>,
    /// Streams that this one waits for. Their errors count as its own.
    pub helpers: Vec<Stream>,
    /// Whether some of the work belongs to no watcher.
    pub has_own_work: bool,
    /// Set once the watchdog has found the work unfinished.
    pub seen: Option<Seen>,
    /// Whether the work has taken so long that its watchers were polled outside any wait.
    pub was_polled: bool,
}

/// What the watchdog knows about unfinished work.
#[derive(Clone, Copy)]
pub(super) struct Seen {
    pub version: u64,
    /// When it first saw that version.
    pub since: Duration,
    /// When it will poll even if the version keeps changing.
    pub poll_due: Duration,
}

/// A run of consecutive tasks, and the resources that they use.
#[derive(Default)]
pub(super) struct Segment {
    tasks: u32,
    held: Held,
}

/// The times that a stream's work has been discarded.
#[derive(Default)]
pub(super) struct Losses {
    pub count: u64,
    /// How many threads are still aborting the runtime's stream.
    pub in_progress: u32,
    pub last: Option<Loss>,
    /// Whether the program has yet to learn of `last` from a wait for this stream.
    pub unreported: bool,
    /// Once a wait has returned `last`, and until new work is queued: the threads that know of it.
    pub told: Option<Vec<ThreadId>>,
}

/// Why work was discarded, and whose it was.
#[derive(Clone)]
pub(super) struct Loss {
    pub error: Error,
    pub watchers: Vec<(Weak<dyn Watcher>, u64)>,
    pub had_own_work: bool,
}

impl Pending {
    pub fn tasks(&self) -> u32 {
        self.checkpoints.len() as u32 * (SEGMENT_TASKS + 1) + self.latest.tasks
    }

    pub fn is_empty(&self) -> bool {
        self.tasks() == 0 && self.watchers.is_empty() && self.helpers.is_empty()
    }

    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self { version: self.version + 1, ..Self::default() })
    }
}

impl Device {
    /// Creates a stream.
    pub fn stream(&self) -> Result<Stream> {
        RawStream::new(&self.held_by_program(), Side::Host)
            .map(|raw| Stream::over(raw, Box::new(())))
    }
}

impl Stream {
    pub(crate) fn over(raw: RawStream, owner: Box<dyn StreamOwner>) -> Self {
        let runtime = raw.device.runtime();
        let (queueing, losses) = (Lock::new(runtime, ()), Monitor::new(runtime, Losses::default()));
        let backlog = Backlog::new(runtime);
        let (pending, waiters, watchlist, is_exposed, captured) = Default::default();
        let inner = Arc::new(StreamInner {
            raw,
            owner: owner.into(),
            queueing,
            pending,
            losses,
            waiters,
            watchlist,
            is_exposed,
            captured,
            backlog,
        });
        Self { _handles: Arc::new(LastHandle(inner.clone())), inner }
    }

    /// The device that this stream runs on.
    pub fn device(&self) -> &Device {
        &self.inner.raw.device
    }

    pub(crate) fn is(&self, other: &Weak<StreamInner>) -> bool {
        Arc::as_ptr(&self.inner) == other.as_ptr()
    }

    pub(crate) fn downgrade(&self) -> Weak<StreamInner> {
        Arc::downgrade(&self.inner)
    }
}

impl StreamInner {
    /// Queues `task`, and keeps `held` alive until it has run. The caller has made room for it.
    pub fn enqueue(&self, task: StreamTask, held: impl IntoIterator<Item = KeepAlive>) -> Result {
        self.enqueue_with(|| self.raw.enqueue(task), held)
    }

    /// As [`enqueue`](Self::enqueue), for one task that `queue` puts on the stream by other means.
    pub fn enqueue_with(
        &self,
        queue: impl FnOnce() -> Result,
        held: impl IntoIterator<Item = KeepAlive>,
    ) -> Result {
        let held = held.into_iter().map(|item| (Arc::as_ptr(&item).addr(), item));
        if let Some(graph) = self.graph() {
            self.captured.lock().held.entry(graph).or_default().extend(held);
            return queue();
        }
        let turn = self.queueing.lock();
        if self.losses.with(|losses| losses.told.take()).is_some() {
            self.owner.withdraw_failure();
        }
        let is_full = self.pending.lock().latest.tasks == SEGMENT_TASKS;
        let finished = is_full.then(|| self.end_segment()).transpose()?;
        // This blocks if the program has filled a stream of its own. The watchdog polls meanwhile.
        queue()?;
        let mut pending = self.pending.lock();
        pending.version += 1;
        pending.latest.tasks += 1;
        pending.latest.held.extend(held);
        drop((pending, turn, finished));
        Ok(())
    }

    /// Starts a new segment, and returns the oldest one if that must have run by now.
    fn end_segment(&self) -> Result<Option<Segment>> {
        let event = self.raw.owned.then(|| Event::new(&self.raw.device)).transpose()?;
        event.iter().try_for_each(|own| self.raw.enqueue(StreamTask::RecordEvent(own.handle)))?;
        let Pending { checkpoints, latest, .. } = &mut *self.pending.lock();
        checkpoints.push_back((event, std::mem::take(latest)));
        let too_many = checkpoints.len() > MAX_SEGMENTS;
        Ok(checkpoints.pop_front_if(|_| too_many).map(|(_, segment)| segment))
    }

    /// Makes later tasks wait for everything that `earlier` has queued so far.
    pub fn order_after(&self, earlier: &Self) -> Result {
        require!(
            self.look_for_capture()? == earlier.look_for_capture()?,
            "two streams must run in order, so both or neither must be in one graph's capture"
        );
        let event = Event::new(&earlier.raw.device)?;
        earlier.enqueue(StreamTask::RecordEvent(event.handle), [event.clone() as KeepAlive])?;
        self.enqueue(StreamTask::WaitEvent(event.handle), [event as KeepAlive])
    }

    /// Whether `tasks` more can be queued. On the program's stream only the runtime knows.
    pub fn has_room(&self, tasks: u32) -> bool {
        !self.raw.owned || self.pending.lock().tasks() + tasks <= TASK_BUDGET
    }

    /// Notes that the stream is getting work which belongs to no communicator.
    pub fn note_own_work(&self) {
        self.pending.lock().has_own_work = true;
    }

    /// Makes waits for this stream, and the watchdog, poll `watcher` until the work queued so far
    /// has run.
    pub fn add_watcher(self: &Arc<Self>, watcher: Arc<dyn Watcher>, epoch: u64, by: &Watchdog) {
        let mut pending = self.pending.lock();
        let Pending { version, watchers, .. } = &mut *pending;
        *version += 1;
        if !watchers.iter().any(|(known, then)| Arc::ptr_eq(known, &watcher) && *then == epoch) {
            watchers.push((watcher, epoch));
        }
        drop(pending);

        let list = by.list_for_this_thread();
        let before = self.watchlist.lock().replace((list.clone(), true));
        match before {
            Some((known, true)) if Arc::ptr_eq(&known, &list) => return,
            Some((other, true)) => other.remove(&**self),
            _ => {}
        }
        list.add(Arc::downgrade(self) as _);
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

    /// Releases what the work up to `version` used. If another thread has queued more since, a
    /// later call releases it all.
    pub(super) fn release(&self, version: u64) {
        let mut pending = self.pending.lock();
        let finished = (pending.version == version).then(|| pending.take());
        drop((pending, finished));
    }
}
