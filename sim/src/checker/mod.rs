//! Finds what could go wrong under another schedule, from what orders the tasks of this one.
//!
//! Each queue, and each device's host side, is an actor with a vector clock. A kernel acts as the
//! stream that launched it.

mod clock;
mod finding;
mod shadow;

use std::cell::Cell;
use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use aicpu_shared::status::SourceLine;
use rustc_hash::FxHashMap;
use slotmap::SecondaryMap;

use self::clock::{Step, VectorClock};
pub use self::finding::{Finding, FindingKind};
pub use self::shadow::COMMIT_BYTES;
use self::shadow::{Access, Clash, Shadow};
use crate::notify::SignalKey;
use crate::queue::QueueKey;

/// Later findings mostly follow from the first ones.
const MAX_FINDINGS: usize = 100;

thread_local! {
    /// The machine and the device that this host thread last worked with.
    static LAST_DEVICE: Cell<(u64, usize)> = const { Cell::new((0, 0)) };
}

#[derive(Clone, Copy)]
pub enum Actor {
    Host(usize),
    Queue(QueueKey),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Touch {
    Read,
    Write,
    /// An MC2 program's load, which is meant to race with the counter's writer.
    Poll,
    /// An MC2 program's store, which is meant to race with the counter's readers.
    Signal,
    /// A kernel's write of what the host may read at any time.
    Publish,
}

struct ActorState {
    clock: VectorClock,
    device: usize,
    name: Arc<str>,
    task: u64,
    /// From a traced kernel, the line that queued that task.
    source: Option<Arc<str>>,
    /// For the tasks that have not started: how many came together, and their submitter's clock.
    submitted: VecDeque<(u32, Option<VectorClock>)>,
}

#[derive(Default)]
struct SignalState {
    clock: VectorClock,
    /// For a one-bit notify: its name, and the record that has not been waited for.
    set_by: Option<(String, Access)>,
    last_wait: Option<Access>,
}

pub struct Checker {
    machine: u64,
    /// The hosts, by device, and then the queues.
    actors: Vec<ActorState>,
    queues: SecondaryMap<QueueKey, usize>,
    /// By device, the actors of destroyed queues. Using them again keeps the clocks short.
    spare: Vec<Vec<usize>>,
    signals: SecondaryMap<SignalKey, SignalState>,
    /// By the allocation's address.
    shadows: FxHashMap<u64, Shadow>,
    /// By the address of an entry that has not started.
    sources: FxHashMap<u64, Arc<str>>,
    findings: Vec<Finding>,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.task {
            0 => f.write_str(&self.actor_name),
            task => write!(f, "task {task} of {}", self.actor_name),
        }?;
        self.source.iter().try_for_each(|source| write!(f, " (at {source})"))
    }
}

fn extent(access: &Access) -> String {
    format!("{} bytes at {:#x}", access.range.end - access.range.start, access.range.start)
}

impl Checker {
    pub fn new(machine: u64, devices: usize) -> Self {
        let mut checker = Self {
            machine,
            actors: Vec::new(),
            queues: SecondaryMap::new(),
            spare: vec![Vec::new(); devices],
            signals: SecondaryMap::new(),
            shadows: FxHashMap::default(),
            sources: FxHashMap::default(),
            findings: Vec::new(),
        };
        for device in 0..devices {
            checker.add_actor(device, format!("the host of device {device}"));
        }
        checker
    }

    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    fn add_actor(&mut self, device: usize, name: String) -> usize {
        let index = self.spare[device].pop().unwrap_or(self.actors.len());
        let mut clock = self
            .actors
            .get_mut(index)
            .map(|old| std::mem::take(&mut old.clock))
            .unwrap_or_default();
        clock.tick(index);
        let state = ActorState {
            clock,
            device,
            name: name.into(),
            task: 0,
            source: None,
            submitted: VecDeque::new(),
        };
        self.actors.splice(index..self.actors.len().min(index + 1), [state]);
        index
    }

    pub fn add_queue(&mut self, key: QueueKey, device: usize, name: &str) {
        let index = self.add_actor(device, format!("{name} on device {device}"));
        self.queues.insert(key, index);
    }

    pub fn remove_queue(&mut self, key: QueueKey) {
        if let Some(index) = self.queues.remove(key) {
            self.spare[self.actors[index].device].push(index);
        }
    }

    /// `None` for a kernel that has outlived its stream.
    fn index(&mut self, actor: Actor) -> Option<usize> {
        match actor {
            Actor::Queue(key) => self.queues.get(key).copied(),
            Actor::Host(device) => {
                // One thread that works with two devices carries what it knows from one to the other.
                let (machine, last) = LAST_DEVICE.replace((self.machine, device));
                if machine == self.machine && last != device {
                    let known = self.release(last);
                    self.actors[device].clock.join(&known);
                }
                Some(device)
            }
        }
    }

    /// All that an actor has done so far. What it does next is not part of it.
    fn release(&mut self, index: usize) -> VectorClock {
        let clock = self.actors[index].clock.clone();
        self.actors[index].clock.tick(index);
        clock
    }

    fn access(&self, index: usize, range: std::ops::Range<u64>) -> Access {
        let ActorState { clock, name, task, source, .. } = &self.actors[index];
        Access {
            step: Step { actor: index, tick: clock.get(index) },
            actor_name: name.clone(),
            task: *task,
            source: source.clone(),
            range,
        }
    }

    fn report(&mut self, kind: FindingKind, parties: &[&Access], message: String) {
        let devices = std::collections::BTreeSet::from_iter(
            parties.iter().map(|access| self.actors[access.step.actor].device as u32),
        );
        if self.findings.len() < MAX_FINDINGS {
            self.findings.push(Finding { kind, devices: devices.into_iter().collect(), message });
        }
    }

    /// `submitter` has queued so many tasks.
    pub fn submit(&mut self, submitter: Actor, queue: QueueKey, tasks: u32) {
        let clock = self.index(submitter).map(|index| self.release(index));
        self.actors[self.queues[queue]].submitted.extend((tasks > 0).then_some((tasks, clock)));
    }

    pub fn note_source(&mut self, slot: u64, line: &SourceLine) {
        self.sources.insert(slot, line.to_string().into());
    }

    /// `slot` is the entry's address, if the queue is a kernel's.
    pub fn start_task(&mut self, queue: QueueKey, slot: Option<u64>) {
        let state = &mut self.actors[self.queues[queue]];
        state.source = slot.and_then(|slot| self.sources.remove(&slot));
        state.task += 1;
        if let Some((left, clock)) = state.submitted.front_mut() {
            clock.take().inspect(|clock| state.clock.join(clock));
            *left -= 1;
        }
        state.submitted.pop_front_if(|(left, _)| *left == 0);
    }

    /// `observer` has seen how far `queue` has got.
    pub fn observe(&mut self, observer: Actor, queue: QueueKey) {
        if let Some(index) = self.index(observer) {
            let finished = self.release(self.queues[queue]);
            self.actors[index].clock.join(&finished);
        }
    }

    /// A queue was cut off. Its loose ends come from that failure, and are not findings.
    pub fn interrupt(&mut self, queue: QueueKey) {
        let index = self.queues[queue];
        self.actors[index].submitted.clear();
        let finished = self.release(index);
        self.actors.iter_mut().for_each(|actor| actor.clock.join(&finished));
        self.signals.values_mut().for_each(|signal| signal.set_by = None);
    }

    /// `notify` is the owner and id, if the signal is a one-bit notify.
    pub fn record(&mut self, queue: QueueKey, signal: SignalKey, notify: Option<(usize, u32)>) {
        let index = self.queues[queue];
        let (record, clock) = (self.access(index, 0..0), self.release(index));
        let Some(state) = self.signals.entry(signal).map(|entry| entry.or_default()) else {
            return;
        };
        let Some((owner, id)) = notify else { return state.clock.join(&clock) };
        let name = format!("notify {id} of device {owner}");
        let merge = match (state.set_by.replace((name.clone(), record.clone())), &state.last_wait) {
            (Some((_, earlier)), _) => Some((
                format!(
                    "{record} records {name}, which {earlier} has set already: the two count once"
                ),
                earlier,
            )),
            (None, Some(wait)) if !clock.covers(wait.step) => Some((
                format!(
                    "{record} records {name}, but nothing orders that after the wait by {wait}: it could merge with the record before"
                ),
                wait.clone(),
            )),
            _ => None,
        };
        state.clock = clock;
        if let Some((message, other)) = merge {
            self.report(FindingKind::MergedRecord, &[&record, &other], message);
        }
    }

    pub fn wait(&mut self, queue: QueueKey, signal: SignalKey) {
        let index = self.queues[queue];
        let wait = self.access(index, 0..0);
        if let Some(state) = self.signals.get_mut(signal) {
            self.actors[index].clock.join(&state.clock);
            (state.set_by, state.last_wait) = (None, Some(wait));
        }
    }

    /// A device's host side has seen an event reached.
    pub fn observe_event(&mut self, device: usize, event: SignalKey) {
        if let Some((index, state)) = self.index(Actor::Host(device)).zip(self.signals.get(event)) {
            self.actors[index].clock.join(&state.clock);
        }
    }

    pub fn reset_signal(&mut self, signal: SignalKey) {
        self.signals.remove(signal);
    }

    pub fn destroy_signal(&mut self, signal: SignalKey) {
        if let Some((name, record)) = self.signals.remove(signal).and_then(|state| state.set_by) {
            self.report(
                FindingKind::NotifyLeftSet,
                &[&record],
                format!("{record} recorded {name}, and nothing waited for it"),
            );
        }
    }

    /// An access inside the allocation at `start`.
    pub fn touch(&mut self, actor: Actor, start: u64, address: u64, len: u64, mut touch: Touch) {
        let Some(index) = self.index(actor).filter(|_| len > 0) else { return };
        let access = self.access(index, address..address + len);
        let (shadow, clock, range) =
            (self.shadows.entry(start).or_default(), &mut self.actors[index].clock, &access.range);
        match (touch, actor) {
            (Touch::Poll | Touch::Signal, _) => {
                shadow.counters.entry(address).or_default().confirmed = true
            }
            (Touch::Read, Actor::Host(_)) if len <= 8 => {
                if let Some(counter) =
                    shadow.counters.get(&address).filter(|counter| counter.confirmed)
                {
                    counter.raises.last().inspect(|(_, raised)| clock.join(raised));
                    touch = Touch::Poll;
                }
            }
            _ => {}
        }
        let clash = match touch {
            Touch::Read => shadow
                .first_unordered(range, clock, false)
                .or_else(|| shadow.first_unwritten(range)),
            Touch::Poll => shadow.first_unwritten(range),
            Touch::Write | Touch::Signal => {
                shadow.first_unordered(range, clock, touch == Touch::Write)
            }
            Touch::Publish => None,
        };
        match touch {
            Touch::Read => shadow.note_read(&access, clock),
            Touch::Poll => {}
            Touch::Write | Touch::Signal => shadow.note_write(range, Some(access.clone())),
            Touch::Publish => shadow.note_write(range, None),
        }

        let verb = if matches!(touch, Touch::Read | Touch::Poll) { "reads" } else { "writes" };
        let (other, other_verb) = match clash {
            None => return,
            Some(Clash::Unwritten(at)) => {
                let message = format!(
                    "{access} reads {}, but nothing has written the byte at {at:#x}",
                    extent(&access)
                );
                return self.report(FindingKind::UnwrittenRead, &[&access], message);
            }
            Some(Clash::Write(other)) => (other, "writes"),
            Some(Clash::Read(other)) => (other, "reads"),
        };
        let message = format!(
            "race: {access} {verb} {}, and {other} {other_verb} {}, with nothing to order the two",
            extent(&access),
            extent(&other)
        );
        self.report(FindingKind::Race, &[&access, &other], message);
    }

    /// A small write may be a commit. Whoever later waits for `value` comes after it.
    pub fn release_counter(&mut self, actor: Actor, start: u64, address: u64, value: u16) {
        let Some(clock) = self.index(actor).map(|index| self.release(index)) else { return };
        let counter = self.shadows.entry(start).or_default().counters.entry(address).or_default();
        // Ordinary data could rise for ever, but no counter gets far before a program looks at it.
        if counter.raises.last().is_some_and(|&(last, _)| last >= value)
            || !counter.confirmed && counter.raises.len() >= 256
        {
            counter.raises.clear();
        }
        counter.raises.push((value, clock));
    }

    /// Only the first write that reached `threshold` orders the waiter, however far ahead the
    /// writer is in this run.
    pub fn acquire_counter(&mut self, actor: Actor, start: u64, address: u64, threshold: u16) {
        let Some(index) = self.index(actor) else { return };
        let raises = self
            .shadows
            .get(&start)
            .and_then(|shadow| shadow.counters.get(&address))
            .map_or(&[][..], |counter| &counter.raises);
        if let Some((_, clock)) =
            raises.get(raises.partition_point(|&(value, _)| value < threshold))
        {
            self.actors[index].clock.join(clock);
        }
    }

    pub fn touch_freed(&mut self, actor: Actor, address: u64, len: u64) {
        if let Some(access) =
            self.index(actor).map(|index| self.access(index, address..address.saturating_add(len)))
        {
            self.report(
                FindingKind::UseAfterFree,
                &[&access],
                format!("{access} uses {}, which have been freed", extent(&access)),
            );
        }
    }

    /// The allocation's process has ended.
    pub fn forget(&mut self, start: u64) {
        self.shadows.remove(&start);
    }

    /// Processes agree on when to free by means that we cannot see, so a closed import counts.
    pub fn close_import(&mut self, device: usize, start: u64) {
        if let Some(clock) = self.index(Actor::Host(device)).map(|index| self.release(index)) {
            self.shadows.entry(start).or_default().closed.join(&clock);
        }
    }

    pub fn free(&mut self, device: usize, start: u64) {
        let Some(shadow) = self.shadows.remove(&start) else { return };
        // A rank may be the last to let go of a peer's buffer. That tells the peer's host nothing.
        let mut known = self.actors[device].clock.clone();
        known.join(&shadow.closed);
        let (machine, last) = LAST_DEVICE.get();
        if machine == self.machine {
            known.join(&self.actors[last].clock);
        }
        if let Some(Clash::Write(access) | Clash::Read(access)) =
            shadow.first_unordered(&(start..u64::MAX), &known, true)
        {
            let message = format!(
                "the host of device {device} frees {start:#x}, but nothing orders that after {access}, which uses {}",
                extent(&access)
            );
            self.report(FindingKind::UseAfterFree, &[&access], message);
        }
    }
}
