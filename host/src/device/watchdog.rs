//! The watchdog: an OS thread that polls queued work which no call of ours is waiting for.
//!
//! A program may wait through the runtime's own calls, or not wait at all. Without this thread
//! nobody would then notice a failure. It sleeps with no timer while there is no work.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

use super::sync::Monitor;
use crate::runtime::Runtime;
use crate::{Error, Result};

/// The watchdog's shortest interval. Most work has finished by then, and is never polled.
const SHORTEST_ROUND: Duration = Duration::from_millis(100);

/// How long to wait before the next poll. In the first hour, a failure is noticed within 3% of the
/// time waited so far, and within 10 s. The intervals then grow quickly, so that a virtual clock
/// passes even the longest timeout in about a hundred more polls.
pub fn poll_interval(waited: Duration) -> Duration {
    if waited > Duration::from_secs(3600) {
        return waited / 8;
    }
    (waited / 32).clamp(Duration::from_millis(10), Duration::from_secs(10))
}

/// Something that has work for the watchdog to poll: a stream.
pub trait Watched: Send + Sync {
    /// Polls once. It returns how long the work has been waiting, or `None` if there is none left.
    fn check(&self) -> Option<Duration>;
}

/// What a watchdog polls. It may outlive the thread.
pub struct Watchlist(Monitor<State>);

#[derive(Default)]
struct State {
    queue: VecDeque<Weak<dyn Watched>>,
    /// The address of the item that is being checked.
    checking: Option<usize>,
    /// Whether an item has been added since the last round began.
    has_new: bool,
    stopping: bool,
    stopped: bool,
}

thread_local! {
    /// The list of the watchdog that is a participant together with this thread.
    static PARTICIPANTS_LIST: RefCell<Option<Arc<Watchlist>>> = const { RefCell::new(None) };
    static IS_WATCHDOG: Cell<bool> = const { Cell::new(false) };
}

impl Watchlist {
    fn new(runtime: &Runtime) -> Arc<Self> {
        Arc::new(Self(Monitor::new(runtime, State::default())))
    }

    pub fn add(&self, item: Weak<dyn Watched>) {
        self.0.update(|state| {
            state.queue.push_back(item);
            state.has_new = true;
        });
    }

    /// Takes `item` off the list. Afterwards the watchdog holds no reference to it, so the caller
    /// decides on which thread it is dropped.
    pub fn remove(&self, item: &dyn Watched) {
        let address = std::ptr::from_ref(item).addr();
        self.0.wait(|state| {
            state.queue.retain(|listed| listed.as_ptr().addr() != address);
            (state.checking != Some(address) || IS_WATCHDOG.get()).then_some(())
        });
    }

    fn serve(&self, runtime: &Runtime) {
        IS_WATCHDOG.set(true);
        let mut interval = SHORTEST_ROUND;
        while self.sleep(runtime, interval) {
            let listed = self.0.with(|state| state.queue.len());
            let youngest = (0..listed).filter_map(|_| self.check_next()).min();
            interval = poll_interval(youngest.unwrap_or_default());
        }
        self.0.update(|state| state.stopped = true);
    }

    /// Waits until there is work and the next round is due. It returns `false` if the thread is to
    /// end.
    fn sleep(&self, runtime: &Runtime, interval: Duration) -> bool {
        self.0.wait(|state| (state.stopping || !state.queue.is_empty()).then_some(()));
        let due = runtime.clock().now() + interval;
        self.0.wait_for(Some(SHORTEST_ROUND), |state| state.stopping.then_some(()));
        let left = due.saturating_sub(runtime.clock().now());
        self.0.wait_for(Some(left), |state| (state.stopping || state.has_new).then_some(()));
        self.0.with(|state| {
            state.has_new = false;
            !state.stopping
        })
    }

    fn check_next(&self) -> Option<Duration> {
        let item = self.0.with(|state| {
            let item = state.queue.pop_front()?.upgrade()?;
            state.checking = Some(Arc::as_ptr(&item).addr());
            Some(item)
        })?;
        let (waited, listed) = (item.check(), Arc::downgrade(&item));
        drop(item);
        self.0.update(|state| {
            state.checking = None;
            state.queue.extend(waited.map(|_| listed));
        });
        waited
    }
}

/// A running watchdog. Dropping it ends the thread.
pub struct Watchdog {
    list: Arc<Watchlist>,
    thread: Option<JoinHandle<()>>,
    is_participant: bool,
}

impl Watchdog {
    /// Returns the watchdog that the communicators of `runtime` share, and starts it if necessary.
    pub fn shared(runtime: &Runtime) -> Result<Arc<Self>> {
        static RUNNING: Mutex<Vec<(usize, Weak<Watchdog>)>> = Mutex::new(Vec::new());
        let (key, mut running) = (runtime.identity(), RUNNING.lock());
        running.retain(|(_, watchdog)| watchdog.strong_count() > 0);
        let own = running.iter().filter(|(other, _)| *other == key);
        if let Some(watchdog) = own.filter_map(|(_, watchdog)| watchdog.upgrade()).next() {
            return Ok(watchdog);
        }
        let watchdog = Arc::new(Self::start(runtime, Watchlist::new(runtime), None)?);
        running.push((key, Arc::downgrade(&watchdog)));
        Ok(watchdog)
    }

    /// Enrols `count` threads, and starts a watchdog for their work. It is a participant too, so
    /// that its polls neither stop a virtual clock from jumping nor disturb a seeded schedule.
    pub fn with_participants(runtime: &Runtime, count: usize) -> Result<(Self, Vec<Participant>)> {
        let list = Watchlist::new(runtime);
        let enrol = || Participant::with_list(runtime, Some(list.clone()));
        // Every thread is enrolled before any starts, or the clock could jump while one has yet to
        // start.
        let (others, own) = (Vec::from_iter((0..count).map(|_| enrol())), enrol());
        Ok((Self::start(runtime, list, Some(own))?, others))
    }

    fn start(
        runtime: &Runtime,
        list: Arc<Watchlist>,
        participant: Option<Participant>,
    ) -> Result<Self> {
        let is_participant = participant.is_some();
        let (own_list, own_runtime) = (list.clone(), runtime.clone());
        let body = move || match participant {
            Some(participant) => participant.run(|| own_list.serve(&own_runtime)),
            None => own_list.serve(&own_runtime),
        };
        let thread = thread::Builder::new().name("aicpu-watchdog".into()).spawn(body);
        let thread = thread.map_err(|error| {
            Error::Invalid(format!("the watchdog's thread cannot start: {error}"))
        })?;
        Ok(Self { list, thread: Some(thread), is_participant })
    }

    /// The list for work that the calling thread queues: that of its group, or else this one's.
    pub fn list_for_this_thread(&self) -> Arc<Watchlist> {
        PARTICIPANTS_LIST.with_borrow(|list| list.as_ref().unwrap_or(&self.list).clone())
    }

    /// Tells the thread to end, and does not wait for that.
    pub fn stop(&self) {
        self.list.0.update(|state| state.stopping = true);
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.stop();
        // The watchdog itself drops the last rank if that was kept alive only by queued work.
        let other = self.thread.take().filter(|own| own.thread().id() != thread::current().id());
        if let Some(thread) = other {
            // Waiting on the clock for any other thread would let the clock jump meanwhile.
            self.list.0.wait(|state| (state.stopped || !self.is_participant).then_some(()));
            let _ = thread.join();
        }
    }
}

/// Registers an OS thread with the clock, from before it starts until this is dropped. A virtual
/// clock jumps ahead only while all such threads are blocked in the runtime.
pub struct Participant {
    runtime: Runtime,
    number: u64,
    list: Option<Arc<Watchlist>>,
}

impl Participant {
    /// Enrols a thread that has the same watchdog as the calling one.
    pub fn enrol(runtime: &Runtime) -> Self {
        Self::with_list(runtime, PARTICIPANTS_LIST.with_borrow(Clone::clone))
    }

    fn with_list(runtime: &Runtime, list: Option<Arc<Watchlist>>) -> Self {
        Self { runtime: runtime.clone(), number: runtime.clock().enrol(), list }
    }

    /// Runs `body` on the calling thread as this participant.
    pub fn run<R>(mut self, body: impl FnOnce() -> R) -> R {
        self.runtime.clock().enter(self.number);
        PARTICIPANTS_LIST.set(self.list.take());
        let result = body();
        // The list holds the runtime, and a scope does not wait for thread-local destructors.
        PARTICIPANTS_LIST.take();
        result
    }
}

impl Drop for Participant {
    fn drop(&mut self) {
        self.runtime.clock().leave(self.number);
    }
}
