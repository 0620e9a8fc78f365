//! Streams of both kinds, and how one moves from task to task.

use std::collections::VecDeque;

use aicpu_runtime::calls::{ProcessId, QueueIds, Side, code};
use aicpu_shared::completion::{Completion, ErrorType};
use aicpu_shared::sqe::{Sqe, kind};
use slotmap::KeyData;
use zerocopy::FromZeros;

use crate::agenda::{Event, Time, Timer};
use crate::device::queue_ids;
use crate::execute::Op;
use crate::hosts::WaiterKey;
use crate::machine::{Machine, Refusal};
use crate::memory::Pages;
use crate::timing::{Batch, Route};

/// The tasks that a host stream holds.
pub const HOST_DEPTH: usize = 2048;

slotmap::new_key_type! {
    pub struct QueueKey;
}

pub struct Queue {
    pub device: usize,
    pub process: ProcessId,
    slot: u32,
    pub feed: Feed,
    /// The task at the head, once it has started.
    pub current: Option<Current>,
    /// Changes when that task ends, which voids the events that are still on their way for it.
    pub epoch: u64,
    /// Tasks that have started.
    pub started: u64,
    pub halted: bool,
}

pub struct Current {
    pub op: Op,
    pub sqe: Option<Sqe>,
    pub since: Time,
    /// For a copy: its way, and whether its bytes have set out.
    pub route: Option<Route>,
    pub moving: bool,
    /// For a launch, its kernel's own clock.
    pub busy_until: Time,
    /// For an entry, the stream and the start of the launch that wrote it.
    pub launch: Option<(QueueKey, Time)>,
    pub timer: Option<Timer>,
}

pub enum Feed {
    Host(HostFeed),
    Ring(Ring),
}

#[derive(Default)]
pub struct HostFeed {
    pub tasks: VecDeque<Op>,
    /// The first failure that no synchronize has reported.
    pub error: Option<Refusal>,
    /// Threads that wait for it to drain, or for room.
    pub waiters: Vec<WaiterKey>,
    pub aborts: u64,
}

pub struct Ring {
    pub pages: Pages,
    pub depth: u32,
    pub head: u32,
    pub tail: u32,
    /// A2/A3: whether the kernel has claimed it from the driver.
    pub restored: bool,
    /// Of the entries that have not started.
    pub batches: VecDeque<Batch>,
    pub completions: Vec<Completion>,
}

/// Why a task failed, for either kind of stream to report in its own way.
pub struct TaskFailure {
    pub error_type: ErrorType,
    pub error_code: u32,
    pub refusal: Refusal,
}

impl TaskFailure {
    pub fn new(error_type: ErrorType, reason: impl Into<String>) -> Self {
        Self { error_type, error_code: 0, refusal: (code::TASK_FAILED, reason.into()) }
    }

    pub fn with_status(mut self, status: i32) -> Self {
        self.refusal.0 = status;
        self
    }
}

impl Queue {
    pub fn ids(&self) -> QueueIds {
        queue_ids(self.slot)
    }

    pub fn name(&self) -> String {
        match self.feed {
            Feed::Host(_) => format!("stream {}", self.ids().stream),
            Feed::Ring(_) => format!("queue {}", self.ids().sq),
        }
    }

    pub fn host(&self) -> Option<&HostFeed> {
        if let Feed::Host(host) = &self.feed { Some(host) } else { None }
    }

    pub fn is_drained(&self) -> bool {
        self.current.is_none() && matches!(&self.feed, Feed::Host(host) if host.tasks.is_empty())
    }
}

impl Machine {
    pub fn create_queue(&mut self, device: usize, side: Side) -> Result<QueueKey, Refusal> {
        let slot = self.devices[device]
            .streams
            .free_id()
            .ok_or((code::OUT_OF_STREAMS, "no stream is free".into()))?;
        let feed = match side {
            Side::Host => Feed::Host(HostFeed::default()),
            Side::Device => {
                let depth = self.config.queue_depth;
                let pages = Pages::new(u64::from(depth) * size_of::<Sqe>() as u64)
                    .map_err(|error| (code::OUT_OF_MEMORY, error.to_string()))?;
                // Near the end, so that even short runs wrap.
                let start = depth - 1 - slot % 5;
                Feed::Ring(Ring {
                    pages,
                    depth,
                    head: start,
                    tail: start,
                    restored: false,
                    batches: VecDeque::new(),
                    completions: Vec::new(),
                })
            }
        };
        let key = self.queues.insert(Queue {
            device,
            process: self.sharing.caller,
            slot,
            feed,
            current: None,
            epoch: 0,
            started: 0,
            halted: false,
        });
        self.devices[device].streams.insert(slot, key);
        if let Some(checker) = &mut self.checker {
            checker.add_queue(key, device, &self.queues[key].name());
        }
        Ok(key)
    }

    pub fn own_queue(&self, device: usize, handle: u64) -> Result<QueueKey, Refusal> {
        let key = KeyData::from_ffi(handle).into();
        match self.queues.get(key) {
            Some(queue) if (queue.device, queue.process) == (device, self.sharing.caller) => {
                Ok(key)
            }
            Some(_) => {
                Err((code::WRONG_CONTEXT, "the stream belongs to another device or process".into()))
            }
            None => Err((code::BAD_HANDLE, "the handle names no stream".into())),
        }
    }

    pub fn host_feed(&mut self, key: QueueKey) -> Option<&mut HostFeed> {
        match &mut self.queues.get_mut(key)?.feed {
            Feed::Host(host) => Some(host),
            Feed::Ring(_) => None,
        }
    }

    pub fn ring(&mut self, key: QueueKey) -> Option<&mut Ring> {
        match &mut self.queues.get_mut(key)?.feed {
            Feed::Ring(ring) => Some(ring),
            Feed::Host(_) => None,
        }
    }

    pub fn destroy_queue(&mut self, key: QueueKey) {
        if self.queues[key].current.is_some() {
            self.abort(key);
        }
        // A stopped stream has no task under way, and yet a thread may wait for it.
        self.wake_waiters(key);
        if let Some(queue) = self.queues.remove(key) {
            self.devices[queue.device].streams.remove(queue.slot);
            // A kernel may be in the middle of writing to it.
            if let Feed::Ring(ring) = queue.feed {
                self.memory.retire(ring.pages);
            }
        }
        self.check(|checker| checker.remove_queue(key));
    }

    /// Stops the queue where it is.
    pub fn halt(&mut self, key: QueueKey) {
        self.leave_task(key);
        self.queues[key].halted = true;
        self.check(|checker| checker.interrupt(key));
        self.stir(self.queues[key].device);
    }

    /// Discards a stream's work. A kernel that has started runs on.
    pub fn abort(&mut self, key: QueueKey) {
        self.halt(key);
        if let Some(host) = self.host_feed(key) {
            host.tasks.clear();
            host.error = None;
            host.aborts += 1;
            self.queues[key].halted = false;
            self.wake_waiters(key);
        }
    }

    fn wake_waiters(&mut self, key: QueueKey) {
        for waiter in
            self.host_feed(key).map(|host| std::mem::take(&mut host.waiters)).unwrap_or_default()
        {
            self.wake(waiter);
        }
    }

    /// Starts the next task, if the queue is idle and has one.
    pub fn advance(&mut self, key: QueueKey) {
        if self.queues[key].current.is_some() || self.queues[key].halted || self.is_held(key) {
            return;
        }
        let queue = &mut self.queues[key];
        let (op, sqe) = match &mut queue.feed {
            Feed::Host(host) => match host.tasks.pop_front() {
                Some(op) => (op, None),
                None => return self.wake_waiters(key),
            },
            Feed::Ring(ring) if ring.head == ring.tail => return,
            Feed::Ring(ring) => {
                let written = ring.pages.entry(ring.head);
                let sqe = self
                    .tamper
                    .as_mut()
                    .map_or(Some(written), |tamper| tamper(queue.device as u32, written));
                (sqe.map_or(Op::Nothing, |sqe| self.decode(key, &sqe)), sqe)
            }
        };
        let op = self.translate(self.queues[key].process, op);
        let (route, (since, launch)) = (self.route(&op), self.take_from_batch(key));
        let duration = since - self.agenda.model_time() + self.latency(&op, route);
        let queue = &mut self.queues[key];
        queue.current = Some(Current {
            op,
            sqe,
            since,
            route,
            moving: false,
            busy_until: 0,
            launch,
            timer: None,
        });
        queue.started += 1;
        self.agenda.add_work(duration, Event::Attempt(key, queue.epoch));
        let slot = self.ring(key).map(|ring| ring.pages.slot_address(ring.head));
        self.check(|checker| checker.start_task(key, slot));
    }

    fn leave_task(&mut self, key: QueueKey) -> Option<Current> {
        let queue = &mut self.queues[key];
        queue.epoch += 1;
        let current = queue.current.take()?;
        self.agenda.cancel(current.timer);
        if current.moving {
            self.end_flow(key);
        }
        if let Op::Program(_) = current.op {
            self.watchers.retain(|&(_, watcher)| watcher != key);
        }
        Some(current)
    }

    /// Ends the task at the head. After a failure a kernel's queue stops there; a host's goes on.
    pub fn complete(&mut self, key: QueueKey, outcome: Result<(), TaskFailure>) {
        let Some(current) = self.leave_task(key) else { return };
        let (now, queue) = (self.agenda.model_time(), &mut self.queues[key]);
        if let Some(trace) = &mut self.trace {
            trace.add(key, queue, &current, now, outcome.is_err());
        }
        let (device, sq_id) = (queue.device, queue.ids().sq);
        match (&mut queue.feed, outcome) {
            (Feed::Ring(ring), Ok(())) => {
                ring.head = (ring.head + 1) % ring.depth;
                self.statistics.sqes += 1;
                self.timing.last_entry = now;
                if ring.head == ring.tail { self.stir_now(device) } else { self.stir(device) }
            }
            (Feed::Ring(ring), Err(failure)) => {
                let sqe = current.sqe.unwrap_or(Sqe::new_zeroed());
                let expired_wait =
                    sqe.kind() == kind::WAIT && failure.error_type == ErrorType::TIMEOUT;
                ring.completions.push(Completion {
                    id: sqe.id(),
                    error_code: failure.error_code,
                    error_type: failure.error_type.bits(),
                    sqe_type: if expired_wait { kind::PLACEHOLDER } else { sqe.kind() },
                    sq_id: sq_id as u16,
                    sq_head: ring.head as u16,
                    timestamp: now,
                    ..Completion::new_zeroed()
                });
                return self.halt(key);
            }
            (Feed::Host(host), outcome) => {
                host.error = host.error.take().or(outcome.err().map(|failure| failure.refusal));
                if host.error.is_some() || host.tasks.len() + 1 >= HOST_DEPTH {
                    self.wake_waiters(key);
                }
            }
        }
        self.advance(key);
    }
}
