//! The checker's rules: how each event orders the actors, and which events are findings.
//!
//! Each queue, and each device's host side, is an actor with a vector clock. A kernel counts as the
//! stream that launched it.

use std::cell::Cell;
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use slotmap::SecondaryMap;

use super::clock::{Step, VectorClock};
use super::finding::{Finding, FindingKind};
use super::shadow::{Access, COMMIT_BYTES, Shadow};
use crate::engine::QueueKey;
use crate::hw::{AccessKind, Actor, Event, Memory, Observer, SignalKey, Transfer};

/// Only this many findings are kept, because later ones mostly follow from the first.
const MAX_FINDINGS: usize = 100;

thread_local! {
    /// The machine and the device that this host thread last worked with.
    static LAST_DEVICE: Cell<(u64, usize)> = const { Cell::new((0, 0)) };
}

#[derive(Default)]
struct ActorState {
    clock: VectorClock,
    device: usize,
    name: Arc<str>,
    /// The number of its active task.
    task: u64,
    /// The line that queued that task, if the kernel is traced.
    source: Option<Arc<str>>,
    /// The batches of tasks that have not started, each as its size and its submitter's clock.
    submitted: VecDeque<(u32, Option<VectorClock>)>,
}

#[derive(Default)]
struct SignalState {
    clock: VectorClock,
    /// For a one-bit notify that is set, its name and the record that set it.
    set_by: Option<(String, Access)>,
    last_wait: Option<Access>,
}

#[derive(Default)]
pub struct Checker {
    machine: u64,
    /// One actor for each device's host, followed by the queues.
    actors: Vec<ActorState>,
    queues: SecondaryMap<QueueKey, usize>,
    /// For each device, the actors of its destroyed queues. Reusing them keeps the clocks short.
    spare: Vec<Vec<usize>>,
    signals: SecondaryMap<SignalKey, SignalState>,
    /// Keyed by the allocation's address.
    shadows: FxHashMap<u64, Shadow>,
    /// The line that wrote each entry that has not started, keyed by the entry's address.
    sources: FxHashMap<u64, Arc<str>>,
    findings: Vec<Finding>,
}

impl Observer for Checker {
    fn observe(&mut self, event: &Event, memory: &Memory) {
        let allocation = |address, len| memory.find(address, len).map(|found| found.address());
        match *event {
            Event::QueueCreated(key, queue) => {
                let device = queue.owner.device;
                let index = self.add_actor(device, format!("{} on device {device}", queue.name()));
                self.queues.insert(key, index);
            }
            Event::QueueHalted(queue) => self.halt(queue),
            Event::QueueDestroyed(key) => {
                let index = self.queues.remove(key);
                index.inspect(|&index| self.spare[self.actors[index].device].push(index));
            }
            Event::Submitted { actor, queue, tasks } => {
                let batch = (tasks, self.release_by(actor));
                self.actors[self.queues[queue]].submitted.extend((tasks > 0).then_some(batch));
            }
            Event::SourceNamed { slot, line } => {
                _ = self.sources.insert(slot, line.to_string().into())
            }
            Event::TaskStarted { queue, slot } => self.start_task(queue, slot),
            Event::ProgressSeen(actor, queue) => {
                if let Some(index) = self.index(actor) {
                    let finished = self.release(self.queues[queue]);
                    self.actors[index].clock.join(&finished);
                }
            }
            Event::Recorded { queue, signal, notify } => self.record(queue, signal, notify),
            Event::Waited(actor, signal) => self.wait(actor, signal),
            Event::SignalReset(signal) => _ = self.signals.remove(signal),
            Event::SignalDestroyed(signal) => {
                if let Some((name, record)) = self.signals.remove(signal).and_then(|it| it.set_by) {
                    let message = format!("{record} recorded {name}, and nothing waited for it");
                    self.report(FindingKind::NotifyLeftSet, &[&record], message);
                }
            }
            Event::Accessed { actor, kind, address, len } => match allocation(address, len) {
                Some(start) => self.check_access(actor, kind, start, address..address + len),
                None => self.check_freed(memory, actor, address, len),
            },
            Event::Faulted { actor, address, len } => self.check_freed(memory, actor, address, len),
            Event::Stored { actor, address, len }
            | Event::Transferred(
                actor @ Actor::Queue(_),
                Transfer { destination: address, len, .. },
            ) if COMMIT_BYTES.contains(&len) => {
                let (mut value, start) = ([0; 2], allocation(address, len).unwrap_or(0));
                memory.read(address, &mut value);
                self.release_counter(actor, start, address, u16::from_le_bytes(value));
            }
            Event::CounterReached { queue, address, threshold } => {
                let shadow = allocation(address, 1).and_then(|start| self.shadows.get(&start));
                let commit =
                    shadow.and_then(|it| it.counters.get(&address)?.first_to_reach(threshold));
                commit.inspect(|clock| self.actors[self.queues[queue]].clock.join(clock));
            }
            // Processes agree on when to free by means that the checker cannot see, so closing an
            // import counts as ordered before the free.
            Event::ImportClosed { device, address } => {
                if let Some(start) = allocation(address, 1)
                    && let Some(clock) = self.release_by(Actor::Host(device))
                {
                    self.shadows.entry(start).or_default().closed.join(&clock);
                }
            }
            Event::Freed { device: Some(device), address, .. } => self.free(device, address),
            Event::Freed { device: None, address, .. } => _ = self.shadows.remove(&address),
            Event::TaskEnded { .. } | Event::Stored { .. } | Event::Transferred(..) => {}
        }
    }
}

impl Checker {
    pub fn new(machine: u64, devices: usize) -> Self {
        let mut checker = Self { machine, spare: vec![Vec::new(); devices], ..Self::default() };
        for device in 0..devices {
            checker.add_actor(device, format!("the host of device {device}"));
        }
        checker
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.findings.clone()
    }

    fn add_actor(&mut self, device: usize, name: String) -> usize {
        let index = self.spare[device].pop().unwrap_or_else(|| {
            self.actors.push(ActorState::default());
            self.actors.len() - 1
        });
        let mut clock = std::mem::take(&mut self.actors[index].clock);
        clock.tick(index);
        self.actors[index] = ActorState { clock, device, name: name.into(), ..Default::default() };
        index
    }

    /// Finds an actor's index. Returns `None` for a kernel that has outlived its stream.
    fn index(&mut self, actor: Actor) -> Option<usize> {
        match actor {
            Actor::Queue(key) | Actor::Kernel(key) => self.queues.get(key).copied(),
            Actor::Host(device) => {
                // A thread that moves from one device to another orders the two devices' hosts.
                let (machine, last) = LAST_DEVICE.replace((self.machine, device));
                if machine == self.machine && last != device {
                    let known = self.release(last);
                    self.actors[device].clock.join(&known);
                }
                Some(device)
            }
        }
    }

    /// Returns a clock that covers all that an actor has done so far, and nothing that it does
    /// later.
    fn release(&mut self, index: usize) -> VectorClock {
        let clock = self.actors[index].clock.clone();
        self.actors[index].clock.tick(index);
        clock
    }

    fn release_by(&mut self, actor: Actor) -> Option<VectorClock> {
        self.index(actor).map(|index| self.release(index))
    }

    /// Describes an access that an actor makes now.
    fn access(&self, index: usize, range: Range<u64>) -> Access {
        let ActorState { clock, name, task, source, .. } = &self.actors[index];
        let step = Step { actor: index, tick: clock.get(index) };
        Access { step, actor_name: name.clone(), task: *task, source: source.clone(), range }
    }

    fn report(&mut self, kind: FindingKind, parties: &[&Access], message: String) {
        let device = |access: &&Access| self.actors[access.step.actor].device as u32;
        let devices = BTreeSet::from_iter(parties.iter().map(device));
        if self.findings.len() < MAX_FINDINGS {
            self.findings.push(Finding { kind, devices: devices.into_iter().collect(), message });
        }
    }

    fn start_task(&mut self, queue: QueueKey, slot: Option<u64>) {
        let state = &mut self.actors[self.queues[queue]];
        state.source = slot.and_then(|slot| self.sources.remove(&slot));
        state.task += 1;
        if let Some((left, clock)) = state.submitted.front_mut() {
            clock.take().inspect(|clock| state.clock.join(clock));
            *left -= 1;
        }
        state.submitted.pop_front_if(|(left, _)| *left == 0);
    }

    /// Orders a halted queue before every actor and forgets which notifies are set, so that the
    /// consequences of its failure are not reported as findings.
    fn halt(&mut self, queue: QueueKey) {
        let index = self.queues[queue];
        self.actors[index].submitted.clear();
        let finished = self.release(index);
        self.actors.iter_mut().for_each(|actor| actor.clock.join(&finished));
        self.signals.values_mut().for_each(|signal| signal.set_by = None);
    }

    fn record(&mut self, queue: QueueKey, signal: SignalKey, notify: Option<(usize, u32)>) {
        let index = self.queues[queue];
        let (record, clock) = (self.access(index, 0..0), self.release(index));
        let Some(state) = self.signals.entry(signal).map(|entry| entry.or_default()) else {
            return;
        };
        let Some((owner, id)) = notify else { return state.clock.join(&clock) };
        let name = format!("notify {id} of device {owner}");
        let merge = match (state.set_by.replace((name.clone(), record.clone())), &state.last_wait) {
            (Some((_, earlier)), _) => {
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

    fn wait(&mut self, actor: Actor, signal: SignalKey) {
        let Some(index) = self.index(actor) else { return };
        let wait = self.access(index, 0..0);
        if let Some(state) = self.signals.get_mut(signal) {
            self.actors[index].clock.join(&state.clock);
            (state.set_by, state.last_wait) = (None, Some(wait));
        }
    }

    /// Checks an access inside the allocation at `start`, and adds it to that allocation's shadow.
    fn check_access(&mut self, actor: Actor, mut kind: AccessKind, start: u64, range: Range<u64>) {
        let Some(index) = self.index(actor).filter(|_| !range.is_empty()) else { return };
        let (access, range) = (self.access(index, range.clone()), &range);
        let (shadow, clock) =
            (self.shadows.entry(start).or_default(), &mut self.actors[index].clock);
        match (kind, actor) {
            (AccessKind::Poll | AccessKind::Signal, _) => {
                shadow.counters.entry(range.start).or_default().confirmed = true
            }
            // The host polls an MC2 counter with ordinary reads.
            (AccessKind::Read, Actor::Host(_)) if range.end - range.start <= 8 => {
                if let Some(counter) = shadow.counters.get(&range.start).filter(|it| it.confirmed) {
                    counter.raises.last().inspect(|(_, raised)| clock.join(raised));
                    kind = AccessKind::Poll;
                }
            }
            _ => {}
        }
        let reads = matches!(kind, AccessKind::Read | AccessKind::Poll);
        let race = match kind {
            AccessKind::Poll | AccessKind::Publish => None,
            _ => shadow.first_unordered(range, clock, kind == AccessKind::Write),
        };
        let unwritten = if reads { shadow.first_unwritten(range) } else { None };
        match kind {
            AccessKind::Read => shadow.note_read(&access, clock),
            AccessKind::Poll => {}
            AccessKind::Write | AccessKind::Signal => {
                shadow.note_write(range, Some(access.clone()))
            }
            AccessKind::Publish => shadow.note_write(range, None),
        }
        if let Some((other, other_verb)) = race {
            let (verb, own, theirs) =
                (if reads { "reads" } else { "writes" }, access.extent(), other.extent());
            let both = format!("{access} {verb} {own}, and {other} {other_verb} {theirs}");
            let message = format!("race: {both}, with nothing to order the two");
            self.report(FindingKind::Race, &[&access, &other], message);
        } else if let Some(at) = unwritten {
            let own = access.extent();
            let message =
                format!("{access} reads {own}, but nothing has written the byte at {at:#x}");
            self.report(FindingKind::UnwrittenRead, &[&access], message);
        }
    }

    /// Treats a small write as a possible MC2 commit, which orders whoever later waits for `value`.
    fn release_counter(&mut self, actor: Actor, start: u64, address: u64, value: u16) {
        let Some(clock) = self.release_by(actor) else { return };
        let counter = self.shadows.entry(start).or_default().counters.entry(address).or_default();
        // Ordinary data could rise for ever, but a program polls a real counter long before this.
        if counter.raises.last().is_some_and(|&(last, _)| last >= value)
            || !counter.confirmed && counter.raises.len() >= 256
        {
            counter.raises.clear();
        }
        counter.raises.push((value, clock));
    }

    /// Reports an access outside every allocation, if its memory was freed recently.
    fn check_freed(&mut self, memory: &Memory, actor: Actor, address: u64, len: u64) {
        if memory.was_freed(address)
            && let Some(index) = self.index(actor)
        {
            let access = self.access(index, address..address.saturating_add(len));
            let message = format!("{access} uses {}, which have been freed", access.extent());
            self.report(FindingKind::UseAfterFree, &[&access], message);
        }
    }

    /// Checks that every access to an allocation happens before its free.
    fn free(&mut self, device: usize, start: u64) {
        let Some(shadow) = self.shadows.remove(&start) else { return };
        // A rank's thread may drop the last reference to a peer's buffer. What that thread has seen
        // counts for this check, but does not order the peer's host.
        let mut known = self.actors[device].clock.clone();
        known.join(&shadow.closed);
        let (machine, last) = LAST_DEVICE.get();
        if machine == self.machine {
            known.join(&self.actors[last].clock);
        }
        if let Some((access, _)) = shadow.first_unordered(&(start..u64::MAX), &known, true) {
            let message = format!(
                "the host of device {device} frees {start:#x}, but nothing orders that after {access}, which uses {}",
                access.extent()
            );
            self.report(FindingKind::UseAfterFree, &[&access], message);
        }
    }
}
