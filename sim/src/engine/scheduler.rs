//! Blocking and waking host threads and spinning kernels.
//!
//! A participant is a host thread that has registered with the clock, such as a rank's thread.
//! Virtual time may skip ahead only while all participants are blocked here. Under a lockstep
//! schedule only one participant runs at a time.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Condvar, MutexGuard};
use rustc_hash::{FxHashMap, FxHashSet};
use slotmap::SlotMap;

use super::action::{Action, MICROSECOND, Time, WaiterKey};
use super::agenda::{Agenda, Pace};
use super::timers::Timer;
use super::workers::Workers;
use crate::config::Schedule;

/// A spinning kernel sees a change this much later, so that it finds room for more than one entry.
const SPIN_LATENCY: Time = 50 * MICROSECOND;

thread_local! {
    /// The id of the engine in which this thread is a participant, or 0.
    static PARTICIPANT_OF: Cell<u64> = const { Cell::new(0) };
    static WAKER: Arc<Condvar> = Arc::default();
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Blocked,
    /// It has been woken, but another participant is still running.
    Ready,
    Running,
}

#[derive(Default)]
struct Waiter {
    /// `None` until the thread has begun to wait.
    waker: Option<Arc<Condvar>>,
    participant: bool,
    state: State,
    timer: Option<Timer>,
}

/// The workers whose kernels spin on one device.
#[derive(Clone, Default)]
struct Spinners {
    asleep: Vec<usize>,
    /// Those that are already scheduled to resume.
    waking: Vec<usize>,
}

/// The memory that a kernel polls.
struct Watch {
    worker: usize,
    device: usize,
    range: Range<u64>,
    /// A host thread can write it after the kernel's load and before its spin.
    written: bool,
}

/// Virtual time, and every thread that waits in it.
#[derive(Default)]
pub struct Engine {
    /// Distinguishes this engine from others in the process. It is never 0.
    id: u64,
    pub agenda: Agenda,
    pub workers: Workers,
    /// Varies the order of threads and the durations of tasks under a seeded schedule.
    pub random: Option<fastrand::Rng>,
    /// Holds that generator between rounds, because real time decides what runs then.
    paused_random: Option<fastrand::Rng>,
    /// The number of timed compute tasks whose host code is running. No action runs meanwhile.
    pub running_cores: usize,
    lockstep: bool,
    waiters: SlotMap<WaiterKey, Waiter>,
    participants: usize,
    /// The number of participants that are neither blocked nor ready.
    running: usize,
    ready: VecDeque<WaiterKey>,
    parked: FxHashMap<u64, WaiterKey>,
    /// The tokens that were unparked before a thread parked on them.
    unparked: FxHashSet<u64>,
    /// Indexed by device.
    spinners: Vec<Spinners>,
    watches: Vec<Watch>,
}

impl Engine {
    pub fn new(schedule: Schedule, devices: usize) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let mut engine = Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            lockstep: schedule != Schedule::Free,
            spinners: vec![Spinners::default(); devices],
            ..Self::default()
        };
        if let Schedule::Seeded(seed) = schedule {
            engine.random = Some(fastrand::Rng::with_seed(seed));
        }
        engine.agenda.follow_real_clock(true);
        engine
    }

    pub fn set_pace(&mut self, pace: Pace) {
        if (pace == Pace::Paused) != (self.agenda.pace() == Pace::Paused) {
            std::mem::swap(&mut self.random, &mut self.paused_random);
        }
        self.agenda.set_pace(pace);
    }

    /// Whether the schedule lets the devices run now.
    #[inline]
    pub fn devices_may_run(&self) -> bool {
        self.running == 0 || !self.lockstep
    }

    /// Takes the next action that is due, if the devices may run.
    #[inline(always)]
    pub fn next_action(&mut self) -> Option<Action> {
        if self.devices_may_run() { self.agenda.pop(self.running == 0) } else { None }
    }

    fn is_participant(&self) -> bool {
        PARTICIPANT_OF.get() == self.id
    }

    /// Makes timeouts follow the real clock if the calling thread is not a participant, because the
    /// engine cannot know when such a thread will call next.
    pub fn detect_unregistered_caller(&mut self) {
        if self.participants > 0 && !self.is_participant() {
            self.agenda.follow_real_clock(true);
        }
    }

    /// Registers a thread that is about to start as a participant.
    pub fn register(&mut self) -> WaiterKey {
        if self.participants == 0 {
            self.agenda.follow_real_clock(false);
        }
        self.participants += 1;
        let key = self.waiters.insert(Waiter { participant: true, ..Waiter::default() });
        self.wake(key);
        key
    }

    /// Makes the calling thread the participant `key`, and waits until it may run.
    pub fn enter(guard: &mut MutexGuard<impl AsMut<Self>>, key: WaiterKey) {
        PARTICIPANT_OF.set(guard.as_mut().id);
        Self::wait_until_running(guard, key);
    }

    /// Unregisters a participant, which is the calling thread unless it never started.
    pub fn leave(&mut self, key: WaiterKey) {
        match self.waiters.remove(key).map(|never_started| never_started.state) {
            Some(State::Ready) => self.ready.retain(|&other| other != key),
            Some(_) => self.running -= 1,
            None => {
                PARTICIPANT_OF.set(0);
                self.running -= 1;
            }
        }
        self.participants -= 1;
        if self.participants == 0 {
            self.agenda.follow_real_clock(true);
        }
        self.run_next();
    }

    /// Prepares the calling thread to [`block`](Self::block) for at most `limit`.
    pub fn add_waiter(&mut self, limit: Option<Time>) -> WaiterKey {
        let participant = self.is_participant();
        self.waiters.insert_with_key(|key| {
            let timer = limit.map(|limit| self.agenda.add_timer(limit, Action::Wake(key)));
            Waiter { participant, timer, ..Waiter::default() }
        })
    }

    /// Blocks the calling thread until `key` is woken or its limit expires.
    pub fn block(guard: &mut MutexGuard<impl AsMut<Self>>, key: WaiterKey) {
        let engine = guard.as_mut();
        engine.running -= usize::from(engine.waiters[key].participant);
        engine.run_next();
        Self::wait_until_running(guard, key);
    }

    fn wait_until_running(guard: &mut MutexGuard<impl AsMut<Self>>, key: WaiterKey) {
        let waker = WAKER.with(Arc::clone);
        guard.as_mut().waiters[key].waker = Some(waker.clone());
        waker.wait_while(guard, |locked| locked.as_mut().waiters[key].state != State::Running);
        guard.as_mut().waiters.remove(key);
    }

    pub fn is_blocked(&self, key: WaiterKey) -> bool {
        self.waiters.get(key).is_some_and(|waiter| waiter.state == State::Blocked)
    }

    /// Wakes a host thread, if it is still blocked.
    pub fn wake(&mut self, key: WaiterKey) {
        if !self.is_blocked(key) {
            return;
        }
        let waiter = &mut self.waiters[key];
        self.agenda.cancel(waiter.timer);
        if waiter.participant && self.lockstep {
            waiter.state = State::Ready;
            self.ready.push_back(key);
            self.run_next();
        } else {
            self.set_running(key);
        }
    }

    /// The thread counts as running from now, and not from when the OS schedules it.
    fn set_running(&mut self, key: WaiterKey) {
        let waiter = &mut self.waiters[key];
        waiter.state = State::Running;
        self.running += usize::from(waiter.participant);
        waiter.waker.as_deref().map(Condvar::notify_one);
    }

    /// If no participant is running, lets a ready one run, or else the devices.
    fn run_next(&mut self) {
        if self.running == 0 && !self.ready.is_empty() {
            let choice = self.random.as_mut().map_or(0, |random| random.usize(..self.ready.len()));
            if let Some(key) = self.ready.remove(choice) {
                self.set_running(key);
            }
        }
        if self.running == 0 || !self.is_participant() || self.agenda.real_wait().is_some() {
            self.workers.wake();
        }
    }

    /// Blocks until `token` is unparked, or for `limit`. An earlier unpark is remembered.
    pub fn park(guard: &mut MutexGuard<impl AsMut<Self>>, token: u64, limit: Option<Time>) {
        if !guard.as_mut().unparked.remove(&token) {
            let key = guard.as_mut().add_waiter(limit);
            guard.as_mut().parked.insert(token, key);
            Self::block(guard, key);
            guard.as_mut().parked.remove(&token);
        }
    }

    pub fn unpark(&mut self, token: u64) {
        match self.parked.get(&token) {
            Some(&key) => self.wake(key),
            None => _ = self.unparked.insert(token),
        }
    }

    /// Arranges to resume the kernel on `worker` when `device` changes, or at `deadline`.
    pub fn begin_spin(&mut self, worker: usize, device: usize, deadline: Time) {
        let delay = deadline.saturating_sub(self.agenda.now());
        let resume = Action::Resume(worker, self.workers.all[worker].resumes);
        self.workers.all[worker].timer =
            (deadline != Time::MAX).then(|| self.agenda.add_timer(delay, resume));
        self.spinners[device].asleep.push(worker);
    }

    pub fn end_spin(&mut self, worker: usize, device: usize) {
        self.spinners[device].asleep.retain(|&other| other != worker);
        self.spinners[device].waking.retain(|&other| other != worker);
    }

    /// Makes a write to `range` end the next spin of the kernel on `worker`. A loop may poll several
    /// words, so the watch grows to cover all since the last spin.
    pub fn watch(&mut self, worker: usize, device: usize, range: Range<u64>) {
        match self.watches.iter_mut().find(|watch| watch.worker == worker) {
            Some(Watch { range: known, .. }) => {
                *known = known.start.min(range.start)..known.end.max(range.end)
            }
            None => self.watches.push(Watch { worker, device, range, written: false }),
        }
    }

    pub fn unwatch(&mut self, worker: usize) {
        self.watches.retain(|watch| watch.worker != worker);
    }

    pub fn was_written(&self, worker: usize) -> bool {
        self.watches.iter().any(|watch| watch.worker == worker && watch.written)
    }

    /// Resumes the kernels that watch any part of a range which has been written.
    pub fn wake_watchers(&mut self, written: Range<u64>) {
        for index in 0..self.watches.len() {
            let watch = &mut self.watches[index];
            if watch.range.start < written.end && written.start < watch.range.end {
                watch.written = true;
                self.wake_spinners_now(self.watches[index].device);
                self.workers.wake();
            }
        }
    }

    /// Resumes the kernels that spin on `device` after a short delay, because it has changed.
    #[inline]
    pub fn wake_spinners(&mut self, device: usize) {
        if !self.spinners[device].asleep.is_empty() {
            self.wake_spinners_after(device, SPIN_LATENCY);
        }
    }

    /// Resumes them at once, including those that were to resume after the delay.
    pub fn wake_spinners_now(&mut self, device: usize) {
        self.wake_spinners_after(device, 0);
        for worker in std::mem::take(&mut self.spinners[device].waking) {
            self.workers.resume(&mut self.agenda, worker, 0);
        }
    }

    fn wake_spinners_after(&mut self, device: usize, delay: Time) {
        while let Some(worker) = self.spinners[device].asleep.pop() {
            let timer = self.workers.all[worker].timer.take();
            if timer.is_none() || self.agenda.cancel(timer) {
                self.spinners[device].waking.push(worker);
                self.workers.resume(&mut self.agenda, worker, delay);
            }
        }
    }
}
