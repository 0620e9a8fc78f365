//! Queues what a program says that its operators will do.

use aicpu_runtime::calls::StreamHandle;
use aicpu_runtime::claim::{Note, Place};

use super::call::Call;
use crate::exec::executor;
use crate::hw::{AccessKind, CallResult, Event, Op, QueueKind, invalid};
use crate::observe::Prover;

/// Adds a note to a stream. It is no task, so it takes no time and never waits for room.
pub fn queue(call: &mut Call, stream: StreamHandle, note: &Note) -> CallResult {
    let (key, actor, device) = (call.uncaptured_queue(stream.0)?, call.host(), call.owner.device);
    let (machine, input) = (&mut *call.machine, &note.claim.input);
    let Some(prover) = machine.observers.get::<Prover>() else {
        return invalid("this virtual NPU proves nothing");
    };
    // An input stands for any data, so the program need not have written it.
    let (address, len) = (input.start, input.end.saturating_sub(input.start));
    let found = machine.memory.find(address, len).filter(|_| note.place == Place::Before);
    if found.is_some_and(|found| !prover.has_been_written(found.address())) {
        machine.emit(Event::Accessed { actor, kind: AccessKind::Publish, address, len });
    }
    let QueueKind::Host(host) = &mut machine.queues[key].kind else {
        return invalid("only a kernel queues tasks on a device-only stream");
    };
    let op = Op::Note(note.clone().into());
    machine.gate.note_enqueue(&mut machine.engine, &machine.memory, (device, key), &op);
    host.tasks.push_back(op);
    machine.emit(Event::NoteQueued(note));
    executor::advance(machine, key);
    machine.engine.workers.wake();
    Ok(())
}
