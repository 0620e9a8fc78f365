//! What each task does.

use aicpu_runtime::calls::code;
use aicpu_shared::completion::ErrorType;
use aicpu_shared::sqe::CountOp;
use aicpu_shared::{DataType, ReduceOp, Timeout};

use crate::agenda::{Event, SECOND, Time};
use crate::checker::{Actor, Touch};
use crate::library::Entry;
use crate::machine::Machine;
use crate::notify::{SignalKey, SignalKind};
use crate::program::Program;
use crate::queue::{QueueKey, TaskFailure};
use crate::workers::Job;

/// A launch with a longer limit has none.
const LONGEST_LAUNCH_LIMIT: u32 = 1091;

/// A task of either kind of stream, with its ids resolved.
pub enum Op {
    Nothing,
    Record(SignalKey),
    Wait(SignalKey, Timeout),
    Count(SignalKey, CountOp, u32),
    RecordEvent(SignalKey, u32),
    WaitEvent(SignalKey, u32),
    Copy {
        destination: u64,
        source: u64,
        len: u64,
        reduce: Option<(DataType, ReduceOp)>,
    },
    Write {
        address: u64,
        value: u32,
    },
    Program(Box<Program>),
    Launch {
        entry: Entry,
        block: Vec<u8>,
        limit: Timeout,
    },
    /// A launch whose kernel has returned this.
    Returned(u32),
    Invalid(ErrorType, String),
}

/// What came of an attempt.
pub enum Progress {
    Done,
    /// It is tried again when something wakes it, or fails after so long.
    Stalled(Option<Time>),
}

fn limit_of(timeout: Timeout) -> Option<Time> {
    timeout.duration().map(|limit| limit.as_secs() * SECOND)
}

impl Machine {
    pub fn attempt(&mut self, key: QueueKey, epoch: u64) {
        let Some(current) = self
            .queues
            .get_mut(key)
            .filter(|queue| queue.epoch == epoch)
            .and_then(|queue| queue.current.as_mut())
        else {
            return;
        };
        if let (Op::Copy { len, .. }, Some(route), false) =
            (&current.op, current.route, current.moving)
        {
            let len = *len;
            current.moving = true;
            return self.start_flow(key, route, len);
        }
        let mut op = std::mem::replace(&mut current.op, Op::Nothing);
        let progress = self.perform(key, &mut op);
        let Some(current) = &mut self.queues[key].current else { return };
        current.op = op;
        match progress {
            Ok(Progress::Stalled(limit)) => {
                current.timer = current.timer.or_else(|| {
                    limit.map(|limit| self.agenda.add_timer(limit, Event::Expire(key)))
                });
            }
            ended => self.complete(key, ended.map(drop)),
        }
    }

    pub fn expire(&mut self, key: QueueKey) {
        let (status, reason) = match self.queues[key].current.as_ref().map(|current| &current.op) {
            Some(Op::Launch { limit, .. }) => {
                (code::KERNEL_TIMED_OUT, format!("a kernel ran for more than {limit}"))
            }
            Some(&Op::Wait(notify, limit)) => (
                code::WAIT_TIMED_OUT,
                format!("nobody recorded {} within {limit}", self.signal_name(notify)),
            ),
            _ => (code::WAIT_TIMED_OUT, "a task used up its credit".into()),
        };
        self.complete(key, Err(TaskFailure::new(ErrorType::TIMEOUT, reason).with_status(status)));
    }

    /// Has a stalled queue try again.
    pub fn retry(&mut self, key: QueueKey) {
        if let Some(queue) = self.queues.get(key) {
            self.agenda.add_work(0, Event::Attempt(key, queue.epoch));
        }
    }

    fn perform(&mut self, key: QueueKey, op: &mut Op) -> Result<Progress, TaskFailure> {
        match *op {
            Op::Nothing | Op::Returned(0) => Ok(Progress::Done),
            Op::Returned(status) => {
                Err(TaskFailure::new(ErrorType::EXCEPTION, format!("a kernel returned {status}"))
                    .with_status(code::KERNEL_FAILED))
            }
            Op::Invalid(error_type, ref reason) => Err(TaskFailure::new(error_type, reason)),
            Op::Record(notify) => self.record(key, notify, |_| 1),
            Op::Wait(notify, timeout) => {
                self.wait(key, notify, limit_of(timeout), |value| (value == 1).then_some(0))
            }
            Op::Count(notify, CountOp::Store, operand) => self.record(key, notify, |_| operand),
            Op::Count(notify, CountOp::Or, operand) => {
                self.record(key, notify, |value| value | operand)
            }
            Op::Count(notify, CountOp::WaitEqual, operand) => {
                self.wait(key, notify, None, |value| (value == operand).then_some(0))
            }
            // Clearing only its own bits lets one store release several queues, as the vendor's code needs.
            Op::Count(notify, CountOp::WaitBits, bits) => self
                .wait(key, notify, None, |value| (value & bits == bits).then_some(value & !bits)),
            Op::Count(_, other, _) => {
                Err(TaskFailure::new(ErrorType::BAD_SQE, format!("{other:?}")))
            }
            Op::RecordEvent(event, number) => {
                self.stopwatches.reached(event, self.agenda.model_time());
                self.record(key, event, |value| value.max(number))
            }
            Op::WaitEvent(event, number) => {
                self.wait(key, event, None, |value| (value >= number).then_some(value))
            }
            Op::Copy { destination, source, len, reduce } => {
                self.reach(key, source, len, Touch::Read)?;
                if reduce.is_some() {
                    self.reach(key, destination, len, Touch::Read)?;
                }
                self.reach(key, destination, len, Touch::Write)?;
                self.transfer(destination, source, len, reduce);
                self.statistics.bytes_moved += len;
                self.written(Actor::Queue(key), destination, len);
                Ok(Progress::Done)
            }
            Op::Write { address, value } => self
                .store(key, address, &value.to_le_bytes(), Touch::Write)
                .map(|()| Progress::Done),
            Op::Program(ref mut program) => self.run_program(key, program),
            Op::Launch { entry, ref mut block, limit } => {
                let (device, epoch) = (self.queues[key].device, self.queues[key].epoch);
                let Some(cores_left) = self.devices[device].free_cores.checked_sub(1) else {
                    self.devices[device].waiting_for_core.push_back(key);
                    return Ok(Progress::Stalled(None));
                };
                self.devices[device].free_cores = cores_left;
                // It may set a flag that another kernel spins on.
                self.stir(device);
                let process = self.queues[key].process;
                self.sharing.kernels.push(process);
                self.workers.job = Some(Job {
                    device,
                    process,
                    stream: key,
                    epoch,
                    entry,
                    block: std::mem::take(block),
                });
                Ok(Progress::Stalled(
                    limit_of(limit).filter(|_| limit.to_wire() <= LONGEST_LAUNCH_LIMIT),
                ))
            }
        }
    }

    pub fn kernel_returned(&mut self, job: &Job, status: u32) {
        self.devices[job.device].free_cores += 1;
        let kernels = &mut self.sharing.kernels;
        kernels
            .iter()
            .position(|&process| process == job.process)
            .map(|at| kernels.swap_remove(at));
        for stream in std::mem::take(&mut self.devices[job.device].waiting_for_core) {
            let waits_for_core =
                |op: &Op| matches!(op, Op::Launch { block, .. } if !block.is_empty());
            if self
                .queues
                .get(stream)
                .and_then(|queue| queue.current.as_ref())
                .is_some_and(|current| waits_for_core(&current.op))
            {
                self.retry(stream);
            }
        }
        self.stir(job.device);
        let stream = self.queues.get_mut(job.stream).filter(|queue| queue.epoch == job.epoch);
        if let Some(launch) = stream.and_then(|queue| queue.current.as_mut()) {
            launch.op = Op::Returned(status);
            let left = launch.busy_until.saturating_sub(self.agenda.model_time());
            self.agenda.cancel(launch.timer.take());
            self.agenda.add_work(left, Event::Attempt(job.stream, job.epoch));
        }
    }

    pub fn signal_name(&self, key: SignalKey) -> String {
        match self.signals.get(key).map(|signal| (signal.device, &signal.kind)) {
            Some((device, SignalKind::Notify { id, .. })) => {
                format!("notify {id} of device {device}")
            }
            Some((device, SignalKind::Count { id })) => {
                format!("count notify {id} of device {device}")
            }
            _ => "an event".into(),
        }
    }

    fn record(
        &mut self,
        key: QueueKey,
        target: SignalKey,
        update: impl FnOnce(u32) -> u32,
    ) -> Result<Progress, TaskFailure> {
        let owner = self.signals.get(target).ok_or_else(destroyed)?.device;
        if self.link_is_broken(self.queues[key].device, owner) {
            return Ok(Progress::Done);
        }
        let signal = &mut self.signals[target];
        signal.value = update(signal.value);
        let notify_id =
            if let SignalKind::Notify { id, .. } = signal.kind { Some((owner, id)) } else { None };
        for waiter in std::mem::take(&mut signal.waiters) {
            if self.is_waiting_on(waiter, target) {
                self.retry(waiter);
            }
        }
        if let SignalKind::Event { host_waiters, .. } = &mut self.signals[target].kind {
            std::mem::take(host_waiters).into_iter().for_each(|waiter| self.wake(waiter));
        }
        self.check(|checker| checker.record(key, target, notify_id));
        Ok(Progress::Done)
    }

    fn is_waiting_on(&self, key: QueueKey, target: SignalKey) -> bool {
        let op = self
            .queues
            .get(key)
            .and_then(|queue| queue.current.as_ref())
            .map(|current| &current.op);
        matches!(op, Some(Op::Wait(signal, _) | Op::Count(signal, ..) | Op::WaitEvent(signal, _)) if *signal == target)
    }

    /// `take` gives the signal's next value if the wait is over.
    fn wait(
        &mut self,
        key: QueueKey,
        target: SignalKey,
        limit: Option<Time>,
        take: impl FnOnce(u32) -> Option<u32>,
    ) -> Result<Progress, TaskFailure> {
        let signal = self.signals.get(target).ok_or_else(destroyed)?;
        if matches!(signal.kind, SignalKind::Notify { .. })
            && signal.waiters.iter().any(|&other| other != key && self.is_waiting_on(other, target))
        {
            return Err(TaskFailure::new(ErrorType::CONFLICT, "two queues wait on one notify"));
        }
        let signal = &mut self.signals[target];
        let Some(value) = take(signal.value) else {
            signal.waiters.push(key);
            return Ok(Progress::Stalled(limit));
        };
        signal.value = value;
        self.check(|checker| checker.wait(key, target));
        Ok(Progress::Done)
    }
}

fn destroyed() -> TaskFailure {
    TaskFailure::new(ErrorType::EXCEPTION, "its notify has been destroyed")
}
