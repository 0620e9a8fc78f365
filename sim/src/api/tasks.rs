//! Checks the tasks that a host gives, and adds them to its streams.

use aicpu_runtime::calls::{Side, StreamTask, code};
use aicpu_shared::launch::MAX_BLOCK_BYTES;

use super::call::Call;
use super::process::Process;
use crate::engine::QueueKey;
use crate::exec::executor;
use crate::hw::{CallResult, Event, HOST_DEPTH, Op, QueueKind, SignalKind, Transfer, invalid};

/// Blocks while a stream is full.
pub fn wait_for_room(call: &mut Call, key: QueueKey) -> CallResult {
    call.machine.engine.detect_unregistered_caller();
    while call.machine.host_stream(key).is_some_and(|host| host.tasks.len() >= HOST_DEPTH) {
        call.wait_for_stream(key, None)?;
    }
    Ok(())
}

/// Adds a task to a stream that has room.
pub fn push(call: &mut Call, key: QueueKey, op: Op) -> CallResult {
    let (actor, machine) = (call.host(), &mut *call.machine);
    let QueueKind::Host(host) = &mut machine.queues[key].kind else {
        return invalid("only a kernel queues tasks on a device-only stream");
    };
    // Compute that has run already needs no round, in which every other host would have to wait.
    let has_run = matches!(&op, Op::Compute(task) if task.ticket.is_none());
    if !(has_run && host.tasks.is_empty()) {
        let stream = (call.owner.device, key);
        machine.gate.note_enqueue(&mut machine.engine, &machine.memory, stream, &op);
    }
    host.tasks.push_back(op);
    machine.emit(Event::Submitted { actor, queue: key, tasks: 1 });
    executor::advance(machine, key);
    if machine.engine.devices_may_run() {
        machine.engine.workers.wake();
    }
    Ok(())
}

/// Checks a task that the host enqueues, and resolves its handles.
pub fn resolve(process: &Process, call: &mut Call, task: StreamTask) -> CallResult<Op> {
    Ok(match task {
        StreamTask::Launch { block, .. } if !(1..=MAX_BLOCK_BYTES).contains(&block.len()) => {
            return invalid("a launch has 1 byte to 64 KiB of arguments");
        }
        StreamTask::Launch { function, block, limit } => {
            let entry = process.libraries().entry(call.owner.device, function)?;
            Op::Launch { entry, block: block.to_vec(), limit }
        }
        StreamTask::Record(notify) => {
            call.signal(notify.0, "notify")?;
            Op::Record(call.notify(notify.0)?.key)
        }
        StreamTask::Wait(notify, timeout) => {
            let key = call.signal(notify.0, "notify")?;
            let SignalKind::Notify { side: Side::Host, .. } = call.machine.signals[key].kind else {
                return invalid(
                    "a host stream waits only on its own device's notifies for host use",
                );
            };
            Op::Wait(key, timeout)
        }
        StreamTask::RecordEvent(event) => {
            let (key, number) = call.event(event.0, 1)?;
            call.machine
                .gate
                .events
                .get_mut(key)
                .into_iter()
                .for_each(|timed| timed.queued = number);
            Op::RecordEvent(key, number)
        }
        StreamTask::WaitEvent(event) => {
            call.event(event.0, 0).map(|(key, number)| Op::WaitEvent(key, number))?
        }
        StreamTask::Copy { destination, source, bytes: len, reduce: opcode } => {
            let reduce = opcode.and_then(|code| Some((code.data_type(), code.op().reduce_op()?)));
            match reduce {
                None if opcode.is_some() => return invalid("no such reduction"),
                Some((data_type, _)) if (destination | source | len) % data_type.size() != 0 => {
                    return invalid("a reduce needs whole, aligned elements");
                }
                _ => Op::Copy(Transfer { destination, source, len, reduce }),
            }
        }
        _ => return Err((code::UNSUPPORTED, "the virtual NPU does not know this task".into())),
    })
}
