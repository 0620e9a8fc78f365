//! Tracks the entries that a launch has written, and rings their doorbells or discards them.

use core::cell::Cell;

use aicpu_shared::hosted::NativeOnly;
use aicpu_shared::launch::hash;
use aicpu_shared::sqe::{Sqe, TimeoutWords};

use super::health::Health;
use crate::raw::block::Block;
use crate::raw::callback::ScopedCallback;
use crate::raw::platform;
use crate::raw::thread_state::{ThreadList, ThreadState};
use crate::raw::thread_table::ThreadTable;
use crate::{Fault, LaunchMode, Local, Result, ThreadId, Timeout};

/// The name of a batch. On the device it only serves to match a batch's end with its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(u64);

impl Tag {
    /// The tag of a batch with no name.
    pub const DEFAULT: Self = Self::new("");

    /// The tag called `name`. The empty name gives the default tag.
    pub const fn new(name: &str) -> Self {
        Self(hash(name.as_bytes()))
    }
}

/// A task that has just been queued, as a task callback sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TaskInfo {
    /// The thread that it was queued on.
    pub thread: ThreadId,
    /// The id of that thread's hardware queue.
    pub sq_id: u32,
    /// The entry as written, with its task id.
    pub sqe: Sqe,
    /// The device's clock, in nanoseconds.
    pub time: u64,
}

/// Tells a callback that the kernel is blocked, waiting for a queue to have room or to drain.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Stall {
    /// The thread whose queue the kernel is waiting for.
    pub thread: ThreadId,
    /// Whether the timeout has passed, in which case the wait fails whatever the callback answers.
    pub timed_out: bool,
}

/// A callback's answer to a [`Stall`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExecStatus {
    /// Keep waiting.
    Continue,
    /// Discard the tasks that have not been launched, and suspend the communicator.
    Suspend,
    /// End the wait with this fault.
    Fail(Fault),
}

/// The parts of a hosted communicator that its threads use.
#[derive(Clone, Copy)]
pub struct Hosting<'a> {
    pub threads: &'a ThreadTable,
    /// A `u32` that is 1.
    pub one: Local<'a>,
    /// See [`aicpu_shared::control::layout::DRAINED`].
    pub drained: Local<'a>,
}

/// The queueing state of one launch, which all its threads share.
// The notify timeout comes first, so that every wait reaches it through the batch's own address.
#[repr(C)]
pub struct Batch<'a> {
    pub notify_timeout: Cell<TimeoutWords>,
    pub health: &'a Health,
    /// It is set in a hosted launch.
    pub hosting: Option<&'a Hosting<'a>>,
    /// Whether entries wait for the end of the batch. If not, each rings its doorbell at once.
    pub is_open: Cell<bool>,
    pub queue_timeout: Cell<Timeout>,
    tag: Cell<Tag>,
    /// The threads that may have unpublished entries.
    pub written: ThreadList<'a>,
    /// Why the last slow path returned `false`. Returning the fault itself would cost every call
    /// site a stack slot and several moves.
    pub last_fault: Cell<Fault>,
    pub on_task: ScopedCallback<TaskInfo, Result>,
    pub on_stall: ScopedCallback<Stall, ExecStatus>,
    /// The launch's arguments, which have the tokens of the peers' buffers.
    pub block: Block<'a>,
}

impl<'a> Batch<'a> {
    /// Opens a batch with no name. The caller holds the communicator's lock.
    #[inline(always)]
    pub fn new(health: &'a Health, notify_timeout: TimeoutWords, block: Block<'a>) -> Self {
        Self {
            health,
            block,
            hosting: None,
            is_open: Cell::new(true),
            tag: Cell::new(Tag::DEFAULT),
            notify_timeout: Cell::new(notify_timeout),
            queue_timeout: Cell::new(block.queue_timeout()),
            written: ThreadList::default(),
            last_fault: Cell::new(Fault::Aborted {}),
            on_task: ScopedCallback::new(),
            on_stall: ScopedCallback::new(),
        }
    }

    /// See [`Launch::set_mode`](crate::Launch::set_mode).
    #[inline(always)]
    pub fn set_mode(&self, mode: LaunchMode, tag: Tag) -> Result {
        let open = self.tag.get();
        if open != Tag::DEFAULT && (open != tag || mode == LaunchMode::Batch) {
            return Err(Fault::WrongTag { open: open.0, given: tag.0 });
        }
        let was_open = self.is_open.replace(mode == LaunchMode::Batch);
        self.tag.set(if mode == LaunchMode::Batch { tag } else { Tag::DEFAULT });
        if mode == LaunchMode::Reserved && open != Tag::DEFAULT {
            self.discard_batch()?;
        } else if was_open {
            self.flush()?;
        }
        Ok(())
    }

    /// Rings every written thread's doorbell, and keeps the threads listed.
    pub fn publish_all(&self) -> Result {
        self.written.iter().try_for_each(ThreadState::publish)
    }

    /// Rings every written thread's doorbell, and empties the list.
    #[inline(always)]
    pub fn flush(&self) -> Result {
        while let Some(thread) = self.written.pop() {
            if !self.publish(thread) {
                return Err(self.last_fault.get());
            }
        }
        Ok(())
    }

    /// Discards a named batch, unless HCCL has its tasks.
    #[cold]
    fn discard_batch(&self) -> Result {
        if self.hosting.is_some() && self.written.iter().next().is_some() {
            return Err(NativeOnly::Discard.into());
        }
        self.discard();
        Ok(())
    }

    /// Takes back every unpublished entry.
    #[cold]
    pub fn discard(&self) {
        while let Some(thread) = self.written.pop() {
            thread.discard();
        }
    }

    /// Sends each thread's next entry through the slow path.
    pub fn close_fast_paths(&self) {
        self.written.iter().for_each(|thread| thread.ring.close_fast_path());
    }

    /// Runs `scope`, calling `callback` after each entry and after any outer callback.
    pub fn with_task_callback<T>(
        &self,
        callback: impl Fn(&TaskInfo) -> Result,
        scope: impl FnOnce() -> T,
    ) -> T {
        self.close_fast_paths();
        self.on_task
            .with(|task, outer| outer.unwrap_or(Ok(())).and_then(|()| callback(task)), scope)
    }

    /// Returns whether `result` is a success, and otherwise keeps its fault in `last_fault`.
    pub fn succeeded(&self, result: Result) -> bool {
        result.map_err(|fault| self.last_fault.set(fault)).is_ok()
    }

    /// Does the bookkeeping for the entry just written. In an open batch with no task callback it
    /// opens the ring's fast path, since the next entries need none.
    #[inline(always)]
    pub(super) fn after_entry(&self, thread: &'a ThreadState) -> bool {
        self.after_task(thread, Self::publish_ring)
    }

    /// The same for a task that one of HCCL's primitives has queued.
    #[inline(never)]
    pub(super) fn after_primitive(&self, thread: &'a ThreadState) -> bool {
        self.after_task(thread, Self::publish_hosted)
    }

    #[inline(always)]
    fn after_task(
        &self,
        thread: &'a ThreadState,
        publish: fn(&Self, &ThreadState) -> bool,
    ) -> bool {
        if self.on_task.is_set() {
            return self.report_task(thread);
        }
        if !self.is_open.get() {
            return publish(self, thread);
        }
        self.written.insert(thread);
        thread.ring.open_fast_path();
        true
    }

    /// As [`ThreadState::publish`], but a failure also discards the batch.
    #[inline(always)]
    fn publish(&self, thread: &ThreadState) -> bool {
        if thread.ring.has_unpublished() {
            self.publish_ring(thread)
        } else {
            self.publish_hosted(thread)
        }
    }

    #[inline(never)]
    fn publish_ring(&self, thread: &ThreadState) -> bool {
        thread.ring.publish().map_or_else(|fault| self.doorbell_failed(thread, fault), |()| true)
    }

    #[cold]
    #[inline(never)]
    fn publish_hosted(&self, thread: &ThreadState) -> bool {
        thread.publish().map_or_else(|fault| self.doorbell_failed(thread, fault), |()| true)
    }

    /// Discards everything unpublished, so that none of it can leak into a later launch.
    #[cold]
    #[inline(never)]
    fn doorbell_failed(&self, thread: &ThreadState, fault: Fault) -> bool {
        self.last_fault.set(fault);
        thread.discard();
        self.discard();
        false
    }

    #[cold]
    #[inline(never)]
    fn report_task(&self, thread: &'a ThreadState) -> bool {
        if thread.hosted().is_some() {
            return self.succeeded(Err(NativeOnly::TaskCallback.into()));
        }
        self.written.insert(thread);
        let (sq_id, sqe) = (thread.ring.view.queue.sq_id, thread.ring.last());
        let task = TaskInfo { thread: thread.id, sq_id, sqe, time: platform::now() };
        self.succeeded(self.on_task.call(&task).unwrap_or(Ok(())))
            && (self.is_open.get() || self.publish(thread))
    }
}
