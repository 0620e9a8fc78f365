//! The tasks that record and wait for notifies, count notifies and events.

use aicpu_shared::completion::ErrorType;
use aicpu_shared::sqe::CountOp;

use super::access::retry;
use super::outcome::{Outcome, Progress};
use crate::engine::{QueueKey, Time};
use crate::hw::{Actor, Event, Machine, Op, SignalKey, SignalKind, TaskFailure};

/// Updates or waits for a count notify.
pub fn count(
    machine: &mut Machine,
    key: QueueKey,
    notify: SignalKey,
    op: CountOp,
    operand: u32,
) -> Outcome {
    match op {
        CountOp::Store => record(machine, key, notify, |_| operand),
        CountOp::Or => record(machine, key, notify, |value| value | operand),
        CountOp::WaitEqual => {
            wait(machine, key, notify, None, |value| (value == operand).then_some(0))
        }
        // A wait clears only its own bits, so that one store can release several queues, as the
        // vendor's code needs.
        CountOp::WaitBits => wait(machine, key, notify, None, |value| {
            (value & operand == operand).then_some(value & !operand)
        }),
        other => Err(TaskFailure::new(ErrorType::BAD_SQE, format!("{other:?}"))),
    }
}

/// Applies `update` to a signal's value, and wakes whoever waits for it. A record over a broken
/// link is lost without an error.
pub fn record(
    machine: &mut Machine,
    key: QueueKey,
    target: SignalKey,
    update: impl FnOnce(u32) -> u32,
) -> Outcome {
    let signal = machine.signals.get_mut(target).ok_or_else(destroyed)?;
    let owner = signal.owner.device;
    if machine.links.is_broken(machine.queues[key].owner.device, owner) {
        return Ok(Progress::Done);
    }
    signal.value = update(signal.value);
    if !signal.waiters.is_empty() {
        for &waiter in &std::mem::take(&mut signal.waiters) {
            if is_waiting_for(machine, waiter, target) {
                retry(machine, waiter);
            }
        }
    }
    let mut notify = None;
    match &mut machine.signals[target].kind {
        SignalKind::Notify { id, .. } => notify = Some((owner, *id)),
        SignalKind::Event { host_waiters, .. } => {
            machine.gate.wake(&mut machine.engine, None, host_waiters.drain(..))
        }
        _ => {}
    }
    machine.emit(Event::Recorded { queue: key, signal: target, notify });
    Ok(Progress::Done)
}

/// Waits for a signal. `take` returns the signal's next value if its present one ends the wait.
pub fn wait(
    machine: &mut Machine,
    key: QueueKey,
    target: SignalKey,
    limit: Option<Time>,
    take: impl FnOnce(u32) -> Option<u32>,
) -> Outcome {
    let signal = machine.signals.get(target).ok_or_else(destroyed)?;
    let conflicts = |&other: &QueueKey| other != key && is_waiting_for(machine, other, target);
    if matches!(signal.kind, SignalKind::Notify { .. }) && signal.waiters.iter().any(conflicts) {
        return Err(TaskFailure::new(ErrorType::CONFLICT, "two queues wait on one notify"));
    }
    let signal = &mut machine.signals[target];
    let Some(value) = take(signal.value) else {
        signal.waiters.push(key);
        return Ok(Progress::Stalled(limit));
    };
    signal.value = value;
    machine.emit(Event::Waited(Actor::Queue(key), target));
    Ok(Progress::Done)
}

fn is_waiting_for(machine: &Machine, key: QueueKey, target: SignalKey) -> bool {
    let op = machine.queues.get(key).and_then(|queue| Some(&queue.active.as_ref()?.op));
    matches!(op, Some(Op::Wait(signal, _) | Op::Count(signal, ..) | Op::WaitEvent(signal, _)) if *signal == target)
}

fn destroyed() -> TaskFailure {
    TaskFailure::new(ErrorType::EXCEPTION, "its notify has been destroyed")
}
