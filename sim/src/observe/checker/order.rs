//! The checker's state, and how queues, notifies and launches order its actors.
//!
//! Each queue, and each device's host side, is an actor with a vector clock. A kernel counts as the
//! stream that launched it.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use slotmap::SecondaryMap;

use super::clock::{Step, VectorClock};
use super::finding::{Finding, FindingKind};
use super::shadow::{Access, Shadow};
use crate::engine::{Caller, QueueKey};
use crate::hw::{Actor, Queue, QueueKind, SignalKey};
use crate::observe::names::Names;

/// Only this many findings are kept, because later ones mostly follow from the first.
const MAX_FINDINGS: usize = 100;
/// A device gets this many actors at a time. Its queues then lie together in the clocks, which
/// lets those share more.
const ACTORS_PER_BLOCK: usize = 8;

/// A launch: the actor of its stream, and its number among that stream's tasks.
type Launch = (usize, u64);

/// Tasks that were submitted together and have not started.
struct Batch {
    tasks: u32,
    /// The submitter's clock, until the first of them has started.
    clock: Option<VectorClock>,
}

#[derive(Default)]
pub struct ActorState {
    pub clock: VectorClock,
    device: usize,
    pub name: Arc<str>,
    pub is_stream: bool,
    /// The number of its active task, and its clock's own entry when that started.
    task: u64,
    task_tick: u64,
    /// The line that queued that task, or that its kernel has reached, if the kernel is traced.
    pub source: Option<Arc<str>>,
    submitted: VecDeque<Batch>,
    /// For a submission queue, the last launch that gave it tasks.
    launch: Option<Launch>,
    /// For a stream, whether its active task is a kernel that has submitted tasks.
    has_submitted: bool,
    /// How many of the machine's halts its clock covers.
    halts: u64,
}

/// The record that has set a one-bit notify.
struct Record {
    notify: Arc<str>,
    access: Access,
    /// The launch that queued it, if it is the last task in its queue.
    last_of: Option<Launch>,
    /// The number of halts before it. A later one makes the checker forget it.
    halts: u64,
}

#[derive(Default)]
struct SignalState {
    clock: VectorClock,
    set_by: Option<Record>,
    last_wait: Option<Access>,
}

#[derive(Default)]
pub struct Checker {
    /// The device that each host thread last worked with.
    pub(super) last_devices: FxHashMap<Caller, usize>,
    /// One actor for each device's host, followed by the queues.
    pub(super) actors: Vec<ActorState>,
    pub(super) queues: SecondaryMap<QueueKey, usize>,
    /// For each device, its queues' actors, and those of them that have no queue now. Reusing them
    /// keeps the clocks short.
    of_device: Vec<Vec<usize>>,
    spare: Vec<Vec<usize>>,
    signals: SecondaryMap<SignalKey, SignalState>,
    /// Keyed by the allocation's address.
    pub(super) shadows: FxHashMap<u64, Shadow>,
    /// The line that wrote each entry that has not started, keyed by the entry's address.
    pub(super) sources: FxHashMap<u64, Arc<str>>,
    pub(super) names: Names,
    /// How many queues have halted, and a clock that covers all that they had done.
    halts: u64,
    halted: VectorClock,
    findings: Vec<Finding>,
}

impl Checker {
    pub fn new(devices: usize) -> Self {
        let none = vec![Vec::new(); devices];
        let mut checker = Self { of_device: none.clone(), spare: none, ..Self::default() };
        checker.actors.resize_with(devices, ActorState::default);
        for device in 0..devices {
            checker.start_actor(device, device, format!("the host of device {device}"));
        }
        checker
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.findings.clone()
    }

    fn start_actor(&mut self, index: usize, device: usize, name: String) {
        let mut clock = std::mem::take(&mut self.actors[index].clock);
        clock.tick(index);
        self.actors[index] = ActorState { clock, device, name: name.into(), ..Default::default() };
    }

    pub(super) fn add_queue(&mut self, key: QueueKey, queue: &Queue) {
        let device = queue.owner.device;
        let index = self.spare[device].pop().unwrap_or_else(|| {
            let block = self.actors.len()..self.actors.len() + ACTORS_PER_BLOCK;
            self.actors.resize_with(block.end, ActorState::default);
            self.of_device[device].extend(block.clone());
            self.spare[device].extend(block.clone().skip(1).rev());
            block.start
        });
        self.start_actor(index, device, format!("{} on device {device}", queue.name()));
        self.actors[index].is_stream = matches!(queue.kind, QueueKind::Host(_));
        self.queues.insert(key, index);
    }

    pub(super) fn remove_queue(&mut self, key: QueueKey) {
        let Some(index) = self.queues.remove(key) else { return };
        let ActorState { device, is_stream, .. } = self.actors[index];
        // Destroying a kernel's queue is how a host knows that it has stopped, after a failure.
        if !is_stream {
            let finished = self.release(index);
            self.actors[device].clock.join(&finished);
        }
        self.spare[device].push(index);
    }

    /// Finds an actor's index. Returns `None` for a kernel that has outlived its stream.
    pub(super) fn index(&mut self, actor: Actor) -> Option<usize> {
        let index = match actor {
            Actor::Queue(key) | Actor::Kernel(key) => *self.queues.get(key)?,
            Actor::Host(device) => {
                // A thread that moves from one device to another orders the two devices' hosts.
                let last = self.last_devices.insert(Caller::current(), device);
                if let Some(last) = last.filter(|&last| last != device) {
                    let known = self.release(last);
                    self.actors[device].clock.join(&known);
                }
                device
            }
        };
        self.see_halts(index);
        Some(index)
    }

    /// Orders an actor after the queues that have halted. This comes before any check by its clock.
    pub(super) fn see_halts(&mut self, index: usize) {
        let actor = &mut self.actors[index];
        if std::mem::replace(&mut actor.halts, self.halts) != self.halts {
            actor.clock.join(&self.halted);
        }
    }

    /// Returns a clock that covers all that an actor has done so far, and nothing that it does
    /// later.
    pub(super) fn release(&mut self, index: usize) -> VectorClock {
        let clock = self.actors[index].clock.clone();
        self.actors[index].clock.tick(index);
        clock
    }

    pub(super) fn release_by(&mut self, actor: Actor) -> Option<VectorClock> {
        self.index(actor).map(|index| self.release(index))
    }

    /// Describes an access that an actor makes now.
    pub(super) fn access(&self, index: usize, range: Range<u64>) -> Access {
        let ActorState { clock, name, task, source, .. } = &self.actors[index];
        let step = Step { actor: index, tick: clock.get(index) };
        Access {
            step,
            actor_name: name.clone(),
            task: *task,
            by_kernel: false,
            source: source.clone(),
            range,
        }
    }

    pub(super) fn report(&mut self, kind: FindingKind, parties: &[&Access], message: String) {
        let device = |access: &&Access| self.actors[access.step.actor].device as u32;
        let devices = BTreeSet::from_iter(parties.iter().map(device));
        // A loop would otherwise repeat its finding until no other fits.
        let is_repeat = self.findings.last().is_some_and(|last| last.message == message);
        if self.findings.len() < MAX_FINDINGS && !is_repeat {
            self.findings.push(Finding { kind, devices: devices.into_iter().collect(), message });
        }
    }

    pub(super) fn submit(&mut self, actor: Actor, queue: QueueKey, tasks: u32) {
        let (index, clock) = (self.queues[queue], self.release_by(actor));
        self.actors[index].submitted.extend((tasks > 0).then_some(Batch { tasks, clock }));
        if let (Actor::Kernel(_), Some(stream)) = (actor, self.index(actor)) {
            self.actors[stream].has_submitted = true;
            self.actors[index].launch = Some((stream, self.actors[stream].task));
        }
    }

    /// Orders `actor` after the tasks that `queue` has finished.
    pub(super) fn see_progress(&mut self, actor: Actor, queue: QueueKey) {
        let Some(index) = self.index(actor) else { return };
        // The host's polls read every queue's head, but no program can rely on when they run.
        if !matches!(actor, Actor::Kernel(_)) || self.actors[index].has_submitted {
            let finished = self.release(self.queues[queue]);
            self.actors[index].clock.join(&finished);
        }
    }

    pub(super) fn start_task(&mut self, queue: QueueKey, slot: Option<u64>) {
        let index = self.queues[queue];
        let state = &mut self.actors[index];
        state.source = slot.and_then(|slot| self.sources.remove(&slot));
        (state.task, state.task_tick) = (state.task + 1, state.clock.get(index));
        state.has_submitted = false;
        if let Some(batch) = state.submitted.front_mut() {
            batch.clock.take().inspect(|clock| state.clock.join(clock));
            batch.tasks -= 1;
        }
        state.submitted.pop_front_if(|batch| batch.tasks == 0);
    }

    /// Orders a halted queue before every actor and forgets which notifies are set, so that the
    /// consequences of its failure are not reported as findings.
    pub(super) fn halt(&mut self, queue: QueueKey) {
        let index = self.queues[queue];
        self.actors[index].submitted.clear();
        let finished = self.release(index);
        self.halted.join(&finished);
        self.halts += 1;
    }

    pub(super) fn record(
        &mut self,
        queue: QueueKey,
        signal: SignalKey,
        notify: Option<(usize, u32)>,
    ) {
        let index = self.queues[queue];
        self.see_halts(index);
        let (record, clock) = (self.access(index, 0..0), self.release(index));
        let Some(state) = self.signals.entry(signal).map(|entry| entry.or_default()) else {
            return;
        };
        let Some((owner, id)) = notify else { return state.clock.join(&clock) };
        let name = self.names.notifies.get(signal).cloned();
        let name = name.unwrap_or_else(|| format!("notify {id} of device {owner}").into());
        let ActorState { launch, ref submitted, .. } = self.actors[index];
        let last_of = launch.filter(|_| submitted.is_empty());
        let set_by =
            Record { notify: name.clone(), access: record.clone(), last_of, halts: self.halts };
        let earlier = state.set_by.replace(set_by).filter(|earlier| earlier.halts == self.halts);
        let merge = match (earlier, &state.last_wait) {
            (Some(Record { access: earlier, .. }), _) => {
                Some((format!("which {earlier} has set already: the two count once"), earlier))
            }
            (None, Some(wait)) if !clock.covers(wait.step) => {
                let risk = "it could merge with the record before";
                Some((
                    format!("but nothing orders that after the wait by {wait}: {risk}"),
                    wait.clone(),
                ))
            }
            _ => None,
        };
        state.clock = clock;
        if let Some((reason, other)) = merge {
            let message = format!("{record} records {name}, {reason}");
            self.report(FindingKind::MergedRecord, &[&record, &other], message);
        }
    }

    pub(super) fn wait(&mut self, actor: Actor, signal: SignalKey) {
        let Some(index) = self.index(actor) else { return };
        let wait = self.access(index, 0..0);
        let Some(state) = self.signals.get_mut(signal) else { return };
        self.actors[index].clock.join(&state.clock);
        state.last_wait = Some(wait);
        let Some(Record { access, last_of, halts, .. }) = state.set_by.take() else { return };
        // A one-bit notify's next wait needs another record.
        state.clock = VectorClock::default();
        if let Some(launch) = last_of
            && halts == self.halts
            && self.actors[index].is_stream
        {
            self.check_joined(launch, index, &access);
        }
    }

    /// Checks that `stream`, which the last `record` of a launch has released, is ordered after all
    /// of that launch's tasks.
    fn check_joined(&mut self, launch: Launch, stream: usize, record: &Access) {
        let is_unjoined = |&(index, queue): &(usize, &ActorState)| {
            let last_task = Step { actor: index, tick: queue.task_tick };
            queue.launch == Some(launch)
                && index != record.step.actor
                && !(queue.submitted.is_empty() && self.actors[stream].clock.covers(last_task))
        };
        let queues = self.of_device[self.actors[launch.0].device].iter();
        if let Some((_, queue)) = queues.map(|&at| (at, &self.actors[at])).find(is_unjoined) {
            let message = format!(
                "{record} lets the host's stream go on, but nothing has joined {}, which may still be running",
                queue.name
            );
            self.report(FindingKind::UnjoinedThread, &[record], message);
        }
    }

    pub(super) fn reset_signal(&mut self, signal: SignalKey) {
        self.signals.remove(signal);
    }

    pub(super) fn destroy_signal(&mut self, signal: SignalKey) {
        if let Some(Record { notify, access, halts, .. }) =
            self.signals.remove(signal).and_then(|it| it.set_by)
            && halts == self.halts
        {
            let message = format!("{access} recorded {notify}, and nothing waited for it");
            self.report(FindingKind::NotifyLeftSet, &[&access], message);
        }
    }
}
