//! Events that keep the modelled time of their record.
//!
//! Programs that the machine cannot see reach their timed loops at different real moments, and the
//! model would charge each one's late start to the others. So a stream stops before a timing event
//! until every open device has got that far and its host is waiting, or until all has been quiet.
//! On a busy computer a quiet process may only be slow, so one that is likely to come gets longer.

use std::collections::{BTreeMap, BTreeSet};

use aicpu_runtime::calls::EventHandle;
use slotmap::SecondaryMap;

use crate::agenda::{Event, MICROSECOND, Time, Timer};
use crate::execute::Op;
use crate::host_requests::{Answer, invalid};
use crate::machine::Machine;
use crate::notify::{SignalKey, SignalKind};
use crate::queue::QueueKey;

/// Of the real clock.
const QUIET: Time = 300_000 * MICROSECOND;
/// How many such periods in a row a device gets that is likely to come.
const PATIENCE: u32 = 16;

#[derive(Default)]
struct Stopwatch {
    stamp: Time,
    /// The number of its last record that is free to run, and of its last one.
    released: u32,
    queued: u32,
}

#[derive(Default)]
pub struct Stopwatches {
    all: SecondaryMap<SignalKey, Stopwatch>,
    /// The streams that have a record which is not free yet, and whether their hosts wait.
    gated: BTreeMap<QueueKey, bool>,
    /// The devices of those streams whose hosts have waited for anything since.
    waiting: BTreeSet<usize>,
    /// The devices that had not come when the streams last went on.
    absent: BTreeSet<usize>,
    timer: Option<Timer>,
    quiet_periods: u32,
}

impl Stopwatches {
    pub fn add(&mut self, event: SignalKey) {
        self.all.insert(event, Stopwatch::default());
    }

    pub fn remove(&mut self, event: SignalKey) {
        self.all.remove(event);
    }

    pub fn queue(&mut self, event: SignalKey) {
        self.all.get_mut(event).into_iter().for_each(|stopwatch| stopwatch.queued += 1);
    }

    pub fn reached(&mut self, event: SignalKey, now: Time) {
        self.all.get_mut(event).into_iter().for_each(|stopwatch| stopwatch.stamp = now);
    }

    fn holds(&self, op: Option<&Op>) -> bool {
        matches!(op, Some(&Op::RecordEvent(event, number)) if self.all.get(event).is_some_and(|stopwatch| number > stopwatch.released))
    }
}

impl Machine {
    pub fn stamp(&self, device: usize, EventHandle(event): EventHandle) -> Answer<Time> {
        let key = self.own_signal(device, event, "event")?;
        let reached = matches!(self.signals[key].kind, SignalKind::Event { records_queued: queued @ 1.., .. } if self.signals[key].value >= queued);
        match self.stopwatches.all.get(key) {
            Some(stopwatch) if reached => Ok(stopwatch.stamp),
            Some(_) => invalid("the event has not been recorded, or not been reached"),
            None => invalid("the event was not created to keep time"),
        }
    }

    pub fn note_enqueue(&mut self, key: QueueKey) {
        let Some(host) = self.queues[key].host() else { return };
        if self.stopwatches.holds(host.tasks.back()) && self.agenda.follows_real_clock() {
            self.stopwatches.gated.entry(key).or_default();
        }
        if self.stopwatches.gated.contains_key(&key) {
            self.restart_quiet();
        }
    }

    /// The host of `device` is about to wait for a stream, or for an event.
    pub fn host_waits(&mut self, device: usize, stream: Option<QueueKey>) {
        let Stopwatches { gated, waiting, .. } = &mut self.stopwatches;
        for (&key, waits) in gated {
            if self.queues.get(key).is_some_and(|queue| queue.device == device) {
                waiting.insert(device);
                *waits |= stream.is_none_or(|stream| stream == key);
            }
        }
        self.release_if_all_have_come();
    }

    /// Whether a stream must not start its next task yet.
    pub fn is_held(&mut self, key: QueueKey) -> bool {
        let held = self.stopwatches.gated.contains_key(&key) && self.is_at_gate(key);
        if held {
            self.restart_quiet();
            self.release_if_all_have_come();
        }
        held
    }

    fn is_at_gate(&self, key: QueueKey) -> bool {
        let idle = self.queues.get(key).filter(|queue| queue.current.is_none());
        self.stopwatches.holds(idle.and_then(|queue| queue.host()?.tasks.front()))
    }

    /// Those that have a timing event, and are not waiting behind one.
    fn devices_to_come(&self) -> impl Iterator<Item = usize> {
        let owners =
            self.stopwatches.all.keys().filter_map(|event| Some(self.signals.get(event)?.device));
        owners.filter(|device| {
            self.devices[*device].opens > 0 && !self.stopwatches.waiting.contains(device)
        })
    }

    pub fn quiet_has_passed(&mut self) {
        let periods = self.stopwatches.quiet_periods + 1;
        let expects_more = self.agenda.next_work().is_some()
            || self.devices_to_come().any(|device| !self.stopwatches.absent.contains(&device));
        if expects_more && periods < PATIENCE {
            self.restart_quiet();
            self.stopwatches.quiet_periods = periods;
        } else {
            self.release_stopwatches();
        }
    }

    fn restart_quiet(&mut self) {
        self.stopwatches.quiet_periods = 0;
        self.agenda.cancel(self.stopwatches.timer);
        self.stopwatches.timer = Some(self.agenda.add_timer(QUIET, Event::Release));
        self.workers.kick();
    }

    fn release_if_all_have_come(&mut self) {
        if self.stopwatches.gated.is_empty() {
            return;
        }
        let ready =
            self.stopwatches.gated.iter().filter(|&(&key, &waits)| waits && self.is_at_gate(key));
        let ready = Vec::from_iter(ready.map(|(&key, _)| self.queues[key].device));
        if self
            .devices
            .iter()
            .enumerate()
            .all(|(index, device)| device.opens == 0 || ready.contains(&index))
        {
            self.release_stopwatches();
        }
    }

    fn release_stopwatches(&mut self) {
        self.stopwatches.absent = self.devices_to_come().collect();
        self.stopwatches.waiting.clear();
        self.agenda.cancel(self.stopwatches.timer.take());
        self.stopwatches
            .all
            .values_mut()
            .for_each(|stopwatch| stopwatch.released = stopwatch.queued);
        let mut streams = Vec::from_iter(std::mem::take(&mut self.stopwatches.gated).into_keys());
        streams.retain(|&key| self.queues.contains_key(key));
        // The order of their keys is that in which the processes happened to start.
        streams.sort_by_key(|&key| self.queues[key].device);
        streams.into_iter().for_each(|key| self.advance(key));
        self.workers.kick();
    }
}
