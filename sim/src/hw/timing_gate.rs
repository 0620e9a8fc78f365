//! Timing events, and the gate that lines up the streams that record them.
//!
//! Processes reach their timed loops at different real moments, and the model would count one's
//! late start as time that the others spent. So while timeouts follow the real clock, a stream is
//! held before each record of a timing event. The gate opens when every open device has a stream
//! there whose host waits for it, when the others can only go on after it has opened, or when
//! nothing has arrived for a while.

use std::collections::{BTreeMap, BTreeSet};

use slotmap::{SecondaryMap, SlotMap};

use super::device::{Device, SignalKey};
use super::queue::Queue;
use super::standstill::is_standstill;
use super::task::Op;
use crate::engine::{Action, Engine, MICROSECOND, QueueKey, Time, Timer};

/// The gate opens after this much real time with no arrival.
const IDLE_PERIOD: Time = 300_000 * MICROSECOND;
/// While a device is still expected, the gate waits for up to this many periods, because on a busy
/// computer its process may only be slow.
const MAX_IDLE_PERIODS: Time = 16;
/// The gate first looks for a standstill after this much real time.
const FIRST_CHECK: Time = 200 * MICROSECOND;

type Queues = SlotMap<QueueKey, Queue>;

#[derive(Default)]
pub struct TimingEvent {
    pub device: usize,
    /// The modelled time at which its last record ran.
    pub timestamp: Time,
    /// The number of its last record that has been queued.
    pub queued: u32,
    /// The number of its last record that may pass the gate.
    pub released: u32,
}

#[derive(Default)]
pub struct TimingGate {
    pub events: SecondaryMap<SignalKey, TimingEvent>,
    /// The streams that have a record which may not pass yet, and whether their hosts wait for
    /// them.
    gated: BTreeMap<QueueKey, bool>,
    /// The devices of those streams whose hosts have since waited for anything.
    arrived: BTreeSet<usize>,
    /// The devices that had not arrived when the gate last opened. They are no longer expected.
    absent: BTreeSet<usize>,
    timer: Option<Timer>,
    /// How long nothing has arrived.
    idle: Time,
    /// How often it has given up on a device since all last came. Each time halves its patience.
    given_up: u32,
}

impl TimingGate {
    fn stops(&self, op: Option<&Op>) -> bool {
        let Some(&Op::RecordEvent(event, number)) = op else { return false };
        self.events.get(event).is_some_and(|event| number > event.released)
    }

    /// Notes that the host is adding `op` to a stream.
    pub fn note_enqueue(&mut self, engine: &mut Engine, key: QueueKey, op: &Op) {
        if self.stops(Some(op)) && engine.agenda.follows_real_clock() {
            self.gated.entry(key).or_default();
        }
        if self.gated.contains_key(&key) {
            self.restart_timer(engine);
        }
    }

    /// Notes that the host of `device` is about to wait for `stream`, or for an event if `None`.
    pub fn note_host_wait(&mut self, queues: &Queues, device: usize, stream: Option<QueueKey>) {
        for (&key, host_waits) in &mut self.gated {
            if queues.get(key).is_some_and(|queue| queue.owner.device == device) {
                self.arrived.insert(device);
                *host_waits |= stream.is_none_or(|stream| stream == key);
            }
        }
    }

    /// Whether a stream is idle, and its next task is a record that may not pass yet.
    pub fn holds(&self, queues: &Queues, key: QueueKey) -> bool {
        let idle = || queues.get(key).filter(|queue| queue.active.is_none());
        self.gated.contains_key(&key)
            && self.stops(idle().and_then(|queue| queue.pending()?.front()))
    }

    /// Whether every open device has a held stream that its host waits for.
    pub fn all_arrived(&self, queues: &Queues, devices: &[Device]) -> bool {
        let held = self.gated.iter().filter(|&(&key, &waits)| waits && self.holds(queues, key));
        let held = Vec::from_iter(held.map(|(&key, _)| queues[key].owner.device));
        !self.gated.is_empty()
            && (0..devices.len()).all(|index| !devices[index].is_open() || held.contains(&index))
    }

    /// Returns the open devices that have a timing event but have not arrived.
    fn missing(&self, devices: &[Device]) -> impl Iterator<Item = usize> {
        let owners = self.events.values().map(|event| event.device);
        owners.filter(|device| devices[*device].is_open() && !self.arrived.contains(device))
    }

    pub fn restart_timer(&mut self, engine: &mut Engine) {
        self.idle = 0;
        self.set_timer(engine);
    }

    fn set_timer(&mut self, engine: &mut Engine) {
        let delay = FIRST_CHECK.max(self.idle / 4);
        self.idle += delay;
        engine.agenda.cancel(self.timer);
        self.timer = Some(engine.agenda.add_timer(delay, Action::GateTimer));
        engine.workers.wake();
    }

    /// Handles the gate's timer, and returns whether the gate should open.
    pub fn timer_expired(
        &mut self,
        engine: &mut Engine,
        queues: &Queues,
        devices: &[Device],
    ) -> bool {
        let is_busy = engine.agenda.next_work().is_some();
        let held = self.gated.keys().copied().filter(|&key| self.holds(queues, key));
        if !is_busy && is_standstill(queues, devices, held) {
            return true;
        }
        let limit = match is_busy || self.missing(devices).any(|at| !self.absent.contains(&at)) {
            true => IDLE_PERIOD * MAX_IDLE_PERIODS,
            false => IDLE_PERIOD >> self.given_up.min(8),
        };
        let gives_up = self.idle >= limit;
        match gives_up {
            true => self.given_up = self.given_up.saturating_add(1),
            false => self.set_timer(engine),
        }
        gives_up
    }

    /// Lets every queued record pass, and returns the streams that the caller must now advance.
    pub fn open(
        &mut self,
        engine: &mut Engine,
        queues: &Queues,
        devices: &[Device],
    ) -> Vec<QueueKey> {
        self.absent = self.missing(devices).collect();
        if (0..devices.len()).all(|at| !devices[at].is_open() || self.arrived.contains(&at)) {
            self.given_up = 0;
        }
        self.arrived.clear();
        engine.agenda.cancel(self.timer.take());
        self.events.values_mut().for_each(|event| event.released = event.queued);
        let mut streams = Vec::from_iter(std::mem::take(&mut self.gated).into_keys());
        streams.retain(|&key| queues.contains_key(key));
        // The order of the keys depends on the order in which the processes happened to start.
        streams.sort_by_key(|&key| queues[key].owner.device);
        streams
    }
}
