//! The device's task scheduler, which runs each queue's tasks in order.
//!
//! [`advance`] starts the task at a queue's head and schedules an [`attempt`] after the task's
//! latency. The attempt does the work, or stalls until something retries it. [`complete`] then
//! reports the outcome and advances the queue again.

use aicpu_runtime::calls::code;
use aicpu_shared::Timeout;
use aicpu_shared::completion::{Completion, ErrorType};
use aicpu_shared::sqe::{Sqe, Task, kind};
use zerocopy::FromZeros;

use super::access::{self, retry};
use super::outcome::{Outcome, Progress};
use super::{core, decode, program, replay, signals, ub};
use crate::engine::{Action, Engine, MICROSECOND, QueueKey, SECOND, Time};
use crate::hw::{
    AICPU_CORES, AccessKind, ActiveTask, Actor, Batch, Event, HOST_DEPTH, KernelRun, Machine, Op,
    Owner, QueueKind, Replay, Route, SignalKind, TaskFailure, from_micros, remove_one,
};

/// The runtime treats a launch with a longer timeout, in seconds, as having none.
const LONGEST_LAUNCH_TIMEOUT: u32 = 1091;

/// Starts a queue's next task, if the queue is idle and has one.
pub fn advance(machine: &mut Machine, key: QueueKey) {
    let queue = &mut machine.queues[key];
    if queue.active.is_some() || queue.halted {
        return;
    }
    if machine.gate.stops(machine.engine.agenda.pace(), key, queue) {
        return;
    }
    match &mut queue.kind {
        QueueKind::Host(host) => match host.tasks.pop_front() {
            Some(Op::Note(note)) => {
                let time = machine.engine.agenda.model_time();
                if host.tasks.len() + 1 >= HOST_DEPTH {
                    wake_host_waiters(machine, key);
                }
                machine.emit(Event::Noted { note: &note, time });
                advance(machine, key);
            }
            Some(op) => start(machine, key, op, None, None, None),
            None => {
                replay::on_drained(machine, key);
                wake_host_waiters(machine, key);
            }
        },
        QueueKind::Ring(ring) if ring.head == ring.tail => {}
        QueueKind::Ring(ring) if !ring.work.is_empty() => start_work(machine, key),
        QueueKind::Ring(ring) => {
            let (slot, batch) = (ring.pages.slot_address(ring.head), ring.take_from_batch());
            let mut sqe = Some(ring.head_entry());
            if let Some(rewrite) = &mut machine.rewrite {
                sqe = sqe.and_then(|written| rewrite(queue.owner.device as u32, written));
            }
            let op = match &sqe {
                Some(sqe) => decode::decode(machine, &machine.queues[key], sqe),
                None => Op::Nothing,
            };
            match op {
                Op::Doorbell(doorbell) => {
                    start_doorbell(machine, key, (doorbell, sqe), slot, batch)
                }
                _ => start(machine, key, op, sqe, Some(slot), batch),
            }
        }
    }
}

/// Makes `op` an idle queue's active task. An entry comes with its slot's address and its batch.
#[inline(always)]
fn start(
    machine: &mut Machine,
    key: QueueKey,
    mut op: Op,
    sqe: Option<Sqe>,
    slot: Option<u64>,
    batch: Option<Batch>,
) {
    let is_switched = decode::take_switch_offset(&mut op);
    decode::translate(machine, machine.queues[key].owner, &mut op);
    let route = route(machine, &op, is_switched);
    let times = (earliest_start(machine, batch), latency(machine, &op, route));
    activate(machine, key, (op, sqe, route), times, batch.map(|batch| batch.launch));
    machine.emit(Event::TaskStarted { queue: key, slot });
}

/// An entry cannot start before the kernel has had the time to write its batch.
#[inline(always)]
fn earliest_start(machine: &Machine, batch: Option<Batch>) -> Time {
    machine.engine.agenda.model_time().max(batch.map_or(0, |batch| batch.ready))
}

/// Sets a queue's active task, and schedules the first attempt at it.
#[inline(always)]
fn activate(
    machine: &mut Machine,
    key: QueueKey,
    (op, sqe, route): (Op, Option<Sqe>, Option<Route>),
    (start, latency): (Time, Time),
    launch: Option<(QueueKey, Time)>,
) {
    let (queue, agenda) = (&mut machine.queues[key], &mut machine.engine.agenda);
    #[allow(clippy::unnecessary_lazy_evaluations, reason = "it builds the large task in place")]
    queue.active.get_or_insert_with(|| ActiveTask {
        op,
        sqe,
        start,
        route,
        moving: false,
        busy_until: 0,
        launch,
        timer: None,
    });
    agenda.add_work(start - agenda.model_time() + latency, Action::Attempt(key, queue.epoch));
}

/// Starts the first of the WQEs that the doorbell at a queue's head releases.
#[inline(never)]
fn start_doorbell(
    machine: &mut Machine,
    key: QueueKey,
    (doorbell, sqe): (Task, Option<Sqe>),
    slot: u64,
    batch: Option<Batch>,
) {
    let origin = (earliest_start(machine, batch), batch.map(|batch| batch.launch));
    match ub::ring_doorbell(machine, key, doorbell, origin) {
        Ok(wqes) => {
            start_work(machine, key);
            machine.emit(Event::TaskStarted { queue: key, slot: Some(slot) });
            machine.emit(Event::Released { queue: key, wqes: &wqes });
        }
        Err(failure) => start(machine, key, Op::Invalid(failure.into()), sqe, Some(slot), batch),
    }
}

/// Starts the next task of the doorbell at a queue's head.
#[inline(never)]
fn start_work(machine: &mut Machine, key: QueueKey) {
    let queue = &machine.queues[key];
    let Some((&work, ring)) = queue.work().zip(queue.ring()) else { return };
    let ((op, route), sqe) = (ub::task(machine, &work), ring.head_entry());
    let latency = if work.is_pipelined { 0 } else { latency(machine, &op, route) };
    let start = work.rung_at.max(machine.engine.agenda.model_time());
    activate(machine, key, (op, Some(sqe), route), (start, latency), work.launch);
}

/// Returns a copy's route, or `None` for any other task and for a copy with a bad address.
#[inline(always)]
fn route(machine: &Machine, op: &Op, is_switched: bool) -> Option<Route> {
    let Op::Copy(copy) = op else { return None };
    let device = |address| machine.memory.find(address, 1).map(|found| found.owner.device);
    let (from, to, figures) = (device(copy.source)?, device(copy.destination)?, &machine.figures);
    Some(if from == to {
        Route::inside_device(figures, to, copy.reduce.is_some())
    } else if machine.topology.same_server(from, to) && !is_switched {
        Route::inside_server(figures, from, to, machine.config.link_of(&machine.topology, from, to))
    } else {
        Route::between_servers(figures, from, to, machine.config.soc.network())
    })
}

/// Returns the modelled time before a task acts, or before a copy's bytes start to move.
#[inline(always)]
fn latency(machine: &mut Machine, op: &Op, route: Option<Route>) -> Time {
    let usual = match (op, route) {
        (_, Some(route)) => route.latency,
        (Op::Launch { .. }, _) => from_micros(machine.figures.launch_us),
        (Op::Compute(_), _) => return 0,
        _ => from_micros(machine.figures.task_us),
    };
    // A seed makes most tasks a little faster or slower, and a few so slow that others overtake
    // them.
    machine.engine.random.as_mut().map_or(usual, |random| {
        random.u64(usual / 4..=usual * 2)
            + if random.u8(..16) == 0 { random.u64(..100 * MICROSECOND) } else { 0 }
    })
}

/// Tries to run a queue's active task, unless the queue has left `epoch`. A copy's first attempt
/// starts its flow over the links, and its second, at the flow's end, moves the bytes.
pub fn attempt(machine: &mut Machine, key: QueueKey, epoch: u64) {
    let Some(queue) = machine.queues.get(key).filter(|queue| queue.epoch == epoch) else { return };
    if let Some(&work) = queue.work()
        && let Err(failure) = ub::check(machine, key, &work)
    {
        ub::suspend(machine, work.jetty);
        return complete(machine, key, Some(failure));
    }
    let Some(task) = machine.active_task(key) else { return };
    let outcome = match task.op {
        Op::Copy(copy) => match task.route.filter(|_| !task.moving) {
            Some(route) => {
                task.moving = true;
                let Engine { agenda, random, .. } = &mut machine.engine;
                let stretch = random.as_mut().map_or(1.0, |random| 0.25 + 1.75 * random.f64());
                return machine.links.start(agenda, key, route, copy.len, stretch);
            }
            None => access::copy(machine, key, copy).map(|()| Progress::Done),
        },
        Op::Record(notify) => signals::record(machine, key, notify, |_| 1),
        Op::Wait(notify, timeout) => {
            signals::wait(machine, key, notify, limit_of(timeout), |value| {
                (value == 1).then_some(0)
            })
        }
        _ => {
            let mut op = std::mem::replace(&mut task.op, Op::Nothing);
            let outcome = perform_rare(machine, key, &mut op);
            let Some(task) = &mut machine.queues[key].active else { return };
            task.op = op;
            outcome
        }
    };
    match outcome {
        Ok(Progress::Done) => complete(machine, key, None),
        Ok(Progress::Stalled(None)) => {}
        Ok(Progress::Stalled(Some(limit))) => {
            if let Some(ActiveTask { timer: timer @ None, .. }) = &mut machine.queues[key].active {
                *timer = Some(machine.engine.agenda.add_timer(limit, Action::TimeOut(key)));
            }
        }
        Err(failure) => complete(machine, key, Some(failure)),
    }
}

/// Runs any task but the copies, records and waits that make up most of a queue. Some of these
/// change their own state, so `op` has been taken out of the queue meanwhile.
#[inline(never)]
fn perform_rare(machine: &mut Machine, key: QueueKey, op: &mut Op) -> Outcome {
    match *op {
        Op::Copy(_) | Op::Record(_) | Op::Wait(..) => unreachable!("`attempt` runs these"),
        Op::Nothing | Op::Note(_) | Op::Doorbell(_) | Op::Returned(None) => Ok(Progress::Done),
        Op::Returned(Some(ref reason)) => {
            Err(TaskFailure::new(ErrorType::EXCEPTION, reason).with_status(code::KERNEL_FAILED))
        }
        Op::Invalid(ref failure) => Err(TaskFailure::clone(failure)),
        Op::Count(notify, op, operand) => signals::count(machine, key, notify, op, operand),
        Op::RecordEvent(event, number) => {
            if let Some(timed) = machine.gate.events.get_mut(event) {
                timed.timestamp = machine.engine.agenda.model_time();
            }
            signals::record(machine, key, event, |value| value.max(number))
        }
        Op::WaitEvent(event, number) => {
            signals::wait(machine, key, event, None, |value| (value >= number).then_some(value))
        }
        Op::Write { address, ref bytes } => {
            access::check(machine, key, AccessKind::Write, address, bytes.len() as u64)?;
            access::store(machine, Actor::Queue(key), address, bytes);
            Ok(Progress::Done)
        }
        Op::Program(ref mut program) => match program::run(machine, key, program)? {
            true => Ok(Progress::Done),
            false => Ok(Progress::Stalled(program.credit)),
        },
        Op::Compute(ref compute) if compute.ticket.is_some() => {
            if compute.is_timed {
                machine.emit(Event::Computing { queue: key, name: &compute.name });
                core::resume(machine, key);
            } else {
                wake_host_waiters(machine, key);
            }
            Ok(Progress::Stalled(None))
        }
        Op::Compute(ref compute) => access::compute(machine, key, compute).map(|()| Progress::Done),
        Op::Replay(ref mut own) => {
            replay::begin(machine, key, own)?.into_iter().for_each(|lane| advance(machine, lane));
            let has_ended = replay::has_ended(machine, key, own.graph)?;
            Ok(if has_ended { Progress::Done } else { Progress::Stalled(None) })
        }
        Op::Launch { ref entry, ref mut block, limit } => {
            let (owner, epoch) = (machine.queues[key].owner, machine.queues[key].epoch);
            let watchdog = machine.watchdog_seconds(owner.process);
            let device = &mut machine.devices[owner.device];
            if device.killed_schedulers.contains(&owner.process) {
                let failure = TaskFailure::new(ErrorType::EXCEPTION, killed_after(watchdog));
                return Err(failure.with_status(code::KERNEL_FAILED));
            }
            if device.kernels.len() == AICPU_CORES {
                device.waiting_for_core.push(key);
                return Ok(Progress::Stalled(None));
            }
            device.kernels.push(owner.process);
            // The new kernel may set a flag that another kernel spins on.
            machine.engine.wake_spinners(owner.device);
            let (entry, block, rank) = (entry.clone(), std::mem::take(block), device.rank);
            machine.next_kernel = Some(KernelRun { owner, rank, stream: key, epoch, entry, block });
            let seconds = if ends_first(limit, watchdog) { limit.to_wire() } else { watchdog };
            Ok(Progress::Stalled(Some(Time::from(seconds) * SECOND)))
        }
    }
}

/// Whether a launch's own limit runs out before a watchdog of this many seconds fires.
fn ends_first(limit: Timeout, watchdog: u32) -> bool {
    (1..=watchdog.min(LONGEST_LAUNCH_TIMEOUT)).contains(&limit.to_wire())
}

fn limit_of(timeout: Timeout) -> Option<Time> {
    timeout.duration().map(|limit| limit.as_secs() * SECOND)
}

/// Frees a kernel's core, and schedules the end of its launch for when its modelled work is done.
pub fn kernel_returned(machine: &mut Machine, kernel: &KernelRun, status: u32) {
    let device = &mut machine.devices[kernel.owner.device];
    let _ = remove_one(&mut device.kernels, kernel.owner.process);
    for stream in std::mem::take(&mut device.waiting_for_core) {
        let op = machine.active_task(stream).map(|task| &task.op);
        if matches!(op, Some(Op::Launch { block, .. }) if !block.is_empty()) {
            retry(machine, stream);
        }
    }
    machine.engine.wake_spinners(kernel.owner.device);
    let stream = machine.queues.get_mut(kernel.stream).filter(|queue| queue.epoch == kernel.epoch);
    if let Some(launch) = stream.and_then(|queue| queue.active.as_mut()) {
        launch.op = Op::Returned(
            (status != 0).then(|| format!("a kernel returned {status} from {kernel}")),
        );
        let agenda = &mut machine.engine.agenda;
        agenda.cancel(launch.timer.take());
        let left = launch.busy_until.saturating_sub(agenda.model_time());
        agenda.add_work(left, Action::Attempt(kernel.stream, kernel.epoch));
    }
}

/// Fails a queue's active task because it has stalled for too long.
pub fn time_out(machine: &mut Machine, key: QueueKey) {
    let owner = machine.queues[key].owner;
    let watchdog = machine.watchdog_seconds(owner.process);
    let (status, reason) = match machine.queues[key].active.as_ref().map(|task| &task.op) {
        Some(&Op::Launch { limit, .. }) if ends_first(limit, watchdog) => {
            (code::KERNEL_TIMED_OUT, format!("a kernel ran for more than {limit}"))
        }
        Some(Op::Launch { .. }) => {
            kill_scheduler(machine, owner);
            (code::KERNEL_TIMED_OUT, killed_after(watchdog))
        }
        Some(&Op::Wait(notify, limit)) => {
            let name =
                match machine.signals.get(notify).map(|found| (&found.kind, found.owner.device)) {
                    Some((SignalKind::Notify { id, .. }, device)) => {
                        format!("notify {id} of device {device}")
                    }
                    _ => "an event".into(),
                };
            (code::WAIT_TIMED_OUT, format!("nobody recorded {name} within {limit}"))
        }
        _ => (code::WAIT_TIMED_OUT, "a task used up its credit".into()),
    };
    complete(machine, key, Some(TaskFailure::new(ErrorType::TIMEOUT, reason).with_status(status)));
}

fn killed_after(seconds: u32) -> String {
    format!("a kernel ran for {seconds} s, so the watchdog has killed the AICPU scheduler")
}

/// Kills the device process that runs `owner`'s kernels, which stops the queues that they fill.
fn kill_scheduler(machine: &mut Machine, owner: Owner) {
    machine.devices[owner.device].killed_schedulers.push(owner.process);
    let own = machine.queues.iter().filter(|(_, queue)| queue.owner == owner);
    let rings = own.filter(|(_, queue)| matches!(queue.kind, QueueKind::Ring(_)));
    Vec::from_iter(rings.map(|(key, _)| key)).into_iter().for_each(|key| halt(machine, key));
}

/// Ends a queue's active task. After a failure a submission queue halts, while a host
/// stream stores the error and goes on. A graph's lane gives up the rest of its replay.
#[inline(always)]
fn complete(machine: &mut Machine, key: QueueKey, failure: Option<TaskFailure>) {
    release_active_task(machine, key);
    let (end, queue) = (machine.engine.agenda.model_time(), &mut machine.queues[key]);
    let Some(task) = &queue.active else { return };
    let ended = Event::TaskEnded { key, queue, task, end, failed: failure.is_some() };
    machine.observers.emit(ended, &machine.memory);
    let failure = failure.map(|failure| (failure, task.sqe));
    queue.active = None;
    let (device, sq_id) = (queue.owner.device, queue.ids().sq);
    match (&mut queue.kind, failure) {
        (QueueKind::Ring(ring), None) => {
            machine.counts.wqes += ring.work.pop_front().map_or(0, |work| work.ends_wqe.into());
            if !ring.work.is_empty() {
                return advance(machine, key);
            }
            ring.head = ring.after_head();
            machine.counts.sqes += 1;
            machine.last_entry = end;
            // Once the queue has drained, a spinning kernel gains nothing by seeing that later.
            match ring.head == ring.tail {
                true => machine.engine.wake_spinners_now(device),
                false => machine.engine.wake_spinners(device),
            }
        }
        (QueueKind::Ring(ring), Some((failure, sqe))) => {
            let sqe = sqe.unwrap_or(Sqe::new_zeroed());
            let expired_wait = sqe.kind() == kind::WAIT && failure.error_type == ErrorType::TIMEOUT;
            ring.completions.push(Completion {
                id: sqe.id(),
                error_code: failure.error_code,
                error_type: failure.error_type.bits(),
                sqe_type: if expired_wait { kind::PLACEHOLDER } else { sqe.kind() },
                sq_id: sq_id as u16,
                sq_head: ring.head as u16,
                timestamp: end,
                ..Completion::new_zeroed()
            });
            // It is not known where hardware leaves the head. After the last entry it moves on here,
            // so that the queue looks empty and only the completion tells of the failure.
            if ring.after_head() == ring.tail {
                ring.head = ring.tail;
            }
            return halt(machine, key);
        }
        (QueueKind::Host(host), failure) => {
            host.error = host.error.take().or(failure.map(|(failure, _)| failure.for_host));
            if host.error.is_some() && host.lane_of.is_some() {
                host.tasks.clear();
            }
            if host.error.is_some() || host.tasks.len() + 1 >= HOST_DEPTH {
                wake_host_waiters(machine, key);
            }
        }
    }
    advance(machine, key);
}

/// Prepares to remove a queue's active task. It releases the task's timer, its flow and its polled
/// addresses, and invalidates the actions that are scheduled for it.
#[inline(always)]
fn release_active_task(machine: &mut Machine, key: QueueKey) {
    let queue = &mut machine.queues[key];
    queue.epoch += 1;
    let Some(task) = &queue.active else { return };
    machine.engine.agenda.cancel(task.timer);
    if task.moving {
        machine.links.end(&mut machine.engine.agenda, key);
    }
    match task.op {
        Op::Program(_) | Op::Compute(_) => machine.polled.retain(|&(_, poller)| poller != key),
        Op::Replay(Replay { graph, .. }) => {
            replay::end(machine, key, graph).into_iter().for_each(|lane| abort(machine, lane))
        }
        _ => {}
    }
}

fn wake_host_waiters(machine: &mut Machine, key: QueueKey) {
    if let QueueKind::Host(host) = &mut machine.queues[key].kind {
        machine.gate.wake(&mut machine.engine, Some(key), host.waiters.drain(..));
    }
}

/// Stops a queue where it is.
pub fn halt(machine: &mut Machine, key: QueueKey) {
    release_active_task(machine, key);
    machine.queues[key].active = None;
    machine.queues[key].halted = true;
    machine.ring(key).into_iter().for_each(|ring| ring.work.clear());
    machine.gate.note_halt();
    machine.emit(Event::QueueHalted(key));
    machine.engine.wake_spinners(machine.queues[key].owner.device);
}

/// Discards a queue's work. A kernel that has already started keeps running.
pub fn abort(machine: &mut Machine, key: QueueKey) {
    halt(machine, key);
    if let Some(host) = machine.host_stream(key) {
        host.tasks.clear();
        host.error = None;
        host.aborts += 1;
        machine.queues[key].halted = false;
        machine.gate.note_abort(key);
        core::stop(machine, key);
        core::wake(machine, key);
        wake_host_waiters(machine, key);
    }
}

/// Aborts a queue's work, if it has any under way, and removes the queue.
pub fn destroy(machine: &mut Machine, key: QueueKey) {
    if machine.queues[key].active.is_some() {
        abort(machine, key);
    }
    // A stopped stream has no active task, but a thread may still be waiting for it.
    core::wake(machine, key);
    wake_host_waiters(machine, key);
    if let Some(queue) = machine.queues.remove(key) {
        machine.devices[queue.owner.device].streams.remove(queue.index);
        // A kernel may be in the middle of writing to the ring.
        if let QueueKind::Ring(ring) = queue.kind {
            machine.memory.quarantine(ring.pages);
        }
    }
    machine.emit(Event::QueueDestroyed(key));
}

/// Lets the timing gate end or begin a round, now that the devices have nothing to do. Returns
/// whether it has.
pub fn work_the_gate(machine: &mut Machine) -> bool {
    let (gate, engine, hosts) = machine.gate_and_hosts();
    let Some(queues) = gate.next(engine, hosts) else { return false };
    queues.into_iter().for_each(|key| advance(machine, key));
    true
}
