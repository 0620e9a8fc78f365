//! The stream of events that the hardware reports, and the trait for listening to it.

use std::any::Any;
use std::ops::Range;

use aicpu_runtime::claim::Note;
use aicpu_shared::status::SourceLine;

use super::device::SignalKey;
use super::memory::{Memory, Transfer};
use super::queue::{ActiveTask, Queue};
use super::ub::Posted;
use crate::engine::{QueueKey, Time};

/// Who does something.
#[derive(Clone, Copy)]
pub enum Actor {
    /// A host thread, in a call about this device.
    Host(usize),
    /// The active task of this queue.
    Queue(QueueKey),
    /// The code of the kernel that this stream launched.
    Kernel(QueueKey),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AccessKind {
    Read,
    Write,
    /// A load of a flag or a counter, which is meant to race with the writer.
    Poll,
    /// A task's store to a flag or a counter, which is meant to race with its readers.
    Signal,
    /// A kernel's write of data that the host may read at any time.
    Publish,
}

/// What a kernel has given a name.
#[derive(Clone, Copy)]
pub enum Labelled {
    Memory { address: u64, len: u64 },
    Queue(QueueKey),
    Notify(SignalKey),
}

/// A stretch of modelled time in which a kernel was blocked.
#[derive(Clone, Copy)]
pub struct KernelWait {
    /// The queue that it waited for, or `None` if it polled memory.
    pub queue: Option<QueueKey>,
    pub start: Time,
    pub end: Time,
}

/// Something that has happened in the machine.
#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// The host has created a queue.
    QueueCreated(QueueKey, &'a Queue),
    /// A failure, a stop or an abort has halted a queue.
    QueueHalted(QueueKey),
    /// A queue has been destroyed.
    QueueDestroyed(QueueKey),
    /// A host thread or a kernel has added tasks to a queue.
    Submitted { actor: Actor, queue: QueueKey, tasks: u32 },
    /// A traced kernel has named the line that wrote the entry at the address `slot`.
    SourceNamed { slot: u64, line: &'a SourceLine },
    /// A traced kernel has named the line that makes its next accesses.
    KernelReached { stream: QueueKey, line: &'a SourceLine },
    /// The kernel that `stream` launched for `rank` has named one of that rank's resources.
    Labelled { stream: QueueKey, rank: u32, subject: Labelled, name: &'a str },
    /// A kernel has been blocked. Its launch is given by its stream and its start time.
    KernelWaited((QueueKey, Time), KernelWait),
    /// A queue has started a task. For an entry, `slot` is its address.
    TaskStarted { queue: QueueKey, slot: Option<u64> },
    /// A queue's doorbell has released these WQEs, which are in the order of the ring.
    Released { queue: QueueKey, wqes: &'a [Posted] },
    /// A stream's active task is the compute task of this name, whose accesses follow.
    Computing { queue: QueueKey, name: &'a str },
    /// The compute task of this stream has been at work between these modelled times.
    Computed { queue: QueueKey, start: Time, end: Time },
    /// A task has completed or failed, at the modelled time `end`.
    TaskEnded { key: QueueKey, queue: &'a Queue, task: &'a ActiveTask, end: Time, failed: bool },
    /// A host thread has queued a note.
    NoteQueued(&'a Note),
    /// A stream has reached a note, at this modelled time.
    Noted { note: &'a Note, time: Time },
    /// A host thread or a kernel has learnt how far a queue has run.
    ProgressSeen(Actor, QueueKey),
    /// A queue has recorded a signal. For a one-bit notify, `notify` is its device and its id.
    Recorded { queue: QueueKey, signal: SignalKey, notify: Option<(usize, u32)> },
    /// A wait for a signal has succeeded.
    Waited(Actor, SignalKey),
    /// The host has cleared a notify.
    SignalReset(SignalKey),
    /// A signal has been destroyed.
    SignalDestroyed(SignalKey),
    /// Memory is being read or written. Only a kernel's access can be outside every allocation.
    Accessed { actor: Actor, kind: AccessKind, address: u64, len: u64 },
    /// A kernel has stored through a cache that is not coherent, and so has written back the whole
    /// of each line that the bytes lie in.
    WroteBack { stream: QueueKey, address: u64, len: u64 },
    /// An access has been refused because it is not inside an allocation that the actor can see.
    Faulted { actor: Actor, address: u64, len: u64 },
    /// The host or a task has written new data, and not a copy of other device memory.
    Stored { actor: Actor, address: u64, len: u64 },
    /// A queue is about to make a copy or a reduction.
    Transferring { queue: &'a Queue, transfer: Transfer },
    /// A copy or a reduction has finished.
    Transferred(Actor, Transfer),
    /// An MC2 program has seen the counter at `address` reach `threshold`.
    CounterReached { queue: QueueKey, address: u64, threshold: u16 },
    /// The host of `device` has closed its import of the memory at `address`.
    ImportClosed { device: usize, address: u64 },
    /// The host of `device` has freed an allocation. `device` is `None` if the process has ended.
    Freed { device: Option<usize>, address: u64, len: u64 },
}

/// A listener to the machine's events.
pub trait Observer: Any + Send {
    /// Receives every event in order, under the machine's lock.
    fn observe(&mut self, event: &Event, memory: &Memory);

    /// Returns, in order, the parts of a range whose contents this observer tracks in place of
    /// their bytes. The hardware moves no bytes out of them.
    fn elided(&self, _address: u64, _len: u64) -> Vec<Range<u64>> {
        Vec::new()
    }

    /// Computes the elided parts of `bytes`, which the host reads from `address`. Returns whether
    /// it could.
    fn supply(&mut self, _memory: &Memory, address: u64, bytes: &mut [u8]) -> bool {
        self.elided(address, bytes.len() as u64).is_empty()
    }
}

/// The observers of one machine. While there are none, an event costs one comparison.
#[derive(Default)]
pub struct Observers(Vec<Box<dyn Observer>>);

impl Observers {
    #[inline(always)]
    pub fn emit(&mut self, event: Event, memory: &Memory) {
        for observer in &mut self.0 {
            observer.observe(&event, memory);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// See [`Observer::elided`]. At most one observer elides any bytes.
    #[inline]
    pub fn elided(&self, address: u64, len: u64) -> Option<Vec<Range<u64>>> {
        self.0.iter().map(|observer| observer.elided(address, len)).find(|parts| !parts.is_empty())
    }

    /// See [`Observer::supply`].
    pub fn supply(&mut self, memory: &Memory, address: u64, bytes: &mut [u8]) -> bool {
        self.0.iter_mut().all(|observer| observer.supply(memory, address, bytes))
    }

    /// Returns the observer of type `T`, if there is one.
    pub fn get<T: Observer>(&self) -> Option<&T> {
        self.0.iter().find_map(|observer| (&**observer as &dyn Any).downcast_ref())
    }

    /// Returns the observer of type `T`, after adding one if there is none.
    pub fn get_or_add<T: Observer>(&mut self, new: impl FnOnce() -> T) -> &mut T {
        if self.get::<T>().is_none() {
            self.0.push(Box::new(new()));
        }
        let found = self.0.iter_mut().find_map(|it| (&mut **it as &mut dyn Any).downcast_mut());
        found.expect("it has been added")
    }
}
