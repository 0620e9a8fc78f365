//! The host's threads: which are blocked, and whose turn it is.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use aicpu_runtime::calls::Clock;
use parking_lot::{Condvar, MutexGuard};
use rustc_hash::{FxHashMap, FxHashSet};
use slotmap::{Key, KeyData, SlotMap};

use crate::agenda::{Event, Time, Timer, nanos};
use crate::calls::Npu;
use crate::config::Schedule;
use crate::machine::Machine;

slotmap::new_key_type! {
    pub struct WaiterKey;
}

thread_local! {
    /// The machine that this thread is a participant of, or 0.
    static PARTICIPANT_OF: Cell<u64> = const { Cell::new(0) };
    static WAKER: Arc<Condvar> = Arc::default();
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Blocked,
    /// Woken, but it is not its turn.
    Ready,
    Released,
}

struct Waiter {
    /// Absent until an enrolled thread has started.
    waker: Option<Arc<Condvar>>,
    participant: bool,
    phase: Phase,
    timer: Option<Timer>,
}

#[derive(Default)]
pub struct Hosts {
    waiters: SlotMap<WaiterKey, Waiter>,
    participants: usize,
    /// Participants that are neither blocked nor waiting for their turn.
    running: usize,
    ready: VecDeque<WaiterKey>,
    parked: FxHashMap<u64, WaiterKey>,
    unparked: FxHashSet<u64>,
}

impl Hosts {
    pub fn all_blocked(&self) -> bool {
        self.running == 0
    }
}

impl Machine {
    fn is_participant(&self) -> bool {
        PARTICIPANT_OF.get() == self.serial
    }

    /// Nobody knows when an unregistered thread will call next, so time can no longer jump.
    pub fn note_caller(&mut self) {
        if self.hosts.participants > 0 && !self.is_participant() {
            self.agenda.follow_real_clock(true);
        }
    }

    pub fn enrol(&mut self) -> u64 {
        if self.hosts.participants == 0 {
            self.agenda.follow_real_clock(false);
        }
        self.hosts.participants += 1;
        let key = self.hosts.waiters.insert(Waiter {
            waker: None,
            participant: true,
            phase: Phase::Blocked,
            timer: None,
        });
        self.wake(key);
        key.data().as_ffi()
    }

    pub fn enter(machine: &mut MutexGuard<Self>, participant: u64) {
        PARTICIPANT_OF.set(machine.serial);
        Self::await_release(machine, KeyData::from_ffi(participant).into());
    }

    pub fn leave(&mut self, participant: u64) {
        let key = KeyData::from_ffi(participant).into();
        match self.hosts.waiters.remove(key).map(|never_started| never_started.phase) {
            Some(Phase::Ready) => self.hosts.ready.retain(|&other| other != key),
            Some(_) => self.hosts.running -= 1,
            None => {
                PARTICIPANT_OF.set(0);
                self.hosts.running -= 1;
            }
        }
        self.hosts.participants -= 1;
        if self.hosts.participants == 0 {
            self.agenda.follow_real_clock(true);
        }
        self.pass_turn();
    }

    /// Blocks this thread until the key that `register` gets is woken, or for `limit`.
    pub fn block(
        machine: &mut MutexGuard<Self>,
        limit: Option<Time>,
        register: impl FnOnce(&mut Self, WaiterKey),
    ) {
        let participant = machine.is_participant();
        let key = machine.hosts.waiters.insert(Waiter {
            waker: None,
            participant,
            phase: Phase::Blocked,
            timer: None,
        });
        machine.hosts.waiters[key].timer =
            limit.map(|limit| machine.agenda.add_timer(limit, Event::Wake(key)));
        register(machine, key);
        machine.hosts.running -= usize::from(participant);
        machine.pass_turn();
        Self::await_release(machine, key);
    }

    fn await_release(machine: &mut MutexGuard<Self>, key: WaiterKey) {
        let waker = WAKER.with(Arc::clone);
        machine.hosts.waiters[key].waker = Some(waker.clone());
        waker.wait_while(machine, |machine| machine.hosts.waiters[key].phase != Phase::Released);
        machine.hosts.waiters.remove(key);
    }

    pub fn is_blocked(&self, key: WaiterKey) -> bool {
        self.hosts.waiters.get(key).is_some_and(|waiter| waiter.phase == Phase::Blocked)
    }

    pub fn wake(&mut self, key: WaiterKey) {
        if !self.is_blocked(key) {
            return;
        }
        let waiter = &mut self.hosts.waiters[key];
        self.agenda.cancel(waiter.timer);
        if waiter.participant && self.config.schedule != Schedule::Free {
            waiter.phase = Phase::Ready;
            self.hosts.ready.push_back(key);
            self.pass_turn();
        } else {
            self.release(key);
        }
    }

    /// It counts as running from now, not from when the system gets round to it.
    fn release(&mut self, key: WaiterKey) {
        let waiter = &mut self.hosts.waiters[key];
        waiter.phase = Phase::Released;
        self.hosts.running += usize::from(waiter.participant);
        waiter.waker.as_deref().map(Condvar::notify_one);
    }

    /// Lets the next participant run if none does, or else the devices.
    fn pass_turn(&mut self) {
        if self.hosts.running == 0 && !self.hosts.ready.is_empty() {
            let choice =
                self.random.as_mut().map_or(0, |random| random.usize(..self.hosts.ready.len()));
            if let Some(key) = self.hosts.ready.remove(choice) {
                self.release(key);
            }
        }
        if self.hosts.running == 0 || !self.is_participant() || self.agenda.real_wait().is_some() {
            self.workers.kick();
        }
    }

    pub fn park(machine: &mut MutexGuard<Self>, token: u64, limit: Option<Time>) {
        if !machine.hosts.unparked.remove(&token) {
            Self::block(machine, limit, |machine, key| _ = machine.hosts.parked.insert(token, key));
            machine.hosts.parked.remove(&token);
        }
    }

    pub fn unpark(&mut self, token: u64) {
        match self.hosts.parked.get(&token) {
            Some(&key) => self.wake(key),
            None => _ = self.hosts.unparked.insert(token),
        }
    }
}

impl Clock for Npu {
    fn now(&self) -> Duration {
        Duration::from_nanos(self.machine().agenda.now())
    }

    fn park(&self, token: u64, limit: Option<Duration>) {
        Machine::park(&mut self.machine(), token, limit.map(nanos));
    }

    fn unpark(&self, token: u64) {
        self.machine().unpark(token);
    }

    fn enrol(&self) -> u64 {
        self.machine().enrol()
    }

    fn enter(&self, participant: u64) {
        Machine::enter(&mut self.machine(), participant);
    }

    fn leave(&self, participant: u64) {
        self.machine().leave(participant);
    }
}
