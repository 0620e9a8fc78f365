//! Timing events, and the gate that keeps the hosts' real speed out of modelled time.
//!
//! Hosts that the engine does not schedule queue their work at arbitrary real moments. So once
//! somebody can see modelled time, the devices run in rounds. A round begins when the host of every
//! open device waits for it, and ends when no task can go on. Only then are hosts woken. What a
//! round does therefore depends on what was queued, and not on when.
//!
//! Work that involves neither another device nor a timing event, such as a launch that sets up a
//! channel, runs between the rounds and takes no modelled time.

use std::collections::{BTreeMap, BTreeSet};

use slotmap::{SecondaryMap, SlotMap};

use super::device::{Device, SignalKey};
use super::memory::Memory;
use super::patience::{Patience, Stakes};
use super::queue::{Queue, QueueKind};
use super::signal::{Signal, SignalKind};
use super::task::Op;
use crate::engine::{Caller, Engine, Pace, QueueKey, Time, WaiterKey};

/// A host that has queried its work this often is taken to be waiting for it.
const QUERIES_OF_A_WAIT: u32 = 100;
/// A watchdog queries too, so a query counts for more if it is by the thread that queued the work.
const DRIVERS_QUERY: u32 = 10;
/// Only the program itself queries a timing event.
const TIMING_QUERY: u32 = 50;
/// Timing events wait for at most this many rounds of other hosts' earlier work.
const MAX_POSTPONEMENTS: u32 = 1000;

type Queues = SlotMap<QueueKey, Queue>;

/// The parts of the machine in which the gate sees what the hosts are doing.
#[derive(Clone, Copy)]
pub struct Hosts<'a> {
    pub devices: &'a [Device],
    pub queues: &'a Queues,
    pub signals: &'a SlotMap<SignalKey, Signal>,
    pub memory: &'a Memory,
}

/// What a host waits for.
#[derive(Clone, Copy)]
pub enum Awaited {
    Stream(QueueKey),
    Event(SignalKey),
}

#[derive(Default)]
pub struct TimingEvent {
    pub device: usize,
    /// The modelled time at which its last record ran.
    pub timestamp: Time,
    /// The number of its last record that has been queued.
    pub queued: u32,
    /// The number of its last record that may pass the gate.
    pub released: u32,
    /// Whether a stream has waited for it. A plain event keeps time, but may be meant only for that.
    pub orders_streams: bool,
}

/// A host stream whose work runs in rounds, until it has drained.
struct PacedStream {
    /// Orders the streams of one device. Their keys depend on the order in which processes started.
    serial: u64,
    /// How many of its last tasks belong to the next round.
    held: usize,
    /// Whether its host has blocked on it. That stays true between the slices of a wait.
    awaited: bool,
    /// Whether its work may involve another device.
    is_shared: bool,
}

#[derive(Default)]
pub struct TimingGate {
    pub events: SecondaryMap<SignalKey, TimingEvent>,
    /// Whether there are rounds even while no timing event has been recorded.
    pub always: bool,
    /// The devices that had queued nothing when a round began without them.
    pub missed: BTreeSet<usize>,
    paced: BTreeMap<QueueKey, PacedStream>,
    serial: u64,
    /// The streams that have recorded a timing event.
    timed: SecondaryMap<QueueKey, ()>,
    /// The events that paced streams have yet to record.
    pending_events: BTreeSet<SignalKey>,
    /// The queues that have a task which may not start yet, in the order in which they asked.
    stopped: Vec<QueueKey>,
    /// The host threads to wake when the round ends.
    to_wake: Vec<WaiterKey>,
    /// For each device, how often its host has asked about the work that it last queued.
    queries: BTreeMap<usize, u32>,
    /// For each device, the thread that last queued work for a round.
    drivers: BTreeMap<usize, Caller>,
    postponements: u32,
    patience: Patience,
}

/// What hosts and queues tell the gate.
impl TimingGate {
    /// Notes that the host of `device` is adding `op` to a stream.
    pub fn note_enqueue(
        &mut self,
        engine: &mut Engine,
        memory: &Memory,
        (device, key): (usize, QueueKey),
        op: &Op,
    ) {
        let is_timing = self.is_unreleased_record(op);
        if engine.agenda.pace() == Pace::Free {
            if !(engine.agenda.follows_real_clock() && (is_timing || self.always)) {
                return;
            }
            // What is already running is the first round.
            engine.set_pace(Pace::Round);
        }
        if is_timing {
            self.timed.insert(key, ());
        }
        let is_own = |at| memory.find(at, 1).is_some_and(|found| found.owner.device == device);
        let is_timed = |event: &TimingEvent| event.device == device && event.queued > 0;
        let is_shared = match op {
            Op::Launch { .. } | Op::RecordEvent(..) | Op::WaitEvent(..) => false,
            Op::Copy(copy) => !(is_own(copy.source) && is_own(copy.destination)),
            _ => true,
        };
        let needs_round = match op {
            _ if is_shared || self.paced.contains_key(&key) || self.timed.contains_key(key) => true,
            Op::Copy(_) => self.events.values().any(is_timed),
            _ => matches!(op, Op::WaitEvent(..)),
        };
        match *op {
            Op::RecordEvent(event, _) => _ = self.pending_events.insert(event),
            Op::WaitEvent(event, _) => {
                self.events.get_mut(event).into_iter().for_each(|it| it.orders_streams = true)
            }
            _ => {}
        }
        if needs_round {
            self.serial += 1;
            let new = PacedStream { serial: self.serial, held: 0, awaited: false, is_shared };
            let stream = self.paced.entry(key).or_insert(new);
            (stream.held, stream.awaited) = (stream.held + 1, false);
            stream.is_shared |= is_shared;
            self.queries.remove(&device);
            self.drivers.insert(device, Caller::current());
            self.patience.renew();
        }
    }

    /// Notes that a replay on `stream` has given tasks to a graph's `lane`. They run in the same
    /// rounds as that stream's.
    pub fn note_lane(&mut self, stream: QueueKey, lane: QueueKey) {
        if let Some(&PacedStream { serial, .. }) = self.paced.get(&stream) {
            self.paced
                .insert(lane, PacedStream { serial, held: 0, awaited: false, is_shared: true });
        }
    }

    /// Notes that the host of `device` is about to wait for at most `limit`. With a limit of zero,
    /// that is only a query.
    pub fn note_host_wait(&mut self, device: usize, awaited: Awaited, limit: Option<Time>) {
        let (is_paced, is_timing) = match awaited {
            Awaited::Stream(key) => (self.paced.contains_key(&key), false),
            Awaited::Event(key) => (
                !self.paced.is_empty(),
                self.pending_events.contains(&key) && self.events.contains_key(key),
            ),
        };
        if !is_paced {
            return;
        }
        let weight = match self.drivers.get(&device) {
            _ if is_timing => TIMING_QUERY,
            Some(driver) if *driver == Caller::current() => DRIVERS_QUERY,
            _ => 1,
        };
        let queries = self.queries.entry(device).or_default();
        *queries = queries.saturating_add(weight);
        limit.filter(|&limit| limit > 0).inspect(|&limit| self.patience.note_timed_wait(limit));
    }

    /// Notes that a queue has failed or been aborted. Its hosts then go separate ways, and must not
    /// wait long for each other.
    pub fn note_halt(&mut self) {
        self.patience.give_up();
    }

    /// Notes that a stream's tasks have been discarded.
    pub fn note_abort(&mut self, key: QueueKey) {
        self.paced.remove(&key);
    }

    /// Wakes the threads that wait for `stream`, or for an event, but not in the middle of a round.
    pub fn wake(
        &mut self,
        engine: &mut Engine,
        stream: Option<QueueKey>,
        waiters: impl Iterator<Item = WaiterKey>,
    ) {
        if let Some(stream) = stream.and_then(|key| self.paced.get_mut(&key)) {
            stream.awaited = false;
        }
        match engine.agenda.pace() {
            Pace::Round => self.to_wake.extend(waiters),
            _ => waiters.for_each(|waiter| engine.wake(waiter)),
        }
    }

    /// Whether an idle queue's next task must wait. If so, [`next`](Self::next) returns the queue
    /// when it is worth trying again.
    #[inline]
    pub fn stops(&mut self, pace: Pace, key: QueueKey, queue: &Queue) -> bool {
        pace != Pace::Free && self.stops_while_paced(pace, key, queue)
    }

    fn stops_while_paced(&mut self, pace: Pace, key: QueueKey, queue: &Queue) -> bool {
        let stops = match &queue.kind {
            QueueKind::Ring(ring) => pace == Pace::Paused && ring.head != ring.tail,
            QueueKind::Host(host) => host.tasks.front().is_some_and(|next| {
                self.paced.get(&key).map_or(pace == Pace::Round, |stream| {
                    host.tasks.len() <= stream.held || self.is_unreleased_record(next)
                })
            }),
        };
        if stops && !self.stopped.contains(&key) {
            self.stopped.push(key);
        }
        stops
    }

    fn is_unreleased_record(&self, op: &Op) -> bool {
        let Op::RecordEvent(event, number) = *op else { return false };
        self.events.get(event).is_some_and(|event| number > event.released)
    }
}

/// Rounds.
impl TimingGate {
    /// Ends or begins a round if it is time to, and then returns the queues to advance. The caller
    /// has found that the devices have nothing to do.
    pub fn next(&mut self, engine: &mut Engine, hosts: Hosts) -> Option<Vec<QueueKey>> {
        let pace = engine.agenda.pace();
        if pace == Pace::Free {
            return None;
        }
        self.stopped.retain(|&key| hosts.queues.get(key).is_some_and(has_next_task));
        self.paced.retain(|&key, _| {
            hosts.queues.get(key).is_some_and(|it| it.active.is_some() || has_next_task(it))
        });
        let is_timed = self.always || self.events.values().any(|event| event.queued > 0);
        if pace == Pace::Round {
            self.end_round(engine, hosts);
        } else if !(is_timed && engine.agenda.follows_real_clock()) {
            engine.set_pace(Pace::Free);
            self.paced.clear();
            self.timed.clear();
        } else if self.stopped.is_empty() || !self.may_begin(engine, hosts) {
            return None;
        } else {
            self.begin_round(engine, hosts);
        }
        Some(std::mem::take(&mut self.stopped))
    }

    fn end_round(&mut self, engine: &mut Engine, hosts: Hosts) {
        engine.set_pace(Pace::Paused);
        if !self.to_wake.is_empty() {
            self.patience.renew();
        }
        self.to_wake.drain(..).for_each(|waiter| engine.wake(waiter));
        self.queries.clear();
        for (&key, stream) in &mut self.paced {
            stream.held = hosts.queues[key].pending().map_or(0, |tasks| tasks.len());
        }
    }

    fn may_begin(&mut self, engine: &mut Engine, hosts: Hosts) -> bool {
        let waiting = self.waiting_devices(engine, hosts);
        let is_missing = |at: &usize| hosts.devices[*at].is_open() && !waiting.contains(at);
        let missing = BTreeSet::from_iter((0..hosts.devices.len()).filter(is_missing));
        if missing.is_empty() {
            self.patience.note_all_present();
        } else if self.patience.has_run_out() {
            let busy = BTreeSet::from_iter(self.paced.keys().map(|&key| hosts.device_of(key)));
            self.missed.extend(missing.difference(&busy));
        } else {
            self.patience.wait(engine, self.stakes(hosts, &missing));
            return false;
        }
        true
    }

    /// Guesses whether going on without the `missing` hosts would change a time that somebody reads.
    fn stakes(&self, hosts: Hosts, missing: &BTreeSet<usize>) -> Stakes {
        let is_timing =
            self.always || self.events.values().any(|it| it.queued > 0 && !it.orders_streams);
        let is_shared = self.always || self.paced.values().any(|stream| stream.is_shared);
        let communicates = |&at: &usize| hosts.devices[at].notifies.values().next().is_some();
        let takes_part = self.events.values().any(|event| missing.contains(&event.device))
            || is_shared && missing.iter().any(communicates);
        if is_timing && takes_part { Stakes::High } else { Stakes::Low }
    }

    /// The devices whose hosts can do nothing until the next round has run.
    fn waiting_devices(&mut self, engine: &Engine, hosts: Hosts) -> BTreeSet<usize> {
        let is_blocked = |waiters: &[WaiterKey]| waiters.iter().any(|&key| engine.is_blocked(key));
        let polling = self.queries.iter().filter(|&(_, &queries)| queries >= QUERIES_OF_A_WAIT);
        let mut waiting = BTreeSet::from_iter(polling.map(|(&device, _)| device));
        for (key, queue) in hosts.queues {
            let mut awaited = matches!(&queue.kind, QueueKind::Host(it) if is_blocked(&it.waiters));
            if let Some(stream) = self.paced.get_mut(&key) {
                stream.awaited |= awaited;
                awaited = stream.awaited;
            }
            waiting.extend(awaited.then_some(queue.owner.device));
        }
        self.pending_events.retain(|&key| {
            let Some(Signal { owner, kind, value, .. }) = hosts.signals.get(key) else {
                return false;
            };
            let SignalKind::Event { records_queued, host_waiters } = kind else { return false };
            waiting.extend(is_blocked(host_waiters).then_some(owner.device));
            value < records_queued
        });
        // One thread may drive several devices, and it can wait for only one of them.
        let blocked = BTreeSet::from_iter(waiting.iter().filter_map(|at| self.drivers.get(at)));
        let driven = self.drivers.iter().filter(|(_, driver)| blocked.contains(driver));
        waiting.extend(driven.map(|(&device, _)| device));
        waiting
    }

    fn begin_round(&mut self, engine: &mut Engine, hosts: Hosts) {
        engine.set_pace(Pace::Round);
        self.patience.stop(engine);
        self.paced.values_mut().for_each(|stream| stream.held = 0);
        // The work that is ahead of the timing events goes first, so that they all start together.
        let is_at_record = |&key: &QueueKey| {
            let next = hosts.queues[key].pending().and_then(|tasks| tasks.front());
            next.is_some_and(|op| self.is_unreleased_record(op))
        };
        let at_records = self.stopped.iter().filter(|key| is_at_record(key)).count();
        self.postponements += u32::from(at_records > 0);
        if at_records == self.stopped.len() || self.postponements > MAX_POSTPONEMENTS {
            self.postponements = 0;
            self.events.values_mut().for_each(|event| event.released = event.queued);
        }
        let serial = |key: QueueKey| self.paced.get(&key).map(|stream| stream.serial);
        self.stopped.sort_by_key(|&key| (hosts.device_of(key), serial(key)));
    }

    /// Notes that some real time has passed.
    pub fn tick(&mut self, hosts: Hosts) {
        let Hosts { queues, signals, memory, .. } = hosts;
        let activity = [queues.len(), signals.len(), memory.allocations(), memory.bulk_copies()];
        self.patience.tick(activity);
    }
}

impl Hosts<'_> {
    fn device_of(&self, key: QueueKey) -> usize {
        self.queues[key].owner.device
    }
}

fn has_next_task(queue: &Queue) -> bool {
    !queue.halted
        && match &queue.kind {
            QueueKind::Host(host) => !host.tasks.is_empty(),
            QueueKind::Ring(ring) => ring.head != ring.tail,
        }
}
